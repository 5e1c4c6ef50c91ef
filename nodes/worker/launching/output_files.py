"""Opens the file of an `--output` or `--error`, and keeps what the job's earlier attempts wrote there.

Whatever changes a file goes through the launch gate, or the late launch of a worker that has stalled would
undo what the next attempt has written.
"""

import contextlib
import logging
import os
import shutil
import stat
from itertools import takewhile

from actorsched.nodes.protocol import earlier_output, ids
from actorsched.nodes.protocol.earlier_output import CONTENT, OFFSET
from actorsched.nodes.protocol.messages.work import Start
from actorsched.nodes.worker.warden.launch_gate import Gate

log = logging.getLogger("actorsched.worker")

# A copy leaves the file itself in place, with its owner, its links and whoever follows it. But it takes time.
LARGEST_COPY = 4 << 20
# An extended attribute with the id of the job that last opened the file. Not every filesystem has them.
_WRITER = "user.actorsched.job"
# Without O_NONBLOCK, a FIFO that nobody reads would hang the launcher.
_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY


def open_for(start: Start, path: bytes, cleanup: contextlib.ExitStack) -> int:
    """Leaves what the file holds as it is."""
    os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
    descriptor = os.open(path, _FLAGS | os.O_APPEND * bool(start.checkpoint), 0o666)
    cleanup.callback(os.close, descriptor)
    return descriptor


def prepare(
    start: Start, path: bytes, descriptor: int, is_reused: bool, gate: Gate, cleanup: contextlib.ExitStack
) -> int:
    """Empties the open file, and returns the descriptor to write to.

    A job that goes on from a checkpoint will not print again what it has printed, so that stays.
    """
    status, has_moved = os.fstat(descriptor), False
    if is_reused and stat.S_ISREG(status.st_mode):
        try:
            has_moved = _record(start, os.readlink(b"/proc/self/fd/%d" % descriptor), status, gate)
        except OSError as error:  # The job matters more than its history, and `logs` says that it is gone.
            log.warning("cannot keep the earlier output of job %s: %s", ids.show(start.job), error)
    if has_moved:
        cleanup.callback(os.close, descriptor := os.open(path, _FLAGS, 0o600))
        with contextlib.suppress(OSError):  # Not every filesystem has modes.
            os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
    elif status.st_size and not start.checkpoint:
        gate.truncate(descriptor)
    if stat.S_ISREG(status.st_mode):
        with contextlib.suppress(OSError):
            os.setxattr(_gated(descriptor, gate), _WRITER, ids.show(start.job).encode())
    os.set_blocking(descriptor, True)
    return descriptor


def _record(start: Start, path: bytes, status: os.stat_result, gate: Gate) -> bool:
    """Leaves the attempt's record. Returns whether the file itself has become that."""
    folder = earlier_output.folder_of(path)
    if start.attempt > 1:
        os.makedirs(folder, exist_ok=True)
    elif not os.access(folder, os.W_OK):
        return False
    descriptor = os.open(folder, os.O_PATH)
    try:
        gated = _gated(descriptor, gate) + b"/"
        if start.attempt == 1:  # A job of an older cluster may have had this id.
            for *_, name in earlier_output.records(folder, start.job):
                os.unlink(gated + name)
            return False
        kind = OFFSET if start.checkpoint else CONTENT
        record = gated + earlier_output.record_name(start.job, kind, start.attempt)
        if os.path.exists(record):  # An earlier launch of this attempt came this far, and no further.
            return False
        if _is_another_jobs(path, start.job):  # With no record, `logs` says that the output is gone.
            latest_first = sorted(earlier_output.records(folder, start.job), reverse=True)
            for *_, name in takewhile(lambda record: record[1] == OFFSET, latest_first):
                os.unlink(gated + name)
            return False
        if kind == CONTENT and status.st_size > LARGEST_COPY:
            os.rename(path, record)
            return True
        _write(record, path, kind, status)
        return False
    finally:
        os.close(descriptor)


def _gated(descriptor: int, gate: Gate) -> bytes:
    return b"%b/fd/%d" % (os.fsencode(os.path.dirname(gate.stdin)), descriptor)


def _is_another_jobs(path: bytes, job: int) -> bool:
    try:
        return os.getxattr(path, _WRITER) != ids.show(job).encode()
    except OSError:
        return False


def _write(record: bytes, path: bytes, kind: bytes, status: os.stat_result) -> None:
    draft = record + b".new"
    try:
        with open(os.open(draft, _FLAGS | os.O_TRUNC, stat.S_IMODE(status.st_mode)), "wb") as file:
            if kind == OFFSET:
                file.write(b"%d\n" % status.st_size)
            else:
                with open(path, "rb") as original:
                    shutil.copyfileobj(original, file)
        os.rename(draft, record)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
