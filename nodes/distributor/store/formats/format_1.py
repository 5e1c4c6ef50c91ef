"""Format 1, of release 0.1.0, and how it becomes format 2. Its records were arrays, and it had no checksums.

What it says of format 1 is history: it must not change, nor use the types of the wire.
"""

import sqlite3
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, Literal

from msgspec import Meta, convert, defstruct
from msgspec.structs import replace

from actorsched.actors import codec
from actorsched.nodes.distributor.store import blobs, completeness, records, tables, tombstones
from actorsched.nodes.distributor.store.schema import NEEDS_SUCCESS
from actorsched.nodes.distributor.store.tables import Row
from actorsched.nodes.protocol import ids, placeholders, reason_sentences

TABLES = """
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE environments (digest BLOB PRIMARY KEY, variables BLOB NOT NULL);
CREATE TABLE submissions (
    number INTEGER PRIMARY KEY, submitted REAL NOT NULL, name TEXT NOT NULL, environment BLOB NOT NULL,
    key BLOB, options BLOB NOT NULL, spec BLOB NOT NULL
);
CREATE INDEX submissions_by_key ON submissions (key) WHERE key IS NOT NULL;
CREATE TABLE forgotten_keys (number INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE);
CREATE TABLE pages (
    number INTEGER NOT NULL, page INTEGER NOT NULL, rows BLOB NOT NULL, UNIQUE (number, page)
);
CREATE TABLE jobs (
    first INTEGER PRIMARY KEY, last INTEGER NOT NULL, step INTEGER NOT NULL, state TEXT NOT NULL,
    attempt INTEGER NOT NULL, worker TEXT, failures INTEGER NOT NULL, losses INTEGER NOT NULL,
    careful INTEGER NOT NULL, intent TEXT, reason TEXT, finished REAL, options BLOB,
    checkpoint INTEGER NOT NULL, stalls INTEGER NOT NULL, gpus TEXT
);
CREATE INDEX failed_jobs ON jobs (first) WHERE state = 'failed';
CREATE TABLE attempts (
    job INTEGER NOT NULL, attempt INTEGER NOT NULL, worker TEXT NOT NULL, started REAL, ended REAL,
    outcome TEXT, reason TEXT, status INTEGER, run_time REAL, cpu_time REAL, peak_memory INTEGER,
    peak_memory_below INTEGER, stdout_size INTEGER NOT NULL, stderr_size INTEGER NOT NULL,
    dropped INTEGER NOT NULL, result_size INTEGER NOT NULL, gpus TEXT, allocation TEXT,
    PRIMARY KEY (job, attempt)
) WITHOUT ROWID;
CREATE INDEX notable_attempts ON attempts (ended, worker, outcome, run_time)
WHERE outcome IS NOT 'succeeded' OR run_time >= 1;
CREATE TABLE output (
    job INTEGER NOT NULL, attempt INTEGER NOT NULL, stream INTEGER NOT NULL, reaches INTEGER NOT NULL,
    data BLOB NOT NULL, UNIQUE (job, attempt, stream, reaches)
);
CREATE TABLE needs (
    number INTEGER NOT NULL, kind INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
    UNIQUE (number, kind, first, last)
);
CREATE INDEX needed_results ON needs (first) WHERE kind = 2;
CREATE TABLE blobs (
    name TEXT NOT NULL, offset INTEGER NOT NULL, size INTEGER NOT NULL, data BLOB NOT NULL,
    UNIQUE (name, offset)
);
CREATE TABLE blob_uses (number INTEGER NOT NULL, name TEXT NOT NULL, UNIQUE (number, name));
CREATE TABLE workers (id TEXT PRIMARY KEY, identity BLOB NOT NULL);
CREATE TABLE nodes (name TEXT NOT NULL, host TEXT NOT NULL, node BLOB NOT NULL, UNIQUE (name, host));
CREATE TABLE events (number INTEGER PRIMARY KEY, event BLOB NOT NULL);
CREATE TABLE published (
    topic TEXT NOT NULL, name TEXT NOT NULL, at REAL NOT NULL, data BLOB NOT NULL, UNIQUE (topic, name)
);
CREATE TABLE allocators (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, plan BLOB NOT NULL, removal TEXT, progress BLOB NOT NULL
);
"""

