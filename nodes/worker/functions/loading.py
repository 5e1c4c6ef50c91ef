"""Turns an order's pickles into a function and its arguments."""

import marshal
import pickle
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from actorsched.nodes.protocol import calls

Call = tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]


def load_call(code: bytes, arguments: bytes, manifest: calls.Content | None) -> Call:
    """`manifest` lists the results of the jobs that the call refers to."""
    try:
        if manifest is None:
            function = _function(code)
        else:
            calls.Here.dependencies = marshal.loads(calls.read(manifest))
            function = pickle.loads(code)  # The same bytes may stand for other results.
        args, kwargs = pickle.loads(arguments)
    finally:
        calls.Here.dependencies = ()
    return function, args, kwargs


@lru_cache(maxsize=8)
def _function(code: bytes) -> Callable[..., Any]:
    function: Callable[..., Any] = pickle.loads(code)
    return function
