"""Starting one of our own commands in a new process.

Nearly all of a node's start is spent loading modules, so a process that has them already forks instead of
running a new Python.
"""

import contextlib
import os
import signal
import subprocess
import sys
from functools import partial
from importlib import import_module
from typing import NoReturn

from actorsched.nodes.protocol.processes import stat_fields

COMMAND = sys.executable, "-P", "-m", "actorsched"  # -P: the user's files must not stand in for our imports.


def start(arguments: list[str], stdin: int, output: int, fork: bool) -> subprocess.Popen[bytes]:
    """Starts the command in a session of its own.

    `fork` is for our own programs, before they have started a thread or a uvloop, which keeps descriptors.
    """
    return subprocess.Popen(
        [*COMMAND, *arguments],
        stdin=stdin,
        stdout=output,
        stderr=output,
        start_new_session=True,
        restore_signals=False,
        preexec_fn=partial(_become, arguments) if fork else None,
    )


def _become(arguments: list[str]) -> NoReturn:
    """Does what an `exec` would, but keeps the modules. It never returns to the parent's code."""
    try:
        _reset_signals()
        _show_in_ps(["actorsched", *arguments])
        _close_descriptors()  # One of them is what `Popen` waits on.
        sys.argv[1:] = arguments
        import_module("actorsched.__main__").main()
    except SystemExit as end:
        os._exit(int(end.code or 0))
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(1)


def _reset_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)


def _show_in_ps(words: list[str]) -> None:
    """Writes over the parent's command line, as many of the words as there is room for."""
    begin, end = map(int, stat_fields(os.getpid())[45:47])
    line = b"".join(os.fsencode(word) + b"\0" for word in words)
    fitting = line[: line.rfind(b"\0", 0, end - begin) + 1]
    with contextlib.suppress(OSError), open("/proc/self/mem", "wb", buffering=0) as memory:
        os.pwrite(memory.fileno(), fitting.ljust(end - begin, b"\0"), begin)


def _close_descriptors() -> None:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with contextlib.suppress(OSError):  # The listing's own is closed by now.
                os.close(descriptor)
