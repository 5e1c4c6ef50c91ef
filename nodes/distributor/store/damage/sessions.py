"""Tells a crash from a deleted log, and from a backup that was put back.

The session is a number that grows at each start and at each clean stop, so it is odd while a distributor has
the file open. An odd one in the file itself says that the file needs its log. One that is lower than the id
mark's says that the file is a copy from before.
"""

import contextlib
import logging
import os
import sqlite3

from actorsched.nodes.distributor import atomic_files
from actorsched.nodes.distributor.store import loading, tables
from actorsched.nodes.distributor.store.damage import log_check
from actorsched.nodes.distributor.store.damage.id_mark import IdMark
from actorsched.nodes.distributor.store.database import LOG_FILE, STATE_FILE, checkpoint, transaction

log = logging.getLogger("actorsched.distributor")

# A second name for the log. Any SQLite program that opens the file after a crash moves the log into it and
# deletes the log, which loses nothing. Only the log's own pages can show that this is what happened.
LOG_LINK = "last-log"


def lost_commits(database: sqlite3.Connection, folder: str) -> str | None:
    """What has happened to the log, if commits that were acknowledged have gone with that."""
    path, link = os.path.join(folder, LOG_FILE), os.path.join(folder, LOG_LINK)
    if (session := tables.counter(database, "session")) % 2 == 0:
        return None
    if not os.path.exists(path):
        if not log_check.is_applied(link, os.path.join(folder, STATE_FILE)):
            return "was deleted with the latest commits in it"
    elif not (os.path.exists(link) and os.path.samefile(path, link)):
        return None  # It is a backup's.
    # A power loss tears only a commit of which nobody was told, and the mark is written after the sync.
    if (mark := IdMark(folder)).session == session and mark.highest >= loading.next_number(database):
        return f"has lost its end, with job {mark.highest}"
    return None


def begin(database: sqlite3.Connection, folder: str, mark: IdMark) -> None:
    """The state file is written first, so that a crash in between is not taken for a restore."""
    session, saved = tables.counter(database, "session"), loading.next_number(database) - 1
    is_restored_after_a_crash = session < mark.session and mark.session % 2
    highest = max(saved, mark.highest, mark.above_all if is_restored_after_a_crash else 0)
    session = max(session, mark.session) + 1 | 1
    with transaction(database):
        tables.insert(database, tables.COUNTERS, [("session", session), ("highest number", highest)])
    if highest > saved:
        log.warning(
            "%s is older than the ids that were given out; new ids start at %d", STATE_FILE, highest + 1
        )
    mark.set_session(session, highest)
    drop_link(folder)
    with contextlib.suppress(OSError):
        os.link(os.path.join(folder, LOG_FILE), os.path.join(folder, LOG_LINK))
    # The log must outlast a power loss before the file says that it needs it.
    atomic_files.sync_folder(folder)
    checkpoint(database)


def end(database: sqlite3.Connection, folder: str, mark: IdMark) -> None:
    with transaction(database):
        tables.set_counter(database, "session", session := tables.counter(database, "session") + 2 & ~1)
    mark.set_session(session, max(mark.highest, loading.next_number(database) - 1))
    drop_link(folder)


def drop_link(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(os.path.join(folder, LOG_LINK))
