"""The workers as the distributor sees them, and what each one holds."""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import chain

from msgspec.structs import replace

from actorsched.nodes.protocol import lifetime
from actorsched.nodes.protocol.messages.allocations import is_cut_short
from actorsched.nodes.protocol.messages.health import WHOLE, Gpu, is_shared, share_of_each
from actorsched.nodes.protocol.messages.work import (
    LONGEST_LEASE,
    Attempt,
    Condition,
    Ended,
    Identity,
    Lease,
    Load,
    Report,
)
from actorsched.nodes.protocol.specs import Interval, Options
from actorsched.nodes.scheduling.jobs.jobs import Job, Needs, Route, Urgency, group_size
from actorsched.nodes.scheduling.placement import gpus
from actorsched.nodes.scheduling.records import Drained, NodeRow

AHEAD_SECONDS = 0.2  # Of work for each slot: enough to cover a report, a commit and the answer.
MOST_AHEAD = 256  # For each slot.
MOST_AHEAD_IN_ALL = 16_000  # A heartbeat can wait behind the reports of all these, which take under a second.
LONGEST_AHEAD_JOB = 0.5  # Beside a longer job, the wait for the next one does not matter.
ANY_GPU = ""
MOST_DEPARTED = 100


class Choice(IntEnum):
    FIRST = 0  # It is a suspect, and is to get the jobs that have passed on the others so far.
    USUAL = 1
    LAST = 2  # Its last job has failed.


