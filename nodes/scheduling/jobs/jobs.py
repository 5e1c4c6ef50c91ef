"""Unfinished jobs, and the table of a job's life."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from actorsched.nodes.protocol import capabilities
from actorsched.nodes.protocol.messages.work import CHECKPOINT, Identity
from actorsched.nodes.protocol.specs import PAGE, Options, Spec, State, Values, values_in
from actorsched.nodes.scheduling.jobs.order import SortKey
from actorsched.nodes.scheduling.records import BUNDLE_STEP, Intent, JobRow, SubmissionRow

if TYPE_CHECKING:
    from actorsched.nodes.scheduling.jobs.queue import Entry, Line

MOST_LOSSES = 5
MOST_STALLS = 9  # Weighted by `Walltime`: three whole lives of a worker, or nine late starts.

_ENDINGS = {State.SUCCEEDED, State.FAILED, State.CANCELLED}
TRANSITIONS: dict[State, set[State]] = {
    State.WAITING: {State.QUEUED, State.HELD, State.CANCELLED, State.SKIPPED},
    # A queued or held job goes straight to RUNNING when its lost worker comes back with the attempt.
    # A queued one fails when a failure that was held back turns out to be its own, or in a deadlock.
    State.QUEUED: {State.SENT, State.HELD, State.CANCELLED, State.RUNNING, State.FAILED},
    State.HELD: {State.WAITING, State.QUEUED, State.SKIPPED, State.CANCELLED, State.RUNNING},
    # A brief job is reported only once, when it has ended.
    State.SENT: {State.RUNNING, State.QUEUED, State.HELD, *_ENDINGS},
    State.RUNNING: {State.QUEUED, State.HELD, *_ENDINGS},
}
WITH_A_WORKER = frozenset({State.SENT, State.RUNNING})

Urgency = tuple[int, SortKey]  # Less is more urgent.


def group_size(losses: int, slots: int) -> int:
    """How many of a worker's slots may go to jobs that were lost so often, twice or more.

    One of them may be the cause, so the groups shrink by one factor each time, down to a job alone.
    """
    return round(math.pow(slots, max(0, MOST_LOSSES - 1 - losses) / (MOST_LOSSES - 2)))


class Checkpoint(NamedTuple):
    attempt: int
    stream: int
    size: int | None  # None if the job has deleted it.

    def is_from(self, attempt: int) -> bool:
        return self.attempt == attempt and self.size is not None


NO_CHECKPOINT = Checkpoint(0, CHECKPOINT, None)


class Route(Struct, frozen=True, gc=False):
    """Where a job's next attempt should go, by the names of nodes."""

    avoid: frozenset[str] = frozenset()
    only: str | None = None
    is_strict: bool = False  # Otherwise it is dropped as soon as no worker that is ready suits it.


class Needs(Struct, frozen=True, gc=False):
    """What jobs must have in common to share a line. There are few kinds, however many jobs there are."""

    slots: int
    time_class: int | None  # Limits within a factor of two are alike.
    may_go_ahead: bool
    losses: int  # 0 for fewer than two.
    quota: tuple[int, int] | None  # The array and its limit, once it has reached that.
    memory: int = 0  # In a line's, the least that any of its jobs may need.
    python: str | None = None
    gpus: float = 0.0
    labels: tuple[str, ...] = ()
    route: Route | None = None
    capabilities: tuple[str, ...] = ()

    @property
    def alone(self) -> bool:
        return self.losses >= MOST_LOSSES - 1

    def are_within(self, worker: Identity) -> bool:
        """Whether the worker could ever run such a job, GPUs apart."""
        return (
            self.slots <= worker.slots
            and self.memory <= worker.memory
            and self.python in (None, worker.python)
            and (not self.labels or set(self.labels) <= set(worker.labels))
        )


