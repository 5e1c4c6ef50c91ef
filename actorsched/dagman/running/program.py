"""The actor for a script, or a job of the local universe. The kernel ends its process if `dag run` dies."""

import contextlib
import errno
import math
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import IO

from msgspec import Struct

from actorsched.actors import Pid, Port, Procedure, Subprocess
from actorsched.dagman import text
from actorsched.dagman.running.batch import LAST_WORDS
from actorsched.dagman.running.messages import ProgramExited, StopPart
from actorsched.nodes.protocol.messages.work import STDERR
from actorsched.nodes.protocol.wording import describe_end

GRACE = 5.0


class DebugFile(Struct, frozen=True):
    """SCRIPT DEBUG appends a script's output to it, under a banner that has the exit code."""

    path: str
    streams: tuple[int, ...]
    banner: str


class Invocation(Struct, frozen=True):
    argv: Sequence[str]
    folder: str
    env: Mapping[bytes, bytes]
    outputs: Mapping[int, str | None] = {}  # These files are overwritten, by stream.
    debug: DebugFile | None = None
    may_linger: bool = False  # What it leaves in the background runs until the workflow ends.


class LocalProgram(Procedure[StopPart]):
    """It sends its owner one `ProgramExited`. A program that cannot start exits with 1."""

    def __init__(self, invocation: Invocation, owner: Pid[ProgramExited]) -> None:
        self._invocation, self._owner = invocation, owner
        self._stderr = b""
        self._spool: IO[bytes] | None = None  # The output waits here, since its banner has to come first.
        self._may_linger = invocation.may_linger

    async def run(self) -> None:
        program = os.path.join(self._invocation.folder, self._invocation.argv[0])
        try:
            self._spool = tempfile.TemporaryFile() if self._invocation.debug else None  # noqa: SIM115
            port = self._start(program)
        except OSError as error:
            self.send(self._owner, ProgramExited(self.pid, 1, f"could not start: {_why(error, program)}"))
        else:
            async with Subprocess(self, port, on_output=self._on_output) as self._process:
                ended = await self._process.wait()
                assert ended is not None
                with contextlib.suppress(OSError):
                    self._write_debug(ended.status)
                reason = describe_end(ended.status)
                self.send(
                    self._owner,
                    ProgramExited(self.pid, ended.status, reason, self._stderr, ended.cpu_seconds),
                )
                if ended.left_something and self._may_linger:
                    await self.sleep(math.inf)
        self.stop()  # The exit is normal, since the owner has been told all.

    async def handle(self, message: StopPart) -> None:
        self._may_linger = False
        await self._process.terminate(signal.SIGTERM, GRACE)

    def release(self) -> None:
        if self._spool is not None:
            with contextlib.suppress(OSError):
                self._spool.close()

    def _start(self, program: str) -> Port:
        invocation = self._invocation
        with contextlib.ExitStack() as files:
            opened = {path: _create(path, files) for path in set(invocation.outputs.values()) if path}
            redirect = {stream: opened[path] for stream, path in invocation.outputs.items() if path}
            with contextlib.chdir(invocation.folder):
                return Port(self, program, [program, *invocation.argv[1:]], invocation.env, redirect=redirect)

    def _on_output(self, stream: int, data: bytes) -> None:
        if stream == STDERR:
            self._stderr = (self._stderr + data)[-LAST_WORDS:]
        if self._spool and (debug := self._invocation.debug) and stream in debug.streams:
            with contextlib.suppress(OSError):
                self._spool.write(data)

    def _write_debug(self, status: int) -> None:
        spool, self._spool = self._spool, None
        if spool and (debug := self._invocation.debug):
            with spool:
                command = " ".join(self._invocation.argv)
                facts = f"ExitCode={status} Completion={int(time.time())} Cmd='{command}'"
                text.append(debug.path, f"{debug.banner} {facts}\n")
                with open(debug.path, "ab") as file:
                    spool.seek(0)
                    shutil.copyfileobj(spool, file)


def _create(path: str, files: contextlib.ExitStack) -> int:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return files.enter_context(open(path, "wb")).fileno()


def _why(error: OSError, program: str) -> str:
    name = text.shown(error.filename or program)
    if error.errno == errno.ENOEXEC:
        return f"{name} is not a program, nor a script that starts with #!"
    if error.errno == errno.ENOENT and error.filename == program and os.path.exists(program):
        return f"the interpreter on the #! line of {name} is missing, or the line ends in CRLF"
    return f"{name}: {error.strerror}"
