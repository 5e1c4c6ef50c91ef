"""The local supervisor runs a distributor and a worker on one machine, and restarts them.

It is behind `actorsched up`, and behind the temporary clusters of `run --local` and `Client.local`.
"""

import asyncio
import contextlib
import fcntl
import logging
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from functools import partial
from typing import Never, assert_never

import msgspec
from msgspec import Struct

from actorsched.actors import (
    Actor,
    Call,
    Child,
    Port,
    Procedure,
    Returns,
    StopRequested,
    Strategy,
    Subprocess,
    Supervisor,
    System,
)
from actorsched.actors.port import StartedProgram
from actorsched.actors.spawning import open_pidfd
from actorsched.nodes import daemon, programs
from actorsched.nodes.distributor import atomic_files
from actorsched.nodes.protocol.errors import ActorschedError, BadInput
from actorsched.nodes.protocol.processes import this_process
from actorsched.nodes.protocol.transport.access import make_state_folder
from actorsched.nodes.protocol.up_files import LOG_FILE, UP_FILE, WORKER_HAS_LEFT, is_up

log = logging.getLogger("actorsched.up")

STARTING = 30.0  # A program that gives up this soon after we began was set up wrongly; restarts cannot help.
LARGEST_LOG, TRIM_EVERY = 10 << 20, 600.0
# A temporary cluster has nothing to save, so these signals stop its nodes.
IN_A_HURRY = {"distributor": [signal.SIGKILL], "worker": [signal.SIGTERM, signal.SIGINT]}


class NodeRefused(ActorschedError):
    """The node has already said why."""

    def __init__(self, exit_code: int) -> None:
        super().__init__("")
        self.exit_code = exit_code


class _Signal(Struct, frozen=True):
    number: int


class _NodeStarted(Struct, frozen=True):
    name: str


class _NodeExited(Struct, Returns[bool], frozen=True):
    """The reply says whether to restart it."""

    name: str
    status: int


class RestartPolicy(Actor[_Signal | _NodeStarted | Call[_NodeExited]]):
    """Decides which nodes are restarted, and settles `end` when the whole tree is to stop."""

    def __init__(self, end: asyncio.Future[None], temporary: bool) -> None:
        self._end, self._temporary = end, temporary
        self._began = time.monotonic()
        self._running: set[str] = set()
        self._is_leaving = False

    async def init(self) -> None:
        loop = self.system.loop
        for number in daemon.stop_signals():
            loop.add_signal_handler(number, self.pid.send, _Signal(number))
        for descriptor in _ties_to_parent() if self._temporary else ():
            loop.add_reader(descriptor, self._on_tie_cut, descriptor)

    async def handle(self, message: _Signal | _NodeStarted | Call[_NodeExited]) -> None:
        match message:
            case _Signal(number):
                self._on_signal(number)
            case _NodeStarted(name):
                self._running.add(name)
            case Call(exited, reply):
                self._running.remove(exited.name)
                reply(self._should_restart(exited.name, exited.status))
            case _:
                assert_never(message)

    def _on_signal(self, number: int) -> None:
        # The tree stays up until the worker has left. A machine's shutdown signals the distributor too, and
        # it has to be started once more, to take the worker's last outcomes and checkpoints.
        if self._temporary or "worker" not in self._running:
            daemon.settle(self._end)
        elif not self._is_leaving:
            self.cast("worker", _Signal(signal.SIGTERM))
        elif number == signal.SIGINT:
            self.cast("worker", _Signal(number))
        self._is_leaving = True

    def _should_restart(self, name: str, status: int) -> bool:
        if self._is_leaving and name == "worker":
            daemon.settle(self._end)
        elif status > 0 and time.monotonic() - self._began < STARTING:
            daemon.settle(self._end, NodeRefused(status))
        elif name == "worker" and status == 0:  # It has retired, or its time is up.
            log.info(WORKER_HAS_LEFT)
            return False
        return not self._end.done()

    def _on_tie_cut(self, descriptor: int) -> None:
        self.system.loop.remove_reader(descriptor)
        daemon.settle(self._end)


