"""A port: an OS process that is linked to an actor, so that they end together."""

from __future__ import annotations

import asyncio
import contextlib
import errno
import fcntl
import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from msgspec import Struct

from actorsched.actors import spawning
from actorsched.actors.actor import Actor
from actorsched.actors.lifeline import Lifeline
from actorsched.actors.pid import Pid, log
from actorsched.actors.signals import Reason
from actorsched.actors.spawning import Limits, Strings
from actorsched.actors.system import System

STDOUT, STDERR = 1, 2
_READ_SIZE = 1 << 16
_LARGEST_PIPE = 1 << 20
_SMALL_READ, _SMALL_READS = 1 << 10, 8  # After this many of them, a program counts as writing piecemeal.
_REST = 0.001  # This is too brief for such a program to fill a pipe.
_STATUS_LOST = 255


class Data(Struct, frozen=True):
    port: BasePort
    stream: int
    data: bytes


class ProgramEnded(Struct, frozen=True):
    """The reason in a port's exit signal."""

    status: int  # It is the exit code, or minus the signal.
    cpu_seconds: float
    max_rss: int  # It is in bytes. Linux starts it at the peak of the process that spawned the program.
    left_something: bool  # Its group has other members, or someone still holds its pipes.


class BasePort(Pid):
    """The pipes and process group of a program, however it was started. `Port` is the usual way."""

    __slots__ = (
        "_lifeline",
        "_owner",
        "_pipes",
        "_reading",
        "_resting",
        "_small_reads",
        "on_output",
        "os_pid",
        "running",
    )
    system: System

    def __init__(self, owner: Actor) -> None:
        super().__init__(owner.system, type(self).__name__, self._close)
        self.os_pid = 0
        self.running = False
        self.on_output: Callable[[int, bytes], None] | None = None  # It takes the place of `Data`.
        self._owner = owner.pid
        self._pipes: dict[int, int] = {}
        self._reading, self._small_reads = False, 0
        self._resting: dict[int, asyncio.TimerHandle] = {}
        self._lifeline: Lifeline | None = None

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signals the process group, unless the program has ended and its number may be another's."""
        if self.running and self.os_pid:  # Group 0 would be our own.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.os_pid, number)

    def pause(self) -> None:
        """Stops reading, so that the program waits once its pipes are full."""
        self.system.poller.forget(self)
        if self._reading:
            self._reading = False
            for pipe in self._pipes:
                self._unwatch(pipe)

    def resume(self) -> None:
        if not self._reading:
            self._reading = True
            for pipe in self._pipes:
                self.system.poller.add(pipe, self._read)

    def drain(self) -> None:
        """Sends the owner what the pipes hold now, even when paused."""
        for pipe in list(self._pipes):
            for _ in range(_LARGEST_PIPE // _READ_SIZE + 1):  # A descendant may write without end.
                if not self._read(pipe):
                    break

    def close(self) -> None:
        self.unlink(self._owner)
        self.die(Reason.NORMAL)

    def let_go(self) -> None:
        """Acts as the owner's end would. That closes a `Port`; a subclass may keep its process for reuse."""
        if self._owner in self.links:
            self.unlink(self._owner)
            self.signal(self._owner, Reason.NORMAL)

    def send(self, message: object) -> None:
        """A port takes no messages."""

    deliver = send

    def signal(self, sender: Pid | None, reason: object) -> None:
        if sender is self._owner or reason is not Reason.NORMAL:
            self.die(reason)

    def _open_pipe(self, stream: int) -> int:
        """Returns the program's end."""
        return _open_pipe(self._pipes, stream)

    def _read(self, pipe: int) -> bool:
        try:
            data = os.read(pipe, _READ_SIZE)
        except BlockingIOError:
            return False
        if data:
            if len(data) < _SMALL_READ and self._reading and self._pipes[pipe] <= STDERR:
                self._on_small_read(pipe)
            self._received(self._pipes[pipe], data)
        else:
            self._close_pipe(pipe)
        return bool(data)

    def _on_small_read(self, pipe: int) -> None:
        """The pipe is left alone for a moment, so that many small writes are read at once."""
        self._small_reads += 1
        if self._small_reads > _SMALL_READS and pipe not in self._resting:
            self.system.poller.remove(pipe)
            self._resting[pipe] = asyncio.get_running_loop().call_later(_REST, self._end_rest, pipe)

    def _end_rest(self, pipe: int) -> None:
        del self._resting[pipe]
        self.system.poller.add(pipe, self._read)

    def _unwatch(self, pipe: int) -> None:
        if (timer := self._resting.pop(pipe, None)) is not None:
            timer.cancel()
        else:
            self.system.poller.remove(pipe)

    def _received(self, stream: int, data: bytes) -> None:
        if self.on_output is None:
            self._owner.send(Data(self, stream, data))
        else:
            self.on_output(stream, data)

    def _close_pipe(self, pipe: int) -> None:
        if self._reading:
            self._unwatch(pipe)
        del self._pipes[pipe]
        os.close(pipe)

    def _look_at_remains(self) -> bool:
        """Returns whether the program, which has ended, left something."""
        self.drain()
        if self._lifeline is not None and not (self.os_pid and _group_exists(self.os_pid)):
            self._lifeline.put_back()
            self._lifeline = None
        return bool(self._pipes or self._lifeline)

    def _close(self) -> None:
        self.system.poller.forget(self)
        self.kill()
        if self._lifeline is not None:
            self._lifeline.cut()
        for pipe in list(self._pipes):
            self._close_pipe(pipe)


class Port(BasePort):
    """Runs a program in a session of its own, with default signal handling and no signal blocked.

    The owner gets `Data` for its output and an exit signal when it ends. The port itself stays open, for
    what descendants still write, until the owner ends or closes it; then the process group is killed.
    `redirect` maps STDOUT or STDERR to a descriptor to use instead of a pipe, or a higher number to one
    to pass on. Without `session` it gets only a process group, which starts faster and is as good where this
    process has no terminal. `limits` are set for the program alone. Raises OSError.
    """

    __slots__ = ("_ended",)
    _ended: asyncio.Event | None

    def __init__(
        self,
        owner: Actor,
        program: bytes | str,
        argv: Sequence[bytes | str] | Strings,
        env: Mapping[bytes, bytes] | Strings,
        stdin: str = os.devnull,
        redirect: Mapping[int, int] | None = None,
        session: bool = True,
        limits: Limits = (),
    ) -> None:
        self._adopt(owner, start_program(program, argv, env, stdin, redirect, session, limits))

    @classmethod
    def adopt(cls, owner: Actor, started: StartedProgram) -> Self:
        """Makes the port of a program that runs already. It cannot fail."""
        port = cls.__new__(cls)
        port._adopt(owner, started)
        return port

    async def wait(self) -> None:
        """Returns when the program has ended. It suits `terminate`, where no exit signal is received."""
        if self.running:
            self._ended = self._ended or asyncio.Event()
            await self._ended.wait()

    def _adopt(self, owner: Actor, started: StartedProgram) -> None:
        BasePort.__init__(self, owner)
        self._ended = None
        self.os_pid, self._pipes, self._lifeline = started.pid, started.pipes, started.lifeline
        self.running = True
        self.system.poller.add(started.exit_fd, self._reap)
        self.system.poller.put_off(self)
        self.link(owner.pid)

    def _reap(self, exit_fd: int) -> None:
        self.system.poller.remove(exit_fd)
        os.close(exit_fd)
        try:
            _, status, usage = os.wait4(self.os_pid, 0)
            code = os.waitstatus_to_exitcode(status)
            cpu_seconds, max_rss = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
        except ChildProcessError:
            log.error("the status of process %d is lost: is SIGCHLD ignored?", self.os_pid)
            code, cpu_seconds, max_rss = _STATUS_LOST, 0.0, 0
        self.running = False
        if self._ended is not None:
            self._ended.set()
        if self.alive:
            ended = ProgramEnded(code, cpu_seconds, max_rss, self._look_at_remains())
            if self._owner in self.links:
                self._owner.signal(self, ended)


class StartedProgram:
    """A program that runs and has no port yet. It needs no loop, so any thread may start one.

    `spawn` starts it as the leader of a process group, and returns its pid. `pipes` maps our end of each of
    its pipes to the stream. They are closed if it fails to start.
    """

    __slots__ = ("exit_fd", "lifeline", "pid", "pipes")

    def __init__(self, spawn: Callable[[], int], pipes: dict[int, int]) -> None:
        self.pipes, lifeline = pipes, None
        try:
            self.lifeline = lifeline = Lifeline.take()
            self.pid = spawn()
        except BaseException:
            if lifeline is not None:
                lifeline.put_back()
            for pipe in pipes:
                os.close(pipe)
            raise
        try:
            lifeline.tie(self.pid)
            self.exit_fd = _readable_at_exit(self.pid)
        except BaseException:  # Nobody could wait for the program, so it must not run.
            self._kill()
            self._reap()
            raise

    def discard(self) -> None:
        """Kills a program that no port will adopt. A thread reaps it, since that can take for ever."""
        self._kill()
        os.close(self.exit_fd)
        with contextlib.suppress(RuntimeError):  # With no thread to be had, it stays a zombie.
            threading.Thread(target=self._reap, daemon=True).start()

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self.lifeline.cut()
        for pipe in self.pipes:
            os.close(pipe)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self.pid, 0)


