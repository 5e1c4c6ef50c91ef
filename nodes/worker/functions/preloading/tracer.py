"""Follows a call's imports while it is loaded, to check its template and to say what a better one holds."""

import builtins
import os
import posix
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn, Protocol, Self

from actorsched.nodes.worker.functions import wire
from actorsched.nodes.worker.functions.edits import Edits, stamps_of
from actorsched.nodes.worker.functions.preloading import bytecode, first_use, packages, surroundings
from actorsched.nodes.worker.functions.preloading.bytecode import ImportStatement
from actorsched.nodes.worker.functions.preloading.held import Held
from actorsched.nodes.worker.functions.preloading.trace import NO_SETTINGS, Trace, covers

_CHEAP = 0.25  # Seconds of CPU time that are worth spending again, so that a template imports the rest.
_MOST_NAMES, _MOST_SETTINGS = 500, 16 << 10  # A template is sent them in one packet.


class WorkerChannel(Protocol):
    def loaded(self, trace: Trace) -> None: ...
    def restart(self, restart: wire.RestartCall) -> NoReturn: ...
    def run_again(self, reason: str) -> NoReturn: ...


class Tracer:
    """Traces from entering it until leaving it, or until an import would no longer go as in a template."""

    def __init__(self, held: Held, edits: Edits, guess: wire.Guess, worker: WorkerChannel) -> None:
        self._held, self._edits, self._guess, self._worker = held, edits, guess, worker
        self._expected, self._loaded = Trace(*guess.trace), Trace()
        self._safe = packages.SAFE.difference(guess.excluded) if guess.excluded else packages.SAFE
        self._usual, self._hook = builtins.__import__, self._import
        self._owner: tuple[int, int] | None = os.getpid(), threading.get_ident()
        self._names: dict[str, None] = {}
        self._settings, self._first_module = NO_SETTINGS, ""
        self._variables: dict[bytes, bytes] = {}  # As the last traced import left them.
        self._baseline: surroundings.Baseline | None = None  # Until other code than a safe package's runs.
        self._failed: tuple[str, BaseException] | None = None
        self._may_add_first_use = self._has_first_use = False
        self._guard: first_use.VariableWatch | None = None

    def __enter__(self) -> Self:
        if not self._expected.first_module:
            self._ask_for(self._expected)
        builtins.__import__ = self._hook
        return self

    def __exit__(self, *_: object) -> None:
        self._finish()
        if self._failed is not None:
            builtins.__import__ = self._hook
        elif self._has_first_use:
            self._guard = first_use.VariableWatch(self._on_variable_set)

    def import_top_of(self, function: Callable[..., Any]) -> None:
        """Does the function's first imports now, so that they too are known before it begins."""
        entry = None
        for entry in bytecode.entries_of(function):
            for module, fromlist, level in bytecode.leading_imports(entry.__code__)[0]:
                try:
                    builtins.__import__(module, entry.__globals__, None, fromlist, level)
                except BaseException as error:
                    # The module must not run twice, so the function's own import is given this.
                    self._failed = module, error
                    return
        if self._owner and self._guess.may_run_again and first_use.MODULE not in self._guess.excluded:
            code = entry and entry.__code__
            self._may_add_first_use = first_use.may_add(
                self._names, self._held.modules, code, self._variables
            )
        self._has_first_use = self._may_add_first_use and self._expected.has_first_use

    def after_call(self) -> None:
        if self._guard is not None:
            self._guard.end()
        elif self._may_add_first_use and first_use.MODULE in sys.modules:
            self._has_first_use = not first_use.has_changed_its_variables(self._variables)
            self._worker.loaded(self._trace()._replace(sources=self._loaded.sources))

    def _on_variable_set(self, name: str) -> NoReturn:
        self._worker.run_again(f"it set {name}, which {first_use.MODULE} had read when it was preloaded")

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        arguments, top_level = (name, globals, locals, fromlist, level), name.partition(".")[0]
        if self._failed is not None and self._failed[0] == name:
            error, self._failed = self._failed[1], None
            self._unhook()
            raise error
        if self._owner != (os.getpid(), threading.get_ident()):
            return self._usual(*arguments)
        if str((globals or {}).get("__name__")).partition(".")[0] in self._safe:
            return self._untraced(arguments)
        if level or (top_level in sys.modules and top_level not in self._safe):
            return self._usual(*arguments)
        statement = ImportStatement(name, fromlist or ())
        if top_level in self._safe and (top_level in sys.modules or not bytecode.is_users_module(top_level)):
            return self._traced(statement, arguments)
        if not self._first_module and top_level and bytecode.is_users_module(top_level):
            self._before_first_module(statement)
        if self._baseline is None and (self._first_module or top_level not in sys.stdlib_module_names):
            self._baseline = surroundings.Baseline(self._safe)
        module = self._usual(*arguments)
        if top_level == "random" and self._baseline is not None:
            self._baseline.on_random_imported()
        return module

    def _untraced(self, arguments: tuple[Any, ...]) -> ModuleType:
        was_hooked = self._unhook()
        try:
            return self._usual(*arguments)
        finally:
            if was_hooked and builtins.__import__ is self._usual:
                builtins.__import__ = self._hook

    def _traced(self, statement: ImportStatement, arguments: tuple[Any, ...]) -> ModuleType:
        if not (new := [name for name in statement.names if name not in self._names]):
            return self._untraced(arguments)
        if not self._names:
            self._settings = surroundings.settings(self._held.variables)
        if not self._is_as_in_a_template(will_load=not all(map(self._held.has, new))):
            self._finish()
            return self._usual(*arguments)
        if self._held.modules and self._settings != self._held.settings:
            self._restart(self._trace(new))
        if self._guess.may_grow and not self._has_run_other_code() and time.process_time() < _CHEAP:
            self._ask_for(self._trace(new))
        generators = surroundings.generator_states() if self._baseline else {}
        try:
            return self._untraced(arguments)
        finally:  # An import that fails has loaded its packages all the same.
            baseline = self._baseline
            if baseline is None or baseline.accept_import(generators, self._held.draws_after(self._names)):
                self._names |= dict.fromkeys(new)
                self._variables = dict(posix.environ)
            else:
                self._finish()

    def _is_as_in_a_template(self, will_load: bool) -> bool:
        if len(self._names) >= _MOST_NAMES or builtins.__import__ is not self._hook:
            return False
        if posix.environ != self._variables if self._names else len(repr(self._settings)) > _MOST_SETTINGS:
            return False
        return self._baseline is None or self._baseline.holds(will_load)

    def _has_run_other_code(self) -> bool:
        """The user's, or a library's that has set a variable, which may be another next time."""
        variables = {name for name, _ in self._settings[0]}
        return bool(self._first_module or variables - {b"CUDA_VISIBLE_DEVICES"})

    def _before_first_module(self, statement: ImportStatement) -> None:
        """This is the last moment at which a restart runs none of the user's code twice."""
        module, trace = statement.module, self._expected
        if trace.first_module != module or stamps_of(path for path, _ in trace.sources) != trace.sources:
            if not self._names:
                self._settings = surroundings.settings(self._held.variables)
            may_look = self._guess.may_grow and not self._has_run_other_code()
            is_unchanged = not self._names or posix.environ == self._variables
            ahead = bytecode.imports_ahead(statement) if may_look and is_unchanged else []
            safe = [name for name in ahead if name.partition(".")[0] in self._safe]
            trace = self._trace(safe[:_MOST_NAMES])._replace(first_module=module)
        if not self._fits(trace):
            self._restart(trace)
        self._ask_for(trace)
        self._first_module = module

    def _trace(self, more: Sequence[str] = ()) -> Trace:
        names = tuple(self._names | dict.fromkeys(more)) + (first_use.MODULE,) * self._has_first_use
        sources = self._edits.of_the_user() if self._first_module else ()
        return Trace(
            names, self._settings if names else NO_SETTINGS, self._first_module, sources, self._has_first_use
        )

    def _fits(self, trace: Trace) -> bool:
        held = self._held
        return not held.modules or (trace.settings == held.settings and covers(trace.names, held.modules))

    def _ask_for(self, trace: Trace) -> None:
        if lacking := tuple(name for name in trace.names if not self._held.has(name)):
            self._restart(trace, lacking)

    def _restart(self, trace: Trace, lacking: tuple[str, ...] = ()) -> NoReturn:
        was_misled = not lacking and self._has_run_other_code()
        self._worker.restart(wire.RestartCall(tuple(trace), lacking, was_misled))

    def _finish(self) -> None:
        if self._owner != (os.getpid(), threading.get_ident()):
            return
        self._owner = None
        self._unhook()
        self._loaded = trace = self._trace()
        if self._baseline is not None and self._baseline.hides(self._held.top_levels):
            nothing = trace._replace(names=(), settings=NO_SETTINGS, has_first_use=False)
            self._worker.restart(wire.RestartCall(tuple(nothing), (), was_misled=True))
        if not self._fits(trace):
            self._restart(trace)
        if trace != self._expected or self._guess.must_answer:
            self._worker.loaded(trace)

    def _unhook(self) -> bool:
        """A module may have put a hook of its own around ours, which then stays and does nothing."""
        if is_hooked := builtins.__import__ is self._hook:
            builtins.__import__ = self._usual
        return is_hooked


def without_hooks(error: BaseException) -> BaseException:
    """Takes the frames of our import hooks out of its traceback."""
    kept, frames = [], error.__traceback__
    while frames is not None:
        if frames.tb_frame.f_globals.get("__name__") not in (__name__, first_use.__name__):
            kept.append(frames)
        frames = frames.tb_next
    for frame in reversed(kept):
        frame.tb_next, frames = frames, frame
    return error.with_traceback(frames)
