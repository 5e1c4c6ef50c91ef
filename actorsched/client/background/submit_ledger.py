"""The ledger, in which a client's threads hand over submits and keep count of what is unfinished."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from actorsched.client import interruptible
from actorsched.client.job import Job
from actorsched.client.submitting.submission import size_of
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.specs import Submission

log = logging.getLogger("actorsched.client")

BATCH, BATCH_BYTES = 4000, 4 << 20  # These are the most jobs, and roughly the most bytes, in one submit.
MOST_UNSENT = 128 << 20  # Past this many bytes of large arguments, a submit waits for the earlier ones.


class Prerequisites(Struct, frozen=True):
    """These are jobs that a submission names, which may not have their ids yet."""

    after: list[Job]
    after_any: list[Job]
    arguments: list[Job]

    @property
    def jobs(self) -> list[Job]:
        return [*self.after, *self.after_any, *self.arguments]

    def added_to(self, new: Submission, in_same_submit: Mapping[Job, ids.Interval]) -> Submission:
        after, after_any, arguments = (
            [job.interval or in_same_submit[job] for job in jobs]
            for jobs in (self.after, self.after_any, self.arguments)
        )
        if function := new.spec.function:
            kinds = (job.spec.function is not None for job in self.arguments)
            results = tuple((*interval, kind) for interval, kind in zip(arguments, kinds, strict=True))
            new = replace(new, spec=replace(new.spec, function=replace(function, results=results)))
        return replace(
            new,
            after=joined([*new.after, *after, *arguments]),
            after_any=joined([*new.after_any, *after_any]),
        )


def joined(intervals: list[ids.Interval]) -> tuple[ids.Interval, ...]:
    """Consecutive jobs become one interval, which all who wait for the same ones then share."""
    wide = [
        ids.whole(first >> ids.BITS) if not ids.is_member(first) and first == last else (first, last)
        for first, last in intervals
    ]
    return tuple(ids.merge(wide))


class Blob:
    __slots__ = ("__weakref__", "data", "name")

    def __init__(self, name: str, data: bytes) -> None:
        self.name, self.data = name, data


class Unsent(Struct, frozen=True, gc=False):
    job: Job
    submission: Submission
    environment: bytes
    prerequisites: Prerequisites | None = None
    blobs: dict[str, Blob] | None = None
    alone: bool = False  # Its batch was refused, perhaps for another's fault.

    @property
    def bulk(self) -> int:
        """It counts the bytes of its blobs and its members' values."""
        if not (self.blobs or self.submission.members):
            return 0
        return size_of(self.submission) + sum(len(blob.data) for blob in (self.blobs or {}).values())


class SubmitLedger:
    """Any thread may call it. It settles no future while it holds its lock, since that runs callbacks."""

    def __init__(self) -> None:
        # The lock is taken directly, since Ctrl-C inside a Condition's `with` can leave it held.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._unsent: deque[Unsent] = deque()
        self._session_will_look = False  # It has been woken, or looks again when its batch is answered.
        self._unanswered = 0  # This counts the submits and cancels that are not yet durable or refused.
        self._bulk = 0  # This counts the bytes of the unanswered submits that have blobs or are arrays.
        self._unfinished: dict[Job, bool] = {}  # The value is True for those that this client submitted.
        self._own = 0  # This counts those.
        self._is_shut = False
        self._failure: BaseException | None = None
        self.program_is_ending = False

    # Submits

    def add(self, unsent: Unsent, wake_session: Callable[[], None]) -> None:
        with self._lock:
            if self._bulk > MOST_UNSENT:
                self.wait_for(lambda: self._bulk <= MOST_UNSENT or self._unanswered <= 0)
            if self._is_shut:
                raise self._refusal()
            self._bulk += unsent.bulk
            self._unfinished[unsent.job] = True
            self._own += 1
            self._unanswered += 1
            self._unsent.append(unsent)
            if not self._session_will_look:
                wake_session()
                # This comes last, so that after Ctrl-C the next submit wakes it.
                self._session_will_look = True

    def take_batch(self) -> list[Unsent]:
        """It gives the next jobs that can share a submit. Once it has given none, `add` wakes the session."""
        batch: list[Unsent] = []
        with self._lock:
            unsent, size = self._unsent, 0
            while unsent and len(batch) < BATCH and size < BATCH_BYTES:
                new = unsent[0]
                if batch and (new.alone or batch[0].alone or new.environment != batch[0].environment):
                    break
                batch.append(unsent.popleft())
                size += size_of(new.submission)
            self._session_will_look = bool(batch)
        return batch

    def send_singly(self, refused: Sequence[Unsent]) -> None:
        """It puts a batch back, to find out which of its jobs were the cause of its refusal."""
        with self._lock:
            self._unsent.extendleft(replace(unsent, alone=True) for unsent in reversed(refused))

    def answered(self, batch: Sequence[Unsent]) -> None:
        self._count_answers(len(batch), sum(unsent.bulk for unsent in batch))

    def add_cancel(self) -> None:
        with self._lock:
            self._unanswered += 1

    def cancel_answered(self) -> None:
        self._count_answers(1)

    def give_up_on_answers(self) -> None:
        self._count_answers(self._unanswered)

    def is_all_answered(self) -> bool:
        return self._unanswered <= 0

    def await_answers(self) -> None:
        if not self.wait_for(self.is_all_answered, timeout=10):
            log.warning("actorsched: waiting for the distributor to take %d jobs", self._unanswered)
            self.wait_for(self.is_all_answered)

    # Unfinished jobs

    def pick_up(self, job: Job) -> None:
        with self._lock:
            if self._is_shut:
                raise self._refusal()
            self._unfinished[job] = False

    def unfinished_jobs(self, only_own: bool = False) -> list[Job]:
        with self._lock:
            return [job for job, is_own in self._unfinished.items() if is_own or not only_own]

    def fail(self, job: Job, error: BaseException) -> None:
        job.settle(error)
        self.finished(job)

    def finished(self, job: Job) -> None:
        with self._lock:
            self._own -= self._unfinished.pop(job, False)
            if not self._own:
                self._changed.notify_all()

    def await_jobs(self, only_own: bool) -> None:
        self.wait_for(lambda: not (self._own if only_own else self._unfinished))

    # The client's end

    def shut(self, failure: BaseException | None = None) -> None:
        """No more jobs are taken. An attempt to add one raises the failure, if there was one."""
        with self._lock:
            self._is_shut, self._failure = True, self._failure or failure

    def on_program_ending(self) -> None:
        self.program_is_ending = True

    def wait_for(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """The condition is tested after each answer, and after each end once no own job is left."""
        with self._lock:
            # `Waits` knows this wait by its frame, which a generator expression would hide.
            for seconds in interruptible.timeouts(timeout):
                if self._changed.wait_for(condition, seconds):
                    return True
            return False

    def _count_answers(self, count: int, bulk: int = 0) -> None:
        with self._lock:
            self._bulk -= bulk
            self._unanswered -= count
            self._changed.notify_all()

    def _refusal(self) -> BaseException:
        if self._failure is not None:
            return self._failure.with_traceback(None)
        return RuntimeError("this client has been shut down; make a new one")
