"""Which jobs are alike, and how much it takes to say that a node fails them and not chance."""

import math
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.jobs.jobs import LiveJob
from actorsched.nodes.scheduling.workers.worker_state import Booking

SHORTEST_STREAK = 4
BY_CHANCE = 1e-7  # A streak must be less likely than this, for jobs that are known to fail now and then.
KEPT_FOR = 600.0
WINDOW = 100  # The last so many jobs count in full, and older ones ever less.
_SCRIPTS = ".py", ".sh", ".R", ".jl", ".pl"


def kind_of(job: LiveJob) -> Hashable:
    """Like jobs are of one array, or run one program, script or function."""
    row = job.submission.row
    if ids.is_member(job.first):
        return row.number
    argv = row.spec.argv
    scripts = [word for word in argv[1:4] if word.endswith(_SCRIPTS)]
    scripts += [word.partition(" ")[0] for flag, word in pairwise(argv[:4]) if flag in ("-c", "-m")]
    return argv[0] if argv else row.spec.name, *scripts[:1]


def time_to_outlive(run_time: float | None) -> float:
    """A job counts as passed once it has run for so much longer than a failure. Nodes differ in speed."""
    return 10.0 + 2 * (run_time or 0.0)


def has_run_for(booking: Booking, seconds: float, now: float) -> bool:
    return booking.job.state is State.RUNNING and now - booking.since >= seconds


def streak_needed(failure_rate: float) -> float:
    return max(SHORTEST_STREAK, math.log(BY_CHANCE) / math.log(max(failure_rate, 1e-9)))


def chance_of_split(failed_here: int, failed_elsewhere: int, passed_elsewhere: int) -> float:
    """The chance that all the jobs drawn for one node fail, if nodes do not matter (Fisher's test)."""
    failed = failed_here + failed_elsewhere
    return math.comb(failed, failed_here) / math.comb(failed + passed_elsewhere, failed_here)


@dataclass(slots=True)
class FailureRate:
    """How often one kind of job has failed since it first did. Only failures on sound nodes count."""

    passed: int = 0
    failed: int = 0
    recent: float = 0.0
    recently_failed: float = 0.0
    at: float = 0.0

    @property
    def streak_needed(self) -> float:
        return streak_needed(self.recently_failed / (self.recent + 3))

    def count(self, failed: bool) -> None:
        self.passed, self.failed = self.passed + (not failed), self.failed + failed
        kept = 1.0 if self.recent < WINDOW else 1 - 1 / WINDOW
        self.recent, self.recently_failed = kept * self.recent + 1, kept * self.recently_failed + failed


class FailureRates:
    def __init__(self) -> None:
        self.by_kind: OrderedDict[Hashable, FailureRate] = OrderedDict()  # The stalest comes first.

    def of(self, kind: Hashable, now: float) -> FailureRate:
        rate = self.by_kind.get(kind) or self.by_kind.setdefault(kind, FailureRate())
        self.by_kind.move_to_end(kind)
        rate.at = now
        return rate

    def forget_stale(self, now: float) -> None:
        while self.by_kind and next(iter(self.by_kind.values())).at < now - KEPT_FOR:
            self.by_kind.popitem(last=False)
