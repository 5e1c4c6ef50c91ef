"""The store's thread. It keeps the `SavedState` in a file, and deals with a full or damaged disk."""

import contextlib
import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from actorsched.actors import Returns
from actorsched.actors.threads import Resource
from actorsched.nodes.distributor.store import disk_reserve
from actorsched.nodes.distributor.store.damage import sessions
from actorsched.nodes.distributor.store.damage.id_mark import IdMark
from actorsched.nodes.distributor.store.database import (
    LOG_FILE,
    Damaged,
    checkpoint,
    is_damage,
    is_out_of_space,
)
from actorsched.nodes.distributor.store.opening import open_database
from actorsched.nodes.distributor.store.saved_state import SavedState
from actorsched.nodes.distributor.store.saved_state import Verify as Verify
from actorsched.nodes.protocol.messages.cluster import Publish
from actorsched.nodes.protocol.messages.payloads import PutBlobs
from actorsched.nodes.protocol.messages.requests import Forget, Forgotten, Refused, Selection, Submit
from actorsched.nodes.scheduling.events import Committed, DiskFreed, RetryPage
from actorsched.nodes.scheduling.jobs.commands import NO_ROOM_TO_SUBMIT
from actorsched.nodes.scheduling.records import Changes, Saved

log = logging.getLogger("actorsched.distributor")

USUAL_LOG = 8 << 20  # Only a huge commit, or the attempt at one, makes the write-ahead log longer.

T = TypeVar("T")


class LoadSaved(Struct, Returns[Saved], frozen=True):
    """A new scheduler asks for all that is unfinished."""


class TryReserve(Struct, frozen=True):
    """The store answers it with `DiskFreed` or `StillFull`."""


class StillFull(Struct, frozen=True):
    pass


class DiskFilled(Struct, frozen=True):
    """The changes were not saved, and never will be: begin again from what is, on a full disk."""


class NotSaved(Struct, frozen=True):
    """These changes were not saved; send them again later."""

    changes: Changes


class Store(Resource):
    def __init__(
        self,
        folder: str,
        confirm: Callable[[], None],
        now: Callable[[], float] = time.time,
        durable: bool = True,
    ) -> None:
        """`confirm` returns only if we still own the folder. It comes before every write.

        A simulation brings its own `now`. Unless it is `durable`, the store keeps no reserve and syncs no
        commit; all else is the same, and a copy of its folder is what a crash would leave.
        """
        self._folder, self._confirm, self._now, self._durable = folder, confirm, now, durable
        self._opened = False
        # These are the keys of the submits that filled the disk. Trying them again would fill it again.
        self._did_not_fit: set[bytes | None] = set()

    def open(self) -> None:
        self._database = open_database(self._folder, self._confirm, durable=self._durable)
        self._id_mark = IdMark(self._folder, self._durable)
        self._opened = True
        self._mark_session(lambda: sessions.begin(self._database, self._folder, self._id_mark))
        self._full = not self._hold_reserve()
        self._state = SavedState(self._database, self._now)

    def close(self) -> None:
        if self._opened:
            self._confirm()  # Closing rewrites the file from the log, and deletes that.
            with contextlib.closing(self._database), contextlib.closing(self._id_mark):
                self._mark_session(lambda: sessions.end(self._database, self._folder, self._id_mark))

    def _mark_session(self, write: Callable[[], None]) -> None:
        try:
            self._with_reserve(write, leave=0)
        except sqlite3.Error as error:
            if not is_out_of_space(error):
                raise
            log.error("cannot write to %s: %s", self._folder, error)

    def _hold_reserve(self) -> bool:
        return not self._durable or disk_reserve.is_held(self._folder) or disk_reserve.take(self._folder)

    def handle(self, request: object) -> object:
        self._confirm()
        match request:
            case Changes():
                return self._save(request)
            case LoadSaved():
                return self._load()
            case TryReserve():
                return self._try_reserve()
        try:
            return self._answer(request)
        except (sqlite3.Error, ValueError) as error:  # One user's request is no reason to stop the queue.
            if is_out_of_space(error):
                return self._no_room()
            if is_damage(error):
                return Refused(str(Damaged(self._folder, error)))
            return Refused(f"the distributor could not answer that: {error}")

    def _no_room(self) -> Refused:
        return Refused(f"the disk of {self._folder} is full; free a little space first", disk_full=True)

    def _answer(self, request: object) -> object:
        match request:
            case Submit(key) if key in self._did_not_fit:
                return NO_ROOM_TO_SUBMIT
            case Publish() | RetryPage() if self._full:
                return self._no_room()
            case PutBlobs():
                return self._put(request)
            case Forget():
                return self._forget(request)
        return self._state.answer(request)

    def _put(self, request: PutBlobs) -> object:
        try:
            if not self._full:
                return self._state.answer(request)
        except sqlite3.Error as error:
            if not is_out_of_space(error):
                raise
        self._state.blobs.give_up_uploads()  # The part that did fit would otherwise keep the disk full.
        while not _is_done(self._forget(Forget(Selection(())))):
            pass
        return self._no_room()

    def _forget(self, request: Forget) -> object:
        if self._full:  # No submit is on its way, since all are refused.
            self._state.blobs.unpin_all()
        answer = self._with_reserve(lambda: self._state.answer(request), disk_reserve.LEFT_BY_FORGET)
        if _is_done(answer):
            self._hold_reserve()
        return answer

    def _load(self) -> Saved:
        try:
            saved = self._state.load()
        except (ValueError, sqlite3.DatabaseError) as error:
            raise Damaged(self._folder, error) from None
        # The state file may have been too full to note the highest number.
        saved.next_number = max(saved.next_number, self._id_mark.highest + 1)
        saved.disk_full = self._full
        return saved

    def _save(self, changes: Changes) -> Committed | NotSaved | DiskFilled:
        if changes.submissions:
            self._id_mark.cover(changes.submissions[-1].number)
        try:
            if self._full:
                self._with_reserve(lambda: self._state.save(changes), disk_reserve.LEFT_BY_COMMITS)
            else:
                self._state.save(changes)
        except sqlite3.Error as error:
            if not is_out_of_space(error):
                raise
            log.error("cannot write to %s: %s", self._folder, error)
            if self._full:
                return NotSaved(changes)
            self._full, self._did_not_fit = True, {row.key for row in changes.submissions}
            return DiskFilled()
        if changes.submissions:
            self._id_mark.note(changes.submissions[-1].number)
        return Committed(shutil.disk_usage(self._folder).free if changes.output else None)

    def _with_reserve(self, write: Callable[[], T], leave: int) -> T:
        while True:
            try:
                return write()
            except sqlite3.Error as error:
                if not (is_out_of_space(error) and disk_reserve.spend(self._folder, leave)):
                    raise
            checkpoint(self._database)

    def _try_reserve(self) -> DiskFreed | StillFull:
        # A log of the usual length keeps its space, in which the next commits fit.
        path = os.path.join(self._folder, LOG_FILE)
        if os.path.exists(path) and os.path.getsize(path) > USUAL_LOG:
            checkpoint(self._database, shrink_log=True)
        self._full = not disk_reserve.take(self._folder)
        return StillFull() if self._full else DiskFreed()


def _is_done(answer: object) -> bool:
    """Whether a `Forget` has nothing left to do."""
    return not isinstance(answer, Forgotten) or answer.after is None
