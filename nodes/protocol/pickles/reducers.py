"""Pickles the objects of the standard library that ordinary scripts hold and `pickle` refuses."""

import contextlib
import contextvars
import dataclasses
import gc
import io
import os
import pickle
import pkgutil
import sys
import threading
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

from actorsched.nodes.protocol.pickles.scope import loading

Reduced = tuple[Any, ...]

# Copied, the generators behind `from random import random` and its like would draw alike in every call.
_GENERATORS = {"Random": ("random", "_inst"), "RandomState": ("numpy.random.mtrand", "_rand")}
# These, such as MISSING, are compared by identity.
_DATACLASS_MARKERS = {
    id(it): name for name, it in vars(dataclasses).items() if type(it).__module__ == "dataclasses"
}
_GIVE_ARGUMENTS = "__getnewargs__", "__getnewargs_ex__"
_STREAMS = "stdout", "stderr", "__stdout__", "__stderr__"
_FILES = io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO


def may_have_name(kind: type) -> bool:
    return (
        kind.__name__ in _GENERATORS
        or kind.__module__ in ("dataclasses", "os", "_io")
        or kind is type(sys.stdout)
        or kind is type(sys.stderr)
    )


def by_name(value: object) -> Reduced | None:
    """For an object of which each process has its own."""
    kind = type(value)
    if (home := _GENERATORS.get(kind.__name__)) and value is getattr(sys.modules.get(home[0]), home[1], None):
        return pkgutil.resolve_name, (":".join(home),)
    if marker := _DATACLASS_MARKERS.get(id(value)):
        return getattr, (dataclasses, marker)
    if value is sys.stdout or value is sys.stderr or isinstance(value, io.IOBase):
        for name in _STREAMS:
            if value is (stream := getattr(sys, name)):
                return getattr, (sys, name.strip("_"))
            if value is getattr(stream, "buffer", None):
                return getattr, (stream, "buffer")
    if value is os.environ:
        return getattr, (os, "environ")
    return None


def _weak_reference(reference: "weakref.ref[Any]") -> Reduced:
    return weak_reference, (reference(),)


def weak_reference(target: object) -> object:
    return weakref.ref(set() if target is None else target)


def _weak_dictionary(mapping: Any) -> Reduced:
    return type(mapping), (), None, None, iter(list(mapping.items()))


def _context_variable(variable: contextvars.ContextVar[Any]) -> Reduced:
    try:
        return context_variable, (variable.name, {"default": variable.get()})
    except LookupError:
        return context_variable, (variable.name, {})


def context_variable(name: str, options: dict[str, Any]) -> object:
    return contextvars.ContextVar(name, **options)


def _context_manager(manager: Any) -> Reduced:
    """One that `contextlib.contextmanager` made, and that serves as a decorator."""
    if not hasattr(manager, "func"):
        raise pickle.PicklingError("a context manager that has been entered holds a running generator")
    return type(manager), (manager.func, manager.args, manager.kwds)


def _condition(_: object) -> Reduced:
    raise pickle.PicklingError(
        "a threading.Condition, Event or Queue reaches only the threads of one process"
    )


def lock() -> object:
    return threading.Lock()


