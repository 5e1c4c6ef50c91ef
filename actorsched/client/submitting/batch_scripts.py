"""Refuses a command that runs a script written for `sbatch`, whose directives would have no effect."""

import os
import posix
import re
from collections.abc import Iterator, Sequence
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

_SHELLS = frozenset({"sh", "bash", "dash", "ksh", "zsh", "csh", "tcsh", "source", "."})
_INTERPRETERS = _SHELLS | {"python", "Rscript", "julia", "perl"}
_WRAPPERS = frozenset({"env", "exec", "nice", "nohup", "stdbuf", "time", "timeout", "do", "then", "else"})
_ASSIGNMENT = re.compile(r"\w+=[^(`]*$")  # In `id=$(sbatch job)`, the next word is not a command.
_WRAPPER_ARGUMENT = re.compile(rf"-|{_ASSIGNMENT.pattern}|[0-9.]+[smhd]?$")
_TAKE_A_VALUE = "o", "-W", "-X"  # As in `bash -eo pipefail` and `python -W ignore`.
_SHELL_WORD = r"""(?:[^\s;&|<>'"\\]++|'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.)++"""
_SHELL_TOKEN = re.compile(rf"#[^\n]*|\\\n|[0-9]?>[>&]?\s*{_SHELL_WORD}|([;&|\n]|<<)|({_SHELL_WORD})", re.S)
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)""", re.S)

# Slurm takes directives from the first column, until a line that is neither blank nor a comment.
_HEADER = re.compile(r"(?:\s*+#[^\n]*+)*+")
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
    for argv in _commands_of_members(spec, many) if many and spec.columns else (spec.argv,):
        _check_command(argv, spec.cwd, path, second)


def _variable(name: bytes, spec: Spec) -> bytes:
    """As the job will have it. The dict behind `os.environ` is much faster to read."""
    if spec.env and (given := dict(spec.env).get(name.decode())) is not None:
        return to_os(given)
    return posix.environ.get(name, b"")


def _commands_of_members(spec: Spec, many: Members) -> Iterator[Sequence[str]]:
    template = placeholders.template(spec, True)
    for index in islice(members.indices(many), MEMBERS_LOOKED_AT):
        yield template.command(template.fields(index, 1, many.values(index)))


def _check_command(argv: Sequence[str], cwd: str, path: bytes, second: int) -> None:
    if (name := _base_name(argv[0])) in _WRAPPERS:
        if command := list(dropwhile(_is_part_of_wrapper, argv)):
            _check_command(command, cwd, path, second)
    elif name in _INTERPRETERS:
        flags, script = _flags_and_script(argv)
        if name not in _SHELLS:
            if flags.isdisjoint("cem"):  # With these, the word is code or a module's name.
                _check_file(script, cwd, b"", second)
        elif "c" in flags:
            _check_shell_text(script, cwd, path, second)
        elif "n" not in flags:  # That only checks the syntax.
            _check_file(script, cwd, b":" + path, second)
    else:
        _check_file(argv[0], cwd, path, second)


def _is_part_of_wrapper(word: str) -> bool:
    return _base_name(word) in _WRAPPERS or bool(_WRAPPER_ARGUMENT.match(word))


def _flags_and_script(argv: Sequence[str]) -> tuple[set[str], str]:
    """An interpreter's one-letter options, and the first word after its options."""
    flags: set[str] = set()
    for word in (words := iter(argv[1:])):
        if not word.startswith(("-", "+")):
            return flags, word
        if not word.startswith("--"):
            flags.update(word)
            if word.endswith(_TAKE_A_VALUE):
                next(words, None)
    return flags, ""


def _check_shell_text(text: str, cwd: str, path: bytes, second: int) -> None:
    """It follows plain commands, and expands nothing."""
    if "#SBATCH" in text:
        _check_script(text, "the command")
    argv: list[str] = []
    for separator, word in _SHELL_TOKEN.findall(text[:BYTES_LOOKED_AT] + "\n"):
        if word and (argv or not _ASSIGNMENT.match(word)):
            argv.append(_QUOTED.sub(lambda match: match[match.lastindex or 0], word.strip("()")))
        elif separator == "<<":  # The lines of a here-document are not commands.
            return
        elif separator and argv:
            if argv[0] == "cd":
                cwd = os.path.join(cwd, os.path.expanduser(argv[-1] if argv[1:] else "~"))
            else:
                _check_command(argv, cwd, path, second)
            argv = []


@lru_cache(maxsize=64)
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
