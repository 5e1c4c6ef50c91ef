"""Turns a command and its options, from the command line or from Python, into a checked submission."""

import numbers
import os
import re
from collections.abc import Collection, Iterable, Mapping, Set
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from actorsched.client.submitting import batch_scripts, environment, lines, members, own_streams
from actorsched.client.submitting.keywords import Command, JobOptions, Jobs, Word, scheduling_options
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.errors import BadInput, quoted
from actorsched.nodes.protocol.os_text import from_os
from actorsched.nodes.protocol.specs import Members, Options, Spec, Submission

if TYPE_CHECKING:
    from actorsched.client.job import Job


COMMANDS_ONLY = frozenset({"shell", *members.OPTIONS})
LONGEST_NAME = 256
LONGEST_PATH = 4096
# This is the most that Linux gives a program, with its variables, under any settings.
LARGEST_COMMAND = 6 << 20


_KNOWN = frozenset(JobOptions.__annotations__)
_DEFAULTS = Options()
_shared_text = lru_cache(maxsize=1)(from_os)
_INTERPRETERS = frozenset({"python", "sh", "bash", "Rscript", "julia", "perl"})
_SCRIPT = re.compile(r"(?!-)(?:.*/)?([\w.-]+)")


def snapshot_folder(given: Mapping[str, Any]) -> str | None:
    return (
        None
        if (under := given.get("snapshot")) is None
        else placeholders.plain(folder(_path(under, "--snapshot")))
    )


def build(command: Command | None, given: JobOptions) -> Submission:
    """It raises BadInput. The snapshot, and futures to wait for, are left to the caller."""
    changed = _checked(given) if given else None
    return _build(given, changed, argv_of(command, given))


def for_function(given: Any) -> Submission:
    """It builds all but the function itself."""
    if wrong := sorted(name for name in given.keys() & COMMANDS_ONLY if given[name] is not None):
        raise BadInput(f"{wrong[0]} is an option of commands; for many calls of a function, use map")
    return _build(given, _checked(given), ())


def futures_in(jobs: Jobs | None) -> list["Job"]:
    return [job for job in each_of(jobs) if not isinstance(job, str | int)]


def each_of(jobs: Any) -> list[Any]:
    if jobs is None:
        return []
    found = list(jobs) if isinstance(jobs, Collection) and not isinstance(jobs, str) else [jobs]
    if not all(isinstance(job, str | int) or hasattr(job, "interval") for job in found):
        raise BadInput(f"give jobs or their ids, alone or in a list, not {quoted(jobs)}")
    return found


def intervals_of(jobs: Jobs | None) -> tuple[ids.Interval, ...]:
    typed = [lines.as_text(job) for job in each_of(jobs) if isinstance(job, str | int)]
    return tuple(dict.fromkeys(ids.parse(part.strip()) for word in typed for part in word.split(",")))


def _checked(given: JobOptions) -> dict[str, Any]:
    if unknown := given.keys() - _KNOWN:
        raise BadInput(f"there is no option {min(unknown)!r}; the options are {', '.join(sorted(_KNOWN))}")
    return scheduling_options(given)


def _build(given: JobOptions, changed: dict[str, Any] | None, argv: tuple[str, ...]) -> Submission:
    """It is called for each of a million jobs, so an option that is not given costs next to nothing."""
    output = None if (typed := given.get("output")) is None else _path(typed, "--output")
    error = None if (typed := given.get("error")) is None else _path(typed, "--error")
    if output or error:
        output, error = own_streams.resolved(output, error)
        own_streams.refuse(output, error)
    spec = Spec(
        _name(given, argv),
        argv,
        folder(given.get("cwd")),
        _variables(env) if (env := given.get("env")) else (),
        output,
        error,
    )
    many = None
    if given and (option := members.chosen(given)):
        many, columns = members.read(option, given.get(option), spec)
        spec = replace(spec, columns=columns)
    check(spec, many)
    after, after_any = given.get("after"), given.get("after_any")
    return Submission(
        spec,
        Options(**changed) if changed else _DEFAULTS,
        many,
        bool(given.get("hold")),
        intervals_of(after) if after or after_any else (),
        intervals_of(after_any) if after or after_any else (),
    )


def check(spec: Spec, many: Members | None) -> None:
    if _size_of_spec(spec) > LARGEST_COMMAND:
        limit = f"the system's limit of {LARGEST_COMMAND >> 20} MiB"
        raise BadInput(f"the command and its variables take more than {limit}; pass the data in a file")
    if many is not None:
        # A sweep's values were counted as characters.
        if sum(map(len, many.pages)) > lines.MOST_TEXT * 3 // 2:
            raise BadInput(f"a submission holds at most {lines.MOST_TEXT >> 20} MiB of values; split it")
        members.refuse_shared_paths(spec, many)
    batch_scripts.refuse(spec, many)


def size_of(new: Submission) -> int:
    """It gives a rough count of bytes."""
    return _size_of_spec(new.spec) + (sum(map(len, new.members.pages)) if new.members else 0)


