"""The template actor: linked to a warm Python process, and to each interpreter that it has had forked."""

import asyncio
import contextlib
import errno
import marshal
import os
import signal
import socket
import sys
from collections import deque
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

import actorsched
from actorsched.actors import Actor, Data, Exit, Pid, Port, ProgramEnded, Reason, Shutdown
from actorsched.actors.port import StartedProgram
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.protocol.wording import describe_end
from actorsched.nodes.worker.functions import wire
from actorsched.nodes.worker.functions.interpreter import Interpreter, Unserved
from actorsched.nodes.worker.functions.preloading.trace import Settings
from actorsched.nodes.worker.launching.errors import SHORTAGES, LaunchError, Shortage
from actorsched.nodes.worker.launching.launcher import Launcher, Launchers
from actorsched.nodes.worker.launching.spawner import ProcessKind, ProcessSpec
from actorsched.nodes.worker.processes.process_trees import ProcessTrees

# The job's variables need not lead to this very installation, so it is named.
_BOOT = (
    "import sys; sys.path.insert(0, sys.argv[1]); import actorsched; del sys.path[0], sys.argv[1:];"
    "from actorsched.nodes.worker.functions import forker; forker.main()"
)
_ARGUMENTS = "-P", "-c", _BOOT, os.path.dirname(actorsched.__path__[0])
ENDING_TIME = 0.5  # It has so long to remove its temporary files.


class Fork(Struct, frozen=True):
    interpreter: Interpreter
    folder: bytes
    variables: dict[bytes, bytes]


class Import(Struct, frozen=True):
    """Forks that are asked for later wait for it, and have these."""

    names: tuple[str, ...]
    settings: Settings
    folder: bytes


class TemplateReady(Struct, frozen=True):
    """The template tells the worker this when it has imported all that it was asked to."""

    template: Pid
    modules: tuple[str, ...]
    memory: int


class _Packet(Struct, frozen=True):
    """What the Python process has said; see `wire.CONTROL`."""

    fields: tuple[object, ...]


class _AskAgain(Struct, frozen=True):
    """It only leads to a `flush`."""


_Message = Fork | Import | _Packet | _AskAgain | Data | Exit | ProgramEnded


