"""Puts a stored job together again as a submission, for a client to clone."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator

from actorsched.nodes.distributor.store import loading, queries, records, tables, tombstones
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput, lost_parameters
from actorsched.nodes.protocol.messages.requests import Prototype, Selection
from actorsched.nodes.protocol.specs import PAGE, Members, Spec, Submission


def read(database: sqlite3.Connection, interval: ids.Interval) -> Prototype:
    _check(database, interval)
    number = interval[0] >> ids.BITS
    votes: Counter[bytes | None] = Counter()  # Members that were updated apart may differ in their options.

    def selected() -> Iterator[range]:
        for jobs, (options,) in queries.job_ranges(database, Selection((interval,)), "options FROM jobs"):
            votes[options] += len(jobs)
            yield jobs

    stretches = joined(selected())
    [(options, _)] = votes.most_common(1)
    stored = loading.submission(database, number)
    after, after_any = queries.dependencies_of(database, number)
    blobs = tables.select(database, tables.BLOB_USES, "WHERE number = ?", [number])
    submission = Submission(
        records.unpack(stored.spec, Spec),
        records.unpack_options(options or stored.options),
        _members(database, number, stretches) if ids.is_member(stretches[0].start) else None,
        # A forgotten failure stays, so that the clone is refused unless it is given other dependencies.
        after=tuple(
            need
            for need in after
            if queries.exists(database, need) or tombstones.find(database, tombstones.Kind.UNSUCCESSFUL, need)
        ),
        after_any=tuple(need for need in after_any if queries.exists(database, need)),
        blobs=tuple(name for _, name in blobs),
    )
    return Prototype(submission, loading.environment(database, stored.environment, number))


def _check(database: sqlite3.Connection, interval: ids.Interval) -> None:
    """Raises BadInput unless the interval is all or part of one submission, with none of it forgotten."""
    if interval[0] >> ids.BITS != interval[1] >> ids.BITS:
        raise BadInput(f"{ids.show_interval(interval)} is a range of jobs; clone one job or array at a time")
    queries.verify(database, Selection((interval,)))
    for kind, what in (
        (tombstones.Kind.UNSUCCESSFUL, "did not succeed and has"),
        (tombstones.Kind.MEMBER, "has"),
    ):
        if gone := tombstones.find(database, kind, interval):
            raise BadInput(
                f"job {ids.show(gone[0])} {what} been forgotten, so a clone would lack it; "
                "clone a range of the other members, or submit the array again"
            )
    tables.verify(database, tables.JOBS, queries.IN_INTERVAL, {"first": interval[0], "last": interval[1]})


def joined(stretches: Iterable[range]) -> list[range]:
    """Joins neighbours again, since each member that has run has a row of its own."""
    found: list[range] = []
    for jobs in stretches:
        step = jobs.start - found[-1][-1] if found else 0
        if found and all(len(part) == 1 or part.step == step for part in (found[-1], jobs)):
            found[-1] = range(found[-1].start, jobs[-1] + 1, step)
        else:
            found.append(jobs)
    return found


def _members(database: sqlite3.Connection, number: int, stretches: list[range]) -> Members:
    """They keep their indices, so the pages before theirs are there, but empty."""
    ranges = tuple((jobs.start & ids.SINGLE, jobs[-1] & ids.SINGLE, jobs.step) for jobs in stretches)
    first, last = (ranges[0][0] - 1) // PAGE, (ranges[-1][1] - 1) // PAGE
    rest = "WHERE number = ? AND page BETWEEN ? AND ?"
    pages = {
        page: rows for _, page, rows in tables.select(database, tables.PAGES, rest, [number, first, last])
    }
    for start, end, step in ranges:
        members = range(start, end + 1, step)
        for page in [page for page, rows in pages.items() if not rows]:
            if lost := ids.clip(members, (page * PAGE + 1, (page + 1) * PAGE)):
                raise lost_parameters(ids.show(number << ids.BITS | lost[0]))
    return Members(ranges, tuple(pages.get(page, b"") for page in range(last + 1)) if pages else ())
