"""Saves pickling the same function for every call, when it is sure that nothing it refers to has changed."""

import dis
import operator
import sys
from collections.abc import Callable
from functools import lru_cache
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from actorsched.client.functions.pickling import Parcel

_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes, range, CodeType})
_MOST_PARTS = 500


class Memo:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[list[object], bytes, Parcel]] = {}

    def pickled(self, function: Callable[..., Any]) -> tuple[bytes, Parcel]:
        parts: list[object] = []
        is_stable = _gather(function, parts)
        if is_stable and (seen := self._seen.get(id(function))):
            before, code, parcel = seen
            if len(before) == len(parts) and all(map(operator.is_, before, parts)):
                return code, parcel
        parcel = Parcel()
        code = parcel.function(function)
        if is_stable:
            if len(self._seen) >= 16:
                self._seen.clear()
            self._seen[id(function)] = parts, code, parcel
        return code, parcel


def _gather(value: object, parts: list[object]) -> bool:
    """Lists all that the value's pickle is made of. False if any of it could change in place."""
    kind = type(value)
    is_new = kind is not FunctionType or id(value) not in map(id, parts)
    parts.append(value)
    if len(parts) > _MOST_PARTS:
        return False
    if kind in _IMMUTABLE or not is_new:
        return True
    if isinstance(value, tuple) and kind is tuple:
        return all(_gather(item, parts) for item in value)
    if _is_imported_by_name(value):
        return True
    if not isinstance(value, FunctionType) or value.__dict__ or value.__kwdefaults__:
        return False
    parts.append(code := value.__code__)
    try:
        inside = [value.__defaults__, *[cell.cell_contents for cell in value.__closure__ or ()]]
    except ValueError:  # An empty cell.
        return False
    inside += [value.__globals__.get(name) for name in _global_names(code)]
    return all(_gather(item, parts) for item in inside)


def _is_imported_by_name(value: object) -> bool:
    if getattr(value, "__module__", "") == "__main__" or cloudpickle.list_registry_pickle_by_value():
        return False
    if type(value) is ModuleType:
        return value.__name__ != "__main__" and sys.modules.get(value.__name__) is value
    if not isinstance(value, FunctionType | BuiltinFunctionType | type) or value.__module__ is None:
        return False
    return getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value


@lru_cache(maxsize=256)
def _global_names(code: CodeType) -> tuple[str, ...]:
    own = [
        it.argval for it in dis.get_instructions(code) if "GLOBAL" in it.opname or it.opname == "LOAD_NAME"
    ]
    nested = [name for it in code.co_consts if isinstance(it, CodeType) for name in _global_names(it)]
    return tuple(dict.fromkeys(own + nested))
