"""The actor that has the batches' jobs run by the cluster. It is a client's session."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from actorsched.actors import Pid
from actorsched.client.background.connection_pool import SameCluster
from actorsched.client.background.lender import Lender, is_in_a_job
from actorsched.client.background.session import Session, SessionMessage
from actorsched.dagman.running.context import Context
from actorsched.dagman.running.messages import (
    CANCELLED,
    MANAGER,
    REMOTE,
    Accepted,
    BatchJobEnded,
    BatchJobStarted,
    Enqueue,
    NoteOnce,
    Reattach,
    Withdraw,
)
from actorsched.dagman.running.remote_calls import (
    RETRY_PAUSE,
    AskObstacle,
    CancelJobs,
    ObstacleFound,
    ProcessRead,
    ReadProcess,
    RemoteRequest,
    RequestDone,
    RequestFailed,
)
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import Finished, JobStarted, Refused, Submit
from actorsched.nodes.protocol.specs import State

AWAY_AFTER = 0.1  # The user is told after this many seconds without a distributor.


class _Follower(NamedTuple):
    batch: Pid
    process: int  # This is its index in the batch.


_FromBatch = Enqueue | Reattach | Withdraw
_FromRemote = ProcessRead | ObstacleFound | RequestDone | RequestFailed
_ToCluster = _FromBatch | _FromRemote | RemoteRequest  # A request is here when it is to be made again.


class ClusterJobs(Session[_Follower, _ToCluster]):
    wants_starts = True

    def __init__(self, context: Context) -> None:
        locator, advice = context.locator, "bring back the one that has this workflow's jobs"
        same_cluster = SameCluster(locator.folder, locator.join, context.cluster.fingerprint, advice)
        super().__init__(same_cluster, context.cluster.is_temporary)
        self._context = context
        self._to_cancel: list[int] = []
        self._misfits: dict[int, str] = {}  # This is why each job that could never start is being cancelled.
        self._has_said_away = False
        self._lender: Lender | None = None

    async def init(self) -> None:
        if is_in_a_job():
            self._lender = Lender(
                self._context.locator, lambda: (self.unfinished() if self.pid.alive else [], math.inf)
            )

    def release(self) -> None:
        if self._lender is not None:
            self._lender.close()

    async def handle(self, message: SessionMessage | _ToCluster) -> None:
        match message:
            case Enqueue(batch, submit):
                self.submit(submit, [_Follower(batch, index) for index in range(len(submit.submissions))], {})
            case Reattach(batch, numbers):
                self.follow({_interval(number): _Follower(batch, index) for index, number in numbers.items()})
            case Withdraw(_, numbers):
                self._to_cancel += numbers
            case ProcessRead(batch, news):
                for item in news:
                    self.send(batch, item)
            case ObstacleFound(misfits, text):
                self._misfits |= misfits
                self._to_cancel += misfits
                if text:
                    self.cast(MANAGER, NoteOnce(text))
            case RequestFailed(request):
                self.send_after(RETRY_PAUSE, request)
            case _ if isinstance(message, RemoteRequest):
                self.ask(REMOTE, message)
            case RequestDone():
                pass
            case _:
                await super().handle(message)

    async def flush(self) -> None:
        if self._to_cancel:  # They go in one request, or the rest would start as each one stops.
            numbers, self._to_cancel = self._to_cancel, []
            self.ask(REMOTE, CancelJobs(numbers))
        if self._lender is not None:
            self._lender.wake()

    def on_submitted(self, followers: Sequence[_Follower], intervals: list[ids.Interval]) -> None:
        self.send(followers[0].batch, Accepted(_number(intervals[0])))

    def on_refused(self, submit: Submit, followers: Sequence[_Follower], refusal: Refused) -> None:
        if refusal.disk_full:  # The batch will offer it again.
            self.cast(MANAGER, NoteOnce(f"{refusal.message}; the workflow waits for that"))
        self.send(followers[0].batch, refusal)

    def on_started(self, follower: _Follower, started: JobStarted) -> None:
        if started.worker is None:
            self.ask(REMOTE, ReadProcess(*follower, started.job, has_ended=False))
        else:
            self.send(follower.batch, BatchJobStarted(follower.process, started.worker))

    def on_finished(self, follower: _Follower, finished: Finished) -> None:
        batch, index = follower
        misfit = self._misfits.pop(_number(finished.interval), None)
        if finished.state is State.SUCCEEDED and (ended := finished.ended) is not None:
            self.send(batch, BatchJobStarted(index, None, ended.started))
            self.send(batch, BatchJobEnded(index, 0, cpu_seconds=ended.cpu_time or 0.0))
        elif finished.state is State.CANCELLED:
            self.send(batch, BatchJobEnded(index, None, misfit or CANCELLED))
        else:
            self.ask(REMOTE, ReadProcess(batch, index, finished.interval[0], has_ended=True))

    def on_quiet(self, oldest: ids.Interval) -> None:
        numbers = list(map(_number, self.unstarted()))
        self.ask(REMOTE, AskObstacle(numbers, self._context.cluster.is_temporary))

    def on_outage(self, seconds: float) -> None:
        if seconds >= AWAY_AFTER and not self._has_said_away:
            self._context.terminal.say("the distributor is away; waiting for it to come back")
            self._has_said_away = True

    def on_connected(self) -> None:
        self._has_said_away = False


def _interval(number: int) -> ids.Interval:
    return ids.of_submission(number, is_array=False)


def _number(interval: ids.Interval) -> int:
    return interval[0] >> ids.BITS