def start_program(
    program: bytes | str,
    argv: Sequence[bytes | str] | Strings,
    env: Mapping[bytes, bytes] | Strings,
    stdin: str = os.devnull,
    redirect: Mapping[int, int] | None = None,
    session: bool = True,
    limits: Limits = (),
) -> StartedProgram:
    """Does the part of `Port` that can block. The result goes to `Port.adopt`, or is discarded."""
    words = argv if isinstance(argv, Strings) else Strings(map(os.fsencode, argv))
    variables = env if isinstance(env, Strings) else Strings(b"%b=%b" % pair for pair in env.items())
    path = os.fsencode(program)
    return start_with_pipes(
        lambda copies: spawning.spawn(path, words, variables, stdin, copies, session, limits), redirect
    )


def start_with_pipes(
    spawn_with: Callable[[tuple[tuple[int, int], ...]], int], redirect: Mapping[int, int] | None = None
) -> StartedProgram:
    """`spawn_with` is given the `copies` for `spawning.spawn`, and returns the pid."""
    targets = redirect or {}
    pipes: dict[int, int] = {}

    def spawn() -> int:
        copies, write_ends = [], []
        try:
            for stream in STDOUT, STDERR:
                if (target := targets.get(stream)) is None:
                    write_ends.append(target := _open_pipe(pipes, stream))
                copies.append((target, stream))
            for theirs, ours in targets.items():
                if theirs > STDERR:
                    copies.append((ours, theirs))
            return spawn_with(tuple(copies))
        finally:
            for end in write_ends:
                os.close(end)

    return StartedProgram(spawn, pipes)


def _open_pipe(pipes: dict[int, int], stream: int) -> int:
    pipe, theirs = os.pipe()
    pipes[pipe] = stream
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_NONBLOCK)
    return theirs


def _group_exists(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError as error:
        return error.errno != errno.ESRCH
    return True


def _readable_at_exit(child: int) -> int:
    try:
        return spawning.open_pidfd(child)
    except OSError:  # Many clusters run kernels from before 5.3.
        readable, held = os.pipe()

        def wait() -> None:
            with contextlib.suppress(ChildProcessError):
                os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
            os.close(held)

        try:
            threading.Thread(target=wait, daemon=True).start()
        except RuntimeError as error:
            os.close(readable)
            os.close(held)
            raise OSError(errno.EAGAIN, f"cannot watch the program: {error}") from error
        return readable
