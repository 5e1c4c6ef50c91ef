"""Unfinished jobs, and the table of a job's life."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Hashable
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from actorsched.nodes.protocol import capabilities
from actorsched.nodes.protocol.messages.work import CHECKPOINT
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.resources import SLOTS, Grant, Need, grant_of, needs_of
from actorsched.nodes.protocol.specs import PAGE, Options, Spec, State, Values, values_in
from actorsched.nodes.scheduling.jobs.order import SortKey
from actorsched.nodes.scheduling.records import BUNDLE_STEP, Intent, JobRow, SubmissionRow

MOST_LOSSES = 5
MOST_WALLTIME_EVICTIONS = 9  # `Walltime` weights them: three whole lives of a worker, or nine late starts.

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
    size: int | None  # It is None if the job has deleted it.

    def is_from(self, attempt: int) -> bool:
        return self.attempt == attempt and self.size is not None


NO_CHECKPOINT = Checkpoint(0, CHECKPOINT, None)


class Route(Struct, frozen=True, gc=False):
    """Where a job's next attempt should go, by the names of nodes."""

    avoid: frozenset[str] = frozenset()
    only: str | None = None
    is_strict: bool = False  # Otherwise it is dropped as soon as no worker that is ready suits it.


class Aside(Enum):
    """Why a job that users see as queued is not in the queue. Only whoever set it aside puts it back."""

    FAILURE_IN_DOUBT = auto()  # It has failed, and `health/suspects.py` asks if its node is to blame.
    TRIPPED_CHECKS = auto()  # It has drained two places, and `health/checks.py` hears a canary first.
    CANARY = auto()  # `health/comparisons.py` keeps it, to test a suspect worker with.
    TOO_LONG = auto()  # No worker has time for it, and it would block the shorter jobs of its class.
    PROVIDED_FOR = auto()  # The round of placement that is under way has kept a worker for it.


_BY_HEALTH = frozenset({Aside.FAILURE_IN_DOUBT, Aside.TRIPPED_CHECKS, Aside.CANARY})


class Requirements(Struct, frozen=True, gc=False):
    """What jobs must have in common to share a class in the queue. There are few, however many jobs."""

    needs: tuple[Need, ...]  # A class has the least that any of its jobs may need.
    time_class: int | None = None  # Limits within a factor of two are alike.
    may_go_ahead: bool = False
    losses: int = 0  # It is 0 for fewer than two.
    # An array that has reached its --max-running is named here, with that limit.
    array_limit: tuple[int, int] | None = None
    python: str | None = None
    labels: tuple[str, ...] = ()
    route: Route | None = None
    capabilities: tuple[str, ...] = ()

    @property
    def alone(self) -> bool:
        return self.losses >= MOST_LOSSES - 1


