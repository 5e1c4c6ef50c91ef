"""Settles a finished job's future: from what was pushed if that is enough, and else by asking."""

import io
import weakref
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Protocol

from msgspec.structs import replace

from actorsched.client.background.connection_pool import Borrow
from actorsched.client.functions import values
from actorsched.client.job import Job
from actorsched.client.remote import Remote
from actorsched.client.results import CommandResult, JobFailed, Streams
from actorsched.nodes.protocol import forks, ids, placeholders
from actorsched.nodes.protocol.errors import ActorschedError, NoDistributor, misunderstanding
from actorsched.nodes.protocol.messages.payloads import Piece, ReadResults, ReadStream, Result, Results
from actorsched.nodes.protocol.messages.requests import Cursor, Finished, JobInfo, ReadOutput, Selection
from actorsched.nodes.protocol.messages.work import RESULT, STDERR, STDOUT
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import Spec, State
from actorsched.nodes.protocol.wording import last_lines

# Output up to this size comes with the results, which saves an array a request for each member.
EAGER_BYTES, EAGER_BYTES_A_MEMBER = 64 << 10, 1 << 10
LAST_WORDS = 1000  # A failure's message may quote this many bytes of stderr.


class Cancelled(CancelledError):
    """The job was cancelled, as opposed to its function having raised a CancelledError."""


class Unfetched(Protocol):
    def fetch(self) -> object: ...


