"""joblib's `initializer`, in the process that runs its tasks. The pickles of stored jobs name this module."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from actorsched.nodes.protocol import batches

# Its value differs for each initializer, and calls share a process only if they have the same environment.
VARIABLE = "ACTORSCHED_INITIALIZER"

_has_run: set[str] = set()


def run_joblib(initializer: Callable[..., object], arguments: Sequence[object], batch: Any) -> Any:
    if (key := os.environ[VARIABLE]) not in _has_run:
        initializer(*arguments)
        _has_run.add(key)
    return batches.run_joblib(batch)
