"""Turns an order's pickles into a function and its arguments."""

import marshal
import pickle
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from actorsched.nodes.protocol import calls
from actorsched.nodes.protocol.pickles.scope import Scope, loading

LoadedCall = tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]

_MOST_FUNCTIONS = 8
_functions: OrderedDict[bytes, tuple[Callable[..., Any], Scope]] = OrderedDict()  # The latest used is last.


def load_call(code: bytes, arguments: bytes, manifest: calls.Content | None) -> LoadedCall:
    """Also makes the script's code `__main__`. `manifest` lists the results that the call refers to."""
    code, setup = calls.split_setup(code)
    arguments, setup_of_arguments = calls.split_setup(arguments)
    # With a manifest, the same bytes may stand for other results.
    function, scope = (manifest is None and _functions.get(code)) or (None, Scope())
    if arguments.startswith(calls.LINKED) and scope.memos is None:
        function, scope = None, Scope()  # The function's objects are noted only while it is loaded.
        scope.memos = {}
    scope.begin_call()
    loading.scope = scope
    try:
        if manifest is not None:
            calls.Here.dependencies = marshal.loads(calls.read(manifest))
        if function is None:
            function = pickle.loads(code)
            scope.keep_function()
        if manifest is None:
            _functions[code] = function, scope
            _functions.move_to_end(code)
            if len(_functions) > _MOST_FUNCTIONS:
                _functions.popitem(last=False)
        setup = setup_of_arguments or setup  # The first includes the second.
        last_steps = pickle.loads(setup) if setup else ()
        args, kwargs = pickle.loads(arguments)
        for step, *inputs in last_steps:
            step(*inputs)
    finally:
        calls.Here.dependencies, loading.scope = (), None
        if scope.memos:
            scope.memos = {part: memo for part, memo in scope.memos.items() if part == calls.FUNCTION}
    return function, args, kwargs
