"""The cluster at a glance, for `status` and `top`."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen, joined
from actorsched.cli.views import failure_causes, forecast, worker_rows
from actorsched.client.explaining.allocator_outlook import failing
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.allocations import AllocatorInfo, Phase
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
NEARBY = 1000  # The pace of this many submissions before and after those that run is taken for theirs.
INDENT = 9  # The headlines are indented by this much.
DISK_TROUBLE = {
    "nearly full": "nearly full, so long output is cut; `actorsched forget` frees space",
    "full": "full, so no job starts and submits are refused; `actorsched forget` frees space",
}


class Summary(NamedTuple):
    at: float
    counts: dict[State, int]
    workers: list[WorkerInfo]
    unfinished: list[SubmissionInfo]  # These are only some, with those that run first.
    time_left: dict[int | None, float | None]  # The key is a submission, or None for all jobs.
    failures: Failures
    is_cut: bool = False  # There may be other unfinished submissions.
    allocators: Sequence[AllocatorInfo] = ()
    disk: Disk = "ok"

    @classmethod
    def take(cls, remote: Remote, submissions: int, failures: int) -> "Summary":
        counts, fleet = remote.count(Selection()), remote.ask(ListWorkers(), Workers)
        workers = worker_rows.by_urgency(fleet.workers)
        numbers = remote.ask(ListUnfinished(submissions), Unfinished).numbers
        found = [
            submission
            for run in ids.merge([*map(ids.whole, numbers)])
            for submission in remote.submissions(run)
        ]
        found.sort(key=lambda submission: (State.RUNNING not in submission.counts, submission.number))
        unfinished = [submission for submission in found if display.unfinished(submission.counts)]
        arrays = [submission for submission in unfinished if submission.is_array]
        left: dict[int | None, float | None] = {}
        with suppress(BadInput):  # It has just been forgotten.
            for array in [array for array in arrays if array.counts.get(State.SUCCEEDED)][:MOST_FORECASTS]:
                left[array.number] = forecast.time_left(
                    remote, Selection((ids.whole(array.number),)), array.counts
                )
        # A program's loop submits jobs like these.
        if not arrays and len({submission.name for submission in unfinished}) == 1:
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
            ("alloc", _allocations_headline(screen, self.allocators)),
            ("disk", DISK_TROUBLE.get(self.disk)),
        ]

    def left_out(self) -> str | None:
        """It gives the unfinished jobs of the other submissions."""
        rest = Counter({state: self.counts[state] for state in (*NOT_STARTED, State.RUNNING)})
        for submission in self.unfinished:
            rest.subtract(submission.counts)
        return f"and {display.counts(+rest)}" if +rest and self.is_cut else None


def _allocations_headline(screen: Screen, found: Sequence[AllocatorInfo]) -> str | None:
    if not found:
        return None
    live = Counter(
        f"{allocation.state} ({allocation.reason})"
        if allocation.state is Phase.PENDING and allocation.reason
        else str(allocation.state)
        for allocator in found
        for allocation in allocator.live
    )
    counts = ", ".join(f"{count:,} {state}" for state, count in live.most_common()) or "none at present"
    return joined(
        "; ",
        [
            counts,
            *(screen.paint(failing(allocator), "red") for allocator in found if allocator.state == "failing"),
        ],
    )
