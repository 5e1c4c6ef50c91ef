"""Reads for live views. Their cost and their answers stay small however long the queue is."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.work import Message
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import Interval, Outcome, State

if TYPE_CHECKING:
    from actorsched.actors import Pid, System

Limit = Annotated[int, Meta(ge=1, le=1000)]
Window = Annotated[float, Meta(ge=10, le=86400)]  # Seconds, up to now.
Glob = Annotated[str, Meta(max_length=4200)]  # Only * and ? are special.


class ReadOverview(Message, frozen=True):
    """The submissions that the interval touches, newest first. An array is one entry, and whole."""

    interval: Interval = ids.EVERYTHING
    states: tuple[State, ...] = ()  # Only those with a job in one of these.
    name: Glob | None = None
    limit: Limit = 50


class SubmissionInfo(Struct, frozen=True, array_like=True, gc=False):
    number: int
    name: str
    submitted: float
    counts: dict[State, int]  # Without the empty states.
    # Of the job; or of an array's last member, which is the last to leave the queue.
    last: int
    state: State
    reason: JobReason | None
    worker: str | None
    started: float | None
    run_time: float | None

    @property
    def is_array(self) -> bool:
        return ids.is_member(self.last)


class Overview(Message, frozen=True):
    submissions: list[SubmissionInfo]
    rest: Interval | None  # The interval of the next page, if there is one.


class ReadFailures(Message, frozen=True):
    """The failed jobs by cause, as far as the 2,000 with the highest ids go."""

    interval: Interval = ids.EVERYTHING
    limit: Limit = 10


class FailureGroup(Struct, frozen=True, array_like=True):
    """Jobs with the same reason (and after an exit code, last words), but for figures, paths and quotes."""

    count: int
    example: int  # The one with the highest id; the rest is of that job.
    name: str
    reason: JobReason
    last_words: str  # The last line of its stderr.


class Failures(Message, frozen=True):
    groups: list[FailureGroup]  # The largest first.
    examined: int  # Jobs, including those of the groups past the limit.
    rest: Interval | None  # Where there may be more.


class ReadHistory(Message, frozen=True):
    seconds: Window = 600.0


class Moment(Struct, frozen=True, array_like=True, gc=False):
    """One step of the history: the queue at its end, and the jobs that finished during it."""

    at: float  # Its end.
    pending: int  # Waiting, held or queued.
    running: int
    succeeded: int
    failed: int


class History(Message, frozen=True):
    """It begins when the distributor starts. The last step is still under way, and ends now."""

    moments: list[Moment]  # At most about 300.
    step: float
    succeeded: int  # Since the distributor started, as are the next two.
    failed: int
    commits: int


class ReadTimeline(Message, frozen=True):
    seconds: Window = 600.0
    worker: Glob | None = None
    limit: Limit = 30  # Workers. Those with losses or evictions are chosen first.


class Stint(Struct, frozen=True, array_like=True, gc=False):
    job: int
    attempt: int
    name: str
    started: float | None
    ended: float | None  # None while it runs, as is the outcome.
    outcome: Outcome | None
    reason: JobReason | None


class Burst(Struct, frozen=True, array_like=True, gc=False):
    """Attempts that succeeded in under a second, which are only counted."""

    started: float
    ended: float
    count: int


class Lane(Struct, frozen=True, array_like=True):
    worker: str
    stints: list[Stint]
    bursts: list[Burst]


class Timeline(Message, frozen=True):
    lanes: list[Lane]
    workers: int  # Including those past the limit.
    now: float
    cut_before: float | None  # There were too many attempts, and some that ended earlier are left out.


class ReadTree(Message, frozen=True):
    worker: str | None = None  # None is the distributor.


class Branch(Struct, frozen=True, array_like=True):
    """An actor, or all the unnamed actors of one kind under one parent."""

    name: str | None
    kind: str
    count: int
    restarts: int
    mailbox: int  # The fullest.
    children: list[Branch]


class Tree(Message, frozen=True):
    roots: list[Branch]


def tree_of(system: System) -> Tree:
    actors = system.actors
    children: defaultdict[Pid | None, list[Pid]] = defaultdict(list)
    for pid in actors:
        children[pid.parent if pid.parent and pid.parent.alive else None].append(pid)
    first_started = {name: place for place, name in enumerate(system.starts)}

    def branches(pids: list[Pid]) -> list[Branch]:
        alike: defaultdict[tuple[str | None, str], list[Pid]] = defaultdict(list)
        for pid in sorted(pids, key=lambda it: first_started.get(it.name or "", len(first_started))):
            alike[pid.name, pid.kind].append(pid)
        return [
            Branch(
                name, kind, len(group), max(0, system.starts[name or ""] - 1),
                max(pid.backlog for pid in group),
                branches([child for pid in group for child in children.get(pid, ())]),
            )
            for (name, kind), group in alike.items()
        ]  # fmt: skip

    return Tree(branches(children[None]))


LiveViewRead = ReadOverview | ReadFailures | ReadHistory | ReadTimeline  # The store answers these.
LiveViewReply = Overview | Failures | History | Timeline | Tree
