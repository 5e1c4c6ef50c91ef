"""How a job talks to its own worker: over a local socket, with a connection for each matter.

A job waits for the answer to a complaint, so the worker knows of the fault before it can know of the exit.
"""

from typing import Annotated

from msgspec import Meta, Struct

from actorsched.nodes.protocol.messages.health import ShortText
from actorsched.nodes.protocol.messages.work import MOST_AWAITED
from actorsched.nodes.protocol.specs import Interval, JobId

LONGEST_MESSAGE = 64 << 10


class _FromJob(Struct, frozen=True, array_like=True, tag=True):
    job: JobId
    attempt: int


class Complaint(_FromJob, frozen=True):
    reason: ShortText
    about_gpus: bool


class StoreCheckpoint(_FromJob, frozen=True):
    """It is answered once the file as it is now, or a later one, is on the distributor's disk."""


class Awaits(_FromJob, frozen=True):
    """The job waits for these jobs, until the connection closes or says otherwise. It has no answer."""

    intervals: Annotated[list[Interval], Meta(max_length=MOST_AWAITED)]


class Answer(Struct, frozen=True, array_like=True):
    refusal: str | None = None


Question = Complaint | StoreCheckpoint
Request = Question | Awaits


def address(worker_id: str) -> bytes:
    """In the abstract namespace, where no path is too long and nothing is left behind."""
    return b"\0actorsched-" + worker_id.encode()
