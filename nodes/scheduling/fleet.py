"""The workers as the distributor sees them, and what each one holds."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field

from actorsched.nodes.protocol.work import LONGEST_LEASE, Identity, Load, Report
from actorsched.nodes.scheduling.jobs import Job, Urgency

AHEAD_SECONDS = 0.2  # Of work for each slot: enough to cover a report, a commit and the answer.
MOST_AHEAD = 256  # For each slot.
LONGEST_AHEAD_JOB = 0.5  # Beside a longer job, the wait for the next one does not matter.


@dataclass(slots=True, eq=False)
class Booking:
    job: Job
    slots: int
    ends_by: float = math.inf
    ahead: bool = False  # It was sent before there was a slot for it.
    recalled: bool = False
    started: float | None = None  # Unix time.
    memory: int = field(init=False)

    def __post_init__(self) -> None:
        self.memory = self.job.options.memory or 0


@dataclass(slots=True, eq=False)
class Worker:
    identity: Identity
    serial: int
    connection: Hashable | None = None
    connection_number: int = -1
    leaving: bool = False
    lost_at: float | None = None
    last_heard: float = -math.inf
    lease_ends: float = -math.inf
    lease_seconds: float = LONGEST_LEASE  # Until we hear from it, it may have any lease from a predecessor.
    adopted_in: int = 0  # The last commit that gave it back an attempt.
    load: Load = field(default_factory=Load)
    bookings: dict[int, Booking] = field(default_factory=dict)  # By job, in the order sent.
    booked: int = 0  # Slots; more than it has when jobs are sent ahead.
    booked_memory: int = 0
    recalls: int = 0  # Not yet answered.
    run_time: float = math.inf  # Of its recent jobs.
    least_urgent_ahead: Urgency | None = None
    environments: set[bytes] = field(default_factory=set)  # Those sent on this connection.
    unsaved: list[Report] = field(default_factory=list)  # Waiting for room on the disk.

    @property
    def machine(self) -> tuple[str, str]:
        return self.identity.process.host, self.identity.process.machine

    @property
    def free(self) -> int:
        return self.identity.slots - self.booked

    @property
    def free_memory(self) -> int:
        return self.identity.memory - self.booked_memory

    @property
    def ready(self) -> bool:
        return self.connection is not None and not self.leaving

    @property
    def room_ahead(self) -> int:
        if self.run_time > LONGEST_AHEAD_JOB:
            return self.free
        per_slot = min(MOST_AHEAD, math.ceil(AHEAD_SECONDS / max(self.run_time, 1e-6)))
        return self.free + per_slot * self.identity.slots

    def observe(self, run_time: float) -> None:
        # Quick to notice that jobs have become long, and slower to trust that they are short.
        self.run_time = max(run_time, 0.8 * min(self.run_time, 10 * run_time) + 0.2 * run_time)


class Fleet:
    def __init__(self) -> None:
        self.workers: dict[str, Worker] = {}
        self.by_connection: dict[Hashable, Worker] = {}
        self.by_machine: dict[tuple[str, str], dict[Worker, None]] = {}
        self._open: dict[Worker, None] = {}
        self._overbooked: dict[Worker, None] = {}
        self._stale: dict[Worker, None] = {}
        self._serial = 0

    def add(self, identity: Identity) -> Worker:
        self._serial += 1
        worker = self.workers[identity.id] = Worker(identity, self._serial)
        self.by_machine.setdefault(worker.machine, {})[worker] = None
        return worker

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.identity.id], self.by_machine[worker.machine][worker]
        if not self.by_machine[worker.machine]:
            del self.by_machine[worker.machine]

    def book(self, worker: Worker, booking: Booking) -> None:
        worker.bookings[booking.job.first] = booking
        worker.booked += booking.slots
        worker.booked_memory += booking.memory
        self._stale[worker] = None

    def unbook(self, worker: Worker, booking: Booking) -> None:
        del worker.bookings[booking.job.first]
        worker.booked -= booking.slots
        worker.booked_memory -= booking.memory
        worker.recalls -= booking.recalled
        self._stale[worker] = None

    def changed(self, worker: Worker) -> None:
        self._stale[worker] = None

    def open(self) -> dict[Worker, None]:
        """The workers that can be sent something."""
        self._refresh()
        return self._open.copy()

    def overbooked(self) -> list[Worker]:
        self._refresh()
        return list(self._overbooked)

    def _refresh(self) -> None:
        for worker in self._stale:
            for group, belongs in (self._open, worker.room_ahead > 0), (self._overbooked, worker.free < 0):
                if belongs and worker.ready:
                    group[worker] = None
                else:
                    group.pop(worker, None)
        self._stale.clear()
