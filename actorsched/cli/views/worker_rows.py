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
    return sorted(workers, key=lambda it: (not needs_a_look(it), by_name(it)))


def states(workers: Iterable[WorkerInfo], screen: Screen) -> str:
    found = Counter[str](it.state for it in workers)
    return display.counts({state: found[state] for state in _STATES}, screen)


def totals(workers: Sequence[WorkerInfo], screen: Screen) -> str:
    present = [it for it in workers if it.state != "lost"]
    slots = sum(it.usable_slots for it in present)
    parts = [f"{sum(it.slots_used for it in present):,} of {plural(slots, 'slot')}"]
    gpus = usable_gpus(present)
    if gpus:
        parts.append(f"{sum(it.reserved > 0 for it in gpus):,} of {plural(len(gpus), 'GPU')}")
    return joined("; ", [states(workers, screen), f"{' and '.join(parts)} in use" if slots else None])


def slots(it: WorkerInfo) -> str | None:
    return None if it.pid is None else f"{it.slots_used}/{it.slots}"


def load(it: WorkerInfo) -> tuple[str | None, str | None]:
    """CPU and memory."""
    if it.state == "lost" or not it.load.memory_total:
        return None, None
    return f"{it.load.cpu_percent:.0f}%", display.share(it.load.memory_used, it.load.memory_total)


def gpus(it: WorkerInfo) -> str | None:
    return f"{sum(gpu.reserved > 0 for gpu in it.gpus)}/{len(it.gpus)}" if it.gpus else None


def time_left(it: WorkerInfo) -> str | None:
    return None if it.time_left is None else display.roughly(it.time_left)


def gpu_row(screen: Screen, place: tuple[WorkerInfo, GpuInfo]) -> Row:
    worker, it = place
    percent, used = (it.load.percent, it.load.memory_used) if it.load else (None, None)
    state = it.state if worker.state == "ready" or it.state != "ready" else worker.state
    return (
        worker.name,
        it.gpu.index,
        it.gpu.model and it.gpu.model.removeprefix("NVIDIA "),
        screen.state(state),
        f"{it.reserved:.0%}",
        None if percent is None else f"{percent:.0f}%",
        display.share(used, it.gpu.memory),
        it.reason,
    )


def fields(worker: WorkerInfo) -> dict[str, object]:
    load = msgspec.structs.asdict(worker.load)
    del load["gpus"]
    return msgspec.structs.asdict(worker) | {"load": load, "gpus": [_gpu_fields(it) for it in worker.gpus]}


def _gpu_fields(it: GpuInfo) -> dict[str, object]:
    state = {"state": it.state, "reason": it.reason, "reserved": it.reserved}
    load = {"percent": it.load and it.load.percent, "memory_used": it.load and it.load.memory_used}
    return msgspec.structs.asdict(it.gpu) | state | load
