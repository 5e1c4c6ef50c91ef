"""The hook actor: it runs a prolog, epilog, health check, repair or probe, and exits with how that went."""

import logging
import os
import signal
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from actorsched.actors import Actor, Data, Exit, Port, ProgramEnded, Shutdown
from actorsched.nodes.protocol.os_text import printable, to_os
from actorsched.nodes.protocol.wording import describe_status, last_lines
from actorsched.nodes.worker import shutdown_signals
from actorsched.nodes.worker.core.running import JUDGE_AFTER, KILLED
from actorsched.nodes.worker.gpus import probe
from actorsched.nodes.worker.jobs.launch_errors import SHORTAGES
from actorsched.nodes.worker.processes.process_trees import Trees
from actorsched.nodes.worker.processes.sweeper import sweep
from actorsched.nodes.worker.warden.warden_link import WardenLink

log = logging.getLogger("actorsched.worker")

LAST_LINES, LAST_CHARACTERS = 3, 400
UNKILLABLE_AFTER = 5.0  # A process that is stuck in a driver is the very thing that must be reported.
LAUNCH_TRIES, LAUNCH_PAUSE = 7, 0.5  # While the machine is short of something.


class Abort(Struct, frozen=True):
    """Ends a hook early."""


@dataclass(frozen=True)
class Command:
    title: str  # Such as "its prolog".
    argv: list[bytes]
    env: Mapping[bytes, bytes]
    folder: bytes
    timeout: float
    stdin: str = os.devnull
    gpus: tuple[str, ...] = ()
    is_probe: bool = False  # Then only the probe's own exit codes are verdicts.


def shell(script: str) -> list[bytes]:
    return [b"/bin/sh", b"-c", to_os(script)]


def cuda_probe(gpu: str, index: str, env: Mapping[bytes, bytes], timeout: float) -> Command:
    """Isolated, so that the Python settings in `env` do not apply to it."""
    argv = [os.fsencode(sys.executable), b"-I", b"-S", os.fsencode(probe.__file__)]
    env = {**env, b"CUDA_VISIBLE_DEVICES": to_os(gpu)}
    return Command(f"the CUDA probe of GPU {index}", argv, env, b"/", timeout, is_probe=True)


class HookEnded(NamedTuple):
    problem: str | None = None
    has_run: bool = True  # If not, `problem` says why.
    was_killed: bool = False  # Perhaps by a shutdown.
    ran_short: bool = False  # Of processes, memory or descriptors, which is why it has not run.


class NotReady(HookEnded):
    """The end of a probe that found the driver still starting."""


def result_of(reason: object) -> HookEnded:
    """From a hook's exit reason. Our own crash is no fault of the node's."""
    match reason:
        case Shutdown(HookEnded() as ended):
            return ended
    return HookEnded()


class _Alarm(Enum):
    LAUNCH = auto()
    TIMEOUT = auto()
    SWEEP = auto()


class Hook(Actor):
    trap_exits = True

    def __init__(self, command: Command, trees: Trees, warden: WardenLink) -> None:
        self._command, self._trees, self._warden = command, trees, warden
        self._tree = trees.add_own(command.gpus)
        self._port: Port | None = None
        self._tries = 0
        self._said = b""
        self._how: str | None = None
        self._was_killed = self._is_not_ready = False
        self._ended_at: float | None = None

    async def init(self) -> None:
        self._launch()

    def release(self) -> None:
        self._trees.remove(self._tree.attempt)

    async def handle(self, message: object) -> None:
        match message:
            case Data(data=data):
                self._said = (self._said + data)[-4 * LAST_CHARACTERS :]
            case _Alarm.SWEEP:
                await self._sweep()
            case _ if self._ended_at is not None:
                pass
            case Exit(reason=ProgramEnded(status)):
                self._on_exit(status)
            case _Alarm.LAUNCH:
                self._launch()
            case _Alarm.TIMEOUT:
                if (left := self._due - self._warden.unfrozen_time()) > 0:
                    self.send_after(max(0.05, left), message)
                else:
                    self._end(f"did not end within {self._command.timeout:g} s")
            case Abort():
                self._end(None)

    def _launch(self) -> None:
        command = self._command
        self._due = self._warden.unfrozen_time() + command.timeout
        try:
            self._trees.marks.put_on(self._tree.attempt)
            os.chdir(command.folder)
            self._port = Port(self, command.argv[0], command.argv, command.env, command.stdin)
        except (OSError, ValueError) as error:
            self._tries += 1
            ran_short = isinstance(error, OSError) and error.errno in SHORTAGES
            if ran_short and self._tries < LAUNCH_TRIES:
                self.send_after(LAUNCH_PAUSE, _Alarm.LAUNCH)
            else:
                problem = f"{command.title} cannot be started: {getattr(error, 'strerror', error)}"
                self.stop(Shutdown(HookEnded(problem, has_run=False, ran_short=ran_short)))
        else:
            self._tree.leader = self._port.os_pid
            self.send_after(command.timeout, _Alarm.TIMEOUT)
        finally:
            self._trees.marks.take_off()
            os.chdir("/")

    def _on_exit(self, status: int) -> None:
        how = describe_status(status)
        self._was_killed = status in KILLED or (
            status != 0 and time.monotonic() < shutdown_signals.doubt_until
        )
        if self._command.is_probe and status in (probe.BROKEN, probe.NOT_READY):
            how, self._is_not_ready = "failed", status == probe.NOT_READY
        elif self._command.is_probe and status > 0:
            log.warning("%s could not run, and counts as passed: %s", self._command.title, self._last_words())
            how = None
        self._end(how and how.replace("killed", "was killed"), JUDGE_AFTER * self._was_killed)

    def _end(self, how: str | None, delay: float = 0.0) -> None:
        self._how, self._ended_at = how, time.monotonic()
        if self._port is not None:
            self._port.kill()
            self._port.pause()
            self._port.drain()  # If we were slow ourselves, its last words are still unread.
        self.send_after(delay, _Alarm.SWEEP)

    async def _sweep(self) -> None:
        assert self._ended_at is not None
        left = await sweep(self, self._tree, signal.SIGKILL)
        if left and time.monotonic() < self._ended_at + UNKILLABLE_AFTER:
            self.send_after(0.01, _Alarm.SWEEP)
            return
        problem = self._how and f"{self._command.title} {self._how}"
        if problem and (words := self._last_words()):
            problem += f": {words}"
        ended = NotReady if self._is_not_ready else HookEnded
        self.stop(Shutdown(ended(problem, was_killed=self._was_killed)))

    def _last_words(self) -> str:
        line = " | ".join(map(str.strip, last_lines(self._said, LAST_LINES)))
        return printable(line.replace("\t", " "))[-LAST_CHARACTERS:]
