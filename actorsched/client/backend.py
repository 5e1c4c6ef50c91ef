"""What a client has running behind it: its session's thread, its helper threads and its connections."""

from __future__ import annotations

import atexit
import contextlib
import logging
import math
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial

from actorsched.client.job import Job
from actorsched.client.ledger import CLOSE, Ledger, Unsent
from actorsched.client.local import TemporaryCluster
from actorsched.client.outcomes import Outcomes
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.access import Locator
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.requests import Change, Finished, Selection, Verb

log = logging.getLogger("actorsched.client")


class Backend:
    def __init__(self, locator: Locator, cluster: TemporaryCluster | None = None) -> None:
        self._locator, self._cluster, self._pid = locator, cluster, os.getpid()
        self._spare: list[Remote] = []
        with self.borrow(first=True) as remote:
            remote.open()  # So that a missing distributor is an error here and now.
        self.ledger = Ledger()
        self.outcomes = Outcomes(self.borrow)
        self._accepting = True
        self._failure: BaseException | None = None
        self._post: Callable[[object], object] | None = None
        self._early: list[object] = []  # Posted before the session's loop ran.
        # Apart, so that a callback may wait for a job whose outcome is still to be fetched.
        self._fetcher, self._callbacks = _Helper("fetcher"), _Helper("callbacks")
        self._thread = threading.Thread(target=self._run_session, name="actorsched-session", daemon=True)
        self._thread.start()
        atexit.register(self._at_exit)

    @contextlib.contextmanager
    def borrow(self, first: bool = False) -> Iterator[Remote]:
        try:
            remote = self._spare.pop()
        except IndexError:
            remote = Remote(self._locator, patience=5.0 if self._cluster else math.inf)
            remote.was_there = not first
        try:
            yield remote
        finally:
            if first or self._thread.is_alive():
                self._spare.append(remote)
            else:
                remote.close()

    def submit(self, unsent: Unsent) -> None:
        ledger = self.ledger
        with ledger.changed:
            self._check_open()
            ledger.unfinished[unsent.job] = True
            ledger.unanswered += 1
            ledger.unsent.append(unsent)
            if ledger.session_is_idle:
                ledger.session_is_idle = False
                self._send(None)

    def follow(self, job: Job) -> None:
        with self.ledger.changed:
            self._check_open()
            self.ledger.unfinished[job] = False
            self._send(job)

    def interval_of(self, job: Job) -> ids.Interval:
        with self.ledger.changed:
            self.ledger.changed.wait_for(lambda: job.interval or job.done())
        if job.interval is None:
            job.result()  # Raises why it was refused.
        assert job.interval is not None
        return job.interval

    def cancel(self, job: Job) -> bool:
        try:
            selection = Selection((self.interval_of(job),))
        except ActorschedError:
            return False
        with self.borrow() as remote:
            return remote.change(Change(Verb.CANCEL, selection)).jobs > 0

    def call_back(self, callback: Callable[[], object]) -> None:
        self._callbacks.do(callback)

    def own_unfinished(self) -> list[Job]:
        with self.ledger.changed:
            return [job for job, is_own in self.ledger.unfinished.items() if is_own]

    def stop_accepting(self) -> None:
        """Returns when every submit is durable."""
        changed = self.ledger.changed
        with changed:
            self._accepting = False
            if not changed.wait_for(lambda: not self.ledger.unanswered, timeout=10):
                waiting = self.ledger.unanswered
                print(f"actorsched: waiting for the distributor to take {waiting} jobs", file=sys.stderr)
                changed.wait_for(lambda: not self.ledger.unanswered)

    def close_when_done(self) -> None:
        def wait_and_close() -> None:
            with self.ledger.changed:
                self.ledger.changed.wait_for(lambda: not self.ledger.unfinished)
            self.close()

        threading.Thread(target=wait_and_close, name="actorsched-closer", daemon=True).start()

    def close(self, keep_output: bool = True) -> None:
        atexit.unregister(self._at_exit)
        try:
            with self.ledger.changed:
                self._accepting = False
                self._send(CLOSE)
            if keep_output:
                self._thread.join()
                self._callbacks.close()
                self._fetcher.close()
                if self._cluster is not None:
                    self.outcomes.fetch_all()
        finally:
            while self._spare:
                self._spare.pop().close()
            if self._cluster is not None:
                self._cluster.close()

    def _check_open(self) -> None:
        if self._failure is not None:
            raise self._failure
        if not self._accepting:
            raise RuntimeError("this client has been shut down; make a new one")
        if os.getpid() != self._pid:
            raise RuntimeError("a client does not survive a fork; make a new one in the child process")

    def _send(self, message: object) -> None:
        if self._post is None:
            self._early.append(message)
        else:
            with contextlib.suppress(RuntimeError):  # The session has ended.
                self._post(message)

    def _run_session(self) -> None:
        def on_started(post: Callable[[object], object]) -> None:
            with self.ledger.changed:
                self._post = post
                for message in self._early:
                    post(message)

        try:
            from actorsched.client import session  # On this thread, since aiohttp is slow to load.

            reason = session.run(session.Session(self._locator, self.ledger, self._on_finished), on_started)
        except BaseException as error:
            reason = error
        with self.ledger.changed:
            self._failure = reason if isinstance(reason, BaseException) else None
            abandoned = list(self.ledger.unfinished)
        for job in abandoned:
            closed = ActorschedError("the client was closed first; `Client().job(id)` picks the job up again")
            self.ledger.settle(job, self._failure or closed)
        self.ledger.answered(self.ledger.unanswered)

    def _on_finished(self, job: Job, finished: Finished) -> None:
        if self.outcomes.from_push(job, finished):
            self.ledger.finished(job)
        else:
            self._fetcher.do(partial(self._fetch_outcome, job))

    def _fetch_outcome(self, job: Job) -> None:
        try:
            self.outcomes.by_asking(job)
        except Exception as error:
            job.settle(error)
        self.ledger.finished(job)

    def _at_exit(self) -> None:
        if os.getpid() == self._pid:
            if self._cluster is None:
                self.stop_accepting()
            self.close(keep_output=False)


class _Helper:
    """A thread that does things in turn. Unlike an executor's, it does not hold up the program's end."""

    def __init__(self, name: str) -> None:
        self._tasks: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=f"actorsched-{name}", daemon=True)
        self._thread.start()

    def do(self, task: Callable[[], object]) -> None:
        self._tasks.put(task)

    def close(self) -> None:
        self._tasks.put(None)
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _work(self) -> None:
        for task in iter(self._tasks.get, None):
            try:
                task()
            except Exception:
                log.exception("a callback raised an exception")
