"""The actor that adds and removes allocators. They run under one dynamic supervisor that is linked to it."""

import secrets
import time
from functools import partial
from typing import assert_never

from actorsched.actors import Actor, Call, Child, DynamicSupervisor, Exit, Restart, StartChild
from actorsched.nodes.distributor.allocators.allocator import Allocator
from actorsched.nodes.distributor.allocators.backends.systems import batch_system
from actorsched.nodes.distributor.allocators.core.allocation_ledger import AllocationLedger
from actorsched.nodes.distributor.store.allocators import Enrol
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.allocations import (
    AddAllocator,
    AllocatorAdded,
    AllocatorChange,
    AllocatorInfo,
    Allocators,
    ListAllocators,
    Plan,
    Progress,
    RemoveAllocator,
)
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.scheduling.events import Heard


class AllocatorRegistry(Actor[Call[AllocatorChange] | Exit]):
    trap_exits = True  # It waits for its allocators to stop, so that their successors find the names free.

    def __init__(self, folder: str) -> None:
        self._folder = folder

    async def init(self) -> None:
        listed: Allocators = await self.call("store", ListAllocators(), None)
        # Before any allocator asks for advice, the scheduler must know what all of them have on the way.
        for info in listed.allocators:
            ledger = AllocationLedger(info, batch_system(info, self._folder).noun)
            self.send("distributor", Heard(None, ledger.snapshot(time.time())))
        self._supervisor = self.spawn_link(DynamicSupervisor(partial(_child, self._folder)))
        for info in listed.allocators:
            self.send(self._supervisor, StartChild(info.id))

    async def handle(self, message: Call[AllocatorChange] | Exit) -> None:
        match message:
            case Call(change, reply):
                step = self._add(change.plan) if isinstance(change, AddAllocator) else self._remove(change)
                reply(await step)
            case Exit(reason=reason):
                self.stop(reason)
            case _:
                assert_never(message)

    async def terminate(self, reason: object) -> None:
        await self.system.stop(self._supervisor)

    async def _add(self, plan: Plan) -> AllocatorAdded | Refused:
        key = secrets.token_hex(4)
        try:
            batch_system(AllocatorInfo(0, key, plan, None, Progress()), self._folder)
        except BadInput as error:
            return Refused(str(error))
        added: AllocatorAdded | Refused = await self.call("store", Enrol(key, plan), None)
        if isinstance(added, AllocatorAdded) and added.is_new:
            await self.call(self._supervisor, StartChild(added.id), None)
        return added

    async def _remove(self, request: RemoveAllocator) -> Allocators | Refused:
        """The allocator ends by itself, once it has no allocation left."""
        found: Allocators | Refused = await self.call("store", request, None)
        if isinstance(found, Allocators):
            self.cast(_name(request.id), request.removal)
        return found


def _child(folder: str, number: int) -> Child:
    return Child(
        _name(number), lambda: Allocator(number, folder), Restart.TRANSIENT, shutdown=1, backoff=True
    )


def _name(number: int) -> str:
    return f"allocator {number}"
