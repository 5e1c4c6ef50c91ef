"""Reads `--order`, and makes a user's sort key safe for the scheduler to call."""

import importlib
import logging
import numbers
import os
import sys
from collections.abc import Callable

from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.scheduling.jobs.order import QueuedJob, QueueOrder, SortKey, shortest

log = logging.getLogger("actorsched.distributor")

_LAST: SortKey = (3,)


def load(name: str) -> QueueOrder | None:
    if name in ("fifo", "shortest"):
        return shortest if name == "shortest" else None
    module, _, function = name.partition(":")
    if not (module and function):
        raise BadInput(f"--order is fifo, shortest or module:function, not {name!r}")
    sys.path.insert(0, folder := os.getcwd())
    try:
        key = getattr(importlib.import_module(module), function)
    except (Exception, SystemExit) as error:
        raise BadInput(f"cannot load --order {name}: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(folder)  # The user's other files must not stand in for our imports.
    if not callable(key):
        raise BadInput(f"--order {name} is not a function")
    return _guarded(name, key)


def _guarded(name: str, key: Callable[[QueuedJob], object]) -> QueueOrder:
    reported: set[type] = set()

    def order(job: QueuedJob) -> SortKey:
        try:
            return _comparable(key(job))
        except (Exception, SystemExit) as error:
            if type(error) not in reported:  # Otherwise there could be a line for every job.
                reported.add(type(error))
                log.warning("--order %s raised %r for job %d; such jobs go last", name, error, job.id)
            return _LAST

    return order


def _comparable(value: object) -> SortKey:
    """Any two results can be compared: numbers come first, then text, then tuples, then None."""
    if isinstance(value, numbers.Real):
        return (0, value) if value == value else _LAST  # NaN goes last.
    if isinstance(value, str):
        return 1, value
    if isinstance(value, tuple | list):
        return 2, *map(_comparable, value)
    if value is None:
        return _LAST
    raise TypeError(f"a sort key is a number, a string or a tuple of them, not this {type(value).__name__}")
