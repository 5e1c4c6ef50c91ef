"""The kernel's account of the files that are renamed into a folder, or written there.

The warden opens it and its worker reads it, so the warden can read on from where a dead worker stopped.
"""

import ctypes
import mmap
import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

_MODIFY, _MOVED_TO, _CREATE, _OVERFLOW = 0x2, 0x80, 0x100, 0x4000
_EXCLUDE_UNLINKED = 0x4000000  # Writes to a file that has been replaced are not the new file's.
_EVENT = struct.Struct("iIII")  # The watch, the mask, a cookie, and the length of the name that follows.
_LONGEST_EVENT = _EVENT.size + 256
_libc = ctypes.CDLL(None, use_errno=True)


class FileChange(NamedTuple):
    name: bytes  # Empty if the kernel has dropped changes.
    is_rename: bool


class Inotify:
    """Raises OSError, as a user may have only so many."""

    def __init__(self) -> None:
        # It is shared across the fork, so changes that a worker has read but not dealt with outlive it too.
        self._buffer = mmap.mmap(-1, 64 << 10)
        self.descriptor = _checked(_libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def watch(self, folder: bytes) -> None:
        mask = _MODIFY | _MOVED_TO | _CREATE | _EXCLUDE_UNLINKED
        _checked(_libc.inotify_add_watch(self.descriptor, folder, mask))

    def batches(self) -> Iterator[list[FileChange]]:
        """All changes up to now, in order. A batch counts as dealt with when the next is asked for."""
        size = len(self._buffer)
        if self._buffer[: _EVENT.size] != bytes(_EVENT.size):
            yield self._parse()
            self._buffer[:] = bytes(size)
        while size > len(self._buffer) - _LONGEST_EVENT:
            try:
                size = os.readv(self.descriptor, [self._buffer])
            except BlockingIOError:
                return
            yield self._parse()
            self._buffer[:size] = bytes(size)

    def close(self) -> None:
        os.close(self.descriptor)
        self._buffer.close()

    def _parse(self) -> list[FileChange]:
        changes, at = [], 0
        while at + _EVENT.size <= len(self._buffer):
            _, mask, _, length = _EVENT.unpack_from(self._buffer, at)
            if not mask:
                break
            at += _EVENT.size + length
            if mask & (_MODIFY | _MOVED_TO | _CREATE | _OVERFLOW):
                changes.append(
                    FileChange(self._buffer[at - length : at].rstrip(b"\0"), bool(mask & _MOVED_TO))
                )
        return changes


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result
