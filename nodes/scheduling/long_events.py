"""Events that take long: those that bear on very many jobs, and those that need an answer from the store.

Such work is a generator. It is run a slice at a time, and all later events wait until it is done, so it is as
atomic as any other event. Heartbeats do not come this way, and are answered between the slices.

An event that has waited is decided as of its arrival. By a later time it would take for silence what only
stands behind it in the queue: a worker's return, or a job's end.
"""

from collections import deque
from collections.abc import Callable, Generator
from typing import Any

from actorsched.nodes.scheduling.events import AskStore, Continue, SchedulerEvent
from actorsched.nodes.scheduling.journal import Journal

SLICE = 4000  # So many jobs are dealt with before heartbeats get their turn.
PIECE = 500  # One step deals with so many submissions, or intervals.
# An event counts as so many jobs. Most take less, but a report or a submit can hold thousands.
EVENT_COST = 50

# It yields how many jobs it has dealt with, or a `AskStore`, to which it is sent the answer.
Steps = Generator[int | AskStore, Any, None]


class EventQueue:
    def __init__(self, begin: Callable[[SchedulerEvent], Steps | None], journal: Journal) -> None:
        self.slice = SLICE
        self._begin, self._journal = begin, journal
        self._steps: Steps | None = None
        self._events: deque[tuple[SchedulerEvent, float]] = deque()

    @property
    def is_idle(self) -> bool:
        return self._steps is None and not self._events

    def add(self, event: SchedulerEvent) -> None:
        is_idle = self.is_idle
        self._events.append((event, self._journal.latest))
        if is_idle:
            self.go_on()

    def go_on(self, answer: object = None) -> None:
        left = self.slice
        while self._steps is not None or self._events:
            if left <= 0:
                self._journal.ready.append(Continue())
                return
            if self._steps is None:
                event, self._journal.now = self._events.popleft()
                self._steps, left = self._begin(event), left - EVENT_COST
                continue
            try:
                step, answer = self._steps.send(answer), None
            except StopIteration:
                self._steps = answer = None
                continue
            if isinstance(step, AskStore):
                self._journal.ready.append(step)
                return
            left -= step
