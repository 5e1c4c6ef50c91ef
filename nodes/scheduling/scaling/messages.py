"""What an allocator tells the scheduler, and the advice that it gets."""

from __future__ import annotations

from msgspec import Struct

from actorsched.nodes.protocol.messages.allocations import Offer
from actorsched.nodes.scheduling.scaling.allocated_workers import AllocationWorkers


class AllocationTarget(Struct, frozen=True):
    """Where an allocator can ask: an ssh host, or a whole batch system."""

    host: str
    known_as: str  # Its workers call that host so.
    offer: Offer
    most: int  # So many allocations may be asked for now.


class PendingAllocation(Struct, frozen=True):
    """An allocation whose workers have not all joined yet."""

    launch: str
    submitted: float
    offer: Offer
    is_overdue: bool  # It may never start, so other allocators need not leave the jobs to this one.


class AllocatorSnapshot(Struct, frozen=True):
    """All that the scheduler needs to know of an allocator. One with no targets is gone."""

    id: int
    key: str
    targets: tuple[AllocationTarget, ...] = ()
    most: int = 0  # It may ask for so many allocations over all targets.
    nodes: int = 1
    awaited: tuple[PendingAllocation, ...] = ()
    live: frozenset[str] = frozenset()  # These three sets hold launches.
    retiring: frozenset[str] = frozenset()
    dead: frozenset[str] = frozenset()


class Assess(Struct, frozen=True):
    """This is answered with `Advice` once jobs have next been placed."""

    snapshot: AllocatorSnapshot


class AwaitNewAdvice(Struct, frozen=True):
    """This is answered with `AdviceChanged` once the advice may differ from that with this `stamp`."""

    stamp: int


class AdviceChanged(Struct, frozen=True):
    pass


class Advice(Struct):
    stamp: int
    workers: dict[str, AllocationWorkers]
    avoid: frozenset[str]  # A worker on these hosts would be drained.
    new: list[tuple[str, float]]  # Each allocation to ask for has its host, and the time that its jobs need.
    surplus: set[str]  # These pending allocations are not needed any more.
    is_wanted: bool = False  # Some job that no worker has room for would fit its workers.
    is_short: bool = False  # Such a job would still have no room after all pending and new allocations.
    longest_left: float = 0.0  # None of those jobs needs more time.
    misfit: str | None = None
    is_tentative: bool = False  # It can change as time passes, with no event.


ScalingRequest = AllocatorSnapshot | Assess | AwaitNewAdvice
