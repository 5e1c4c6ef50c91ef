"""Why a job cannot start however long it waits, unless something else changes."""

import shlex
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.messages.allocations import is_cut_short
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.resources import GPUS, WORDING, Need, fit
from actorsched.nodes.protocol.specs import Options, State
from actorsched.nodes.scheduling.jobs.dependencies import Dependencies
from actorsched.nodes.scheduling.jobs.jobs import Aside, LiveJob, Requirements
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import WorkerState


class Obstacle(NamedTuple):
    reason: JobReason
    update: str | None = None  # With these options, the nearest worker could run it.
    command: str | None = None  # Otherwise this would help. It follows `actorsched`.


def explain(
    jobs: list[int], table: JobTable, fleet: Fleet, dependencies: Dependencies, now: float
) -> list[JobReason | None]:
    workers = [worker for worker in fleet.workers.values() if worker.is_present]
    known: dict[tuple[Requirements, Options], Obstacle | None] = {}
    found: list[JobReason | None] = []
    for job in map(table.find, jobs):
        if job is not None and job.aside is Aside.FAILURE_IN_DOUBT:
            found.append(held_back(job, fleet))
        elif job is not None and job.state is State.QUEUED and workers and not job.is_kept_by_health:
            if (kind := (job.requirements, job.options)) not in known:
                known[kind] = find(*kind, workers, now)
            found.append(None if (obstacle := known[kind]) is None else obstacle.reason)
        elif job is not None and job.state is State.WAITING:
            awaited = dependencies.awaited_by(job.submission)
            found.append(None if awaited is None else reasons.waits_for_job(awaited))
        else:
            found.append(None)
    return found


def held_back(job: LiveJob, fleet: Fleet) -> JobReason:
    node = fleet.workers[job.previous_worker or ""].node
    return reasons.in_doubt(node.name, job.reason)


class _Remaining:
    """The workers that meet the needs so far, and the words for them."""

    def __init__(self, workers: list[WorkerState]) -> None:
        self.workers = workers
        self._met: list[str] = []

    def narrow(self, meets: Callable[[WorkerState], bool], need: str) -> bool:
        """Returns whether any is left. If none is, it stays as it was."""
        kept = list(filter(meets, self.workers))
        if kept and len(kept) < len(self.workers):
            self.workers = kept
            self._met.append(need)
        return bool(kept)

    def __str__(self) -> str:
        return f"worker with {' and '.join(self._met)}" if self._met else "worker"


def find(
    requirements: Requirements, options: Options, workers: list[WorkerState], now: float
) -> Obstacle | None:
    left = _Remaining(workers)
    if obstacle := _lacks_feature(requirements, left) or _too_small(requirements, left):
        return obstacle
    if not left.narrow(lambda worker: worker.has_time_for(options, now), "time"):
        if options.time is None and all(is_cut_short(worker.identity.launch) for worker in left.workers):
            return Obstacle(reasons.needs_full_allocation(), command="worker")
        most = max(0.0, max(worker.greeting.ends_at for worker in left.workers) - now)
        return Obstacle(reasons.needs_time(options.time, most, str(left)), command="worker")
    first, *more = out = [_out_of_service(worker, requirements) for worker in left.workers]
    if first is None or not all(out):
        return None
    return first._replace(reason=reasons.others_too(first.reason, len(more))) if more else first


def _lacks_feature(requirements: Requirements, left: _Remaining) -> Obstacle | None:
    python, capabilities = requirements.python, requirements.capabilities
    if not left.narrow(lambda worker: python in (None, worker.identity.python), f"Python {python}"):
        theirs = " and ".join(sorted({worker.identity.python for worker in left.workers}))
        return Obstacle(reasons.needs_python(str(python), theirs), command="worker")
    if not left.narrow(
        lambda worker: worker.greeting.capabilities.issuperset(capabilities), "a newer release"
    ):
        return Obstacle(reasons.needs_newer_release(", ".join(capabilities)), command="worker")
    for label in requirements.labels:
        if not left.narrow(partial(_has_label, label), f"the label {label}"):
            options = " ".join(f"--label {shlex.quote(each)}" for each in requirements.labels)
            return Obstacle(reasons.needs_label(label, str(left)), command=f"worker {options}")
    return None


def _too_small(requirements: Requirements, left: _Remaining) -> Obstacle | None:
    for need in requirements.needs:
        words = WORDING[need.resource]
        if left.narrow(
            partial(_offers, need), f"enough {words.many}" if words.is_bytes else words.amount(need.amount)
        ):
            continue
        most = max(worker.resources.offered.available(need) for worker in left.workers)
        lack = partial(reasons.needs_resource, need.resource, need.amount, most, str(left))
        if most or words.is_bytes:
            return Obstacle(lack(), words.asking_for(most))
        if need.resource == GPUS and any(worker.condition.gpus for worker in left.workers):
            return Obstacle(reasons.needs_several_mig(need.resource, need.amount), words.asking_for(1))
        warned = (worker for worker in left.workers if worker.condition.warning)
        hint = next((f"{worker.node.name}: {worker.condition.warning}" for worker in warned), "")
        return Obstacle(lack(hint), command="worker")
    return None


def _has_label(label: str, worker: WorkerState) -> bool:
    return label in worker.identity.labels


def _offers(need: Need, worker: WorkerState) -> bool:
    return bool(fit((need,), worker.resources.offered))


def _out_of_service(worker: WorkerState, requirements: Requirements) -> Obstacle | None:
    node, resume = worker.node, f"resume {shlex.quote(worker.node.name)}"
    if node.is_drained:
        reason = next(drain.reason for drain in node.drains if drain.gpu is None)
        return Obstacle(reasons.drained(node.describe(), reason), command=resume)
    if worker.paused:
        return Obstacle(reasons.paused(node.describe(), worker.paused), command=resume)
    if fit(requirements.needs, worker.resources.usable):
        return None
    for gpu in worker.condition.gpus:
        for _, drain in worker.gpu_drains(gpu.id):
            drained = reasons.drained(node.describe([gpu.id]), drain.reason)
            return Obstacle(drained, command=f"{resume} --gpu {shlex.quote(gpu.index)}")
    busy_gpu, reason = worker.condition.busy[0]
    return Obstacle(reasons.passed_over(node.describe([busy_gpu]), reason), command="workers")
