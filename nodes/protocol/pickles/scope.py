"""The modules, classes and functions that came by value with one function and its calls.

The function, each argument and each earlier result is a pickle of its own, and several may bring the same
global or class. The first to bring it defines it, but what was pickled for this call outranks what was
pickled before it. Under `reuse` each function has its own scope, and what it brought outlives the call.
"""

from __future__ import annotations

import pickle
import sys
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, ClassVar

EARLIER, CURRENT = 1, 2  # Ranks.

Spare = tuple[bytes, tuple[str, ...]]  # A global's pickle, and the other globals that its code names.


class _Loading(threading.local):
    """Without a scope, this thread is loading a result, which must change nothing that is here already."""

    scope: Scope | None = None
    rank = CURRENT


loading = _Loading()


class Scope:
    active: ClassVar[Scope | None] = None

    def __init__(self) -> None:
        self.modules: dict[str, ModuleType] = {}  # By the key of their namespace.
        self.definitions: dict[str, Any] = {}  # By token.
        self.unsent: dict[str, str] = {}  # Why each of these globals was left behind.
        self.notes: dict[str, str] = {}  # For an exception whose message has this text.
        self.memos: dict[int, dict[int, object]] | None = None  # By part, once a call has had links.
        self.copies: dict[
            tuple[str, str], object
        ] = {}  # Of objects of the user's modules; see `module_objects`.
        self._published: dict[str, ModuleType] = {}
        self._displaced: dict[str, ModuleType | None] = {}
        self._ranks: dict[Hashable, int] = {}
        self._ranks_of_function: dict[Hashable, int] = {}
        self._spares: dict[tuple[int, str], Spare] = {}  # Not loaded yet. The key is as for `_ranks`.
        self._offered: dict[tuple[int, str], Spare] = {}
        self._left_over: dict[tuple[int, str], bytes | None] = {}  # With the spare that it came from.
        self._spares_lock = threading.RLock()

    def begin_call(self) -> None:
        self._ranks, self._spares, self._offered = self._ranks_of_function.copy(), {}, {}
        if (previous := Scope.active) is not self:
            if previous is not None:
                previous._withdraw()
            Scope.active = self
            for name, module in self._published.items():
                self.publish(name, module)

    def keep_function(self) -> None:
        """What has been loaded so far is not replaced by the arguments of any call."""
        self._ranks_of_function = self._ranks.copy()

    @contextmanager
    def receiving(self, rank: int = CURRENT) -> Iterator[None]:
        before = loading.scope, loading.rank
        loading.scope, loading.rank = self, rank
        try:
            yield
        finally:
            loading.scope, loading.rank = before

    def claim(self, what: Hashable) -> bool:
        """Whether the pickle that is being loaded gets to define this."""
        if self._ranks.get(what, 0) >= loading.rank:
            return False
        self._ranks[what] = loading.rank
        return True

    def define(self, namespace: dict[str, Any], name: str, value: object) -> None:
        if self.claim(key := (id(namespace), name)):
            namespace[name], self._left_over[key] = value, None

    def publish(self, name: str, module: ModuleType) -> None:
        self._published[name] = module
        # multiprocessing sets this alias once, when it is imported.
        for each in (name, "__mp_main__") if name == "__main__" else (name,):
            self._displaced.setdefault(each, sys.modules.get(each))
            sys.modules[each] = module

    def _withdraw(self) -> None:
        for name, module in self._displaced.items():
            if module is None:
                sys.modules.pop(name, None)
            else:
                sys.modules[name] = module
        self._displaced = {}

    def offer(self, module: ModuleType, spares: dict[str, Spare]) -> None:
        """Each is loaded when the module is first asked for it."""
        module.__class__, namespace = _ModuleWithSpares, vars(module)
        self._offered |= (offered := {(id(namespace), name): it for name, it in spares.items()})
        self._spares |= offered

    def refresh(self, namespace: dict[str, Any]) -> None:
        """Replaces what earlier calls have left in this process, where this one has a newer spare."""
        stale = [
            key[1]
            for key, source in self._left_over.items()
            if key[0] == id(namespace)
            and key not in self._ranks
            and key in self._spares
            and self._spares[key][0] != source
        ]
        for name in stale:
            namespace.pop(name, None)
        self.load_spares(namespace, stale)

    def load_spares(self, namespace: dict[str, Any], names: list[str]) -> None:
        """The call may never use them, so one that cannot be loaded does not fail it."""
        for name in names:
            with suppress(Exception):
                self.load_spare(namespace, name)

    def load_spare(self, namespace: dict[str, Any], name: str, again: bool = False) -> None:
        """`again` is for a definition that is needed in the midst of its own loading."""
        key = id(namespace), name
        with self._spares_lock:
            spare = self._spares.pop(key, None)
            if again:
                spare = self._offered.get(key)
            if spare is None or (name in namespace and not again):
                return
            try:
                with self.receiving():
                    self.define(namespace, name, pickle.loads(spare[0]))
            except Exception as error:
                self.unsent[name] = f"it cannot be unpickled here: {type(error).__name__}: {error}"
                raise
            self._left_over[key] = spare[0]
            self.load_spares(namespace, list(spare[1]))

    def spares_of(self, namespace: dict[str, Any]) -> dict[str, Spare]:
        """Those that have not been loaded."""
        return {
            name: spare
            for (owner, name), spare in self._spares.copy().items()
            if owner == id(namespace) and name not in namespace
        }

    def explain(self, error: BaseException, message: str) -> None:
        """Adds a note to an exception that comes of how the call was sent."""
        notes = [note for text, note in self.notes.items() if text in message]
        if isinstance(error, NameError | KeyError | AttributeError | ImportError):
            notes += [
                f"The global {name!r} was not sent with the call, since {why}."
                for name, why in self.unsent.items()
                if repr(name) in message
            ]
        for note in notes:
            error.add_note(note)


class _ModuleWithSpares(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if Scope.active is not None:
            Scope.active.load_spare(vars(self), name)
        if name not in vars(self):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}", name=name, obj=self)
        return vars(self)[name]

    def __dir__(self) -> list[str]:
        return [*vars(self), *(Scope.active.spares_of(vars(self)) if Scope.active else ())]


@contextmanager
def pickled_earlier() -> Iterator[None]:
    """For a value whose copies of the script's globals and classes may be older than the call's."""
    rank, loading.rank = loading.rank, EARLIER
    try:
        yield
    finally:
        loading.rank = rank
