"""The actor at the worker's end of the line from its jobs."""

import contextlib
import os
import socket
import struct
from functools import partial

from msgspec import Struct

from actorsched.actors import Actor, Call, codec
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages import job_line
from actorsched.nodes.protocol.messages.job_line import Answer, Awaits
from actorsched.nodes.protocol.messages.work import MOST_AWAITED, Awaiting

_CREDENTIALS = struct.Struct("iII")
ACCEPT_AGAIN_AFTER = 0.1


class _Accept(Struct, frozen=True):
    pass


class JobListener(Actor[_Accept]):
    """It passes questions to the worker as calls. Of all the `Awaits` of an attempt, it sends the union."""

    def __init__(self, worker_id: str) -> None:
        self._address = job_line.address(worker_id)
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self._is_accepting = False
        self._connections: dict[int, socket.socket] = {}
        self._waits: dict[int, Awaits] = {}

    async def init(self) -> None:
        self._socket.bind(self._address)
        self._socket.listen(socket.SOMAXCONN)
        await self.handle(_Accept())

    async def handle(self, message: _Accept) -> None:
        self.system.poller.add(self._socket.fileno(), self._accept)
        self._is_accepting = True

    def release(self) -> None:
        self._stop_accepting()
        self._socket.close()
        for descriptor in list(self._connections):
            self._close(descriptor)

    def _stop_accepting(self) -> None:
        if self._is_accepting:
            self._is_accepting = False
            self.system.poller.remove(self._socket.fileno())

    def _accept(self, _: int) -> None:
        try:
            connection = self._socket.accept()[0]
        except OSError:  # Descriptors have run out, and the socket would stay readable meanwhile.
            self._stop_accepting()
            self.send_after(ACCEPT_AGAIN_AFTER, _Accept())
            return
        # Such a socket has no permissions, so any user of the machine can connect to it.
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        if _CREDENTIALS.unpack(credentials)[1] in (os.getuid(), 0):
            connection.setblocking(False)
            self._connections[connection.fileno()] = connection
            self.system.poller.add(connection.fileno(), self._read)
        else:
            connection.close()

    def _read(self, descriptor: int) -> None:
        connection = self._connections[descriptor]
        try:
            request = codec.decode(connection.recv(job_line.LONGEST_MESSAGE), job_line.Request)
        except BlockingIOError:
            return
        except (OSError, codec.Malformed):  # The end of the connection reads as an empty message.
            self._close(descriptor)
            return
        if isinstance(request, Awaits):
            self._waits[descriptor] = request
            self._report_waits(request)
        else:
            self.system.cast("worker", Call(request, partial(_answer, connection)))

    def _close(self, descriptor: int) -> None:
        self.system.poller.remove(descriptor)
        self._connections.pop(descriptor).close()
        if (wait := self._waits.pop(descriptor, None)) is not None:
            self._report_waits(wait)

    def _report_waits(self, changed: Awaits) -> None:
        attempt = changed.job, changed.attempt
        waits = [wait for wait in self._waits.values() if (wait.job, wait.attempt) == attempt]
        union = ids.merge([interval for wait in waits for interval in wait.intervals])
        self.system.cast("worker", Awaiting(*attempt, tuple(union[:MOST_AWAITED])))


def _answer(connection: socket.socket, refusal: str | None) -> None:
    with contextlib.suppress(OSError):  # The job has stopped waiting.
        connection.send(codec.encode(Answer(refusal)))
