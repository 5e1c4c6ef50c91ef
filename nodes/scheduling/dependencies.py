"""Jobs that wait for other jobs.

All who wait for the same interval of ids share one barrier, so many-to-many costs the sum, not the product.
A failure skips its dependents in the commit that records it, so a restart finds nothing left to skip.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.jobs import Job, Submission
from actorsched.nodes.scheduling.table import Table

Unsuccessful = Mapping[ids.Interval, str]  # For each interval that has such a job, why it stops others.


@dataclass(slots=True, eq=False)
class _Barrier:
    interval: ids.Interval
    strict: bool  # Whether they must succeed.
    unfinished: int = 0
    numbers: list[int] = field(default_factory=list)
    waiters: list[Submission] = field(default_factory=list)


def why_skipped(job: int, state: State, reason: str | None) -> str:
    """It names the job that failed, however long the chain."""
    if state is State.SKIPPED and reason:
        return reason
    return (
        f"it depends on job {ids.show(job)}, which {'was cancelled' if state is State.CANCELLED else state}"
    )


class Dependencies:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._barriers: dict[tuple[ids.Interval, bool], _Barrier] = {}
        # By submission; then by job for a barrier on one job, and under None for the others.
        self._watching: dict[int, dict[int | None, dict[_Barrier, None]]] = {}
        self._unsaved: list[Job] = []  # Ended badly since the last commit began, so the store cannot know.
        for submission in table.submissions.values():
            self._hold_back(submission)

    def add(self, submission: Submission, unsuccessful: Unsuccessful) -> None:
        """For one that has just been submitted, with all its jobs waiting or held."""
        self.settle()
        for interval in submission.row.after:
            if reason := unsuccessful.get(interval) or self._unsaved_failure(interval):
                self._skip(submission, reason)
                return
        self._hold_back(submission)
        self._let_go_if_free(submission)

    def settle(self) -> None:
        """A work list, since each skip may cause more, down a chain of any length."""
        finished = self._table.finished
        while finished:
            job = finished.pop()
            if job.state is not State.SUCCEEDED:
                self._unsaved.append(job)
            if watching := self._watching.get(job.first >> ids.BITS):
                keys = (job.first, None) if job.first == job.last else list(watching)
                for barrier in [barrier for key in keys for barrier in watching.get(key, ())]:
                    self._count(barrier, job)

    def on_commit(self) -> None:
        self._unsaved.clear()

    def awaited_by(self, submission: Submission) -> int | None:
        """One of the jobs that it still waits for."""
        for interval in _intervals(submission):
            if job := next(self._table.overlapping(interval[0]), None):
                return ids.clip(job.ids, interval[0]).start
        return None

    def _hold_back(self, submission: Submission) -> None:
        for key in _intervals(submission):
            if barrier := self._barriers.get(key) or self._erect(*key):
                barrier.waiters.append(submission)
                submission.barriers += 1

    def _erect(self, interval: ids.Interval, strict: bool) -> _Barrier | None:
        barrier = _Barrier(interval, strict)
        for job in self._table.overlapping(interval):
            barrier.unfinished += len(ids.clip(job.ids, interval))
            if (number := job.first >> ids.BITS) not in barrier.numbers[-1:]:
                barrier.numbers.append(number)
                self._watching.setdefault(number, {}).setdefault(_key(interval), {})[barrier] = None
        return self._barriers.setdefault((interval, strict), barrier) if barrier.unfinished else None

    def _count(self, barrier: _Barrier, job: Job) -> None:
        if not (members := ids.clip(job.ids, barrier.interval)):
            return
        barrier.unfinished -= len(members)
        if barrier.strict and job.state is not State.SUCCEEDED:
            self._remove(barrier)
            for submission in barrier.waiters:
                self._skip(submission, why_skipped(members.start, job.state, job.reason))
        elif not barrier.unfinished:
            self._remove(barrier)
            for submission in barrier.waiters:
                submission.barriers -= 1
                self._let_go_if_free(submission)

    def _remove(self, barrier: _Barrier) -> None:
        del self._barriers[barrier.interval, barrier.strict]
        for number in barrier.numbers:
            watching, key = self._watching[number], _key(barrier.interval)
            del watching[key][barrier]
            if not watching[key]:
                del watching[key]
            if not watching:
                del self._watching[number]

    def _let_go_if_free(self, submission: Submission) -> None:
        if not submission.barriers:
            for job in submission.jobs:
                if job.state is State.WAITING:
                    self._table.move(job, State.QUEUED)

    def _skip(self, submission: Submission, reason: str) -> None:
        for job in reversed(submission.jobs.copy()):
            if job.state in (State.WAITING, State.HELD):
                job.reason = reason
                self._table.move(job, State.SKIPPED)

    def _unsaved_failure(self, interval: ids.Interval) -> str | None:
        for job in self._unsaved:
            if members := ids.clip(job.ids, interval):
                return why_skipped(members.start, job.state, job.reason)
        return None


def _intervals(submission: Submission) -> list[tuple[ids.Interval, bool]]:
    """A range that reaches past the newest job must not take in the submission itself, or later ones."""
    row, before = submission.row, (submission.row.number << ids.BITS) - 1
    wanted = [*((it, True) for it in row.after), *((it, False) for it in row.after_any)]
    return [((first, min(last, before)), strict) for (first, last), strict in wanted if first <= before]


def _key(interval: ids.Interval) -> int | None:
    return interval[0] if interval[0] == interval[1] else None
