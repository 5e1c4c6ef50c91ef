"""The uplink actor: it keeps one peer connected to the distributor, wherever that has moved."""

import logging

from msgspec import Struct

from actorsched.actors import Actor, CallFailed, Exit, Pid, Shutdown
from actorsched.nodes.protocol import WORKER_PATH
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.errors import AccessRefused, NoDistributor
from actorsched.nodes.protocol.messages.live_views import ReadTree
from actorsched.nodes.protocol.messages.payloads import Piece, Results
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.protocol.messages.work import ToWorker
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.transport import websocket
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.worker.core.events import Connected
from actorsched.nodes.worker.sensors import Locate

log = logging.getLogger("actorsched.worker")

LONGEST_PAUSE = 1.0
COMPLAIN_AFTER = 1.0  # Seconds; a distributor that starts alongside us takes a moment.
_ACCEPTS = ToWorker | Piece | Results | Refused | ReadTree


class NewPeer(Struct, frozen=True):
    peer: Pid
    connected: Connected


class Uplink(Actor):
    """It does not trap exits while it dials, so that a shutdown need not wait for a time-out."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._failures = 0
        self._since = clock()
        self._complaint = ""

    async def init(self) -> None:
        self.send(self.pid, Locate())

    async def handle(self, message: Locate | Exit) -> None:
        if isinstance(message, Exit):
            self.pid.traps = False
            if isinstance(message.reason, Shutdown):
                log.warning("dropped the connection: %s", printable(str(message.reason.detail)))
            if clock() - self._since > LONGEST_PAUSE:  # One that drops us at once is not to be hammered.
                self._failures = 0
            self._since = clock()
            self._dial_later()
            return
        try:
            await self._dial()
        except AccessRefused as refusal:
            self.send("worker", refusal)
        except (NoDistributor, CallFailed) as problem:
            if str(problem) != self._complaint and clock() - self._since > COMPLAIN_AFTER:
                self._complaint = str(problem)
                log.info("waiting: %s", problem)
            self._dial_later()

    async def _dial(self) -> None:
        located = await self.call("folder", Locate(), timeout=None)
        if isinstance(located, Exception):
            raise located
        access, pulse = located
        worker = self.system.names["worker"]
        peer = await websocket.connect(
            self, self._locator, access, WORKER_PATH, worker, _ACCEPTS, "distributor"
        )
        self.pid.traps = True
        self._since, self._complaint = clock(), ""
        self.send(worker, NewPeer(peer, Connected(access.fingerprint, pulse)))
        log.info("connected to the distributor at %s", access.address)

    def _dial_later(self) -> None:
        self._failures += 1
        self.send_after(websocket.pause_after(self._failures, LONGEST_PAUSE), Locate())
