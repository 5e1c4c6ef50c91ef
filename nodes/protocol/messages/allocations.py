"""Allocators, which start and stop workers as the queue needs them. These structs are also stored."""

import math
from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from actorsched.nodes.protocol import lifetime
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.work import Message, Size
from actorsched.nodes.protocol.resources import (
    GPUS,
    MEMORY,
    SLOTS,
    UNLIMITED,
    WORDING,
    Inventory,
    Shortfall,
    fit,
    inventory_of,
    needs_of,
)
from actorsched.nodes.protocol.specs import Count, Label, Options, Seconds

MOST_ALLOCATIONS = 1000  # Of one allocator, at once.
MOST_WORKERS = 10_000  # Likewise. Each round of scaling looks at every one that could be started.
LONGEST_TEXT = 65536
# An allocation's `launch` name ends with this if it was asked for only as long as the queued jobs' --time
# needs. Its workers take no job without a --time. It is part of the name, so that any distributor knows it
# from a worker's first message.
CUT_SHORT = "-short"

Text = Annotated[str, Meta(max_length=LONGEST_TEXT)]


def is_cut_short(launch: str | None) -> bool:
    return launch is not None and launch.endswith(CUT_SHORT)


class Offer(Struct, frozen=True, array_like=True):
    """What each of an allocator's workers has. None is not known until one has joined."""

    slots: Count | None = None
    memory: Size | None = None
    gpus: Size | None = None
    python: str | None = None
    labels: tuple[Label, ...] = ()
    time_limit: Seconds | None = None  # None is no limit, here and in the next.
    retire_after: Count | None = None
    name: str | None = None  # None is its host's.
    is_cut_short: bool = False

    @property
    def time_for_jobs(self) -> float:
        return math.inf if self.time_limit is None else self.time_limit - lifetime.margin(self.time_limit)

    def inventory(self) -> Inventory:
        """That of such a worker when it is empty. It has none of what is `unknown`."""
        empty = inventory_of(self.slots or 0, self.memory or 0)
        empty.assume(GPUS, self.gpus or 0)
        return empty

    def unknown(self) -> dict[str, int]:
        """The resources that it leaves open, with the least that a worker is expected to have of each."""
        guesses = (SLOTS, self.slots, self.gpus or 0), (MEMORY, self.memory, UNLIMITED), (GPUS, self.gpus, 0)
        return {resource: least for resource, offered, least in guesses if offered is None}

    def shortfalls(self, options: Options) -> list[Shortfall]:
        """Each need of such a job that its workers are known not to meet."""
        empty, unknown = self.inventory(), self.unknown()
        found = (fit((need,), empty) for need in needs_of(options) if need.resource not in unknown)
        return [shortfall for shortfall in found if isinstance(shortfall, Shortfall)]

    def misfit(self, options: Options, python: str | None) -> str | None:
        """Why its workers could not run such jobs. The words follow "jobs that"."""
        for shortfall in self.shortfalls(options) if set(options.labels) <= set(self.labels) else ():
            need = shortfall.need
            needed, had = WORDING[need.resource].needed_and_had(need.amount, shortfall.available)
            return f"need {needed}, and its workers have {had}"
        return self.lacks_feature(options, python, self.time_for_jobs)

    def lacks_feature(self, options: Options, python: str | None, time_left: float) -> str | None:
        """The same for all that is not a resource."""
        if missing := [label for label in options.labels if label not in self.labels]:
            return f"need the label {missing[0]}, which its workers lack"
        if self.python is not None and python not in (None, self.python):
            return f"need Python {python}, and its workers have {self.python}"
        if self.time_limit is None:
            return None
        if self.is_cut_short and options.time is None:
            return "have no --time"
        if (needed := lifetime.needed(options, self.time_limit)) > time_left:
            return f"need {needed:,.0f} s, and its workers have {max(0, time_left):,.0f} s for jobs"
        return None


