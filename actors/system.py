"""The system: it starts, names, reaches and stops the actors of one event loop."""

from __future__ import annotations

import asyncio
from collections import Counter
from functools import cached_property
from typing import Any, Generic, TypeVar, overload

from actorsched.actors.pid import AlreadyStarted, Exit, Pid, Registry
from actorsched.actors.poller import Poller
from actorsched.actors.signals import (
    PING,
    Call,
    CallFailed,
    M_contra,
    Reason,
    Returns,
    StartFailed,
    UnknownName,
)
from actorsched.actors.timers import Timers

CALL_TIMEOUT = 5.0

T = TypeVar("T")


class Spawnable(Generic[M_contra]):
    """What the system needs of an actor. Its one subclass is `Actor`."""

    trap_exits = False  # This holds at the start; `set_trap_exits` changes it later.
    pid: Pid[M_contra]
    system: System

    def release(self) -> None:
        """Runs at death whatever the cause, before anyone hears of it. It frees what the OS must get back."""

    async def _live(self, started: asyncio.Future[None] | None) -> None:
        """Runs the actor's whole life, and settles `started` once it has started."""
        raise NotImplementedError


class System(Registry):
    """The actors of one event loop, and the way to reach them from code that is not an actor."""

    def __init__(self) -> None:
        super().__init__()
        self.starts: Counter[str] = Counter()  # It counts how often a supervisor has started each child.
        self.timers = Timers(self.loop, self.cast)
        self._tasks: dict[asyncio.Task[None], Pid] = {}  # The loop holds tasks only weakly.

    @cached_property
    def poller(self) -> Poller:
        return Poller(self.loop)

    @property
    def actors(self) -> list[Pid]:
        return [pid for pid in self._tasks.values() if pid.alive]

    def whereis(self, target: Pid | str) -> Pid | None:
        if isinstance(target, str):
            return self.names.get(target)
        return target if target.alive else None

    def spawn(self, actor: Spawnable[T], name: str | None = None, parent: Pid | None = None) -> Pid[T]:
        """Creates the actor, linked to `parent` if there is one, without waiting for its `init`."""
        return self._spawn(actor, name, parent, None)

    async def start(
        self,
        actor: Spawnable[T],
        name: str | None = None,
        timeout: float | None = None,
        parent: Pid | None = None,
    ) -> Pid[T]:
        """Spawns the actor and waits for its `init`. Raises StartFailed, by which time the actor is gone."""
        started = self.loop.create_future()
        pid = self._spawn(actor, name, parent, started)
        try:
            async with asyncio.timeout(timeout):
                if pid.alive and await pid.outlive(started) is None:
                    return pid
            reason = pid.reason
        except TimeoutError:
            reason = Reason.TIMEOUT if pid.alive else pid.reason
            if parent is not None:
                parent.unlink(pid)
            pid.die(Reason.KILLED)
        if parent is not None:
            parent.discard(lambda message: isinstance(message, Exit) and message.sender is pid)
        raise StartFailed(name or pid.kind, reason) from reason if isinstance(reason, BaseException) else None

    def send(self, to: Pid[T] | str, message: T) -> None:
        """A message to a dead pid is dropped; one to an unknown name raises UnknownName."""
        if isinstance(to, str):
            if to not in self.names:
                raise UnknownName(to)
            to = self.names[to]
        to.send(message)

    def cast(self, to: Pid[T] | str, message: T) -> None:
        """Like `send`, but never fails."""
        if (pid := self.whereis(to)) is not None:
            pid.send(message)

    @overload
    async def call(self, to: Pid | str, request: Returns[T], timeout: float | None = ...) -> T: ...
    @overload
    async def call(self, to: Pid | str, request: object, timeout: float | None = ...) -> Any: ...
    async def call(self, to: Pid | str, request: object, timeout: float | None = CALL_TIMEOUT) -> Any:
        """Sends `Call(request)` and returns the reply. Raises CallFailed."""
        if (pid := self.whereis(to)) is None:
            raise CallFailed(to, Reason.NOPROC)
        future: asyncio.Future[Any] = self.loop.create_future()

        def reply(value: object) -> None:
            if not future.done():
                future.set_result((value,))

        pid.send(Call(request, reply))
        try:
            async with asyncio.timeout(timeout):
                answer = await pid.outlive(future)
        except TimeoutError:
            raise CallFailed(to, Reason.TIMEOUT) from None
        if answer is pid:
            raise CallFailed(to, pid.reason)
        return answer[0]

    async def catch_up(self, pid: Pid | str) -> None:
        """Returns when `pid` has handled all that it was sent so far: back-pressure for a fast sender."""
        await self.call(pid, PING, None)

    def exit(self, target: Pid, reason: object, sender: Pid | None = None) -> None:
        if reason is Reason.KILL:
            target.die(Reason.KILLED)
        else:
            target.signal(sender, reason)

    async def stop(
        self, target: Pid | str, timeout: float | None = None, sender: Pid | None = None
    ) -> object:
        """Sends `shutdown` as its parent, kills it after `timeout`, and returns the reason of its death."""
        if (pid := self.whereis(target)) is None:
            return Reason.NOPROC
        self.exit(pid, Reason.KILL if timeout == 0 else Reason.SHUTDOWN, sender or pid.parent)
        try:
            async with asyncio.timeout(timeout):
                return await pid.exited()
        except TimeoutError:
            self.exit(pid, Reason.KILL)
            return pid.reason

    def _spawn(
        self, actor: Spawnable, name: str | None, parent: Pid | None, started: asyncio.Future[None] | None
    ) -> Pid:
        if not isinstance(actor, Spawnable):
            raise TypeError(f"start an instance of an actor, such as Counter(), not {actor!r}")
        if name is not None and name in self.names:
            raise AlreadyStarted(self.names[name])
        actor.pid = pid = Pid(self, type(actor).__name__, actor.release)
        actor.system = self
        pid.parent, pid.traps = parent, actor.trap_exits
        pid.task = task = self.loop.create_task(actor._live(started))
        self._tasks[task] = pid
        task.add_done_callback(self._forget)
        if name is not None:
            pid.name = name
            self.names[name] = pid
        if parent is not None and not parent.alive:
            pid.die(Reason.NOPROC)
        elif parent is not None:
            pid.link(parent)
        return pid

    def _forget(self, task: asyncio.Task[None]) -> None:
        pid = self._tasks.pop(task)
        try:
            task.result()
        except BaseException as error:
            if task.cancelling():  # It may have been cancelled from outside, or before its first step.
                pid.die(Reason.KILLED)
            else:  # A handler may have awaited something that another had cancelled.
                self.report_crash(pid, error)
                pid.die(error)
