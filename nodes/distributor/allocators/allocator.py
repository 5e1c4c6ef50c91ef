"""The allocator actor: it takes the scheduler's advice to one batch system, and brings back what happened."""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from actorsched.actors import Actor, Timer, codec
from actorsched.nodes.distributor.allocators.backends import command, systems, worker_script
from actorsched.nodes.distributor.allocators.backends.interface import Ran, Sighting, Trouble
from actorsched.nodes.distributor.allocators.core.allocation_ledger import AllocationLedger
from actorsched.nodes.distributor.allocators.pending_calls import PendingCalls
from actorsched.nodes.distributor.store.allocators import SaveProgress
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.messages.allocations import Allocation, ListAllocators, Removal
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.scheduling.events import Heard
from actorsched.nodes.scheduling.scaling.messages import Advice, Assess, AwaitStir, Holdings, Stirred

REST = 0.5  # Between two rounds, however busy the queue is.
TICK = 2.0  # Between two rounds, while the mere passing of time can matter.
# The batch system is asked soon after a change, and ever more rarely while there is none.
QUICKEST_POLL, SLOWEST_POLL, SLOWEST_POLL_AT_RISK = 2.0, 30.0, 4.0

MOST_COMMANDS = 32


class Tick(Struct, frozen=True):
    pass


class WoundUp(Struct, frozen=True):
    """To the registry: it was removed, and has no allocation left."""

    id: int


