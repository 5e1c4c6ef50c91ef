"""What a client has running behind it, from its start to its end.

| thread | what it does | what it owns |
|---|---|---|
| the user's | pickles and submits, and waits on futures | the executors |
| session | runs the `FutureSession` actor | the WebSocket, the batch in flight, who follows which job |
| fetcher | asks for what was too large to push, and cancels | nothing |
| callbacks | runs the user's callbacks | nothing |
| lender | in a job, tells its worker what it waits for | the loan of the job's slots |

They meet in the `SubmitLedger`, and borrow blocking connections from the `ConnectionPool`.
Each of those two has a lock, and nothing else touches its state.
"""

from __future__ import annotations

import atexit

# It registers hooks for forks. If it came with the session, while a fork waits, only half of them would run.
import concurrent.futures.thread  # noqa: F401
import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Collection

from actorsched.client.background import cancelling
from actorsched.client.background.connection_pool import LOCAL_CLUSTER_ENDED, ConnectionPool
from actorsched.client.background.lender import is_in_a_job
from actorsched.client.background.outcomes import Outcomes
from actorsched.client.background.submit_ledger import SubmitLedger, Unsent
from actorsched.client.background.task_thread import TaskThread
from actorsched.client.background.waits import Waits
from actorsched.client.job import Job
from actorsched.client.local import TemporaryCluster
from actorsched.nodes.protocol import forks, ids
from actorsched.nodes.protocol.calls import Here
from actorsched.nodes.protocol.errors import ActorschedError, NoDistributor
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.transport.access import Locator

log = logging.getLogger("actorsched.client")

HURRY = 1.0  # This is how long Ctrl-C, or the program's end, waits for each thread.
UNWINDING = 5.0  # A map that was dropped this shortly before Ctrl-C reaches us was dropped because of it.
FORKED = "a client does not survive a fork; make a new one in the child process"
CLOSED_FIRST = "the client was closed first; `Client().job(id)` picks the job up again"

# Their submits are made durable before a program, or a function's call, ends.
_open: dict[Backend, None] = {}


