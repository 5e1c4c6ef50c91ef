"""Makes a sound state file out of the rows of a damaged one that can still be read."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from actorsched.actors import codec
from actorsched.nodes.distributor import files, ownership
from actorsched.nodes.distributor.store import database, loading, saving, schema
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError, BadInput
from actorsched.nodes.protocol.specs import PAGE, Options, Spec
from actorsched.nodes.scheduling.records import environment_digest

ID_GAP = 100_000  # The newest submissions may be the lost ones, and an id must never name two jobs.
_KEYS = {"counters": "name", "attempts": "job"}  # The other tables have a rowid.
_SUBMISSION = f"first >> {ids.BITS}"

Row = tuple[Any, ...]


def run(folder: str) -> str:
    """Returns an account of what it did."""
    path = os.path.join(folder, database.STATE_FILE)
    if not os.path.exists(path):
        raise BadInput(f"there is no {path}")
    epoch = ownership.claim(folder, period=1.0, standby=False)
    try:
        with contextlib.suppress(database.Damaged, ValueError, sqlite3.DatabaseError):
            with contextlib.closing(database.open_database(folder, check_all=True)) as sound:
                loading.load(sound)
            return f"{path} is sound, and was left as it is"
        account = _rebuild(path, path + ".new")
        kept = f"{path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}"
        os.link(path, kept)
        with contextlib.suppress(FileNotFoundError):
            os.rename(path + "-wal", kept + "-wal")
        os.replace(path + ".new", path)
        files.sync_folder(folder)
        return f"{account}\nthe damaged file is now {kept}"
    finally:
        ownership.resign(folder, epoch)


def _rebuild(damaged: str, path: str) -> str:
    with contextlib.closing(database.create(path)) as new, database.transaction(new):
        unreadable = []
        for table in schema.NAMES:
            gaps: list[int] = []
            for row in _readable_rows(damaged, table, gaps):
                with contextlib.suppress(sqlite3.Error):
                    if _makes_sense(table, row):
                        saving.insert(new, f"OR IGNORE INTO {table}", [row])
            if gaps:
                unreadable.append(table)
        _mend(new)
        (highest,) = new.execute(f"SELECT coalesce(max({_SUBMISSION}), 0) FROM jobs").fetchone()
        highest = max(highest, loading.next_number(new)) + ID_GAP
        saving.insert(new, "OR REPLACE INTO counters", [("highest number", highest)])
        lost = new.execute(
            f"DELETE FROM jobs WHERE {_SUBMISSION} NOT IN (SELECT number FROM submissions)"
        ).rowcount
        jobs, unfinished = new.execute(
            "SELECT total(members), total(members * (finished IS NULL))"
            " FROM (SELECT (last - first) / step + 1 AS members, finished FROM jobs)"
        ).fetchone()
        try:
            loading.load(new)
        except ValueError as error:
            raise ActorschedError(
                f"too little of {damaged} can be read ({error}); it was left as it is"
            ) from None
    account = f"kept {jobs:,.0f} jobs, {unfinished:,.0f} of them unfinished"
    if unreadable or lost:
        account += f"; part of the {' and '.join(unreadable or ['jobs'])} could not be read, and is lost"
    return f"{account}\nnew ids start at {highest + 1}"


def _readable_rows(path: str, table: str, gaps: list[int]) -> Iterator[Row]:
    """Reads on after a damaged page by seeking past it in ever longer strides, and then back."""
    key = _KEYS.get(table, "rowid")
    pending = [(-1, ids.EVERYTHING[1])]
    with contextlib.closing(database.read_only(path)) as old:
        old.text_factory = lambda data: data.decode(errors="replace")
        tries = 0
        while pending and (tries := tries + 1) < 200_000:
            after, last = pending.pop()
            where = "" if table == "counters" else f"WHERE {key} > {after} AND {key} <= {last}"
            try:
                for row in old.execute(f"SELECT {key}, * FROM {table} {where} ORDER BY 1"):
                    yield row[1:]
                    after = row[0] - (table == "attempts")  # Its key repeats.
            except sqlite3.DatabaseError:
                gaps.append(after)
                if table != "counters" and last - after > 1:
                    middle = (after + last) // 2
                    pending += (after, middle), (middle, last)


def _makes_sense(table: str, row: Row) -> bool:
    try:
        if table == "environments":
            return bool(environment_digest(row[1]) == row[0])
        if table == "submissions":
            return bool(codec.decode(row[5], Options) and codec.decode(row[6], Spec))
    except (ValueError, TypeError, msgspec.MsgspecError):
        return False
    return True


def _mend(new: sqlite3.Connection) -> None:
    """Fails the unfinished jobs that could only run wrongly, or twice."""
    broken = [
        number
        for number, spec, has_environment in new.execute(
            "SELECT number, spec, environment IN (SELECT digest FROM environments) FROM submissions"
        )
        if not has_environment or (codec.decode(spec, Spec).columns and not _has_all_pages(new, number))
    ]
    fail = "UPDATE jobs SET state = 'failed', reason = ?, finished = ?, worker = NULL"
    fail += " WHERE finished IS NULL AND "
    why = "what it needs was lost when the state file was damaged; submit it again", time.time()
    new.executemany(fail + "first BETWEEN ? AND ?", [(*why, *ids.whole(number)) for number in broken])
    new.execute(fail + "state IN ('sent', 'running') AND worker NOT IN (SELECT id FROM workers)", why)


def _has_all_pages(new: sqlite3.Connection, number: int) -> bool:
    (last,) = new.execute(
        "SELECT max(last) FROM jobs WHERE first BETWEEN ? AND ?", ids.whole(number)
    ).fetchone()
    needed = -(-((last or 0) & ids.SINGLE) // PAGE)
    query = "SELECT count(*) FROM pages WHERE number = ? AND page < ?"
    return bool(new.execute(query, [number, needed]).fetchone()[0] == needed)
