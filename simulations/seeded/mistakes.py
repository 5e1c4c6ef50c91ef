"""Seeds for the rule on sick nodes: users' mistakes on sound nodes, and a black hole beside a sound node."""

from dataclasses import replace
from random import Random

from actorsched.nodes.protocol.specs import Members, Options, Spec, Submission
from simulations.seeded.scenario import Mistake, Plan, Scenario

LONGEST_ARRAY = 240.0  # Seconds on the whole cluster, so that a seed stays quick.


class Sweeps(Scenario):
    """Ordinary sweeps, as arrays and as single jobs, on 2 to 6 machines."""

    def __init__(self, random: Random, workers: int | None) -> None:
        super().__init__(random, workers or random.choice([2, 2, 2, 3, 4, 6]))
        self.lease, self.period, self.spool_room = 8.0, 1.0, 1000
        self.sickly, self.retire_after, self.changes = False, None, 0
        self.forgets = self.retries = 0
        self.has_twins, self.gpus = False, [0] * len(self.slots)
        if random.random() < 0.25:  # Then one GPU is compared with the others of its machine, too.
            self.gpus = list(self.slots)
        self.plans = {it.name: it for it in (self._sweep(f"plan{at}") for at in range(random.randint(1, 3)))}

    def _sweep(self, name: str) -> Plan:
        random = self._random
        seconds = random.choice([0.005, 0.3, 3.0, 20.0, 90.0])
        count = min(
            random.choice([6, 12, 20, 40, 100]), max(6, int(LONGEST_ARRAY * sum(self.slots) / seconds))
        )
        is_array = random.random() < 0.8
        options = Options(retries=random.choice([0, 0, 0, 1]), gpus=min(1, self.gpus[0]))
        members = Members(((1, count, 1),)) if is_array else None
        return replace(
            self._plan(name),
            submission=Submission(Spec(name, (name,), "/"), options, members),
            copies=1 if is_array else count,
            seconds=seconds,
            fails_after=min(seconds, random.choice([0.002, 0.1, 2.0, seconds])),
            failure_rate=0.0, prints=0, deadly=False, fragile=False, poisonous=False, after=0,
        )  # fmt: skip


class Mistakes(Sweeps):
    """No node is sick. A third of the seeds have crashes and partitions too."""

    def __init__(self, random: Random, workers: int | None) -> None:
        super().__init__(random, workers)
        self.faults = random.choice([0, 0, 2])
        self.plans = {name: replace(plan, mistake=self._mistake(plan)) for name, plan in self.plans.items()}

    def _mistake(self, plan: Plan) -> Mistake:
        random, members = self._random, plan.submission.members
        count = members.count if members else plan.copies
        first, last = sorted(random.randint(0, count) for _ in range(2))
        stride, values = random.choice([1, 1, 2, 4]), random.choice([2, 3, 4])
        rate = random.choice([0.05, 0.2, 0.5, 0.8])
        moment = plan.at + random.random() * (1 + plan.seconds * count / sum(self.slots))
        kinds = [
            Mistake(bad=frozenset(it for it in range(count) if random.random() < rate)),
            Mistake(bad=frozenset(range(first, first + 4))),
            Mistake(bad=frozenset(range(first, last))),
            Mistake(bad=frozenset(it for it in range(count) if it // stride % values == 0)),  # In a grid.
            Mistake(bad=frozenset(range(count))),
            Mistake(fails_before=moment),  # Its input comes late.
            Mistake(fails_from=moment),  # Its script is edited.
            Mistake(lacking=frozenset(random.sample(range(len(self.slots)), random.choice([1, 1, 2])))),
        ]
        return random.choice(kinds)


class BlackHole(Sweeps):
    """One sweep of sound jobs, and one machine that fails them all."""

    def __init__(self, random: Random, workers: int | None) -> None:
        super().__init__(random, workers)
        self.faults, self.joins_late, self.black_hole = 0, 0.0, random.randrange(len(self.slots))
        self.repairs = False  # Half of its reboots would cure it.
        plan = self.plans["plan0"]
        self.plans = {plan.name: replace(plan, at=5.0, fails_after=min(plan.fails_after, 2.0))}
