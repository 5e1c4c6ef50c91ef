"""The failures in a row on one worker, and what they have shown so far."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.scheduling.health import evidence
from actorsched.nodes.scheduling.health.evidence import FailureRate
from actorsched.nodes.scheduling.jobs.jobs import LiveJob
from actorsched.nodes.scheduling.workers.worker_state import Booking, Choice, WorkerState

SAME_TIME = 10.0  # A job that started elsewhere so long before the first failure still compares with it.
NEXT_SUBMIT, SLOWEST_LOOP = 2.0, 15.0  # If a loop is submitting jobs one by one, the next comes within this.
CERTAIN = 1e-5  # So unlikely a split between canaries and controls ends a comparison early.
LIKELY = 1e-3  # This one will do when there is no more to compare, and like jobs failed elsewhere too.
# It takes at least so many to drain a node when there is no more to compare.
FEWEST_FAILURES, FEWEST_CANARIES, FEWEST_JOBS = 8, 4, 12
FEWEST_KINDS = 3  # If so many kinds of job have failed only there, no canaries are needed.


@dataclass(slots=True, eq=False)
class LikeFailures:
    """The failures of one kind of job in a streak."""

    kind: Hashable
    rate: FailureRate
    last: LiveJob
    passed_before: int  # `rate` had these two counts when the first failure came.
    failed_before: int
    choice: Choice  # The worker had this rank then.
    count: int = 0
    submit_gap: float = 0.0  # The last two jobs were submitted so far apart.
    excused_at: int = -1  # So many had passed elsewhere when a comparison came to nothing.

    def add(self, job: LiveJob) -> None:
        self.count += not job.failures  # A job that has failed before is no news.
        self.submit_gap = abs(job.submission.row.submitted - self.last.submission.row.submitted)
        self.last = job

    def may_be_from_a_loop(self, job: LiveJob, wall_time: float) -> bool:
        """Whether a loop of `submit` may be about to bring more jobs like that one."""
        pace = 2 * self.submit_gap
        patience = pace if NEXT_SUBMIT < pace <= SLOWEST_LOOP else NEXT_SUBMIT
        return not ids.is_member(job.first) and 0 <= wall_time - job.submission.row.submitted < patience

    @property
    def passed_elsewhere(self) -> int:
        return self.rate.passed - self.passed_before

    @property
    def is_excused(self) -> bool:
        """Another comparison is of no use until a further like job has passed."""
        return self.excused_at == self.passed_elsewhere


@dataclass(slots=True, eq=False)
class Comparison:
    """A suspect runs canaries, and the other workers run controls."""

    failures: LikeFailures
    newest: LiveJob  # It is the newest of the like jobs that have been seen.
    canaries: dict[LiveJob, None] = field(default_factory=dict)  # These and the controls are with workers.
    controls: dict[LiveJob, None] = field(default_factory=dict)
    reserved: list[LiveJob] = field(default_factory=list)  # These are set aside to be canaries.
    canaries_failed: int = 0
    controls_passed: int = 0
    controls_failed: int = 0
    first_pass_began: float = math.inf
    last_failure_began: float = -math.inf
    paused_at: float = math.inf

    @classmethod
    def of(cls, failures: LikeFailures) -> Comparison:
        return cls(
            failures, failures.last, first_pass_began=-math.inf if failures.passed_elsewhere else math.inf
        )

    def note_pass(self, booking: Booking) -> None:
        self.first_pass_began = min(self.first_pass_began, booking.since)
        if booking.job in self.controls:
            del self.controls[booking.job]
            self.controls_passed += 1

    def note_failure(self, booking: Booking) -> None:
        if booking.job in self.controls:
            del self.controls[booking.job]
            self.controls_failed += 1
        elif booking.job in self.canaries:
            del self.canaries[booking.job]
            self.canaries_failed += 1
            self.last_failure_began = max(self.last_failure_began, booking.since)

    @property
    def is_at_the_same_time(self) -> bool:
        """If all failures came before all passes, then an input may just have come late."""
        return self.first_pass_began <= self.last_failure_began

    @property
    def canaries_owed(self) -> int:
        """How many more canaries must be sent before a verdict is possible."""
        lacking = max(FEWEST_CANARIES - self.canaries_failed, FEWEST_FAILURES - self.failures.count)
        return max(0, lacking - len(self.canaries))


@dataclass(slots=True, eq=False)
class Streak:
    worker: WorkerState
    compares_from: float  # Jobs that started elsewhere before this may have had other inputs.
    gpus: set[str] | None  # Its jobs have used these. It is None once a job has used none.
    common_gpus: set[str]
    longest: float = 0.0
    last_at: float = 0.0
    last_reason: JobReason | None = None
    by_kind: dict[Hashable, LikeFailures] = field(default_factory=dict)
    held: list[LiveJob] = field(default_factory=list)

    @classmethod
    def begin(cls, worker: WorkerState, gpus: tuple[str, ...], began: float) -> Streak:
        if not worker.track_record.passed and began - worker.liveness.began <= SAME_TIME:
            # It has failed from its start, when the others may long have been full.
            return cls(worker, -math.inf, set(), set(gpus))
        # If jobs passed here until a moment ago, what broke them may break the next ones everywhere.
        _, passed_at = worker.track_record.passed.get(None, (None, -math.inf))
        return cls(worker, max(began - SAME_TIME, min(began, passed_at)), set(), set(gpus))

    def add(self, gpus: tuple[str, ...], run_time: float, reason: JobReason | None, now: float) -> None:
        self.longest, self.last_at, self.last_reason = max(self.longest, run_time), now, reason
        self.gpus = self.gpus | set(gpus) if gpus and self.gpus is not None else None
        self.common_gpus &= set(gpus)

    def other_gpus(self, worker: WorkerState) -> list[str]:
        """The GPUs of that worker on which none of these jobs has failed."""
        return [gpu for gpu in worker.usable_gpus if gpu not in (self.gpus or ())]

    def is_elsewhere(self, worker: WorkerState, booking: Booking) -> bool:
        """Whether the booking is on another node, or on other GPUs."""
        if self.gpus is not None and not self.gpus.isdisjoint(booking.gpus):
            return self.worker.machine != worker.machine
        return worker.node is not self.worker.node or bool(self.gpus and booking.gpus)

    def is_outlived(self, now: float) -> bool:
        """Whether a job that started on its worker with the failures, or since, has run well beyond them."""
        patience = 2.0 + 2 * self.longest
        return any(
            booking.since >= self.compares_from
            and evidence.has_run_for(booking, patience, now)
            and self.is_broken_by(booking)
            for booking in self.worker.bookings.values()
        )

    def is_broken_by(self, booking: Booking) -> bool:
        """Whether a pass of that job ends the streak. A job says nothing of GPUs that it does not use."""
        return self.gpus is None or not self.gpus.isdisjoint(booking.gpus)


def is_certain(comparison: Comparison) -> bool:
    counts = comparison.canaries_failed, comparison.controls_failed, comparison.controls_passed
    return evidence.chance_of_split(*counts) <= CERTAIN and comparison.is_at_the_same_time


def is_likely(comparison: Comparison, running_well: int, failed_elsewhere: int) -> bool:
    """A small queue or long jobs give too few controls, so here all that is known of like jobs counts."""
    failures = comparison.failures
    passed, needed = failures.passed_elsewhere + running_well, float(FEWEST_FAILURES)
    if failed := max(failed_elsewhere, comparison.controls_failed):
        # Jobs that started before the first control may all have had good parameters, or other inputs.
        lately = comparison.controls_passed
        needed = max(needed, evidence.streak_needed((failed + 1) / (failed + lately + 2)))
        # Neighbours in a sweep fail together, so those that were drawn at random have to agree.
        if evidence.chance_of_split(comparison.canaries_failed, comparison.controls_failed, lately) > LIKELY:
            return False
    return (
        passed > 0
        and failures.count >= max(needed, FEWEST_JOBS - passed, 2 * FEWEST_FAILURES / passed)
        and comparison.canaries_failed >= FEWEST_CANARIES
        and comparison.is_at_the_same_time
    )


def fails_every_kind(streak: Streak) -> bool:
    """This catches a node that gets one small sweep after another, each too small to compare on."""
    alone = _failed_only_there(streak)
    return (
        len(alone) >= FEWEST_KINDS
        and sum(failures.count for failures in alone) >= FEWEST_FAILURES
        and any(failures.choice is Choice.FIRST for failures in alone)
    )


def next_choice(streak: Streak) -> Choice:
    """The last choice gets the ends of sweeps, which may be what is bad. So it must fail a beginning too."""
    is_due = (
        len(_failed_only_there(streak)) >= FEWEST_KINDS - 1
        and streak.worker.track_record.choice is not Choice.FIRST
    )
    return Choice.FIRST if is_due else Choice.LAST


def _failed_only_there(streak: Streak) -> list[LikeFailures]:
    return [
        failures
        for failures in streak.by_kind.values()
        if failures.passed_elsewhere and failures.rate.failed == failures.failed_before
    ]