class Allocator(Actor):
    def __init__(self, number: int, folder: str) -> None:
        self._number, self._folder = number, folder
        self._commands = asyncio.Semaphore(MOST_COMMANDS)
        self._offset = time.time() - clock()
        self._timer: Timer | None = None
        self._is_watching = False
        self._rested_at = self._polled_at = -math.inf
        self._poll_at, self._poll_gap = math.inf, QUICKEST_POLL
        self._unseen: set[str] = set()
        self._calls = PendingCalls(lambda: self._wake_in(0))
        self._cancelled: dict[str, float] = {}  # When, by launch.

    async def init(self) -> None:
        listed = await self.call("store", ListAllocators(), None)
        if (info := next((it for it in listed.allocators if it.id == self._number), None)) is None:
            self.stop()
            return
        self._batch = systems.batch_system(info, self._folder)
        self._ledger, self._saved = AllocationLedger(info, self._batch.noun), codec.encode(info.progress)
        self._wake_in(0)

    async def handle(self, message: Tick | Stirred | Removal) -> None:
        match message:
            case Tick():
                self._timer = None
                await self._round()
            case Stirred():
                self._is_watching = False
                self._wake_in(self._rested_at - self._now())
            case Removal():
                if self._ledger.removal is not Removal.NOW:
                    self._ledger.removal = message
                self._wake_in(0)

    def release(self) -> None:
        self._calls.abandon()

    async def _round(self) -> None:
        # Answers are heeded only after advice that is newer: a worker can have come and gone meanwhile.
        ledger, answered = self._ledger, self._calls.answered()
        holdings = ledger.holdings(self._now())
        advice: Advice = await self.call("distributor", Heard(None, Assess(holdings)), None)
        ledger.on_advice(advice, self._now())
        self._calls.heed(answered, self._now())
        self._cancel(ledger.to_cancel(holdings.retiring))
        self._poll()
        if not answered:  # They may have outdated the advice.
            await self._submit(advice)
        await self._save()
        if ledger.removal and not ledger.info.live:
            self.cast("distributor", Heard(None, Holdings(holdings.id, holdings.key)))
            await self.call("store", SaveProgress(self._number, None), None)
            self.cast("allocators", WoundUp(self._number))
            self.stop()
            return
        self._rested_at = (now := self._now()) + REST
        if answered or ledger.holdings(now) != holdings:
            self._wake_in(0)
        elif ledger.info.live or advice.is_tentative:
            self._wake_in(min(TICK, self._poll_at - now) if self._unseen else TICK)
        if not self._is_watching:
            self._is_watching = True
            self.ask("distributor", Heard(None, AwaitStir(advice.stamp)))

    async def _submit(self, advice: Advice) -> None:
        ledger, batch = self._ledger, self._batch
        room = max(0, batch.at_once - sum(map(self._is_being_submitted, ledger.info.live)))
        if not (new := [ledger.intend(*it, self._now()) for it in advice.new[:room]]):
            return
        # Saved first: whenever we crash, our successor knows what to look for.
        trouble = await self._save() or await asyncio.to_thread(self._make_logs, new)
        for it in new:
            if trouble:
                ledger.on_submitted(it, trouble, self._now())
            else:
                call = partial(batch.submit, self._run, it, advice.avoid)
                self._calls.start(("submit", it.launch), call, partial(ledger.on_submitted, it))

    def _is_being_submitted(self, it: Allocation) -> bool:
        return not it.workers and ("submit", it.launch) in self._calls

    def _poll(self) -> None:
        ledger = self._ledger
        unseen = [it for it in ledger.unseen() if not self._is_being_submitted(it)]
        before, self._unseen = self._unseen, {it.launch for it in unseen}
        if self._unseen - before:
            self._poll_soon()
        if not unseen:
            self._poll_at = math.inf
        if (now := self._now()) < self._poll_at:
            return
        for host, asked in _by_host(unseen).items():
            if ("look", host) not in self._calls:
                call = partial(self._batch.look, self._run, asked)
                self._calls.start(("look", host), call, partial(self._on_looked, asked, now))
        slowest = SLOWEST_POLL_AT_RISK if any(map(ledger.is_at_risk, unseen)) else SLOWEST_POLL
        self._polled_at, self._poll_gap = now, min(slowest, self._poll_gap)
        self._poll_at, self._poll_gap = now + self._poll_gap, 2 * self._poll_gap

    def _on_looked(
        self, asked: list[Allocation], began: float, found: dict[str, Sighting] | Trouble, now: float
    ) -> None:
        self._ledger.on_looked(asked, found, began, now)
        self._poll_at = max(self._poll_at, now + QUICKEST_POLL)  # One that is slow to answer gets a rest too.

    def _poll_soon(self) -> None:
        """Not at once: a job that has just lost its worker takes a moment to end."""
        self._poll_at = min(self._poll_at, max(self._polled_at + QUICKEST_POLL, self._now() + REST))
        self._poll_gap = QUICKEST_POLL

    def _cancel(self, allocations: list[Allocation]) -> None:
        now = self._now()
        self._cancelled = {launch: at for launch, at in self._cancelled.items() if now < at + SLOWEST_POLL}
        for host, due in _by_host([it for it in allocations if it.launch not in self._cancelled]).items():
            if ("cancel", host) not in self._calls:
                call = partial(self._batch.cancel, self._run, due)
                self._calls.start(("cancel", host), call, partial(self._on_cancelled, due))

    def _on_cancelled(self, allocations: list[Allocation], trouble: Trouble | None, now: float) -> None:
        if trouble:
            self._ledger.on_unanswered(allocations[0].host, trouble)
        self._cancelled |= dict.fromkeys([it.launch for it in allocations], now)
        self._poll_soon()

    async def _save(self) -> Trouble | None:
        ledger = self._ledger
        if (progress := codec.encode(ledger.progress)) != self._saved:
            answer = await self.call("store", SaveProgress(self._number, progress), None)
            if isinstance(answer, Refused):
                return Trouble(answer.message)
            self._saved = progress
        while ledger.news:
            self.cast("distributor", Heard(None, ledger.news.pop(0)))
        while ledger.dropped:
            with contextlib.suppress(OSError):
                await asyncio.to_thread(
                    os.unlink, worker_script.log_path(self._folder, ledger.dropped.pop().launch)
                )
        return None

    async def _run(self, argv: Sequence[str], stdin: str) -> Ran:
        async with self._commands:
            return await command.run(self, argv, stdin)

    def _make_logs(self, allocations: list[Allocation]) -> Trouble | None:
        try:
            for it in allocations:
                os.makedirs(
                    os.path.dirname(path := worker_script.log_path(self._folder, it.launch)), 0o700, True
                )
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        except OSError as error:
            return Trouble(f"cannot make {error.filename}: {error.strerror}")
        return None

    def _wake_in(self, delay: float) -> None:
        left = self._timer.cancel() if self._timer else math.inf
        if left is not None:  # Otherwise its tick is in the mailbox.
            self._timer = self.send_after(max(0.0, min(delay, left)), Tick())

    def _now(self) -> float:
        return clock() + self._offset


def _by_host(allocations: list[Allocation]) -> dict[str, list[Allocation]]:
    groups: dict[str, list[Allocation]] = {}
    for it in allocations:
        groups.setdefault(it.host, []).append(it)
    return groups
