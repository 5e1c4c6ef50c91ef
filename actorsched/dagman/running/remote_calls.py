"""The one-shot requests of a workflow, and the thread that makes them."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import assert_never

from msgspec import Struct

from actorsched.actors import Pid
from actorsched.actors.threads import Resource
from actorsched.client.explaining import why_unfinished
from actorsched.client.remote import Remote
from actorsched.dagman.running.batch import LAST_WORDS
from actorsched.dagman.running.messages import CANCELLED, BatchJobEnded, BatchJobStarted
from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.errors import ActorschedError, BadInput
from actorsched.nodes.protocol.messages.cluster import Announce, Publish
from actorsched.nodes.protocol.messages.requests import Change, Cursor, ReadOutput, Selection, Verb
from actorsched.nodes.protocol.messages.work import STDERR
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.protocol.transport.access import Locator

RETRY_PAUSE = 0.5  # A request that failed is made again after this long.


class CancelJobs(Struct, frozen=True):
    numbers: Sequence[int]


class ReadProcess(Struct, frozen=True):
    """It asks what a push has left out: where a job started, or how it failed."""

    batch: Pid
    index: int
    job: int
    has_ended: bool


class AskObstacle(Struct, frozen=True):
    numbers: Sequence[int]
    is_temporary: bool  # No other worker will ever join a temporary cluster.


class PublishAll(Struct, frozen=True):
    publications: Sequence[Publish]


RemoteRequest = CancelJobs | ReadProcess | AskObstacle | PublishAll | Announce


class ProcessRead(Struct, frozen=True):
    batch: Pid
    news: Sequence[BatchJobStarted | BatchJobEnded]


class ObstacleFound(Struct, frozen=True):
    misfits: Mapping[int, str]  # These jobs can never start, and this is what each needs.
    text: str | None


class RequestDone(Struct, frozen=True):
    """It answers a request that has no result."""


class RequestFailed(Struct, frozen=True):
    """The distributor is away, or has refused. Whoever asked decides whether to ask again."""

    request: RemoteRequest


class RemoteCalls(Resource):
    def __init__(self, locator: Locator) -> None:
        self._remote = Remote(locator, patience=0.1)

    def handle(self, request: RemoteRequest) -> ProcessRead | ObstacleFound | RequestDone | RequestFailed:
        try:
            match request:
                case ReadProcess():
                    read = self._read_ending if request.has_ended else self._read_start
                    return ProcessRead(request.batch, read((request.job, request.job), request.index))
                case AskObstacle(numbers, is_temporary):
                    misfits = self._misfits(numbers) if is_temporary else {}
                    return ObstacleFound(misfits, None if misfits else self._obstacle(numbers))
                case CancelJobs(numbers):
                    self._cancel(numbers)
                case PublishAll(publications):
                    for publication in publications:
                        self._remote.exchange(publication)
                case Announce():
                    self._remote.exchange(request)
                case _:
                    assert_never(request)
        except ActorschedError:
            return RequestFailed(request)
        return RequestDone()

    def close(self) -> None:
        self._remote.close()

    # Below, BadInput means that one of the jobs has finished, and been forgotten.

    def _cancel(self, numbers: Sequence[int]) -> None:
        try:
            self._remote.change(Change(Verb.CANCEL, _selection(numbers)))
        except BadInput:
            for number in numbers if len(numbers) > 1 else ():
                self._cancel([number])

    def _misfits(self, numbers: Sequence[int]) -> dict[int, str]:
        if any(worker.state == "ready" for worker in self._remote.workers()):
            with contextlib.suppress(BadInput):
                queued = self._remote.jobs(_selection(numbers, State.QUEUED))
                return {
                    info.first >> ids.BITS: str(info.reason)
                    for info in queued
                    if info.reason and info.reason.is_a(*reasons.UNMET_NEEDS)
                }
        return {}

    def _obstacle(self, numbers: Sequence[int]) -> str | None:
        with contextlib.suppress(BadInput):
            return why_unfinished.obstacle(self._remote, _selection(numbers))
        return None

    def _read_start(self, job: ids.Interval, index: int) -> list[BatchJobStarted | BatchJobEnded]:
        with contextlib.suppress(BadInput):
            return [BatchJobStarted(index, last.worker) for last in self._remote.show(job).attempts[-1:]]
        return []

    def _read_ending(self, job: ids.Interval, index: int) -> list[BatchJobStarted | BatchJobEnded]:
        try:
            detail = self._remote.show(job)
            info, last = detail.info, detail.attempts[-1] if detail.attempts else None
            stderr = b""
            if info.state is State.FAILED and last is not None and last.stderr_size:
                tail = self._remote.output(ReadOutput(Cursor(job[0]), job[0], (STDERR,), tail=LAST_WORDS))
                stderr = b"".join(chunk.data for chunk in tail)
        except BadInput:
            return [BatchJobEnded(index, None, "was forgotten before the workflow saw how it ended")]
        if info.state is State.CANCELLED:
            return [BatchJobEnded(index, None, CANCELLED)]
        if last is None:
            return [BatchJobEnded(index, None, f"failed: {info.reason}")]
        status = 0 if info.state is State.SUCCEEDED else last.status or None
        return [
            BatchJobStarted(index, last.worker, last.started),
            BatchJobEnded(index, status, reasons.as_predicate(info.reason), stderr, last.cpu_time or 0.0),
        ]


def _selection(numbers: Sequence[int], *states: State) -> Selection:
    return Selection(tuple(ids.merge([ids.whole(number) for number in numbers])), states)
