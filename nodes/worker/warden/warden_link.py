"""The worker's end of its line to the warden, and the messages on it."""

import asyncio
import contextlib
import logging
import math
import os
import signal
import socket
from collections.abc import Callable

import psutil
from msgspec import Struct

from actorsched.actors import codec
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.messages.work import Gone
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.worker import handover
from actorsched.nodes.worker.core.events import FrozenByWarden, Leave
from actorsched.nodes.worker.processes import descendants
from actorsched.nodes.worker.processes.attempt_marks import Marks
from actorsched.nodes.worker.processes.subreaper import become_subreaper
from actorsched.nodes.worker.warden.inotify import Inotify
from actorsched.nodes.worker.warden.launch_gate import Gate

log = logging.getLogger("actorsched.worker")

LONGEST_MESSAGE = 1024
SHUT_DOWN = Leave("was shut down")


class Watch(Struct, frozen=True, tag=True):
    """From the worker. Its id is None once the distributor knows that it has left."""

    worker: str | None
    freeze_at: float | None


class StartsLeft(Struct, frozen=True, tag=True):
    """From the worker, for its successor. At 0 it is to have none."""

    count: int


class Notice(Struct, frozen=True):
    """From the warden."""

    frozen_at: float | None = None
    leave: Leave | None = None


class WardenLink:
    def __init__(
        self,
        channel: socket.socket,
        gate: Gate,
        warden: int,
        starts_left: int | None,
        inotify: Inotify | None = None,
    ) -> None:
        self.gate, self.pid, self.starts_left, self.inotify = gate, warden, starts_left, inotify
        self._channel = channel
        self._worker = ""
        self._deliver: Callable[[Leave | FrozenByWarden], None] = lambda _: None
        self._leave: Leave | None = None
        self._orphaned = self._said_goodbye = False
        self._guarded_until = -math.inf
        self._frozen_since, self._thawed_at, self._frozen_for = math.inf, -math.inf, 0.0
        self.thaws = 0

    def attach(self, worker_id: str, deliver: Callable[[Leave | FrozenByWarden], None]) -> None:
        self._worker, self._deliver = worker_id, deliver
        self._frozen_since = math.inf  # What was frozen has died with the last worker actor.
        self._send(Watch(worker_id, None))
        if self._leave is not None:  # The worker actor has been restarted since.
            deliver(self._leave)
        if not self._orphaned:
            asyncio.get_running_loop().add_reader(self._channel.fileno(), self.receive)

    def detach(self, said_goodbye: bool) -> None:
        self._said_goodbye = said_goodbye
        self._send(Watch(None if said_goodbye else self._worker, None))

    def clean_up_alone(self, locator: Locator) -> None:
        """The last act of a worker whose warden is dead."""
        descendants.kill(self._jobs, timeout=5.0)
        if descendants.kill_marked(Marks(self._worker), timeout=5.0) and self._worker:
            gone = None if self._said_goodbye else Gone(self._worker, "lost its warden")
            handover.settle(locator, self.gate.folder, self._worker, gone, self.inotify)
        self.gate.remove()

    def leave(self, leave: Leave = SHUT_DOWN) -> None:
        self._leave = leave
        self._deliver(leave)

    def receive(self) -> bool:
        """Delivers the warden's next word, and returns whether there was one."""
        if self._orphaned:
            return False
        try:
            data = self._channel.recv(LONGEST_MESSAGE, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self._orphaned = True
            asyncio.get_running_loop().remove_reader(self._channel.fileno())
            log.error("the warden has died; killing all jobs, which will run again, and leaving")
            become_subreaper()
            self.leave(Leave("lost its warden", at_once=True, outcome=Outcome.LOST))
            return True
        notice: Notice = codec.decode(data, Notice)
        if notice.frozen_at is not None:
            self._frozen_since = min(self._frozen_since, max(notice.frozen_at, self._thawed_at))
            self._deliver(FrozenByWarden(notice.frozen_at))
        if notice.leave is not None:
            self.leave(notice.leave)
        return True

    def count_starts(self, left: int) -> None:
        self.starts_left = left
        self._send(StartsLeft(left))

    def unfrozen_time(self) -> float:
        """A clock that stands still while our processes do."""
        now = clock()
        while self.receive():  # We may have slept through a freeze, up to that very reading.
            pass
        return min(now, self._frozen_since) - self._frozen_for

    def lets_jobs_run(self) -> bool:
        """False while they are frozen, or due to be."""
        while self.receive():
            pass
        return self._frozen_since == math.inf and clock() < self._guarded_until

    def guard(self, until: float) -> None:
        self._guarded_until = until
        self._send(Watch(self._worker, until))
        self.gate.open()
        if clock() >= until:  # We stalled on the way here, and may have undone the warden's closing.
            self.gate.close()

    def freeze(self) -> None:
        self._frozen_since = min(self._frozen_since, clock())
        self.gate.close()
        descendants.freeze(self._jobs)

    def thaw(self, until: float) -> None:
        for process in self._jobs():
            if clock() < until:
                descendants.send(process, signal.SIGCONT)
        self._thawed_at, self.thaws = clock(), self.thaws + 1
        self._frozen_for += max(0.0, self._thawed_at - self._frozen_since)
        self._frozen_since = math.inf

    def _jobs(self) -> list[psutil.Process]:
        root = self.pid if os.getppid() == self.pid else os.getpid()
        return descendants.below(root, but=os.getpid())

    def _send(self, word: Watch | StartsLeft) -> None:
        # If the warden is stopped and misses this, it will freeze too early, which is safe.
        with contextlib.suppress(OSError):
            self._channel.send(codec.encode(word), socket.MSG_DONTWAIT)
