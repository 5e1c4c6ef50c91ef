"""The store as its thread's resource: which request goes where, and what happens when the disk is full."""

import sqlite3
from collections import Counter

from msgspec import Struct

from actorsched.actors.threads import Resource
from actorsched.nodes.distributor.store import forget, loading, output, queries, reserve, saving
from actorsched.nodes.distributor.store.database import Damaged, is_out_of_space, open_database
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.requests import (
    CountJobs,
    Counts,
    Done,
    Forget,
    ListJobs,
    ReadOutput,
    Refused,
    Selection,
    ShowJob,
)
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.events import Committed
from actorsched.nodes.scheduling.records import Changes, Saved


class Load(Struct, frozen=True):
    pass


class FindSubmit(Struct, frozen=True):
    key: bytes


class Verify(Struct, frozen=True):
    selection: Selection


class TryReserve(Struct, frozen=True):
    pass


class NoRoom(Struct, frozen=True):
    """These changes were not saved; send them again later."""

    changes: Changes


class Store(Resource):
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._opened = False
        self._commit = 0

    def open(self) -> None:
        self._database = open_database(self._folder)
        self._opened = True
        self._full = not reserve.is_held(self._folder)
        # Of all jobs, kept up to date so that `status` need not read them.
        self._tally: Counter[State] = queries.count(self._database, Selection())

    def close(self) -> None:
        if self._opened:
            self._database.close()

    def handle(self, request: object) -> object:
        match request:
            case Changes():
                return self._save(request)
            case Load():
                return self._load()
            case FindSubmit(key):
                found = self._database.execute("SELECT number FROM submissions WHERE key = ?", [key])
                return next((number for (number,) in found), None)
            case TryReserve():
                self._full = not reserve.take(self._folder)
                return not self._full
        try:
            return self._answer(request)
        except BadInput as error:
            return Refused(str(error))
        except sqlite3.DatabaseError as error:  # One user's request is no reason to stop the queue.
            if is_out_of_space(error):
                return Refused(
                    f"the disk of {self._folder} is full; free a little space first", disk_full=True
                )
            if error.sqlite_errorname.startswith("SQLITE_CORRUPT"):
                return Refused(str(Damaged(self._folder, error)))
            raise

    def _answer(self, request: object) -> object:
        database = self._database
        match request:
            case Verify(selection):
                queries.verify(database, selection)
                return Done()
            case CountJobs(selection):
                queries.verify(database, selection)
                counts = self._tally if selection == Selection() else queries.count(database, selection)
                return Counts(queries.public_counts(counts))
            case ListJobs():
                return queries.list_jobs(database, request)
            case ShowJob(interval):
                return queries.show(database, interval)
            case ReadOutput():
                return output.read(database, request, self._commit)
            case Forget():
                return forget.forget(database, request, self._tally)
        raise TypeError(f"the store does not expect {request!r}")

    def _load(self) -> Saved:
        try:
            saved = loading.load(self._database)
        except (ValueError, sqlite3.DatabaseError) as error:
            raise Damaged(self._folder, error) from None
        saved.commit, saved.disk_full = self._commit, self._full
        return saved

    def _save(self, changes: Changes) -> Committed | NoRoom:
        try:
            saving.save(self._database, changes)
        except sqlite3.Error as error:
            if is_out_of_space(error):
                if self._full:
                    return NoRoom(changes)
                # The crash has the scheduler rebuilt from what is saved, now knowing that the disk is full.
                reserve.spend(self._folder)
            raise
        self._tally.update(changes.counts)
        self._commit = changes.number
        return Committed()
