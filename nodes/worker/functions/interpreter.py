"""An interpreter: the port to one forked Python process, which is lent to one job after another."""

from __future__ import annotations

import contextlib
import marshal
import os
import select
import signal
import socket
from collections.abc import Callable

from actorsched.actors import Actor, BasePort, Pid, ProgramEnded, Reason, Shutdown
from actorsched.actors.lifeline import Lifeline
from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.messages.work import RESULT, STDERR, STDOUT
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.functions import wire
from actorsched.nodes.worker.functions.preloading.trace import Trace
from actorsched.nodes.worker.processes.process_trees import ProcessTree, ProcessTrees

NEVER_ANSWERED = 126  # This is the exit code of a call whose process gave no answer.


class CallEnded(ProgramEnded, frozen=True):
    outcome: Outcome
    reason: JobReason | None
    result: bytes  # It is empty if the result was large, and came as `Data`.
    has_answered: bool = False
    lives_on: bool = False
    worker_lacks: bool = False


class Unserved(Exception):
    """Why a template ended, as it concerns the calls that were waiting for it or running under it."""

    def __init__(self, outcome: Outcome, reason: str, worker_lacks: bool = False) -> None:
        super().__init__(reason)
        self.outcome, self.worker_lacks = outcome, worker_lacks


class Interpreter(BasePort):
    """To a job it is a port whose program is one call. If the job ends in mid-call, the process is killed."""

    def __init__(
        self,
        owner: Actor,
        trees: ProcessTrees,
        tree: ProcessTree,
        program: bytes,
        guess: wire.Guess | None,
        on_loaded: Callable[[Trace], None],
        on_free: Callable[[Interpreter], None],
    ) -> None:
        super().__init__(owner)
        self.tree, self.calls, self.is_reusable = tree, 0, True
        self._trees, self._on_loaded, self._on_free = trees, on_loaded, on_free
        self._first = program, guess and tuple(guess)  # The process is told these with its first call.
        self.restart: wire.RestartCall | None = None
        self.refused: tuple[str, ...] = ()  # Its template could not import one of these.
        self._theirs: list[int] = []
        self._order = memoryview(b"")  # This is still to be sent. It waits until the process has said hello.
        self._buffer = b""
        self._answer: wire.RunnerAnswer | None = None
        self._reason: JobReason | None = None
        self._result, self._result_left = b"", 0
        self._cpu_before = 0.0
        self._order_was_refused = False
        try:
            ours, theirs = socket.socketpair()
            ours.setblocking(False)
            self._channel = ours.detach()
            self._pipes[self._channel] = RESULT
            self._theirs.append(theirs.detach())
            for stream in STDOUT, STDERR:
                self._theirs.append(self._open_pipe(stream))
            self._lifeline = Lifeline.take()
        except OSError:
            self.die(Reason.NORMAL)
            raise
        self._output = select.poll()
        for pipe in self._pipes.keys() - {self._channel}:
            self._output.register(pipe, select.POLLIN)
        self.resume()

    @property
    def descriptors(self) -> list[int]:
        """The process's ends of the channel, stdout and stderr."""
        return self._theirs

    @property
    def is_lent(self) -> bool:
        return self._owner in self.links

    @property
    def has_declined(self) -> bool:
        """If so, it has not begun the call, which needs another process."""
        return bool(self.refused or self.restart or (self._answer and self._answer.status == wire.STALE))

    def forked(self) -> None:
        while self._theirs:
            os.close(self._theirs.pop())

    def call(self, owner: Actor, order: wire.Order) -> None:
        self._owner, self._answer, self.running = owner.pid, None, True
        self.calls += 1
        self.link(owner.pid)
        first = self._first if self.calls == 1 else (b"", None)
        data = marshal.dumps(order[:-2] + first)  # type: ignore[arg-type]
        self._order = memoryview(wire.LENGTH.pack(len(data)) + data)
        if self.os_pid:
            self._send_order()

    def retire(self) -> None:
        """Has an idle process run its exit handlers and end."""
        self.is_reusable = False
        if self._channel in self._pipes:
            self._close_pipe(self._channel)

    def kill(self, number: int = signal.SIGKILL) -> None:
        self.is_reusable = False
        if self.os_pid:
            super().kill(number)
        elif self.running:  # It has not been given the call, and ends when it finds its channel closed.
            self._abandon(Outcome.FAILED, "it was stopped before it began")

    def kill_for_good(self) -> None:
        """It does not wait for the exit, since the template may be frozen until this very call is over."""
        self.kill()
        if self.running:
            self._abandon(Outcome.FAILED, "it was killed", -signal.SIGKILL)

    def signal(self, sender: Pid | None, reason: object) -> None:
        if sender is not self._owner:  # Then it is the template.
            detail = reason.detail if isinstance(reason, Shutdown) else None
            crashed = Unserved(Outcome.LOST, "its template crashed")
            self.on_unserved(detail if isinstance(detail, Unserved) else crashed)
        elif self.is_reusable and not self.running:
            self.tree.limit = None
            self.resume()
            self._on_free(self)
        else:
            self.die(reason)

    def on_unserved(self, why: Unserved) -> None:
        self.is_reusable = False
        if self.running:
            super().kill()
            self._abandon(why.outcome, str(why), worker_lacks=why.worker_lacks)
        elif not self.is_lent:
            self.die(Reason.NORMAL)

    def on_refused(self, names: tuple[str, ...]) -> None:
        self.forked()
        if self.running:
            self.refused = names
            self._abandon(Outcome.LOST, "its template could not import its packages")

    def on_exit(self, status: int, cpu_seconds: float, max_rss: int) -> None:
        was_calling, self.running, self.is_reusable = self.running, False, False
        if not self.is_lent:
            self.die(Reason.NORMAL)
        elif was_calling:
            left_something = self._look_at_remains()
            reason: JobReason | None
            if self._order_was_refused and self.calls > 1:
                self._abandon(Outcome.LOST, "the idle process that was to run it had ended")
                return
            if self.has_declined:
                self._abandon(Outcome.LOST, "its process held an edited module")
                return
            if self._answer is not None and not self._result_left:
                # Some libraries crash when Python exits, which matters only if data is at stake.
                if status and not self._answer.status and self._answer.has_open_files:
                    reason, self._result = reasons.died_with_open_files(status), b""
                else:
                    status, reason = self._answer.status, self._reason
            else:
                reason, self._result = reasons.died_in_call(status), b""
            self._end(status, reason, cpu_seconds - self._cpu_before, max_rss, left_something)

    def _send_order(self) -> None:
        if not (self._order and self._channel in self._pipes):
            return
        try:
            self._order = self._order[os.write(self._channel, self._order) :]
        except BlockingIOError:
            pass
        except OSError:  # The process has just died, and we hear so next.
            self._order, self._order_was_refused = memoryview(b""), True
        if self._order:  # Only a program with thousands of arguments fills the socket.
            self.system.loop.call_later(0.001, self._send_order)

    def _read(self, pipe: int) -> bool:
        try:
            return super()._read(pipe)
        except ConnectionResetError:  # It died with our order unread.
            self._order_was_refused = True
            self._close_pipe(pipe)
            return False

    def _received(self, stream: int, data: bytes) -> None:
        if stream != RESULT:
            if self.is_lent:
                super()._received(stream, data)
        elif self._result_left:
            self._result_left -= len(data)
            super()._received(RESULT, data)
            self._end_if_complete()
        else:
            self._buffer += data
            self._parse()

    def _parse(self) -> None:
        while len(self._buffer) >= wire.HEADER.size:
            answer = wire.RunnerAnswer._make(wire.HEADER.unpack_from(self._buffer))
            if len(self._buffer) < (end := wire.HEADER.size + answer.detail_size):
                return
            detail, self._buffer = self._buffer[wire.HEADER.size : end], self._buffer[end:]
            if answer.status == wire.HELLO:
                self._on_hello(answer.pid)
            elif answer.status == wire.LOADED:
                self._on_loaded(Trace(*marshal.loads(detail)))
            else:
                self._on_answer(answer, detail)

    def _on_answer(self, answer: wire.RunnerAnswer, detail: bytes) -> None:
        if answer.status == wire.RESTART:  # We do not wait for its exit, which a busy template reports late.
            self.restart = wire.RestartCall(*marshal.loads(detail))
            if self.running:
                self._abandon(Outcome.LOST, "its process did not hold the right modules")
            return
        self._answer = answer
        self._reason = reasons.call_failed(detail.decode(errors="replace")) if detail else None
        self._result, self._buffer = self._buffer, b""
        self._result_left = answer.result_size - len(self._result)
        if self._result_left:
            super()._received(RESULT, self._result)
            self._result = b""
        self._end_if_complete()

    def _on_hello(self, pid: int) -> None:
        assert self._lifeline is not None
        self.os_pid = self.tree.leader = pid
        with contextlib.suppress(ProcessLookupError):
            self._lifeline.tie(pid)
        self._trees.marks.put_on_process(pid, self.tree.attempt)
        if self.running:
            self._send_order()

    def _end_if_complete(self) -> None:
        """A process's last call ends only with the process."""
        if (answer := self._answer) is None or self._result_left or answer.is_last or not self.running:
            return
        for pipe, _ in self._output.poll(0) if len(self._pipes) == 3 else ():
            while self._read(pipe) and self._owner.backlog < 32:  # A thread may write for ever.
                pass
        self.running = False
        self._cpu_before += answer.cpu_seconds
        if not self.is_reusable:  # Otherwise a call that heeded its signal would wait out the grace.
            self.retire()
        self._end(answer.status, self._reason, answer.cpu_seconds, answer.max_rss, False)

    def _abandon(
        self, outcome: Outcome, problem: str, status: int = NEVER_ANSWERED, worker_lacks: bool = False
    ) -> None:
        self.running, self._order = False, memoryview(b"")
        self.retire()
        reason = reasons.no_python_process(problem)
        ended = CallEnded(status, 0.0, 0, True, outcome, reason, b"", worker_lacks=worker_lacks)
        self._owner.signal(self, ended)

    def _end(
        self, status: int, reason: JobReason | None, cpu_seconds: float, max_rss: int, left_something: bool
    ) -> None:
        outcome = Outcome.FAILED if reason else Outcome.SUCCEEDED
        if status == wire.RUN_AGAIN:
            outcome, status = Outcome.EVICTED, -signal.SIGKILL
        result, self._result = self._result, b""
        worker_lacks = status == wire.LACKING
        status = 1 if worker_lacks else status
        facts = status, cpu_seconds, max_rss, left_something, outcome, reason, result
        has_answered = self._answer is not None and not self._result_left
        self._owner.signal(self, CallEnded(*facts, has_answered, self.is_reusable, worker_lacks))

    def _close_pipe(self, pipe: int) -> None:
        self.is_reusable = False
        super()._close_pipe(pipe)

    def _close(self) -> None:
        self.running = False  # Only the lifeline may kill it, as its template may have reaped the pid.
        super()._close()
        self.forked()
        self._trees.remove(self.tree.attempt)
