"""Workers and their GPUs as rows and totals, for `workers`, `status` and `top`."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen, joined
from actorsched.cli.terminal.tables import Row
from actorsched.client.explaining import describing
from actorsched.nodes.protocol.messages.cluster import GpuInfo, WorkerInfo, usable_gpus
from actorsched.nodes.protocol.wording import plural

GPU_HEADER = "WORKER", "GPU", "MODEL", "STATE", "RESERVED", "BUSY", "MEMORY", "REASON"
_STATES = "ready", "starting", "paused", "draining", "drained", "lost"


def by_name(worker: WorkerInfo) -> list[object]:
    return describing.natural_order(worker.name)


def needs_a_look(worker: WorkerInfo) -> bool:
    return worker.state != "ready" or worker.reason is not None


def by_urgency(workers: Iterable[WorkerInfo]) -> list[WorkerInfo]:
    return sorted(workers, key=lambda worker: (not needs_a_look(worker), by_name(worker)))


def states(workers: Iterable[WorkerInfo], screen: Screen) -> str:
    found = Counter[str](worker.state for worker in workers)
    return display.counts({state: found[state] for state in _STATES}, screen)


def totals(workers: Sequence[WorkerInfo], screen: Screen) -> str:
    present = [worker for worker in workers if worker.state != "lost"]
    slots = sum(worker.usable_slots for worker in present)
    parts = [f"{sum(worker.slots_used for worker in present):,} of {plural(slots, 'slot')}"]
    gpus = usable_gpus(present)
    if gpus:
        parts.append(f"{sum(gpu.reserved > 0 for gpu in gpus):,} of {plural(len(gpus), 'GPU')}")
    return joined("; ", [states(workers, screen), f"{' and '.join(parts)} in use" if slots else None])


def slots(worker: WorkerInfo) -> str | None:
    return None if worker.pid is None else f"{worker.slots_used}/{worker.slots}"


def load(worker: WorkerInfo) -> tuple[str | None, str | None]:
    """It gives the cells for CPU and memory."""
    if worker.state == "lost" or not worker.load.memory_total:
        return None, None
    return f"{worker.load.cpu_percent:.0f}%", display.share(worker.load.memory_used, worker.load.memory_total)


def gpus(worker: WorkerInfo) -> str | None:
    return f"{sum(gpu.reserved > 0 for gpu in worker.gpus)}/{len(worker.gpus)}" if worker.gpus else None


def time_left(worker: WorkerInfo) -> str | None:
    return None if worker.time_left is None else display.roughly(worker.time_left)


def gpu_row(screen: Screen, place: tuple[WorkerInfo, GpuInfo]) -> Row:
    worker, info = place
    percent, used = (info.load.percent, info.load.memory_used) if info.load else (None, None)
    state = info.state if worker.state == "ready" or info.state != "ready" else worker.state
    return (
        worker.name,
        info.gpu.index,
        info.gpu.model and info.gpu.model.removeprefix("NVIDIA "),
        screen.state(state),
        f"{info.reserved:.0%}",
        None if percent is None else f"{percent:.0f}%",
        display.share(used, info.gpu.memory),
        info.reason,
    )


def fields(worker: WorkerInfo) -> dict[str, object]:
    load = msgspec.structs.asdict(worker.load)
    del load["gpus"]
    return msgspec.structs.asdict(worker) | {"load": load, "gpus": [_gpu_fields(gpu) for gpu in worker.gpus]}


def _gpu_fields(info: GpuInfo) -> dict[str, object]:
    state = {"state": info.state, "reason": info.reason, "reserved": info.reserved}
    load = {"percent": info.load and info.load.percent, "memory_used": info.load and info.load.memory_used}
    return msgspec.structs.asdict(info.gpu) | state | load
