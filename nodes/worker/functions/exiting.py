"""How a call's process ends as a program does, though it is a fork of a template that lives on.

Python's own exit takes every module apart, which with a large library takes longer than most calls. So the
process goes through it only if something is left that could notice.
"""

import atexit
import contextlib
import ctypes
import gc
import io
import os
import sys
import threading
import weakref
from collections.abc import Collection
from importlib.machinery import EXTENSION_SUFFIXES
from types import FunctionType, GeneratorType
from typing import Any

from actorsched.nodes.worker.functions.edits import Edits, is_the_users
from actorsched.nodes.worker.functions.open_files import is_plain
from actorsched.nodes.worker.functions.preloading.packages import SAFE

_fflush = ctypes.CDLL(None).fflush
_PLAIN_FILES = io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper
_IN_MEMORY = io.BytesIO, io.StringIO
_REMOVERS = "tempfile", "shutil"


class Inherited:
    """In a template: what its modules have left to do at exit."""

    def __init__(self) -> None:
        self.has_finalizers = False
        self._removals: list[weakref.finalize[Any, Any]] = []
        self._temporary_files: list[object] = []

    def share(self, with_users_modules: bool) -> None:
        """Every fork runs the handlers, which may write its data, but may not delete what others use."""
        for remove in os.remove, os.unlink, os.rmdir, _keep_files:
            atexit.unregister(remove)
        atexit.register(_keep_files)
        # Handlers run newest first. These two clean up what the call itself has made, so they must delete.
        for handler in _standard_handlers():
            atexit.unregister(handler)
            atexit.register(handler)
        for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
            if finalizer.atexit and (parts := finalizer.peek()):
                owner = str(getattr(parts[1], "__module__", "")).partition(".")[0]
                finalizer.atexit = owner not in SAFE and owner not in sys.stdlib_module_names
                if owner in _REMOVERS:
                    self._removals.append(finalizer)
        if with_users_modules:
            objects = gc.get_objects()
            self._temporary_files = [file for file in objects if type(file).__module__ == "tempfile"]
            ctypes.pythonapi.Py_IncRef(
                ctypes.py_object(self._temporary_files)
            )  # Not even an exit frees them.
            kinds = set(map(type, _with_finalizers(objects)))
            self.has_finalizers = any(is_the_users(_file_of(kind)) for kind in kinds)

    def remove_temporary_files(self) -> None:
        """When the template ends."""
        for remove in self._removals:
            remove()
        for file in self._temporary_files:
            getattr(file, "close", lambda: None)()


def run_handlers() -> None:
    """The first steps of a program's end: it waits for its threads, and runs its `atexit` handlers."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    flush_streams()


def flush_streams() -> None:
    for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
        try:
            stream.flush()  # type: ignore[union-attr]
        except (OSError, ValueError, AttributeError):  # The function has closed or replaced it.
            continue
    _fflush(None)


def run_finalizers(edits: Edits) -> bool:
    """Runs each `__del__` that is due, if all are those of safe packages. Returns whether none is left."""
    objects = gc.get_objects()  # Only those made since the fork, as the template's are frozen.
    due = _with_finalizers(objects)
    if (
        not all(map(_is_of_a_safe_package, due))
        or any(path.endswith(tuple(EXTENSION_SUFFIXES)) for path, _ in edits.of_the_user())
        or any(type(value) is ctypes.CDLL and _is_users_library(value._name) for value in objects)
    ):
        return False  # The user's own native code may have an exit handler.
    for value in due:
        with contextlib.suppress(Exception):  # As Python does.
            value.__del__()
    return True


def _is_of_a_safe_package(it: Any) -> bool:
    finalizer = type(it).__del__
    return type(finalizer) is FunctionType and finalizer.__module__.partition(".")[0] in SAFE


def _with_finalizers(objects: Collection[Any]) -> list[Any]:
    kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__")}.difference(_IN_MEMORY)
    return [value for value in objects if type(value) in kinds and not _is_finished(value)] if kinds else []


def _is_finished(it: Any) -> bool:
    if type(it) is GeneratorType:
        return not it.gi_suspended
    if type(it) not in _PLAIN_FILES or not is_plain(it):
        return False
    try:
        return not (it.fileno() in (1, 2) and it.writable())  # Files on other descriptors have been flushed.
    except (OSError, ValueError):
        return True


def _is_users_library(name: object) -> bool:
    path = os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else ""
    return (
        "/" in path and is_the_users(path) and not path.startswith(("/usr/lib", "/lib", sys.prefix + "/lib"))
    )


def _file_of(kind: type) -> str:
    return getattr(sys.modules.get(kind.__module__), "__file__", None) or os.__file__


def _standard_handlers() -> list[Any]:
    handlers = [weakref.finalize._exitfunc] * weakref.finalize._registered_with_atexit  # type: ignore[attr-defined]
    if (processes := sys.modules.get("multiprocessing.util")) is not None:
        handlers.append(processes._exit_function)
    return handlers


def _keep_files() -> None:
    """Runs after the handlers that the call has added, and before those of the template's modules."""
    os.remove = os.unlink = os.rmdir = lambda *_, **__: None
