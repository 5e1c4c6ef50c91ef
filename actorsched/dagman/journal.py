"""The record of a run, beside its DAG file. It is also the lock, and what `dag status` reads.

Each record is in the file before what it tells of is begun, so a run that was killed can be taken up. A job's
key follows from the run's id, so even records lost with the power make no job run twice.
"""

import contextlib
import fcntl
import os
import shlex
import time
from collections.abc import Sequence
from typing import assert_never

from msgspec import Struct, convert, field
from msgspec.structs import replace

from actorsched.dagman import journal_format, text
from actorsched.dagman.core.events import Stopped
from actorsched.dagman.journal_format import (
    Attached,
    Began,
    ManagerProcess,
    Nested,
    Placed,
    ProcessRecord,
    Queued,
    Record,
    Rescued,
    RunFinished,
)
from actorsched.dagman.progress import DagStatus, NodeProgress, NodeState, PartResult
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.work import ProcessId
from actorsched.nodes.protocol.processes import is_alive, this_process

HANDOVER = 10.0  # A manager that has recorded its end, or not yet its start, gets this long to go on.
SILENCE = 60.0  # A manager on another host that has not touched the file for this long is taken for dead.


class NodeJob(Struct):
    """It is what is known of the job of a node's latest attempt."""

    queued: Queued
    first: int | None = None
    # They are in the order in which they ended.
    processes: dict[int, PartResult | None] = field(default_factory=dict)

    @property
    def numbers(self) -> range:
        """It gives its ids on the cluster, if it has any."""
        return range(self.first, self.first + len(self.queued.logs)) if self.first else range(0)


class RunHistory(Struct):
    began: Began | None = None
    attached: Attached | None = None
    nodes: dict[str, NodeProgress] = field(default_factory=dict)
    jobs: dict[str, NodeJob] = field(default_factory=dict)
    nested: dict[str, Nested] = field(default_factory=dict)
    stopped: Stopped | None = None
    rescued: Rescued | None = None
    finished: RunFinished | None = None
    size: int = 0  # The whole records take this many bytes.
    touched: float = 0.0

    def add(self, record: Record) -> None:
        match record:
            case NodeProgress():
                self.nodes[record.name] = record
            case Queued():
                self.jobs[record.node] = NodeJob(record)
            case Placed() | ProcessRecord() if record.node not in self.jobs:
                raise journal_format.DamagedJournal(
                    f"a record is of a job of node {record.node}, which has none"
                )
            case Placed():
                self.jobs[record.node].first = record.first
            case ProcessRecord():
                self.jobs[record.node].processes.pop(record.index, None)
                self.jobs[record.node].processes[record.index] = record.result
            case Nested():
                self.nested[record.node] = record
            case Attached():
                if self.attached and self.attached.cluster.fingerprint != record.cluster.fingerprint:
                    self.jobs.clear()  # Their ids mean nothing on another cluster.
                self.attached = record
            case Began():
                self.began = record
            case Stopped():
                self.stopped = record
            case Rescued():
                self.rescued = record
            case RunFinished():
                self.finished = record
            case _:
                assert_never(record)

    @property
    def is_unfinished(self) -> bool:
        return self.attached is not None and self.finished is None

    @property
    def was_cancelled(self) -> bool:
        return self.stopped is not None and self.stopped.status is DagStatus.REMOVED

    @property
    def is_running(self) -> bool:
        if self.attached is None or self.finished is not None:
            return False
        alive = is_alive(convert(self.attached.process, ProcessId, from_attributes=True))
        return time.time() - self.touched < SILENCE if alive is None else alive

    @property
    def nodes_out(self) -> list[str]:
        """It names the nodes whose job or sub-DAG has been begun, and not seen to end."""
        return [
            name
            for name, progress in self.nodes.items()
            if progress.state in (NodeState.QUEUED, NodeState.RUNNING)
        ]


def path_of(dag: str) -> str:
    return f"{dag}.journal"


