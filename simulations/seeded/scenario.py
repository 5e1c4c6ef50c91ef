"""What a seed picks before the run begins: the cluster and the workload."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from random import Random

from actorsched.nodes.protocol.messages.work import PULSES_PER_LEASE
from actorsched.nodes.protocol.specs import Members, Options, Spec, Submission

STORM = 40  # Pulse periods in which jobs are submitted and faults strike.
GIB = 1 << 30


class Saves(Enum):
    BY_RENAME = auto()
    IN_PLACE = auto()


@dataclass(frozen=True)
class Mistake:
    """Which of a submission's jobs fail by their user's doing."""

    bad: frozenset[int] = frozenset()  # By their place in it.
    fails_before: float = 0.0
    fails_from: float = math.inf
    lacking: frozenset[int] = frozenset()  # The machines that do not have its folder.


@dataclass(frozen=True)
class Plan:
    """A submission, and how its programs behave."""

    name: str
    at: float
    submission: Submission
    seconds: float
    failure_rate: float
    prints: int
    print_size: int
    stubborn: bool  # Ignores TERM.
    polite: bool  # Exits with 0 on TERM.
    fragile: bool  # Fails when it thaws.
    deadly: bool  # Kills its worker.
    greedy: bool  # Sometimes outgrows its memory limit.
    saves: Saves | None  # Its checkpoint, when it prints. It may delete that as it exits.
    checkpoint_size: int
    waits_until_stored: bool
    poisonous: bool  # Its prolog fails on any machine.
    after: int  # How many dependencies it is given, among the jobs that have an id by then.
    copies: int = 1  # Of a single job, which then make a bundle.
    mistake: Mistake = Mistake()
    fails_after: float = 1e-3  # For a mistake, or in a black hole.


class Scenario:
    def __init__(self, random: Random, workers: int | None) -> None:
        self._random = random
        self.lease = random.choice([2.0, 8.0, 8.0, 8.0, 80.0])
        self.period = self.lease / PULSES_PER_LEASE
        count = workers or random.choice([1, 2, 2, 3, 3, 4, 6])
        self.scale = max(1, count // 6)
        # The first machine is the largest and always comes back, so every job fits somewhere in the end.
        self.slots = sorted((random.choice([1, 1, 2, 3, 4, 8]) for _ in range(count)), reverse=True)
        self.memory = [8 * GIB, *(random.choice([2, 4, 8]) * GIB for _ in range(count - 1))]
        most_gpus = random.choice([0, 1, 2, 4])
        self.gpus = [most_gpus, *(random.randint(0, most_gpus) for _ in range(count - 1))]
        # Drains leave less running for the other faults to strike, so most seeds have none.
        self.sickly = random.random() < 0.35
        self.checks = random.random() < 0.3  # Whether workers have a health check.
        self.repairs = random.random() < 0.3  # And an --on-fault that reboots.
        self.retire_after = random.choice([None, None, 1, 5]) if self.sickly else None
        self._linked = random.choice([0.0, 0.3, 0.8])  # The share of submissions with dependencies.
        self.sharing = random.choice([0.0, 0.5, 1.0, 1.0])  # The share of machines that see the folder.
        self.heads = random.choice([1, 2])
        self.drift = random.choice([0.0, 0.004])
        self.shortest = random.random() < 0.2
        self.spool_room = random.choice([2, 1000, 1000])
        self.changes = random.choice([0, 0, 3, 10]) * self.scale
        self.faults = random.choice([2, 5, 10, 20, 40]) * self.scale
        self.joins_late = 0.2  # The share of machines.
        # The first two workers are on one machine, and both offer its GPUs.
        self.has_twins = workers is None and count > 1 and most_gpus > 0 and random.random() < 0.3
        self.black_hole: int | None = None
        plans = [self._plan(f"plan{index}") for index in range(random.randint(2, 8) * self.scale)]
        self.plans = {plan.name: plan for plan in plans}
        self.forgets, self.retries = (random.choice([0, 0, 3, 10]) * self.scale for _ in range(2))

    def _plan(self, name: str) -> Plan:
        random = self._random

        def rarely(probability: float) -> bool:
            return random.random() < probability

        # Brief jobs are sent ahead, and the longest earn their workers longer leases.
        seconds = random.choice([0.002, 0.03, 0.3, *(it * self.period for it in (1, 3, 10, 20))])
        count = random.choice([0, 3, 12, 30] if seconds < 0.1 else [0, 0, 2, 5])
        if rarely(0.01):
            seconds, count = 100 * self.period, 0
        step = random.choice([1, 1, 3])
        ranges = [(1, 1 + (count - 1) * step, step), *([(100, 101, 1)] if rarely(0.2) else [])]
        options = Options(
            slots=random.randint(1, self.slots[0]) if rarely(0.25) else 1,
            time=seconds * random.choice([1, 3]) + 0.05 if rarely(0.3) else None,
            priority=random.choice([0, 0, 0, -1, 1]),
            retries=random.choice([0, 0, 1, 2]),
            once=rarely(0.15),
            max_running=random.randint(1, 3) if count and rarely(0.2) else None,
            grace=random.choice([0.2, 3]) * self.period,
            memory=random.randint(1, 8) * GIB if rarely(0.25) else None,
            gpus=random.choice([0.3, 0.5, 1, 1, self.gpus[0]]) if self.gpus[0] and rarely(0.4) else 0,
        )
        members, spec = Members(tuple(ranges)) if count else None, Spec(name, (f"command of {name}",), "/")
        if members and rarely(0.5):
            rows = Members.of_rows((f"value {index} of {name}",) for index in range(1, ranges[-1][1] + 1))
            members, spec = Members(members.ranges, rows.pages), Spec(name, spec.argv, "/", columns=("x",))
        saves = random.choice([None, None, None, Saves.BY_RENAME, Saves.BY_RENAME, Saves.IN_PLACE])
        return Plan(
            name,
            at=random.random() ** 2 * STORM * self.period,
            submission=Submission(spec, options, members, hold=rarely(0.05)),
            seconds=seconds,
            failure_rate=random.choice([0, 0, 0, 0.3, 1]),
            prints=random.choice([1, 2, 5] if saves and count < 6 else [0, 0, 1, 3]),
            print_size=400_000
            if count < 6 and self.scale == 1 and rarely(0.05)
            else random.choice([9, 5000]),
            stubborn=rarely(0.2),
            polite=rarely(0.3),
            fragile=rarely(0.2),
            deadly=not count and seconds <= 3 * self.period and rarely(0.04),
            greedy=rarely(0.2),
            saves=saves,
            # The largest is read in several steps.
            checkpoint_size=1_200_000
            if count < 3 and self.scale == 1 and rarely(0.03)
            else random.choice([9, 5000]),
            waits_until_stored=rarely(0.4),
            poisonous=self.sickly and rarely(0.1),
            after=random.randint(1, 3) if rarely(self._linked) else 0,
            copies=1 if members else random.choice([1, 1, 1, 2, 5]),
        )


class Damage(Scenario):
    """The state file is a real one in which bytes change, and users read what is in it."""

    def __init__(self, random: Random, workers: int | None) -> None:
        super().__init__(random, workers)
        self.changed_bytes = random.choice([0, 3, 10])
        self.forgets, self.retries = random.choice([0, 3, 20]), random.choice([0, 3, 20])
