"""What a program that runs as a job waits for, as far as one of its clients knows."""

from __future__ import annotations

import contextlib
import math
import sys
import threading
import time
from collections.abc import Collection, Iterator
from itertools import islice
from types import FrameType
from typing import Any

from actorsched.client import inside
from actorsched.client.background.lender import Lender
from actorsched.client.background.submit_ledger import SubmitLedger
from actorsched.client.job import Job
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.transport.access import Locator

# This is long enough for a job to be started, and too short for a deadlock to be declared.
POLL_COUNTS_FOR = 1.0
LOOK_PAUSE = 0.05  # Threads are looked at this often, since they begin and cease to wait without telling us.
_BLOCKED = threading.Condition.wait.__code__  # Queues, events, semaphores and other futures all wait there.
_BRIEF = threading.Thread.start.__code__, SubmitLedger.wait_for.__code__  # These wait there for no job.


class Waits:
    """Any thread may call it. The lender's thread works out the sum, so a wait itself costs little."""

    def __init__(self, locator: Locator, ledger: SubmitLedger) -> None:
        self._ledger = ledger
        self._waits: dict[object, Collection[Job | ids.Interval]] = {}
        self._polled_once: set[Job | ids.Interval] = set()
        self._polled: dict[Job, float] = {}  # A poll counts as a wait until that time.
        self._with_callbacks: dict[Job, set[threading.Thread]] = {}  # Those threads added the callbacks.
        self._lender = Lender(locator, self._awaited)
        self.close = self._lender.close

    @contextlib.contextmanager
    def during(self, jobs: Collection[Job | ids.Interval]) -> Iterator[None]:
        """The collection may change meanwhile."""
        self._waits[key := object()] = jobs
        try:
            self._lender.wake()
            yield
        finally:
            del self._waits[key]
            self._lender.wake()

    def on_polled(self, job: Job) -> None:
        """The program has found the job unfinished. To look once is not to wait, but to keep looking is."""
        # The interval counts too, since the program may pick the job up anew each time.
        if job in self._polled_once or job.interval in self._polled_once:
            is_new, self._polled[job] = job not in self._polled, time.monotonic() + POLL_COUNTS_FOR
            if is_new:
                self._lender.wake()
        else:
            self._polled_once.add(job.interval or job)

    def on_callback_added(self, job: Job) -> None:
        """The job counts as waited for while this thread is blocked, as Dask's is on its queue of results."""
        thread = threading.current_thread()
        if _is_in_event_loop():  # This is how `run_in_executor` awaits a future.
            self._waits[job] = (job,)
        else:
            is_ours = thread.name.startswith("actorsched-")
            self._with_callbacks.setdefault(job, set()).add(threading.main_thread() if is_ours else thread)
        if job.has_finished:
            self.on_finished(job)
        self._lender.wake()

    def on_finished(self, job: Job) -> None:
        self._waits.pop(job, None)
        self._polled_once.difference_update((job, job.interval))
        self._lender.wake()

    def on_submitted(self) -> None:
        """Some jobs have got their ids."""
        self._lender.wake()

    def watch(self, job: Job, waiter: Any) -> None:
        """The waiter is from `concurrent.futures.wait` or `as_completed`, which block on its event."""
        if not isinstance(waiter.event, _WaitersEvent):
            waiter.event = _WaitersEvent()  # It is not in use yet: the locks of all its futures are held.
        waiter.event.jobs.setdefault(self, set()).add(job)

    def unwatch(self, job: Job, waiter: Any) -> None:
        """`as_completed` lets go of each result that it has yielded, and so must we."""
        waiter.event.jobs[self].discard(job)

    def _awaited(self) -> tuple[list[ids.Interval], float]:
        """Collections are copied in one step, since other threads change them."""
        now, blocked = time.monotonic(), _blocked_threads() if self._with_callbacks else set()
        awaited = {job for wait in self._waits.copy().values() for job in list(wait)}
        for job, threads in self._with_callbacks.copy().items():
            if job.has_finished:
                self._with_callbacks.pop(job, None)
            elif threads & blocked:
                awaited.add(job)
        for job, until in self._polled.copy().items():
            if now < until:
                awaited.add(job)
            else:
                del self._polled[job]
        if awaited := {job for job in awaited if not (isinstance(job, Job) and job.has_finished)}:
            awaited.update(self._next_in_line(awaited))
        intervals = (job.interval if isinstance(job, Job) else job for job in awaited)
        return list(filter(None, intervals)), LOOK_PAUSE if self._with_callbacks or self._polled else math.inf

    def _next_in_line(self, awaited: Collection[object]) -> Iterator[Job]:
        """A program that takes its results one by one would otherwise use only one of its slots."""
        spare = this.slots - len(awaited) if (this := inside.current_job()) else 0
        own = self._ledger.unfinished_jobs(only_own=True) if spare > 0 else []
        return islice((job for job in own if job not in awaited and not job.has_finished), max(0, spare))


class _WaitersEvent(threading.Event):
    def __init__(self) -> None:
        super().__init__()
        self.jobs: dict[Waits, set[Job]] = {}  # They may be of several clients.

    def wait(self, timeout: float | None = None) -> bool:
        with contextlib.ExitStack() as stack:
            for waits, jobs in self.jobs.items():
                stack.enter_context(waits.during(jobs))
            if not (is_set := super().wait(timeout)):
                for job in [job for jobs in self.jobs.values() for job in jobs]:
                    job.done()  # A wait that times out counts as a poll.
        return is_set


def _is_in_event_loop() -> bool:
    with contextlib.suppress(KeyError, RuntimeError):  # A program that has not imported asyncio has no loop.
        return bool(sys.modules["asyncio"].get_running_loop())
    return False


def _is_blocked(frame: FrameType) -> bool:
    if frame.f_code is not _BLOCKED:
        return False
    asker = frame.f_back and frame.f_back.f_back
    return asker is None or asker.f_code not in _BRIEF


def _blocked_threads() -> set[threading.Thread]:
    frames = sys._current_frames()
    blocked = {ident for ident, frame in frames.items() if _is_blocked(frame)}
    frames.clear()  # Our own frame is among them, and the cycle would keep all their variables alive.
    return {thread for thread in threading.enumerate() if thread.ident in blocked}
