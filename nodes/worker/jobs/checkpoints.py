"""The folder of a worker's checkpoints, and which of the files in it are whole.

A file is whole if it was renamed into place, or if its job vouched for it or exited by itself. Nothing on a
file says so for sure. So the worker keeps a note for each on disk, for whoever cleans up after its death.
"""

import contextlib
import logging
import os
import re
import stat
import time
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec import Struct

from actorsched.nodes.protocol import batches
from actorsched.nodes.protocol.messages.work import (
    LARGEST_CHECKPOINT,
    Attempt,
    Checkpointed,
    Output,
    ProcessId,
)
from actorsched.nodes.worker.warden import scratch
from actorsched.nodes.worker.warden.inotify import Inotify

log = logging.getLogger("actorsched.worker")

CHUNK, CHUNKS_AT_ONCE = 256 << 10, 4
_NAME = re.compile(rb"checkpoint-([0-9a-f]{1,16})-(\d{1,19})(?:%b(\d{1,19}))?" % batches.ITEM)
_NO_ITEM = -1


class Stamp(NamedTuple):
    """It changes when the file is written, even with the same text: that may be the path of a newer model."""

    inode: int
    size: int
    modified: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns)


class CheckpointState(StrEnum):
    IN_PLACE = "p"  # It may be half written.
    WHOLE = "w"
    STORED = "s"


class Note(NamedTuple):
    state: CheckpointState
    stamp: Stamp


class Owner(Struct, frozen=True):
    worker: str
    process: ProcessId
    cluster: str  # The fingerprint of its certificate.
    is_watched: bool = False  # By inotify.


class Unusable(Exception):
    pass


class CheckpointChanged(Unusable):
    def __init__(self) -> None:
        super().__init__("it was written to while it was being stored")


def stamp(path: bytes) -> Stamp | None:
    try:
        return Stamp.of(os.stat(path))
    except OSError:
        return None


class Places:
    """Where attempts may leave one. Few do, so the folder is cleared now and then and not after each job."""

    def __init__(self, scratch_folder: str, name: str | None = None) -> None:
        self.name = name or scratch.CHECKPOINTS + os.urandom(4).hex()  # Each worker has its own.
        self.folder = os.fsencode(os.path.join(scratch_folder, self.name))
        self.notes = os.path.join(self.folder, b"notes")
        self.owner = os.path.join(self.notes, b"owner")
        self._prefix = os.path.join(self.folder, b"checkpoint-")
        self.items: dict[Attempt, int] = {}  # For a batch, the latest item that is known to have saved.

    def of(self, attempt: Attempt) -> bytes:
        if attempt in self.items:
            return self._of_item(attempt, self.items[attempt])
        return self._prefix + b"%x-%d" % attempt

    def look_up(self, attempt: Attempt) -> bytes:
        """Like `of`, but it does not wait for the tracker to hear of a later item."""
        return self._of_item(attempt, self.files().get(attempt, _NO_ITEM))

    def _of_item(self, attempt: Attempt, item: int) -> bytes:
        return self._prefix + b"%x-%d" % attempt + (b"" if item == _NO_ITEM else batches.ITEM + b"%d" % item)

    def note_of(self, attempt: Attempt) -> bytes:
        return os.path.join(self.notes, os.path.basename(self.of(attempt)))

    def files(self) -> dict[Attempt, int]:
        """The attempts that have a file, each with the latest of its items that has one."""
        return dict(sorted(owner for name in _names(self.folder) if (owner := _owner_of(name))))

    def read_owner(self) -> Owner | None:
        try:
            with open(self.owner, "rb") as file:
                return msgspec.json.decode(file.read(), type=Owner)
        except (OSError, msgspec.DecodeError):
            return None

    def tidy(self, live: Iterable[Attempt]) -> None:
        """What a job keeps beside its checkpoint, such as a draft of it, has a name that starts the same."""
        kept = tuple(os.path.basename(self._of_item(attempt, _NO_ITEM)) for attempt in live)
        for folder in self.folder, self.notes:
            for name in _names(folder):
                if name.startswith(b"checkpoint-") and not name.startswith(kept):
                    with contextlib.suppress(OSError):
                        path = os.path.join(folder, name)
                        is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
                        scratch.remove(os.fsdecode(path)) if is_folder else os.unlink(path)


