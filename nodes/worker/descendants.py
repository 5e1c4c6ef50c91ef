"""Finding and signalling processes. Warden and worker both use it."""

import contextlib
import ctypes
import signal
import time
from collections.abc import Callable, Iterable

import psutil

_PR_SET_CHILD_SUBREAPER = 36

Find = Callable[[], Iterable[psutil.Process]]


def become_subreaper() -> None:
    """From now on, descendants that lose their parent become our children instead of init's."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def below(root: psutil.Process, but: int = 0) -> list[psutil.Process]:
    try:
        return [process for process in root.children(recursive=True) if process.pid != but]
    except psutil.Error:
        return []


def marked(variable: str, value: str) -> list[psutil.Process]:
    """The processes of this user that have that variable, wherever they now hang, and their descendants."""
    found = [
        process
        for process in map(_open, psutil.pids())
        if process and environment(process).get(variable) == value
    ]
    return [*found, *(child for process in found for child in below(process))]


def environment(process: psutil.Process) -> dict[str, str]:
    try:
        return process.environ()
    except (psutil.Error, OSError):
        return {}


def is_alive(process: psutil.Process) -> bool:
    try:
        # A process shows as a zombie as soon as its first thread has ended.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False


def send(process: psutil.Process, number: int) -> bool:
    """psutil makes sure that the pid has not been reused. False if it is gone, or not ours to signal."""
    try:
        process.send_signal(number)
    except psutil.Error:
        return False
    return True


def freeze(find: Find) -> None:
    """Looks again until it finds no more, since each may fork before it stops."""
    stopped: set[psutil.Process] = set()
    while fresh := [process for process in find() if process not in stopped]:
        for process in fresh:
            send(process, signal.SIGSTOP)
        stopped.update(fresh)


def kill(find: Find, timeout: float = float("inf")) -> bool:
    """Returns whether all are gone."""
    deadline, pause, empty_scans = time.monotonic() + timeout, 0.001, 0
    while empty_scans < 2:  # One scan can miss a process whose parent dies during it.
        if [process for process in find() if is_alive(process) and send(process, signal.SIGKILL)]:
            if time.monotonic() > deadline:
                return False
            time.sleep(pause := min(0.2, 2 * pause))
            empty_scans = 0
        else:
            empty_scans += 1
    return True


def _open(pid: int) -> psutil.Process | None:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid)
    return None