class LiveSubmission:
    """A job or an array, while any of it is unfinished. The last job of a bundle stands for it all."""

    __slots__ = (
        "barriers", "changed_in", "cluster_grant", "earlier", "followers", "has_reached_limit", "jobs", "row",
    )  # fmt: skip

    def __init__(self, row: SubmissionRow) -> None:
        self.earlier: deque[Spec] | None = None  # The other jobs of its bundle run these.
        if row.earlier:
            self.earlier, row = deque(row.earlier), replace(row, earlier=())
        self.row = row
        self.jobs: list[LiveJob] = []  # They are in the order of their ids.
        self.barriers = 0  # So many of its dependencies are not yet met.
        self.cluster_grant: Grant | None = None  # Each of its jobs holds this while it is with a worker.
        self.has_reached_limit = False  # Its --max-running has held a member back.
        self.changed_in = 0  # That commit was the last to change it.
        # These connections are told when a single job has finished.
        self.followers: tuple[Hashable, ...] = ()

    @property
    def numbers(self) -> range:
        return range(self.row.number - len(self.earlier or ()), self.row.number + 1)

    def values(self, index: int) -> Values:
        pages = self.row.pages
        return values_in(pages[(index - 1) // PAGE], index) if pages else ()


class LiveJob:
    """One job, or a range of like jobs: members of an array, or a bundle of single jobs that have not run.

    A range is split when part of it is treated apart.
    """

    __slots__ = (
        "aside", "attempt", "checkpoint", "failures", "finished", "first", "gpus", "intent", "last", "losses",
        "needs_free_slot", "options", "previous_worker", "reason", "route", "state", "step", "submission",
        "ticket", "urgency", "walltime_evictions", "worker",
    )  # fmt: skip

    def __init__(
        self, submission: LiveSubmission, jobs: range, state: State, options: Options, urgency: Urgency
    ) -> None:
        self.submission = submission
        self.first, self.last, self.step = jobs.start, jobs[-1], jobs.step
        self.state = state
        # A queued job has exactly one of these two, and any other job has neither.
        self.ticket: int | None = None  # Its entry in the queue has this number.
        self.aside: Aside | None = None
        self.options = options
        self.urgency = urgency
        self.attempt = 0  # This one was sent last. One that is returned unstarted is not counted.
        self.worker: str | None = None  # That worker holds the attempt.
        # That one was lost with the attempt, and may yet bring it back. Or it failed there, and is in doubt.
        self.previous_worker: str | None = None
        self.gpus: tuple[str, ...] = ()  # The attempt was given these.
        self.checkpoint = NO_CHECKPOINT
        self.failures = 0
        self.losses = 0
        self.walltime_evictions = 0  # They count since its last checkpoint.
        self.needs_free_slot = False  # A lost worker held it, so it is not sent ahead.
        self.route: Route | None = None
        self.intent: Intent | None = None
        self.reason: JobReason | None = None
        self.finished: float | None = None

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
    def is_in_queue(self) -> bool:
        return self.ticket is not None

    @property
    def is_kept_by_health(self) -> bool:
        return self.aside in _BY_HEALTH

    @property
    def requirements(self) -> Requirements:
        options, submission = self.options, self.submission
        # A job would count against --max-running while it waited, and a GPU is granted when its job is sent.
        ahead = not (self.needs_free_slot or options.once or options.max_running or options.gpus)
        time_class = None if options.time is None else math.frexp(options.time)[1]
        array_limit = None
        if submission.has_reached_limit and options.max_running:
            array_limit = submission.row.number, options.max_running
        spec, losses = submission.row.spec, self.losses if self.losses > 1 else 0
        python = None if spec.function is None else spec.function.python
        return Requirements(
            needs_of(options), time_class, ahead, losses, array_limit, python, options.labels, self.route,
            capabilities.needed_by(spec, options),
        )  # fmt: skip

    def needs_on(self, worker_slots: int) -> tuple[Need, ...]:
        """A job that runs alone takes all the slots."""
        if self.losses >= MOST_LOSSES - 1:
            return needs_of(self.options, max(self.options.slots, worker_slots))
        return needs_of(self.options)

    def held_on(self, worker_slots: int) -> Grant:
        """What its latest attempt holds, for when that has to be booked again."""
        return grant_of(self.options, self.gpus, Grant(self.needs_on(worker_slots)).amount(SLOTS))

    def row(self) -> JobRow:
        options = None if self.options is self.submission.row.options else self.options
        checkpoint = self.checkpoint
        # The records that every job needs are built by position, since keywords cost the scheduler 7%.
        return JobRow(
            self.first, self.last, self.step, self.state, self.attempt, self.worker or self.previous_worker,
            self.failures, self.losses, self.needs_free_slot, self.intent, self.reason, self.finished,
            options, checkpoint.attempt, self.walltime_evictions, ",".join(self.gpus) or None,
            checkpoint.stream, checkpoint.size,
        )  # fmt: skip

    def restore(self, row: JobRow) -> None:
        self.attempt, self.intent, self.reason = row.attempt, row.intent, row.reason
        self.failures, self.losses = row.failures, row.losses
        self.needs_free_slot, self.walltime_evictions = row.needs_free_slot, row.walltime_evictions
        self.gpus = tuple(row.gpus.split(",")) if row.gpus else ()
        if row.state in WITH_A_WORKER:
            self.worker = row.worker
        else:
            self.previous_worker = row.worker
        if row.intent is Intent.FAIL:
            self.aside = Aside.FAILURE_IN_DOUBT
        if row.checkpoint:
            self.checkpoint = Checkpoint(row.checkpoint, row.checkpoint_stream, row.checkpoint_size)
