"""Settles a finished job's future: from what was pushed if that is enough, and else by asking."""

import contextlib
import weakref
from collections.abc import Callable
from functools import partial

from actorsched.client.job import Job
from actorsched.client.remote import Remote
from actorsched.client.results import CommandResult, JobFailed, Streams
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.requests import Cursor, Finished, ReadOutput, Selection
from actorsched.nodes.protocol.specs import Spec, State
from actorsched.nodes.protocol.work import STDERR, STDOUT

Borrow = Callable[[], contextlib.AbstractContextManager[Remote]]


class Outcomes:
    def __init__(self, borrow: Borrow) -> None:
        self._borrow = borrow
        self._unfetched: weakref.WeakSet[CommandResult] = weakref.WeakSet()

    def from_push(self, job: Job, finished: Finished) -> bool:
        """False if it has to be asked for."""
        if finished.state is State.CANCELLED:
            job.settle_cancelled()
            return True
        if (ended := finished.ended) is None:
            return False
        output: Streams | None = None
        if (len(ended.stdout), len(ended.stderr)) == (ended.stdout_size, ended.stderr_size):
            output = _unless_redirected(job.spec, ended.stdout, ended.stderr)
        result = self._result(job, ended.job, ended.status, ended.dropped, output)
        job.settle(result if finished.state is State.SUCCEEDED else _failure(result, finished.reason))
        return True

    def by_asking(self, job: Job) -> None:
        assert job.interval is not None
        results, unsuccessful = [], []
        with self._borrow() as remote:
            for info in remote.jobs(Selection((job.interval,))):
                for member in info.jobs:
                    results.append(result := self._result(job, member, info.status, info.dropped, None))
                    if info.state is not State.SUCCEEDED:
                        unsuccessful.append((result, info))
        failed = [entry for entry in unsuccessful if entry[1].state is not State.CANCELLED]
        is_array = job.interval[0] != job.interval[1]
        if not unsuccessful:
            job.settle(results if is_array else results[0])
        elif not failed and len(unsuccessful) == len(results):
            job.settle_cancelled()
        else:
            result, info = (failed or unsuccessful)[0]
            lead = f"{len(unsuccessful)} of {len(results)} members did not succeed; " if is_array else ""
            job.settle(_failure(result, info.reason, lead, results))

    def fetch_all(self) -> None:
        """For when the cluster is about to go, and the results may still be used."""
        for result in list(self._unfetched):
            with contextlib.suppress(ActorschedError):  # It is raised again if the output is used.
                result.fetch()

    def _result(
        self, job: Job, member: int, status: int | None, dropped: int, output: Streams | None
    ) -> CommandResult:
        lazy = partial(self._fetch, job.spec, member, dropped)
        result = CommandResult(
            ids.show(member), job.spec.argv or placeholders.SHELL, status, output or lazy, job.text
        )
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
            for chunk in remote.output(ReadOutput(Cursor(job), job, (1, 2))):
                parts[chunk.stream].append(chunk.data)
            if not parts[STDOUT] and not parts[STDERR]:
                remote.count(Selection(((job, job),)))  # Raises if it is empty because the job was forgotten.
        return _unless_redirected(spec, b"".join(parts[STDOUT]), b"".join(parts[STDERR]))


def _unless_redirected(spec: Spec, stdout: bytes, stderr: bytes) -> Streams:
    return None if spec.output else stdout, None if spec.error else stderr


def _failure(
    result: CommandResult, reason: str | None, lead: str = "", results: list[CommandResult] | None = None
) -> JobFailed:
    message = f"{lead}job {result.id} failed: {reason}"
    if result.is_fetched and (stderr := result.fetch()[1]):
        last_words = stderr[-1000:].decode(errors="replace").splitlines()[-5:]
        message += "".join(f"\n    {printable(line)}" for line in last_words)
    return JobFailed(message, reason or "", result, results or ())
