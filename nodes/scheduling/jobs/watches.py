"""Clients that wait for jobs to finish or change. They are told with the commit that makes it so."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import Done, Finished, Follow, JobStarted, Selection, Submit
from actorsched.nodes.protocol.messages.work import Ended
from actorsched.nodes.protocol.specs import FINISHED, State
from actorsched.nodes.scheduling.jobs.jobs import LiveJob
from actorsched.nodes.scheduling.jobs.selections import in_pieces, matching
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.long_events import PIECE, Steps
from actorsched.nodes.scheduling.records import BUNDLE_STEP


@dataclass(slots=True, eq=False)
class _Watch:
    """It looks at one submission at a time, so its cost does not grow with the jobs that it waits for."""

    connection: Hashable
    to: object
    interval: ids.Interval  # The answer names this.
    # Each of these lies within one submission or bundle. It is None if any change will do.
    pending: list[ids.Interval] | None
    number: int = 0
    unread: list[Selection] = field(default_factory=list)  # These become pending in their turn.


_WatchIndex = dict[Hashable, dict[_Watch, None]]
_EVENTS = 0  # No submission has this number.


class Watches:
    def __init__(self, table: JobTable, journal: Journal) -> None:
        self._table, self._journal = table, journal
        self._by_submission: _WatchIndex = {}
        self._by_connection: _WatchIndex = {}
        self._followers: set[Hashable] = set()  # These are still connected.
        self._start_followers: set[Hashable] = set()  # These have asked to hear of starts too.

    def until_finished(self, connection: Hashable, to: object, selection: Selection) -> Steps:
        watch = _Watch(connection, to, ids.EVERYTHING, [], unread=in_pieces(selection, self._table))
        while selection.states and watch.unread:  # It means those that are in these states now.
            yield self._read_on(watch)
        yield from self._advance(watch, None, None)

    def follow(self, connection: Hashable, request: Follow) -> Steps:
        if request.starts:
            self._start_followers.add(connection)
        for stretch in request.singles:
            yield from self._follow_singles(connection, *stretch)
        for interval in request.intervals:
            yield from self._advance(_Watch(connection, connection, interval, [interval]), None, None)
            yield 1

    def follow_submitted(self, connection: Hashable, submit: Submit, number: int) -> Steps:
        arrays: list[ids.Interval] = []
        singles = []
        for members, alike in groupby(submit.submissions, attrgetter("members")):
            numbers = range(number, number := number + len(list(alike)))
            if members:
                arrays += map(ids.whole, numbers)
            else:
                singles.append((ids.whole(numbers[0])[1], ids.whole(numbers[-1])[1]))
        return self.follow(connection, Follow(arrays, tuple(singles)))

    def _follow_singles(self, connection: Hashable, first: int, last: int) -> Steps:
        """A client follows all that it submits, so these get no watch each. `first` is the next to see to."""
        table, at, alone = self._table, first, (connection,)
        self._followers.add(connection)
        while at <= last and at >> ids.BITS < table.next_number:
            end = min(last, at + PIECE * BUNDLE_STEP)
            ranges = [
                job_range for job_range in table.overlapping((at, end)) if not ids.is_member(job_range.first)
            ]
            for job_range in ranges:
                job = table.isolate(job_range, (first, last)) if job_range.is_bundle else job_range
                if first < job.first:
                    self._journal.send(connection, Finished((first, job.first - BUNDLE_STEP)))
                others = [
                    other
                    for other in job.submission.followers
                    if other in self._followers and other != connection
                ]
                job.submission.followers = (*others, connection) if others else alone
                if job.state is State.RUNNING and connection in self._start_followers:
                    self._journal.send(connection, JobStarted(job.first))
                first = job.last + BUNDLE_STEP
            at = max(first, end + BUNDLE_STEP)
            yield 1 + len(ranges)
        if first <= last:
            self._journal.send(connection, Finished((first, last)))

    def until_changed(self, connection: Hashable, to: object, number: int, commit: int) -> None:
        job = next(self._table.overlapping(ids.whole(number)), None)
        if job is None or job.submission.changed_in > commit:
            self._journal.send(to, Done())
        else:
            self._attach(_Watch(connection, to, ids.whole(number), None), number)

    def is_watched(self, job: LiveJob) -> bool:
        return bool(job.submission.followers) or job.first >> ids.BITS in self._by_submission

    def until_event(self, connection: Hashable, to: object, after: int) -> None:
        if self._journal.last_event > after:
            self._journal.send(to, Done())
        else:
            self._attach(_Watch(connection, to, ids.EVERYTHING, None), _EVENTS)

    def on_closed(self, connection: Hashable) -> None:
        self._followers.discard(connection)
        self._start_followers.discard(connection)
        for watch in self._by_connection.pop(connection, ()):
            _discard(self._by_submission, watch.number, watch)

    def notify(self, changed: list[LiveJob], just_ended: dict[int, Ended]) -> Steps:
        for job in changed:
            for follower in () if job.finished is None else job.submission.followers:
                finished = Finished((job.first, job.last), job.state, job.reason, just_ended.get(job.first))
                self._journal.send(follower, finished)
        if not self._by_submission:
            return
        news = {job.first >> ids.BITS: job for job in changed}
        for bundle in [job for job in changed if job.is_bundle]:
            news |= dict.fromkeys(filter(self._by_submission.__contains__, bundle.submission.numbers), bundle)
        for number, job in news.items():
            for watch in self._detach(number):
                yield from self._advance(watch, job, just_ended.get(job.first))

    def notify_of_events(self) -> None:
        """It runs once for each commit, and tells of the starts and the cluster's events in that."""
        for attempt in self._journal.changes.attempts if self._start_followers else ():
            if attempt.outcome is None and (job := self._table.find(attempt.job)):
                for follower in job.submission.followers:
                    if follower in self._start_followers:
                        self._journal.send(follower, JobStarted(attempt.job, attempt.worker))
        for watch in self._detach(_EVENTS) if self._journal.changes.events else ():
            self._journal.send(watch.to, Done())

    def _detach(self, number: int) -> Iterable[_Watch]:
        for watch in (watches := self._by_submission.pop(number, ())):
            _discard(self._by_connection, watch.connection, watch)
        return watches

    def _read_on(self, watch: _Watch) -> int:
        assert watch.pending is not None
        for job, (first, last) in matching(watch.unread.pop(), self._table):
            watch.pending.append((max(job.first, first), min(job.last, last)))
        return PIECE

    def _advance(self, watch: _Watch, changed: LiveJob | None, ended: Ended | None) -> Steps:
        if (pending := watch.pending) is None:
            self._journal.send(watch.to, Done())
            return
        while pending or watch.unread:
            if not pending:
                yield self._read_on(watch)
            elif job := next(self._table.overlapping(pending[-1]), None):
                first, last = pending[-1]
                pending[-1] = max(first, job.first), last
                self._attach(watch, min(job.last, last) >> ids.BITS)
                return
            else:
                pending.pop()
        if changed and changed.state in FINISHED and watch.interval == (changed.first, changed.first):
            self._journal.send(watch.to, Finished(watch.interval, changed.state, changed.reason, ended))
        else:
            self._journal.send(watch.to, Finished(watch.interval))

    def _attach(self, watch: _Watch, number: int) -> None:
        watch.number = number
        self._by_submission.setdefault(number, {})[watch] = None
        self._by_connection.setdefault(watch.connection, {})[watch] = None


def _discard(index: _WatchIndex, key: Hashable, watch: _Watch) -> None:
    del index[key][watch]
    if not index[key]:
        del index[key]
