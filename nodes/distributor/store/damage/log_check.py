"""SQLite takes the first bad frame of its write-ahead log for the end, even if good commits follow.

A power loss can tear only the last commit, of which nobody was told. So all that lies before the beginning
of the last one must be sound.
"""

import os
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

_HEADER = struct.Struct(">I4xI4x8s2I")  # Magic, page size, the salt of frames since the last reset, checksum.
# The page; the database's length in the last frame of a commit, and else 0; the salt; the checksum so far.
_FRAME = struct.Struct(">2I8s2I")
_MAGIC = {0x377F0682: "<2I", 0x377F0683: ">2I"}  # It tells the byte order in which checksums read the words.


def has_hole(path: str) -> bool:
    if not os.path.exists(path) or os.path.getsize(path) < _HEADER.size:
        return False
    with open(path, "rb") as log:
        return _has_hole(partial(os.pread, log.fileno()), os.path.getsize(path))


def is_applied(path: str, database_path: str) -> bool:
    """Whether the database file has all the commits of this log."""
    if not os.path.exists(path) or has_hole(path):
        return False
    with open(database_path, "rb") as database:
        return all(os.pread(database.fileno(), len(page), at) == page for at, page in committed_pages(path))


def committed_pages(path: str) -> Iterator[tuple[int, bytes]]:
    """The latest version of each, with its offset in the database file."""
    if not os.path.exists(path) or (length := os.path.getsize(path)) < _HEADER.size:
        return
    with open(path, "rb") as file:
        log = _Log(partial(os.pread, file.fileno()), length)
        sound = list(takewhile(log.is_sound, range(len(log.heads))))
        if (last := max(filter(log.ends_a_commit, sound), default=None)) is None:
            return
        for page, number in {log.heads[number].page: number for number in range(last + 1)}.items():
            if page <= log.heads[last].pages_after_commit:
                yield (page - 1) * log.page_size, log.frame(number)[_FRAME.size :]


class _Head(NamedTuple):
    """The header of one frame of the log."""

    page: int
    pages_after_commit: int  # It is 0 unless the frame is the last of a commit.
    salt: bytes
    first_sum: int
    second_sum: int

    @property
    def sums(self) -> list[int]:
        return [self.first_sum, self.second_sum]


class _Log:
    def __init__(self, read: Callable[[int, int], bytes], length: int) -> None:
        self._read = read
        magic, self.page_size, self._salt, *self._first_sums = _HEADER.unpack(header := read(_HEADER.size, 0))
        self._layout = _MAGIC.get(magic, "")
        self.has_header = magic in _MAGIC and self._first_sums == _checksum(self._layout, header[:-8], [0, 0])
        self._size = _FRAME.size + self.page_size
        self._places = range(_HEADER.size, length - self._size + 1 if self.has_header else 0, self._size)
        self.heads = [_Head(*_FRAME.unpack(read(_FRAME.size, at))) for at in self._places]

    def frame(self, number: int) -> bytes:
        return self._read(self._size, self._places[number])

    def ends_a_commit(self, number: int) -> bool:
        return self.heads[number].pages_after_commit > 0

    def is_sound(self, number: int) -> bool:
        if (head := self.heads[number]).salt != self._salt:
            return False
        frame, before = self.frame(number), self.heads[number - 1].sums if number else self._first_sums
        return head.sums == _checksum(self._layout, frame[:8] + frame[_FRAME.size :], before)


def _has_hole(read: Callable[[int, int], bytes], length: int) -> bool:
    if not (log := _Log(read, length)).has_header:
        return any(read(1 << 20, _HEADER.size))  # The header is synced before any frame is written.
    # What a failed commit leaves further on has the same salt, but its checksums follow from no commit's.
    beginnings = (
        number
        for number in reversed(range(1, len(log.heads)))
        if log.ends_a_commit(number - 1) and log.is_sound(number)
    )
    return not all(map(log.is_sound, range(next(beginnings, 0))))


def _checksum(layout: str, data: bytes, before: Sequence[int]) -> list[int]:
    first, second = before
    for even, odd in struct.iter_unpack(layout, data):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return [first, second]
