"""What every long-running process needs: a clean start, a bounded log, and a tree that runs until told."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import time
from collections import OrderedDict
from importlib import import_module
from typing import Any

from actorsched.actors import Actor, StartFailed, System
from actorsched.nodes import heap
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.os_text import printable

STOP_SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGHUP
LONGEST_LINE = 4000


def prepare_process() -> None:
    """Undoes what a parent may have left us: blocked signals, unreapable children, stray descriptors."""
    heap.share_between_threads()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # No pipe may become someone's stdout.
        os.set_inheritable(spare, True)
    os.close(spare)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            with contextlib.suppress(OSError):  # The listing's own is closed by now.
                os.set_inheritable(descriptor, False)


def load_aiohttp() -> None:
    """Skips the system's certificates, which take a third of its import. Nodes trust only their pin."""
    theirs, os.environ["SSL_CERT_FILE"] = os.environ.get("SSL_CERT_FILE"), os.devnull
    import_module("aiohttp")
    del os.environ["SSL_CERT_FILE"]
    os.environ.update({} if theirs is None else {"SSL_CERT_FILE": theirs})


def allow_descriptors(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))


def stop_signals() -> list[signal.Signals]:
    """SIGHUP is left out under `nohup`."""
    ignored = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [number for number in STOP_SIGNALS if not (ignored and number is signal.SIGHUP)]


def log_to(handler: logging.Handler) -> None:
    logging.raiseExceptions = False  # A full disk costs lines, and adds no tracebacks about that.
    handler.addFilter(RepeatFilter())
    logging.basicConfig(
        level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", handlers=[handler]
    )


class RepeatFilter(logging.Filter):
    """Lets a line through 8 times, then the 16th, the 32nd and so on, until an hour passes without it."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: OrderedDict[str, tuple[int, float]] = OrderedDict()

    def filter(self, record: logging.LogRecord) -> bool:
        line, now = record.getMessage()[:LONGEST_LINE], time.monotonic()
        count, last = self._seen.pop(line, (0, now))
        count = 1 if now - last > 3600 else count + 1
        self._seen[line] = count, now
        if len(self._seen) > 4096:
            self._seen.popitem(last=False)
        line = printable(line)
        record.msg, record.args = line if count <= 8 else f"{line} ({count} times)", None
        return count <= 8 or count.bit_count() == 1


async def run_tree(system: System, tree: Actor, until: asyncio.Future[None]) -> None:
    """Raises the error that `until` is given, or the one that kept a child from starting."""
    heap.tune_for_load()
    heap.keep_tidy(system.loop)
    try:
        root = await system.start(tree)
    except StartFailed as failure:
        if isinstance(failure.cause, ActorschedError):
            raise failure.cause from None
        raise
    endings: list[asyncio.Future[Any]] = [until, asyncio.ensure_future(root.exited())]
    try:
        await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
        if not until.done():
            raise ActorschedError("stopped after repeated crashes, which the lines above describe")
        until.result()
    finally:
        await system.stop(root)


def settle(future: asyncio.Future[None], error: Exception | None = None) -> None:
    if not future.done():
        future.set_exception(error) if error else future.set_result(None)
