"""A page of submissions, newest first, each with its counts by state."""

import sqlite3
from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from actorsched.nodes.distributor.store import queries, tombstones
from actorsched.nodes.distributor.store.live_views.array_counts import MEMBERS, ArrayCounts
from actorsched.nodes.distributor.store.live_views.reading import Sliced, rows
from actorsched.nodes.distributor.store.member_names import MAY_VARY
from actorsched.nodes.distributor.store.records import unpack_reason
from actorsched.nodes.distributor.store.tables import as_glob, as_list
from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.messages.live_views import Overview, ReadOverview, SubmissionInfo
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.specs import FINISHED, PUBLIC_STATES, SHARE_A_REASON, State

SEARCHED_IN_A_SLICE = 10_000  # Submissions.
COUNTED_IN_A_SLICE = 64
SMALL = 64  # Rows. A submission with more is left to `ArrayCounts`.

_ITS_JOBS = f"jobs WHERE first BETWEEN number << {ids.BITS} AND number << {ids.BITS} | {ids.SINGLE}"
_IS_LARGE = f"EXISTS (SELECT 1 FROM {_ITS_JOBS} LIMIT 1 OFFSET :small)"
_ENTRIES = f"""
    SELECT json_array(
        number, name, submitted,
        json(CASE WHEN NOT {_IS_LARGE} THEN (
            SELECT json_group_object(state, members)
            FROM (SELECT state, sum({MEMBERS}) AS members FROM {_ITS_JOBS} GROUP BY state)
        ) END),
        last, state, newest.reason, attempts.worker, started, run_time
    ) AS item
    FROM submissions CROSS JOIN jobs AS newest ON newest.first = (SELECT max(first) FROM {_ITS_JOBS})
    LEFT JOIN attempts ON job = newest.first AND attempts.attempt = newest.attempt
    WHERE number IN (SELECT value FROM json_each(:numbers))
"""


def read(
    database: sqlite3.Connection, request: ReadOverview, arrays: ArrayCounts, totals: Mapping[State, int]
) -> Sliced[Overview]:
    stored = [state for state in State if not request.states or state.public in request.states]
    lowest, top = (job >> ids.BITS for job in request.interval)
    found: list[SubmissionInfo] = []
    at_first, unseen = dict(totals), sum(totals.get(state, 0) for state in stored)
    while True:
        wanted = min(COUNTED_IN_A_SLICE, request.limit + 1 - len(found))
        numbers, top = _search(database, request, stored, (lowest, top), wanted)
        entries = rows(database, _ENTRIES, {"numbers": as_list(numbers), "small": SMALL}) if numbers else []
        for number, name, submitted, counts, *last in sorted(entries, reverse=True):
            if request.name is not None and "{" in name:
                named = Selection((ids.whole(number),), request.states, request.name)
                if not any(queries.job_ranges(database, named, "1 FROM jobs")):
                    continue
            counts = (yield from arrays.count(number)) if counts is None else counts
            if matching := sum(counts.get(state, 0) for state in stored):
                if len(found) == request.limit:
                    return Overview(found, (request.interval[0], ids.whole(number)[1]))
                unseen -= matching
                info = SubmissionInfo(number, name, submitted, _public(counts), *_of_last(*last))
                found.append(_of_array(database, info) if info.is_array else info)
        if top < lowest or (not unseen and dict(totals) == at_first):  # The older ones cannot match then.
            return Overview(found, None)
        yield


def _search(
    database: sqlite3.Connection, request: ReadOverview, stored: list[State], among: ids.Interval, most: int
) -> tuple[list[int], int]:
    """The submissions that may match, and the highest number that has not been looked at."""
    lowest, top = among
    (top,) = database.execute("SELECT max(number) FROM submissions WHERE number <= ?", [top]).fetchone()
    if top is None:
        return [], -1
    floor = max(lowest, top - SEARCHED_IN_A_SLICE + 1)
    query = "SELECT number AS item FROM submissions WHERE number BETWEEN :floor AND :top"
    query += f" AND (name GLOB :name OR {MAY_VARY})"
    if request.states:
        states = ",".join(f"'{state}'" for state in stored)
        single = f"SELECT state IN ({states}) FROM jobs WHERE first = number << {ids.BITS} | {ids.SINGLE}"
        array = f"EXISTS (SELECT 1 FROM {_ITS_JOBS} AND state IN ({states}))"
        query += f" AND coalesce(({single}), nullif({_IS_LARGE}, 0), {array})"
    values = {"floor": floor, "top": top, "name": as_glob(request.name), "small": SMALL, "most": most}
    numbers = rows(database, f"{query} ORDER BY number DESC LIMIT :most", values)
    return numbers, (min(numbers) if len(numbers) == most else floor) - 1


def _of_array(database: sqlite3.Connection, info: SubmissionInfo) -> SubmissionInfo:
    """Nobody knows any more how many its forgotten failures were, so they count as one."""
    reason = info.reason if info.state in SHARE_A_REASON else None
    if not (gone := tombstones.find(database, tombstones.Kind.UNSUCCESSFUL, ids.whole(info.number))):
        return replace(info, reason=reason)
    counts = _public(Counter(info.counts) + Counter([State.FAILED]))
    reason = reason or reasons.member_forgotten(gone[0])
    return replace(info, counts=counts, reason=reason)


def _public(counts: Mapping[str, int]) -> dict[State, int]:
    public: Counter[State] = Counter()
    for state, members in counts.items():
        public[State(state).public] += members
    return {state: public[state] for state in PUBLIC_STATES if public[state]}


def _of_last(job: int, stored: str, reason: str | None, *attempt: Any) -> tuple[Any, ...]:
    state = State(stored).public
    is_current = state is State.RUNNING or state in FINISHED
    return job, state, unpack_reason(reason), *(attempt if is_current else [None] * len(attempt))
