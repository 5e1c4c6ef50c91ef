"""Opening the state file. One that is damaged, or from a newer release, is named and left as it is."""

import contextlib
import os
import sqlite3
from collections.abc import Callable

from actorsched.nodes.distributor.store import database, disk_reserve, schema
from actorsched.nodes.distributor.store.damage import checking, log_check, sessions
from actorsched.nodes.distributor.store.database import LOG_FILE, STATE_FILE, Damaged, Locked
from actorsched.nodes.distributor.store.formats import migration
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.transport.access import ACCESS_FILE

WRITE_VERSION_AT = 18  # This is the offset of a byte in the header of an SQLite file.


def open_database(
    folder: str, confirm: Callable[[], None], check_all: bool = False, durable: bool = True
) -> sqlite3.Connection:
    """`confirm` returns only if we still own the folder."""
    path = os.path.join(folder, STATE_FILE)
    _check_library()
    try:
        if os.path.exists(path):
            if (version := _inspect(folder, check_all)) < schema.FORMAT:
                confirm()
                migration.migrate(folder, version, confirm)
        elif os.path.exists(os.path.join(folder, ACCESS_FILE)) or os.path.exists(path + "-wal"):
            raise ActorschedError(f"{path} is missing; put it back, or delete the folder to start afresh")
        else:
            database.create(path + ".new", durable).close()
            if durable:
                disk_reserve.take(folder)
            confirm()
            os.replace(path + ".new", path)
        confirm()
        return database.connect(path, durable)
    except sqlite3.Error as error:
        raise _explain(folder, error) from None
    except UnicodeDecodeError:  # SQLite's complaint quotes the damage.
        raise Damaged(folder, "its list of tables cannot be read") from None
    except ValueError as error:
        raise Damaged(folder, error) from None
    except OSError as error:
        raise ActorschedError(f"cannot open {path}: {error.strerror}") from None


def _check_library() -> None:
    """Our SQL needs the JSON functions, which are optional before 3.38. Their lack would look like damage."""
    with contextlib.closing(sqlite3.connect(":memory:")) as probe:
        try:
            probe.execute("SELECT json_group_array(1)")
        except sqlite3.Error:
            raise ActorschedError(
                f"this Python's SQLite, {sqlite3.sqlite_version}, has no JSON functions; run the distributor "
                "with another Python, such as one from conda or uv"
            ) from None


def _inspect(folder: str, check_all: bool) -> int:
    """Returns its format."""
    path = os.path.join(folder, STATE_FILE)
    if not (size := os.path.getsize(path)):  # SQLite would take it for a new one, and delete its log.
        raise Damaged(folder, "it is empty")
    with open(path, "rb") as file:  # With a higher write version, SQLite opens the file but never writes.
        if file.read(WRITE_VERSION_AT + 1)[WRITE_VERSION_AT:] > b"\x02":
            raise Damaged(folder, "its header is not that of a state file")
    if log_check.has_hole(path + "-wal"):
        raise Damaged(folder, f"its log, {LOG_FILE}, has a hole")
    with contextlib.closing(database.read_only(path)) as found:
        version: int = found.execute("PRAGMA user_version").fetchone()[0]
        if version > schema.FORMAT:
            raise ActorschedError(
                f"{path} has format {version}, from a newer release; this one reads formats up to "
                f"{schema.FORMAT} and left it as it is. Upgrade actorsched"
            )
        if version < 1:
            raise Damaged(folder, "it is not a state file of actorsched")
        checking.check_structure(found, migration.SCRIPTS[version], 0 if check_all else size)
        if version > 1 and (fate := sessions.lost_commits(found, folder)):
            raise Damaged(folder, f"its log, {LOG_FILE}, {fate}")
        if version == schema.FORMAT:
            checking.check_rows(found, with_bulk=check_all)
    return version


def _explain(folder: str, error: sqlite3.Error) -> ActorschedError:
    path, name = os.path.join(folder, STATE_FILE), database.error_name(error)
    # Such as an unknown file format. Python gives no name to text that is not UTF-8.
    if database.is_damage(error) or name in ("", "SQLITE_ERROR", "SQLITE_TOOBIG"):
        return Damaged(folder, error)
    if name.startswith("SQLITE_BUSY") or name.endswith("LOCK"):  # SQLite reports ENOLCK as "busy".
        return Locked(
            f"cannot lock {path}: either another program (or a suspended distributor) has it open, and must "
            "end first, or this filesystem has no working locks (on Lustre, mount with `flock`), and --dir "
            "must be on one that has"
        )
    return ActorschedError(f"cannot open {path}: {error}")
