"""What NVML's readings say of a GPU: that someone else is filling it, or that it is broken."""

import math
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from actorsched.nodes.protocol.messages.health import Gpu

GIB = 1 << 30
WORKING = 50  # Percent of the time.
DESKTOP = 4 * GIB  # The memory that one may take, up to half of a small card.
CONTAINED = 94  # It ends the processes that used the bad memory, and the GPU goes on.
CONTAINED_COUNTS_FOR = 10.0  # For so long, that error explains a rise in the ECC count.
FELL_OFF_THE_BUS = 79
# All others are the job's own doing, or call for nothing.
_DRAINING_XIDS = {
    FELL_OFF_THE_BUS: "it has fallen off the bus",
    48: "a double-bit ECC error",
    64: "a row of memory could not be remapped",
    95: "an uncontained memory error",
    **dict.fromkeys((74, *range(144, 151)), "an NVLink error"),
    **dict.fromkeys((46, 62, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158), "it needs a reset"),
}
# The driver's recovery actions. Any other calls for the end of the GPU's processes, and a reset.
_REBOOTS = 2, 7
_DRAIN_AND_RESET = 4  # The work that it has not struck may finish first.
_RECOVER_IMEX_DOMAIN = 5  # The driver takes that back when it is done.


class BusyCheck(StrEnum):
    """What shows that someone else is using a GPU."""

    FULL = "full"  # Their compute processes, and memory that no process of ours explains.
    PROCESSES = "processes"
    OFF = "off"


class GpuProcess(Struct, frozen=True):
    pid: int
    memory: int
    is_ours: bool | None  # None: it has just ended, or the pid is from outside our container.


class GpuState(Struct, frozen=True):
    """None stands for what NVML does not say."""

    gpu: Gpu
    percent: int | None = None
    used: int | None = None
    processes: tuple[GpuProcess, ...] = ()  # Those that compute, and not those that draw.
    is_held: bool = False  # By a process of ours, now or a moment ago.
    ecc_errors: int | None = None
    recovery: int | None = None
    failure: str | None = None
    is_numa_node: bool = False  # Then Linux keeps caches in its memory, and they count as used.


class Xid(Struct, frozen=True):
    number: int
    gpus: tuple[str, ...]  # All the instances of the card.
    struck: tuple[str, ...]  # Those of them where it happened.


class GpuReading(Struct, frozen=True):
    states: tuple[GpuState, ...] = ()
    xids: tuple[Xid, ...] = ()
    warning: str | None = None
    has_nvml: bool = True  # Without it the GPUs are taken on trust, and no further reading comes.


class Damage(NamedTuple):
    reason: str
    gpu: str
    drains: tuple[str, ...] | None  # GPUs, or with none the node. None: nothing.
    evicts: bool = True  # The jobs on `gpu`.


def why_busy(state: GpuState, check: BusyCheck = BusyCheck.FULL) -> str | None:
    """Why the GPU is to be passed over. While we hold it, only what is surely another's counts."""
    if state.recovery == _RECOVER_IMEX_DOMAIN:
        return "its IMEX domain is recovering, says its driver"
    if check is BusyCheck.OFF:
        return None
    others = [it for it in state.processes if it.is_ours is False or not (it.is_ours or state.is_held)]
    quarter = (state.gpu.memory or math.inf) / 4
    is_working = not state.is_held and (state.percent or 0) >= WORKING
    if others and (is_working or sum(it.memory for it in others) > min(GIB, quarter)):
        return f"someone else's process ({max(others, key=lambda it: it.memory).pid}) is using it"
    if check is BusyCheck.PROCESSES or state.is_held or state.is_numa_node:
        return None
    desktop = 0 if is_working else min(DESKTOP, 2 * quarter)
    unexplained = (state.used or 0) - sum(it.memory for it in state.processes if it.is_ours)
    if unexplained > max(GIB, quarter, desktop):
        return "something else is filling its memory; a worker with --gpu-busy-check=processes would use it"
    return None


class Inspector:
    def __init__(self) -> None:
        self._ecc_errors: dict[str, int] = {}
        self._contained_at: dict[str, float] = {}

    def inspect(self, reading: GpuReading, now: float) -> list[Damage]:
        names = {state.gpu.id: f"GPU {state.gpu.index}" for state in reading.states}
        found: list[Damage] = []
        for xid in reading.xids:
            if xid.number == CONTAINED:
                self._contained_at |= dict.fromkeys(xid.gpus, now)
                what = f"reported Xid {CONTAINED}: a contained memory error"
                found += (Damage(f"{names[it]} {what}", it, None) for it in xid.struck)
            elif xid.number in _DRAINING_XIDS:
                what = f"reported Xid {xid.number}: {_DRAINING_XIDS[xid.number]}"
                for gpu in xid.gpus:
                    drains = () if xid.number == FELL_OFF_THE_BUS else (gpu,)
                    found.append(Damage(f"{names[gpu]} {what}", gpu, drains))
        for state in reading.states:
            gpu, evicts = state.gpu.id, state.recovery != _DRAIN_AND_RESET
            if self._has_new_ecc_errors(state, now):
                found.append(Damage(f"{names[gpu]} had an uncorrected ECC error", gpu, (gpu,), evicts))
            if state.failure is not None:
                found.append(Damage(f"{names[gpu]} does not answer: {state.failure}", gpu, (gpu,)))
            if state.recovery in _REBOOTS:
                found.append(Damage(f"{names[gpu]} needs a reboot, says its driver", gpu, ()))
            elif state.recovery and state.recovery != _RECOVER_IMEX_DOMAIN:
                found.append(Damage(f"{names[gpu]} needs a reset, says its driver", gpu, (gpu,), evicts))
        return found

    def _has_new_ecc_errors(self, state: GpuState, now: float) -> bool:
        if (count := state.ecc_errors) is None:
            return False
        before, self._ecc_errors[state.gpu.id] = self._ecc_errors.get(state.gpu.id, count), count
        return count > before and now > self._contained_at.get(state.gpu.id, -math.inf) + CONTAINED_COUNTS_FOR
