"""The worker's templates and idle interpreters: which one a call may use, and when they are let go."""

import json
import marshal
import signal
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial

from msgspec import Struct

from actorsched.actors import Actor, Pid, Reason, Timer
from actorsched.nodes.protocol import python_setup
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.worker.functions.interpreter import Interpreter
from actorsched.nodes.worker.functions.template import Fork, Template
from actorsched.nodes.worker.jobs.launch_errors import check_size
from actorsched.nodes.worker.jobs.variables import Variables
from actorsched.nodes.worker.processes.process_trees import Trees
from actorsched.nodes.worker.processes.sweeper import Sweep
from actorsched.nodes.worker.warden.launch_gate import Gate

IDLE_TIME = 120.0
IDLE_TIME_ON_GPU = 10.0  # It holds memory that others on the machine may be waiting for.
SPARE_TEMPLATES = 4
TIDY_EVERY = 5.0


class Tidy(Struct, frozen=True):
    """To the worker actor, which then calls `tidy`."""


class Pool:
    def __init__(
        self, worker: Actor, slots: int, gate: Gate, trees: Trees, inputs: str, locator: Locator
    ) -> None:
        self._worker, self._slots, self._gate, self._trees = worker, slots, gate, trees
        self._greeting = marshal.dumps((inputs, (locator.folder, locator.join)))
        self._templates: OrderedDict[Hashable, tuple[Pid, float]] = OrderedDict()  # Least lately used first.
        self._idle: dict[Hashable, dict[Interpreter, float]] = {}
        self._on_gpus: dict[Interpreter, Hashable] = {}  # With its kind.
        self._retired: list[Interpreter] = []
        self._overdue: list[Interpreter] = []
        self._timer: Timer | None = None

    def lend(
        self,
        owner: Actor,
        kind: Hashable,
        gpus: tuple[str, ...],
        prepare: Callable[[], tuple[Variables, Variables, bytes]],
    ) -> Interpreter:
        """An idle process of that kind, or else a new one.

        `prepare` gives the template's environment, what the process adds to it, and its folder.
        """
        idle = self._idle.get(kind)
        while idle:
            if (interpreter := idle.popitem()[0]).is_reusable:
                return interpreter
        env, variables, folder = prepare()
        template = self._template_for(env)
        self._make_room()
        interpreter = Interpreter(owner, self._trees, self._trees.add_own(gpus), partial(self._on_free, kind))
        if gpus:
            self._on_gpus[interpreter] = kind
        interpreter.link(template)
        template.deliver(Fork(interpreter, folder, variables))
        self._timer = self._timer or self._worker.send_after(TIDY_EVERY, Tidy())
        return interpreter

    def discard(self, stale: Interpreter) -> None:
        """One that was stale at its first call has it from its template, which then forks no more."""
        if stale.calls == 1:
            for key, (template, _) in list(self._templates.items()):
                if template in stale.links:  # It stays for the calls that are running, under no one's key.
                    self._templates[template] = self._templates.pop(key)
        stale.close()

    def clear(self, gpus: tuple[str, ...], but: Hashable) -> bool:
        """Ends the idle processes that hold any of these GPUs, but those that a call of that kind can use.

        Returns whether they are gone.
        """
        self._on_gpus = {it: kind for it, kind in self._on_gpus.items() if it.alive}
        holders = {
            it
            for it, kind in self._on_gpus.items()
            if not (it.is_lent or (it.is_reusable and kind == but) or {*gpus}.isdisjoint(it.tree.gpus))
        }
        if holders:
            self._retire_idle(lambda it, _: it in holders)
        return not holders

    def tidy(self) -> None:
        for interpreter in self._overdue:  # Its exit handlers have had their time.
            if interpreter.alive and interpreter.tree.gpus:  # `clear` must see it until it is really gone.
                self._worker.cast("sweeper", Sweep(interpreter.tree, signal.SIGKILL, False, time.monotonic()))
            else:
                interpreter.close()
        self._overdue, self._retired = self._retired, []
        stale, stale_on_gpu = time.monotonic() - IDLE_TIME, time.monotonic() - IDLE_TIME_ON_GPU
        self._retire_idle(lambda it, since: since < (stale_on_gpu if it.tree.gpus else stale))
        self._drop_templates(lambda used: used < stale)
        self._timer = self._worker.send_after(TIDY_EVERY, Tidy()) if self._templates else None

    def _retire_idle(self, unwanted: Callable[[Interpreter, float], bool]) -> None:
        for kind, idle in list(self._idle.items()):
            for interpreter, since in list(idle.items()):
                if not interpreter.is_reusable or unwanted(interpreter, since):
                    del idle[interpreter]
                    interpreter.retire()
                    self._retired.append(interpreter)
            if not idle:
                del self._idle[kind]

    def _on_free(self, kind: Hashable, interpreter: Interpreter) -> None:
        self._idle.setdefault(kind, {})[interpreter] = time.monotonic()

    def _make_room(self) -> None:
        """So that no more processes sit idle than there are slots."""
        since = sorted(since for idle in self._idle.values() for since in idle.values())
        if len(since) >= self._slots:
            self._retire_idle(lambda _, it: it <= since[-self._slots])

    def _template_for(self, env: Variables) -> Pid:
        imports = python_setup.Imports(*json.loads(env[python_setup.IMPORTS_VARIABLE]))
        # Without a preload it holds nothing of the user's that could be stale, so clients can share it.
        if not imports.preload:
            env[python_setup.IMPORTS_VARIABLE] = json.dumps(imports._replace(client="")).encode()
        key = frozenset(env.items())
        template, _ = self._templates.pop(key, (None, 0.0))
        if template is None or not template.alive:
            check_size(env)
            spare = iter(range(len(self._templates) - SPARE_TEMPLATES))
            self._drop_templates(lambda _: next(spare, None) is not None)
            tree = self._trees.add_own()
            tree.forks = True
            template = self._worker.spawn_link(Template(env, self._greeting, self._gate, self._trees, tree))
        self._templates[key] = template, time.monotonic()
        return template

    def _drop_templates(self, unwanted: Callable[[float], bool]) -> None:
        for key, (template, used) in list(self._templates.items()):
            if not any(isinstance(it, Interpreter) for it in template.links) and unwanted(used):
                del self._templates[key]
                self._worker.exit(template, Reason.SHUTDOWN)
