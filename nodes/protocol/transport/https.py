"""The blocking way to ask the distributor something. It loads fast, which one-shot commands need."""

import hashlib
import http.client
import math
import socket
import time
from collections.abc import Callable
from typing import TypeVar

import msgspec

from actorsched.actors import codec
from actorsched.nodes.protocol import VERSION_HEADER
from actorsched.nodes.protocol.errors import BadInput, NoDistributor, misunderstanding
from actorsched.nodes.protocol.messages.requests import Refused, Reply, Request, Submit
from actorsched.nodes.protocol.transport import tls
from actorsched.nodes.protocol.transport.access import WRONG_CERTIFICATE, Access, Locator, refusal

CONNECT_TIMEOUT = 3.0
HANDSHAKE_TIMEOUT = 10.0  # It is longer, since something listens there and may only be busy.
REPLY_TIMEOUT = 60.0
RETRY_INTERVAL = 0.2

R = TypeVar("R")


class Connection:
    """It serves one thread. If the distributor was there and goes away, requests wait for it to come back.

    They wait `patience` seconds, and call `on_outage` once when they start to.
    """

    def __init__(
        self,
        locator: Locator,
        patience: float = 30.0,
        on_outage: Callable[[], None] = lambda: None,
        timeout: float = REPLY_TIMEOUT,
    ) -> None:
        self.locator, self.patience, self.on_outage, self.timeout = locator, patience, on_outage, timeout
        self.deadline = math.inf  # No request waits for the distributor beyond this `time.monotonic`.
        self.was_there = False
        self._http: http.client.HTTPConnection | None = None

    def ask(self, request: Request, kind: type[R]) -> R:
        reply = self.exchange(request)
        if not isinstance(reply, kind):
            raise misunderstanding(f"a {type(reply).__name__} is no answer to a {type(request).__name__}")
        return reply

    def exchange(self, request: Request) -> Reply:
        lost_at, failures = None, 0
        while True:
            try:
                return self._exchange_once(request)
            except NoDistributor:
                self.close()
                failures += 1
                lost_at = lost_at or time.monotonic()
                if not self.was_there or time.monotonic() >= min(lost_at + self.patience, self.deadline):
                    raise
            if isinstance(request, Submit):
                request = msgspec.structs.replace(request, resent=True)
            if failures == 2:  # The first may only be an idle connection that was closed.
                self.on_outage()
            if failures >= 2:
                time.sleep(RETRY_INTERVAL)

    def open(self) -> None:
        if self._http is not None:
            return
        self._access = access = self.locator.read()
        problems = []
        for host in access.hosts:
            try:
                self._http = _connect(host, access, self._time_left())
                break
            except (OSError, ValueError, http.client.HTTPException) as error:
                problems.append(_describe(error))
        else:
            raise self.locator.unreachable(access, problems[0])
        # A GET comes first, because a server that refuses us hangs up in the middle of a large body.
        self._send("GET", None)
        self.was_there = True

    def close(self) -> None:
        if self._http is not None:
            self._http.close()
            self._http = None

    def _exchange_once(self, request: Request) -> Reply:
        self.open()
        try:
            reply: Reply = codec.decode(self._send("POST", codec.encode(request)), Reply)
        except UnicodeEncodeError as error:  # Half of a surrogate pair stands for no bytes.
            raise BadInput(f"{error.object!r} is not valid text") from None
        except codec.Malformed as error:
            raise misunderstanding(error) from None
        if isinstance(reply, Refused):
            raise reply.error()
        return reply

    def _time_left(self) -> float:
        left = self.deadline + CONNECT_TIMEOUT - time.monotonic()
        return max(CONNECT_TIMEOUT / 3, min(self.timeout, left))

    def _send(self, method: str, body: bytes | None) -> bytes:
        assert self._http is not None
        try:
            if self._http.sock is None:
                raise ConnectionError("it closed the connection")
            self._http.sock.settimeout(self._time_left())
            self._http.request(method, "/api", body, self._access.headers)
            with self._http.getresponse() as response:  # Its finalizer would swallow a Ctrl-C in silence.
                data = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise self.locator.unreachable(self._access, _describe(error)) from None
        except BaseException:
            self.close()  # Ctrl-C has left half an exchange on it.
            raise
        if refused := refusal(self._access, response.status, response.getheader(VERSION_HEADER)):
            self.close()
            raise refused
        if response.status in (400, 413):
            raise BadInput(data.decode(errors="replace"))
        if response.status != 200:
            raise self.locator.unreachable(self._access, f"it said {response.status} {response.reason}")
        return data


def _connect(host: str, access: Access, timeout: float) -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection(host, access.port)
    connection.auto_open = 0  # A silent reconnect would skip the check.
    line = tls.dial(host, access.port, min(timeout, CONNECT_TIMEOUT))
    connection.sock = tls.secured(line, min(timeout, HANDSHAKE_TIMEOUT))
    notice_dead_hosts(connection.sock)
    certificate = connection.sock.getpeercert(binary_form=True) or b""
    if hashlib.sha256(certificate).hexdigest() != access.fingerprint:
        connection.close()
        raise ConnectionError(WRONG_CERTIFICATE)
    return connection


def notice_dead_hosts(connection: socket.socket | None) -> None:
    """A host that loses power closes nothing, so the kernel is told to find that out in about 20 s."""
    if connection is not None and hasattr(socket, "TCP_USER_TIMEOUT"):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 20_000)


def _describe(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
