"""Throughput and queue length over time. Commits write it, so an idle distributor does nothing for it."""

from bisect import bisect_right
from collections import deque
from collections.abc import Mapping
from operator import itemgetter

from actorsched.nodes.protocol.messages.live_views import History, Moment
from actorsched.nodes.protocol.specs import State

# Each has a tick's seconds and how many ticks are kept: an hour of the first, and a day of the second.
RESOLUTIONS = (2, 1800), (60, 1440)
MOST_MOMENTS = 300

_PENDING = State.WAITING, State.HELD, State.QUEUED, State.SENT

_Reading = tuple[int, int, int, int]  # Pending and running; and succeeded and failed so far.


class Recorder:
    """`now` is on a steady clock."""

    def __init__(self, totals: Mapping[State, int], now: float) -> None:
        self._began = now
        self._commits = self._succeeded = self._failed = 0
        # The reading at the end of each tick in which something happened, and one from before them all.
        self._records = {tick: deque[tuple[int, _Reading]](maxlen=kept + 2) for tick, kept in RESOLUTIONS}
        for record in self._records.values():
            record.append((-1, self._reading(totals)))

    def note(self, totals: Mapping[State, int], now: float, growth: Mapping[State, int]) -> None:
        self._commits += 1
        self._succeeded += growth.get(State.SUCCEEDED, 0)
        self._failed += growth.get(State.FAILED, 0)
        reading = self._reading(totals)
        for seconds, record in self._records.items():
            if record[-1][0] == (tick := int((now - self._began) // seconds)):
                record.pop()
            record.append((tick, reading))

    def read(self, window: float, now: float, wall_time: float) -> History:
        seconds = next(tick for tick, kept in RESOLUTIONS if window <= tick * kept)
        record, ticks = list(self._records[seconds]), int(-(-window // (seconds * MOST_MOMENTS)))
        step, age = seconds * ticks, now - self._began

        def at_end_of(number: int) -> _Reading:
            return record[max(0, bisect_right(record, (number + 1) * ticks - 1, key=itemgetter(0)) - 1)][1]

        numbers = range(int(max(0, age - window) // step), int(age // step) + 1)
        moments, before = [], at_end_of(numbers[0] - 1)
        for number in numbers:
            pending, running, succeeded, failed = reading = at_end_of(number)
            at = wall_time - max(0, age - (number + 1) * step)
            moments.append(Moment(at, pending, running, succeeded - before[2], failed - before[3]))
            before = reading
        return History(moments, step, self._succeeded, self._failed, self._commits)

    def _reading(self, totals: Mapping[State, int]) -> _Reading:
        pending = sum([totals.get(state, 0) for state in _PENDING])
        return pending, totals.get(State.RUNNING, 0), self._succeeded, self._failed
