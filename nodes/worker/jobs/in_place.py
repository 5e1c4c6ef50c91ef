"""Whether a checkpoint that was written in place is whole, judged by how its job ended."""

import contextlib
import glob
import os
import re
import signal
import stat
import time
from collections.abc import Iterator

from actorsched.nodes.worker import shutdown_signals
from actorsched.nodes.worker.core.running import JUDGE_AFTER
from actorsched.nodes.worker.jobs.checkpoints import Stamp, stamp

MOST_PROCESSES = 64  # This runs on the loop. A handler that saves is near the top of its tree.
# The exit codes by which a parent says that its child died by a signal.
_SIGNALS = {
    124: signal.SIGTERM,  # That of `timeout`.
    **{128 + number: number for number in range(1, 65)},  # A shell's.
    **{256 - number: number for number in range(signal.SIGABRT, signal.SIGTERM + 1)},  # `exit(returncode)`.
}


def exited_by_itself(status: int) -> bool:
    return status >= 0 and status not in _SIGNALS


class StopSignal:
    """What was so when a job was about to get the signal that stops it. A handler may save after that."""

    def __init__(self, number: int, leader: int | None, path: bytes) -> None:
        """`leader` is None if the program has ended."""
        self._number, self._before = number, stamp(path)
        # What is still there of a program that has ended has outlived a signal from elsewhere.
        self._may_heed = leader is None or _may_heed(leader, number, path if self._before else None)
        # A shutdown signals the job itself, whose handler may be quicker than its worker.
        self._was_saved_in_shutdown = (
            self._before is not None
            and time.monotonic() < shutdown_signals.doubt_until
            and time.time() - self._before.modified / 1e9 < JUDGE_AFTER
        )
        self.at_exit: Stamp | None = None

    def has_saved(self, status: int, path: bytes, was_killed: bool) -> bool:
        """A handler may save and then raise the signal again, or save while the shell above it dies."""
        now = stamp(path)
        if status < 0:
            return self._may_heed and -status == self._number and not was_killed and now != self._before
        if not self._may_heed or _SIGNALS[status] not in {self._number, signal.SIGTERM} - {signal.SIGKILL}:
            return False
        if was_killed and now != self.at_exit:  # Otherwise what outlived the program was not saving.
            return False
        return now != self._before or self._was_saved_in_shutdown


def _may_heed(leader: int, number: int, path: bytes | None) -> bool:
    """Some process has a handler. If any is writing the file, it takes one of those."""
    pids = list(_tree(leader))
    writers = [pid for pid in pids if _is_writing(pid, os.path.realpath(path))] if path else []
    return any(_handles(pid, number) for pid in writers or pids)


def _tree(leader: int) -> Iterator[int]:
    pids = [leader]
    for count, pid in enumerate(pids):
        if count == MOST_PROCESSES:
            break
        yield pid
        with contextlib.suppress(OSError):  # It has ended, or the kernel does not list children.
            for path in glob.glob(f"/proc/{pid}/task/*/children"):
                with open(path, "rb") as file:
                    pids += map(int, file.read().split())


def _handles(pid: int, number: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", "rb") as file:
        caught = re.search(rb"^SigCgt:\s*(\w+)", file.read(), re.MULTILINE)
        return bool(caught and int(caught[1], 16) >> (number - 1) & 1)
    return False


def _is_writing(pid: int, path: bytes) -> bool:
    """The links are not followed, since other files may be on a filesystem that hangs."""
    for link in glob.glob(b"/proc/%d/fd/*" % pid):
        with contextlib.suppress(OSError):
            if os.readlink(link) == path and os.lstat(link).st_mode & stat.S_IWUSR:
                return True
    return False
