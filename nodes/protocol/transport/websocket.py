"""The lasting way to reach the distributor: a WebSocket with a peer actor on it."""

import asyncio
import random
from typing import Any

import aiohttp

from actorsched.actors import Actor, Pid
from actorsched.actors.peer import Peer
from actorsched.nodes.protocol import VERSION_HEADER, WORKER_PATH
from actorsched.nodes.protocol.messages.requests import ANSWERS
from actorsched.nodes.protocol.transport.access import WRONG_CERTIFICATE, Access, Locator, refusal
from actorsched.nodes.protocol.transport.https import CONNECT_TIMEOUT, notice_dead_hosts

_closing: set[asyncio.Task[None]] = set()


async def connect(
    parent: Actor,
    locator: Locator,
    access: Access,
    path: str,
    owner: Pid,
    accepts: Any,
    name: str | None = None,
) -> Pid:
    """Returns a peer that is linked to `parent`. Raises NoDistributor or AccessRefused."""
    connector = aiohttp.TCPConnector(ssl=aiohttp.Fingerprint(bytes.fromhex(access.fingerprint)))
    session = aiohttp.ClientSession(connector=connector, headers=access.headers)
    try:
        websocket = await _dial(session, locator, access, path)
    except BaseException:
        await session.close()
        raise
    notice_dead_hosts(websocket.get_extra_info("socket"))

    async def close() -> None:
        await session.close()  # First, so that nothing waits for a farewell from the other side.
        await websocket.close()

    def drop() -> None:
        _closing.add(task := asyncio.create_task(close()))
        task.add_done_callback(_closing.discard)

    return parent.spawn_link(Peer(websocket, drop, owner, accepts, ANSWERS, path == WORKER_PATH), name)


async def closed() -> None:
    """Returns when the dropped connections have been closed."""
    await asyncio.gather(*(task for task in list(_closing) if task.get_loop() is asyncio.get_running_loop()))


def pause_after(failures: int, longest: float) -> float:
    """Jittered, so that a thousand nodes do not come back in step."""
    return min(longest, 0.005 * 1.3 ** min(failures, 50)) * random.uniform(0.5, 1.0)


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
