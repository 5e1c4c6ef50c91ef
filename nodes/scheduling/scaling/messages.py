"""What an allocator tells the scheduler, and the advice that it gets."""

from __future__ import annotations

from msgspec import Struct

from actorsched.nodes.protocol.messages.allocations import Offer
from actorsched.nodes.scheduling.scaling.allocated_workers import AllocationWorkers


class AllocationTarget(Struct, frozen=True):
    """Where an allocator can ask: an ssh host, or a whole batch system."""

    host: str
    known_as: str  # What its workers call that host.
    offer: Offer
    most: int  # Allocations that may be asked for now.


class PendingAllocation(Struct, frozen=True):
    """An allocation whose workers have not all joined yet."""

    launch: str
    submitted: float
    offer: Offer
    is_overdue: bool  # It may never start, so other allocators need not leave the jobs to this one.


class AllocatorSnapshot(Struct, frozen=True):
    """All that is needed of an allocator. One with no openings is gone."""

    id: int
    key: str
    targets: tuple[AllocationTarget, ...] = ()
    most: int = 0  # Over all openings.
    nodes: int = 1
    awaited: tuple[PendingAllocation, ...] = ()
    live: frozenset[str] = frozenset()  # Launches, here and below.
    retiring: frozenset[str] = frozenset()
    dead: frozenset[str] = frozenset()


class Assess(Struct, frozen=True):
    """A request, answered with `Advice` once jobs have next been placed."""

    snapshot: AllocatorSnapshot


class AwaitNewAdvice(Struct, frozen=True):
    """A request, answered with `AdviceChanged` once the advice may differ from that with this `stamp`."""

    stamp: int


class AdviceChanged(Struct, frozen=True):
    pass


class Advice(Struct):
    stamp: int
    workers: dict[str, AllocationWorkers]
    avoid: frozenset[str]  # Hosts.
    new: list[tuple[str, float]]  # For each allocation to ask for: the opening, and the time its jobs need.
    surplus: set[str]  # Of the awaited.
    is_wanted: bool = False  # Some job that no worker has room for would fit its workers.
    is_short: bool = False  # And it would still have none, after all that is awaited or new.
    longest_left: float = 0.0  # Of the times of those.
    misfit: str | None = None
    is_tentative: bool = False  # It can change as time passes, with no stir.


ScalingRequest = AllocatorSnapshot | Assess | AwaitNewAdvice