_CHECKPOINT = 4  # The stream of an attempt's only checkpoint.
_FINISHED = "succeeded", "failed", "cancelled", "skipped"

_Id = Annotated[int, Meta(ge=0, lt=1 << 62)]
_Number = Annotated[int, Meta(ge=0, lt=1 << 30)]
_Step = Annotated[int, Meta(ge=1)]
_State = Literal[
    "waiting", "held", "queued", "sent", "running", "succeeded", "failed", "cancelled", "skipped"
]
_Outcome = Literal["succeeded", "failed", "cancelled", "evicted", "lost"]
_Text = str | None
_Time = float | None
_Size = int | None

# With no checksums, their types are all that tells sound rows from garbage.
_ROWS: dict[str, Any] = {
    "counters": tuple[str, _Number],
    "environments": tuple[bytes, bytes],
    "submissions": tuple[_Number, float, str, bytes, bytes | None, bytes, bytes],
    "forgotten_keys": tuple[_Number, bytes],
    "pages": tuple[_Number, int, bytes],
    "jobs": tuple[
        _Id, _Id, _Step, _State, int, _Text, int, int, int, Literal["cancel", "hold"] | None, _Text, _Time,
        bytes | None, int, int, _Text,
    ],
    "attempts": tuple[
        _Id, int, str, _Time, _Time, _Outcome | None, _Text, _Size, _Time, _Time, _Size, _Size,
        int, int, int, int, _Text, _Text,
    ],
    "output": tuple[_Id, int, int, int, bytes],
    "needs": tuple[_Number, Literal[0, 1, 2], int, int],
    "blobs": tuple[str, int, int, bytes],
    "blob_uses": tuple[_Number, Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]],
    "workers": tuple[str, bytes],
    "nodes": tuple[str, str, bytes],
    "events": tuple[int, bytes],
    "published": tuple[str, str, float, bytes],
    "allocators": tuple[int, str, bytes, Literal["when idle", "now"] | None, bytes],
}  # fmt: skip
# msgspec analyses a struct once, and any other type at each call.
_HOLDERS: dict[str, Any] = {
    name: defstruct(name, [("row", row)], array_like=True) for name, row in _ROWS.items()
}

_FIELDS = {
    "options": "slots time priority retries once max_running grace evict_signal memory gpus labels",
    "spec": "name argv cwd env output error columns function",
    "function": "python reuse code blobs results values",
    "identity": "id name slots process allocation python memory labels time_limit repairs launch",
    "process": "host machine boot pid_namespace pid start_ticks",
    "node": "name host drains repairs repaired_at",
    "drains": "cause gpu reason boot job doubtful repairer",
    "event": "at kind text facts number",
    "plan": "system most offer worker_options arguments hosts time nodes setup program cwd idle_timeout",
    "offer": "slots memory gpus python labels time_limit retire_after name is_cut_short",
    "progress": "launches allocations shapes host_names problem retry_at misfit",
    "allocations": (
        "launch host time submitted state id cluster reason log workers has_worked given_up is_dead"
    ),
    "shapes": "offer quickest_start slowest_start",
}


def upgrade_row(table: str, old: Row) -> Row:
    """Raises ValueError for one that makes no sense."""
    row: Row = convert((old,), _HOLDERS[table], builtin_types=(bytes,)).row
    match table:
        case "submissions":  # `finish` corrects the counts.
            return *row[:5], 1, 0, 0, _options(row[5]), _spec(row[2], row[6])
        case "jobs":
            first, last, step, state, *_, finished, options = row[:13]
            is_a_range = first >> ids.BITS == last >> ids.BITS and last in range(first, last + 1, step)
            if not is_a_range or (state in _FINISHED) != (finished is not None):
                raise ValueError(f"the state of job {ids.show(first)} makes no sense")
            upgraded = _reason(row[10]), finished, options and _options(options)
            return *row[:10], *upgraded, *row[13:], _CHECKPOINT, None
        case "attempts":
            return *row[:6], _reason(row[6]), *row[7:]
        case "workers":
            return row[0], _record(row[1], "identity", records.StoredIdentity)
        case "nodes":
            return *row[:2], _record(row[2], "node", records.StoredNode)
        case "events":
            return row[0], _record(row[1], "event", records.StoredEvent)
        case "allocators":
            plan, progress = (
                _record(row[2], "plan", records.StoredPlan),
                _record(row[4], "progress", records.StoredProgress),
            )
            return *row[:2], plan, row[3], progress
    return row


