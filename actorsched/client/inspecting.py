"""What a `Job` asks the cluster about itself: its state and its logs."""

import codecs
import contextlib
import logging
from collections.abc import Iterator
from itertools import groupby

from actorsched.client import output
from actorsched.client.explaining import describing, forgotten_failures
from actorsched.client.job import Job, Owner
from actorsched.client.submitting import parsing
from actorsched.nodes.protocol.errors import BadInput, NoDistributor
from actorsched.nodes.protocol.messages.requests import Cursor, ReadOutput, Selection
from actorsched.nodes.protocol.messages.work import STDERR, STDOUT
from actorsched.nodes.protocol.specs import State

log = logging.getLogger("actorsched.client")


def state(job: Job, owner: Owner) -> str:
    interval = job.interval or owner.interval_of(job)
    job.done()  # In a job, to keep looking is to wait, and lends the slots.
    try:
        with owner.borrow() as remote:
            if not job.is_array:
                return str(remote.show(interval).info.state)
            counts = forgotten_failures.count(remote, Selection((interval,)))
            return str(describing.array_state(forgotten_failures.included(counts)))
    except (NoDistributor, BadInput):  # Its local cluster has ended, or it has been forgotten.
        if (last := _state_of_future(job)) is None:
            raise
        return str(last)


def logs(
    job: Job, owner: Owner, stderr: bool, attempt: int | None, tail: int | None, label: bool, follow: bool
) -> Iterator[str]:
    """The arguments are checked now, and not when the text is first read."""
    number = 0 if attempt is None else parsing.whole_number(attempt, "attempt", 1)
    lines = None if tail is None else parsing.whole_number(tail, "tail", 0)
    first, last = interval = job.interval or owner.interval_of(job)
    request = ReadOutput(Cursor(first), last, (STDERR if stderr else STDOUT,), bool(follow), number)

    def read() -> Iterator[str]:
        with owner.borrow() as remote, owner.waiting_for((job,)) if follow else contextlib.nullcontext():
            chunks = output.noting_gaps(
                output.read_all(remote, interval, request, lines), lines is None, [], _say
            )
            chunks = output.labelled(remote, chunks) if label else chunks
            for _, pieces in groupby(chunks, lambda chunk: (chunk.job, chunk.attempt)):
                yield from codecs.iterdecode((piece.data for piece in pieces), "utf-8", "replace")
            if number and not job.is_array:
                output.check_attempt(remote.show(interval), number)

    return read()


def _state_of_future(job: Job) -> State | None:
    if job.cancelled():
        return State.CANCELLED
    if not job.has_finished or isinstance(error := job.exception(), NoDistributor):
        return None
    return State.SUCCEEDED if error is None else State.SKIPPED if job.was_skipped else State.FAILED


def _say(message: str) -> None:
    log.warning("actorsched: %s", message)
