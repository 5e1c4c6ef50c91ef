"""One round of placement: the most urgent job first, on the least busy worker that has room for it.

A round costs in proportion to the jobs that it places and the workers that have room, not to the queue.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from heapq import heapify, heappop, heappush, heapreplace

from msgspec import Struct

from actorsched.nodes.protocol.resources import FEW_SIZES, SLOTS, UNLIMITED, Grant, Shortfall, needs_of
from actorsched.nodes.protocol.specs import Options, State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.jobs.jobs import Aside, LiveJob, Requirements, Urgency
from actorsched.nodes.scheduling.jobs.queue import JobClass
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.long_events import Steps
from actorsched.nodes.scheduling.placement.backfill import Reservation, distance
from actorsched.nodes.scheduling.placement.missing_paths import MissingPaths
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import WorkerState

# A job need not reserve a worker if one will soon take it into a backlog of jobs as wide as it is. In one
# round, so many jobs of a class may count on that.
TURNS = 16
BACKFILL_DEPTH = 100  # A round gives up once it has tried so many classes in vain for the reserved workers.
ANY_SLOTS = {SLOTS: UNLIMITED}  # A job that is sent ahead needs all else to be free, but waits for its slots.

_Kind = tuple[JobClass, object]  # Jobs of one kind suit the same workers, apart from how much they need.
_Placement = tuple[WorkerState, Grant]


class Round:
    def __init__(
        self, table: JobTable, fleet: Fleet, attempts: Attempts, missing_paths: MissingPaths, now: float
    ) -> None:
        self._missing_paths = missing_paths
        self._table, self._fleet, self._attempts, self._now = table, fleet, attempts, now
        self._open = fleet.open()  # Workers leave it as they fill up or are reserved.
        self._candidates: dict[_Kind, _Candidates] = {}
        self._reservable: dict[_Kind, list[WorkerState]] = {}  # The nearest to fitting is last.
        self._reservations: list[Reservation] = []  # Only those with a free slot are listed.
        self._refusals: defaultdict[JobClass, int] = defaultdict(int)
        self._provided_for: list[LiveJob] = []
        # For each kind of job, this has the urgency of the last job in the best backlog that it could join.
        self._backlogs: dict[_Kind, Urgency | None] = {}
        self._turns: defaultdict[_Kind, int] = defaultdict(int)
        self._movable: dict[tuple[Requirements, float | None], bool] = {}
        self._passed_over: list[JobClass] = []
        self._any_ends: bool | None = None  # Whether an open worker has a time limit, once that is asked.

    def run(self) -> Steps:
        table, queue = self._table, self._table.queue
        if self._fleet.pop_has_widened():
            table.reconsider()
        self._recall_less_urgent()
        patience = BACKFILL_DEPTH
        while (self._open or (self._reservations and patience)) and (first := queue.first()):
            job, job_class = first.job, first.job_class
            if (shortfall := table.cluster.shortfall(job)) is not None:
                table.cluster.block(job, job_class, shortfall)
            elif self._missing_paths.known and self._missing_paths.steer(job):
                pass
            elif place := self._choose(job, job_class):
                worker, grant = place
                self._attempts.dispatch(job, worker, grant)
                if not worker.can_take_more:
                    self._open.pop(worker, None)
            else:
                patience -= not self._open
                if self._waits_for_its_like(job, job_class):
                    self._provide_for(job)
                else:
                    self._reserve(job, job_class)
            yield 1
        for job_class in self._passed_over:
            queue.open(job_class)
        for job in self._provided_for:
            table.put_back(job, Aside.PROVIDED_FOR)
        queue.pop_most_urgent_arrival()  # The jobs that were put back are no news to the next round.
        self._recall_for_idle_workers()

    def _kind(self, job: LiveJob, job_class: JobClass) -> _Kind:
        if self._any_ends is None:
            self._any_ends = any(worker.greeting.ends_at < math.inf for worker in self._open)
        return job_class, self._any_ends and (job.options.time, job.options.grace)

    # Starting a job now

    def _choose(self, job: LiveJob, job_class: JobClass) -> _Placement | None:
        if (candidates := self._candidates.get(kind := self._kind(job, job_class))) is None:
            candidates = self._candidates[kind] = _Candidates(self._open)
        requirements = job_class.requirements
        place = candidates.least_busy(job.options, partial(self._fit, job, requirements))
        if (
            not self._reservations
            or requirements.alone
            or (place and place[0].free_slots >= job.options.slots)
        ):
            return place
        return self._backfill(job, job_class) or place

    def _fit(self, job: LiveJob, requirements: Requirements, worker: WorkerState) -> Grant | Shortfall | None:
        if worker not in self._open or (requirements.losses and not worker.has_room_in_group(job)):
            return None
        may_wait = requirements.may_go_ahead and worker.could_queue(job.options.slots)
        return worker.fit_now(job, requirements, self._now, ANY_SLOTS if may_wait else None)

    def _backfill(self, job: LiveJob, job_class: JobClass) -> _Placement | None:
        """A reservation that has refused a job is not tried for the later ones of its class."""
        ends_by = math.inf if job.options.time is None else self._now + job.options.time
        while self._refusals[job_class] < len(self._reservations):
            reservation = self._reservations[self._refusals[job_class]]
            worker = reservation.worker
            if worker.starts_left > 0 and worker.has_room_in_group(job):
                grant = worker.fit_now(job, job_class.requirements, self._now)
                if grant and reservation.admit(grant, ends_by):
                    return worker, grant
            self._refusals[job_class] += 1
        return None

    # Providing for a job that has to wait

    def _waits_for_its_like(self, job: LiveJob, job_class: JobClass) -> bool:
        """A worker with a backlog of its width will soon have room, and a reservation leaves slots idle."""
        if (kind := self._kind(job, job_class)) not in self._backlogs:
            requirements = job_class.requirements
            last_sent = (
                next(reversed(worker.bookings.values())).job
                for worker in (self._fleet.overbooked() if requirements.may_go_ahead else ())
                if worker.could_queue(job.options.slots)
                and worker.fit_now(job, requirements, self._now, ANY_SLOTS)
            )
            self._backlogs[kind] = max((other.urgency for other in last_sent), default=None)
        self._turns[kind] += job.count
        # Behind more urgent jobs it could be overtaken for ever, while less urgent ones ran elsewhere.
        backlog = self._backlogs[kind]
        return backlog is not None and job.urgency <= backlog and self._turns[kind] <= TURNS

    def _provide_for(self, job: LiveJob) -> None:
        """The round goes on without the job."""
        self._table.set_aside(job, Aside.PROVIDED_FOR)
        self._provided_for.append(job)

    def _reserve(self, job: LiveJob, job_class: JobClass) -> None:
        """Reserves a worker for each job of the range, and passes the class over if there are too few."""
        table = self._table
        if (workers := self._reservable.get(kind := self._kind(job, job_class))) is None:
            workers = self._reservable[kind] = self._by_distance(job, job_class.requirements)
        wanted = left = table.cluster.room_for(job)
        while workers and (left or workers[-1] not in self._open):
            if (worker := workers.pop()) in self._open:
                left -= 1
                self._keep_for(job, worker)
        if workers:
            self._provide_for(job)
        elif left < wanted or self._could_ever_run(job_class, job.options):
            table.queue.close(job_class)
            self._passed_over.append(job_class)
        elif job.route is not None and not job.route.is_strict:
            table.route(job, None)
        elif job_class.briefest is not job.options and self._could_ever_run(job_class, job_class.briefest):
            table.set_aside(job, Aside.TOO_LONG)
        else:
            table.queue.close(job_class)  # It stays closed until the fleet widens.

    def _by_distance(self, job: LiveJob, requirements: Requirements) -> list[WorkerState]:
        """Each round chooses afresh. It can only move to a worker that is nearer, so the wait is bounded."""
        workers = [
            worker
            for worker in self._open
            if worker.could_run(requirements)
            and worker.has_room_in_group(job)
            and worker.has_time_for(job.options, self._now)
        ]
        workers.sort(key=lambda worker: distance(worker, job.needs_on(worker.identity.slots)))
        return workers[::-1]

    def _keep_for(self, job: LiveJob, worker: WorkerState) -> None:
        """Workers that offer the same items are kept too, or their jobs would take each that comes free."""
        wanted = {worker: (needs := job.needs_on(worker.identity.slots))}
        if items := tuple(need for need in needs if need.resource in worker.resources.free.items):
            wanted |= dict.fromkeys(worker.resources.sharers, items)
        for kept in [kept for kept in wanted if kept in self._open]:
            del self._open[kept]
            if kept.free_slots > 0:
                self._reservations.append(Reservation(kept, wanted[kept]))

    def _could_ever_run(self, job_class: JobClass, options: Options) -> bool:
        return any(
            worker.ready
            and worker.could_run(job_class.requirements)
            and worker.has_time_for(options, self._now)
            for worker in self._fleet.workers.values()
        )

    # Taking back jobs that were sent ahead

    def _recall_less_urgent(self) -> None:
        if (arrival := self._table.queue.pop_most_urgent_arrival()) is not None:
            for worker in self._fleet.overbooked():
                self._attempts.recall(worker, self._fleet.pop_less_urgent(worker, arrival))

    def _recall_for_idle_workers(self) -> None:
        if not self._open or not (overbooked := self._fleet.overbooked()):
            return
        idle = [worker for worker in self._open if worker.free_slots > 0]
        unasked = [worker for worker in overbooked if not worker.ahead.recalled]
        wanted = len(idle) - (len(overbooked) - len(unasked))
        for worker in sorted(unasked, key=lambda worker: worker.free_slots):
            if wanted <= 0:
                return
            waiting = [booking for booking in worker.bookings.values() if booking.job.state is State.SENT]
            # It gives up the later half of its surplus, less the jobs that would only be sent back to it.
            later = waiting[worker.free_slots // (2 * waiting[-1].slots) :] if waiting else []
            movable = [booking for booking in later if self._one_could_run(idle, booking.job)]
            self._attempts.recall(worker, movable)
            wanted -= bool(movable)

    def _one_could_run(self, workers: list[WorkerState], job: LiveJob) -> bool:
        requirements = job.requirements
        if (kind := (requirements, job.options.time)) not in self._movable:
            self._movable[kind] = any(worker.fit_now(job, requirements, self._now) for worker in workers)
        return self._movable[kind]


class _Rank(Struct, order=True):
    """The least busy worker sorts first."""

    share_booked: float
    choice: int
    minus_free_slots: int
    cpu_percent: float
    serial: int
    worker: WorkerState


def _rank(worker: WorkerState) -> _Rank:
    slots, free = worker.identity.slots, worker.free_slots
    choice, load = worker.track_record.choice, worker.liveness.load
    return _Rank((slots - free) / slots, choice, -free, load.cpu_percent, worker.serial, worker)


class _Short(Struct, order=True):
    """The worker that has most of what it was short of sorts first."""

    minus_available: int
    serial: int
    worker: WorkerState


class _Candidates:
    """The workers for one kind of job in one round, in the order of choice, so that no job looks at all.

    A worker only gets busier in a round. So no stale rank is too low, and a worker that had no room is out,
    unless a later job needs less of what it was short of.
    """

    def __init__(self, workers: Iterable[WorkerState]) -> None:
        self._heap = list(map(_rank, workers))
        heapify(self._heap)
        self._short_of: dict[str, list[_Short]] = {}

    def least_busy(
        self, options: Options, fit_on: Callable[[WorkerState], Grant | Shortfall | None]
    ) -> _Placement | None:
        heap = self._heap
        for need in needs_of(options) if self._short_of else ():
            short = self._short_of.get(need.resource)
            while short and -short[0].minus_available >= need.amount:
                heappush(heap, _rank(heappop(short).worker))
        while heap:
            worker = heap[0].worker
            if heap[0].minus_free_slots != -worker.free_slots:
                heapreplace(heap, _rank(worker))
                continue
            if found := fit_on(worker):
                return worker, found
            heappop(heap)
            if found is not None and (resource := found.need.resource) not in FEW_SIZES:
                heappush(
                    self._short_of.setdefault(resource, []), _Short(-found.available, worker.serial, worker)
                )
        return None
