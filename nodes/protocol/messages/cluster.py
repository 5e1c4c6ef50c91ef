"""What clients ask about the cluster itself, as opposed to its jobs."""

from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct

from actorsched.nodes.protocol.messages.allocations import AllocatorChange, AllocatorReply, ListAllocators
from actorsched.nodes.protocol.messages.health import Cause, Gpu, GpuLoad, ShortText, is_shared
from actorsched.nodes.protocol.messages.live_views import LiveViewRead, LiveViewReply, ReadTree
from actorsched.nodes.protocol.messages.work import Load, Message
from actorsched.nodes.protocol.specs import JobId, Seconds

LARGEST_PUBLICATION = 64 << 20

Name = Annotated[str, Meta(min_length=1, max_length=4200)]
Disk = Literal["ok", "nearly full", "full"]
Facts = dict[str, str | int | float | bool | list[str] | None]


class ListWorkers(Message, frozen=True):
    pass


class GpuInfo(Struct, frozen=True, array_like=True):
    gpu: Gpu
    state: Literal["ready", "busy", "drained"]  # Busy with someone else's process.
    reason: str | None
    reserved: float  # From 0 to 1.
    load: GpuLoad | None


WorkerStatus = Literal["starting", "ready", "paused", "draining", "drained", "lost"]


class WorkerInfo(Struct, frozen=True, array_like=True):
    name: str
    state: WorkerStatus
    reason: str | None
    host: str
    pid: int | None = None  # None for a drained node whose worker is away.
    slots: int = 0
    slots_used: int = 0
    running: int = 0
    memory: int = 0  # Bytes that it offers to jobs.
    memory_reserved: int = 0
    load: Load = Load()
    gpus: tuple[GpuInfo, ...] = ()
    labels: tuple[str, ...] = ()
    allocation: str | None = None
    time_left: float | None = None
    drained_by: tuple[Cause, ...] = ()

    @property
    def usable_slots(self) -> int:
        """For totals. Of what a worker that is out of service has, only that which is still in use counts."""
        return self.slots if self.state == "ready" else self.slots_used


def usable_gpus(workers: Iterable[WorkerInfo]) -> list[GpuInfo]:
    """For totals. A device that several workers of one host offer counts once."""
    found = {
        (worker.host, gpu.gpu.id, None if is_shared(gpu.gpu.id) else place): gpu
        for place, worker in enumerate(workers)
        for gpu in worker.gpus
        if gpu.reserved or worker.state == gpu.state == "ready"
    }
    return list(found.values())


class Workers(Message, frozen=True):
    workers: list[WorkerInfo]
    disk: Disk = "ok"  # Of the state folder.


class Drain(Message, frozen=True):
    worker: Name
    gpu: str | None = None  # Its index or id.
    now: bool = False  # Evict what runs there.
    reason: ShortText | None = None


class Resume(Message, frozen=True):
    worker: Name
    gpu: str | None = None


class RetireWorker(Message, frozen=True):
    worker: Name


class Move(Message, frozen=True):
    job: JobId
    to: Name | None = None


class Affected(Message, frozen=True):
    """The answer to those four."""

    running: int  # Jobs, on the worker or GPU.
    changed: bool = True


class ListUnfinished(Message, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=1000)]


class Unfinished(Message, frozen=True):
    numbers: list[int]  # Of submissions: those with a job on a worker, then the oldest.


class WhyUnfinished(Message, frozen=True):
    job: JobId


# What it takes for a job to get on: a person, a worker that suits it, room on one, or only time.
Wants = Literal["user", "worker", "room", "time"]


class Standing(Message, frozen=True):
    awaits: int | None  # The job that the one asked about waits for.
    job: int  # The one asked about, or the one at the end of its chain of dependencies. The rest is of this.
    text: str  # What follows "job 12".
    command: str  # After "actorsched".
    wants: Wants


class Event(Struct, frozen=True, array_like=True):
    """Something that a person would care about."""

    at: float  # Unix time.
    kind: str
    text: str
    facts: Facts
    number: int

    def as_json(self) -> dict[str, object]:
        own = {"event": self.kind, "time": self.at, "message": self.text}
        return own | {name: fact for name, fact in self.facts.items() if name not in own}


class Announce(Message, frozen=True):
    """A client's own event."""

    kind: Annotated[str, Meta(pattern="^[a-z_]{1,64}$")]
    text: Annotated[str, Meta(max_length=10_000)]
    facts: Facts = {}  # noqa: RUF012  # msgspec copies the default.


class ReadEvents(Message, frozen=True):
    after: int | None = None  # An event's number. None: the latest ones.
    limit: Annotated[int, Meta(ge=0, le=10_000)] = 1000
    timeout: Seconds = 0.0  # How long to wait if there are none yet.


class Events(Message, frozen=True):
    events: list[Event]
    last: int  # The `after` to go on with.


class Publish(Message, frozen=True):
    """For other clients to read. The distributor keeps the latest of each name, and of the newest names."""

    topic: Name
    name: Name
    data: Annotated[bytes, Meta(max_length=LARGEST_PUBLICATION)]


class ReadPublished(Message, frozen=True):
    topic: Name
    name: Name | None = None  # None: all of the topic, without their data.


class Publication(Struct, frozen=True, array_like=True):
    name: str
    at: float
    data: bytes


class Published(Message, frozen=True):
    publications: list[Publication]  # Newest first.


WorkerRequest = ListWorkers | Drain | Resume | RetireWorker | Move
ClusterRead = ReadEvents | Publish | ReadPublished | LiveViewRead | ListAllocators  # The store answers these.
ClusterRequest = (
    WorkerRequest | WhyUnfinished | ListUnfinished | Announce | ReadTree | AllocatorChange | ClusterRead
)
ClusterReply = (
    Workers | Affected | Standing | Unfinished | Events | Published | LiveViewReply | AllocatorReply
)
