"""A node that fails job after job is always free, and would swallow the queue. Is it the node, or the jobs?

Failures in a row are held back while the streak may grow. Once it is longer than chance explains, the worker
is compared with the others, on jobs that have not run. No failure runs again unless the node is drained.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.health import LONGEST_REASON, Cause, Fault
from actorsched.nodes.protocol.messages.work import Ended
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import FINISHED, State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.health import streaks
from actorsched.nodes.scheduling.health.comparisons import (
    LONGEST_PAUSE,
    Comparisons,
    Verdict,
    could_run_on_other_gpus,
)
from actorsched.nodes.scheduling.health.drains import Drains
from actorsched.nodes.scheduling.health.evidence import (
    SHORTEST_STREAK,
    FailureRates,
    kind_of,
)
from actorsched.nodes.scheduling.health.streaks import LikeFailures, Streak
from actorsched.nodes.scheduling.jobs.jobs import Aside, LiveJob
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.records import Drained, Intent
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import Booking, Choice, NodeEntry, WorkerState

LONGEST_STREAK = 64  # Jobs that mostly fail would need a longer one, and are not looked into.
MOST_HELD = 1000
QUICK = 60.0  # A slower failure is reported at once, though it counts.
TOO_SLOW = 600.0  # A job that ran for so long was not swallowed.


class Suspects:
    def __init__(
        self, table: JobTable, fleet: Fleet, attempts: Attempts, drains: Drains, journal: Journal
    ) -> None:
        self._fleet, self._attempts = fleet, attempts
        self._drains, self._journal = drains, journal
        self.streaks: dict[WorkerState, Streak] = {}
        self.rates = FailureRates()
        self._holding: dict[Streak, None] = {}
        self._comparisons = Comparisons(table, fleet, attempts, journal, self.streaks)
        self._compared = self._comparisons.under_way
        # They may yet clear the node.
        self._reruns: dict[NodeEntry, tuple[list[Drained], list[LiveJob]]] = {}

    def restore(self, jobs: list[LiveJob]) -> None:
        """Takes up the failures that the last distributor had held back."""
        for job in jobs:
            if worker := self._fleet.workers.get(job.previous_worker or ""):
                booking = Booking(job, job.held_on(worker.identity.slots), since=self._journal.now)
                self._hold(self._count(worker, booking, 0.0, job.reason), job)
            else:
                self._attempts.charge(job)

    def on_success(self, worker: WorkerState, booking: Booking) -> None:
        job = booking.job
        if (streak := self.streaks.get(worker)) and streak.is_broken_by(booking):
            self._end(streak, f"job {ids.show(job.first)} has passed there")
        if (kind := kind_of(job)) in self.rates.by_kind and not job.failures:
            self.rates.of(kind, self._journal.now).count(failed=False)
        self._comparisons.on_success(worker, booking)

    def on_failure(self, worker: WorkerState, booking: Booking, ended: Ended) -> None:
        job, run_time = booking.job, ended.run_time or 0.0
        self._comparisons.on_failure(booking)
        says_nothing = (
            ended.not_retryable or job.intent or run_time >= min(TOO_SLOW, job.options.time or math.inf)
        )
        if says_nothing or not (self._compared or self._could_run_elsewhere(worker, booking)):
            self._attempts.conclude(worker, booking, ended)
            return
        streak = self._count(worker, booking, run_time, ended.reason)
        failures = streak.by_kind[kind_of(job)]
        is_futile = failures.is_excused or failures.rate.streak_needed > LONGEST_STREAK
        if is_futile or job.options.once or run_time > QUICK:
            self._attempts.conclude(worker, booking, ended)
        else:
            self._attempts.hold_back(job, worker, ended)
            self._hold(streak, job)
        if streaks.fails_every_kind(streak):
            self._drain(streak)
        elif not (is_futile or streak in self._compared) and failures.count >= failures.rate.streak_needed:
            self._comparisons.begin(streak, failures)

    def on_removed(self, worker: WorkerState) -> None:
        if streak := self.streaks.pop(worker, None):
            self._comparisons.end(streak, None)
            self._charge(streak)

    def resume(self, node: NodeEntry) -> bool:
        """Returns whether that ended a pause."""
        paused = [self.streaks[worker] for worker in node.workers if worker.paused]
        for streak in paused:
            self._excuse(streak, "it was resumed")
        return bool(paused)

    def jobs_kept(self) -> dict[Aside, set[LiveJob]]:
        return {
            Aside.FAILURE_IN_DOUBT: {job for streak in self._holding for job in streak.held},
            Aside.CANARY: {job for comparison in self._compared.values() for job in comparison.reserved},
        }

    def examine(self) -> None:
        """This runs before placement, so that canaries and controls get the free slots."""
        for streak in list(self._compared):
            self._compare(streak)
        for node, (drains, jobs) in list(self._reruns.items()):
            self._review(node, drains, jobs)
        self.rates.forget_stale(self._journal.now)
        # Jobs that are sent ahead are too many to hold back, and leave none to compare.
        is_unclear = any(
            not failures.rate.failed for each in self._holding for failures in each.by_kind.values()
        )
        self._fleet.allow_sending_ahead(not (self._compared or is_unclear))

    def report_what_is_settled(self, is_watched: Callable[[LiveJob], bool]) -> bool:
        """This runs after placement, since only then is it known whether a streak can go on."""
        now, settled = self._journal.now, False
        for streak in [streak for streak in self._holding if streak not in self._compared]:
            worker, is_overdue = streak.worker, now > streak.last_at + LONGEST_PAUSE + streak.longest
            if streak.is_outlived(now):
                self._end(streak, None)
            elif is_overdue or not (
                worker.connection is None or worker.bookings or self._expects_more(streak, is_watched)
            ):
                self._charge(streak)  # The count stays, for jobs that trickle in.
                worker.track_record.choice = streaks.next_choice(streak)
            settled |= streak not in self._holding
        return settled

    def _could_run_elsewhere(self, worker: WorkerState, booking: Booking) -> bool:
        job = booking.job
        return could_run_on_other_gpus(job, worker, booking.gpus) or self._fleet.could_place(
            job, {worker.node.name}
        )

    def _count(
        self, worker: WorkerState, booking: Booking, run_time: float, reason: JobReason | None
    ) -> Streak:
        job, now, kind = booking.job, self._journal.now, kind_of(booking.job)
        began = min(now, booking.since)
        streak = self.streaks.get(worker) or self.streaks.setdefault(
            worker, Streak.begin(worker, booking.gpus, began)
        )
        streak.add(booking.gpus, run_time, reason, now)
        rate, failures = self.rates.of(kind, now), streak.by_kind.get(kind)
        if failures is None or failures.rate is not rate:
            failures = streak.by_kind[kind] = LikeFailures(
                kind, rate, job, rate.passed, rate.failed, worker.track_record.choice
            )
            if len(streak.by_kind) > LONGEST_STREAK:
                del streak.by_kind[next(iter(streak.by_kind))]
        failures.add(job)
        return streak

    def _hold(self, streak: Streak, job: LiveJob) -> None:
        streak.held.append(job)
        self._holding[streak] = None
        if len(streak.held) > MOST_HELD and (oldest := streak.held.pop(0)).intent is Intent.FAIL:
            self._attempts.charge(oldest)

    def _compare(self, streak: Streak) -> None:
        if streak.is_outlived(self._journal.now):
            self._end(streak, "a job runs well there")
        elif streak.worker.is_sick(streak.common_gpus):
            self._comparisons.end(streak, None)
            self._charge(streak)
            del self.streaks[streak.worker]
        elif streak.worker.node.is_drained or streak.worker.leaving:
            self._comparisons.end(streak, None)
        elif (verdict := self._comparisons.advance(streak)) is Verdict.SICK:
            self._drain(streak)
        elif verdict is Verdict.UNPROVEN:
            self._excuse(streak, "there are too few like jobs to compare it on")

    def _expects_more(self, streak: Streak, is_watched: Callable[[LiveJob], bool]) -> bool:
        now = self._journal.wall_time
        is_looping = any(
            failures.may_be_from_a_loop(failures.last, now) for failures in streak.by_kind.values()
        )
        return is_looping and not any(map(is_watched, streak.held))

    def _drain(self, streak: Streak) -> None:
        worker = streak.worker
        has_others = len(streak.common_gpus) < len(worker.condition.gpus)
        where = tuple(sorted(streak.common_gpus)) if has_others else ()
        count = sum(failures.count for failures in streak.by_kind.values())
        reason = (
            f"{count} jobs in a row failed there, while like ones passed elsewhere; "
            f"the last: {streak.last_reason}"
        )
        drains = self._drains.add(worker.node, Fault(Cause.FAILURES, reason[:LONGEST_REASON], where))
        self._comparisons.end(streak, None)
        self._reruns[worker.node] = drains, (jobs := list(self._release(streak)))
        for job in jobs:
            self._attempts.refund(job, worker)
        del self.streaks[worker]

    def _review(self, node: NodeEntry, drains: list[Drained], jobs: list[LiveJob]) -> None:
        """Long jobs leave room for doubt: those that ran well elsewhere may have been the only good ones."""
        failed = sum(job.intent is Intent.FAIL or job.state is State.FAILED for job in jobs)
        if any(job.state is State.SUCCEEDED for job in jobs):
            del self._reruns[node]
        elif failed >= SHORTEST_STREAK and all(
            job.intent is Intent.FAIL or job.state in FINISHED for job in jobs
        ):
            self._drains.lift(
                node, lambda drain: drain in drains, "the jobs that failed there fail elsewhere too"
            )
            del self._reruns[node]
        elif all(job.state in FINISHED for job in jobs):
            del self._reruns[node]

    def _excuse(self, streak: Streak, why: str) -> None:
        failures = self._compared[streak].failures
        failures.excused_at, streak.worker.track_record.choice = (
            failures.passed_elsewhere,
            streaks.next_choice(streak),
        )
        self._comparisons.end(streak, why)
        self._charge(streak)

    def _end(self, streak: Streak, why: str | None) -> None:
        """The worker has proved sound, so the failures were the jobs' own."""
        self._comparisons.end(streak, why)
        self._charge(streak)
        for failures in streak.by_kind.values():
            for _ in range(min(failures.count, LONGEST_STREAK)):
                failures.rate.count(failed=True)
        streak.worker.track_record.choice = Choice.USUAL
        del self.streaks[streak.worker]

    def _charge(self, streak: Streak) -> None:
        for job in self._release(streak):
            if streak.worker.is_sick(job.gpus):  # One of its checks has failed meanwhile.
                self._attempts.refund(job, streak.worker)
            else:
                self._attempts.charge(job)

    def _release(self, streak: Streak) -> Iterator[LiveJob]:
        """Gives up the failures that are held back, but for those that the user has cancelled meanwhile."""
        held, streak.held = streak.held, []
        self._holding.pop(streak, None)
        return (job for job in held if job.intent is Intent.FAIL)
