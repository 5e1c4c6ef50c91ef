"""The process that runs calls: one, or with `reuse` one after another."""

import atexit
import ctypes
import io
import marshal
import os
import pickle
import posix
import resource
import signal
import socket
import sys
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from actorsched.nodes.protocol import batches, calls, limits
from actorsched.nodes.worker.functions import outcome, wire
from actorsched.nodes.worker.functions.edits import Edits
from actorsched.nodes.worker.processes.subreaper import become_subreaper, has_children

_VARIABLES = b"ACTORSCHED_JOB_ID", b"ACTORSCHED_ATTEMPT", batches.VARIABLE
_STALE_EXIT_SECONDS = 5
_libc = ctypes.CDLL(None)
_putenv, _fflush = _libc.putenv, _libc.fflush


def main(descriptors: list[int], folder: bytes, variables: dict[bytes, bytes], edits: Edits) -> None:
    os.setsid()
    # Whatever a call starts stays our child, so one system call tells whether it left anything running.
    become_subreaper()
    for stream, descriptor in enumerate(descriptors[1:], 1):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # Even without PYTHONUNBUFFERED, a crash loses no line.
    os.environb.update(variables)
    _reseed()
    Runner(socket.socket(fileno=descriptors[0]), folder).serve(edits)


class Runner:
    def __init__(self, channel: socket.socket, folder: bytes) -> None:
        channel.set_inheritable(False)
        self._channel, self._folder, self._pid = channel, folder, os.getpid()
        self._orders = channel.makefile("rb")
        # glibc keeps every value that `setenv` was ever given, so these three are rewritten in place.
        self._settings = [ctypes.create_string_buffer(4200) for _ in _VARIABLES]
        self._cpu_seconds, self._growth = 0.0, 0
        self._cpu_limit = dict(limits.changes(os.environb.get(limits.VARIABLE, b""))).get(resource.RLIMIT_CPU)
        self._max_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def serve(self, edits: Edits) -> None:
        self._channel.sendall(wire.HEADER.pack(self._pid, wire.HELLO, False, 0, 0, 0, 0))
        while length := self._orders.read(wire.LENGTH.size):
            order = wire.Order._make(marshal.loads(self._orders.read(*wire.LENGTH.unpack(length))))
            if edits.any_before(order.arrived):
                self._channel.sendall(wire.HEADER.pack(self._pid, wire.STALE, True, 0, 0, 0, 0))
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(_STALE_EXIT_SECONDS)  # The call waits for our end, and a thread may never end.
                break
            status, reason, result = self._run(order)
            is_last = self._measure(order) or order.is_last or has_children() or _has_closed_a_stream()
            if is_last:
                _run_exit_handlers()
            text = reason[:1000].encode(errors="backslashreplace")
            cpu_seconds, max_rss = self._cpu_of_call, self._max_rss
            head = (
                wire.HEADER.pack(self._pid, status, is_last, cpu_seconds, max_rss, len(text), len(result))
                + text
            )
            for part in (head + result,) if len(result) < 1 << 16 else (head, result):
                self._channel.sendall(part)
            if is_last:
                os._exit(status)
        _run_exit_handlers()
        os._exit(0)

    def _run(self, order: wire.Order) -> outcome.CallOutcome:
        for name, setting, value in zip(_VARIABLES, self._settings, order[:3], strict=True):
            posix.environ[name], setting.value = value, name + b"=" + value
            _putenv(setting)
        if self._cpu_limit is not None:
            self._limit_cpu(*self._cpu_limit)
        saved = (
            {stream: _redirect(stream, path) for stream, path in order.paths.items()} if order.paths else None
        )
        ending = self._call(order)
        if os.getpid() != self._pid:  # The function forked, and the copy has returned too.
            os._exit(0)
        for hook in calls.Here.after_call:
            hook()
        flush()
        for stream, descriptor in saved.items() if saved and not order.is_last else ():
            os.dup2(descriptor, stream)
            os.close(descriptor)
        return ending

    def _call(self, order: wire.Order) -> outcome.CallOutcome:
        try:
            os.chdir(self._folder)
        except OSError as error:
            return outcome.of_entering(self._folder, error)
        try:
            if order.manifest is None:
                function = _function(order.code)
            else:
                calls.Here.dependencies = marshal.loads(calls.read(order.manifest))
                function = pickle.loads(order.code)  # The same bytes may stand for other results.
            args, kwargs = pickle.loads(order.arguments)
        except BaseException as error:
            return outcome.of_loading(error)
        finally:
            calls.Here.dependencies = ()
        try:
            value = function(*args, **kwargs)
        except BaseException as error:
            return outcome.of_raising(error)
        return outcome.of_returning(value)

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


def flush() -> None:
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except (OSError, ValueError, AttributeError):  # The function has closed or replaced it.
            continue
    _fflush(None)


@lru_cache(maxsize=8)
def _function(code: bytes) -> Callable[..., Any]:
    function: Callable[..., Any] = pickle.loads(code)
    return function


def _redirect(stream: int, path: bytes) -> int:
    saved, file = os.dup(stream), os.open(path, os.O_WRONLY | os.O_APPEND)
    os.dup2(file, stream)
    os.close(file)
    return saved


def _has_closed_a_stream() -> bool:
    return getattr(sys.stdout, "closed", False) or getattr(sys.stderr, "closed", False)


def _run_exit_handlers() -> None:
    """As at the end of a program, but without the milliseconds that tearing down the modules takes."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    flush()


def _reseed() -> None:
    """Or every call would draw the same numbers from a preloaded library. `random` sees to itself."""
    if (numpy_random := sys.modules.get("numpy.random")) is not None:
        numpy_random.seed()
    if (generator := getattr(sys.modules.get("torch"), "default_generator", None)) is not None:
        generator.seed()
