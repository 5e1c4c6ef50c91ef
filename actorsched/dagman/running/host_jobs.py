"""The actor that runs jobs on this host: those of the local universe."""

import os
from collections import deque
from dataclasses import dataclass
from typing import assert_never

from actorsched.actors import Actor, Pid, codec
from actorsched.dagman.running.messages import (
    CANCELLED,
    Accepted,
    BatchJobEnded,
    BatchJobStarted,
    Enqueue,
    ProgramExited,
    StopPart,
    Withdraw,
)
from actorsched.dagman.running.program import Invocation, LocalProgram
from actorsched.dagman.running.strays import MARK
from actorsched.nodes.protocol.messages.work import STDERR, STDOUT
from actorsched.nodes.protocol.os_text import to_os

MOST_ON_HOST = 100


@dataclass(slots=True)
class _HostJob:
    batch: Pid
    index: int
    invocation: Invocation
    is_withdrawn: bool = False


class HostJobs(Actor[Enqueue | Withdraw | ProgramExited]):
    """It takes the same orders as `ClusterJobs`."""

    def __init__(self, mark: str) -> None:
        self._mark = {to_os(MARK): to_os(mark)}
        self._waiting: dict[Pid, deque[_HostJob]] = {}  # The key is the batch.
        self._running: dict[Pid, _HostJob] = {}  # The key is the program.

    async def handle(self, message: Enqueue | Withdraw | ProgramExited) -> None:
        match message:
            case Enqueue():
                self._enqueue(message)
            case Withdraw(batch):
                for job in self._waiting.pop(batch, ()):
                    self.send(batch, BatchJobEnded(job.index, None, CANCELLED))
                for program, job in self._running.items():
                    if job.batch is batch:
                        job.is_withdrawn = True
                        self.send(program, StopPart())
            case ProgramExited(program, status, reason, stderr, cpu_seconds):
                if (job := self._running.pop(program)).is_withdrawn:
                    self.send(job.batch, BatchJobEnded(job.index, None, CANCELLED))
                else:
                    self.send(job.batch, BatchJobEnded(job.index, status, reason, stderr, cpu_seconds))
            case _:
                assert_never(message)

    async def flush(self) -> None:
        while self._waiting and len(self._running) < MOST_ON_HOST:
            batch, waiting = next(iter(self._waiting.items()))
            job = waiting.popleft()
            if not waiting:
                del self._waiting[batch]
            self.send(batch, BatchJobStarted(job.index, os.uname().nodename))
            self._running[self.spawn_link(LocalProgram(job.invocation, self.pid))] = job

    def _enqueue(self, order: Enqueue) -> None:
        self.send(order.batch, Accepted(0))
        inherited = codec.decode(order.submit.environment, dict[bytes, bytes]) | self._mark
        self._waiting[order.batch] = waiting = deque[_HostJob]()
        for index in order.pending:
            spec = order.submit.submissions[index].spec
            env = inherited | {to_os(name): to_os(value) for name, value in spec.env}
            invocation = Invocation(spec.argv, spec.cwd, env, {STDOUT: spec.output, STDERR: spec.error})
            waiting.append(_HostJob(order.batch, index, invocation))
