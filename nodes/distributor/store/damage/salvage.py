"""Makes a sound state file out of the rows of a damaged one that can still be read."""

import contextlib
import os
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator

from actorsched.nodes.distributor import atomic_files, ownership
from actorsched.nodes.distributor.store import allocators, database, loading, opening, records, tables
from actorsched.nodes.distributor.store.damage import checking, log_check, mending, readable_rows, sessions
from actorsched.nodes.distributor.store.damage.id_mark import IdMark
from actorsched.nodes.distributor.store.formats import migration
from actorsched.nodes.distributor.store.tables import Row, SqlTable
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError, BadInput
from actorsched.nodes.protocol.messages.cluster import Event
from actorsched.nodes.protocol.messages.work import Identity
from actorsched.nodes.protocol.specs import Spec
from actorsched.nodes.scheduling.records import NodeRow, environment_digest


def run(folder: str) -> str:
    """Returns an account of what it did."""
    path = os.path.join(folder, database.STATE_FILE)
    if not os.path.exists(path):
        raise BadInput(f"there is no {path}")
    with ownership.claim(folder, period=1.0, standby=False) as owner:
        if _is_sound(folder, owner.confirm):
            return f"{path} is sound, and nothing was dropped from it"
        kept = f"{path}.damaged-{time.strftime('%Y%m%d-%H%M%S')}-{owner.epoch}"
        try:
            with tempfile.TemporaryDirectory(dir=folder, prefix=".new-") as scratch:
                old, version = readable_rows.open_damaged(path, scratch)
                with contextlib.closing(old):
                    account = _rebuild(folder, old, version, new_path := os.path.join(scratch, "new"))
                owner.confirm()
                os.link(path, kept)
                with contextlib.suppress(FileNotFoundError):
                    os.rename(path + "-wal", kept + "-wal")
                os.replace(new_path, path)
                sessions.drop_link(folder)
            atomic_files.sync_folder(folder)
        except (OSError, sqlite3.Error, ValueError) as error:
            raise ActorschedError(f"cannot salvage {path} ({error}); it was left as it is") from None
        return f"{account}\nthe damaged file is now {kept}"


def _is_sound(folder: str, confirm: Callable[[], None]) -> bool:
    """A file of an older format counts as sound only if it can be migrated."""
    with (
        contextlib.suppress(database.Damaged, ValueError, sqlite3.DatabaseError),
        contextlib.closing(opening.open_database(folder, confirm, check_all=True)) as sound,
    ):
        loading.load(sound)
        return not mending.with_broken_checkpoints(sound)
    return False


def _rebuild(folder: str, old: sqlite3.Connection, version: int, path: str) -> str:
    with contextlib.closing(database.create(path)) as new, database.transaction(new):
        its_tables = tables.described_by(migration.SCRIPTS[version]).values()
        unreadable = [table.name for table in its_tables if not _copy(old, version, table, new)]
        log_path = os.path.join(folder, database.LOG_FILE)
        has_lost_commits = sessions.lost_commits(new, folder) or log_check.has_hole(log_path)
        (highest,) = new.execute(f"SELECT coalesce(max(first >> {ids.BITS}), 0) FROM jobs").fetchone()
        with contextlib.closing(IdMark(folder)) as mark:  # The newest submissions may be the lost ones.
            mark.cover(max(highest + 1, loading.next_number(new)))
        tables.insert(new, tables.COUNTERS, [("highest number", mark.above_all), ("session", 0)])
        migration.finish(version, new)
        notes = mending.mend(new, set(unreadable), has_counts=version > 1)
        jobs, unfinished = new.execute(
            "SELECT total(members), total(members * (finished IS NULL))"
            " FROM (SELECT (last - first) / step + 1 AS members, finished FROM jobs)"
        ).fetchone()
        checking.check_rows(new, with_bulk=False)
    lines = [f"kept {jobs:,.0f} jobs, {unfinished:,.0f} of them unfinished"]
    if unreadable:
        lines.append(f"rows of these tables could not be read, and are lost: {', '.join(unreadable)}")
    if has_lost_commits:
        lines.append("the latest changes are lost, so jobs that had finished may run again")
    return "\n".join([*lines, *notes, f"new ids start at {mark.above_all + 1}"])


def _copy(old: sqlite3.Connection, version: int, table: SqlTable, new: sqlite3.Connection) -> bool:
    """Returns whether nothing was lost."""
    readable = readable_rows.ReadableRows(old, table, migration.stored_columns(version, table))

    def sound_rows() -> Iterator[Row]:
        for stored in readable:
            try:
                row = migration.upgraded(version, table, stored)
                if version == 1:
                    _try_reading(table.name, row)
            except ValueError:
                readable.is_whole = False
            else:
                yield row

    migration.copy_rows(new, table.name, sound_rows())
    return readable.is_whole


def _try_reading(table: str, row: Row) -> None:
    """Tests a row that had no checksum. Raises ValueError if the distributor would."""
    match table, tables.ALL[table].named(row):
        case "environments", {"digest": digest, "variables": variables}:
            if environment_digest(variables) != digest:
                raise ValueError("an environment does not match its digest")
        case "submissions", {"options": options, "spec": spec}:
            records.unpack_options(options)
            records.unpack(spec, Spec)
        case "jobs", _:
            loading.job_row(row)
        case "workers", {"identity": identity}:
            records.unpack(identity, Identity)
        case "nodes", {"node": node}:
            records.unpack(node, NodeRow)
        case "events", {"event": event}:
            records.unpack(event, Event)
        case "allocators", _:
            allocators.from_row(row)
