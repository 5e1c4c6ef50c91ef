"""Makes the salvaged rows fit together, so that no job runs wrongly or wrongly counts as a success."""

import sqlite3
import time
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from actorsched.nodes.distributor.store import (
    blobs,
    completeness,
    finished_jobs,
    loading,
    output,
    queries,
    records,
    saving,
    tables,
    tombstones,
)
from actorsched.nodes.distributor.store.formats import format_1
from actorsched.nodes.distributor.store.schema import NEEDS_SUCCESS, NEEDS_THE_LOST
from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.specs import PAGE, Spec, State
from actorsched.nodes.scheduling.jobs.dependencies import why_skipped
from actorsched.nodes.scheduling.records import JobRow

JOBS_NAMED = 10

_NUMBER = f"first >> {ids.BITS}"
_NOT_LET_GO = "state IN ('waiting', 'held')"


def mend(new: sqlite3.Connection, unreadable: set[str], has_counts: bool) -> list[str]:
    """Returns what the user has to know. Without counts, it cannot be told whose rows are the lost ones."""
    began, lacking = time.time(), completeness.lacking(new)
    if "tombstones" in unreadable:
        format_1.infer_tombstones(new)
    dropped = {number for number, jobs, _, _ in lacking if jobs > 0 and not _fail_or_drop(new, number, jobs)}
    dropped |= _drop_jobs_without_command(new)
    for number in [number for number, _, needs, _ in lacking if needs]:
        _fail_for_good(new, number, _NOT_LET_GO)
    for number in [number for (number,) in new.execute(completeness.WITHOUT_ENVIRONMENT)]:
        _fail_for_good(new, number, "finished IS NULL")
    _fail_without_parameters(new)
    _fail(new, f"first IN ({completeness.WITHOUT_WORKER})")
    if "needs" in unreadable and not has_counts:
        _fail(new, _NOT_LET_GO)
    both = {"jobs", "submissions"}
    if unreadable >= both or (unreadable & both and not has_counts):  # Jobs may have gone without a trace.
        _fail(new, f"{_NOT_LET_GO} AND {_NUMBER} IN (SELECT number FROM needs)")
    _skip_dependents(new)
    blobs.delete_unsound(new)
    for job in (restarted := with_broken_checkpoints(new)):
        tables.update(new, tables.JOBS, "first = ?", [job], checkpoint_size=None)
    _delete_orphans(new)
    completeness.recount(new)
    failed = new.execute("SELECT first, last FROM jobs WHERE state = 'failed' AND finished >= ?", [began])
    return [
        *_naming("these jobs have failed for what they have lost", list(map(ids.show_interval, failed))),
        *_naming("these jobs, or members of them, are lost", list(map(str, sorted(dropped)))),
        *_naming("these jobs have lost their checkpoints, and start without", list(map(ids.show, restarted))),
    ]


def with_broken_checkpoints(database: sqlite3.Connection) -> list[int]:
    broken = []
    query = "SELECT first, checkpoint, checkpoint_stream FROM jobs WHERE checkpoint_size"
    for job, attempt, stream in database.execute(query).fetchall():
        try:
            for _ in output.Stream(database, job, attempt, stream).chunks(0):
                pass
        except output.Lost:
            broken.append(job)
    return broken


def _fail(new: sqlite3.Connection, where: str, values: Any = ()) -> None:
    reason = records.pack_reason(reasons.needs_were_lost())
    changes = {"state": State.FAILED, "reason": reason, "finished": time.time(), "worker": None}
    tables.update(new, tables.JOBS, f"finished IS NULL AND {where}", values, **changes, intent=None)


def _naming(what: str, jobs: list[str]) -> list[str]:
    more = f" and {len(jobs) - JOBS_NAMED:,} more" if len(jobs) > JOBS_NAMED else ""
    return [f"{what}: {', '.join(jobs[:JOBS_NAMED])}{more}"] if jobs else []


def _fail_for_good(new: sqlite3.Connection, number: int, where: str) -> None:
    _fail(new, f"{where} AND first BETWEEN ? AND ?", ids.whole(number))
    tables.insert(new, tables.NEEDS, [(number, NEEDS_THE_LOST, 0, 0)])


