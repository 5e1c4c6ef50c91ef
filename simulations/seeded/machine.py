"""A machine that runs jobs: its processes, its gate, and the warden that answers for its worker."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from actorsched.nodes.protocol.messages.work import Gone
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.protocol.will_formats import Message
from actorsched.nodes.worker.core.events import FrozenByWarden, Leave
from actorsched.nodes.worker.core.running import SIGKILL
from simulations.seeded import wills
from simulations.seeded.loop import Host, Process
from simulations.seeded.programs import Program, Sickness
from simulations.seeded.worker import Worker

if TYPE_CHECKING:
    from simulations.seeded.world import World

REACTION = 0.02  # The longest that an awake warden takes to act.


class Machine:
    def __init__(
        self, world: World, host: Host, slots: int, memory: int, gpus: int, shares_folder: bool
    ) -> None:
        self.memory, self.gpus = memory, [f"GPU-{host.name}-{index}" for index in range(gpus)]
        self.sickness: Sickness | None = None
        self.world, self.host, self.slots, self.shares_folder = world, host, slots, shares_folder
        self.programs: dict[Program, None] = {}  # Alive, frozen or not.
        self.gate_open = False
        self.starts = 0
        self.warden: Warden | None = None
        self.neighbours = [self]  # With a second one, they stand for two workers of one machine.
        self.wills: wills.Wills = world.folder.wills if shares_folder else {}
        self.unsettled: dict[str, Worker] = {}  # Those whose folders of checkpoints are still here.

    def start(self) -> None:
        self.warden = Warden(self)

    def move_in_with(self, other: Machine) -> None:
        self.gpus = other.gpus[: max(1, len(self.gpus))]
        self.neighbours = other.neighbours = [other, self]
        self.shares_folder, self.wills = other.shares_folder, other.wills

    def leave_will(self, worker: str, messages: Iterable[Message]) -> None:
        self.host.loop.note(self.host.name, f"has a will of {worker}")
        self.wills[worker] = wills.written(messages)

    def reboot(self) -> None:
        """As its --on-fault does, which helps half the time."""
        if len(self.neighbours) > 1:
            return
        if self.warden and self.warden.alive and self.warden.worker.alive and self.warden.back_after is None:
            self.host.loop.note(self.host.name, "reboots")
            self.host.troubled = True
            self.sickness = self.sickness if self.host.loop.chance(0.5) else None
            self.cut_power(self.world.period)

    def freeze(self) -> None:
        self.gate_open, self.host.troubled = False, True
        for program in self.programs:
            program.freeze()

    def thaw(self) -> None:
        for program in self.programs:
            program.thaw()

    def signal_all(self, number: int) -> None:
        for program in list(self.programs):
            program.signal(number)

    def cut_power(self, back_after: float) -> None:
        assert self.warden is not None
        self.warden.alive = self.gate_open = False
        while self.unsettled:
            self.unsettled.popitem()[1].lost_power = True
        self.warden.worker.vanish(noticed_after=min(back_after, 30 * self.world.period))
        self.signal_all(SIGKILL)
        if back_after < math.inf:
            self.host.loop.after(back_after, self.host.boot)
            self.host.loop.after(back_after, self.start)


class Warden(Process):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine.host, f"{machine.host.name}'s warden")
        self._machine = machine
        self.back_after: float | None = None  # It is leaving; a new one is started this much later.
        self._freeze_at = self._alarm_at = math.inf
        self.worker = Worker(machine, self)

    def watch(self, until: float) -> None:
        self._freeze_at = until
        if self.alive and until < self._alarm_at:
            self._set_alarm()

    def freeze(self) -> None:
        self._freeze_at = math.inf
        self._machine.freeze()
        self.worker.later(0.0, self.worker.feed, FrozenByWarden(self.host.clock()))

    def leave(self, back_after: float, at_once: bool = False) -> None:
        self.back_after = back_after
        self.worker.later(1e-4, self.worker.feed, Leave("was shut down", at_once))

    def die(self, back_after: float) -> None:
        self.note("died")
        self.alive, self.back_after = False, back_after
        self.worker.later(1e-4, self.worker.feed, Leave("lost its warden", True, Outcome.LOST))

    def on_worker_exit(self, how: str, said_goodbye: bool) -> None:
        if self.alive and not self.stalled:
            self.later(self.loop.between(1e-3, REACTION), self._clean_up, how, said_goodbye)
            return
        self._machine.signal_all(SIGKILL)  # By the kernel, as the worker's lifeline closes.
        if self.alive:
            self.run(self._clean_up, (how, said_goodbye))
        else:
            self._exit()

    def _set_alarm(self) -> None:
        self._alarm_at = self._freeze_at
        delay = self.host.until(self._freeze_at) + self.loop.between(1e-4, REACTION)
        self.later(delay, self._ring, self._freeze_at)

    def _ring(self, alarm_at: float) -> None:
        if alarm_at == self._alarm_at:
            self._alarm_at = math.inf
            if self.host.clock() >= self._freeze_at:
                self.freeze()
            elif self._freeze_at < math.inf:
                self._set_alarm()

    def _clean_up(self, how: str, said_goodbye: bool) -> None:
        machine = self._machine
        machine.gate_open, self._freeze_at = False, math.inf
        machine.signal_all(SIGKILL)
        if said_goodbye:
            self._go_on()
            return
        name = self.worker.name
        left = machine.wills.get(name) or self.worker.last_checkpoints(with_inotify=True)
        messages = [*left, Gone(name, how)]

        def on_sent(is_done: bool) -> None:
            if is_done:
                machine.wills.pop(name, None)
            elif left and name not in machine.wills:
                machine.leave_will(name, messages)
            self._go_on()

        wills.hand_in(self, machine.world.folder, messages, on_sent)

    def _go_on(self) -> None:
        machine = self._machine
        del machine.unsettled[self.worker.name]
        if self.back_after is None:
            self.worker = Worker(machine, self)
        else:
            self._exit()

    def _exit(self) -> None:
        assert self.back_after is not None
        self.alive = self._machine.gate_open = False
        if self.back_after < math.inf:
            self.loop.after(self.back_after, self._machine.start)
