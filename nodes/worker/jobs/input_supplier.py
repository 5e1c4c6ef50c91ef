"""The supplier actor: it lives to fetch what one attempt needs before it can start."""

import asyncio
import marshal
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import msgspec

from actorsched.actors import Actor, CallFailed, Shutdown
from actorsched.nodes.protocol import calls, ids
from actorsched.nodes.protocol.messages.health import LONGEST_REASON
from actorsched.nodes.protocol.messages.payloads import (
    RESULT_SIZE,
    Piece,
    Read,
    ReadBlob,
    ReadResults,
    ReadStream,
    Result,
    Results,
)
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.protocol.messages.work import RESULT, STDERR, STDOUT, Start, Waiting
from actorsched.nodes.protocol.sizes import show_size
from actorsched.nodes.protocol.specs import BlobName, JobId, State
from actorsched.nodes.worker.jobs import checkpoints, inputs
from actorsched.nodes.worker.jobs.launch_errors import SHORTAGES, CannotStart, Shortage

LOOK_FOR_ROOM_EVERY = 0.1
TRIES_WITH_ROOM = 3  # A quota does not show in the free space.


class TidyCheckpoints(msgspec.Struct, frozen=True):
    """A call to the worker actor, which knows whose files are no longer needed."""


class Supplies:
    """One attempt's hold on its inputs."""

    def __init__(self, files: inputs.Inputs, start: Start) -> None:
        self.files, self.start = files, start
        self.manifest: str | None = None
        self.attempt = start.job, start.attempt
        function = start.spec.function
        self.are_complete = not (self.hold_arguments() or start.checkpoint or (function and function.results))

    @property
    def size(self) -> int:
        return self.files.size_of(self.files.held_by.get(self.attempt, ()))

    def hold_arguments(self) -> list[str]:
        """Returns those that are missing."""
        function = self.start.spec.function
        blobs = (*function.blobs, *(self.start.values or function.values)[1:]) if function else ()
        return [name for name in blobs if not self.hold(name)]

    def hold(self, name: str) -> bool:
        self.files.held_by.setdefault(self.attempt, []).append(name)
        return self.files.hold(name)

    def let_go(self) -> None:
        for name in self.files.held_by.pop(self.attempt, ()):
            self.files.let_go(name)


