"""Writes rows with their checksums, and checks those when rows are read.

A checksum is the CRC-32 of the msgpack of all the other columns, so it also shows a row that has moved.
"""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any
from zlib import crc32

from msgspec import json
from msgspec.msgpack import encode

from actorsched.nodes.distributor.store import schema
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.os_text import to_os

ROWS_IN_A_STATEMENT = 512
BYTES_IN_A_STATEMENT = 128 << 10  # Each cached statement keeps a copy of what it was last given.

Row = tuple[Any, ...]

_STREAMS = {1: "the stdout", 2: "the stderr", 3: "the result"}
_OF_SUBMISSION = {"submissions": "the command", "pages": "a page of parameters", "needs": "a dependency"}


class Unsound(ValueError):
    """The state file does not hold what was written. The message says where."""


class SqlTable:
    """Its rows are tuples of the `columns`, in their order. `SELECT {table.all}` puts the checksum first."""

    def __init__(self, name: str, columns: Sequence[str]) -> None:
        self.name, self.columns = name, tuple(column for column in columns if column != "checksum")
        # It makes a row of any object that has an attribute for each column.
        self.row_of: Callable[[object], Row] = attrgetter(*self.columns)
        values = ", ".join(f"{name}.{column}" for column in self.columns)
        self.all = f"{name}.checksum, {values}"
        self.is_sound = f"{name}.checksum IS checksum({values})"

    def checked(self, stored: Row) -> Row:
        if stored[0] != crc32(encode(row := stored[1:])):
            raise Unsound(f"{self._subject(row)} does not match its checksum")
        return row

    def named(self, row: Row) -> dict[str, Any]:
        return dict(zip(self.columns, row, strict=True))

    def _subject(self, row: Row) -> str:
        match self.name, self.named(row):
            case "jobs", {"first": int(job)}:
                return f"the state of job {ids.show(job)}"
            case "attempts", {"job": int(job)}:
                return f"an attempt of job {ids.show(job)}"
            case "output", {"job": int(job), "stream": int(stream)}:
                return stream_of(job, stream)
            case name, {"number": int(number)} if name in _OF_SUBMISSION:
                return f"{_OF_SUBMISSION[name]} of job {number}"
            case "blobs", _:
                return "a large argument"
        return f"a row of the table {self.name}"


def stream_of(job: int, stream: int) -> str:
    return f"{_STREAMS.get(stream, 'the checkpoint')} of job {ids.show(job)}"


def described_by(script: str) -> dict[str, SqlTable]:
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.executescript(script)
        return {
            name: SqlTable(name, [column[1] for column in database.execute(f"PRAGMA table_info({name})")])
            for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        }


ALL = described_by(schema.TABLES)
COUNTERS, ENVIRONMENTS, SUBMISSIONS = ALL["counters"], ALL["environments"], ALL["submissions"]
FORGOTTEN_KEYS, TOMBSTONES, PAGES = ALL["forgotten_keys"], ALL["tombstones"], ALL["pages"]
JOBS, ATTEMPTS, OUTPUT, NEEDS = ALL["jobs"], ALL["attempts"], ALL["output"], ALL["needs"]
BLOBS, BLOB_USES, WORKERS, NODES = ALL["blobs"], ALL["blob_uses"], ALL["workers"], ALL["nodes"]
EVENTS, PUBLISHED, ALLOCATORS = ALL["events"], ALL["published"], ALL["allocators"]


def checksum(*row: object) -> int:
    return crc32(encode(row))


def select(database: sqlite3.Connection, table: SqlTable, rest: str = "", values: Any = ()) -> Iterator[Row]:
    """`rest` is what follows FROM and the table. Raises Unsound."""
    return map(table.checked, database.execute(f"SELECT {table.all} FROM {table.name} {rest}", values))


def verify(database: sqlite3.Connection, table: SqlTable, where: str = "1", values: Any = ()) -> None:
    """Raises Unsound. It is quicker than `select`, since SQLite gives only the rows that look wrong."""
    query = f"SELECT {table.all} FROM {table.name} WHERE {where}"
    try:  # A function gets text only up to a NUL, so some of these are sound.
        for row in database.execute(f"{query} AND NOT {table.is_sound}", values):
            table.checked(row)
    except sqlite3.OperationalError:  # Some text is not UTF-8.
        database.text_factory = lenient_text
        try:
            for row in database.execute(query, values):
                table.checked(row)
        finally:
            database.text_factory = str


def lenient_text(data: bytes) -> str:
    return data.decode(errors="replace")


def insert(
    database: sqlite3.Connection, table: SqlTable, rows: Sequence[Row], or_else: str = "REPLACE"
) -> None:
    """It puts many rows in a statement, since `executemany` gives up the GIL for each and waits for it.

    No value may be a bool, which would come back as a number.
    """
    if not rows:
        return
    try:
        rows = [(crc32(encode(row)), *row) for row in rows]
    except UnicodeEncodeError:  # A name quotes a file name that is not UTF-8.
        rows = [(checksum(*row), *row) for row in map(escaped_row, rows)]
    width = len(rows[0])
    most = min(ROWS_IN_A_STATEMENT, database.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width)
    if isinstance(rows[0][-1], bytes):
        size = sum([len(last) for row in rows if isinstance(last := row[-1], bytes)])
        most = max(1, min(most, BYTES_IN_A_STATEMENT * len(rows) // (size + 1)))
    done = 0
    while left := len(rows) - done:
        if (count := min(most, left)) > 8:  # Few shapes, as each stays in the cache of statements.
            count = 1 << count.bit_length() - 1
        values = list(chain.from_iterable(rows[done : done + count]))
        database.execute(_statement(table, or_else, count), values)
        done += count


def update(database: sqlite3.Connection, table: SqlTable, where: str, values: Any, **changes: object) -> int:
    """Returns how many rows that was. An UPDATE would leave their checksums behind."""
    found = select(database, table, f"WHERE {where}", values)
    insert(database, table, rows := [tuple((table.named(row) | changes).values()) for row in found])
    return len(rows)


def counter(database: sqlite3.Connection, name: str) -> int:
    return sum(value for _, value in select(database, COUNTERS, "WHERE name = ?", [name]))


def set_counter(database: sqlite3.Connection, name: str, value: int) -> None:
    insert(database, COUNTERS, [(name, value)])


def as_list(values: object) -> str:
    """Makes a value for `json_each`."""
    return json.encode(values).decode()


def as_glob(pattern: str | None) -> str:
    """Only * and ? are special."""
    return "*" if pattern is None else escaped(pattern).replace("[", "[[]")


def escaped(text: str) -> str:
    return to_os(text).decode(errors="backslashreplace")


def escaped_row(row: Row) -> Row:
    return tuple([escaped(value) if isinstance(value, str) else value for value in row])


@lru_cache(maxsize=512)
def _statement(table: SqlTable, or_else: str, count: int) -> str:
    columns, row = ", ".join(table.columns), f"(?{',?' * len(table.columns)})"
    return f"INSERT OR {or_else} INTO {table.name} (checksum, {columns}) VALUES {','.join([row] * count)}"
