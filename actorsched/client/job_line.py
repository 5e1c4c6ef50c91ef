"""A job's end of the line to its worker."""

import contextlib
import os
import socket
import threading
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from actorsched.actors import codec
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError, BadInput
from actorsched.nodes.protocol.messages import job_line
from actorsched.nodes.protocol.messages.work import MOST_AWAITED


class CallingAttempt(NamedTuple):
    worker: str
    job: int
    attempt: int


def caller() -> CallingAttempt | None:
    """It returns None outside a job."""
    try:
        worker, job, attempt = (
            os.environ[f"ACTORSCHED_{name}"] for name in ("WORKER_ID", "JOB_ID", "ATTEMPT")
        )
        return CallingAttempt(worker, ids.parse(job)[1], int(attempt))
    except (KeyError, ValueError):
        return None


def ask(worker: str, question: job_line.Question) -> None:
    """It waits for as long as the worker takes, and raises its refusal."""
    try:
        with _connect(worker) as line:
            line.send(codec.encode(question), socket.MSG_NOSIGNAL)
            data = line.recv(job_line.LONGEST_MESSAGE)
    except OSError as error:
        where = "this works only on its machine, under its account and in its network namespace"
        raise ActorschedError(f"cannot reach the job's worker ({error.strerror}); {where}") from None
    if not data:
        raise ActorschedError("the job's worker hung up before it had answered")
    if (refusal := codec.decode(data, job_line.Answer).refusal) is not None:
        raise BadInput(refusal)


class Loans:
    """One process's waits share a connection, or its threads could use up the worker's descriptors."""

    def __init__(self, caller: CallingAttempt) -> None:
        self._caller = caller
        self._lock = threading.RLock()  # A signal handler may wait too.
        self._waits: list[list[ids.Interval]] = []
        self._line: socket.socket | None = None

    @contextlib.contextmanager
    def including(self, intervals: list[ids.Interval]) -> Iterator[None]:
        self._waits.append(intervals)
        try:
            self._report()
            yield
        finally:
            self._waits.remove(intervals)
            self._report()

    def _report(self) -> None:
        worker, job, attempt = self._caller
        with self._lock, contextlib.suppress(OSError):
            if union := ids.merge([interval for wait in self._waits.copy() for interval in wait]):
                self._line = self._line or _connect(worker)
                awaits = job_line.Awaits(job, attempt, union[:MOST_AWAITED])
                self._line.send(codec.encode(awaits), socket.MSG_NOSIGNAL)
            elif (line := self._line) is not None:
                self._line = None
                with line:
                    line.shutdown(socket.SHUT_RDWR)  # A child that was forked meanwhile holds it open.


@lru_cache(maxsize=1)
def loans_of(caller: CallingAttempt, pid: int) -> Loans:
    """A reused process goes on to other jobs, and a forked child must not use its parent's lock."""
    return Loans(caller)


def _connect(worker: str) -> socket.socket:
    line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        line.settimeout(None)  # The job may have set another default.
        line.connect(job_line.address(worker))
    except BaseException:
        line.close()
        raise
    return line
