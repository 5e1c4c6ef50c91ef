"""What a client has running behind it: its session's thread, its helper threads and its connections."""

from __future__ import annotations

# It registers hooks for forks. If it came with the session, while a fork waits, only half of them would run.
import concurrent.futures.thread  # noqa: F401
import contextlib
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Collection
from functools import partial

from actorsched.client.background import cancelling, delays, program_end
from actorsched.client.background.cancelled_maps import CancelledMap
from actorsched.client.background.connection_pool import LOCAL_CLUSTER_ENDED, Remotes
from actorsched.client.background.helper_thread import Helper
from actorsched.client.background.lender import is_in_a_job
from actorsched.client.background.outcomes import Outcomes
from actorsched.client.background.submit_ledger import CLOSE, Ledger, Unsent
from actorsched.client.background.waits import Waits
from actorsched.client.job import Job
from actorsched.client.local import TemporaryCluster
from actorsched.nodes.protocol import forks, ids
from actorsched.nodes.protocol.errors import ActorschedError, NoDistributor
from actorsched.nodes.protocol.keeper_files import is_up
from actorsched.nodes.protocol.messages.requests import Finished, Selection
from actorsched.nodes.protocol.transport.access import Locator

log = logging.getLogger("actorsched.client")

HURRY = 1.0  # How long Ctrl-C, or the program's end, waits for each thread.
UNWINDING = 5.0  # A map that was dropped this shortly before Ctrl-C reaches us was dropped because of it.
FORKED = "a client does not survive a fork; make a new one in the child process"
CLOSED_FIRST = "the client was closed first; `Client().job(id)` picks the job up again"