def _size_of_spec(spec: Spec) -> int:
    size = len(" ".join(spec.argv))
    if function := spec.function:
        size += len(function.code) + sum(map(len, function.values))
    return size + sum([len(name) + len(value) for name, value in spec.env]) if spec.env else size


def argv_of(command: Command | None, given: JobOptions) -> tuple[str, ...]:
    if given.get("commands") is not None:
        if command:
            raise BadInput("--commands takes the commands from its file; leave out the other command")
        return ()
    words: Any = command if type(command) is list else _words(command, bool(given.get("shell")))
    argv = tuple([_text(word, "the command") for word in words])
    if not argv or not argv[0]:
        raise BadInput("there is no command; write it after --, as in `actorsched submit -- sleep 10`")
    if given.get("shell"):
        return *environment.shell_for(environment.packed_environment()), " ".join(argv)
    return argv


def _words(command: Command | None, is_for_shell: bool) -> Iterable[Any]:
    if isinstance(command, str) and " " in command and not is_for_shell and not os.path.exists(command):
        raise BadInput(f"give the command as a list of words, or with shell=True, not as {quoted(command)}")
    if isinstance(command, str | bytes | os.PathLike):
        return [command]
    if isinstance(words := command or (), Set | Mapping) or not isinstance(words, Iterable):
        raise BadInput(f"give the command as a list of words, not as {quoted(command)}")
    return words


def _name(given: JobOptions, argv: tuple[str, ...]) -> str:
    if (name := given.get("name")) is not None:
        if not (isinstance(name, str) and 0 < len(name) <= LONGEST_NAME and name.isprintable()):
            raise BadInput(f"--name takes 1 to {LONGEST_NAME} printable characters, not {quoted(name)}")
        return str.__str__(name)
    words = (argv[-1].split(maxsplit=4) or ["sh"]) if argv and given.get("shell") else argv or ["commands"]
    name, is_interpreter = _program(words[0])
    if is_interpreter:  # A queue full of `python` says nothing.
        script = next((word for word in words[1:4] if word not in ("-u", "-m")), "")
        return _program(found[1])[0] if (found := _SCRIPT.fullmatch(script)) else name
    return name


@lru_cache(maxsize=16)  # The cache also makes equal names one object.
def _program(path: str) -> tuple[str, bool]:
    """It gives the program's name, and whether it runs scripts."""
    name = path.rstrip("/").rpartition("/")[2][:LONGEST_NAME]
    return name if name.isprintable() else ascii(name)[1:-1], name.rstrip("0123456789.") in _INTERPRETERS


def folder(cwd: Word | None) -> str:
    """Only what the user typed takes placeholders, not the folder that it is relative to."""
    if cwd is not None and os.path.isabs(path := _path(cwd, "--cwd")):
        is_open = "{" in path and placeholders.JOINT not in path
        return placeholders.under("/", path) if is_open else path
    try:
        here = _shared_text(environment.current_folder())
    except FileNotFoundError:
        raise BadInput("the current folder has been deleted; change to another, or give --cwd") from None
    if cwd is None:
        return here
    return placeholders.under(here, path) if "{" in path else os.path.join(here, path)


def _variables(env: Mapping[str, Word | int | float]) -> tuple[tuple[str, str], ...]:
    if not isinstance(env, Mapping):
        raise BadInput(f"--env takes a dict of names and values, not {quoted(env)}")
    variables = tuple([(_text(name, "--env"), _text(value, "--env")) for name, value in env.items()])
    for name, _ in variables:
        if not name or "=" in name:
            raise BadInput(f"{name!r} cannot be the name of a variable")
        if environment.RESERVED.fullmatch(name):
            raise BadInput(f"--env cannot set {name}: the worker sets it for each job")
    return variables


def _path(value: Word, option: str) -> str:
    if not (path := _text(value, option)):
        raise BadInput(f"{option} is empty")
    if len(path) > LONGEST_PATH:
        raise BadInput(f"{option} is longer than the system's limit of {LONGEST_PATH:,} characters")
    head, _, rest = path.partition("/")
    if head.startswith("~") and "{" in (home := os.path.expanduser(head)) and home != head:
        return placeholders.under(home, "./" * rest.startswith(("{", "/")) + rest)
    return os.path.expanduser(path)


def _text(value: Word | int | float, what: str) -> str:
    if type(value) is int:
        return lines.as_text(value)
    try:
        if isinstance(value, str) and value.isascii():
            # A subclass of str, such as numpy's, could not be sent.
            text = value if type(value) is str else str.__str__(value)
        else:
            text = from_os(os.fsencode(str(value) if isinstance(value, numbers.Real) else value))  # type: ignore[arg-type]
    except (TypeError, UnicodeEncodeError):
        raise BadInput(f"{what} takes text, not {quoted(value)}") from None
    if "\0" in text:
        raise BadInput(f"{what} has a NUL byte, which no program can be given")
    return text
