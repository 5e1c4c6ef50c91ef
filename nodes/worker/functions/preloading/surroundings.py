"""What an import can notice of its process. It is preloaded only where a template would see the same."""

import contextlib
import ctypes
import os
import posix
import sys
import warnings
from collections.abc import Collection, Mapping
from importlib.machinery import PathFinder
from itertools import count, takewhile

from actorsched.nodes.protocol import batches
from actorsched.nodes.worker.functions.edits import stamps_of
from actorsched.nodes.worker.functions.preloading import packages
from actorsched.nodes.worker.functions.preloading.trace import Settings

# They differ from call to call, and mean nothing to a library.
_OURS = frozenset({b"ACTORSCHED_JOB_ID", b"ACTORSCHED_ATTEMPT", batches.VARIABLE, b"PWD"})
_environ = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")


def settings(usual: Mapping[bytes, bytes]) -> Settings:
    """The part that a template can reproduce."""
    changed = {name for name, _ in posix.environ.items() ^ usual.items()} - _OURS
    files = [os.path.abspath(path) for path in packages.settings_files() if os.path.isfile(path)]
    return tuple((name, posix.environ.get(name)) for name in sorted(changed)), stamps_of(files)


class Baseline:
    """The part that a template cannot reproduce, as it was before code other than a safe package's ran."""

    def __init__(self, safe: Collection[str]) -> None:
        self._safe, self._path = safe, sys.path.copy()
        self._state, self._random_state = self._look(), random_state()

    def holds(self, will_load: bool) -> bool:
        return not (
            self._state != self._look()
            or self.hides(self._safe)
            or (will_load and None in sys.modules.values())  # That is how a module is kept from loading.
        )

    def hides(self, top_levels: Collection[str]) -> bool:
        """Whether a folder that was put into `sys.path` holds a module by one of these names."""
        # Folders that were appended can hide nothing.
        end = sys.path.index(self._path[-1]) if self._path and self._path[-1] in sys.path else None
        for folder in sys.path[:end]:
            with contextlib.suppress(OSError, TypeError):
                names = () if folder in self._path else os.listdir(folder or ".")
                if any(name.partition(".")[0] in top_levels for name in names):
                    return True
        return False

    def on_random_imported(self) -> None:
        self._random_state = self._random_state or random_state()

    def accept_import(self, random_state_before: object, template_draws: bool) -> bool:
        """Takes in what a safe package has changed. False if it drew numbers after a possible seed."""
        self._state, after = self._look(), random_state()
        if random_state_before != self._random_state:
            return after == random_state_before and not template_draws
        self._random_state = after
        return True

    def _look(self) -> object:
        in_c = set(takewhile(bool, map(_environ.__getitem__, count()))) if _environ else set()
        return (
            in_c - {b"%b=%b" % pair for pair in posix.environ.items()},  # What `os.putenv` has set.
            list(takewhile(lambda finder: finder is not PathFinder, sys.meta_path)),
            [it for it in warnings.filters if it[0] == "error"],
            [name for name in self._safe if name in sys.modules],  # `import_module` is not traced.
            sys.path_hooks.copy(), sys.getdlopenflags(), sys.stdout, sys.stderr,
            os.stat(".").st_ino, os.sched_getaffinity(0),
        )  # fmt: skip


def random_state() -> object:
    getstate = getattr(sys.modules.get("random"), "getstate", None)
    return getstate and getstate()
