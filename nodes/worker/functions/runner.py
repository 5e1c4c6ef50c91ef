"""The process that runs calls: one, or with `reuse` one after another."""

import ctypes
import gc
import io
import marshal
import os
import posix
import resource
import signal
import sys
from typing import NamedTuple, NoReturn

from actorsched.nodes.protocol import batches, calls, limits
from actorsched.nodes.protocol.library_settings import Adopted
from actorsched.nodes.protocol.python_setup import Program
from actorsched.nodes.worker.functions import exiting, outcome, wire
from actorsched.nodes.worker.functions.edits import Edits
from actorsched.nodes.worker.functions.loading import LoadedCall, load_call
from actorsched.nodes.worker.functions.open_files import OpenFiles
from actorsched.nodes.worker.functions.preloading import packages
from actorsched.nodes.worker.functions.preloading.held import Held
from actorsched.nodes.worker.functions.preloading.trace import Trace
from actorsched.nodes.worker.functions.preloading.tracer import Tracer, without_hooks
from actorsched.nodes.worker.processes.subreaper import become_subreaper, has_children

_VARIABLES = b"ACTORSCHED_JOB_ID", b"ACTORSCHED_ATTEMPT", batches.VARIABLE
_STALE_EXIT_SECONDS = 5
_putenv = ctypes.CDLL(None).putenv


class Shared(NamedTuple):
    """What a template keeps track of, and each of its forks goes on with."""

    edits: Edits
    held: Held
    files: OpenFiles
    inherited: exiting.Inherited


def start(descriptors: list[int], folder: bytes, variables: dict[bytes, bytes], shared: Shared) -> "Runner":
    """Right after the fork."""
    os.setsid()
    # Whatever a call starts stays our child, so one system call tells whether it left anything running.
    become_subreaper()
    for stream, descriptor in enumerate(descriptors[1:], 1):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # Even without PYTHONUNBUFFERED, a crash loses no line.
    os.environb.update(variables)
    packages.reseed()
    shared.files.ours.add(descriptors[0])
    return Runner(descriptors[0], folder, shared)


