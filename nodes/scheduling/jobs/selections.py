"""Finds the unfinished jobs that a user has selected by id, state and name."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import groupby

from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.scheduling.jobs.jobs import Job
from actorsched.nodes.scheduling.jobs.table import Table


def matching(selection: Selection, table: Table) -> Iterator[tuple[Job, ids.Interval]]:
    """Each range with the interval in which it is selected. The caller may isolate that part meanwhile."""
    name = None if selection.name is None else selection.name.replace("[", "[[]")
    for interval in ids.merge(list(selection.intervals)):
        for job in list(table.overlapping(interval)):
            if selection.states and job.state.public not in selection.states:
                continue
            if name is not None and job.is_bundle:
                yield from ((job, part) for part in _named_in_bundle(job, name, interval))
            elif name is None or fnmatchcase(job.submission.row.spec.name, name):
                yield job, interval
            elif "{" in job.submission.row.spec.name:
                yield from _named_members(job, selection.name or "", interval, table)


def _named_members(
    members: Job, glob: str, interval: ids.Interval, table: Table
) -> Iterator[tuple[Job, ids.Interval]]:
    array, inside = members.submission, ids.clip(members.ids, interval)
    for jobs in placeholders.named(array.row.spec, glob, inside, lambda job: array.values(job & ids.SINGLE)):
        if (rest := table.find(jobs.start)) is not None:  # The caller may have split the range.
            yield rest, (jobs.start, jobs[-1])


def _named_in_bundle(bundle: Job, glob: str, interval: ids.Interval) -> list[ids.Interval]:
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