def keyword_call(make: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return make(*args, **kwargs)


def type_alias(name: str, value: object, parameters: tuple[Any, ...]) -> object:
    return vars(typing)["TypeAliasType"](name, value, type_params=parameters)


ANYWHERE: dict[type, Callable[[Any], Reduced]] = {
    contextlib._GeneratorContextManager: _context_manager,
    contextlib._AsyncGeneratorContextManager: _context_manager,
    types.MappingProxyType: lambda it: (types.MappingProxyType, tuple(gc.get_referents(it))),  # Still a view.
    weakref.WeakKeyDictionary: _weak_dictionary,
    weakref.WeakValueDictionary: _weak_dictionary,
    typing.ParamSpecArgs: lambda it: (getattr, (it.__origin__, "args")),
    typing.ParamSpecKwargs: lambda it: (getattr, (it.__origin__, "kwargs")),
    typing.ForwardRef: lambda it: (
        keyword_call,
        (typing.ForwardRef, (it.__forward_arg__,), {"module": it.__forward_module__}),
    ),
}

# What belongs to the script's code guards the threads of one process, so the call gets new ones. As an
# argument, a lock would be meant to be shared with the caller, which it cannot be.
IN_DEFINITIONS: dict[type, Callable[[Any], Reduced]] = {
    type(threading.Lock()): lambda _: (lock, ()),
    type(threading.RLock()): lambda _: (threading.RLock, ()),
    threading.Semaphore: lambda it: (threading.Semaphore, (it._value,)),
    threading.BoundedSemaphore: lambda it: (threading.BoundedSemaphore, (it._initial_value,)),
    threading.Condition: _condition,
    threading.local: lambda it: (threading.local, (), vars(it).copy()),
    contextvars.ContextVar: _context_variable,
    weakref.ref: _weak_reference,
}


def of_argparse(value: Any) -> Reduced | None:
    """argparse compares its `SUPPRESS`, a string, by identity, so a copied parser would parse differently."""
    argparse = sys.modules.get("argparse")
    if argparse is None or not isinstance(value, argparse.Action | argparse._ActionsContainer):
        return None
    suppressed = [name for name, attribute in vars(value).items() if attribute is argparse.SUPPRESS]
    return object.__new__, (type(value),), (vars(value), suppressed), None, None, set_argparse_state


def set_argparse_state(value: object, state: tuple[dict[str, Any], list[str]]) -> None:
    vars(value).update(state[0], **dict.fromkeys(state[1], sys.modules["argparse"].SUPPRESS))


def needs_arguments(kind: Any) -> bool:
    """Whether `pickle` would fail to make an empty instance, as it does with JAX's `custom_vjp`."""
    new = kind.__new__
    if not isinstance(new, types.FunctionType) or kind.__reduce_ex__ is not object.__reduce_ex__:
        return False
    if kind.__reduce__ is not object.__reduce__ or any(hasattr(kind, name) for name in _GIVE_ARGUMENTS):
        return False
    return new.__code__.co_argcount - len(new.__defaults__ or ()) > 1


def with_state_setter(reduced: Any) -> Any:
    """An unpickler asks the empty object for `__setstate__`, which its `__getattr__` cannot answer yet."""
    if isinstance(reduced, str) or not 3 <= len(reduced) <= 5 or reduced[2] is None:
        return reduced
    return *(*reduced, None, None)[:5], set_state


def set_state(value: object, state: Any) -> None:
    attributes, slots = state if isinstance(state, tuple) else (state, None)
    if attributes:
        object.__getattribute__(value, "__dict__").update(attributes)
    for name, it in (slots or {}).items():
        object.__setattr__(value, name, it)


def of_descriptor(value: Any) -> Reduced | None:
    """For subclasses of `property`, `classmethod` and `staticmethod`."""
    if issubclass(kind := type(value), property):
        functions = value.fget, value.fset, value.fdel
        return descriptor, (kind, property, functions), getattr(value, "__dict__", None)
    for base in classmethod, staticmethod:
        if issubclass(kind, base):
            return descriptor, (kind, base, (value.__func__,)), vars(value)
    return None


def descriptor(kind: type, base: Any, functions: tuple[Any, ...]) -> object:
    base.__init__(made := base.__new__(kind), *functions)
    return made


def of_file(file: Any) -> Reduced | None:
    """For a call. None leaves it to cloudpickle, which sends the text of a file that is open for reading."""
    if type(file) not in _FILES or file.closed or not isinstance(mode := getattr(file, "mode", None), str):
        return None
    if mode in ("r", "rt"):
        return None
    path = os.readlink(f"/proc/self/fd/{file.fileno()}")
    if path == os.devnull or (mode in ("a", "at", "ab", "rb") and os.path.isfile(path)):
        file.flush()
        text = {"encoding": file.encoding, "errors": file.errors} if "b" not in mode else {}
        return reopen, (path, mode, text, file.tell() if mode == "rb" else None)
    raise pickle.PicklingError(
        f"{path} is open in mode {mode!r}, and only a file that is read or appended to can be shared"
    )


def reopen(path: str, mode: str, text: dict[str, Any], position: int | None) -> object:
    os.stat(path)  # On a worker that lacks the file, a new one would hide what the call writes.
    # Whole lines are written at once, so that those of several calls do not mix.
    file = open(path, mode, buffering=1 if text else 0 if "a" in mode else -1, **text)  # noqa: SIM115
    if position is not None:
        file.seek(position)
    return file


def of_proxy(proxy: Any) -> Reduced | None:
    """The proxy of a `multiprocessing.Manager` leaves out its key, which a child process would inherit."""
    managers = sys.modules.get("multiprocessing.managers")
    if managers is None or not isinstance(proxy, managers.BaseProxy):
        return None
    rebuild, (kind, token, serializer, options) = proxy.__reduce__()
    key = bytes(proxy._authkey)
    is_inherited = key == sys.modules["multiprocessing"].current_process().authkey
    return manager_proxy, (rebuild, kind, token, serializer, options | {"authkey": key}, is_inherited)


def manager_proxy(
    rebuild: Any, kind: Any, token: Any, serializer: str, options: dict[str, Any], is_inherited: bool
) -> object:
    if is_inherited and loading.scope is not None:  # For the proxies that this one returns or is copied to.
        sys.modules["multiprocessing"].current_process().authkey = options["authkey"]
    try:
        return rebuild(kind, token, serializer, options)
    except OSError as error:
        raise ConnectionError(
            f"the multiprocessing.Manager at {token.address} has ended, or is on another machine"
        ) from error