class Runner:
    def __init__(self, channel: int, folder: bytes, shared: Shared) -> None:
        os.set_inheritable(channel, False)
        self._channel, self._folder, self._shared, self._pid = channel, folder, shared, os.getpid()
        self._orders = open(channel, "rb", closefd=False)  # noqa: SIM115
        # glibc keeps every value that `setenv` was ever given, so these three are rewritten in place.
        self._settings = [ctypes.create_string_buffer(4200) for _ in _VARIABLES]
        self._cpu_seconds = self._cpu_of_call = 0.0
        self._growth = 0
        self._cpu_limit = dict(limits.changes(os.environb.get(limits.VARIABLE, b""))).get(resource.RLIMIT_CPU)
        self._max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        self._saved_streams: dict[int, int] = {}
        self._libraries: Adopted | None = None

    def serve(self) -> NoReturn:
        self._answer(wire.HELLO)
        while length := self._orders.read(wire.LENGTH.size):
            order = wire.Order._make(marshal.loads(self._orders.read(*wire.LENGTH.unpack(length))))
            if self._shared.edits.any_before(order.arrived):
                self._answer(wire.STALE, is_last=True)
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(_STALE_EXIT_SECONDS)  # The call waits for our end, and a thread may never end.
                break
            self._serve_one(order)
        exiting.run_handlers()
        self._shared.files.flush()
        self._exit(0)

    def loaded(self, trace: Trace) -> None:
        self._answer(wire.LOADED, marshal.dumps(tuple(trace)))

    def restart(self, restart: wire.RestartCall) -> NoReturn:
        """No exit handler runs, since the call has not begun."""
        self._answer(wire.RESTART, marshal.dumps(tuple(restart)), is_last=True)
        os._exit(0)

    def run_again(self, reason: str) -> NoReturn:
        self._answer(wire.RUN_AGAIN, reason.encode(errors="backslashreplace"), is_last=True)
        os._exit(1)

    def _serve_one(self, order: wire.Order) -> None:
        self._prepare(order)
        shared, tracer = self._shared, None
        if order.guess is not None:
            tracer = Tracer(shared.held, shared.edits, wire.Guess(*order.guess), self)
        status, reason, result = self._call(order, tracer)
        if os.getpid() != self._pid:  # The function forked, and the copy has returned too.
            os._exit(0)
        if tracer is not None:
            tracer.after_call()
        for hook in calls.Here.after_call:
            hook()
        is_last = self._measure(order) or order.is_last or has_children() or _has_closed_a_stream()
        problem = None if is_last else self._shared.files.flush()
        if is_last := is_last or problem is not None:  # That file would fail the later calls too.
            exiting.run_handlers()
            problem = self._shared.files.flush() or problem
        exiting.flush_streams()
        if problem and not status:
            status, reason, result = 1, problem, b""
        while self._saved_streams and not is_last:
            stream, descriptor = self._saved_streams.popitem()
            os.dup2(descriptor, stream)
            os.close(descriptor)
            self._shared.files.ours.remove(descriptor)
        self._answer(status, reason[:1000].encode(errors="backslashreplace"), result, is_last)
        if is_last:
            self._exit(status)

    def _prepare(self, order: wire.Order) -> None:
        for name, setting, value in zip(_VARIABLES, self._settings, order[:3], strict=True):
            posix.environ[name], setting.value = value, name + b"=" + value
            _putenv(setting)
        if self._cpu_limit is not None:
            self._limit_cpu(*self._cpu_limit)
        for stream, path in order.paths.items():
            self._saved_streams[stream] = saved = _redirect(stream, path)
            self._shared.files.ours.add(saved)
        if order.program:
            (program := Program(*marshal.loads(order.program))).adopt()
            self._libraries = Adopted(program.libraries) if program.libraries else None

    def _call(self, order: wire.Order, tracer: Tracer | None) -> outcome.CallOutcome:
        try:
            os.chdir(self._folder)
        except OSError as error:
            return outcome.of_entering(self._folder, error)
        try:
            function, args, kwargs = self._load(order, tracer)
        except BaseException as error:
            return outcome.of_loading(without_hooks(error))
        if (libraries := self._libraries) is not None:
            self._libraries = None
            libraries.apply()  # Again, as a program's own settings come after those of its modules.
        try:
            value = batches.awaited(function(*args, **kwargs))
        except BaseException as error:
            return outcome.of_raising(without_hooks(error))
        return outcome.of_returning(value)

    def _load(self, order: wire.Order, tracer: Tracer | None) -> LoadedCall:
        if tracer is None:
            return load_call(order.code, order.arguments, order.manifest)
        with tracer:
            call = load_call(order.code, order.arguments, order.manifest)
            tracer.import_top_of(call[0])
        return call

    def _answer(self, status: int, detail: bytes = b"", result: bytes = b"", is_last: bool = False) -> None:
        usage, has_open_files = (
            (self._cpu_of_call, self._max_rss),
            is_last and self._shared.files.need_closing(),
        )
        head = (
            wire.HEADER.pack(self._pid, status, is_last, has_open_files, *usage, len(detail), len(result))
            + detail
        )
        if (sent := os.writev(self._channel, (head, result))) < len(head) + len(result):  # A signal came.
            for rest in memoryview(head)[sent:], memoryview(result)[max(0, sent - len(head)) :]:
                while rest:
                    rest = rest[os.write(self._channel, rest) :]

    def _exit(self, status: int) -> NoReturn:
        shared = self._shared
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # An exit fails if it cannot flush these.
        if (
            shared.inherited.has_finalizers
            or shared.files.need_closing()
            or not exiting.run_finalizers(shared.edits)
        ):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._settings))  # The environment points into them.
            gc.unfreeze()  # Or nothing that the template's modules refer to would be finalised.
            sys.exit(max(status, 0))
        os._exit(max(status, 0))

    def _limit_cpu(self, soft: int, hard: int) -> None:
        """What earlier calls in this process have used does not count."""
        if soft != resource.RLIM_INFINITY:
            soft = min(soft + round(self._cpu_seconds), sys.maxsize if hard < 0 else hard)
        resource.setrlimit(resource.RLIMIT_CPU, (soft, hard))

    def _measure(self, order: wire.Order) -> bool:
        """Returns whether another call like the hungriest so far would pass the memory limit."""
        usage = resource.getrusage(resource.RUSAGE_SELF)
        cpu_seconds, max_rss = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
        self._cpu_of_call, self._cpu_seconds = cpu_seconds - self._cpu_seconds, cpu_seconds
        self._growth, self._max_rss = max(self._growth, max_rss - self._max_rss), max_rss
        return order.memory is not None and max_rss + self._growth > order.memory


def _redirect(stream: int, path: bytes) -> int:
    saved, file = os.dup(stream), os.open(path, os.O_WRONLY | os.O_APPEND)
    os.dup2(file, stream)
    os.close(file)
    return saved


def _has_closed_a_stream() -> bool:
    return getattr(sys.stdout, "closed", False) or getattr(sys.stderr, "closed", False)
