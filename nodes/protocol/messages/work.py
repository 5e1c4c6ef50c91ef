"""The messages between a worker and the distributor. Each one about a job names its attempt.

Times that are called `sent_at` are on the worker's own clock, and are only echoed.

The protocol grows by addition: a new field goes last and has a default. The messages that see a running job
out keep their bytes in every version from 2 on, so a worker and a distributor of any two can finish a job.
"""

from collections.abc import Iterable
from enum import IntEnum
from typing import Annotated, Final

from msgspec import Meta, Struct

from actorsched.nodes.protocol import VERSION
from actorsched.nodes.protocol.messages.health import Fault, Gpu, GpuLoad, ShortText
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.resources import Inventory, inventory_of
from actorsched.nodes.protocol.specs import (
    MOST_SLOTS,
    Interval,
    JobId,
    Label,
    Options,
    Outcome,
    Seconds,
    Spec,
    Values,
)

STDOUT: Final = 1
STDERR: Final = 2
RESULT: Final = 3  # A function's pickled value or exception, kept like output.
CHECKPOINT: Final = 4  # An attempt's first. Each later one is a stream of its own, with a higher number.
LARGEST_CHECKPOINT = 64 << 20
LONGEST_BRIEF_ITEM = 1024  # Bytes that an ending may carry in a report that is not bulky.
MOST_AWAITED = 1000
SHORTEST_LEASE, LONGEST_LEASE = 1.0, 300.0
PULSES_PER_LEASE = 8  # Heartbeats and pulses come this many times in the shortest lease.

# In pulse periods. A distributor acts only for BROKEN_AFTER from the start of its last pulse, so whoever has
# seen the pulse stand still for STILL_AFTER knows that it is not acting.
BROKEN_AFTER = 2.0
STILL_AFTER = 2.5

Attempt = tuple[int, int]  # The job, and the attempt's number.
Size = Annotated[int, Meta(ge=0, le=1 << 62)]
# Of a pulse or a lease.
Period = Annotated[float, Meta(ge=SHORTEST_LEASE / PULSES_PER_LEASE, le=LONGEST_LEASE)]
UnixTime = Annotated[float, Meta(ge=0, le=1e11)]
Stream = Annotated[int, Meta(ge=STDOUT, le=1 << 62)]


class Message(Struct, frozen=True, array_like=True, tag=True):
    pass


class ProcessId(Struct, frozen=True, array_like=True):
    """Names a process for good: a pid alone means nothing after it is reused, or after a reboot."""

    host: str
    machine: str
    boot: str
    pid_namespace: int
    pid: int
    start_ticks: int


class Identity(Struct, frozen=True, array_like=True):
    """A worker. It is also stored, so a new field goes last and has a default."""

    id: Annotated[str, Meta(pattern="^[0-9a-z-]+$")]  # Random for each start; the name is only a label.
    name: str
    slots: Annotated[int, Meta(ge=1, le=MOST_SLOTS)]
    process: ProcessId
    allocation: str | None = None  # Its Slurm job.
    python: str = ""  # Such as "3.12".
    memory: Size = 1 << 62
    labels: tuple[Label, ...] = ()
    time_limit: Seconds | None = None  # Of its whole life.
    repairs: bool = False  # It has an --on-fault command.
    launch: str | None = None  # The allocator's name for the request that started it.

    def inventory(self, gpus: Iterable[Gpu] = ()) -> Inventory:
        """What is free on it while it is empty. The scheduler and the worker both start from this."""
        return inventory_of(self.slots, self.memory, gpus)


class Pulse(Struct, frozen=True, array_like=True):
    """What the distributor keeps rewriting in the state folder."""

    epoch: int
    count: int
    period: Period


class Load(Struct, frozen=True, array_like=True):
    """Of the worker's whole machine."""

    cpu_percent: Annotated[float, Meta(ge=0, le=1e6)] = 0.0
    memory_used: int = 0
    memory_total: int = 0
    gpus: tuple[GpuLoad, ...] = ()


