"""The worker process, which the warden forks."""

import asyncio
import logging
import os
import signal
import socket
import sys
from functools import partial
from typing import Any

import uvloop

from actorsched.actors import System
from actorsched.nodes import daemon
from actorsched.nodes.protocol.errors import AccessRefused, ActorschedError
from actorsched.nodes.worker import shutdown_signals
from actorsched.nodes.worker.config import WorkerConfig
from actorsched.nodes.worker.processes import descendants
from actorsched.nodes.worker.tree import worker_tree
from actorsched.nodes.worker.warden.inotify import Inotify
from actorsched.nodes.worker.warden.launch_gate import Gate
from actorsched.nodes.worker.warden.warden_link import WardenLink

log = logging.getLogger("actorsched.worker")

FINAL_EXIT_CODES = 0, AccessRefused.exit_code  # After any other, the warden starts a new worker.


def run(
    config: WorkerConfig, channel: socket.socket, gate: Gate, warden: int, inotify: Inotify | None
) -> int:
    """Returns the exit code."""
    link = WardenLink(channel, gate, warden, config.starts_left, inotify)
    try:
        descendants.wake_when_orphaned()
        os.setsid()  # The terminal's signals are the warden's to count and pass on.
        os.chdir("/")
        uvloop.run(_serve(config, link))
    except ActorschedError as error:
        print(f"actorsched: {error}", file=sys.stderr, flush=True)
        return error.exit_code
    except BaseException:
        log.exception("the worker crashed")
        return 1
    finally:
        if os.getppid() != warden:
            link.clean_up_alone(config.locator)
    return 0


async def _serve(config: WorkerConfig, warden: WardenLink) -> None:
    system = System()
    end = system.loop.create_future()
    system.loop.set_exception_handler(_on_loop_error)
    shutdown_signals.listen(system.loop, warden.leave)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    await daemon.run_tree(system, worker_tree(config, warden, partial(daemon.settle, end)), end)


def _on_loop_error(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """If we hang up in mid-handshake, uvloop's TLS layer still tries to write, and reports that it cannot."""
    if not ("transport" in context and "the handler is closed" in str(context.get("exception"))):
        loop.default_exception_handler(context)
