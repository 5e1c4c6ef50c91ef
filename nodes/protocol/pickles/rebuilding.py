"""What pickles call to rebuild the modules and functions that were sent by value.

A function or class is made empty and filled afterwards, since its contents may refer to it.
"""

import builtins
import linecache
import marshal
import os
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib.machinery import ModuleSpec
from types import CellType, FunctionType, ModuleType
from typing import Any

from actorsched.nodes.protocol.pickles import identities
from actorsched.nodes.protocol.pickles.scope import Scope, Spare, loading

Home = tuple[ModuleType, str] | None  # The module of which a definition is a global, and its name there.


def imported(name: str) -> ModuleType:
    __import__(name)
    return sys.modules[name]


def first(value: object, *_: object) -> object:
    return value


def module(key: str, attributes: dict[str, Any], public_name: str | None, parent: Any = None) -> ModuleType:
    """With `public_name`, a call finds it in `sys.modules`."""
    scope = loading.scope
    if scope is None or (made := scope.modules.get(key)) is None:
        made = ModuleType(attributes.get("__name__", ""))
        vars(made).update(attributes, __builtins__=builtins)
        if scope is None:
            return made
        scope.modules[key] = made
    if public_name is not None and scope.claim(("module", public_name)):
        scope.publish(public_name, made)
        if parent is not None:
            vars(parent).setdefault(public_name.rpartition(".")[2], made)
    return made


def main(key: str, attributes: dict[str, Any], run_as: str | None, has_guard: bool) -> ModuleType:
    """`run_as` is what followed `python -m`."""
    is_new = loading.scope is not None and key not in loading.scope.modules
    made = module(key, attributes, "__main__")
    if is_new:
        identities.adopt_main(made, key)
        if (file := attributes.get("__file__")) is not None:
            # A child that multiprocessing spawns runs the script again, unless the spec is named "__main__".
            # Without a guard, each would submit the script's calls anew.
            if not (has_guard and os.path.exists(file)):
                made.__spec__ = ModuleSpec("__main__", None, origin=file)
            elif run_as is not None:
                made.__spec__ = ModuleSpec(run_as, None, origin=file)
    return made


def with_globals(made: ModuleType, values: dict[str, Any]) -> None:
    _define(vars(made), values)


def unsent(name: str, why: str) -> Any:
    """Stands for a global that could not be pickled, in the values that `_define` takes."""
    if loading.scope is not None:
        loading.scope.unsent[name] = why
    return unsent


def _define(namespace: dict[str, Any], values: dict[str, Any]) -> None:
    scope = loading.scope
    for name, value in values.items():
        if value is unsent:
            continue
        if scope is None:
            namespace[name] = value
        else:
            scope.define(namespace, name, value)


def known(token: str) -> Any:
    """The class or function that has this token, if it is here already."""
    if loading.scope is not None:
        return loading.scope.definitions.get(token)
    found = Scope.active.definitions.get(token) if Scope.active is not None else None
    return identities.find(token) if found is None else found


def given(token: str, _name: str) -> Any:
    """How an argument refers to a definition that came with the function. The name is for `show`."""
    return known(token)


def tracked(token: str | None, make: Callable[..., Any], *args: Any) -> Any:
    if token is None:
        return make(*args)
    if (definition := known(token)) is None:
        definition = make(*args)
        identities.remember(definition, token, is_copy=loading.scope is None)
        if loading.scope is not None:
            loading.scope.definitions[token] = definition
    return definition


def may_fill(definition: object, token: str | None, home: Home) -> bool:
    """Gives the definition its name, and says whether this pickle gets to say what is in it."""
    if home is not None:
        _define(vars(home[0]), {home[1]: definition})
    if token is None:
        return True
    return not identities.is_own(definition) if loading.scope is None else loading.scope.claim(token)


def function(name: str, code: bytes, owner: ModuleType, cells: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(marshal.loads(code), vars(owner), name, None, cells)


def code(marshalled: bytes) -> object:
    return marshal.loads(marshalled)


def cell() -> CellType:
    return CellType()


def fill_function(made: FunctionType, state: tuple[Any, ...]) -> None:
    token, home, values, attributes, own, closure, source, _modules = state
    if (is_filled := may_fill(made, token, home)) or loading.scope is not None:
        _define(made.__globals__, values)
    if not is_filled:
        return
    for name, value in attributes.items():
        setattr(made, name, value)
    vars(made).update(own)
    for position, value in closure.items():
        (made.__closure__ or ())[position].cell_contents = value
    if source and loading.scope is not None:
        _remember_source(made.__code__.co_filename, made.__code__.co_firstlineno, source)


def _remember_source(file: str, first_line: int, source: Sequence[str]) -> None:
    """For tracebacks and `inspect.getsource`. The other lines of the cell are blank."""
    entry, end = linecache.cache.get(file, ()), first_line - 1 + len(source)
    lines = list(entry[2]) if len(entry) == 4 else []
    lines += ["\n"] * (end - len(lines))
    lines[first_line - 1 : end] = source
    linecache.cache[file] = sum(map(len, lines)), None, lines, file


def cached(_name: str, wrapped: Callable[..., Any], maxsize: int | None, typed: bool) -> object:
    return lru_cache(maxsize, typed)(wrapped)


def fill_object(made: object, state: tuple[str | None, Home, dict[str, Any]]) -> None:
    token, home, attributes = state
    if may_fill(made, token, home) and attributes:
        vars(made).update(attributes)


def spare(owner: ModuleType, name: str, token: str) -> Any:
    """How one spare refers to a definition that is another."""
    assert loading.scope is not None
    loading.scope.load_spare(vars(owner), name)
    if known(token) is None:
        loading.scope.load_spare(vars(owner), name, again=True)
    return loading.scope.definitions[token]


def offer(owner: ModuleType, unsent: dict[str, str], *bundles: dict[str, Spare]) -> ModuleType:
    assert loading.scope is not None
    loading.scope.unsent |= unsent
    for bundle in bundles:
        loading.scope.offer(owner, bundle)
    return owner


def settle(owner: ModuleType, names: list[str] | None) -> None:
    """Once the arguments are loaded. It loads the named spares, or with None all of them."""
    assert loading.scope is not None
    loading.scope.refresh(namespace := vars(owner))
    loading.scope.load_spares(namespace, list(loading.scope.spares_of(namespace)) if names is None else names)