# From the worker


class Condition(Message, frozen=True):
    """All that the worker knows of its own fitness. It is sent whenever it changes."""

    gpus: tuple[Gpu, ...] = ()
    busy: tuple[tuple[str, ShortText], ...] = ()  # GPUs, by id, that are not to be used for now, and why.
    faults: tuple[Fault, ...] = ()  # Found with no job involved. They stand until they pass, or `Resumed`.
    unready: ShortText | None = None  # Why it takes no job for now, such as "its first checks are running".
    warning: ShortText | None = None  # For people, such as why NVML does not answer.


class Hello(Message, frozen=True):
    worker: Identity
    connection: int  # Counts up, so that a greeting that was delayed cannot undo a newer one.
    holds: list[Attempt]  # Running, or ended and not yet acknowledged.
    lease_left: Seconds
    heartbeat: "Heartbeat"
    condition: Condition = Condition()
    time_left: Seconds | None = None  # Until the margin at the end of its life.
    starts_left: Size | None = None  # Until it retires.
    protocol: int = VERSION
    capabilities: tuple[Label, ...] = ()


class Heartbeat(Message, frozen=True):
    sent_at: float
    oldest_job_age: Seconds
    load: Load
    has_outcomes: bool = False  # Some endings are not acknowledged yet.


class Waiting(Message, frozen=True):
    """It has its slot, and something on the worker holds it up."""

    job: int
    attempt: int
    reason: JobReason | None  # It is None when the wait is over.


class Awaiting(Message, frozen=True):
    """It waits for these jobs, and lends them its slots meanwhile. With none, it has its slots back."""

    job: int
    attempt: int
    jobs: tuple[Interval, ...]  # The first MOST_AWAITED of them count.


class Started(Message, frozen=True, gc=False):
    job: int
    attempt: int
    at: UnixTime


class Output(Message, frozen=True, gc=False):
    job: int
    attempt: int
    stream: Stream
    offset: Size
    data: bytes
    head: Size | None = None  # Past the limit on kept output: this replaces all after the first `head` bytes.


class Checkpointed(Message, frozen=True):
    """All of this stream has been sent. It replaces the job's checkpoint, unless that is a later one."""

    job: int
    attempt: int
    stream: Annotated[int, Meta(ge=CHECKPOINT, le=1 << 62)]
    size: Size | None  # None: the job has deleted its checkpoint.


class Walltime(IntEnum):
    """What an eviction at the end of the worker's life says of the job."""

    STARTED_LATE = 1
    HAD_IT_ALL = 3  # It started when the worker was new.


class Ended(Message, frozen=True, gc=False):
    job: int
    attempt: int
    outcome: Outcome
    reason: JobReason | None = None
    status: Annotated[int, Meta(ge=-255, le=255)] | None = None  # The exit code, or minus the signal.
    started: UnixTime | None = None
    run_time: Seconds | None = None
    cpu_time: Annotated[float, Meta(ge=0, le=1e15)] | None = None
    peak_memory: Size | None = None
    peak_memory_below: Size | None = None  # All that is known of a job that was too brief and small to see.
    stdout_size: Size = 0
    stderr_size: Size = 0
    dropped: Size = 0  # Bytes of output that were not kept.
    stdout: bytes = b""  # The end of each stream, as far as no `Output` has carried it.
    stderr: bytes = b""
    not_retryable: bool = False  # Another try cannot help.
    result_size: Size = 0
    result: bytes = b""
    fault: Fault | None = None  # Then it counts as evicted, unless it succeeded or was cancelled.
    walltime: Walltime | None = None
    worker_lacks: bool = False  # Its folder, its program or room for its inputs, so it never began.

    @property
    def size(self) -> int:
        """Of the streams that it carries."""
        return len(self.stdout) + len(self.stderr) + len(self.result)

    def chunks(self) -> list[Output]:
        """The streams that it carries."""
        streams = (
            (STDOUT, self.stdout, self.stdout_size),
            (STDERR, self.stderr, self.stderr_size),
            (RESULT, self.result, self.result_size),
        )
        attempt = self.job, self.attempt
        return [Output(*attempt, stream, size - len(data), data) for stream, data, size in streams if data]


