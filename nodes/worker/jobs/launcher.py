"""Starts an attempt's process, or lends it one for a call."""

import contextlib
import os
from collections.abc import Hashable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from actorsched.actors import Actor, BasePort, Port
from actorsched.actors.spawning import Limits, Strings
from actorsched.nodes.protocol import ids, placeholders, umask
from actorsched.nodes.protocol.messages.work import Attempt, Identity, Start
from actorsched.nodes.protocol.os_text import to_os
from actorsched.nodes.protocol.specs import Function
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.worker.core.events import Launch
from actorsched.nodes.worker.functions import wire
from actorsched.nodes.worker.functions.interpreter import Interpreter
from actorsched.nodes.worker.functions.pool import Needs, Pool
from actorsched.nodes.worker.functions.templates import Recipe, Templates
from actorsched.nodes.worker.jobs import checkpoints
from actorsched.nodes.worker.jobs.input_supplier import Supplies
from actorsched.nodes.worker.jobs.inputs import Inputs
from actorsched.nodes.worker.jobs.launch_errors import CannotStart, GateClosed, check_size
from actorsched.nodes.worker.jobs.paths import Paths, in_order_of_use
from actorsched.nodes.worker.jobs.scout import Places
from actorsched.nodes.worker.jobs.variables import (
    OwnVariables,
    Temporaries,
    Variables,
    grant,
    inherited,
    inherited_entries,
    limits_of,
    program_of,
    shell_of,
    temporary_folders,
)
from actorsched.nodes.worker.processes import shared_memory
from actorsched.nodes.worker.processes.attempt_marks import Marks
from actorsched.nodes.worker.processes.process_trees import MemoryLimit, Tree, Trees
from actorsched.nodes.worker.warden.launch_gate import Gate

PLANNED = 100  # About what starts between two deliveries.


class _Plan(NamedTuple):
    program: bytes
    path: bytes  # Its entry in the environment.
    argv: Strings
    env: Strings
    outputs: dict[int, str]
    folder: str
    temporaries: Temporaries
    limits: Limits


