"""The actor that sends the checkpoints of a worker's jobs to the distributor, as they become whole.

An attempt has one on its way at a time. When that is stored the newest follows, and the rest are skipped.
"""

import contextlib
import itertools
import logging
from collections.abc import Callable, Container
from dataclasses import dataclass
from enum import Enum, auto
from typing import assert_never

from msgspec import Struct

from actorsched.actors import Actor, Call, Pid
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.job_line import StoreCheckpoint
from actorsched.nodes.protocol.messages.work import CHECKPOINT, Attempt, Checkpointed, Output
from actorsched.nodes.worker.core.events import CheckpointStored, ResumeWriter, Wrote
from actorsched.nodes.worker.jobs import checkpoints
from actorsched.nodes.worker.jobs.checkpoints import (
    CheckpointChanged,
    CheckpointState,
    Note,
    Owner,
    Tracker,
    Unusable,
    Upload,
)

log = logging.getLogger("actorsched.worker")

REST = 0.005  # It rests so long after each look at the changes, since every write to a draft is one.
POLL_EVERY = 0.5  # This matters only without inotify.
_IN_PLACE = "it was written in place and the job did not exit by itself; write another file and rename that"

Reply = Callable[[str | None], object]


class KeepFolder(Struct, frozen=True):
    """Jobs are about to start, and something may have tidied /tmp."""


class PutInPlace(Struct, frozen=True):
    """This call hands over the checkpoint of an earlier attempt. The reply is None, or an OSError."""

    attempt: Attempt
    fetched: bytes


class Finish(Struct, frozen=True):
    """This call says that its processes are gone. The reply says why its last file was not kept, if so."""

    attempt: Attempt
    exited_by_itself: bool


class _Alarm(Enum):
    LOOK = auto()
    LISTEN = auto()
    POLL = auto()


@dataclass(eq=False)
class _Sending:
    upload: Upload
    note: Note
    waiting: list[Reply]


_Message = (
    _Alarm
    | Owner
    | KeepFolder
    | ResumeWriter
    | CheckpointStored
    | Call[StoreCheckpoint | PutInPlace | Finish]
)


