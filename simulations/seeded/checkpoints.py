"""A worker's checkpoints: the production `Tracker` and `CheckpointSender` on real files, and virtual time.

The kernel's part is modelled, since real inotify events and file times would not replay.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Container, Coroutine, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast

from actorsched.actors import Call
from actorsched.nodes.protocol.messages.work import Attempt, Handover, Identity
from actorsched.nodes.worker import handover
from actorsched.nodes.worker.jobs.checkpoint_sender import POLL_EVERY, CheckpointSender
from actorsched.nodes.worker.jobs.checkpoints import Owner, Places, Tracker
from actorsched.nodes.worker.warden.inotify import FileChange, Inotify

if TYPE_CHECKING:
    from simulations.seeded.worker import Worker

# A file's time of change cannot be set. A rename is later than the last write, and a write is not.
_LONG_AGO, _FAR_AHEAD = 10**18, 8 * 10**18

# Its warnings, such as of a file that a program has deleted, are no news here.
logging.getLogger("actorsched.worker").addHandler(logging.NullHandler())


class _Inotify:
    """With the poller that waits on it."""

    descriptor = -1

    def __init__(self) -> None:
        self._changes: list[FileChange] = []
        self._on_readable: Callable[[int], None] | None = None

    def watch(self, folder: bytes) -> None:
        pass

    def batches(self) -> Iterator[list[FileChange]]:
        changes, self._changes = self._changes, []
        yield changes

    def tell(self, path: bytes, is_rename: bool) -> None:
        self._changes.append(FileChange(os.path.basename(path), is_rename))
        self.add(self.descriptor, self._on_readable)

    def add(self, descriptor: int, on_readable: Callable[[int], None] | None) -> None:
        self._on_readable = on_readable
        if self._changes and on_readable:
            self._on_readable = None
            on_readable(descriptor)

    def remove(self, descriptor: int) -> None:
        self._on_readable = None


class _Sender(CheckpointSender):
    def __init__(self, checkpoints: Checkpoints, running: Container[Attempt], worker: Worker) -> None:
        self.pid = cast(Any, checkpoints)
        self.system = cast(Any, SimpleNamespace(poller=checkpoints.inotify, catch_up=self._go_on))
        self._process = worker
        super().__init__(checkpoints.tracker, running, cast(Any, worker))

    def send(self, to: object, message: Any) -> None:
        self._process.later(0.0, self._process.feed, message)

    def send_after(self, delay: float, message: object, to: object = None) -> Any:
        if delay >= POLL_EVERY:  # With inotify a poll only tidies, and they would be most of a run's steps.
            delay = 16 * self._process.world.period
        self._process.later(delay, self.pid.send, message)

    async def _go_on(self, _: object) -> None:
        pass


class Checkpoints:
    def __init__(self, worker: Worker, identity: Identity, running: Container[Attempt]) -> None:
        self._worker, self._loop = worker, worker.loop
        self._places = Places(worker.world.scratch(), worker.name)
        self._owner = Owner(identity.id, identity.process, "cluster", is_watched=True)
        self.inotify: _Inotify = _Inotify()
        self.tracker: Tracker = Tracker(self._places, cast(Inotify, self.inotify))
        self.tracker.claim(self._owner)
        self._sender = _Sender(self, running, worker)
        worker.world.cleanups.callback(self._sender.release)
        _run(self._sender.init())

    # What the worker and its warden do

    def send(self, message: object) -> None:
        self._worker.later(1e-4, self._handle, message)

    def call(self, request: object, on_reply: Callable[[str | None], None]) -> None:
        self.send(Call(request, lambda reply: self._worker.later(0.0, on_reply, reply)))

    def give(self, attempt: Attempt, data: bytes) -> None:
        self.tracker.give(attempt, self._draft(attempt, data))
        self.inotify.tell(self._places.of(attempt), is_rename=True)

    def left(self, with_inotify: bool) -> list[Handover]:
        inotify = cast(Inotify, self.inotify) if with_inotify else None
        return list(handover._last_checkpoints(self._places, self._owner, inotify))

    def _handle(self, message: Any) -> None:
        _run(self._sender.handle(message))
        _run(self._sender.flush())

    # What programs do

    def rename(self, attempt: Attempt, data: bytes) -> None:
        draft = self._draft(attempt, data)
        os.link(draft, b"%s.%d" % (draft, self._loop.steps))  # Some filesystems would use its inode again.
        os.rename(draft, path := self._places.of(attempt))
        self.inotify.tell(path, is_rename=True)

    def write(self, attempt: Attempt, data: bytes) -> None:
        self._write(path := self._places.of(attempt), data, _FAR_AHEAD)
        self.inotify.tell(path, is_rename=False)

    def delete(self, attempt: Attempt) -> None:
        os.unlink(self._places.of(attempt))

    def _draft(self, attempt: Attempt, data: bytes) -> bytes:
        self._write(path := self._places.of(attempt) + b".new", data, _LONG_AGO)
        return path

    def _write(self, path: bytes, data: bytes, era: int) -> None:
        with open(path, "wb") as file:
            file.write(data)
        os.utime(path, ns=(era, era + self._loop.steps * 10**9))


def _run(step: Coroutine[Any, Any, None]) -> None:
    for _ in step.__await__():
        raise RuntimeError("the sender of checkpoints waits for something that is not modelled")
