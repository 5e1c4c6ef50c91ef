"""Why a job cannot start however long it waits, unless something else changes."""

import shlex
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.allocations import is_cut_short
from actorsched.nodes.protocol.sizes import show_excess
from actorsched.nodes.protocol.specs import Options, State
from actorsched.nodes.protocol.wording import NEEDS
from actorsched.nodes.scheduling.jobs.dependencies import Dependencies
from actorsched.nodes.scheduling.jobs.jobs import Job, Needs
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.placement import gpus
from actorsched.nodes.scheduling.records import Intent
from actorsched.nodes.scheduling.workers.fleet import Fleet, Worker


class Obstacle(NamedTuple):
    text: str
    update: str | None = None  # The options with which the nearest worker could run it.
    command: str | None = None  # Otherwise what would help, after `actorsched`.


def explain(
    jobs: list[int], table: Table, fleet: Fleet, dependencies: Dependencies, now: float
) -> list[str | None]:
    workers = [worker for worker in fleet.workers.values() if worker.is_present]
    known: dict[tuple[Needs, Options], Obstacle | None] = {}
    reasons: list[str | None] = []
    for job in map(table.find, jobs):
        if job is not None and job.intent is Intent.FAIL:
            reasons.append(held_back(job, fleet))
        elif job is not None and job.state is State.QUEUED and workers and not job.parked:
            if (kind := (job.needs, job.options)) not in known:
                known[kind] = find(*kind, workers, now)
            reasons.append(None if (obstacle := known[kind]) is None else obstacle.text)
        elif job is not None and job.state is State.WAITING:
            awaited = dependencies.awaited_by(job.submission)
            reasons.append(None if awaited is None else f"waits for job {ids.show(awaited)}")
        else:
            reasons.append(None)
    return reasons


def held_back(job: Job, fleet: Fleet) -> str:
    return f"{job.reason} on {fleet.workers[job.worker or ''].node.name}, which may be at fault; checking"


class _Candidates:
    """The workers that meet the needs so far, and the words for them."""

    def __init__(self, workers: list[Worker]) -> None:
        self.workers = workers
        self._met: list[str] = []

    def narrow(self, meets: Callable[[Worker], bool], need: str) -> bool:
        """Returns whether any is left. If none is, it stays as it was."""
        kept = list(filter(meets, self.workers))
        if kept and len(kept) < len(self.workers):
            self.workers = kept
            self._met.append(need)
        return bool(kept)

    def __str__(self) -> str:
        return f"worker with {' and '.join(self._met)}" if self._met else "worker"


def find(needs: Needs, options: Options, workers: list[Worker], now: float) -> Obstacle | None:
    left = _Candidates(workers)
    if misfit := _misfit(needs, left):
        return misfit
    if not left.narrow(lambda it: it.has_time_for(options, now), "time"):
        if options.time is None and all(is_cut_short(it.identity.launch) for it in left.workers):
            text = f"{NEEDS} an allocation of full length, as it has no --time, and only shorter ones run"
            return Obstacle(text, command="worker")
        most = max(0.0, max(it.ends_at for it in left.workers) - now)
        wanted = "time to run and to stop" if options.time is None else f"{options.time:,.0f} s"
        return Obstacle(f"{NEEDS} {wanted}, and no {left} has more than {most:,.0f} s left", command="worker")
    first, *more = out = [_out_of_service(it, needs) for it in left.workers]
    if first is None or not all(out):
        return None
    others = f"; {len(more)} more that could run it {'is' if len(more) == 1 else 'are'} out of use too"
    return first._replace(text=first.text + others) if more else first


def _misfit(needs: Needs, left: _Candidates) -> Obstacle | None:
    if not left.narrow(lambda it: needs.python in (None, it.identity.python), f"Python {needs.python}"):
        theirs = " and ".join(sorted({it.identity.python for it in left.workers}))
        text = f"{NEEDS} a worker with its client's Python, {needs.python}, and the workers have {theirs}"
        return Obstacle(text, command="worker")
    if not left.narrow(lambda it: it.capabilities.issuperset(needs.capabilities), "a newer release"):
        lacking = ", ".join(needs.capabilities)
        return Obstacle(f"{NEEDS} a worker of a newer release, which knows {lacking}", command="worker")
    for label in needs.labels:
        if not left.narrow(partial(_has_label, label), f"the label {label}"):
            text = f"{NEEDS} the label {label}, which no {left} has"
            return Obstacle(text, command=f"worker --label {shlex.quote(label)}")
    devices = f"{gpus.count(needs.gpus)} GPUs" if needs.gpus > 1 else "a GPU"
    if not left.narrow(lambda it: gpus.pick(needs.gpus, it.condition.gpus, {}) is not None, devices):
        if most := max(sum(not gpu.mig for gpu in it.condition.gpus) for it in left.workers):
            return Obstacle(f"{NEEDS} {devices}, and the largest {left} has {most}", f"--gpus {most}")
        if any(it.condition.gpus for it in left.workers):
            return Obstacle(f"{NEEDS} {devices}, and a job can use only one MIG instance", "--gpus 1")
        warnings = [
            f" ({it.node.name}: {it.condition.warning})" for it in left.workers if it.condition.warning
        ]
        text = f"{NEEDS} {devices}, and no {left} has any{''.join(warnings[:1])}"
        return Obstacle(text, command="worker")
    if not left.narrow(lambda it: it.identity.slots >= needs.slots, f"{needs.slots} slots"):
        most = max(it.identity.slots for it in left.workers)
        return Obstacle(f"{NEEDS} {needs.slots} slots, and the largest {left} has {most}", f"--slots {most}")
    if not left.narrow(lambda it: it.identity.memory >= needs.memory, "enough memory"):
        asked, offered = show_excess(needs.memory, most := max(it.identity.memory for it in left.workers))
        return Obstacle(
            f"{NEEDS} {asked} of memory, and the largest {left} has {offered}", f"--memory {most >> 20}M"
        )
    return None


def _has_label(label: str, worker: Worker) -> bool:
    return label in worker.identity.labels


def _out_of_service(worker: Worker, needs: Needs) -> Obstacle | None:
    node, resume = worker.node, f"resume {shlex.quote(worker.node.name)}"
    if node.is_drained:
        reason = next(it.reason for it in node.drains if it.gpu is None)
        return Obstacle(f"worker {node.name} is drained: {reason}", command=resume)
    if worker.paused:
        return Obstacle(f"worker {node.name} is paused: {worker.paused}", command=resume)
    if gpus.pick(needs.gpus, worker.gpus, {}) is not None:
        return None
    for it in worker.condition.gpus:
        for _, drain in worker.gpu_drains(it.id):
            text = f"{node.describe([it.id])} is drained: {drain.reason}"
            return Obstacle(text, command=f"{resume} --gpu {shlex.quote(it.index)}")
    gpu, reason = worker.condition.busy[0]
    return Obstacle(f"{node.describe([gpu])} is passed over: {reason}", command="workers")
