"""The values that are stored whole: msgpack maps, by the names here, without the fields at their default.

They are apart from the wire's types, so that a change to those cannot change the file. A field that is added
there needs one here, with a default that means what its absence meant. Never rename one or change a default.
"""

from functools import lru_cache
from typing import Any, TypeVar

from msgspec import Struct, convert, json

from actorsched.actors import codec
from actorsched.nodes.distributor.store.tables import escaped
from actorsched.nodes.protocol import specs
from actorsched.nodes.protocol.messages import allocations, cluster, work
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.scheduling.records import NodeRow

T = TypeVar("T")
Texts = tuple[str, ...]


class StoredRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    pass


class StoredReason(StoredRecord, frozen=True):
    """It is stored as JSON, so that a query can read it."""

    kind: str
    facts: dict[str, "str | int | float | bool | StoredReason | None"] = {}


class StoredOptions(StoredRecord, frozen=True):
    slots: int = 1
    time: float | None = None
    priority: int = 0
    retries: int = 0
    once: bool = False
    max_running: int | None = None
    grace: float = 30.0
    evict_signal: int = 15
    memory: int | None = None
    gpus: float = 0.0
    labels: Texts = ()


class StoredFunction(StoredRecord, frozen=True):
    python: str
    reuse: int
    code: bytes
    blobs: Texts = ()
    results: tuple[tuple[int, int, bool], ...] = ()
    values: Texts = ()


class StoredSpec(StoredRecord, frozen=True):
    name: str
    argv: Texts = ()
    cwd: str = "/"
    env: tuple[tuple[str, str], ...] = ()
    output: str | None = None
    error: str | None = None
    columns: Texts = ()
    function: StoredFunction | None = None


class StoredProcess(StoredRecord, frozen=True):
    host: str
    machine: str
    boot: str
    pid_namespace: int
    pid: int
    start_ticks: int


class StoredIdentity(StoredRecord, frozen=True):
    id: str
    name: str
    slots: int
    process: StoredProcess
    memory: int
    allocation: str | None = None
    python: str = ""
    labels: Texts = ()
    time_limit: float | None = None
    repairs: bool = False
    launch: str | None = None


class StoredDrain(StoredRecord, frozen=True):
    cause: str
    reason: str
    boot: str
    gpu: str | None = None
    job: int | None = None
    doubtful: bool = False
    repairer: str | None = None


class StoredNode(StoredRecord, frozen=True):
    name: str
    host: str
    drains: tuple[StoredDrain, ...]
    repairs: int
    repaired_at: float


class StoredEvent(StoredRecord, frozen=True):
    at: float
    kind: str
    text: str
    facts: dict[str, Any]
    number: int


class StoredOffer(StoredRecord, frozen=True):
    slots: int | None = None
    memory: int | None = None
    gpus: int | None = None
    python: str | None = None
    labels: Texts = ()
    time_limit: float | None = None
    retire_after: int | None = None
    name: str | None = None
    is_cut_short: bool = False


class StoredPlan(StoredRecord, frozen=True):
    system: str
    most: int
    offer: StoredOffer
    worker_options: Texts = ()
    arguments: Texts = ()
    hosts: Texts = ()
    time: float | None = None
    nodes: int = 1
    setup: Texts = ()
    program: str | None = None
    cwd: str = "/"
    idle_timeout: float | None = None


class StoredAllocation(StoredRecord, frozen=True):
    launch: str
    host: str
    submitted: float
    state: str
    time: float | None = None
    id: str | None = None
    cluster: str | None = None
    reason: str | None = None
    log: str | None = None
    workers: Texts = ()
    has_worked: bool = False
    given_up: str | None = None
    is_dead: bool = False


class StoredObservedShape(StoredRecord, frozen=True):
    offer: StoredOffer
    quickest_start: float
    slowest_start: float


class StoredProgress(StoredRecord, frozen=True):
    launches: int
    allocations: tuple[StoredAllocation, ...]
    shapes: dict[str, StoredObservedShape]
    host_names: dict[str, str]
    problem: str | None = None
    retry_at: float | None = None
    misfit: str | None = None


STORED_AS: dict[type, type[StoredRecord]] = {
    specs.Options: StoredOptions,
    specs.Spec: StoredSpec,
    work.Identity: StoredIdentity,
    NodeRow: StoredNode,
    cluster.Event: StoredEvent,
    allocations.Plan: StoredPlan,
    allocations.Progress: StoredProgress,
}


def pack(value: Struct) -> bytes:
    return codec.encode(convert(value, STORED_AS[type(value)], from_attributes=True))


def unpack(data: bytes, kind: type[T]) -> T:
    """Raises ValueError for data that is no such record."""
    return convert(codec.decode(data, STORED_AS[kind]), kind, from_attributes=True)


def pack_reason(reason: JobReason | None) -> str | None:
    return None if reason is None else json.encode(_stored_reason(reason)).decode()


@lru_cache(maxsize=256)
def unpack_reason(text: str | None) -> JobReason | None:
    """Raises ValueError for text that is no reason."""
    return None if text is None else _reason(json.decode(text, type=StoredReason))


def _stored_reason(reason: JobReason) -> StoredReason:
    facts: dict[str, Any] = dict(reason.facts)
    for name, fact in reason.facts.items():
        if isinstance(fact, JobReason):
            facts[name] = _stored_reason(fact)
        elif isinstance(fact, str):  # It may quote a file name that is not UTF-8.
            facts[name] = escaped(fact)
    return StoredReason(escaped(reason.kind), {escaped(name): fact for name, fact in facts.items()})


def _reason(stored: StoredReason) -> JobReason:
    facts = stored.facts.items()
    return JobReason(
        stored.kind, {name: _reason(fact) if isinstance(fact, StoredReason) else fact for name, fact in facts}
    )


pack_options = lru_cache(maxsize=256)(pack)


@lru_cache(maxsize=256)  # The cache also makes equal options one object.
def unpack_options(data: bytes) -> specs.Options:
    return unpack(data, specs.Options)
