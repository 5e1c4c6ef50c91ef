"""Blocking TLS connections that are safe in a program whose other threads fork."""

import errno
import select
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any

from actorsched.nodes.protocol import forks


class _Socket(ssl.SSLSocket):
    """OpenSSL runs under the fork guard. A fork cannot wait for the network, so the waiting is done here."""

    _timeout: float | None = None

    def gettimeout(self) -> float | None:
        return self._timeout

    def settimeout(self, value: float | None) -> None:
        self._timeout = value
        super().settimeout(0)

    def do_handshake(self, block: bool = False) -> None:
        self._when_ready(super().do_handshake)

    def read(self, len: int = 1024, buffer: Any = None) -> Any:
        return self._when_ready(super().read, len, buffer)

    def send(self, data: Any, flags: int = 0) -> Any:
        return self._when_ready(super().send, data, flags)

    def _when_ready(self, step: Callable[..., Any], *arguments: object) -> Any:
        began = time.monotonic()
        while True:
            try:
                with forks.guard():
                    return step(*arguments)
            except ssl.SSLWantReadError:
                event = select.POLLIN
            except ssl.SSLWantWriteError:
                event = select.POLLOUT
            left = None if self._timeout is None else max(0.0, began + self._timeout - time.monotonic())
            (poller := select.poll()).register(self, event)
            if not poller.poll(left and 1000 * left):
                raise TimeoutError("timed out")


def dial(host: str, port: int, timeout: float) -> socket.socket:
    """It is like `socket.create_connection`, but only the lookup holds up a fork."""
    with forks.guard():
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    problem = OSError(errno.EADDRNOTAVAIL, "it has no address")
    for family, kind, protocol, _, address in addresses:
        line = None
        try:
            line = socket.socket(family, kind, protocol)
            line.settimeout(timeout)
            line.connect(address)
            line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return line
        except BaseException as error:
            if line is not None:
                line.close()
            if not isinstance(error, OSError):
                raise
            problem = error
    raise problem


def secured(line: socket.socket, timeout: float) -> ssl.SSLSocket:
    """It takes over the socket. Any certificate passes, so the caller must check the fingerprint."""
    with line, forks.guard():
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.sslsocket_class = _Socket
        secure = context.wrap_socket(line, do_handshake_on_connect=False)
    try:
        secure.settimeout(timeout)
        secure.do_handshake()
    except BaseException:
        secure.close()
        raise
    return secure
