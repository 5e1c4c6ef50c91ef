"""How an attempt gets its process: a launcher starts a command, and a call borrows a Python process.

The functions that take a `launcher` run on its thread. They raise what `errors.py` has, or a ValueError.
"""

import contextlib
import os
from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

from actorsched.actors import Actor
from actorsched.actors.port import StartedProgram
from actorsched.actors.spawning import CAN_CHANGE_FOLDER
from actorsched.nodes.protocol import ids, limits, placeholders, umask
from actorsched.nodes.protocol.messages.work import Start
from actorsched.nodes.protocol.os_text import to_os
from actorsched.nodes.protocol.specs import Function
from actorsched.nodes.worker.core.events import Launch
from actorsched.nodes.worker.functions import wire
from actorsched.nodes.worker.functions.interpreter import Interpreter
from actorsched.nodes.worker.functions.pool import NewProcess
from actorsched.nodes.worker.functions.templates import Recipe
from actorsched.nodes.worker.gpus.selection import variables_for
from actorsched.nodes.worker.jobs import variables
from actorsched.nodes.worker.jobs.services import Services
from actorsched.nodes.worker.jobs.variables import Variables
from actorsched.nodes.worker.launching import paths
from actorsched.nodes.worker.launching.launcher import Launcher, Task, Temporaries
from actorsched.nodes.worker.launching.spawner import ProcessKind, ProcessSpec
from actorsched.nodes.worker.processes import shared_memory
from actorsched.nodes.worker.processes.process_trees import MemoryLimit, ProcessTree

DEFAULT_PATH = b"/usr/local/bin:/usr/bin:/bin"


class JobPaths(NamedTuple):
    folder: bytes
    temporaries: Temporaries
    outputs: dict[int, str]  # These streams go to these files.

    @classmethod
    def of(cls, launch: Launch, with_outputs: bool = True) -> "JobPaths":
        start, spec, outputs = launch.start, launch.start.spec, {}
        if with_outputs and (spec.output or spec.error):
            template = placeholders.template(spec, ids.is_member(start.job))
            outputs = template.fill_paths(template.fields(start.job, start.attempt, start.values))
        return cls(
            to_os(folder_of(start)), variables.temporary_folders(launch.environment, spec.env), outputs
        )


def folder_of(start: Start) -> str:
    return placeholders.folder_of(start.spec, start.job, start.values)


def _path_key(start: Start, job_paths: JobPaths, *program: bytes) -> Hashable:
    """Placeholders stay in the folders of the output, so that the members of an array share a key."""
    output, error = (path and path.rpartition("/")[0] for path in (start.spec.output, start.spec.error))
    return job_paths.folder, job_paths.temporaries, output, error, program


def account_for(tree: ProcessTree, launch: Launch, is_reused: bool = False) -> None:
    tree.shared_before = shared_memory.listing()
    if (memory := launch.start.options.memory) is not None:
        tree.limit = MemoryLimit(memory, launch.attempt, inherited=is_reused)


# Commands


class Command(NamedTuple):
    """What can be worked out for a command with no look at its paths."""

    path_key: Hashable
    paths: JobPaths
    argv: list[bytes]
    env: Variables
    spec: ProcessSpec


def prepare_command(launch: Launch, services: Services) -> Command:
    job_paths = JobPaths.of(launch)
    argv, env = services.variables.command_and_environment(launch)
    mark = services.trees.marks.limit_for(launch.attempt)
    spec = ProcessSpec.of(ProcessKind.JOB, argv, env, services.warden.gate.stdin, mark)
    path_key = _path_key(launch.start, job_paths, argv[0], env.get(b"PATH", DEFAULT_PATH))
    return Command(path_key, job_paths, argv, env, spec)


