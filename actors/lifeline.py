"""Has the kernel kill a process group when this process dies, even by SIGKILL."""

from __future__ import annotations

import fcntl
import os
import signal


class Lifeline:
    """A pipe whose ends both stay in this process, each set to signal when the other closes.

    Both are armed because a dying process closes its descriptors in no promised order. The kernel
    remembers the group itself and not its number, so a reused pid is never hit.
    """

    __slots__ = ("_ends",)

    def __init__(self) -> None:
        self._ends = os.pipe()
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)

    @staticmethod
    def take() -> Lifeline:
        try:
            return _spare.pop()
        except IndexError:  # A test beforehand could be outdated by another thread.
            return Lifeline()

    def tie(self, group: int) -> None:
        for end in self._ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)

    def put_back(self) -> None:
        """Keeps it for another program. Call it only once its group is empty."""
        _spare.append(self)

    def cut(self) -> None:
        """Kills the group."""
        for end in self._ends:
            os.close(end)


_spare: list[Lifeline] = []
