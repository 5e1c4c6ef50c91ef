"""The Python client."""

from __future__ import annotations

import concurrent.futures
import os
import time
import weakref
from types import TracebackType
from typing import Self, Unpack

from actorsched.client import parsing, submission
from actorsched.client.backend import Backend
from actorsched.client.environment import packed_environment
from actorsched.client.job import Job
from actorsched.client.ledger import Unsent
from actorsched.client.local import TemporaryCluster
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.access import Locator
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.requests import Change, Selection, Verb
from actorsched.nodes.protocol.specs import State

RECALL_PAUSE = 0.02  # For workers to give back the jobs that they were sent ahead.


class Client(concurrent.futures.Executor):
    """Submits jobs to a distributor. Safe across threads and inside a running event loop.

    It finds the distributor by `dir` (a state folder) or `join` (a join string), and otherwise as the
    command line does. If the distributor restarts or moves, it waits and reconnects.
    """

    def __init__(self, dir: str | os.PathLike[str] | None = None, join: str | None = None) -> None:
        self._attach(Backend(Locator.choose(dir, join)))

    @classmethod
    def local(cls, slots: int | None = None) -> Self:
        """With a temporary distributor and worker of its own, which end with it, or with this process."""
        arguments = [] if slots is None else ["--slots", str(parsing.whole_number(slots, "slots", 1))]
        client, cluster = cls.__new__(cls), TemporaryCluster(arguments)
        try:
            client._attach(Backend(cluster.locator, cluster))
        except BaseException:
            cluster.close()
            raise
        return client

    def command(
        self,
        command: submission.Command | None = None,
        /,
        *,
        text: bool = False,
        **options: Unpack[submission.JobOptions],
    ) -> Job:
        """Submits a command and returns at once. The options are those of `actorsched submit`.

        The result is a `CommandResult`, or for an array a list of them; with `text`, its output is `str`.
        """
        new = submission.build(command, options)
        job = Job(self._backend, new.spec, text)
        self._backend.submit(Unsent(job, new, packed_environment()))
        return job

    def job(self, job_id: str | int, *, text: bool = False) -> Job:
        """Picks up a job, an array or a member, whoever submitted it and whenever."""
        first, last = interval = ids.parse(str(job_id))
        if first >> ids.BITS != last >> ids.BITS:
            raise BadInput(f"{job_id} is a range; pick up one job or array at a time")
        with self._backend.borrow() as remote:
            detail = remote.show(interval)
        job = Job(
            self._backend, detail.spec, text, interval if ids.is_member(detail.info.first) else (last, last)
        )
        self._backend.follow(job)
        return job

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Makes every submit durable. With `wait`, also waits for the jobs that this client submitted.

        `cancel_futures` cancels those of them that have not started.
        """
        if (backend := self._backend).is_forked:
            return
        try:
            backend.stop_accepting()
            if cancel_futures:
                self._cancel_unstarted()
            backend.wait_and_close() if wait else backend.close_when_done()
        except KeyboardInterrupt:
            backend.interrupt()
            raise

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> None:
        if isinstance(exc_val, KeyboardInterrupt) and not self._backend.is_forked:
            self._backend.interrupt()
        else:
            self.shutdown()

    def _attach(self, backend: Backend) -> None:
        self._backend = backend
        weakref.finalize(self, backend.on_client_dropped).atexit = False

    def _cancel_unstarted(self) -> None:
        """A job that counts as queued may just have started on its worker. Only a hold finds that out."""
        while intervals := tuple(job.interval for job in self._backend.own_unfinished() if job.interval):
            with self._backend.borrow() as remote:
                remote.change(Change(Verb.HOLD, Selection(intervals, (State.QUEUED,))))
                remote.change(Change(Verb.CANCEL, Selection(intervals, (State.WAITING, State.HELD))))
                if not any(remote.count(Selection(intervals, (State.HELD, State.QUEUED))).values()):
                    return
            time.sleep(RECALL_PAUSE)
