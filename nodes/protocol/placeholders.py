"""Turns a spec and a member's values into the name, folder, command, paths and variables of one attempt."""

import contextlib
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import translate
from functools import lru_cache, partial
from itertools import groupby

from actorsched.nodes.protocol import ids, shell
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.specs import Spec, Values

SHELL = shell.SH
# In a path, it ends the part that takes no placeholders, such as the submitter's folder. To the system it is
# one slash. A `cwd` without it takes none at all, and an `output` or `error` takes them throughout.
JOINT = "//.//"
# Among a job's variables, it says that the name takes none either, as in the jobs that 0.1.0 has stored.
PLAIN_NAME = "ACTORSCHED_PLAIN_NAME", "1"
PARAMETER = "param "  # Before a column that the user named, which may be `index` or `line` too.
_NUMBERS = frozenset({"index", "id", "attempt"})  # These are safe anywhere, even in arithmetic.

Parts = list[str | tuple[str, shell.Quote]]


class CommandTemplate:
    def __init__(self, spec: Spec, is_member: bool) -> None:
        """Raises BadInput if a placeholder stands where no quoting is safe."""
        self.spec = spec
        self._names = ("index", *spec.columns) if is_member else ()
        scripts = set(shell.script_positions(spec.argv)) if is_member else ()
        self._argv = [_split(word, self._names, at in scripts) for at, word in enumerate(spec.argv)]
        self._env = [(name, _split(value, self._names)) for name, value in spec.env]
        self._variables = [(variable(name), name) for name in self._names if name != "command"]
        self._name = _split_name(spec, self._names)
        self._folder = _split_path(spec.cwd, self._names if JOINT in spec.cwd else ())
        self.paths = [
            None if path is None else _split_path(path, (*self._names, "id", "attempt"))
            for path in (spec.output, spec.error)
        ]

    def fields(self, job: int, attempt: int, values: Values) -> dict[str, str]:
        fields = {"id": ids.show(job), "attempt": str(attempt)}
        if self._names:
            values = () if self.spec.function else values  # A call's are its arguments.
            fields.update(zip(self._names, (str(job & ids.SINGLE), *values), strict=True))
        return fields

    def name(self, fields: Mapping[str, str]) -> str:
        return fill(self._name, fields)

    def folder(self, fields: Mapping[str, str]) -> str:
        return fill(self._folder, fields)

    def command(self, fields: Mapping[str, str], interpreter: tuple[str, str] = SHELL) -> list[str]:
        """`interpreter` is for the lines of `--commands`."""
        if not self._argv:
            return [*interpreter, fields["command"]]
        return [fill(parts, fields) for parts in self._argv]

    def variables(self, fields: Mapping[str, str]) -> dict[str, str]:
        variables = {name: fill(parts, fields) for name, parts in self._env} if self._env else {}
        for name, field in self._variables:
            variables[name] = fields[field]
        return variables

    def fill_paths(self, fields: Mapping[str, str]) -> dict[int, str]:
        """By stream."""
        if not (self.spec.output or self.spec.error):
            return {}
        return {
            stream: fill(parts, fields) for stream, parts in enumerate(self.paths, 1) if parts is not None
        }

    def is_reused(self, stream: int) -> bool:
        """Whether all attempts write that stream to one path."""
        return "attempt" not in names_in(self.paths[stream - 1] or [])


@lru_cache(maxsize=256)
def template(spec: Spec, is_member: bool) -> CommandTemplate:
    return CommandTemplate(spec, is_member)


def name_of(spec: Spec, job: int, values: Values) -> str:
    """As typed if the job is malformed, which the HTTP API allows. The same goes for `folder_of`."""
    if "{" in spec.name:
        with contextlib.suppress(BadInput, ValueError, LookupError):
            it = template(spec, ids.is_member(job))
            return it.name(it.fields(job, 1, values))
    return spec.name


def varying_name(spec: Spec) -> Parts | None:
    """None if all members of an array have the same."""
    parts = _split_name(spec, ("index", *spec.columns))
    return parts if names_in(parts) else None


def named(spec: Spec, glob: str, jobs: range, values_of: Callable[[int], Values]) -> Iterator[range]:
    """The stretches of jobs whose own names match. Only * and ? are special."""
    if not ids.is_member(jobs.start) or (parts := varying_name(spec)) is None:
        return
    # An array may have millions of members, and its first and last words often rule them all out.
    head, tail, literals = str(parts[0]), str(parts[-1]), re.split("[*?]", glob)
    if not (head.startswith(literals[0]) or literals[0].startswith(head)):
        return
    if not (tail.endswith(literals[-1]) or literals[-1].endswith(tail)):
        return
    matches = re.compile(translate(glob.replace("[", "[[]"))).match
    columns = ("index", *spec.columns)
    form = "".join(
        part.replace("{", "{{").replace("}", "}}")
        if isinstance(part, str)
        else f"{{{columns.index(part[0])}}}"
        for part in parts
    ).format
    needs_values = names_in(parts) != {"index"}

    def is_wanted(job: int) -> bool:
        try:
            name = form(job & ids.SINGLE, *values_of(job)) if needs_values else form(job & ids.SINGLE)
        except IndexError:  # It lacks its values.
            return False
        return matches(name) is not None

    for wanted, alike in groupby(jobs, is_wanted):
        count = len(list(alike))
        if wanted:
            yield jobs[:count]
        jobs = jobs[count:]


