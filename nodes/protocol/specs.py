"""What a job is. These structs are also stored, so a new field goes last and has a default."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache
from itertools import accumulate, islice
from typing import Annotated

from msgspec import Meta, Raw, Struct

from actorsched.actors import codec
from actorsched.nodes.protocol import ids

MOST_MEMBERS = 10_000_000
LARGEST_COUNT = 1_000_000_000
LONGEST_TIME = 1e9
LARGEST_MEMORY = 1 << 56
MOST_GPUS = 1024
MOST_SLOTS = 100_000  # Of a worker. A reservation takes a bit for each.
PAGE = 1000

Count = Annotated[int, Meta(ge=1, le=LARGEST_COUNT)]
Seconds = Annotated[float, Meta(ge=0, le=LONGEST_TIME)]
Label = Annotated[str, Meta(min_length=1, max_length=256)]
Values = tuple[str, ...]
JobId = Annotated[int, Meta(ge=0, le=ids.EVERYTHING[1])]
Interval = tuple[JobId, JobId]
_IdOrProvisional = Annotated[int, Meta(ge=0, lt=3 << 61)]
Dependency = tuple[_IdOrProvisional, _IdOrProvisional]
BlobName = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]  # The SHA-256 of its content.


class State(StrEnum):
    WAITING = "waiting"
    HELD = "held"
    QUEUED = "queued"
    SENT = "sent"  # With a worker, but not known to have started. Users see it as queued.
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"

    @property
    def public(self) -> State:
        return State.QUEUED if self is State.SENT else self


PUBLIC_STATES = tuple(state for state in State if state is not State.SENT)
NOT_STARTED = State.WAITING, State.HELD, State.QUEUED
# An array's members are held up, or skipped, for one reason. Those that have run each have their own.
SHARE_A_REASON = State.QUEUED, State.WAITING, State.SKIPPED
FINISHED = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELLED, State.SKIPPED})


class Outcome(StrEnum):
    """How an attempt ended. Only a failure uses up a retry."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    EVICTED = "evicted"
    LOST = "lost"


class Options(Struct, frozen=True, array_like=True, gc=False):
    """How a job is scheduled. `update` changes these."""

    slots: Count = 1
    time: Seconds | None = None
    priority: Annotated[int, Meta(ge=-LARGEST_COUNT, le=LARGEST_COUNT)] = 0
    retries: Annotated[int, Meta(ge=0, le=LARGEST_COUNT)] = 0
    once: bool = False
    max_running: Count | None = None
    grace: Seconds = 30.0
    evict_signal: Annotated[int, Meta(ge=1, le=64)] = 15
    memory: Annotated[int, Meta(ge=1, le=LARGEST_MEMORY)] | None = None  # Bytes.
    gpus: Annotated[float, Meta(ge=0, le=MOST_GPUS)] = 0.0  # A whole number, or a share of one.
    labels: Annotated[tuple[Label, ...], Meta(max_length=64)] = ()  # Its worker must have them all.


class Function(Struct, frozen=True, array_like=True, gc=False):
    """A pickled function, and unless it is an array's, what it is called with.

    A call's values are its pickled arguments, as Latin-1 text, then the names of the blobs that those need.
    """

    python: str  # Such as "3.12". Pickled code runs on no other.
    reuse: Annotated[int, Meta(ge=0, le=LARGEST_COUNT)]  # Calls to a process; 0 is any number.
    code: bytes
    blobs: tuple[BlobName, ...] = ()  # Those that the code needs.
    # The Jobs that it refers to; True for a function's.
    results: tuple[tuple[_IdOrProvisional, _IdOrProvisional, bool], ...] = ()
    values: Values = ()


class Spec(Struct, frozen=True, array_like=True, gc=False):
    """What a job runs. With no `argv` or `function`, each member's first value is its shell command."""

    name: str
    argv: tuple[str, ...]
    cwd: str
    env: tuple[tuple[str, str], ...] = ()  # On top of the submitter's environment.
    output: str | None = None
    error: str | None = None
    columns: tuple[str, ...] = ()  # The placeholders that each member has values for.
    function: Function | None = None  # In place of `argv`.


class Members(Struct, frozen=True, array_like=True):
    """An array: its indices as `(first, last, step)`, and, if it has columns, a row of values for each.

    Rows count from 1 and stay packed in pages, so that a million of them are cheap to move and to hold.
    """

    ranges: tuple[tuple[int, int, int], ...]
    pages: tuple[bytes, ...] = ()

    def __post_init__(self) -> None:
        previous = -1
        for first, last, step in self.ranges:
            if not (
                previous < first <= last <= ids.LAST_INDEX
                and 1 <= step <= ids.LAST_INDEX
                and (last - first) % step == 0
            ):
                raise ValueError("index ranges must ascend and be apart")
            previous = last
        if not 1 <= self.count <= MOST_MEMBERS:
            raise ValueError(f"a submission holds 1 to {MOST_MEMBERS:,} jobs")
        if self.pages and (self.ranges[0][0] < 1 or previous > len(self.pages) * PAGE):
            raise ValueError("a member has no values")

    @classmethod
    def of_rows(cls, rows: Iterable[Values]) -> Members:
        pages, count, rows = [], 0, iter(rows)
        while page := list(islice(rows, PAGE)):
            pages.append(codec.encode(page))
            count += len(page)
        return cls(((1, count, 1),), tuple(pages))

    @property
    def count(self) -> int:
        return sum((last - first) // step + 1 for first, last, step in self.ranges)

    def values(self, index: int) -> Values:
        return values_in(self.pages[(index - 1) // PAGE], index) if self.pages else ()


def values_in(page: bytes, index: int) -> Values:
    """A damaged page gives no values: that fails its own jobs on the worker, and nothing else."""
    edges, row = _edges(hash(page), len(page)), (index - 1) % PAGE
    try:
        if not edges:
            sizes = [len(raw) for raw in codec.decode(page, list[Raw])]
            edges[:] = list(accumulate(sizes, initial=len(page) - sum(sizes)))
        values: Values = codec.decode(page[edges[row] : edges[row + 1]], Values)
    except (ValueError, IndexError):
        return ()
    return values


@lru_cache(maxsize=32)
def _edges(page_hash: int, size: int) -> list[int]:
    """A place to note where a page's rows begin. With the page as its key, it would keep that in memory."""
    return []


class Submission(Struct, frozen=True, array_like=True, gc=False):
    spec: Spec
    options: Options
    members: Members | None = None
    hold: bool = False
    after: tuple[Dependency, ...] = ()  # These must succeed first.
    after_any: tuple[Dependency, ...] = ()  # These must finish first.
    blobs: tuple[BlobName, ...] = ()  # All that any of its calls need.
