"""Writes one batch of the scheduler's changes in one transaction."""

import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from msgspec.structs import astuple

from actorsched.actors import codec
from actorsched.nodes.distributor.store.database import transaction
from actorsched.nodes.distributor.store.schema import NEEDS_END, NEEDS_RESULTS, NEEDS_SUCCESS
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.work import CHECKPOINT
from actorsched.nodes.protocol.os_text import to_os
from actorsched.nodes.scheduling.records import BUNDLE_STEP, Changes, JobRow, SubmissionRow

ROWS_IN_A_STATEMENT = 512
BYTES_IN_A_STATEMENT = 128 << 10  # Each cached statement keeps a copy of what it was last given.
KEPT_EVENTS = 10_000

# The rows that are given go in place of the braces.
_EACH_OF_BUNDLES = f"""
    OR REPLACE INTO jobs SELECT number << {ids.BITS} | {ids.SINGLE}, number << {ids.BITS} | {ids.SINGLE}, 1,
    {", ".join(f"column{at + 1}" for at in range(3, len(JobRow.__struct_fields__)))}
    FROM ({{}}) CROSS JOIN submissions ON number BETWEEN column1 >> {ids.BITS} AND column2 >> {ids.BITS}
"""

_encode_options = lru_cache(maxsize=256)(codec.encode)


def save(database: sqlite3.Connection, changes: Changes) -> None:
    with transaction(database):
        insert(database, "OR IGNORE INTO environments", list(changes.environments.items()))
        insert(database, "INTO submissions", [it for row in changes.submissions for it in _submissions(row)])
        pages = [(row.number, *page) for row in changes.submissions for page in enumerate(row.pages)]
        insert(database, "INTO pages", pages)
        insert(
            database,
            "OR IGNORE INTO needs",
            [it for row in changes.submissions if row.after or row.after_any for it in _needs(row)],
        )
        uses = [(row.number, name) for row in changes.submissions for name in row.blobs]
        insert(database, "OR IGNORE INTO blob_uses", uses)
        save_jobs(database, changes.jobs)
        insert(database, "OR REPLACE INTO attempts", [astuple(row) for row in changes.attempts])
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
                insert(database, "OR REPLACE INTO workers", [(worker.id, codec.encode(worker))])
        for key, node in changes.nodes.items():
            database.execute("DELETE FROM nodes WHERE name = ? AND host = ?", [*map(escaped, key)])
            insert(database, "INTO nodes", [(*key, codec.encode(node))] if node else [])
        if changes.events:
            insert(
                database, "OR REPLACE INTO events", [(it.number, codec.encode(it)) for it in changes.events]
            )
            database.execute(
                "DELETE FROM events WHERE number <= ?", [changes.events[-1].number - KEPT_EVENTS]
            )


def save_jobs(database: sqlite3.Connection, rows: list[JobRow]) -> None:
    insert(database, "OR REPLACE INTO jobs", [_job(row) for row in rows if row.step != BUNDLE_STEP])
    insert(database, _EACH_OF_BUNDLES, [_job(row) for row in rows if row.step == BUNDLE_STEP])


def cut_out(database: sqlite3.Connection, jobs: range) -> None:
    """Deletes these members of one row, and keeps those before and after them."""
    query = "SELECT * FROM jobs WHERE first <= ? ORDER BY first DESC LIMIT 1"
    first, last, step, *rest = database.execute(query, [jobs.start]).fetchone()
    database.execute("DELETE FROM jobs WHERE first = ?", [first])
    kept = [(first, jobs.start - step), (jobs[-1] + step, last)]
    insert(database, "INTO jobs", [(*ends, step, *rest) for ends in kept if ends[0] <= ends[1]])


def insert(database: sqlite3.Connection, into: str, rows: Sequence[tuple[object, ...]]) -> None:
    """Many rows to a statement: `executemany` gives up the GIL for each, and waits to get it back."""
    if not rows:
        return
    width = len(rows[0])
    most = min(ROWS_IN_A_STATEMENT, database.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width)
    if isinstance(rows[0][-1], bytes):
        size = sum([len(last) for row in rows if isinstance(last := row[-1], bytes)])
        most = max(1, min(most, BYTES_IN_A_STATEMENT * len(rows) // (size + 1)))
    done = 0
    while left := len(rows) - done:
        if (count := min(most, left)) > 8:  # Few shapes, as each stays in the cache of statements.
            count = 1 << count.bit_length() - 1
        statement, values = (
            _statement(into, width, count),
            list(chain.from_iterable(rows[done : done + count])),
        )
        try:
            database.execute(statement, values)
        except UnicodeEncodeError:  # A name or reason quotes a file name that is not UTF-8.
            database.execute(statement, [escaped(it) if isinstance(it, str) else it for it in values])
        done += count


def escaped(text: str) -> str:
    return to_os(text).decode(errors="backslashreplace")


@lru_cache(maxsize=512)
def _statement(into: str, width: int, count: int) -> str:
    row = f"({','.join('?' * width)})"
    return "INSERT " + (into if "{}" in into else into + " {}").format(f"VALUES {','.join([row] * count)}")


def _submissions(row: SubmissionRow) -> list[tuple[object, ...]]:
    """`sqlite3` binds a bytearray several times faster than bytes."""
    environment, options = bytearray(row.environment), bytearray(_encode_options(row.options))
    first, at = row.number - len(row.earlier), row.submitted
    return [
        (
            number,
            at,
            spec.name,
            environment,
            row.key if number == first else None,
            options,
            codec.encode(spec),
        )
        for number, spec in enumerate((*row.earlier, row.spec), first)
    ]


def _needs(row: SubmissionRow) -> list[tuple[int, int, int, int]]:
    results = row.spec.function.results if row.spec.function else ()
    # For `forget` to find them by their first id, they are one job or a whole submission.
    kept = [(first, last) if first == last else ids.whole(first >> ids.BITS) for first, last, _ in results]
    kinds = (NEEDS_END, row.after_any), (NEEDS_SUCCESS, row.after), (NEEDS_RESULTS, kept)
    return [(row.number, kind, *interval) for kind, intervals in kinds for interval in intervals]


def _job(row: JobRow) -> tuple[object, ...]:
    values = astuple(row)
    return values if row.options is None else (*values[:12], _encode_options(row.options), *values[13:])


def _save_output(database: sqlite3.Connection, changes: Changes) -> None:
    rows: list[tuple[object, ...]] = []
    for chunk in changes.output:
        stream = chunk.job, chunk.attempt, chunk.stream
        if chunk.head is not None:
            insert(database, "OR IGNORE INTO output", rows)
            rows = []
            database.execute(
                "DELETE FROM output WHERE job = ? AND attempt = ? AND stream = ? AND reaches > ?",
                [*stream, chunk.head],
            )
        rows.append((*stream, chunk.offset + len(chunk.data), chunk.data))
    insert(database, "OR IGNORE INTO output", rows)
