"""The Python client."""

from __future__ import annotations

import os
import weakref
from collections.abc import Collection, Iterator
from datetime import datetime
from importlib import import_module
from typing import Any, NamedTuple, Self, Unpack

from actorsched.client.background import cancelling
from actorsched.client.background.backend import Backend
from actorsched.client.executor import Executor
from actorsched.client.job import Job
from actorsched.client.local import TemporaryCluster
from actorsched.client.submitting import keywords, parsing, submission
from actorsched.client.submitting.lines import as_text
from actorsched.nodes.protocol import forks, ids
from actorsched.nodes.protocol.calls import Here
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.live_views import SubmissionInfo
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.specs import FINISHED
from actorsched.nodes.protocol.transport.access import Locator


class JobSummary(NamedTuple):
    """It describes a job, or a whole array."""

    id: str
    name: str
    submitted: datetime
    counts: dict[str, int]  # This counts its jobs by state, without the empty states.

    @classmethod
    def of(cls, found: SubmissionInfo) -> JobSummary:
        submitted = datetime.fromtimestamp(found.submitted).astimezone()
        return cls(str(found.number), found.name, submitted, {str(k): v for k, v in found.counts.items()})


class Client(Executor):
    """Submits jobs to a distributor. Safe across threads and inside a running event loop.

    It finds the distributor by `dir` (a state folder) or `join` (a join string), and otherwise as the
    command line does; in a function that runs as a job, as its worker does. If the distributor restarts
    or moves, it waits and reconnects.
    """

    def __init__(self, dir: str | os.PathLike[str] | None = None, join: str | None = None) -> None:
        in_a_function = dir is None and join is None and Here.locator
        self._attach(Backend(Locator(*in_a_function) if in_a_function else Locator.choose(dir, join)))

    @classmethod
    def local(cls, slots: int | None = None) -> Self:
        """Makes a client with a temporary distributor and worker, which end with it or this process."""
        arguments = [] if slots is None else ["--slots", str(parsing.whole_number(slots, "slots", 1))]
        # The backend's session is slow to load, and so are the nodes.
        cluster = TemporaryCluster(
            arguments, meanwhile=lambda: import_module("actorsched.client.background.session_thread")
        )
        client = cls.__new__(cls)
        try:
            client._attach(Backend(cluster.locator, cluster))
        except BaseException:
            cluster.close()
            raise
        return client

    def job(self, job_id: str | int, *, text: bool = False) -> Job:
        """Picks up a job, an array or a member, whoever submitted it and whenever."""
        first, last = interval = ids.parse(as_text(job_id))
        if first >> ids.BITS != last >> ids.BITS:
            raise BadInput(f"{job_id} is a range; pick up one job or array at a time")
        with self._backend.borrow() as remote:
            detail = remote.show(interval)
            has_finished = detail.info.state in FINISHED and all(
                state in FINISHED for state, count in remote.count(Selection((interval,))).items() if count
            )
        is_member = ids.is_member(detail.info.first)
        job = Job(self._backend, detail.spec, text, is_array=is_member and first != last)
        self._backend.follow(job, interval if is_member else (last, last), has_finished)
        return job

    def jobs(self, *, state: str | Collection[str] = (), name: str | None = None) -> list[JobSummary]:
        """Lists everyone's jobs, oldest first, with one entry for a whole array.

        `name` is a glob. With `state`, an array is listed if any member is in one of those states.
        """
        wanted = Selection(states=parsing.states(state), name=name)
        self._backend.check_waitable()
        self._backend.make_durable()
        with self._backend.borrow() as remote:
            found = remote.submissions(ids.EVERYTHING, wanted.name, states=wanted.states)
            return [JobSummary.of(info) for info in found][::-1]

    def results(self, jobs: keywords.Jobs, /, *, return_exceptions: bool = False) -> Iterator[Any]:
        """Yields the results of earlier calls in order, given the `id` of their map, or any ids of functions.

        It waits for those that have not finished, and never cancels any. With `return_exceptions`, a call
        that did not succeed yields its exception instead of raising it.
        """
        with forks.guard():
            from actorsched.client.functions import collecting

        words = [word for job in submission.each_of(jobs) if (word := self._id_of(job))]
        return collecting.results(self._backend, submission.intervals_of(words), return_exceptions)

    def retry(
        self,
        jobs: keywords.Jobs | None = None,
        /,
        *,
        state: str | Collection[str] = (),
        name: str | None = None,
        **options: Unpack[keywords.SchedulingOptions],
    ) -> int:
        """Runs failed, cancelled and skipped jobs again under their ids, and returns how many it took.

        `state` and `name` are filters. A future that has finished stays so: `job(id)` gives a new one.
        """
        if unknown := options.keys() - keywords.SchedulingOptions.__annotations__:
            raise BadInput(f"retry cannot change {min(unknown)!r}; clone makes a new job with any option")
        if jobs is None and not state and name is None:
            raise BadInput("say which jobs, as in retry(job) or retry(state='failed')")
        changed, states = keywords.changed_options(options), parsing.states(state)
        words = [self._id_of(job) for job in submission.each_of(jobs)]
        if not (intervals := (ids.EVERYTHING,) if jobs is None else submission.intervals_of(words)):
            return 0
        self._backend.make_durable()  # What a map has just cancelled is to be retried too.
        with self._backend.borrow() as remote:
            return remote.retry(Selection(intervals, states, name), changed).jobs

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Makes every submit durable. With `wait`, also waits for the jobs that this client submitted.

        `cancel_futures` cancels those of them that have not started.
        """
        if (backend := self._backend).is_forked:
            return
        try:
            backend.stop_accepting()
            if cancel_futures:
                cancelling.cancel_unstarted(backend.borrow, backend.own_unfinished())
            backend.wait_and_close() if wait else backend.close_when_done()
        except KeyboardInterrupt:
            backend.interrupt()
            raise

    def _stop_accepting(self) -> list[Job]:
        self._backend.stop_accepting()
        return self._backend.own_unfinished()

    def _let_go(self) -> None:
        self._backend.interrupt()

    def _attach(self, backend: Backend) -> None:
        super().__init__(backend, {})
        weakref.finalize(self, backend.on_client_dropped).atexit = False
