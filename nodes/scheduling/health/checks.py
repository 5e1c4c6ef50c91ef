"""A check that runs with a job's variables has drained a place: a node, or some GPUs. Was the job the cause?

The first such drain is taken at its word. Further ones are in doubt: those places are sent a canary now and
then. A job is the cause if it has tripped checks in two places, and another job passes in one of them.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.messages.health import Cause, Fault
from actorsched.nodes.protocol.messages.work import Ended
from actorsched.nodes.protocol.specs import FINISHED, State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.health.canaries import Canaries
from actorsched.nodes.scheduling.health.drains import Drains
from actorsched.nodes.scheduling.health.evidence import has_run_for, kind_of, time_to_outlive
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER, Aside, LiveJob, Route
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.records import CONFIRMED, Drained
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import ANY_GPU, Booking, NodeEntry, WorkerState

RECENT = 600.0  # For so long a pass speaks for a place, a lone drain is watched, and a bad setting is kept.
LONGEST_INTERVAL = 60.0  # A place gets a canary at least this often.
SETTLING = 10.0  # The worker has so long to take jobs again, and a repair waits so long for the job's rerun.
# A drain is confirmed once so many have tripped the check while like jobs pass elsewhere.
ENOUGH_CANARIES = 3
MOST_BAD_SETTINGS = 32


def setting_of(job: LiveJob, cause: Cause) -> Hashable:
    """What of a job could make that check fail. A probe knows nothing but its variables."""
    row = job.submission.row
    variables = [variable for variable in row.spec.env if not variable[0].startswith("ACTORSCHED_")]
    is_its_own = (
        cause is Cause.PROBE and ids.is_member(job.first) and any("{" in value for _, value in variables)
    )
    return row.environment, *variables, job.first if is_its_own else cause is Cause.PROBE or kind_of(job)


@dataclass(slots=True, eq=False)
class _DrainedPlace:
    """A place that has been drained by way of jobs."""

    node: NodeEntry
    drains: list[Drained]  # It is empty once the place is mended. Its jobs may yet trip a check elsewhere.
    opened: float
    needs_a_gpu: bool  # Only a job with one can speak for the place.
    tripped: dict[LiveJob, str] = field(default_factory=dict)  # Each job has the check's reason.
    will_rerun: dict[LiveJob, None] = field(default_factory=dict)
    tripped_at: float = -math.inf
    outlive: float = 0.0  # A job that has run for so long is past the check.
    canary: LiveJob | None = None
    canaries: int = 0
    next_try: float = -math.inf
    cause: Cause = field(init=False)
    gpus: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.cause, self.gpus = (
            self.drains[0].cause,
            [drain.gpu for drain in self.drains if drain.gpu is not None],
        )

    @property
    def unfinished(self) -> list[LiveJob]:
        return [job for job in self.will_rerun if job.state not in FINISHED]

    @property
    def settings(self) -> set[Hashable]:
        return {setting_of(job, self.cause) for job in self.tripped}

    def covers(self, node: NodeEntry, gpus: tuple[str, ...]) -> bool:
        return self.node is node and (not self.gpus or any(gpu in self.gpus for gpu in gpus))

    def suits(self, worker: WorkerState) -> bool:
        """Whether the worker would start a job there. It does not until it knows that we have heard."""
        busy = (gpu for gpu, _ in worker.condition.busy)
        return worker.condition.unready is None and not any(gpu in self.gpus for gpu in busy)

    def recent_passes(self, now: float) -> Iterator[LiveJob]:
        key = (self.gpus or [ANY_GPU])[0] if self.needs_a_gpu else None
        for worker in self.node.workers:
            if (success := worker.track_record.passed.get(key)) and success.at > now - RECENT:
                yield success.job
            for booking in worker.bookings.values():
                is_there = key is None or key in booking.gpus or (key == ANY_GPU and booking.gpus)
                if is_there and booking.since > now - RECENT and has_run_for(booking, self.outlive, now):
                    yield booking.job


class Checks:
    def __init__(
        self, table: JobTable, fleet: Fleet, attempts: Attempts, drains: Drains, journal: Journal
    ) -> None:
        self._table, self._fleet, self._attempts = table, fleet, attempts
        self._drains, self._journal, self._canaries = drains, journal, Canaries(table, attempts)
        # Jobs in these settings drain nothing until then.
        self.bad: dict[tuple[Cause, Hashable], float] = {}
        self._places: list[_DrainedPlace] = []
        # These jobs have had one more try, after tripping there.
        self._tripped_before: dict[LiveJob, list[str]] = {}

    def restore(self) -> None:
        """Each drain names the first job that tripped the check, which is enough to go on with."""
        for node in self._fleet.nodes.values():
            by_job: dict[int, list[Drained]] = {}
            for drain in node.drains:
                if drain.job not in (None, CONFIRMED):
                    by_job.setdefault(drain.job or 0, []).append(drain)
            for number, drains in by_job.items():
                job = self._table.find(number)
                for group in [[drain] for drain in drains] if job and job.options.gpus <= 1 else [drains]:
                    needs_a_gpu = bool(group[0].gpu or (job and job.options.gpus))
                    self._places.append(
                        place := _DrainedPlace(node, group, self._journal.now, needs_a_gpu, outlive=RECENT)
                    )
                    if job is not None:
                        place.tripped[job], place.will_rerun[job] = group[0].reason, None

    def is_known_bad(self, job: LiveJob, cause: Cause) -> bool:
        if is_bad := (key := (cause, setting_of(job, cause))) in self.bad:
            self.bad[key] = self._journal.now + RECENT
        return is_bad

    def on_success(self, job: LiveJob) -> None:
        self.bad = {key: until for key, until in self.bad.items() if key[1] != setting_of(job, key[0])}

    def on_fault(self, worker: WorkerState, booking: Booking, ended: Ended, fault: Fault) -> None:
        """The job has been requeued, unless it is finished."""
        job, node = booking.job, worker.node
        place = next(
            (other for other in self._places if other.drains and other.covers(node, fault.gpus)), None
        )
        if place is None:
            is_news = not worker.is_sick(fault.gpus)
            is_second = any(
                other.drains or (other.node is not node and job in other.tripped) for other in self._places
            )
            is_second |= job in self._tripped_before
            drains = self._drains.add(node, fault, job.first, doubtful=is_news and is_second)
            if not (drains and is_news):
                return
            for mended in [other for other in self._places if other.node is node and not other.drains]:
                self._close(mended)
            self._places.append(place := _DrainedPlace(node, drains, self._journal.now, bool(booking.gpus)))
        outlive = {Cause.PROLOG: 0.0, Cause.EPILOG: math.inf}.get(
            fault.cause, time_to_outlive(ended.run_time)
        )
        place.tripped[job], place.tripped_at = fault.reason, self._journal.now
        place.outlive = max(place.outlive, outlive)
        if place.canary is job:
            place.canary = None
            if place.canaries == 1:
                place.next_try = -math.inf
        if job.state not in FINISHED:
            place.will_rerun[job] = None
        if job.state is State.QUEUED:
            places = [other.node.name for other in self._places if job in other.tripped]
            self._table.route(job, Route(avoid=frozenset(places)))
            if len(places) > 1:  # The job could drain the whole cluster before the first canary is heard.
                self._table.set_aside(job, Aside.TRIPPED_CHECKS)
                place.next_try = -math.inf

    def on_failure(self, job: LiveJob, ended: Ended) -> None:
        """A canary that fails with no fault has got past the hooks and the probe there."""
        for place in self._places:
            if place.canary is job and place.cause is not Cause.JOB and ended.run_time is not None:
                self._clear(place, job)
                return

    def about_to_be_judged(self) -> set[NodeEntry]:
        """Their repair can wait a moment, since the job may turn out to be the cause."""
        fresh = (other for other in self._places if self._journal.now < other.opened + SETTLING)
        return {other.node for other in fresh if self._can_be_tried_elsewhere(other)}

    def jobs_kept(self) -> set[LiveJob]:
        return {job for place in self._places for job in place.tripped}

    def examine(self) -> None:
        now = self._journal.now
        if self.bad or self._tripped_before:
            self.bad = {key: until for key, until in self.bad.items() if until > now}
            self._tripped_before = {
                job: where for job, where in self._tripped_before.items() if not job.finished
            }
        for place in self._places.copy():
            if place not in self._places:
                continue
            place.drains = [drain for drain in place.drains if drain in place.node.drains]
            if any(self._has_passed(job, place) for job in place.will_rerun) or not (
                place.drains or place.unfinished
            ):
                self._close(place)
            elif not place.drains:
                place.canary = None
                self._put_back(place)
            elif place.drains[0].doubtful:
                self._examine(place)
            elif len(self._places) == 1 and now > place.opened + RECENT and not place.unfinished:
                self._close(place)

    def _examine(self, place: _DrainedPlace) -> None:
        now, workers = self._journal.now, [worker for worker in place.node.workers if worker.is_present]
        if (canary := place.canary) is not None:
            if self._has_passed(canary, place):
                self._clear(place, canary)
                return
            if canary.state in WITH_A_WORKER:
                return
            place.canary = None
        if workers and now < place.tripped_at + SETTLING and not place.suits(workers[0]):
            return
        if self._like_jobs_pass_elsewhere(place):
            self._close(place)
            return
        is_tried_first = not self._shared_with(place) and self._can_be_tried_elsewhere(place)
        if now >= place.next_try and workers and not is_tried_first:
            place.next_try = now + min(LONGEST_INTERVAL, 0.1 * 2 ** min(place.canaries, 20))
            # What passed there before may say nothing of now, so one canary is heard first.
            if place.canaries == 0 and self._send_canary(place, workers[0]):
                return
            if self._clear_by_recent_pass(place) or self._send_canary(place, workers[0]):
                return
        self._put_back(place)

    def _has_passed(self, job: LiveJob, place: _DrainedPlace) -> bool:
        if job.state is State.RUNNING:
            worker = self._fleet.holder(job)
            return worker.is_present and has_run_for(
                worker.bookings[job.first], place.outlive, self._journal.now
            )
        return job.state is State.SUCCEEDED

    def _like_jobs_pass_elsewhere(self, place: _DrainedPlace) -> bool:
        """This decides where the jobs cannot be tried again, as when they succeed and their epilog fails."""
        if len(place.tripped) <= ENOUGH_CANARIES or place.unfinished:
            return False
        passes = filter(
            None, (worker.track_record.passed.get(None) for worker in self._fleet.workers.values())
        )
        return any(at > place.opened and setting_of(job, place.cause) in place.settings for job, at in passes)

    def _shared_with(self, place: _DrainedPlace) -> list[_DrainedPlace]:
        return [
            other
            for other in self._places
            if other is not place and any(job in other.tripped for job in place.unfinished)
        ]

    def _can_be_tried_elsewhere(self, place: _DrainedPlace) -> bool:
        return any(job.state in WITH_A_WORKER or self._fleet.could_place(job) for job in place.unfinished)

    def _send_canary(self, place: _DrainedPlace, worker: WorkerState) -> bool:
        """Returns whether it sent one. It prefers a job with another setting than those that tripped."""
        if not place.suits(worker) or any(
            drain not in place.drains and drain.gpu in (None, *place.gpus) for drain in place.node.drains
        ):
            return False
        gpus = place.gpus or worker.usable_gpus
        pool = [
            job
            for job in self._canaries.pool()
            if not (job.options.once or job in place.tripped) and bool(job.options.gpus) >= place.needs_a_gpu
        ]
        settings, now = place.settings, self._journal.now
        unlike = [job for job in pool if setting_of(job, place.cause) not in settings]
        place.canary = self._canaries.send(unlike, worker, gpus, now) or self._canaries.send(
            pool, worker, gpus, now
        )
        place.canaries += place.canary is not None
        return place.canary is not None

    def _clear_by_recent_pass(self, place: _DrainedPlace) -> bool:
        """Blames the jobs if another has just passed here. If they cannot move, all their places count."""
        places = [
            place,
            *([] if self._can_be_tried_elsewhere(place) else self._shared_with(place)),
        ]
        for passed in [job for other in places for job in other.recent_passes(self._journal.now)]:
            if self._blame_setting(place, passed):
                return True
            if len(place.tripped) == 1 and place.cause is not Cause.PROBE and self._shared_with(place):
                self._blame(list(place.tripped))
                return True
        return False

    def _clear(self, place: _DrainedPlace, canary: LiveJob) -> None:
        """A job that has tripped the check only there gets one more try."""
        self._blame_setting(place, canary)
        self._blame(list(place.tripped))

    def _blame_setting(self, place: _DrainedPlace, passed: LiveJob) -> bool:
        """Blames a setting if all jobs that tripped the check here have it, and it tripped elsewhere too."""
        others = {setting for other in self._places if other is not place for setting in other.settings}
        if len(settings := place.settings) != 1 or not (
            bad := settings & others - {setting_of(passed, place.cause)}
        ):
            return False
        self.bad[place.cause, bad.pop()] = self._journal.now + RECENT
        if len(self.bad) > MOST_BAD_SETTINGS:
            del self.bad[next(iter(self.bad))]
        self._blame(
            [
                job
                for other in self._places
                for job in other.tripped
                if setting_of(job, other.cause) in settings
            ]
        )
        return True

    def _blame(self, jobs: list[LiveJob]) -> None:
        for job in dict.fromkeys(jobs):
            its_places = [other for other in self._places if job in other.tripped]
            places = self._tripped_before.pop(job, []) + [
                other.node.describe(other.gpus) for other in its_places
            ]
            if len(places) == 1:
                self._tripped_before[job] = places
            elif job.state is State.QUEUED:
                where = " and ".join(list(dict.fromkeys(places))[:3])
                self._attempts.fail(job, reasons.trips_checks(its_places[-1].tripped[job], where))
            self._table.put_back(job, Aside.TRIPPED_CHECKS)
            for place in its_places:
                del place.tripped[job]
                place.will_rerun.pop(job, None)
        for place in [other for other in self._places if not other.tripped]:
            why = "the job that drained it is the cause, since other jobs pass where it fails"
            self._drains.lift(place.node, place.drains.__contains__, why)
            place.drains = []
            self._close(place)

    def _close(self, place: _DrainedPlace) -> None:
        self._places.remove(place)
        self._put_back(place)
        self._drains.confirm(place.node, place.drains)

    def _put_back(self, place: _DrainedPlace) -> None:
        """A job stays aside for as long as a canary is out for any place where it has tripped the check."""
        for job in [job for job in place.tripped if job.aside is Aside.TRIPPED_CHECKS]:
            if not any(other.canary and job in other.tripped for other in self._places):
                self._table.put_back(job, Aside.TRIPPED_CHECKS)
