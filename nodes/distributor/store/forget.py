"""Deletes finished jobs and gives their space back, a little at a time so that commits get their turn."""

import contextlib
import json
import math
import sqlite3
from collections import Counter
from collections.abc import Generator
from itertools import islice
from typing import Any

from actorsched.nodes.distributor.store import completeness, loading, queries, saving, tables, tombstones
from actorsched.nodes.distributor.store.blobs import Blobs
from actorsched.nodes.distributor.store.database import checkpoint, transaction
from actorsched.nodes.distributor.store.schema import NEEDS_RESULTS, NEEDS_SUCCESS
from actorsched.nodes.distributor.store.tables import as_list
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.payloads import PIECE
from actorsched.nodes.protocol.messages.requests import Forget, Forgotten
from actorsched.nodes.protocol.specs import State

ROWS = 500
CHUNKS, CHUNK_BYTES = 1000, 8 << 20  # These bound a step, since output and arguments can be large.
KEPT_KEYS = 10_000
PAGES = 512  # Moving one takes room in the log, and the disk may be nearly full.
# SQLite searches all the free pages for each that it gives back, so they must not pile up until the end.
MOST_FREE_PAGES = 4096
# If commits have left more than this, it is quicker to fill them first, and then delete that bit by bit.
# It must be well above what a step of ours leaves, or filling and deleting would take turns for ever.
FILLED_ABOVE = 16_384


_AMONG = "IN (SELECT value FROM json_each(?1))"


def forget(
    database: sqlite3.Connection, request: Forget, blobs: Blobs, totals: Counter[State], now: float
) -> Forgotten:
    after = -1 if request.after is None else request.after
    if (free := _free_pages(database)) > MOST_FREE_PAGES:
        _fill(database) if free > FILLED_ABOVE else _shrink(database)
        return Forgotten(0, after)
    until = now - request.older_than if request.older_than else math.inf
    old_enough = "SELECT first, last, step, state, attempt FROM jobs WHERE finished <= :until"
    columns = f"state, attempt, first, last FROM ({old_enough})"
    if found := list(
        islice(queries.job_ranges(database, request.selection, columns, after, until=until), ROWS)
    ):
        with transaction(database):
            tables.set_counter(database, "highest number", loading.next_number(database) - 1)
            forgotten, after = _delete(database, found)
        totals.subtract(forgotten)
        return Forgotten(forgotten.total(), after)
    orphans = "SELECT rowid, length(rows) FROM pages WHERE number NOT IN (SELECT number FROM submissions)"
    with transaction(database):
        deleted = _delete_some(database, "blobs", blobs.unused())
        deleted = deleted or _delete_some(database, "pages", database.execute(orphans))
    if not deleted and not _shrink(database):
        unused = "DELETE FROM environments WHERE digest NOT IN (SELECT environment FROM submissions)"
        if not database.execute(unused).rowcount:
            return Forgotten(0, None)
    return Forgotten(0, ids.EVERYTHING[1])


def _delete(database: sqlite3.Connection, found: list[tuple[range, Any]]) -> tuple[Counter[State], int]:
    """Returns how many of each state went, and the id up to which it got."""
    ran = {jobs.start for jobs, (_, attempts, *_) in found if attempts}
    any_needed = database.execute(f"SELECT 1 FROM needs WHERE kind = {NEEDS_RESULTS}").fetchone()
    needed = {job for job in ran if _is_needed(database, job)} if any_needed else set()
    end = _delete_output(database, sorted(ran - needed)) or found[-1][0][-1] + 1
    forgotten: Counter[str] = Counter()
    whole, gone, numbers = [], [], Counter[int]()
    for jobs, (state, _, first, last) in found:
        if jobs.start < end and jobs.start not in needed:
            forgotten[state] += len(jobs)
            numbers[first >> ids.BITS] += len(jobs)
            gone.append((jobs, state))
            if (jobs.start, jobs[-1]) == (first, last):
                whole.append(first)
            else:  # Members that have never run, or they would have a row each.
                saving.cut_out(database, jobs)
    database.execute(f"DELETE FROM jobs WHERE first {_AMONG}", [as_list(whole)])
    database.execute(f"DELETE FROM attempts WHERE job {_AMONG}", [as_list(whole)])
    query = f"""
        SELECT json_group_array(value) FROM json_each(?) WHERE NOT EXISTS
        (SELECT 1 FROM jobs WHERE first BETWEEN value << {ids.BITS} AND value << {ids.BITS} | {ids.SINGLE})
    """
    emptied = database.execute(query, [as_list(list(numbers))]).fetchone()
    for number in numbers.keys() - json.loads(emptied[0]):
        completeness.lower_counts(database, number, numbers[number])
    _keep_keys(database, emptied)
    query = f"SELECT DISTINCT first FROM needs WHERE number {_AMONG} AND +kind = {NEEDS_SUCCESS}"
    no_longer_needed = [first for (first,) in database.execute(query, emptied)]
    for table in "submissions", "needs", "blob_uses":
        database.execute(f"DELETE FROM {table} WHERE number {_AMONG}", emptied)
    tombstones.note(database, gone, no_longer_needed)
    return Counter({State(state): count for state, count in forgotten.items()}), end - 1


