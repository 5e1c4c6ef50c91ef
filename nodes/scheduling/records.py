"""What is saved. A scheduler that is given these back carries on where the last one stopped."""

from collections import Counter
from enum import StrEnum
from hashlib import blake2b

from msgspec import Struct, field

from actorsched.nodes.protocol.ids import BITS, Interval
from actorsched.nodes.protocol.messages.cluster import Event
from actorsched.nodes.protocol.messages.health import Cause
from actorsched.nodes.protocol.messages.requests import AttemptInfo
from actorsched.nodes.protocol.messages.work import CHECKPOINT, Identity, Output
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import Options, Spec, State

BUNDLE_STEP = 1 << BITS  # The ids of consecutive single jobs are this far apart.
CONFIRMED = 0  # It stands for a drain's job, once that is known not to be the cause.


def environment_digest(variables: bytes) -> bytes:
    return blake2b(variables, digest_size=16).digest()


class Intent(StrEnum):
    """What is to become of a job whose fate is not settled yet."""

    CANCEL = "cancel"
    HOLD = "hold"  # These two are the user's wish, for when a worker gives the job back.
    FAIL = "fail"  # It has failed, and reads as queued until its worker is found sound or sick.


class SubmissionRow(Struct, frozen=True, gc=False):
    number: int
    submitted: float
    environment: bytes  # Its digest.
    spec: Spec
    options: Options
    pages: tuple[bytes, ...] = ()
    key: bytes | None = None  # Only the first submission of a submit has it.
    after: tuple[Interval, ...] = ()
    after_any: tuple[Interval, ...] = ()
    blobs: tuple[str, ...] = ()  # These are only saved, since the scheduler never needs them back.
    # In a bundle, the single jobs just before this one run these. They share all else, but for the key.
    earlier: tuple[Spec, ...] = ()


class JobRow(Struct, frozen=True, gc=False):
    """It replaces the row with the same `first`. A range only ever splits, so no row needs deleting.

    The row of a bundle stands for a row for each of its jobs, so splitting a bundle needs no saving.
    """

    first: int
    last: int
    step: int
    state: State
    attempt: int = 0
    worker: str | None = None
    failures: int = 0
    losses: int = 0
    needs_free_slot: bool = False
    intent: Intent | None = None
    reason: JobReason | None = None
    finished: float | None = None
    options: Options | None = None  # None means that they are as submitted.
    checkpoint: int = 0  # That attempt's checkpoint is the one that holds.
    walltime_evictions: int = 0
    gpus: str | None = None  # It holds these. Their ids have commas between them.
    checkpoint_stream: int = CHECKPOINT
    checkpoint_size: int | None = None  # It is None if there is no checkpoint, or the job has deleted it.

    @property
    def ids(self) -> range:
        return range(self.first, self.last + 1, self.step)


class BadEnding(Struct, frozen=True, gc=False):
    """A finished job that did not succeed."""

    jobs: Interval  # It is one job, unless it is forgotten and only its surroundings are known.
    state: State | None  # It is None if the job has been forgotten.
    reason: JobReason | None = None

    @property
    def is_forgotten(self) -> bool:
        return self.state is None


class Drained(Struct, array_like=True, eq=False):
    """One reason for which a node, or one of its GPUs, is out of service."""

    cause: Cause
    gpu: str | None
    reason: str
    boot: str  # The machine had this boot id at the time.
    # That job's check found it. It may be CONFIRMED, and is None if no job was involved.
    job: int | None = None
    doubtful: bool = False
    repairer: str | None = None  # That worker was told to run --on-fault. It is "" if none will be.

    @property
    def is_fault(self) -> bool:
        return self.cause is not Cause.PERSON


class NodeRow(Struct, frozen=True, array_like=True):
    """What outlasts a worker, and holds for the next of that name on that host."""

    name: str
    host: str
    drains: tuple[Drained, ...]
    repairs: int
    repaired_at: float


class Changes(Struct):
    """One transaction."""

    number: int
    environments: dict[bytes, bytes] = field(default_factory=dict)
    submissions: list[SubmissionRow] = field(default_factory=list)
    jobs: list[JobRow] = field(default_factory=list)
    attempts: list[AttemptInfo] = field(default_factory=list)
    output: list[Output] = field(default_factory=list)
    workers: dict[str, Identity | None] = field(default_factory=dict)  # None deletes.
    nodes: dict[tuple[str, str], NodeRow | None] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    # It has an attempt and a stream for each job. The job's checkpoints that come before those are deleted.
    stale_checkpoints: dict[int, tuple[int, int]] = field(default_factory=dict)
    # The number of jobs in each state grew by so much.
    counts: Counter[State] = field(default_factory=Counter)

    def __bool__(self) -> bool:
        return bool(self.jobs or self.attempts or self.output or self.workers or self.nodes or self.events)


class Saved(Struct):
    """The unfinished jobs, in order, with all that they refer to."""

    next_number: int = 1
    environments: dict[bytes, bytes] = field(default_factory=dict)
    submissions: list[SubmissionRow] = field(default_factory=list)
    jobs: list[JobRow] = field(default_factory=list)
    # The running jobs started at these Unix times.
    started: dict[int, float | None] = field(default_factory=dict)
    workers: list[Identity] = field(default_factory=list)
    nodes: list[NodeRow] = field(default_factory=list)
    last_event: int = 0
    commit: int = 0
    disk_full: bool = False