class Backend:
    def __init__(self, locator: Locator, cluster: TemporaryCluster | None = None) -> None:
        self._cluster, self._pid = cluster, os.getpid()
        self.id = os.urandom(8).hex()
        self._pool = pool = ConnectionPool(locator)
        self.borrow, self.fingerprint = pool.borrow, pool.locator.fingerprint
        # The import is here since on the session's thread the program's end could catch it half done.
        with forks.guard():
            from actorsched.client.background.future_session import FutureSession
            from actorsched.client.background.session_thread import SessionThread

        self.ledger = ledger = SubmitLedger()
        self.outcomes = Outcomes(self.borrow)
        self.waits = Waits(locator, ledger) if is_in_a_job() else None
        self.cancelled_map: cancelling.CancelledMap | None = None  # This is the last that was left early.
        # These are two threads, so that a callback may wait for a job whose outcome is still to be fetched.
        self._fetcher, self._callbacks = TaskThread("fetcher"), TaskThread("callbacks")
        session = FutureSession(pool, cluster is not None, ledger, self.outcomes, self._fetcher, self.waits)
        self._session = SessionThread(session, self._on_session_ended)
        self._session.start()
        _open[self] = self._finalizer = None
        if (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
            # Its children end without `atexit`.
            self._finalizer = processes.util.Finalize(None, self.end_with_program, exitpriority=0)

    @property
    def is_forked(self) -> bool:
        """A forked child has none of the threads, and may have been left their locks."""
        return os.getpid() != self._pid

    @property
    def is_open(self) -> bool:
        return self in _open and not self.is_forked

    # Jobs

    def submit(self, unsent: Unsent) -> None:
        self.check_waitable()
        for job in unsent.prerequisites.jobs if unsent.prerequisites else ():
            job.prepare_as_dependency(self)
        self.ledger.add(unsent, self._session.wake)

    def follow(self, job: Job, interval: ids.Interval, has_finished: bool) -> None:
        self.check_waitable()
        job.interval = interval
        self.ledger.pick_up(job)
        if not has_finished:
            self._session.pick_up(job, interval)
            return
        try:
            self.outcomes.by_asking(job)  # This thread asks, so that the future is `done` from the start.
        finally:
            self.ledger.finished(job)

    def check_waitable(self) -> None:
        if self.is_forked:
            raise RuntimeError(FORKED)
        if self.ledger.program_is_ending:
            raise RuntimeError("the program is ending, so this client has been shut down")

    def waiting_for(self, jobs: Collection[Job | ids.Interval]) -> contextlib.AbstractContextManager[None]:
        """If this program is a job, it lends them its slots meanwhile."""
        return contextlib.nullcontext() if self.waits is None else self.waits.during(jobs)

    def interval_of(self, job: Job, timeout: float | None = None) -> ids.Interval:
        self.check_waitable()
        if not self.ledger.wait_for(lambda: job.interval or job.has_finished, timeout):
            raise TimeoutError
        if job.interval is None:
            job.result()  # This raises why the job was refused.
        assert job.interval is not None
        return job.interval

    def cancel(self, job: Job) -> bool:
        try:
            interval = self.interval_of(job)
        except ActorschedError:
            return False
        return cancelling.cancel(self.borrow, interval)

    def cancel_soon(self, job: Job) -> None:
        """It returns at once. Like a submit, the cancel is durable before a shutdown or the program's end."""

        def cancel() -> None:
            try:
                with contextlib.suppress(ActorschedError):  # The client has failed, and the job says so.
                    job.cancel()
            finally:
                self.ledger.cancel_answered()

        if self.is_open and not self.ledger.program_is_ending:
            self.ledger.add_cancel()
            self._fetcher.do(cancel)

    def call_back(self, callback: Callable[[], object]) -> None:
        self._callbacks.do(callback)

    def own_unfinished(self) -> list[Job]:
        return self.ledger.unfinished_jobs(only_own=True)

    def make_durable(self) -> None:
        """It returns when every submit so far is durable, or refused."""
        if self.is_forked:
            raise RuntimeError(FORKED)
        self._session.wake()  # Ctrl-C may have cut the last submit short of this.
        self.ledger.await_answers()

    # Ending

    def stop_accepting(self) -> None:
        self.ledger.shut()
        self.make_durable()

    def wait_and_close(self) -> None:
        """It waits for this client's own jobs. Those that it picked up are still followed to their end."""
        with self.waiting_for(self.own_unfinished() if self.waits else ()):
            self.ledger.await_jobs(only_own=self._cluster is None)
        if self.ledger.unfinished_jobs():
            self._callbacks.catch_up()
            self.close_when_done()
        else:
            self.close()

    def close_when_done(self) -> None:
        def wait_and_close() -> None:
            self.ledger.await_jobs(only_own=False)
            self.close()

        if self.is_open:
            threading.Thread(target=wait_and_close, name="actorsched-closer", daemon=True).start()

    def on_client_dropped(self) -> None:
        """The garbage collector calls this, on any thread and at any point, so it only leaves a note."""
        if not self.is_forked:
            self._callbacks.do(self.close_when_done)

    def mention_cancelled_map(self) -> None:
        """After Ctrl-C it gives the calls a moment to stop, since a retry leaves out those that still run."""
        cancelled, self.cancelled_map = self.cancelled_map, None
        if cancelled is None or time.monotonic() > cancelled.at + UNWINDING or not self.is_open:
            return
        self.ledger.wait_for(self.ledger.is_all_answered, HURRY)
        if advice := cancelled.advice(None if self._cluster else self._pool.locator):
            log.warning("actorsched: %s", advice)
            with contextlib.suppress(ActorschedError), self.borrow(time.monotonic() + HURRY) as remote:
                remote.wait(Selection(cancelled.intervals), HURRY)

    def interrupt(self) -> None:
        """After Ctrl-C the client lets go without waiting for the jobs."""
        try:
            if self._cluster is None and self.is_open:
                self.stop_accepting()
                self.mention_cancelled_map()
                if count := sum(not job.has_finished for job in self.own_unfinished()):
                    log.warning("actorsched: unfinished jobs go on (%d); `actorsched jobs` lists them", count)
        finally:
            self.close(hurry=True)

    def end_with_program(self) -> None:
        if self.is_open:
            if self._cluster is None:
                self.stop_accepting()
                if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
                    self.mention_cancelled_map()
            elif count := sum(job.keeps_result and not job.has_finished for job in self.own_unfinished()):
                log.warning(
                    "actorsched: the local cluster ends with this program, and so do its unfinished jobs "
                    "(%d); `with` waits for them",
                    count,
                )
            self.ledger.on_program_ending()
            self.close(hurry=True)

    def close(self, hurry: bool = False) -> None:
        try:
            self.ledger.shut()
            self._session.close()
            for thread in self._session, self._fetcher, self._callbacks:
                thread.join(HURRY if hurry else None)
            if self._cluster is not None and not hurry:
                self.outcomes.fetch_all()
        finally:
            self._pool.close(cluster_has_ended=self._cluster is not None)
            if self._cluster is not None:
                self._cluster.close()
            _open.pop(self, None)
            if self._finalizer is not None:
                self._finalizer.cancel()

    def _on_session_ended(self, reason: object) -> None:
        failure = reason if isinstance(reason, BaseException) else None
        # A session waits out any outage, but for the end of a temporary cluster.
        self._pool.close(cluster_has_ended=isinstance(failure, NoDistributor))
        self.ledger.shut(failure)
        # At the program's end their callbacks would only report errors about jobs that are fine.
        abandoned = [] if self.ledger.program_is_ending else self.ledger.unfinished_jobs()
        if failure and (unsaved := sum(job.interval is None for job in abandoned)):
            log.warning("actorsched: %d jobs may not have been submitted: %s", unsaved, failure)
        closed = NoDistributor(LOCAL_CLUSTER_ENDED) if self._cluster else ActorschedError(CLOSED_FIRST)
        for job in abandoned:
            self.ledger.fail(job, failure or closed)
        self.ledger.give_up_on_answers()
        self._fetcher.stop()
        self._callbacks.stop()
        if self.waits is not None:
            self.waits.close()


@atexit.register
def _end_with_program() -> None:
    for backend in list(_open):
        backend.end_with_program()


def _after_call() -> None:
    for backend in list(_open):
        if backend.is_open:
            backend.make_durable()


Here.after_call.append(_after_call)
