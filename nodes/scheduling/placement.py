"""One round of placement: the most urgent job first, on the least busy worker that has room for it.

A round costs in proportion to the jobs that it places and the workers that have room, not to the queue.
"""

from __future__ import annotations

import math
from heapq import heapify, heappop, heapreplace

from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.backfill import Reservation
from actorsched.nodes.scheduling.fleet import Fleet, Worker
from actorsched.nodes.scheduling.jobs import Job
from actorsched.nodes.scheduling.queue import Line
from actorsched.nodes.scheduling.table import Table

BACKFILL_DEPTH = 100  # Lines that are tried in vain for the reserved workers, before a round gives up.

_Candidate = tuple[float, int, float, int, int, Worker]


class Round:
    def __init__(self, table: Table, fleet: Fleet, attempts: Attempts, now: float) -> None:
        self._table, self._fleet, self._attempts, self._now = table, fleet, attempts, now
        self._open = fleet.open()  # Less those that fill up or are reserved.
        self._candidates: dict[tuple[Line, int | None], list[_Candidate]] = {}  # By memory too.
        self._reservations: list[Reservation] = []  # Those with a free slot.
        self._provided_for: list[Job] = []
        self._passed_over: list[Line] = []

    def run(self) -> None:
        queue = self._table.queue
        self._recall_less_urgent()
        patience = BACKFILL_DEPTH
        while (self._open or (self._reservations and patience)) and (first := queue.first()):
            job, line = first
            if job.quota <= 0:
                self._table.throttle(job, line)
            elif worker := self._choose(job, line):
                self._attempts.dispatch(job, worker)
                if worker.room_ahead <= 0:
                    self._open.pop(worker, None)
            else:
                patience -= not self._open
                self._reserve(job, line)
        for line in self._passed_over:
            queue.open(line)
        for job in self._provided_for:
            queue.add(job)
        queue.most_urgent_arrival = None
        self._recall_for_idle_workers()

    def _choose(self, job: Job, line: Line) -> Worker | None:
        worker = self._least_busy(job, line)
        slots, time = job.options.slots, job.options.time
        if self._reservations and not line.needs.alone and (worker is None or worker.free < slots):
            ends_by = math.inf if time is None else self._now + time
            for reservation in self._reservations:
                if line.needs.are_within(reservation.worker.identity) and reservation.admit(
                    slots, job.options.memory or 0, ends_by
                ):
                    return reservation.worker
        return worker

    def _least_busy(self, job: Job, line: Line) -> Worker | None:
        if (heap := self._candidates.get(kind := (line, job.options.memory))) is None:
            heap = self._candidates[kind] = [_candidate(worker) for worker in self._open]
            heapify(heap)
        while heap:  # A worker only gets busier in a round, so a stale entry is never too low in the heap.
            booked, worker = heap[0][4:]
            if worker not in self._open or not _has_room(worker, job, line):
                heappop(heap)
            elif booked != worker.booked:
                heapreplace(heap, _candidate(worker))
            else:
                return worker
        return None

    def _reserve(self, job: Job, line: Line) -> None:
        """Reserves a worker for each member of the span, and passes the line over if there are too few."""
        queue, needs = self._table.queue, line.needs
        options = [
            Reservation(worker, job.slots_on(worker.identity.slots), job.options.memory or 0)
            for worker in self._open
            if needs.are_within(worker.identity)
        ]
        # The choice is made afresh each round. It can only move to a worker that is nearer to fitting,
        # so the wait is bounded.
        options.sort(key=lambda it: (it.starts_by, it.lacking))
        wanted = min(job.count, job.quota)
        for reservation in options[:wanted]:
            del self._open[reservation.worker]
            if reservation.worker.free > 0:
                self._reservations.append(reservation)
        if len(options) > wanted:
            queue.remove(job)
            self._provided_for.append(job)
            return
        queue.close(line)
        if options or any(
            worker.ready and needs.are_within(worker.identity) for worker in self._fleet.workers.values()
        ):
            self._passed_over.append(line)  # Otherwise no worker could ever fit it; it opens when one joins.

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
        pythons = {worker.identity.python for worker in idle}
        wanted = len(idle) - sum(worker.recalls > 0 for worker in overbooked)
        for worker in sorted((it for it in overbooked if not it.recalls), key=lambda it: it.free):
            if wanted <= 0:
                return
            waiting = [booking for booking in worker.bookings.values() if booking.job.state is State.SENT]
            # Of the later half of its surplus. A call that no idle worker can run would only be sent back.
            movable = [
                booking
                for booking in waiting[worker.free // 2 :]
                if (function := booking.job.submission.row.spec.function) is None
                or function.python in pythons
            ]
            self._attempts.recall(worker, movable)
            wanted -= bool(movable)


def _has_room(worker: Worker, job: Job, line: Line) -> bool:
    memory = job.options.memory
    if not line.needs.are_within(worker.identity) or (memory and memory > worker.free_memory):
        return False
    if line.needs.may_go_ahead:
        return worker.room_ahead > 0
    return worker.free >= job.slots_on(worker.identity.slots)


def _candidate(worker: Worker) -> _Candidate:
    share = worker.booked / worker.identity.slots
    return share, -worker.free, worker.load.cpu_percent, worker.serial, worker.booked, worker
