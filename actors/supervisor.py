"""Supervisors: ordinary actors that start, restart and stop their children."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from time import monotonic
from typing import Generic, TypeVar

from msgspec import Struct

from actorsched.actors.actor import Actor
from actorsched.actors.backoff import backoff
from actorsched.actors.pid import AlreadyStarted, Exit, Pid, log
from actorsched.actors.signals import Call, Reason, Returns, StartFailed, is_orderly

FIRST_DELAY, LONGEST_DELAY = 0.1, 30.0

A = TypeVar("A")


class Strategy(Enum):
    ONE_FOR_ONE = auto()
    ONE_FOR_ALL = auto()
    REST_FOR_ONE = auto()


class Restart(Enum):
    PERMANENT = auto()
    TRANSIENT = auto()
    TEMPORARY = auto()


@dataclass(frozen=True)
class Child:
    """`name` is both the child's id and its registered name.

    `shutdown` is the seconds from `shutdown` to `kill`: 0 kills at once, None waits for ever. A child with
    `backoff` is one that the others can do without: it is restarted alone, ever more slowly while it keeps
    failing, and never counts toward the intensity.
    """

    name: str
    create: Callable[[], Actor]
    restart: Restart = Restart.PERMANENT
    shutdown: float | None = 5.0
    backoff: bool = False

    def __post_init__(self) -> None:
        if not callable(self.create):
            raise TypeError(
                f"each restart of {self.name} needs a new actor, so give its class or a function that makes "
                f"one, as in Child({self.name!r}, lambda: {type(self.create).__name__}(...))"
            )
        Restart(self.restart)  # This raises for anything else, which would pass for TRANSIENT.


@dataclass(eq=False)
class _Slot:
    child: Child
    pid: Pid | None = None
    started: float = 0.0
    failures: int = 0  # This counts the early exits in a row of a child with `backoff`.
    retry: _Retry | None = None


@dataclass(eq=False)
class _Retry:
    """A restart that was put off. It is void if a sibling's restart starts the child first."""

    slot: _Slot


class Supervisor(Actor):
    """Gives up, and exits with `shutdown`, after more than `intensity` restarts within `period` seconds."""

    trap_exits = True

    def __init__(
        self, strategy: Strategy, children: Sequence[Child], intensity: int = 1, period: float = 5.0
    ) -> None:
        names = [child.name for child in children]
        if len(set(names)) < len(names):
            raise ValueError(f"children need different names, not {names}")
        if intensity < 0 or period <= 0 or any((child.shutdown or 0) < 0 for child in children):
            raise ValueError("period must be positive; intensity and shutdown cannot be negative")
        self._strategy, self._intensity, self._period = Strategy(strategy), intensity, period
        self._slots = {child.name: _Slot(child) for child in children}
        self._running: dict[Pid, _Slot] = {}
        self._restarts: deque[float] = deque()

    async def init(self) -> None:
        for slot in list(self._slots.values()):
            try:
                await self._start(slot)
            except StartFailed:
                await self._stop(list(self._slots.values()))
                raise

    async def handle(self, message: object) -> None:
        match message:
            case Exit(sender=Pid() as sender, reason=reason):
                if slot := self._running.pop(sender, None):
                    slot.pid = None
                    await self._child_exited(slot, reason)
            case _Retry(slot=waiting) if waiting.retry is message and self._may_restart(waiting):
                await self._restart(waiting)

    async def terminate(self, reason: object) -> None:
        await self._stop(list(self._slots.values()))

    async def _child_exited(self, slot: _Slot, reason: object) -> None:
        child = slot.child
        if child.restart is Restart.TEMPORARY:
            self._forget(slot)
        elif child.restart is Restart.TRANSIENT and is_orderly(reason):
            self._on_finished(slot)
        elif self._may_restart(slot, reason):
            log.warning("restarting %s, which exited with %r", child.name, reason)
            if child.backoff:
                self._restart_later(slot)
            else:
                await self._restart(slot)

    def _on_finished(self, slot: _Slot) -> None:
        """A transient child has exited in good order. It stays listed, for a sibling's restart to start."""

    def _forget(self, slot: _Slot) -> None:
        del self._slots[slot.child.name]
        slot.retry = None

    def _may_restart(self, failed: _Slot, reason: object = None) -> bool:
        """Counts the restart, and stops the supervisor if it is one too many."""
        if failed.child.backoff or not self._too_many_restarts():
            return True
        last = "" if reason is None else f", last with {reason!r}"
        log.error("giving up: %s failed too often within %g s%s", failed.child.name, self._period, last)
        self.stop(Reason.SHUTDOWN)
        return False

    async def _restart(self, failed: _Slot) -> None:
        group = self._group(failed)
        await self._stop(group)
        for slot in group:
            if slot.child.restart is Restart.TEMPORARY:
                self._forget(slot)
        for slot in group:
            if slot.child.name in self._slots:
                try:
                    await self._start(slot)
                except StartFailed as failure:
                    log.error("%s", failure)
                    slot.retry = _Retry(slot)
                    self.send(self.pid, slot.retry)
                    return

    def _restart_later(self, slot: _Slot) -> None:
        if monotonic() - slot.started > LONGEST_DELAY:
            slot.failures = 0
        slot.failures += 1
        slot.retry = _Retry(slot)
        self.send_after(backoff(slot.failures, FIRST_DELAY, LONGEST_DELAY), slot.retry)

    def _group(self, failed: _Slot) -> list[_Slot]:
        if self._strategy is Strategy.ONE_FOR_ONE or failed.child.backoff:
            return [failed]
        slots = list(self._slots.values())
        return slots[slots.index(failed) if self._strategy is Strategy.REST_FOR_ONE else 0 :]

    def _too_many_restarts(self) -> bool:
        self._restarts.append(now := monotonic())
        while self._restarts[0] < now - self._period:
            self._restarts.popleft()
        return len(self._restarts) > self._intensity

    async def _start(self, slot: _Slot) -> None:
        child = slot.child
        self.system.starts[child.name] += 1
        slot.started, slot.retry = monotonic(), None
        try:
            if child.backoff:  # Its failure, even at the first start, arrives as an exit.
                slot.pid = self.spawn_link(child.create(), child.name)
            else:
                slot.pid = await self.start_link(child.create(), child.name)
            self._running[slot.pid] = slot
        except Exception as error:
            if child.backoff:
                log.error("%s failed to start", child.name, exc_info=error)
                await self._child_exited(slot, error)
            elif isinstance(error, StartFailed):
                raise
            else:
                raise StartFailed(child.name, error) from error

    async def _stop(self, slots: list[_Slot]) -> None:
        for slot in reversed(slots):
            await self._stop_child(slot)

    async def _stop_child(self, slot: _Slot) -> None:
        if (pid := slot.pid) is not None:
            slot.pid = None
            del self._running[pid]  # From here on its exit is a stranger's, and restarts nothing.
            await self.system.stop(pid, slot.child.shutdown, sender=self.pid)


