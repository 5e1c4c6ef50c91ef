"""All unfinished jobs. Every change of state goes through here, which keeps queue and journal in step."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import Submit
from actorsched.nodes.protocol.specs import FINISHED, Options, State
from actorsched.nodes.scheduling.jobs import intake
from actorsched.nodes.scheduling.jobs.jobs import TRANSITIONS, WITH_A_WORKER, Job, LiveSubmission, Route
from actorsched.nodes.scheduling.jobs.order import Order, QueuedJob, SortKey
from actorsched.nodes.scheduling.jobs.queue import Line, Queue
from actorsched.nodes.scheduling.jobs.roster import Roster, last_id
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.long_events import Steps
from actorsched.nodes.scheduling.records import Saved, SubmissionRow, environment_digest


class Table(Roster):
    def __init__(self, saved: Saved, journal: Journal, order: Order | None) -> None:
        super().__init__()
        self.queue = Queue()
        self.next_number = saved.next_number
        self.changed: dict[Job, None] = {}  # Since the last commit began.
        self.finished: list[Job] = []  # Whose dependents have not heard yet.
        self._journal, self._order = journal, order
        self._last_digest = b""
        self._commons = intake.Commons()
        self.too_long: list[Job] = []  # For any worker that is here.
        self.restore(saved)

    def restore(self, saved: Saved) -> None:
        """Takes in saved jobs: at the start, or when finished ones have been retried."""
        self.environments |= saved.environments
        grown = [self.submissions[it.number] for it in saved.submissions if it.number in self.submissions]
        for submission_row in saved.submissions:
            if submission_row.number not in self.submissions:
                self._admit(submission_row)
        for row in saved.jobs:
            submission = self.submissions[row.last >> ids.BITS]
            options = row.options or submission.row.options
            job = Job(submission, row.ids, row.state, options, self._sort_key(submission.row, options))
            job.restore(row)
            self._append(job)
        for submission in grown:
            submission.jobs.sort(key=last_id)

    def add(self, submit: Submit) -> list[LiveSubmission]:
        """Returns those that depend on others."""
        dependent = []
        changes = self._journal.changes
        if self.environments.get(self._last_digest) != submit.environment:  # Comparing is far quicker.
            self._last_digest = environment_digest(submit.environment)
        digest = self._last_digest
        if digest not in self.environments:
            self.environments[digest] = changes.environments[digest] = submit.environment
        self._commons.share([it.spec for it in submit.submissions])
        for row, state, spans in intake.rows_of(submit, self.next_number, self._journal.wall_time, digest):
            changes.submissions.append(row)
            submission, sort_key = self._admit(row), self._sort_key(row, row.options)
            if row.after or row.after_any:
                dependent.append(submission)
            for jobs in spans:
                self.touch(job := Job(submission, jobs, state, row.options, sort_key))
                self._append(job)
                changes.counts[state] += len(jobs)
        self.next_number += len(submit.submissions)
        return dependent

    def move(self, job: Job, state: State) -> None:
        old, submission = job.state, job.submission
        if state not in TRANSITIONS[old]:
            raise AssertionError(f"job {ids.show(job.first)} cannot go from {old} to {state}")
        counts, count = self._journal.changes.counts, job.count
        counts[old] -= count
        counts[state] += count
        job.state, job.parked = state, False
        self.touch(job)
        self.queue.remove(job)
        submission.active += (state in WITH_A_WORKER) - (old in WITH_A_WORKER)
        if state is State.QUEUED:
            self.queue.add(job)
        elif state in FINISHED:
            job.finished = self._journal.wall_time
            self.finished.append(job)
            self._drop(job)
        if submission.throttled and old in WITH_A_WORKER and state not in WITH_A_WORKER:
            while submission.throttled:
                self.queue.open(submission.throttled.popitem()[0])

    def set_options(self, job: Job, options: Options) -> None:
        job.options, job.key = options, self._sort_key(job.submission.row, options)
        self.touch(job)
        self._requeue(job)

    def route(self, job: Job, route: Route | None) -> None:
        job.route = route
        self._requeue(job)

    def forgive_loss(self, job: Job) -> None:
        job.losses = max(0, job.losses - 1)
        self.touch(job)
        self._requeue(job)

    def park(self, job: Job) -> None:
        self.queue.remove(job)
        job.parked = True

    def unpark(self, job: Job) -> None:
        job.parked = False
        self._enqueue_if_queued(job)

    def set_aside_as_too_long(self, job: Job) -> None:
        """So that it does not block the shorter jobs of its line."""
        self.queue.remove(job)
        self.too_long.append(job)

    def reconsider(self) -> None:
        """There is a worker or a GPU that there was not before."""
        while self.too_long:
            self._enqueue_if_queued(self.too_long.pop())
        self.queue.open_all()

    def touch(self, job: Job) -> None:
        self.changed[job] = None
        job.submission.changed_in = self._journal.changes.number

    def throttle(self, job: Job, line: Line) -> None:
        """Has the queue pass a job over until one of its array's active members ends.

        The array gets a line of its own, so that one step shuts out all its spans, and one lets them back.
        """
        if job.submission.throttled is None:
            job.submission.throttled = {}
        if line.needs.quota is None:
            self.queue.remove(job)
            self.queue.add(job)
        else:
            self.queue.close(line)
            job.submission.throttled[line] = None

    def split(self, job: Job, count: int) -> Job:
        """Takes the first `count` members off a span, as a span that is not yet in the queue."""
        if job.is_bundle:
            return self._split_bundle(job, count)
        head = Job(job.submission, job.ids[:count], job.state, job.options, job.key)
        head.reason, head.route = job.reason, job.route
        job.first += count * job.step
        siblings = job.submission.jobs
        siblings.insert(bisect_left(siblings, job.last, key=last_id), head)
        self.touch(head)
        self.touch(job)
        return head

    def isolate(self, job: Job, interval: ids.Interval) -> Job:
        """The part of a span that lies in the interval, as a span of its own."""
        inside = ids.clip(job.ids, interval)
        if before := (inside.start - job.first) // job.step:
            self._enqueue_if_queued(self.split(job, before))
        if len(inside) < job.count:
            self._enqueue_if_queued(job := self.split(job, len(inside)))
        return job

    def unpack(self, interval: ids.Interval) -> Steps:
        """Takes the jobs in the interval out of their bundles."""
        for span in self.bundles_in(interval):
            count = (job := self.isolate(span, interval)).count
            self._unpack(job)
            yield count

    def unpacked(self, interval: ids.Interval, most: int) -> list[Job]:
        """The first spans in an interval of few submissions, none of them a bundle."""
        for _ in self.unpack(interval):
            pass
        return list(islice(self.overlapping(interval), most))

    def newest(self, most: int) -> Iterator[Job]:
        """Spans of the latest submissions, the very latest first."""
        recent = range(max(1, self.next_number - most), self.next_number)
        self.unpacked((recent.start << ids.BITS, recent.stop << ids.BITS), 0)
        numbers = {*recent, *self._bundles[-most:], *islice(reversed(self.submissions), most)}
        latest = filter(None, map(self.submissions.get, sorted(numbers, reverse=True)))
        return islice((job for it in latest for job in it.jobs[:-most:-1]), most)

    def _unpack(self, job: Job) -> None:
        while job.is_bundle:
            self._enqueue_if_queued(self._split_bundle(job, 1))

    def _split_bundle(self, job: Job, count: int) -> Job:
        rest, first = job.submission, job.first >> ids.BITS
        assert rest.earlier is not None
        earlier = tuple([rest.earlier.popleft() for _ in range(count - 1)])
        row = replace(rest.row, number=first + count - 1, spec=rest.earlier.popleft(), earlier=earlier)
        own = self._admit(row)
        own.followers, own.changed_in = rest.followers, rest.changed_in
        jobs = intake.singles(first, row.number)
        own.jobs.append(head := Job(own, jobs, job.state, job.options, self._sort_key(row, job.options)))
        job.first += count * job.step
        if not rest.earlier:
            job.step, rest.earlier = 1, None
            self._unbundle(rest)
        if job in self.changed:
            self.touch(head)
        return head

    def _append(self, job: Job) -> None:
        job.submission.jobs.append(job)
        job.submission.active += job.state in WITH_A_WORKER
        self._enqueue_if_queued(job)
        if self._order is not None:  # It ranks each job by itself.
            self._unpack(job)

    def _requeue(self, job: Job) -> None:
        self.queue.remove(job)
        self._enqueue_if_queued(job)

    def _enqueue_if_queued(self, job: Job) -> None:
        if job.state is State.QUEUED and job.entry is None and not job.parked:
            self.queue.add(job)

    def _sort_key(self, row: SubmissionRow, options: Options) -> SortKey:
        if self._order is None:
            return ()
        spec = row.spec
        return self._order(
            QueuedJob(
                row.number, spec.name, spec.argv, spec.cwd,
                options.slots, options.time, options.priority, row.submitted,
            )
        )  # fmt: skip
