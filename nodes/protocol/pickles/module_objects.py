"""Keeps an object that the script took from one of the user's modules, as by `from config import cfg`, one.

It is sent like any global, with the changes that the script has made to it. If the call has imported that
module too, the module's own object takes over the copy's contents, and then its place in the script.
"""

import sys
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from actorsched.nodes.protocol.pickles import classes, origins
from actorsched.nodes.protocol.pickles.scope import Scope, loading

_BASES = object, dict, list, set, SimpleNamespace  # All that is in one of these can be replaced in place.
_users_modules: tuple[int, list[str]] = 0, []  # With the number of all modules at the time.
_filled_by: dict[int, Scope] = {}  # By the id of a module's object.


def home_of(namespace: dict[str, Any], name: str) -> str | None:
    """The user's module that has this very global, if it is of a kind that can be filled in place."""
    value = namespace[name]
    for module in _modules():
        theirs = getattr(sys.modules.get(module), "__dict__", {})
        if theirs.get(name) is value and theirs is not namespace:
            return module if _can_be_filled(value) and origins.is_importable(module) else None
    return None


def unite(script: ModuleType, name: str, home: str) -> None:
    """Once the call is loaded. Under `reuse`, what earlier calls of the function have changed stays."""
    assert loading.scope is not None
    original = getattr(sys.modules.get(home), "__dict__", {}).get(name)
    if original is None or name not in vars(script):
        return
    copy = loading.scope.copies.setdefault((home, name), vars(script)[name])
    if type(copy) is not type(original):  # The module has been edited.
        return
    if _filled_by.get(id(original)) is not loading.scope and copy is not original:
        _filled_by[id(original)] = loading.scope
        _fill(original, copy)
    vars(script)[name] = original


def _fill(original: Any, copy: Any) -> None:
    """It goes round the class's own methods, which may refuse changes to a frozen configuration."""
    if isinstance(original, list):
        list.__setitem__(original, slice(None), copy)
    for base in dict, set:
        if isinstance(original, base):
            base.clear(original)  # type: ignore[arg-type]
            base.update(original, copy)  # type: ignore[arg-type]
    if type(original).__dictoffset__:
        object.__getattribute__(original, "__dict__").update(object.__getattribute__(copy, "__dict__"))


def _can_be_filled(value: object) -> bool:
    return not isinstance(value, type | FunctionType | ModuleType) and all(
        base in _BASES or (classes.is_written_in_python(base) and not vars(base).get("__slots__"))
        for base in type(value).__mro__
    )


def _modules() -> list[str]:
    global _users_modules
    if _users_modules[0] != len(modules := sys.modules):
        names = [name for name, module in modules.copy().items() if origins.is_the_users(name, module)]
        _users_modules = len(modules), names
    return _users_modules[1]
