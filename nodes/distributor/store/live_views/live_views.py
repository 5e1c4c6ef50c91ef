"""What the store tells of its writes, and which read goes where."""

import sqlite3
import time
from collections import Counter

from actorsched.nodes.distributor.store.live_views import failures, overview, timeline
from actorsched.nodes.distributor.store.live_views.array_counts import ArrayCounts
from actorsched.nodes.distributor.store.live_views.history import Recorder
from actorsched.nodes.distributor.store.live_views.reading import Paused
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
                return question.resume()
            case ReadOverview():
                return Paused(overview.read(self._database, question, self._arrays, self._totals)).resume()
            case ReadFailures():
                return Paused(failures.read(self._database, question, self._causes)).resume()
            case ReadHistory(seconds):
                return self._history.read(seconds, clock(), time.time())
            case ReadTimeline():
                return timeline.read(self._database, question, self._bursts, time.time())