class Tracker:
    """It follows what jobs do to their files, and keeps the notes."""

    def __init__(self, places: Places, inotify: Inotify | None) -> None:
        self.places, self.inotify = places, inotify
        self.notes: dict[Attempt, Note] = {}
        self.renamed: set[Attempt] = set()  # The news, for the reader to take.
        self.written: set[Attempt] = set()
        self.is_watched = False
        self._owner: Owner | None = None

    def claim(self, owner: Owner) -> None:
        if owner != self._owner:
            self._owner = owner
            self._prepare(owner)

    def keep_folder(self) -> None:
        """Something may have tidied /tmp. A file that went with its folder was not deleted by its job."""
        if self._owner is not None and not os.path.exists(self.places.owner):
            self.notes = {it: note for it, note in self.notes.items() if stamp(self.places.of(it))}
            self._prepare(self._owner)

    def catch_up(self) -> None:
        for changes in self.inotify.batches() if self.inotify else ():
            last: dict[Attempt, bool] = {}
            for name, is_rename in changes:
                if (owner := _owner_of(name)) and self._follow(*owner):
                    last[attempt := owner[0]] = is_rename
                    if not is_rename:
                        self.written.add(attempt)
            for attempt, is_rename in last.items():
                if (now := stamp(self.places.of(attempt))) is None:
                    continue
                if not is_rename:
                    self.note(attempt, CheckpointState.IN_PLACE, now)
                elif self.notes.get(attempt) != (
                    CheckpointState.STORED,
                    now,
                ):  # It is not the one that we put there.
                    self._note_rename(attempt, now)
            if any(not name for name, _ in changes):
                self.infer(was_watched=False)

    def infer(self, was_watched: bool) -> None:
        """Judges the files that differ from their notes, for when inotify cannot tell what happened."""
        for attempt in self._attempts():
            with contextlib.suppress(OSError):
                status, note = os.stat(self.places.of(attempt)), self.notes.get(attempt)
                if note is not None and note.stamp == Stamp.of(status):
                    continue
                is_renamed = self._looks_renamed(status, note, was_watched)
                self.note(
                    attempt,
                    CheckpointState.WHOLE if is_renamed else CheckpointState.IN_PLACE,
                    Stamp.of(status),
                )
                (self.renamed if is_renamed else self.written).add(attempt)

    def note(self, attempt: Attempt, state: CheckpointState, stamp: Stamp) -> Note:
        """On disk it is the text of a link, which is never half written and needs no room for data."""
        self.notes[attempt] = note = Note(state, stamp)
        path = self.places.note_of(attempt)
        with contextlib.suppress(OSError):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path + b".new")
            os.symlink(f"{state} {stamp.inode:x} {stamp.size:x} {stamp.modified:x}", path + b".new")
            os.rename(path + b".new", path)
        return note

    def read_notes(self) -> None:
        for attempt in self._attempts():
            with contextlib.suppress(OSError, ValueError, TypeError):
                state, *numbers = os.readlink(self.places.note_of(attempt)).decode().split()
                self.notes[attempt] = Note(
                    CheckpointState(state), Stamp(*(int(number, 16) for number in numbers))
                )

    def give(self, attempt: Attempt, fetched: bytes) -> None:
        """Puts an earlier attempt's in place. It is backdated, or a write in the same tick would not show."""
        os.utime(fetched, (earlier := time.time() - 2, earlier))
        self.note(attempt, CheckpointState.STORED, Stamp.of(os.stat(fetched)))
        os.rename(fetched, self.places.of(attempt))

    def _attempts(self) -> list[Attempt]:
        return [attempt for attempt, item in self.places.files().items() if self._follow(attempt, item)]

    def _follow(self, attempt: Attempt, item: int) -> bool:
        """Returns whether that file is the one that counts. Items run in order, so it is the latest's."""
        if item > (followed := self.places.items.get(attempt, _NO_ITEM)):
            if followed != _NO_ITEM:  # The job's own file stays, since a later item may be its owner.
                note = self.places.note_of(attempt)
                for path in self.places.of(attempt), note, note + b".link":
                    with contextlib.suppress(OSError):
                        os.unlink(path)
            self.places.items[attempt] = item
            self.notes.pop(attempt, None)
        return item >= followed

    def _note_rename(self, attempt: Attempt, now: Stamp) -> None:
        """We keep a link, or its inode could come back two renames later and seem written in place."""
        link = self.places.note_of(attempt) + b".link"
        if now.size <= LARGEST_CHECKPOINT:
            with contextlib.suppress(OSError):
                os.link(self.places.of(attempt), link + b".new", follow_symlinks=False)
                now = stamp(link + b".new") or now
        self.note(attempt, CheckpointState.WHOLE, now)
        self.renamed.add(attempt)
        with contextlib.suppress(OSError):
            os.unlink(link)
        with contextlib.suppress(OSError):
            os.rename(link + b".new", link)

    def _looks_renamed(self, status: os.stat_result, note: Note | None, was_watched: bool) -> bool:
        if status.st_ctime_ns > status.st_mtime_ns:  # A write sets both times, and a rename only the first.
            return True
        # Within one tick of the clock the times are equal even so. But a rename brings another file, and
        # changes the folder no earlier than that was written. So does a first write in place, of which a
        # worker that watches takes note at once.
        is_another = note.stamp.inode != status.st_ino if note else was_watched and status.st_size > 0
        return is_another and os.stat(self.places.folder).st_mtime_ns >= status.st_mtime_ns

    def _prepare(self, owner: Owner) -> None:
        try:
            for folder in os.path.dirname(self.places.folder), self.places.folder, self.places.notes:
                os.makedirs(folder, 0o700, exist_ok=True)  # One by one, or the first would be open to all.
            self._watch()
            with open(self.places.owner, "wb") as file:
                file.write(msgspec.json.encode(msgspec.structs.replace(owner, is_watched=self.is_watched)))
        except OSError as error:
            log.warning("cannot write in %s: %s", os.fsdecode(self.places.folder), error.strerror)
            with contextlib.suppress(OSError):
                os.unlink(self.places.owner)  # So that it is tried again.
        self.infer(was_watched=False)

    def _watch(self) -> None:
        self.is_watched = False
        if self.inotify is not None:
            try:
                self.inotify.watch(self.places.folder)
                self.is_watched = True
            except OSError:
                log.warning("it polls for checkpoints, as fs.inotify.max_user_watches has been reached")


