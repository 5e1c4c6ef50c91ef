"""Reads back all that is unfinished. Raises ValueError if the rows do not fit together."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, groupby, islice
from operator import attrgetter, itemgetter, sub

from msgspec.structs import replace

from actorsched.nodes.distributor.store import records, tables
from actorsched.nodes.distributor.store.records import unpack_options
from actorsched.nodes.distributor.store.schema import NEEDS_END, NEEDS_SUCCESS, StoredSubmission
from actorsched.nodes.distributor.store.tables import JOBS, SUBMISSIONS, Row, Unsound, as_list
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.work import Identity
from actorsched.nodes.protocol.specs import Spec, State
from actorsched.nodes.scheduling.jobs import intake
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER
from actorsched.nodes.scheduling.records import (
    Intent,
    JobRow,
    NodeRow,
    Saved,
    SubmissionRow,
    environment_digest,
)

# A single job that nothing has happened to yet, but perhaps a hold or an update.
_IS_FRESH = f"""
    first & {ids.SINGLE} = {ids.SINGLE} AND state IN ('queued', 'held')
    AND attempt | failures | losses | needs_free_slot | checkpoint | walltime_evictions = 0
    AND coalesce(worker, intent, reason, gpus) IS NULL
    AND first >> {ids.BITS} NOT IN (SELECT number FROM needs)
