"""Counts, lists and shows jobs and events. An id that names no job raises BadInput."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from types import SimpleNamespace
from typing import Any

import msgspec
from msgspec.structs import replace

from actorsched.nodes.distributor.store import last_words, loading, records, tables
from actorsched.nodes.distributor.store.member_names import MAY_VARY, MemberNames, value_reader
from actorsched.nodes.distributor.store.schema import NEEDS_END, NEEDS_SUCCESS
from actorsched.nodes.distributor.store.tables import as_glob, as_list
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.cluster import Event, Events, ReadEvents
from actorsched.nodes.protocol.messages.requests import (
    AttemptInfo,
    JobDetail,
    JobInfo,
    JobPage,
    ListJobs,
    Selection,
)
from actorsched.nodes.protocol.specs import (
    NOT_STARTED,
    PUBLIC_STATES,
    Spec,
    State,
)

PAGE_OF_JOBS = 2000  # A longer page would hold up a commit.
PAGE_OF_VALUES = 4 << 20  # Characters.

# A job range that reaches into the interval may begin before it.
IN_INTERVAL = """
    first BETWEEN coalesce((SELECT max(first) FROM jobs WHERE first <= :first), :first) AND :last
    AND last >= :first
"""
_MEMBERS_INSIDE = "(min(last, :last) - first) / step - (max(0, :first - first) + step - 1) / step + 1"
_SUBMISSION = f"submissions WHERE number = first >> {ids.BITS}"
# Whether the filter by name has to look at each member.
_BY_MEMBER = f"(SELECT {MAY_VARY} AND name NOT GLOB :name FROM {_SUBMISSION})"
_INFO = f"""
    (SELECT name FROM {_SUBMISSION}), state, jobs.reason, attempts.worker, status, run_time, dropped, started
    FROM jobs LEFT JOIN attempts ON job = first AND attempts.attempt = jobs.attempt
