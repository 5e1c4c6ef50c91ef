"""Makes a thread a linked, supervised child, for work that blocks."""

from __future__ import annotations

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any

from actorsched.actors.actor import Actor
from actorsched.actors.pid import Exit, Pid
from actorsched.actors.signals import Call, Reason

# The thread gets this many requests at once. The rest wait in the mailbox, where `backlog` counts them.
IN_FLIGHT = 64


class Resource:
    """What a thread works on. Every method runs on that thread; an exception is the actor's crash."""

    def open(self) -> None:
        """Runs first; the actor's start waits for it."""

    def handle(self, request: Any) -> object:
        """Runs for each message. For a call, the result is the reply."""
        raise NotImplementedError

    def close(self) -> None:
        """Runs last, even if `open` failed. After a kill it may run when a successor has already started."""


class ThreadActor(Actor):
    """The thread's stand-in on the loop: it owns the pid, name and links, and passes messages on."""

    trap_exits = True

    def __init__(self, resource: Resource) -> None:
        self._resource = resource
        self._calls: queue.SimpleQueue[Call | None] = queue.SimpleQueue()  # None ends the thread.
        self._room = asyncio.Semaphore(IN_FLIGHT)

    async def init(self) -> None:
        self._opened: asyncio.Future[None] = self.system.loop.create_future()
        self._ended = asyncio.Event()
        # It is a daemon, since a stuck call must not keep the process alive.
        threading.Thread(target=self._run_thread, name=self.pid.name, daemon=True).start()
        await self._opened

    async def handle(self, message: object) -> None:
        if isinstance(message, Exit):
            if message.reason is not Reason.NORMAL:
                self.stop(message.reason)
            return
        await self._room.acquire()
        self._calls.put(message if isinstance(message, Call) else Call(message, _ignore))

    async def terminate(self, reason: object) -> None:
        self._calls.put(None)
        await self._ended.wait()

    def release(self) -> None:
        self._calls.put(None)

    # These run on the thread.

    def _run_thread(self) -> None:
        reason: object = Reason.SHUTDOWN
        try:
            self._resource.open()
            self._post(self._opened.set_result, None)
            while (call := self._calls.get()) is not None and self.pid.alive:
                self._post(self._on_result, call.reply, self._resource.handle(call.request))
        except BaseException as error:
            reason = error
        try:
            self._resource.close()
        except BaseException as error:
            reason = error if reason is Reason.SHUTDOWN else reason
        self._post(self._on_finished, reason)  # This comes last, so that a successor finds the resource free.

    def _post(self, callback: Callable[..., None], *arguments: object) -> None:
        def unless_dead() -> None:
            if self.pid.alive:
                callback(*arguments)

        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self.system.loop.call_soon_threadsafe(unless_dead)

    # These run on the loop, when the thread posts them.

    def _on_result(self, reply: Callable[[object], None], result: object) -> None:
        self._room.release()
        reply(result)

    def _on_finished(self, reason: object) -> None:
        self._ended.set()
        if not self._opened.done():  # So `init` fails, as any actor's would.
            self.stop(reason)
            self._opened.set_result(None)
        elif reason is not Reason.SHUTDOWN:
            self.system.report_crash(self.pid, reason)
            self.pid.die(reason)


def _ignore(result: object) -> None:
    pass


class Sampler(ThreadActor):
    """Has its resource handle `None` every `interval` seconds, and casts each result that is not None."""

    def __init__(self, resource: Resource, interval: float, to: Pid | str) -> None:
        super().__init__(resource)
        self._interval, self._to = interval, to
        self._sample = Call(None, self._sampled)

    async def init(self) -> None:
        await super().init()
        self.send(self.pid, self._sample)

    def _sampled(self, result: object) -> None:
        if result is not None:
            self.cast(self._to, result)
        self.send_after(self._interval, self._sample)
