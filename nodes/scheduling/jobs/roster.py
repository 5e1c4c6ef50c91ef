"""The unfinished submissions by number, and the ways to find their jobs."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import chain, groupby, islice
from operator import attrgetter

from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.specs import PAGE, Values, values_in
from actorsched.nodes.scheduling.jobs.jobs import Job, LiveSubmission
from actorsched.nodes.scheduling.records import SubmissionRow

last_id = attrgetter("last")


class Roster:
    def __init__(self) -> None:
        self.submissions: dict[int, LiveSubmission] = {}  # A bundle is there once, under its last number.
        self.environments: dict[bytes, bytes] = {}
        self._bundles: list[int] = []  # Their numbers, in order.
        self._environment_users: Counter[bytes] = Counter()

    def find(self, job_id: int) -> Job | None:
        return next(self.overlapping((job_id, job_id)), None)

    def overlapping(self, interval: ids.Interval) -> Iterator[Job]:
        """In order, the spans that have a member in the interval. The table must not change meanwhile."""
        first, last = interval
        numbers, live = range(first >> ids.BITS, (last >> ids.BITS) + 1), self.submissions
        inside = numbers if len(numbers) <= len(live) else sorted(n for n in live if n in numbers)
        beyond = bisect_left(self._bundles, numbers.stop)
        for number in chain(inside, self._bundles[beyond : beyond + 1]):
            if (submission := live.get(number)) is not None:
                jobs = submission.jobs
                for at in range(bisect_left(jobs, first, key=last_id), len(jobs)):
                    if jobs[at].first > last:
                        break
                    if jobs[at].step == 1 or ids.clip(jobs[at].ids, interval):
                        yield jobs[at]

    def bundles_in(self, interval: ids.Interval) -> list[Job]:
        start, end = (bisect_left(self._bundles, it >> ids.BITS) for it in interval)
        spans = (self.submissions[number].jobs[0] for number in self._bundles[start : end + 1])
        return [it for it in spans if ids.clip(it.ids, interval)]

    def matching(self, selection: Selection) -> Iterator[tuple[Job, ids.Interval]]:
        """Each span with the interval in which it is selected. The caller may isolate that part meanwhile."""
        name = None if selection.name is None else selection.name.replace("[", "[[]")
        for interval in ids.merge(list(selection.intervals)):
            for job in list(self.overlapping(interval)):
                if selection.states and job.state.public not in selection.states:
                    continue
                if name is not None and job.is_bundle:
                    yield from ((job, part) for part in _named(job, name, interval))
                elif name is None or fnmatchcase(job.submission.row.spec.name, name):
                    yield job, interval
                elif "{" in job.submission.row.spec.name:
                    yield from self._named_members(job, selection.name or "", interval)

    def _named_members(
        self, span: Job, glob: str, interval: ids.Interval
    ) -> Iterator[tuple[Job, ids.Interval]]:
        row = span.submission.row

        def values_of(job: int) -> Values:
            return values_in(row.pages[((index := job & ids.SINGLE) - 1) // PAGE], index) if row.pages else ()

        for jobs in placeholders.named(row.spec, glob, ids.clip(span.ids, interval), values_of):
            if (rest := self.find(jobs.start)) is not None:  # The caller may have split the span.
                yield rest, (jobs.start, jobs[-1])

    def oldest(self, most: int) -> Iterator[int]:
        """The numbers of submissions, roughly in order."""
        return islice(chain.from_iterable(it.numbers for it in self.submissions.values()), most)

    def _admit(self, row: SubmissionRow) -> LiveSubmission:
        self._environment_users[row.environment] += 1
        if row.earlier:
            insort(self._bundles, row.number)
        submission = self.submissions[row.number] = LiveSubmission(row)
        return submission

    def _unbundle(self, submission: LiveSubmission) -> None:
        del self._bundles[bisect_left(self._bundles, submission.row.number)]

    def _drop(self, job: Job) -> None:
        siblings, row = job.submission.jobs, job.submission.row
        del siblings[bisect_left(siblings, job.last, key=last_id)]
        if not siblings:
            del self.submissions[row.number]
            if job.submission.earlier:
                self._unbundle(job.submission)
            self._environment_users[row.environment] -= 1
            if not self._environment_users[row.environment]:
                del self._environment_users[row.environment], self.environments[row.environment]


def _named(bundle: Job, glob: str, interval: ids.Interval) -> list[ids.Interval]:
    """The stretches of it whose names match."""
    names = [spec.name for spec in (*(bundle.submission.earlier or ()), bundle.submission.row.spec)]
    wanted = {name for name in set(names) if fnmatchcase(name, glob)}
    parts, rest = [], bundle.ids
    for is_wanted, alike in groupby(names, wanted.__contains__):
        count = len(list(alike))
        if is_wanted and (jobs := ids.clip(rest[:count], interval)):
            parts.append((jobs[0], jobs[-1]))
        rest = rest[count:]
    return parts