class Outcomes:
    def __init__(self, borrow: Borrow) -> None:
        self._borrow = borrow
        self._unfetched: weakref.WeakSet[Unfetched] = weakref.WeakSet()

    def from_push(self, job: Job, finished: Finished) -> bool:
        """It returns False if the outcome has to be asked for."""
        if finished.state is State.CANCELLED:
            job.settle_cancelled()
            return True
        if finished.state is State.SKIPPED and not job.is_array:  # One failure can skip very many.
            result = self._result(job, finished.interval[0], None, 0, _unless_redirected(job.spec, b"", b""))
            job.was_skipped = True
            job.settle(_failure(result, finished.reason, b""))
            return True
        if (ended := finished.ended) is None:
            return False
        if job.spec.function is not None:
            if finished.state is None or len(ended.result) < ended.result_size:
                return False
            facts = finished.state, finished.reason, ended.status, ended.attempt, 0.0, ended.result
            self._settle_call(job, lambda: self.value(job, Result(ended.job, *facts)))
            return True
        output: Streams | None = None
        if (len(ended.stdout), len(ended.stderr)) == (ended.stdout_size, ended.stderr_size):
            output = _unless_redirected(job.spec, ended.stdout, ended.stderr)
        elif finished.state is not State.SUCCEEDED:
            return False
        result = self._result(job, ended.job, ended.status, ended.dropped, output)
        succeeded = finished.state is State.SUCCEEDED
        job.settle(result if succeeded else _failure(result, finished.reason, ended.stderr))
        return True

    def by_asking(self, job: Job) -> None:
        assert job.interval is not None
        if job.spec.function is not None:
            self._settle_call(job, partial(self._values, job, *job.interval))
            return
        with self._borrow() as remote:
            infos = list(remote.jobs(Selection((job.interval,))))
            if job.is_array and (gap := remote.gap_in(job.interval)):
                job.settle(gap)
                return
            unsuccessful = [info for info in infos if info.state is not State.SUCCEEDED]
            failed = [info for info in unsuccessful if info.state is not State.CANCELLED]
            cancelled = len(unsuccessful) - len(failed)
            if cancelled == len(infos) or (cancelled and job.cancel_requested):
                job.settle_cancelled()
                return
            job.was_skipped = all(info.state is State.SKIPPED for info in infos)
            results = self._results(remote, job, infos)
            if not unsuccessful:
                job.settle(results if job.is_array else results[0])
                return
            blamed = (failed or unsuccessful)[0]
            tail = remote.output(ReadOutput(Cursor(blamed.first), blamed.first, (STDERR,), tail=LAST_WORDS))
            stderr = b"".join(chunk.data for chunk in tail)
        result = results[sum(len(info.jobs) for info in infos if info.first < blamed.first)]
        count = sum(len(info.jobs) for info in unsuccessful)
        lead = f"{count} of {len(results)} members did not succeed; " if job.is_array else ""
        job.settle(_failure(result, blamed.reason, stderr, lead, results))

    def value(self, job: Job, result: Result) -> object:
        """It gives the value of one call, or raises what the caller is to see."""
        if result.state is State.CANCELLED:
            raise Cancelled(f"job {ids.show(result.job)} was cancelled")
        data = self.with_data(result).data if result.data is None else result.data
        with forks.guard():  # To unpickle is to import.
            if result.state is State.SUCCEEDED:
                return values.value_of(result.job, data or b"")
            if data:
                raise values.exception_of(data)
        job.was_skipped = result.state is State.SKIPPED and not job.is_array
        raise _failure(self._result(job, result.job, result.status, 0, None), result.reason, b"")

    def with_data(self, result: Result) -> Result:
        if result.data is not None:
            return result
        data = io.BytesIO()
        with self._borrow() as remote:
            while True:
                piece = remote.ask(ReadStream(result.job, result.attempt, RESULT, data.tell()), Piece)
                data.write(piece.data)
                if piece.is_last:
                    return replace(result, data=data.getvalue())

    def fetch_before_closing(self, reader: Unfetched) -> None:
        self._unfetched.add(reader)

    def fetch_all(self) -> None:
        """A local cluster is about to end, and its results may still be used after that."""
        for result in list(self._unfetched):
            try:
                result.fetch()
            except NoDistributor:
                return
            except ActorschedError:
                continue  # It is raised again if the output is used.

    def _values(self, job: Job, position: int | None, last: int) -> object:
        found = []
        while position is not None:
            with self._borrow() as remote:
                page = remote.ask(ReadResults(position, last), Results)
            found += [self.value(job, result) for result in page.results]
            position = page.next
        if not (found or job.is_array):
            raise misunderstanding("it has no result for a call that has finished")
        return found if job.is_array else found[0]

    def _settle_call(self, job: Job, get: Callable[[], object]) -> None:
        try:
            job.settle_returned(get())
        except Cancelled:
            job.settle_cancelled()
        except Exception as error:
            while (frames := error.__traceback__) and frames.tb_frame.f_globals is globals():
                error.__traceback__ = frames.tb_next  # Ours would only stand before the function's.
            job.settle(error)

    def _results(self, remote: Remote, job: Job, infos: list[JobInfo]) -> list[CommandResult]:
        room = EAGER_BYTES + EAGER_BYTES_A_MEMBER * len(infos)
        parts: defaultdict[tuple[int, int], list[bytes]] = defaultdict(list)
        whole_until = infos[-1].last
        for chunk in remote.output(ReadOutput(Cursor(infos[0].first), whole_until, (STDOUT, STDERR))):
            if (room := room - len(chunk.data)) < 0:
                whole_until = chunk.job - 1
                break
            parts[chunk.job, chunk.stream].append(chunk.data)
        # This raises if it was forgotten meanwhile.
        remote.count(Selection(((infos[0].first, infos[0].last),)))

        def output(member: int, info: JobInfo) -> Streams | None:
            if member > whole_until or info.dropped:
                return None
            streams = (b"".join(parts.pop((member, stream), ())) for stream in (STDOUT, STDERR))
            return _unless_redirected(job.spec, *streams)

        return [
            self._result(job, member, info.status, info.dropped, output(member, info))
            for info in infos
            for member in info.jobs
        ]

    def _result(
        self, job: Job, member: int, status: int | None, dropped: int, output: Streams | None
    ) -> CommandResult:
        lazy = partial(self._fetch, job.spec, member, dropped)
        args = (job.spec.name,) if job.spec.function else job.spec.argv or placeholders.SHELL
        result = CommandResult(ids.show(member), args, status, output or lazy, job.text)
        if output is None:
            self._unfetched.add(result)
        return result

    def _fetch(self, spec: Spec, job: int, dropped: int) -> Streams:
        if dropped:
            raise ActorschedError(
                f"job {ids.show(job)} wrote {dropped:,} bytes more than is kept; `actorsched logs` shows the "
                "head and the tail, and output= has no limit"
            )
        parts: dict[int, list[bytes]] = {STDOUT: [], STDERR: []}
        with self._borrow() as remote:
            for chunk in remote.output(ReadOutput(Cursor(job), job, (STDOUT, STDERR))):
                parts[chunk.stream].append(chunk.data)
            if not parts[STDOUT] and not parts[STDERR]:
                remote.count(Selection(((job, job),)))  # This raises if the job was forgotten.
        return _unless_redirected(spec, b"".join(parts[STDOUT]), b"".join(parts[STDERR]))


def _unless_redirected(spec: Spec, stdout: bytes, stderr: bytes) -> Streams:
    return None if spec.output else stdout, None if spec.error else stderr


def _failure(
    result: CommandResult,
    reason: JobReason | None,
    stderr: bytes,
    lead: str = "",
    results: list[CommandResult] | None = None,
) -> JobFailed:
    last_words = last_lines(stderr[-LAST_WORDS:], 5)
    lines = [f"{lead}job {result.id} failed: {reason}", *(f"    {printable(line)}" for line in last_words)]
    return JobFailed("\n".join(lines), str(reason or ""), result, results or ())
