"""Pickles a value with the code that it needs. Functions of one module share their globals again when they
are loaded, even from different pickles."""

from __future__ import annotations

import builtins
import copyreg
import enum
import functools
import io
import pickle
import re
import sys
import typing
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle

from actorsched.nodes.protocol.pickles import (
    blame,
    classes,
    identities,
    libraries,
    origins,
    rebuilding,
    reducers,
)
from actorsched.nodes.protocol.pickles.reducers import Reduced
from actorsched.nodes.protocol.pickles.usage import IDENTIFIER, Usage, usage_of

Namespace = dict[str, Any]

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_MODULE_ATTRIBUTES = "__name__", "__package__", "__file__", "__path__"
_NOT_GLOBALS = frozenset({*_MODULE_ATTRIBUTES, "__builtins__", "__spec__", "__loader__", "__cached__"})
_FUNCTION_ATTRIBUTES = "__doc__", "__defaults__", "__kwdefaults__", "__annotations__", "__type_params__"
_CACHE_WRAPPER = type(functools.cache(len))
_GUARD = re.compile(rb"""__name__\s*(==|!=|in)[\s(\[{]*["']__main__|__main__["']\s*==\s*__name__""")
_CLOUDPICKLE_REDUCERS = {
    kind: it
    for kind, it in cloudpickle.Pickler.dispatch_table.items()
    if kind not in copyreg.dispatch_table  # That one changes, so it is asked each time.
}


class Step(NamedTuple):
    """One of the globals and attributes that the pickler is inside of."""

    label: str
    key: tuple[str, str] | None  # Of what could be left out.
    value: object
    is_optional: bool  # The call may well run without the globals that are reached through this.


class _Enter(NamedTuple):
    step: Step


class _Leave:
    pass


