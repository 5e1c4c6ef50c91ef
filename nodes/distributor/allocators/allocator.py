"""The allocator actor: it takes the scheduler's advice to one batch system, and brings back what happened.

It works in rounds. Each request to the batch system runs as a task, so that one that hangs holds up no other.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Awaitable
from copy import copy
from functools import partial
from typing import TypeVar, assert_never

from msgspec import Struct

from actorsched.actors import Actor, Procedure, codec
from actorsched.actors.backoff import backoff
from actorsched.nodes.distributor.allocators.backends import command, systems, worker_script
from actorsched.nodes.distributor.allocators.backends.interface import (
    AllocationStatus,
    BatchError,
    BatchSystem,
)
from actorsched.nodes.distributor.allocators.core.allocation_ledger import AllocationLedger
from actorsched.nodes.distributor.store.allocators import SaveProgress
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.messages.allocations import Allocation, Allocators, ListAllocators, Removal
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.scheduling.events import Heard
from actorsched.nodes.scheduling.scaling.messages import (
    Advice,
    AdviceChanged,
    AllocatorSnapshot,
    Assess,
    AwaitNewAdvice,
)

REST = 0.5  # A change of the queue brings a round no sooner than this after the last.
TICK = 2.0  # Rounds come this often while the mere passing of time can matter.
# The batch system is asked soon after a change, and ever more rarely while there is none.
QUICKEST_POLL, SLOWEST_POLL, SLOWEST_POLL_AT_RISK = 2.0, 30.0, 4.0
MOST_TASKS = 32  # Each runs one command at a time.

T = TypeVar("T")


# The requests hold copies of the allocations, since the ledger changes its own while a task runs.


class _SubmitRequest(Struct, frozen=True):
    allocation: Allocation
    avoid: frozenset[str]


class _PollRequest(Struct, frozen=True):
    host: str
    allocations: list[Allocation]
    began: float


class _CancelRequest(Struct, frozen=True):
    host: str
    allocations: list[Allocation]


class _SubmitAnswer(Struct, frozen=True):
    request: _SubmitRequest
    result: AllocationStatus | BatchError


class _PollAnswer(Struct, frozen=True):
    request: _PollRequest
    result: dict[str, AllocationStatus] | BatchError


class _CancelAnswer(Struct, frozen=True):
    request: _CancelRequest
    result: BatchError | None


_BatchRequest = _SubmitRequest | _PollRequest | _CancelRequest
_BatchAnswer = _SubmitAnswer | _PollAnswer | _CancelAnswer


class Allocator(Procedure[_BatchAnswer | AdviceChanged | Removal]):
    trap_exits = False  # The crash of a task is its own, and all that its successor needs is in the store.

    def __init__(self, number: int, folder: str) -> None:
        self._number, self._folder = number, folder
        self._offset = time.time() - clock()
        self._is_round_due = self._is_watching = False
        self._tasks = 0
        self._unsent: deque[_BatchRequest] = deque()
        self._answers: list[_BatchAnswer] = []
        # A request stays in these until a round has applied its answer.
        self._submitting: set[str] = set()  # This holds launches, and the next two hold hosts.
        self._polling: set[str] = set()
        self._cancelling: set[str] = set()
        self._cancelled_at: dict[str, float] = {}  # The keys are launches.
        self._unseen: set[str] = set()
        self._polled_at, self._poll_at, self._quiet_polls = -math.inf, math.inf, 0

    async def run(self) -> None:
        listed: Allocators = await self.call("store", ListAllocators(), None)
        if (info := next((info for info in listed.allocators if info.id == self._number), None)) is None:
            return
        self._batch = systems.batch_system(info, self._folder)
        self._ledger, self._saved = AllocationLedger(info, self._batch.noun), codec.encode(info.progress)
        while True:
            pause = await self._round()
            if self._ledger.removal and not info.live:
                break
            await self._rest(pause)
        self.cast("distributor", Heard(None, AllocatorSnapshot(info.id, info.key)))
        await self.call("store", SaveProgress(self._number, None), None)

    async def handle(self, message: _BatchAnswer | AdviceChanged | Removal) -> None:
        match message:
            case _SubmitAnswer() | _PollAnswer() | _CancelAnswer():
                self._answers.append(message)
                self._tasks -= 1
                self._start_tasks()
                self._is_round_due = True
            case AdviceChanged():
                self._is_watching = False
            case Removal():
                if self._ledger.removal is not Removal.NOW:
                    self._ledger.removal = message
                self._is_round_due = True
            case _:
                assert_never(message)

    async def _round(self) -> float:
        """Returns how long the next round can wait, if nothing happens."""
        ledger, answers, self._answers, self._is_round_due = self._ledger, self._answers, [], False
        snapshot = ledger.snapshot(self._now())
        advice: Advice = await self.call("distributor", Heard(None, Assess(snapshot)), None)
        if not self._is_watching:
            self._is_watching = True
            self.ask("distributor", Heard(None, AwaitNewAdvice(advice.stamp)))
        ledger.on_advice(advice, self._now())
        for answer in answers:  # They wait for newer advice, since a worker can have come and gone meanwhile.
            self._apply(answer, self._now())
        self._cancel(ledger.to_cancel(snapshot.retiring))
        self._poll()
        if not answers:  # They may have outdated the advice.
            await self._submit(advice)
        await self._save()
        if answers or ledger.snapshot(self._now()) != snapshot:
            return 0.0
        if ledger.info.live or advice.is_tentative:
            return min(TICK, self._poll_at - self._now()) if self._unseen else TICK
        return math.inf

    async def _rest(self, pause: float) -> None:
        await self.until(lambda: self._is_round_due, min(pause, REST))
        if pause > REST:
            await self.until(lambda: self._is_round_due or not self._is_watching, pause - REST)

    async def _submit(self, advice: Advice) -> None:
        ledger = self._ledger
        room = max(0, self._batch.submits_at_once - sum(map(self._is_being_submitted, ledger.info.live)))
        if not (new := [ledger.intend(host, needed, self._now()) for host, needed in advice.new[:room]]):
            return
        # They are saved first, so that whenever we crash, our successor knows what to look for.
        error = await self._save() or await asyncio.to_thread(self._make_logs, new)
        for allocation in new:
            if error:
                ledger.on_submitted(allocation, error, self._now())
            else:
                self._submitting.add(allocation.launch)
                self._request(_SubmitRequest(copy(allocation), advice.avoid))

    def _is_being_submitted(self, allocation: Allocation) -> bool:
        return not allocation.workers and allocation.launch in self._submitting

    def _poll(self) -> None:
        ledger = self._ledger
        unseen = [allocation for allocation in ledger.unseen() if not self._is_being_submitted(allocation)]
        before, self._unseen = self._unseen, {allocation.launch for allocation in unseen}
        if self._unseen - before:
            self._poll_soon()
        if not unseen:
            self._poll_at = math.inf
        if (now := self._now()) < self._poll_at:
            return
        for host, allocations in _copies_by_host(unseen).items():
            if host not in self._polling:
                self._polling.add(host)
                self._request(_PollRequest(host, allocations, now))
        slowest = SLOWEST_POLL_AT_RISK if any(map(ledger.is_at_risk, unseen)) else SLOWEST_POLL
        gap = backoff(self._quiet_polls + 1, QUICKEST_POLL, slowest)
        self._polled_at, self._poll_at = now, now + gap
        if gap < slowest:
            self._quiet_polls += 1

    def _poll_soon(self) -> None:
        """The poll does not come at once, since a job that has just lost its worker takes a moment to end."""
        self._poll_at = min(self._poll_at, max(self._polled_at + QUICKEST_POLL, self._now() + REST))
        self._quiet_polls = 0

    def _cancel(self, allocations: list[Allocation]) -> None:
        long_ago = self._now() - SLOWEST_POLL
        self._cancelled_at = {launch: at for launch, at in self._cancelled_at.items() if at > long_ago}
        due = [allocation for allocation in allocations if allocation.launch not in self._cancelled_at]
        for host, of_host in _copies_by_host(due).items():
            if host not in self._cancelling:
                self._cancelling.add(host)
                self._request(_CancelRequest(host, of_host))

    def _request(self, request: _BatchRequest) -> None:
        self._unsent.append(request)
        self._start_tasks()

    def _start_tasks(self) -> None:
        while self._unsent and self._tasks < MOST_TASKS:
            self._tasks += 1
            self.spawn_task(partial(_ask_batch_system, self._batch, self._unsent.popleft()))

    def _apply(self, answer: _BatchAnswer, now: float) -> None:
        ledger = self._ledger
        match answer:
            case _SubmitAnswer(submit, status):
                self._submitting.remove(submit.allocation.launch)
                for allocation in ledger.originals([submit.allocation]):
                    ledger.on_submitted(allocation, status, now)
            case _PollAnswer(poll, found):
                self._polling.remove(poll.host)
                if asked := ledger.originals(poll.allocations):
                    ledger.on_polled(asked, found, poll.began, now)
                self._poll_at = max(self._poll_at, now + QUICKEST_POLL)  # A slow system gets a rest too.
            case _CancelAnswer(cancel, error):
                self._cancelling.remove(cancel.host)
                if error:
                    ledger.on_unanswered(cancel.host, error)
                self._cancelled_at |= {allocation.launch: now for allocation in cancel.allocations}
                self._poll_soon()
            case _:
                assert_never(answer)

    async def _save(self) -> BatchError | None:
        ledger = self._ledger
        if (progress := codec.encode(ledger.progress)) != self._saved:
            answer = await self.call("store", SaveProgress(self._number, progress), None)
            if isinstance(answer, Refused):
                return BatchError(answer.message)
            self._saved = progress
        while ledger.news:
            self.cast("distributor", Heard(None, ledger.news.pop(0)))
        while ledger.dropped:
            path = worker_script.log_path(self._folder, ledger.dropped.pop().launch)
            with contextlib.suppress(OSError):
                await asyncio.to_thread(os.unlink, path)
        return None

    def _make_logs(self, allocations: list[Allocation]) -> BatchError | None:
        try:
            for allocation in allocations:
                path = worker_script.log_path(self._folder, allocation.launch)
                os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))
        except OSError as error:
            return BatchError(f"cannot make {error.filename}: {error.strerror}")
        return None

    def _now(self) -> float:
        return clock() + self._offset


async def _ask_batch_system(batch: BatchSystem, request: _BatchRequest, task: Actor) -> _BatchAnswer:
    run = partial(command.run, task)
    match request:
        case _SubmitRequest(allocation, avoid):
            return _SubmitAnswer(request, await _or_error(batch.submit(run, allocation, avoid)))
        case _PollRequest(_, allocations):
            return _PollAnswer(request, await _or_error(batch.poll(run, allocations)))
        case _CancelRequest(_, allocations):
            return _CancelAnswer(request, await _or_error(batch.cancel(run, allocations)))
        case _:
            assert_never(request)


async def _or_error(step: Awaitable[T]) -> T | BatchError:
    try:
        return await step
    except BatchError as error:
        return error


def _copies_by_host(allocations: list[Allocation]) -> dict[str, list[Allocation]]:
    groups: dict[str, list[Allocation]] = {}
    for allocation in allocations:
        groups.setdefault(allocation.host, []).append(copy(allocation))
    return groups
