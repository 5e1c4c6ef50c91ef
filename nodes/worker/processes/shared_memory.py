"""Shared memory outlives its processes, and a job that gets SIGKILL cannot remove its own.

A segment counts as the job's if it is newer than the job, the job had it attached for writing when it was
killed or is named in it, and nobody has it afterwards.
"""

import contextlib
import ctypes
import fcntl
import os
import re
import signal
import stat
import time
from collections.abc import Collection
from typing import NamedTuple

FOLDER = "/dev/shm"
_TICK = 20_000_000  # In nanoseconds. Two changes within one tick of the kernel's clock have one timestamp.
_IPC_RMID = 0
# These libraries leave the cleaning up to a helper process, which is killed too. Their names hold their pid.
_NAMED_BY_PID = re.compile(r"(?:joblib_memmapping_folder_|sem\.loky-|torch_)([0-9]+)[_-]")

Listing = dict[int, str]  # Names by inode. A semaphore is mapped under a name that it no longer has.

_last: tuple[int, Listing] = -1, {}


class Segments(NamedTuple):
    files: Listing
    system_v: set[int]


def listing() -> Listing | None:
    """As a rule it costs one `stat`. None if it cannot be had."""
    global _last
    try:
        if (changed := os.stat(FOLDER).st_mtime_ns) == (last := _last)[0]:
            return last[1]
        is_settled = time.time_ns() > changed + _TICK
        with os.scandir(FOLDER) as entries:
            found = {entry.inode(): entry.name for entry in entries}
    except OSError:
        return None
    _last = changed if is_settled else -1, found
    return found


def made_by(pids: Collection[int], before: Listing) -> Segments:
    """`before` is the listing from when the job began."""
    files = {}
    if new := {inode: name for inode, name in (listing() or {}).items() if inode not in before}:
        files = {inode: new[inode] for pid in pids for inode in _mapped(pid) if inode in new}
        files |= {
            inode: name
            for inode, name in new.items()
            if (named := _NAMED_BY_PID.match(name)) and int(named[1]) in pids
        }
    made = {segment for segment, (creator, attached) in _system_v().items() if creator in pids and attached}
    return Segments(files, made)


def remove_unused(segments: Segments) -> None:
    for inode, name in segments.files.items():
        _remove(os.path.join(FOLDER, name), inode)
    for segment, (_, attached) in _system_v().items() if segments.system_v else ():
        if segment in segments.system_v and not attached:
            ctypes.CDLL(None).shmctl(segment, _IPC_RMID, None)


def _remove(path: str, inode: int) -> None:
    with contextlib.suppress(OSError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            _unlink_if_unused(path, inode)
            return
        with os.scandir(path) as entries:
            for entry in entries:
                _remove(entry.path, entry.inode())
        os.rmdir(path)


def _unlink_if_unused(path: str, inode: int) -> None:
    """The kernel refuses the lease if any other process has the file open or mapped, even one that we cannot
    see, and if it is another user's."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        # Should somebody open it meanwhile, the usual SIGIO would end the worker.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        if os.fstat(descriptor).st_ino == inode:
            os.unlink(path)
    finally:
        os.close(descriptor)


def _mapped(pid: int) -> set[int]:
    prefix = os.fsencode(os.path.realpath(FOLDER)) + b"/"
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as file:
        rows = [line.split(maxsplit=5) for line in file if prefix in line]
        return {int(row[4]) for row in rows if row[1] == b"rw-s" and row[5].startswith(prefix)}
    return set()


def _system_v() -> dict[int, tuple[int, int]]:
    """By id, the pid that made each, and how many have it attached."""
    with contextlib.suppress(OSError), open("/proc/sysvipc/shm") as file:
        rows = [line.split() for line in file][1:]
        return {int(row[1]): (int(row[4]), int(row[6])) for row in rows}
    return {}
