"""Spares are the globals that a call's code does not name but may look up, as `pickle.load` and `eval` do.

Each is pickled apart, so that the call loads only those that it asks for, and one that is large or cannot
be pickled is left out alone. The pickles of definitions are kept for as long as none of those changes.
"""

from __future__ import annotations

import enum
import io
import operator
import pickle
import re
import sys
import threading
from collections.abc import Collection, Iterable
from itertools import chain
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from actorsched.nodes.protocol.pickles import identities, origins, rebuilding, usage
from actorsched.nodes.protocol.pickles.pickler import Namespace, Pickler
from actorsched.nodes.protocol.pickles.reducers import Reduced
from actorsched.nodes.protocol.pickles.scope import Scope, Spare
from actorsched.nodes.protocol.pickles.usage import Lookup

LARGEST = 64 << 10  # Of one spare.
MOST_DATA = 1 << 20  # Of all that are not definitions, which are pickled again for each call.
_MOST_OBJECTS = 5000
_TOO_LARGE = "it is large, and the function does not name it"
_DEFINITIONS = FunctionType, type, ModuleType, BuiltinFunctionType
_IMMUTABLE = type(None), int, float, complex, str, bytes, range, frozenset, enum.Enum
_PLAIN_MODULES = frozenset({"builtins", "datetime", "numpy", "pandas"})
_NOT_THE_USERS = re.compile(
    r"__\w*__|_{1,3}|_i{1,3}|_i?\d+|_[iod]h|In|Out|exit|quit|get_ipython"
)  # IPython's.


class _TooLarge(Exception):
    pass


class _SmallFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > LARGEST:
            raise _TooLarge
        return super().write(data)


class _SparePickler(Pickler):
    """It only names the other globals of the namespace, since they are spares too."""

    def __init__(self, namespace: Namespace, root: object) -> None:
        super().__init__(_SmallFile())
        self._namespace, self._root, self._objects = namespace, root, 0
        self.needs: dict[str, None] = {}

    def globals(self, namespace: Namespace, names: Iterable[str], optional: bool = False) -> Namespace:
        if namespace is not self._namespace:
            return super().globals(namespace, names, optional)
        self.needs |= dict.fromkeys(names)
        return {}

    def refer(self, definition: object, token: str) -> Reduced | None:
        name = getattr(definition, "__qualname__", "")
        if definition is self._root or self._namespace.get(name) is not definition:
            return None
        self.needs[name] = None
        return rebuilding.spare, (self.module_of(self._namespace), name, token)

    def reduce_object(self, value: Any) -> Any:
        self._objects += 1
        # An array or a table may copy all its data before any of it is written.
        size = getattr(value, "nbytes", 0) if hasattr(type(value), "nbytes") else 0
        size = getattr(value, "size", 0) if type(value).__name__ == "DataFrame" else size
        if self._objects > _MOST_OBJECTS or (type(size) is int and size > LARGEST):
            raise _TooLarge
        if type(value).__module__.startswith("actorsched.client"):
            raise pickle.PicklingError(f"a {type(value).__name__} is sent only if the function names it")
        if type(value).__name__ == "memmap" or isinstance(value, io.IOBase):
            raise pickle.PicklingError("a file is sent only if the function names it")
        reduced = super().reduce_object(value)
        self.plain.clear()  # Each object is counted and measured.
        return reduced


def _pickled(namespace: Namespace, value: object) -> Spare | str:
    """Or why it is left out."""
    if type(value) in (bool, int, float, type(None)):
        return pickle.dumps(value, 5), ()
    if type(value) in (str, bytes, list, tuple, dict, set) and len(value) > LARGEST:  # type: ignore[arg-type]
        return _TOO_LARGE
    pickler = _SparePickler(namespace, value)
    try:
        pickler.dump_global(value)
    except _TooLarge:
        return _TOO_LARGE
    except Exception as error:
        return f"it cannot be pickled: {error}"
    return pickler.file.getvalue(), tuple(pickler.needs)


def is_too_large(namespace: Namespace, name: str) -> bool:
    value = namespace[name]
    return not issubclass(type(value), _DEFINITIONS) and _pickled(namespace, value) is _TOO_LARGE


class _Definitions:
    """The pickled functions, classes and modules of a namespace."""

    def __init__(self, namespace: Namespace, definitions: Namespace, before: _Definitions | None) -> None:
        self.namespace, self._definitions = namespace, definitions
        self._entries: dict[str, _Entry] = {}
        self.changeable: list[str] = []  # These hold objects whose changes would go unseen.
        for name, value in definitions.items():
            entry = before._entries.get(name) if before is not None else None
            if entry is None or entry.value is not value or not _are_same(entry.contents, entry.watched):
                watched: list[Collection[Any]] = []
                if not _watch(value, watched, is_root=True):
                    self.changeable.append(name)
                    continue
                entry = _Entry(value, _pickled(namespace, value), watched, list(chain(*watched)))
            self._entries[name] = entry
        self._watched = [watched for entry in self._entries.values() for watched in entry.watched]
        self._contents = [part for entry in self._entries.values() for part in entry.contents]
        spares = {name: it.spare for name, it in self._entries.items() if not isinstance(it.spare, str)}
        self.unsent = {name: it.spare for name, it in self._entries.items() if isinstance(it.spare, str)}
        self.needs = list(dict.fromkeys(name for _, needs in spares.values() for name in needs))
        self.needs = [name for name in self.needs if name not in self._entries]
        self.bundle = pickle.dumps(spares, 5)
        self.stored: Any = None  # The caller's handle for `bundle`.

    def are(self, definitions: Namespace) -> bool:
        return (
            list(definitions) == list(self._definitions)
            and all(map(operator.is_, definitions.values(), self._definitions.values()))
            and _are_same(self._contents, self._watched)
        )


