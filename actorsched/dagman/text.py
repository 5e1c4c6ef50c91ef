"""Reading the lines of users' files, and saying where in them something is wrong."""

import codecs
import difflib
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.os_text import to_os

DEEPEST = 64  # Includes, splices, sub-DAGs and macros nest at most this deep.
LARGEST_FILE = 1 << 30
LONGEST_PROBLEM = 1000  # It may quote a line, which can be a whole file.

Line = tuple[int, str]


class Place(NamedTuple):
    path: str
    line: int = 0

    def __str__(self) -> str:
        return f"{shown(self.path)}:{self.line}" if self.line else shown(self.path)


class Mistake(BadInput):
    """HTCondor would not take it either."""

    def __init__(self, place: Place | None, problem: str) -> None:
        if len(problem) > LONGEST_PROBLEM:
            problem = f"{problem[: LONGEST_PROBLEM // 2]} … {problem[-LONGEST_PROBLEM // 2 :]}"
        super().__init__(problem if place is None else f"{place}: {problem}")
        self.place, self.problem = place, problem


class Absent(Mistake):
    """A file is not there, but an earlier step may yet write it."""


class Unsupported(Mistake):
    """HTCondor would run it, but here it would not do what its author meant."""


def shown(path: str) -> str:
    """It makes the path relative to the current folder, if it lies below that."""
    try:
        return os.path.normpath(path).removeprefix(os.getcwd() + "/")
    except OSError:
        return path


def read(path: str, what: str, named_at: Place | None) -> str:
    try:
        with open(path, "rb") as file:
            decode(start := file.read(4096), path)  # A data file or a device is refused before it is read.
            if os.fstat(file.fileno()).st_size > LARGEST_FILE:
                raise Mistake(Place(path), f"it is larger than the limit of {LARGEST_FILE >> 30} GiB")
            data = start + file.read()
    except FileNotFoundError:
        raise Absent(named_at, f"there is no {what} {shown(path)}") from None
    except OSError as error:
        raise Mistake(named_at, f"cannot read the {what} {shown(path)}: {error.strerror}") from None
    return decode(data, path)


def decode(data: bytes, path: str) -> str:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16", "replace") if is_wide else data.decode("utf-8-sig", "surrogateescape")
    if "\0" in text:
        raise Mistake(Place(path), "this is not a text file")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def numbered(text: str) -> Iterator[Line]:
    return enumerate(text.split("\n"), 1)


def logical(lines: Iterable[Line], comments: tuple[str, ...], glue: str, over_blanks: bool) -> Iterator[Line]:
    """It trims lines, drops comments and blank ones, and joins with `glue` where one ends in a backslash."""
    begun: list[str] = []
    first = 0
    for number, raw in lines:
        line = raw.strip(" \t\f\v\xa0")
        if line.startswith(comments) or (not line and (over_blanks or not begun)):
            continue
        if line.endswith("\\"):
            first = first if begun else number
            begun.append(line[:-1])
        elif begun:
            if joined := glue.join([*begun, line]).strip():
                yield first, joined
            begun = []
        else:
            yield number, line
    if joined := glue.join(begun).strip():
        yield first, joined


def integer(word: str, what: str, place: Place | None, least: int = -(1 << 31), most: int = 1 << 31) -> int:
    digits = word[1:] if word.startswith(("+", "-")) else word
    if not (digits.isascii() and digits.isdigit() and len(digits) < 19):
        raise Mistake(place, f"{what} must be a whole number, not {word!r}")
    if not least <= (value := int(word)) <= most:
        raise Mistake(place, f"{what} must be from {least:,} to {most:,}, not {value}")
    return value


def truth(word: str) -> bool | None:
    word = word.lower()
    return True if word in ("true", "yes", "t", "y", "1") else False if word in _FALSE else None


_FALSE = "false", "no", "f", "n", "0"


def suggestion(word: str, known: Iterable[str]) -> str:
    near = {name.lower(): name for name, _ in zip(known, range(2000), strict=False)}
    close = difflib.get_close_matches(word.lower()[:100], near, 1)
    return f"; did you mean {near[close[0]]}?" if close else ""


def some(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def tail(path: str, size: int) -> bytes:
    """It gives nothing if the file cannot be read, as a pipe cannot."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read(size)
    except OSError:
        return b""


def append(path: str, text: str) -> None:
    """It makes one write, so that the text does not mix with another writer's."""
    try:
        descriptor = os.open(path, _APPEND, 0o666)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, _APPEND, 0o666)
    with open(descriptor, "wb") as file:
        file.write(to_os(text))


_APPEND = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK
