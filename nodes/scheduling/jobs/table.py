"""All unfinished jobs. Every change of state goes through here, which keeps queue and journal in step."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, islice
from operator import attrgetter

from msgspec.structs import replace

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import Submit
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import FINISHED, Options, State
from actorsched.nodes.scheduling.jobs import intake
from actorsched.nodes.scheduling.jobs.cluster_counts import ClusterCounts
from actorsched.nodes.scheduling.jobs.jobs import (
    TRANSITIONS,
    WITH_A_WORKER,
    Aside,
    LiveJob,
    LiveSubmission,
    Route,
    Urgency,
)
from actorsched.nodes.scheduling.jobs.order import QueuedJob, QueueOrder
from actorsched.nodes.scheduling.jobs.queue import Queue
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.long_events import Steps
from actorsched.nodes.scheduling.records import Intent, Saved, SubmissionRow, environment_digest

last_id = attrgetter("last")


class JobTable:
    def __init__(self, saved: Saved, journal: Journal, order: QueueOrder | None) -> None:
        self.submissions: dict[int, LiveSubmission] = {}  # A bundle is there once, under its last number.
        self.bundles: list[int] = []  # Their numbers are kept in order.
        self.environments: dict[bytes, bytes] = {}
        self.environment_users: Counter[bytes] = Counter()
        self.queue = Queue()
        self.too_long: dict[LiveJob, None] = {}  # These are set aside until there is a new worker.
        self.cluster = ClusterCounts(self.queue)
        self.next_number = saved.next_number
        self.changed: dict[LiveJob, None] = {}  # The next commit saves these.
        self.finished: list[LiveJob] = []  # Their dependents have not heard yet.
        self._journal, self._order = journal, order
        self._interner = intake.Interner()
        self.restore(saved)

    # Finding jobs

    def find(self, job_id: int) -> LiveJob | None:
        return next(self.overlapping((job_id, job_id)), None)

    def overlapping(self, interval: ids.Interval) -> Iterator[LiveJob]:
        """In order, the ranges that have a member in the interval. The table must not change meanwhile."""
        first, last = interval
        numbers, live = range(first >> ids.BITS, (last >> ids.BITS) + 1), self.submissions
        inside = numbers if len(numbers) <= len(live) else sorted(filter(numbers.__contains__, live))
        beyond = bisect_left(self.bundles, numbers.stop)
        for number in chain(inside, self.bundles[beyond : beyond + 1]):
            if (submission := live.get(number)) is not None:
                jobs = submission.jobs
                for at in range(bisect_left(jobs, first, key=last_id), len(jobs)):
                    if jobs[at].first > last:
                        break
                    if jobs[at].step == 1 or ids.clip(jobs[at].ids, interval):
                        yield jobs[at]

    def bundles_in(self, interval: ids.Interval) -> list[LiveJob]:
        start, end = (bisect_left(self.bundles, job_id >> ids.BITS) for job_id in interval)
        bundles = (self.submissions[number].jobs[0] for number in self.bundles[start : end + 1])
        return [bundle for bundle in bundles if ids.clip(bundle.ids, interval)]

    def oldest(self, most: int) -> Iterator[int]:
        """The numbers of submissions, roughly in order."""
        numbers = (submission.numbers for submission in self.submissions.values())
        return islice(chain.from_iterable(numbers), most)

    def newest(self, most: int) -> Iterator[LiveJob]:
        """The ranges of the latest submissions, the very latest first."""
        recent = range(max(1, self.next_number - most), self.next_number)
        self.unpacked((recent.start << ids.BITS, recent.stop << ids.BITS), 0)
        numbers = {*recent, *self.bundles[-most:], *islice(reversed(self.submissions), most)}
        latest = filter(None, map(self.submissions.get, sorted(numbers, reverse=True)))
        return islice((job for submission in latest for job in submission.jobs[:-most:-1]), most)

    # Changing them

    def restore(self, saved: Saved) -> None:
        """Takes in saved jobs: at the start, or when finished ones have been retried."""
        self.environments |= saved.environments
        grown = [self.submissions[row.number] for row in saved.submissions if row.number in self.submissions]
        for submission_row in saved.submissions:
            if submission_row.number not in self.submissions:
                self._admit(submission_row)
        for row in saved.jobs:
            submission = self.submissions[row.last >> ids.BITS]
            options = row.options or submission.row.options
            job = LiveJob(submission, row.ids, row.state, options, self._urgency(submission.row, options))
            job.restore(row)
            self._append(job)
        for submission in grown:
            submission.jobs.sort(key=last_id)

    def add(self, submit: Submit) -> list[LiveSubmission]:
        """Returns those that depend on others."""
        dependent = []
        changes = self._journal.changes
        digest = environment_digest(submit.environment)
        if digest not in self.environments:
            self.environments[digest] = changes.environments[digest] = submit.environment
        rows = intake.rows_of(submit, self.next_number, self._journal.wall_time, digest, self._interner)
        for row, state, ranges in rows:
            changes.submissions.append(row)
            submission, urgency = self._admit(row), self._urgency(row, row.options)
            if row.after or row.after_any:
                dependent.append(submission)
            for jobs in ranges:
                self.touch(job := LiveJob(submission, jobs, state, row.options, urgency))
                self._append(job)
                changes.counts[state] += len(jobs)
        self.next_number += len(submit.submissions)
        return dependent

    def move(self, job: LiveJob, state: State) -> None:
        old, submission = job.state, job.submission
        if state not in TRANSITIONS[old]:
            raise AssertionError(f"job {ids.show(job.first)} cannot go from {old} to {state}")
        counts, count = self._journal.changes.counts, job.count
        counts[old] -= count
        counts[state] += count
        job.state = state
        self.touch(job)
        if job.ticket is not None:
            self.queue.remove(job)
        elif job.aside is not None:
            self._clear_aside(job)
        if state is State.QUEUED:
            self.queue.add(job)
        if (grant := submission.cluster_grant) and (state in WITH_A_WORKER) != (old in WITH_A_WORKER):
            (self.cluster.free.take if state in WITH_A_WORKER else self.cluster.give_back)(grant)
        if state in FINISHED:
            job.finished = self._journal.wall_time
            self.finished.append(job)
            self._drop(job)

    def set_options(self, job: LiveJob, options: Options) -> None:
        job.options, job.urgency = options, self._urgency(job.submission.row, options)
        if options.max_running:
            self.cluster.on_limited(job)
        self.touch(job)
        self._requeue(job)

    def set_reason(self, job: LiveJob, reason: JobReason | None) -> None:
        job.reason = reason
        self.touch(job)

    def set_intent(self, job: LiveJob, intent: Intent | None) -> None:
        job.intent = intent
        self.touch(job)

    def route(self, job: LiveJob, route: Route | None) -> None:
        job.route = route
        self._requeue(job)

    def forgive_loss(self, job: LiveJob) -> None:
        job.losses = max(0, job.losses - 1)
        self.touch(job)
        self._requeue(job)

    def set_aside(self, job: LiveJob, why: Aside) -> None:
        """Takes a queued job out of the queue. Any change of its state ends that too."""
        self.queue.remove(job)
        self._clear_aside(job)
        job.aside = why
        if why is Aside.TOO_LONG:
            self.too_long[job] = None

    def put_back(self, job: LiveJob, why: Aside) -> None:
        """Does nothing unless the job is still set aside for that reason."""
        if job.aside is why:
            self._clear_aside(job)
            self.queue.add(job)

    def reconsider(self) -> None:
        """There is a worker or a GPU that there was not before."""
        for job in list(self.too_long):
            self.put_back(job, Aside.TOO_LONG)
        self.queue.open_all()

    def touch(self, job: LiveJob) -> None:
        """Has the next commit save the job, and wake those who watch it."""
        self.changed[job] = None
        job.submission.changed_in = self._journal.changes.number

    # Splitting ranges

    def split(self, job: LiveJob, count: int) -> LiveJob:
        """Takes the first `count` members off a range, as a range that is not yet in the queue."""
        if job.is_bundle:
            return self._split_bundle(job, count)
        head = LiveJob(job.submission, job.ids[:count], job.state, job.options, job.urgency)
        head.reason, head.route = job.reason, job.route
        job.first += count * job.step
        siblings = job.submission.jobs
        siblings.insert(bisect_left(siblings, job.last, key=last_id), head)
        self.touch(head)
        self.touch(job)
        return head

    def isolate(self, job: LiveJob, interval: ids.Interval) -> LiveJob:
        """The part of a range that lies in the interval, as a range of its own."""
        inside = ids.clip(job.ids, interval)
        if before := (inside.start - job.first) // job.step:
            self._enqueue_if_queued(self.split(job, before))
        if len(inside) < job.count:
            self._enqueue_if_queued(job := self.split(job, len(inside)))
        return job

    def unpack(self, interval: ids.Interval) -> Steps:
        """Takes the jobs in the interval out of their bundles."""
        for bundle in self.bundles_in(interval):
            count = (job := self.isolate(bundle, interval)).count
            self._unpack(job)
            yield count

    def unpacked(self, interval: ids.Interval, most: int) -> list[LiveJob]:
        """The first ranges in an interval of few submissions, none of them a bundle."""
        for _ in self.unpack(interval):
            pass
        return list(islice(self.overlapping(interval), most))

    def _unpack(self, job: LiveJob) -> None:
        while job.is_bundle:
            self._enqueue_if_queued(self._split_bundle(job, 1))

    def _split_bundle(self, job: LiveJob, count: int) -> LiveJob:
        rest, first = job.submission, job.first >> ids.BITS
        assert rest.earlier is not None
        earlier = tuple([rest.earlier.popleft() for _ in range(count - 1)])
        row = replace(rest.row, number=first + count - 1, spec=rest.earlier.popleft(), earlier=earlier)
        own = self._admit(row)
        own.followers, own.changed_in = rest.followers, rest.changed_in
        jobs = intake.singles(first, row.number)
        own.jobs.append(head := LiveJob(own, jobs, job.state, job.options, self._urgency(row, job.options)))
        job.first += count * job.step
        if not rest.earlier:
            job.step, rest.earlier = 1, None
            self._unbundle(rest)
        if job in self.changed:
            self.touch(head)
        return head

    # Keeping the indexes and the queue in step

    def _admit(self, row: SubmissionRow) -> LiveSubmission:
        self.environment_users[row.environment] += 1
        if row.earlier:
            insort(self.bundles, row.number)
        submission = self.submissions[row.number] = LiveSubmission(row)
        return submission

    def _append(self, job: LiveJob) -> None:
        if job.options.max_running:
            self.cluster.on_limited(job)
        job.submission.jobs.append(job)
        if (grant := job.submission.cluster_grant) and job.state in WITH_A_WORKER:
            self.cluster.free.take(grant)
        self._enqueue_if_queued(job)
        if self._order is not None:  # It ranks each job by itself.
            self._unpack(job)

    def _unbundle(self, submission: LiveSubmission) -> None:
        del self.bundles[bisect_left(self.bundles, submission.row.number)]

    def _drop(self, job: LiveJob) -> None:
        submission = job.submission
        siblings, row = submission.jobs, submission.row
        del siblings[bisect_left(siblings, job.last, key=last_id)]
        if siblings:
            return
        del self.submissions[row.number]
        if submission.earlier:
            self._unbundle(submission)
        if submission.cluster_grant:
            self.cluster.on_finished(submission)
        self.environment_users[row.environment] -= 1
        if not self.environment_users[row.environment]:
            del self.environment_users[row.environment], self.environments[row.environment]

    def _clear_aside(self, job: LiveJob) -> None:
        self.too_long.pop(job, None)
        job.aside = None

    def _requeue(self, job: LiveJob) -> None:
        """Its requirements or its rank have changed."""
        if job.aside is Aside.TOO_LONG:
            self._clear_aside(job)
        self.queue.remove(job)
        self._enqueue_if_queued(job)

    def _enqueue_if_queued(self, job: LiveJob) -> None:
        if job.state is State.QUEUED and job.ticket is None and job.aside is None:
            self.queue.add(job)

    def _urgency(self, row: SubmissionRow, options: Options) -> Urgency:
        if self._order is None:
            return _by_priority(options.priority)
        spec = row.spec
        job = QueuedJob(
            id=row.number, name=spec.name, command=spec.argv, cwd=spec.cwd,
            slots=options.slots, time=options.time, priority=options.priority, submitted=row.submitted,
        )  # fmt: skip
        return -options.priority, self._order(job)


@lru_cache(maxsize=256)
def _by_priority(priority: int) -> Urgency:
    """Jobs share the tuple, which saves 5% of the memory that a single job takes."""
    return -priority, ()
