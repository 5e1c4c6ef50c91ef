"""Saves pickling the same function for every call, when it is sure that nothing it refers to has changed."""

import operator
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

from actorsched.client.functions.pickling import NO_NEEDS, Parcel, Stored
from actorsched.nodes.protocol import calls
from actorsched.nodes.protocol.pickles import origins
from actorsched.nodes.protocol.pickles.usage import usage_of

_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes, range, CodeType, Stored})
_MOST_PARTS = 500


class Memo:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[list[object], bytes, Parcel]] = {}

    def pickled(self, function: Callable[..., Any]) -> tuple[bytes, Parcel]:
        code, parcel = self._without_setup(function)
        if parcel.needs is NO_NEEDS:
            return code, parcel
        parcel = Parcel(parcel)
        return calls.with_setup(code, parcel.setup()), parcel

    def _without_setup(self, function: Callable[..., Any]) -> tuple[bytes, Parcel]:
        parts: list[object] = []
        is_stable = _gather(function, parts)
        key = id(function)
        if (
            type(function) is FunctionType and function.__name__ == "<lambda>"
        ):  # A loop makes a new one each time.
            key, parts[0] = id(function.__code__), function.__globals__
        if is_stable and (seen := self._seen.get(key)):
            before, code, parcel = seen
            if len(before) == len(parts) and all(map(operator.is_, before, parts)):
                return code, parcel
        parcel = Parcel()
        code = parcel.function(function)
        if is_stable:
            parcel.parts = None  # It holds nothing that an argument could change.
            if len(self._seen) >= 16:
                self._seen.clear()
            self._seen[key] = parts, code, parcel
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
    if kind is BuiltinFunctionType and type(getattr(value, "__self__", None)) is ModuleType:
        return True
    if _is_imported_by_name(value):
        return True
    if not isinstance(value, FunctionType) or value.__dict__ or value.__kwdefaults__:
        return False
    parts.append(code := value.__code__)
    try:
        inside = [value.__defaults__, *[cell.cell_contents for cell in value.__closure__ or ()]]
    except ValueError:  # An empty cell.
        return False
    usage = usage_of(code)
    inside += map(value.__globals__.get, usage.globals + usage.mentions)
    if usage.imports:
        inside += filter(None, map(sys.modules.get, usage.imports))
    return all(_gather(item, parts) for item in inside)


def _is_imported_by_name(value: object) -> bool:
    if isinstance(value, ModuleType):
        return sys.modules.get(value.__name__) is value and origins.is_importable(value.__name__)
    if getattr(value, "__module__", "") == "__main__":
        return False
    return isinstance(value, FunctionType | BuiltinFunctionType | type) and origins.is_imported_by_name(value)
