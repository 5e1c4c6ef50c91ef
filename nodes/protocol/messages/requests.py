"""What clients ask of the distributor, and its answers. Any request may be answered with `Refused`."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from actorsched.nodes.protocol import capabilities, ids
from actorsched.nodes.protocol.errors import ActorschedError, BadInput, DiskFull
from actorsched.nodes.protocol.messages.cluster import ClusterRead, ClusterReply, ClusterRequest
from actorsched.nodes.protocol.messages.live_views import ReadTree, Tree
from actorsched.nodes.protocol.messages.payloads import (
    Missing,
    Piece,
    PutBlobs,
    Read,
    ReadBlob,
    ReadBlobEnd,
    ReadResults,
    ReadStream,
    Results,
)
from actorsched.nodes.protocol.messages.work import Ended, Gone, Handover, Message, Output, Size
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import (
    Interval,
    JobId,
    Options,
    Outcome,
    Seconds,
    Spec,
    State,
    Submission,
    Values,
)

LONGEST_POLL = 20.0
LARGEST_REQUEST = 1 << 30  # Bytes.
LONGEST_GLOB = 4200


class Selection(Struct, frozen=True, array_like=True):
    """The jobs in any of the intervals that pass both filters. An interval without jobs is refused."""

    intervals: tuple[Interval, ...] = (ids.EVERYTHING,)
    states: tuple[State, ...] = ()
    name: str | None = None  # A glob, in which only * and ? are special.

    def __post_init__(self) -> None:
        if self.name is not None and len(self.name) > LONGEST_GLOB:
            raise BadInput(f"a pattern for names has at most {LONGEST_GLOB:,} characters")


class Refused(Message, frozen=True):
    message: str
    disk_full: bool = False

    def error(self) -> ActorschedError:
        return (DiskFull if self.disk_full else BadInput)(self.message)


class Done(Message, frozen=True):
    pass


# Changing the queue


class Submit(Message, frozen=True):
    """All or nothing. The submissions get consecutive numbers."""

    key: bytes  # Random, so that sending it again makes no second job.
    environment: bytes  # A msgpack map of bytes to bytes.
    submissions: Annotated[list[Submission], Meta(min_length=1)]
    follow: bool = False  # Push `Finished` for each, on this connection.
    resent: bool = False
    capabilities: tuple[str, ...] = ()  # That its jobs need. An older distributor would not see their fields.

    def __post_init__(self) -> None:
        if capabilities.OURS and not self.capabilities:
            needed = {
                name for new in self.submissions for name in capabilities.needed_by(new.spec, new.options)
            }
            force_setattr(self, "capabilities", tuple(sorted(needed)))


class Submitted(Message, frozen=True):
    first_number: Annotated[int, Meta(ge=1, le=ids.LAST_NUMBER)]


class Verb(StrEnum):
    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    UPDATE = "update"


NewOptions = dict[str, bool | int | float | tuple[str, ...] | None]  # Fields of `Options`.


class Change(Message, frozen=True):
    verb: Verb
    selection: Selection
    options: NewOptions = {}  # noqa: RUF012  # For UPDATE; msgspec copies the default.


class Changed(Message, frozen=True):
    jobs: int
    running: int = 0  # Of a cancel, those that are being stopped; otherwise those that were left alone.


class Retry(Message, frozen=True):
    """Queues finished jobs again, with those that were skipped because of them.

    Jobs that succeeded are taken only if the selection names that state.
    """

    key: bytes  # Random, so that sending it again does not retry a second failure.
    selection: Selection
    options: NewOptions = {}  # noqa: RUF012


class Retried(Message, frozen=True):
    jobs: int
    dependents: int = 0  # Skipped jobs that came back with them.
    blocked: int = 0  # Selected jobs that stay skipped, since what they depend on is not retried.
    stranded: int = 0  # Of those, the ones that depend on a job that did not succeed and has been forgotten.


class Forget(Message, frozen=True):
    """Deletes some of the finished jobs of the selection. Ask again for the rest."""

    selection: Selection
    older_than: Seconds = 0.0
    after: int | None = None  # The `Forgotten.after` of the previous answer.


class Forgotten(Message, frozen=True):
    jobs: int
    after: int | None  # None when there is no more.


# Waiting


class Wait(Message, frozen=True):
    """Answered with `Finished` when the jobs selected now have finished, or with `Done` at the timeout."""

    selection: Selection
    timeout: Seconds = LONGEST_POLL


class Follow(Message, frozen=True):
    """Push `Finished` for each of these, on this connection."""

    intervals: list[Interval]
    singles: tuple[Interval, ...] = ()  # Each from one single job to another, and for all between.
    starts: bool = False  # From now on, `JobStarted` is pushed for each single job that is followed.

    @classmethod
    def of(cls, intervals: Iterable[Interval], starts: bool = False) -> "Follow":
        others, runs = [], list[list[int]]()
        for first, last in intervals:
            if ids.is_member(first):
                others.append((first, last))
            elif runs and first - runs[-1][1] == 1 << ids.BITS:
                runs[-1][1] = first
            else:
                runs.append([first, first])
        return cls(others, tuple((first, last) for first, last in runs), starts)

    def __post_init__(self) -> None:
        if not all(first <= last and first >> ids.BITS == last >> ids.BITS for first, last in self.intervals):
            raise ValueError("an interval to follow lies within one submission")
        if any(first > last or ids.is_member(first) or ids.is_member(last) for first, last in self.singles):
            raise ValueError("a stretch of single jobs begins and ends with one")


class JobStarted(Message, frozen=True, gc=False):
    """An attempt has started. A brief one is reported only at its end, and has no such message."""

    job: int
    worker: str | None = None  # Its name, or None if the job was running before it was followed.


class Finished(Message, frozen=True, gc=False):
    """With the last three when it is of one job that has just ended, which saves the client asking."""

    interval: Interval
    state: State | None = None
    reason: JobReason | None = None
    ended: Ended | None = None

    def apart(self) -> Iterable["Finished"]:
        """What is pushed of consecutive single jobs may come as one."""
        first, last = self.interval
        if first == last or ids.is_member(first):
            return (self,)
        return (
            Finished((job, job), self.state, self.reason) for job in range(first, last + 1, 1 << ids.BITS)
        )


# Reading


class CountJobs(Message, frozen=True):
    selection: Selection


class Counts(Message, frozen=True):
    jobs: dict[State, int]
    # Whatever states were asked for: a forgotten job of the selection that did not succeed, and a forgotten
    # member of an array. Among all jobs, or those of a name, only the arrays that are left have any.
    forgotten_failure: int | None = None
    forgotten_member: int | None = None


class ListJobs(Message, frozen=True):
    selection: Selection
    after: int = -1  # The `JobPage.after` of the previous page.
    with_parameters: bool = False
    limit: Annotated[int, Meta(ge=1)] | None = None  # Rows, for a page that is shorter than usual.
    from_end: bool = False  # The last page instead, without parameters.
    with_last_words: bool = False


class JobInfo(Struct, frozen=True, array_like=True, gc=False):
    """One job, or a stretch of an array whose members have not run and are all alike."""

    first: int
    last: int
    step: int
    name: str
    state: State
    reason: JobReason | None
    worker: str | None
    status: int | None
    run_time: float | None
    dropped: int
    started: float | None = None
    parameters: tuple[str, ...] = ()  # Of a sweep, if they were asked for,
    values: tuple[Values, ...] = ()  # with a row for each of the jobs.
    last_words: str | None = None  # If asked for: the last line of stderr, where an exit code is the reason.

    @property
    def jobs(self) -> range:
        return range(self.first, self.last + 1, self.step)


class JobPage(Message, frozen=True):
    jobs: list[JobInfo]
    after: int | None  # None on the last page.


class ShowJob(Message, frozen=True):
    """Of the first job in the interval."""

    interval: Interval
    with_call: bool = False  # The spec keeps its function's pickles, and has that job's arguments.


class AttemptInfo(Struct, frozen=True, array_like=True, gc=False):
    """As `Ended` has it. There is no outcome while it runs."""

    job: int
    attempt: int
    worker: str
    started: float | None
    ended: float | None = None
    outcome: Outcome | None = None
    reason: JobReason | None = None
    status: int | None = None
    run_time: float | None = None
    cpu_time: float | None = None
    peak_memory: int | None = None
    peak_memory_below: int | None = None
    stdout_size: int = 0
    stderr_size: int = 0
    dropped: int = 0
    result_size: int = 0
    gpus: str | None = None  # Their indices, as in "0,3".
    allocation: str | None = None


class JobDetail(Message, frozen=True):
    info: JobInfo
    spec: Spec
    options: Options
    values: Values
    submitted: float
    attempts: list[AttemptInfo]
    after: tuple[Interval, ...] = ()
    after_any: tuple[Interval, ...] = ()


class ReadPrototype(Message, frozen=True):
    """Of the jobs in the interval, which lies within one submission."""

    interval: Interval


class Prototype(Message, frozen=True):
    """What would submit them again. Dependencies that have been forgotten are left out."""

    submission: Submission
    environment: bytes


class Cursor(Struct, frozen=True, array_like=True):
    job: JobId
    attempt: Size = 0  # 0 is the job's latest.
    offsets: tuple[Size, Size] = (0, 0)  # Of stdout and stderr.


class ReadOutput(Message, frozen=True):
    """The output of the jobs from the cursor to `last`, one job after another."""

    cursor: Cursor
    last: JobId
    streams: Annotated[tuple[Annotated[int, Meta(ge=1, le=2)], ...], Meta(max_length=2)]
    follow: bool = False  # Do not go past a job that is unfinished; wait if there is nothing new.
    attempt: Size = 0  # Only this attempt of each job.
    tail: Size = 0  # Start this many bytes before the end.
    timeout: Seconds = LONGEST_POLL


class OutputPage(Message, frozen=True):
    chunks: list[Output]
    cursor: Cursor | None  # None at the end.
    caught_up: bool  # Nothing more is there yet.
    commit: int = 0  # The last one that the page reflects.


Query = ListJobs | ShowJob | ReadPrototype
StoreRequest = CountJobs | Query | ReadOutput | Forget | Read | ClusterRead
Request = Submit | Change | Retry | Wait | Handover | Gone | ClusterRequest | StoreRequest
Reply = (
    (Refused | Done | Submitted | Changed | Forgotten | Finished | Counts | JobPage | JobDetail | OutputPage)
    | ClusterReply
    | Retried
    | Prototype
    | Missing
    | Piece
    | Results
)

# On a client's WebSocket, which carries what must be quick.
FromClient = Submit | Follow | PutBlobs
ToClient = Submitted | Missing | Done | Refused | JobStarted | Finished

# The calls on any WebSocket, and what may answer each. All else there is a plain message.
ANSWERS: dict[type, tuple[type, ...]] = {
    Submit: (Submitted, Missing, Refused),
    PutBlobs: (Done, Refused),
    ReadBlob: (Piece, Refused),
    ReadBlobEnd: (Piece, Refused),
    ReadStream: (Piece, Refused),
    ReadResults: (Results, Refused),
    ReadTree: (Tree,),
}