"""
_OTHERS = f"WHERE finished IS NULL AND NOT ({_IS_FRESH})"
_UNFINISHED = f"number IN (SELECT first >> {ids.BITS} FROM jobs WHERE finished IS NULL)"
_AS_FIELDS = itemgetter(*map(JOBS.columns.index, JobRow.__struct_fields__))  # It matches them by name.


def load(database: sqlite3.Connection) -> Saved:
    for table, where in (JOBS, "finished IS NULL"), (SUBMISSIONS, _UNFINISHED):
        tables.verify(database, table, where)
    query = f"SELECT {', '.join(JOBS.columns)} FROM jobs {_OTHERS} ORDER BY first"
    rows = list(map(job_row, database.execute(query)))
    saved = _with_submissions(database, rows, f"SELECT first >> {ids.BITS} FROM jobs {_OTHERS}", [])
    for bundle, row in _bundles(database):
        saved.submissions.append(bundle)
        saved.jobs.append(row)
    saved.submissions.sort(key=attrgetter("number"))
    saved.jobs.sort(key=attrgetter("first"))
    _add_environments(database, saved)
    saved.next_number, saved.last_event = next_number(database), last_event(database)
    saved.workers = [
        records.unpack(packed, Identity) for _, packed in tables.select(database, tables.WORKERS)
    ]
    saved.nodes = [records.unpack(packed, NodeRow) for *_, packed in tables.select(database, tables.NODES)]
    held = [row for row in saved.jobs if row.state in WITH_A_WORKER]
    for row in held:
        query = "SELECT started FROM attempts WHERE job = ? AND attempt = ?"
        saved.started.update((row.first, at) for (at,) in database.execute(query, [row.first, row.attempt]))
    if not {row.worker for row in held} <= {worker.id for worker in saved.workers}:
        raise Unsound("a job's worker is lost")
    return saved


def _bundles(database: sqlite3.Connection) -> Iterator[tuple[SubmissionRow, JobRow]]:
    """Loads the fresh jobs, and joins neighbours that are alike. A job with no such neighbour comes alone."""
    rows = database.execute(
        "SELECT submitted, environment, submissions.options, state, jobs.options, number, spec FROM jobs"
        f" LEFT JOIN submissions ON number = first >> {ids.BITS}"
        f" WHERE finished IS NULL AND {_IS_FRESH} ORDER BY first"
    )
    interner, digests = intake.Interner(), dict[bytes, bytes]()
    for (submitted, digest, packed, state, updated), alike in groupby(rows, itemgetter(slice(5))):
        if submitted is None:
            raise Unsound("a job's command is lost")
        digest = digests.setdefault(digest, digest)
        specs = {number: interner.intern(records.unpack(spec, Spec)) for *_, number, spec in alike}
        kinds = zip(map(sub, specs, count()), map(intake.python_of, specs.values()), strict=True)
        numbers = iter(specs)
        for _, consecutive in groupby(kinds):
            *earlier, last = islice(numbers, len(list(consecutive)))
            jobs, before = intake.singles(last - len(earlier), last), tuple(map(specs.__getitem__, earlier))
            options = updated and unpack_options(updated)
            yield (
                SubmissionRow(last, submitted, digest, specs[last], unpack_options(packed), earlier=before),
                JobRow(first=jobs[0], last=jobs[-1], step=jobs.step, state=State(state), options=options),
            )


def job_row(row: Row) -> JobRow:
    stored = JobRow(*_AS_FIELDS(row))
    return replace(
        stored,
        state=State(stored.state),
        needs_free_slot=bool(stored.needs_free_slot),
        intent=stored.intent and Intent(stored.intent),
        reason=stored.reason and records.unpack_reason(stored.reason),
        options=stored.options and unpack_options(stored.options),
    )


def with_submissions(database: sqlite3.Connection, jobs: list[JobRow]) -> Saved:
    # The list is a value. In the query's text, each one would stay behind in the cache of statements.
    numbers, listed = (
        "SELECT value FROM json_each(?)",
        [as_list(list({row.first >> ids.BITS for row in jobs}))],
    )
    tables.verify(database, SUBMISSIONS, f"number IN ({numbers})", listed)
    return _with_submissions(database, jobs, numbers, listed)


def _with_submissions(
    database: sqlite3.Connection, jobs: list[JobRow], numbers: str, listed: list[str]
) -> Saved:
    """`numbers` is a query for those of the jobs, and `listed` its values."""
    saved, theirs = Saved(jobs=jobs), f"WHERE number IN ({numbers})"
    pages = defaultdict(list)
    if database.execute("SELECT 1 FROM pages LIMIT 1").fetchone():
        for number, _, rows in tables.select(
            database, tables.PAGES, f"{theirs} ORDER BY number, page", listed
        ):
            pages[number].append(rows)
    needs: dict[tuple[int, int], list[ids.Interval]] = defaultdict(list)
    if database.execute("SELECT 1 FROM needs LIMIT 1").fetchone():
        for number, kind, first, last in tables.select(database, tables.NEEDS, theirs, listed):
            # A range that reached past the newest job does not take in the submission itself, or later ones.
            needs[number, kind].append((first, min(last, (number << ids.BITS) - 1)))
    interner, digests = intake.Interner(), dict[bytes, bytes]()
    query = f"SELECT number, submitted, environment, options, spec FROM submissions {theirs} ORDER BY number"
    for number, submitted, digest, packed, spec in database.execute(query, listed):
        saved.submissions.append(
            SubmissionRow(
                number=number,
                submitted=submitted,
                environment=digests.setdefault(digest, digest),
                spec=interner.intern(records.unpack(spec, Spec)),
                options=unpack_options(packed),
                pages=tuple(pages.get(number, ())),
                after=tuple(needs.get((number, NEEDS_SUCCESS), ())),
                after_any=tuple(needs.get((number, NEEDS_END), ())),
            )
        )
    if len({row.first >> ids.BITS for row in jobs}) != len(saved.submissions):
        raise Unsound("a job's command is lost")
    _add_environments(database, saved)
    return saved


def _add_environments(database: sqlite3.Connection, saved: Saved) -> None:
    users = {row.environment: row.number for row in saved.submissions}
    for digest in users.keys() - saved.environments.keys():
        saved.environments[digest] = environment(database, digest, users[digest])


def environment(database: sqlite3.Connection, digest: bytes, number: int) -> bytes:
    found = database.execute("SELECT variables FROM environments WHERE digest = ?", [digest]).fetchone()
    if not found or environment_digest(found[0]) != digest:
        raise Unsound(f"the environment of job {number} is lost")
    return bytes(found[0])


def submission(database: sqlite3.Connection, number: int) -> StoredSubmission:
    for row in tables.select(database, SUBMISSIONS, "WHERE number = ?", [number]):
        return StoredSubmission(**SUBMISSIONS.named(row))
    raise Unsound(f"the command of job {number} is lost")


def spec_of(database: sqlite3.Connection, number: int) -> Spec:
    return records.unpack(submission(database, number).spec, Spec)


def last_event(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT coalesce(max(number), 0) FROM events").fetchone()[0])


def next_number(database: sqlite3.Connection) -> int:
    """Ids are never used twice, so `forget` notes the highest before it deletes it."""
    (highest,) = database.execute("SELECT coalesce(max(number), 0) FROM submissions").fetchone()
    return max(int(highest), tables.counter(database, "highest number")) + 1
