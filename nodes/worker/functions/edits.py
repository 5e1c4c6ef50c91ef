"""Notices that a module has changed on disk since this process, or its template, loaded it."""

import os
import re
from collections.abc import Callable, Iterable
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from importlib.util import cache_from_source
from typing import Any

from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.python_setup import STANDARD_FOLDERS

_INSTALLED = re.compile(r".*?/(site|dist)-packages/")
_SETTLED_AFTER = 2.0  # The rest of the second, and time to compile.
_usual_get_data = SourceFileLoader.get_data

_Stamp = tuple[int, int, int] | None
Stamps = tuple[tuple[str, _Stamp], ...]  # With each file's path.


class Edits:
    """Watches all that is imported from now on."""

    def __init__(self) -> None:
        self._stamps: dict[str, _Stamp] = {}
        self._looked_at = clock()
        # Not from `sys.modules` after a call: a file that was edited during it would pass for loaded.
        # A loader is made just before it reads, and its `__init__` is in no traceback of a failed import.
        for loader in SourceFileLoader, ExtensionFileLoader:
            loader.__init__ = self._noting(loader.__init__)  # type: ignore[method-assign]
        SourceFileLoader.get_data = _get_data  # type: ignore[method-assign,assignment]

    def any_before(self, moment: float) -> bool:
        """One look serves all the calls that had reached the worker by then."""
        if moment <= self._looked_at or not self._stamps:
            return False
        self._looked_at = clock()
        return any(_stamp(path) != stamp for path, stamp in self._stamps.copy().items())

    def of_the_user(self) -> Stamps:
        """The user's own modules, as they were when they were loaded."""
        return tuple((path, stamp) for path, stamp in self._stamps.items() if not path.endswith("/"))

    def _noting(self, init: Callable[..., None]) -> Callable[..., None]:
        def init_and_note(loader: SourceFileLoader | ExtensionFileLoader, *args: Any, **kwargs: Any) -> None:
            init(loader, *args, **kwargs)
            path = os.path.abspath(str(loader.path))
            # Every install changes the folder, which so stands for the thousands of modules in it.
            if installed := _INSTALLED.match(path):
                path = installed[0]
            if path not in self._stamps and (installed or is_the_users(path)):
                self._stamps[path] = _stamp(path)

        return init_and_note


def is_the_users(path: str) -> bool:
    return not (_INSTALLED.match(path) or path.startswith(STANDARD_FOLDERS[0] + "/"))


def stamps_of(paths: Iterable[str]) -> Stamps:
    return tuple((path, _stamp(path)) for path in paths)


def _get_data(loader: SourceFileLoader, path: str) -> bytes:
    """Python knows a .pyc's source only by its size and the second of its last change. So one that was
    compiled in that second may be of an earlier text; Python compiles it anew if it cannot be read."""
    source = str(loader.path)
    is_cache = is_the_users(source) and path == cache_from_source(source)
    if is_cache and os.stat(path).st_mtime < os.stat(source).st_mtime + _SETTLED_AFTER:
        raise OSError("it may be stale")
    return _usual_get_data(loader, path)


def _stamp(path: str) -> _Stamp:
    try:
        descriptor = os.open(path, os.O_RDONLY)  # NFS answers a bare `stat` from its cache.
        try:
            status = os.fstat(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns
