"""The cluster at a glance, for `status` and `top`."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen, joined
from actorsched.cli.views import allocator_status, failure_causes, forecast, worker_rows
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.allocations import AllocatorInfo
from actorsched.nodes.protocol.messages.cluster import (
    Disk,
    ListUnfinished,
    ListWorkers,
    Unfinished,
    WorkerInfo,
    Workers,
)
from actorsched.nodes.protocol.messages.live_views import Failures, SubmissionInfo
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.specs import NOT_STARTED, State

MOST_FORECASTS = 5
NEARBY = 1000  # Submissions before and after those that run, whose pace is taken for theirs.
INDENT = 9  # Of the headlines.
DISK_TROUBLE = {
    "nearly full": "nearly full, so long output is cut; `actorsched forget` frees space",
    "full": "full, so no job starts and submits are refused; `actorsched forget` frees space",
}


class Summary(NamedTuple):
    at: float
    counts: dict[State, int]
    workers: list[WorkerInfo]
    unfinished: list[SubmissionInfo]  # Some: first those that run.
    time_left: dict[int | None, float | None]  # By submission; under None, of all jobs.
    failures: Failures
    is_cut: bool = False  # There may be other unfinished submissions.
    allocators: Sequence[AllocatorInfo] = ()
    disk: Disk = "ok"

    @classmethod
    def take(cls, remote: Remote, submissions: int, failures: int) -> "Summary":
        counts, fleet = remote.count(Selection()), remote.ask(ListWorkers(), Workers)
        workers = worker_rows.by_urgency(fleet.workers)
        numbers = remote.ask(ListUnfinished(submissions), Unfinished).numbers
        found = [it for run in ids.merge([*map(ids.whole, numbers)]) for it in remote.submissions(run)]
        found.sort(key=lambda it: (State.RUNNING not in it.counts, it.number))
        unfinished = [it for it in found if display.unfinished(it.counts)]
        arrays = [it for it in unfinished if it.is_array]
        left: dict[int | None, float | None] = {}
        with suppress(BadInput):  # It has just been forgotten.
            for it in [it for it in arrays if it.counts.get(State.SUCCEEDED)][:MOST_FORECASTS]:
                left[it.number] = forecast.time_left(remote, Selection((ids.whole(it.number),)), it.counts)
        if not arrays and len({it.name for it in unfinished}) == 1:  # As a program's loop submits them.
            first, last = max(0, min(numbers) - NEARBY), min(ids.LAST_NUMBER, max(numbers) + NEARBY)
            nearby = Selection(((ids.whole(first)[0], ids.whole(last)[1]),), name=unfinished[0].name)
            left[None] = forecast.time_left(remote, nearby, counts)
        failed = failure_causes.of(remote, Selection(), counts, failures)
        is_cut, allocators = len(numbers) == submissions, remote.allocators()
        return cls(time.time(), counts, workers, unfinished, left, failed, is_cut, allocators, fleet.disk)

    def headlines(self, screen: Screen) -> list[tuple[str, str | None]]:
        jobs = joined(
            "; ", [display.counts(self.counts, screen), forecast.in_words(self.time_left.get(None))]
        )
        none = "none" if self.allocators else "none; start one with `actorsched worker`"
        workers = worker_rows.totals(self.workers, screen) if self.workers else none
        return [
            ("jobs", jobs),
            ("workers", workers),
            ("alloc", allocator_status.headline(screen, self.allocators)),
            ("disk", DISK_TROUBLE.get(self.disk)),
        ]

    def left_out(self) -> str | None:
        """The unfinished jobs of the other submissions."""
        rest = Counter({state: self.counts[state] for state in (*NOT_STARTED, State.RUNNING)})
        for it in self.unfinished:
            rest.subtract(it.counts)
        return f"and {display.counts(+rest)}" if +rest and self.is_cut else None
