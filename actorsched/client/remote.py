"""The distributor as blocking calls: the paging and long polls that the command line and the client share."""

import math
import os
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from actorsched.client.submitting.environment import packed_environment
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.allocations import AllocatorInfo, Allocators, ListAllocators
from actorsched.nodes.protocol.messages.cluster import ListWorkers, WorkerInfo, Workers
from actorsched.nodes.protocol.messages.live_views import Overview, ReadOverview, SubmissionInfo
from actorsched.nodes.protocol.messages.requests import (
    LONGEST_POLL,
    Change,
    Changed,
    CountJobs,
    Counts,
    Finished,
    Forget,
    Forgotten,
    JobDetail,
    JobInfo,
    JobPage,
    ListJobs,
    NewOptions,
    OutputPage,
    Prototype,
    ReadOutput,
    ReadPrototype,
    Retried,
    Retry,
    Selection,
    ShowJob,
    Submit,
    Submitted,
    Wait,
)
from actorsched.nodes.protocol.messages.work import Output
from actorsched.nodes.protocol.specs import PUBLIC_STATES, State, Submission
from actorsched.nodes.protocol.transport.https import Connection

LARGEST_OVERVIEW = 1000
FOLLOW_PAUSE = 0.1  # A busy array is looked at only this often, or its every commit would be answered.


class Remote(Connection):
    def submit(self, submission: Submission, environment: bytes | None = None) -> ids.Interval:
        environment = environment or packed_environment()
        submitted = self.ask(Submit(os.urandom(16), environment, [submission]), Submitted)
        return ids.of_submission(submitted.first_number, is_array=submission.members is not None)

    def change(self, request: Change) -> Changed:
        return self.ask(request, Changed)

    def retry(self, selection: Selection, options: NewOptions) -> Retried:
        return self.ask(Retry(os.urandom(16), selection, options), Retried)

    def forget(self, selection: Selection, older_than: float) -> int:
        done = self.ask(Forget(selection, older_than), Forgotten)
        count = done.jobs
        while done.after is not None:
            done = self.ask(Forget(selection, older_than, done.after), Forgotten)
            count += done.jobs
        return count

    def count(self, selection: Selection) -> dict[State, int]:
        match selection:  # The counts of a whole array are kept up to date, so it need not be read.
            case Selection([(first, last)], (), None) if (first, last) == ids.whole(first >> ids.BITS):
                for found in self.submissions((first, last)):
                    return dict.fromkeys(PUBLIC_STATES, 0) | found.counts
        return self.ask(CountJobs(selection), Counts).jobs

    def gap_in(self, interval: ids.Interval) -> BadInput | None:
        """It gives the error for an array with a forgotten member, which would shift the later results."""
        if (gone := self.ask(CountJobs(Selection((interval,))), Counts).forgotten_member) is None:
            return None
        return BadInput(f"job {ids.show(gone)} has been forgotten, so its array's results are not whole")

    def submissions(
        self,
        interval: ids.Interval,
        name: str | None = None,
        most: int = LARGEST_OVERVIEW,
        states: tuple[State, ...] = (),
    ) -> Iterator[SubmissionInfo]:
        """It gives the newest first, and asks for `most` at a time."""
        rest: ids.Interval | None = interval
        while rest:
            page = self.ask(ReadOverview(rest, states, name, min(most, LARGEST_OVERVIEW)), Overview)
            yield from page.submissions
            rest = page.rest

    def jobs(
        self,
        selection: Selection,
        with_parameters: bool = False,
        start: int = 0,
        with_last_words: bool = False,
    ) -> Iterator[JobInfo]:
        after: int | None = start - 1
        while after is not None:
            page = self.ask(
                ListJobs(selection, after, with_parameters, with_last_words=with_last_words), JobPage
            )
            yield from page.jobs
            after = page.after

    def first_jobs(self, selection: Selection, count: int) -> list[JobInfo]:
        return self.ask(ListJobs(selection, limit=count), JobPage).jobs

    def last_jobs(self, selection: Selection, count: int) -> list[JobInfo]:
        return self.ask(ListJobs(selection, limit=count, from_end=True), JobPage).jobs

    def show(self, interval: ids.Interval, with_call: bool = False) -> JobDetail:
        return self.ask(ShowJob(interval, with_call), JobDetail)

    def prototype(self, interval: ids.Interval) -> Prototype:
        return self.ask(ReadPrototype(interval), Prototype)

    def workers(self) -> list[WorkerInfo]:
        return self.ask(ListWorkers(), Workers).workers

    def allocators(self) -> list[AllocatorInfo]:
        return self.ask(ListAllocators(), Allocators).allocators

    def wait(self, selection: Selection, timeout: float = math.inf) -> bool:
        """It tells whether the jobs finished in that time."""
        deadline = time.monotonic() + timeout
        while True:
            left = max(0.0, deadline - time.monotonic())
            if isinstance(self.exchange(Wait(selection, min(left, LONGEST_POLL))), Finished):
                return True
            if left <= LONGEST_POLL:
                return False

    def output(
        self, request: ReadOutput, on_page: Callable[[bool], None] = lambda _: None
    ) -> Iterator[Output]:
        """`on_page` is told whether there was nothing new."""
        while True:
            page = self.ask(request, OutputPage)
            yield from page.chunks
            if page.cursor is None:
                return
            on_page(page.caught_up and not page.chunks)
            if page.caught_up and page.cursor.job != request.last:
                self.wait(Selection(((page.cursor.job, request.last),)), FOLLOW_PAUSE)
            request = replace(request, cursor=page.cursor, tail=0)
