"""The distributor actor: it feeds events to the scheduler, and carries out its instructions."""

import logging
import math
import time
from collections.abc import Hashable
from typing import Any

from actorsched.actors import Actor, Call, Exit, Pid, Reason, Shutdown
from actorsched.actors.peer import Received, Trickle
from actorsched.nodes.distributor.config import Config
from actorsched.nodes.distributor.store.store import DiskFilled, Load, NoRoom, StillFull, TryReserve
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.messages.payloads import PutBlobs, Read
from actorsched.nodes.protocol.messages.requests import Submit
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.scheduling.events import (
    Closed,
    Commit,
    Consult,
    Continue,
    Disconnect,
    DiskFreed,
    Event,
    Flush,
    Heard,
    Log,
    Pulsed,
    PulseNow,
    Send,
    Trickling,
    Unvetted,
)
from actorsched.nodes.scheduling.jobs.requests import needs_the_store
from actorsched.nodes.scheduling.scheduler import Scheduler

log = logging.getLogger("actorsched.distributor")

# Each time that the disk fills costs a restart, and the supervisor allows only so many.
DISK_RETRY = 5.0
_FLUSH = Flush()


class Distributor(Actor):
    trap_exits = True  # A peer's exit is how we learn that a connection has ended.

    def __init__(self, config: Config, epoch: int) -> None:
        self._config, self._epoch = config, epoch

    async def init(self) -> None:
        saved = await self.call("store", Load(), timeout=None)
        self._scheduler = Scheduler(saved, self._epoch, self._config.lease, self._config.order)
        if saved.jobs:
            log.info("inherited %d unfinished jobs", sum(len(row.ids) for row in saved.jobs))
        if saved.disk_full:
            log.error("the disk is full: submits are refused and no job starts until there is room")
            self.send_after(DISK_RETRY, TryReserve())
        self._feed(Pulsed(-math.inf, math.inf, time.time() - clock()))  # The date, but no right to act yet.

    async def handle(self, message: Any) -> None:
        match message:
            case Received(peer, messages):
                self.link(peer)
                for each in messages:
                    if type(each) is Trickle:
                        self._feed(Trickling(peer))
                    elif not isinstance(each, Call):
                        self._hear(peer, each, None)
                    elif isinstance(each.request, PutBlobs | Read):
                        self.cast("store", each)
                    else:
                        self._hear(peer, each.request, each)
            case Call(request):  # From the HTTP API, where each request is a connection of its own.
                self._hear(request.connection, request.message, message)
            case Exit(peer):
                self._feed(Closed(peer))
            case DiskFilled():
                self.stop(Shutdown("the disk is full"))
            case NoRoom(changes):
                self.send_after(1.0, Call(changes, self.pid.deliver), to="store")
            case TryReserve():
                self.ask("store", message)
            case StillFull():
                self.send_after(1.0, TryReserve())
            case DiskFreed():
                log.info("the disk has room again")
                self._feed(message)
            case None:  # A pulse that could not be written.
                pass
            case _:
                self._feed(message)

    async def flush(self) -> None:
        self._feed(_FLUSH)

    def _hear(self, connection: Hashable, message: object, reply: Call | None) -> None:
        if isinstance(message, Submit) and needs_the_store(message):
            message = Unvetted(message)
        self._feed(Heard(connection, message, reply))

    def _feed(self, event: Event) -> None:
        instructions = self._scheduler.handle(event, clock())
        # The peer of the last message writes first: it is a start or an outcome, after mere receipts.
        if len(instructions) > 1 and isinstance(last := instructions[-1], Send) and isinstance(last.to, Pid):
            last.to.wake()
        for instruction in instructions:
            match instruction:
                case Send() if isinstance(instruction.to, Pid):
                    instruction.to.deliver(instruction.message)
                case Send(Call() as call, message):
                    call.reply(message)
                case Commit(changes):
                    self.ask("store", changes)
                case Consult(request):
                    self.cast("store", Call(request, lambda answer: self.pid.deliver(Continue(answer))))
                case Continue():
                    self.send_after(0, instruction)
                case Disconnect(Pid() as peer):
                    self.exit(peer, Reason.NOCONNECTION)
                case PulseNow():
                    self.ask("pulse", None)
                case Log(text):
                    log.info("%s", printable(text))
