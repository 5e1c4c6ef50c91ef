"""An actor: its callbacks, what it can do to others, and its one receive loop."""

from __future__ import annotations

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, overload

from actorsched.actors.pid import Down, Exit, Monitor, Pid, log
from actorsched.actors.signals import (
    PING,
    Call,
    CallFailed,
    M_contra,
    Reason,
    Returns,
    Shutdown,
    StopRequested,
    is_orderly,
)
from actorsched.actors.system import CALL_TIMEOUT, Spawnable
from actorsched.actors.timers import Timer

BATCH = 128  # An actor handles this many messages before the others get a turn.

T = TypeVar("T")


class _Shield:
    """Counts the `shield` blocks that an actor is in."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


class Actor(Spawnable[M_contra]):
    """Subclass it and override the callbacks. They run one at a time, in the actor's own task."""

    # These names are mangled, so that a subclass can have a `_stopping` of its own.
    __stopping = False
    __reason: object = None
    __must_unwind = False  # A stop has come, and no wait has raised StopRequested for it yet.
    __shield: _Shield | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in "init", "handle", "flush", "terminate":
            if not inspect.iscoroutinefunction(getattr(cls, name)):
                raise TypeError(f"write `async def {name}` in {cls.__name__}, not `def {name}`")

    # Callbacks. `Spawnable` has one more, `release`.

    async def init(self) -> None:
        """Runs first. `start` returns after it, and fails if it raises or stops."""

    async def handle(self, message: M_contra) -> None:
        """Runs for each message. An exception is a crash, and becomes the exit reason."""
        raise TypeError(f"{self.pid} does not expect {message!r}")

    async def flush(self) -> None:
        """Runs when the mailbox has emptied, or after a full batch: the place to act once for many."""

    async def terminate(self, reason: object) -> None:
        """Runs after `stop`, a crash, or the parent's trapped exit, but not a kill or a failed `init`."""

    # Messages

    def send(self, to: Pid[T] | str, message: T) -> None:
        if self.pid.alive:
            self.system.send(to, message)

    def cast(self, to: Pid[T] | str, message: T) -> None:
        if self.pid.alive:
            self.system.cast(to, message)

    def ask(self, to: Pid | str, request: object, wrap: Callable[[Any], M_contra] | None = None) -> None:
        """Calls without waiting: the reply, or `wrap(reply)`, arrives as a message, or never if `to` dies."""
        pid = self.pid
        self.cast(to, Call(request, pid.send if wrap is None else lambda reply: pid.send(wrap(reply))))

    @overload
    async def call(self, to: Pid | str, request: Returns[T], timeout: float | None = ...) -> T: ...
    @overload
    async def call(self, to: Pid | str, request: object, timeout: float | None = ...) -> Any: ...
    async def call(self, to: Pid | str, request: object, timeout: float | None = CALL_TIMEOUT) -> Any:
        if (callee := self.system.whereis(to)) is self.pid:
            raise CallFailed(to, Reason.CALLING_SELF)
        if not self.pid.alive:
            raise asyncio.CancelledError
        self.pid.calling = callee
        try:
            return await self.system.call(to, request, timeout)
        finally:
            self.pid.calling = None

    @overload
    def send_after(self, delay: float, message: M_contra) -> Timer: ...
    @overload
    def send_after(self, delay: float, message: T, to: Pid[T] | str | None) -> Timer: ...
    def send_after(self, delay: float, message: object, to: Pid | str | None = None) -> Timer:
        if to is None or not self.pid.alive:  # A timer aimed at the dead is born cancelled.
            to = self.pid
        return self.system.timers.start(delay, to, message)

    def call_later(self, delay: float, callback: Callable[[], None]) -> Timer:
        """Like `send_after`, but the receive loop runs `callback` when that message's turn comes."""
        return self.system.timers.start(delay, self.pid, Call(PING, lambda _: callback()))

    # Waiting, while messages are handled and a stop is heeded

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Handles messages until `condition()` holds, and returns False if `timeout` comes first.

        A stop raises StopRequested from the first wait that it meets outside a `shield`, and from no other.
        """
        pid, timer, is_late = self.pid, None, False
        if pid.alive and asyncio.current_task(self.system.loop) is not pid.task:
            raise RuntimeError(
                f"only the task of {pid} may wait on its mailbox; use spawn_task for this step"
            )

        def on_timeout() -> None:
            nonlocal is_late
            is_late = True

        if timeout is not None and timeout <= 0:
            pid.call_soon(on_timeout)
        elif timeout is not None and timeout < math.inf:
            timer = Actor.call_later(self, timeout, on_timeout)
        try:
            await self.__receive(lambda: is_late or condition() or self.__is_interrupted())
        finally:
            if timer is not None:
                timer.cancel()
        if not pid.alive:
            raise asyncio.CancelledError
        if self.__is_interrupted():
            self.__must_unwind = False
            raise StopRequested
        return bool(condition())

    async def sleep(self, seconds: float) -> None:
        """Handles messages for that long. With 0 it handles those that are in the mailbox now."""
        await self.until(lambda: False, seconds)

    async def wait_for(self, step: Awaitable[T], grace: float = 0.0) -> T:
        """Handles messages until `step` is done.

        A stop gives the step `grace` seconds more. Then it cancels the step, and waits while it unwinds.
        """
        future = asyncio.ensure_future(step)
        future.add_done_callback(lambda _: self.pid.wake())
        try:
            try:
                await self.until(future.done)
            except StopRequested:
                if grace:
                    with self.shield():
                        await self.until(future.done, grace)
                raise
        except BaseException:
            if future.cancel() and self.pid.alive:
                with self.shield():
                    await self.until(future.done)
                if not future.cancelled() and (error := future.exception()):
                    log.error("a step of %s failed as it was cancelled", self.pid, exc_info=error)
            elif future.done() and not future.cancelled():
                future.exception()  # The stop wins, and asyncio would log an error that nobody has read.
            raise
        return future.result()

    def shield(self) -> AbstractContextManager[None]:
        """Puts a stop off until the first wait after this block, for clean-up that must finish."""
        self.__shield = self.__shield or _Shield()
        return self.__shield

    # Other actors

    def spawn_link(self, actor: Actor[T], name: str | None = None) -> Pid[T]:
        return self.system.spawn(actor, name, parent=self.pid)

    def spawn_task(self, work: Callable[[Actor], Awaitable[M_contra]]) -> Pid:
        """Runs `work` as a linked actor, which it is given. The result arrives as a message."""
        task = self.system.spawn(_Task(work, self.pid), parent=self.pid)
        if task.alive:  # It ends with us, even if we end normally.
            task.exit_handlers[self.pid] = lambda _: task.die(Reason.SHUTDOWN)
        return task

    async def start_link(
        self, actor: Actor[T], name: str | None = None, timeout: float | None = None
    ) -> Pid[T]:
        return await self.system.start(actor, name, timeout, parent=self.pid)

    def link(self, other: Pid) -> None:
        self.pid.link(other)

    def unlink(self, other: Pid, flush: bool = False) -> None:
        self.pid.unlink(other)
        if flush:
            self.pid.discard(lambda message: isinstance(message, Exit) and message.sender is other)

    def monitor(self, target: Pid | str) -> Monitor:
        pid = self.system.whereis(target)
        monitor = Monitor(self.pid, pid)
        if pid is None:
            monitor.watcher.send(Down(monitor, target, Reason.NOPROC))
        elif self.pid.alive:
            pid.monitors[monitor] = self.pid.monitors[monitor] = None
        return monitor

    def demonitor(self, monitor: Monitor, flush: bool = False) -> None:
        monitor.detach()
        if flush:
            self.pid.discard(lambda message: isinstance(message, Down) and message.monitor is monitor)

    def exit(self, target: Pid, reason: object) -> None:
        """Sends an exit signal, as `exit/2` does."""
        if self.pid.alive:
            self.system.exit(target, reason, sender=self.pid)

    def set_trap_exits(self, traps: bool) -> None:
        self.pid.traps = traps

    def stop(self, reason: object = Reason.NORMAL) -> None:
        """Ends this actor, through `terminate`, when the running callback returns or next waits."""
        if not self.__stopping:
            self.__stopping = self.__must_unwind = True
            self.__reason = reason
            self.pid.wake()

    def is_stopping(self) -> bool:
        return self.__stopping

    # The loop

    async def _live(self, started: asyncio.Future[None] | None) -> None:
        pid = self.pid
        try:
            await self.init()
        except (Exception, StopRequested) as error:
            self.__on_raised(error)
        starter = None if started is None or started.done() else started
        if self.__stopping:
            if starter is None:  # Otherwise StartFailed tells.
                self.__report()
        else:
            if starter is not None:
                starter.set_result(None)
            try:
                if not isinstance(self, Procedure):
                    await self.__receive(lambda: self.__stopping)
                elif pid.alive:
                    self.stop(Shutdown(await self.run()))
            except (Exception, StopRequested) as error:
                self.__on_raised(error)
            if not pid.alive:
                return
            self.__report()
            self.__must_unwind = False
            try:
                await self.terminate(self.__reason)
            except Exception as error:
                self.__reason = error
                self.__report()
        pid.task = None  # It ends here, and needs no cancelling.
        pid.die(self.__reason)

    async def __receive(self, is_over: Callable[[], object]) -> None:
        pid, mailbox, loop = self.pid, self.pid.mailbox, self.system.loop
        while pid.alive and not is_over():
            if not mailbox:
                pid.waker = waker = loop.create_future()
                await waker
                continue
            handled = 0
            while mailbox and handled < BATCH:
                message: Any = mailbox.popleft()
                handled += 1
                if type(message) is Exit and message.sender is pid.parent:
                    self.stop(message.reason)
                elif type(message) is Call and message.request is PING:
                    message.reply(None)
                else:
                    await self.handle(message)
                if not pid.alive or (self.__must_unwind and self.__is_interrupted()):
                    return
                if mailbox and is_over():
                    break
            await self.flush()
            if mailbox:
                await asyncio.sleep(0)

    def __is_interrupted(self) -> bool:
        return self.__must_unwind and not (self.__shield and self.__shield.depth)

    def __on_raised(self, error: BaseException) -> None:
        if not (isinstance(error, StopRequested) and self.__stopping):
            self.__stopping, self.__reason = True, error

    def __report(self) -> None:
        if not is_orderly(self.__reason):
            self.system.report_crash(self.pid, self.__reason)


class Procedure(Actor[M_contra]):
    """An actor whose life is one coroutine. It handles messages only in `until`, `sleep` and `wait_for`."""

    trap_exits = True  # Its parent's exit is then a stop, which lets `run` clean up.

    async def run(self) -> object:
        """Runs after `init`. The actor then exits with `Shutdown(result)`, unless it was stopped first."""
        raise NotImplementedError


class _Task(Procedure):
    trap_exits = False

    def __init__(self, work: Callable[[Actor], Awaitable[object]], owner: Pid) -> None:
        self._work, self._owner = work, owner

    async def run(self) -> None:
        result = await self._work(self)
        self.unlink(self._owner)  # An owner that traps exits gets the result, and no `Exit` besides.
        self.send(self._owner, result)
        self.stop()
