"""Workers joining, leaving and being lost, and the leases that say when it is safe to call one lost."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable

from actorsched.nodes.protocol import VERSION
from actorsched.nodes.protocol.messages.work import (
    LONGEST_LEASE,
    PULSES_PER_LEASE,
    Cancel,
    Check,
    Farewell,
    Gone,
    Heartbeat,
    Hello,
    Item,
    Lease,
    Leaving,
    Retire,
    Welcome,
)
from actorsched.nodes.protocol.wording import plural
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.events import Disconnect, Log
from actorsched.nodes.scheduling.health.health import Health
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.records import Intent, Saved
from actorsched.nodes.scheduling.workers.fleet import Booking, Fleet, Worker

LEASE_SHARE = 0.1  # Of the age of the worker's oldest job: the more work at risk, the longer we wait.
WAIT_FOR_LOST = 3600.0  # A lost worker is listed, and its --once jobs wait for it, this long.
WAIT_FOR_SUCCESSOR = 600.0  # Jobs that only a dead worker could run wait so long for it to come back.
FEW_NEIGHBOURS = 16
QUIET_AFTER = 2.5  # Heartbeat periods.


class Membership:
    def __init__(
        self,
        table: Table,
        fleet: Fleet,
        attempts: Attempts,
        health: Health,
        journal: Journal,
        epoch: int,
        lease: float,
    ) -> None:
        self._table, self._fleet, self._attempts, self._journal = table, fleet, attempts, journal
        self._health, self._epoch, self._shortest_lease = health, epoch, lease
        self._watching_since = math.inf

    def restore(self, saved: Saved) -> None:
        for identity in saved.workers:
            self._fleet.add(identity)
        for row in saved.jobs:
            if row.state in WITH_A_WORKER:
                job = self._table.find(row.first)
                assert job is not None and row.worker is not None
                worker = self._fleet.workers[row.worker]
                slots, started = job.slots_on(worker.identity.slots), saved.started.get(row.first)
                self._fleet.book(worker, Booking(job, slots, ahead=True, gpus=job.gpu_ids, started=started))

    def on_hello(self, connection: Hashable, hello: Hello) -> None:
        journal = self._journal
        worker = self._fleet.workers.get(hello.worker.id)
        if connection in self._fleet.by_connection or (
            worker and hello.connection <= worker.connection_number
        ):
            journal.ready.append(Disconnect(connection))
            return
        if worker is None:
            worker = self._fleet.add(hello.worker)
            worker.began = self._journal.now
            journal.changes.workers[hello.worker.id] = worker.identity
            self._note("joined", worker, f"joined with {plural(hello.worker.slots, 'slot')}")
        else:
            self._log(worker, "is back")
        self._disconnect(worker)
        worker.connection, worker.connection_number, worker.lost_at = connection, hello.connection, None
        worker.lease_ends = max(worker.lease_ends, journal.now + min(hello.lease_left, LONGEST_LEASE))
        self._fleet.by_connection[connection] = worker
        worker.node.boot = worker.identity.process.boot
        self._table.queue.tell_apart_at(worker.identity.memory)

        lease = self._grant(worker, hello.heartbeat)
        welcome = Welcome(self._epoch, self._shortest_lease, lease, self._reconcile(worker, hello))
        worker.replaced, worker.capabilities = set(welcome.replaced), frozenset(hello.capabilities)
        worker.lost_with.clear()
        if worker.adopted_in > journal.committed:  # It will thaw a job that the store still has as queued.
            journal.send(connection, welcome)
        else:
            journal.send_now(connection, welcome)
        for booking in worker.bookings.values():
            if booking.job.intent is Intent.CANCEL:
                journal.send(connection, Cancel(booking.job.first, booking.job.attempt))
            elif booking.eviction is not None:
                self._attempts.evict(worker, booking, booking.eviction)
        if hello.protocol != VERSION:
            worker.must_retire = True
            versions = f"it speaks protocol version {hello.protocol} and the distributor {VERSION}"
            journal.send(connection, Retire(versions))
        elif worker.must_retire:
            journal.send(connection, Retire())
        worker.ends_at = math.inf if hello.time_left is None else journal.now + hello.time_left
        worker.starts_left = math.inf if hello.starts_left is None else hello.starts_left
        self._health.drains.on_hello(worker, hello.condition)
        self._ask_at_once(worker)

    def on_heartbeat(self, worker: Worker, heartbeat: Heartbeat) -> None:
        self._journal.send_now(worker.connection, self._grant(worker, heartbeat))

    def on_trickle(self, worker: Worker) -> None:
        """Its heartbeats are behind something large on a slow link. Neither side is to give up."""
        now = self._journal.latest
        if worker.last_lease and now > worker.last_heard + self._shortest_lease / PULSES_PER_LEASE:
            worker.last_heard, worker.lease_ends = now, max(worker.lease_ends, now + worker.lease_seconds)
            self._journal.send_now(worker.connection, worker.last_lease)

    def on_leaving(self, worker: Worker, reason: str) -> None:
        worker.leaving = reason
        self._fleet.changed(worker)

    def let_go_if_done(self, worker: Worker) -> None:
        if worker.leaving and not worker.bookings and not worker.unsaved:
            self._note(
                "left", worker, "left" if worker.leaving == Leaving().reason else f"left: {worker.leaving}"
            )
            self._journal.send(worker.connection, Farewell())
            self._forget_connection(worker)
            self._remove(worker)

    def on_closed(self, worker: Worker) -> None:
        self._forget_connection(worker)
        self._log(worker, "lost its connection")
        self._ask_at_once(worker)

    def on_handover(self, worker_id: str, items: list[Item]) -> Worker | None:
        """Returns the worker, with those of the attempts booked again that nobody has replaced."""
        if (worker := self._fleet.workers.get(worker_id)) is not None:
            self._disconnect(worker)
            for attempt in dict.fromkeys((it.job, it.attempt) for it in items):
                if not self._attempts.booking(worker, *attempt):
                    self._attempts.adopt(worker, attempt)
            # More may follow. If nothing does, the lease runs out as usual.
            worker.lost_at = None
            worker.lease_ends = max(worker.lease_ends, self._journal.now + self._shortest_lease)
        return worker

    def on_gone(self, gone: Gone) -> None:
        if (worker := self._fleet.workers.get(gone.worker)) is None:
            return
        self._disconnect(worker)
        if gone.has_reported_all:
            for booking in list(worker.bookings.values()):
                self._attempts.on_returned(worker, booking)
            self._note("left", worker, f"left: {gone.reason}")
        else:
            has_rebooted = self._has_rebooted(worker)
            self._lose(worker, list(worker.bookings.values()), gone.reason, counts=not has_rebooted)
            for job in worker.lost_with if has_rebooted else ():
                if job.finished is None:
                    self._table.forgive_loss(job)
            if worker.lost_at is None or has_rebooted:
                self._fleet.expect_successor(worker, self._journal.now + WAIT_FOR_SUCCESSOR)
        self._remove(worker)

    def expire_leases(self, unbroken_since: float) -> None:
        """While our pulse stood still, workers that share the folder renewed their own leases."""
        now = self._journal.now
        # The pulse can be older than this scheduler, which knows nothing of the leases given before it.
        self._watching_since = min(self._watching_since, now)
        unbroken_since = max(unbroken_since, self._watching_since)
        for worker in list(self._fleet.workers.values()):
            if worker.lost_at is not None:
                if now >= worker.lost_at + WAIT_FOR_LOST:
                    self.on_gone(Gone(worker.identity.id, "did not come back within an hour"))
            elif now >= max(worker.lease_ends, unbroken_since + worker.lease_seconds):
                worker.lost_at = now
                self._disconnect(worker)
                movable = [
                    booking
                    for booking in worker.bookings.values()
                    if not booking.job.options.once or booking.job.intent is Intent.CANCEL
                ]
                before = {booking.job: booking.job.losses for booking in movable}
                self._lose(worker, movable, "fell silent")
                worker.lost_with += [job for job, losses in before.items() if job.losses > losses]
        if departed := self._fleet.departed:
            self._fleet.departed = {worker: until for worker, until in departed.items() if until > now}

    def ask_neighbours(self) -> None:
        """A worker on the same machine can tell that a quiet one is dead, long before its lease ends."""
        for workers in self._fleet.by_machine.values():
            if len(workers) > 1:
                self._ask_among(workers)

    def _ask_at_once(self, worker: Worker) -> None:
        """More are left to the next pulse, or their reconnecting would cost the square of their number."""
        if len(neighbours := self._fleet.by_machine[worker.machine]) <= FEW_NEIGHBOURS:
            self._ask_among(neighbours)

    def _ask_among(self, workers: Collection[Worker]) -> None:
        since = self._journal.now - QUIET_AFTER * self._shortest_lease / PULSES_PER_LEASE
        quiet = [worker for worker in workers if worker.connection is None or worker.last_heard < since]
        lively = [worker for worker in workers if worker.connection and worker.last_heard >= since]
        for worker in quiet if lively else ():
            self._journal.send(lively[-1].connection, Check(worker.identity.id, worker.identity.process))

    def _has_rebooted(self, worker: Worker) -> bool:
        """Its machine has, as a later worker there shows. That counts against no job."""
        boot = worker.identity.process.boot
        neighbours = self._fleet.by_machine[worker.machine]
        return any(it.connection is not None and it.identity.process.boot != boot for it in neighbours)

    def _reconcile(self, worker: Worker, hello: Hello) -> list[tuple[int, int]]:
        """Takes back what the worker does not hold, and returns what it holds that is no longer its own."""
        holds = set(hello.holds)
        for booking in list(worker.bookings.values()):
            if (booking.job.first, booking.job.attempt) not in holds:
                self._attempts.on_returned(worker, booking)
        return [
            attempt
            for attempt in dict.fromkeys(hello.holds)
            if not self._attempts.booking(worker, *attempt) and not self._attempts.adopt(worker, attempt)
        ]

    def _grant(self, worker: Worker, heartbeat: Heartbeat) -> Lease:
        seconds = min(LONGEST_LEASE, max(self._shortest_lease, LEASE_SHARE * heartbeat.oldest_job_age))
        now = self._journal.latest  # While its hello waited, a worker could renew nothing.
        worker.last_heard, worker.lease_seconds, worker.load = now, seconds, heartbeat.load
        worker.lease_ends = max(worker.lease_ends, now + seconds)
        if worker.condition.unready is not None and not worker.passed:
            worker.began = now
        worker.has_outcomes, worker.last_lease = heartbeat.has_outcomes, Lease(heartbeat.sent_at, seconds)
        return worker.last_lease

    def _lose(self, worker: Worker, bookings: list[Booking], what_happened: str, counts: bool = True) -> None:
        if bookings or worker.lost_at in (None, self._journal.now):
            held = f"it held {plural(len(bookings), 'job')}"
            self._note("lost", worker, f"{what_happened}; {held}", reason=what_happened, jobs=len(bookings))
        for booking in bookings:
            self._attempts.lose(worker, booking, f"worker {worker.identity.name} {what_happened}", counts)

    def _disconnect(self, worker: Worker) -> None:
        if worker.connection is not None:
            self._journal.ready.append(Disconnect(worker.connection))
            self._forget_connection(worker)

    def _forget_connection(self, worker: Worker) -> None:
        del self._fleet.by_connection[worker.connection]
        worker.connection = None
        worker.environments.clear()
        worker.unsaved.clear()
        self._fleet.changed(worker)

    def _remove(self, worker: Worker) -> None:
        self._health.suspects.on_removed(worker)
        self._fleet.remove(worker)
        self._journal.changes.workers[worker.identity.id] = None

    def _note(self, kind: str, worker: Worker, text: str, **facts: object) -> None:
        who = worker.identity
        facts = {"worker": who.name, "host": who.process.host, "allocation": who.allocation, **facts}
        self._journal.note(kind, f"worker {who.name} {text}", **facts)

    def _log(self, worker: Worker, text: str) -> None:
        self._journal.ready.append(Log(f"worker {worker.identity.name} {text}"))
