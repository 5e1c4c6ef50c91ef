"""Whether a shell exited with 126 or 127 because this worker lacks its first program, and so ran nothing."""

import os
from functools import partial

from actorsched.actors import Actor
from actorsched.nodes.protocol import first_command
from actorsched.nodes.protocol.os_text import from_os, to_os
from actorsched.nodes.worker.core.events import Launch
from actorsched.nodes.worker.jobs.services import Services
from actorsched.nodes.worker.jobs.starting import folder_of
from actorsched.nodes.worker.launching import paths
from actorsched.nodes.worker.launching.launcher import Launcher

STATUSES = 126, 127
LONGEST_RUN = 10.0  # A shell that took longer has run something.
PATIENCE = 4.0  # A filesystem that is found slow gets so much longer.
_TICK = 0.02  # The times of files lag behind the clock.


async def look_for(
    actor: Actor, launch: Launch, services: Services, started: float, first_error: bytes
) -> str | None:
    """Returns what the worker lacks, or None if the job may have done something. Raises a LaunchError."""
    argv, env = services.variables.command_and_environment(launch)
    script, path = first_command.script_of([from_os(word) for word in argv]), env.get(b"PATH")
    # Shells differ in their default PATH, and in whether they expand a tilde there.
    if script is None or path is None or b":~" in b":" + path:
        return None
    if not (program := first_command.program(script, {from_os(name): from_os(env[name]) for name in env})):
        return None
    # A program may run and then remove itself. Then the shell, which signs its errors, would have none.
    absent_since = None if first_error.startswith(argv[0] + b":") else started - _TICK
    folder, worker = to_os(folder_of(launch.start)), services.worker_name
    work = partial(_find_missing, folder, to_os(program), path, absent_since)
    if (
        missing := await services.launchers.submit(actor, (folder, program, path), work).wait(PATIENCE)
    ) is None:
        return None
    if missing == os.path.basename(program):
        return f"there is no program {program!r} on worker {worker}"
    return f"cannot run {program} on worker {worker}: its interpreter {missing} is missing"


def _find_missing(
    folder: bytes, program: bytes, search_path: bytes, absent_since: float | None, launcher: Launcher
) -> str | None:
    """Returns the name of the program, or of its interpreter, if that is missing."""
    tried: list[bytes] = []

    def is_found(candidates: list[bytes]) -> bool:
        for path in candidates:
            tried.append(launcher.visit(path))
            if paths.is_program(path):
                return True
        return False

    if is_found(paths.candidates(folder, program, search_path)):
        interpreter, through_env = paths.interpreters_of(tried[-1])
        if through_env is not None:
            if is_found(paths.candidates(folder, through_env, search_path)):
                return None
        elif interpreter is None or is_found([os.path.join(folder, interpreter)]):
            return None
    if absent_since is None or max(map(_changed_at, tried)) < absent_since:
        return from_os(os.path.basename(tried[-1]))
    return None


def _changed_at(path: bytes) -> float:
    """When the file changed, or else the nearest folder that exists, which its removal would have changed."""
    while True:
        try:
            return os.stat(path).st_ctime
        except OSError:
            if path == (path := os.path.dirname(path)):
                return float("inf")
