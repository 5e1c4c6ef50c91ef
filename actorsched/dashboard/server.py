"""The page's web server, and what keeps everyone but its owner out.

The key is the first part of every path. A cookie would not do: the browser would also send it to any other
user's server on this machine, whatever its port.
"""

import asyncio
import contextlib
import hmac
import json
import logging
import re
import secrets
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError

from actorsched.client.remote import Remote
from actorsched.dashboard import actions, cluster, jobs
from actorsched.dashboard.query import View
from actorsched.dashboard.workflows import Workflows
from actorsched.nodes.protocol.errors import AccessRefused, ActorschedError, BadInput, NoDistributor
from actorsched.nodes.protocol.transport import json_form
from actorsched.nodes.protocol.transport.access import Locator

THREADS = 4
PATIENCE = 0.1  # This is enough to replace a connection that was closed. The page asks again by itself.
VIEW_TIMEOUT = 6.0  # The page must not say that it is live for long while the distributor stalls.
ACTION_TIMEOUT = 300.0

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

_log = logging.getLogger("actorsched.dashboard")
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        problem = (error.strerror or "").partition(" (")[0].lower()
        raise BadInput(f"cannot listen on port {port}: {problem}; give another --port, or none") from None


class Dashboard:
    def __init__(self, locator: Locator) -> None:
        self.key = secrets.token_urlsafe(24)
        self._locator = locator
        self._threads, self._own = ThreadPoolExecutor(THREADS), threading.local()
        self._files = {
            path.relative_to(_STATIC).as_posix(): (path.read_bytes(), _TYPES[path.suffix])
            for path in _STATIC.rglob("*")
            if path.suffix in _TYPES
        }
        workflows = Workflows()
        self._views: dict[str, View] = {
            "api/overview": cluster.overview,
            "api/jobs": jobs.listing,
            "api/job": jobs.detail,
            "api/log": jobs.log,
            "api/workers": cluster.workers,
            "api/timeline": cluster.timeline,
            "api/workflows": workflows.listing,
            "api/workflow": workflows.detail,
            "api/allocations": cluster.allocations,
            "api/actors": cluster.actors,
        }

    async def serve(self, port: socket.socket) -> None:
        http = web.Server(self._respond, logger=_log, access_log=None)
        # `serve_forever` will not do: from Python 3.12 on, Ctrl-C then waits for the browser to hang up.
        with contextlib.closing(await asyncio.get_running_loop().create_server(http, sock=port)):
            await asyncio.Event().wait()

    async def _respond(self, request: web.BaseRequest) -> web.StreamResponse:
        response = await self._route(request)
        response.headers.update(_HEADERS)
        return response

    async def _route(self, request: web.BaseRequest) -> web.Response:
        key, slash, path = request.rel_url.raw_path[1:].partition("/")
        if not (hmac.compare_digest(ascii(key), ascii(self.key)) and _is_from_our_page(request)):
            return web.Response(status=403, text="Open the address that `actorsched dashboard` printed.\n")
        if not slash:
            return web.Response(status=307, headers={"Location": f"/{self.key}/"})
        if request.method == "GET" and (file := self._files.get(path or "index.html")):
            return web.Response(body=file[0], content_type=file[1], charset="utf-8")
        if request.method == "GET" and path in self._views:
            return await self._answer(partial(self._views[path], query=request.query), VIEW_TIMEOUT)
        if (request.method, path, request.content_type) == ("POST", "api/act", "application/json"):
            return await self._answer(partial(actions.perform, body=await request.read()), ACTION_TIMEOUT)
        return web.Response(status=404, text="There is no such page.\n")

    async def _answer(self, work: Callable[[Remote], object], timeout: float) -> web.Response:
        def on_a_thread() -> bytes:
            if not hasattr(self._own, "remote"):
                self._own.remote = Remote(self._locator, PATIENCE)
            self._own.remote.timeout = timeout
            return json_form.encode(work(self._own.remote))

        try:
            body = await asyncio.get_running_loop().run_in_executor(self._threads, on_a_thread)
        except ActorschedError as error:
            status = 503 if isinstance(error, NoDistributor | AccessRefused) else 400
            return web.json_response(text=json.dumps({"error": str(error)}), status=status)
        return web.Response(body=body, content_type="application/json")


def _is_from_our_page(request: web.BaseRequest) -> bool:
    """This guards against a key that has leaked. The port is not checked, since `ssh -L` may change it."""
    if not _LOOPBACK.fullmatch(request.headers.get("Host", "")):  # A site has pointed its name at us.
        return False
    if request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document":
        return True  # A link from anywhere may open the page, which changes nothing.
    return request.headers.get("Sec-Fetch-Site", "same-origin") == "same-origin"
