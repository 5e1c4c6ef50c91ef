"""The format of the state file. A change to a released one needs a new number, and a step in `formats`."""

from msgspec import Struct

FORMAT = 2
PAGE_SIZE = 4096

BRIEF = 1  # Seconds. A success that took less is not worth an entry in the timeline's index.
NOTABLE = f"outcome IS NOT 'succeeded' OR run_time >= {BRIEF}"
NEEDS_END, NEEDS_SUCCESS, NEEDS_RESULTS, NEEDS_THE_LOST = range(4)


class StoredSubmission(Struct, kw_only=True, gc=False):
    """A row of the table `submissions`."""

    number: int
    submitted: float
    name: str
    environment: bytes
    key: bytes | None
    job_count: int
    need_count: int
    page_count: int
    options: bytes
    spec: bytes


# Each row's checksum is of its other columns, so SQLite must give back exactly what it was given. That is why
# times have no type: a REAL column turns 1 into 1.0. Whatever can be large is a row's last column.
# The columns named spec, options, identity, node, event, plan and progress hold the types of `records`.
TABLES = f"""
CREATE TABLE counters (checksum INTEGER, name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE environments (checksum INTEGER, digest BLOB PRIMARY KEY, variables BLOB NOT NULL);

-- The counts say how many jobs, rows of `needs` and rows of `pages` it has, so that a lost one is missed.
CREATE TABLE submissions (
    checksum INTEGER, number INTEGER PRIMARY KEY, submitted NOT NULL, name TEXT NOT NULL,
    environment BLOB NOT NULL, key BLOB, job_count INTEGER NOT NULL, need_count INTEGER NOT NULL,
    page_count INTEGER NOT NULL, options BLOB NOT NULL, spec BLOB NOT NULL
);
CREATE INDEX submissions_by_key ON submissions (key) WHERE key IS NOT NULL;

-- These are of the newest submissions that were forgotten, since their client may yet send them again.
CREATE TABLE forgotten_keys (checksum INTEGER, number INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE);

-- Stretches of ids with forgotten jobs in them, by the kinds of `tombstones`.
CREATE TABLE tombstones (
    checksum INTEGER, kind INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
    UNIQUE (kind, first)
);

CREATE TABLE pages (
    checksum INTEGER, number INTEGER NOT NULL, page INTEGER NOT NULL, rows BLOB NOT NULL,
    UNIQUE (number, page)
);

-- A row is one job, or the members first, first + step, ... last of an array while they are all alike.
CREATE TABLE jobs (
    checksum INTEGER, first INTEGER PRIMARY KEY, last INTEGER NOT NULL, step INTEGER NOT NULL,
    state TEXT NOT NULL, attempt INTEGER NOT NULL, worker TEXT, failures INTEGER NOT NULL,
    losses INTEGER NOT NULL, needs_free_slot INTEGER NOT NULL, intent TEXT, reason TEXT, finished,
    options BLOB, checkpoint INTEGER NOT NULL, walltime_evictions INTEGER NOT NULL, gpus TEXT,
    checkpoint_stream INTEGER NOT NULL, checkpoint_size INTEGER
);
CREATE INDEX failed_jobs ON jobs (first) WHERE state = 'failed';

CREATE TABLE attempts (
    checksum INTEGER, job INTEGER NOT NULL, attempt INTEGER NOT NULL, worker TEXT NOT NULL, started, ended,
    outcome TEXT, reason TEXT, status INTEGER, run_time, cpu_time, peak_memory INTEGER,
    peak_memory_below INTEGER, stdout_size INTEGER NOT NULL, stderr_size INTEGER NOT NULL,
    dropped INTEGER NOT NULL, result_size INTEGER NOT NULL, gpus TEXT, allocation TEXT,
    PRIMARY KEY (job, attempt)
) WITHOUT ROWID;
CREATE INDEX notable_attempts ON attempts (ended, worker, outcome, run_time) WHERE {NOTABLE};

-- Streams 1 to 3 are stdout, stderr and a function's result. The higher ones are checkpoints.
-- `reaches` is the offset in the stream at which the chunk ends.
CREATE TABLE output (
    checksum INTEGER, job INTEGER NOT NULL, attempt INTEGER NOT NULL, stream INTEGER NOT NULL,
    reaches INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (job, attempt, stream, reaches)
);

-- What a submission needs of the jobs from first to last: 0 their end, 1 their success, 2 their results.
-- Kind 3 has no jobs: `salvage` has found that something which it needs is lost, so it cannot be retried.
CREATE TABLE needs (
    checksum INTEGER, number INTEGER NOT NULL, kind INTEGER NOT NULL, first INTEGER NOT NULL,
    last INTEGER NOT NULL, UNIQUE (number, kind, first, last)
);
CREATE INDEX needs_by_job ON needs (kind, first);

-- Large arguments of functions, named by their SHA-256, a piece to a row.
CREATE TABLE blobs (
    checksum INTEGER, name TEXT NOT NULL, offset INTEGER NOT NULL, size INTEGER NOT NULL, data BLOB NOT NULL,
    UNIQUE (name, offset)
);
CREATE TABLE blob_uses (checksum INTEGER, number INTEGER NOT NULL, name TEXT NOT NULL, UNIQUE (number, name));

CREATE TABLE workers (checksum INTEGER, id TEXT PRIMARY KEY, identity BLOB NOT NULL);

-- Drains and repairs, which outlast a worker.
CREATE TABLE nodes (
    checksum INTEGER, name TEXT NOT NULL, host TEXT NOT NULL, node BLOB NOT NULL, UNIQUE (name, host)
);

CREATE TABLE events (checksum INTEGER, number INTEGER PRIMARY KEY, event BLOB NOT NULL);

CREATE TABLE published (
    checksum INTEGER, topic TEXT NOT NULL, name TEXT NOT NULL, at NOT NULL, data BLOB NOT NULL,
    UNIQUE (topic, name)
);

CREATE TABLE allocators (
    checksum INTEGER, id INTEGER PRIMARY KEY, key TEXT NOT NULL, plan BLOB NOT NULL, removal TEXT,
    progress BLOB NOT NULL
);
"""