class Supplier(Actor):
    """It exits with `Shutdown(None)` when all is there, or with the error. It dies with its job."""

    def __init__(self, supplies: Supplies, tracker: checkpoints.Tracker, worker_name: str) -> None:
        self._supplies, self._files, self._tracker = supplies, supplies.files, tracker
        self._worker_name = worker_name
        self._pace = supplies.files.pace
        self._has_checkpoint = self._has_waited = False

    async def init(self) -> None:
        self.send(self.pid, None)

    async def handle(self, message: None) -> None:
        try:
            try:
                await self._supply()
            except inputs.NoRoom as lack:
                await self._supply_when_there_is_room(lack)
            self.stop(Shutdown(None))
        except CannotStart as error:
            self.stop(Shutdown(error))
        except OSError as error:  # The machine's trouble, not the job's.
            reason = f"cannot save its inputs in {self._where()}: {error.strerror}"
            is_brief = error.errno in SHORTAGES
            self.stop(Shutdown(Shortage(reason) if is_brief else CannotStart(reason, worker_lacks=True)))
        if self._has_waited:
            self.send("worker", Waiting(*self._supplies.attempt, None))

    async def _supply_when_there_is_room(self, lack: inputs.NoRoom) -> None:
        needed, tries = self._supplies.size + lack.size, 0
        while True:
            self._supplies.let_go()  # Or two jobs could each wait for the other's room.
            async with self._files.retrying:
                free, coming = await self._make_room()
                if free + coming < needed or tries > TRIES_WITH_ROOM:
                    sizes = (
                        f"they take {show_size(needed)} or more, and {show_size(free + coming)} can be had"
                    )
                    reason = f"there is no room for its inputs in {self._where()} ({lack}): {sizes}"
                    raise CannotStart(reason, worker_lacks=True)
                # The last try waits until no other job has inputs here.
                if free >= needed and not (tries == TRIES_WITH_ROOM and coming):
                    try:
                        return await self._supply()
                    except inputs.NoRoom as again:
                        lack, before = again, needed
                        needed = max(needed, self._supplies.size + lack.size)
                        tries += needed == before
                        continue
            await self._wait_for_room()

    async def _make_room(self) -> tuple[int, int]:
        await self.call("worker", TidyCheckpoints(), timeout=None)
        self._files.shrink_to(0)
        return self._files.room()

    async def _wait_for_room(self) -> None:
        if not self._has_waited:
            self._has_waited = True
            reason = f"waits for other jobs to make room for its inputs in {self._where()}"
            self.send("worker", Waiting(*self._supplies.attempt, reason[:LONGEST_REASON]))
        await asyncio.sleep(LOOK_FOR_ROOM_EVERY)

    def _where(self) -> str:
        return f"{os.path.dirname(os.path.dirname(self._files.folder))} on worker {self._worker_name}"

    async def _fetch_checkpoint(self) -> None:
        start, attempt = self._supplies.start, self._supplies.attempt
        draft = self._tracker.places.of(attempt) + b".fetched"
        pieces = self._pieces(partial(ReadStream, start.job, start.checkpoint, start.checkpoint_stream))
        if (size := await inputs.write(os.fsdecode(draft), pieces)) != start.checkpoint_size:
            os.unlink(draft)
            raise CannotStart(
                f"its checkpoint from attempt {start.checkpoint} is damaged: it has {size} bytes, not "
                f"{start.checkpoint_size}; `actorsched clone {ids.show(start.job)}` starts the job afresh",
                hopeless=True,
            )
        self._tracker.give(attempt, draft)
        self._has_checkpoint = True

    async def _supply(self) -> None:
        supplies, start = self._supplies, self._supplies.start
        missing = supplies.hold_arguments()
        _check(missing, start.spec.function.results if start.spec.function else ())
        for name in missing:
            await supplies.files.fill(name, self._pieces(partial(ReadBlob, name)))
        if start.checkpoint and not self._has_checkpoint:
            await self._fetch_checkpoint()
        if start.spec.function and start.spec.function.results:
            dependencies = [await self._members(*entry) for entry in start.spec.function.results]
            supplies.hold(name := f"manifest-{os.urandom(8).hex()}")
            await supplies.files.fill(name, _once(marshal.dumps(dependencies)))
            supplies.manifest = name

    async def _members(self, first: int, last: int, is_function: bool) -> list[calls.Member]:
        members: list[calls.Member] = []
        position: int | None = first
        while position is not None:
            page: Results = await self._ask(ReadResults(position, last))
            if not page.results or page.results[-1].state is not State.SUCCEEDED:
                raise CannotStart(
                    f"it needs the result of job {ids.show_interval((first, last))}, which has none"
                )
            for result in page.results:
                streams = (RESULT,) if is_function else (STDOUT, STDERR)
                members.append((ids.show(result.job), [await self._content(result, it) for it in streams]))
            position = page.next
        return members

    async def _content(self, result: Result, stream: int) -> calls.Content:
        if stream == RESULT and result.data is not None:
            return result.data
        self._supplies.hold(name := f"{result.job}-{result.attempt}-{stream}-{result.finished}")
        await self._supplies.files.fill(
            name, self._pieces(partial(ReadStream, result.job, result.attempt, stream))
        )
        return name

    async def _pieces(self, request_at: Callable[[int], Read]) -> AsyncIterator[bytes]:
        offset = 0
        while True:
            piece: Piece = await self._ask(request_at(offset))
            yield piece.data
            if piece.is_last:
                return
            offset += len(piece.data)

    async def _ask(self, request: Read) -> Any:
        while True:
            try:
                limited = msgspec.structs.replace(request, limit=self._pace.piece_size)
                with self._pace.round_trip() as moved:
                    reply = await self.call("distributor", limited, timeout=None)
                    moved(_size(reply))
            except CallFailed:  # The uplink is reconnecting.
                self._pace.start_again()
                await asyncio.sleep(0.2)
                continue
            if isinstance(reply, Refused):
                raise CannotStart(f"one of its inputs cannot be had: {reply.message}")
            return reply


def _size(reply: object) -> int:
    if isinstance(reply, Results):
        return sum(RESULT_SIZE + len(it.data or b"") for it in reply.results)
    return len(reply.data) if isinstance(reply, Piece) else 0


def _check(blobs: object, results: object) -> None:
    """The names become paths here, and the distributor hangs up on a worker that asks for nonsense."""
    try:
        msgspec.convert((blobs, results), tuple[list[BlobName], list[tuple[JobId, JobId, bool]]])
    except (ValueError, msgspec.ValidationError):
        raise CannotStart(
            "the job is malformed: it names an input that cannot exist", hopeless=True
        ) from None


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
