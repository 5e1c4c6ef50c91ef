"""The keeper runs a distributor and a worker on one machine, and restarts either if it dies.

It is behind `actorsched up`, and behind the temporary clusters of `run --local` and `Client.local`.
"""

import asyncio
import contextlib
import fcntl
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from actorsched.actors import Actor, Child, Exit, Port, ProgramEnded, Shutdown, Strategy, Supervisor, System
from actorsched.actors.port import StartedProgram
from actorsched.actors.spawning import open_pidfd
from actorsched.nodes import daemon, programs
from actorsched.nodes.distributor import atomic_files
from actorsched.nodes.protocol.errors import ActorschedError, BadInput
from actorsched.nodes.protocol.keeper_files import KEEPER_FILE, LOG_FILE, WORKER_HAS_LEFT, is_up
from actorsched.nodes.protocol.processes import this_process
from actorsched.nodes.protocol.transport.access import make_state_folder

log = logging.getLogger("actorsched.keeper")

STARTING = 30.0  # A program that gives up this soon after we began was set up wrongly; restarts cannot help.
LARGEST_LOG = 10 << 20
IN_A_HURRY = {"distributor": [signal.SIGKILL], "worker": [signal.SIGTERM, signal.SIGINT]}


class NodeRefused(ActorschedError):
    """The node has already said why."""

    def __init__(self, exit_code: int) -> None:
        super().__init__("")
        self.exit_code = exit_code


class KeptNode(Actor):
    trap_exits = True

    def __init__(
        self, arguments: list[str], stays_down: Callable[[int], bool], stop_by: Sequence[int], fork: bool
    ) -> None:
        self._arguments, self._fork = arguments, fork
        self._stays_down, self._stop_by = stays_down, stop_by
        self.port: Port | None = None

    async def init(self) -> None:
        self.port = Port.adopt(self, StartedProgram(self._spawn, {}))

    def _spawn(self) -> int:
        process = programs.start(self._arguments, subprocess.DEVNULL, sys.stderr.fileno(), self._fork)
        process.returncode = 0  # The port waits for it, so `Popen` must not.
        return process.pid

    async def handle(self, message: Exit) -> None:
        if isinstance(message.reason, ProgramEnded) and not self._stays_down(message.reason.status):
            self.stop(Shutdown(f"status {message.reason.status}"))

    async def terminate(self, reason: object) -> None:
        assert self.port is not None
        for number in self._stop_by:
            self.port.kill(number)
        await self.port.wait()  # Even after a kill, or it might outlive us, and write as its folder goes.


class LogTrimmer(Actor):
    """Three processes append to the log, so it is copied and cut, not renamed."""

    def __init__(self, path: str) -> None:
        self._path = path

    async def init(self) -> None:
        await self.handle(None)

    async def handle(self, message: None) -> None:
        with contextlib.suppress(OSError):
            if os.path.getsize(self._path) > LARGEST_LOG:
                shutil.copy(self._path, self._path + ".1")
                os.truncate(self._path, 0)
        self.send_after(600, None)


def run(folder: str, distributor: list[str], worker: list[str] | None, temporary: bool) -> None:
    """A temporary keeper ends, and deletes the folder, when its parent dies or closes its stdin."""
    daemon.prepare_process()
    daemon.log_to(logging.StreamHandler())
    make_state_folder(folder)
    with open(os.open(os.path.join(folder, KEEPER_FILE), os.O_RDWR | os.O_CREAT, 0o600), "wb", 0) as record:
        if not _claim(folder, record.fileno()):
            raise BadInput(f"{folder} is up already; `actorsched down` stops it")
        _write_record(folder, record.fileno())
        try:
            # Not on uvloop, which a forked node could not start afresh.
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
                path = os.path.join(folder, KEEPER_FILE)
                raise ActorschedError(f"cannot write {path}: {error.strerror}") from None


def _ties_to_parent() -> list[int]:
    """Each becomes readable when it dies. Its forked children can hold the pipe open, hence the pidfd."""
    ties = [sys.stdin.fileno()]
    with contextlib.suppress(OSError):  # An old kernel.
        ties.append(open_pidfd(os.getppid()))
    return ties


def _claim(folder: str, record: int) -> bool:
    try:
        fcntl.lockf(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:  # A filesystem without locks. The owner file still keeps out a second distributor.
        return not is_up(folder)
    return True


async def _keep(folder: str, distributor: list[str], worker: list[str] | None, temporary: bool) -> None:
    system, began = System(), time.monotonic()
    end = system.loop.create_future()
    nodes: dict[str, KeptNode] = {}
    leaving = False

    def stays_down(name: str, status: int) -> bool:
        if leaving and name == "worker":
            daemon.settle(end)
        elif status > 0 and time.monotonic() - began < STARTING:
            daemon.settle(end, NodeRefused(status))
        elif name == "worker" and status == 0:  # It has retired, or its time is up.
            log.info(WORKER_HAS_LEFT)
            return True
        return end.done()

    def create(arguments: list[str]) -> KeptNode:
        name = arguments[0]
        fork = name not in nodes  # By a restart, the installed files may no longer match what we have loaded.
        stop_by = IN_A_HURRY[name] if temporary else [signal.SIGTERM]
        nodes[name] = KeptNode(
            [name, "--dir", folder, *arguments[1:]], partial(stays_down, name), stop_by, fork
        )
        return nodes[name]

    def on_signal(number: int) -> None:
        # The tree stays up until the worker has left. A machine's shutdown signals the distributor too, and
        # it has to be started once more, to take the worker's last outcomes and checkpoints.
        nonlocal leaving
        worker = nodes.get("worker")
        if (
            temporary
            or worker is None
            or worker.port is None
            or not (worker.pid.alive and worker.port.running)
        ):
            daemon.settle(end)
        elif not leaving or number == signal.SIGINT:
            worker.port.kill(number if leaving else signal.SIGTERM)
        leaving = True

    def on_abandoned(descriptor: int) -> None:
        system.loop.remove_reader(descriptor)
        daemon.settle(end)

    for number in daemon.stop_signals():
        system.loop.add_signal_handler(number, on_signal, number)
    for descriptor in _ties_to_parent() if temporary else ():
        system.loop.add_reader(descriptor, on_abandoned, descriptor)
    children = [
        Child("log trimmer", partial(LogTrimmer, os.path.join(folder, LOG_FILE))),
        Child("distributor", partial(create, distributor), shutdown=90, backoff=True),
    ]
    if worker:  # Last to start is first to stop: it can still report the jobs that it evicts.
        children.append(Child("worker", partial(create, worker), shutdown=None, backoff=True))
    await daemon.run_tree(system, Supervisor(Strategy.ONE_FOR_ONE, children), end)
