"""What passes between the worker and its Python processes. Both ends are the same installation."""

import struct
from typing import Any, NamedTuple

CONTROL = 3  # The template's descriptor. Each packet on it is a marshalled tuple that starts with one of:
FORK, IMPORT = "fork", "import"  # To the template.
READY, REFUSED, EXITED, NOT_FORKED = "ready", "refused", "exited", "not forked"
NOT_IMPORTED = "not imported"  # The answer to IMPORT, unless that is READY.
LONGEST_PACKET = 96 << 10

LENGTH = struct.Struct("<I")  # Before each marshalled Order.
HEADER = struct.Struct("<ii??dQIQ")  # An Answer; its detail and then its result follow.
# These statuses are no exit's.
HELLO = -1  # A runner's first answer, which it gives when its process group exists.
STALE = -1000  # It has not begun the call, as a module that it holds has been edited.
LACKING = -1001  # It has not begun the call, as a module or its folder is missing here.
RESTART = -1002  # It has not begun the call, which is for another template. The detail is a `RestartCall`.
LOADED = -1003  # It goes on with the call. The detail is the call's `Trace`.
RUN_AGAIN = -1004  # It has stopped in mid-call, for no fault of the call's.


class Guess(NamedTuple):
    """What the worker expects a call to import."""

    trace: tuple[Any, ...]
    excluded: tuple[str, ...]  # Safe packages that a template here could not import.
    may_grow: bool  # Whether the call may ask for more than that.
    may_run_again: bool  # Whether it may be stopped once it has begun.
    must_answer: bool  # Even if the guess is right.


class RestartCall(NamedTuple):
    trace: tuple[Any, ...]  # As far as it is known.
    lacking: tuple[str, ...]  # Names that the template does not have. With none, it has too much.
    was_misled: bool  # The template turned out wrong only once other code had run.


class Order(NamedTuple):
    job: bytes
    attempt: bytes
    checkpoint: bytes
    code: bytes
    arguments: bytes
    manifest: str | None  # The input that lists the results of the Jobs among the arguments.
    paths: dict[int, bytes]  # Streams that go to files.
    memory: int | None
    is_last: bool  # For this process.
    arrived: float  # At the worker, so after its submit or retry.
    # These come only with a process's first call.
    program: bytes = b""
    guess: tuple[Any, ...] | None = None  # None if its imports are not to be traced.


class RunnerAnswer(NamedTuple):
    pid: int
    status: int
    is_last: bool
    has_open_files: bool  # Only its exit will finish them.
    cpu_seconds: float
    max_rss: int
    detail_size: int  # The detail is the reason for a failure, unless the status says otherwise.
    result_size: int
