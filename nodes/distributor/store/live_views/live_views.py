"""What the store tells of its writes, and which read goes where."""

import sqlite3
import time
from collections import Counter
from weakref import WeakKeyDictionary

from actorsched.nodes.distributor.store.live_views import failures, overview, timeline
from actorsched.nodes.distributor.store.live_views.array_counts import ArrayCounts
from actorsched.nodes.distributor.store.live_views.history import Recorder
from actorsched.nodes.distributor.store.live_views.reading import Paused, Sliced
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.messages.live_views import (
    LiveViewRead,
    ReadFailures,
    ReadHistory,
    ReadOverview,
    ReadTimeline,
)
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.records import Changes

Question = LiveViewRead | Paused


class LiveViews:
    def __init__(self, database: sqlite3.Connection, totals: Counter[State]) -> None:
        """The store keeps `totals` up to date."""
        self._database, self._totals = database, totals
        self._arrays, self._history = ArrayCounts(database), Recorder(totals, clock())
        self._bursts = timeline.Bursts()
        self._causes: failures.Causes = {}
        # The keys are weak, so a read ends when its client has hung up.
        self._paused: WeakKeyDictionary[Paused, Sliced[object]] = WeakKeyDictionary()

    def on_saved(self, changes: Changes) -> None:
        self._arrays.on_saved(changes.jobs)
        self._history.note(self._totals, clock(), changes.counts)
        if changes.attempts:
            self._bursts.note(changes.attempts, time.time())

    def on_rewritten(self, intervals: tuple[ids.Interval, ...]) -> None:
        """A `retry` or `forget` has changed rows in these intervals, outside the scheduler's commits."""
        for interval in intervals:
            self._arrays.on_rewritten(*interval)
        self._causes.clear()
        self._history.note(self._totals, clock(), {})

    def answer(self, question: Question) -> object:
        match question:
            case Paused():
                return self._run_slice(self._paused.pop(question))
            case ReadOverview():
                return self._run_slice(overview.read(self._database, question, self._arrays, self._totals))
            case ReadFailures():
                return self._run_slice(failures.read(self._database, question, self._causes))
            case ReadHistory(seconds):
                return self._history.read(seconds, clock(), time.time())
            case ReadTimeline():
                return timeline.read(self._database, question, self._bursts, time.time())

    def _run_slice(self, work: Sliced[object]) -> object:
        try:
            next(work)
        except StopIteration as done:
            return done.value
        self._paused[paused := Paused()] = work
        return paused
