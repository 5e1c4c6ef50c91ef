"""What a journal holds, and how that is written as bytes.

A journal is a row of frames. A frame is its payload's length and CRC-32, of four bytes each, and then the
payload: one byte of version, and a msgpack list of records with named fields. Each frame has its own version,
so a run that an older release began is only added to, and is never rewritten under its lock.

Any change to a record, or to a type in one, needs a new `VERSION` and a step in `_UPGRADES`.
"""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from actorsched.actors import codec
from actorsched.dagman.core.events import Stopped
from actorsched.dagman.progress import NodeProgress, PartResult
from actorsched.dagman.settings import DagRequest

VERSION = 2
HEAD = 8


class _JournalStruct(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Cluster(_JournalStruct, frozen=True):
    fingerprint: str
    folder: str | None
    is_temporary: bool


class ManagerProcess(_JournalStruct, frozen=True):
    host: str
    machine: str
    boot: str
    pid_namespace: int
    pid: int
    start_ticks: int


class Began(_JournalStruct, frozen=True, tag="Began"):
    run: str
    number: int  # This is $(DAGManJobId).
    at: float
    rescue: str | None
    force: bool  # It still holds for the sub-DAGs that start after the run is taken up.


class Attached(_JournalStruct, frozen=True, tag="Attached"):
    """A manager has begun the run, or taken it up."""

    process: ManagerProcess
    request: DagRequest
    cluster: Cluster
    names: list[str]
    caller: str  # For a sub-DAG, this is the attempt of the node that runs it.


class Queued(_JournalStruct, frozen=True, tag="Queued"):
    """A node's job is about to be submitted."""

    node: str
    attempt: int
    cluster: int  # This is $(Cluster).
    logs: list[str | None]  # This and `errors` have an entry for each process.
    errors: list[str | None]


class Placed(_JournalStruct, frozen=True, tag="Placed"):
    node: str
    first: int  # This is the id of its first job. The others follow it.


class ProcessRecord(_JournalStruct, frozen=True, tag="Process"):
    node: str
    index: int
    result: PartResult | None  # None means that it has started.


class Nested(_JournalStruct, frozen=True, tag="Nested"):
    """A node is about to run this sub-DAG, whose own journal has its jobs."""

    node: str
    dag: str
    folder: str


class Rescued(_JournalStruct, frozen=True, tag="Rescued"):
    path: str | None


class RunFinished(_JournalStruct, frozen=True, tag="Finished"):
    code: int
    at: float


Record = (
    Began
    | Attached
    | NodeProgress
    | Queued
    | Placed
    | ProcessRecord
    | Nested
    | Stopped
    | Rescued
    | RunFinished
)


class DamagedJournal(Exception):
    """Its text says what is wrong with the frame after the last one that was read."""


class TooNew(Exception):
    def __init__(self, version: int) -> None:
        self.version = version


def frame(records: Sequence[Record]) -> bytes:
    payload = bytes([VERSION]) + codec.encode(records)
    return len(payload).to_bytes(4) + zlib.crc32(payload).to_bytes(4) + payload


def frames(data: bytes) -> Iterator[tuple[list[Record], int]]:
    """It gives each frame's records and end, up to any torn tail. It raises for damage or a new version."""
    start = 0
    while payload := _payload_at(data, start):
        yield _decode(payload), (start := start + HEAD + len(payload))
    if not _is_torn(data[start:]):
        raise DamagedJournal("a record does not match its checksum")


def _payload_at(data: bytes, start: int) -> bytes | None:
    """It gives None unless a whole frame with the right checksum starts there."""
    end = start + HEAD + int.from_bytes(data[start : start + 4])
    payload = data[start + HEAD : end] if end <= len(data) else None
    return payload if payload and _matches(payload, data[start : start + HEAD]) else None


def _matches(payload: bytes, head: bytes) -> bool:
    return zlib.crc32(payload) == int.from_bytes(head[4:HEAD])


def _is_torn(tail: bytes) -> bool:
    """An unfinished write leaves the start of one frame, and then nothing or zeros."""
    if len(written := tail.rstrip(b"\0")) <= HEAD:
        return True
    is_short = len(written) < HEAD + int.from_bytes(tail[:4])
    if not is_short or _version_of(tail[HEAD:]) > VERSION or _matches(tail[HEAD:], tail):
        return False
    # A damaged length looks short too, but whole frames follow it.
    small_lengths = re.finditer(rb"(?=[\0-\7](?!\0\0\0))", written)
    return not any(_payload_at(tail, match.start()) for match in small_lengths)


def _version_of(payload: bytes) -> int:
    """Version 1 had no such byte. It began with the marker of its list, which is above 127."""
    return payload[0] if payload[0] < 128 else 1


def _decode(payload: bytes) -> list[Record]:
    if (version := _version_of(payload)) > VERSION:
        raise TooNew(version)
    records: list[Record]
    try:
        if version == VERSION:
            records = codec.decode(payload[1:], list[Record])
        else:
            plain = codec.decode(payload if version == 1 else payload[1:], list[Any])
            for step in range(version, VERSION):
                plain = list(map(_UPGRADES[step], plain))
            records = msgspec.convert(plain, list[Record])
    except (ValueError, LookupError, TypeError, msgspec.ValidationError) as error:
        raise DamagedJournal("a record matches its checksum, but cannot be understood") from error
    return records


# Version 1, of release 0.1.0, gave its fields by position.
_FIELDS_IN_1 = {
    "Began": "type run number at rescue force",
    "Attached": "type process request cluster names caller",
    "Progress": "type name state attempt pre result",
    "Queued": "type node attempt cluster logs errors",
    "Placed": "type node first",
    "Process": "type node index result",
    "Nested": "type node dag folder",
    "Stopped": "type status code reason",
    "Rescued": "type path",
    "Finished": "type code at",
    "Attached.process": "host machine boot pid_namespace pid start_ticks",
    "Attached.cluster": "fingerprint folder is_temporary",
    "Progress.result": "value reason words cluster exits",
    "Process.result": "value reason words cluster exits",
}


def _name_fields(values: Sequence[Any], kind: str = "") -> dict[str, Any]:
    kind = kind or values[0]
    record = dict(zip(_FIELDS_IN_1[kind].split(), values, strict=True))
    for name, value in record.items():
        if value is not None and f"{kind}.{name}" in _FIELDS_IN_1:
            record[name] = _name_fields(value, f"{kind}.{name}")
    return record


# Each step takes a plain record of its version to the next one.
_UPGRADES: dict[int, Callable[[Any], Any]] = {1: _name_fields}