class NodeRunner(Procedure[_Signal]):
    """Runs a distributor or a worker. Its supervisor restarts it whenever `run` returns."""

    def __init__(self, arguments: list[str], stop_by: Sequence[int]) -> None:
        self._name, self._arguments, self._stop_by = arguments[0], arguments, stop_by

    async def run(self) -> str:
        self._port = Port.adopt(self, StartedProgram(self._spawn, {}))
        self.send("restart policy", _NodeStarted(self._name))
        # The block waits for its end even after a kill, or it might outlive us, and write as its folder goes.
        async with Subprocess(self, self._port) as process:
            try:
                ended = await process.wait()
            except StopRequested:
                for number in self._stop_by:
                    await process.terminate(number, grace=math.inf)
                raise
        assert ended is not None
        if not await self.call("restart policy", _NodeExited(self._name, ended.status), None):
            await self.sleep(math.inf)
        return f"status {ended.status}"

    async def handle(self, message: _Signal) -> None:
        self._port.kill(message.number)

    def _spawn(self) -> int:
        # Only the first is forked: by a restart, the installed files may no longer match what we have loaded.
        fork = self.system.starts[self._name] == 1
        process = programs.start(self._arguments, subprocess.DEVNULL, sys.stderr.fileno(), fork)
        process.returncode = 0  # The port waits for it, so `Popen` must not.
        return process.pid


class LogTrimmer(Procedure[Never]):
    """Three processes append to the log, so it is copied and cut, not renamed."""

    def __init__(self, path: str) -> None:
        self._path = path

    async def run(self) -> None:
        while True:
            with contextlib.suppress(OSError):
                if os.path.getsize(self._path) > LARGEST_LOG:
                    shutil.copy(self._path, self._path + ".1")
                    os.truncate(self._path, 0)
            await self.sleep(TRIM_EVERY)


def run(folder: str, distributor: list[str], worker: list[str] | None, temporary: bool) -> None:
    """A temporary local supervisor ends, and deletes the folder, when its parent dies or closes its stdin."""
    daemon.prepare_process()
    daemon.log_to(logging.StreamHandler())
    make_state_folder(folder)
    with open(os.open(os.path.join(folder, UP_FILE), os.O_RDWR | os.O_CREAT, 0o600), "wb", 0) as record:
        if not _claim(folder, record.fileno()):
            raise BadInput(f"{folder} is up already; `actorsched down` stops it")
        _write_record(folder, record.fileno())
        try:
            # This is the standard loop, since a forked node could not start uvloop afresh.
            asyncio.run(_keep(folder, distributor, worker, temporary))
        finally:
            record.truncate(0)
            if temporary:
                shutil.rmtree(folder, ignore_errors=True)


def _write_record(folder: str, record: int) -> None:
    """On a full disk it draws on the reserve, since only a running distributor can `forget`."""
    while True:
        try:
            os.pwrite(record, msgspec.json.encode(this_process()).ljust(400), 0)
            return
        except OSError as error:
            if not atomic_files.make_room(folder, error):
                path = os.path.join(folder, UP_FILE)
                raise ActorschedError(f"cannot write {path}: {error.strerror}") from None


def _ties_to_parent() -> list[int]:
    """Each becomes readable when it dies. Its forked children can hold the pipe open, hence the pidfd."""
    ties = [sys.stdin.fileno()]
    with contextlib.suppress(OSError):  # Old kernels have no pidfd.
        ties.append(open_pidfd(os.getppid()))
    return ties


def _claim(folder: str, record: int) -> bool:
    try:
        fcntl.lockf(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # The filesystem has no locks. The owner file still keeps out a second distributor.
        return not is_up(folder)
    return True


async def _keep(folder: str, distributor: list[str], worker: list[str] | None, temporary: bool) -> None:
    system = System()
    end = system.loop.create_future()

    def node(name: str, *options: str, shutdown: float | None) -> Child:
        stop_by = IN_A_HURRY[name] if temporary else [signal.SIGTERM]
        create = partial(NodeRunner, [name, "--dir", folder, *options], stop_by)
        return Child(name, create, shutdown=shutdown, backoff=True)

    children = [
        Child("restart policy", partial(RestartPolicy, end, temporary)),
        Child("log trimmer", partial(LogTrimmer, os.path.join(folder, LOG_FILE))),
        node(*distributor, shutdown=90),
    ]
    if worker:  # It starts last and so stops first, while it can still report the jobs that it evicts.
        children.append(node(*worker, shutdown=None))
    await daemon.run_tree(system, Supervisor(Strategy.ONE_FOR_ONE, children), end)
