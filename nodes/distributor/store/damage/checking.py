"""What is checked before a state file is used. Kept output and large arguments wait until they are read."""

import contextlib
import sqlite3

from actorsched.nodes.distributor.store import completeness, tables
from actorsched.nodes.distributor.store.tables import Unsound

CHECKED_WHOLE = 256 << 20  # In a larger file, the pages of those two are not read either.

# These tables hold the bulk of the file. The values are their keys.
_BULK = {"output": ("job", "attempt", "stream", "reaches"), "blobs": ("name", "offset")}


def has_tables_of(database: sqlite3.Connection, script: str) -> bool:
    with contextlib.closing(sqlite3.connect(":memory:")) as model:
        model.executescript(script)
        return _definitions(database) >= _definitions(model)


def check_structure(database: sqlite3.Connection, script: str, size: int) -> None:
    """It takes any format, and compares each index with its table so that no row is there but unfound."""
    if not has_tables_of(database, script):
        raise Unsound("it does not have the tables of a state file")
    by_table = size > CHECKED_WHOLE and sqlite3.sqlite_version_info >= (3, 33)
    for part in [name for name in tables.described_by(script) if name not in _BULK] if by_table else [1]:
        (verdict,) = database.execute(f"PRAGMA integrity_check({part})").fetchone()
        if verdict != "ok":
            raise Unsound(verdict.splitlines()[-1])
    for name, key in _BULK.items() if by_table else ():
        same = " AND ".join(f"{column} = scanned.{column}" for column in key)
        query = f"""
            SELECT 1 FROM {name} AS scanned NOT INDEXED
            WHERE rowid IS NOT (SELECT rowid FROM {name} WHERE {same}) LIMIT 1
        """
        if database.execute(query).fetchone():
            raise Unsound(f"a row of the table {name} is missing from its index")


def check_rows(database: sqlite3.Connection, with_bulk: bool) -> None:
    """Reads that filter or count would pass over a changed row in silence, so this does not wait for them."""
    query = f"""
        SELECT (SELECT min(number) FROM submissions WHERE environment = digest) AS user FROM environments
        WHERE NOT {tables.ENVIRONMENTS.is_sound} AND user IS NOT NULL
    """
    for (number,) in database.execute(query):  # Its own row could not name a job.
        raise Unsound(f"the environment of job {number} does not match its checksum")
    for table in tables.ALL.values():
        if with_bulk or table.name not in _BULK:
            tables.verify(database, table)
    completeness.check(database)


def _definitions(database: sqlite3.Connection) -> set[tuple[str, ...]]:
    query = "SELECT type, name, tbl_name, coalesce(sql, '') FROM sqlite_master"
    return {(*names, *str(sql).split()) for *names, sql in database.execute(query)}
