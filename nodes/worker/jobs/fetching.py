"""The step in which an attempt fetches its inputs: its arguments, earlier results and its checkpoint."""

import asyncio
import marshal
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import msgspec

from actorsched.actors import Actor, CallFailed
from actorsched.nodes.protocol import calls, ids, reasons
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
from actorsched.nodes.worker.jobs import inputs
from actorsched.nodes.worker.jobs.checkpoint_sender import PutInPlace
from actorsched.nodes.worker.jobs.services import Services
from actorsched.nodes.worker.launching.errors import SHORTAGES, CannotStart, Shortage

LOOK_FOR_ROOM_EVERY = 0.1
TRIES_WITH_ROOM = 3  # A quota does not show in the free space.


class TidyCheckpoints(msgspec.Struct, frozen=True):
    """A call to the worker actor, which knows whose files are no longer needed."""


class InputFetcher:
    """It holds the attempt's inputs in the worker's cache from its making until `let_go`."""

    def __init__(self, actor: Actor, start: Start, services: Services) -> None:
        self.manifest: str | None = None  # This input lists the results of the jobs among the arguments.
        self._actor, self._start, self._attempt = actor, start, (start.job, start.attempt)
        self._services, self._files, self._pace = services, services.inputs, services.inputs.pace
        self._has_checkpoint = self._has_waited = False
        self._lacks_arguments = bool(self._hold_arguments())

    def has_all(self) -> bool:
        function = self._start.spec.function
        return not (self._lacks_arguments or self._start.checkpoint or (function and function.results))

    async def fetch(self) -> None:
        """Raises CannotStart or Shortage."""
        try:
            try:
                await self._fetch_all()
            except inputs.NoRoom as lack:
                await self._fetch_when_there_is_room(lack)
        except OSError as error:  # That is the machine's trouble, and not the job's.
            reason = f"cannot save its inputs in {self._where()}: {error.strerror}"
            is_brief = error.errno in SHORTAGES
            raise Shortage(reason) if is_brief else CannotStart(reason, worker_lacks=True) from None
        finally:
            if self._has_waited:
                self._actor.send(self._services.worker, Waiting(*self._attempt, None))

    def let_go(self) -> None:
        for name in self._files.held_by.pop(self._attempt, ()):
            self._files.let_go(name)

    def _hold(self, name: str) -> bool:
        self._files.held_by.setdefault(self._attempt, []).append(name)
        return self._files.hold(name)

    def _hold_arguments(self) -> list[str]:
        """Returns those that are missing."""
        function = self._start.spec.function
        blobs = (*function.blobs, *(self._start.values or function.values)[1:]) if function else ()
        return [name for name in blobs if not self._hold(name)]

    def _size_held(self) -> int:
        return self._files.size_of(self._files.held_by.get(self._attempt, ()))

    async def _fetch_when_there_is_room(self, lack: inputs.NoRoom) -> None:
        needed, tries = self._size_held() + lack.size, 0
        while True:
            self.let_go()  # Otherwise two jobs could each wait for the other's room.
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
                        return await self._fetch_all()
                    except inputs.NoRoom as again:
                        lack, before = again, needed
                        needed = max(needed, self._size_held() + lack.size)
                        tries += needed == before
                        continue
            await self._wait_for_room()

    async def _make_room(self) -> tuple[int, int]:
        await self._actor.call(self._services.worker, TidyCheckpoints(), timeout=None)
        self._files.shrink_to(0)
        return self._files.room()

    async def _wait_for_room(self) -> None:
        if not self._has_waited:
            self._has_waited = True
            reason = reasons.waits_for_room(self._where())
            self._actor.send(self._services.worker, Waiting(*self._attempt, reason))
        await asyncio.sleep(LOOK_FOR_ROOM_EVERY)

    def _where(self) -> str:
        return (
            f"{os.path.dirname(os.path.dirname(self._files.folder))} on worker {self._services.worker_name}"
        )

    async def _fetch_checkpoint(self) -> None:
        start, attempt = self._start, self._attempt
        draft = self._services.checkpoints.of(attempt) + b".fetched"
        pieces = self._pieces(partial(ReadStream, start.job, start.checkpoint, start.checkpoint_stream))
        if (size := await inputs.write(os.fsdecode(draft), pieces)) != start.checkpoint_size:
            os.unlink(draft)
            raise CannotStart(
                f"its checkpoint from attempt {start.checkpoint} is damaged: it has {size} bytes, not "
                f"{start.checkpoint_size}; `actorsched clone {ids.show(start.job)}` starts the job afresh",
                not_retryable=True,
            )
        if error := await self._actor.call(
            self._services.checkpoint_sender, PutInPlace(attempt, draft), None
        ):
            raise error
        self._has_checkpoint = True

    async def _fetch_all(self) -> None:
        start = self._start
        missing = self._hold_arguments()
        _check(missing, start.spec.function.results if start.spec.function else ())
        for name in missing:
            await self._files.fill(name, self._pieces(partial(ReadBlob, name)))
        if start.checkpoint and not self._has_checkpoint:
            await self._fetch_checkpoint()
        if start.spec.function and start.spec.function.results:
            dependencies = [await self._members(*entry) for entry in start.spec.function.results]
            self._hold(name := f"manifest-{os.urandom(8).hex()}")
            await self._files.fill(name, _once(marshal.dumps(dependencies)))
            self.manifest = name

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
                members.append(
                    (ids.show(result.job), [await self._content(result, stream) for stream in streams])
                )
            position = page.next
        return members

    async def _content(self, result: Result, stream: int) -> calls.Content:
        if stream == RESULT and result.data is not None:
            return result.data
        self._hold(name := f"{result.job}-{result.attempt}-{stream}-{result.finished}")
        await self._files.fill(name, self._pieces(partial(ReadStream, result.job, result.attempt, stream)))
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
                    reply = await self._actor.call("distributor", limited, timeout=None)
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
        return sum(RESULT_SIZE + len(result.data or b"") for result in reply.results)
    return len(reply.data) if isinstance(reply, Piece) else 0


def _check(blobs: object, results: object) -> None:
    """The names become paths here, and the distributor hangs up on a worker that asks for nonsense."""
    try:
        msgspec.convert((blobs, results), tuple[list[BlobName], list[tuple[JobId, JobId, bool]]])
    except (ValueError, msgspec.ValidationError):
        raise CannotStart(
            "the job is malformed: it names an input that cannot exist", not_retryable=True
        ) from None


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
