"""An allocator's failures, and how long each makes it wait."""

from dataclasses import dataclass
from enum import IntEnum

from actorsched.actors.backoff import backoff
from actorsched.nodes.protocol.messages.allocations import Allocation

FIRST_WAIT, LONGEST_WAIT = 2.0, 600.0


class Stage(IntEnum):
    """How far an allocation gets. One that passes a stage shows that failures up to there are over."""

    SUBMIT = 1
    JOIN = 2
    WORK = 3


@dataclass(frozen=True)
class Backoff:
    stage: Stage
    words: str
    at: float
    failures: int

    @property
    def wait(self) -> float:
        return backoff(self.failures, FIRST_WAIT, LONGEST_WAIT)

    @property
    def until(self) -> float:
        return self.at + self.wait


class Backoffs:
    def __init__(self) -> None:
        self.by_host: dict[str, Backoff] = {}

    def add(self, allocation: Allocation, stage: Stage, words: str, now: float) -> Backoff:
        """Allocations that were asked for together and fail alike are one failure."""
        failures = 1
        if last := self.by_host.get(allocation.host):
            stage = max(stage, last.stage)
            failures = last.failures if allocation.submitted < last.at else last.failures + 1
        self.by_host[allocation.host] = new = Backoff(stage, words, now, failures)
        return new

    def passed(self, allocation: Allocation, stage: Stage) -> None:
        if allocation.host in self.by_host and self.by_host[allocation.host].stage <= stage:
            del self.by_host[allocation.host]

    def allowance(self, host: str, live: list[Allocation], most: int, now: float) -> int:
        """Returns how many new allocations may be asked for there."""
        if (last := self.by_host.get(host)) is None:
            return most
        if now < last.until:
            return 0
        if not host and last.stage > Stage.SUBMIT:  # One at a time is tried, until one does some work.
            newer = (allocation for allocation in live if allocation.submitted >= last.at)
            return int(all(allocation.has_worked or allocation.given_up for allocation in newer))
        return most
