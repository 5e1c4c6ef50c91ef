"""Workers and their GPUs as users see them: a state, its reason, and what is in use."""

from __future__ import annotations

import math
from collections.abc import Iterable

from actorsched.nodes.protocol.messages.cluster import GpuInfo, WorkerInfo, Workers, WorkerStatus
from actorsched.nodes.protocol.messages.health import WHOLE, Cause, Gpu
from actorsched.nodes.protocol.resources import GPUS, MEMORY
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.records import Drained
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import NodeEntry, WorkerState


def describe_all(fleet: Fleet, now: float) -> Workers:
    present = [_describe(worker, now) for worker in fleet.workers.values()]
    return Workers(
        present + [_describe_away(node) for node in fleet.nodes.values() if node.drains and not node.workers]
    )


def _describe_away(node: NodeEntry) -> WorkerInfo:
    reason = f"away, and drained: {_reasons(node.drains)}"
    return WorkerInfo(node.name, "lost", reason, node.host, drained_by=_causes(node))


def _describe(worker: WorkerState, now: float) -> WorkerInfo:
    who, ends_at = worker.identity, worker.greeting.ends_at
    running = [booking for booking in worker.bookings.values() if booking.job.state is State.RUNNING]
    gpus = tuple(_describe_gpu(worker, gpu) for gpu in worker.condition.gpus)
    state, reason = _state(worker, gpus)
    return WorkerInfo(
        who.name, state, reason, host=who.process.host, pid=who.process.pid, slots=who.slots,
        slots_used=min(who.slots, sum(booking.slots for booking in running)), running=len(running),
        memory=who.memory, memory_reserved=who.memory - worker.resources.free.counts[MEMORY],
        load=worker.liveness.load, gpus=gpus, labels=who.labels, allocation=who.allocation,
        time_left=None if ends_at == math.inf else max(0.0, ends_at - now), drained_by=_causes(worker.node),
    )  # fmt: skip


def _state(worker: WorkerState, gpus: Iterable[GpuInfo]) -> tuple[WorkerStatus, str | None]:
    condition = worker.condition
    if worker.is_lost:
        return "lost", "its lease ran out"
    if worker.connection is None:
        return "lost", "not connected; its lease still runs"
    if drains := [drain for drain in worker.node.drains if drain.gpu is None]:
        return "draining" if worker.bookings else "drained", _reasons(drains)
    if worker.leaving or worker.must_retire or worker.starts_left <= 0:
        return "draining", worker.leaving or "it retires after these jobs"
    if worker.paused:
        return "paused", worker.paused
    if condition.unready:
        return "paused" if worker.bookings else "starting", condition.unready
    notes = [f"GPU {info.gpu.index} is drained: {info.reason}" for info in gpus if info.state == "drained"]
    return "ready", "; ".join(filter(None, [*notes, condition.warning])) or None


def _describe_gpu(worker: WorkerState, gpu: Gpu) -> GpuInfo:
    reserved = worker.resources.free.taken.get((GPUS, gpu.id), 0) / WHOLE
    load = next((device for device in worker.liveness.load.gpus if device.id == gpu.id), None)
    if drains := [drain for _, drain in worker.gpu_drains(gpu.id)]:
        return GpuInfo(gpu, "drained", _reasons(drains), reserved, load)
    reason = dict(worker.condition.busy).get(gpu.id)
    return GpuInfo(gpu, "ready" if reason is None else "busy", reason, reserved, load)


def _reasons(drains: Iterable[Drained]) -> str:
    return "; ".join(dict.fromkeys(drain.reason for drain in drains))


def _causes(node: NodeEntry) -> tuple[Cause, ...]:
    return tuple(dict.fromkeys(drain.cause for drain in node.drains if drain.gpu is None))
