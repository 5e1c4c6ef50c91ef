"""Finds the unfinished jobs that a user has selected by id, state and name."""

from bisect import bisect_right
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import groupby, islice

from msgspec.structs import replace

from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.scheduling.jobs.jobs import LiveJob
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.long_events import PIECE


def matching(selection: Selection, table: JobTable) -> Iterator[tuple[LiveJob, ids.Interval]]:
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
    members: LiveJob, glob: str, interval: ids.Interval, table: JobTable
) -> Iterator[tuple[LiveJob, ids.Interval]]:
    array, inside = members.submission, ids.clip(members.ids, interval)
    for jobs in placeholders.named(array.row.spec, glob, inside, lambda job: array.values(job & ids.SINGLE)):
        if (rest := table.find(jobs.start)) is not None:  # The caller may have split the range.
            yield rest, (jobs.start, jobs[-1])


def _named_in_bundle(bundle: LiveJob, glob: str, interval: ids.Interval) -> list[ids.Interval]:
    """The stretches of the bundle whose names match."""
    names = [spec.name for spec in (*(bundle.submission.earlier or ()), bundle.submission.row.spec)]
    wanted = {name for name in set(names) if fnmatchcase(name, glob)}
    parts, rest = [], bundle.ids
    for is_wanted, alike in groupby(names, wanted.__contains__):
        count = len(list(alike))
        if is_wanted and (jobs := ids.clip(rest[:count], interval)):
            parts.append((jobs[0], jobs[-1]))
        rest = rest[count:]
    return parts


def in_pieces(selection: Selection, table: JobTable) -> list[Selection]:
    """Each piece takes only a moment. They are in order, and leave out later submissions."""
    newest = (table.next_number << ids.BITS) - 1
    intervals = [(first, min(last, newest)) for first, last in ids.merge(list(selection.intervals))]
    cuts: list[int] = []
    if sum((last - first) >> ids.BITS for first, last in intervals) > PIECE:
        ends = {*islice(table.submissions, PIECE, None, PIECE), *_ends_of_bundles(table)}
        cuts = sorted(number + 1 << ids.BITS for number in ends)
    pieces: list[list[ids.Interval]] = [[]]
    for first, last in intervals:
        if len(pieces[-1]) >= PIECE:
            pieces.append([])
        for cut in cuts[bisect_right(cuts, first) : bisect_right(cuts, last)]:
            pieces[-1].append((first, cut - 1))
            pieces.append([])
            first = cut
        if first <= last:
            pieces[-1].append((first, last))
    return [replace(selection, intervals=tuple(piece)) for piece in pieces]


def _ends_of_bundles(table: JobTable) -> Iterator[int]:
    """A filter by name can take a bundle apart, so its jobs count."""
    count = 0
    for bundle in table.bundles_in(ids.EVERYTHING):
        if (count := count + bundle.count) >= PIECE:
            count = 0
            yield bundle.last >> ids.BITS
