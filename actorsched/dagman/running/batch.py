"""The actor for one attempt of a node's job. It exits with the result of all its processes together."""

import os
from typing import assert_never

from msgspec import Struct
from msgspec.structs import replace

from actorsched.actors import Actor, Pid, Shutdown
from actorsched.dagman import text
from actorsched.dagman.journal import NodeJob
from actorsched.dagman.journal_format import Placed, ProcessRecord
from actorsched.dagman.progress import REMOVED, SUBMIT_FAILED, PartResult
from actorsched.dagman.running import logs, preparing
from actorsched.dagman.running.messages import (
    Accepted,
    BatchChanged,
    BatchJobEnded,
    BatchJobStarted,
    Enqueue,
    Reattach,
    StopPart,
    Withdraw,
)
from actorsched.nodes.protocol.messages.requests import Refused, Submit
from actorsched.nodes.protocol.wording import last_lines

FULL_DISK_PAUSE = 3.0
LAST_WORDS, LAST_LINES = 2000, 8
_NOT_FOUND = "; a job has your PATH only if its getenv says so"


def last_words(data: bytes) -> str:
    return "\n".join(last_lines(data[-LAST_WORDS:], LAST_LINES))


class BatchSettings(Struct, frozen=True):
    """These are the same for all the batches of a workflow."""

    manager: Pid[BatchChanged]
    scratch_root: str
    fail_fast: bool


_ToBatch = Accepted | Refused | BatchJobStarted | BatchJobEnded | StopPart


class Batch(Actor[_ToBatch]):
    def __init__(self, job: NodeJob, submit: Submit | None, queue: str, settings: BatchSettings) -> None:
        """`queue` names the actor that runs it. There is no `submit` if the cluster has the jobs already."""
        self._queued, self._first, self._results = job.queued, job.first, dict(job.processes)
        self._submit, self._queue, self._settings = submit, queue, settings
        self._pending = {at for at in range(len(job.queued.logs)) if self._results.get(at) is None}
        self._is_withdrawn = False

    async def init(self) -> None:
        if not self._pending:
            self._finish()
            return
        if self._submit is None:
            self.cast(self._queue, Reattach(self.pid, self._numbers()))
        else:
            self.cast(self._queue, Enqueue(self.pid, self._submit, sorted(self._pending)))
        if self._settings.fail_fast and any(result and result.value for result in self._results.values()):
            self._withdraw()

    async def handle(self, message: _ToBatch) -> None:
        match message:
            case Accepted(first):
                self._on_accepted(first)
            case Refused(disk_full=True) if self._submit is not None and not self._is_withdrawn:
                again = Enqueue(self.pid, replace(self._submit, resent=True), sorted(self._pending))
                self.send_after(FULL_DISK_PAUSE, again, self._queue)
            case Refused():
                self.stop(Shutdown(PartResult(SUBMIT_FAILED, f"its job was refused: {message.message}")))
            case BatchJobStarted(index, worker, since):
                if index not in self._results:
                    self._record(index, None, logs.executing((self._queued.cluster, index), worker, since))
            case BatchJobEnded():
                if message.index in self._pending:
                    self._on_ended(message)
            case StopPart():
                self._withdraw()
            case _:
                assert_never(message)

    def _numbers(self) -> dict[int, int]:
        return {index: self._first + index for index in sorted(self._pending)} if self._first else {}

    def _on_accepted(self, first: int) -> None:
        self._submit = None
        if self._first is None:
            self._first, node, cluster = first, self._queued.node, self._queued.cluster
            events = [(log, logs.submitted((cluster, at), node)) for at, log in enumerate(self._queued.logs)]
            self.send(self._settings.manager, BatchChanged(Placed(node, first), events))
        if self._is_withdrawn and first:  # Only now can it say which jobs are to be cancelled.
            self.cast(self._queue, Withdraw(self.pid, list(self._numbers().values())))

    def _on_ended(self, ended: BatchJobEnded) -> None:
        index, status, job = ended.index, ended.status, (self._queued.cluster, ended.index)
        scratch = os.path.join(self._settings.scratch_root, f"{job[0]}.{index}")
        held = preparing.held_reason(scratch) if status == 1 else None
        if held is not None:
            result = PartResult(REMOVED, f"{self._name(index)} failed: {held}")
        elif status == 0:
            result = PartResult(0)
        else:
            where, words = self._stderr(ended)
            reason = f"{self._name(index)} {ended.reason}{where}{_NOT_FOUND * (status == 127)}"
            result = PartResult(REMOVED if status is None else status, reason, words)
        if held is None and status is not None:
            event = logs.terminated(job, status, ended.cpu_seconds)
        else:
            event = (logs.held(job, held) if held else "") + logs.aborted(job, held or ended.reason)
        self._record(index, result, event, scratch)
        self._pending.remove(index)
        if not self._pending:
            self._finish()
        elif result.value and self._settings.fail_fast:
            self._withdraw()

    def _name(self, index: int) -> str:
        job = f"job {self._first + index}" if self._first else "its job"
        return job if len(self._queued.logs) == 1 else f"{job} (process {index})"

    def _stderr(self, ended: BatchJobEnded) -> tuple[str, str]:
        if (path := self._queued.errors[ended.index]) is None:
            return "", last_words(ended.stderr)
        words = last_words(text.tail(path, LAST_WORDS))
        return f" (stderr is in {text.shown(path)})" * bool(words), words

    def _record(self, index: int, result: PartResult | None, event: str, scratch: str | None = None) -> None:
        self._results.pop(index, None)  # This keeps them in the order of their ends.
        self._results[index] = result
        record, events = ProcessRecord(self._queued.node, index, result), [(self._queued.logs[index], event)]
        self.send(self._settings.manager, BatchChanged(record, events, scratch))

    def _withdraw(self) -> None:
        if not self._is_withdrawn:
            self._is_withdrawn = True
            self.cast(self._queue, Withdraw(self.pid, list(self._numbers().values())))

    def _finish(self) -> None:
        results = {at: result for at, result in self._results.items() if result is not None}
        first = next((result for result in results.values() if result.value), PartResult(0))
        exits = tuple(None if results[at].value == REMOVED else results[at].value for at in sorted(results))
        self.stop(Shutdown(PartResult(first.value, first.reason, first.words, self._queued.cluster, exits)))