class Upload:
    """One version of a checkpoint, as the items that report it. It raises Unusable."""

    def __init__(self, path: bytes, attempt: Attempt, stream: int) -> None:
        self.attempt, self.stream = attempt, stream
        self._offset, self._header = 0, batches.header_for(path)
        self._sent = 0
        try:
            self._descriptor: int | None = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        except FileNotFoundError:
            raise Unusable("there is no file at $ACTORSCHED_CHECKPOINT") from None
        except OSError as error:
            raise Unusable(f"it cannot be read: {error.strerror}") from None
        self.stamp = Stamp.of(status := os.fstat(self._descriptor))
        if not stat.S_ISREG(status.st_mode):
            self.close()
            raise Unusable("it is not a file")
        if len(self._header) + status.st_size > LARGEST_CHECKPOINT:
            self.close()
            raise Unusable(f"it is past the limit of {LARGEST_CHECKPOINT >> 20} MiB")

    @property
    def is_open(self) -> bool:
        return self._descriptor is not None

    def read(self) -> list[Output]:
        """The next few chunks, and none at the end. A rename meanwhile does not disturb it."""
        assert self._descriptor is not None
        begin, size = self._offset, min(CHUNK * CHUNKS_AT_ONCE, self.stamp.size - self._offset)
        try:
            data = os.pread(self._descriptor, size, begin)
            if len(data) != size or Stamp.of(os.fstat(self._descriptor)) != self.stamp:
                raise CheckpointChanged
        except OSError as error:
            raise Unusable(f"it cannot be read: {error.strerror}") from None
        data, begin = data if self._sent else self._header + data, self._sent
        self._offset, self._sent = self._offset + size, begin + len(data)
        places = range(0, len(data), CHUNK)
        return [Output(*self.attempt, self.stream, begin + at, data[at : at + CHUNK]) for at in places]

    @property
    def is_read(self) -> bool:
        return self._offset == self.stamp.size

    def seal(self) -> Checkpointed:
        self.close()
        return Checkpointed(*self.attempt, self.stream, len(self._header) + self.stamp.size)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def _names(folder: bytes) -> list[bytes]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _owner_of(name: bytes) -> tuple[Attempt, int] | None:
    found = _NAME.fullmatch(name)
    return ((int(found[1], 16), int(found[2])), int(found[3] or _NO_ITEM)) if found else None
