"""Virtual time, and processes that can be stalled or killed between any two of their steps."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from heapq import heappop, heappush
from random import Random
from typing import Any, NamedTuple

from actorsched.nodes.protocol import ids

Step = Callable[..., object]

MOST_STEPS = 20_000_000


class Broken(Exception):
    """It ends the run."""

    def __init__(self, promise: str, detail: str, job: int | None = None) -> None:
        super().__init__(f"{promise}: {'' if job is None else f'job {ids.show(job)} '}{detail}")
        self.promise, self.job = promise, job


class Note(NamedTuple):
    at: float
    who: str
    text: str
    job: int | None


class Loop:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.now = 0.0
        self.steps = 0
        self.trace: list[Note] = []
        self.stopped = False
        self._due: list[tuple[float, int, Step, tuple[Any, ...]]] = []
        self._serial = 0

    def at(self, when: float, step: Step, *arguments: object) -> None:
        self._serial += 1
        heappush(self._due, (when, self._serial, step, arguments))

    def after(self, delay: float, step: Step, *arguments: object) -> None:
        self.at(self.now + delay, step, *arguments)

    def run(self) -> None:
        while not self.stopped:
            self.now, _, step, arguments = heappop(self._due)
            self.steps += 1
            if self.steps > MOST_STEPS:
                raise RuntimeError("the run goes round in circles")
            step(*arguments)

    def note(self, who: str, text: str, job: int | None = None) -> None:
        self.trace.append(Note(self.now, who, text, job))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def between(self, least: float, most: float) -> float:
        """Each order of magnitude is as likely as the next."""
        return float(least * (most / least) ** self.random.random())


class Host:
    """A machine's clocks, and its place on the network."""

    def __init__(self, loop: Loop, name: str, drift: float) -> None:
        self.loop, self.name = loop, name
        self.rate = 1 + loop.random.uniform(-drift, drift)
        self.boots = 0
        self.wall_offset = 1.8e9
        self.deaf_until = self.mute_until = self.slow_until = self.narrow_until = 0.0
        self.bandwidth = 1.0  # Bytes a second that it can send, while its link is narrow.
        self.troubled = False  # A fault has touched it, so it may lose jobs.
        self._zero = -loop.between(1, 1e6)

    def clock(self) -> float:
        return (self.loop.now - self._zero) * self.rate

    def wall_clock(self) -> float:
        return self.loop.now + self.wall_offset

    def until(self, reading: float) -> float:
        """The true time until the clock has passed that reading."""
        return max(0.0, reading - self.clock()) / self.rate + 1e-6

    def boot(self) -> None:
        self.boots += 1
        self._zero = self.loop.now


class Process:
    """Like an actor, it is flushed when no more events wait."""

    def __init__(self, host: Host, name: str) -> None:
        self.loop, self.host, self.name = host.loop, host, name
        self.alive, self.stalled = True, False
        self._mailbox: deque[tuple[Step, tuple[Any, ...]]] = deque()
        self._flush_due = False
        self._ambush: Callable[[], None] | None = None

    def later(self, delay: float, step: Step, *arguments: object) -> None:
        self.loop.at(self.loop.now + delay, self.run, step, arguments)

    def run(self, step: Step, arguments: tuple[Any, ...] = ()) -> None:
        if not self.alive:
            return
        if self.stalled:
            self._mailbox.append((step, arguments))
        else:
            step(*arguments)

    def note(self, text: str, job: int | None = None) -> None:
        self.loop.note(self.name, text, job)

    def stall(self, seconds: float) -> None:
        if self.alive and not self.stalled:
            self.note(f"stalls for {seconds:.2f} s")
            self.stalled = True
            self.loop.after(seconds, self._wake)

    def ambush(self, fault: Callable[[], None] | None) -> None:
        """Has the fault strike soon, after a decision and before all of it is carried out."""
        self._ambush = fault

    def carry_out(self, instructions: Sequence[Any]) -> None:
        for done, instruction in enumerate(instructions):
            if self._ambush is not None and self.loop.chance(0.3):
                fault, self._ambush = self._ambush, None
                fault()
            if not self.alive:
                return
            if self.stalled:
                self._mailbox.appendleft((self.carry_out, (instructions[done:],)))
                return
            self.obey(instruction)

    def flush_soon(self) -> None:
        if self._flush_due:
            return
        if self._mailbox or self.stalled or self.loop.chance(0.1):
            self._flush_due = True
            self.later(self.loop.between(1e-5, 2e-3), self._flush_when_idle)
        elif self.alive:
            self.flush()

    def obey(self, instruction: Any) -> None:
        raise NotImplementedError

    def flush(self) -> None:
        raise NotImplementedError

    def _flush_when_idle(self) -> None:
        self._flush_due = False
        self.flush_soon()

    def _wake(self) -> None:
        self.stalled = False
        if self.alive:
            self.note("wakes")
        while self._mailbox and self.alive and not self.stalled:
            step, arguments = self._mailbox.popleft()
            step(*arguments)
