"""How a call's end is put to its caller: a status, a reason for the job's record, and a pickle."""

import contextlib
import math
import os
import pickle
import sys
import traceback
from typing import Any

from actorsched.nodes.protocol.calls import LARGEST_VALUE, Failure
from actorsched.nodes.protocol.pickles import memmaps, module_objects, pickler  # noqa: F401 (Calls name them.)
from actorsched.nodes.protocol.pickles.blame import Unpicklable
from actorsched.nodes.protocol.pickles.scope import Scope
from actorsched.nodes.worker.functions.wire import LACKING

CallOutcome = tuple[int, str, bytes]

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})


class _ResultPickler(pickler.Pickler):
    def reduce_object(self, value: Any) -> Any:
        if type(value) is getattr(sys.modules.get("numpy"), "memmap", None):
            return memmaps.reduce_result(value) or value.__reduce_ex__(5)
        return super().reduce_object(value)

    def may_lack_attributes(self, token: str) -> bool:
        """The caller has its own copy of a class that came with the call."""
        return Scope.active is not None and token in Scope.active.definitions


def _dumps(value: object) -> bytes:
    return pickler.dumps(value, _ResultPickler)[0]


def of_returning(value: object) -> CallOutcome:
    try:
        result = pickle.dumps(value, 5) if type(value) in _PLAIN else _dumps(value)
    except BaseException as error:
        why = str(error) if isinstance(error, Unpicklable) else _summary(error)
        return 1, f"its result, a {type(value).__name__}, cannot be pickled: {why}", b""
    if len(result) > LARGEST_VALUE:
        size, limit = math.ceil(len(result) / 2**20), f"at most {LARGEST_VALUE >> 20} MiB can be returned"
        return 1, f"its result is {size:,} MiB, and {limit}; write it to a file", b""
    return 0, "", result


def of_entering(folder: bytes, error: OSError) -> CallOutcome:
    worker = os.environ.get("ACTORSCHED_WORKER")
    return LACKING, f"cannot enter the folder {os.fsdecode(folder)} on worker {worker}: {error.strerror}", b""


def of_loading(error: BaseException) -> CallOutcome:
    _log(error)
    worker = os.environ.get("ACTORSCHED_WORKER")
    if isinstance(error, ModuleNotFoundError):
        return LACKING, f"it needs the module {error.name!r}, which worker {worker} cannot import", b""
    return 1, f"it cannot be unpickled on worker {worker}: {_summary(error)}", b""


def of_raising(error: BaseException) -> CallOutcome:
    if isinstance(error, SystemExit):
        status = error.code if isinstance(error.code, int) and 0 < error.code < 256 else 1
        return status, f"it called sys.exit({'' if error.code is None else repr(error.code)})", b""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next  # Our own frame.
    if Scope.active is not None:
        Scope.active.explain(error, _summary(error))
    text = _log(error)
    if not isinstance(error, Exception):  # Raised again, it would look like the caller's own Ctrl-C.
        return 1, f"it raised {_summary(error)}", b""
    message = _summary(error).partition(": ")[2]
    failure = Failure(type(error).__qualname__, message, text, _pickled(error))
    return 1, _summary(error), pickle.dumps(tuple(failure), 5)


def _pickled(error: Exception) -> bytes | None:
    """With its traceback and causes; failing that, without the parts that cannot be pickled."""
    from tblib import pickling_support

    for strip in False, True:
        with contextlib.suppress(Exception):
            if strip:
                message = str(error)
                error.__cause__ = error.__context__ = None
                error.args = error.args if _can_pickle(error.args) else (message,)
                error.__dict__ = {name: it for name, it in vars(error).items() if _can_pickle(it)}
            pickling_support.install(error)
            pickled: bytes = _dumps(error)
            str(pickle.loads(pickled))
            return pickled if len(pickled) < LARGEST_VALUE // 2 else None
    return None


def _can_pickle(value: object) -> bool:
    try:
        _dumps(value)
    except Exception:
        return False
    return True


def _summary(error: BaseException) -> str:
    try:
        message = str(error)
    except Exception:
        message = "(its message cannot be shown)"
    return f"{type(error).__qualname__}: {message}" if message else type(error).__qualname__


def _log(error: BaseException) -> str:
    text = "".join(traceback.format_exception(error))
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stderr.write(text)
    return text
