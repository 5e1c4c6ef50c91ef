"""DAGMan's decisions: `handle(event) -> instructions`, with no I/O and no clock.

A node goes through PRE, its job and POST. The last of those that ran gives its value, and 0 is success.
"""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from actorsched.dagman.core import events
from actorsched.dagman.core.events import Event, Instruction, Stopped
from actorsched.dagman.core.node_table import NodeTable
from actorsched.dagman.progress import SKIPPED, SUBMIT_FAILED, DagStatus, NodeProgress, NodeState, PartResult
from actorsched.dagman.running import script_macros
from actorsched.dagman.workflow import Role, Script, Workflow

WAITING, PRE, READY, QUEUED, RUNNING, POST, DONE, FAILED, FUTILE, CANCELLED = NodeState
BY_THE_USER = Stopped(DagStatus.REMOVED, 2, "it was cancelled")


class _ReadyNode(NamedTuple):
    rank: int  # It is minus the priority, since a heap gives its smallest entry first.
    arrival: int
    node: int
    category: str | None


class Throttle:
    """The highest priority goes first, and then the earliest. A full category holds up no other."""

    def __init__(self, limit: int, by_category: Mapping[str, int] | None = None) -> None:
        """A limit of 0 is none."""
        self._limit, self._limits = limit, by_category or {}
        self._ready: list[_ReadyNode] = []
        self._parked: defaultdict[str | None, list[_ReadyNode]] = defaultdict(list)
        self._busy: dict[int, str | None] = {}
        self._counts: Counter[str | None] = Counter()
        self._arrivals = itertools.count()

    def add(self, node: int, priority: int, category: str | None = None) -> None:
        heapq.heappush(self._ready, _ReadyNode(-priority, next(self._arrivals), node, category))

    def take(self) -> int | None:
        while self._ready and not 0 < self._limit <= len(self._busy):
            entry = heapq.heappop(self._ready)
            node, category = entry.node, entry.category
            if category is not None and 0 < self._limits.get(category, 0) <= self._counts[category]:
                heapq.heappush(self._parked[category], entry)
            else:
                self.occupy(node, category)
                return node
        return None

    def occupy(self, node: int, category: str | None) -> None:
        self._busy[node] = category
        self._counts[category] += 1

    def release(self, node: int) -> None:
        if node in self._busy:
            self._counts[category := self._busy.pop(node)] -= 1
            if self._parked.get(category):
                heapq.heappush(self._ready, heapq.heappop(self._parked[category]))

    def clear(self) -> None:
        """It drops the nodes that wait."""
        self._ready.clear()
        self._parked.clear()


