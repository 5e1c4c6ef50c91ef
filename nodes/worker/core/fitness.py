"""What the worker knows of its own fitness, and when it checks, probes and repairs itself."""

import math
from collections.abc import Container
from typing import assert_never

from actorsched.nodes.protocol.messages.health import LONGEST_REASON, Cause, Fault, Gpu, GpuLoad
from actorsched.nodes.protocol.messages.work import Attempt, Condition, Repair, Start
from actorsched.nodes.worker.core.events import (
    AgentLog,
    Checked,
    GpuDamage,
    GpuReport,
    Instruction,
    Probed,
    Repaired,
    RunCheck,
    RunRepair,
)
from actorsched.nodes.worker.core.options import AgentOptions
from actorsched.nodes.worker.core.probes import Probes

DISCOVERY = 1.0  # For so long a new worker waits to find and probe its GPUs. Then it takes other jobs.
DRIVER_PATIENCE = 5.0
SHORTEST_REST, LONGEST_REST = 0.5, 30.0  # A worker that has run short waits so long, and then checks.


class Fitness:
    """Whatever changes here makes `attend` due, which returns the instructions that follow from it."""

    def __init__(self, options: AgentOptions) -> None:
        self.condition = Condition()  # It stays the same object until it changes.
        self.loads: tuple[GpuLoad, ...] = ()
        self.bars_some = False  # Whether there are jobs that `admits` refuses.
        self.has_gpu_driver = False  # Without it, GPUs are neither read nor probed.
        self.wake_at = -math.inf
        self._options = options
        self._pending: list[Instruction] = []
        self._gpus: dict[str, Gpu] = {}
        self._busy: dict[str, str] = {}  # The last reading found these in use by others.
        self._faults: dict[tuple[Cause, tuple[str, ...]], Fault] = {}
        self._unheard: dict[Attempt, Fault] = {}  # Jobs found these, and the distributor has yet to drain.
        self._barred: set[str] = set()
        self._is_barred = False
        self._probes = Probes()
        self._is_discovering = options.watches_gpus
        self._warning: str | None = None
        self._began: float | None = None
        self._read_at: float | None = None
        self._awaits_check = options.check_interval is not None
        self._check_at = -math.inf if self._awaits_check else math.inf
        self._is_checking = self._is_repairing = self._is_recovering = False
        self._shortage: str | None = None
        self._rest = SHORTEST_REST
        self._last_repair: int | None = None
        self._next_repair: RunRepair | None = None
        self._sum_up()

    @property
    def is_occupied(self) -> bool:
        """Whether it is busy with something that must end before it gets jobs. Then it is not idle."""
        awaits_cuda = bool(self._probes.awaited or self._probes.not_ready)
        return self._is_repairing or self._awaits_check or self._is_discovering or awaits_cuda

    def admits(self, start: Start) -> bool:
        """A job can cross the news on its way here."""
        return not self._is_barred and self._barred.isdisjoint(start.gpus)

    def attend(self, now: float) -> list[Instruction]:
        self._began = now if self._began is None else self._began
        if now >= self._check_at:
            self._check_at, self._is_checking = math.inf, True
            self._pending.append(RunCheck())
        self._is_discovering &= now < self._began + DISCOVERY
        if self._options.watches_gpus and now >= (self._read_at or self._began) + DRIVER_PATIENCE:
            self._warn(f"NVML has not answered for over {DRIVER_PATIENCE:g} s")
            self._read_at, self.loads = math.inf, ()
        if not self._is_repairing:  # A probe has its GPU open, which can keep a repair from resetting it.
            self._pending += self._probes.attend(self._gpus, now)
        if self._next_repair is not None and not self._probes.running:
            self._pending.append(self._next_repair)
            self._next_repair = None
        self._sum_up()
        self.wake_at = min(
            math.inf if self._is_repairing else self._probes.wake_at,
            self._check_at,
            self._began + DISCOVERY if self._is_discovering else math.inf,
            (self._read_at or self._began) + DRIVER_PATIENCE if self._options.watches_gpus else math.inf,
        )
        instructions, self._pending = self._pending, []
        return instructions

    def on_gpu_report(self, report: GpuReport, now: float) -> list[GpuDamage]:
        """Returns the damage whose jobs are to be evicted."""
        self.has_gpu_driver, self.loads, self._busy = report.has_driver, report.loads, dict(report.busy)
        self._read_at = now if report.has_driver else math.inf
        self._warn(report.warning)
        known, self._gpus = self._gpus, {gpu.id: gpu for gpu in report.gpus}
        if fresh := [gpu for gpu in report.gpus if gpu.id not in known]:
            self._pending.append(AgentLog(f"offering GPU {', '.join(gpu.index for gpu in fresh)}"))
            self._probe(fresh)
        for damage in report.damage:
            if damage.drains is not None:
                self._record(Cause.HARDWARE, damage.drains, damage.reason)
        self._sum_up()
        return [damage for damage in report.damage if damage.evicts]

    def on_node_hook(self, result: Checked | Probed | Repaired, now: float) -> None:
        match result:
            case Checked(problem):
                self._is_checking = self._awaits_check = False
                interval = self._options.check_interval or (SHORTEST_REST if problem else math.inf)
                self._shortage, self._check_at = None, math.inf if self._is_repairing else now + interval
                if problem is not None:
                    self._record(Cause.CHECK, (), problem)
                elif self._faults.pop((Cause.CHECK, ()), None):
                    self._pending.append(AgentLog("its health check passes again"))
            case Probed(gpu, problem):
                was_ready = gpu not in self._probes.not_ready
                if (reason := self._probes.judge(result, now)) is not None:
                    self._record(Cause.PROBE, (gpu,), reason)
                elif was_ready and gpu in self._probes.not_ready:
                    self._pending.append(AgentLog(self._probes.not_ready[gpu]))
                elif problem is None and (fault := self._faults.pop((Cause.PROBE, (gpu,)), None)):
                    self._pending.append(
                        AgentLog(f"the probe passes again, after this fault: {fault.reason}")
                    )
            case Repaired(problem):
                self._pending.append(AgentLog(problem or "its --on-fault command has run"))
                self._is_repairing, self._is_recovering = False, True
                self._look_again((), forget=problem is None)
            case _:
                assert_never(result)
        self._sum_up()

    def on_shortage(self, reason: str, now: float, is_alone: bool) -> None:
        """It takes no job until a check has run, if only an empty one. One that cannot start drains."""
        if self._shortage is None:
            self._shortage = f"it cannot start jobs: {reason}"[:LONGEST_REASON]
            self._pending.append(AgentLog(self._shortage))
            if not (self._is_checking or self._is_repairing):
                self._check_at = now + self._rest
            # With other jobs running, it is they that have used it all up, and each end helps.
            self._rest = min(LONGEST_REST, 2 * self._rest) if is_alone else SHORTEST_REST
            self._sum_up()

    def repair(self, order: Repair) -> None:
        if order.number != self._last_repair and not self._is_repairing:
            self._last_repair, self._is_repairing, self._check_at = order.number, True, math.inf
            self._next_repair = RunRepair(order.fault)
            self._pending.append(AgentLog(f"running its --on-fault command, as {order.fault.reason}"))
            self._sum_up()

    def resume(self, gpus: tuple[str, ...]) -> None:
        self._look_again(gpus, forget=True)
        self._sum_up()

    def suspect(self, attempt: Attempt, fault: Fault) -> None:
        if self._unheard.get(attempt) != fault:
            self._unheard[attempt] = fault
            self._pending.append(AgentLog(f"fault: {fault.reason}"))
            self._sum_up()

    def forget_the_heard(self, *unheard: Container[Attempt]) -> None:
        for attempt in list(self._unheard):
            if not any(attempt in attempts for attempts in unheard):
                self._follow_up(self._unheard.pop(attempt))
                self._sum_up()

    def _follow_up(self, fault: Fault) -> None:
        """A job's probe has drained these GPUs. If ours fails too, we can tell when that is over."""
        if fault.cause is Cause.PROBE and self.has_gpu_driver and not self._is_repairing:
            self._pending += self._probes.run(gpu for gpu in self._gpus.values() if gpu.id in fault.gpus)

    def _look_again(self, gpus: tuple[str, ...], forget: bool) -> None:
        has_checks = self._options.check_interval or self._shortage or (Cause.CHECK, ()) in self._faults
        if forget:
            self._faults = {
                key: fault for key, fault in self._faults.items() if gpus and not {*gpus} & {*fault.gpus}
            }
        self._probe([gpu for gpu in self._gpus.values() if not gpus or gpu.id in gpus])
        if has_checks and not gpus:
            self._awaits_check = True
            if not (self._is_checking or self._is_repairing):
                self._check_at = -math.inf

    def _probe(self, gpus: list[Gpu]) -> None:
        if self.has_gpu_driver:
            self._pending += self._probes.start(gpus)

    def _record(self, cause: Cause, gpus: tuple[str, ...], reason: str) -> None:
        """The first reason stands."""
        if (cause, gpus) not in self._faults:
            self._faults[cause, gpus] = Fault(cause, reason[:LONGEST_REASON], gpus)
            self._pending.append(AgentLog(f"fault: {reason}"))

    def _warn(self, warning: str | None) -> None:
        if warning not in (None, self._warning):
            self._pending.append(AgentLog(f"warning: {warning}"))
        self._warning = warning

    def _sum_up(self) -> None:
        self._is_discovering &= self._read_at is None or bool(self._probes.awaited)
        self._is_recovering &= self._awaits_check or bool(self._probes.awaited)
        busy = self._busy | self._probes.not_ready
        busy |= dict.fromkeys(sorted(self._probes.awaited), "CUDA is being probed")
        busy |= {gpu: fault.reason for fault in self._unheard.values() for gpu in fault.gpus}
        faults, warning = tuple(self._faults.values()), self._warning and self._warning[:LONGEST_REASON]
        condition = Condition(
            tuple(self._gpus.values()), tuple(busy.items()), faults, self._unready(), warning
        )
        if condition != self.condition:
            self.condition = condition
            self._barred = {*busy, *(gpu for fault in faults for gpu in fault.gpus)}
            self._is_barred = condition.unready is not None or not all(fault.gpus for fault in faults)
            self.bars_some = self._is_barred or bool(self._barred)
        self.wake_at = -math.inf

    def _unready(self) -> str | None:
        if self._is_repairing:
            return "its --on-fault command is running"
        if self._awaits_check or self._is_recovering:
            return "its checks are running"
        if self._is_discovering:
            return "it is looking for its GPUs"
        return next((fault.reason for fault in self._unheard.values() if not fault.gpus), self._shortage)
