"""Reading the files of `--each-line` and `--commands`."""

import codecs
import io
import os
from collections.abc import Iterable, Iterator
from functools import partial

from actorsched.nodes.protocol.errors import BadInput, quoted
from actorsched.nodes.protocol.messages.requests import LARGEST_REQUEST
from actorsched.nodes.protocol.os_text import from_os, to_os
from actorsched.nodes.protocol.specs import MOST_MEMBERS

Lines = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

LONGEST_LINE = 1 << 20  # This is far more than the system lets one argument have.
MOST_TEXT = LARGEST_REQUEST // 2


def read(source: Lines, option: str, are_commands: bool = False) -> Iterator[str]:
    """It reads a path, `-` for stdin, or a list. It skips blank lines, and comments among commands."""
    if isinstance(source, str | bytes | os.PathLike):
        path = os.fsdecode(source)
        name, lines = ("stdin", of_file(0, option)) if source == "-" else (path, of_file(path, option))
    elif isinstance(source, Iterable):
        name, lines = option, (as_text(item).removesuffix("\n") for item in source)
    else:
        raise BadInput(f"{option} takes a file's path or a list of lines, not {quoted(source)}")
    count = size = 0
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise BadInput(f"{name}, line {number}, has a NUL byte; save it as UTF-8 text, one entry a line")
        if len(line) > LONGEST_LINE:
            raise BadInput(f"{name}, line {number}, is longer than {LONGEST_LINE:,} characters")
        if (visible := line.lstrip()) and not (are_commands and visible[0] == "#" and "\n" not in line):
            if are_commands and (len(line) - len(line.rstrip("\\"))) % 2:
                raise BadInput(
                    f"{name}, line {number}, ends with a backslash; write each command on one line"
                )
            count, size = count + 1, size + len(line if line.isascii() else to_os(line))
            if count > MOST_MEMBERS or size > MOST_TEXT:
                limits = f"{MOST_MEMBERS:,} jobs and {MOST_TEXT >> 20} MiB"
                raise BadInput(f"{name}, line {number}: a submission holds at most {limits}; split the file")
            yield line
    if not count:
        raise BadInput(f"{name} has no lines, so there is nothing to submit")


def of_file(path: str | int, option: str) -> Iterator[str]:
    try:
        source = os.path.expanduser(path) if isinstance(path, str) else path
        with open(source, "rb", closefd=path != 0) as raw:
            is_wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
            file = io.TextIOWrapper(raw, "utf-16" if is_wide else "utf-8-sig", "surrogateescape")
            for line in iter(partial(file.readline, LONGEST_LINE + 2), ""):
                yield line.removesuffix("\n")
    except (OSError, ValueError) as error:
        name, problem = "stdin" if path == 0 else path, getattr(error, "strerror", error)
        raise BadInput(f"cannot read {name} for {option}: {problem}") from None


def as_text(item: object) -> str:
    if isinstance(item, bytes | os.PathLike):
        item = from_os(os.fsencode(item))
    try:
        return str.__str__(str(item))
    except ValueError:
        raise BadInput(f"{quoted(item)} cannot be written as text; give a string instead") from None
