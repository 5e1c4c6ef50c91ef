"""What the scheduler knows of one worker, and the questions that it can answer from that.

Anyone may read these records. Each has one owner, which its docstring names, and only that assigns to it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from actorsched.nodes.protocol import lifetime
from actorsched.nodes.protocol.messages.allocations import is_cut_short
from actorsched.nodes.protocol.messages.health import is_shared
from actorsched.nodes.protocol.messages.work import (
    LONGEST_LEASE,
    Attempt,
    Condition,
    Ended,
    Identity,
    Lease,
    Load,
)
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.resources import GPUS, SLOTS, Grant, Inventory, Shortfall, fit
from actorsched.nodes.protocol.specs import Options
from actorsched.nodes.scheduling.jobs.jobs import LiveJob, Requirements, Route, Urgency, group_size
from actorsched.nodes.scheduling.records import Drained, NodeRow

AHEAD_SECONDS = 0.2  # So much work for each slot covers a report, a commit and the answer.
LONGEST_AHEAD_JOB = 0.5  # Beside a longer job, the wait for the next one does not matter.
ANY_GPU = ""


class Booking(Struct, eq=False):
    """An attempt that a worker holds. `attempts.py` owns it."""

    job: LiveJob
    grant: Grant
    ends_by: float = math.inf
    ahead: bool = False  # It was sent before there was a slot for it.
    since: float = math.inf  # It was sent then, and once it runs, it started then.
    route: Route | None = None  # The job had this when it was sent.
    started: float | None = None  # This is Unix time.
    eviction: JobReason | None = None  # An eviction has been asked for, with this reason.
    success: Ended | None = None  # It has succeeded, and only its epilog still runs.
    has_begun_a_checkpoint: bool = False
    slots: int = 0  # These two are read off the grant.
    gpus: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.slots, self.gpus = self.grant.amount(SLOTS), self.grant.items(GPUS)


@dataclass(slots=True, eq=False)
class NodeEntry:
    """A name on a host. Its drains hold for each worker that goes by it.

    `fleet.py` owns it, but for the count and the time of its repairs, which `health/drains.py` keeps.
    """

    name: str
    host: str
    drains: tuple[Drained, ...] = ()
    repairs: int = 0
    repaired_at: float = 0.0
    boot: str = ""
    workers: dict[WorkerState, None] = field(default_factory=dict)

    @property
    def is_drained(self) -> bool:
        """Whether the whole node is, and not only some of its GPUs."""
        return bool(self.drains) and any(drain.gpu is None for drain in self.drains)

    def gpu_index(self, gpu_id: str) -> str:
        gpus = (gpu for worker in self.workers for gpu in worker.condition.gpus)
        return next((gpu.index for gpu in gpus if gpu.id == gpu_id), gpu_id)

    def describe(self, gpus: Collection[str] = ()) -> str:
        indices = ",".join(map(self.gpu_index, gpus))
        return f"GPU {indices} of worker {self.name}" if gpus else f"worker {self.name}"

    def row(self) -> NodeRow | None:
        drains = tuple(replace(drain) for drain in self.drains)  # Another thread saves them.
        is_plain = not (drains or self.repairs)
        return None if is_plain else NodeRow(self.name, self.host, drains, self.repairs, self.repaired_at)


@dataclass(slots=True, frozen=True)
class Greeting:
    """What holds for one connection of a worker. `membership.py` makes a new one for each `Hello`."""

    number: int = -1  # The worker counts its connections. One from the store has had none with us.
    capabilities: frozenset[str] = frozenset()
    ends_at: float = math.inf
    replaced: Collection[Attempt] = ()  # It held these when it connected, and they are not its own.
    environments: set[bytes] = field(default_factory=set)  # `attempts.py` adds those that it has sent.


@dataclass(slots=True)
class Liveness:
    """A worker's lease, and what its last heartbeat said. `membership.py` owns it."""

    last_heard: float = -math.inf
    last_lease: Lease | None = None
    lease_ends: float = -math.inf
    lease_seconds: float = LONGEST_LEASE  # Until we hear from it, it may have any lease from a predecessor.
    lost_at: float | None = None
    lost_with: list[LiveJob] = field(default_factory=list)  # Its silence has counted against these.
    adopted_in: int = 0  # That commit was the last to give it back an attempt.
    began: float = -math.inf  # It began to take jobs then. That is not known of one from the store.
    has_outcomes: bool = False  # Some of them are not acknowledged.
    load: Load = field(default_factory=Load)


