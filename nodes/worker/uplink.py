"""The uplink actor: it keeps one peer connected to the distributor, wherever that has moved."""

import logging
import math

from msgspec import Struct

from actorsched.actors import Exit, Pid, Procedure
from actorsched.nodes.protocol import WORKER_PATH
from actorsched.nodes.protocol.errors import AccessRefused
from actorsched.nodes.protocol.messages.live_views import ReadTree
from actorsched.nodes.protocol.messages.payloads import Piece, Results
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.protocol.messages.work import ToWorker
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.transport import websocket
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.worker.core.events import Connected, Quit
from actorsched.nodes.worker.sensors import Locate

log = logging.getLogger("actorsched.worker")

COMPLAIN_AFTER = 1.0  # Seconds. A distributor that starts alongside the worker takes a moment.
_ACCEPTS = ToWorker | Piece | Results | Refused | ReadTree


class NewPeer(Struct, frozen=True):
    peer: Pid
    connected: Connected


class _HasQuit(Exception):
    pass


class Uplink(Procedure[Exit | Quit]):
    """The peer is linked to this actor, but what arrives on it goes to the worker."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._complaint = ""
        self._has_quit = False

    async def run(self) -> None:
        try:
            await websocket.keep_connected(self, self._dial, self._on_unreachable, _on_malformed)
        except AccessRefused as refusal:
            self.send("worker", refusal)
        except _HasQuit:
            pass
        await self.sleep(math.inf)  # An uplink that ended would be restarted, and would dial again.

    async def handle(self, message: Exit | Quit) -> None:
        """When the peer has ended, `keep_connected` dials again, unless the worker has quit."""
        self._has_quit |= isinstance(message, Quit)

    async def _dial(self) -> Pid:
        if self._has_quit:
            raise _HasQuit
        located = await self.call("folder", Locate(), timeout=None)
        if isinstance(located, Exception):
            raise located
        access, pulse = located
        worker = self.system.whereis("worker")
        assert worker is not None  # The uplink starts after it, and is restarted with it.
        peer = await websocket.connect(
            self, self._locator, access, WORKER_PATH, worker, _ACCEPTS, "distributor"
        )
        self._complaint = ""
        self.send(worker, NewPeer(peer, Connected(access.fingerprint, pulse)))
        log.info("connected to the distributor at %s", access.address)
        return peer

    def _on_unreachable(self, problem: Exception, seconds: float) -> None:
        if str(problem) != self._complaint and seconds > COMPLAIN_AFTER:
            self._complaint = str(problem)
            log.info("waiting: %s", problem)


def _on_malformed(problem: object) -> None:
    log.warning("dropped the connection: %s", printable(str(problem)))
