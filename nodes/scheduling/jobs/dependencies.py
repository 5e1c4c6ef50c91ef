"""Jobs that wait for other jobs, and what the endings of those mean for them.

All who wait for the same interval of ids share one barrier, so many-to-many costs the sum, not the product.
A failure skips its dependents in the commit that records it, so a restart finds nothing left to skip.
Jobs that enter later, by a submit or a retry, are checked by `bad_endings` against what has finished.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.jobs.jobs import LiveJob, LiveSubmission
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.long_events import Steps
from actorsched.nodes.scheduling.records import BadEnding, Intent, JobRow, SubmissionRow

Unsuccessful = Mapping[ids.Interval, list[BadEnding]]  # What the store knows of each interval that has any.
T = TypeVar("T")


@dataclass(slots=True, eq=False)
class _Barrier:
    interval: ids.Interval
    strict: bool  # Whether they must succeed.
    unfinished: int = 0
    numbers: list[int] = field(default_factory=list)  # It watches these submissions, in order.
    passed: int = 0  # So many of those are known to be out of the way.
    waiters: dict[LiveSubmission, None] = field(default_factory=dict)


def bad_endings(
    submission: SubmissionRow, stored: Unsuccessful, *others: Mapping[int, Sequence[LiveJob | JobRow]]
) -> Generator[int, Any, list[BadEnding]]:
    """The endings that keep a submission from running. It may run, or wait, if there are none.

    `others` are the unsuccessful jobs that the store has not answered for, by their submission.
    """
    endings: list[BadEnding] = []
    for interval in submission.after:
        endings += stored.get(interval, ())
        numbers = interval[0] >> ids.BITS, interval[1] >> ids.BITS
        if not endings:
            jobs = (job for by_number in others for jobs in _between(by_number, *numbers) for job in jobs)
            endings += islice(filter(None, (_bad_ending(job, interval) for job in jobs)), 1)
        yield 1
    return endings


def why_skipped(ending: BadEnding) -> JobReason:
    """It names the job that failed, however long the chain."""
    if ending.state is State.SKIPPED and ending.reason:
        return ending.reason
    if ending.is_forgotten:
        return reasons.dependency_forgotten(*ending.jobs)
    return reasons.dependency_failed(ending.jobs[0], str(ending.state))


def _bad_ending(finished: LiveJob | JobRow, interval: ids.Interval) -> BadEnding | None:
    if finished.state is State.SUCCEEDED or not (members := ids.clip(finished.ids, interval)):
        return None
    return BadEnding((members.start, members.start), finished.state, finished.reason)


class _BarrierIndex:
    """Finds the barriers that a job bears on, without looking at those on other parts of its array.

    A barrier is filed by its width, in the one or two blocks of 2**level ids that it touches.
    """

    def __init__(self) -> None:
        # It is by submission, then level, then block.
        self.by_number: dict[int, dict[int, dict[int, dict[_Barrier, None]]]] = {}

    def add(self, barrier: _Barrier) -> Steps:
        for number, level, block in self._places(barrier):
            self.by_number.setdefault(number, {}).setdefault(level, {}).setdefault(block, {})[barrier] = None
            yield 1

    def remove(self, barrier: _Barrier) -> Steps:
        for number, level, block in self._places(barrier):
            levels = self.by_number[number]
            del levels[level][block][barrier]
            if not levels[level][block]:
                del levels[level][block]
            if not levels[level]:
                del levels[level]
            if not levels:
                del self.by_number[number]
            yield 1

    def near(self, job: LiveJob) -> dict[_Barrier, None]:
        found: dict[_Barrier, None] = {}
        for level, blocks in self.by_number[job.first >> ids.BITS].items():
            for barriers in _between(blocks, job.first >> level, job.last >> level):
                found |= barriers
        return found

    @staticmethod
    def _places(barrier: _Barrier) -> Iterator[tuple[int, int, int]]:
        for number in barrier.numbers:
            first, last = ids.whole(number)
            first, last = max(first, barrier.interval[0]), min(last, barrier.interval[1])
            level = (last - first).bit_length()
            for block in range(first >> level, (last >> level) + 1):
                yield number, level, block


class Dependencies:
    def __init__(self, table: JobTable) -> None:
        self._table = table
        self._barriers: dict[tuple[ids.Interval, bool], _Barrier] = {}
        self._index = _BarrierIndex()
        # These jobs ended badly, and the store may not know of it. They are by submission.
        self._unsaved: dict[int, list[LiveJob]] = {}
        self._being_saved: dict[int, list[LiveJob]] = {}
        self._arrivals: deque[tuple[LiveSubmission, Unsuccessful]] = deque()
        for _ in self.reconsider(table.submissions.values()):
            pass

    def reconsider(self, submissions: Collection[LiveSubmission]) -> Steps:
        """Counts anew what these wait for. They have come from the store, or their dependencies have."""
        dependent = [each for each in submissions if each.row.after or each.row.after_any]
        for submission in dependent:
            if submission.barriers:
                yield from self._withdraw(submission)
        for submission in dependent:
            yield from self._hold_back(submission)

    def add(self, submission: LiveSubmission, unsuccessful: Unsuccessful) -> None:
        """Takes a new submission, whose jobs are all waiting or held. `settle` must follow."""
        self._arrivals.append((submission, unsuccessful))

    def settle(self) -> Steps:
        """Acts on the new submissions and finished jobs. Each skip may cause more, down a chain."""
        finished, watched = self._table.finished, self._index.by_number
        while finished or self._arrivals:
            if not finished:
                yield from self._admit(*self._arrivals.popleft())
                continue
            job = finished.pop()
            number = job.first >> ids.BITS
            if job.is_bundle:  # It was cancelled. No barrier is on a job that is still in a bundle.
                self._unsaved |= dict.fromkeys(job.submission.numbers, [job])  # noqa: RUF024
                yield job.count // 20
            elif job.state is not State.SUCCEEDED:
                self._unsaved.setdefault(number, []).append(job)
                if job.submission.barriers and not job.submission.jobs:
                    yield from self._withdraw(job.submission)
            if number in watched:
                for barrier in self._index.near(job):
                    yield from self._count(barrier, job)
            yield 1

    def on_commit(self) -> None:
        self._being_saved, self._unsaved = self._unsaved, {}

    def on_committed(self) -> None:
        """The store knows of these failures only now, since submits can overtake a commit that lacks room."""
        self._being_saved.clear()

    def awaited_by(self, submission: LiveSubmission) -> int | None:
        """One of the jobs that it still waits for."""
        for barrier in filter(None, map(self._barriers.get, _intervals(submission))):
            while barrier.passed < len(barrier.numbers):
                first, last = ids.whole(barrier.numbers[barrier.passed])
                part = max(first, barrier.interval[0]), min(last, barrier.interval[1])
                if job := next(self._table.overlapping(part), None):
                    return ids.clip(job.ids, part).start
                barrier.passed += 1
        return None

    def _admit(self, submission: LiveSubmission, unsuccessful: Unsuccessful) -> Steps:
        if endings := (
            yield from bad_endings(submission.row, unsuccessful, self._being_saved, self._unsaved)
        ):
            self._skip(submission, why_skipped(endings[0]))
        else:
            yield from self._hold_back(submission)

    def _hold_back(self, submission: LiveSubmission) -> Steps:
        for key in _intervals(submission):
            if key not in self._barriers:
                yield from self._add_barrier(*key)
            if barrier := self._barriers.get(key):
                barrier.waiters[submission] = None
                submission.barriers += 1
            yield 1
        self._let_go_if_free(submission)

    def _withdraw(self, submission: LiveSubmission) -> Steps:
        submission.barriers = 0
        for barrier in filter(None, map(self._barriers.get, _intervals(submission))):
            barrier.waiters.pop(submission, None)
            if not barrier.waiters:
                yield from self._remove(barrier)
            yield 1

    def _add_barrier(self, interval: ids.Interval, strict: bool) -> Steps:
        barrier = _Barrier(interval, strict)
        yield from self._table.unpack(interval)
        for job in self._table.overlapping(interval):
            barrier.unfinished += len(ids.clip(job.ids, interval))
            if (number := job.first >> ids.BITS) not in barrier.numbers[-1:]:
                barrier.numbers.append(number)
            yield 1
        if barrier.unfinished:
            self._barriers[interval, strict] = barrier
            yield from self._index.add(barrier)

    def _count(self, barrier: _Barrier, job: LiveJob) -> Steps:
        if not (members := ids.clip(job.ids, barrier.interval)):
            return
        barrier.unfinished -= len(members)
        if barrier.strict and (ending := _bad_ending(job, barrier.interval)):
            yield from self._remove(barrier)
            reason = why_skipped(ending)
            for submission in barrier.waiters:
                self._skip(submission, reason)
                yield 1
        elif not barrier.unfinished:
            yield from self._remove(barrier)
            for submission in barrier.waiters:
                submission.barriers -= 1
                self._let_go_if_free(submission)
                yield 1

    def _remove(self, barrier: _Barrier) -> Steps:
        del self._barriers[barrier.interval, barrier.strict]
        return self._index.remove(barrier)

    def _let_go_if_free(self, submission: LiveSubmission) -> None:
        if not submission.barriers:
            for job in submission.jobs:
                if job.state is State.WAITING:
                    self._table.move(job, State.QUEUED)

    def _skip(self, submission: LiveSubmission, reason: JobReason) -> None:
        for job in reversed(submission.jobs.copy()):
            if job.state in (State.WAITING, State.HELD):
                job.reason = reason
                job.intent = Intent.HOLD if job.state is State.HELD else None  # A retry holds it again.
                self._table.move(job, State.SKIPPED)


def _intervals(submission: LiveSubmission) -> dict[tuple[ids.Interval, bool], None]:
    """A range that reaches past the newest job must not take in the submission itself, or later ones."""
    row, before = submission.row, (submission.row.number << ids.BITS) - 1
    wanted = [*((need, True) for need in row.after), *((need, False) for need in row.after_any)]
    return {((first, min(last, before)), strict): None for (first, last), strict in wanted if first <= before}


def _between(entries: Mapping[int, T], first: int, last: int) -> list[T]:
    """The values with keys from first to last, found by whichever way is shorter."""
    keys = range(first, last + 1) if last - first < len(entries) else entries
    return [entries[key] for key in keys if first <= key <= last and key in entries]
