"""Exit reasons, calls, and the errors of the runtime."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic

from msgspec import Struct

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    # The defaults keep a bare `Actor`, `Pid` or `Call` valid. Only the type checker needs them.
    M_contra = TypeVar("M_contra", contravariant=True, default=Any)
    Q_co = TypeVar("Q_co", covariant=True, default=Any)
    R_co = TypeVar("R_co", covariant=True)
else:
    from typing import TypeVar

    M_contra, Q_co, R_co = TypeVar("M_contra"), TypeVar("Q_co"), TypeVar("R_co")

PING = object()  # The receive loop itself answers a call with this request, when its turn comes.


class Reason(Enum):
    """The reasons that the runtime knows. Any object can be a reason; a crash's is its exception."""

    NORMAL = "normal"
    SHUTDOWN = "shutdown"
    KILL = "kill"
    KILLED = "killed"
    NOPROC = "noproc"
    NOCONNECTION = "noconnection"
    TIMEOUT = "timeout"
    CALLING_SELF = "calling_self"

    def __repr__(self) -> str:
        return self.value


class Shutdown(Struct, frozen=True):
    """An orderly exit that has something to say: Erlang's `{shutdown, Detail}`."""

    detail: object


def is_orderly(reason: object) -> bool:
    return reason is Reason.NORMAL or reason is Reason.SHUTDOWN or isinstance(reason, Shutdown)


class Call(Struct, Generic[Q_co], frozen=True):
    """A request that wants an answer. The handler may keep it and call `reply` later."""

    request: Q_co
    reply: Callable[[Any], None]


class Returns(Generic[R_co]):
    """A base class for a request, which tells the type checker what `call` returns for it."""

    __slots__ = ()


class StopRequested(BaseException):
    """Unwinds an actor that is stopped while it waits. It is no Exception, so that no step swallows it."""


_GLOSSES = {
    Reason.NOPROC: " (no such actor is alive)",
    Reason.TIMEOUT: " (it has not called `reply` in time)",
    Reason.CALLING_SELF: " (an actor cannot wait for its own answer)",
}


class CallFailed(Exception):
    def __init__(self, target: object, reason: object) -> None:
        gloss = _GLOSSES.get(reason, "") if isinstance(reason, Reason) else ""
        super().__init__(f"the call to {target} failed: {reason!r}{gloss}")
        self.reason = reason


class StartFailed(Exception):
    def __init__(self, name: str, reason: object) -> None:
        why = str(reason) if isinstance(reason, StartFailed) else repr(reason)
        super().__init__(f"{name} failed to start: {why}")
        self.name = name
        self.reason = reason

    @property
    def cause(self) -> object:
        """The reason of the innermost child that failed, through any number of supervisors."""
        return self.reason.cause if isinstance(self.reason, StartFailed) else self.reason


class UnknownName(LookupError):
    def __init__(self, name: str) -> None:
        super().__init__(f"no actor is named {name!r}; use cast() if it may be absent")