class LiveSubmission:
    """A job or an array, while any of it is unfinished. The last job of a bundle stands for it all."""

    __slots__ = ("active", "barriers", "changed_in", "earlier", "followers", "jobs", "row", "throttled")

    def __init__(self, row: SubmissionRow) -> None:
        self.earlier: deque[Spec] | None = None  # What the other jobs of its bundle run.
        if row.earlier:
            self.earlier, row = deque(row.earlier), replace(row, earlier=())
        self.row = row
        self.jobs: list[Job] = []  # In order.
        self.active = 0  # Members with a worker.
        self.barriers = 0  # Its dependencies that are not yet met.
        self.throttled: dict[Line, None] | None = None  # Its own lines, closed until fewer are active.
        self.changed_in = 0  # A commit's number.
        self.followers: tuple[Hashable, ...] = ()  # Connections that are told when a single job has finished.

    @property
    def numbers(self) -> range:
        return range(self.row.number - len(self.earlier or ()), self.row.number + 1)

    def values(self, index: int) -> Values:
        pages = self.row.pages
        return values_in(pages[(index - 1) // PAGE], index) if pages else ()


class Job:
    """One job, or a span: like members of an array, or a bundle of single jobs that have not run.

    A span is split when part of it is treated apart.
    """

    __slots__ = (
        "attempt", "careful", "checkpoint", "entry", "failures", "finished", "first", "gpus", "intent", "key",
        "last", "losses", "options", "parked", "reason", "route", "stalls", "state", "step", "submission",
        "worker",
    )  # fmt: skip

    def __init__(
        self, submission: LiveSubmission, jobs: range, state: State, options: Options, key: SortKey
    ) -> None:
        self.submission = submission
        self.first, self.last, self.step = jobs.start, jobs[-1], jobs.step
        self.state = state
        self.options = options
        self.key = key
        self.attempt = 0  # The latest that was sent out. One that is returned unstarted is not counted.
        self.worker: str | None = None  # Holds that attempt or, if the job is waiting, was lost with it.
        self.checkpoint = NO_CHECKPOINT
        self.failures = 0
        self.losses = 0
        self.stalls = 0  # Evictions by walltime since its last checkpoint.
        self.gpus: str | None = None
        self.route: Route | None = None
        self.parked = False  # It counts as queued, but is kept out of the queue for now.
        self.careful = False  # A lost worker held it, so it goes only to a free slot.
        self.intent: Intent | None = None
        self.reason: str | None = None
        self.finished: float | None = None
        self.entry: Entry | None = None

    @property
    def ids(self) -> range:
        return range(self.first, self.last + 1, self.step)

    @property
    def count(self) -> int:
        return (self.last - self.first) // self.step + 1

    @property
    def is_bundle(self) -> bool:
        return self.step == BUNDLE_STEP

    @property
    def gpu_ids(self) -> tuple[str, ...]:
        return tuple(self.gpus.split(",")) if self.gpus else ()

    @property
    def urgency(self) -> Urgency:
        return -self.options.priority, self.key

    @property
    def needs(self) -> Needs:
        options, submission = self.options, self.submission
        # A throttled job would use its quota while it waited, and a GPU is granted when its job is sent.
        ahead = not (self.careful or options.once or options.max_running or options.gpus)
        time_class = None if options.time is None else math.frexp(options.time)[1]
        quota = None
        if submission.throttled is not None and options.max_running:
            quota = submission.row.number, options.max_running
        spec, losses = submission.row.spec, self.losses if self.losses > 1 else 0
        python = None if spec.function is None else spec.function.python
        return Needs(
            options.slots, time_class, ahead, losses, quota, options.memory or 0, python,
            options.gpus, options.labels, self.route, capabilities.needed_by(spec, options),
        )  # fmt: skip

    @property
    def quota(self) -> int:
        """How many more members of its array may be sent."""
        limit = self.options.max_running
        return self.count if limit is None or self.is_bundle else limit - self.submission.active

    def slots_on(self, worker_slots: int) -> int:
        """A job that runs alone takes them all."""
        slots = self.options.slots
        return max(slots, worker_slots) if self.losses >= MOST_LOSSES - 1 else slots

    def row(self) -> JobRow:
        options = None if self.options is self.submission.row.options else self.options
        checkpoint = self.checkpoint
        return JobRow(
            self.first, self.last, self.step, self.state, self.attempt, self.worker, self.failures,
            self.losses, self.careful, self.intent, self.reason, self.finished, options, checkpoint.attempt,
            self.stalls, self.gpus, checkpoint.stream, checkpoint.size,
        )  # fmt: skip

    def restore(self, row: JobRow) -> None:
        self.attempt, self.worker, self.intent, self.reason = row.attempt, row.worker, row.intent, row.reason
        self.failures, self.losses, self.careful = row.failures, row.losses, row.careful
        self.stalls, self.gpus, self.parked = row.stalls, row.gpus, row.intent is Intent.FAIL
        if row.checkpoint:
            self.checkpoint = Checkpoint(row.checkpoint, row.checkpoint_stream, row.checkpoint_size)
