"""Running a prolog, epilog, health check, repair or probe, and wording how that went."""

import logging
import os
import signal
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from msgspec import Struct

from actorsched.actors import Actor, Exit, Port, Procedure, Shutdown, Subprocess
from actorsched.actors.port import StartedProgram
from actorsched.nodes.protocol.limits import Limit
from actorsched.nodes.protocol.messages.work import Attempt
from actorsched.nodes.protocol.os_text import printable, to_os
from actorsched.nodes.protocol.wording import describe_end, last_lines
from actorsched.nodes.worker import shutdown_signals
from actorsched.nodes.worker.core.running import JUDGE_AFTER, KILLED
from actorsched.nodes.worker.gpus import probe, selection
from actorsched.nodes.worker.jobs.services import Services
from actorsched.nodes.worker.launching import paths
from actorsched.nodes.worker.launching.errors import SHORTAGES, CannotStart, LaunchError, Shortage
from actorsched.nodes.worker.launching.launcher import Launcher, Temporaries
from actorsched.nodes.worker.launching.spawner import ProcessKind, ProcessSpec
from actorsched.nodes.worker.processes.process_trees import ProcessTree
from actorsched.nodes.worker.processes.sweeper import sweep

log = logging.getLogger("actorsched.worker")

LAST_LINES, LAST_CHARACTERS = 3, 400
UNKILLABLE_AFTER = 5.0  # A process that is stuck in a driver is the very thing that must be reported.
LAUNCH_TRIES, LAUNCH_PAUSE = 7, 0.5  # A launch is tried again while the machine is short of something.


@dataclass(frozen=True)
class Hook:
    title: str  # An example is "its prolog".
    argv: list[bytes]
    env: Mapping[bytes, bytes]
    folder: bytes
    timeout: float
    patience: float | None  # It waits so long for its folder to answer.
    attempt: Attempt | None = None  # A hook with none runs in / if its folder is gone.
    temporaries: Temporaries = ()
    stdin: str = os.devnull
    gpus: tuple[str, ...] = ()
    is_probe: bool = False  # Then only the probe's own exit codes are verdicts.


class HookEnded(Struct, frozen=True):
    problem: str | None = None
    has_run: bool = True  # If it has not, `problem` says why.
    was_killed: bool = False  # A shutdown may have done that.
    is_not_ready: bool = False  # It is a probe that found the driver still starting.


def shell(script: str) -> list[bytes]:
    return [b"/bin/sh", b"-c", to_os(script)]


def cuda_probe(gpu: str, index: str, env: Mapping[bytes, bytes], timeout: float) -> Hook:
    """It runs isolated, so that the Python settings in `env` do not apply to it."""
    argv = [os.fsencode(sys.executable), b"-I", b"-S", os.fsencode(probe.__file__)]
    env = {**env, **selection.variables_for([gpu])}
    return Hook(f"the CUDA probe of GPU {index}", argv, env, b"/", timeout, timeout, is_probe=True)


class HookActor(Procedure[Exit]):
    """Runs a hook beside whatever its parent does. `result_of` reads its exit reason."""

    def __init__(self, hook: Hook, services: Services) -> None:
        self._hook, self._services = hook, services

    async def run(self) -> HookEnded:
        try:
            return await run_hook(self, self._hook, self._services)
        except LaunchError as error:
            return HookEnded(str(error), has_run=False)


def result_of(reason: object) -> HookEnded:
    """A crash of our own is no fault of the node's."""
    match reason:
        case Shutdown(HookEnded() as ended):
            return ended
    return HookEnded()


async def run_hook(actor: Actor, hook: Hook, services: Services) -> HookEnded:
    """Returns when nothing is left of it. Raises a LaunchError if it has not run."""
    tree, said = services.trees.add_own(hook.gpus), bytearray()

    def keep_last_words(_: int, data: bytes) -> None:
        said[:] = (said + data)[-4 * LAST_CHARACTERS :]

    async def kill_all(_: int) -> int:
        return await sweep(actor, tree, signal.SIGKILL)

    try:
        port = Port.adopt(actor, await _start(actor, hook, services, tree))
        tree.leader, due = port.os_pid, services.warden.unfrozen_time() + hook.timeout
        async with Subprocess(
            actor, port, descendants=kill_all, patience=UNKILLABLE_AFTER, on_output=keep_last_words
        ) as process:
            ended = await process.wait(hook.timeout)
            while ended is None and (left := due - services.warden.unfrozen_time()) > 0:
                ended = await process.wait(max(0.05, left))
            is_in_doubt = time.monotonic() < shutdown_signals.doubt_until
    finally:
        services.trees.remove(tree.attempt)
    result = _judge(hook, None if ended is None else ended.status, is_in_doubt, _last_words(said))
    if result.was_killed:  # If a shutdown did that, the worker's own signal follows.
        await actor.sleep(JUDGE_AFTER)
    return result


async def _start(actor: Actor, hook: Hook, services: Services, tree: ProcessTree) -> StartedProgram:
    work, tries = partial(_start_on_launcher, hook, services.trees.marks.limit_for(tree.attempt)), 1
    while True:
        task = services.launchers.submit(actor, (hook.folder, hook.temporaries), work)
        try:
            return await task.wait(hook.patience, hook.attempt)
        except Shortage:
            if (tries := tries + 1) > LAUNCH_TRIES:
                raise
        await actor.sleep(LAUNCH_PAUSE)


def _start_on_launcher(hook: Hook, mark: Limit | None, launcher: Launcher) -> StartedProgram:
    folder = hook.folder if hook.attempt or os.path.isdir(launcher.visit(hook.folder)) else b"/"
    paths.check_folder(launcher, folder)
    env = {**hook.env, **paths.replace_unusable(launcher, hook.temporaries)}
    launcher.enter(folder, None)
    try:
        return launcher.spawn(
            hook.argv[0], ProcessSpec.of(ProcessKind.HOOK, hook.argv, env, hook.stdin, mark)
        )
    except (OSError, ValueError) as error:
        problem = f"{hook.title} cannot be started: {getattr(error, 'strerror', error)}"
        is_brief = isinstance(error, OSError) and error.errno in SHORTAGES
        raise (Shortage if is_brief else CannotStart)(problem) from None


def _judge(hook: Hook, status: int | None, is_in_doubt: bool, words: str) -> HookEnded:
    """`status` is None if it ran out of time."""
    if status is None:
        how: str | None = f"did not end within {hook.timeout:g} s"
    elif hook.is_probe and status in (probe.BROKEN, probe.NOT_READY):
        how = "failed"
    elif hook.is_probe and status > 0:
        log.warning("%s could not run, and counts as passed: %s", hook.title, words)
        how = None
    else:
        how = describe_end(status) or None
    return HookEnded(
        how and f"{hook.title} {how}{words and ': '}{words}",
        was_killed=status in KILLED or (bool(status) and is_in_doubt),
        is_not_ready=hook.is_probe and status == probe.NOT_READY,
    )


def _last_words(said: bytearray) -> str:
    line = " | ".join(map(str.strip, last_lines(bytes(said), LAST_LINES)))
    return printable(line.replace("\t", " "))[-LAST_CHARACTERS:]
