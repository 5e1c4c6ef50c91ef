"""Keeps a worker that stalled just before a launch from going through with it after its lease has ended.

No check in the worker could: it may stall right after any check. So each job opens its stdin, /dev/null,
through a link to /dev, and whoever freezes the jobs removes the link first. The launch then fails in the
kernel.
"""

import contextlib
import os

from actorsched.nodes.worker.warden import scratch


class Gate:
    def __init__(self) -> None:
        self.folder = scratch.create()
        self._link = os.path.join(self.folder, "gate")
        self.stdin = os.path.join(self._link, "null")
        self.problem: str | None = None  # This says why it could not be opened.
        self.openings = 0

    def is_open(self) -> bool:
        return os.path.lexists(self._link)

    def has_been_open_since(self, openings: int) -> bool:
        """If not, a launch may have failed at the gate. `openings` is the count from when it began."""
        return self.openings == openings and self.is_open()

    def open(self) -> None:
        self.problem = None
        if not self.is_open():
            self.openings += 1
            try:
                os.makedirs(self.folder, mode=0o700, exist_ok=True)  # Something may have tidied /tmp.
                os.symlink("/dev", self._link)
            except OSError as error:
                self.problem = error.strerror

    def truncate(self, descriptor: int) -> None:
        """This goes through the gate too, or a late launch would wipe what the next attempt has written."""
        os.truncate(f"{self._link}/fd/{descriptor}", 0)

    def close(self) -> None:
        # On a disk that has turned read-only, the freeze must still follow.
        with contextlib.suppress(OSError):
            os.unlink(self._link)

    def remove(self) -> None:
        scratch.release(self.folder)
