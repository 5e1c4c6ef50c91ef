"""The thread that tells a job's worker which jobs it waits for, so that they may borrow its slots."""

import contextlib
import math
import os
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from actorsched.client import inside
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import forks, ids
from actorsched.nodes.protocol.calls import Here
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.messages import job_line
from actorsched.nodes.protocol.messages.work import MOST_AWAITED
from actorsched.nodes.protocol.transport.access import Locator

# It gives the jobs that are waited for now, and the seconds after which to ask it again unprompted.
Awaited = Callable[[], tuple[Iterable[ids.Interval], float]]

BUSY_SHARE = 0.05  # Listing very many jobs takes a while, and should not be what the program mostly does.
CHECK_AGAIN_AFTER = 3.0  # The distributor may have been away, or have lost sight of the worker.
_CREDENTIALS = struct.Struct("iII")


def is_in_a_job() -> bool:
    return "ACTORSCHED_WORKER_ID" in os.environ


class Lender:
    """It serves one cluster, and lends nothing unless that is the job's own: elsewhere the ids differ."""

    def __init__(self, locator: Locator, awaited: Awaited) -> None:
        self._locator, self._awaited = locator, awaited
        self._is_own_cluster = (locator.folder, locator.join) == Here.locator
        self._check_at = 0.0
        # It is released when there is news. Unlike an Event, it is safe in signal handlers.
        self._news = threading.Lock()
        self._is_closed = False
        self._running = threading.Lock()  # It is held for as long as there is a thread.
        self.wake()  # The thread starts now, since none can be started while the program ends.

    def wake(self) -> None:
        """What is waited for may have changed."""
        with contextlib.suppress(RuntimeError):  # It has been woken already.
            self._news.release()
        if self._running.acquire(blocking=False):
            with contextlib.suppress(RuntimeError):  # The program is ending.
                threading.Thread(target=self._run, name="actorsched-lender", daemon=True).start()

    def close(self) -> None:
        """From now on there is a thread only during waits. A client that is closed can still read results."""
        self._is_closed = True
        self.wake()

    def _run(self) -> None:
        loan, told, pause = contextlib.ExitStack(), None, math.inf
        while True:
            self._news.acquire(timeout=-1 if pause == math.inf else pause)
            began = time.thread_time()
            awaited, pause = self._awaited()
            intervals = _condensed(awaited)
            is_needed = bool(intervals) or not self._is_closed
            rest = (time.thread_time() - began) / BUSY_SHARE
            if intervals and not self._check_cluster():
                intervals, pause = [], min(pause, CHECK_AGAIN_AFTER)
            if told != (news := (inside.current_job(), intervals)):  # A reused process goes on to other jobs.
                with loan:  # The old one ends only after the new one has begun.
                    loan, told = contextlib.ExitStack(), news
                    if intervals:
                        with forks.guard():  # The first time, it imports.
                            loan.enter_context(inside.awaiting(intervals))
            time.sleep(rest)
            if not is_needed:
                self._running.release()
                if self._news.locked() or not self._running.acquire(blocking=False):
                    return

    def _check_cluster(self) -> bool:
        if not self._is_own_cluster and time.monotonic() >= self._check_at:
            self._check_at = time.monotonic() + CHECK_AGAIN_AFTER
            with contextlib.suppress(ActorschedError, OSError, KeyError):
                self._is_own_cluster = _has_our_worker(self._locator)
        return self._is_own_cluster


@contextlib.contextmanager
def lending_to(locator: Locator, intervals: Iterable[ids.Interval]) -> Iterator[None]:
    """It is for a command that waits for these jobs.

    Outside a job it does nothing, and leaves them unread.
    """
    if not is_in_a_job():
        yield
        return
    awaited = list(intervals)
    lender = Lender(locator, lambda: (awaited.copy(), math.inf))
    try:
        yield
    finally:
        awaited.clear()
        lender.close()


def _condensed(intervals: Iterable[ids.Interval]) -> list[ids.Interval]:
    """If there are too many, the last takes in the rest. To leave a job out could keep it from running."""
    merged = ids.merge(
        [
            interval if ids.is_member(interval[0]) else (interval[0] - ids.SINGLE, interval[1])
            for interval in intervals
        ]
    )
    if len(merged) > MOST_AWAITED:
        merged[MOST_AWAITED - 1 :] = [(merged[MOST_AWAITED - 1][0], merged[-1][1])]
    return merged


def _has_our_worker(locator: Locator) -> bool:
    """The name is not enough, since each cluster on this machine may have a worker that goes by it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.connect(job_line.address(os.environ["ACTORSCHED_WORKER_ID"]))
        credentials = line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid = _CREDENTIALS.unpack(credentials)[0]  # It is 0 in a container that has pids of its own.
    with contextlib.closing(Remote(locator, patience=0)) as remote:
        return any(
            worker.name == os.environ["ACTORSCHED_WORKER"] and pid in (0, worker.pid)
            for worker in remote.workers()
        )
