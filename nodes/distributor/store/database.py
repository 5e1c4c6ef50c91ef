"""Connections to a state file, and what their errors mean."""

import contextlib
import errno
import os
import sqlite3
from urllib.parse import quote

from actorsched.nodes.distributor.store import schema, tables
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.os_text import printable

STATE_FILE = "state.db"
LOG_FILE = STATE_FILE + "-wal"


class Locked(ActorschedError):
    pass


class Damaged(ActorschedError):
    def __init__(self, folder: str, problem: object) -> None:
        problem = printable(" ".join(str(problem).split())[:300])  # SQLite may quote the damage.
        super().__init__(
            f"{os.path.join(folder, STATE_FILE)} is damaged ({problem}) and was left as it is; restore it "
            "from a backup, or keep what can still be read with `actorsched salvage`"
        )


def create(path: str, durable: bool = True, script: str = schema.TABLES) -> sqlite3.Connection:
    with contextlib.suppress(FileNotFoundError):  # A deposed distributor may still be writing to it.
        os.unlink(path)
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))  # It will hold environments.
    return _prepared(
        sqlite3.connect(path, isolation_level=None),
        f"PRAGMA page_size = {schema.PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = OFF;"
        f"PRAGMA synchronous = {'FULL' if durable else 'OFF'};"
        f"BEGIN; {script} PRAGMA user_version = {schema.FORMAT}; COMMIT;",
    )


def connect(path: str, durable: bool = True) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=2.0, isolation_level=None, cached_statements=512)
    try:
        # This comes before the first access, so that WAL needs no shared memory and works on NFS.
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        if database.execute("PRAGMA journal_mode = WAL").fetchone() != ("wal",):
            raise OSError(errno.ENOTSUP, "this filesystem cannot hold a write-ahead log")
    except BaseException:
        database.close()
        raise
    return _prepared(
        database,
        f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}; PRAGMA secure_delete = FAST;"
        f"PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = {32 << 20}; PRAGMA cache_size = -4096;"
        "BEGIN EXCLUSIVE; COMMIT;",
    )


def in_memory() -> sqlite3.Connection:
    """An empty state file that is on no disk. The garbage collector may close it on any thread."""
    database = sqlite3.connect(
        ":memory:", isolation_level=None, cached_statements=512, check_same_thread=False
    )
    return _prepared(database, f"PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {schema.TABLES} COMMIT;")


def read_only(path: str, forgiving: bool = False) -> sqlite3.Connection:
    """It takes no lock, and leaves file and log untouched, which an ordinary connection does not."""
    makes_no_log = "" if os.path.exists(path + "-wal") else "&immutable=1"
    return _prepared(
        sqlite3.connect(f"file:{quote(os.fsencode(path))}?mode=ro&vfs=unix-none{makes_no_log}", uri=True),
        # Without the second, SQLite reads nothing of a file that is shorter than its header says.
        f"PRAGMA locking_mode = EXCLUSIVE; PRAGMA writable_schema = {int(forgiving)};",
    )


def transaction(database: sqlite3.Connection) -> contextlib.AbstractContextManager[object]:
    database.execute("BEGIN")
    return database


def is_out_of_space(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    # SQLite knows ENOSPC; a quota shows as a failed write, or on NFS as a failed sync.
    return error_name(error) in ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_FSYNC")


def is_damage(error: Exception) -> bool:
    """A ValueError is a row that makes no sense."""
    return isinstance(error, ValueError) or error_name(error).startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def checkpoint(database: sqlite3.Connection, shrink_log: bool = False) -> None:
    """Moves the log into the file, if there is room for that, so that the log's space can be used again."""
    try:
        database.execute(f"PRAGMA wal_checkpoint({'TRUNCATE' if shrink_log else 'PASSIVE'})").fetchall()
    except sqlite3.Error as error:
        if not is_out_of_space(error):
            raise


def error_name(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", "")


def _prepared(database: sqlite3.Connection, script: str) -> sqlite3.Connection:
    try:
        database.create_function("checksum", -1, tables.checksum)
        database.executescript(script)
    except BaseException:
        database.close()
        raise
    return database
