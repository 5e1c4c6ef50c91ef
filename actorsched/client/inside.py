"""What a job can learn about itself, and tell its worker."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple


class CurrentJob(NamedTuple):
    id: str
    attempt: int  # The first attempt is 1.
    worker: str
    slots: int
    checkpoint: Path  # What an attempt renames to this path, the next one finds there.


def current_job() -> CurrentJob | None:
    """Describes the job that this function or Python command runs as. Elsewhere it returns None."""
    try:
        job, attempt, worker, slots, checkpoint = (
            os.environ[f"ACTORSCHED_{name}"]
            for name in ("JOB_ID", "ATTEMPT", "WORKER", "SLOTS", "CHECKPOINT")
        )
    except KeyError:
        return None
    return CurrentJob(job, int(attempt), worker, int(slots), Path(checkpoint))


def fault(reason: object, gpu: bool = False) -> None:
    """Says, from inside a job, that its node is broken, or with `gpu` only its GPUs.

    That is drained, and the job is evicted at once: it gets its evict signal, and runs again elsewhere with
    no retry used, however it exits from here on.
    """
    from actorsched.client import job_line
    from actorsched.nodes.protocol.errors import BadInput
    from actorsched.nodes.protocol.messages.health import LONGEST_REASON
    from actorsched.nodes.protocol.messages.job_line import Complaint
    from actorsched.nodes.protocol.os_text import printable

    if (caller := job_line.caller()) is None:
        raise BadInput("only a job can report a fault; from outside, use `actorsched drain`")
    text = printable(" ".join(str(reason).split())[:LONGEST_REASON])[:LONGEST_REASON] or "it gave no reason"
    job_line.ask(caller.worker, Complaint(caller.job, caller.attempt, text, bool(gpu)))


def checkpoint() -> None:
    """Returns, inside a job, once its checkpoint file, as it is now, is on the distributor's disk.

    It waits for as long as the distributor is away. It raises BadInput if there is no such file, if that is
    too large, or outside a job.
    """
    from actorsched.client import job_line
    from actorsched.nodes.protocol import batches
    from actorsched.nodes.protocol.errors import BadInput
    from actorsched.nodes.protocol.messages.job_line import StoreCheckpoint

    if (caller := job_line.caller()) is None:
        raise BadInput("only a job can store a checkpoint; do this in the job, once it has written the file")
    path = os.environb.get(batches.VARIABLE, b"")
    if batches.header_for(path) and not os.path.exists(path):  # The worker would store an earlier item's.
        raise BadInput("the checkpoint was not stored, as there is no file at $ACTORSCHED_CHECKPOINT")
    job_line.ask(caller.worker, StoreCheckpoint(caller.job, caller.attempt))


def awaiting(intervals: Iterable[tuple[int, int]]) -> AbstractContextManager[None]:
    """Within it, the job's worker knows that the job waits for these jobs.

    It does nothing outside a job, and raises nothing if the worker cannot be reached.
    """
    if "ACTORSCHED_WORKER_ID" not in os.environ:
        return nullcontext()
    from actorsched.client import job_line

    if (caller := job_line.caller()) is None:
        return nullcontext()
    return job_line.loans_of(caller, os.getpid()).including(list(intervals))
