"""The Python client's actor. It takes submits from the ledger in batches, and settles their futures."""

import contextlib
import logging
import os
from collections.abc import Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from actorsched.actors import Reason
from actorsched.client.background.connection_pool import ConnectionPool
from actorsched.client.background.outcomes import Outcomes
from actorsched.client.background.session import Session, SessionMessage
from actorsched.client.background.submit_ledger import SubmitLedger, Unsent
from actorsched.client.background.task_thread import TaskThread
from actorsched.client.background.waits import Waits
from actorsched.client.job import Job
from actorsched.nodes.protocol import forks, ids, reasons
from actorsched.nodes.protocol.errors import ActorschedError, BadInput
from actorsched.nodes.protocol.messages.requests import Finished, Refused, Selection, Submit
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.specs import State, Submission

log = logging.getLogger("actorsched.client")

SMALL_ARGUMENTS = 128  # A future lets go of larger pickles once they are stored.


class TakeSubmits(Struct, frozen=True):
    """The ledger has something to send."""


class PickUp(Struct, frozen=True):
    """The future is for a job that this client did not submit."""

    job: Job
    interval: ids.Interval


class CloseSession(Struct, frozen=True):
    pass


FromBackend = TakeSubmits | PickUp | CloseSession


class FutureSession(Session[Job, FromBackend]):
    def __init__(
        self,
        pool: ConnectionPool,
        is_temporary: bool,
        ledger: SubmitLedger,
        outcomes: Outcomes,
        fetcher: TaskThread,
        waits: Waits | None,
    ) -> None:
        super().__init__(pool.locator, is_temporary)
        self._pool, self._ledger, self._outcomes, self._fetcher = pool, ledger, outcomes, fetcher
        self._waits = waits
        self._batch: list[Unsent] = []  # Only one is in flight, which keeps the submits in order.
        self._mentioned: set[str] = set()  # Only the fetcher's thread uses it.

    async def handle(self, message: SessionMessage | FromBackend) -> None:
        match message:
            case TakeSubmits():
                self._submit_next()
            case PickUp(job, interval):
                self.follow({interval: job})
            case CloseSession():
                self.stop(Reason.SHUTDOWN)
            case _:
                await super().handle(message)

    def on_submitted(self, followers: Sequence[Job], intervals: list[ids.Interval]) -> None:
        for job, interval in zip(followers, intervals, strict=True):
            job.interval = interval
            if (call := job.spec.function) and call.values and len(call.values[0]) > SMALL_ARGUMENTS:
                job.spec = replace(job.spec, function=replace(call, values=()))
        batch, self._batch = self._batch, []
        self._ledger.answered(batch)
        if self._waits is not None:
            self._waits.on_submitted()
        self._submit_next()

    def on_refused(self, submit: Submit, followers: Sequence[Job], refusal: Refused) -> None:
        batch, self._batch = self._batch, []
        if len(batch) > 1 and not refusal.disk_full:
            self._ledger.send_singly(batch)
        else:  # It is logged too, since nobody may ever look at these futures.
            log.warning("actorsched: %d jobs were refused: %s", len(batch), printable(refusal.message))
            for job in followers:
                self._ledger.fail(job, refusal.error())
            self._ledger.answered(batch)
        self._submit_next()

    def on_finished(self, follower: Job, finished: Finished) -> None:
        if not follower.keeps_result:
            follower.settle(None)
        if follower.has_finished or self._outcomes.from_push(follower, finished):
            self._finish(follower)
        else:
            self._fetcher.do(partial(self._fetch_outcome, follower))

    def on_quiet(self, oldest: ids.Interval) -> None:
        self._fetcher.do(partial(self._mention_obstacle, oldest))

    def _submit_next(self) -> None:
        while not self._batch and (taken := self._ledger.take_batch()):
            self._batch = batch = [unsent for unsent in taken if self._can_be_sent(unsent)]
            if batch:
                blobs = [blob for unsent in batch if unsent.blobs for blob in unsent.blobs.values()]
                submit = Submit(os.urandom(16), batch[0].environment, _submissions(batch))
                self.submit(
                    submit, [unsent.job for unsent in batch], {blob.name: blob.data for blob in blobs}
                )

    def _can_be_sent(self, unsent: Unsent) -> bool:
        """It fails a job that depends on a refused one. Any other with no id is earlier in the batch."""
        if unsent.prerequisites and any(
            job.has_finished and not job.interval for job in unsent.prerequisites.jobs
        ):
            self._ledger.fail(unsent.job, BadInput("it depends on a job that was never submitted"))
            self._ledger.answered([unsent])
            return False
        return True

    def _finish(self, job: Job) -> None:
        self._ledger.finished(job)
        if self._waits is not None:
            self._waits.on_finished(job)

    # These two block, and so run on the fetcher's thread.

    def _fetch_outcome(self, job: Job) -> None:
        try:
            if not job.has_finished and not self._ledger.program_is_ending:
                self._outcomes.by_asking(job)
        except Exception as error:
            if not self._ledger.program_is_ending:
                job.settle(error)
        self._finish(job)

    def _mention_obstacle(self, interval: ids.Interval) -> None:
        """It tells the user, once for each reason, when a job waits for something that may never come."""
        with contextlib.suppress(ActorschedError), self._pool.borrow() as remote:
            info = next(remote.jobs(Selection((interval,), (State.QUEUED,))), None)
            if not (info and info.reason and info.reason.includes(*reasons.UNMET_NEEDS, reasons.drained)):
                return
            if (reason := reasons.as_clause(info.reason)) not in self._mentioned:
                self._mentioned.add(reason)
                with forks.guard():  # The buffer of stderr has a lock.
                    log.warning(
                        "actorsched: job %s waits: %s", ids.show_interval(interval), printable(reason)
                    )


def _submissions(batch: list[Unsent]) -> list[Submission]:
    """A job may depend on an earlier one of the batch, which so far has only a provisional id."""
    if not any(unsent.prerequisites for unsent in batch):
        return [unsent.submission for unsent in batch]
    provisional = {
        unsent.job: ids.of_submission(number, unsent.job.is_array)
        for number, unsent in enumerate(batch, ids.PROVISIONAL)
    }
    return [
        unsent.prerequisites.added_to(unsent.submission, provisional)
        if unsent.prerequisites
        else unsent.submission
        for unsent in batch
    ]