class StartChild(Struct, Returns["Pid | AlreadyStarted | StartFailed | None"], frozen=True):
    """As a call, its reply is the child's pid, or the error. It is None while a restart is put off."""

    argument: object


class TerminateChild(Struct, Returns[None], frozen=True):
    """Stops a child, if there is one of that name, and forgets it."""

    name: str


class DynamicSupervisor(Supervisor, Generic[A]):
    """Starts children on request, and restarts each alone: OTP's `simple_one_for_one`.

    `child_for` makes a `Child` from the argument of a `StartChild`, so that messages carry only data.
    """

    def __init__(self, child_for: Callable[[A], Child], intensity: int = 1, period: float = 5.0) -> None:
        super().__init__(Strategy.ONE_FOR_ONE, [], intensity, period)
        self._child_for: Callable[..., Child] = child_for

    async def handle(self, message: object) -> None:
        match message:
            case Call(StartChild(argument), reply):
                reply(await self._add(self._child_for(argument)))
            case Call(TerminateChild(name), reply):
                await self._remove(name)
                reply(None)
            case StartChild(argument):
                if isinstance(failure := await self._add(self._child_for(argument)), StartFailed):
                    log.error("%s", failure)
            case TerminateChild(name):
                await self._remove(name)
            case _:
                await super().handle(message)

    async def terminate(self, reason: object) -> None:
        """No child needs another, so they all stop at once."""
        await asyncio.gather(*map(self._stop_child, list(self._slots.values())))

    async def _add(self, child: Child) -> Pid | AlreadyStarted | StartFailed | None:
        if (known := self._slots.get(child.name)) is not None:
            if known.pid is None:
                return None
            if known.pid.alive:
                return AlreadyStarted(known.pid)
            await self._remove(child.name)  # Its exit is behind this request in the mailbox.
        self._slots[child.name] = slot = _Slot(child)
        try:
            await self._start(slot)
        except StartFailed as failure:
            self._forget(slot)
            return failure
        return slot.pid

    async def _remove(self, name: str) -> None:
        if (slot := self._slots.get(name)) is not None:
            await self._stop_child(slot)
            self._forget(slot)

    def _on_finished(self, slot: _Slot) -> None:
        self._forget(slot)

    def _forget(self, slot: _Slot) -> None:
        super()._forget(slot)
        del self.system.starts[slot.child.name]  # Names come without end, so the counts would pile up.
