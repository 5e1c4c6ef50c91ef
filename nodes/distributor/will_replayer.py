"""Replays wills: the files in which workers have left the outcomes that no distributor was there to take."""

import logging
from typing import Never

from msgspec import Struct
from msgspec.structs import replace

from actorsched.actors import Actor, CallFailed, Exit, Pid, Procedure
from actorsched.actors.threads import Resource
from actorsched.nodes.protocol import wills
from actorsched.nodes.protocol.messages.payloads import Piece, ReadStream
from actorsched.nodes.protocol.messages.requests import Done
from actorsched.nodes.protocol.messages.work import Checkpointed, Handover, Item
from actorsched.nodes.scheduling.events import Heard

log = logging.getLogger("actorsched.distributor")

TRY_AGAIN_AFTER = 1.0
LONGEST_START = 10.0  # On a full disk a will cannot be replayed, and clients must still get through.


class WillsFound(Struct, frozen=True):
    paths: frozenset[str]


class WillFinder(Resource):
    """A worker also leaves one if we are only stalled, or have started since it last dialled."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def handle(self, request: None) -> WillsFound | None:
        paths = wills.find(self._folder, with_drafts=False)
        return WillsFound(frozenset(paths)) if paths else None


class WillReplayer(Actor[WillsFound | Exit]):
    """It starts before the listener, or a dead worker's successor could have its jobs run again."""

    trap_exits = True  # A replay that was cut off has kept its will, for the next distributor.

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._known: frozenset[str] = frozenset()

    async def init(self) -> None:
        replays = self._replay_new(frozenset(wills.find(self._folder, with_drafts=True)))
        await self.until(lambda: not any(replay.alive for replay in replays), LONGEST_START)

    async def handle(self, message: WillsFound | Exit) -> None:
        if isinstance(message, WillsFound):
            self._replay_new(message.paths)

    def _replay_new(self, paths: frozenset[str]) -> list[Pid]:
        new, self._known = paths - self._known, paths
        return [self.spawn_link(_Replay(path)) for path in new]


class _Replay(Procedure[Never]):
    """Sends the messages of one will to the distributor, and then deletes it."""

    trap_exits = False

    def __init__(self, path: str) -> None:
        self._path = path

    async def run(self) -> None:
        try:
            for message in wills.read(self._path):
                if isinstance(message, Handover):
                    message = replace(message, items=[await self._with_size(item) for item in message.items])
                while await self.call("distributor", Heard(self.pid, message), timeout=None) != Done():
                    await self.sleep(TRY_AGAIN_AFTER)  # Nothing is deleted that has not been saved.
            wills.delete(self._path)
        except wills.Unreadable as problem:
            log.warning("%s", problem)
        except CallFailed:  # The distributor is being restarted, and so are we.
            pass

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