class Plan(Struct, frozen=True, array_like=True):
    """What `alloc add` was told."""

    system: Literal["slurm", "ssh"]
    most: Annotated[int, Meta(ge=1, le=MOST_ALLOCATIONS)]
    offer: Offer
    worker_options: tuple[Text, ...] = ()
    arguments: tuple[Text, ...] = ()  # For sbatch or ssh.
    hosts: tuple[Text, ...] = ()  # Each takes one allocation. With none, the batch system chooses.
    time: Seconds | None = None  # The longest allocation to ask for.
    nodes: Count = 1  # Workers in an allocation.
    setup: tuple[Text, ...] = ()  # Shell commands.
    program: Text | None = None  # The shell's words for `actorsched`.
    cwd: Text = "/"
    idle_timeout: Seconds | None = None  # For all the workers of an allocation together.

    def __post_init__(self) -> None:
        if not (self.system == "ssh") == bool(self.hosts) == (self.time is None):
            raise ValueError("an allocator has hosts if it is for ssh, and otherwise a time")
        if not all(host and host[0] != "-" for host in self.hosts):
            raise ValueError("a host's name cannot be empty, or begin with a dash")
        if self.most * self.nodes > MOST_WORKERS:
            raise BadInput(
                f"an allocator has at most {MOST_WORKERS:,} workers, not {self.most:,} allocations "
                f"of {self.nodes:,} nodes; lower --max or --nodes"
            )


class Phase(StrEnum):
    SUBMITTING = "submitting"  # It may or may not exist.
    PENDING = "pending"
    RUNNING = "running"
    ENDED = "ended"
    FAILED = "failed"  # No worker came of it.

    @property
    def is_over(self) -> bool:
        return self in (Phase.ENDED, Phase.FAILED)


class Allocation(Struct, array_like=True):
    launch: str  # Ours, and unique: its workers have it as `Identity.launch`.
    host: str  # One of the plan's, or "".
    time: float | None  # As asked for.
    submitted: float  # Unix time.
    state: Phase = Phase.SUBMITTING
    id: str | None = None  # Slurm's job id, or the process id on an ssh host.
    cluster: str | None = None
    reason: str | None = None  # In Slurm's or ssh's own words.
    log: str | None = None
    workers: tuple[str, ...] = ()  # The names of those that have joined.
    has_worked: bool = False
    given_up: str | None = None  # Why it is being cancelled.
    is_dead: bool = False  # It is certain that none of its processes is left.


class ObservedShape(Struct, frozen=True, array_like=True):
    """What the workers that have joined so far have shown."""

    offer: Offer
    quickest_start: float  # Seconds of the allocation that were gone before the worker was ready.
    slowest_start: float


class Progress(Struct, array_like=True):
    launches: int = 0
    allocations: list[Allocation] = []  # Oldest first; of those that are over, the latest.
    shapes: dict[str, ObservedShape] = {}  # By the plan's host.
    host_names: dict[str, str] = {}  # What each of those calls itself.
    problem: str | None = None  # The latest failure, until something succeeds.
    retry_at: float | None = None  # Unix time.
    misfit: str | None = None  # Why some queued jobs get no allocation, as in "need 8 slots, and ...".


class Removal(StrEnum):
    WHEN_IDLE = "when idle"
    NOW = "now"


class AllocatorInfo(Struct, frozen=True, array_like=True):
    id: int
    key: str  # Random. Each of its launches begins with it.
    plan: Plan
    removal: Removal | None  # It is listed until its allocations are over.
    progress: Progress

    @property
    def state(self) -> Literal["active", "failing", "removing"]:
        return "removing" if self.removal else "failing" if self.progress.problem else "active"

    @property
    def live(self) -> list[Allocation]:
        return [allocation for allocation in self.progress.allocations if not allocation.state.is_over]


class AddAllocator(Message, frozen=True):
    """A plan that is there already is not added again."""

    plan: Plan


class AllocatorAdded(Message, frozen=True):
    id: int
    is_new: bool


class RemoveAllocator(Message, frozen=True):
    """Answered with `Allocators`: that one, as it was."""

    id: Count
    removal: Removal


class ListAllocators(Message, frozen=True):
    pass


class Allocators(Message, frozen=True):
    allocators: list[AllocatorInfo]


AllocatorChange = AddAllocator | RemoveAllocator
AllocatorReply = AllocatorAdded | Allocators