def _keep_keys(database: sqlite3.Connection, numbers: tuple[str]) -> None:
    query = f"SELECT number, key FROM submissions WHERE number {_AMONG} AND key IS NOT NULL"
    if keys := database.execute(query, numbers).fetchall():
        tables.insert(database, tables.FORGOTTEN_KEYS, keys, "IGNORE")
        too_old = "SELECT number FROM forgotten_keys ORDER BY number DESC LIMIT 1 OFFSET ?"
        database.execute(f"DELETE FROM forgotten_keys WHERE number <= ({too_old})", [KEPT_KEYS])


def _is_needed(database: sqlite3.Connection, job: int) -> bool:
    """Whether an unfinished call has it as an argument."""
    query = f"""
        SELECT 1 FROM needs WHERE kind = {NEEDS_RESULTS} AND first IN (?1, ?2) AND last >= ?1 AND EXISTS (
            SELECT 1 FROM jobs WHERE finished IS NULL
            AND jobs.first BETWEEN number << {ids.BITS} AND number << {ids.BITS} | {ids.SINGLE}
        )
    """
    return database.execute(query, [job, job & ~ids.SINGLE]).fetchone() is not None


def _delete_output(database: sqlite3.Connection, jobs: list[int]) -> int | None:
    """Deletes that of one job after another, up to a limit. Returns the first job that still has some."""
    chunks, among = f"FROM output WHERE job {_AMONG} ORDER BY job", [as_list(jobs)]
    _delete_some(database, "output", database.execute(f"SELECT rowid, length(data) {chunks}", among))
    left = database.execute(f"SELECT job {chunks} LIMIT 1", among).fetchone()
    return left[0] if left else None


def _delete_some(
    database: sqlite3.Connection, table: str, rows: sqlite3.Cursor | Generator[tuple[int, int], None, None]
) -> bool:
    """Deletes the first few of these rows, which come with their sizes. Returns whether there were any."""
    doomed, room = [], CHUNK_BYTES
    with contextlib.closing(rows):
        for rowid, size in islice(rows, CHUNKS):
            doomed.append(rowid)
            if (room := room - size) <= 0:
                break
    return bool(database.execute(f"DELETE FROM {table} WHERE rowid {_AMONG}", [as_list(doomed)]).rowcount)


def _free_pages(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA freelist_count").fetchone()[0])


def _fill(database: sqlite3.Connection) -> None:
    """Fills free pages with a piece of a blob that is unused, which goes as those do, even after a crash."""
    query = f"SELECT coalesce(max(offset) + {PIECE}, 0) FROM blobs WHERE name = ?"
    (offset,) = database.execute(query, [name := "0" * 64]).fetchone()
    tables.insert(database, tables.BLOBS, [(name, offset, PIECE, bytes(PIECE))])
    checkpoint(database)


def _shrink(database: sqlite3.Connection) -> bool:
    """Returns whether there is more to give back."""
    database.executescript(f"PRAGMA incremental_vacuum({PAGES})")
    more = _free_pages(database) > 0
    checkpoint(database, shrink_log=not more)
    return more
