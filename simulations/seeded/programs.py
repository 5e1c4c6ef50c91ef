"""The processes of one attempt, and the job actor that watches them."""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING

from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.messages import health
from actorsched.nodes.protocol.messages.health import Fault
from actorsched.nodes.protocol.messages.payloads import Piece, ReadStream
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.protocol.messages.work import STDOUT, Ended, Output
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core.events import Launch, NotLaunched, OverMemory, ProcessStarted, Stop, Wrote
from actorsched.nodes.worker.core.running import REPORT_START_AFTER, SIGKILL
from actorsched.nodes.worker.jobs.checkpoint_sender import Finish
from simulations.seeded.progress import Progress

if TYPE_CHECKING:
    from simulations.seeded.worker import Worker


class Cause(Enum):
    ITSELF = auto()
    OUTSIDE = auto()  # A signal, or a timer of its own that ran out while it was frozen.
    BLACK_HOLE = auto()


class Sickness(Enum):
    PROLOG = auto()  # Its health check sees this one too.
    GPU = auto()  # Jobs on its first GPU fail, and so does the probe after them.
    BLACK_HOLE = auto()  # Every job fails, and nothing says why.


class Program:
    """It works in stretches, and prints after each."""

    def __init__(self, worker: Worker, launch: Launch) -> None:
        start, self.environment = launch.start, launch.environment
        self.worker, self.start = worker, start
        self.job, self.attempt = start.job, start.attempt
        self._world, self._loop, self.machine = worker.world, worker.loop, worker.machine
        self.plan = self._world.scenario.plans[start.spec.name]
        self.launched = self.frozen = False
        self.status: int | None = None
        self.cause: Cause | None = None
        self.printed = b""
        self.progress: Progress | None = None
        self._is_saving = False
        self.outgrew = False
        self._doom: Cause | None = None
        self._fault: Fault | None = None
        self.stop: Stop | None = None
        self.past_a_limit = False  # So its worker said, though something else may have ended it first.
        self.worked = 0.0  # It has run for so long, up to the latest freeze.
        self._since = 0.0
        self._stretches = self.plan.prints + 1
        self._left = self._stretch = self.plan.seconds * self._loop.between(0.5, 2) / self._stretches
        self._due = 0.0
        self._timer = 0
        self._sent, self._sending, self._reported = 0, False, False

    @property
    def running(self) -> bool:
        return self.launched and self.status is None and not self.frozen

    # What the kernel does

    def freeze(self) -> None:
        if self.running:
            self.note("is frozen")
            self.worked += self._loop.now - self._since
            self.frozen, self._left = True, self._left if self._is_saving else self._due - self._loop.now
            self._timer += 1

    def thaw(self) -> None:
        if self.frozen and self.status is None:
            self.note("thaws")
            self.frozen, self._since = False, self._loop.now
            self._world.judge.on_running(self)
            if self.plan.fragile:
                self._loop.after(1e-3, self.exit, 1, Cause.OUTSIDE)
            self._work()

    def signal(self, number: int) -> None:
        if number == SIGKILL or (self.running and not self.plan.stubborn):
            self.exit(0 if self.plan.polite and number != SIGKILL else -number, Cause.OUTSIDE)

    def exit(self, status: int, cause: Cause) -> None:
        if self.launched and self.status is None and (self.running or status == -SIGKILL):
            if self.progress and status >= 0:
                self.progress.exit_by_itself()
            self.note(f"ends with status {status}{'' if cause is Cause.ITSELF else ', not by itself'}")
            self.worked += 0.0 if self.frozen else self._loop.now - self._since
            self.status, self.cause = status, cause
            self._timer += 1
            del self.machine.programs[self]
            self._world.judge.on_exit(self)
            self.worker.later(1e-4, self._report_end)

    def _work(self) -> None:
        if self.running and not self._is_saving:
            self._due = self._loop.now + self._left
            self._loop.at(self._due, self._end_stretch, self._timer)

    def _on_saved(self) -> None:
        self._is_saving = False
        self._work()

    def _end_stretch(self, timer: int) -> None:
        if timer != self._timer:
            return
        self._stretches -= 1
        if self._stretches:
            self.printed += f"line {self._loop.steps} ".encode().ljust(self.plan.print_size)
            self.worker.later(self._loop.between(1e-4, 0.02), self._send_output)
            if self.plan.greedy and (limit := self.start.options.memory) and self._loop.chance(0.3):
                self.outgrew = True
                self.worker.later(
                    0.01, self.worker.feed, OverMemory((self.job, self.attempt), 2 * limit, False)
                )
            self._left, self._is_saving = self._stretch, True
            self.progress.save(self._on_saved) if self.progress else self._on_saved()
        elif self._doom is not None:
            self.exit(1, self._doom)
        elif self.plan.deadly:
            self.note("kills its worker")
            self.worker.die()
        else:
            self.exit(int(self._loop.chance(self.plan.failure_rate)), Cause.ITSELF)

    # What the job actor does

    def launch(self) -> None:
        if self._reported:
            return
        folder = self._world.folder
        if self.start.checkpoint and not (folder.address and folder.address.alive):
            self.worker.later(0.2 * self._world.period, self.launch)
            return
        if not self.machine.gate_open:
            self._give_up()
            return
        sickness = self.machine.sickness
        if sickness is Sickness.PROLOG or (self.plan.poisonous and not self._world.calm):
            self._reported, fault = True, Fault(health.Cause.PROLOG, "its prolog failed")
            self.note("has its prolog fail")
            self._world.judge.on_fault(self)
            self.worker.on_job_exit(
                self,
                Ended(self.job, self.attempt, Outcome.EVICTED, reasons.node_fault(fault.reason), fault=fault),
            )
            return
        if self._world.machines.index(self.machine) in self.plan.mistake.lacking:
            self._reported = True
            self._world.judge.on_lack(self)
            reason = reasons.cannot_start("no such folder")
            ended = Ended(self.job, self.attempt, Outcome.FAILED, reason, 126, worker_lacks=True)
            self.worker.on_job_exit(self, ended)
            return
        found = self._fetch_checkpoint() if self.start.checkpoint else None
        if isinstance(found, Refused):
            self._reported = True
            self._world.judge.values.on_error(self.job, found.message)
            self._world.judge.on_lack(self)
            reason = reasons.cannot_start(found.message)
            self.worker.on_job_exit(self, Ended(self.job, self.attempt, Outcome.FAILED, reason, 126))
            return
        if found is not None or (self.plan.saves and self.plan.prints):
            self.progress = Progress(self, found)
        self.note(f"starts on {self.worker.name}")
        self.launched, self.launched_at, self._since = True, self._loop.now, self._loop.now
        self._began, self._wall_time = self.machine.host.clock(), self.machine.host.wall_clock()
        self.machine.programs[self] = None
        self._world.judge.on_launch(self)
        self._work()
        if sickness is Sickness.GPU and self.machine.gpus[:1] == list(self.start.gpus[:1]) != []:
            self._fault = Fault(health.Cause.PROBE, "the probe failed", self.start.gpus[:1])
            self._world.judge.on_fault(self)
            self._loop.after(1e-3, self.exit, 1, Cause.OUTSIDE)
        elif sickness is Sickness.BLACK_HOLE:
            self._fail_early(Cause.BLACK_HOLE)
        elif self._is_mistaken():
            self._fail_early(Cause.ITSELF)
        self.worker.later(REPORT_START_AFTER, self._report_start)

    def _report_start(self) -> None:
        if not self._reported:
            self.worker.feed(ProcessStarted((self.job, self.attempt), self._began, self._wall_time))

    def _fetch_checkpoint(self) -> bytes | Refused:
        folder, place = self._world.folder, (self.job, self.start.checkpoint)
        if folder.state_file is None:
            return folder.store.output_of(place, self.start.checkpoint_stream)
        data = b""
        while True:
            piece: Piece | Refused = folder.state_file.ask(
                ReadStream(*place, self.start.checkpoint_stream, len(data))
            )
            if isinstance(piece, Refused):
                return piece
            data += piece.data
            if piece.is_last:
                return data

    def _is_mistaken(self) -> bool:
        mistake = self.plan.mistake
        first_number = self._world.folder.store.keys[self.plan.name.encode()]
        place = (
            (self.job & ids.SINGLE) - 1 if ids.is_member(self.job) else (self.job >> ids.BITS) - first_number
        )
        return place in mistake.bad or not mistake.fails_before <= self._loop.now < mistake.fails_from

    def _fail_early(self, cause: Cause) -> None:
        self._doom, self._stretches, self._left = cause, 1, self.plan.fails_after * self._loop.between(0.5, 2)
        self._timer += 1
        self._work()

    def on_stop(self, stop: Stop) -> None:
        self.past_a_limit |= stop.outcome is Outcome.FAILED
        if not self.launched:
            self._give_up()
        elif self.status is None:
            self.note(f"is stopped: {stop.reason}")
            self.stop = self.stop or stop
            self.signal(stop.signal)
            self.worker.later(stop.grace, self.signal, SIGKILL)

    def on_resume(self) -> None:
        self._sending = False
        self._send_output()

    def _give_up(self) -> None:
        if not self._reported:
            self._reported = True
            self.note("is not launched")
            self.worker.on_job_exit(self, NotLaunched((self.job, self.attempt)))

    def _send_output(self) -> None:
        if not (self._sending or self._reported) and (data := self.printed[self._sent :]):
            chunk = Output(self.job, self.attempt, STDOUT, self._sent, data)
            self._sent, self._sending = len(self.printed), True
            self.worker.feed(Wrote([chunk], self))

    def _report_end(self) -> None:
        self._reported = True
        outcome, reason = (
            Outcome.FAILED if self.status else Outcome.SUCCEEDED,
            reasons.of_status(self.status or 0),
        )
        if self.stop is not None:
            outcome, reason = self.stop.outcome, self.stop.reason
        ended = Ended(
            self.job, self.attempt, outcome, reason, self.status, self._wall_time,
            run_time=self.machine.host.clock() - self._began,
            stdout_size=len(self.printed), stdout=self.printed[self._sent :],
            fault=self._fault if outcome is Outcome.FAILED else None,
        )  # fmt: skip
        if self.progress and outcome is not Outcome.SUCCEEDED:
            finish = Finish((self.job, self.attempt), exited_by_itself=(self.status or 0) >= 0)
            self.worker.checkpoints.call(finish, lambda _: self.worker.on_job_exit(self, ended))
        else:
            self.worker.on_job_exit(self, ended)

    def note(self, text: str) -> None:
        self._loop.note(self.machine.host.name, f"attempt {self.attempt} {text}", self.job)
