"""The peer: an actor that stands for a remote node, over a WebSocket."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import socket as sockets
import struct
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any

import aiohttp
from msgspec import Meta, Struct

from actorsched.actors import codec
from actorsched.actors.actor import Actor
from actorsched.actors.pid import Down, Pid
from actorsched.actors.signals import Call, CallFailed, Reason, Shutdown

if TYPE_CHECKING:
    from aiohttp.web import WebSocketResponse

OWNER_BACKLOG = 256  # With more than this in its owner's mailbox, a peer stops reading.
LAST_WORD_TIMEOUT = 1.0
TRICKLE_PERIOD = 1.0
TRICKLE_BYTES = 4096  # This is more than the small messages of one period.
_BYTES_RECEIVED = struct.Struct("128xQ")  # This is a field of Linux's `struct tcp_info`.
_UNREADABLE = aiohttp.WSCloseCode.PROTOCOL_ERROR, aiohttp.WSCloseCode.MESSAGE_TOO_BIG
_Number = Annotated[int, Meta(le=1 << 62)]  # A reply has its negative, which msgpack must be able to hold.


class Received(Struct, frozen=True):
    """What the remote node sent together, in order. Its calls are `Call`s."""

    peer: Pid
    messages: list[Any]


class Trickle(Struct, frozen=True):
    """It comes in `Received` while something large is on its way, and shows that the other side lives."""


class _Reply(Struct, frozen=True):
    number: int
    value: object


class Peer(Actor):
    """What is sent to a peer, or asked of it, reaches the owner of the peer at the other end.

    It exits with `noconnection` when the connection or its owner ends, and drops the connection at its exit.
    `accepts` is the union of tagged msgspec structs that may arrive; anything else ends the peer, and
    the one at the other end, with `Shutdown(Malformed)`. `answers` has the types that travel only as calls,
    either way, each with the types of its reply. If it has any, no other type travels as a call.

    A frame is a msgpack list of `[number, message]`: 0 for a plain message, n for a call, -n for its reply.
    """

    def __init__(
        self,
        socket: aiohttp.ClientWebSocketResponse[Any] | WebSocketResponse[Any],
        drop: Callable[[], None],
        owner: Pid,
        accepts: Any,
        answers: Mapping[type, tuple[type, ...]] = MappingProxyType({}),
        reports_trickles: bool = False,
    ) -> None:
        self._socket, self._drop, self._owner, self._answers = socket, drop, owner, answers
        self._never_plain = {*answers, *itertools.chain(*answers.values())}
        self._frame = list[tuple[_Number, accepts]]
        self._outgoing: list[tuple[int, object]] = []
        self._numbers = itertools.count(1)
        self._calls: dict[int, Call] = {}
        self._reader: asyncio.Task[None] | None = None
        self._pause: asyncio.Task[None] | None = None
        self._reports_trickles = reports_trickles
        self._watch: asyncio.Task[None] | None = None
        self._frames = 0

    async def init(self) -> None:
        self.monitor(self._owner)
        self._reader = asyncio.create_task(self._read())
        if self._reports_trickles:
            self._watch = asyncio.create_task(self._watch_bytes())

    async def handle(self, message: object) -> None:
        if type(message) is Call:
            self._calls[number := next(self._numbers)] = message
            self._outgoing.append((number, message.request))
            if self._pause is not None and self._owner.calling is self.pid:
                self._pause.cancel()
        elif type(message) is _Reply:
            self._outgoing.append((-message.number, message.value))
        elif type(message) is Down:
            await self.flush()
            self.pid.die(Reason.NOCONNECTION)
        else:
            self._outgoing.append((0, message))

    async def flush(self) -> None:
        if self._outgoing and not self._socket.closed:  # The reader is then about to end us, and knows why.
            frame, self._outgoing = codec.encode(self._outgoing), []
            try:
                await self._socket.send_bytes(frame)
            except (OSError, aiohttp.ClientError):
                self.pid.die(Reason.NOCONNECTION)

    def release(self) -> None:
        for task in filter(None, (self._reader, self._watch)):
            task.cancel()
        self._drop()

    async def _read(self) -> None:
        reason: object = Reason.NOCONNECTION
        try:
            while (frame := await self._socket.receive()).type is aiohttp.WSMsgType.BINARY:
                self._frames += 1
                self._pass_on(codec.decode(frame.data, self._frame))
                # An owner that is in a call to this peer cannot catch up until the reply has been read.
                if self._owner.backlog > OWNER_BACKLOG and self._owner.calling is not self.pid:
                    await self._wait_for_owner()
            if frame.type is aiohttp.WSMsgType.TEXT:
                raise codec.Malformed("malformed message: it is text")
            if isinstance(frame.data, aiohttp.WebSocketError):
                raise codec.Malformed(f"malformed message: {frame.data}")
            if frame.type is aiohttp.WSMsgType.CLOSE and frame.data in _UNREADABLE:
                reason = Shutdown(
                    codec.Malformed(f"the other side got a {frame.extra or 'malformed message'}")
                )
        except codec.Malformed as error:
            reason = Shutdown(error)
            await self._close_with(error)
        except (OSError, aiohttp.ClientError):
            pass
        except Exception as error:
            self.system.report_crash(self.pid, reason := error)
        self.pid.die(reason)

    async def _watch_bytes(self) -> None:
        """Only the kernel knows of a frame that is not whole yet."""
        connection, before = self._socket.get_extra_info("socket"), 0
        with contextlib.suppress(OSError, struct.error):  # It has been closed, or this kernel does not say.
            while connection is not None:
                self._frames = 0
                await asyncio.sleep(TRICKLE_PERIOD)
                info = connection.getsockopt(sockets.IPPROTO_TCP, sockets.TCP_INFO, _BYTES_RECEIVED.size)
                (total,) = _BYTES_RECEIVED.unpack(info)
                if total - before > (TRICKLE_BYTES if self._frames else 0):
                    self.send(self._owner, Received(self.pid, [Trickle()]))
                before = total

    async def _close_with(self, error: codec.Malformed) -> None:
        """Says why it closes, or the other side would take it for an outage and send the same for ever."""
        why = str(error).encode("ascii", "backslashreplace")[:120]  # A closing frame holds little more.
        with contextlib.suppress(OSError):  # That covers a timeout too.
            async with asyncio.timeout(LAST_WORD_TIMEOUT):
                await self._socket.close(code=aiohttp.WSCloseCode.PROTOCOL_ERROR, message=why)

    async def _wait_for_owner(self) -> None:
        async def catch_up() -> None:
            with contextlib.suppress(CallFailed):
                await self.system.catch_up(self._owner)

        self._pause = pause = asyncio.create_task(catch_up())
        try:
            await asyncio.wait([pause])
        finally:
            self._pause = None
            pause.cancel()

    def _pass_on(self, frame: list[tuple[int, object]]) -> None:
        messages: list[object] = []
        for number, message in frame:
            if number == 0 and type(message) not in self._never_plain:
                messages.append(message)
            elif number > 0 and (type(message) in self._answers or not self._answers):
                messages.append(Call(message, partial(self._reply, number)))
            elif number >= 0:
                raise _out_of_place(message)
            elif call := self._calls.pop(-number, None):
                if not isinstance(message, self._answers.get(type(call.request), object)):
                    raise _out_of_place(message)
                if messages:  # A reply must not overtake what was sent before it.
                    self.send(self._owner, Received(self.pid, messages))
                    messages = []
                call.reply(message)
        if messages:
            self.send(self._owner, Received(self.pid, messages))

    def _reply(self, number: int, value: object) -> None:
        self.pid.send(_Reply(number, value))


def _out_of_place(message: object) -> codec.Malformed:
    return codec.Malformed(f"malformed message: a {type(message).__name__} that is out of place")