class RebuildCall(NamedTuple):
    """Unpickles as what this call returns."""

    reduced: Reduced


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """For one value. `dumps` drives it."""

    def __init__(
        self, file: Any, buffer_callback: Callable[[pickle.PickleBuffer], Any] | None = None
    ) -> None:
        super().__init__(file, 5, buffer_callback)
        self.file = file
        self.path: list[Step] = []
        self.latest: object = None
        self.left_out: dict[tuple[str, str], str] = {}  # With the reason.
        self.given: frozenset[object] = frozenset()  # Globals and tokens that the reader will have already.
        self.sent: set[object] = set()
        self.plain: set[type] = set()  # These are known to need nothing but their own `__reduce__`.
        self._caches: set[int] = set()
        self._storages: dict[object, object] = {}
        self._modules: dict[int, RebuildCall] = {}
        self._namespaces: list[Namespace] = []  # Keeps their ids from being used again.

    def dump_global(self, value: object) -> None:
        self.path.append(Step("a global", None, value, False))
        self.dump(value)

    def reducer_override(self, value: Any) -> Any:
        if (kind := type(value)) in self.plain:
            self.latest = value
            return self._reduce_plain(value)
        if kind is RebuildCall:
            return value.reduced
        if kind is _Enter:
            self.path.append(value.step)
            return rebuilding.first, (value.step.value, _Leave())
        if kind is _Leave:
            self.path.pop()
            return tuple, ()
        if kind is FunctionType:
            return self._function(value)
        if issubclass(kind, type):
            return self._class(value)
        self.latest = value
        if issubclass(kind, ModuleType):
            return self._module(value)
        return self.reduce_object(value)

    def reduce_object(self, value: Any) -> Any:
        kind = type(value)
        if kind is CellType:  # Its function fills it. Functions that share a cell will do so again.
            return rebuilding.cell, ()
        if id(value) in self._caches:
            return kind, ()
        if kind is CodeType:
            return rebuilding.code, (usage_of(value).marshalled,)
        if reduced := (reducers.may_have_name(kind) and reducers.by_name(value)) or reducers.of_proxy(value):
            return reduced
        if reducer := (
            reducers.ANYWHERE.get(kind)
            or (self.path and reducers.IN_DEFINITIONS.get(kind))
            or _CLOUDPICKLE_REDUCERS.get(kind)
            or copyreg.dispatch_table.get(kind)
        ):
            return reducer(value)
        if isinstance(kind, enum.EnumType) and not origins.is_imported_by_name(kind):
            return classes.reduce_member(value)
        if reduced := reducers.of_descriptor(value) or reducers.of_argparse(value):
            return reduced
        if reduced := libraries.of_torchscript(value) or libraries.of_storage(value, self._storages):
            return reduced
        if reducers.needs_arguments(kind) and all(map(classes.is_written_in_python, kind.__mro__[:-1])):
            return object.__new__, (kind,), *value.__reduce_ex__(5)[2:]
        if hasattr(kind, "__getattr__") and not hasattr(kind, "__setstate__"):
            return reducers.with_state_setter(self._reduce_plain(value))
        if not (reducers.may_have_name(kind) or kind in reducers.IN_DEFINITIONS):
            self.plain.add(kind)
        return self._reduce_plain(value)

    def _reduce_plain(self, value: Any) -> Any:
        reduced = value.__reduce_ex__(5)
        if isinstance(reduced, str):
            return self._named_object(value, reduced)
        if self.path and isinstance(value, tuple) and isinstance(reduced, tuple):
            # pydantic keeps the script's globals in a named tuple. As a plain dictionary, all would be sent.
            main = vars(sys.modules["__main__"])
            if any(argument is main for argument in reduced[1]):
                ours = RebuildCall((vars, (self.module_of(main),)))
                return (
                    reduced[0],
                    tuple(ours if argument is main else argument for argument in reduced[1]),
                    *reduced[2:],
                )
        return reduced

    def note_code(self, namespace: Namespace, usage: Usage) -> None:
        """Told of each function that is sent by value."""

    def note_import(self, value: object) -> None:
        """Told of each function, class and module that is sent by name."""

    def note_global(self, namespace: Namespace, name: str) -> None:
        """Told of each global that is sent."""

    def note_main(self) -> None:
        """Told when the script's module is itself a value."""

    def refer(self, definition: object, token: str) -> Reduced | None:
        """How to name a definition that need not be sent again."""
        if token in self.given:
            return rebuilding.given, (token, getattr(definition, "__name__", ""))
        self.sent.add(token)
        return None

    def may_lack_attributes(self, token: str) -> bool:
        return False

    # Modules

    def _module(self, module: ModuleType) -> Reduced:
        name, namespace = module.__name__, vars(module)
        if sys.modules.get(name) is module and origins.is_importable(name):
            self.note_import(module)
            return rebuilding.imported, (name,)
        parent, _, last = name.rpartition(".")
        is_found = (
            parent and origins.is_importable(name.partition(".")[0]) and not origins.is_registered(name)
        )
        if is_found and name not in sys.modules and _member(parent, last) is module:
            return getattr, (_resolve(parent), last)
        empty = self.module_of(namespace)
        if identities.is_main(identities.key_of(namespace)):
            self.note_main()
            return rebuilding.first, (empty,)
        values = self.globals(
            namespace, [name for name in namespace if name not in _NOT_GLOBALS], optional=True
        )
        return rebuilding.first, (empty,), values, None, None, rebuilding.with_globals

    def module_of(self, namespace: Namespace) -> object:
        """Unpickles as the module that has these globals, as yet without them."""
        if id(namespace) not in self._modules:
            self._namespaces.append(namespace)
            self._modules[id(namespace)] = RebuildCall(self._empty_module(namespace))
        return self._modules[id(namespace)]

    def _empty_module(self, namespace: Namespace) -> Reduced:
        key, name = identities.key_of(namespace), namespace.get("__name__")
        attributes = {name: namespace[name] for name in _MODULE_ATTRIBUTES if namespace.get(name) is not None}
        if "__path__" in attributes:
            attributes["__path__"] = list(attributes["__path__"])
        if identities.is_main(key):
            run_as = getattr(namespace.get("__spec__"), "name", None)
            has_guard = run_as != "__main__" and _has_guard(attributes.get("__file__"))
            return rebuilding.main, (key, attributes, run_as, has_guard)
        # A module that the worker may have too is not hidden behind the part of it that is sent.
        if not isinstance(name, str) or not _is_module(namespace) or origins.can_be_found(name):
            return rebuilding.module, (key, attributes, None)
        parent = sys.modules.get(name.rpartition(".")[0])  # Whole, as importing this one would run it.
        return rebuilding.module, (key, attributes, name, parent)

    def globals(self, namespace: Namespace, names: Iterable[str], optional: bool = False) -> Namespace:
        owner, values = identities.key_of(namespace), {}
        for name in names:
            if name in namespace and name not in _NOT_GLOBALS and (key := (owner, name)) not in self.given:
                step = Step(f"the global {name!r}", key, namespace[name], optional)
                values[name] = self._inside(step)
                self.note_global(namespace, name)
        return values

    def _inside(self, step: Step) -> object:
        if step.key in self.left_out and (step.is_optional or any(outer.is_optional for outer in self.path)):
            return RebuildCall((rebuilding.unsent, (step.key[1], self.left_out[step.key])))
        self.sent.add(step.key)
        return step.value if type(step.value) in _SCALARS else _Enter(step)

    def _home(self, definition: Any, name: str) -> object:
        """Unpickles as a `rebuilding.Home`: where `pickle` will look for it, if it finds it there now."""
        module = sys.modules.get(definition.__module__)
        namespace = vars(module) if isinstance(module, ModuleType) else getattr(definition, "__globals__", {})
        if namespace.get(name) is definition:
            return self.module_of(namespace), name
        if "." in name and not self.path and origins.is_at_home(definition):  # It is found through its class.
            return self._with_globals(namespace, [name.partition(".")[0]])
        return None

    def _with_globals(self, namespace: Namespace, names: list[str]) -> object:
        values = self.globals(namespace, names, optional=True)
        return RebuildCall((rebuilding.with_globals, (self.module_of(namespace), values))) if values else None

    # Functions

    def _function(self, function: FunctionType) -> Any:
        if origins.is_imported_by_name(function):
            self.note_import(function)
            return NotImplemented
        # Any other may be a closure, of which each pickle has its own state.
        token = identities.token_of(function) if origins.is_at_home(function) else None
        if token is not None and (reference := self.refer(function, token)):
            return reference
        usage, namespace = usage_of(function.__code__), function.__globals__
        closure = dict(_contents(function))
        values: Namespace = {}
        if _is_library(namespace):  # A decorator's wrapper works with the library's own state.
            owner: object = sys.modules[namespace["__name__"]]
            if namespace is vars(functools):  # The cache of `singledispatch` holds any class that it has met.
                self._caches.update(
                    id(cell) for cell in closure.values() if type(cell) is weakref.WeakKeyDictionary
                )
            modules = []
        else:
            self.note_code(namespace, usage)
            owner = self.module_of(namespace)
            hinted = _hinted(function.__annotations__, namespace)
            values = self.globals(namespace, (*hinted, *usage.mentions), optional=True)
            values |= self.globals(namespace, usage.globals)
            if "display" in usage.globals and "display" in vars(builtins):  # IPython has put it there.
                values.setdefault("display", namespace.get("display", vars(builtins)["display"]))
            modules = _modules_used(usage, [*map(namespace.get, usage.globals), *closure.values()])
        variables = function.__code__.co_freevars
        closure = {
            at: self._inside(Step(f"the variable {variables[at]!r}", None, it, False))
            for at, it in closure.items()
        }
        attributes = {
            name: value for name in _FUNCTION_ATTRIBUTES if (value := getattr(function, name, None))
        }
        attributes["__module__"] = function.__module__
        if function.__qualname__ != usage.code.co_qualname:
            attributes["__qualname__"] = function.__qualname__
        home = self._home(function, function.__qualname__)
        state = token, home, values, attributes, vars(function), closure, usage.source, modules
        arguments = (
            token,
            rebuilding.function,
            function.__name__,
            usage.marshalled,
            owner,
            function.__closure__,
        )
        return rebuilding.tracked, arguments, state, None, None, rebuilding.fill_function

    def _named_object(self, value: Any, name: str) -> Any:
        """For an object that asks to be pickled by name, as a function is."""
        module = getattr(value, "__module__", None)
        is_cache = type(value) is _CACHE_WRAPPER
        if origins.is_imported_by_name(value) if is_cache else not _is_sent_by_value(module):
            return name
        make: tuple[Any, ...]
        attributes = dict(getattr(value, "__dict__", {}))
        if is_cache:
            parameters = attributes.pop("cache_parameters")()
            make = rebuilding.cached, name, value.__wrapped__, parameters["maxsize"], parameters["typed"]
        elif type(value).__name__ == "TypeAliasType" and type(value).__module__ == "typing":
            return reducers.type_alias, (name, value.__value__, value.__type_params__)
        elif isinstance(value, typing.ParamSpec | typing.TypeVarTuple):
            make = type(value), name
        elif all(map(classes.is_written_in_python, type(value).__mro__[:-1])):
            make = object.__new__, type(value)
        else:
            raise pickle.PicklingError(f"{name} is pickled by name, and a worker cannot import {module}")
        token = identities.token_of(value)
        state = token, self._home(value, name), attributes
        return self.refer(value, token) or (
            (rebuilding.tracked, (token, *make), state, None, None, rebuilding.fill_object)
        )

    # Classes

    def _class(self, cls: type) -> Any:
        if not classes.is_written_in_python(cls):
            return super().reducer_override(cls)
        if origins.is_imported_by_name(cls):
            self.note_import(cls)
            return NotImplemented
        token = identities.token_of(cls)
        if reference := self.refer(cls, token):
            return reference
        key = token if self.may_lack_attributes(token) else None
        attributes = {
            name: self._inside(Step(f"{cls.__name__}.{name}", (key, name) if key else None, it, True))
            for name, it in classes.attributes_of(cls).items()
        }
        hinted: object = None
        if isinstance(module := sys.modules.get(cls.__module__), ModuleType) and not _is_library(
            vars(module)
        ):
            hinted = self._with_globals(vars(module), _hinted(vars(cls).get("__annotations__"), vars(module)))
        home = self._home(cls, cls.__qualname__)
        methods = {name: attributes[name] for name in classes.NEEDED_BY_INSTANCES if name in attributes}
        early = RebuildCall((classes.fill_early, (cls, methods))) if methods else None
        state = early, token, home, attributes, classes.registrations_of(cls), hinted
        return classes.make, classes.skeleton_of(cls, token), state, None, None, classes.fill


