"""Writes one batch of the scheduler's changes in one transaction."""

import sqlite3
from collections import Counter
from operator import attrgetter

from actorsched.nodes.distributor.store import records, tables
from actorsched.nodes.distributor.store.database import transaction
from actorsched.nodes.distributor.store.live_views.reading import as_list
from actorsched.nodes.distributor.store.schema import NEEDS_END, NEEDS_RESULTS, NEEDS_SUCCESS
from actorsched.nodes.distributor.store.tables import JOBS, Row, insert
from actorsched.nodes.protocol import ids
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

_attempt = attrgetter(*tables.ATTEMPTS.columns)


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
            insert(database, tables.EVENTS, [(it.number, records.pack(it)) for it in changes.events])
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
    for row in [it for it in rows if it.step == BUNDLE_STEP]:
        shared = tables.escaped_row(_job(row)[3:])
        if len(row.ids) < LARGE_BUNDLE:
            singles += [(job, job, 1, *shared) for job in row.ids]
        else:
            checksums = [tables.checksum(job, job, 1, *shared) for job in row.ids]
            database.execute(_EACH_OF_A_BUNDLE, [row.first, as_list(checksums), *shared])
    insert(database, JOBS, singles)


def cut_out(database: sqlite3.Connection, jobs: range) -> None:
    """Deletes these members of one row, and keeps those before and after them."""
    [row] = tables.select(database, JOBS, "WHERE first <= ? ORDER BY first DESC LIMIT 1", [jobs.start])
    first, last, step, *rest = row
    database.execute("DELETE FROM jobs WHERE first = ?", [first])
    kept = [(first, jobs.start - step), (jobs[-1] + step, last)]
    insert(database, JOBS, [(*ends, step, *rest) for ends in kept if ends[0] <= ends[1]])


def _save_submissions(database: sqlite3.Connection, changes: Changes) -> None:
    members = Counter[int]()
    for span in {it.first: it for it in changes.jobs if it.first & ids.SINGLE != ids.SINGLE}.values():
        members[span.first >> ids.BITS] += len(span.ids)
    submissions: list[Row] = []
    needs: list[Row] = []
    for row in changes.submissions:
        needs += (own := _needs(row) if row.after or row.after_any else [])
        submissions += _submissions(row, members.get(row.number, 1), len(own))
    insert(database, tables.SUBMISSIONS, submissions, "ABORT")
    insert(database, tables.NEEDS, needs)
    pages = [(row.number, *page) for row in changes.submissions for page in enumerate(row.pages)]
    insert(database, tables.PAGES, pages)
    insert(database, tables.BLOB_USES, [(row.number, it) for row in changes.submissions for it in row.blobs])


def _submissions(row: SubmissionRow, jobs: int, needs: int) -> list[Row]:
    """`sqlite3` binds a bytearray several times faster than bytes."""
    environment, options = bytearray(row.environment), bytearray(records.pack_options(row.options))
    first, at, pages = row.number - len(row.earlier), row.submitted, len(row.pages)
    return [
        (
            number, at, spec.name, environment, row.key if number == first else None,
            jobs, needs, pages, options, records.pack(spec),
        )
        for number, spec in enumerate((*row.earlier, row.spec), first)
    ]  # fmt: skip


def _needs(row: SubmissionRow) -> list[Row]:
    results = row.spec.function.results if row.spec.function else ()
    # For `forget` to find them by their first id, they are one job or a whole submission.
    kept = [(first, last) if first == last else ids.whole(first >> ids.BITS) for first, last, _ in results]
    kinds = (NEEDS_END, row.after_any), (NEEDS_SUCCESS, row.after), (NEEDS_RESULTS, kept)
    return [(row.number, kind, *it) for kind, intervals in kinds for it in dict.fromkeys(intervals)]


def _job(row: JobRow) -> Row:
    return (
        row.first, row.last, row.step, row.state, row.attempt, row.worker, row.failures, row.losses,
        int(row.careful), row.intent, row.reason, row.finished,
        row.options and records.pack_options(row.options),
        row.checkpoint, row.stalls, row.gpus, row.checkpoint_stream, row.checkpoint_size,
    )  # fmt: skip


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
