"""How far the ids have got, noted outside the state file, so that none is given out again after a `salvage`
or after a backup has been put back.

A bound far ahead is synced once in a long while. The exact number is written with each submit, and synced
only at a start and a stop, so that it can be trusted after a clean stop alone.
"""

import contextlib
import os

from actorsched.nodes.distributor import atomic_files

BLOCK = 100_000


class IdMark:
    def __init__(self, folder: str, durable: bool = True) -> None:
        self._path, self._durable = os.path.join(folder, "ids"), durable
        self._descriptor: int | None = None
        noted: list[int] = []
        with contextlib.suppress(OSError, ValueError), open(self._path) as file:
            noted = list(map(int, file.read().split()))
        bound, self.highest, self.session, *_ = *noted, 0, 0, 0  # Format 1 had only the bound.
        self.above_all = max(BLOCK, bound)

    def cover(self, number: int) -> None:
        """Call it before that submission is saved."""
        if number > self.above_all:
            self.above_all = -(-number // BLOCK) * BLOCK
            self._write(sync=True)

    def note(self, number: int) -> None:
        """Call it when that submission is saved, before anybody is told."""
        self.highest = number
        self._write(sync=False)

    def set_session(self, session: int, highest: int) -> None:
        self.session, self.highest = session, highest
        self._write(sync=True)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _write(self, sync: bool) -> None:
        """It writes in place and within one sector, so the mark survives a power loss and needs no room."""
        line = b"%10d %10d %10d\n" % (self.above_all, self.highest, self.session)
        if self._descriptor is None:
            if not os.path.exists(self._path):
                atomic_files.write(self._path, line)
            self._descriptor = os.open(self._path, os.O_WRONLY)
        try:
            os.pwrite(self._descriptor, line, 0)
            if sync and self._durable:
                os.fsync(self._descriptor)
        except OSError:  # A full disk that copies on write. There the reserve has to pay.
            if sync:
                self.close()
                self._descriptor = None
                atomic_files.write(self._path, line)
