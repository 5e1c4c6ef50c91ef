"""Workers and their GPUs as users see them: a state, its reason, and what is in use."""

from __future__ import annotations

import math
from collections.abc import Iterable

from actorsched.nodes.protocol.messages.cluster import GpuInfo, WorkerInfo, Workers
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
    who, condition = worker.identity, worker.condition
    running = [booking for booking in worker.bookings.values() if booking.job.state is State.RUNNING]
    used = min(who.slots, sum(booking.slots for booking in running))
    gpus = tuple(_describe_gpu(worker, gpu) for gpu in condition.gpus)
    ends_at, free_memory = worker.greeting.ends_at, worker.resources.free.counts[MEMORY]
    facts = (
        who.process.host, who.process.pid, who.slots, used, len(running), who.memory,
        who.memory - free_memory, worker.liveness.load, gpus, who.labels, who.allocation,
        None if ends_at == math.inf else max(0.0, ends_at - now), _causes(worker.node),
    )  # fmt: skip
    if worker.is_lost:
        return WorkerInfo(who.name, "lost", "its lease ran out", *facts)
    if worker.connection is None:
        return WorkerInfo(who.name, "lost", "not connected; its lease still runs", *facts)
    if drains := [drain for drain in worker.node.drains if drain.gpu is None]:
        return WorkerInfo(who.name, "draining" if worker.bookings else "drained", _reasons(drains), *facts)
    if worker.leaving or worker.must_retire or worker.starts_left <= 0:
        return WorkerInfo(who.name, "draining", worker.leaving or "it retires after these jobs", *facts)
    if worker.paused:
        return WorkerInfo(who.name, "paused", worker.paused, *facts)
    if condition.unready:
        return WorkerInfo(who.name, "paused" if worker.bookings else "starting", condition.unready, *facts)
    notes = [f"GPU {info.gpu.index} is drained: {info.reason}" for info in gpus if info.state == "drained"]
    return WorkerInfo(who.name, "ready", "; ".join(filter(None, [*notes, condition.warning])) or None, *facts)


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
