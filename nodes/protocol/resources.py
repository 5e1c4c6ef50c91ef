"""What jobs need, what is free, and `fit`, which says whether the one goes into the other.

A resource is a count, such as slots or memory, or a set of items, such as GPUs. Jobs can share an item by
fractions. The first half of this file knows no resource by name. The second half turns options and offers
into needs and inventories, and has the words for each resource, so a new kind of resource is added there.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple, final

from msgspec import Struct, field
from msgspec.structs import replace

from actorsched.nodes.protocol.messages.health import WHOLE, Gpu, share_of_each
from actorsched.nodes.protocol.sizes import show_excess, show_size
from actorsched.nodes.protocol.specs import MOST_GPUS, Options

UNLIMITED = 1 << 62
MOST_ITEMS = MOST_GPUS  # No job can ask for more of one resource.


class ResourceItem(Struct, frozen=True, gc=False):
    id: str
    is_solitary: bool = False  # A job cannot use it together with another item, as with a MIG instance.


class Need(Struct, frozen=True, gc=False):
    """So much of a count, or so many items. The inventory knows which of the two the resource is."""

    resource: str
    amount: int
    share: int = WHOLE  # The job takes this much of each item.
    items: tuple[str, ...] = ()  # The ids of its items, once they have been chosen.

    def accepts(self, item: ResourceItem) -> bool:
        return self.amount == 1 or not item.is_solitary


@final
class Grant(Struct, frozen=True, gc=False):
    """What one job holds: its needs, with the items chosen."""

    needs: tuple[Need, ...]

    def amount(self, resource: str) -> int:
        for need in self.needs:
            if need.resource == resource:
                return need.amount
        return 0

    def items(self, resource: str) -> tuple[str, ...]:
        for need in self.needs:
            if need.resource == resource:
                return need.items
        return ()


@final
class Shortfall(Struct, frozen=True, gc=False):
    """The first need that is not met. It is false and a grant is true, so one can write `if fit(...)`."""

    need: Need
    available: int  # What is free of the count, or how many suitable items have room.

    def __bool__(self) -> Literal[False]:
        return False


class Inventory(Struct):
    """What is free on a worker, or in the cluster. Of a resource that it does not list, it has none."""

    counts: dict[str, int] = field(default_factory=dict)  # A count is below 0 while it is overbooked.
    items: dict[str, tuple[ResourceItem, ...]] = field(default_factory=dict)  # These may be given out.
    taken: dict[tuple[str, str], int] = field(default_factory=dict)  # The shares in use, by resource and id.

    def copy(self) -> Inventory:
        return Inventory(self.counts.copy(), self.items.copy(), self.taken.copy())

    def only(self, resource: str, ids: Iterable[str]) -> Inventory:
        """A copy in which only these items of the resource may be given out."""
        other, wanted = self.copy(), set(ids)
        other.items[resource] = tuple(item for item in self.items[resource] if item.id in wanted)
        return other

    def assume(self, resource: str, amount: int) -> None:
        """Sets how much there is on a worker that has not joined yet. Its items are only numbered."""
        if resource in self.items:
            self.items[resource] = _numbered_items(min(amount, MOST_ITEMS))
        else:
            self.counts[resource] = amount

    def available(self, need: Need) -> int:
        """What is free of the count, or how many suitable items have room for the need's share."""
        free = self.counts.get(need.resource)
        return len(self.items_for(need)) if free is None else free

    def items_for(self, need: Need) -> list[str]:
        """The items with room for the need, the fullest first, which leaves whole ones free."""
        resource, taken = need.resource, self.taken
        ids = need.items or [item.id for item in self.items.get(resource, ()) if need.accepts(item)]
        with_room = [item for item in ids if taken.get((resource, item), 0) + need.share <= WHOLE]
        if need.share < WHOLE:
            with_room.sort(key=lambda item: -taken.get((resource, item), 0))
        return with_room

    def take(self, grant: Grant, times: int = 1) -> None:
        """It checks nothing, since a job that is sent ahead or already runs is booked whatever is free."""
        for need in grant.needs:
            if not need.items:
                self.counts[need.resource] -= times * need.amount
            for item in need.items:
                key = need.resource, item
                self.taken[key] = self.taken.get(key, 0) + times * need.share
                if not self.taken[key]:
                    del self.taken[key]

    def give_back(self, grant: Grant) -> None:
        self.take(grant, -1)

    def room_for(self, needs: Iterable[Need], extra: Mapping[str, int] | None = None) -> int:
        """How many jobs with these needs `fit` would grant, one after the other."""
        room = UNLIMITED
        for need in needs:
            if (free := self.counts.get(need.resource)) is None:
                free = sum(self._shares_left(need, item) for item in self.items_for(need))
            elif extra:
                free += extra.get(need.resource, 0)
            room = min(room, max(0, free // need.amount))
        return room

    def take_for(self, needs: Iterable[Need], jobs: int) -> None:
        """Takes in one step what `fit` would grant to so many jobs. There must be room for them."""
        for need in needs:
            left = jobs * need.amount
            if need.resource in self.counts:
                self.counts[need.resource] -= left
                continue
            for item in self.items_for(need)[:left]:
                shares = min(left, self._shares_left(need, item))
                self.taken[need.resource, item] = (
                    self.taken.get((need.resource, item), 0) + shares * need.share
                )
                left -= shares
                if not left:
                    break

    def _shares_left(self, need: Need, item: str) -> int:
        return (WHOLE - self.taken.get((need.resource, item), 0)) // need.share


def fit(
    needs: tuple[Need, ...], free: Inventory, extra: Mapping[str, int] | None = None
) -> Grant | Shortfall:
    """Takes nothing. `extra` is what may be used of a count beyond what is free, such as lent slots."""
    granted = needs
    for need in needs:
        if (count := free.counts.get(need.resource)) is not None:
            if extra:
                count += extra.get(need.resource, 0)
            if count < need.amount:
                return Shortfall(need, count)
        elif len(items := free.items_for(need)) < need.amount:
            return Shortfall(need, len(items))
        elif not need.items:
            chosen = replace(need, items=tuple(items[: need.amount]))
            granted = tuple([chosen if other is need else other for other in granted])
    return Grant(granted)


@lru_cache(maxsize=16)
def _numbered_items(count: int) -> tuple[ResourceItem, ...]:
    return tuple(ResourceItem(str(index)) for index in range(count))


# The resources that there are

SLOTS, MEMORY, GPUS = "slots", "memory", "gpus"
# Jobs ask for these in few sizes. The queue tells other amounts apart only roughly, to have few classes.
FEW_SIZES = frozenset({SLOTS, GPUS})


@lru_cache(maxsize=1024)
def needs_of(options: Options, slots: int | None = None) -> tuple[Need, ...]:
    """A shortfall names the first of these that is not met. `slots` replaces the job's own number."""
    needs = (
        Need(GPUS, math.ceil(options.gpus), share_of_each(options.gpus)),
        Need(SLOTS, slots or options.slots),
        Need(MEMORY, options.memory or 0),
    )
    return tuple(need for need in needs if need.amount)


def grant_of(options: Options, gpus: tuple[str, ...], slots: int | None = None) -> Grant:
    """The grant that a `Start` or a stored job stands for. Its options may have been updated since."""
    needs = needs_of(options, slots)
    if not (gpus or options.gpus):
        return Grant(needs)
    chosen = [Need(GPUS, len(gpus), share_of_each(options.gpus) or WHOLE, gpus)] if gpus else []
    return Grant((*chosen, *(need for need in needs if need.resource != GPUS)))


def inventory_of(slots: int, memory: int, gpus: Iterable[Gpu] = ()) -> Inventory:
    """What is free on an empty worker."""
    items = tuple(ResourceItem(gpu.id, gpu.mig) for gpu in gpus)
    return Inventory({SLOTS: slots, MEMORY: memory}, {GPUS: items})


class Wording(NamedTuple):
    one: str  # As in "it needs a GPU".
    many: str  # As in "it needs 2 GPUs".
    option: str
    is_bytes: bool = False

    def amount(self, amount: int) -> str:
        if self.is_bytes:
            return f"{show_size(amount)} of {self.many}"
        return self.one if amount == 1 else f"{amount} {self.many}"

    def needed_and_had(self, needed: int, had: int) -> tuple[str, str]:
        """Two sizes are shown finely enough to differ."""
        if self.is_bytes:
            larger, smaller = show_excess(needed, had)
            return f"{larger} of {self.many}", smaller
        return self.amount(needed), str(had or "none")

    def asking_for(self, amount: int) -> str:
        """The option of `submit` and `update` that asks for so much."""
        return f"{self.option} {amount >> 20}M" if self.is_bytes else f"{self.option} {amount}"


WORDING = {
    SLOTS: Wording("a slot", "slots", "--slots"),
    MEMORY: Wording("memory", "memory", "--memory", is_bytes=True),
    GPUS: Wording("a GPU", "GPUs", "--gpus"),
}
