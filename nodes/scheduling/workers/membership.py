"""Workers joining, leaving and being lost, and the leases that say when it is safe to call one lost."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable

from actorsched.nodes.protocol import VERSION, reasons
from actorsched.nodes.protocol.messages.work import (
    LONGEST_LEASE,
    PULSES_PER_LEASE,
    Attempt,
    Cancel,
    Check,
    Farewell,
    Gone,
    Heartbeat,
    Hello,
    Item,
    Lease,
    Retire,
    Welcome,
)
from actorsched.nodes.protocol.wording import plural
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.events import Disconnect, Log
from actorsched.nodes.scheduling.health.health import Health
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.records import Intent, Saved
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import Booking, Greeting, WorkerState

LEASE_SHARE = 0.1  # A lease is this share of the oldest job's age: with more work at risk, we wait longer.
WAIT_FOR_LOST = 3600.0  # A lost worker is listed, and its --once jobs wait for it, this long.
WAIT_FOR_SUCCESSOR = 600.0  # Jobs that only a dead worker could run wait so long for it to come back.
FEW_NEIGHBOURS = 16
QUIET_AFTER = 2.5  # A worker is quiet after so many heartbeat periods.


class Membership:
    def __init__(
        self,
        table: JobTable,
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
                grant, started = job.held_on(worker.identity.slots), saved.started.get(row.first)
                self._fleet.book(worker, Booking(job, grant, ahead=True, started=started))

    def on_hello(self, connection: Hashable, hello: Hello) -> None:
        journal = self._journal
        worker = self._fleet.workers.get(hello.worker.id)
        if connection in self._fleet.by_connection or (worker and hello.connection <= worker.greeting.number):
            journal.ready.append(Disconnect(connection))
            return
        if worker is None:
            worker = self._fleet.add(hello.worker)
            worker.liveness.began = self._journal.now
            journal.changes.workers[hello.worker.id] = worker.identity
            self._note("joined", worker, f"joined with {plural(hello.worker.slots, 'slot')}")
        else:
            self._log(worker, "is back")
        self._disconnect(worker)
        self._fleet.connect(worker, connection)
        self._table.queue.tell_apart_at(worker.resources.offered)
        self._expect_for(worker, min(hello.lease_left, LONGEST_LEASE))

        lease, replaced = self._renew_lease(worker, hello.heartbeat), self._reconcile(worker, hello)
        ends_at = math.inf if hello.time_left is None else journal.now + hello.time_left
        worker.greeting = Greeting(hello.connection, frozenset(hello.capabilities), ends_at, set(replaced))
        worker.liveness.lost_with.clear()
        welcome = Welcome(self._epoch, self._shortest_lease, lease, replaced)
        # The welcome has to wait if it would thaw a job that the store still has as queued.
        if worker.liveness.adopted_in > journal.committed:
            journal.send(connection, welcome)
        else:
            journal.send_now(connection, welcome)
        for booking in worker.bookings.values():
            if booking.job.intent is Intent.CANCEL:
                journal.send(connection, Cancel(booking.job.first, booking.job.attempt))
            elif booking.eviction is not None:
                self._attempts.evict(worker, booking, booking.eviction)
        if hello.protocol != VERSION:
            self._fleet.set_retiring(worker)
            versions = f"it speaks protocol version {hello.protocol} and the distributor {VERSION}"
            journal.send(connection, Retire(versions))
        elif worker.must_retire:
            journal.send(connection, Retire())
        self._fleet.set_starts_left(worker, math.inf if hello.starts_left is None else hello.starts_left)
        self._health.drains.on_hello(worker, hello.condition)
        self._ask_at_once(worker)

    def on_heartbeat(self, worker: WorkerState, heartbeat: Heartbeat) -> None:
        self._journal.send_now(worker.connection, self._renew_lease(worker, heartbeat))

    def on_trickle(self, worker: WorkerState) -> None:
        """Its heartbeats are behind something large on a slow link. Neither side is to give up."""
        now, liveness = self._journal.latest, worker.liveness
        if liveness.last_lease and now > liveness.last_heard + self._shortest_lease / PULSES_PER_LEASE:
            liveness.last_heard, liveness.lease_ends = (
                now,
                max(liveness.lease_ends, now + liveness.lease_seconds),
            )
            self._journal.send_now(worker.connection, liveness.last_lease)

    def let_go_if_done(self, worker: WorkerState) -> None:
        if worker.leaving and not worker.bookings:
            self._note("left", worker, f"left: {worker.leaving}")
            self._journal.send(worker.connection, Farewell())
            self._fleet.disconnect(worker)
            self._remove(worker)

    def on_closed(self, worker: WorkerState) -> None:
        self._fleet.disconnect(worker)
        self._log(worker, "lost its connection")
        self._ask_at_once(worker)

    def on_handover(self, worker_id: str, items: list[Item]) -> WorkerState | None:
        """Returns the worker, with those of the attempts booked again that nobody has replaced."""
        if (worker := self._fleet.workers.get(worker_id)) is not None:
            self._disconnect(worker)
            for attempt in dict.fromkeys((item.job, item.attempt) for item in items):
                self._is_its_own(worker, attempt)
            self._expect_for(worker, self._shortest_lease)  # More may follow. If not, the lease runs out.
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
            for job in worker.liveness.lost_with if has_rebooted else ():
                if job.finished is None:
                    self._table.forgive_loss(job)
            if not worker.is_lost or has_rebooted:
                self._fleet.expect_successor(worker, self._journal.now + WAIT_FOR_SUCCESSOR)
        self._remove(worker)

    def expire_leases(self, unbroken_since: float) -> None:
        """While our pulse stood still, workers that share the folder renewed their own leases."""
        now = self._journal.now
        # The pulse can be older than this scheduler, which knows nothing of the leases given before it.
        self._watching_since = min(self._watching_since, now)
        unbroken_since = max(unbroken_since, self._watching_since)
        for worker in list(self._fleet.workers.values()):
            liveness = worker.liveness
            if liveness.lost_at is not None:
                if now >= liveness.lost_at + WAIT_FOR_LOST:
                    self.on_gone(Gone(worker.identity.id, "did not come back within an hour"))
            elif now >= max(liveness.lease_ends, unbroken_since + liveness.lease_seconds):
                liveness.lost_at = now
                self._disconnect(worker)
                movable = [
                    booking
                    for booking in worker.bookings.values()
                    if not booking.job.options.once or booking.job.intent is Intent.CANCEL
                ]
                before = {booking.job: booking.job.losses for booking in movable}
                self._lose(worker, movable, "fell silent")
                liveness.lost_with += [job for job, losses in before.items() if job.losses > losses]
        self._fleet.forget_departed(now)

    def ask_neighbours(self) -> None:
        """A worker on the same machine can tell that a quiet one is dead, long before its lease ends."""
        for workers in self._fleet.by_machine.values():
            if len(workers) > 1:
                self._ask_among(workers)

    def _ask_at_once(self, worker: WorkerState) -> None:
        """More are left to the next pulse, or their reconnecting would cost the square of their number."""
        if len(neighbours := self._fleet.by_machine[worker.machine]) <= FEW_NEIGHBOURS:
            self._ask_among(neighbours)

    def _ask_among(self, workers: Collection[WorkerState]) -> None:
        since = self._journal.now - QUIET_AFTER * self._shortest_lease / PULSES_PER_LEASE
        quiet = [
            worker for worker in workers if worker.connection is None or worker.liveness.last_heard < since
        ]
        lively = [worker for worker in workers if worker.connection and worker.liveness.last_heard >= since]
        for worker in quiet if lively else ():
            self._journal.send(lively[-1].connection, Check(worker.identity.id, worker.identity.process))

    def _has_rebooted(self, worker: WorkerState) -> bool:
        """Whether a later worker shows that its machine has rebooted. That counts against no job."""
        boot = worker.identity.process.boot
        neighbours = self._fleet.by_machine[worker.machine]
        return any(
            other.connection is not None and other.identity.process.boot != boot for other in neighbours
        )

    def _reconcile(self, worker: WorkerState, hello: Hello) -> list[Attempt]:
        """Takes back what the worker does not hold, and returns what it holds that is no longer its own."""
        holds = set(hello.holds)
        for booking in list(worker.bookings.values()):
            if (booking.job.first, booking.job.attempt) not in holds:
                self._attempts.on_returned(worker, booking)
        return [attempt for attempt in dict.fromkeys(hello.holds) if not self._is_its_own(worker, attempt)]

    def _is_its_own(self, worker: WorkerState, attempt: Attempt) -> bool:
        """Books the attempt again if the worker was lost with it, and nobody has replaced it."""
        if self._attempts.booking(worker, *attempt):
            return True
        if is_adopted := self._attempts.adopt(worker, attempt):
            worker.liveness.adopted_in = self._journal.changes.number
        return is_adopted

    def _expect_for(self, worker: WorkerState, seconds: float) -> None:
        liveness = worker.liveness
        liveness.lost_at, liveness.lease_ends = None, max(liveness.lease_ends, self._journal.now + seconds)

    def _renew_lease(self, worker: WorkerState, heartbeat: Heartbeat) -> Lease:
        seconds = min(LONGEST_LEASE, max(self._shortest_lease, LEASE_SHARE * heartbeat.oldest_job_age))
        now = self._journal.latest  # While its hello waited, a worker could renew nothing.
        liveness = worker.liveness
        liveness.last_heard, liveness.lease_seconds, liveness.load = now, seconds, heartbeat.load
        liveness.lease_ends = max(liveness.lease_ends, now + seconds)
        if worker.condition.unready is not None and not worker.track_record.passed:
            liveness.began = now
        liveness.has_outcomes, liveness.last_lease = heartbeat.has_outcomes, Lease(heartbeat.sent_at, seconds)
        return liveness.last_lease

    def _lose(
        self, worker: WorkerState, bookings: list[Booking], what_happened: str, counts: bool = True
    ) -> None:
        if bookings or worker.liveness.lost_at in (None, self._journal.now):
            held = f"it held {plural(len(bookings), 'job')}"
            self._note("lost", worker, f"{what_happened}; {held}", reason=what_happened, jobs=len(bookings))
        for booking in bookings:
            self._attempts.lose(
                worker, booking, reasons.worker_lost(worker.identity.name, what_happened), counts
            )

    def _disconnect(self, worker: WorkerState) -> None:
        if worker.connection is not None:
            self._journal.ready.append(Disconnect(worker.connection))
            self._fleet.disconnect(worker)

    def _remove(self, worker: WorkerState) -> None:
        self._health.suspects.on_removed(worker)
        self._fleet.remove(worker)
        self._journal.changes.workers[worker.identity.id] = None

    def _note(self, kind: str, worker: WorkerState, text: str, **facts: object) -> None:
        who = worker.identity
        facts = {"worker": who.name, "host": who.process.host, "allocation": who.allocation, **facts}
        self._journal.note(kind, f"worker {who.name} {text}", **facts)

    def _log(self, worker: WorkerState, text: str) -> None:
        self._journal.ready.append(Log(f"worker {worker.identity.name} {text}"))