def read(dag: str) -> RunHistory:
    """It leaves out the torn or zeroed tail that a power loss can leave. Other damage raises BadInput."""
    history = RunHistory()
    try:
        with open(path_of(dag), "rb") as file:
            data, history.touched = file.read(), os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return history
    except OSError as error:
        raise BadInput(f"cannot read {text.shown(path_of(dag))}: {error.strerror}") from None
    try:
        for records, end in journal_format.frames(data):
            for record in records:
                history.add(record)
            history.size = end
    except journal_format.TooNew as error:
        versions = f"version {error.version}, and this one reads up to {journal_format.VERSION}"
        raise BadInput(
            f"{text.shown(path_of(dag))} was written by a newer actorsched ({versions}); "
            "upgrade, or delete it once its run has ended"
        ) from None
    except journal_format.DamagedJournal as error:
        raise _damaged(dag, history.size, str(error)) from None
    return history if history.attached is None else _at_home(history, history.attached, dag)


def _damaged(dag: str, offset: int, problem: str) -> BadInput:
    name = text.shown(path_of(dag))
    advice = "cancel any jobs of its run and delete it to start anew"
    if offset:
        advice += (
            f", or go on from before the damage with `truncate -s {offset} {shlex.quote(name)}`, "
            "which may run finished steps again"
        )
    return BadInput(f"{name} is damaged at byte {offset}: {problem}; {advice}")


def this_manager() -> ManagerProcess:
    return convert(this_process(), ManagerProcess, from_attributes=True)


def _at_home(history: RunHistory, attached: Attached, dag: str) -> RunHistory:
    """Its folder may have been copied or moved since."""
    request = attached.request
    if os.path.exists(original := path_of(request.files[0])):
        return history if os.path.samefile(original, path_of(dag)) else RunHistory()

    def moved(path: str) -> str:
        relative = os.path.relpath(path, os.path.dirname(request.files[0]))
        return os.path.normpath(os.path.join(os.path.dirname(dag), relative))

    files = dag, *map(moved, request.files[1:])
    history.attached = replace(attached, request=replace(request, files=files, folder=moved(request.folder)))
    return history


class JournalFile:
    def __init__(self, dag: str) -> None:
        """It raises BadInput if the workflow is being run, or if its journal cannot be read."""
        self.path = path_of(dag)
        self._failure: OSError | None = None
        try:
            self._file = open(self.path, "ab")  # noqa: SIM115
        except OSError as error:
            problem = f"cannot write {text.shown(self.path)}: {error.strerror}"
            raise BadInput(f"{problem}; a workflow keeps its record beside its DAG file") from None
        try:
            self._take_over(dag)
        except BaseException:
            self.close()
            raise

    def _take_over(self, dag: str) -> None:
        deadline = time.monotonic() + HANDOVER
        while True:
            is_taken = not self._lock()
            self.history = history = read(dag)
            if not is_taken or history.is_running or time.monotonic() > deadline:
                break
            time.sleep(0.02)
        owner = history.attached.process if history.attached and history.is_running else None
        if is_taken or (owner is not None and owner != this_manager()):
            name, where = text.shown(dag), f" (process {owner.pid} on {owner.host})" if owner else ""
            advice = f"see `actorsched dag status {name}`, or stop it with `actorsched dag cancel {name}`"
            raise BadInput(f"{name} is already running{where}; {advice}")
        if history.size < os.path.getsize(self.path):
            self._file.truncate(history.size)

    def _lock(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # Where there are no locks, or only local ones, the record has to do.
            return not isinstance(error, BlockingIOError)
        return True

    def start_anew(self) -> None:
        self._file.truncate(0)
        self.history = RunHistory()

    def add(self, records: Sequence[Record]) -> None:
        """All or none of them are read back."""
        if self._failure:  # After half a frame, a whole one would turn a torn tail into damage.
            raise self._failure
        if records:
            try:
                self._file.write(journal_format.frame(records))
                self._file.flush()
            except OSError as error:
                self._failure = OSError(error.errno, error.strerror, text.shown(self.path))
                raise self._failure from None
            for record in records:
                self.history.add(record)

    def sync(self) -> None:
        os.fdatasync(self._file.fileno())

    def touch(self) -> None:
        os.utime(self._file.fileno())

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
