"""Turns what a function job left behind into its value or its exception."""

import contextlib
import io
import pickle
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.calls import Failure
from actorsched.nodes.protocol.errors import ActorschedError

_FILL_CLASS = b"_class_setstate"  # What cloudpickle calls to give a class its methods and attributes.


class RemoteError(ActorschedError):
    """Stands in for a function's exception that cannot be rebuilt here. `kind` is the name of its type."""

    def __init__(self, kind: str, message: str, traceback: str) -> None:
        super().__init__(kind, message, traceback)
        self.kind, self.message, self.traceback = kind, message, traceback
        self.__cause__ = RemoteTraceback(f"\n{traceback.rstrip()}")

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class RemoteTraceback(Exception):
    pass


class _Unpickler(pickle.Unpickler):
    """A script's class comes back with its instances, and cloudpickle would write that copy, which has old
    attributes and globals of its own, over the original."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return partial(_fill_unless_ours, found) if name.encode() == _FILL_CLASS else found


def _fill_unless_ours(fill: Callable[[type, object], object], cls: type, state: object) -> None:
    owner: object = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        owner = getattr(owner, name, None)
    if owner is not cls:
        fill(cls, state)


def _load(data: bytes) -> object:
    return _Unpickler(io.BytesIO(data)).load() if _FILL_CLASS in data else pickle.loads(data)


def value_of(job: int, data: bytes) -> object:
    try:
        return _load(data)
    except (Exception, SystemExit) as error:  # It may import a script, which may exit.
        problem = f"{type(error).__name__}: {error}"
        raise ActorschedError(
            f"job {ids.show(job)} succeeded, but its result cannot be unpickled here: {problem}"
        ) from error


def exception_of(data: bytes) -> Exception:
    failure = Failure(*pickle.loads(data))
    if failure.pickled is not None:
        with contextlib.suppress(Exception, SystemExit):
            error = _load(failure.pickled)
            # A future takes a false exception for none, and StopIteration would end the caller's loop.
            if isinstance(error, Exception) and error and not isinstance(error, StopIteration):
                return error
    return RemoteError(failure.kind, failure.message, failure.traceback)
