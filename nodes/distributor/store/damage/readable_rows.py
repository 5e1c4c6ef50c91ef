"""Reads the rows of a damaged state file that lie before, between and after its bad pages."""

import contextlib
import os
import re
import shutil
import sqlite3
from collections.abc import Iterator

from actorsched.nodes.distributor.store import database, schema, tables
from actorsched.nodes.distributor.store.damage import checking, log_check
from actorsched.nodes.distributor.store.formats import migration
from actorsched.nodes.distributor.store.tables import Row, SqlTable
from actorsched.nodes.protocol import ids

_ERRORS = sqlite3.DatabaseError, UnicodeDecodeError  # An error's text can quote the damage.
_KEYS = {"counters": "0", "attempts": "job"}  # The other tables have a rowid.
_CONSTRAINTS = r" NOT NULL|,\s+UNIQUE \(.*?\)| UNIQUE"
_LAST_KEY = ids.EVERYTHING[1]


def open_damaged(path: str, scratch: str) -> tuple[sqlite3.Connection, int]:
    """Returns it with its format."""
    if os.path.getsize(path):
        # Under other names, since SQLite deletes a log in which it finds nothing.
        os.link(path, linked := os.path.join(scratch, "linked"))
        with contextlib.suppress(FileNotFoundError):
            os.link(path + "-wal", linked + "-wal")
        with contextlib.suppress(*_ERRORS):
            return _open(linked)
    # The list of tables is lost. They begin at the same pages in every state file of a format.
    shutil.copyfile(path, copy := os.path.join(scratch, "copy"))
    with open(copy, "r+b") as file:
        for offset, page in log_check.committed_pages(path + "-wal"):
            os.pwrite(file.fileno(), page, offset)
    found = {}
    for version, script in migration.SCRIPTS.items():
        with contextlib.closing(_with_first_page(copy, script)) as old:
            found[version] = _sensible_tables(old, version)
    version = max(found, key=lambda number: (found[number], number))
    return _with_first_page(copy, migration.SCRIPTS[version]), version


def _open(path: str) -> tuple[sqlite3.Connection, int]:
    old = _forgiving(path)
    with contextlib.ExitStack() as unless_found:
        unless_found.callback(old.close)
        for version, script in migration.SCRIPTS.items():
            if checking.has_tables_of(old, script):
                unless_found.pop_all()
                return old, version
    raise sqlite3.DatabaseError("it does not have the tables of a state file")


def _forgiving(path: str) -> sqlite3.Connection:
    old = database.read_only(path, forgiving=True)
    old.text_factory = tables.lenient_text
    return old


def _with_first_page(copy: str, script: str) -> sqlite3.Connection:
    """The page lists the tables alone, and in few words, since the whole list takes more than one."""
    with contextlib.closing(database.create(copy + ".model", durable=False, script=script)) as model:
        listed = model.execute(
            "SELECT name, rootpage, sql FROM sqlite_master WHERE type = 'table'"
        ).fetchall()
    with contextlib.closing(database.create(copy + ".model", durable=False, script="")) as model:
        model.execute("PRAGMA writable_schema = ON")
        model.executemany(
            "INSERT INTO sqlite_master (type, name, tbl_name, rootpage, sql)"
            " VALUES ('table', ?1, ?1, ?2, ?3)",
            [(name, page, " ".join(re.sub(_CONSTRAINTS, "", sql).split())) for name, page, sql in listed],
        )
    with open(copy + ".model", "rb") as source, open(copy, "r+b") as target:
        first_page = bytearray(source.read(schema.PAGE_SIZE))
        first_page[28:32] = bytes(4)  # The number of pages: 0 is as many as there are.
        target.write(first_page)
    return _forgiving(copy)


def _sensible_tables(old: sqlite3.Connection, version: int) -> int:
    """How many begin with a row that fits this format."""
    count = 0
    for table in tables.described_by(migration.SCRIPTS[version]).values():
        with contextlib.suppress(*_ERRORS, ValueError):
            query = f"SELECT {migration.stored_columns(version, table)} FROM {table.name} NOT INDEXED LIMIT 1"
            count += len([migration.upgraded(version, table, row) for row in old.execute(query)])
    return count


class ReadableRows:
    def __init__(self, old: sqlite3.Connection, table: SqlTable, columns: str) -> None:
        key = _KEYS.get(table.name, "rowid")
        self._old = old
        self._query = f"SELECT {key}, {columns} FROM {table.name} NOT INDEXED WHERE {key} >= ? ORDER BY 1"
        self.is_whole = True

    def __iter__(self) -> Iterator[Row]:
        """A row may come twice."""
        reached = -1
        while True:
            with contextlib.suppress(*_ERRORS):
                for row in self._old.execute(self._query, [reached]):
                    yield row[1:]
                    reached = max(reached, row[0]) if isinstance(row[0], int) else reached
                return
            self.is_whole = False
            if not (found := self._next_readable(reached)):
                return
            yield found[0][1:]
            reached = found[0][0]

    def _next_readable(self, after: int) -> list[Row] | None:
        """Strides past the damage, in steps that grow slowly so as to miss little, then finds its edge."""
        bad, good = after, after + 1
        while (found := self._first_from(good)) is None:
            if good > _LAST_KEY:
                return None
            bad, good = good, good + 1 + (good - after) // 16
        while good - bad > 1:
            if (nearer := self._first_from(middle := (bad + good) // 2)) is None:
                bad = middle
            else:
                good, found = middle, nearer
        return found

    def _first_from(self, key: int) -> list[Row] | None:
        try:
            found = self._old.execute(self._query + " LIMIT 1", [key]).fetchall()
        except _ERRORS:
            return None
        return found if all(isinstance(row[0], int) and key <= row[0] <= _LAST_KEY for row in found) else None