class Succeeded(Message, frozen=True):
    """Only its epilog is left, which cannot undo that. So this is how it ended, should no `Ended` come."""

    job: int
    attempt: int
    ended: Ended


Item = Waiting | Awaiting | Started | Output | Checkpointed | Succeeded | Ended


class Report(Message, frozen=True):
    """Kept, and sent again on each new connection, until it is acknowledged."""

    number: int
    items: list[Item]
    is_bulky: bool = False  # A later report that is not may be saved first.


class Returned(Message, frozen=True):
    """These never started here, and never will."""

    attempts: list[Attempt]


class Leaving(Message, frozen=True):
    """Send no more jobs, and say `Farewell` when those that are here have ended."""

    reason: ShortText = "it is leaving"


class Handover(Message, frozen=True):
    """What a worker that has ended did not get to report. It may come more than once, before `Gone`."""

    worker: str
    items: list[Item]


class Gone(Message, frozen=True):
    """This worker is dead, and so is everything that it started."""

    worker: str
    reason: str
    has_reported_all: bool = False  # So the jobs that it still holds never started.


# From the distributor


class Lease(Message, frozen=True):
    sent_at: float
    seconds: Period


class Welcome(Message, frozen=True):
    epoch: int
    shortest_lease: Period
    lease: Lease
    replaced: list[Attempt]  # The worker must kill these.


class Environment(Message, frozen=True):
    """A submitter's variables, sent once and then referred to."""

    digest: bytes
    variables: bytes
    forget_others: bool


class Start(Message, frozen=True, gc=False):
    job: JobId
    attempt: Size
    spec: Spec
    options: Options
    environment: bytes
    values: Values
    checkpoint: Size = 0  # The attempt that left one.
    gpus: tuple[str, ...] = ()  # By id.
    checkpoint_stream: Stream = CHECKPOINT
    checkpoint_size: Size = 0
    borrows: bool = False  # It may use the slots of jobs that are `Awaiting`.

    @property
    def has_inputs(self) -> bool:
        """Whether the worker has files to fetch for it."""
        if (function := self.spec.function) is None:
            return bool(self.checkpoint)
        return bool(
            self.checkpoint or function.blobs or function.results or len(self.values or function.values) > 1
        )


class Recall(Message, frozen=True):
    """Give these back, unless they have started."""

    attempts: list[Attempt]


class Cancel(Message, frozen=True):
    job: int
    attempt: int


class Evict(Message, frozen=True):
    job: int
    attempt: int
    reason: JobReason


class Retire(Message, frozen=True):
    """Finish what runs, and leave."""

    reason: ShortText = "it was told to"


class Repair(Message, frozen=True):
    """The node is drained and empty: run --on-fault. It is sent again on each connection, to be done once."""

    number: int
    fault: Fault


class Resumed(Message, frozen=True):
    """A person has put the node, or these GPUs, back in use: drop the faults that were found there."""

    gpus: tuple[str, ...] = ()


class Ack(Message, frozen=True):
    """Also of all earlier reports. But only that of a bulky report stands for the earlier bulky ones."""

    report: int


class Check(Message, frozen=True):
    """A worker of your machine has gone quiet. If it is dead, clean up after it and say `Gone`."""

    worker: str
    process: ProcessId


class Farewell(Message, frozen=True):
    """The answer to `Leaving`, once all that the worker held is accounted for."""


FromWorker = Hello | Heartbeat | Condition | Report | Returned | Leaving | Gone
AboutJobs = Environment | Start | Recall | Cancel | Evict | Ack
ToWorker = Welcome | Lease | AboutJobs | Check | Retire | Repair | Resumed | Farewell
