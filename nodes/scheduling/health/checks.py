"""A check that runs with a job's variables has drained a place. It can also have failed because of that job.

The first such drain is taken at its word. Further ones are in doubt: those places are sent a canary now and
then. A job is the cause if it has tripped checks in two places, and another job passes in one of them.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.health import Cause, Fault
from actorsched.nodes.protocol.messages.work import Ended
from actorsched.nodes.protocol.specs import FINISHED, State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.health.canaries import Canaries
from actorsched.nodes.scheduling.health.drains import Drains
from actorsched.nodes.scheduling.health.evidence import has_run_for, kind_of, time_to_outlive
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER, Aside, Job, Route
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.records import CONFIRMED, Drained
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import ANY_GPU, Booking, NodeState, WorkerState

RECENT = 600.0  # For so long a pass speaks for a place, a lone case stays open, and a bad setting is kept.
LONGEST_INTERVAL = 60.0  # Between canaries.
SETTLING = 10.0  # For the worker to take jobs again, and for the job to be tried elsewhere before a repair.
ENOUGH_CANARIES = 3  # That trip the check there, while like jobs pass elsewhere.
MOST_BAD_SETTINGS = 32


def setting_of(job: Job, cause: Cause) -> Hashable:
    """What of a job could make that check fail. A probe knows nothing but its variables."""
    row = job.submission.row
    variables = [it for it in row.spec.env if not it[0].startswith("ACTORSCHED_")]
    is_its_own = cause is Cause.PROBE and ids.is_member(job.first) and any("{" in it for _, it in variables)
    return row.environment, *variables, job.first if is_its_own else cause is Cause.PROBE or kind_of(job)


@dataclass(slots=True, eq=False)
class _Case:
    """A place that has been drained by way of jobs."""

    node: NodeState
    drains: list[Drained]  # Empty once the place has been mended, while its jobs may yet trip elsewhere.
    opened: float
    needs_a_gpu: bool  # Only a job with one can speak for the place.
    tripped: dict[Job, str] = field(default_factory=dict)  # With the reason.
    will_rerun: dict[Job, None] = field(default_factory=dict)
    tripped_at: float = -math.inf
    outlive: float = 0.0  # A job that has run for so long is past the check.
    canary: Job | None = None
    canaries: int = 0
    next_try: float = -math.inf
    cause: Cause = field(init=False)
    gpus: list[str] = field(init=False)

    def __post_init__(self) -> None:
        self.cause, self.gpus = self.drains[0].cause, [it.gpu for it in self.drains if it.gpu is not None]

    @property
    def unfinished(self) -> list[Job]:
        return [job for job in self.will_rerun if job.state not in FINISHED]

    @property
    def settings(self) -> set[Hashable]:
        return {setting_of(job, self.cause) for job in self.tripped}

    def covers(self, node: NodeState, gpus: tuple[str, ...]) -> bool:
        return self.node is node and (not self.gpus or any(gpu in self.gpus for gpu in gpus))

    def suits(self, worker: WorkerState) -> bool:
        """Whether the worker would start a job there. It does not until it knows that we have heard."""
        busy = (gpu for gpu, _ in worker.condition.busy)
        return worker.condition.unready is None and not any(gpu in self.gpus for gpu in busy)

    def recent_passes(self, now: float) -> Iterator[Job]:
        key = (self.gpus or [ANY_GPU])[0] if self.needs_a_gpu else None
        for worker in self.node.workers:
            if (success := worker.track_record.passed.get(key)) and success.at > now - RECENT:
                yield success.job
            for it in worker.bookings.values():
                is_there = key is None or key in it.gpus or (key == ANY_GPU and it.gpus)
                if is_there and it.since > now - RECENT and has_run_for(it, self.outlive, now):
                    yield it.job


class Checks:
    def __init__(
        self, table: Table, fleet: Fleet, attempts: Attempts, drains: Drains, journal: Journal
    ) -> None:
        self._table, self._fleet, self._attempts = table, fleet, attempts
        self._drains, self._journal, self._canaries = drains, journal, Canaries(table, attempts)
        self.bad: dict[
            tuple[Cause, Hashable], float
        ] = {}  # Jobs in these settings drain nothing; until when.
        self._cases: list[_Case] = []
        self._tripped_before: dict[Job, list[str]] = {}  # Where, for jobs that have had one more try.

    def restore(self) -> None:
        """Each drain names the first job that tripped the check, which is enough to go on with."""
        for node in self._fleet.nodes.values():
            by_job: dict[int, list[Drained]] = {}
            for drain in node.drains:
                if drain.job not in (None, CONFIRMED):
                    by_job.setdefault(drain.job or 0, []).append(drain)
            for number, drains in by_job.items():
                job = self._table.find(number)
                for group in [[it] for it in drains] if job and job.options.gpus <= 1 else [drains]:
                    needs_a_gpu = bool(group[0].gpu or (job and job.options.gpus))
                    self._cases.append(
                        case := _Case(node, group, self._journal.now, needs_a_gpu, outlive=RECENT)
                    )
                    if job is not None:
                        case.tripped[job], case.will_rerun[job] = group[0].reason, None

    def is_known_bad(self, job: Job, cause: Cause) -> bool:
        if is_bad := (key := (cause, setting_of(job, cause))) in self.bad:
            self.bad[key] = self._journal.now + RECENT
        return is_bad

    def on_success(self, job: Job) -> None:
        self.bad = {key: until for key, until in self.bad.items() if key[1] != setting_of(job, key[0])}

    def on_fault(self, worker: WorkerState, booking: Booking, ended: Ended, fault: Fault) -> None:
        """The job has been requeued, unless it is finished."""
        job, node = booking.job, worker.node
        case = next((it for it in self._cases if it.drains and it.covers(node, fault.gpus)), None)
        if case is None:
            is_news = not worker.is_sick(fault.gpus)
            is_second = any(it.drains or (it.node is not node and job in it.tripped) for it in self._cases)
            is_second |= job in self._tripped_before
            drains = self._drains.add(node, fault, job.first, doubtful=is_news and is_second)
            if not (drains and is_news):
                return
            for mended in [it for it in self._cases if it.node is node and not it.drains]:
                self._close(mended)
            self._cases.append(case := _Case(node, drains, self._journal.now, bool(booking.gpus)))
        outlive = {Cause.PROLOG: 0.0, Cause.EPILOG: math.inf}.get(
            fault.cause, time_to_outlive(ended.run_time)
        )
        case.tripped[job], case.tripped_at = fault.reason, self._journal.now
        case.outlive = max(case.outlive, outlive)
        if case.canary is job:
            case.canary = None
            if case.canaries == 1:
                case.next_try = -math.inf
        if job.state not in FINISHED:
            case.will_rerun[job] = None
        if job.state is State.QUEUED:
            places = [it.node.name for it in self._cases if job in it.tripped]
            self._table.route(job, Route(avoid=frozenset(places)))
            if len(places) > 1:  # Or it could drain the whole cluster before the first canary is heard.
                self._table.set_aside(job, Aside.TRIPPED_CHECKS)
                case.next_try = -math.inf

    def on_failure(self, job: Job, ended: Ended) -> None:
        """With no fault. If it is a canary, then its hooks and its probe have passed there."""
        for case in self._cases:
            if case.canary is job and case.cause is not Cause.JOB and ended.run_time is not None:
                self._clear(case, job)
                return

    def about_to_be_judged(self) -> set[NodeState]:
        """Their repair can wait a moment, since the job may turn out to be the cause."""
        fresh = (it for it in self._cases if self._journal.now < it.opened + SETTLING)
        return {it.node for it in fresh if self._can_be_tried_elsewhere(it)}

    def jobs_kept(self) -> set[Job]:
        return {job for case in self._cases for job in case.tripped}

    def examine(self) -> None:
        now = self._journal.now
        if self.bad or self._tripped_before:
            self.bad = {key: until for key, until in self.bad.items() if until > now}
            self._tripped_before = {job: it for job, it in self._tripped_before.items() if not job.finished}
        for case in self._cases.copy():
            if case not in self._cases:
                continue
            case.drains = [it for it in case.drains if it in case.node.drains]
            if any(self._has_passed(job, case) for job in case.will_rerun) or not (
                case.drains or case.unfinished
            ):
                self._close(case)
            elif not case.drains:
                case.canary = None
                self._put_back(case)
            elif case.drains[0].doubtful:
                self._examine(case)
            elif len(self._cases) == 1 and now > case.opened + RECENT and not case.unfinished:
                self._close(case)

    def _examine(self, case: _Case) -> None:
        now, workers = self._journal.now, [it for it in case.node.workers if it.is_present]
        if (canary := case.canary) is not None:
            if self._has_passed(canary, case):
                self._clear(case, canary)
                return
            if canary.state in WITH_A_WORKER:
                return
            case.canary = None
        if workers and now < case.tripped_at + SETTLING and not case.suits(workers[0]):
            return
        if self._like_jobs_pass_elsewhere(case):
            self._close(case)
            return
        is_tried_first = not self._shared_with(case) and self._can_be_tried_elsewhere(case)
        if now >= case.next_try and workers and not is_tried_first:
            case.next_try = now + min(LONGEST_INTERVAL, 0.1 * 2 ** min(case.canaries, 20))
            # What passed there before may say nothing of now, so one canary is heard first.
            if case.canaries == 0 and self._send_canary(case, workers[0]):
                return
            if self._clear_by_recent_pass(case) or self._send_canary(case, workers[0]):
                return
        self._put_back(case)

    def _has_passed(self, job: Job, case: _Case) -> bool:
        if job.state is State.RUNNING:
            worker = self._fleet.holder(job)
            return worker.is_present and has_run_for(
                worker.bookings[job.first], case.outlive, self._journal.now
            )
        return job.state is State.SUCCEEDED

    def _like_jobs_pass_elsewhere(self, case: _Case) -> bool:
        """For jobs that cannot be tried again, as when they succeed and their epilog fails."""
        if len(case.tripped) <= ENOUGH_CANARIES or case.unfinished:
            return False
        passes = filter(
            None, (worker.track_record.passed.get(None) for worker in self._fleet.workers.values())
        )
        return any(at > case.opened and setting_of(job, case.cause) in case.settings for job, at in passes)

    def _shared_with(self, case: _Case) -> list[_Case]:
        return [
            it for it in self._cases if it is not case and any(job in it.tripped for job in case.unfinished)
        ]

    def _can_be_tried_elsewhere(self, case: _Case) -> bool:
        return any(job.state in WITH_A_WORKER or self._fleet.could_place(job) for job in case.unfinished)

    def _send_canary(self, case: _Case, worker: WorkerState) -> bool:
        """One in another setting, if there is any."""
        if not case.suits(worker) or any(
            it not in case.drains and it.gpu in (None, *case.gpus) for it in case.node.drains
        ):
            return False
        gpus = case.gpus or worker.usable_gpus
        pool = [
            job
            for job in self._canaries.pool()
            if not (job.options.once or job in case.tripped) and bool(job.options.gpus) >= case.needs_a_gpu
        ]
        settings, now = case.settings, self._journal.now
        unlike = [job for job in pool if setting_of(job, case.cause) not in settings]
        case.canary = self._canaries.send(unlike, worker, gpus, now) or self._canaries.send(
            pool, worker, gpus, now
        )
        case.canaries += case.canary is not None
        return case.canary is not None

    def _clear_by_recent_pass(self, case: _Case) -> bool:
        """When the jobs have nowhere left to go, a pass at any place where they tripped the check will do."""
        places = [case, *([] if self._can_be_tried_elsewhere(case) else self._shared_with(case))]
        for passed in [job for it in places for job in it.recent_passes(self._journal.now)]:
            if self._blame_setting(case, passed):
                return True
            if len(case.tripped) == 1 and case.cause is not Cause.PROBE and self._shared_with(case):
                self._blame(list(case.tripped))
                return True
        return False

    def _clear(self, case: _Case, canary: Job) -> None:
        """A job that has tripped the check only there gets one more try."""
        self._blame_setting(case, canary)
        self._blame(list(case.tripped))

    def _blame_setting(self, case: _Case, passed: Job) -> bool:
        """If all jobs that tripped the check there share one, which has done so elsewhere too."""
        others = {it for other in self._cases if other is not case for it in other.settings}
        if len(settings := case.settings) != 1 or not (
            bad := settings & others - {setting_of(passed, case.cause)}
        ):
            return False
        self.bad[case.cause, bad.pop()] = self._journal.now + RECENT
        if len(self.bad) > MOST_BAD_SETTINGS:
            del self.bad[next(iter(self.bad))]
        self._blame(
            [job for it in self._cases for job in it.tripped if setting_of(job, it.cause) in settings]
        )
        return True

    def _blame(self, jobs: list[Job]) -> None:
        for job in dict.fromkeys(jobs):
            cases = [it for it in self._cases if job in it.tripped]
            places = self._tripped_before.pop(job, []) + [it.node.describe(it.gpus) for it in cases]
            if len(places) == 1:
                self._tripped_before[job] = places
            elif job.state is State.QUEUED:
                where = f"on {' and '.join(list(dict.fromkeys(places))[:3])}, where other jobs pass"
                self._attempts.fail(job, f"{cases[-1].tripped[job]} ({where}, so the job is the cause)")
            self._table.put_back(job, Aside.TRIPPED_CHECKS)
            for case in cases:
                del case.tripped[job]
                case.will_rerun.pop(job, None)
        for case in [it for it in self._cases if not it.tripped]:
            why = "the job that drained it is the cause, since other jobs pass where it fails"
            self._drains.lift(case.node, case.drains.__contains__, why)
            case.drains = []
            self._close(case)

    def _close(self, case: _Case) -> None:
        self._cases.remove(case)
        self._put_back(case)
        self._drains.confirm(case.node, case.drains)

    def _put_back(self, case: _Case) -> None:
        """A job stays aside for as long as a canary is out for any place where it has tripped the check."""
        for job in [job for job in case.tripped if job.aside is Aside.TRIPPED_CHECKS]:
            if not any(other.canary and job in other.tripped for other in self._cases):
                self._table.put_back(job, Aside.TRIPPED_CHECKS)
