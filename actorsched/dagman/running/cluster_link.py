"""The actor that has the batches' jobs run by the distributor, across any restarts of it."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from actorsched.actors import Call, Pid
from actorsched.actors.peer import Received
from actorsched.client.background.connection_pool import LOCAL_CLUSTER_ENDED, SameCluster
from actorsched.client.background.lender import Lender, is_in_a_job
from actorsched.client.background.redialing import Redialing
from actorsched.dagman.running import remote_calls
from actorsched.dagman.running.context import Context
from actorsched.dagman.running.messages import Accepted, Enqueue, Exited, Running, Withdraw
from actorsched.dagman.running.remote_calls import RemoteCall
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import NoDistributor
from actorsched.nodes.protocol.keeper_files import is_up
from actorsched.nodes.protocol.messages.requests import Finished, Follow, Refused, Submit, Submitted
from actorsched.nodes.protocol.specs import State

LOOK_PAUSE = 0.3  # The distributor tells of a job's end, but has to be asked for its start.
QUIET = 2.0  # With nothing starting or ending for this long, we ask whether something is in the way.
FULL_DISK_PAUSE = 3.0


class _Entry(Struct, eq=False):
    order: Enqueue
    submit: Submit | None  # Until it is answered.
    first: int | None
    left: int
    withdrawn: bool = False


class Link(Redialing):
    """Besides its messages it takes functions, which is how replies and timers reach the right entry."""

    def __init__(self, context: Context, note: Callable[[str], None]) -> None:
        locator, advice = context.locator, "bring back the one that has this workflow's jobs"
        super().__init__(SameCluster(locator.folder, locator.join, context.cluster.fingerprint, advice))
        self._context, self._note = context, note
        self._entries: dict[Pid, _Entry] = {}
        self._jobs: dict[int, tuple[_Entry, int]] = {}  # By number: those that have not ended.
        self._unseen: set[int] = set()  # Of those, the ones not known to have started.
        self._doomed: list[int] = []
        self._misfits: dict[int, str] = {}
        self._is_looking = False
        self._stirred, self._patience = time.monotonic(), QUIET
        self._lender = Lender(locator, self._awaited) if is_in_a_job() else None

    def release(self) -> None:
        if self._lender is not None:
            self._jobs.clear()
            self._lender.close()

    async def handle(self, message: Any) -> None:
        match message:
            case Enqueue(batch, submit, first, pending):
                self._entries[batch] = entry = _Entry(
                    replace(message, submit=None), submit, None, len(pending)
                )
                if submit is None:
                    self._on_accepted(entry, first or 0, is_followed=False)
                else:
                    self._offer(entry)
            case Withdraw(batch) if found := self._entries.get(batch):
                found.withdrawn = True
                if found.first is not None:
                    self._doomed += (found.first + index for index in found.order.pending)
            case Received(_, messages):
                for finished in messages:
                    for each in finished.apart():
                        self._on_finished(each)
            case _ if callable(message):
                message()
            case _:
                await super().handle(message)

    async def flush(self) -> None:
        if doomed := [number for number in self._doomed if number in self._jobs]:
            self._cancel(doomed)  # Together, or the rest would start.
        self._doomed = []
        if self._lender is not None:
            self._lender.wake()
        if self._unseen and not self._is_looking:
            self._is_looking = True
            self.send_after(LOOK_PAUSE, self._look)

    def on_connected(self, peer: Pid) -> None:
        self._failures = 0
        if self._jobs:
            self.send(peer, Follow.of(map(_interval, self._jobs)))
        for entry in self._entries.values():
            self._offer(entry)

    def on_outage(self) -> None:
        cluster = self._context.cluster
        if cluster.is_temporary and not is_up(cluster.folder or ""):
            raise NoDistributor(LOCAL_CLUSTER_ENDED)
        if self._failures == 8:
            self._context.terminal.say("the distributor is away; waiting for it to come back")

    def _awaited(self) -> tuple[list[ids.Interval], float]:
        """It runs on the lender's thread, and so takes a copy."""
        return [_interval(number) for number in self._jobs.copy()], math.inf

    def _offer(self, entry: _Entry) -> None:
        if self._peer is not None and (submit := entry.submit) is not None:
            # One that is sent again may have ended already, and that news must not come before its id.
            entry.submit = replace(submit, resent=True, follow=False)
            self.send(self._peer, Call(submit, self._back_to(partial(self._on_answer, entry, submit.follow))))

    def _back_to(self, handler: Callable[[Any], None]) -> Callable[[Any], None]:
        return lambda answer: self.pid.deliver(partial(handler, answer))

    def _on_answer(self, entry: _Entry, is_followed: bool, answer: Submitted | Refused) -> None:
        if entry.submit is None:  # It was sent twice.
            return
        if isinstance(answer, Submitted):
            self._on_accepted(entry, answer.first_number, is_followed)
        elif answer.disk_full and not entry.withdrawn:
            self._note(f"{answer.message}; the workflow waits for that")
            self.send_after(FULL_DISK_PAUSE, partial(self._offer, entry))
        else:
            entry.submit = None
            self.send(entry.order.batch, answer)
            del self._entries[entry.order.batch]

    def _on_accepted(self, entry: _Entry, first: int, is_followed: bool) -> None:
        entry.submit, entry.first = None, first
        self.send(entry.order.batch, Accepted(first))
        numbers = {first + index: (entry, index) for index in entry.order.pending}
        self._jobs |= numbers
        self._unseen.update(numbers)
        self._doomed += numbers if entry.withdrawn else ()
        if self._peer is not None and not is_followed:
            self.send(self._peer, Follow.of(map(_interval, numbers)))

    def _on_finished(self, finished: Finished) -> None:
        if (found := self._jobs.pop(number := finished.interval[0] >> ids.BITS, None)) is None:
            return
        (entry, index), ended = found, finished.ended
        self._unseen.discard(number)
        self._stirred = time.monotonic()

        def tell(news: list[Running | Exited]) -> None:
            for it in news:
                self.send(entry.order.batch, it)
            entry.left -= 1
            if not entry.left:
                del self._entries[entry.order.batch]

        if finished.state is State.SUCCEEDED and ended is not None:
            tell([Running(index, None, ended.started), Exited(index, 0, cpu_seconds=ended.cpu_time or 0.0)])
        elif finished.state is State.CANCELLED:
            tell([Exited(index, None, self._misfits.pop(number, remote_calls.CANCELLED))])
        else:
            self._insist(partial(remote_calls.how_it_ended, _interval(number), index), tell)

    def _cancel(self, numbers: list[int]) -> None:
        self._insist(partial(remote_calls.cancel, numbers), lambda _: None)

    def _insist(self, call: RemoteCall, then: Callable[[Any], None]) -> None:
        def on_answer(answer: object) -> None:
            if isinstance(answer, Exception):
                self.send_after(0.5, partial(self._insist, call, then))
            else:
                then(answer)

        self.send(remote_calls.NAME, Call(call, self._back_to(on_answer)))

    def _look(self) -> None:
        began, unseen = time.monotonic(), list(self._unseen)

        def on_answer(workers: dict[int, str | None]) -> None:
            for number in workers.keys() & self._unseen:
                self._unseen.remove(number)
                entry, index = self._jobs[number]
                self.send(entry.order.batch, Running(index, workers[number]))
                self._stirred, self._patience = time.monotonic(), QUIET
            # Asking about very many takes a while, and should not be what the distributor mostly does.
            self.send_after(min(5.0, 10 * (time.monotonic() - began)), rest)

        def rest() -> None:
            self._is_looking = False

        self._insist(partial(remote_calls.running, unseen), on_answer)
        if began - self._stirred > self._patience:
            self._stirred, self._patience = began, min(60.0, 2 * self._patience)
            if self._context.cluster.is_temporary:
                self._insist(partial(remote_calls.misfits, unseen), partial(self._give_up_on, unseen))
            else:
                self._mention_obstacle(unseen)

    def _give_up_on(self, unseen: list[int], misfits: dict[int, str]) -> None:
        """No other worker will ever join a temporary cluster."""
        self._misfits |= misfits
        self._doomed += misfits
        if not misfits:
            self._mention_obstacle(unseen)

    def _mention_obstacle(self, numbers: list[int]) -> None:
        self._insist(partial(remote_calls.obstacle, numbers), lambda text: self._note(text) if text else None)


def _interval(number: int) -> ids.Interval:
    return ids.of_submission(number, is_array=False)
