"""The one way in: each ending passes through here on its way to becoming the job's outcome."""

from collections.abc import Collection

from msgspec.structs import replace

from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.messages.work import Ended
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.health.checks import Checks
from actorsched.nodes.scheduling.health.drains import Drains
from actorsched.nodes.scheduling.health.suspects import Suspects
from actorsched.nodes.scheduling.jobs.jobs import Aside, LiveJob
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.placement.missing_paths import MissingPaths
from actorsched.nodes.scheduling.records import Intent, Saved
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import ANY_GPU, Booking, NodeEntry, Success, WorkerState


class Health:
    def __init__(self, table: JobTable, fleet: Fleet, attempts: Attempts, journal: Journal) -> None:
        self._table, self._attempts, self._journal = table, attempts, journal
        self.drains = Drains(fleet, attempts, journal)
        self.checks = Checks(table, fleet, attempts, self.drains, journal)
        self.suspects = Suspects(table, fleet, attempts, self.drains, journal)
        self.missing_paths = MissingPaths(table, fleet)

    def restore(self, saved: Saved) -> None:
        """This runs with the first event, since only that tells the time."""
        self.checks.restore()
        held = (self._table.find(row.first) for row in saved.jobs if row.intent is Intent.FAIL)
        self.suspects.restore([job for job in held if job is not None])

    def on_ended(self, worker: WorkerState, booking: Booking, ended: Ended) -> None:
        if ended.worker_lacks and ended.outcome is Outcome.FAILED and ended.fault is None:
            self._on_missing_path(worker, booking, ended)
            return
        if (fault := ended.fault) is not None and self.checks.is_known_bad(booking.job, fault.cause):
            if ended.outcome is Outcome.EVICTED:
                reason = reasons.trips_checks_again(fault.reason)
                ended = replace(ended, outcome=Outcome.FAILED, reason=reason)
            fault = None
        self._attempts.on_ended(worker, booking, ended)
        if (has_failed := ended.outcome is Outcome.FAILED) and ended.fault is None:
            self.checks.on_failure(booking.job, ended)
        if has_failed and ended.fault is None and not worker.is_sick(booking.gpus):
            self.suspects.on_failure(worker, booking, ended)
        else:
            self._attempts.conclude(worker, booking, ended)
        if fault is not None:
            self.checks.on_fault(worker, booking, ended, fault)
        elif ended.outcome is Outcome.SUCCEEDED and ended.fault is None:
            self._on_success(worker, booking)

    def resume(self, node: NodeEntry, gpu: str | None) -> bool:
        """Returns whether anything was drained or paused."""
        was_paused = self.suspects.resume(node)
        return self.drains.resume(node, gpu) or was_paused

    def examine(self) -> None:
        self.checks.examine()
        self.suspects.examine()
        self.drains.order_repairs(but=self.checks.about_to_be_judged())

    def jobs_kept(self) -> dict[Aside, Collection[LiveJob]]:
        """The jobs that it will come back to, by the reason for which it may have set them aside."""
        return {Aside.TRIPPED_CHECKS: self.checks.jobs_kept(), **self.suspects.jobs_kept()}

    def _on_success(self, worker: WorkerState, booking: Booking) -> None:
        worker.track_record.passed[None] = passed = Success(booking.job, self._journal.now)
        if booking.gpus:
            worker.track_record.passed.update(dict.fromkeys((ANY_GPU, *booking.gpus), passed))
        if self.suspects.streaks or self.suspects.rates.by_kind:
            self.suspects.on_success(worker, booking)
        if self.checks.bad:
            self.checks.on_success(booking.job)
        if self.missing_paths.known:
            self.missing_paths.on_success(worker, booking.job)

    def _on_missing_path(self, worker: WorkerState, booking: Booking, ended: Ended) -> None:
        """None of the job has run, so it can be tried elsewhere, even with --once."""
        job = booking.job
        route = self.missing_paths.on_missing(worker, job, ended.reason, booking.route, self._journal.now)
        if route is None:
            self._attempts.on_ended(worker, booking, ended)
            self._attempts.conclude(worker, booking, ended)
        else:
            self._attempts.on_ended(worker, booking, replace(ended, outcome=Outcome.EVICTED))
            self._attempts.requeue(job, reasons.waits_for_another_worker(ended.reason))
            self._table.route(job, route)
