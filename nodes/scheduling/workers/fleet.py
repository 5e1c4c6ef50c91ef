"""The workers as the distributor sees them, and what each one holds."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field

from msgspec.structs import replace

from actorsched.nodes.protocol import lifetime
from actorsched.nodes.protocol.messages.allocations import is_cut_short
from actorsched.nodes.protocol.messages.health import WHOLE, Gpu, share_of_each
from actorsched.nodes.protocol.messages.work import LONGEST_LEASE, Condition, Ended, Identity, Load, Report
from actorsched.nodes.protocol.specs import Interval, Options
from actorsched.nodes.scheduling.jobs.jobs import Job, Needs, Urgency
from actorsched.nodes.scheduling.placement import gpus
from actorsched.nodes.scheduling.records import Drained, NodeRow

AHEAD_SECONDS = 0.2  # Of work for each slot: enough to cover a report, a commit and the answer.
MOST_AHEAD = 256  # For each slot.
MOST_AHEAD_IN_ALL = 16_000  # A heartbeat can wait behind the reports of all these, which take under a second.
LONGEST_AHEAD_JOB = 0.5  # Beside a longer job, the wait for the next one does not matter.
ANY_GPU = ""


@dataclass(slots=True, eq=False)
class Booking:
    job: Job
    slots: int
    ends_by: float = math.inf
    ahead: bool = False  # It was sent before there was a slot for it.
    gpus: tuple[str, ...] = ()
    since: float = math.inf  # It was sent, and later, it started.
    recalled: bool = False
    eviction: str | None = None  # Why one has been asked for.
    started: float | None = None  # Unix time.
    success: Ended | None = None  # While its epilog runs.
    awaits: tuple[Interval, ...] = ()  # It lends its slots to these jobs.
    memory: int = field(init=False)
    gpu_share: int = field(init=False)  # Of each.

    def __post_init__(self) -> None:
        self.memory = self.job.options.memory or 0
        self.gpu_share = (share_of_each(self.job.options.gpus) or WHOLE) if self.gpus else 0


@dataclass(slots=True, eq=False)
class Node:
    """A name on a host. Its drains hold for each worker that goes by it."""

    name: str
    host: str
    drains: list[Drained] = field(default_factory=list)
    repairs: int = 0
    repaired_at: float = 0.0
    boot: str = ""
    workers: dict[Worker, None] = field(default_factory=dict)
    is_drained: bool = False  # As a whole.

    def is_sick(self, gpus: Collection[str]) -> bool:
        return any(it.is_fault and (it.gpu is None or it.gpu in gpus) for it in self.drains)

    def gpu_index(self, gpu: str) -> str:
        return next((it.index for each in self.workers for it in each.condition.gpus if it.id == gpu), gpu)

    def describe(self, gpus: Collection[str] = ()) -> str:
        indices = ",".join(map(self.gpu_index, gpus))
        return f"GPU {indices} of worker {self.name}" if gpus else f"worker {self.name}"

    def row(self) -> NodeRow | None:
        drains = tuple(replace(it) for it in self.drains)  # Copies, since another thread saves them.
        is_plain = not (drains or self.repairs)
        return None if is_plain else NodeRow(self.name, self.host, drains, self.repairs, self.repaired_at)


@dataclass(slots=True, eq=False)
class Worker:
    identity: Identity
    serial: int
    node: Node
    connection: Hashable | None = None
    connection_number: int = -1
    leaving: str | None = None  # Why.
    must_retire: bool = False  # It has been told to, and will say that it is leaving.
    paused: str | None = None
    condition: Condition = field(default_factory=Condition)
    gpus: list[Gpu] = field(default_factory=list)  # Those that may be used.
    gpu_use: dict[str, int] = field(default_factory=dict)
    ends_at: float = math.inf
    starts_left: float = math.inf
    # The last job that succeeded here and when: under None, and under its GPUs and ANY_GPU if it had some.
    passed: dict[str | None, tuple[Job, float]] = field(default_factory=dict)
    lost_at: float | None = None
    last_heard: float = -math.inf
    lease_ends: float = -math.inf
    lease_seconds: float = LONGEST_LEASE  # Until we hear from it, it may have any lease from a predecessor.
    adopted_in: int = 0  # The last commit that gave it back an attempt.
    load: Load = field(default_factory=Load)
    bookings: dict[int, Booking] = field(default_factory=dict)  # By job, in the order sent.
    booked: int = 0  # Slots; more than it has when jobs are sent ahead.
    booked_memory: int = 0
    lent: int = 0  # Of the booked slots.
    last_width: int = 1  # The slots of the job that was sent last.
    recalls: int = 0  # Not yet answered.
    most_ahead: int = MOST_AHEAD  # For each slot.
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
    def is_present(self) -> bool:
        return self.connection is not None and not self.leaving

    @property
    def is_in_service(self) -> bool:
        return not (self.leaving or self.must_retire or self.paused or self.node.is_drained)

    @property
    def ready(self) -> bool:
        return self.connection is not None and self.is_in_service and self.condition.unready is None

    @property
    def room_ahead(self) -> float:
        if self.run_time > LONGEST_AHEAD_JOB:
            return min(self.free, self.starts_left)
        per_slot = min(self.most_ahead, math.ceil(AHEAD_SECONDS / max(self.run_time, 1e-6)))
        return min(self.free + per_slot * self.identity.slots, self.starts_left)

    def could_queue(self, slots: int) -> bool:
        """Whether a job may be sent ahead. Only behind its like: each change of width leaves slots idle."""
        is_alike = slots == self.last_width and self.identity.slots % slots == 0
        return is_alike and self.free <= 0 and self.run_time <= LONGEST_AHEAD_JOB

    def could_run(self, needs: Needs) -> bool:
        """Once it is empty."""
        if (route := needs.route) and (
            self.node.name in route.avoid or route.only not in (None, self.node.name)
        ):
            return False
        return needs.are_within(self.identity) and not (
            needs.gpus and not gpus.pick(needs.gpus, self.gpus, {})
        )

    def has_time_for(self, options: Options, now: float) -> bool:
        if (limit := self.identity.time_limit) is None:
            return True
        if options.time is None and is_cut_short(self.identity.launch):
            return False
        return now + lifetime.needed(options, limit) <= self.ends_at

    def has_room_now(self, job: Job, now: float) -> bool:
        """GPUs apart."""
        return (
            self.free >= job.slots_on(self.identity.slots)
            and (job.options.memory or 0) <= max(0, self.free_memory)
            and self.has_time_for(job.options, now)
        )

    def observe(self, run_time: float) -> None:
        # Quick to notice that jobs have become long, and slower to trust that they are short.
        self.run_time = max(run_time, 0.8 * min(self.run_time, 10 * run_time) + 0.2 * run_time)


class Fleet:
    def __init__(self, nodes: Iterable[NodeRow]) -> None:
        self.workers: dict[str, Worker] = {}
        self.nodes = {
            (it.name, it.host): Node(
                it.name, it.host, [replace(d) for d in it.drains], it.repairs, it.repaired_at
            )
            for it in nodes
        }
        self.has_widened = False  # Jobs that fitted nowhere may fit now.
        self.by_connection: dict[Hashable, Worker] = {}
        self.by_machine: dict[tuple[str, str], dict[Worker, None]] = {}
        self.lenders: dict[Booking, Worker] = {}
        self._open: dict[Worker, None] = {}
        self._overbooked: dict[Worker, None] = {}
        self._stale: dict[Worker, None] = {}
        self._serial = self._slots = 0

    def add(self, identity: Identity) -> Worker:
        self._serial += 1
        self._slots += identity.slots
        worker = self.workers[identity.id] = Worker(identity, self._serial, self.node_of(identity))
        worker.node.workers[worker] = None
        self.by_machine.setdefault(worker.machine, {})[worker] = None
        self.reconsider(worker.node)
        return worker

    def node_of(self, identity: Identity) -> Node:
        key = identity.name, identity.process.host
        node = self.nodes.get(key) or self.nodes.setdefault(key, Node(*key))
        node.boot = node.boot or identity.process.boot
        return node

    def reconsider(self, node: Node) -> None:
        """Its drains have changed, or the condition of one of its workers."""
        node.is_drained = any(it.gpu is None for it in node.drains)
        for worker in node.workers:
            out = {*(it.gpu for it in node.drains), *(gpu for gpu, _ in worker.condition.busy)}
            worker.gpus = [gpu for gpu in worker.condition.gpus if gpu.id not in out]
            self._stale[worker] = None
        self.has_widened = True
        if not node.workers and node.row() is None and self.nodes.get((node.name, node.host)) is node:
            del self.nodes[node.name, node.host]

    def could_place(self, job: Job, but: Collection[str] = (), now: float = -math.inf) -> bool:
        """Whether some worker in service, and of no name in `but`, could run it once it is empty."""
        needs = replace(job.needs, route=None)
        return any(
            it.is_in_service
            and it.lost_at is None
            and it.node.name not in but
            and it.could_run(needs)
            and it.has_time_for(job.options, now)
            for it in self.workers.values()
        )

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.identity.id], self.by_machine[worker.machine][worker]
        if not self.by_machine[worker.machine]:
            del self.by_machine[worker.machine]
        del worker.node.workers[worker]
        self._slots -= worker.identity.slots
        self.reconsider(worker.node)

    def book(self, worker: Worker, booking: Booking) -> None:
        worker.bookings[booking.job.first] = booking
        worker.booked += booking.slots
        worker.last_width = booking.slots
        worker.booked_memory += booking.memory
        for gpu in booking.gpus:
            worker.gpu_use[gpu] = worker.gpu_use.get(gpu, 0) + booking.gpu_share
        self._stale[worker] = None

    def unbook(self, worker: Worker, booking: Booking) -> None:
        del worker.bookings[booking.job.first]
        worker.booked -= booking.slots
        worker.booked_memory -= booking.memory
        for gpu in booking.gpus:
            worker.gpu_use[gpu] -= booking.gpu_share
        worker.recalls -= booking.recalled
        if booking.awaits:
            self.lend(worker, booking, ())
        self._stale[worker] = None

    def lend(self, worker: Worker, booking: Booking, awaits: tuple[Interval, ...]) -> None:
        worker.lent += (bool(awaits) - bool(booking.awaits)) * booking.slots
        booking.awaits = awaits
        if awaits:
            self.lenders[booking] = worker
        else:
            self.lenders.pop(booking, None)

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
            worker.most_ahead = max(1, min(MOST_AHEAD, MOST_AHEAD_IN_ALL // max(1, self._slots)))
            for group, belongs in (self._open, worker.room_ahead > 0), (self._overbooked, worker.free < 0):
                if belongs and worker.ready:
                    group[worker] = None
                else:
                    group.pop(worker, None)
        self._stale.clear()
