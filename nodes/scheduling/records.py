"""What is saved. A scheduler that is given these back carries on where the last one stopped."""

from collections import Counter
from enum import StrEnum
from hashlib import blake2b

from msgspec import Struct, field

from actorsched.nodes.protocol.ids import Interval
from actorsched.nodes.protocol.requests import AttemptInfo
from actorsched.nodes.protocol.specs import Options, Spec, State
from actorsched.nodes.protocol.work import Attempt, Identity, Output


def environment_digest(variables: bytes) -> bytes:
    return blake2b(variables, digest_size=16).digest()


class Intent(StrEnum):
    """What the user wants of a job that a worker holds, for when it comes back."""

    CANCEL = "cancel"
    HOLD = "hold"


class SubmissionRow(Struct, frozen=True, gc=False):
    number: int
    submitted: float
    environment: bytes  # Its digest.
    spec: Spec
    options: Options
    pages: tuple[bytes, ...] = ()
    key: bytes | None = None  # On the first of each submit.
    after: tuple[Interval, ...] = ()
    after_any: tuple[Interval, ...] = ()
    blobs: tuple[str, ...] = ()  # Only to be saved; the scheduler never needs them back.


class JobRow(Struct, frozen=True, gc=False):
    """Replaces the row with the same `first`. A span only ever splits, so no row needs deleting."""

    first: int
    last: int
    step: int
    state: State
    attempt: int
    worker: str | None
    failures: int
    losses: int
    careful: bool
    intent: Intent | None
    reason: str | None
    finished: float | None
    options: Options | None  # None: as submitted.
    checkpoint: int = 0  # The attempt whose checkpoint holds.

    @property
    def ids(self) -> range:
        return range(self.first, self.last + 1, self.step)


class Changes(Struct):
    """One transaction."""

    number: int
    environments: dict[bytes, bytes] = field(default_factory=dict)
    submissions: list[SubmissionRow] = field(default_factory=list)
    jobs: list[JobRow] = field(default_factory=list)
    attempts: list[AttemptInfo] = field(default_factory=list)
    output: list[Output] = field(default_factory=list)
    workers: dict[str, Identity | None] = field(default_factory=dict)  # None deletes.
    stale_checkpoints: list[Attempt] = field(default_factory=list)
    counts: Counter[State] = field(default_factory=Counter)  # How the jobs in each state grew.

    def __bool__(self) -> bool:
        return bool(self.jobs or self.attempts or self.output or self.workers)


class Saved(Struct):
    """The unfinished jobs, in order, with all that they refer to."""

    next_number: int = 1
    environments: dict[bytes, bytes] = field(default_factory=dict)
    submissions: list[SubmissionRow] = field(default_factory=list)
    jobs: list[JobRow] = field(default_factory=list)
    started: dict[int, float | None] = field(default_factory=dict)  # Of the running ones, in Unix time.
    workers: list[Identity] = field(default_factory=list)
    commit: int = 0
    disk_full: bool = False
