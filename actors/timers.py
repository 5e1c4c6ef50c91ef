"""Timers that fire in deadline order and never early, which uvloop's millisecond clock cannot promise."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import math
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

from actorsched.actors.pid import Pid


class Timer:
    __slots__ = ("_timers", "deadline", "message", "to")

    def __init__(self, timers: Timers, deadline: float, to: Pid | str, message: object) -> None:
        self._timers = timers
        self.deadline = deadline
        self.to: Pid | str | None = to
        self.message = message

    def cancel(self) -> float | None:
        """Returns the seconds that were left, or None if it had fired or been cancelled."""
        if self.to is None:
            return None
        if isinstance(self.to, Pid):
            self.to.timers.pop(self, None)
        self.to = self.message = None
        self._timers.pending -= 1
        return max(0.0, self.deadline - monotonic())


class _Entry(NamedTuple):
    deadline: float
    serial: int  # Timers with equal deadlines fire in the order set.
    timer: Timer


class Timers:
    def __init__(self, loop: asyncio.AbstractEventLoop, cast: Callable[[Pid | str, object], None]) -> None:
        self.pending = 0
        self._loop = loop
        self._cast = cast
        self._heap: list[_Entry] = []
        self._serials = itertools.count()
        self._alarm: asyncio.Handle | None = None
        self._alarm_at = math.inf

    def start(self, delay: float, to: Pid | str, message: object) -> Timer:
        if len(self._heap) > 2 * self.pending + 64:
            self._heap = [entry for entry in self._heap if entry.timer.to is not None]
            heapq.heapify(self._heap)
        timer = Timer(self, monotonic() + delay, to, message)
        self.pending += 1
        if delay < math.inf:
            heapq.heappush(self._heap, _Entry(timer.deadline, next(self._serials), timer))
        if isinstance(to, Pid):
            to.timers[timer] = None
            if not to.alive:
                timer.cancel()
        if timer.deadline < self._alarm_at:
            self._set_alarm(timer.deadline)
        return timer

    def _set_alarm(self, deadline: float) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm_at = deadline
        self._alarm = self._loop.call_later(max(0.001, deadline - monotonic()), self._fire)

    def _fire(self) -> None:
        self._alarm, self._alarm_at = None, math.inf
        now, heap = monotonic(), self._heap
        while heap and (heap[0].deadline <= now or heap[0].timer.to is None):
            timer = heapq.heappop(heap).timer
            if (to := timer.to) is not None:
                self._cast(to, timer.message)
                timer.cancel()
        if heap:
            self._set_alarm(heap[0].deadline)
