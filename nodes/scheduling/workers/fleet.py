"""All workers. Whatever decides whether one can be sent a job is changed only here.

That keeps the indexes right: the workers that are open or overbooked, and the GPUs that each may use.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from actorsched.nodes.protocol.messages.health import is_shared
from actorsched.nodes.protocol.messages.work import Condition, Identity
from actorsched.nodes.protocol.resources import GPUS, Grant, Need
from actorsched.nodes.protocol.specs import Interval
from actorsched.nodes.scheduling.jobs.jobs import LiveJob, Urgency
from actorsched.nodes.scheduling.records import Drained, NodeRow
from actorsched.nodes.scheduling.workers.worker_state import (
    Booking,
    NodeEntry,
    SendingAhead,
    WorkerResources,
    WorkerState,
)

MOST_AHEAD = 256  # So many jobs may be sent ahead for each slot.
MOST_AHEAD_IN_ALL = 16_000  # A heartbeat can wait behind the reports of all these, which take under a second.
MOST_DEPARTED = 100


class Loan(NamedTuple):
    """A job lends its slots on that worker to the jobs that it waits for."""

    worker: WorkerState
    awaits: tuple[Interval, ...]


class Fleet:
    def __init__(self, nodes: Iterable[NodeRow]) -> None:
        self.workers: dict[str, WorkerState] = {}
        self.nodes = {
            (row.name, row.host): NodeEntry(
                row.name,
                row.host,
                tuple(replace(drain) for drain in row.drains),
                row.repairs,
                row.repaired_at,
            )
            for row in nodes
        }
        self.by_connection: dict[Hashable, WorkerState] = {}
        self.by_machine: dict[tuple[str, str], dict[WorkerState, None]] = {}
        self.loans: dict[Booking, Loan] = {}
        self.departed: dict[WorkerState, float] = {}  # They died, and a successor is expected until then.
        self.has_widened = False  # Jobs that fitted nowhere may fit now.
        self.open_workers: dict[WorkerState, None] = {}
        self.overbooked_workers: dict[WorkerState, None] = {}
        self.unsorted: dict[WorkerState, None] = {}  # They have changed since they were put into those two.
        self._serial = self._slots = 0
        self._sends_ahead, self._most_ahead = True, MOST_AHEAD

    # Questions

    def open(self) -> dict[WorkerState, None]:
        """The workers that can be sent something."""
        self._sort()
        return self.open_workers.copy()

    def overbooked(self) -> list[WorkerState]:
        self._sort()
        return list(self.overbooked_workers)

    def holder(self, job: LiveJob) -> WorkerState:
        assert job.worker is not None
        return self.workers[job.worker]

    def is_booked(self, booking: Booking) -> bool:
        job = booking.job
        return job.worker is not None and self.holder(job).bookings.get(job.first) is booking

    def neighbours(self, worker: WorkerState) -> list[WorkerState]:
        """The workers of its machine, with itself. One from before a reboot holds nothing any more."""
        boot = worker.identity.process.boot
        return [
            other for other in self.by_machine.get(worker.machine, ()) if other.identity.process.boot == boot
        ]

    def could_place(
        self, job: LiveJob, but: Collection[str] = (), now: float = -math.inf, however_late: bool = False
    ) -> bool:
        """Whether some worker of no name in `but` may yet run it."""
        workers = chain(self.workers.values(), self.departed if however_late else ())
        return any(
            worker.node.name not in but and worker.may_yet_run(job, now, however_late) for worker in workers
        )

    def pop_has_widened(self) -> bool:
        has_widened, self.has_widened = self.has_widened, False
        return has_widened

    # Joining and leaving

    def add(self, identity: Identity) -> WorkerState:
        key = identity.name, identity.process.host
        node = self.nodes.get(key) or self.nodes.setdefault(key, NodeEntry(*key))
        node.boot = node.boot or identity.process.boot
        offered = identity.inventory()
        resources = WorkerResources(offered, offered, offered.copy())
        self._serial += 1
        worker = WorkerState(identity, self._serial, node, resources, SendingAhead(self._most_ahead))
        for other in self.neighbours(worker)[:1]:
            taken = other.resources.free.taken
            resources.free.taken = {
                (name, item): taken[name, item] for name, item in taken if is_shared(item)
            }
        self.workers[identity.id] = worker
        node.workers[worker] = self.by_machine.setdefault(worker.machine, {})[worker] = None
        self._slots += identity.slots
        self._limit_sending_ahead()
        self._reconsider(node)
        return worker

    def remove(self, worker: WorkerState) -> None:
        del self.workers[worker.identity.id], self.by_machine[worker.machine][worker]
        if not self.by_machine[worker.machine]:
            del self.by_machine[worker.machine]
        del worker.node.workers[worker]
        for other in worker.resources.sharers:
            self._list_gpus(other)
        self._slots -= worker.identity.slots
        self._limit_sending_ahead()
        self._reconsider(worker.node)

    def connect(self, worker: WorkerState, connection: Hashable) -> None:
        worker.connection, worker.node.boot = connection, worker.identity.process.boot
        self.by_connection[connection] = worker
        self.unsorted[worker] = None

    def disconnect(self, worker: WorkerState) -> None:
        del self.by_connection[worker.connection]
        worker.connection = None
        self.unsorted[worker] = None

    def expect_successor(self, worker: WorkerState, until: float) -> None:
        self.departed[worker] = until
        if len(self.departed) > MOST_DEPARTED:
            del self.departed[next(iter(self.departed))]

    def forget_departed(self, now: float) -> None:
        self.departed = {worker: until for worker, until in self.departed.items() if until > now}

    # In and out of service

    def set_leaving(self, worker: WorkerState, reason: str) -> None:
        worker.leaving = reason
        self.unsorted[worker] = None

    def set_retiring(self, worker: WorkerState) -> None:
        worker.must_retire = True
        self.unsorted[worker] = None

    def set_starts_left(self, worker: WorkerState, starts: float) -> None:
        worker.starts_left = starts
        self.unsorted[worker] = None

    def set_paused(self, worker: WorkerState, reason: str | None) -> None:
        worker.paused = reason
        self._reconsider(worker.node)

    def set_condition(self, worker: WorkerState, condition: Condition) -> None:
        worker.condition = condition
        self._reconsider(worker.node)

    def set_drains(self, node: NodeEntry, drains: Iterable[Drained]) -> None:
        node.drains = tuple(drains)
        self._reconsider(node)

    # Bookings

    def book(self, worker: WorkerState, booking: Booking, is_new: bool = False) -> None:
        """A new attempt uses up one of the worker's starts. One that it has already does not."""
        job, ahead = booking.job, worker.ahead
        worker.bookings[job.first] = booking
        worker.starts_left -= is_new
        worker.resources.free.take(booking.grant)
        if booking.gpus:
            self._tell_neighbours(worker, booking.grant, 1)
        if job.losses > 1:
            worker.resources.often_lost[booking] = job.losses
        ahead.last_width = booking.slots
        if booking.ahead and is_new:
            ahead.least_urgent = max(urgency := job.urgency, ahead.least_urgent or urgency)
        self.unsorted[worker] = None

    def unbook(self, worker: WorkerState, booking: Booking, is_unstarted: bool = False) -> None:
        del worker.bookings[booking.job.first]
        worker.starts_left += is_unstarted
        worker.resources.free.take(booking.grant, -1)
        if booking.gpus:
            self._tell_neighbours(worker, booking.grant, -1)
        worker.resources.often_lost.pop(booking, None)
        worker.ahead.recalled.discard(booking)
        if booking in self.loans:
            self.lend(worker, booking, ())
        self.unsorted[worker] = None

    def lend(self, worker: WorkerState, booking: Booking, awaits: tuple[Interval, ...]) -> None:
        """With no jobs to wait for, the booking has its slots back."""
        worker.resources.lent_slots += (bool(awaits) - (booking in self.loans)) * booking.slots
        if awaits:
            self.loans[booking] = Loan(worker, awaits)
        else:
            self.loans.pop(booking, None)

    # Sending ahead

    def observe(self, worker: WorkerState, run_time: float) -> None:
        """It is quick to notice that jobs have become long, and slower to trust that they are short."""
        worker.ahead.run_time = max(
            run_time, 0.8 * min(worker.ahead.run_time, 10 * run_time) + 0.2 * run_time
        )
        self.unsorted[worker] = None

    def stop_sending_ahead(self, worker: WorkerState) -> None:
        """That lasts until its next job has ended."""
        worker.ahead.run_time = math.inf
        self.unsorted[worker] = None

    def allow_sending_ahead(self, is_allowed: bool) -> None:
        if is_allowed != self._sends_ahead:
            self._sends_ahead = is_allowed
            self._limit_sending_ahead()

    def set_recalled(self, worker: WorkerState, booking: Booking, is_recalled: bool) -> None:
        (worker.ahead.recalled.add if is_recalled else worker.ahead.recalled.discard)(booking)

    def pop_less_urgent(self, worker: WorkerState, urgency: Urgency) -> list[Booking]:
        """The jobs that were sent ahead and are less urgent. The caller must recall them."""
        if worker.ahead.least_urgent is None or worker.ahead.least_urgent <= urgency:
            return []
        worker.ahead.least_urgent = urgency
        return [
            booking for booking in worker.bookings.values() if booking.ahead and booking.job.urgency > urgency
        ]

    # The indexes

    def _limit_sending_ahead(self) -> None:
        most = max(1, min(MOST_AHEAD, MOST_AHEAD_IN_ALL // max(1, self._slots))) * self._sends_ahead
        if most != self._most_ahead:
            self._most_ahead = most
            for worker in self.workers.values():
                worker.ahead.most = most
                self.unsorted[worker] = None

    def _tell_neighbours(self, worker: WorkerState, grant: Grant, times: int) -> None:
        if others := [other for other in self.neighbours(worker) if other is not worker]:
            shared = machine_wide(grant)
            for other in others:
                other.resources.free.take(shared, times)

    def _reconsider(self, node: NodeEntry) -> None:
        for worker in node.workers:
            before = worker.resources.sharers
            self._list_gpus(worker)
            for other in dict.fromkeys(before + worker.resources.sharers):
                self._list_gpus(other)
            self.unsorted[worker] = None
        self.has_widened = True
        if node.workers or node.row() is not None:
            self.nodes.setdefault(
                (node.name, node.host), node
            )  # It may have been without drains for a moment.
        elif self.nodes.get((node.name, node.host)) is node:
            del self.nodes[node.name, node.host]

    def _list_gpus(self, worker: WorkerState) -> None:
        resources, gpus = worker.resources, worker.condition.gpus
        shared = {gpu.id for gpu in gpus if is_shared(gpu.id)}
        others = (other for other in self.neighbours(worker) if other is not worker) if shared else ()
        resources.sharers = [
            other for other in others if any(gpu.id in shared for gpu in other.condition.gpus)
        ]
        busy = dict(worker.condition.busy)
        usable = (gpu.id for gpu in gpus if gpu.id not in busy and not worker.gpu_drains(gpu.id))
        resources.offered = worker.identity.inventory(gpus)
        resources.usable = resources.offered.only(GPUS, usable)
        resources.free.items = resources.usable.items

    def _sort(self) -> None:
        for worker in self.unsorted:
            ready = worker.ready
            _include(self.open_workers, worker, ready and worker.can_take_more)
            _include(self.overbooked_workers, worker, ready and worker.free_slots < 0)
        self.unsorted.clear()


def machine_wide(grant: Grant) -> Grant:
    """The items of a grant that are the same device to every worker of the machine."""
    shared: list[Need] = []
    for need in grant.needs:
        if items := tuple(filter(is_shared, need.items)):
            shared.append(replace(need, amount=len(items), items=items))
    return Grant(tuple(shared))


def _include(group: dict[WorkerState, None], worker: WorkerState, belongs: bool) -> None:
    if belongs:
        group[worker] = None
    else:
        group.pop(worker, None)
