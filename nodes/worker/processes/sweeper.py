"""The sweeper thread: it knows which process belongs to which attempt, and kills those whose attempt is over.

Reading /proc is slow and can block, so the usual job, which leaves nothing behind, never waits for it.
"""

import asyncio
import contextlib
import itertools
import os
import re
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from actorsched.actors import Actor, CallFailed
from actorsched.actors.threads import Resource
from actorsched.nodes.protocol.messages.work import Check, Gone
from actorsched.nodes.protocol.processes import is_alive, this_process
from actorsched.nodes.worker.core.events import OverMemory
from actorsched.nodes.worker.processes import descendants, shared_memory
from actorsched.nodes.worker.processes.attempt_marks import Marks
from actorsched.nodes.worker.processes.process_trees import ProcessTree, ProcessTrees

IDLE_SHARE = 0.02  # Scans that only measure take this share of a CPU, however many processes there are.


@dataclass(frozen=True)
class Sweep:
    tree: ProcessTree
    signal: int  # 0 only counts.
    spare_group: bool  # Its process group has had the signal already.
    asked_at: float


@dataclass(frozen=True)
class Excesses:
    """A scan has found these attempts over their limits of memory."""

    found: tuple[OverMemory, ...]


async def sweep(actor: Actor, tree: ProcessTree, number: int, spare_group: bool = False) -> int:
    """Signals the attempt's processes, and returns how many there are."""
    tree.is_killed |= number == signal.SIGKILL
    while True:
        try:
            return int(await actor.call("sweeper", Sweep(tree, number, spare_group, time.monotonic()), None))
        except CallFailed:  # It is being restarted.
            await asyncio.sleep(0.1)


class Sweeper(Resource):
    def __init__(self, trees: ProcessTrees, warden: int) -> None:
        self._trees, self._warden = trees, warden
        # A process that gives no clue belongs to all the trees that were live when it turned up.
        self._owners: dict[psutil.Process, set[ProcessTree]] = {}
        self._scanned_at = self._scanned_before_at = -1.0
        self._changes_seen = -1
        self._measure_at = 0.0

    def handle(self, request: Sweep | Check | None) -> int | Gone | Excesses | None:
        if isinstance(request, Sweep):
            return self._sweep(request)
        if isinstance(request, Check):
            return self._check(request)
        self._trees.oom_kills.look()
        descendants.kill_newest(self._trees.marks, self._trees.live)
        due = self._trees.live and time.monotonic() >= self._measure_at
        if due or self._trees.changes != self._changes_seen or not all(self._owners.values()):
            self._changes_seen, began = self._trees.changes, time.thread_time()
            self._scan()
            excesses = tuple(filter(None, itertools.starmap(_measure, self._by_tree().items())))
            self._measure_at = time.monotonic() + (time.thread_time() - began) / IDLE_SHARE
            return Excesses(excesses) if excesses else None
        return None

    def _sweep(self, request: Sweep) -> int:
        if self._scanned_at < request.asked_at:  # So one scan serves all who asked during the last.
            self._scan()
        found = self._by_tree().get(request.tree, [])
        if not found and self._scanned_before_at < request.asked_at:
            self._scan()  # One scan misses a process that is forked during it.
            found = self._by_tree().get(request.tree, [])
        _measure(request.tree, found)
        if not found and request.tree.is_killed and request.tree.segments:
            shared_memory.remove_unused(request.tree.segments)
        if request.spare_group:
            found = [process for process in found if _id_of(os.getpgid, process) != request.tree.leader]
        return sum(descendants.send(process, request.signal) for process in found)

    def _by_tree(self) -> dict[ProcessTree, list[psutil.Process]]:
        found: dict[ProcessTree, list[psutil.Process]] = {}
        for process, owners in self._owners.items():
            if len(owners) == 1:
                found.setdefault(next(iter(owners)), []).append(process)
        return found

    def _scan(self) -> None:
        self._scanned_before_at, self._scanned_at = self._scanned_at, time.monotonic()
        me = os.getpid()
        if os.getppid() == self._warden:
            found = descendants.below(self._warden, but=me)
        else:  # Orphans have gone to init with the warden's death.
            found = descendants.below(me) + descendants.marked(self._trees.marks)
        live = set(self._trees.live.copy().values())  # Whatever the scan saw is registered by now.
        leaders = {tree.leader: tree for tree in live}
        known, self._owners = self._owners, {}
        by_pid: dict[int, set[ProcessTree]] = {}
        for process in dict.fromkeys([*found, *known]):  # Parents come before their children.
            if descendants.is_alive(process):
                owners = known[process] & live if process in known else live
                if process not in known or any(tree.forks for tree in owners):
                    owners = self._identify(process, leaders, by_pid, live)
                elif len(owners) > 1:
                    owners = self._identify(process, leaders, by_pid, owners)
                self._owners[process] = by_pid[process.pid] = owners
                if not owners:
                    descendants.send(process, signal.SIGKILL)

    def _identify(
        self,
        process: psutil.Process,
        leaders: dict[int, ProcessTree],
        by_pid: dict[int, set[ProcessTree]],
        suspects: set[ProcessTree],
    ) -> set[ProcessTree]:
        if (group := _id_of(os.getpgid, process)) in leaders:
            return {leaders[group]}
        with contextlib.suppress(psutil.Error):
            if len(parents := by_pid.get(process.ppid(), suspects)) <= 1 and parents is not suspects:
                return parents
        named = self._trees.marks.owners(process, (tree.attempt for tree in suspects))
        return suspects if named is None else {tree for tree in suspects if tree.attempt in named}

    def _check(self, check: Check) -> Gone | None:
        here = this_process()
        if check.process == here and check.worker != self._trees.worker_id:
            reason = "was restarted after a crash"
        elif is_alive(check.process) is False:
            reason = "died" if check.process.boot == here.boot else "went down with its machine"
        else:
            return None
        self._scan()
        if descendants.kill_marked(Marks(check.worker), timeout=1.0):
            return Gone(check.worker, reason)
        return None


