"""Runs a batch of joblib's tasks in a call's process. The pickles of stored jobs name this module."""

import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from typing import Any

from actorsched.nodes.protocol import batches

# Its value differs for each initializer, and calls share a process only if they have the same environment.
INITIALIZER_VARIABLE = "ACTORSCHED_INITIALIZER"

_initialized: set[str] = set()


def run(batch: Any) -> Any:
    """A task may name our backend, as the program that submitted it does."""
    sys.modules["joblib.parallel"].BACKENDS.setdefault("actorsched", _new_backend)
    return batches.run_joblib(batch)


def run_initialized(initializer: Callable[..., object], arguments: Sequence[object], batch: Any) -> Any:
    if (key := os.environ[INITIALIZER_VARIABLE]) not in _initialized:
        initializer(*arguments)
        _initialized.add(key)
    return run(batch)


def _new_backend(**keywords: object) -> object:
    """Few tasks need it, and the client is slow to import."""
    return pkgutil.resolve_name("actorsched.joblib:ActorschedBackend")(**keywords)
