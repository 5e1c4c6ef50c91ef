"""The first thing that a connection meets. Nothing is parsed or routed until it has shown the token."""

import asyncio
import hmac
import re
from collections.abc import Callable

from actorsched.nodes.protocol import VERSION, VERSION_HEADER

LONGEST_GREETING = 4096
GREETING_TIMEOUT = 10.0

_TOKEN = re.compile(rb"\r\nauthorization: *bearer +(\S+) *\r\n", re.IGNORECASE)


class TokenGate(asyncio.Protocol):
    """Reads the first request's head, then hands the connection over to the HTTP server, or hangs up."""

    def __init__(self, token: str, server: Callable[[], asyncio.Protocol]) -> None:
        self._token, self._server = token.encode(), server
        self._received = b""
        self._refused = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: asyncio.Transport = transport  # type: ignore[assignment]  # uvloop's are no subclass.
        self._deadline = asyncio.get_running_loop().call_later(GREETING_TIMEOUT, self._transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        self._received += data
        end = self._received.find(b"\r\n\r\n", 0, LONGEST_GREETING)
        if end < 0:
            if len(self._received) >= LONGEST_GREETING:
                self._refuse("431 Request Header Fields Too Large", f"at most {LONGEST_GREETING} bytes")
        elif (shown := _TOKEN.search(self._received, 0, end + 2)) and hmac.compare_digest(
            shown[1], self._token
        ):
            self._deadline.cancel()
            self._transport.set_protocol(handler := self._server())
            handler.connection_made(self._transport)
            handler.data_received(self._received)
        else:
            self._refuse("401 Unauthorized", "the token is missing or wrong")

    def _refuse(self, status: str, text: str) -> None:
        head = f"HTTP/1.1 {status}\r\n{VERSION_HEADER}: {VERSION}\r\nConnection: close\r\n"
        self._transport.write(f"{head}Content-Length: {len(text)}\r\n\r\n{text}".encode())
        # `close` would read on until the other side closes. The pause lets the answer out before `abort`.
        self._refused = True
        self._transport.pause_reading()
        asyncio.get_running_loop().call_later(0.005, self._transport.abort)
