"""The files that calls have left open, so that no call succeeds with its data in a buffer."""

import contextlib
import errno
import fcntl
import gc
import io
import logging
import os
import stat
import sys
import weakref
from typing import Any

_FILE: Any = io.IOBase.__base__  # The class in C, which is quick to test for.
_DESCRIPTORS = "/proc/self/fd"
_BUFFERS = io.BufferedWriter, io.BufferedRandom, io.BufferedReader


class OpenFiles:
    def __init__(self) -> None:
        self.ours = {0, 1, 2}  # These descriptors are not the calls'.
        self._known: set[tuple[int, int]] = set()  # Descriptors for writing, with their inodes.
        self._files: list[weakref.ref[Any]] = []

    def flush(self) -> str | None:
        """Returns what could not be written, if anything."""
        for reference in logging._handlerList[::-1]:  # type: ignore[attr-defined]  # As `logging.shutdown` does.
            if (handler := reference()) is not logging.lastResort:
                with contextlib.suppress(Exception):
                    handler.flush()
        if not ((written := self._written()) or self._known):
            return None
        # A search takes milliseconds, so it is made only when a file may have been opened since the last.
        if not written <= self._known or not all(_descriptor_of(file()) >= 0 for file in self._files):
            self._search({descriptor for descriptor, _ in written})
        self._known, problem = written, _flush_hdf5()
        for reference in self._files:
            try:
                reference().flush()  # type: ignore[union-attr]
            except OSError as error:
                if error.errno not in (errno.EPIPE, errno.EBADF, errno.EAGAIN, None):
                    name = getattr(reference(), "name", "?")
                    problem = problem or f"its open file {name!r} could not be written: {error.strerror}"
            except Exception:  # A thread has just closed it, or it is of a class that cannot flush.
                continue
        return problem

    def need_closing(self) -> bool:
        """After `flush`. Compressed files have a trailer to write, and native code has buffers of its own."""
        if not self._known:
            return False
        files = [file for reference in self._files if (file := reference()) is not None]
        return not all(map(is_plain, files)) or not {it for it, _ in self._known} <= {
            *map(_descriptor_of, files)
        }

    def _written(self) -> set[tuple[int, int]]:
        found: set[tuple[int, int]] = set()
        if os.stat(_DESCRIPTORS).st_size == len(self.ours):  # Since Linux 6.2 that is their number.
            return found
        for descriptor in map(int, os.listdir(_DESCRIPTORS)):
            if descriptor not in self.ours:
                with contextlib.suppress(OSError):  # One was that of the listing itself.
                    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                        status = os.fstat(descriptor)
                        if stat.S_IFMT(status.st_mode) not in (
                            stat.S_IFSOCK,
                            0,
                        ):  # 0 is an epoll or the like.
                            found.add((descriptor, status.st_ino))
        return found

    def _search(self, descriptors: set[int]) -> None:
        """The collector does not list what the template made, so what was known of that is kept."""
        objects = gc.get_objects() if descriptors else []
        kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, _FILE)}
        files = [file for file in objects if type(file) in kinds] + [reference() for reference in self._files]
        found = {id(file): file for file in files if _descriptor_of(file) in descriptors}
        # A wrapper's flush may leave the bytes in the file that it wraps, so the plain ones go last.
        self._files = [weakref.ref(file) for file in sorted(found.values(), key=is_plain)]


def _flush_hdf5() -> str | None:
    """Its library keeps buffers of its own, and the file is unreadable until they are written."""
    if (files := sys.modules.get("h5py.h5f")) is not None:
        for file in files.get_obj_ids(types=files.OBJ_FILE):
            try:
                files.flush(file)
            except Exception as error:
                return f"its open file {os.fsdecode(file.name)!r} could not be written: {error}"
    return None


def is_plain(file: object) -> bool:
    """Whether closing it would write no more than flushing it does."""
    if type(file) is io.TextIOWrapper:
        file = file.buffer
    if type(file) in _BUFFERS:
        file = file.raw  # type: ignore[attr-defined]
    return type(file) in (io.FileIO, io.BytesIO, io.StringIO, type(None))


def _descriptor_of(file: Any) -> int:
    try:
        # Asking a spooled file for its descriptor would move it to the disk.
        return -1 if type(file).__module__ == "tempfile" else int(file.fileno())
    except Exception:
        return -1