P = typing.TypeVar("P", bound=Pickler)


def dumps(value: object, new_pickler: Callable[[io.BytesIO], P]) -> tuple[bytes, P]:
    """A global that cannot be pickled is left out if only a class's methods name it, since the call may
    never run those. Otherwise the error says where the culprit is."""
    left_out: dict[tuple[str, str], str] = {}
    while True:
        pickler = new_pickler(file := io.BytesIO())
        pickler.left_out = left_out
        try:
            pickler.dump(value)
        except Exception as error:
            path = pickler.path
            first_optional = next((at for at, step in enumerate(path) if step.is_optional), len(path))
            keys = [step.key for step in path[first_optional:] if step.key is not None]
            if not keys or keys[-1] in left_out:
                route = [(step.label, step.value) for step in path]
                raise blame.Unpicklable(error, value, route, pickler.latest) from error
            left_out[keys[-1]] = f"it cannot be pickled: {error}"
        else:
            return file.getvalue(), pickler


def _is_sent_by_value(module: object) -> bool:
    return isinstance(module, str) and module in sys.modules and not origins.is_importable(module)


def _is_module(namespace: Namespace) -> bool:
    name = namespace.get("__name__")
    return isinstance(name, str) and getattr(sys.modules.get(name), "__dict__", None) is namespace


