"""The worker's memory of what each function has imported, from which it guesses the next call's template."""

import time
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from actorsched.nodes.worker.functions.preloading import first_use
from actorsched.nodes.worker.functions.preloading.trace import NO_SETTINGS, Trace
from actorsched.nodes.worker.functions.wire import RestartCall

MOST_KEPT = 1000
MOST_RESTARTS = 50  # Of one call. Each import of a new package may take one.
VARIES_FOR = 120.0


class ImportPlan(NamedTuple):
    """For one try at loading a call."""

    recipe: Hashable
    keys: Sequence[Hashable]  # Of its function, the most exact first. With none, it is not traced.
    trace: Trace = Trace()
    may_grow: bool = True  # Whether its process may ask for more than the trace.
    is_partial: bool = False  # Whether the call may well import more.
    restarts: int = 0
    was_too_much: bool = False  # Whether an earlier try was in a template that held too much.


class _Known(NamedTuple):
    trace: Trace
    varies_until: float = 0.0  # Its calls import different things, so the trace holds only what they share.


class Guesses:
    def __init__(self) -> None:
        self._known: OrderedDict[Hashable, _Known] = OrderedDict()  # Least lately used first.
        self._excluded: dict[Hashable, set[str]] = {}  # By recipe.

    def plan(self, recipe: Hashable, keys: Sequence[Hashable]) -> ImportPlan:
        for key in keys:
            if (known := self._known.get(key)) and self._is_allowed(recipe, known.trace):
                self._known.move_to_end(key)
                return ImportPlan(recipe, keys, known.trace, may_grow=known.varies_until < time.monotonic())
        return ImportPlan(recipe, keys)

    def excluded(self, recipe: Hashable) -> tuple[str, ...]:
        return tuple(self._excluded.get(recipe, ()))

    def on_loaded(self, plan: ImportPlan, trace: Trace) -> None:
        for key in plan.keys:
            known = self._known.get(key)
            if known is None or known.varies_until < time.monotonic() or _was_edited(known.trace, trace):
                self._keep(key, _Known(trace))

    def after_restart(self, plan: ImportPlan, restart: RestartCall) -> ImportPlan:
        found = Trace(*restart.trace)
        if plan.restarts >= MOST_RESTARTS:
            return ImportPlan(plan.recipe, ())
        plan = plan._replace(restarts=plan.restarts + 1)
        if restart.lacking:
            return plan._replace(trace=found, is_partial=True)
        if not restart.was_misled:  # The second time, it may be going round in a circle.
            may_grow = plan.may_grow and not plan.was_too_much
            return plan._replace(trace=found, is_partial=False, may_grow=may_grow, was_too_much=True)
        shared = _shared(plan.trace, found)
        for key in plan.keys:
            # A guess that was only read from the modules' code says nothing about the function's other calls.
            if key in self._known and self._known[key].trace == plan.trace:
                self._keep(key, _Known(shared, time.monotonic() + VARIES_FOR))
        return plan._replace(trace=shared, may_grow=False, is_partial=False)

    def after_refusal(self, plan: ImportPlan, names: Sequence[str]) -> ImportPlan:
        """A template could not import one of these, so calls import their packages themselves."""
        is_first_use = plan.trace.has_first_use and [*names] == [first_use.MODULE]
        self._excluded.setdefault(plan.recipe, set()).update(names if is_first_use else _packages(names))
        keys = plan.keys if plan.restarts < MOST_RESTARTS else ()
        return ImportPlan(plan.recipe, keys, restarts=plan.restarts + 1)

    def _is_allowed(self, recipe: Hashable, trace: Trace) -> bool:
        excluded = self._excluded.get(recipe)
        return not excluded or excluded.isdisjoint([*trace.names, *_packages(trace.names)])

    def _keep(self, key: Hashable, known: _Known) -> None:
        self._known[key] = known
        if len(self._known) > MOST_KEPT:
            self._known.popitem(last=False)


def _packages(names: Iterable[str]) -> set[str]:
    return {name.partition(".")[0] for name in names}


def _shared(guessed: Trace, found: Trace) -> Trace:
    certain = found.names[:-1] if found.has_first_use else found.names
    names = tuple(name for name in certain if name in guessed.names and guessed.settings == found.settings)
    sources = tuple((dict(guessed.sources) | dict(found.sources)).items())
    return Trace(names, found.settings if names else NO_SETTINGS, found.first_module, sources)


def _was_edited(before: Trace, now: Trace) -> bool:
    stamps = dict(before.sources)
    return any(stamps.get(path, stamp) != stamp for path, stamp in now.sources)