class Engine:
    def __init__(
        self,
        workflow: Workflow,
        saved: Mapping[str, NodeProgress],
        stopped: Stopped | None = None,
        skips_final: bool = False,
    ) -> None:
        """`saved` and `stopped` are what an interrupted run of it had recorded."""
        self._nodes, self._settings = workflow.nodes, workflow.settings
        self._out: list[Instruction] = []
        self.table = NodeTable(workflow.nodes, lambda save: self._out.append(save))
        self._throttles = {
            PRE: Throttle(self._settings.max_pre_scripts),
            READY: Throttle(self._settings.max_jobs_submitted, workflow.limits),
            POST: Throttle(self._settings.max_post_scripts),
        }
        self._active: set[int] = set()  # Each owes a `PartEnded`.
        self._stopping: set[int] = set()
        self._sleeping: set[int] = set()
        self._services = [at for at, node in enumerate(self._nodes) if node.role is Role.SERVICE]
        self._final = next((at for at, node in enumerate(self._nodes) if node.role is Role.FINAL), None)
        self.stopped: Stopped | None = None
        self._code: int | None = None  # It is set once the ordinary nodes are over.
        self._gave_up, self._rescued, self._finished = skips_final, False, False
        self._restore(saved)
        if stopped is not None:
            self._stop(stopped)

    @property
    def status(self) -> DagStatus:
        if self.stopped is not None:
            return self.stopped.status
        return DagStatus.NODE_FAILED if self.table.counts[FAILED] else DagStatus.OK

    def handle(self, event: Event) -> list[Instruction]:
        match event:
            case events.Look(halted) if not self._finished:
                if self.stopped is None:
                    self._start_what_can(halted)
                self._wind_up(halted)
            case events.PartStarted(at) if self.table.state(at) is QUEUED:
                self.table.move(at, RUNNING)
            case events.PartEnded(at, result):
                self._on_ended(at, result)
            case events.Woke(at) if at in self._sleeping:
                self._sleeping.remove(at)
                self._enter(at, self.table.state(at))
            case events.Remove():
                self._gave_up = self.stopped is not None or self._code is not None
                self._stop(BY_THE_USER)
        out, self._out = self._out, []
        return out

    def _restore(self, saved: Mapping[str, NodeProgress]) -> None:
        table = self.table
        for at, node in enumerate(self._nodes):
            if (before := saved.get(node.name)) and before.state not in (WAITING, FUTILE):
                table.put(at, before)
            elif node.done:
                table.move(at, DONE)
        for at, node in enumerate(self._nodes):
            if (state := table.state(at)) in (QUEUED, RUNNING):
                self._run(at, state)
                if node.is_ordinary:
                    self._throttles[READY].occupy(at, node.category)
            elif state in (DONE, FAILED):
                table.pass_on(at)
        for at in [at for at, progress in enumerate(table.progress) if progress.state in (PRE, READY, POST)]:
            self._enter(at, table.state(at))
        table.released.extendleft(reversed(self._services))

    def _start_what_can(self, halted: bool) -> None:
        released, most_idle = self.table.released, self._settings.max_jobs_idle
        while released and not halted:
            if self.table.state(at := released.popleft()) is WAITING:
                self._enter(at, PRE)
        for stage in (POST,) if halted else (POST, PRE, READY):
            while stage is not READY or not 0 < most_idle <= self.table.counts[QUEUED]:
                if (at_next := self._throttles[stage].take()) is None:
                    break
                self._run(at_next, QUEUED if stage is READY else stage)

    def _script(self, at: int, stage: NodeState) -> Script | None:
        return self._nodes[at].pre if stage is PRE else self._nodes[at].post if stage is POST else None

    def _enter(self, at: int, stage: NodeState, **fields: object) -> None:
        """It goes on to the first stage, from this one, at which the node has something to run."""
        node = self._nodes[at]
        if stage is PRE and node.pre is None:
            stage = READY
        if stage is READY and (node.noop or node.role is Role.JOIN):
            self.table.put(at, replace(self.table.progress[at], **fields))
            self._after_job(at, PartResult(0, cluster=0, exits=(0,)))
        elif stage is POST and node.post is None:
            self._conclude(at, self.table.progress[at].result or PartResult(0))
        else:
            self.table.move(at, stage, **fields)
            if node.is_ordinary:
                self._throttles[stage].add(at, node.priority, node.category if stage is READY else None)
            else:
                self._run(at, QUEUED if stage is READY else stage)

    def _run(self, at: int, state: NodeState) -> None:
        self._active.add(at)
        if (script := self._script(at, state)) is not None:
            macros = script_macros.of_workflow(int(self.status), self.table.counts)
            self._out.append(events.RunScript(at, script, self.table.progress[at], macros))
        else:
            self.table.move(at, state)
            self._out.append(events.RunJob(at, self.table.progress[at].attempt))

    def _on_ended(self, at: int, result: PartResult) -> None:
        node, state = self._nodes[at], self.table.state(at)
        self._active.remove(at)
        self._throttles[state if state in (PRE, POST) else READY].release(at)
        script = self._script(at, state)
        if at in self._stopping:
            self._stopping.remove(at)
            was_whole = result.value == 0 and state is not PRE and node.post is None
            self._settle(at, DONE if was_whole else CANCELLED)
        elif script and script.defer and result.value == script.defer[0]:
            self._sleeping.add(at)
            self._out.append(events.Sleep(at, script.defer[1]))
        elif state is PRE:
            self._after_pre(at, result)
        elif state is POST:
            self._conclude(at, _blame(result, self.table.progress[at].result))
        else:
            self._after_job(at, result)

    def _after_pre(self, at: int, result: PartResult) -> None:
        node = self._nodes[at]
        if result.value == node.pre_skip:
            self._settle(at, DONE)
        elif result.value == 0:
            if not self._aborts(at, result):
                self._enter(at, READY, pre=0)
        elif node.post and self._settings.always_run_post and not self._aborts(at, result):
            self._enter(at, POST, pre=result.value, result=replace(result, value=SKIPPED))
        else:
            self._conclude(at, result)
            return
        self._abort_if(at, result)

    def _after_job(self, at: int, result: PartResult) -> None:
        if self._nodes[at].post is None:
            self._conclude(at, result, may_retry=result.value != SUBMIT_FAILED)
        else:
            self._enter(at, POST, result=result)

    def _aborts(self, at: int, result: PartResult) -> bool:
        node = self._nodes[at]
        return node.is_ordinary and node.abort_on is not None and node.abort_on[0] == result.value

    def _conclude(self, at: int, result: PartResult, may_retry: bool = True) -> None:
        node, progress = self._nodes[at], self.table.progress[at]
        may_retry &= progress.result is None or progress.result.value != SUBMIT_FAILED
        may_retry &= progress.attempt < node.retries and result.value not in (0, node.unless_exit)
        if may_retry and not self._aborts(at, result):
            self.table.move(at, WAITING, attempt=progress.attempt + 1, pre=-1, result=result)
            self._enter(at, PRE, result=None)
            return
        self._settle(at, FAILED if result.value else DONE, result if result.value else None)
        self._abort_if(at, result)

    def _abort_if(self, at: int, result: PartResult) -> None:
        node, value = self._nodes[at], result.value
        if node.abort_on and self._aborts(at, result):
            code = (value % 256 or int(value != 0)) if node.abort_on[1] is None else node.abort_on[1]
            reason = f"node {node.name} ended with {value}, which ABORT-DAG-ON names"
            self._stop(Stopped(DagStatus.ABORTED, code, reason))

    def _settle(self, at: int, state: NodeState, result: PartResult | None = None) -> None:
        self.table.move(at, state, result=result)
        if state is not CANCELLED:
            self.table.pass_on(at)

    def _stop(self, why: Stopped) -> None:
        if self.stopped is None:
            self.stopped = why
            self._out.append(why)
        self.table.released.clear()
        for throttle in self._throttles.values():
            throttle.clear()
        for at, node in enumerate(self._nodes):
            if node.is_ordinary or (self._gave_up and node.role is not Role.JOIN):
                self._end(at)

    def _end(self, at: int) -> None:
        self._sleeping.discard(at)
        if at in self._active:
            self._stopping.add(at)
            self._out.append(events.StopNode(at))
        elif self.table.state(at) in (PRE, READY, POST):
            self.table.move(at, CANCELLED if self.table.state(at) is POST else WAITING)

    def _is_busy(self) -> bool:
        """SERVICE nodes do not count."""
        services = sum((at in self._active) + (at in self._sleeping) for at in self._services)
        return len(self._active) + len(self._sleeping) > services

    def _wind_up(self, halted: bool) -> None:
        table, final = self.table, self._final
        if self._is_busy():
            return
        if self._code is None:
            left = sum(table.counts[state] for state in (WAITING, PRE, READY))
            if halted and left > (final is not None and table.state(final) is WAITING):
                self._stop(Stopped(DagStatus.HALTED, 1, "its halt file is there"))
            self._code = self.stopped.code if self.stopped else int(table.counts[FAILED] > 0)
            self._rescue_if(self._code)
            if final is not None and table.state(final) is WAITING and not self._gave_up:
                self._enter(final, PRE)
                if self._is_busy():
                    return
        for at in self._services:
            if at not in self._stopping:
                self._end(at)
        if not self._active:
            ending = None if final is None else table.state(final)
            code = 0 if ending is DONE else 1 if ending is FAILED else self._code if ending is None else 2
            self._rescue_if(code)
            self._finished = True
            self._out.append(events.FinishRun(code))

    def _rescue_if(self, code: int) -> None:
        if code and not self._rescued:
            self._rescued = True
            self._out.append(events.WriteRescue())


def _blame(post: PartResult, job: PartResult | None) -> PartResult:
    """A POST script often only passes on the job's failure, which is then the more telling."""
    if not (post.value and job and job.value):
        return post
    return replace(post, reason=f"{job.reason}, and then {post.reason}", words=post.words or job.words)