"""
_PUBLIC = {str(state): state.public for state in State}

Intervals = tuple[ids.Interval, ...]


def verify(database: sqlite3.Connection, selection: Selection) -> None:
    for interval in selection.intervals:
        if interval != ids.EVERYTHING and not exists(database, interval):
            raise BadInput(f"there is no job {ids.show_interval(interval)}; `actorsched jobs` lists them")


def verify_rows(database: sqlite3.Connection, firsts: list[int], with_commands: bool = True) -> None:
    """Raises Unsound if what is stored of these rows of `jobs` has changed since the start checked it."""
    listed = [as_list(firsts)]
    tables.verify(database, tables.JOBS, "first IN (SELECT value FROM json_each(?))", listed)
    tables.verify(database, tables.ATTEMPTS, "job IN (SELECT value FROM json_each(?))", listed)
    if with_commands:
        numbers = f"number IN (SELECT value >> {ids.BITS} FROM json_each(?))"
        tables.verify(database, tables.SUBMISSIONS, numbers, listed)


def job_ranges(
    database: sqlite3.Connection,
    selection: Selection,
    columns_from: str,
    after: int = -1,
    backwards: bool = False,
    **parameters: object,
) -> Iterator[tuple[range, tuple[Any, ...]]]:
    """Gives, in order, the selected part of each row beyond `after`, with the columns asked for."""
    where, values = _filters(selection)
    by_member, names = ("0", None) if selection.name is None else (_BY_MEMBER, MemberNames(database))
    columns_from = f"first, last, step, {by_member}, {columns_from}"
    query = f"SELECT {columns_from} WHERE {where} ORDER BY first{' DESC' * backwards}"
    for first, last in sorted(ids.merge(list(selection.intervals)), reverse=backwards):
        if (first := max(first, after + 1)) <= last:
            for row in database.execute(query, {"first": first, "last": last, **values, **parameters}):
                (start, end, step, is_by_member), columns = row[:4], row[4:]
                jobs = range(start, end + 1, step)
                if jobs := jobs if first <= start <= end <= last else ids.clip(jobs, (first, last)):
                    if names is None or not is_by_member:
                        yield jobs, columns
                    else:
                        parts = list(names.matching(jobs, selection.name or ""))
                        yield from ((part, columns) for part in (reversed(parts) if backwards else parts))


def count(database: sqlite3.Connection, selection: Selection) -> Counter[State]:
    where, values = _filters(selection)
    counts: Counter[State] = Counter()
    if selection.name is not None:
        where += f" AND NOT {_BY_MEMBER}"
        for jobs, (state,) in job_ranges(
            database, selection, f"state FROM (SELECT * FROM jobs WHERE {_BY_MEMBER})"
        ):
            counts[State(state)] += len(jobs)
    query = f"SELECT state, sum({_MEMBERS_INSIDE}) FROM jobs WHERE {where} GROUP BY state"
    for first, last in ids.merge(list(selection.intervals)):
        for state, members in database.execute(query, {"first": first, "last": last, **values}):
            counts[State(state)] += members
    return counts


def public_counts(counts: Counter[State]) -> dict[State, int]:
    public: dict[State, int] = dict.fromkeys(PUBLIC_STATES, 0)
    for state, members in counts.items():
        public[state.public] += members
    return public


def list_jobs(database: sqlite3.Connection, request: ListJobs) -> JobPage:
    if request.after < 0:
        verify(database, request.selection)
    most = min(request.limit or PAGE_OF_JOBS, PAGE_OF_JOBS)
    found = job_ranges(database, request.selection, f"first, {_INFO}", request.after, request.from_end)
    rows = list(islice(found, most))
    verify_rows(database, [columns[0] for _, columns in rows])
    jobs = [_info(members, columns[1:]) for members, columns in rows]
    jobs = list(islice(_by_name(MemberNames(database), jobs, request.from_end), most))
    if request.from_end:
        return JobPage(jobs[::-1], None)
    page = JobPage(jobs, jobs[-1].last if len(jobs) == most else None)
    if request.with_last_words:
        page = last_words.added_to(database, page)
    return _with_parameters(database, page) if request.with_parameters else page


def _by_name(names: MemberNames, infos: list[JobInfo], backwards: bool) -> Iterator[JobInfo]:
    """Members that have names of their own are not alike."""
    for info in infos:
        if not names.vary(info.first, info.name):
            yield info
            continue
        for job in reversed(info.jobs) if backwards else info.jobs:
            yield replace(info, first=job, last=job, name=names.of(job, info.name))


def _with_parameters(database: sqlite3.Connection, page: JobPage) -> JobPage:
    """The page ends early, even inside a stretch of members, when it holds enough of them."""

    @cache
    def names_of(number: int) -> tuple[str, ...]:
        return placeholders.parameters(loading.spec_of(database, number))

    values_of, room = value_reader(database), PAGE_OF_VALUES
    infos: list[JobInfo] = []
    for info in page.jobs:
        if ids.is_member(info.first) and (names := names_of(info.first >> ids.BITS)):
            rows = []
            room -= sum(map(len, names))
            for job in info.jobs:
                rows.append(values := values_of(job))
                if (room := room - sum(map(len, values)) - PAGE_OF_VALUES // (5 * PAGE_OF_JOBS)) < 0:
                    return JobPage(
                        [*infos, replace(info, last=job, parameters=names, values=tuple(rows))], job
                    )
            info = replace(info, parameters=names, values=tuple(rows))
        infos.append(info)
    return JobPage(infos, page.after)


def show(database: sqlite3.Connection, interval: ids.Interval, with_call: bool = False) -> JobDetail:
    selection = Selection((interval,))
    verify(database, selection)
    if (found := next(job_ranges(database, selection, f"first, options, {_INFO}"), None)) is None:
        raise BadInput("there are no jobs")
    jobs, (first, own_options, *columns) = found
    verify_rows(database, [first], with_commands=False)
    stored = loading.submission(database, number := jobs.start >> ids.BITS)
    attempts = tables.select(database, tables.ATTEMPTS, "WHERE job = ? ORDER BY attempt", [jobs.start])
    spec = records.unpack(stored.spec, Spec)
    if (function := spec.function) and not with_call:
        spec = replace(spec, function=replace(function, code=b"", values=()))
    elif function and ids.is_member(jobs.start):
        spec = replace(spec, function=replace(function, values=value_reader(database)(jobs.start)))
    return JobDetail(
        next(_by_name(MemberNames(database), [_info(jobs[:1], tuple(columns))], False)),
        spec,
        records.unpack_options(own_options or stored.options),
        () if function else value_reader(database)(jobs.start),
        stored.submitted,
        [_attempt(row) for row in attempts],
        *dependencies_of(database, number),
    )


def _attempt(row: tables.Row) -> AttemptInfo:
    stored = SimpleNamespace(**tables.ATTEMPTS.named(row))
    stored.reason = records.unpack_reason(stored.reason)
    return msgspec.convert(stored, AttemptInfo, from_attributes=True)


def read_events(database: sqlite3.Connection, request: ReadEvents) -> Events:
    last = loading.last_event(database)
    after = last - request.limit if request.after is None else min(request.after, last)
    rest = "WHERE number > ? ORDER BY number LIMIT ?"
    found = tables.select(database, tables.EVENTS, rest, [after, request.limit])
    events = [records.unpack(packed, Event) for _, packed in found]
    return Events(events, events[-1].number if events else max(after, 0))


def dependencies_of(database: sqlite3.Connection, number: int) -> tuple[Intervals, Intervals]:
    """A submission's `after` and `after_any`."""
    rows = list(tables.select(database, tables.NEEDS, "WHERE number = ?", [number]))
    after, after_any = (
        tuple((first, last) for _, kind, first, last in rows if kind == wanted)
        for wanted in (NEEDS_SUCCESS, NEEDS_END)
    )
    return after, after_any


def exists(database: sqlite3.Connection, interval: ids.Interval) -> bool:
    return any(job_ranges(database, Selection((interval,)), "1 FROM jobs"))


def _info(jobs: range, columns: tuple[Any, ...]) -> JobInfo:
    name, stored, reason, worker, status, run_time, dropped, started = columns
    if (state := _PUBLIC[stored]) in NOT_STARTED:  # The last attempt is history.
        worker = status = run_time = dropped = started = None
    attempt = worker, status, run_time, dropped or 0, started
    return JobInfo(
        jobs.start, jobs[-1], jobs.step, name, state, reason and records.unpack_reason(reason), *attempt
    )


def _filters(selection: Selection) -> tuple[str, dict[str, str]]:
    where, values = IN_INTERVAL, {}
    if selection.states:
        stored = [f"'{state}'" for state in State if state.public in selection.states]
        where += f" AND state IN ({','.join(stored)})"
    if selection.name is not None:
        where += f" AND (SELECT name GLOB :name OR {MAY_VARY} FROM {_SUBMISSION})"
        values["name"] = as_glob(selection.name)
    return where, values
