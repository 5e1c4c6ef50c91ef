"""What NVML's readings say of a GPU: that someone else is filling it, or that it is broken."""

import math
from enum import StrEnum

from msgspec import Struct

from actorsched.nodes.protocol.messages.health import Gpu, GpuLoad
from actorsched.nodes.worker.core.events import GpuDamage, GpuReport

GIB = 1 << 30
WORKING = 50  # A GPU is working if it is in use for so many percent of the time.
DESKTOP = 4 * GIB  # A desktop may take so much memory, up to half of a small card.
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
    is_ours: bool | None  # It is None if the process has just ended, or is outside our container.


class GpuState(Struct, frozen=True):
    """None stands for what NVML does not say."""

    gpu: Gpu
    percent: int | None = None
    used: int | None = None
    processes: tuple[GpuProcess, ...] = ()  # These compute. Those that only draw are left out.
    is_held: bool = False  # A process of ours holds it, or did a moment ago.
    ecc_errors: int | None = None
    recovery: int | None = None
    failure: str | None = None
    is_numa_node: bool = False  # Then Linux keeps caches in its memory, and they count as used.


class Xid(Struct, frozen=True):
    number: int
    gpus: tuple[str, ...]  # These are all the instances of the card.
    struck: tuple[str, ...]  # It happened on these.


class GpuReading(Struct, frozen=True):
    states: tuple[GpuState, ...] = ()
    xids: tuple[Xid, ...] = ()
    warning: str | None = None


def why_busy(state: GpuState, check: BusyCheck = BusyCheck.FULL) -> str | None:
    """Why the GPU is to be passed over. While we hold it, only what is surely another's counts."""
    if state.recovery == _RECOVER_IMEX_DOMAIN:
        return "its IMEX domain is recovering, says its driver"
    if check is BusyCheck.OFF:
        return None
    others = [
        process
        for process in state.processes
        if process.is_ours is False or not (process.is_ours or state.is_held)
    ]
    quarter = (state.gpu.memory or math.inf) / 4
    is_working = not state.is_held and (state.percent or 0) >= WORKING
    if others and (is_working or sum(other.memory for other in others) > min(GIB, quarter)):
        return f"someone else's process ({max(others, key=lambda other: other.memory).pid}) is using it"
    if check is BusyCheck.PROCESSES or state.is_held or state.is_numa_node:
        return None
    desktop = 0 if is_working else min(DESKTOP, 2 * quarter)
    unexplained = (state.used or 0) - sum(process.memory for process in state.processes if process.is_ours)
    if unexplained > max(GIB, quarter, desktop):
        return "something else is filling its memory; a worker with --gpu-busy-check=processes would use it"
    return None


class Inspector:
    def __init__(self, check: BusyCheck) -> None:
        self._check = check
        self._ecc_errors: dict[str, int] = {}
        self._contained_at: dict[str, float] = {}

    def report(self, reading: GpuReading, now: float) -> GpuReport:
        states = reading.states
        return GpuReport(
            tuple(state.gpu for state in states),
            tuple(GpuLoad(state.gpu.id, state.percent, state.used) for state in states),
            tuple((state.gpu.id, why) for state in states if (why := why_busy(state, self._check))),
            tuple(self._find_damage(reading, now)),
            reading.warning,
        )

    def _find_damage(self, reading: GpuReading, now: float) -> list[GpuDamage]:
        names = {state.gpu.id: f"GPU {state.gpu.index}" for state in reading.states}
        found: list[GpuDamage] = []
        for xid in reading.xids:
            if xid.number == CONTAINED:
                self._contained_at |= dict.fromkeys(xid.gpus, now)
                what = f"reported Xid {CONTAINED}: a contained memory error"
                found += (GpuDamage(f"{names[gpu]} {what}", gpu, None) for gpu in xid.struck)
            elif xid.number in _DRAINING_XIDS:
                what = f"reported Xid {xid.number}: {_DRAINING_XIDS[xid.number]}"
                for gpu in xid.gpus:
                    drains = () if xid.number == FELL_OFF_THE_BUS else (gpu,)
                    found.append(GpuDamage(f"{names[gpu]} {what}", gpu, drains))
        for state in reading.states:
            gpu, evicts = state.gpu.id, state.recovery != _DRAIN_AND_RESET
            if self._has_new_ecc_errors(state, now):
                found.append(GpuDamage(f"{names[gpu]} had an uncorrected ECC error", gpu, (gpu,), evicts))
            if state.failure is not None:
                found.append(GpuDamage(f"{names[gpu]} does not answer: {state.failure}", gpu, (gpu,)))
            if state.recovery in _REBOOTS:
                found.append(GpuDamage(f"{names[gpu]} needs a reboot, says its driver", gpu, ()))
            elif state.recovery and state.recovery != _RECOVER_IMEX_DOMAIN:
                found.append(GpuDamage(f"{names[gpu]} needs a reset, says its driver", gpu, (gpu,), evicts))
        return found

    def _has_new_ecc_errors(self, state: GpuState, now: float) -> bool:
        if (count := state.ecc_errors) is None:
            return False
        before, self._ecc_errors[state.gpu.id] = self._ecc_errors.get(state.gpu.id, count), count
        return count > before and now > self._contained_at.get(state.gpu.id, -math.inf) + CONTAINED_COUNTS_FOR