def folder_of(spec: Spec, job: int, values: Values) -> str:
    if JOINT in spec.cwd:
        with contextlib.suppress(BadInput, ValueError, LookupError):
            it = template(spec, ids.is_member(job))
            return it.folder(it.fields(job, 1, values))
    return spec.cwd


def under(folder: str, typed: str) -> str:
    """Joins paths of which only the second takes placeholders."""
    head = typed.partition("{")[0]
    if not (slash := head.rfind("/") + 1):
        return folder.rstrip("/") + JOINT + typed
    # The `./` keeps a value from making the path absolute, as it may where the user began with it.
    return posixpath.join(folder, typed[:slash]).rstrip("/") + JOINT + "./" + typed[slash:]


def open_part(path: str) -> str:
    """What follows its joint."""
    return path.partition(JOINT)[2]


def plain(path: str) -> str:
    """Without its joint, as people write it."""
    base, joint, rest = path.partition(JOINT)
    return f"{base}/{rest.removeprefix('./')}" if joint else path


def variable(name: str) -> str:
    return f"ACTORSCHED_{canonical(name)}"


def canonical(name: str) -> str:
    """`Learning rate` and `learning-rate` are both LEARNING_RATE."""
    return "_".join(re.findall(r"[^\W_]+", name.upper()))


def parameters(spec: Spec) -> tuple[str, ...]:
    """The names of a sweep's parameters, as the user wrote them. Their columns come first."""
    return tuple(name.removeprefix(PARAMETER) for name in spec.columns if name.startswith(PARAMETER))


def is_parameter(name: str, spec: Spec) -> bool:
    return canonical(name) in map(canonical, parameters(spec))


def fill(parts: Parts, fields: Mapping[str, str]) -> str:
    if len(parts) == 1 and isinstance(text := parts[0], str):
        return text
    return "".join([part if isinstance(part, str) else part[1](fields[part[0]]) for part in parts])


def names_in(parts: Parts) -> set[str]:
    return {part[0] for part in parts if not isinstance(part, str)}


@lru_cache(maxsize=16)
def _pattern(names: tuple[str, ...]) -> tuple[re.Pattern[str], list[str]]:
    """With the name for each of its groups. Parameters come first, so that they win over our own names."""
    ordered = sorted(names, key=lambda name: not name.startswith(PARAMETER))
    return re.compile(
        r"(?<!\$)\{(?:" + "|".join(f"({_spellings(name)})" for name in ordered) + r")\}"
    ), ordered


def _spellings(name: str) -> str:
    if name == (written := name.removeprefix(PARAMETER)):
        return re.escape(name)
    loosely = canonical(written).replace("_", "[-_ ]")
    return f"(?i:{re.escape(written)}|{loosely})" if loosely else re.escape(written)


def _split_name(spec: Spec, names: tuple[str, ...]) -> Parts:
    return [spec.name] if "{" not in spec.name or PLAIN_NAME in spec.env else _split(spec.name, names)


def _split_path(path: str, names: tuple[str, ...]) -> Parts:
    base, joint, rest = path.partition(JOINT)
    if not joint:
        return _split(path, names)
    head, *others = _split(rest.removeprefix("./"), names)
    if others and not head and rest.startswith("{"):
        return [(others[0][0], partial(posixpath.join, base + "/")), *others[1:]]
    return [f"{base}/{head}", *others]


def _split(text: str, names: tuple[str, ...], is_script: bool = False) -> Parts:
    if not names or "{" not in text:
        return [text]
    pattern, ordered = _pattern(names)
    places: Iterable[tuple[re.Match[str], shell.Quote | shell.CannotQuote]]
    places = shell.quoting(text, pattern) if is_script else ((match, str) for match in pattern.finditer(text))
    parts: Parts = []
    done = 0
    for match, quote in places:
        name = ordered[(match.lastindex or 1) - 1]
        if name in _NUMBERS:
            quote = str
        elif isinstance(quote, shell.CannotQuote):
            raise BadInput(f"{match[0]} cannot be quoted safely {quote}; write ${variable(name)} there")
        parts += text[done : match.start()], (name, quote)
        done = match.end()
    return [*parts, text[done:]]
