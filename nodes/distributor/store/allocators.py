"""The allocators: what each was told, and what it has asked for."""

import sqlite3

from msgspec import Struct

from actorsched.actors import codec
from actorsched.nodes.distributor.store import records, tables
from actorsched.nodes.distributor.store.database import transaction
from actorsched.nodes.distributor.store.tables import ALLOCATORS, Row
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.allocations import (
    AllocatorAdded,
    AllocatorInfo,
    Allocators,
    ListAllocators,
    Plan,
    Progress,
    Removal,
    RemoveAllocator,
)
from actorsched.nodes.protocol.messages.requests import Done

MOST_ALLOCATORS = 100


class Enrol(Struct, frozen=True):
    key: str
    plan: Plan


class SaveProgress(Struct, frozen=True):
    id: int
    progress: (
        bytes | None
    )  # It is encoded, as the actor goes on changing its own. None deletes the allocator.


AllocatorRecord = ListAllocators | Enrol | RemoveAllocator | SaveProgress


def answer(database: sqlite3.Connection, request: AllocatorRecord) -> Allocators | AllocatorAdded | Done:
    if isinstance(request, ListAllocators):
        return Allocators(_read(database))
    with transaction(database):
        match request:
            case Enrol():
                return _enrol(database, request)
            case RemoveAllocator(number, removal):
                if not (found := [info for info in _read(database) if info.id == number]):
                    raise BadInput(f"there is no allocator {number}; `actorsched alloc list` shows them")
                if found[0].removal is not Removal.NOW:
                    tables.update(database, ALLOCATORS, "id = ?", [number], removal=removal)
                return Allocators(found)
            case SaveProgress(number, None):
                database.execute("DELETE FROM allocators WHERE id = ?", [number])
            case SaveProgress(number, bytes(progress)):
                packed = records.pack(codec.decode(progress, Progress))
                tables.update(database, ALLOCATORS, "id = ?", [number], progress=packed)
    return Done()


def from_row(row: Row) -> AllocatorInfo:
    number, key, plan, removal, progress = row
    ending = None if removal is None else Removal(removal)
    return AllocatorInfo(number, key, records.unpack(plan, Plan), ending, records.unpack(progress, Progress))


def _read(database: sqlite3.Connection) -> list[AllocatorInfo]:
    return list(map(from_row, tables.select(database, ALLOCATORS, "ORDER BY id")))


def _enrol(database: sqlite3.Connection, request: Enrol) -> AllocatorAdded:
    active = [info for info in _read(database) if info.removal is None]
    for other in active:
        if other.plan == request.plan:
            return AllocatorAdded(other.id, is_new=False)
    if len(active) >= MOST_ALLOCATORS:
        raise BadInput(f"there can be {MOST_ALLOCATORS} allocators; first `actorsched alloc remove` one")
    (highest,) = database.execute("SELECT coalesce(max(id), 0) FROM allocators").fetchone()
    number = max(highest, tables.counter(database, "highest allocator")) + 1
    tables.set_counter(database, "highest allocator", number)
    row = number, request.key, records.pack(request.plan), None, records.pack(Progress())
    tables.insert(database, ALLOCATORS, [row])
    return AllocatorAdded(number, is_new=True)
