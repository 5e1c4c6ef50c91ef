"""Turns what a function job left behind into its value or its exception."""

import contextlib
import pickle

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.calls import Failure
from actorsched.nodes.protocol.errors import ActorschedError


class RemoteError(ActorschedError):
    """Stands in for a function's exception that cannot be rebuilt here. `kind` is the name of its type."""

    def __init__(self, kind: str, message: str, traceback: str) -> None:
        super().__init__(kind, message, traceback)
        self.kind, self.message, self.traceback = kind, message, traceback
        self.__cause__ = RemoteTraceback(f"\n{traceback.rstrip()}")

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


class RemoteTraceback(Exception):
    pass


def value_of(job: int, data: bytes) -> object:
    try:
        return pickle.loads(data)
    except (Exception, SystemExit) as error:  # It may import a script, which may exit.
        problem = f"{type(error).__name__}: {error}"
        raise ActorschedError(
            f"job {ids.show(job)} succeeded, but its result cannot be unpickled here: {problem}"
        ) from error


def exception_of(data: bytes) -> Exception:
    failure = Failure(*pickle.loads(data))
    if failure.pickled is not None:
        with contextlib.suppress(Exception, SystemExit):
            error = pickle.loads(failure.pickled)
            # A future takes a false exception for none, and StopIteration would end the caller's loop.
            if isinstance(error, Exception) and error and not isinstance(error, StopIteration):
                return error
    return RemoteError(failure.kind, failure.message, failure.traceback)
