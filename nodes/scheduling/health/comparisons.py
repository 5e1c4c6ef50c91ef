"""Compares a suspect worker with the others, on like jobs that have not run.

They are drawn at random: canaries for the suspect, and controls for the others. The suspect is paused only
while it has to wait for those.
"""

from __future__ import annotations

from collections.abc import Collection
from enum import Enum, auto

from actorsched.nodes.protocol.resources import GPUS, fit, needs_of
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.health import streaks
from actorsched.nodes.scheduling.health.canaries import Canaries
from actorsched.nodes.scheduling.health.evidence import has_run_for, kind_of, time_to_outlive
from actorsched.nodes.scheduling.health.streaks import Comparison, LikeFailures, Streak
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER, Aside, LiveJob
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import Booking, WorkerState

LONGEST_PAUSE = 30.0
FIRST_CANARIES = 2  # So many are sent before any like job has passed elsewhere.
FIRST_CONTROLS = 2
MOST_CANARIES = 32
PLENTY = 12  # With no more jobs than this to draw from, canaries leave enough of them for controls.


class Verdict(Enum):
    SICK = auto()
    UNPROVEN = auto()


def could_run_on_other_gpus(job: LiveJob, worker: WorkerState, but: Collection[str]) -> bool:
    wanted = tuple(need for need in needs_of(job.options) if need.resource == GPUS)
    return bool(
        wanted and fit(wanted, worker.resources.usable.only(GPUS, set(worker.usable_gpus) - set(but)))
    )