def start_command(start: Start, command: Command, launcher: Launcher) -> StartedProgram:
    _, (folder, temporaries, outputs), argv, env, spec = command
    search_path = env.get(b"PATH", DEFAULT_PATH)
    paths.check_folder(launcher, folder)
    if replaced := paths.replace_unusable(launcher, temporaries):
        spec = ProcessSpec.of(ProcessKind.JOB, argv, env | replaced, spec.stdin, spec.mark)
    program, missing = paths.find_program(launcher, folder, argv[0], search_path)
    paths.check_interpreter(launcher, folder, program, search_path)
    paths.check_outputs(launcher, folder, outputs.values())
    if not outputs and CAN_CHANGE_FOLDER and all(map(paths.is_local, launcher.task.visited)):
        launcher.note_local(command.path_key, program, missing)
    launcher.enter(folder, spec.umask)
    with contextlib.ExitStack() as cleanup:
        return paths.run(launcher, program, spec, paths.open_outputs(launcher, start, outputs, cleanup))


# Calls


def kind_of_call(launch: Launch, function: Function) -> Hashable:
    """Calls of one kind can share a process."""
    spec, options = launch.start.spec, launch.start.options
    share = options.slots, options.memory, options.gpus, launch.start.gpus
    return launch.environment, spec.env, folder_of(launch.start), share, function.reuse


def prepare_call(actor: Actor, launch: Launch, services: Services) -> Variables | Task[Variables]:
    """Checks its paths, and empties its output files, which its process then opens by name.

    The result is the environment that it inherits on this machine. Paths on local disks take no task.
    """
    start, job_paths, launchers = launch.start, JobPaths.of(launch), services.launchers
    env = variables.inherited(launch.environment, start.options.slots)
    path_key = _path_key(start, job_paths, env.get(limits.VARIABLE, b""))
    if launchers.check_at_once(path_key, job_paths.temporaries) and os.access(
        job_paths.folder + b"/", os.X_OK
    ):
        return env
    return launchers.submit(actor, path_key, partial(_prepare_call, start, job_paths, env))


def _prepare_call(start: Start, job_paths: JobPaths, env: Variables, launcher: Launcher) -> Variables:
    paths.check_folder(launcher, job_paths.folder)
    replaced = paths.replace_unusable(launcher, job_paths.temporaries)
    paths.check_outputs(launcher, job_paths.folder, job_paths.outputs.values())
    launcher.spawner.check_limits(env.get(limits.VARIABLE, b""))  # Bad ones would crash the template.
    if not job_paths.outputs and all(map(paths.is_local, launcher.task.visited)):
        launcher.note_local(launcher.task.path_key, b"", [])
    launcher.enter(job_paths.folder, umask.of(env))
    if job_paths.outputs:
        with contextlib.ExitStack() as cleanup:
            paths.open_outputs(launcher, start, job_paths.outputs, cleanup)
    return env | replaced


def new_process_for(launch: Launch, function: Function, services: Services, env: Variables) -> NewProcess:
    start, folder = launch.start, to_os(folder_of(launch.start))
    program = variables.program_of(launch.environment)
    return NewProcess(
        Recipe.of(env | services.variables.of_submission(start, start.spec.env), program),
        variables_for(start.gpus) | {b"PWD": folder},  # These follow the fork, so one template serves all.
        folder,
        program,
        may_run_again=start.attempt == 1 and not start.options.once,  # No job is stopped twice for a guess.
        code=function.code,
        name=start.spec.name,
        is_replaced=function.reuse > 0,
    )


def begin_call(
    actor: Actor,
    launch: Launch,
    function: Function,
    services: Services,
    interpreter: Interpreter,
    manifest: str | None,
) -> None:
    start, outputs = launch.start, {}
    if start.spec.output or start.spec.error:
        folder, _, relative = JobPaths.of(launch)
        outputs = {stream: os.path.join(folder, to_os(path)) for stream, path in relative.items()}
    account_for(interpreter.tree, launch, is_reused=interpreter.calls > 0)
    order = wire.Order(
        ids.show(start.job).encode(),
        b"%d" % start.attempt,
        services.checkpoints.of(launch.attempt),
        function.code,
        (start.values or function.values)[0].encode("latin-1"),
        manifest,
        outputs,
        start.options.memory,
        is_last=interpreter.calls + 1 == function.reuse,
        arrived=launch.arrived,
    )
    interpreter.call(actor, order)
