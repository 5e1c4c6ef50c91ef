"""Starts an attempt's process: its folder, environment, program and output files."""

import contextlib
import errno
import os
from functools import lru_cache

from actorsched.actors import Actor, Port, codec
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.os_text import from_os, to_os
from actorsched.nodes.protocol.work import STDOUT, Identity
from actorsched.nodes.worker.core.events import Launch
from actorsched.nodes.worker.gate import Gate
from actorsched.nodes.worker.marks import ATTEMPT, JOB_ID, WORKER_ID, Marks

_JOB_ID, _ATTEMPT = JOB_ID.encode(), ATTEMPT.encode()
_SHORTAGES = {errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE}


class CannotStart(Exception):
    """The job's own fault. `status` is the exit code that a shell would give."""

    def __init__(self, reason: str, status: int = 126, hopeless: bool = False) -> None:
        super().__init__(reason)
        self.status, self.hopeless = status, hopeless


class Shortage(Exception):
    """The machine is out of processes, memory or descriptors for now."""


class GateClosed(Exception):
    pass


class Launcher:
    def __init__(self, worker: Identity, gate: Gate) -> None:
        self._name, self._gate, self._marks = worker.name, gate, Marks(worker.id)
        own = {"ACTORSCHED_WORKER": worker.name, WORKER_ID: worker.id, "CUDA_VISIBLE_DEVICES": ""}
        if worker.allocation is not None:
            own["SLURM_JOB_ID"] = worker.allocation
        self._own = {to_os(name): to_os(value) for name, value in own.items()}

    def launch(self, owner: Actor, launch: Launch) -> Port:
        try:
            self._marks.put_on((launch.start.job, launch.start.attempt))
            argv, env, paths = self._prepare(launch)
            self._enter(launch.start.spec.cwd)
            program = self._find(argv[0], env)
            if not paths:
                return self._spawn(owner, program, argv, env, None)
            with contextlib.ExitStack() as cleanup:
                return self._spawn(owner, program, argv, env, self._open(paths, cleanup))
        except ValueError as error:  # A NUL byte, or a submission that our own clients would not make.
            raise CannotStart(f"the job is malformed: {error}", hopeless=True) from None
        except CannotStart:
            if self._gate.is_open():
                raise
            raise GateClosed from None
        finally:
            self._marks.take_off()
            os.chdir("/")

    def _prepare(self, launch: Launch) -> tuple[list[bytes], dict[bytes, bytes], dict[int, str]]:
        start = launch.start
        template = placeholders.template(start.spec, ids.is_member(start.job))
        fields = template.fields(start.job, start.attempt, start.values)
        env = _unpack(launch.environment).copy()
        for name, value in template.variables(fields).items():
            env[to_os(name)] = to_os(value)
        env[b"PWD"], env[b"ACTORSCHED_SLOTS"] = to_os(start.spec.cwd), b"%d" % start.options.slots
        env[_JOB_ID], env[_ATTEMPT] = fields["id"].encode(), b"%d" % start.attempt
        env.update(self._own)
        paths = {}
        for stream, parts in enumerate(template.paths, STDOUT):
            if parts is not None:
                paths[stream] = placeholders.fill(parts, fields)
        return [to_os(word) for word in template.command(fields)], env, paths

    def _enter(self, folder: str) -> None:
        """`posix_spawn` cannot change folder, and the worker itself uses no relative path."""
        try:
            os.chdir(to_os(folder))
        except OSError as error:
            raise self._blame(error, f"cannot enter the folder {folder}") from None

    def _find(self, program: bytes, env: dict[bytes, bytes]) -> bytes:
        """By the job's PATH; `posix_spawnp` would use the worker's."""
        if b"/" in program:
            return program
        for folder in _folders(env.get(b"PATH", b"/usr/local/bin:/usr/bin:/bin")):
            if os.access(path := folder + program, os.X_OK) and not os.path.isdir(path):
                return path
        raise CannotStart(f"there is no program {from_os(program)!r} on the PATH on worker {self._name}", 127)

    def _open(self, paths: dict[int, str], cleanup: contextlib.ExitStack) -> dict[int, int]:
        opened: dict[str, int] = {}  # So that two streams to one file do not write over each other.
        for path in paths.values():
            if (key := os.path.abspath(path)) in opened:
                continue
            try:
                os.makedirs(to_os(os.path.dirname(path) or "."), exist_ok=True)
                # Without O_NONBLOCK, a FIFO that nobody reads would hang the worker.
                flags = os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY
                opened[key] = descriptor = os.open(to_os(path), flags, 0o666)
                cleanup.callback(os.close, descriptor)
                if os.fstat(descriptor).st_size:
                    self._gate.truncate(descriptor)
            except OSError as error:
                raise self._blame(error, f"cannot write to {path}") from None
            os.set_blocking(descriptor, True)
        return {stream: opened[os.path.abspath(path)] for stream, path in paths.items()}

    def _spawn(
        self,
        owner: Actor,
        program: bytes,
        argv: list[bytes],
        env: dict[bytes, bytes],
        redirect: dict[int, int] | None,
    ) -> Port:
        try:
            return Port(owner, program, argv, env, stdin=self._gate.stdin, redirect=redirect)
        except OSError as error:
            what = f"cannot run {from_os(program)}"
            if error.errno == errno.E2BIG:
                limits = f"128 KiB for one, {os.sysconf('SC_ARG_MAX') >> 10} KiB for all"
                reason = f"{what}: its arguments or variables are past the system's limit ({limits})"
                raise CannotStart(reason, hopeless=True) from None
            if error.errno == errno.ENOEXEC:
                raise CannotStart(f"{what}: it is not a program, nor a script that starts with #!") from None
            if error.errno == errno.ENOENT and os.path.exists(program):
                reason = f"{what}: the interpreter on its #! line is missing, or the line ends in CRLF"
                raise CannotStart(reason, 127) from None
            raise self._blame(error, what, 127 if error.errno == errno.ENOENT else 126) from None

    def _blame(self, error: OSError, what: str, status: int = 126) -> Exception:
        reason = f"{what} on worker {self._name}: {error.strerror}"
        return Shortage(reason) if error.errno in _SHORTAGES else CannotStart(reason, status)


@lru_cache(maxsize=64)
def _unpack(environment: bytes) -> dict[bytes, bytes]:
    variables: dict[bytes, bytes] = codec.decode(environment, dict[bytes, bytes])
    return variables


@lru_cache(maxsize=64)
def _folders(path: bytes) -> list[bytes]:
    return [(folder or b".") + b"/" for folder in path.split(b":")]
