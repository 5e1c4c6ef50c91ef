"""The format of the state file. A change to it needs a new version, and a migration from the last."""

import re

FORMAT = 1
PAGE_SIZE = 4096

BRIEF = 1  # Seconds. A success that took less is not worth an entry in the timeline's index.
NOTABLE = f"outcome IS NOT 'succeeded' OR run_time >= {BRIEF}"

# Blobs named spec, options, identity, node and event are msgpack of the structs of those names.
TABLES = f"""
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE environments (digest BLOB PRIMARY KEY, variables BLOB NOT NULL);

CREATE TABLE submissions (
    number INTEGER PRIMARY KEY, submitted REAL NOT NULL, name TEXT NOT NULL, environment BLOB NOT NULL,
    key BLOB, options BLOB NOT NULL, spec BLOB NOT NULL
);
CREATE INDEX submissions_by_key ON submissions (key) WHERE key IS NOT NULL;

-- Of the newest submissions that were forgotten, since their client may yet send them again.
CREATE TABLE forgotten_keys (number INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE);

CREATE TABLE pages (
    number INTEGER NOT NULL, page INTEGER NOT NULL, rows BLOB NOT NULL, UNIQUE (number, page)
);

-- A row is one job, or the members first, first + step, ... last of an array while they are all alike.
CREATE TABLE jobs (
    first INTEGER PRIMARY KEY, last INTEGER NOT NULL, step INTEGER NOT NULL, state TEXT NOT NULL,
    attempt INTEGER NOT NULL, worker TEXT, failures INTEGER NOT NULL, losses INTEGER NOT NULL,
    careful INTEGER NOT NULL, intent TEXT, reason TEXT, finished REAL, options BLOB,
    checkpoint INTEGER NOT NULL, stalls INTEGER NOT NULL, gpus TEXT, checkpoint_stream INTEGER NOT NULL,
    checkpoint_size INTEGER
);
CREATE INDEX failed_jobs ON jobs (first) WHERE state = 'failed';

CREATE TABLE attempts (
    job INTEGER NOT NULL, attempt INTEGER NOT NULL, worker TEXT NOT NULL, started REAL, ended REAL,
    outcome TEXT, reason TEXT, status INTEGER, run_time REAL, cpu_time REAL, peak_memory INTEGER,
    peak_memory_below INTEGER, stdout_size INTEGER NOT NULL, stderr_size INTEGER NOT NULL,
    dropped INTEGER NOT NULL, result_size INTEGER NOT NULL, gpus TEXT, allocation TEXT,
    PRIMARY KEY (job, attempt)
) WITHOUT ROWID;
CREATE INDEX notable_attempts ON attempts (ended, worker, outcome, run_time) WHERE {NOTABLE};

-- Streams 1 to 3 are stdout, stderr and a function's result. The higher ones are checkpoints.
-- `reaches` is the offset in the stream at which the chunk ends.
CREATE TABLE output (
    job INTEGER NOT NULL, attempt INTEGER NOT NULL, stream INTEGER NOT NULL, reaches INTEGER NOT NULL,
    data BLOB NOT NULL, UNIQUE (job, attempt, stream, reaches)
);

-- What a submission needs of the jobs from first to last: 0 their end, 1 their success, 2 their results.
CREATE TABLE needs (
    number INTEGER NOT NULL, kind INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL,
    UNIQUE (number, kind, first, last)
);
CREATE INDEX needed_results ON needs (first) WHERE kind = 2;

-- Large arguments of functions, named by their SHA-256, a piece to a row.
CREATE TABLE blobs (
    name TEXT NOT NULL, offset INTEGER NOT NULL, size INTEGER NOT NULL, data BLOB NOT NULL,
    UNIQUE (name, offset)
);
CREATE TABLE blob_uses (number INTEGER NOT NULL, name TEXT NOT NULL, UNIQUE (number, name));

CREATE TABLE workers (id TEXT PRIMARY KEY, identity BLOB NOT NULL);

-- Drains and repairs, which outlast a worker.
CREATE TABLE nodes (name TEXT NOT NULL, host TEXT NOT NULL, node BLOB NOT NULL, UNIQUE (name, host));

CREATE TABLE events (number INTEGER PRIMARY KEY, event BLOB NOT NULL);

CREATE TABLE published (
    topic TEXT NOT NULL, name TEXT NOT NULL, at REAL NOT NULL, data BLOB NOT NULL, UNIQUE (topic, name)
);

CREATE TABLE allocators (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL, plan BLOB NOT NULL, removal TEXT, progress BLOB NOT NULL
);
"""

NAMES: list[str] = re.findall(r"CREATE TABLE (\w+)", TABLES)
NEEDS_END, NEEDS_SUCCESS, NEEDS_RESULTS = range(3)
