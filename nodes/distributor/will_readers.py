"""The actors that take in the wills which workers have left in the state folder."""

import asyncio
import contextlib
import logging

from msgspec.structs import replace

from actorsched.actors import Actor, CallFailed, Exit, Pid
from actorsched.actors.threads import Resource
from actorsched.nodes.protocol import wills
from actorsched.nodes.protocol.messages.payloads import Piece, ReadStream
from actorsched.nodes.protocol.messages.requests import Done
from actorsched.nodes.protocol.messages.work import Checkpointed, Handover, Item
from actorsched.nodes.scheduling.events import Heard

log = logging.getLogger("actorsched.distributor")

TRY_AGAIN_AFTER = 1.0
HEAD_START = 10.0  # At most. On a full disk a will cannot be taken in, and clients must still get through.


class WillFinder(Resource):
    """A worker also leaves one if we are only stalled, or have started since it last dialled."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def handle(self, request: None) -> set[str] | None:
        return wills.find(self._folder, with_drafts=False) or None


class Heirs(Actor):
    """It starts before the listener, or a dead worker's successor could have its jobs run again."""

    trap_exits = True

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._known: set[str] = set()

    async def init(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HEAD_START):
                for heir in self._take_in(wills.find(self._folder, with_drafts=True)):
                    await heir.exited()

    async def handle(self, message: set[str] | Exit) -> None:
        """An heir that was cut off has kept the will, for the next distributor."""
        if isinstance(message, set):
            self._take_in(message)

    def _take_in(self, paths: set[str]) -> list[Pid]:
        new, self._known = paths - self._known, paths
        return [self.spawn_link(_Heir(path)) for path in new]


class _Heir(Actor):
    def __init__(self, path: str) -> None:
        self._path = path

    async def init(self) -> None:
        try:
            for message in wills.read(self._path):
                if isinstance(message, Handover):
                    message = replace(message, items=[await self._with_size(it) for it in message.items])
                while await self.call("distributor", Heard(self.pid, message), timeout=None) != Done():
                    await asyncio.sleep(TRY_AGAIN_AFTER)  # Nothing is deleted that has not been saved.
            wills.delete(self._path)
        except wills.Unreadable as problem:
            log.warning("%s", problem)
        except CallFailed:  # The distributor is being restarted, and so are we.
            pass
        self.stop()

    async def _with_size(self, item: Item) -> Item:
        """A will of version 1 lacks the size of a checkpoint whose every chunk had been stored already."""
        if not isinstance(item, Checkpointed) or item.size != 0:
            return item
        size = 0
        while True:
            piece = await self.call("store", ReadStream(item.job, item.attempt, item.stream, size), None)
            if not isinstance(piece, Piece):
                return item
            size += len(piece.data)
            if piece.is_last:
                return replace(item, size=size)