@dataclass(slots=True)
class Cut:
    """Of a stream of output, for lack of disk space: only its tail is kept after the first `head` bytes."""

    head: int
    dropped_before: int  # By earlier cuts.
    tail: bytes = b""
    end: int = 0
    is_over: bool = False

    @property
    def dropped(self) -> int:
        return self.dropped_before + max(0, self.end - len(self.tail) - self.head)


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
    route: Route | None = None  # That the job had.
    cuts: dict[int, Cut] | None = None  # By stream.
    has_begun_a_checkpoint: bool = False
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
    choice: Choice = Choice.USUAL  # Among workers that are equally busy.
    began: float = -math.inf  # To take jobs. Not known of one that we have inherited.
    has_outcomes: bool = False  # That are not acknowledged, by its last heartbeat.
    last_lease: Lease | None = None
    replaced: Collection[Attempt] = ()  # It held these when it connected, and they are not its own.
    capabilities: frozenset[str] = frozenset()
    condition: Condition = field(default_factory=Condition)
    gpus: list[Gpu] = field(default_factory=list)  # Those that may be used.
    gpu_use: dict[str, int] = field(default_factory=dict)  # Also by the other workers of its machine.
    gpu_sharers: list[Worker] = field(default_factory=list)  # Those that offer some of the same GPUs.
    ends_at: float = math.inf
    starts_left: float = math.inf
    # The last job that succeeded here and when: under None, and under its GPUs and ANY_GPU if it had some.
    passed: dict[str | None, tuple[Job, float]] = field(default_factory=dict)
    lost_at: float | None = None
    lost_with: list[Job] = field(default_factory=list)  # Those that its silence has counted against.
    last_heard: float = -math.inf
    lease_ends: float = -math.inf
    lease_seconds: float = LONGEST_LEASE  # Until we hear from it, it may have any lease from a predecessor.
    adopted_in: int = 0  # The last commit that gave it back an attempt.
    load: Load = field(default_factory=Load)
    bookings: dict[int, Booking] = field(default_factory=dict)  # By job, in the order sent.
    booked: int = 0  # Slots; more than it has when jobs are sent ahead.
    booked_memory: int = 0
    lent: int = 0  # Of the booked slots.
    often_lost: dict[Booking, int] = field(default_factory=dict)  # With the losses of its job, from 2 on.
    last_width: int = 1  # The slots of the job that was sent last.
    recalls: int = 0  # Not yet answered.
    most_ahead: int = MOST_AHEAD  # For each slot. 0 while nothing is sent ahead.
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
        return is_alike and self.free <= 0 and self.run_time <= LONGEST_AHEAD_JOB and self.most_ahead > 0

    def admits(self, needs: Needs) -> bool:
        """Whether it could run such a job once it is empty, GPUs apart."""
        if (route := needs.route) and (
            self.node.name in route.avoid or route.only not in (None, self.node.name)
        ):
            return False
        return needs.are_within(self.identity) and self.capabilities.issuperset(needs.capabilities)

    def could_run(self, needs: Needs) -> bool:
        """Once it is empty."""
        return self.admits(needs) and not (needs.gpus and not gpus.pick(needs.gpus, self.gpus, {}))

    def may_yet_run(self, job: Job, now: float = -math.inf, however_late: bool = False) -> bool:
        """Once it is empty, whatever the route. With `however_late`, also after a drain or an outage."""
        needs = replace(job.needs, route=None)
        if not self.has_time_for(job.options, now) or self.leaving or self.must_retire:
            return False
        has_told_all = self.connection_number >= 0  # An inherited worker has not shown its GPUs.
        if however_late or not has_told_all:
            return self.admits(needs) and (
                not has_told_all or gpus.pick(needs.gpus, self.condition.gpus, {}) is not None
            )
        return self.is_in_service and self.lost_at is None and self.could_run(needs)

    def has_room_in_group(self, needs: Needs) -> bool:
        """For a job that has been lost often. The smallest group of those that are here sets the size."""
        if not (needs.losses and self.often_lost):
            return True
        size = group_size(max(needs.losses, *self.often_lost.values()), self.identity.slots)
        return needs.slots + sum(it.slots for it in self.often_lost) <= size

    def gpu_drains(self, gpu: str) -> list[tuple[Node, Drained]]:
        """A GPU that is drained under one worker's name is so for all that offer it."""
        nodes = dict.fromkeys(it.node for it in (self, *(self.gpu_sharers if is_shared(gpu) else ())))
        return [(node, drain) for node in nodes for drain in node.drains if drain.gpu == gpu]

    def is_sick(self, gpus: Collection[str]) -> bool:
        """Whether its node or one of those GPUs is drained for a fault."""
        return any(it.is_fault and it.gpu is None for it in self.node.drains) or any(
            drain.is_fault for gpu in gpus for _, drain in self.gpu_drains(gpu)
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
        self._sends_ahead = True
        self.departed: dict[Worker, float] = {}  # Those that died, and until when a successor is expected.

    def add(self, identity: Identity) -> Worker:
        self._serial += 1
        self._slots += identity.slots
        worker = self.workers[identity.id] = Worker(identity, self._serial, self.node_of(identity))
        worker.node.workers[worker] = None
        neighbours = self.by_machine.setdefault(worker.machine, {})
        if other := next(
            (it for it in neighbours if it.identity.process.boot == identity.process.boot), None
        ):
            worker.gpu_use = {gpu: use for gpu, use in other.gpu_use.items() if is_shared(gpu)}
        neighbours[worker] = None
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
            before = worker.gpu_sharers
            self._list_gpus(worker)
            for other in dict.fromkeys(before + worker.gpu_sharers):
                self._list_gpus(other)
            self._stale[worker] = None
        self.has_widened = True
        if not node.workers and node.row() is None and self.nodes.get((node.name, node.host)) is node:
            del self.nodes[node.name, node.host]

    def could_place(
        self, job: Job, but: Collection[str] = (), now: float = -math.inf, however_late: bool = False
    ) -> bool:
        """Whether some worker of no name in `but` may yet run it."""
        workers = chain(self.workers.values(), self.departed if however_late else ())
        return any(it.node.name not in but and it.may_yet_run(job, now, however_late) for it in workers)

    def expect_successor(self, worker: Worker, until: float) -> None:
        self.departed[worker] = until
        if len(self.departed) > MOST_DEPARTED:
            del self.departed[next(iter(self.departed))]

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.identity.id], self.by_machine[worker.machine][worker]
        if not self.by_machine[worker.machine]:
            del self.by_machine[worker.machine]
        del worker.node.workers[worker]
        for other in worker.gpu_sharers:
            self._list_gpus(other)
        self._slots -= worker.identity.slots
        self.reconsider(worker.node)

    def book(self, worker: Worker, booking: Booking) -> None:
        worker.bookings[booking.job.first] = booking
        worker.booked += booking.slots
        worker.last_width = booking.slots
        worker.booked_memory += booking.memory
        for gpu in booking.gpus:
            self._use(worker, gpu, booking.gpu_share)
        if booking.job.losses > 1:
            worker.often_lost[booking] = booking.job.losses
        self._stale[worker] = None

    def unbook(self, worker: Worker, booking: Booking) -> None:
        del worker.bookings[booking.job.first]
        worker.booked -= booking.slots
        worker.booked_memory -= booking.memory
        for gpu in booking.gpus:
            self._use(worker, gpu, -booking.gpu_share)
        if worker.often_lost:
            worker.often_lost.pop(booking, None)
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

    def send_ahead(self, allowed: bool) -> None:
        if allowed != self._sends_ahead:
            self._sends_ahead = allowed
            self._stale.update(dict.fromkeys(self.workers.values()))

    def changed(self, worker: Worker) -> None:
        self._stale[worker] = None

    def open(self) -> dict[Worker, None]:
        """The workers that can be sent something."""
        self._refresh()
        return self._open.copy()

    def overbooked(self) -> list[Worker]:
        self._refresh()
        return list(self._overbooked)

    def _use(self, worker: Worker, gpu: str, share: int) -> None:
        for each in self._neighbours(worker) if is_shared(gpu) else (worker,):
            each.gpu_use[gpu] = each.gpu_use.get(gpu, 0) + share

    def _neighbours(self, worker: Worker) -> list[Worker]:
        """With itself. A worker from before a reboot holds nothing any more."""
        boot = worker.identity.process.boot
        return [it for it in self.by_machine.get(worker.machine, ()) if it.identity.process.boot == boot]

    def _list_gpus(self, worker: Worker) -> None:
        offered = {gpu.id for gpu in worker.condition.gpus if is_shared(gpu.id)}
        others = (it for it in self._neighbours(worker) if it is not worker) if offered else ()
        worker.gpu_sharers = [it for it in others if any(gpu.id in offered for gpu in it.condition.gpus)]
        busy = dict(worker.condition.busy)
        worker.gpus = [
            it for it in worker.condition.gpus if it.id not in busy and not worker.gpu_drains(it.id)
        ]

    def _refresh(self) -> None:
        for worker in self._stale:
            worker.most_ahead = (
                max(1, min(MOST_AHEAD, MOST_AHEAD_IN_ALL // max(1, self._slots))) * self._sends_ahead
            )
            for group, belongs in (self._open, worker.room_ahead > 0), (self._overbooked, worker.free < 0):
                if belongs and worker.ready:
                    group[worker] = None
                else:
                    group.pop(worker, None)
        self._stale.clear()
