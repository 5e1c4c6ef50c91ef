"""The lasting way to reach the distributor: a WebSocket with a peer actor on it, which outlasts outages."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import aiohttp

from actorsched.actors import Actor, CallFailed, Pid, Shutdown
from actorsched.actors.peer import Peer
from actorsched.nodes.protocol import VERSION_HEADER, WORKER_PATH
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.errors import NoDistributor
from actorsched.nodes.protocol.messages.requests import ANSWERS
from actorsched.nodes.protocol.transport.access import WRONG_CERTIFICATE, Access, Locator, refusal
from actorsched.nodes.protocol.transport.https import CONNECT_TIMEOUT, notice_dead_hosts

LONGEST_PAUSE = 1.0  # At most this many seconds pass between two dials.

_closing: set[asyncio.Task[None]] = set()


async def keep_connected(
    actor: Actor,
    dial: Callable[[], Awaitable[Pid]],
    on_unreachable: Callable[[Exception, float], None],
    on_malformed: Callable[[object], None],
) -> NoReturn:
    """It dials whenever there is no connection. Meanwhile the actor, which traps exits, handles its messages.

    `dial` calls `connect`. `on_unreachable` is told why that failed, and how many seconds the outage has
    lasted. `on_malformed` is told of a message that ended a connection. Either may raise an error to give up,
    and AccessRefused from `dial` is raised too.
    """
    failures, lost_at = 0, clock()
    while True:
        try:
            # A handshake that is cancelled leaves its socket open.
            peer = await actor.wait_for(dial(), grace=CONNECT_TIMEOUT)
        except (NoDistributor, CallFailed) as problem:
            on_unreachable(problem, clock() - lost_at)
        else:
            connected_at = clock()
            await _until_lost(actor, peer)
            if isinstance(peer.reason, Shutdown):
                on_malformed(peer.reason.detail)
            # A distributor that drops each connection at once is not to be hammered.
            if (lost_at := clock()) - connected_at > LONGEST_PAUSE:
                failures = 0
        failures += 1
        await actor.sleep(_pause_after(failures))


async def connect(
    parent: Actor,
    locator: Locator,
    access: Access,
    path: str,
    owner: Pid,
    accepts: Any,
    name: str | None = None,
) -> Pid:
    """It returns a peer that is linked to `parent`. It raises NoDistributor or AccessRefused."""
    connector = aiohttp.TCPConnector(ssl=aiohttp.Fingerprint(bytes.fromhex(access.fingerprint)))
    session = aiohttp.ClientSession(connector=connector, headers=access.headers)
    try:
        websocket = await _dial(session, locator, access, path)
    except BaseException:
        await session.close()
        raise
    notice_dead_hosts(websocket.get_extra_info("socket"))

    async def close() -> None:
        await session.close()  # This comes first, so that nothing waits for a farewell from the other side.
        await websocket.close()

    def drop() -> None:
        _closing.add(task := asyncio.create_task(close()))
        task.add_done_callback(_closing.discard)

    return parent.spawn_link(Peer(websocket, drop, owner, accepts, ANSWERS, path == WORKER_PATH), name)


async def closed() -> None:
    """It returns when the dropped connections have been closed."""
    await asyncio.gather(*(task for task in list(_closing) if task.get_loop() is asyncio.get_running_loop()))


async def _until_lost(actor: Actor, peer: Pid) -> None:
    """The actor also handles all that came on this connection, lest it be taken for the next one's."""
    await actor.until(lambda: not (peer.alive or actor.pid.backlog))


def _pause_after(failures: int) -> float:
    """The pause is jittered, so that a thousand nodes do not come back in step."""
    return min(LONGEST_PAUSE, 0.005 * 1.3 ** min(failures, 50)) * random.uniform(0.5, 1.0)


async def _dial(
    session: aiohttp.ClientSession, locator: Locator, access: Access, path: str
) -> aiohttp.ClientWebSocketResponse[Any]:
    problems = []
    for host in access.hosts:
        address = f"[{host}]" if ":" in host else host
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                return await session.ws_connect(f"wss://{address}:{access.port}{path}", max_msg_size=0)
        except aiohttp.WSServerHandshakeError as error:
            version = error.headers.get(VERSION_HEADER) if error.headers else None
            raise refusal(access, error.status, version) or locator.unreachable(access, str(error)) from None
        except aiohttp.ServerFingerprintMismatch:
            problems.append(WRONG_CERTIFICATE)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            problems.append(getattr(error, "strerror", None) or type(error).__name__)
    raise locator.unreachable(access, problems[0])