def _fail_or_drop(new: sqlite3.Connection, number: int, count: int) -> bool:
    """Makes up for lost rows of `jobs`. A single job that has an attempt fails, and then it returns True.

    Any others count as forgotten failures, wherever among the submission's ids they may have been.
    """
    first, last = ids.whole(number)
    if attempt := new.execute("SELECT max(attempt) FROM attempts WHERE job = ?", [last]).fetchone()[0]:
        row = JobRow(
            last,
            last,
            1,
            State.FAILED,
            attempt=attempt,
            reason=reasons.state_was_lost(),
            finished=time.time(),
        )
        saving.save_jobs(new, [row])
        return True
    kept = [jobs for jobs, _ in queries.job_ranges(new, Selection(((first, last),)), "1 FROM jobs")]
    gaps = [(one[-1] + 1, other.start - 1) for one, other in pairwise(kept) if other.start - one[-1] > 1]
    if not kept:
        gaps = [(first, last)]
    elif sum(end - start + 1 for start, end in gaps) != count:
        gaps += [(first, kept[0].start - 1), (kept[-1][-1] + 1, last - 1)]
    for kind in tombstones.Kind:
        tombstones.add(new, kind, [(start, end) for start, end in gaps if start <= end], [])
    return False


def _drop_jobs_without_command(new: sqlite3.Connection) -> set[int]:
    theirs = f"FROM jobs WHERE first IN ({completeness.WITHOUT_COMMAND})"
    found = new.execute(f"SELECT first, last, step, state {theirs}").fetchall()
    new.execute(f"DELETE {theirs}")
    tombstones.note(new, [(range(first, last + 1, step), state) for first, last, step, state in found], [])
    return {first >> ids.BITS for first, *_ in found}


def _skip_dependents(new: sqlite3.Connection) -> None:
    """Jobs have failed or are lost, and others wait for them. Those are younger, so one pass will do."""
    for number, first, last in new.execute(
        f"SELECT number, first, last FROM needs WHERE kind = {NEEDS_SUCCESS} AND number IN"
        f" (SELECT {_NUMBER} FROM jobs WHERE {_NOT_LET_GO}) ORDER BY number"
    ).fetchall():
        if endings := finished_jobs.bad_endings(new, (first, min(last, (number << ids.BITS) - 1))):
            where = f"{_NOT_LET_GO} AND first BETWEEN ? AND ?"
            reason = records.pack_reason(why_skipped(endings[0]))
            changes = {"state": State.SKIPPED, "reason": reason, "finished": time.time()}
            tables.update(new, tables.JOBS, where, ids.whole(number), **changes)


def _delete_orphans(new: sqlite3.Connection) -> None:
    """`forget` would never find them."""
    for table in "submissions", "pages", "needs", "blob_uses":
        new.execute(f"DELETE FROM {table} WHERE number NOT IN (SELECT {_NUMBER} FROM jobs)")
    for table in "attempts", "output":
        new.execute(f"DELETE FROM {table} WHERE job NOT IN (SELECT first FROM jobs)")


def _fail_without_parameters(new: sqlite3.Connection) -> None:
    """A lost page becomes an empty one, so that the later ones keep their places."""
    query = f"""
        SELECT number, spec, max(last) & {ids.SINGLE} FROM jobs JOIN submissions ON number = {_NUMBER}
        WHERE last & {ids.SINGLE} != {ids.SINGLE} GROUP BY number
    """
    for number, packed, last_index in new.execute(query).fetchall():
        spec = records.unpack(packed, Spec)
        if not (spec.columns or (spec.function and not spec.function.values)):
            continue
        kept = {page for (page,) in new.execute("SELECT page FROM pages WHERE number = ?", [number])}
        for page in set(range(-(-last_index // PAGE))) - kept:
            tables.insert(new, tables.PAGES, [(number, page, b"")])
            first = (number << ids.BITS) + page * PAGE + 1
            members, columns = Selection(((first, first + PAGE - 1),)), f"{tables.JOBS.all} FROM jobs"
            for jobs, stored in list(queries.job_ranges(new, members, columns)):
                if (row := loading.job_row(stored[1:])).finished is None:
                    saving.cut_out(new, jobs)
                    saving.save_jobs(new, [replace(row, first=jobs.start, last=jobs[-1])])
                    _fail(new, "first = ?", [jobs.start])