class CheckpointSender(Actor[_Message]):
    """It owns the tracker. `running` is a view of the agent's attempts, which it only reads."""

    def __init__(self, tracker: Tracker, running: Container[Attempt], worker: Pid) -> None:
        self._tracker, self._running, self._worker = tracker, running, worker
        self._streams = itertools.count(CHECKPOINT)
        self._sending: dict[Attempt, _Sending] = {}  # These are not stored yet, and take turns.
        self._due: dict[Attempt, list[Reply]] = {}  # These have a newer file, for which those callers wait.
        self._is_listening = self._awaits_resume = False

    async def init(self) -> None:
        await self.handle(_Alarm.LISTEN)
        self.send_after(POLL_EVERY, _Alarm.POLL)

    async def handle(self, message: _Message) -> None:
        match message:
            case _Alarm.LISTEN:
                if self._tracker.inotify is not None:
                    self.system.poller.add(self._tracker.inotify.descriptor, self._on_readable)
                    self._is_listening = True
            case _Alarm.LOOK:
                self._catch_up()
                self.send_after(REST, _Alarm.LISTEN)
            case _Alarm.POLL:
                self._tracker.keep_folder()
                self._catch_up()
                self._forget_the_ended()
                self.send_after(POLL_EVERY, _Alarm.POLL)
            case ResumeWriter():
                self._awaits_resume = False
            case CheckpointStored(checkpoint):
                self._on_stored(checkpoint)
            case Owner():
                self._tracker.claim(message)
            case KeepFolder():
                self._tracker.keep_folder()
            case Call(request, reply):
                await self._on_call(request, reply)
            case _:
                assert_never(message)

    async def _on_call(
        self, request: StoreCheckpoint | PutInPlace | Finish, reply: Callable[[object], None]
    ) -> None:
        match request:
            case StoreCheckpoint(job, number):
                self._store_now((job, number), reply)
            case PutInPlace(attempt, fetched):
                try:
                    self._tracker.give(attempt, fetched)
                except OSError as error:
                    reply(error)
                else:
                    reply(None)
            case Finish(attempt, exited_by_itself):
                reply(await self._finish(attempt, exited_by_itself))
            case _:
                assert_never(request)

    async def flush(self) -> None:
        while True:  # A step that comes to nothing gets no `ResumeWriter`, so the next must follow by itself.
            for attempt in [attempt for attempt in self._due if attempt not in self._sending]:
                if attempt not in self._running:
                    self._forget(attempt)
                elif (problem := self._begin(attempt)) and not isinstance(problem, CheckpointChanged):
                    log.warning("the checkpoint of job %s is not kept, as %s", ids.show(attempt[0]), problem)
            ready = next((sending for sending in self._sending.values() if sending.upload.is_open), None)
            if ready is None or self._awaits_resume:
                return
            if (attempt := ready.upload.attempt) not in self._running:
                self._forget(attempt)
            elif items := self._read(ready):
                self._sending[attempt] = self._sending.pop(attempt)
                self._awaits_resume = True
                self.send(self._worker, Wrote(items, self.pid))

    def release(self) -> None:
        self._stop_listening()
        for sending in self._sending.values():
            sending.upload.close()

    def _on_readable(self, _: int) -> None:
        self._stop_listening()
        self.pid.send(_Alarm.LOOK)

    def _stop_listening(self) -> None:
        if self._is_listening and self._tracker.inotify is not None:
            self._is_listening = False
            self.system.poller.remove(self._tracker.inotify.descriptor)

    def _catch_up(self) -> None:
        tracker = self._tracker
        tracker.catch_up()
        if not tracker.is_watched:
            tracker.infer(was_watched=False)
        while tracker.written:
            # The file that we are reading may be that one, even if another has been renamed there since.
            if (sending := self._sending.get(tracker.written.pop())) and sending.upload.is_open:
                self._give_up(sending, CheckpointChanged())
        while tracker.renamed:
            self._due.setdefault(tracker.renamed.pop(), [])

    def _store_now(self, attempt: Attempt, reply: Reply) -> None:
        self._catch_up()
        stamp, note = checkpoints.stamp(self._tracker.places.of(attempt)), self._tracker.notes.get(attempt)
        try:
            Upload(self._tracker.places.of(attempt), attempt, CHECKPOINT).close()
        except Unusable as problem:  # The job hears at once, though an earlier file may still be on its way.
            _answer([reply], problem)
            return
        # Without inotify, a write in the same tick of the clock would not show.
        is_known = self._tracker.is_watched and note is not None and note.stamp == stamp
        if is_known and note is not None and note.state is CheckpointState.STORED:
            reply(None)
        elif is_known and (sending := self._sending.get(attempt)) and sending.note is note:
            sending.waiting.append(reply)
        else:
            if stamp is not None:
                self._tracker.note(attempt, CheckpointState.WHOLE, stamp)
            self._due.setdefault(attempt, []).append(reply)

    def _begin(self, attempt: Attempt) -> Unusable | None:
        """Starts on the attempt's newest file, in place of any other. Returns why it cannot be kept."""
        waiting, note = self._due.pop(attempt, []), self._tracker.notes.get(attempt)
        if note is not None and note.state is CheckpointState.STORED:
            _answer(waiting, None)
            return None
        try:
            if note is None or note.state is CheckpointState.IN_PLACE:
                raise CheckpointChanged
            upload = Upload(self._tracker.places.of(attempt), attempt, next(self._streams))
            # If inotify watches, it tells before the end whether another file came by a rename.
            is_newer = self._tracker.is_watched and upload.stamp.inode != note.stamp.inode
            if upload.stamp != note.stamp and not is_newer:
                upload.close()
                raise CheckpointChanged
        except Unusable as problem:
            _answer(waiting, problem)
            return problem
        if (older := self._sending.pop(attempt, None)) is not None:
            older.upload.close()
            waiting += older.waiting
        self._sending[attempt] = _Sending(upload, note, waiting)
        return None

    def _read(self, sending: _Sending) -> list[Output | Checkpointed]:
        """The next items, or none if it has been given up."""
        try:
            chunks = sending.upload.read()
        except Unusable as problem:
            self._give_up(sending, problem)
            return []
        if not sending.upload.is_read:
            return [*chunks]
        self._catch_up()
        return [*chunks, sending.upload.seal()] if sending.upload.is_open else []

    def _on_stored(self, stored: Checkpointed) -> None:
        attempt = stored.job, stored.attempt
        if (sending := self._sending.get(attempt)) is not None and sending.upload.stream == stored.stream:
            del self._sending[attempt]
            if self._tracker.notes.get(attempt) is sending.note and attempt in self._running:
                self._tracker.note(attempt, CheckpointState.STORED, sending.upload.stamp)
            _answer(sending.waiting, None)

    async def _finish(self, attempt: Attempt, exited_by_itself: bool) -> str | None:
        """The rest goes to the worker whatever the distributor's pace, so that a will can have it."""
        tracker = self._tracker
        tracker.keep_folder()
        self._catch_up()
        stamp, note = checkpoints.stamp(tracker.places.of(attempt)), tracker.notes.get(attempt)
        problem: object = None
        if stamp is None:
            if exited_by_itself and note is not None:
                self._forget(attempt)
                self.send(self._worker, Wrote([Checkpointed(*attempt, next(self._streams), None)], None))
        else:
            if exited_by_itself and (
                note is None or note.stamp != stamp or note.state is CheckpointState.IN_PLACE
            ):
                note = tracker.note(attempt, CheckpointState.WHOLE, stamp)
            if note is not None and note.state is CheckpointState.IN_PLACE:
                problem = _IN_PLACE
            elif attempt not in self._sending or self._sending[attempt].note is not note:
                problem = self._begin(attempt)
        while (sending := self._sending.get(attempt)) is not None and sending.upload.is_open:
            self.send(self._worker, Wrote(self._read(sending), None))
            await self.system.catch_up(self._worker)
        self._forget(attempt)
        return None if problem is None else str(problem)

    def _forget_the_ended(self) -> None:
        for attempt in [attempt for attempt in self._tracker.notes if attempt not in self._running]:
            self._forget(attempt)
            del self._tracker.notes[attempt]
        for attempt in [attempt for attempt in self._tracker.places.items if attempt not in self._running]:
            del self._tracker.places.items[attempt]

    def _forget(self, attempt: Attempt) -> None:
        problem = Unusable("the job has ended")
        _answer(self._due.pop(attempt, []), problem)
        with contextlib.suppress(KeyError):
            self._give_up(self._sending[attempt], problem)

    def _give_up(self, sending: _Sending, problem: Unusable) -> None:
        del self._sending[sending.upload.attempt]
        sending.upload.close()
        _answer(sending.waiting, problem)


def _answer(waiting: list[Reply], problem: Unusable | None) -> None:
    for reply in waiting:
        reply(None if problem is None else f"the checkpoint was not stored, as {problem}")
