"""The client's actor: it sends submits in batches, and hears of finished jobs, across any reconnects."""

import logging
import os
from collections import deque
from collections.abc import Callable

import uvloop
from msgspec.structs import replace

from actorsched.actors import Actor, Exit, Pid, Shutdown, System
from actorsched.actors.peer import Received
from actorsched.client.job import Job
from actorsched.client.ledger import CLOSE, Ledger, Unsent
from actorsched.client.submission import size_of
from actorsched.nodes.protocol import ids, websocket
from actorsched.nodes.protocol.access import Locator
from actorsched.nodes.protocol.errors import AccessRefused, NoDistributor
from actorsched.nodes.protocol.requests import Finished, Follow, Refused, Submit, Submitted, ToClient

log = logging.getLogger("actorsched.client")

BATCH = 2000
BATCH_BYTES = 4 << 20
LONGEST_PAUSE = 1.0
_DIAL = object()


class Session(Actor):
    trap_exits = True

    def __init__(
        self,
        locator: Locator,
        ledger: Ledger,
        on_finished: Callable[[Job, Finished], None],
        on_outage: Callable[[], None],
    ) -> None:
        """`on_outage` raises NoDistributor if there is no point in trying again."""
        self._on_outage = on_outage
        self._locator, self._ledger, self._on_finished = locator, ledger, on_finished
        self._peer: Pid | None = None
        self._failures = 0
        self._following: dict[ids.Interval, list[Job]] = {}
        self._in_flight: tuple[Submit, list[Job]] | None = None  # One at a time, which keeps their order.

    async def init(self) -> None:
        self.send(self.pid, _DIAL)

    async def handle(self, message: object) -> None:
        match message:
            case Received(_, messages):
                self._failures = 0
                for finished in messages:
                    for job in self._following.pop(finished.interval, ()):
                        self._on_finished(job, finished)
            case Submitted() | Refused():
                self._failures = 0
                self._on_answer(message)
            case Exit():
                self._peer = None
                self._dial_later()
            case Job(interval=interval) if interval is not None:
                self._following.setdefault(interval, []).append(message)
                if self._peer is not None:
                    self.send(self._peer, Follow([interval]))
            case _ if message is _DIAL:
                await self._dial()
            case _ if message is CLOSE:
                self.stop()

    async def flush(self) -> None:
        if self._peer is not None and self._in_flight is None and (batch := _take_batch(self._ledger.unsent)):
            submit = Submit(
                os.urandom(16), batch[0].environment, [it.submission for it in batch], follow=True
            )
            self._in_flight = submit, [it.job for it in batch]
            self.ask(self._peer, submit)
        # While there is an answer to wait for, new submits need not wake this thread.
        self._ledger.session_is_idle = self._in_flight is None
        if self._in_flight is None and self._peer is not None and self._ledger.unsent:
            self.send(self.pid, None)

    async def terminate(self, reason: object) -> None:
        if self._peer is not None:
            await self.system.stop(self._peer)

    async def _dial(self) -> None:
        try:
            access = self._locator.read()
            self._peer = await websocket.connect(self, self._locator, access, "/client", self.pid, ToClient)
        except NoDistributor:
            self._dial_later()
            return
        except AccessRefused as refusal:
            self.stop(Shutdown(refusal))
            return
        if self._following:
            self.send(self._peer, Follow(list(self._following)))
        if self._in_flight is not None:
            self.ask(self._peer, replace(self._in_flight[0], resent=True))

    def _dial_later(self) -> None:
        try:
            self._on_outage()
        except NoDistributor as error:
            self.stop(Shutdown(error))
        self._failures += 1
        self.send_after(websocket.pause_after(self._failures, LONGEST_PAUSE), _DIAL)

    def _on_answer(self, answer: Submitted | Refused) -> None:
        assert self._in_flight is not None
        (submit, jobs), self._in_flight = self._in_flight, None
        if isinstance(answer, Refused):  # Said aloud, since nobody may ever look at these futures.
            log.warning("actorsched: %d jobs were refused: %s", len(jobs), answer.message)
        for position, job in enumerate(jobs):
            if isinstance(answer, Refused):
                self._ledger.settle(job, answer.error())
            else:
                is_array = submit.submissions[position].members is not None
                job.interval = ids.of_submission(answer.first_number + position, is_array)
                self._following.setdefault(job.interval, []).append(job)
        self._ledger.answered(len(jobs))


def _take_batch(unsent: deque[Unsent]) -> list[Unsent]:
    batch: list[Unsent] = []
    size = 0
    while unsent and len(batch) < BATCH and size < BATCH_BYTES:
        if batch and unsent[0].environment is not batch[0].environment:
            break
        batch.append(entry := unsent.popleft())
        size += size_of(entry.submission)
    return batch


def run(session: Session, on_started: Callable[[Callable[[object], object]], None]) -> object:
    """Runs it on this thread and returns its exit reason. `on_started` gets a thread-safe send."""

    async def main() -> object:
        system = System()
        pid = system.spawn(session)
        on_started(lambda message: system.loop.call_soon_threadsafe(pid.deliver, message))
        reason = await pid.exited()
        await websocket.closed()
        return reason.detail if isinstance(reason, Shutdown) else reason

    return uvloop.run(main(), debug=False)  # `-X dev` is about the user's loops.