class Launcher:
    def __init__(self, worker: Actor, identity: Identity, gate: Gate, trees: Trees, locator: Locator) -> None:
        self._gate, self._trees, self._marks = gate, trees, Marks(identity.id)
        self.paths, self.places = Paths(identity.name, gate), Places(identity.slots)
        self.checkpoints = checkpoints.Places(gate.folder)
        self._umask = umask.current()
        self._own = OwnVariables(identity, self.checkpoints)
        self.inputs = Inputs(os.path.join(gate.folder, "inputs"))
        templates = Templates(worker, identity.memory, gate, trees, self.inputs.folder, locator)
        self.pool = Pool(worker, identity.slots, trees, templates)

    def launch(
        self, owner: Actor, launch: Launch, supplies: Supplies | None, declined: Interpreter | None
    ) -> tuple[BasePort, Tree]:
        try:
            umask.adopt(inherited(launch.environment, launch.start.options.slots))
            if (function := launch.start.spec.function) is not None:
                return self._call(owner, launch, function, supplies.manifest if supplies else None, declined)
            return self._run(owner, launch)
        except (ValueError, LookupError) as error:  # A NUL byte, or what our own clients would not submit.
            raise _malformed(error) from None
        except CannotStart:
            if self._gate.is_open():
                raise
            raise GateClosed from None
        finally:
            os.umask(self._umask)

    def plan_ahead(self, backlog: Iterable[Launch]) -> None:
        """For the next commands that wait for a slot. Done together it takes a third of the time, as each
        launch leaves the processor's caches cold, and no slot waits for it."""
        for launch in islice(backlog, PLANNED):
            if launch.plan is None:
                self._try_to_plan(launch)

    def place_of(self, launch: Launch) -> Hashable:
        """Its folders and program. Placeholders stay in those of its output, so members share a place."""
        spec, plan = launch.start.spec, launch.plan or self._try_to_plan(launch)
        output = spec.output and spec.output.rpartition("/")[0]
        error = spec.error and spec.error.rpartition("/")[0]
        if plan is None:
            return folder_of(launch.start), _temporaries(launch), output, error
        return plan.folder, plan.temporaries, output, error, plan.program, plan.path

    def is_trusted(self, launch: Launch) -> bool:
        return self.places.is_trusted(self.place_of(launch))

    def paths_of(self, launch: Launch) -> Iterator[bytes]:
        """After `place_of`."""
        if plan := launch.plan:
            return in_order_of_use(
                plan.folder, plan.temporaries, plan.outputs.values(), plan.program, plan.path
            )
        outputs = {}
        with contextlib.suppress(ValueError, LookupError):
            outputs = self._outputs(launch.start)
        return in_order_of_use(folder_of(launch.start), _temporaries(launch), outputs.values())

    def paths_of_hooks(self, launch: Launch) -> tuple[Hashable, Iterator[bytes]]:
        """With their place."""
        place = folder_of(launch.start), _temporaries(launch)
        return place, in_order_of_use(*place)

    def enter_for_hook(self, launch: Launch) -> tuple[bytes, Variables]:
        """The job's folder and environment, after `paths_of_hooks`. Raises CannotStart or Shortage."""
        variables = self.variables(launch)
        self.paths.enter(folder := folder_of(launch.start))
        return to_os(folder), variables | self.paths.replace_unusable(_temporaries(launch))

    def variables(self, launch: Launch) -> Variables:
        """The job's environment, with no look at any path. Raises CannotStart."""
        try:
            own = self._own.of_attempt(launch.start)[2]
            variables = inherited(launch.environment, launch.start.options.slots) | own
        except (ValueError, LookupError) as error:
            raise _malformed(error) from None
        check_size(variables)
        return variables

    def clear_gpus(self, launch: Launch) -> bool:
        """Returns whether no idle process holds the job's GPUs any more, but one that is to run it."""
        function, gpus = launch.start.spec.function, launch.start.gpus
        return not gpus or self.pool.clear(gpus, but=function and _kind(launch, function))

    def _try_to_plan(self, launch: Launch) -> _Plan | None:
        if launch.start.spec.function is not None:
            return None
        try:
            launch.plan = plan = self._plan(launch)
        except (ValueError, LookupError):  # It is raised again at the launch.
            return None
        return plan

    def _plan(self, launch: Launch, replaced: Variables | None = None) -> _Plan:
        template, fields, own = self._own.of_attempt(start := launch.start)
        env = inherited_entries(launch.environment, start.options.slots)
        own = own | replaced if replaced else own
        env = env | {name: b"%b=%b" % (name, value) for name, value in own.items()}
        argv = [to_os(word) for word in template.command(fields, shell_of(launch.environment))]
        path = env.get(b"PATH", b"PATH=/usr/local/bin:/usr/bin:/bin")
        return _Plan(
            argv[0], path, Strings(argv), Strings(env.values()), template.fill_paths(fields),
            template.folder(fields), _temporaries(launch),
            limits_of(inherited(launch.environment, start.options.slots)),
        )  # fmt: skip

    def _run(self, owner: Actor, launch: Launch) -> tuple[BasePort, Tree]:
        start, plan = launch.start, launch.plan or self._plan(launch)
        if plan.temporaries and (replaced := self.paths.replace_unusable(plan.temporaries)):
            plan = self._plan(launch, replaced)
        tree = self._trees.add(attempt := (start.job, start.attempt))
        tree.gpus, tree.shared_before = start.gpus, shared_memory.listing()
        if start.options.memory is not None:
            tree.limit = MemoryLimit(start.options.memory, attempt)
        try:
            self._marks.put_on(attempt)
            self.paths.enter(plan.folder)
            program = self.paths.find(plan.program, plan.path)
            if launch.is_delayed:  # Otherwise this very program has just run here.
                self.paths.find_interpreter(program, plan.path)
            if not plan.outputs:
                port = self._spawn(owner, program, plan, None)
            else:
                with contextlib.ExitStack() as cleanup:
                    port = self._spawn(owner, program, plan, self.paths.open(start, plan.outputs, cleanup))
        finally:
            self._marks.take_off()
        tree.leader = port.os_pid
        return port, tree

    def _call(
        self,
        owner: Actor,
        launch: Launch,
        function: Function,
        manifest: str | None,
        declined: Interpreter | None,
    ) -> tuple[BasePort, Tree]:
        start, spec, options = launch.start, launch.start.spec, launch.start.options
        folder = folder_of(start)

        def prepare() -> Needs:
            self.paths.enter(folder)
            env = inherited(launch.environment, options.slots) | self.paths.replace_unusable(
                _temporaries(launch)
            )
            limits_of(env)  # It raises here what would otherwise crash the template.
            program = program_of(launch.environment)
            return Needs(
                Recipe.of(env | self._own.of_submission(start, spec.env), program),
                grant(start) | {b"PWD": to_os(folder)},  # After the fork, so that one template serves all.
                to_os(folder),
                program,
                start.attempt == 1 and not options.once,  # So that no job is stopped twice for a wrong guess.
                function.code,
                spec.name,
                is_replaced=function.reuse > 0,
            )

        arguments = (start.values or function.values)[0].encode("latin-1")
        paths = self._clear_paths(start, folder) if spec.output or spec.error else {}
        try:
            interpreter = self.pool.lend(owner, _kind(launch, function), start.gpus, prepare, declined)
        except OSError as error:
            raise self.paths.blame(error, "cannot start Python") from None
        interpreter.tree.shared_before = shared_memory.listing()
        if options.memory is not None:
            attempt = start.job, start.attempt
            interpreter.tree.limit = MemoryLimit(options.memory, attempt, inherited=interpreter.calls > 0)
        checkpoint = self.checkpoints.of((start.job, start.attempt))
        order = wire.Order(
            ids.show(start.job).encode(), b"%d" % start.attempt, checkpoint, function.code, arguments,
            manifest, paths, options.memory, is_last=interpreter.calls + 1 == function.reuse,
            arrived=launch.arrived,
        )  # fmt: skip
        interpreter.call(owner, order)
        return interpreter, interpreter.tree

    def _outputs(self, start: Start) -> dict[int, str]:
        template, fields, _ = self._own.of_attempt(start)
        return template.fill_paths(fields)

    def _clear_paths(self, start: Start, folder: str) -> dict[int, bytes]:
        """Creates or empties a call's output files, which its process then opens by name."""
        paths = self._outputs(start)
        with contextlib.ExitStack() as cleanup:
            self.paths.enter(folder)
            self.paths.open(start, paths, cleanup)
        return {stream: to_os(os.path.join(folder, path)) for stream, path in paths.items()}

    def tidy(self, live: Iterable[Attempt]) -> None:
        os.chdir("/")  # Or the last job's filesystem could not be unmounted.
        self.checkpoints.tidy(live)
        self.places.tidy()

    def _spawn(
        self,
        owner: Actor,
        program: bytes,
        plan: _Plan,
        redirect: dict[int, int] | None,
    ) -> Port:
        try:
            with self._trees.oom_score:
                return Port(
                    owner, program, plan.argv, plan.env, self._gate.stdin, redirect, False, plan.limits
                )
        except OSError as error:
            raise self.paths.why_not_run(error, program) from None


def folder_of(start: Start) -> str:
    return placeholders.folder_of(start.spec, start.job, start.values)


def _temporaries(launch: Launch) -> Temporaries:
    return temporary_folders(launch.environment, launch.start.spec.env)


def _malformed(error: Exception) -> CannotStart:
    return CannotStart(f"the job is malformed: {error}", hopeless=True)


def _kind(launch: Launch, function: Function) -> Hashable:
    """Calls of one kind can share a process."""
    spec, options = launch.start.spec, launch.start.options
    share = options.slots, options.memory, options.gpus, launch.start.gpus
    return launch.environment, spec.env, folder_of(launch.start), share, function.reuse
