"""One round of placement: the most urgent job first, on the least busy worker that has room for it.

A round costs in proportion to the jobs that it places and the workers that have room, not to the queue.
"""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cached_property, partial

from actorsched.nodes.protocol.specs import Options, State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.jobs.jobs import Job, Needs, Urgency
from actorsched.nodes.scheduling.jobs.queue import Line
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.long_events import Steps
from actorsched.nodes.scheduling.placement import gpus
from actorsched.nodes.scheduling.placement.backfill import Reservation, distance
from actorsched.nodes.scheduling.placement.candidates import Candidates
from actorsched.nodes.scheduling.placement.lacks import Lacks
from actorsched.nodes.scheduling.workers.fleet import Fleet, Worker

TURNS = 16  # Jobs of a line that may wait for a worker with a backlog of their width, and reserve nothing.
BACKFILL_DEPTH = 100  # Lines that are tried in vain for the reserved workers, before a round gives up.

_Kind = tuple[Line, object]  # Jobs of one kind suit the same workers, their memory apart.


class Round:
    def __init__(self, table: Table, fleet: Fleet, attempts: Attempts, lacks: Lacks, now: float) -> None:
        self._lacks = lacks
        self._table, self._fleet, self._attempts, self._now = table, fleet, attempts, now
        self._open = fleet.open()  # Less those that fill up or are reserved.
        self._candidates: dict[_Kind, Candidates] = {}
        self._reservable: dict[_Kind, list[Worker]] = {}  # The nearest to fitting is last.
        self._reservations: list[Reservation] = []  # Those with a free slot.
        self._refusals: defaultdict[Line, int] = defaultdict(int)
        self._provided_for: list[Job] = []
        self._backlogs: dict[_Kind, Urgency | None] = {}  # Of the least urgent that it could follow.
        self._turns: defaultdict[_Kind, int] = defaultdict(int)
        self._movable: dict[tuple[Needs, float | None], bool] = {}
        self._passed_over: list[Line] = []

    def run(self) -> Steps:
        queue = self._table.queue
        if self._fleet.has_widened:
            self._fleet.has_widened = False
            self._table.reconsider()
        self._recall_less_urgent()
        patience = BACKFILL_DEPTH
        while (self._open or (self._reservations and patience)) and (first := queue.first()):
            job, line = first
            if job.quota <= 0:
                self._table.throttle(job, line)
            elif self._lacks.known and self._lacks.steer(job):
                pass
            elif worker := self._choose(job, line):
                granted = job.options.gpus and gpus.pick(job.options.gpus, worker.gpus, worker.gpu_use)
                self._attempts.dispatch(job, worker, granted or ())
                if worker.room_ahead <= 0:
                    self._open.pop(worker, None)
            else:
                patience -= not self._open
                if self._waits_for_its_like(job, line):
                    self._provide_for(job)
                else:
                    self._reserve(job, line)
            yield 1
        for line in self._passed_over:
            queue.open(line)
        for job in self._provided_for:
            queue.add(job)
        queue.most_urgent_arrival = None
        self._recall_for_idle_workers()

    @cached_property
    def _any_ends(self) -> bool:
        return any(worker.ends_at < math.inf for worker in self._open)

    def _kind(self, job: Job, line: Line) -> _Kind:
        return line, self._any_ends and (job.options.time, job.options.grace)

    def _choose(self, job: Job, line: Line) -> Worker | None:
        if (candidates := self._candidates.get(kind := self._kind(job, line))) is None:
            candidates = self._candidates[kind] = Candidates(self._open)
        options = job.options
        worker = candidates.least_busy(options.memory or 0, partial(self._is_open_to, job, line.needs))
        if self._reservations and not line.needs.alone and (worker is None or worker.free < options.slots):
            return self._backfill(job, line) or worker
        return worker

    def _backfill(self, job: Job, line: Line) -> Worker | None:
        """A reservation that has refused a job is not tried for the later ones of its line."""
        ends_by = math.inf if job.options.time is None else self._now + job.options.time
        while (at := self._refusals[line]) < len(self._reservations):
            worker = self._reservations[at].worker
            fits = worker.starts_left > 0 and worker.has_room_now(job, self._now)
            if fits and _suits(worker, line.needs) and self._reservations[at].admit(job.options, ends_by):
                return worker
            self._refusals[line] += 1
        return None

    def _is_open_to(self, job: Job, needs: Needs, worker: Worker) -> bool:
        if worker not in self._open or not _suits(worker, needs):
            return False
        slots = job.slots_on(worker.identity.slots)
        has_room = worker.free >= slots or (needs.may_go_ahead and worker.could_queue(slots))
        return has_room and worker.has_time_for(job.options, self._now)

    def _waits_for_its_like(self, job: Job, line: Line) -> bool:
        """A worker with a backlog of its width will soon have room, and a reservation leaves slots idle."""
        if (kind := self._kind(job, line)) not in self._backlogs:
            backlogged = self._fleet.overbooked() if line.needs.may_go_ahead else ()
            able = (it for it in backlogged if self._could_follow(job, line.needs, it))
            last_sent = (next(reversed(it.bookings.values())).job for it in able)
            self._backlogs[kind] = max((it.urgency for it in last_sent), default=None)
        self._turns[kind] += job.count
        # Behind more urgent jobs it could be overtaken for ever, while less urgent ones ran elsewhere.
        backlog = self._backlogs[kind]
        return backlog is not None and job.urgency <= backlog and self._turns[kind] <= TURNS

    def _could_follow(self, job: Job, needs: Needs, worker: Worker) -> bool:
        return (
            worker.could_queue(needs.slots)
            and worker.could_run(needs)
            and (job.options.memory or 0) <= max(0, worker.free_memory)
            and worker.has_time_for(job.options, self._now)
        )

    def _provide_for(self, job: Job) -> None:
        """The round goes on without it."""
        self._table.queue.remove(job)
        self._provided_for.append(job)

    def _reserve(self, job: Job, line: Line) -> None:
        """Reserves a worker for each member of the span, and passes the line over if there are too few."""
        queue, options = self._table.queue, job.options
        if (able := self._reservable.get(kind := self._kind(job, line))) is None:
            able = [it for it in self._open if it.could_run(line.needs) and it.has_room_in_group(line.needs)]
            able = [it for it in able if it.has_time_for(options, self._now)]
            # The choice is made afresh each round. It can only move to a worker that is nearer to fitting,
            # so the wait is bounded.
            able.sort(key=lambda it: distance(it, job.slots_on(it.identity.slots), options))
            able.reverse()
            self._reservable[kind] = able
        wanted = left = min(job.count, job.quota)
        while able and (left or able[-1] not in self._open):
            if (worker := able.pop()) in self._open:
                left -= 1
                self._keep_for(job, worker)
        if able:
            self._provide_for(job)
            return
        if left < wanted or self._could_ever_run(line, options):
            queue.close(line)
            self._passed_over.append(line)
        elif job.route is not None and not job.route.is_strict:
            self._table.route(job, None)
        elif line.briefest is not job.options and self._could_ever_run(line, line.briefest):
            self._table.set_aside_as_too_long(job)
        else:
            queue.close(line)  # Until the fleet widens.

    def _keep_for(self, job: Job, worker: Worker) -> None:
        """Workers that offer the same GPUs are kept too, or their jobs would take each that comes free."""
        wants = {worker: (job.slots_on(worker.identity.slots), job.options)}
        if job.options.gpus:
            wants |= dict.fromkeys(worker.gpu_sharers, (0, Options(gpus=job.options.gpus)))
        for each in [it for it in wants if it in self._open]:
            del self._open[each]
            if each.free > 0:
                self._reservations.append(Reservation(each, *wants[each]))

    def _could_ever_run(self, line: Line, options: Options) -> bool:
        return any(
            worker.ready and worker.could_run(line.needs) and worker.has_time_for(options, self._now)
            for worker in self._fleet.workers.values()
        )

    def _recall_less_urgent(self) -> None:
        if (arrival := self._table.queue.most_urgent_arrival) is None:
            return
        for worker in self._fleet.overbooked():
            if worker.least_urgent_ahead is not None and worker.least_urgent_ahead > arrival:
                worker.least_urgent_ahead = arrival
                bookings = worker.bookings.values()
                self._attempts.recall(
                    worker, [it for it in bookings if it.ahead and it.job.urgency > arrival]
                )

    def _recall_for_idle_workers(self) -> None:
        if not self._open or not (overbooked := self._fleet.overbooked()):
            return
        idle = [worker for worker in self._open if worker.free > 0]
        wanted = len(idle) - sum(worker.recalls > 0 for worker in overbooked)
        for worker in sorted((it for it in overbooked if not it.recalls), key=lambda it: it.free):
            if wanted <= 0:
                return
            waiting = [booking for booking in worker.bookings.values() if booking.job.state is State.SENT]
            # Of the later half of its surplus. A job that no idle worker can run would only be sent back.
            later = waiting[worker.free // (2 * waiting[-1].slots) :] if waiting else []
            movable = [it for it in later if self._one_could_run(idle, it.job)]
            self._attempts.recall(worker, movable)
            wanted -= bool(movable)

    def _one_could_run(self, workers: list[Worker], job: Job) -> bool:
        needs = job.needs
        if (known := self._movable.get(kind := (needs, job.options.time))) is None:
            known = any(it.could_run(needs) and it.has_room_now(job, self._now) for it in workers)
            self._movable[kind] = known
        return known


def _suits(worker: Worker, needs: Needs) -> bool:
    """It could run such a job, and has the GPUs for it now."""
    has_gpus = not needs.gpus or gpus.pick(needs.gpus, worker.gpus, worker.gpu_use) is not None
    return has_gpus and worker.could_run(needs) and (not needs.losses or worker.has_room_in_group(needs))