def finish(new: sqlite3.Connection) -> None:
    """Works out what format 1 did not note."""
    completeness.recount(new)
    blobs.delete_unsound(new)  # Otherwise they would now have a checksum that vouches for them.
    query = f"""
        SELECT first, (
            SELECT coalesce(max(reaches), 0) FROM output
            WHERE job = first AND output.attempt = checkpoint AND stream = {_CHECKPOINT}
        ) FROM jobs WHERE checkpoint
    """
    for job, size in new.execute(query).fetchall():
        tables.update(new, tables.JOBS, "first = ?", [job], checkpoint_size=size)
    infer_tombstones(new)


def infer_tombstones(new: sqlite3.Connection) -> None:
    """`forget` left no trace but gaps, and the jobs that depended on what it deleted.

    A skipped job's reason names a job that did not succeed. Nobody can tell any more whether the members in
    a gap had succeeded, or the vanished dependencies of a job that never ran, so they count as failures.
    """
    query = "SELECT DISTINCT reason FROM jobs WHERE state = 'skipped' AND reason IS NOT NULL"
    skips = filter(None, (records.unpack_reason(reason) for (reason,) in new.execute(query)))
    named = {job for skip in skips if isinstance(job := skip.facts.get("job"), int)}
    query = f"""
        SELECT DISTINCT first, min(last, (number << {ids.BITS}) - 1) FROM needs
        WHERE kind = {NEEDS_SUCCESS} AND number IN (
            SELECT first >> {ids.BITS} FROM jobs WHERE state IN ('skipped', 'cancelled') AND attempt = 0
        )
    """
    suspects = [*(ids.parse(ids.show(job)) for job in named), *new.execute(query)]
    before = "SELECT last FROM jobs WHERE first <= ? ORDER BY first DESC LIMIT 1"
    gone = [
        (first, last)
        for first, last in suspects
        if first <= last and (new.execute(before, [last]).fetchone() or [-1])[0] < first
    ]
    gone += _gaps_in_numbered_arrays(new)
    tombstones.add(new, tombstones.Kind.UNSUCCESSFUL, gone, [])
    members = [(first, last) for first, last in gone if ids.is_member(last)]
    tombstones.add(new, tombstones.Kind.MEMBER, members, [])


def _gaps_in_numbered_arrays(new: sqlite3.Connection) -> list[ids.Interval]:
    """An array with pages was submitted with consecutive members."""
    query = (
        f"SELECT first, last FROM jobs WHERE first >> {ids.BITS} IN (SELECT number FROM pages) ORDER BY first"
    )
    return [
        (last + 1, first - 1)
        for (_, last), (first, _) in pairwise(new.execute(query))
        if last >> ids.BITS == first >> ids.BITS and first > last + 1
    ]


def _spec(name: str, data: bytes) -> bytes:
    """Names took no placeholders yet."""
    record = _record(data, "spec", records.StoredSpec)
    if "{" not in name:
        return record
    spec = codec.decode(record, records.StoredSpec)
    return codec.encode(replace(spec, env=(*spec.env, placeholders.PLAIN_NAME)))


@lru_cache(maxsize=256)
def _reason(sentence: str | None) -> str | None:
    return None if sentence is None else records.pack_reason(reason_sentences.upgrade(sentence))


@lru_cache(maxsize=256)
def _options(data: bytes) -> bytes:
    return _record(data, "options", records.StoredOptions)


def _record(data: bytes, name: str, kind: type[records.StoredRecord]) -> bytes:
    try:
        return codec.encode(convert(_named(name, codec.decode(data, tuple)), kind, builtin_types=(bytes,)))
    except (TypeError, AttributeError) as error:
        raise ValueError(f"a stored {name} makes no sense") from error


def _named(name: str, values: Any) -> dict[str, Any]:
    """A field that holds records has their name in `_FIELDS`."""
    fields = dict(zip(_FIELDS[name].split(), values, strict=True))
    for field in fields.keys() & _FIELDS.keys():
        if field == "shapes":
            fields[field] = {host: _named(field, value) for host, value in fields[field].items()}
        elif field in ("drains", "allocations"):
            fields[field] = [_named(field, value) for value in fields[field]]
        elif fields[field] is not None:
            fields[field] = _named(field, fields[field])
    return fields