class Template(Actor[_Message]):
    trap_exits = True

    def __init__(
        self,
        env: dict[bytes, bytes],
        flags: Sequence[str],
        greeting: bytes,
        worker: Pid[TemplateReady],
        launchers: Launchers,
        trees: ProcessTrees,
    ) -> None:
        self._env, self._argv, self._greeting = env, [sys.executable, *flags, *_ARGUMENTS], greeting
        self._worker, self._launchers, self._trees = worker, launchers, trees
        self._tree = trees.add_own()
        self._tree.forks = True
        self._control: socket.socket | None = None
        self._port: Port | None = None
        self._has_started = self._is_ready = False
        self._importing: tuple[str, ...] = ()
        self._refused: tuple[str, ...] = ()  # It could not import one of these, and forks no more.
        self._waiting: deque[Fork | Import] = deque()
        self._children: dict[int, Interpreter] = {}
        self._last_words = b""

    async def init(self) -> None:
        argv, mark = list(map(os.fsencode, self._argv)), self._trees.marks.limit_for(self._tree.attempt)
        try:
            spec = ProcessSpec.of(ProcessKind.TEMPLATE, argv, self._env, self._launchers.gate.stdin, mark)
            self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            task = self._launchers.submit(self, sys.executable, partial(_start_python, spec, theirs))
            self._port = Port.adopt(self, await task.wait())
        except (OSError, ValueError, LaunchError) as error:
            self._give_up(_outcome_of(error), f"cannot start Python: {error}")
            return
        self._tree.leader = self._port.os_pid
        self._control.setblocking(False)
        self._control.send(self._greeting)
        self.system.poller.add(self._control.fileno(), self._read)

    async def handle(self, message: _Message) -> None:
        match message:
            case Fork() | Import():
                self._waiting.append(message)
            case _Packet(fields):
                self._on_packet(fields)
            case Data(data=data):
                self._last_words = (self._last_words + data)[-500:]
            case Exit(reason=ProgramEnded() as ended):
                while self._control is not None and self._read(self._control.fileno()):
                    pass
                self.send(self.pid, ended)  # This goes behind what it said last.
            case ProgramEnded(status):
                how = f"the Python process that forks it {describe_end(status) or 'ended'}"
                self._refused = self._refused or self._importing
                await self.flush()
                if self._has_started or status in (-signal.SIGKILL, -signal.SIGTERM):
                    self._give_up(Outcome.LOST, how)
                else:
                    said = self._last_words.decode(errors="replace").strip().rpartition("\n")[2]
                    self._give_up(Outcome.FAILED, f"{how} while it started{said and ': '}{said}")

    async def flush(self) -> None:
        while self._waiting and self._refused:
            if isinstance(request := self._waiting.popleft(), Fork) and request.interpreter.alive:
                request.interpreter.on_refused(self._refused)
        while self._waiting and self._is_ready and self._control is not None:
            try:
                self._ask(self._waiting[0], self._control)
            except OSError:  # Its queue is full, or it has died and we are about to hear so.
                self.send_after(0.01, _AskAgain())
                return
            self._waiting.popleft()

    async def terminate(self, reason: object) -> None:
        if reason is Reason.SHUTDOWN and self._is_ready and self._port is not None:
            self._hang_up()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._port.wait(), ENDING_TIME)

    def _on_packet(self, fields: tuple[object, ...]) -> None:
        match fields:
            case (wire.EXITED, int(token), int(status), float(cpu_seconds), int(max_rss)):
                if (interpreter := self._children.pop(token)).alive:
                    interpreter.on_exit(status, cpu_seconds, max_rss)
            case (wire.NOT_FORKED, int(token), str(reason)):
                if (interpreter := self._children.pop(token)).alive:
                    interpreter.on_unserved(Unserved(Outcome.EVICTED, f"cannot fork Python: {reason}"))
            case (wire.READY, tuple(modules), int(memory)):
                self._has_started, self._is_ready, self._importing = True, True, ()
                if not any(isinstance(request, Import) for request in self._waiting):
                    self.send(self._worker, TemplateReady(self.pid, modules, memory))
            case (wire.NOT_IMPORTED, str(name)):
                self._refused = (name,)
            case (wire.REFUSED, str(reason), bool(worker_lacks)):
                self._give_up(Outcome.FAILED, reason, worker_lacks)

    def _ask(self, request: Fork | Import, control: socket.socket) -> None:
        if isinstance(request, Import):
            control.send(marshal.dumps((wire.IMPORT, request.names, request.settings, request.folder)))
            self._is_ready, self._importing = False, request.names
            return
        if (interpreter := request.interpreter).alive and interpreter.running:
            packet = marshal.dumps((wire.FORK, interpreter.serial, request.folder, request.variables))
            socket.send_fds(control, [packet], interpreter.descriptors)
            self._children[interpreter.serial] = interpreter
        interpreter.forked()

    def release(self) -> None:
        self._hang_up()
        self._trees.remove(self._tree.attempt)

    def _read(self, _: int) -> bool:
        assert self._control is not None
        try:
            packet = self._control.recv(wire.LONGEST_PACKET)
        except BlockingIOError:
            return False
        except OSError:
            packet = b""
        if packet:
            self.pid.send(_Packet(marshal.loads(packet)))
        else:
            self._hang_up()
        return bool(packet)

    def _hang_up(self) -> None:
        if self._control is not None:
            if self._tree.leader:
                self.system.poller.remove(self._control.fileno())
            self._control.close()
            self._control = None

    def _give_up(self, outcome: Outcome, reason: str, worker_lacks: bool = False) -> None:
        self.stop(Shutdown(Unserved(outcome, reason, worker_lacks)))


def _start_python(spec: ProcessSpec, control: socket.socket, launcher: Launcher) -> StartedProgram:
    with control:
        launcher.enter(b"/", spec.umask)
        python = launcher.visit(os.fsencode(sys.executable))
        return launcher.spawn(python, spec, {wire.CONTROL: control.fileno()})


def _outcome_of(error: Exception) -> Outcome:
    number = error.errno if isinstance(error, OSError) else None
    if isinstance(error, ValueError) or number == errno.E2BIG:
        return Outcome.FAILED
    return Outcome.EVICTED if isinstance(error, Shortage) or number in SHORTAGES else Outcome.LOST
