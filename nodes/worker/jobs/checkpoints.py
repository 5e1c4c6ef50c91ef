"""The file that an attempt may leave for the next."""

import contextlib
import glob
import os
import stat
import time
from collections.abc import Iterable

from msgspec.structs import replace

from actorsched.nodes.protocol.messages.work import (
    CHECKPOINT,
    LARGEST_CHECKPOINT,
    Attempt,
    Checkpointed,
    Ended,
    Output,
)
from actorsched.nodes.worker.warden import scratch

CHUNK = 256 << 10


Stamp = tuple[int, int, int]


class Unusable(Exception):
    pass


def stamp(path: bytes) -> Stamp | None:
    """It changes when the file is written, even with the same text: that may be the path of a newer model."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def hand_over(path: bytes) -> Stamp | None:
    """The file is backdated, or a write within the same tick of the clock would not show."""
    os.utime(path, (earlier := time.time() - 2, earlier))
    return stamp(path)


def collect(path: bytes, attempt: Attempt) -> list[Output] | None:
    """None if there is none."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise Unusable("it is not a file")
            data = file.read(LARGEST_CHECKPOINT + 1)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise Unusable(error.strerror) from None
    if len(data) > LARGEST_CHECKPOINT:
        raise Unusable(f"it is past the limit of {LARGEST_CHECKPOINT >> 20} MiB")
    return [Output(*attempt, CHECKPOINT, at, data[at : at + CHUNK]) for at in range(0, len(data), CHUNK)]


def after(ended: Ended, path: bytes, given: Stamp | None) -> tuple[Ended, list[Output | Checkpointed]]:
    if stamp(path) == given:
        return ended, []
    try:
        chunks = collect(path, (ended.job, ended.attempt))
    except Unusable as problem:
        return replace(ended, reason=f"{ended.reason}; its checkpoint was not kept, as {problem}"), []
    size = None if chunks is None else sum(len(it.data) for it in chunks)
    return ended, [*(chunks or ()), Checkpointed(ended.job, ended.attempt, CHECKPOINT, size)]


class Places:
    """Where attempts may leave one. Few do, so the folder is cleared now and then and not after each job."""

    def __init__(self, folder: str) -> None:
        self._prefix = os.path.join(os.fsencode(folder), b"checkpoint-")

    def of(self, attempt: Attempt) -> bytes:
        return self._prefix + b"%x-%d" % attempt

    def tidy(self, live: Iterable[Attempt]) -> None:
        """What a job keeps beside its checkpoint, such as a draft of it, has a name that starts the same."""
        kept = tuple(map(self.of, live))
        for path in glob.glob(glob.escape(self._prefix) + b"*"):
            if not path.startswith(kept):
                with contextlib.suppress(OSError):
                    scratch.remove(os.fsdecode(path)) if os.path.isdir(path) else os.unlink(path)
