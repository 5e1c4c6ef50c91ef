"""When an allocation is given up, and for how long each of its situations has lasted."""

import math
from enum import Enum, auto

from actorsched.nodes.protocol.messages.allocations import Allocation, Phase, Plan, is_cut_short
from actorsched.nodes.scheduling.scaling.messages import Advice

# A situation must last this many seconds, so that a place in Slurm's queue survives a lull.
SURPLUS_FOR, UNJOINED_FOR, DESERTED_FOR, SPENT_FOR = 3.0, 900.0, 60.0, 1.0

# These reasons are no failure.
WISHED = SURPLUS, REMOVED, IDLE, SPENT = (
    "no job needs it",
    "its allocator was removed",
    "its workers are idle",
    "the waiting jobs need a fresh one",
)


class Situation(Enum):
    SURPLUS = auto()  # It is pending, and no job needs it.
    UNJOINED = auto()  # It runs, and no worker of it has joined.
    JOINED = auto()
    READY = auto()  # A worker of it has passed its first checks.
    DESERTED = auto()  # All its workers are gone.
    SPENT = auto()  # Its workers are free, but the waiting jobs cannot use them.
    IDLE = auto()
    STOPPING = auto()  # It was given up, and may be cancelled.


class AllocationTimers:
    def __init__(self, plan: Plan) -> None:
        self._idle_timeout = plan.idle_timeout
        self._since: dict[str, dict[Situation, float]] = {}  # The outer keys are launches.

    def reason_to_give_up(
        self, allocation: Allocation, advice: Advice, is_removed: bool, now: float
    ) -> str | None:
        def lasts(situation: Situation, holds: bool, seconds: float) -> bool:
            return self.note(allocation, situation, holds, now) >= seconds

        workers = advice.workers.get(allocation.launch)
        if is_removed:
            return REMOVED
        is_surplus = allocation.launch in advice.surplus and allocation.state is Phase.PENDING
        if lasts(Situation.SURPLUS, is_surplus, SURPLUS_FOR):
            return SURPLUS
        if lasts(
            Situation.UNJOINED, allocation.state is Phase.RUNNING and not allocation.workers, UNJOINED_FOR
        ):
            return f"no worker joined within {UNJOINED_FOR / 60:g} minutes"
        if lasts(
            Situation.DESERTED, bool(allocation.workers) and not (workers and workers.is_there), DESERTED_FOR
        ):
            return "its workers are gone"
        if workers is None:
            return None
        is_unused = workers.is_free and not workers.is_busy
        # Any other that has never worked shows that a fresh one would not help.
        is_outgrown = is_cut_short(allocation.launch) and advice.longest_left >= (allocation.time or 0)
        is_spent = is_unused and advice.is_short and (workers.has_worked or is_outgrown)
        if lasts(Situation.SPENT, is_spent, SPENT_FOR):
            return SPENT  # Its time left may be too short for them.
        timeout = self._idle_timeout or math.inf
        return (
            IDLE
            if lasts(Situation.IDLE, is_unused, timeout) and workers.idle_for >= timeout
            else workers.drained
        )

    def note(self, allocation: Allocation, situation: Situation, holds: bool, now: float) -> float:
        """Records whether the situation holds now, and returns its age."""
        situations = self._since.setdefault(allocation.launch, {})
        if holds:
            situations.setdefault(situation, now)
        else:
            situations.pop(situation, None)
        return self.age(allocation, situation, now)

    def age(self, allocation: Allocation, situation: Situation, now: float) -> float:
        """The age is negative if the situation does not hold."""
        return now - self._since.get(allocation.launch, {}).get(situation, math.inf)

    def forget(self, allocation: Allocation) -> None:
        self._since.pop(allocation.launch, None)
