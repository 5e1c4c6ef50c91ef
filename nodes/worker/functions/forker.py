"""The template's process: it imports once, then forks a runner for each request and reports its exit."""

import contextlib
import ctypes
import gc
import importlib
import itertools
import json
import marshal
import os
import select
import signal
import site
import socket
import sys
import threading
import time
import traceback
from collections.abc import Iterator

from actorsched.nodes.protocol import calls, umask
from actorsched.nodes.protocol.python_setup import (
    IMPORTS_VARIABLE,
    STANDARD_FOLDERS,
    STANDARD_LIBRARY,
    Imports,
    Program,
)
from actorsched.nodes.worker.functions import exiting, runner, wire
from actorsched.nodes.worker.functions.edits import Edits
from actorsched.nodes.worker.functions.open_files import OpenFiles
from actorsched.nodes.worker.functions.preloading import packages
from actorsched.nodes.worker.functions.preloading.held import Held
from actorsched.nodes.worker.functions.preloading.trace import Settings

_CUDA_NOT_INITIALISED = 3
_FORK_TRIES, _FORK_PAUSE = 20, 0.1
_ADVICE = "leave it out of preload"


class _Refusal(Exception):
    """Why no call can be forked from here."""


def main() -> None:
    control = socket.socket(fileno=wire.CONTROL)
    control.set_inheritable(False)
    umask.adopt(os.environb)
    calls.Here.inputs, calls.Here.locator, program = marshal.loads(control.recv(wire.LONGEST_PACKET))
    if program:
        Program(*marshal.loads(program)).adopt()
    forker = Forker(control)
    try:
        forker.prepare(Imports(*json.loads(os.environb.pop(IMPORTS_VARIABLE))))
    except _Refusal as refusal:
        worker_lacks = isinstance(refusal.__cause__, ModuleNotFoundError)
        control.send(marshal.dumps((wire.REFUSED, str(refusal)[:1000], worker_lacks)))
    else:
        if forked := forker.serve():
            forked.serve()  # Here, so that Python's own exit can follow.
    forker.end()


class Forker:
    def __init__(self, control: socket.socket) -> None:
        self._control = control
        self._shared = runner.Shared(Edits(), Held(), OpenFiles(), exiting.Inherited())
        self._children: dict[int, int] = {}

    def prepare(self, imports: Imports) -> None:
        own = set(sys.path)
        for folder in imports.path:
            if folder not in own and folder.endswith(("site-packages", "dist-packages")):
                site.addsitedir(folder)  # Its .pth files hold the editable installs.
        theirs = (STANDARD_FOLDERS if entry == STANDARD_LIBRARY else (entry,) for entry in imports.path)
        sys.path[:] = dict.fromkeys(itertools.chain(*theirs, sys.path))
        for module in imports.preload:
            with _importing(module):
                importlib.import_module(module)
        self._shared.held.variables = dict(os.environb)
        self._get_ready(with_users_modules=bool(imports.preload))

    def serve(self) -> runner.Runner | None:
        """Returns a runner in each fork, and None in the template when the worker has hung up."""
        control = self._control
        signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        while True:
            if signals in select.select([control.fileno(), signals], [], [])[0]:
                os.read(signals, 1 << 16)
                self._report_exits()
                continue
            packet, descriptors, _, _ = socket.recv_fds(
                control, wire.LONGEST_PACKET, 3, socket.MSG_CMSG_CLOEXEC
            )
            if not packet:
                return None
            kind, *request = marshal.loads(packet)
            if kind == wire.IMPORT:
                self._import(*request)
                continue
            token, folder, variables = request
            if (pid := self._fork(token)) == 0:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for descriptor in control.detach(), signals, wakeup:
                    os.close(descriptor)
                return runner.start(descriptors, folder, variables, self._shared)
            if pid is not None:
                self._children[pid] = token
            for descriptor in descriptors:
                os.close(descriptor)

    def end(self) -> None:
        """Its modules' handlers are for the calls to run: here they could write over a call's data."""
        self._shared.inherited.remove_temporary_files()
        os._exit(0)

    def _import(self, names: list[str], settings: Settings, folder: bytes) -> None:
        """After a failure it stays only to report the exits of the forks that it has made."""
        with contextlib.suppress(OSError):
            os.chdir(folder)
        with self._shared.held.adding(settings):
            for name in names:
                try:
                    with _importing(name):
                        self._shared.held.add(name)
                except _Refusal:
                    self._control.send(marshal.dumps((wire.NOT_IMPORTED, name)))
                    return
        os.chdir("/")
        self._get_ready(with_users_modules=False)

    def _get_ready(self, with_users_modules: bool) -> None:
        packages.warm_up()
        exiting.flush_streams()  # Or each fork would write what is buffered.
        self._shared.files.flush()
        self._shared.inherited.share(with_users_modules)
        gc.freeze()  # Or each fork's first collection would copy every page.
        gc.enable()
        self._control.send(marshal.dumps((wire.READY, tuple(self._shared.held.modules), _own_memory())))

    def _fork(self, token: int) -> int | None:
        """It survives a lack of memory or processes: if we ended, the running calls would end too."""
        for _ in range(_FORK_TRIES):
            try:
                return os.fork()
            except OSError as error:
                reason = error.strerror
                time.sleep(_FORK_PAUSE)
                self._report_exits()
        self._control.send(marshal.dumps((wire.NOT_FORKED, token, reason)))
        return None

    def _report_exits(self) -> None:
        while self._children and (ended := os.wait4(-1, os.WNOHANG))[0]:
            pid, status, usage = ended
            if (token := self._children.pop(pid, None)) is not None:
                facts = (
                    os.waitstatus_to_exitcode(status),
                    usage.ru_utime + usage.ru_stime,
                    usage.ru_maxrss * 1024,
                )
                self._control.send(marshal.dumps((wire.EXITED, token, *facts)))


@contextlib.contextmanager
def _importing(module: str) -> Iterator[None]:
    gc.disable()  # Nearly all that an import makes stays, so collections would only slow it.
    try:
        yield
    except BaseException as error:
        worker, said = os.environ["ACTORSCHED_WORKER"], traceback.format_exception_only(error)[-1].strip()
        raise _Refusal(f"cannot preload {module} on worker {worker}: {said}") from error
    if threading.active_count() > 1:
        raise _Refusal(f"importing {module} starts a thread, which a fork would break; {_ADVICE}")
    if _cuda_is_initialised():
        raise _Refusal(f"importing {module} initialises CUDA, which no fork can use; {_ADVICE}")


def _cuda_is_initialised() -> bool:
    try:
        cuda = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(cuda.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALISED)


def _own_memory() -> int:
    """In bytes, without the mapped files, which all processes share and the kernel can drop."""
    with open("/proc/self/statm") as file:
        _, resident, shared = map(int, file.read().split()[:3])
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
