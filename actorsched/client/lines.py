"""Reading the files of `--each-line` and `--commands`."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import partial

from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.requests import LARGEST_REQUEST
from actorsched.nodes.protocol.specs import MOST_MEMBERS

Lines = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

LONGEST_LINE = 1 << 20  # Far more than the system lets one argument have.
MOST_TEXT = LARGEST_REQUEST // 2


def read(source: Lines, option: str, skip_comments: bool = False) -> Iterator[str]:
    """The lines that are not blank, from a path, from `-` for stdin, or from a list."""
    if isinstance(source, str | os.PathLike):
        name, lines = "stdin" if source == "-" else os.fspath(source), _lines_of(source, option)
    else:
        name, lines = option, map(_as_text, source)
    count = size = 0
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise BadInput(f"{name}, line {number}, has a NUL byte; save it as UTF-8 text, one entry a line")
        if len(line) > LONGEST_LINE:
            raise BadInput(f"{name}, line {number}, is longer than {LONGEST_LINE:,} characters")
        if (visible := line.lstrip()) and not (skip_comments and visible[0] == "#" and "\n" not in line):
            count, size = count + 1, size + len(line)
            if count > MOST_MEMBERS or size > MOST_TEXT:
                limits = f"{MOST_MEMBERS:,} jobs and {MOST_TEXT >> 20} MiB"
                raise BadInput(f"{name}, line {number}: a submission holds at most {limits}; split the file")
            yield line
    if not count:
        raise BadInput(f"{name} has no lines, so there is nothing to submit")


def _lines_of(path: str | os.PathLike[str], option: str) -> Iterator[str]:
    try:
        source = sys.stdin.fileno() if path == "-" else path
        with open(source, encoding="utf-8-sig", errors="surrogateescape", closefd=path != "-") as file:
            for line in iter(partial(file.readline, LONGEST_LINE + 2), ""):
                yield line.removesuffix("\n")
    except OSError as error:
        raise BadInput(f"cannot read {os.fspath(path)} for {option}: {error.strerror}") from None


def _as_text(item: str | os.PathLike[str]) -> str:
    return str(item).removesuffix("\n")
