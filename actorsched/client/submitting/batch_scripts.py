"""Refuses a command that runs a script written for `sbatch`, whose directives would have no effect."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import dropwhile, islice
from time import monotonic

from actorsched.client.submitting import members
from actorsched.nodes.protocol import placeholders
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.os_text import to_os
from actorsched.nodes.protocol.specs import Members, Spec

IGNORE = b"ACTORSCHED_IGNORE_SBATCH"
MEMBERS_LOOKED_AT, BYTES_LOOKED_AT = 1000, 1 << 16
DEEPEST = 3  # Shells nest only this deep, since a variable can hold a command that runs that variable again.
LONGEST_WORD = 4096  # No path is longer.

Variables = tuple[tuple[str, str], ...]  # These are set on top of ours.

_SHELLS = frozenset({"sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "source", "."})
_INTERPRETERS = _SHELLS | {"python", "Rscript", "julia", "perl"}
_WRAPPERS = frozenset({"env", "exec", "nice", "nohup", "stdbuf", "time", "timeout", "do", "then", "else"})
_ASSIGNMENT = re.compile(r"\w+=[^(`]*$")  # In `id=$(sbatch job)`, the next word is not a command.
_WRAPPER_ARGUMENT = re.compile(rf"-|{_ASSIGNMENT.pattern}|[0-9.]+[smhd]?$")
_TILDE = re.compile(r"~[\w.-]*")
_TAKE_A_VALUE = "o", "-W", "-X"  # Examples are `bash -eo pipefail` and `python -W ignore`.
_SHELL_WORD = r"""(?>(?:[^\s;&|<>'"\\]++|'[^']*+'|"(?>(?:[^"\\]|\\.)*)"|\\.)+)"""
_SHELL_TOKEN = re.compile(rf"#[^\n]*|\\\n|[0-9]?>[>&]?\s*{_SHELL_WORD}|([;&|\n]|<<)|({_SHELL_WORD})", re.S)
_VARIABLE = re.compile(r"\\(.)|\$(\w+)|\$\{(\w+)\}|(\$\(pwd\)|`pwd`)", re.S)
_QUOTED_OR_VARIABLE = re.compile(rf"""{_VARIABLE.pattern}|'([^']*)'|"((?:[^"\\]|\\.)*)\"""", re.S)

# Slurm takes directives from the first column, until a line that is neither blank nor a comment.
_HEADER = re.compile(r"(?>(?:\s*+#[^\n]*+)*)")
_DIRECTIVE = re.compile(r"^#SBATCH[ \t]*(-[^#\n]*)", re.M)
_OURS_FOR_SLURMS = {
    "--slots": "-c -n --cpus-per-task --ntasks --ntasks-per-node",
    "--memory": "--mem --mem-per-cpu --mem-per-gpu",
    "--gpus": "-G --gres --gpus --gpus-per-node --gpus-per-task",
    "--time (with a unit, as in 90m)": "-t --time",
    "--array": "-a --array",
    "--after": "-d --dependency",
    "--name": "-J --job-name",
    "--output": "-o --output",
    "--error": "-e --error",
    "--cwd": "-D --chdir",
}
_VALUES = {"SLURM_SUBMIT_DIR": '"$PWD"', "SLURM_ARRAY_TASK_ID": "{index}"}


def refuse(spec: Spec, many: Members | None) -> None:
    """It looks at the files as they are on this machine. One that cannot be read is left to the worker."""
    if not (spec.argv or many) or spec.function or _variable(IGNORE, spec) == b"1":
        return
    path = _variable(b"PATH", spec)
    second = int(monotonic())
    if many is None:
        _check_command(spec.argv, placeholders.plain(spec.cwd), path, second, spec.env)
        return
    template = placeholders.template(spec, True)
    for index in islice(members.indices(many), MEMBERS_LOOKED_AT):
        fields = template.fields(index, 1, many.values(index) if spec.columns else ())
        env = tuple(template.variables(fields).items())
        _check_command(template.command(fields), template.folder(fields), path, second, env)


def _variable(name: bytes, spec: Spec) -> bytes:
    """It gives the value that the job will have."""
    if spec.env and (given := dict(spec.env).get(name.decode())) is not None:
        return to_os(given)
    return os.environb.get(name, b"")


def _check_command(
    argv: Sequence[str], cwd: str, path: bytes, second: int, env: Variables, depth: int = 0
) -> None:
    if (name := _base_name(argv[0])) in _WRAPPERS:
        if command := list(dropwhile(_is_part_of_wrapper, argv)):
            _check_command(command, cwd, path, second, env, depth)
    elif name in _INTERPRETERS:
        flags, script = _flags_and_script(argv)
        if name not in _SHELLS:
            if flags.isdisjoint("cem"):  # With these, the word is code or a module's name.
                _check_file(script, cwd, b"", second)
        elif "c" in flags:
            if depth < DEEPEST:
                _check_shell_text(script, cwd, path, second, env, depth + 1)
        elif "n" not in flags:  # That only checks the syntax.
            _check_file(script, cwd, b":" + path, second)
    else:
        _check_file(argv[0], cwd, path, second)


def _is_part_of_wrapper(word: str) -> bool:
    return _base_name(word) in _WRAPPERS or bool(_WRAPPER_ARGUMENT.match(word))


def _flags_and_script(argv: Sequence[str]) -> tuple[set[str], str]:
    """It gives an interpreter's one-letter options, and the first word after its options."""
    flags: set[str] = set()
    for word in (words := iter(argv[1:])):
        if not word.startswith(("-", "+")):
            return flags, word
        if not word.startswith("--"):
            flags.update(word)
            if word.endswith(_TAKE_A_VALUE):
                next(words, None)
    return flags, ""


def _check_shell_text(text: str, cwd: str, path: bytes, second: int, env: Variables, depth: int) -> None:
    """It follows plain commands, `cd` and assignments, and runs nothing."""
    if "#SBATCH" in text:
        _check_script(text, "the command")
    argv: list[str] = []
    variables = dict(env, PWD=cwd)
    for separator, word in _SHELL_TOKEN.findall(text[:BYTES_LOOKED_AT] + "\n"):
        if word and argv in ([], ["export"]) and _ASSIGNMENT.match(word):
            name, _, value = word.partition("=")
            variables[name] = _expanded(value, variables)
        elif word:
            argv.append(_expanded(word.strip("()"), variables))
        elif separator == "<<":  # The lines of a here-document are not commands.
            return
        elif separator and argv:
            if argv[0] == "cd":
                folder = argv[-1] if argv[1:] else _expanded("~", variables)
                variables["PWD"] = cwd = os.path.join(cwd, folder)[:LONGEST_WORD]
            else:
                _check_command(argv, cwd, path, second, tuple(variables.items()), depth)
            argv = []


def _expanded(word: str, variables: Mapping[str, str]) -> str:
    """It takes out the quotes, and fills in `~` and the variables that are known here."""

    def value_of(match: re.Match[str]) -> str:
        match match.lastindex:
            case 2 | 3 | 4:
                name = match[2] or match[3] or "PWD"
                return variables[name] if name in variables else os.environ.get(name, match[0])
            case 6:
                return _VARIABLE.sub(value_of, match[6])
        return match[match.lastindex or 0]

    head, slash, rest = word.partition("/")
    home = ""
    if _TILDE.fullmatch(head):
        home, word = (head == "~" and variables.get("HOME")) or os.path.expanduser(head), slash + rest
    expanded = home + _QUOTED_OR_VARIABLE.sub(value_of, word)
    # Assignments can double a value again and again.
    return expanded[: max(len(word), LONGEST_WORD)]


def _base_name(program: str) -> str:
    name = program.rpartition("/")[2]
    return "python" if name.rstrip("0123456789.") == "python" else name


@lru_cache(maxsize=256)
def _check_file(word: str, cwd: str, path: bytes, second: int) -> None:
    """`second` makes the cache expire, so a loop of submits reads a file once a second."""
    for folder in [""] if "/" in word else os.fsdecode(path).split(":"):
        file = os.path.join(cwd, folder, word)
        # A FIFO is never opened: that could block, or take what was meant for the job.
        if os.path.isfile(file) and (not folder or os.access(file, os.X_OK)):
            try:
                with open(file, "rb") as script:
                    text = script.read(BYTES_LOOKED_AT).decode("utf-8-sig", "replace")
            except OSError:
                return
            _check_script(text, os.path.join(folder, word))
            return


def _check_script(text: str, name: str) -> None:
    header = _HEADER.match(text)
    if not header or not (directives := list(_DIRECTIVE.finditer(header[0]))):
        return
    theirs = {option for line in directives for option in re.findall(r"(?<!\S)(--[\w-]+|-\w)", line[1])}
    ours = [option for option, slurms in _OURS_FOR_SLURMS.items() if theirs.intersection(slurms.split())]
    used = sorted(set(re.findall(r"\$\{?(SLURM_\w+)", text)) - {"SLURM_JOB_ID"})
    steps = [f"ask for what it needs with {', '.join(ours or ['--slots', '--memory', '--gpus', '--time'])}"]
    if used:
        settings = " ".join(f"--env {variable}={_VALUES.get(variable, 'VALUE')}" for variable in used)
        steps.append(f"give it Slurm's variables with {settings}")
    line = text.count("\n", 0, directives[0].start()) + 1
    raise BadInput(
        f"{name}, line {line}, has an #SBATCH directive, which only Slurm reads; {'; '.join(steps)}; "
        f"then add --env {IGNORE.decode()}=1 to run it with its directives ignored"
    )