class Comparisons:
    def __init__(
        self,
        table: JobTable,
        fleet: Fleet,
        attempts: Attempts,
        journal: Journal,
        of_workers: dict[WorkerState, Streak],
    ) -> None:
        self._table, self._fleet, self._attempts, self._journal = table, fleet, attempts, journal
        self._streaks, self._canaries = of_workers, Canaries(table, attempts)
        self.under_way: dict[Streak, Comparison] = {}

    def begin(self, streak: Streak, failures: LikeFailures) -> None:
        self.under_way[streak] = Comparison.of(failures)
        for worker in self._fleet.overbooked():  # What was sent ahead is needed to draw from.
            self._attempts.recall(worker, [booking for booking in worker.bookings.values() if booking.ahead])

    def end(self, streak: Streak, why: str | None) -> None:
        if comparison := self.under_way.pop(streak, None):
            for job in comparison.reserved:
                self._table.put_back(job, Aside.CANARY)
        if (worker := streak.worker).paused:
            self._fleet.set_paused(worker, None)
            if why is not None:
                name = worker.node.name
                self._journal.note("unpaused", f"worker {name} goes on: {why}", worker=name)

    def on_success(self, worker: WorkerState, booking: Booking) -> None:
        for streak, comparison in self.under_way.items():
            if streak.is_elsewhere(worker, booking) and comparison.failures.kind == kind_of(booking.job):
                comparison.note_pass(booking)

    def on_failure(self, booking: Booking) -> None:
        for comparison in self.under_way.values():
            comparison.note_failure(booking)

    def advance(self, streak: Streak) -> Verdict | None:
        """Sends what is due. Returns None while more may yet be learned."""
        now, comparison = self._journal.now, self.under_way[streak]
        others = [other for other in self._fleet.workers.values() if self._is_comparable(other, streak)]
        running = [
            booking
            for other in others
            for booking in other.bookings.values()
            if _is_like(booking, streak, comparison) and streak.is_elsewhere(other, booking)
        ]
        passing = [
            booking for booking in running if has_run_for(booking, time_to_outlive(streak.longest), now)
        ]
        for booking in passing:
            comparison.note_pass(booking)
        for out in comparison.canaries, comparison.controls:
            for job in [job for job in out if job.state not in WITH_A_WORKER]:
                del out[job]
        if streaks.is_certain(comparison):
            return Verdict.SICK
        if others and now < comparison.paused_at + LONGEST_PAUSE:
            has_passes = bool(comparison.failures.passed_elsewhere or passing)
            # Some controls go first, or the canaries could take all the jobs.
            if comparison.failures.passed_elsewhere + len(running) < FIRST_CONTROLS:
                self._send_controls(streak, others, most=1)
            self._send_canaries(streak, comparison, has_passes)
            if has_passes or running or comparison.controls:
                self._reserve_canaries(comparison)
            self._send_controls(streak, others, most=MOST_CANARIES)
            if self._may_show_more(comparison, others, is_pass_pending=len(running) > len(passing)):
                if not comparison.canaries:
                    self._pause(streak.worker, comparison)
                return None
        is_sick = streaks.is_likely(comparison, len(passing), self._failed_elsewhere(streak))
        return Verdict.SICK if is_sick else Verdict.UNPROVEN

    def _is_comparable(self, other: WorkerState, streak: Streak) -> bool:
        """Whether it could run such jobs, and is not failing them all too."""
        failures, theirs = self.under_way[streak].failures, self._streaks.get(other)
        if other.node is streak.worker.node:
            return streak.gpus is not None and could_run_on_other_gpus(failures.last, other, streak.gpus)
        if (
            theirs
            and (its := theirs.by_kind.get(failures.kind))
            and (theirs in self.under_way or its.is_excused)
        ):
            return False
        return other.may_yet_run(failures.last)

    def _failed_elsewhere(self, streak: Streak) -> int:
        """The count leaves out the workers that are suspects too and have never passed a job."""
        failures = self.under_way[streak].failures
        unsettled = (
            other.by_kind[failures.kind].count
            for other in self._streaks.values()
            if other is not streak
            and failures.kind in other.by_kind
            and (other.worker.track_record.passed or other not in self.under_way)
        )
        return failures.rate.failed - failures.failed_before + sum(unsettled)

    def _may_show_more(
        self, comparison: Comparison, others: list[WorkerState], is_pass_pending: bool
    ) -> bool:
        if comparison.canaries or comparison.controls or self._pool(comparison):
            return True
        is_looping = comparison.failures.may_be_from_a_loop(comparison.newest, self._journal.wall_time)
        if is_looping or any(other.ahead.recalled for other in others):
            return True  # More jobs are on their way to the queue.
        return is_pass_pending and comparison.canaries_owed <= len(comparison.reserved)

    def _pool(self, comparison: Comparison) -> list[LiveJob]:
        failures = comparison.failures
        pool = [job for job in self._canaries.pool(failures.last) if kind_of(job) == failures.kind]
        comparison.newest = max(comparison.newest, *pool, failures.last, key=lambda job: job.last)
        return pool

    def _send_canaries(self, streak: Streak, comparison: Comparison, has_passes: bool) -> None:
        worker, now = streak.worker, self._journal.now
        gpus = [gpu for gpu in worker.usable_gpus if streak.gpus is None or gpu in streak.gpus]
        # The user may have held or cancelled some.
        comparison.reserved = reserved = [job for job in comparison.reserved if job.aside is Aside.CANARY]
        while worker.free_slots > 0 and _takes_draws(worker):
            pool = self._pool(comparison)
            if not self._is_canary_due(comparison, has_passes, sum(job.count for job in pool)):
                return
            if not (job := self._canaries.send(reserved[-1:] or pool, worker, gpus, now)):
                return
            comparison.canaries[job] = None
            del reserved[-1:]

    def _is_canary_due(self, comparison: Comparison, has_passes: bool, left: int) -> bool:
        sent = comparison.canaries_failed + len(comparison.canaries)
        if not has_passes:
            return sent < FIRST_CANARIES
        if comparison.canaries_owed or not (comparison.canaries or comparison.is_at_the_same_time):
            return True
        is_late = self._journal.now >= comparison.paused_at + LONGEST_PAUSE / 2
        return sent < (MOST_CANARIES if is_late or left > PLENTY else comparison.controls_passed)

    def _reserve_canaries(self, comparison: Comparison) -> None:
        """Sets jobs aside for the suspect, since faster workers would leave it none."""
        while len(comparison.reserved) < comparison.canaries_owed and (pool := self._pool(comparison)):
            comparison.reserved.append(job := self._canaries.draw(pool))
            self._table.set_aside(job, Aside.CANARY)

    def _send_controls(self, streak: Streak, others: list[WorkerState], most: int) -> None:
        first, now, comparison = self._table.queue.first(), self._journal.now, self.under_way[streak]
        if first and first.job.options.priority > comparison.failures.last.options.priority:
            return
        for worker in others:
            gpus = (
                streak.other_gpus(worker) if worker.machine == streak.worker.machine else worker.usable_gpus
            )
            is_able = _takes_draws(worker) if worker is streak.worker else worker.ready
            while is_able and worker.free_slots > 0 and len(comparison.controls) < most:
                if not (job := self._canaries.send(self._pool(comparison), worker, gpus, now)):
                    break
                comparison.controls[job] = None

    def _pause(self, worker: WorkerState, comparison: Comparison) -> None:
        if not worker.paused:
            comparison.paused_at, name = self._journal.now, worker.node.name
            why = f"jobs keep failing there, and it is compared with others for up to {LONGEST_PAUSE:g} s"
            self._fleet.set_paused(worker, why)
            self._attempts.recall(worker, list(worker.bookings.values()))
            self._journal.note("paused", f"worker {name} is paused: {worker.paused}", worker=name)


def _takes_draws(suspect: WorkerState) -> bool:
    """Whether it can be sent canaries and controls, which it can even while it is paused."""
    return suspect.is_present and suspect.condition.unready is None


def _is_like(booking: Booking, streak: Streak, comparison: Comparison) -> bool:
    job = booking.job
    return (
        booking.since >= streak.compares_from
        and not job.failures
        and kind_of(job) == comparison.failures.kind
    )