def _is_library(namespace: Namespace) -> bool:
    return (
        _is_module(namespace)
        and origins.is_importable(namespace["__name__"])
        and origins.is_installed(sys.modules[namespace["__name__"]])
    )


def _resolve(name: str) -> object:
    parent, _, last = name.rpartition(".")
    return sys.modules[name] if name in sys.modules else _member(parent, last) if parent else None


def _member(parent: str, name: str) -> object:
    """For a module, such as `torch.ops.aten`, that is only an attribute of another."""
    return getattr(_resolve(parent), name, None)


def _contents(function: FunctionType) -> Iterator[tuple[int, object]]:
    for position, cell in enumerate(function.__closure__ or ()):
        try:
            yield position, cell.cell_contents
        except ValueError:  # It is empty.
            continue


def _hinted(annotations: object, namespace: Namespace) -> list[str]:
    """The types that annotations name in strings, which `typing.get_type_hints` will look up."""
    if not annotations or not isinstance(annotations, dict):
        return []
    return [
        word
        for hint in annotations.values()
        for text in _strings_in(hint)
        for word in IDENTIFIER.findall(text)
        if isinstance(value := namespace.get(word), type | ModuleType)
        or type(value).__module__ in ("typing", "types", "typing_extensions")
    ]


def _strings_in(hint: object) -> Iterator[str]:
    if isinstance(hint, str):
        yield hint
    elif isinstance(hint, typing.ForwardRef):
        yield hint.__forward_arg__
    elif not isinstance(hint, type):
        for argument in hint if isinstance(hint, list) else typing.get_args(hint):
            yield from _strings_in(argument)


def _modules_used(usage: Usage, values: list[object]) -> list[ModuleType]:
    """Submodules that the code reaches as attributes, and modules that its imports would not find."""
    found = [sys.modules[name] for name in usage.imports if name != "__main__" and _is_sent_by_value(name)]
    found = [module for module in found if not origins.can_be_found(module.__name__)]
    packages = [value.__name__ for value in values if isinstance(value, ModuleType)]
    for package in packages:  # It grows meanwhile.
        for name in usage.names:
            if isinstance(module := sys.modules.get(f"{package}.{name}"), ModuleType):
                found.append(module)
                packages.append(f"{package}.{name}")
    return sorted(found, key=lambda it: it.__name__)


@functools.lru_cache(maxsize=4)
def _has_guard(script: str | None) -> bool:
    """Whether it tests `__name__ == "__main__"`."""
    try:
        with open(script or "", "rb") as file:
            return _GUARD.search(file.read()) is not None
    except OSError:
        return False
