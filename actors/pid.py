"""The handle of an actor or port: its mailbox, links and monitors, and the one way out of life."""

from __future__ import annotations

import asyncio
import itertools
import logging
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, Protocol

from msgspec import Struct

from actorsched.actors.signals import PING, Call, M_contra, Reason

log = logging.getLogger("actorsched.actors")

_serials = itertools.count(1)


class Exit(Struct, frozen=True):
    """An exit signal, as an actor that traps exits receives it."""

    sender: Pid | None
    reason: object


class Down(Struct, frozen=True):
    monitor: Monitor
    target: Pid | str
    reason: object


class AlreadyStarted(Exception):
    def __init__(self, pid: Pid) -> None:
        super().__init__(f"the name {pid.name!r} belongs to {pid}")
        self.pid = pid


class Registry:
    """What the pids of one event loop share. `System` is the whole of it."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.names: dict[str, Pid] = {}
        self.dying: deque[Pid] = deque()

    def report_crash(self, pid: Pid, reason: object) -> None:
        error = reason if isinstance(reason, BaseException) else None
        log.error("%s crashed: %r", pid.name or pid.kind, reason, exc_info=error)


class _Cancellable(Protocol):
    def cancel(self) -> object: ...


class Monitor:
    """Identifies one monitor, in `Down` and for `demonitor`."""

    __slots__ = ("target", "watcher")

    def __init__(self, watcher: Pid, target: Pid | None) -> None:
        self.watcher = watcher
        self.target = target

    def detach(self) -> None:
        self.watcher.monitors.pop(self, None)
        if self.target is not None:
            self.target.monitors.pop(self, None)


class Pid(Generic[M_contra]):
    """The handle of an actor that takes messages of that type.

    Users read `alive`, `reason`, `name`, `kind`, `parent`, `linked` and `backlog`, and call `send` and
    `exited`. The rest is the runtime's. Dicts stand in for sets, so that signals go out in the same order in
    every run.
    """

    __slots__ = (
        "alive", "calling", "exit_handlers", "kind", "links", "mailbox", "monitors", "name", "parent",
        "reason", "release", "serial", "system", "task", "timers", "traps", "waiters", "waker",
    )  # fmt: skip

    def __init__(self, system: Registry, kind: str, release: Callable[[], None]) -> None:
        self.system = system
        self.kind = kind
        self.serial = next(_serials)
        self.name: str | None = None
        self.alive = True
        self.reason: object = None
        self.traps = False
        self.parent: Pid | None = None
        self.calling: Pid | None = None
        self.task: asyncio.Task[None] | None = None  # It is cancelled at death.
        self.release: Callable[[], None] | None = release
        self.mailbox: deque[object] = deque()
        self.waker: asyncio.Future[None] | None = None
        self.links: dict[Pid, None] = {}
        # Each takes the next exit signal from that pid, whether or not the actor traps exits.
        self.exit_handlers: dict[Pid, Callable[[object], None]] = {}
        self.monitors: dict[Monitor, None] = {}  # These are on this actor, or held by it.
        self.timers: dict[_Cancellable, None] = {}
        self.waiters: dict[asyncio.Future[Any], None] = {}  # Each gets this pid as its result, at death.

    def __repr__(self) -> str:
        return f"<{self.name or self.kind} {self.serial}>"

    @property
    def backlog(self) -> int:
        return len(self.mailbox)

    @property
    def linked(self) -> list[Pid]:
        return list(self.links)

    async def exited(self) -> object:
        """Waits for the death and returns its reason."""
        if self.alive:
            await self.outlive(self.system.loop.create_future())
        return self.reason

    async def outlive(self, future: asyncio.Future[Any]) -> Any:
        """Returns the result of `future`, or this pid if it dies first."""
        self.waiters[future] = None
        try:
            return await future
        finally:
            self.waiters.pop(future, None)

    def send(self, message: M_contra) -> None:
        """Puts a message in the mailbox, unless the actor is dead. It suits a callback of the loop."""
        if self.alive:
            self.mailbox.append(message)
            if self.waker is not None:
                self.wake()

    deliver = send

    def call_soon(self: Pid, callback: Callable[[], None]) -> None:
        """Has the actor's loop run `callback` once it has handled what is in the mailbox now."""
        self.send(Call(PING, lambda _: callback()))

    def wake(self) -> None:
        waker, self.waker = self.waker, None
        if waker is not None and not waker.done():
            waker.set_result(None)

    def discard(self, unwanted: Callable[[object], bool]) -> None:
        kept = [message for message in self.mailbox if not unwanted(message)]
        self.mailbox.clear()
        self.mailbox.extend(kept)

    def link(self, other: Pid) -> None:
        if other is self or not self.alive:
            return
        if other.alive:
            self.links[other] = other.links[self] = None
        else:
            self.signal(other, Reason.NOPROC)

    def unlink(self, other: Pid) -> None:
        self.links.pop(other, None)
        other.links.pop(self, None)

    def signal(self: Pid, sender: Pid | None, reason: object) -> None:
        if sender in self.exit_handlers:
            self.exit_handlers.pop(sender)(reason)
        elif self.traps:
            self.send(Exit(sender, reason))
        elif reason is not Reason.NORMAL or sender is self:
            self.die(reason)

    def die(self, reason: object) -> None:
        if not self.alive:
            return
        self.alive = False
        self.reason = reason
        if self.name is not None:
            del self.system.names[self.name]
        # This is a work queue, because a long chain of links would overflow the stack.
        dying = self.system.dying
        dying.append(self)
        if len(dying) == 1:
            while dying:
                dying[0]._announce_death()
                dying.popleft()

    def _announce_death(self) -> None:
        self.mailbox.clear()
        self.exit_handlers.clear()
        if self.task is not None:
            _cancel_until_done(self.task)
        release = self.release
        self.release = self.task = self.parent = None
        try:
            assert release is not None
            release()
        except Exception as error:
            self.system.report_crash(self, error)
        for timer in list(self.timers) if self.timers else ():
            timer.cancel()
        for other in list(self.links):
            self.unlink(other)
            other.signal(self, self.reason)
        for monitor in list(self.monitors) if self.monitors else ():
            monitor.detach()
            monitor.watcher.send(Down(monitor, self, self.reason))
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(self)


def _cancel_until_done(task: asyncio.Task[None]) -> None:
    # Once is not enough, since a handler can swallow its cancellation.
    if task.cancel():
        task.get_loop().call_later(0.05, _cancel_until_done, task)
