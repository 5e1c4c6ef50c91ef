"""Answers one-shot requests. Reads go to the store, so that nobody sees what a crash could take back."""

import contextlib
from operator import add
from typing import TypeVar

from msgspec.structs import astuple, replace

from actorsched.actors import CallFailed, Reason, System
from actorsched.nodes.distributor.store.live_views.reading import Paused
from actorsched.nodes.distributor.store.store import Verify
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.allocations import AllocatorChange
from actorsched.nodes.protocol.messages.cluster import Events, ReadEvents
from actorsched.nodes.protocol.messages.live_views import Overview, ReadTree, SubmissionInfo, Tree, tree_of
from actorsched.nodes.protocol.messages.payloads import ReadResults, Results
from actorsched.nodes.protocol.messages.requests import (
    LONGEST_POLL,
    Change,
    Cursor,
    Done,
    JobDetail,
    JobInfo,
    JobPage,
    OutputPage,
    ReadOutput,
    Refused,
    Request,
    Retried,
    Retry,
    StoreRequest,
    Wait,
)
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.events import (
    AwaitChange,
    AwaitEvent,
    Closed,
    Explain,
    FindWorker,
    Heard,
    RetriedPage,
    RetryPage,
)

WORKER_TIMEOUT = 3.0

Info = TypeVar("Info", JobInfo, SubmissionInfo)


async def answer(system: System, request: Request) -> object:
    if isinstance(request, ReadOutput | ReadResults | ReadEvents):
        return await _long_poll(system, request)
    if isinstance(request, Retry):
        return await _retry(system, request)
    if isinstance(request, ReadTree):
        return await _read_tree(system, request)
    if isinstance(request, AllocatorChange):
        return await system.call("allocators", request, None)
    if isinstance(request, StoreRequest):
        return await _ask_store(system, request)
    if isinstance(request, Change | Wait):
        verdict = await system.call("store", Verify(request.selection), None)
        if isinstance(verdict, Refused):
            return verdict
    return await _ask_distributor(system, request, request.timeout if isinstance(request, Wait) else None)


async def _long_poll(system: System, request: ReadOutput | ReadResults | ReadEvents) -> object:
    """If the store has nothing yet, it is asked again once the scheduler has news."""
    news: AwaitChange | AwaitEvent
    match page := await system.call("store", request, None):
        case OutputPage(chunks=[], cursor=Cursor(job), caught_up=True):
            news = AwaitChange(job >> ids.BITS, page.commit)
        case Results(results=[], next=int(job)) if request.timeout:
            news = AwaitChange(job >> ids.BITS, page.commit)
        case Events(events=[], last=last) if request.timeout:
            news, request = AwaitEvent(last), replace(request, after=last)
        case _:
            return page
    await _ask_distributor(system, news, request.timeout)
    return await system.call("store", request, None)


async def _retry(system: System, request: Retry) -> object:
    """Retries page by page, so that heartbeats get their turn."""
    total: tuple[int, ...] = astuple(Retried(0))
    after: int | None = -1
    while after is not None:
        page = await _ask_distributor(system, RetryPage(request, after), None)
        if not isinstance(page, RetriedPage):
            return page
        total, after = tuple(map(add, total, astuple(page.retried))), page.after
    return Retried(*total)


async def _read_tree(system: System, request: ReadTree) -> object:
    if request.worker is None:
        return tree_of(system)
    if (peer := await system.call("distributor", Heard(None, FindWorker(request.worker)), None)) is None:
        return Refused(f"no worker {request.worker} is connected; `actorsched workers` lists them")
    with contextlib.suppress(CallFailed):
        if isinstance(tree := await system.call(peer, request, WORKER_TIMEOUT), Tree):
            return tree
    return Refused(f"worker {request.worker} does not answer; `actorsched workers` shows its state")


async def _ask_store(system: System, request: StoreRequest) -> object:
    reply = await system.call("store", request, None)
    while isinstance(reply, Paused):
        reply = await system.call("store", reply, None)
    match reply:
        case JobPage():
            await _add_obstacles(system, reply.jobs)
        case Overview():
            await _add_obstacles(system, reply.submissions)
        case JobDetail():
            await _add_obstacles(system, infos := [reply.info])
            return replace(reply, info=infos[0])
    return reply


async def _add_obstacles(system: System, infos: list[Info]) -> None:
    """What stands in a job's way depends on the moment, so it is not stored but asked of the scheduler."""
    if places := [at for at, info in enumerate(infos) if info.state in (State.QUEUED, State.WAITING)]:
        question = Explain([infos[at].last for at in places])
        reasons = await system.call("distributor", Heard(None, question), None)
        for at, reason in zip(places, reasons, strict=True):
            infos[at] = replace(infos[at], reason=reason or infos[at].reason)


async def _ask_distributor(system: System, message: object, patience: float | None) -> object:
    connection = object()
    try:
        timeout = None if patience is None else min(patience, LONGEST_POLL)
        return await system.call("distributor", Heard(connection, message), timeout)
    except CallFailed as failure:
        if failure.reason is Reason.TIMEOUT:
            return Done()
        raise
    finally:
        if patience is not None:
            system.cast("distributor", Closed(connection))
