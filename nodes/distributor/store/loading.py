"""Reads back all that is unfinished. Raises ValueError if the rows do not fit together."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import count, groupby, islice
from operator import attrgetter, itemgetter, sub
from typing import Any

from actorsched.actors import codec
from actorsched.nodes.distributor.store import event_log
from actorsched.nodes.distributor.store.live_views.reading import as_list
from actorsched.nodes.distributor.store.schema import NEEDS_END, NEEDS_SUCCESS
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.work import Identity
from actorsched.nodes.protocol.specs import Options, Spec, State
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
    AND attempt | failures | losses | careful | checkpoint | stalls = 0
    AND coalesce(worker, intent, reason, gpus) IS NULL
    AND first >> {ids.BITS} NOT IN (SELECT number FROM needs)
"""
_OTHERS = f"FROM jobs WHERE finished IS NULL AND NOT ({_IS_FRESH})"


def load(database: sqlite3.Connection) -> Saved:
    rows = list(map(job_row, database.execute(f"SELECT * {_OTHERS} ORDER BY first")))
    saved = with_submissions(database, rows, f"SELECT first >> {ids.BITS} {_OTHERS}")
    for submission, row in _bundles(database):
        saved.submissions.append(submission)
        saved.jobs.append(row)
    saved.submissions.sort(key=attrgetter("number"))
    saved.jobs.sort(key=attrgetter("first"))
    _add_environments(database, saved)
    saved.next_number, saved.last_event = next_number(database), event_log.last_event(database)
    saved.workers = [codec.decode(it, Identity) for (it,) in database.execute("SELECT identity FROM workers")]
    saved.nodes = [codec.decode(it, NodeRow) for (it,) in database.execute("SELECT node FROM nodes")]
    held = [row for row in saved.jobs if row.state in WITH_A_WORKER]
    for row in held:
        query = "SELECT started FROM attempts WHERE job = ? AND attempt = ?"
        saved.started.update((row.first, at) for (at,) in database.execute(query, [row.first, row.attempt]))
    if not {row.worker for row in held} <= {worker.id for worker in saved.workers}:
        raise ValueError("a job's worker is lost")
    return saved


def _bundles(database: sqlite3.Connection) -> Iterator[tuple[SubmissionRow, JobRow]]:
    """All the fresh jobs. Some of the bundles are of one."""
    rows = database.execute(
        "SELECT submitted, environment, submissions.options, state, jobs.options, number, spec FROM jobs"
        f" LEFT JOIN submissions ON number = first >> {ids.BITS}"
        f" WHERE finished IS NULL AND {_IS_FRESH} ORDER BY first"
    )
    commons, digests = intake.Commons(), dict[bytes, bytes]()
    for (submitted, digest, packed, state, updated), alike in groupby(rows, itemgetter(slice(5))):
        if submitted is None:
            raise ValueError("a job's command is lost")
        digest, specs = digests.setdefault(digest, digest), {it[5]: codec.decode(it[6], Spec) for it in alike}
        commons.share(specs.values())
        kinds = zip(map(sub, specs, count()), map(intake.python_of, specs.values()), strict=True)
        numbers = iter(specs)
        for _, consecutive in groupby(kinds):
            *earlier, last = islice(numbers, len(list(consecutive)))
            jobs, before = intake.singles(last - len(earlier), last), tuple(map(specs.__getitem__, earlier))
            yield (
                SubmissionRow(last, submitted, digest, specs[last], _options(packed), earlier=before),
                JobRow(
                    jobs[0], jobs[-1], jobs.step, State(state), 0, None, 0, 0, False, None, None, None,
                    updated and _options(updated),
                ),
            )  # fmt: skip


def job_row(row: tuple[Any, ...]) -> JobRow:
    (
        first, last, step, state, attempt, worker, failures, losses,
        careful, intent, reason, finished, packed, *rest,
    ) = row  # fmt: skip
    return JobRow(
        first, last, step, State(state), attempt, worker, failures, losses,
        bool(careful), intent and Intent(intent), reason, finished, packed and _options(packed), *rest,
    )  # fmt: skip


def with_submissions(database: sqlite3.Connection, jobs: list[JobRow], numbers: str | None = None) -> Saved:
    """`numbers` is a query for those of the jobs, if there is one."""
    saved, wanted = Saved(jobs=jobs), {row.first >> ids.BITS for row in jobs}
    # As a value: in the query's text, each list would stay behind in the cache of statements.
    listed = [] if numbers else [as_list(list(wanted))]
    numbers = numbers or "SELECT value FROM json_each(?)"
    pages = defaultdict(list)
    if database.execute("SELECT 1 FROM pages LIMIT 1").fetchone():
        query = f"SELECT number, rows FROM pages WHERE number IN ({numbers}) ORDER BY number, page"
        for number, rows in database.execute(query, listed):
            pages[number].append(rows)
    needs: dict[tuple[int, int], list[ids.Interval]] = defaultdict(list)
    if database.execute("SELECT 1 FROM needs LIMIT 1").fetchone():
        query = f"SELECT * FROM needs WHERE number IN ({numbers})"
        for number, kind, first, last in database.execute(query, listed):
            needs[number, kind].append((first, last))
    digests: dict[bytes, bytes] = {}
    columns = "number, submitted, environment, options, spec"
    query = f"SELECT {columns} FROM submissions WHERE number IN ({numbers})"
    for number, submitted, digest, packed, spec in database.execute(query, listed):
        saved.submissions.append(
            SubmissionRow(
                number, submitted, digests.setdefault(digest, digest), codec.decode(spec, Spec),
                _options(packed), tuple(pages.get(number, ())), None,
                tuple(needs.get((number, NEEDS_SUCCESS), ())), tuple(needs.get((number, NEEDS_END), ())),
            )
        )  # fmt: skip
    if len(wanted) != len(saved.submissions):
        raise ValueError("a job's command is lost")
    intake.Commons().share(row.spec for row in saved.submissions)
    _add_environments(database, saved)
    return saved


def _add_environments(database: sqlite3.Connection, saved: Saved) -> None:
    for digest in {row.environment for row in saved.submissions} - saved.environments.keys():
        found = database.execute("SELECT variables FROM environments WHERE digest = ?", [digest]).fetchone()
        if not found or environment_digest(found[0]) != digest:
            raise ValueError("a job's environment is lost")
        saved.environments[digest] = found[0]


def options_of(database: sqlite3.Connection, number: int) -> Options:
    return _options(
        database.execute("SELECT options FROM submissions WHERE number = ?", [number]).fetchone()[0]
    )


@lru_cache(maxsize=256)  # Also so that equal options are one object.
def _options(packed: bytes) -> Options:
    options: Options = codec.decode(packed, Options)
    return options


def next_number(database: sqlite3.Connection) -> int:
    """Ids are never used twice, so `forget` notes the highest before it deletes it."""
    (highest,) = database.execute(
        "SELECT max(coalesce((SELECT max(number) FROM submissions), 0),"
        " coalesce((SELECT value FROM counters WHERE name = 'highest number'), 0))"
    ).fetchone()
    return int(highest) + 1
