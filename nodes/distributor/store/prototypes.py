"""Puts a stored job together again as a submission, for a client to clone."""

import sqlite3
from collections.abc import Iterable

from actorsched.nodes.distributor.store import loading, records, tables
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import lost_parameters
from actorsched.nodes.protocol.messages.requests import Prototype
from actorsched.nodes.protocol.specs import PAGE, Members, Spec, Submission


def assemble(
    database: sqlite3.Connection,
    stretches: list[range],
    options: bytes | None,
    after: tuple[ids.Interval, ...],
    after_any: tuple[ids.Interval, ...],
) -> Prototype:
    """The stretches ascend, within one submission. `options` are theirs, if they have been changed."""
    number = stretches[0].start >> ids.BITS
    stored = loading.submission(database, number)
    blobs = tables.select(database, tables.BLOB_USES, "WHERE number = ?", [number])
    submission = Submission(
        records.unpack(stored["spec"], Spec),
        records.unpack_options(options or stored["options"]),
        _members(database, number, stretches) if ids.is_member(stretches[0].start) else None,
        after=after,
        after_any=after_any,
        blobs=tuple(name for _, name in blobs),
    )
    return Prototype(submission, loading.environment(database, stored["environment"], number))


def joined(stretches: Iterable[range]) -> list[range]:
    """Each member that has run has a row of its own."""
    found: list[range] = []
    for jobs in stretches:
        step = jobs.start - found[-1][-1] if found else 0
        if found and all(len(it) == 1 or it.step == step for it in (found[-1], jobs)):
            found[-1] = range(found[-1].start, jobs[-1] + 1, step)
        else:
            found.append(jobs)
    return found


def _members(database: sqlite3.Connection, number: int, stretches: list[range]) -> Members:
    """They keep their indices, so the pages before theirs are there, but empty."""
    ranges = tuple((it.start & ids.SINGLE, it[-1] & ids.SINGLE, it.step) for it in stretches)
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
