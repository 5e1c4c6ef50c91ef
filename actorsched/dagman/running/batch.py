"""The actor for one attempt of a node's job. It exits with the result of all its processes together."""

import os
from functools import partial

from msgspec import Struct

from actorsched.actors import Actor, Pid, Shutdown
from actorsched.dagman import text
from actorsched.dagman.journal import NodeJob
from actorsched.dagman.journal_format import Placed, Process
from actorsched.dagman.progress import REMOVED, SUBMIT_FAILED, Result
from actorsched.dagman.running import logs, preparing
from actorsched.dagman.running.messages import Accepted, Cancel, Enqueue, Exited, Running, Withdraw
from actorsched.nodes.protocol.messages.requests import Refused, Submit
from actorsched.nodes.protocol.wording import last_lines

LAST_WORDS, LAST_LINES = 2000, 8
_NOT_FOUND = "; a job has your PATH only if its getenv says so"


def last_words(data: bytes) -> str:
    return "\n".join(last_lines(data[-LAST_WORDS:], LAST_LINES))


class Surroundings(Struct, frozen=True):
    """The same for all the batches of a workflow."""

    manager: Pid
    scratch_root: str
    event_logs: logs.EventLogs
    fail_fast: bool


class Batch(Actor):
    def __init__(self, job: NodeJob, submit: Submit | None, queue: str, around: Surroundings) -> None:
        self._queued, self._first, self._results = job.queued, job.first, dict(job.processes)
        self._submit, self._queue, self._around = submit, queue, around
        self._pending = {at for at in range(len(job.queued.logs)) if self._results.get(at) is None}
        self._withdrawn = False

    async def init(self) -> None:
        if not self._pending:
            self._finish()
            return
        self.send(self._queue, Enqueue(self.pid, self._submit, self._first, sorted(self._pending)))
        self._submit = None
        if self._around.fail_fast and any(it and it.value for it in self._results.values()):
            self._withdraw()

    async def handle(self, message: object) -> None:
        node, cluster = self._queued.node, self._queued.cluster
        match message:
            case Accepted(first) if self._first is None:
                self._first = first
                indices = range(len(self._queued.logs))
                self._tell(Placed(node, first), {at: logs.submitted((cluster, at), node) for at in indices})
            case Refused(reason):
                self.stop(Shutdown(Result(SUBMIT_FAILED, f"its job was refused: {reason}")))
            case Running(index, worker, since) if index not in self._results:
                self._record(index, None, logs.executing((cluster, index), worker, since))
            case Exited(index) if index in self._pending:
                self._on_exited(message)
            case Cancel():
                self._withdraw()

    def _on_exited(self, exited: Exited) -> None:
        index, status, job = exited.index, exited.status, (self._queued.cluster, exited.index)
        scratch = os.path.join(self._around.scratch_root, f"{job[0]}.{index}")
        held = preparing.held_reason(scratch) if status == 1 else None
        if held is not None:
            result = Result(REMOVED, f"{self._name(index)} failed: {held}")
        elif status == 0:
            result = Result(0)
        else:
            where, words = self._stderr(exited)
            reason = f"{self._name(index)} {exited.reason}{where}{_NOT_FOUND * (status == 127)}"
            result = Result(REMOVED if status is None else status, reason, words)
        if held is None and status is not None:
            event = logs.terminated(job, status, exited.cpu_seconds)
        else:
            event = (logs.held(job, held) if held else "") + logs.aborted(job, held or exited.reason)
        self._record(index, result, event)
        self.send(self._around.manager, partial(preparing.clear, scratch))
        self._pending.remove(index)
        if not self._pending:
            self._finish()
        elif result.value and self._around.fail_fast:
            self._withdraw()

    def _name(self, index: int) -> str:
        job = f"job {self._first + index}" if self._first else "its job"
        return job if len(self._queued.logs) == 1 else f"{job} (process {index})"

    def _stderr(self, exited: Exited) -> tuple[str, str]:
        if (path := self._queued.errors[exited.index]) is None:
            return "", last_words(exited.stderr)
        words = last_words(text.tail(path, LAST_WORDS))
        return f" (stderr is in {text.shown(path)})" * bool(words), words

    def _record(self, index: int, result: Result | None, event: str) -> None:
        self._results.pop(index, None)  # So that they stay in the order of their ends.
        self._results[index] = result
        self._tell(Process(self._queued.node, index, result), {index: event})

    def _tell(self, record: Placed | Process, events: dict[int, str]) -> None:
        """The manager logs the events too, so that nothing comes between them and their record."""
        with_logs = [(self._queued.logs[index], event) for index, event in events.items()]
        self.send(self._around.manager, partial(self._around.event_logs.write, with_logs))
        self.send(self._around.manager, record)

    def _withdraw(self) -> None:
        if not self._withdrawn:
            self._withdrawn = True
            self.send(self._queue, Withdraw(self.pid))

    def _finish(self) -> None:
        results = {at: it for at, it in self._results.items() if it is not None}
        first = next((it for it in results.values() if it.value), Result(0))
        exits = tuple(None if results[at].value == REMOVED else results[at].value for at in sorted(results))
        self.stop(Shutdown(Result(first.value, first.reason, first.words, self._queued.cluster, exits)))
