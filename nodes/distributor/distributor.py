"""The distributor actor: it feeds events to the scheduler, and carries out its instructions."""

import logging
import math
import time
from collections.abc import Hashable
from typing import assert_never

from actorsched.actors import Actor, Call, Exit, Pid, Reason, Shutdown
from actorsched.actors.peer import Received, Trickle
from actorsched.nodes.distributor.config import DistributorConfig
from actorsched.nodes.distributor.store.store import DiskFilled, LoadSaved, NotSaved, StillFull, TryReserve
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.messages.payloads import PutBlobs, Read
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.scheduling.events import (
    AskStore,
    Closed,
    Commit,
    Continue,
    Disconnect,
    DiskFreed,
    Flush,
    Heard,
    Log,
    Pulsed,
    PulseNow,
    SchedulerEvent,
    Send,
    Trickling,
)
from actorsched.nodes.scheduling.scheduler import Scheduler

log = logging.getLogger("actorsched.distributor")

# Each time that the disk fills costs a restart, and the supervisor allows only so many.
FIRST_LOOK_FOR_ROOM = 5.0
LOOK_FOR_ROOM_EVERY = 1.0

DiskMessage = DiskFilled | NotSaved | Commit | TryReserve | StillFull | DiskFreed
Message = Received | Call[Heard] | Exit | SchedulerEvent | DiskMessage | None


class Distributor(Actor[Message]):
    trap_exits = True  # A peer's exit is how we learn that a connection has ended.

    def __init__(self, config: DistributorConfig, epoch: int) -> None:
        self._config, self._epoch = config, epoch

    async def init(self) -> None:
        saved = await self.call("store", LoadSaved(), timeout=None)
        self._scheduler = Scheduler(saved, self._epoch, self._config.lease, self._config.order)
        if saved.jobs:
            log.info("inherited %d unfinished jobs", sum(len(row.ids) for row in saved.jobs))
        if saved.disk_full:
            log.error("the disk is full: submits are refused and no job starts until there is room")
            self.send_after(FIRST_LOOK_FOR_ROOM, TryReserve())
        # This tells the scheduler the date, but gives it no right to act until the first real pulse.
        self._feed(Pulsed(-math.inf, math.inf, time.time() - clock()))

    async def handle(self, message: Message) -> None:
        match message:
            case Received(peer, messages):
                self.link(peer)
                for each in messages:
                    self._from_peer(peer, each)
            case Call(heard):  # The HTTP API asks like this, and each request is a connection of its own.
                self._hear(heard.connection, heard.message, message)
            case Exit(peer):
                self._feed(Closed(peer))
            case None:  # The pulse could not be written.
                pass
            case _ if isinstance(message, DiskMessage):
                self._on_full_disk(message)
            case _:
                self._feed(message)

    async def flush(self) -> None:
        self._feed(Flush())

    def _from_peer(self, peer: Pid, message: object) -> None:
        match message:
            case Call(request) if isinstance(request, PutBlobs | Read):
                self.cast("store", message)  # Bytes need no decision, so the store answers the peer itself.
            case Call(request):
                self._hear(peer, request, message)
            case Trickle():
                self._feed(Trickling(peer))
            case _:
                self._hear(peer, message, None)

    def _hear(self, connection: Hashable, message: object, reply: Call | None) -> None:
        self._feed(Heard(connection, message, reply))

    def _feed(self, event: SchedulerEvent) -> None:
        for instruction in self._scheduler.handle(event, clock()):
            match instruction:
                case Send(to, message):
                    if isinstance(to, Pid):
                        self.send(to, message)
                    elif isinstance(to, Call):  # Otherwise its sender wanted no answer.
                        to.reply(message)
                case Commit(changes):
                    self.ask("store", changes)
                case AskStore(request):
                    self.ask("store", request, Continue)
                case Continue():
                    self.send_after(0, instruction)
                case Disconnect(peer):
                    if isinstance(peer, Pid):
                        self.exit(peer, Reason.NOCONNECTION)
                case PulseNow():
                    self.ask("pulse", None)
                case Log(text):
                    log.info("%s", printable(text))
                case _:
                    assert_never(instruction)

    def _on_full_disk(self, message: DiskMessage) -> None:
        match message:
            case DiskFilled():  # Our successor begins again from what was saved.
                self.stop(Shutdown("the disk is full"))
            case NotSaved(changes):
                self.send_after(LOOK_FOR_ROOM_EVERY, Commit(changes))
            case Commit(changes):
                self.ask("store", changes)
            case StillFull():
                self.send_after(LOOK_FOR_ROOM_EVERY, TryReserve())
            case TryReserve():
                self.ask("store", message)
            case DiskFreed():
                log.info("the disk has room again")
                self._feed(message)
            case _:
                assert_never(message)
