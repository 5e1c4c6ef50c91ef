"""The records of a will, in each version that has been released, and their meaning in today's messages.

They are types of their own, so that a change to a message cannot change what an older will says.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from actorsched.actors import codec
from actorsched.nodes.protocol import reason_sentences
from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.messages.health import Fault
from actorsched.nodes.protocol.reasons import JobReason

Message = work.Handover | work.Gone


# Version 2. Each type has the name of its message, and each field the name of the message's.


class _Record(Struct, tag=lambda name: name.removeprefix("_"), omit_defaults=True):
    pass


class _OfAttempt(_Record):
    job: int
    attempt: int


class _JobReason(_Record):
    kind: str
    facts: dict[str, "str | int | float | bool | _JobReason | None"]


class _Waiting(_OfAttempt):
    reason: _JobReason | None


class _Started(_OfAttempt):
    at: float


class _Output(_OfAttempt):
    stream: int
    offset: int
    data: bytes
    head: int | None


class _Checkpointed(_OfAttempt):
    stream: int
    size: int | None


class _Fault(_Record):
    cause: str
    reason: str
    gpus: tuple[str, ...]


class _Ended(_OfAttempt):
    outcome: str
    reason: _JobReason | None
    status: int | None
    started: float | None
    run_time: float | None
    cpu_time: float | None
    peak_memory: int | None
    peak_memory_below: int | None
    stdout_size: int
    stderr_size: int
    dropped: int
    stdout: bytes
    stderr: bytes
    not_retryable: bool
    result_size: int
    result: bytes
    fault: _Fault | None
    walltime: int | None
    worker_lacks: bool


class _Succeeded(_OfAttempt):
    ended: _Ended


class _Handover(_Record):
    worker: str
    items: list[_Waiting | _Started | _Output | _Checkpointed | _Succeeded | _Ended]


class _Gone(_Record):
    worker: str
    reason: str
    has_reported_all: bool


RECORDS: dict[type, type] = {
    JobReason: _JobReason,
    work.Waiting: _Waiting,
    work.Started: _Started,
    work.Output: _Output,
    work.Checkpointed: _Checkpointed,
    Fault: _Fault,
    work.Ended: _Ended,
    work.Succeeded: _Succeeded,
    work.Handover: _Handover,
    work.Gone: _Gone,
}
_MESSAGES = {record: message for message, record in RECORDS.items()}


def encode(message: Message) -> bytes:
    return codec.encode(_convert(message, RECORDS))


def read_version_2(records: Iterable[bytes]) -> Iterator[Message]:
    for data in records:
        yield _checked(_convert(codec.decode(data, _Handover | _Gone), _MESSAGES))


def _convert(value: Any, counterparts: dict[type, type]) -> Any:
    """Leaves out items that have no counterpart, as they mean nothing once their worker has ended."""
    if isinstance(value, list):
        return [_convert(item, counterparts) for item in value if type(item) in counterparts]
    if isinstance(value, dict):
        return {name: _convert(fact, counterparts) for name, fact in value.items()}
    if (kind := counterparts.get(type(value))) is None:
        return value
    names = kind.__struct_fields__  # type: ignore[attr-defined]
    fields = {name: _convert(field, counterparts) for name, field in asdict(value).items() if name in names}
    if isinstance(value, _OfAttempt1) and fields.get("reason") is not None:
        fields["reason"] = reason_sentences.upgrade(fields["reason"])
    return kind(**fields)


def _checked(message: Message) -> Message:
    """It gets the checks of a message that arrives, and its words and numbers become members of enums."""
    checked: Message = codec.decode(codec.encode(message), Message)
    return checked


# Version 1, of release 0.1.0: what the worker would have said on one more connection. Fields go by their
# position, and those after the last that matters are left out.


class _Said(Struct, array_like=True, tag=lambda name: name.removeprefix("_").removesuffix("1")):
    pass


class _Identity1(Struct, array_like=True):
    id: str


class _Hello1(_Said):
    worker: _Identity1
    connection: int
    holds: list[tuple[int, int]]


class _Leaving1(_Said):
    reason: str


class _OfAttempt1(_Said):
    job: int
    attempt: int


class _Waiting1(_OfAttempt1):
    reason: str | None


class _Started1(_OfAttempt1):
    at: float


class _Output1(_OfAttempt1):
    stream: int
    offset: int
    data: bytes
    head: int | None


class _Fault1(Struct, array_like=True):
    cause: str
    reason: str
    gpus: tuple[str, ...]


class _Ended1(_OfAttempt1):
    outcome: str
    reason: str | None
    status: int | None
    started: float | None
    run_time: float | None
    cpu_time: float | None
    peak_memory: int | None
    peak_memory_below: int | None
    stdout_size: int
    stderr_size: int
    dropped: int
    stdout: bytes
    stderr: bytes
    not_retryable: bool
    result_size: int
    result: bytes
    checkpoint: bool | None  # True: stream 4 is whole. False: the job has deleted its checkpoint.
    fault: _Fault1 | None
    walltime: int | None


class _Succeeded1(_OfAttempt1):
    ended: _Ended1


class _Report1(_Said):
    number: int
    items: list[_Waiting1 | _Started1 | _Output1 | _Succeeded1 | _Ended1]


_CHECKPOINT1 = 4
_MESSAGES1: dict[type, type] = {
    _Waiting1: work.Waiting,
    _Started1: work.Started,
    _Output1: work.Output,
    _Fault1: Fault,
    _Ended1: work.Ended,
    _Succeeded1: work.Succeeded,
}


def read_version_1(records: Iterable[bytes]) -> Iterator[Message]:
    """A checkpoint has the size 0 if the will has none of it, though the state file may have all of it."""
    worker, reason = "", ""
    unreported: set[work.Attempt] = set()
    sizes: dict[work.Attempt, int] = {}
    for data in records:
        match codec.decode(data, _Hello1 | _Leaving1 | _Report1):
            case _Hello1(identity, _, holds):
                worker, unreported = identity.id, set(holds)
            case _Leaving1() as leaving:
                reason = leaving.reason
            case _Report1(_, said):
                items: list[work.Item] = []
                for item in said:
                    attempt = item.job, item.attempt
                    if isinstance(item, _Output1) and item.stream == _CHECKPOINT1:
                        sizes[attempt] = item.offset + len(item.data)
                    elif isinstance(item, _Ended1):
                        unreported.discard(attempt)
                        if item.checkpoint is not None:
                            size = sizes.get(attempt, 0) if item.checkpoint else None
                            items.append(work.Checkpointed(*attempt, work.CHECKPOINT, size))
                    items.append(_convert(item, _MESSAGES1))
                yield _checked(work.Handover(worker, items))
    if worker and not unreported:
        yield work.Gone(worker, reason, has_reported_all=True)
