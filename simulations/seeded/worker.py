"""A worker process around the production `Agent`."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from actorsched.nodes.protocol.messages.health import Gpu
from actorsched.nodes.protocol.messages.work import (
    Attempt,
    Check,
    Ended,
    Gone,
    Handover,
    Identity,
    ProcessId,
    Report,
)
from actorsched.nodes.worker.core import events
from actorsched.nodes.worker.core.agent import Agent
from actorsched.nodes.worker.core.options import AgentOptions
from simulations.seeded import wills
from simulations.seeded.checkpoints import Checkpoints
from simulations.seeded.loop import Process
from simulations.seeded.network import CLOSED, End
from simulations.seeded.programs import Program, Sickness

if TYPE_CHECKING:
    from simulations.seeded.machine import Machine, Warden


class Spool:
    def __init__(self, room: int) -> None:
        self._room = room  # In reports.
        self._entries: deque[tuple[Report, int]] = deque()

    @property
    def full(self) -> bool:
        return len(self._entries) >= self._room

    def __len__(self) -> int:
        return len(self._entries)

    def push(self, report: Report, size: int) -> None:
        self._entries.append((report, size))

    def pop(self) -> tuple[Report, int]:
        return self._entries.popleft()


class Worker(Process):
    def __init__(self, machine: Machine, warden: Warden) -> None:
        machine.starts += 1
        host = machine.host
        super().__init__(host, f"{host.name}-{machine.starts}")
        self.machine, self.world, self.warden = machine, machine.world, warden
        box = machine.neighbours[0].host.name
        process = ProcessId(box, box, str(host.boots), 0, machine.starts, 0)
        spool = Spool(self.world.scenario.spool_room)
        scenario = self.world.scenario
        identity = Identity(
            self.name, host.name, machine.slots, process, memory=machine.memory, repairs=scenario.repairs
        )
        options = AgentOptions(
            starts_left=scenario.retire_after,
            check_interval=3 * scenario.period if scenario.checks else None,
            watches_gpus=bool(machine.gpus),
        )
        self._agent = Agent(identity, spool, options)
        self._jobs: dict[Attempt, Program] = {}
        self._checkpoints: Checkpoints | None = None
        self.lost_power = False  # Before all that it left was handed in.
        machine.unsettled[self.name] = self
        self._end: End | None = None
        self._alarm_at = math.inf
        self.undisturbed_since = math.inf  # Since it last heard from a distributor, or slept.
        self.knows_the_pulse = False
        self._first_pulse: object = None
        self.later(0.0, self._dial)
        gpus = tuple(Gpu(gpu, gpu[-1]) for gpu in machine.gpus)
        self.later(self.loop.between(1e-3, 2), self.feed, events.GpuReport(gpus, has_driver=False))

    @property
    def checkpoints(self) -> Checkpoints:
        if self._checkpoints is None:
            self._checkpoints = Checkpoints(self, self._agent.identity, self._agent.slots.running)
        return self._checkpoints

    @property
    def is_answered_for(self) -> bool:
        return self.warden.alive and self.warden.worker is self

    def last_checkpoints(self, with_inotify: bool) -> list[Handover]:
        return self._checkpoints.left(with_inotify) if self._checkpoints else []

    def stall(self, seconds: float) -> None:
        self.undisturbed_since = self.loop.now + seconds
        super().stall(seconds)

    def die(self, how: str = "died", said_goodbye: bool = False) -> None:
        if self.alive:
            self.note(how)
            self.host.troubled = True
            self.vanish()
            self.warden.on_worker_exit(how, said_goodbye)

    def vanish(self, noticed_after: float = 0.0) -> None:
        self.alive = False
        if self._end is not None:
            self._end.close(noticed_after)

    def on_job_exit(self, program: Program, ending: Ended | events.NotLaunched) -> None:
        del self._jobs[program.job, program.attempt]
        self.feed(ending)

    def feed(self, event: events.Event) -> None:
        self.carry_out(self._agent.handle(event, self.host.clock()))
        self.flush_soon()

    def flush(self) -> None:
        instructions = self._agent.handle(events.AgentFlush(), self.host.clock())
        if (wake_at := self._agent.wake_at) < self._alarm_at:
            self._alarm_at = wake_at
            self.later(self.host.until(wake_at), self._ring, wake_at)
        self.carry_out(instructions)

    def obey(self, instruction: events.Instruction) -> None:
        machine, clock = self.machine, self.host.clock
        match instruction:
            case events.Tell(message):
                assert self._end is not None
                self._end.send(message)
            case events.Guard(until):
                self.warden.watch(until)
                machine.gate_open = clock() < until
            case events.Launch(attempt):
                program = self._jobs[attempt] = Program(self, instruction)
                self.later(self.loop.between(1e-4, 2e-3), program.launch)
            case events.ResumeWriter(Program() as program):
                self.later(1e-4, program.on_resume)
            case events.ResumeWriter(Checkpoints()) | events.CheckpointStored():
                self.checkpoints.send(instruction)
            case events.Stop(attempt):
                self.later(1e-4, self._jobs[attempt].on_stop, instruction)
            case events.ReadPulse():
                self.later(self.loop.between(1e-4, 0.05 * self.world.period), self._read_pulse, clock())
            case events.Freeze():
                self.world.judge.on_freeze(self)
                machine.freeze()
            case events.Thaw(until):
                if clock() < until:
                    machine.thaw()
            case Check(worker):
                self.later(self.loop.between(1e-3, 0.1), self._check, worker)
            case events.RunCheck():
                problem = "its check failed" if machine.sickness is Sickness.PROLOG else None
                self.later(self.loop.between(1e-3, 0.5), self.feed, events.Checked(problem))
            case events.RunRepair():
                self.later(0.1, self.feed, events.Repaired(None))
                self.loop.after(self.loop.between(1e-2, 1), machine.reboot)
            case events.HangUp():
                assert self._end is not None
                self._end.close()
                self._dial_later()
            case events.Quit(said_goodbye):
                if not said_goodbye and self._agent.outbox.ended:
                    machine.leave_will(self.name, self._agent.handover())
                self.die("left", said_goodbye)
            case events.AgentLog(text):
                self.note(text)

    def _ring(self, wake_at: float) -> None:
        if wake_at == self._alarm_at:
            self._alarm_at = math.inf
            self.flush_soon()

    def _dial(self) -> None:
        folder = self.world.folder
        if folder.address is None or (end := folder.address.accept(self, self._receive)) is None:
            self._dial_later()
            return
        self._end = end
        pulse = folder.pulse if self.machine.shares_folder else None
        self._first_pulse = self._first_pulse or pulse

        def greet(_: bool) -> None:
            if end.open:
                self.feed(events.Connected("cluster", pulse))

        if self._jobs:  # Their lease cannot wait.
            greet(True)
        else:
            self._hand_in(None, greet)

    def _dial_later(self) -> None:
        self.later(self.loop.random.uniform(0.05, 1) * self.world.period, self._dial)

    def _receive(self, _: End, message: object) -> None:
        if message is CLOSED:
            self._dial_later()
            self.feed(events.Disconnected())
        else:
            self.undisturbed_since = self.loop.now
            self.knows_the_pulse |= self._first_pulse not in (None, self.world.folder.pulse)
            self.feed(message)  # type: ignore[arg-type]

    def _read_pulse(self, began: float) -> None:
        self.later(1e-4, self.feed, events.PulseRead(self.world.folder.pulse, began))

    def _check(self, worker: str) -> None:
        found = [it.unsettled[worker] for it in self.machine.neighbours if worker in it.unsettled]
        if not any(it.alive or it.is_answered_for for it in found):
            self._hand_in(worker, lambda is_done: self.feed(Gone(worker, "died")) if is_done else None)

    def _hand_in(self, dead: str | None, then: Callable[[bool], None]) -> None:
        """What that worker has left, or all that have ended."""
        machine = self.machine
        found = {name: will for name, will in machine.wills.items() if dead in (None, name)}
        unsettled = [it for each in machine.neighbours for it in each.unsettled.values()]
        ended = [it for it in unsettled if dead in (None, it.name) and not (it.alive or it.is_answered_for)]
        messages = [it for will in found.values() for it in will]
        messages += [it for worker in ended for it in worker.last_checkpoints(with_inotify=False)]

        def on_sent(is_done: bool) -> None:
            for name in [*found, *(it.name for it in ended)] if is_done else ():
                machine.wills.pop(name, None)
                for each in machine.neighbours:
                    each.unsettled.pop(name, None)
            then(is_done)

        wills.hand_in(self, self.world.folder, messages, on_sent)