class Backend:
    def __init__(self, locator: Locator, cluster: TemporaryCluster | None = None) -> None:
        self._cluster, self._pid = cluster, os.getpid()
        self.id = os.urandom(8).hex()
        self._remotes = Remotes(locator)
        self.borrow, self.fingerprint = self._remotes.borrow, self._remotes.locator.fingerprint
        # Not on the session's thread, where the program's end could catch the import half done.
        with forks.guard():
            from actorsched.client.background.session import Session
            from actorsched.client.background.session_thread import SessionThread

        self.ledger = ledger = Ledger()
        self.outcomes = Outcomes(self.borrow)
        self.waits = Waits(locator, ledger) if is_in_a_job() else None
        self.cancelled_map: CancelledMap | None = None  # The last that was left early.
        self._mentioned: set[str] = set()
        self._program_is_ending = False
        # Apart, so that a callback may wait for a job whose outcome is still to be fetched.
        self._fetcher, self._callbacks = Helper("fetcher"), Helper("callbacks")
        session = Session(
            self._remotes.locator,
            ledger,
            self._on_finished,
            self._check_cluster,
            self._on_quiet,
            self._on_submitted,
        )
        self._session = SessionThread(session, self._on_session_ended)
        self._session.start()
        program_end.opened(self)

    @property
    def is_forked(self) -> bool:
        """A forked child has none of the threads, and may have been left their locks."""
        return os.getpid() != self._pid

    def submit(self, unsent: Unsent) -> None:
        self.check_waitable()
        for job in unsent.prerequisites.jobs if unsent.prerequisites else ():
            job.prepare_as_dependency(self)
        self.ledger.add(unsent)
        if self.ledger.session_is_idle:
            try:
                self.ledger.session_is_idle = False
                self._session.send(None)
            except BaseException:  # Ctrl-C: the next submit must wake it instead.
                self.ledger.session_is_idle = True
                raise

    def follow(self, job: Job, has_finished: bool) -> None:
        self.check_waitable()
        self.ledger.pick_up(job)
        if not has_finished:
            self._session.send(job)
            return
        try:
            self.outcomes.by_asking(job)  # Here, so that it is `done` from the start.
        finally:
            self.ledger.finished(job)

    def check_waitable(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(FORKED)
        if self._program_is_ending:
            raise RuntimeError("the program is ending, so this client has been shut down")

    def waiting_for(self, jobs: Collection[Job | ids.Interval]) -> contextlib.AbstractContextManager[None]:
        """If this program is a job, it lends them its slots meanwhile."""
        return contextlib.nullcontext() if self.waits is None else self.waits.during(jobs)

    def interval_of(self, job: Job, timeout: float | None = None) -> ids.Interval:
        self.check_waitable()
        if not self.ledger.wait_for(lambda: job.interval or job.has_finished, timeout):
            raise TimeoutError
        if job.interval is None:
            job.result()  # Raises why it was refused.
        assert job.interval is not None
        return job.interval

    def cancel(self, job: Job) -> bool:
        try:
            interval = self.interval_of(job)
        except ActorschedError:
            return False
        return cancelling.cancel(self.borrow, interval)

    def cancel_soon(self, job: Job) -> None:
        """Returns at once. Like a submit, it is durable before a shutdown or the program's end."""

        def cancel() -> None:
            try:
                with contextlib.suppress(ActorschedError):  # The client has failed, and the job says so.
                    job.cancel()
            finally:
                self.ledger.answered(1)

        if program_end.is_open(self) and not self._program_is_ending:
            self.ledger.expect_answer()
            self._fetcher.do(cancel)

    def call_back(self, callback: Callable[[], object]) -> None:
        self._callbacks.do(callback)

    def own_unfinished(self) -> list[Job]:
        return self.ledger.unfinished_jobs(only_own=True)

    def stop_accepting(self) -> None:
        self.ledger.shut()
        self.make_durable()

    def make_durable(self) -> None:
        """Returns when every submit is."""
        if self.is_forked:
            raise RuntimeError(FORKED)
        self._session.send(None)  # Ctrl-C may have cut the last submit short of that.
        self.ledger.await_answers()

    def wait_and_close(self) -> None:
        """Waits for this client's own jobs. Those that it picked up are still followed to their end."""
        ledger = self.ledger
        with self.waiting_for(self.own_unfinished() if self.waits else ()):
            ledger.wait_for(lambda: not (ledger.unfinished if self._cluster else ledger.own))
        if ledger.unfinished:
            self._callbacks.catch_up()
            self.close_when_done()
        else:
            self.close()

    def close_when_done(self) -> None:
        def wait_and_close() -> None:
            self.ledger.wait_for(lambda: not self.ledger.unfinished)
            self.close()

        if program_end.is_open(self):
            threading.Thread(target=wait_and_close, name="actorsched-closer", daemon=True).start()

    def on_client_dropped(self) -> None:
        """The garbage collector calls it, on any thread and at any point, so it only leaves a note."""
        if not self.is_forked:
            self._callbacks.do(self.close_when_done)

    def mention_cancelled_map(self) -> None:
        """For Ctrl-C. It gives the calls a moment to stop, since a retry leaves out those that still run."""
        cancelled, self.cancelled_map = self.cancelled_map, None
        if cancelled is None or time.monotonic() > cancelled.at + UNWINDING or not program_end.is_open(self):
            return
        self.ledger.wait_for(lambda: self.ledger.unanswered <= 0, HURRY)
        if advice := cancelled.advice(None if self._cluster else self._remotes.locator):
            log.warning("actorsched: %s", advice)
            with contextlib.suppress(ActorschedError), self.borrow(time.monotonic() + HURRY) as remote:
                remote.wait(Selection(cancelled.intervals), HURRY)

    def interrupt(self) -> None:
        """For Ctrl-C: lets go without waiting for the jobs."""
        try:
            if self._cluster is None and program_end.is_open(self):
                self.stop_accepting()
                self.mention_cancelled_map()
                if count := sum(not job.has_finished for job in self.own_unfinished()):
                    log.warning("actorsched: unfinished jobs go on (%d); `actorsched jobs` lists them", count)
        finally:
            self.close(hurry=True)

    def end_with_program(self) -> None:
        if program_end.is_open(self):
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
            self._program_is_ending = True
            self.close(hurry=True)

    def close(self, hurry: bool = False) -> None:
        try:
            self.ledger.shut()
            self._session.send(CLOSE)
            for thread in self._session, self._fetcher, self._callbacks:
                thread.join(HURRY if hurry else None)
            if self._cluster is not None and not hurry:
                self.outcomes.fetch_all()
        finally:
            self._remotes.close()
            if self._cluster is not None:
                self._remotes.cluster_has_ended = True
                self._cluster.close()
            program_end.closed(self)

    def _check_cluster(self) -> None:
        """Nobody will bring a temporary cluster back, so there is no point in waiting for it."""
        if self._cluster is not None and not is_up(self._cluster.locator.folder or ""):
            self._remotes.cluster_has_ended = True
            raise NoDistributor(LOCAL_CLUSTER_ENDED)

    def _on_session_ended(self, reason: object) -> None:
        failure = reason if isinstance(reason, BaseException) else None
        self.ledger.shut(failure)
        # At the program's end their callbacks would only report errors about jobs that are fine.
        abandoned = [] if self._program_is_ending else self.ledger.unfinished_jobs()
        if failure and (unsaved := sum(job.interval is None for job in abandoned)):
            log.warning("actorsched: %d jobs may not have been submitted: %s", unsaved, failure)
        closed = NoDistributor(LOCAL_CLUSTER_ENDED) if self._cluster else ActorschedError(CLOSED_FIRST)
        for job in abandoned:
            self.ledger.settle(job, failure or closed)
        self.ledger.answered(self.ledger.unanswered)
        self._remotes.close()
        self._fetcher.stop()
        self._callbacks.stop()
        if self.waits is not None:
            self.waits.close()

    def _on_submitted(self) -> None:
        if self.waits is not None:
            self.waits.on_submitted()

    def _on_quiet(self, interval: ids.Interval) -> None:
        self._fetcher.do(partial(delays.mention, self.borrow, self._mentioned, interval))

    def _on_finished(self, job: Job, finished: Finished) -> None:
        if not job.keeps_result:
            job.settle(None)
        if job.has_finished or self.outcomes.from_push(job, finished):
            self.ledger.finished(job)
            if self.waits is not None:
                self.waits.on_finished(job)
        else:
            self._fetcher.do(partial(self._fetch_outcome, job))

    def _fetch_outcome(self, job: Job) -> None:
        try:
            if not job.has_finished and not self._program_is_ending:
                self.outcomes.by_asking(job)
        except Exception as error:
            if not self._program_is_ending:
                job.settle(error)
        self.ledger.finished(job)
        if self.waits is not None:
            self.waits.on_finished(job)
