"""The thread on which a client's session runs, and the way to reach it from any other."""

import asyncio
import contextlib
import socket
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import uvloop

from actorsched.actors import Pid, Shutdown, System
from actorsched.client.background.future_session import (
    CloseSession,
    FromBackend,
    FutureSession,
    PickUp,
    TakeSubmits,
)
from actorsched.client.job import Job
from actorsched.nodes import heap
from actorsched.nodes.protocol import forks, ids
from actorsched.nodes.protocol.transport import websocket


class _Loop(uvloop.Loop):
    """It lets another thread fork between two of its callbacks, when it holds no lock."""

    def ask_to_give_way(self) -> None:
        with contextlib.suppress(RuntimeError):  # It has closed, and its thread is about to end.
            self.call_soon_threadsafe(forks.give_way)

    async def getaddrinfo(self, host: Any, port: Any, **hints: int) -> Any:
        """It blocks, but a session has nothing else to do while it dials. The usual way starts libuv's
        threads, which take the resolver's locks, and which a forked child joins as it exits, and crashes."""
        return socket.getaddrinfo(host, port, **hints)


class SessionThread(threading.Thread):
    def __init__(self, session: FutureSession, on_exit: Callable[[object], None]) -> None:
        """`on_exit` is called on this thread, with the session's exit reason."""
        super().__init__(name="actorsched-session", daemon=True)
        self._session, self._on_exit = session, on_exit
        self._messages: deque[FromBackend] = deque()
        self._deliver_soon: Callable[[], object] | None = None  # Until the loop runs, messages just wait.

    def wake(self) -> None:
        self._send(TakeSubmits())

    def pick_up(self, job: Job, interval: ids.Interval) -> None:
        self._send(PickUp(job, interval))

    def close(self) -> None:
        self._send(CloseSession())

    def run(self) -> None:
        with forks.guard():
            try:
                forks.on_request((loop := _Loop()).ask_to_give_way)
                # Debug mode is off, since `-X dev` is about the user's loops.
                with asyncio.Runner(debug=False, loop_factory=lambda: loop) as runner:
                    reason = runner.run(self._main())
            except BaseException as error:
                reason = error
            self._on_exit(reason)

    def _send(self, message: FromBackend) -> None:
        self._messages.append(message)
        if self._deliver_soon is not None:
            with contextlib.suppress(RuntimeError):  # The session has ended.
                self._deliver_soon()

    async def _main(self) -> object:
        system = System()
        heap.keep_blocks_up_to(1 << 20)
        heap.keep_tidy(system.loop, collect_cycles=False)  # The program decides when to collect.
        pid = system.spawn(self._session)
        self._deliver_soon = partial(system.loop.call_soon_threadsafe, self._deliver, pid)
        self._deliver(pid)
        reason = await pid.exited()
        await websocket.closed()
        return reason.detail if isinstance(reason, Shutdown) else reason

    def _deliver(self, pid: Pid) -> None:
        while self._messages:
            pid.send(self._messages.popleft())
