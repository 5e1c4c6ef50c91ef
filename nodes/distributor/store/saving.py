"""Writes one batch of the scheduler's changes in one transaction."""

import sqlite3
from collections import Counter
from typing import cast

from msgspec.structs import replace

from actorsched.nodes.distributor.store import loading, records, tables
from actorsched.nodes.distributor.store.database import transaction
from actorsched.nodes.distributor.store.schema import (
    NEEDS_END,
    NEEDS_RESULTS,
    NEEDS_SUCCESS,
    StoredSubmission,
)
from actorsched.nodes.distributor.store.tables import JOBS, Row, as_list, insert
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import AttemptInfo
from actorsched.nodes.protocol.messages.work import CHECKPOINT
from actorsched.nodes.scheduling.records import BUNDLE_STEP, Changes, JobRow, SubmissionRow

KEPT_EVENTS = 10_000
LARGE_BUNDLE = 8  # Jobs. From here on, a statement of its own is quicker than binding each job's row.

# It is given the first job, a list with the checksum of each, and the columns that they share.
_EACH_OF_A_BUNDLE = f"""
    INSERT OR REPLACE INTO jobs (checksum, {", ".join(JOBS.columns)})
    SELECT value, ?1 + (key << {ids.BITS}), ?1 + (key << {ids.BITS}), 1,
    {", ".join(f"?{at}" for at in range(3, len(JOBS.columns)))} FROM json_each(?2)
"""


def save(database: sqlite3.Connection, changes: Changes) -> None:
    with transaction(database):
        insert(database, tables.ENVIRONMENTS, list(changes.environments.items()), "IGNORE")
        if changes.submissions:
            _save_submissions(database, changes)
        save_jobs(database, changes.jobs)
        insert(database, tables.ATTEMPTS, list(map(_attempt, changes.attempts)))
        _save_output(database, changes)
        for job, place in changes.stale_checkpoints.items():
            database.execute(
                f"DELETE FROM output WHERE job = ? AND stream >= {CHECKPOINT} AND (attempt, stream) < (?, ?)",
                [job, *place],
            )
        for worker_id, worker in changes.workers.items():
            if worker is None:
                database.execute("DELETE FROM workers WHERE id = ?", [worker_id])
            else:
                insert(database, tables.WORKERS, [(worker.id, records.pack(worker))])
        for key, node in changes.nodes.items():
            database.execute("DELETE FROM nodes WHERE name = ? AND host = ?", tables.escaped_row(key))
            insert(database, tables.NODES, [(*key, records.pack(node))] if node else [])
        if changes.events:
            insert(database, tables.EVENTS, [(event.number, records.pack(event)) for event in changes.events])
            database.execute(
                "DELETE FROM events WHERE number <= ?", [changes.events[-1].number - KEPT_EVENTS]
            )


def save_retry(database: sqlite3.Connection, rows: list[JobRow]) -> None:
    with transaction(database):
        for row in rows:
            if ids.is_member(row.first) and not row.attempt:  # Members that never ran may share their row.
                cut_out(database, row.ids)
        save_jobs(database, rows)


def save_jobs(database: sqlite3.Connection, rows: list[JobRow]) -> None:
    insert(database, JOBS, [_job(row) for row in rows if row.step != BUNDLE_STEP])
    singles: list[Row] = []
    for row in [row for row in rows if row.step == BUNDLE_STEP]:
        _first, _last, _step, *shared = tables.escaped_row(_job(row))
        if len(row.ids) < LARGE_BUNDLE:
            singles += [(job, job, 1, *shared) for job in row.ids]
        else:
            checksums = [tables.checksum(job, job, 1, *shared) for job in row.ids]
            database.execute(_EACH_OF_A_BUNDLE, [row.first, as_list(checksums), *shared])
    insert(database, JOBS, singles)


def cut_out(database: sqlite3.Connection, jobs: range) -> None:
    """Deletes these members of one row, and keeps those before and after them."""
    [stored] = tables.select(database, JOBS, "WHERE first <= ? ORDER BY first DESC LIMIT 1", [jobs.start])
    row = loading.job_row(stored)
    database.execute("DELETE FROM jobs WHERE first = ?", [row.first])
    kept = replace(row, last=jobs.start - row.step), replace(row, first=jobs[-1] + row.step)
    insert(database, JOBS, [_job(part) for part in kept if part.ids])


def _save_submissions(database: sqlite3.Connection, changes: Changes) -> None:
    members = Counter[int]()
    for jobs in {row.first: row for row in changes.jobs if ids.is_member(row.first)}.values():
        members[jobs.first >> ids.BITS] += len(jobs.ids)
    submissions: list[Row] = []
    needs: list[Row] = []
    for row in changes.submissions:
        needs += (own := _needs(row) if row.after or row.after_any else [])
        submissions += _submissions(row, members.get(row.number, 1), len(own))
    insert(database, tables.SUBMISSIONS, submissions, "ABORT")
    insert(database, tables.NEEDS, needs)
    pages = [(row.number, *page) for row in changes.submissions for page in enumerate(row.pages)]
    insert(database, tables.PAGES, pages)
    insert(
        database, tables.BLOB_USES, [(row.number, name) for row in changes.submissions for name in row.blobs]
    )


def _submissions(row: SubmissionRow, jobs: int, needs: int) -> list[Row]:
    """A bundle gets a row for each of its jobs."""
    stored = StoredSubmission(
        number=row.number - len(row.earlier),
        submitted=row.submitted,
        name="",
        environment=cast(bytes, bytearray(row.environment)),  # `sqlite3` binds this far faster than bytes.
        key=row.key,
        job_count=jobs,
        need_count=needs,
        page_count=len(row.pages),
        options=cast(bytes, bytearray(records.pack_options(row.options))),
        spec=b"",
    )
    rows = []
    for spec in *row.earlier, row.spec:
        stored.name, stored.spec = spec.name, records.pack(spec)
        rows.append(tables.SUBMISSIONS.row_of(stored))
        stored.number, stored.key = stored.number + 1, None
    return rows


def _needs(row: SubmissionRow) -> list[Row]:
    results = row.spec.function.results if row.spec.function else ()
    # For `forget` to find them by their first id, they are one job or a whole submission.
    kept = [(first, last) if first == last else ids.whole(first >> ids.BITS) for first, last, _ in results]
    kinds = (NEEDS_END, row.after_any), (NEEDS_SUCCESS, row.after), (NEEDS_RESULTS, kept)
    return [(row.number, kind, *need) for kind, intervals in kinds for need in dict.fromkeys(intervals)]


def _job(row: JobRow) -> Row:
    options = row.options and records.pack_options(row.options)
    reason = row.reason and records.pack_reason(row.reason)
    return JOBS.row_of(replace(row, needs_free_slot=int(row.needs_free_slot), options=options, reason=reason))


def _attempt(attempt: AttemptInfo) -> Row:
    if attempt.reason is not None:
        attempt = replace(attempt, reason=records.pack_reason(attempt.reason))
    return tables.ATTEMPTS.row_of(attempt)


def _save_output(database: sqlite3.Connection, changes: Changes) -> None:
    rows: list[Row] = []
    for chunk in changes.output:
        stream = chunk.job, chunk.attempt, chunk.stream
        if chunk.head is not None:
            insert(database, tables.OUTPUT, rows, "IGNORE")
            rows = []
            database.execute(
                "DELETE FROM output WHERE job = ? AND attempt = ? AND stream = ? AND reaches > ?",
                [*stream, chunk.head],
            )
        rows.append((*stream, chunk.offset + len(chunk.data), chunk.data))
    insert(database, tables.OUTPUT, rows, "IGNORE")