class _Entry(NamedTuple):
    value: object
    spare: Spare | str
    watched: list[Collection[Any]]  # Live views of all that can change in it.
    contents: list[object]  # What was in those.


def _are_same(contents: list[object], watched: list[Collection[Any]]) -> bool:
    return len(contents) == sum(map(len, watched)) and all(
        map(operator.is_, contents, chain.from_iterable(watched))
    )


def _watch(value: Any, watched: list[Collection[Any]], is_root: bool = False) -> bool:
    """Lists the containers in which a definition can change. False if it can change elsewhere too."""
    if isinstance(value, ModuleType):
        return origins.is_importable(value.__name__)
    if isinstance(value, (*_IMMUTABLE, BuiltinFunctionType)) or len(watched) > 500:
        return len(watched) <= 500
    parts: Iterable[object]
    if isinstance(value, FunctionType | type):
        is_global = "." not in value.__qualname__ and origins.is_at_home(value)
        if (is_global and not is_root) or origins.is_imported_by_name(value):
            return True
        watched.append(vars(value).values())
        # Those with underscores at both ends are Python's own, such as the fields of a dataclass.
        parts = [it for name, it in vars(value).items() if not name[0] == name[-1] == "_"]
        parts = [part for part in parts if type(part).__name__ != "_abc_data"]
        if isinstance(value, FunctionType):
            try:
                cells = [cell.cell_contents for cell in value.__closure__ or ()]
            except ValueError:  # An empty cell.
                return False
            if not all(map(callable, cells)):
                return False
            parts += [*cells, value.__defaults__, value.__kwdefaults__]
    elif type(value) is dict:
        watched += [value.keys(), value.values()]
        parts = value.values()
    elif type(value) in (list, set, tuple):
        watched.append(parts := value)
    else:
        return hasattr(type(value), "__get__")  # A property, a static method or the like.
    return all(_watch(part, watched) for part in parts)


class Spares(NamedTuple):
    definitions: _Definitions | None
    data: dict[str, Spare]
    unsent: dict[str, str]


_definitions: dict[str, _Definitions] = {}  # By the namespace's key.
_lock = threading.RLock()


def gather(namespace: Namespace, lookups: Lookup, given: Collection[object]) -> Spares:
    """`given` has the keys of the globals that the call has anyway."""
    key, values = identities.key_of(namespace), namespace.copy()
    definitions, names = None, []
    if lookups != Lookup.QUERY:
        definitions = _current_definitions(key, namespace, values)
        names = [*definitions.changeable, *definitions.needs]
    if lookups & (Lookup.ATTRIBUTE | Lookup.DICTIONARY | Lookup.QUERY):
        wants_all = lookups & (Lookup.ATTRIBUTE | Lookup.DICTIONARY)
        names += [
            name
            for name, value in values.items()
            if not issubclass(type(value), _DEFINITIONS)
            and (wants_all or type(value).__module__.partition(".")[0] in _PLAIN_MODULES)
            and not _NOT_THE_USERS.fullmatch(name)
        ]
    # A call that submits calls passes on what it has not loaded.
    data = Scope.active.spares_of(namespace) if Scope.active is not None else {}
    unsent, size = dict(definitions.unsent) if definitions else {}, 0
    for name in names:  # It grows meanwhile.
        if name not in values or name in data or name in unsent or (key, name) in given:
            continue
        spare = _pickled(namespace, values[name]) if size < MOST_DATA else _TOO_LARGE
        if isinstance(spare, str):
            unsent[name] = spare
        else:
            data[name], size = spare, size + len(spare[0])
            names += [name for name in spare[1] if definitions is None or name not in definitions._entries]
    return Spares(definitions, data, unsent)


def _current_definitions(key: str, namespace: Namespace, values: Namespace) -> _Definitions:
    definitions = {name: it for name, it in values.items() if issubclass(type(it), _DEFINITIONS)}
    for name in "__builtins__", "__builtin__", "_", "__", "___":
        definitions.pop(name, None)
    with _lock:
        known = _definitions.get(key)
        if known is None or not known.are(definitions):
            if len(_definitions) >= 8:
                _definitions.clear()
            known = _definitions[key] = _Definitions(namespace, definitions, known)
        return known


_unpickling_modules: dict[str, bool] = {}


def may_unpickle(value: Any) -> bool:
    """For a function, class or module that is sent by name. A library is judged by that name alone."""
    name = origins.module_name(value)
    if origins.is_installed(module := sys.modules.get(name)) or name.partition(".")[0] == "actorsched":
        return usage.may_unpickle(value.__name__)
    if name not in _unpickling_modules:
        _unpickling_modules[name] = False  # Modules may import each other.
        _unpickling_modules[name] = any(
            _mentions_unpickling(member, name) for member in list(vars(module).values())
        )
    return _unpickling_modules[name]


def _mentions_unpickling(value: object, module: str) -> bool:
    if not issubclass(type(value), FunctionType | type | ModuleType):
        value = value.__func__ if isinstance(value, classmethod | staticmethod) else None
    if isinstance(value, FunctionType) and value.__module__ == module:
        names = (name for code in usage.nested(value.__code__) for name in code.co_names)
        return any(map(usage.may_unpickle, names)) or _mentions_unpickling(
            vars(value).get("__wrapped__"), module
        )
    if isinstance(value, type) and value.__module__ == module:
        return any(
            _mentions_unpickling(member, module)
            for member in vars(value).values()
            if not isinstance(member, type)
        )
    return value is not None and isinstance(getattr(value, "__module__", ""), str) and may_unpickle(value)
