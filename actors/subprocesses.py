"""The one way to run a process: wait for it with a time limit, end it, and leave nothing behind."""

from __future__ import annotations

import math
import signal
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Self

from msgspec import Struct

from actorsched.actors.actor import Actor
from actorsched.actors.backoff import backoff
from actorsched.actors.port import STDERR, STDOUT, BasePort, ProgramEnded
from actorsched.actors.timers import Timer

LONGEST_OUTPUT = 16 << 20
STUCK_AFTER = 1.0  # `run_process` waits this long for a program that it has killed.
FIRST_POLL, SLOWEST_POLL = 0.01, 0.1  # Descendants are not our children, so nothing tells us of their end.

# Signals a program's descendants outside its process group, and returns how many live. Signal 0 only counts.
SignalDescendants = Callable[[int], Awaitable[int]]


class Subprocess:
    """Watches the program of a port that `owner` has just started. Use it in `async with`.

    However the block is left, a program that still runs is terminated, and the owner then waits until no
    descendant is left. The owner handles its messages during every wait.

    `grace` is the time from SIGTERM to SIGKILL. `linger` is how long descendants may outlive a program that
    ended by itself. `patience` is how long to wait after SIGKILL, since a process can be stuck in a driver.
    Output goes to `on_output`, or else to the owner as `Data`.
    """

    def __init__(
        self,
        owner: Actor,
        port: BasePort,
        grace: float = 0.0,
        descendants: SignalDescendants | None = None,
        linger: float = 0.0,
        patience: float | None = None,
        on_output: Callable[[int, bytes], None] | None = None,
    ) -> None:
        self.port = port
        self.ended: ProgramEnded | None = None
        self.is_killed = False
        self._owner, self._descendants = owner, descendants
        self._grace, self._linger, self._patience = grace, linger, patience
        self._kill_timers: list[Timer] = []
        self._is_kill_due = self._keeps_port = False
        self._killed_at = 0.0
        port.on_output = on_output
        owner.pid.exit_handlers[port] = self._on_exit

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.finish()

    async def finish(self) -> None:
        """Does what leaving the block does, for an owner that seldom needs it."""
        owner, port = self._owner, self.port
        if not owner.pid.alive:  # Its death has closed the port, and a dead actor cannot wait.
            return
        try:
            with owner.shield():
                if self.ended is None:
                    await self._end_program()
                await self._outlast_descendants()
                if port.alive and (self.ended is None or self.ended.left_something):
                    port.drain()
                    await owner.sleep(0)  # The owner handles the last of the output.
        finally:
            for timer in self._kill_timers:
                timer.cancel()
            owner.pid.exit_handlers.pop(port, None)
            if owner.pid.alive and not self._keeps_port:
                port.on_output = None
                port.let_go()

    async def wait(self, timeout: float | None = None) -> ProgramEnded | None:
        """Returns how the program ended, once its output has been handled, or None after `timeout`."""
        deadline = None if timeout is None else monotonic() + timeout
        await self._owner.until(lambda: self.ended or self._must_kill(), timeout)
        if self.ended is None and self._must_kill():
            await self.signal(signal.SIGKILL)
            return await self.wait(None if deadline is None else deadline - monotonic())
        return self.ended

    async def terminate(self, number: int = signal.SIGTERM, grace: float | None = None) -> None:
        """Sends that signal now and SIGKILL after the grace. With a grace of 0 it sends only SIGKILL."""
        if grace := self._grace if grace is None else grace:
            self._kill_after(grace)
            await self.signal(number)
        else:
            await self.signal(signal.SIGKILL)

    async def signal(self, number: int) -> int:
        """Signals the process group and the other descendants, and returns how many of those live."""
        if number == signal.SIGKILL and not self.is_killed:
            self.is_killed, self._killed_at = True, monotonic()
        if number:
            self.port.kill(number)
        return await self._descendants(number) if self._descendants else 0

    def let_linger(self, seconds: float) -> None:
        """Lets what the program has left in its group run on for that long, without the block waiting."""
        if self.ended is not None and self.ended.left_something:
            self._keeps_port = True
            self._owner.call_later(seconds, self.port.let_go)

    async def _end_program(self) -> None:
        if self.port.running and not (self._kill_timers or self.is_killed):
            await self.terminate()
        await self._owner.until(lambda: self.ended is not None or self.is_killed or self._is_kill_due)
        await self.wait(self._patience)

    async def _outlast_descendants(self) -> None:
        polls = 0
        while await self.signal(signal.SIGKILL if self.is_killed or self._is_kill_due else 0):
            if (
                self.is_killed
                and self._patience is not None
                and monotonic() > self._killed_at + self._patience
            ):
                return
            if not (self._kill_timers or self.is_killed):
                self._kill_after(self._linger)
            polls += 1
            await self._owner.until(self._must_kill, backoff(polls, FIRST_POLL, SLOWEST_POLL))

    def _kill_after(self, delay: float) -> None:
        self._kill_timers.append(self._owner.call_later(delay, self._on_kill_due))

    def _on_kill_due(self) -> None:
        self._is_kill_due = True

    def _must_kill(self) -> bool:
        return self._is_kill_due and not self.is_killed

    def _on_exit(self, reason: object) -> None:
        # Any other reason means that an exit signal has closed the port, which kills the program.
        ended = reason if isinstance(reason, ProgramEnded) else ProgramEnded(-signal.SIGKILL, 0.0, 0, False)

        def note_end() -> None:
            self.ended = ended

        if (pid := self._owner.pid).mailbox:  # The output that is there comes first.
            pid.call_soon(note_end)
        else:
            self.ended = ended
            pid.wake()


class Completed(Struct, frozen=True):
    status: int  # It is the exit code, or minus the signal.
    stdout: bytes
    stderr: bytes
    timed_out: bool
    overflowed: bool  # It was killed for printing more than LONGEST_OUTPUT to one stream.


async def run_process(
    owner: Actor, port: BasePort, timeout: float | None, grace: float = 0.0, may_linger: bool = False
) -> Completed:
    """Runs the program of a new port to its end or its time limit, and captures its output.

    With `may_linger`, what it leaves behind has the rest of the time.
    """
    output = {STDOUT: bytearray(), STDERR: bytearray()}
    deadline = math.inf if timeout is None else monotonic() + timeout

    def capture(stream: int, data: bytes) -> None:
        if len(output[stream]) <= LONGEST_OUTPUT:
            output[stream] += data
        if len(output[stream]) > LONGEST_OUTPUT:
            port.kill()

    async with Subprocess(owner, port, grace, patience=STUCK_AFTER, on_output=capture) as process:
        timed_out = await process.wait(timeout) is None
        overflowed = max(map(len, output.values())) > LONGEST_OUTPUT
        if may_linger and not overflowed:
            process.let_linger(deadline - monotonic())
    status = -signal.SIGKILL if process.ended is None else process.ended.status
    return Completed(status, bytes(output[STDOUT]), bytes(output[STDERR]), timed_out, overflowed)
