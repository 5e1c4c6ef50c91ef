"""The format of the state file. A change to it needs a new version, and a migration from the last."""

FORMAT = 1
PAGE_SIZE = 4096

# Blobs named spec, options and identity are msgpack of the structs of those names.
TABLES = """
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE environments (digest BLOB PRIMARY KEY, variables BLOB NOT NULL);

CREATE TABLE submissions (
    number INTEGER PRIMARY KEY, submitted REAL NOT NULL, name TEXT NOT NULL, environment BLOB NOT NULL,
    key BLOB, options BLOB NOT NULL, spec BLOB NOT NULL
);
CREATE INDEX submissions_by_key ON submissions (key) WHERE key IS NOT NULL;

CREATE TABLE pages (
    number INTEGER NOT NULL, page INTEGER NOT NULL, rows BLOB NOT NULL, UNIQUE (number, page)
);

-- A row is one job, or the members first, first + step, ... last of an array while they are all alike.
CREATE TABLE jobs (
    first INTEGER PRIMARY KEY, last INTEGER NOT NULL, step INTEGER NOT NULL, state TEXT NOT NULL,
    attempt INTEGER NOT NULL, worker TEXT, failures INTEGER NOT NULL, losses INTEGER NOT NULL,
    careful INTEGER NOT NULL, intent TEXT, reason TEXT, finished REAL, options BLOB
);

CREATE TABLE attempts (
    job INTEGER NOT NULL, attempt INTEGER NOT NULL, worker TEXT NOT NULL, started REAL, ended REAL,
    outcome TEXT, reason TEXT, status INTEGER, run_time REAL, cpu_time REAL, peak_memory INTEGER,
    peak_memory_below INTEGER, stdout_size INTEGER NOT NULL, stderr_size INTEGER NOT NULL,
    dropped INTEGER NOT NULL, PRIMARY KEY (job, attempt)
) WITHOUT ROWID;

-- `reaches` is the offset in the stream at which the chunk ends.
CREATE TABLE output (
    job INTEGER NOT NULL, attempt INTEGER NOT NULL, stream INTEGER NOT NULL, reaches INTEGER NOT NULL,
    data BLOB NOT NULL, UNIQUE (job, attempt, stream, reaches)
);

CREATE TABLE workers (id TEXT PRIMARY KEY, identity BLOB NOT NULL);
"""

NAMES = "counters", "environments", "submissions", "pages", "jobs", "attempts", "output", "workers"
