"""Finding and signalling processes. Warden and worker both use it."""

import contextlib
import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

import psutil

from actorsched.nodes.protocol.messages.work import Attempt
from actorsched.nodes.protocol.processes import stat_fields
from actorsched.nodes.worker.processes.attempt_marks import Marks
from actorsched.nodes.worker.processes.subreaper import prctl

_PR_SET_PDEATHSIG = 1
_PF_FORKNOEXEC = 0x40

Find = Callable[[], Iterable[psutil.Process]]


def wake_when_orphaned() -> None:
    """If this process is stopped when its parent dies, nobody else would continue it."""
    prctl(_PR_SET_PDEATHSIG, signal.SIGCONT)


def below(root: int, but: int = 0) -> list[psutil.Process]:
    """Parents come before their children."""
    children = _children()
    return [process for process in _families(children.pop(root, []), children) if process.pid != but]


def marked(marks: Marks) -> list[psutil.Process]:
    """The processes that have those marks, wherever they now hang, and their descendants."""
    children = _children()
    # We leave ourselves out, since we wear a mark as we launch.
    others = _processes(pid for pids in children.values() for pid in pids if pid != os.getpid())
    return _families([other.pid for other in others if marks.are_on(other)], children)


def kill_marked(marks: Marks, timeout: float) -> bool:
    """Returns whether all are gone."""
    kill_newest(marks)
    return kill(lambda: marked(marks), timeout)


def is_being_launched(process: psutil.Process, parent: int) -> bool:
    """Whether that parent has forked it, and it has not got through its `exec`."""
    fields = stat_fields(process.pid)
    return bool(fields) and int(fields[1]) == parent and bool(int(fields[6]) & _PF_FORKNOEXEC)


def being_launched(parent: int) -> set[psutil.Process]:
    children = _processes(_children().get(parent, []))
    return {child for child in children if is_being_launched(child, parent) and is_alive(child)}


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


def freeze(find: Find) -> set[psutil.Process]:
    """Looks again until it finds no more, since each may fork before it stops."""
    stopped: set[psutil.Process] = set()
    while fresh := [process for process in find() if process not in stopped]:
        for process in fresh:
            send(process, signal.SIGSTOP)
        stopped.update(fresh)
    return stopped


def kill(find: Find, timeout: float = float("inf")) -> bool:
    """Returns whether all are gone."""
    deadline, pause, empty_scans = time.monotonic() + timeout, 0.001, 0
    while empty_scans < 2:  # One scan misses a process that is forked during it.
        if [process for process in find() if is_alive(process) and send(process, signal.SIGKILL)]:
            if time.monotonic() > deadline:
                return False
            time.sleep(pause := min(0.2, 2 * pause))
            empty_scans = 0
        else:
            empty_scans += 1
    return True


def kill_newest(marks: Marks, live: Collection[Attempt] = ()) -> None:
    """Kills strays that fork and exit over and over, and so are never where a scan has just seen them."""
    killed, quiet_rounds = set(), 0
    for _ in range(100):
        with open("/proc/loadavg") as file:
            newest = int(file.read().split()[-1])
        quiet_rounds += 1
        for pid in range(newest + 2, max(0, newest - 32), -1):
            with contextlib.suppress(OSError):
                # Our own threads share the mark that we wear while we launch.
                if pid not in killed and os.getpgid(pid) != os.getpgid(0) and marks.are_on_a_stray(pid, live):
                    killed.add(pid)
                    quiet_rounds = 0
                    os.killpg(os.getpgid(pid), signal.SIGKILL)
        if quiet_rounds == 2:
            return


def _children() -> dict[int, list[int]]:
    """By parent. psutil's `children` leaves out all below a process that ends while it looks."""
    parents = {pid: parent for pid in psutil.pids() if (parent := _parent(pid)) is not None}
    children = defaultdict(list)
    for pid, parent in parents.items():
        # The parent ended after we read the child and before we came to it, or it is hidden from us.
        while parent and parent not in parents and (adopter := _parent(pid)) != parent:
            parent = adopter
        children[parent or 0].append(pid)
    return children


def _parent(pid: int) -> int | None:
    try:
        fields = stat_fields(pid)
    except PermissionError:  # /proc is mounted with `hidepid`.
        return None
    return int(fields[1]) if fields and fields[17] != "0" else None  # With no thread, it is being reaped.


def _families(pids: list[int], children: dict[int, list[int]]) -> list[psutil.Process]:
    for pid in pids:
        pids += children.pop(pid, [])
    return list(_processes(dict.fromkeys(pids)))


def _processes(pids: Iterable[int]) -> Iterator[psutil.Process]:
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            yield psutil.Process(pid)
