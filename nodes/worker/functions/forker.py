"""The template's process: it imports once, then forks a runner for each request and reports its exit."""

import atexit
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

from actorsched.nodes.protocol import calls, python_setup, umask
from actorsched.nodes.worker.functions import runner, wire
from actorsched.nodes.worker.functions.edits import Edits

_CUDA_NOT_INITIALISED = 3
_FORK_TRIES, _FORK_PAUSE = 20, 0.1
_ADVICE = "leave it out of preload"


class _Refusal(Exception):
    """Why no call can be forked from here."""


def main() -> None:
    control = socket.socket(fileno=wire.CONTROL)
    control.set_inheritable(False)
    umask.adopt(os.environb)
    calls.Here.inputs, calls.Here.locator = marshal.loads(control.recv(wire.LONGEST_PACKET))
    edits = Edits()
    try:
        _prepare(python_setup.Imports(*json.loads(os.environb.pop(python_setup.IMPORTS_VARIABLE))))
    except _Refusal as refusal:
        worker_lacks = isinstance(refusal.__cause__, ModuleNotFoundError)
        control.send(marshal.dumps((wire.REFUSED, str(refusal)[:1000], worker_lacks)))
        return
    control.send(marshal.dumps((wire.READY,)))
    _serve(control, edits)


def _prepare(imports: python_setup.Imports) -> None:
    own = set(sys.path)
    for folder in imports.path:
        if folder not in own and folder.endswith(("site-packages", "dist-packages")):
            site.addsitedir(folder)  # Its .pth files hold the editable installs.
    theirs = (
        python_setup.STANDARD_FOLDERS if it == python_setup.STANDARD_LIBRARY else (it,) for it in imports.path
    )
    sys.path[:] = dict.fromkeys(itertools.chain(*theirs, sys.path))
    for module in imports.preload:
        try:
            importlib.import_module(module)
        except BaseException as error:
            worker, said = os.environ["ACTORSCHED_WORKER"], traceback.format_exception_only(error)[-1].strip()
            raise _Refusal(f"cannot preload {module} on worker {worker}: {said}") from error
        if threading.active_count() > 1:
            raise _Refusal(f"importing {module} starts a thread, which a fork would break; {_ADVICE}")
        if _cuda_is_initialised():
            raise _Refusal(f"importing {module} initialises CUDA, which no fork can use; {_ADVICE}")
    runner.flush()
    atexit._clear()  # They would run in every fork, and remove what the others still use.
    gc.freeze()  # Or each fork's first collection would copy every page.


def _cuda_is_initialised() -> bool:
    try:
        cuda = ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(cuda.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_NOT_INITIALISED)


def _serve(control: socket.socket, edits: Edits) -> None:
    signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    children: dict[int, int] = {}
    while True:
        if signals in select.select([control.fileno(), signals], [], [])[0]:
            os.read(signals, 1 << 16)
            _report_exits(control, children)
            continue
        request, descriptors, _, _ = socket.recv_fds(control, wire.LONGEST_PACKET, 3, socket.MSG_CMSG_CLOEXEC)
        if not request:
            return
        token, folder, variables = marshal.loads(request)
        if (pid := _fork(control, children, token)) == 0:
            try:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for descriptor in control.detach(), signals, wakeup:
                    os.close(descriptor)
                runner.main(descriptors, folder, variables, edits)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        if pid is not None:
            children[pid] = token
        for descriptor in descriptors:
            os.close(descriptor)


def _fork(control: socket.socket, children: dict[int, int], token: int) -> int | None:
    """It survives a lack of memory or processes: if we ended, the calls that are running would end too."""
    for _ in range(_FORK_TRIES):
        try:
            return os.fork()
        except OSError as error:
            reason = error.strerror
            time.sleep(_FORK_PAUSE)
            _report_exits(control, children)
    control.send(marshal.dumps((wire.NOT_FORKED, token, reason)))
    return None


def _report_exits(control: socket.socket, children: dict[int, int]) -> None:
    while children and (ended := os.wait4(-1, os.WNOHANG))[0]:
        pid, status, usage = ended
        if (token := children.pop(pid, None)) is not None:
            facts = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
            control.send(marshal.dumps((wire.EXITED, token, *facts)))
