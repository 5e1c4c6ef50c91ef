"""The actor that holds a workflow's engine. Each node's script, job or sub-DAG is an actor linked to it."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterator
from enum import Enum, auto
from pathlib import Path
from typing import assert_never

from actorsched.actors import Actor, Exit, Pid, Reason, Shutdown
from actorsched.dagman import journal_format, report, rescue, starter, text
from actorsched.dagman.core import events
from actorsched.dagman.core.engine import BY_THE_USER, Engine
from actorsched.dagman.core.events import Instruction, RunScript, Save, Stopped
from actorsched.dagman.progress import DagStatus, NodeState, PartResult
from actorsched.dagman.running import leftovers, logs, node_parts, preparing, strays
from actorsched.dagman.running.batch import last_words
from actorsched.dagman.running.messages import REMOTE, BatchChanged, NoteOnce, ProgramExited, StopPart
from actorsched.dagman.running.program import LocalProgram
from actorsched.dagman.running.remote_calls import RETRY_PAUSE, CancelJobs, RequestDone, RequestFailed
from actorsched.dagman.running.reporting import ProgressReporter
from actorsched.dagman.running.run import Run
from actorsched.dagman.workflow import Role
from actorsched.nodes.protocol.errors import ActorschedError, BadInput

TICK, SUBDAG_TICK = 0.25, 1.0
TOUCH_PAUSE = 5.0


class _ManagerTimer(Enum):
    TICK = auto()
    CANCEL_ORPHANS = auto()


_ForEngine = events.PartStarted | events.PartEnded | events.Woke
_ToManager = (
    _ForEngine
    | BatchChanged
    | ProgramExited
    | StopPart
    | NoteOnce
    | RequestDone
    | RequestFailed
    | Exit
    | _ManagerTimer
)


class Manager(Actor[_ToManager]):
    """It exits with `Shutdown` of its `PartResult`, or of the error that interrupted it."""

    trap_exits = True

    def __init__(self, run: Run, removals: int = 0) -> None:
        """It starts as if it had been sent `StopPart` `removals` times. With any, it starts nothing new."""
        self._run, self._removals, self._nodes = run, removals, run.workflow.nodes
        self._children: dict[int, Pid] = {}
        # This has the node of each batch and sub-DAG, which exit with their result.
        self._owners: dict[Pid, int] = {}
        self._scripts: dict[Pid, RunScript] = {}
        self._event_logs = logs.EventLogs(run.nodes_log, run.is_resumed, run.note)
        self._positions = {node.name: at for at, node in enumerate(self._nodes)}
        self._must_sync = self._is_halted = False
        self._touch_at = 0.0

    async def init(self) -> None:
        history = self._run.journal.history
        stopped = history.stopped or (BY_THE_USER if self._removals else None)
        self._engine = Engine(self._run.workflow, history.nodes, stopped, skips_final=self._removals > 1)
        self._parts = node_parts.Parts(self._run, self.pid)
        self._reporter = ProgressReporter(self._run, self._engine.table, self)
        self._reporter.on_begun()
        self.send(self.pid, _ManagerTimer.CANCEL_ORPHANS)
        self.send(self.pid, _ManagerTimer.TICK)

    async def handle(self, message: _ToManager) -> None:
        with self._giving_up_on_disk_errors():
            match message:
                case events.PartEnded() | events.Woke() | events.PartStarted():
                    self._tell(message)
                case BatchChanged():
                    self._on_batch_changed(message)
                case ProgramExited():
                    self._on_script_exited(message)
                case Exit(child, Shutdown(PartResult() as result)) if child in self._owners:
                    self._tell(events.PartEnded(self._owners.pop(child), result))
                case Exit():
                    if (reason := message.reason) is not Reason.NORMAL:
                        self.stop(reason if isinstance(reason, Shutdown) else Shutdown(reason))
                case NoteOnce(line):
                    self._run.note(line)
                case StopPart():
                    self._tell(events.Remove())
                case RequestDone() | RequestFailed():
                    self._reporter.on_published(isinstance(message, RequestDone))
                case _ManagerTimer.TICK:
                    self._on_tick()
                case _ManagerTimer.CANCEL_ORPHANS:
                    await self._cancel_orphans()
                case _:
                    assert_never(message)

    async def flush(self) -> None:
        with self._giving_up_on_disk_errors():
            if self._must_sync:  # A job is found again by its key, but a script's end is known only here.
                self._must_sync = False
                self._run.journal.sync()
            if (halted := os.path.exists(self._run.halt_file)) != self._is_halted:
                self._is_halted = halted
                self._run.say(
                    "there is a halt file, so no more nodes start" if halted else "the halt file is gone"
                )
            self._tell(events.Look(halted))
            self._run.log.flush()

    def release(self) -> None:
        if self._run.parent is not None:
            self._run.journal.close()

    @contextlib.contextmanager
    def _giving_up_on_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            what = f"cannot write {text.shown(error.filename or self._run.journal.path)}: {error.strerror}"
            self.stop(Shutdown(ActorschedError(what)))
        except BadInput as error:  # The journal of a sub-DAG cannot be read.
            self.stop(Shutdown(error))

    async def _cancel_orphans(self) -> None:
        """The DAG file may have been edited since the run was interrupted."""
        history = self._run.journal.history
        gone = [name for name in history.nodes_out if name not in self._positions]
        if numbers := [number for name in gone for number in leftovers.jobs_of(history, name)]:
            self._run.note(f"cancelling the jobs of nodes that are no longer in the file: {text.some(gone)}")
            # The manager waits, since with nothing else to do the run would end before the request is out.
            while isinstance(await self.call(REMOTE, CancelJobs(numbers), None), RequestFailed):
                await asyncio.sleep(RETRY_PAUSE)

    def _on_tick(self) -> None:
        self.send_after(SUBDAG_TICK if self._run.parent else TICK, _ManagerTimer.TICK)
        if self._engine.status is not DagStatus.REMOVED and os.path.exists(self._run.cancel_file):
            os.unlink(self._run.cancel_file)
            self._tell(events.Remove())
        if (now := time.monotonic()) > self._touch_at:
            self._touch_at = now + TOUCH_PAUSE
            self._run.journal.touch()
        self._reporter.on_tick()

    def _on_batch_changed(self, change: BatchChanged) -> None:
        self._event_logs.write(change.events)
        self._run.journal.add([record := change.record])
        if change.scratch is not None:
            preparing.clear(change.scratch)
        if isinstance(record, journal_format.Placed):
            history = self._run.journal.history
            where = f"as job {jobs}" if (jobs := report.jobs_of(history, record.node)) else "on this host"
            self._run.log.write(
                f"Submitted node {record.node} {where} (cluster {history.jobs[record.node].queued.cluster})"
            )
        elif record.result is None:
            self._tell(events.PartStarted(self._positions[record.node]))

    def _on_script_exited(self, exited: ProgramExited) -> None:
        order = self._scripts.pop(exited.program)
        kind, job = order.progress.state.name, order.progress.result
        if kind == "POST" and job is not None:
            last = max(0, job.cluster), max(0, len(job.exits) - 1)
            self._event_logs.write(
                [(None, logs.post_ended(last, self._nodes[order.node].name, exited.status))]
            )
        self._must_sync = True
        reason = f"its {kind} script {order.script.argv[0]} {exited.reason}"
        self._tell(events.PartEnded(order.node, PartResult(exited.status, reason, last_words(exited.stderr))))

    def _tell(self, event: events.Event) -> None:
        if isinstance(event, events.PartEnded):
            self._children.pop(event.node, None)
        instructions = self._engine.handle(event)
        records = [
            instruction.progress if isinstance(instruction, Save) else instruction
            for instruction in instructions
            if isinstance(instruction, Save | Stopped)
        ]
        self._run.journal.add(records)
        stopped = {stop.node for stop in instructions if isinstance(stop, events.StopNode)}
        for instruction in instructions:
            self._carry_out(instruction, stopped)

    def _carry_out(self, instruction: Instruction, stopped: set[int]) -> None:
        run = self._run
        match instruction:
            case Save():
                self._reporter.on_change(instruction)
            case RunScript(at) if at in stopped:
                self.send(self.pid, events.PartEnded(at, node_parts.NOT_STARTED))
            case RunScript():
                at, kind = instruction.node, instruction.progress.state.name
                run.log.write(f"Running the {kind} script of node {self._nodes[at].name}")
                program = self.spawn_link(LocalProgram(self._parts.script(instruction), self.pid))
                self._children[at], self._scripts[program] = program, instruction
            case events.RunJob(at, attempt):
                self._start(at, attempt, at in stopped)
            case events.StopNode(at):
                if at in self._children:
                    self.send(self._children[at], StopPart())
            case events.Sleep(at, seconds):
                run.log.write(f"The script of node {self._nodes[at].name} is deferred for {seconds} s")
                self.send_after(seconds, events.Woke(at))
            case Stopped(reason=reason):
                run.say(f"stopping, since {reason}")
            case events.WriteRescue():
                self._write_rescue()
            case events.FinishRun(code):
                self._finish(code)
            case _:
                assert_never(instruction)

    def _write_rescue(self) -> None:
        """Its name is recorded first, so that a run which is taken up writes no second one."""
        run, settings = self._run, self._run.workflow.settings
        if (rescued := run.journal.history.rescued) is None:
            run.journal.add([rescued := journal_format.Rescued(rescue.next_path(run.request, settings))])
        if rescued.path is not None:
            pairs = zip(self._nodes, self._engine.table.progress, strict=True)
            nodes = [(node, progress) for node, progress in pairs if node.name]
            rescue.write(rescued.path, run.request, settings, nodes)

    def _start(self, at: int, attempt: int, is_stopped: bool) -> None:
        part: Actor | Run | PartResult
        if self._nodes[at].role is Role.SUBDAG:
            if isinstance(part := self._parts.subdag(at, attempt, is_stopped), Run):
                self.send(self.pid, events.PartStarted(at))
                if is_stopped:  # It starts stopped, and must not take a `StopPart` for a second stop.
                    self._owners[self.spawn_link(Manager(part, max(1, self._removals)))] = at
                    return
                part = Manager(part)
        else:
            failed = self._engine.table.counts[NodeState.FAILED]
            given = {"dag_status": str(int(self._engine.status)), "failed_count": str(failed)}
            part = self._parts.job(at, attempt, given, is_stopped)
        if isinstance(part, PartResult):
            self.send(self.pid, events.PartEnded(at, part))
        else:
            self._children[at] = child = self.spawn_link(part)
            self._owners[child] = at

    def _finish(self, code: int) -> None:
        run = self._run
        if run.parent is None:
            strays.kill(run.mark)
        starter.remove(preparing.scratch_root(run.dag))
        Path(run.cancel_file).unlink(missing_ok=True)
        run.journal.add([journal_format.RunFinished(code, time.time())])
        run.journal.sync()
        self._reporter.on_finished(code)
        run.log.exiting(code)
        self.stop(Shutdown(node_parts.result_of(run.journal.history)))
