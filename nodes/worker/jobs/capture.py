"""One attempt's output on its way out: all of it up to a limit, and past that only the end of each stream."""

from msgspec.structs import replace

from actorsched.actors import Actor, BasePort, Pid
from actorsched.nodes.protocol.messages.work import RESULT, STDERR, STDOUT, Attempt, Ended, Output
from actorsched.nodes.worker.core.events import Wrote

KEPT = 1 << 30  # This counts both streams together.
TAIL = 1 << 20
CHUNK = 256 << 10
SEND_AFTER, SEND_TAIL_AFTER = 0.02, 1.0


class _Stream:
    __slots__ = ("head", "pieces", "size", "tail", "tail_taken")

    def __init__(self) -> None:
        self.size = self.head = self.tail_taken = 0
        self.pieces: list[bytes] = []
        self.tail = bytearray()


class Capture:
    def __init__(self, attempt: Attempt, kept: int = KEPT, tail: int = TAIL) -> None:
        self.pending = 0  # Bytes of the head that have not been taken.
        self.room = kept
        self._attempt, self._tail = attempt, tail
        self._streams = {STDOUT: _Stream(), STDERR: _Stream(), RESULT: _Stream()}

    @property
    def sizes(self) -> tuple[int, int]:
        return self._streams[STDOUT].size, self._streams[STDERR].size

    @property
    def result_size(self) -> int:
        return self._streams[RESULT].size

    @property
    def dropped(self) -> int:
        return sum(max(0, stream.size - stream.head - self._tail) for stream in self._streams.values())

    def add(self, number: int, data: bytes) -> None:
        stream = self._streams[number]
        stream.size += len(data)
        is_limited = number != RESULT  # That has a limit of its own, and is useless in part.
        if head := data[: self.room] if is_limited else data:
            stream.pieces.append(head)
            stream.head += len(head)
            self.pending += len(head)
            self.room -= len(head) * is_limited
        if len(head) < len(data):
            stream.tail += data[len(head) :]
            del stream.tail[: -self._tail]

    def take(self) -> list[Output]:
        chunks = []
        for number, stream in self._streams.items():
            if stream.pieces:
                data, stream.pieces = b"".join(stream.pieces), []
                chunks.append(Output(*self._attempt, number, stream.head - len(data), data))
            if stream.tail and stream.tail_taken < stream.size:
                stream.tail_taken, offset = stream.size, stream.size - len(stream.tail)
                chunks.append(Output(*self._attempt, number, offset, bytes(stream.tail), stream.head))
        self.pending = 0
        return chunks


class OutputRelay:
    """Sends the worker one batch at a time, and makes the program wait if it prints faster than they go."""

    def __init__(self, actor: Actor, attempt: Attempt, worker: Pid) -> None:
        self.port: BasePort | None = None  # It is None while there is no program to read.
        self.first_error = b""  # It stays empty unless the output begins on stderr.
        self._actor, self._attempt, self._worker = actor, attempt, worker
        self._capture: Capture | None = None
        self._is_due = self._awaits_resume = False

    def add(self, stream: int, data: bytes) -> None:
        if self._capture is None:
            self._capture = Capture(self._attempt)
            self.first_error = data[:64] if stream == STDERR else b""
        self._capture.add(stream, data)
        self._send(at_once=self.is_full())

    def resume(self) -> None:
        self._awaits_resume = False
        if self.port is not None:
            self.port.resume()
        self._send(at_once=self.is_full())

    def finish(self, ended: Ended, keep_result: bool) -> Ended:
        """As a rule the last of the output rides along with the ending. A tail is sent ahead of it."""
        if (capture := self._capture) is None:
            return ended
        self._capture = None
        (stdout_size, stderr_size), chunks = capture.sizes, capture.take()
        last = {chunk.stream: chunk.data for chunk in chunks} if capture.room else {}
        if chunks and not last:
            self._actor.send(self._worker, Wrote(chunks, self._actor.pid))
        ended = replace(ended, stdout_size=stdout_size, stderr_size=stderr_size, dropped=capture.dropped)
        ended = replace(ended, stdout=last.get(STDOUT, b""), stderr=last.get(STDERR, b""))
        if capture.result_size and keep_result:
            ended = replace(ended, result_size=capture.result_size, result=last.get(RESULT, b""))
        return ended

    def is_full(self) -> bool:
        return self._capture is not None and self._capture.pending >= CHUNK

    def _send(self, at_once: bool) -> None:
        if self._capture is None:
            return
        if self._awaits_resume:
            if self.is_full() and self.port is not None:
                self.port.pause()
        elif at_once:
            if chunks := self._capture.take():
                self._awaits_resume = True
                self._actor.send(self._worker, Wrote(chunks, self._actor.pid))
        elif not self._is_due:
            self._is_due = True
            self._actor.call_later(SEND_AFTER if self._capture.room else SEND_TAIL_AFTER, self._on_due)

    def _on_due(self) -> None:
        self._is_due = False
        self._send(at_once=True)
