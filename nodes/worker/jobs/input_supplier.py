"""The supplier actor: it lives to fetch what one attempt needs before it can start."""

import asyncio
import logging
import marshal
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

import msgspec

from actorsched.actors import Actor, CallFailed, Shutdown
from actorsched.nodes.protocol import calls, ids
from actorsched.nodes.protocol.messages.payloads import (
    Piece,
    Read,
    ReadBlob,
    ReadResults,
    ReadStream,
    Result,
    Results,
)
from actorsched.nodes.protocol.messages.requests import Refused
from actorsched.nodes.protocol.messages.work import RESULT, STDERR, STDOUT, Start
from actorsched.nodes.protocol.specs import BlobName, JobId, State
from actorsched.nodes.worker.jobs import checkpoints, inputs
from actorsched.nodes.worker.jobs.launch_errors import CannotStart

log = logging.getLogger("actorsched.worker")


class Supplies:
    """One attempt's hold on its inputs."""

    def __init__(self, files: inputs.Inputs, start: Start) -> None:
        self.files, self.start = files, start
        self.manifest: str | None = None
        self.checkpoint: checkpoints.Stamp | None = None
        self._held: list[str] = []
        function = start.spec.function
        blobs = (*function.blobs, *(start.values or function.values)[1:]) if function else ()
        self.missing = [name for name in blobs if not self.hold(name)]
        self.are_complete = not (self.missing or start.checkpoint or (function and function.results))

    def hold(self, name: str) -> bool:
        self._held.append(name)
        return self.files.hold(name)

    def let_go(self) -> None:
        while self._held:
            self.files.let_go(self._held.pop())


class Supplier(Actor):
    """It exits with `Shutdown(None)` when all is there, or with a CannotStart. It dies with its job."""

    def __init__(self, supplies: Supplies, checkpoint: bytes) -> None:
        self._supplies, self._checkpoint = supplies, checkpoint

    async def init(self) -> None:
        self.send(self.pid, None)

    async def handle(self, message: None) -> None:
        try:
            await self._supply()
            self.stop(Shutdown(None))
        except CannotStart as error:
            self.stop(Shutdown(error))
        except OSError as error:  # The machine's trouble, not the job's.
            log.warning("cannot save a job's input in %s: %s", self._supplies.files.folder, error.strerror)
            self._supplies.files.shrink_to(0)
            self.send_after(2.0, None)

    async def _supply(self) -> None:
        supplies, start = self._supplies, self._supplies.start
        _check(supplies.missing, start.spec.function.results if start.spec.function else ())
        for name in supplies.missing:
            await supplies.files.fill(name, self._pieces(partial(ReadBlob, name)))
        if start.checkpoint:
            pieces = self._pieces(partial(ReadStream, start.job, start.checkpoint, start.checkpoint_stream))
            await inputs.write(os.fsdecode(self._checkpoint), pieces)
            supplies.checkpoint = checkpoints.hand_over(self._checkpoint)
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
                reply = await self.call("distributor", request, timeout=None)
            except CallFailed:  # The uplink is reconnecting.
                await asyncio.sleep(0.2)
                continue
            if isinstance(reply, Refused):
                raise CannotStart(f"one of its inputs cannot be had: {reply.message}")
            return reply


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
