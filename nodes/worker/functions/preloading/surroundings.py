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

States = dict[str, tuple[int, object]]  # Each generator's position in its table of numbers, and the table.
_UNUSED = 623  # A Mersenne Twister's position until its first draw is at least this.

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
        self._state, self._generators = self._look(), generator_states()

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
        self._generators = generator_states() | self._generators

    def accept_import(self, before: States, template_draws: Collection[str]) -> bool:
        """Takes in what a safe package has changed. False if it drew numbers after a possible seed."""
        self._state, after = self._look(), generator_states()
        touched = {name for name, state in before.items() if self._generators.get(name) != state}
        self._generators |= {name: state for name, state in after.items() if name not in touched}
        return all(after.get(name) == before[name] and name not in template_draws for name in touched)

    def _look(self) -> object:
        in_c = set(takewhile(bool, map(_environ.__getitem__, count()))) if _environ else set()
        return (
            in_c - {b"%b=%b" % pair for pair in posix.environ.items()},  # What `os.putenv` has set.
            list(takewhile(lambda finder: finder is not PathFinder, sys.meta_path)),
            [entry for entry in warnings.filters if entry[0] == "error"],
            [name for name in self._safe if name in sys.modules],  # `import_module` is not traced.
            sys.path_hooks.copy(), sys.getdlopenflags(), sys.stdout, sys.stderr,
            os.stat(".").st_ino, os.sched_getaffinity(0),
        )  # fmt: skip


def generator_states() -> States:
    """Of the global generators that some imports draw from: scikit-learn's and JAX's, for instance."""
    states: States = {}
    if getstate := getattr(sys.modules.get("random"), "getstate", None):
        table = getstate()[1]
        states["random"] = table[-1], table
    if get_state := getattr(sys.modules.get("numpy.random"), "get_state", None):
        state = get_state(legacy=False)["state"]
        states["numpy.random"] = (state["pos"], bytes(state["key"])) if "pos" in state else (0, repr(state))
    return states


def drawn_from(before: States) -> set[str]:
    """The generators that have been used since, also if they have only been made since."""
    now = generator_states().items()
    return {name for name, it in now if (it != before[name] if name in before else it[0] < _UNUSED)}
