"""The client's actor: it sends submits in batches, and hears of finished jobs, across any reconnects."""

import logging
import os
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from actorsched.actors import Pid, Shutdown, Timer
from actorsched.actors.peer import Received
from actorsched.client.background.following import Following
from actorsched.client.background.redialing import Redialing
from actorsched.client.background.submit_ledger import CLOSE, Blob, Ledger, Unsent
from actorsched.client.job import Job
from actorsched.client.submitting.submission import size_of
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput, misunderstanding
from actorsched.nodes.protocol.messages.payloads import PIECE, BlobPiece, Missing, PutBlobs
from actorsched.nodes.protocol.messages.requests import Done, Finished, Follow, Refused, Submit, Submitted
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.specs import Submission
from actorsched.nodes.protocol.transport.access import Locator

log = logging.getLogger("actorsched.client")

BATCH = 4000
BATCH_BYTES = 4 << 20
SMALL_ARGUMENTS = 128  # A future lets go of larger pickles once they are stored.
_LOOK = object()
QUIET = 3.0  # With no job finishing for this long, we ask whether something is in the way.


class Session(Redialing):
    def __init__(
        self,
        locator: Locator,
        ledger: Ledger,
        on_finished: Callable[[Job, Finished], None],
        on_outage: Callable[[], None],
        on_quiet: Callable[[ids.Interval], None],
        on_submitted: Callable[[], None],
    ) -> None:
        """`on_outage` raises NoDistributor if there is no point in trying again."""
        super().__init__(locator)
        self._on_outage, self._on_quiet, self._on_submitted = on_outage, on_quiet, on_submitted
        self._look: Timer | None = None
        self._pause = QUIET / 2
        self._oldest: ids.Interval | None = None
        self._ledger, self._on_finished = ledger, on_finished
        self._following = Following()
        self._in_flight: tuple[Submit, list[Unsent]] | None = None  # One at a time, which keeps their order.
        self._uploads: Iterator[PutBlobs] = iter(())

    async def handle(self, message: object) -> None:
        match message:
            case None:  # There is something to send.
                pass
            case Received(_, messages):
                self._failures = 0
                for finished in messages:
                    for each in finished.apart():
                        for job in self._following.pop(each.interval):
                            self._on_finished(job, each)
            case Submitted() | Refused():
                self._failures = 0
                self._on_answer(message)
            case Missing(names):
                assert self._in_flight is not None
                blobs = {
                    name: it for unsent in self._in_flight[1] for name, it in (unsent.blobs or {}).items()
                }
                if blobs.keys() >= set(names):
                    self._uploads = _in_pieces([blobs[name] for name in names])
                    self._upload()
                else:
                    self.stop(Shutdown(misunderstanding("it asks for an argument that no call has")))
            case Done():
                self._upload()
            case Job(interval=interval) if interval is not None:
                self._following.add(message, interval)
                if self._peer is not None:
                    self.send(self._peer, Follow.of([interval]))
            case _ if message is _LOOK:
                oldest, self._look = self._following.oldest, None
                if oldest is not None and oldest == self._oldest and self._peer is not None:
                    self._on_quiet(oldest)
                    self._pause = min(60.0, 2 * self._pause)
                self._oldest = oldest
            case _ if message is CLOSE:
                self.stop()
            case _:
                await super().handle(message)

    async def flush(self) -> None:
        if self._peer is not None and self._in_flight is None and (batch := self._take_batch()):
            submissions = _submissions(batch)
            self._in_flight = Submit(os.urandom(16), batch[0].environment, submissions, follow=True), batch
            self.ask(self._peer, self._in_flight[0])
        if self._following and self._look is None:
            self._look = self.send_after(self._pause, _LOOK)
        # While there is an answer to wait for, new submits need not wake this thread.
        self._ledger.session_is_idle = self._in_flight is None
        if self._in_flight is None and self._peer is not None and self._ledger.unsent:
            self.send(self.pid, None)

    async def terminate(self, reason: object) -> None:
        if self._peer is not None:
            await self.system.stop(self._peer)

    def on_connected(self, peer: Pid) -> None:
        if self._following:
            self.send(peer, self._following.request())
        if self._in_flight is not None:
            self._in_flight = replace(self._in_flight[0], resent=True), self._in_flight[1]
            self.ask(peer, self._in_flight[0])

    def on_outage(self) -> None:
        self._on_outage()

    def _upload(self) -> None:
        """The next pieces of the blobs that the distributor lacks, and after the last the submit again."""
        if self._peer is not None and self._in_flight is not None:
            self.ask(self._peer, next(self._uploads, self._in_flight[0]))

    def _on_answer(self, answer: Submitted | Refused) -> None:
        assert self._in_flight is not None
        (_, batch), self._in_flight, self._uploads = self._in_flight, None, iter(())
        if isinstance(answer, Submitted):
            for number, unsent in enumerate(batch, answer.first_number):
                job = unsent.job
                job.interval = interval = ids.of_submission(number, job.is_array)
                self._following.add(job, interval)
                if (call := job.spec.function) and call.values and len(call.values[0]) > SMALL_ARGUMENTS:
                    job.spec = replace(job.spec, function=replace(call, values=()))
            self._on_submitted()
        elif len(batch) > 1 and not answer.disk_full:
            self._ledger.unsent.extendleft(replace(unsent, alone=True) for unsent in reversed(batch))
            return
        else:  # Said aloud, since nobody may ever look at these futures.
            log.warning("actorsched: %d jobs were refused: %s", len(batch), printable(answer.message))
            for unsent in batch:
                self._ledger.settle(unsent.job, answer.error())
        self._ledger.answered(len(batch), sum(unsent.bulk for unsent in batch))

    def _take_batch(self) -> list[Unsent]:
        batch: list[Unsent] = []
        unsent, size = self._ledger.unsent, 0
        while unsent and len(batch) < BATCH and size < BATCH_BYTES:
            entry = unsent[0]
            if batch and (entry.alone or batch[0].alone or entry.environment != batch[0].environment):
                break
            unsent.popleft()
            # One that has neither an id nor a refusal is earlier in this batch.
            if entry.prerequisites and any(
                it.has_finished and not it.interval for it in entry.prerequisites.jobs
            ):
                self._ledger.settle(entry.job, BadInput("it depends on a job that was never submitted"))
                self._ledger.answered(1, entry.bulk)
            else:
                batch.append(entry)
                size += size_of(entry.submission)
        return batch


def _submissions(batch: list[Unsent]) -> list[Submission]:
    if not any(it.prerequisites for it in batch):
        return [it.submission for it in batch]
    own = {it.job: ids.of_submission(at, it.job.is_array) for at, it in enumerate(batch, ids.PROVISIONAL)}
    return [
        it.prerequisites.added_to(it.submission, own) if it.prerequisites else it.submission for it in batch
    ]


def _in_pieces(blobs: list[Blob]) -> Iterator[PutBlobs]:
    pieces, size = [], 0
    for blob in blobs:
        for offset in range(0, len(blob.data), PIECE):
            pieces.append(
                piece := BlobPiece(blob.name, len(blob.data), offset, blob.data[offset : offset + PIECE])
            )
            if (size := size + len(piece.data)) >= PIECE:
                yield PutBlobs(pieces)
                pieces, size = [], 0
    if pieces:
        yield PutBlobs(pieces)
