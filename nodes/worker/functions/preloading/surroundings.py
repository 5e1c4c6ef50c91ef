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


def fixed_part(safe: Collection[str]) -> object:
    """The part that a template cannot reproduce, so that nothing is preloaded past a change to it."""
    in_c = set(takewhile(bool, map(_environ.__getitem__, count()))) if _environ else set()
    return (
        in_c - {b"%b=%b" % pair for pair in posix.environ.items()},  # What `os.putenv` has set.
        list(takewhile(lambda finder: finder is not PathFinder, sys.meta_path)),
        [it for it in warnings.filters if it[0] == "error"],
        [name for name in safe if name in sys.modules],  # `import_module` is not traced.
        sys.path_hooks.copy(), sys.getdlopenflags(), sys.stdout, sys.stderr,
        os.stat(".").st_ino, os.sched_getaffinity(0),
    )  # fmt: skip


def random_state() -> object:
    """Some imports draw numbers, which a module that has just set a seed would notice."""
    getstate = getattr(sys.modules.get("random"), "getstate", None)
    return getstate and getstate()


def hides(folders: Collection[str], top_levels: Collection[str]) -> bool:
    """Whether these folders of `sys.path` hold a module by one of these names."""
    for folder in folders:
        with contextlib.suppress(OSError, TypeError):
            if any(name.partition(".")[0] in top_levels for name in os.listdir(folder or ".")):
                return True
    return False
