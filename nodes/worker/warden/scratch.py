"""A warden's temporary folder: the gate, checkpoints, and the inputs of functions."""

import contextlib
import fcntl
import glob
import os
import shutil
import stat
import tempfile
import time

from actorsched.nodes.protocol.errors import BadInput

CHECKPOINTS = "checkpoints-"
CHECKPOINTS_KEPT_FOR = 7 * 86400  # Those of a dead worker, if no worker of its cluster comes to hand them in.


def create() -> str:
    """It stays locked while the warden or its worker lives, and those of dead ones are removed here."""
    try:
        for old in all_in(tempfile.gettempdir()):
            remove_if_abandoned(old)
        folder = tempfile.mkdtemp(prefix=_prefix())
    except OSError as error:
        problem = f"cannot make a temporary folder: {error.strerror}"
        raise BadInput(f"{problem}; set $TMPDIR to a folder that the worker can write in") from None
    with contextlib.suppress(OSError):  # Named only once it is locked, or a neighbour could be quicker.
        fcntl.flock(os.open(draft := os.path.join(folder, "new"), os.O_RDWR | os.O_CREAT), fcntl.LOCK_EX)
        os.rename(draft, os.path.join(folder, "lock"))
    return folder


def all_in(parent: str) -> list[str]:
    """Those of this user and machine."""
    return list(filter(is_ours, glob.glob(glob.escape(os.path.join(parent, _prefix())) + "?" * 8)))


def is_ours(folder: str) -> bool:
    """Whether only this user can have put things in it."""
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not status.st_mode & 0o022


def checkpoint_folders(folder: str) -> list[str]:
    return glob.glob(CHECKPOINTS + "*", root_dir=folder)


def remove_if_abandoned(folder: str) -> None:
    with contextlib.suppress(OSError), open(os.path.join(folder, "lock"), "r+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        release(folder)


def release(folder: str) -> None:
    """Removes it, unless it has checkpoints that are yet to be handed in."""
    for name in glob.glob(os.path.join(CHECKPOINTS + "*", "checkpoint-*"), root_dir=folder):
        with contextlib.suppress(OSError):
            if os.lstat(os.path.join(folder, name)).st_ctime > time.time() - CHECKPOINTS_KEPT_FOR:
                remove(os.path.join(folder, "inputs"))
                return
    remove(folder)


def remove(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)


def _prefix() -> str:
    return f"actorsched-worker-{os.uname().nodename}-"