@dataclass(slots=True)
class WorkerResources:
    """What a worker has, and what its bookings leave of that. `fleet.py` owns it."""

    offered: Inventory
    usable: Inventory  # This leaves out the GPUs that are drained or busy.
    free: Inventory  # Slots go below 0 when jobs are sent ahead. A GPU counts the jobs of its whole machine.
    sharers: list[WorkerState] = field(default_factory=list)  # They offer some of the same GPUs.
    lent_slots: int = 0  # They are booked, by jobs that wait for other jobs.
    often_lost: dict[Booking, int] = field(default_factory=dict)  # It has the losses of jobs, from 2 on.


@dataclass(slots=True)
class SendingAhead:
    """What decides how many jobs a worker is sent beyond its free slots. `fleet.py` owns it."""

    most: int  # This is for each slot, and 0 while nothing is sent ahead.
    run_time: float = math.inf  # Its recent jobs took so long.
    last_width: int = 1  # The job that was sent last has so many slots.
    least_urgent: Urgency | None = None  # No job that was sent ahead, and not recalled, is less urgent.
    recalled: set[Booking] = field(default_factory=set)  # The worker has not answered for these yet.


class Choice(IntEnum):
    """A worker's rank among those that are equally busy."""

    FIRST = 0  # It is a suspect, and is to get the jobs that have passed on the others so far.
    USUAL = 1
    LAST = 2  # Its last job has failed.


class Success(NamedTuple):
    job: LiveJob
    at: float


