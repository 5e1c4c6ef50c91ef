"""Pickles a call. What is large becomes a blob named by its content, and a Job becomes a dependency."""

from __future__ import annotations

import hashlib
import io
import pickle
import pkgutil
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import CodeType
from typing import Any

import cloudpickle

from actorsched.client.background.submit_ledger import Blob
from actorsched.client.job import Job
from actorsched.client.results import of_dependency
from actorsched.nodes.protocol import calls
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.sizes import show_excess

INLINE = 4096  # The most that is repeated in each call.
INLINE_FUNCTION = 1024
# The generators behind `from random import random` and its like. Copied, they would draw alike in every call.
_GENERATORS = {"Random": ("random", "_inst"), "RandomState": ("numpy.random.mtrand", "_rand")}
_SCALARS = frozenset({type(None), bool, int, float})


_blobs: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()
_blobs_lock = threading.Lock()


class _Loaded:
    """Unpickles as the value that `calls.load` makes of these."""

    def __init__(self, content: calls.Content, buffers: Sequence[str]) -> None:
        self._arguments = content, tuple(buffers)

    def __reduce__(self) -> tuple[Any, ...]:
        return calls.load, self._arguments


class Stored:
    """Stands for a value in any number of calls. `client.put` makes one."""

    __slots__ = ("_kind", "_loaded", "_parcel")

    def __init__(self, kind: str, loaded: _Loaded, parcel: Parcel) -> None:
        self._kind, self._loaded, self._parcel = kind, loaded, parcel

    def __repr__(self) -> str:
        return f"<Stored {self._kind}, {self._parcel.size:,} bytes>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("what client.put returns stands for its value only in a call that is submitted")


def put(value: object) -> Stored:
    """The handle keeps the bytes, so that they can be sent again to a distributor that has dropped them."""
    if isinstance(value, Stored):
        return value
    parcel = Parcel()
    loaded = parcel.pickled(value, "the value", INLINE_FUNCTION)
    if parcel.jobs:
        raise BadInput("the value holds a Job, whose result is stored already; pass that Job to the call")
    return Stored(type(value).__name__, loaded, parcel)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    parcel: Parcel

    def reducer_override(self, value: object) -> Any:
        if (home := _GENERATORS.get(type(value).__name__)) and value is getattr(
            sys.modules.get(home[0]), home[1], None
        ):
            return pkgutil.resolve_name, (":".join(home),)
        if type(value) is CodeType:  # cloudpickle blanks the file's name, which tracebacks need.
            make, parts = self.dispatch_table[CodeType](value)
            return make, tuple(
                value.co_filename if type(it) is str and it == "<dynamic-code>" else it for it in parts
            )
        if type(value) is Stored:
            self.parcel.include(value._parcel)
            return value._loaded.__reduce__()
        if not isinstance(value, Job):
            return super().reducer_override(value)
        position = self.parcel.jobs.setdefault(value, len(self.parcel.jobs))
        if value.spec.function is not None:
            return calls.load_result, (position, value.is_array)
        return of_dependency, (position, value.is_array, value.spec.argv, value.text)


class Parcel:
    """Gathers what the pickles of one call refer to."""

    __slots__ = ("blobs", "buffers", "jobs", "size")

    def __init__(self, base: Parcel | None = None) -> None:
        self.blobs: dict[str, Blob] = dict(base.blobs) if base else {}
        self.jobs: dict[Job, int] = dict(base.jobs) if base else {}
        self.size: int = base.size if base else 0
        self.buffers = 0

    def take_blobs(self, other: Parcel) -> int:
        """Returns the size of those that are new."""
        new = (
            {name: blob for name, blob in other.blobs.items() if name not in self.blobs}
            if other.blobs
            else {}
        )
        self.blobs |= new
        return sum(len(blob.data) for blob in new.values()) if new else 0

    def include(self, other: Parcel) -> None:
        self.size += self.take_blobs(other)
        if self.size > calls.LARGEST_VALUE:
            raise _too_large(self.size)

    def function(self, function: Callable[..., Any]) -> bytes:
        if not callable(function):
            raise BadInput(f"{function!r} is not a function; for a command, use client.command([...])")
        return pickle.dumps(self._part(function, "the function", INLINE_FUNCTION), 5)

    def arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
        """Each apart, so that a large one is recognised among others that differ from call to call."""
        if kwargs or not _SCALARS.issuperset(map(type, args)):
            args = [self._part(value, f"argument {number}") for number, value in enumerate(args, 1)]
            kwargs = {name: self._part(value, f"argument {name!r}") for name, value in kwargs.items()}
        data = pickle.dumps((args, kwargs), 5)
        return data if len(data) <= 4 * INLINE else pickle.dumps(_Loaded(self._blob(data), ()), 5)

    def _part(self, value: object, what: str, inline: int = INLINE) -> object:
        if type(value) in _SCALARS or (type(value) in (str, bytes) and len(value) < 256):  # type: ignore[arg-type]
            return value
        return self.pickled(value, what, inline)

    def pickled(self, value: object, what: str, inline: int) -> _Loaded:
        buffers: list[str] = []

        def set_aside(buffer: pickle.PickleBuffer) -> bool:
            """An array, however deep inside. Returns whether it stays in the pickle."""
            # Each costs a download and a descriptor, so the more there are, the larger the next must be.
            if (view := buffer.raw()).nbytes <= inline << self.buffers // 8:
                return True
            self.buffers += 1
            buffers.append(self._blob(view))
            return False

        pickler = _Pickler(file := io.BytesIO(), 5, set_aside)
        pickler.parcel = self
        try:
            pickler.dump(value)
        except BadInput:
            raise
        except Exception as error:
            raise BadInput(f"{what}, a {type(value).__name__}, cannot be pickled: {error}") from error
        data = file.getvalue()
        return _Loaded(data if len(data) <= inline else self._blob(data), buffers)

    def _blob(self, data: bytes | memoryview) -> str:
        if len(data) > calls.LARGEST_VALUE:
            raise _too_large(len(data))
        if (name := hashlib.sha256(data).hexdigest()) not in self.blobs:
            self.size += len(data)
            if self.size > calls.LARGEST_VALUE:
                raise _too_large(self.size)
            with _blobs_lock:
                # A copy, since the caller may change its array before this is sent.
                self.blobs[name] = _blobs.get(name) or _blobs.setdefault(name, Blob(name, bytes(data)))
        return name


def _too_large(size: int) -> BadInput:
    shown, limit = show_excess(size, calls.LARGEST_VALUE)
    return BadInput(f"the call is {shown}, and the limit is {limit}; pass a file's path instead")
