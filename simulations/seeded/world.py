"""One seed's run: a storm of jobs and faults, and then a calm in which every job must finish."""

import os
import tempfile
import traceback
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.protocol.messages.work import LONGEST_LEASE
from actorsched.nodes.scheduling.events import RetryPage, SaveRetry
from actorsched.nodes.scheduling.records import Changes
from actorsched.nodes.scheduling.workers.membership import WAIT_FOR_LOST
from simulations.seeded.distributor import Distributor
from simulations.seeded.durability import DurabilityChecks
from simulations.seeded.faults import FAULTS, Fault, damage_state_file, fall_sick
from simulations.seeded.folder import Folder, unbundled
from simulations.seeded.judge import Judge
from simulations.seeded.loop import Broken, Host, Loop, Note
from simulations.seeded.machine import Machine
from simulations.seeded.programs import Sickness
from simulations.seeded.scenario import STORM, Damage, Scenario
from simulations.seeded.state_file import InMemory, OnDisk
from simulations.seeded.users import Users

PATIENCE = 80  # Pulse periods without progress: the last faults wear off, and leases run out.
LONGEST_CALM = 20_000  # Pulse periods, with progress or without.
IN_MEMORY = "/dev/shm"


@dataclass(frozen=True)
class Result:
    seed: int
    tally: Counter[str]
    trace: list[Note]
    broken: Broken | None

    def story(self, whole: bool = False) -> list[str]:
        """What happened to the job at fault, and to the machines around it."""
        job = self.broken.job if self.broken else None
        return [
            f"{it.at:10.4f}  {it.who:<12} {'' if it.job is None else f'job {ids.show(it.job)} '}{it.text}"
            for it in self.trace
            if whole or it.job in (None, job)
        ]


