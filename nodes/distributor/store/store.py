"""The store as its thread's resource: which request goes where, and what happens when the disk is full."""

import contextlib
import logging
import math
import os
import shutil
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeVar

from msgspec import Struct

from actorsched.actors.threads import Resource
from actorsched.nodes.distributor.store import (
    allocators,
    disk_reserve,
    event_log,
    forget,
    loading,
    output,
    payloads,
    publications,
    queries,
    retrying,
    saving,
    tombstones,
    vetting,
)
from actorsched.nodes.distributor.store.damage import sessions
from actorsched.nodes.distributor.store.damage.id_mark import IdMark
from actorsched.nodes.distributor.store.database import (
    LOG_FILE,
    Damaged,
    checkpoint,
    is_damage,
    is_out_of_space,
)
from actorsched.nodes.distributor.store.live_views.live_views import LiveViews, Question
from actorsched.nodes.distributor.store.opening import open_database
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.cluster import Publish, ReadEvents, ReadPublished
from actorsched.nodes.protocol.messages.payloads import (
    BlobPiece,
    PutBlobs,
    ReadBlob,
    ReadBlobEnd,
    ReadResults,
    ReadStream,
)
from actorsched.nodes.protocol.messages.requests import (
    CountJobs,
    Counts,
    Done,
    Forget,
    Forgotten,
    Query,
    ReadOutput,
    Refused,
    Retry,
    Selection,
    Submit,
)
from actorsched.nodes.protocol.specs import PUBLIC_STATES, State
from actorsched.nodes.scheduling.events import Committed, DiskFreed, Revive, Revived
from actorsched.nodes.scheduling.jobs.commands import NO_ROOM_TO_SUBMIT
from actorsched.nodes.scheduling.records import Changes, Saved

log = logging.getLogger("actorsched.distributor")

USUAL_LOG = 8 << 20  # Bytes. Only a huge commit, or the attempt at one, makes the write-ahead log longer.

T = TypeVar("T")


class Load(Struct, frozen=True):
    pass


class Verify(Struct, frozen=True):
    selection: Selection


class TryReserve(Struct, frozen=True):
    """Answered with `DiskFreed` or `StillFull`."""


class StillFull(Struct, frozen=True):
    pass


class DiskFilled(Struct, frozen=True):
    """The changes were not saved, and never will be: begin again from what is, on a full disk."""


