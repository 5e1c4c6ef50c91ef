"""The facts about finished jobs that a submit or a retry needs, since the scheduler remembers none of them.

What those facts mean for a job is decided in `scheduling/jobs/dependencies.py`.
"""

import sqlite3
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import attrgetter

from msgspec.structs import replace

from actorsched.nodes.distributor.store import loading, queries, records, tables, tombstones
from actorsched.nodes.distributor.store.blobs import Blobs
from actorsched.nodes.distributor.store.schema import NEEDS_SUCCESS, NEEDS_THE_LOST
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.payloads import Missing
from actorsched.nodes.protocol.messages.requests import Selection, Submit
from actorsched.nodes.protocol.specs import FINISHED, State
from actorsched.nodes.scheduling.events import RetryFacts, SubmitFacts, SubmittedBefore
from actorsched.nodes.scheduling.records import BadEnding, JobRow

ROWS = 20_000  # A page of a retry selects no more, since the scheduler decides nothing else meanwhile.

_UNSUCCESSFUL = tuple(sorted(FINISHED - {State.SUCCEEDED}))
_LAST = attrgetter("last")


def bad_endings(
    database: sqlite3.Connection, interval: ids.Interval, apart_from: Sequence[JobRow] = ()
) -> list[BadEnding]:
    """The first job in the interval that did not succeed, and then one such job that has been forgotten."""
    found = queries.job_ranges(database, Selection((interval,), _UNSUCCESSFUL), "state, reason FROM jobs")
    kept = (
        BadEnding((part.start, part.start), State(state), records.unpack_reason(reason))
        for jobs, (state, reason) in found
        for part in _outside(jobs, apart_from)
    )
    endings = list(islice(kept, 1))
    if forgotten := tombstones.find(database, tombstones.Kind.UNSUCCESSFUL, interval):
        endings.append(BadEnding(forgotten, None))
    return endings


def for_submit(
    database: sqlite3.Connection, blobs: Blobs, submit: Submit
) -> SubmittedBefore | Missing | SubmitFacts:
    """Raises BadInput if it depends on a job that does not exist."""
    if submit.resent:
        for table in "submissions", "forgotten_keys":
            for (number,) in database.execute(f"SELECT number FROM {table} WHERE key = ?", [submit.key]):
                return SubmittedBefore(number)
    after = {need for new in submit.submissions for need in new.after if not ids.is_provisional(need)}
    after_any = {need for new in submit.submissions for need in new.after_any if not ids.is_provisional(need)}
    if any(last > ids.EVERYTHING[1] for _, last in after | after_any):
        raise BadInput("a dependency reaches past the highest id that a job can have")
    unsuccessful = {need: endings for need in after if (endings := bad_endings(database, need))}
    for need in unsuccessful:
        if not queries.exists(database, need):
            raise BadInput(
                f"there is no job {ids.show_interval(need)}; it has been forgotten, and is not known to have "
                "succeeded, so no job can run --after it"
            )
    queries.verify(database, Selection(tuple(after | after_any)))
    if missing := blobs.missing({name for new in submit.submissions for name in new.blobs}):
        return Missing(missing)
    return SubmitFacts(unsuccessful)


def for_retry(database: sqlite3.Connection, selection: Selection, after: int, before: float) -> RetryFacts:
    """One page of the selected jobs that had finished by `before`, with the skipped jobs below them."""
    if after < 0:
        queries.verify(database, selection)
    states = tuple(sorted(FINISHED & set(selection.states))) if selection.states else _UNSUCCESSFUL
    page = list(islice(_rows(database, replace(selection, states=states), after), ROWS)) if states else []
    selected: defaultdict[int, list[JobRow]] = defaultdict(list)
    for row in page:
        if (row.finished or 0.0) <= before:
            selected[row.first >> ids.BITS].append(row)
    needs = _needs_from(database, min(selected)) if selected else {}

    rows: list[JobRow] = []
    has_waiters = False
    for number in sorted(selected.keys() | needs.keys()):  # A job depends only on older ones.
        own = selected.get(number, [])
        kinds = {kind for kind, interval in needs.get(number, ()) if _overlap(rows, interval)}
        has_waiters = has_waiters or (bool(kinds) and _is_unfinished(database, number))
        rows += _with_skipped(database, number, own) if NEEDS_SUCCESS in kinds else own

    saved = loading.with_submissions(database, rows)
    intervals = {interval for submission in saved.submissions for interval in submission.after}
    return RetryFacts(
        saved,
        selected={row.first for own in selected.values() for row in own},
        unsuccessful={need: endings for need in intervals if (endings := bad_endings(database, need, rows))},
        damaged={number for number, own in needs.items() for kind, _ in own if kind == NEEDS_THE_LOST},
        has_waiters=has_waiters,
        after=page[-1].last if len(page) == ROWS else None,
    )


def _needs_from(database: sqlite3.Connection, lowest: int) -> dict[int, list[tuple[int, ids.Interval]]]:
    """The kinds and intervals that each submission needs, from that number on."""
    needs = defaultdict(list)
    for number, kind, first, last in tables.select(database, tables.NEEDS, "WHERE number >= ?", [lowest]):
        needs[number].append((kind, (first, last)))
    return needs


def _with_skipped(database: sqlite3.Connection, number: int, selected: list[JobRow]) -> list[JobRow]:
    """The selected rows of a submission and the rest of its skipped jobs, in order."""
    skipped = _rows(database, Selection((ids.whole(number),), (State.SKIPPED,)))
    others = [_part(row, jobs) for row in skipped for jobs in _outside(row.ids, selected)]
    return sorted(selected + others, key=_LAST)


def _is_unfinished(database: sqlite3.Connection, number: int) -> bool:
    query = "SELECT 1 FROM jobs WHERE first BETWEEN ? AND ? AND finished IS NULL"
    return database.execute(query, ids.whole(number)).fetchone() is not None


def _rows(database: sqlite3.Connection, selection: Selection, after: int = -1) -> Iterator[JobRow]:
    """Each row is cut down to its selected members."""
    for jobs, stored in queries.job_ranges(database, selection, f"{tables.JOBS.all} FROM jobs", after):
        yield _part(loading.job_row(tables.JOBS.checked(stored)), jobs)


def _part(row: JobRow, jobs: range) -> JobRow:
    return replace(row, first=jobs.start, last=jobs[-1])


def _overlap(rows: list[JobRow], interval: ids.Interval) -> bool:
    at = bisect_left(rows, interval[0], key=_LAST)
    return at < len(rows) and rows[at].first <= interval[1]


def _outside(jobs: range, rows: Sequence[JobRow]) -> Iterator[range]:
    """The stretches of `jobs` that are in none of the rows, which are in order."""
    at = bisect_left(rows, jobs.start, key=_LAST)
    while jobs and at < len(rows) and rows[at].first <= jobs[-1]:
        if earlier := ids.clip(jobs, (jobs.start, rows[at].first - 1)):
            yield earlier
        jobs, at = ids.clip(jobs, (rows[at].last + 1, jobs[-1])), at + 1
    if jobs:
        yield jobs
