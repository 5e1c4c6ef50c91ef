"""Brings an older state file to today's format.

The rows go into a new file in one transaction, and that takes the old one's place only when it is whole. So a
kill or a full disk leaves the old format as it was, and the old file is its own backup.
"""

import contextlib
import logging
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from actorsched.nodes.distributor import atomic_files
from actorsched.nodes.distributor.store import database, disk_reserve, schema, tables
from actorsched.nodes.distributor.store.formats import format_1
from actorsched.nodes.distributor.store.tables import Row, SqlTable
from actorsched.nodes.protocol.errors import ActorschedError

log = logging.getLogger("actorsched.distributor")

ROOM_BESIDE_THE_COPY = 4 * disk_reserve.SIZE  # With less, the old file is not kept.


@dataclass(frozen=True)
class Migration:
    """It leads from a released format to the next."""

    script: str  # What made its tables.
    upgrade_row: Callable[[str, Row], Row]  # It is given the table's name. Raises ValueError for nonsense.
    finish: Callable[[sqlite3.Connection], None]  # On the new file, when all rows are there.


STEPS = [Migration(format_1.TABLES, format_1.upgrade_row, format_1.finish)]  # The first is from format 1.
SCRIPTS = dict(enumerate([*(step.script for step in STEPS), schema.TABLES], 1))  # The keys are formats.


def upgraded(version: int, table: SqlTable, stored: Row) -> Row:
    """A row with all the columns of that format, as today's format has it. Raises ValueError."""
    row = stored if version == 1 else table.checked(stored)  # Checksums came with format 2.
    for step in STEPS[version - 1 :]:
        row = step.upgrade_row(table.name, row)
    return row


def stored_columns(version: int, table: SqlTable) -> str:
    return ", ".join(table.columns) if version == 1 else table.all


def finish(version: int, new: sqlite3.Connection) -> None:
    for step in STEPS[version - 1 :]:
        step.finish(new)


def copy_rows(new: sqlite3.Connection, name: str, rows: Iterable[Row]) -> None:
    for batch in _batches(rows):
        tables.insert(new, tables.ALL[name], batch, "IGNORE")


def migrate(folder: str, version: int, confirm: Callable[[], None]) -> None:
    path = os.path.join(folder, database.STATE_FILE)
    draft, kept = path + ".new", f"{path}.format-{version}"
    log.info("bringing %s from format %d to format %d", path, version, schema.FORMAT)
    try:
        with contextlib.closing(database.connect(path)) as old:  # It holds the lock meanwhile.
            # The old log must be gone before the new file comes, or SQLite would apply it to that.
            old.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            _convert(old, version, draft)
            confirm()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(kept)
        if is_kept := shutil.disk_usage(folder).free >= ROOM_BESIDE_THE_COPY:
            os.link(path, kept)
        atomic_files.sync_folder(folder)
        os.replace(draft, path)
        atomic_files.sync_folder(folder)
    except (sqlite3.Error, OSError) as error:
        if not database.is_out_of_space(error):
            raise
        raise ActorschedError(
            f"the disk has no room to bring {path} to format {schema.FORMAT}, which takes about "
            f"{(os.path.getsize(path) * 5 // 4 >> 20) + 1:,} MiB; it still has format {version}. "
            "Free some space, or `forget` jobs with the release that wrote it"
        ) from None
    finally:
        confirm()  # A successor may be writing a draft of its own.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
    if is_kept:
        log.info("the old file is now %s; delete it when you will not go back to its release", kept)


def _convert(old: sqlite3.Connection, version: int, path: str) -> None:
    with contextlib.closing(database.create(path)) as new, database.transaction(new):
        for name, table in tables.described_by(SCRIPTS[version]).items():
            rows = old.execute(f"SELECT {stored_columns(version, table)} FROM {name} NOT INDEXED")
            copy_rows(new, name, (upgraded(version, table, row) for row in rows))
        finish(version, new)


def _batches(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[-1]) if isinstance(row[-1], bytes) else 0
        if len(batch) == tables.ROWS_IN_A_STATEMENT or size >= tables.BYTES_IN_A_STATEMENT:
            yield batch
            batch, size = [], 0
    yield batch