@dataclass(slots=True)
class TrackRecord:
    """How jobs have fared on a worker. `health/` owns it."""

    choice: Choice = Choice.USUAL
    # The last success is kept under None. If its job had GPUs, it is also kept under those and ANY_GPU.
    passed: dict[str | None, Success] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class WorkerState:
    """`fleet.py` owns the fields from `connection` on, since they decide whether it can be sent a job."""

    identity: Identity
    serial: int
    node: NodeEntry
    resources: WorkerResources
    ahead: SendingAhead
    greeting: Greeting = field(default_factory=Greeting)
    liveness: Liveness = field(default_factory=Liveness)
    track_record: TrackRecord = field(default_factory=TrackRecord)

    connection: Hashable | None = None
    condition: Condition = field(default_factory=Condition)
    leaving: str | None = None  # It has said that it is leaving, for this reason.
    must_retire: bool = False  # It has been told to, and will say that it is leaving.
    paused: str | None = None
    starts_left: float = math.inf
    bookings: dict[int, Booking] = field(default_factory=dict)  # They are by job, in the order sent.

    @property
    def machine(self) -> tuple[str, str]:
        return self.identity.process.host, self.identity.process.machine

    @property
    def free_slots(self) -> int:
        return self.resources.free.counts[SLOTS]

    @property
    def usable_gpus(self) -> list[str]:
        return [gpu.id for gpu in self.resources.usable.items[GPUS]]

    @property
    def has_said_hello(self) -> bool:
        """Until then, a worker from the store has not shown its GPUs."""
        return self.greeting.number >= 0

    @property
    def is_lost(self) -> bool:
        return self.liveness.lost_at is not None

    @property
    def is_present(self) -> bool:
        return self.connection is not None and not self.leaving

    @property
    def is_in_service(self) -> bool:
        return not (self.leaving or self.must_retire or self.paused or self.node.is_drained)

    @property
    def ready(self) -> bool:
        return self.connection is not None and self.is_in_service and self.condition.unready is None

    # Whether a job suits it

    def admits(self, requirements: Requirements) -> bool:
        """Whether it meets all that is not a resource."""
        if (route := requirements.route) and (
            self.node.name in route.avoid or route.only not in (None, self.node.name)
        ):
            return False
        return (
            requirements.python in (None, self.identity.python)
            and (not requirements.labels or set(requirements.labels) <= set(self.identity.labels))
            and self.greeting.capabilities.issuperset(requirements.capabilities)
        )

    def has_time_for(self, options: Options, now: float) -> bool:
        if (limit := self.identity.time_limit) is None:
            return True
        if options.time is None and is_cut_short(self.identity.launch):
            return False
        return now + lifetime.needed(options, limit) <= self.greeting.ends_at

    def fit_now(
        self, job: LiveJob, requirements: Requirements, now: float, extra: Mapping[str, int] | None = None
    ) -> Grant | Shortfall | None:
        """Returns None if something other than a resource stands in the way."""
        if not (self.admits(requirements) and self.has_time_for(job.options, now)):
            return None
        return fit(job.needs_on(self.identity.slots), self.resources.free, extra)

    def could_run(self, requirements: Requirements) -> bool:
        """Whether it could run such a job once it is empty."""
        return self.admits(requirements) and bool(fit(requirements.needs, self.resources.usable))

    def may_yet_run(self, job: LiveJob, now: float = -math.inf, however_late: bool = False) -> bool:
        """Whether it could run the job, on any route. With `however_late`, it may be drained or away."""
        requirements, offered = replace(job.requirements, route=None), self.resources.offered
        if not self.has_time_for(job.options, now) or self.leaving or self.must_retire:
            return False
        if self.has_said_hello and not however_late:
            return self.is_in_service and not self.is_lost and self.could_run(requirements)
        known = (
            need for need in requirements.needs if self.has_said_hello or need.resource not in offered.items
        )
        return self.admits(requirements) and bool(fit(tuple(known), offered))

    def has_room_in_group(self, job: LiveJob) -> bool:
        """Jobs that were lost often run in groups. The smallest group that is here sets the size."""
        if not (job.losses > 1 and (often_lost := self.resources.often_lost)):
            return True
        size = group_size(max(job.losses, *often_lost.values()), self.identity.slots)
        return job.options.slots + sum(booking.slots for booking in often_lost) <= size

    # Sending ahead

    @property
    def can_take_more(self) -> bool:
        """Whether it has a free slot, or room for a job that is sent ahead."""
        room, ahead = self.free_slots, self.ahead
        if ahead.run_time <= LONGEST_AHEAD_JOB:
            room += self.identity.slots * min(
                ahead.most, math.ceil(AHEAD_SECONDS / max(ahead.run_time, 1e-6))
            )
        return room > 0 and self.starts_left > 0

    def could_queue(self, slots: int) -> bool:
        """Whether a job may be sent ahead. It must follow its like, as a new width leaves slots idle."""
        ahead = self.ahead
        is_alike = slots == ahead.last_width and self.identity.slots % slots == 0
        return is_alike and ahead.run_time <= LONGEST_AHEAD_JOB and ahead.most > 0 and self.free_slots <= 0

    # Drains

    def gpu_drains(self, gpu: str) -> list[tuple[NodeEntry, Drained]]:
        """A GPU that is drained under one worker's name is so for all that offer it."""
        workers = self, *(self.resources.sharers if is_shared(gpu) else ())
        nodes = dict.fromkeys(worker.node for worker in workers)
        return [(node, drain) for node in nodes for drain in node.drains if drain.gpu == gpu]

    def is_sick(self, gpus: Collection[str]) -> bool:
        """Whether its node or one of those GPUs is drained for a fault."""
        return any(drain.is_fault and drain.gpu is None for drain in self.node.drains) or any(
            drain.is_fault for gpu in gpus for _, drain in self.gpu_drains(gpu)
        )
