"""Keeps a worker that stalled just before a launch from going through with it after its lease has ended.

No check in the worker could: it may stall right after any check. So each job opens its stdin through this
link to /dev/null, and whoever freezes the jobs removes the link first. The launch then fails in the kernel.
"""

import contextlib
import os
import tempfile


class Gate:
    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="actorsched-worker-")
        self.path = os.path.join(self._folder, "stdin")

    def is_open(self) -> bool:
        return os.path.lexists(self.path)

    def open(self) -> None:
        if not self.is_open():
            os.makedirs(self._folder, mode=0o700, exist_ok=True)  # Something may have tidied /tmp.
            os.symlink(os.devnull, self.path)

    def close(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.path)

    def remove(self) -> None:
        self.close()
        with contextlib.suppress(FileNotFoundError):
            os.rmdir(self._folder)