class NoRoom(Struct, frozen=True):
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
        self._commit = 0
        self._last_retry = b"", math.inf  # Its key, and when it was first asked for.
        # Keys of submits. Trying again would fill the disk again.
        self._did_not_fit: set[bytes | None] = set()

    def open(self) -> None:
        self._database = open_database(self._folder, self._confirm, durable=self._durable)
        self._id_mark = IdMark(self._folder, self._durable)
        self._opened = True
        self._mark_session(lambda: sessions.begin(self._database, self._folder, self._id_mark))
        self._full = not self._hold_reserve()
        self._blobs = payloads.Blobs(self._database)
        # Of all jobs, kept up to date so that `status` need not read them.
        self._tally: Counter[State] = queries.count(self._database, Selection())
        # `status` asks again and again, and only `forget` changes the answer.
        self._find_forgotten = lru_cache(64)(partial(tombstones.find_selected, self._database))
        self._live_views = LiveViews(self._database, self._tally)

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
            case Load():
                return self._load()
            case TryReserve():
                return self._try_reserve()
        try:
            return self._answer(request)
        except BadInput as error:
            return Refused(str(error))
        except (sqlite3.Error, ValueError) as error:  # One user's request is no reason to stop the queue.
            if is_out_of_space(error):
                return self._no_room()
            if is_damage(error):
                return Refused(str(Damaged(self._folder, error)))
            return Refused(f"the distributor could not answer that: {error}")

    def _no_room(self) -> Refused:
        return Refused(f"the disk of {self._folder} is full; free a little space first", disk_full=True)

    def _answer(self, request: object) -> object:
        database = self._database
        match request:
            case Verify(selection):
                queries.verify(database, selection)
                return Done()
            case CountJobs(selection):
                queries.verify(database, selection)
                return Counts(
                    queries.public_counts(self._count(selection)),
                    self._find_forgotten(tombstones.Kind.UNSUCCESSFUL, selection),
                    self._find_forgotten(tombstones.Kind.MEMBER, selection),
                )
            case _ if isinstance(request, Query):
                return queries.answer(database, request)
            case _ if isinstance(request, Question):
                return self._live_views.answer(request)
            case ReadOutput():
                return output.read(database, request, self._commit)
            case Submit(key) if key in self._did_not_fit:
                return NO_ROOM_TO_SUBMIT
            case Submit():
                return vetting.vet(database, self._blobs, request)
            case PutBlobs(pieces):
                return self._put(pieces)
            case ReadBlob():
                return self._blobs.read(request)
            case ReadBlobEnd(name):
                return self._blobs.read_end(name)
            case ReadStream():
                return payloads.read_stream(database, request)
            case ReadResults():
                return payloads.read_results(database, request, self._commit)
            case ReadEvents():
                return event_log.read_events(database, request)
            case ReadPublished():
                return publications.read_published(database, request)
            case _ if isinstance(request, allocators.AllocatorRecord):
                return allocators.answer(database, request)
            case Publish() | Revive() if self._full:
                return self._no_room()
            case Publish():
                publications.publish(database, request, self._now())
                return Done()
            case Revive(retry, after):
                return self._revive(retry, after)
            case Forget():
                return self._forget(request)
        raise TypeError(f"the store does not expect {request!r}")

    def _count(self, selection: Selection) -> Counter[State]:
        if selection != Selection(states=selection.states):
            return queries.count(self._database, selection)
        wanted = selection.states or PUBLIC_STATES
        return Counter({state: count for state, count in self._tally.items() if state.public in wanted})

    def _revive(self, retry: Retry, after: int) -> Revived:
        """What has failed again since the request first came is left alone."""
        key, before = self._last_retry
        if key != retry.key:
            self._last_retry, before = (retry.key, self._now()), math.inf
        revived = retrying.revive(self._database, retry, after, before, self._tally)
        self._live_views.on_rewritten(tuple(ids.whole(row.number) for row in revived.saved.submissions))
        return revived

    def _put(self, pieces: list[BlobPiece]) -> Done | Refused:
        try:
            if not self._full:
                self._blobs.put(pieces)
                return Done()
        except sqlite3.Error as error:
            if not is_out_of_space(error):
                raise
        self._blobs.give_up_uploads()  # Or the part that did fit would keep the disk full.
        while self._forget(Forget(Selection(()))).after is not None:
            pass
        return self._no_room()

    def _forget(self, request: Forget) -> Forgotten:
        if self._full:  # No submit is on its way, since all are refused.
            self._blobs.unpin_all()
        done = self._with_reserve(
            lambda: forget.forget(self._database, request, self._blobs, self._tally, self._now()),
            disk_reserve.LEFT_BY_FORGET,
        )
        self._find_forgotten.cache_clear()
        self._live_views.on_rewritten(request.selection.intervals)
        if done.after is None:
            self._hold_reserve()
        return done

    def _load(self) -> Saved:
        try:
            saved = loading.load(self._database)
        except (ValueError, sqlite3.DatabaseError) as error:
            raise Damaged(self._folder, error) from None
        saved.next_number = max(saved.next_number, self._id_mark.highest + 1)  # If it was too full to say so.
        saved.commit, saved.disk_full = self._commit, self._full
        return saved

    def _save(self, changes: Changes) -> Committed | NoRoom | DiskFilled:
        if changes.submissions:
            self._id_mark.cover(changes.submissions[-1].number)
        try:
            if self._full:
                self._with_reserve(lambda: saving.save(self._database, changes), disk_reserve.LEFT_BY_COMMITS)
            else:
                saving.save(self._database, changes)
        except sqlite3.Error as error:
            if not is_out_of_space(error):
                raise
            log.error("cannot write to %s: %s", self._folder, error)
            if self._full:
                return NoRoom(changes)
            self._full, self._did_not_fit = True, {row.key for row in changes.submissions}
            return DiskFilled()
        if changes.submissions:
            self._id_mark.note(changes.submissions[-1].number)
        self._tally.update(changes.counts)
        self._live_views.on_saved(changes)
        self._blobs.unpin([name for row in changes.submissions for name in row.blobs])
        self._commit = changes.number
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