def _measure(tree: ProcessTree, processes: list[psutil.Process]) -> OverMemory | None:
    limit, memory, cpu_seconds = tree.limit, 0, 0.0
    for process in processes if tree.leader else ():  # Until it is launched, it shares the worker's memory.
        with contextlib.suppress(psutil.Error):
            memory += process.memory_info().rss
            cpu_seconds += sum(process.cpu_times()[:4])  # This includes children that it has waited for.
    tree.peak_memory, tree.cpu_seconds = max(tree.peak_memory, memory), max(tree.cpu_seconds, cpu_seconds)
    if tree.shared_before is not None and tree.leader:
        _note_segments(
            tree, shared_memory.made_by({process.pid for process in processes}, tree.shared_before)
        )
    if limit and memory > limit.size and (used := sum(map(_own_memory, processes))) > limit.size:
        return OverMemory(limit.attempt, used, limit.inherited)
    return None


def _note_segments(tree: ProcessTree, found: shared_memory.Segments) -> None:
    """What a process leaves when it ends by itself is meant to stay. One that was killed shows nothing."""
    if tree.is_killed and (known := tree.segments):
        found = shared_memory.Segments(known.files | found.files, known.system_v | found.system_v)
    tree.segments = found


def _own_memory(process: psutil.Process) -> int:
    """This is slow but fair: shared pages count in proportion, and mapped files not at all."""
    try:
        with open(f"/proc/{process.pid}/smaps_rollup") as file:
            sizes = {name: int(size) << 10 for name, size in re.findall(r"(\w+): +(\d+) kB", file.read())}
    except OSError:
        with contextlib.suppress(psutil.Error):
            return (info := process.memory_info()).rss - info.shared
        return 0
    return sizes.get("Pss", 0) - sizes.get("Pss_File", 0) + sizes.get("SwapPss", 0)


def _id_of(which: Callable[[int], int], process: psutil.Process) -> int:
    try:
        return which(process.pid)
    except OSError:
        return -1
