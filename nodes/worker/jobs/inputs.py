"""The files that jobs need from the distributor, kept while in use and for a while after."""

import asyncio
import contextlib
import errno
import os
import shutil
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Iterable

from actorsched.nodes.protocol.messages.work import Attempt
from actorsched.nodes.worker.link_pace import Pace
from actorsched.nodes.worker.warden import scratch

KEPT_UNUSED = 2 << 30
# What a small file counts as. Thousands would take seconds to remove when the worker ends.
LEAST_SIZE = 4 << 20


class NoRoom(Exception):
    def __init__(self, error: OSError, size: int) -> None:
        super().__init__(error.strerror)
        self.size = size  # Of the whole file.


class Inputs:
    def __init__(self, folder: str) -> None:
        scratch.remove(folder)  # An earlier worker's.
        self.folder = folder
        self.retrying = asyncio.Lock()  # Those that found no room take turns, or each could fill half of it.
        self.pace = Pace()  # All fetches share the link, and answers to heartbeats wait behind them.
        self.held_by: dict[Attempt, list[str]] = {}
        self.awaiting: set[Attempt] = set()  # These wait for other jobs, and so may never make room for them.
        self._sizes: dict[str, int] = {}
        self._users: Counter[str] = Counter()
        self._unused: dict[str, int] = {}  # Oldest first.
        self._unused_size = 0
        self._locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def hold(self, name: str) -> bool:
        """Returns whether it is here."""
        self._users[name] += 1
        self._unused_size -= self._unused.pop(name, 0)
        if name in self._sizes and not os.path.exists(os.path.join(self.folder, name)):
            del self._sizes[name]  # Something has tidied /tmp.
        return name in self._sizes

    def let_go(self, name: str) -> None:
        self._users[name] -= 1
        if not self._users[name]:
            del self._users[name]
            if name in self._sizes:
                self._unused[name] = self._sizes[name]
                self._unused_size += self._sizes[name]
                self.shrink_to(KEPT_UNUSED)

    def size_of(self, names: Iterable[str]) -> int:
        """On the disk, with what has come so far of those that are being fetched."""
        size = 0
        for name in set(names):
            with contextlib.suppress(OSError):
                size += os.path.getsize(os.path.join(self.folder, name))
        return size

    def room(self) -> tuple[int, int]:
        """What is free now, and what will be freed as the jobs that are here end."""
        staying = {name for attempt in self.awaiting for name in self.held_by.get(attempt, ())}
        return shutil.disk_usage(os.path.dirname(self.folder)).free, self.size_of(
            self._users.keys() - staying
        )

    def shrink_to(self, size: int) -> None:
        while self._unused_size > size:
            name = next(iter(self._unused))
            self._unused_size -= self._unused.pop(name)
            del self._sizes[name]
            with contextlib.suppress(OSError):
                os.unlink(os.path.join(self.folder, name))

    async def fill(self, name: str, pieces: AsyncIterator[bytes]) -> None:
        """For one that is held. Jobs that need the same file wait for one download."""
        async with self._locks.setdefault(name, asyncio.Lock()):
            if name not in self._sizes:
                self._sizes[name] = max(LEAST_SIZE, await write(os.path.join(self.folder, name), pieces))


async def write(path: str, pieces: AsyncIterator[bytes]) -> int:
    """To a folder right below the warden's. Returns the size, and raises NoRoom or OSError."""
    size = 0
    try:
        for folder in os.path.dirname(os.path.dirname(path)), os.path.dirname(path):
            os.makedirs(folder, 0o700, exist_ok=True)  # One by one, or the first would be open to all.
        with open(path, "wb") as file:
            async for piece in pieces:
                size += len(piece)
                file.write(piece)
        return size
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.unlink(path)
        if not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
            raise
        async for piece in pieces:  # Only so do we learn how much room it needs.
            size += len(piece)
        raise NoRoom(error, size) from None
