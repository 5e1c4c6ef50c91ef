"""The listener actor: it owns the port, publishes the access file, and starts a peer for each WebSocket."""

import asyncio
import contextlib
import logging
import os
import re
from importlib import import_module

import msgspec

# `aiohttp.web` has all these, but takes twice as long to load, for its router and applications.
from aiohttp.http import HttpProcessingError
from aiohttp.web_protocol import RequestPayloadError
from aiohttp.web_request import BaseRequest
from aiohttp.web_response import Response, StreamResponse
from aiohttp.web_server import Server
from aiohttp.web_ws import WebSocketResponse
from msgspec.structs import replace

from actorsched.actors import Actor, CallFailed, Exit, Shutdown, codec
from actorsched.actors.peer import Peer
from actorsched.nodes.distributor import atomic_files
from actorsched.nodes.distributor.config import DistributorConfig
from actorsched.nodes.distributor.server import addresses, api, credentials
from actorsched.nodes.distributor.server.token_gate import GREETING_TIMEOUT, TokenGate
from actorsched.nodes.protocol import OLDEST_WORKER, VERSION, VERSION_HEADER, WORKER_PATH
from actorsched.nodes.protocol.errors import NoDistributor
from actorsched.nodes.protocol.messages.live_views import Tree
from actorsched.nodes.protocol.messages.payloads import Read
from actorsched.nodes.protocol.messages.requests import ANSWERS, LARGEST_REQUEST, FromClient, Request, Submit
from actorsched.nodes.protocol.messages.work import FromWorker
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.transport import json_form
from actorsched.nodes.protocol.transport.access import ACCESS_FILE, Access, Locator

log = logging.getLogger("actorsched.distributor")

_SOCKETS = {WORKER_PATH: FromWorker | Read | Tree, "/client": FromClient}


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Invalid HTTP, or a peer that hung up before it was answered, needs no traceback in the log."""
    theirs = HttpProcessingError, RequestPayloadError, ConnectionError
    return not (record.exc_info and isinstance(record.exc_info[1], theirs))


_http_log = log.getChild("http")
_http_log.addFilter(_is_our_fault)


def _is_understood(path: str, version: str) -> bool:
    """An older worker is let in, since to refuse it would cost its jobs."""
    if path == WORKER_PATH and re.fullmatch("[0-9]{1,9}", version):
        return int(version) >= OLDEST_WORKER
    return version == str(VERSION)


class Listener(Actor[Exit]):
    trap_exits = True  # Its peers end all the time.

    def __init__(self, config: DistributorConfig) -> None:
        self._config = config
        self._server: asyncio.Server | None = None

    async def init(self) -> None:
        config = self._config
        secrets = credentials.load(config.folder)
        previous = None
        with contextlib.suppress(NoDistributor):
            previous = Locator(config.folder).read()
        port = addresses.listen(config.host, config.port, previous.port if previous else None)
        access = Access(
            addresses.hosts(config.host), port.getsockname()[1], secrets.fingerprint, secrets.token
        )
        self._http = Server(self._route, logger=_http_log, access_log=None, handler_cancellation=True)
        self._server = await self.system.loop.create_server(
            lambda: TokenGate(secrets.token, self._http),
            sock=port,
            ssl=secrets.context,
            backlog=4096,
            ssl_handshake_timeout=GREETING_TIMEOUT,
        )
        if access != previous:
            atomic_files.write(os.path.join(config.folder, ACCESS_FILE), msgspec.json.encode(access))
        log.info("listening on %s with state in %s", access.address, config.folder)

    async def handle(self, message: Exit) -> None:
        """Only peers' exits arrive, and it is the distributor that acts on those."""
        if isinstance(message.reason, Shutdown):
            log.warning("dropped a connection: %s", printable(str(message.reason.detail)))

    def release(self) -> None:
        if self._server is not None:
            self._server.close()
            for connection in self._http.connections:
                if connection.transport is not None:
                    connection.transport.abort()

    async def _route(self, request: BaseRequest) -> StreamResponse:
        if not _is_understood(request.path, request.headers.get(VERSION_HEADER, str(VERSION))):
            text = f"this distributor speaks protocol version {VERSION}"
            return Response(status=426, text=text, headers={VERSION_HEADER: str(VERSION)})
        if request.path in _SOCKETS:
            return await self._serve_socket(request)
        try:
            if request.path == "/metrics":
                return await self._serve_metrics()
            if request.path == "/api":
                return Response() if request.method == "GET" else await self._serve_request(request)
        except CallFailed:  # It is being restarted, and the client asks again.
            return Response(status=503)
        return Response(status=404, text="no such path")

    async def _serve_metrics(self) -> StreamResponse:
        # It loads only if someone scrapes, and on a thread, since heartbeats must not wait for a slow disk.
        metrics = await asyncio.to_thread(import_module, "actorsched.nodes.distributor.server.metrics")
        return Response(
            body=await metrics.scrape(self.system), headers={"Content-Type": metrics.CONTENT_TYPE}
        )

    async def _serve_socket(self, request: BaseRequest) -> StreamResponse:
        distributor, transport = self.system.whereis("distributor"), request.transport
        if distributor is None or transport is None:
            return Response(status=503)
        socket = WebSocketResponse(compress=False, max_msg_size=LARGEST_REQUEST)
        await socket.prepare(request)
        is_worker = request.path == WORKER_PATH
        peer = Peer(socket, transport.abort, distributor, _SOCKETS[request.path], ANSWERS, is_worker)
        await self.spawn_link(peer).exited()
        return socket

    async def _serve_request(self, request: BaseRequest) -> StreamResponse:
        if request.content_length is None or request.content_length > LARGEST_REQUEST:
            return Response(status=413, text=f"a request needs a length of at most {LARGEST_REQUEST} bytes")
        is_json = request.content_type == "application/json"
        form = json_form if is_json else codec
        try:
            message = form.decode(await request.content.read(), Request)
        except (ValueError, HttpProcessingError, RequestPayloadError) as error:
            hint = "" if is_json else "; for JSON, send Content-Type: application/json"
            return Response(status=400, text=ascii(str(error)) + hint)
        if is_json and isinstance(message, Submit):  # `curl --retry` cannot mark what it sends again.
            message = replace(message, resent=True)
        body = form.encode(await api.answer(self.system, message))
        return Response(body=body, content_type="application/json" if is_json else "application/msgpack")
