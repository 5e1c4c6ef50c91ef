"""The worker's Python processes: which one a call may use, and when the idle ones are let go."""

import asyncio
import signal
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec import Struct

from actorsched.actors import Actor, Timer
from actorsched.nodes.worker.functions import wire
from actorsched.nodes.worker.functions.interpreter import Interpreter
from actorsched.nodes.worker.functions.preloading.guesses import Guesses, ImportPlan
from actorsched.nodes.worker.functions.preloading.trace import Trace
from actorsched.nodes.worker.functions.template import Fork
from actorsched.nodes.worker.functions.templates import Entry, Recipe, Templates
from actorsched.nodes.worker.jobs.variables import Variables
from actorsched.nodes.worker.processes.process_trees import ProcessTrees
from actorsched.nodes.worker.processes.sweeper import Sweep

IDLE_TIME = 120.0
IDLE_TIME_ON_GPU = 10.0  # It holds memory that others on the machine may be waiting for.
TIDY_EVERY = 5.0
FINISHING_TIME = 3.0  # Idle processes get so long when the worker stops. Its supervisor allows 5 s in all.


class Tidy(Struct, frozen=True):
    """The worker actor calls `tidy` when it gets this."""


class NewProcess(NamedTuple):
    """What a call wants of the process that is forked for it."""

    recipe: Recipe
    variables: Variables  # The process adds these to its template's.
    folder: bytes
    program: bytes
    may_run_again: bool
    code: bytes
    name: str
    is_replaced: bool  # A process that serves any number of calls imports only once anyway.


class Pool:
    def __init__(self, worker: Actor, slots: int, trees: ProcessTrees, templates: Templates) -> None:
        self._worker, self._slots, self._trees, self.templates = worker, slots, trees, templates
        self._guesses = Guesses()
        self._origins: WeakKeyDictionary[Interpreter, tuple[Entry, ImportPlan]] = WeakKeyDictionary()
        self._idle: dict[Hashable, dict[Interpreter, float]] = {}
        self._on_gpus: dict[Interpreter, Hashable] = {}  # Each has its kind.
        self._retired: list[Interpreter] = []
        self._overdue: list[Interpreter] = []
        self._timer: Timer | None = None

    def take_idle(self, kind: Hashable) -> Interpreter | None:
        idle = self._idle.get(kind)
        while idle:
            if (interpreter := idle.popitem()[0]).is_reusable:
                return interpreter
        return None

    def fork(
        self, owner: Actor, kind: Hashable, gpus: tuple[str, ...], needs: NewProcess, plan: ImportPlan | None
    ) -> Interpreter:
        """`plan` comes from `take_back`, if another process has declined the call. Raises OSError."""
        if plan is None:
            plan = self._guesses.plan(needs.recipe.key, _keys(needs, gpus))
        template = self.templates.choose(needs.recipe, plan.trace, needs.folder, plan.is_partial)
        guess = None
        if plan.keys:
            excluded = self._guesses.excluded(plan.recipe)
            guess = wire.Guess(
                tuple(plan.trace), excluded, plan.may_grow, needs.may_run_again, not template.has_served
            )
        else:
            template.has_served = True
        self._make_room()
        interpreter = Interpreter(
            owner,
            self._trees,
            self._trees.add_own(gpus),
            needs.program,
            guess,
            partial(self._on_loaded, template, plan),
            partial(self._on_free, kind),
        )
        self._origins[interpreter] = template, plan
        if gpus:
            self._on_gpus[interpreter] = kind
        interpreter.link(template.pid)
        template.pid.send(Fork(interpreter, needs.folder, needs.variables))
        self._timer = self._timer or self._worker.send_after(TIDY_EVERY, Tidy())
        return interpreter

    def clear(self, gpus: tuple[str, ...], but: Hashable) -> bool:
        """Ends the idle processes that hold any of these GPUs, but those that a call of that kind can use.

        Returns whether they are gone.
        """
        self._on_gpus = {process: kind for process, kind in self._on_gpus.items() if process.alive}
        holders = {
            process
            for process, kind in self._on_gpus.items()
            if not (process.is_lent or (process.is_reusable and kind == but))
            and not {*gpus}.isdisjoint(process.tree.gpus)
        }
        if holders:
            self._retire_idle(lambda process, _: process in holders)
        return not holders

    def tidy(self) -> None:
        for interpreter in self._overdue:  # Its exit handlers have had their time.
            if interpreter.alive and interpreter.tree.gpus:  # `clear` must see it until it is really gone.
                self._worker.cast("sweeper", Sweep(interpreter.tree, signal.SIGKILL, False, time.monotonic()))
            else:
                interpreter.close()
        self._overdue, self._retired = self._retired, []
        stale, stale_on_gpu = time.monotonic() - IDLE_TIME, time.monotonic() - IDLE_TIME_ON_GPU
        self._retire_idle(lambda process, since: since < (stale_on_gpu if process.tree.gpus else stale))
        self.templates.drop(lambda template: template.used_at < stale)
        if not self.templates:
            self._guesses = Guesses()
        self._timer = self._worker.send_after(TIDY_EVERY, Tidy()) if self.templates else None

    async def finish(self) -> None:
        """When the worker stops, idle processes end as programs do, and then their templates do."""
        self._retire_idle(lambda *_: True)
        deadline = time.monotonic() + FINISHING_TIME
        while any(old.alive for old in self._retired + self._overdue) and time.monotonic() < deadline:
            await asyncio.sleep(0.002)
        await self.templates.stop_all()

    def take_back(self, declined: Interpreter) -> ImportPlan | None:
        """Returns the plan for the call's next process, if there is more to go by than at first."""
        template, plan = self._origins[declined]
        declined.close()
        if declined.refused:
            template.key = None
            return self._guesses.after_refusal(plan, declined.refused)
        if (restart := declined.restart) is not None:
            template.lacking.update({*restart.lacking}.difference(template.names))  # It may have them by now.
            return self._guesses.after_restart(plan, restart)
        if declined.calls == 1:  # It was stale at its first call, so it has that from its template.
            template.key = None
        return None

    def _on_loaded(self, template: Entry, plan: ImportPlan, trace: Trace) -> None:
        template.has_served = True
        self._guesses.on_loaded(plan, trace)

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
        """No more processes may sit idle than there are slots."""
        since = sorted(since for idle in self._idle.values() for since in idle.values())
        if len(since) >= self._slots:
            self._retire_idle(lambda _, idle_since: idle_since <= since[-self._slots])


def _keys(needs: NewProcess, gpus: tuple[str, ...]) -> list[Hashable]:
    """A call's imports are guessed by these. Its pickle differs whenever a value in its closure does."""
    if not (needs.is_replaced and needs.recipe.preloads_unasked):
        return []
    alike, place = (needs.recipe.key, gpus, needs.may_run_again), (needs.folder, needs.program)
    return [(alike, place, code := hash(needs.code)), (alike, place, needs.name), (alike, code)]