class World:
    def __init__(
        self, seed: int, workers: int | None = None, kind: type[Scenario] = Scenario, check_every: int = 1
    ) -> None:
        random = Random(seed)
        self.seed = seed
        self.scenario = scenario = kind(random, workers)
        self.period = scenario.period
        # The scheduler's own check reads the whole cluster, so a large one is checked less often.
        self.check_every = check_every * scenario.scale**2
        self.loop = loop = Loop(random)
        self.cleanups = ExitStack()
        self._scratch: str | None = None
        self.folder = Folder(OnDisk(self) if isinstance(scenario, Damage) else InMemory(self))
        self.judge = Judge(self)
        self.durability = DurabilityChecks(self.folder)
        self.calm = False
        self.vanished = False  # A machine is gone for good, and the distributor may wait long for it.
        self._progress_at = 0.0
        self._released = False
        self._faults = 0

        self.distributors: dict[Host, Distributor] = {}
        for index in range(scenario.heads):
            loop.after(index * self.period, Distributor(self, self._host(f"head{index}")).stand_by)
        self.machines = [
            Machine(
                self,
                self._host(f"m{index}"),
                slots,
                scenario.memory[index],
                scenario.gpus[index],
                loop.chance(scenario.sharing),
            )
            for index, slots in enumerate(scenario.slots)
        ]
        if scenario.has_twins:
            self.machines[1].move_in_with(self.machines[0])
        for machine in self.machines:
            loop.after(
                self._during_storm() if loop.chance(scenario.joins_late) else random.random(), machine.start
            )
        if scenario.black_hole is not None:
            self.machines[scenario.black_hole].sickness = Sickness.BLACK_HOLE

        self.users = Users(self, self._host("desk"))
        for plan in scenario.plans.values():
            loop.after(plan.at, self.users.submit, plan)
        times = [plan.at for plan in scenario.plans.values()]
        for _ in range(scenario.changes):
            loop.after(self._near(random.choice(times)), self.users.change_something)
        if scenario.sickly:
            for _ in range(random.choice([0, 2, 8]) * scenario.scale):
                loop.after(self._near(random.choice(times)), self.users.steer)
            for _ in range(random.choice([1, 2, 4]) * scenario.scale):
                loop.after(random.choice([0, *times]), self._strike, fall_sick)
        mix = random.sample(FAULTS, random.choice([1, 2, 3, 5, len(FAULTS)]))
        for _ in range(scenario.faults):
            loop.after(self._near(random.choice(times)), self._strike, random.choice(mix))
        for act in [self.users.forget] * scenario.forgets + [self.users.retry] * scenario.retries:
            loop.after(self._near(random.choice(times)), act)
        if isinstance(scenario, Damage):
            for _ in range(scenario.changed_bytes):
                loop.after(self._during_storm(), self._strike, damage_state_file)
            for _ in range(10):
                loop.after(self._during_storm(), self.users.read_some)
        loop.after(STORM * self.period, self._begin_calm)

    def wall_clock(self) -> float:
        """The store's clock, which is that of the distributor that has it open."""
        return self.folder.address.host.wall_clock() if self.folder.address else 0.0

    def scratch(self) -> str:
        """A real folder that lasts as long as the run."""
        if self._scratch is None:
            parent = IN_MEMORY if "TMPDIR" not in os.environ and os.access(IN_MEMORY, os.W_OK) else None
            self._scratch = self.cleanups.enter_context(tempfile.TemporaryDirectory("", "seeded-", parent))
        return self._scratch

    def run(self) -> Result:
        broken = None
        try:
            with self.cleanups:
                self.loop.run()
        except Broken as error:
            broken = error
        except Exception:
            broken = Broken("nothing crashes", traceback.format_exc())
        tally = Counter(
            steps=self.loop.steps,
            faults=self._faults,
            jobs=sum(len(row.ids) for row in self.folder.store.jobs.values()),
            attempts=sum(map(len, self.judge.programs.values())),
        )
        tally.update(self.judge.verdicts())
        tally.update(self.judge.values.tally)
        tally.update(self.users.tally)
        return Result(self.seed, tally, self.loop.trace, broken)

    def commit(self, changes: Changes) -> None:
        self.folder.state_file.save(changes)
        changes = unbundled(changes)
        for row in changes.jobs:
            self._progress_at = self.loop.now
            worker, reason = (
                f" with {row.worker}" if row.worker else "",
                f": {row.reason}" if row.reason else "",
            )
            self.loop.note("disk", f"is {row.state}, attempt {row.attempt}{worker}{reason}", row.first)
        for event in changes.events:
            self.loop.note("disk", f"has the event: {event.text}")
        self.judge.before_commit(changes)
        self.folder.store.save(changes)
        self.judge.after_commit(changes)

    def ask_of_retry(self, request: RetryPage | SaveRetry) -> object:
        answer = self.folder.state_file.ask(request)
        if isinstance(request, SaveRetry) and not isinstance(answer, Refused):
            for row in request.jobs:
                self.loop.note("disk", f"is retried, and {row.state}", row.first)
            self.judge.on_retried(request.jobs)
            self.durability.on_retried(request.jobs)
            self.folder.store.revive(request.jobs)
        return answer

    def _host(self, name: str) -> Host:
        return Host(self.loop, name, self.scenario.drift)

    def _during_storm(self) -> float:
        return self.loop.random.random() * STORM * self.period

    def _near(self, submitted: float) -> float:
        """Brief jobs are over so soon that few events would meet them by chance."""
        return (
            submitted + self.loop.between(1e-3, self.period)
            if self.loop.chance(0.4)
            else self._during_storm()
        )

    def _strike(self, fault: Fault) -> None:
        if not self.calm:
            self._faults += 1
            fault(self)

    def _begin_calm(self) -> None:
        self.loop.note("world", "faults stop")
        self.calm, self._progress_at = True, self.loop.now
        for machine in self.machines if self.scenario.sickly else ():
            machine.sickness = None
        self._look()

    def _look(self) -> None:
        now, users, unfinished = self.loop.now, self.users, self.folder.store.unfinished
        if not users.asking and not self._released:
            self._released = True
            users.release_all()
        if not users.asking and unfinished and self.scenario.black_hole is None:
            users.resume_all()
        if not (users.asking or users.waiting or unfinished or self.judge.alive):
            self.judge.at_the_end()
            self.durability.at_the_end()
            if isinstance(self.scenario, Damage):
                for job in self.judge.programs:
                    users.read(job)
            else:
                users.read_some()
            self.loop.stopped = True
            return
        if any(program.running for program in self.judge.alive):
            self._progress_at = now
        patience = PATIENCE * self.period + self.vanished * (LONGEST_LEASE + WAIT_FOR_LOST)
        if now > self._progress_at + patience or now > LONGEST_CALM * self.period:
            for row in unfinished.values():
                raise Broken("every job finishes", f"is still {row.state}", row.first)
            for program in self.judge.alive:
                raise Broken("no stray processes", f"still has attempt {program.attempt}", program.job)
            raise Broken("every job finishes", "a user was never answered")
        self.loop.after(2 * self.period, self._look)
