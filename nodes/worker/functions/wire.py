"""What passes between the worker and its Python processes. Both ends are the same installation."""

import struct
from typing import NamedTuple

CONTROL = 3  # The template's descriptor. Each packet on it is a marshalled tuple that starts with one of:
READY, REFUSED, EXITED, NOT_FORKED = "ready", "refused", "exited", "not forked"
LONGEST_PACKET = 8192

LONGEST_ORDER = 64 << 10  # So that writing one never blocks.
LENGTH = struct.Struct("<I")  # Before each marshalled Order.
HEADER = struct.Struct("<ii?dQIQ")  # An Answer; its reason and then its result follow.
HELLO = -1  # The status of a runner's first answer, which it gives when its process group exists.
STALE = -1000  # Nor an exit status: it has not begun the call, as a module that it holds has been edited.
LACKING = -1001  # Nor this: it has not begun the call, as a module or its folder is missing here.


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


class Answer(NamedTuple):
    pid: int
    status: int
    is_last: bool
    cpu_seconds: float
    max_rss: int
    reason_size: int
    result_size: int
