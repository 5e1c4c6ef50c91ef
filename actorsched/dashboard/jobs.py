"""The views of jobs: the list, one job or array, and a log. No environment or --env value is in any."""

import re
import shlex
from collections.abc import Iterator
from itertools import chain, islice

from msgspec.structs import replace

from actorsched.client.explaining import call_text, describing
from actorsched.client.remote import Remote
from actorsched.dashboard.query import Json, Query, containing, given
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.live_views import (
    Failures,
    Overview,
    ReadFailures,
    ReadOverview,
    SubmissionInfo,
)
from actorsched.nodes.protocol.messages.requests import (
    Cursor,
    JobDetail,
    JobInfo,
    JobPage,
    ListJobs,
    OutputPage,
    ReadOutput,
    Selection,
)
from actorsched.nodes.protocol.messages.work import STDERR, STDOUT, Size
from actorsched.nodes.protocol.specs import JobId, Options, State
from actorsched.nodes.protocol.transport.json_form import fields

PAGE = 50
MOST_ATTEMPTS = 100
LONGEST_TEXT = 4000
LOG_TAIL = 64 << 10  # This much of each stream is sent, so a flood is skipped.

_LIKE_AN_ID = re.compile(r"[0-9]+(\.[0-9]+)?(-[0-9]+(\.[0-9]+)?)?")


def selection(search: str, states: tuple[State, ...]) -> Selection:
    """What is typed into the search box is ids if it looks like them, and otherwise a name."""
    if _LIKE_AN_ID.fullmatch(search.strip()):
        return Selection((ids.parse(search.strip()),), states)
    return Selection(states=states, name=containing(search))


def listing(remote: Remote, query: Query) -> Json:
    chosen = selection(query.get("q", ""), _states(query))
    first, last = chosen.intervals[0]
    interval = first, min(last, given(query, "from", JobId, last))
    page = remote.ask(ReadOverview(interval, chosen.states, chosen.name, PAGE), Overview)
    return {
        "counts": remote.count(Selection()),
        "submissions": [submission(info) for info in page.submissions],
        "next": page.rest and str(page.rest[1]),
    }


def submission(info: SubmissionInfo) -> Json:
    shown = fields(info, "submitted", "counts", "state", "worker", "started", "run_time")
    own = {"id": str(info.number), "is_array": info.is_array}
    return shown | own | {"name": _cut(info.name), "reason": info.reason and _cut(str(info.reason))}


def failures(remote: Remote, interval: ids.Interval) -> Json:
    found = remote.ask(ReadFailures(interval, limit=5), Failures)
    groups = [
        fields(group)
        | {"example": ids.show(group.example), "name": _cut(group.name), "reason": _cut(str(group.reason))}
        for group in found.groups
    ]
    return {"groups": groups, "examined": found.examined, "is_cut": found.rest is not None}


def detail(remote: Remote, query: Query) -> Json:
    first, last = interval = ids.parse(query.get("id", ""))
    if first >> ids.BITS != last >> ids.BITS:
        raise BadInput("that is a range of jobs; search for it in the list of jobs")
    found = remote.show(interval, with_call=True)
    if describing.is_array(interval, found):
        return _spec(found, list(found.spec.argv)) | _array(remote, first >> ids.BITS, query)
    command = describing.command(found)
    attempts = [fields(attempt) | {"job": None} for attempt in found.attempts[-MOST_ATTEMPTS:]]
    parameters = _parameters(placeholders.parameters(found.spec), found.values)
    member = found.spec, found.info.first, found.values
    filled = {"name": _cut(placeholders.name_of(*member)), "cwd": placeholders.folder_of(*member)}
    own = filled | {"attempts": attempts, "parameters": parameters, "call": call_text.of(remote, found.spec)}
    return _spec(found, command) | _member(found.info) | own


def log(remote: Remote, query: Query) -> Json:
    job, attempt = ids.parse(query.get("id", ""))[1], given(query, "attempt", Size, 0)
    cursor = Cursor(job, attempt, (given(query, "stdout", Size, 0), given(query, "stderr", Size, 0)))
    request = ReadOutput(cursor, job, (STDOUT, STDERR), attempt=attempt, tail=LOG_TAIL)
    return {
        "chunks": [
            fields(chunk, "stream", "offset", "data") for chunk in remote.ask(request, OutputPage).chunks
        ]
    }


def _array(remote: Remote, number: int, query: Query) -> Json:
    whole = ids.whole(number)
    if not (found := remote.ask(ReadOverview(whole), Overview).submissions):
        raise BadInput(f"job {number} has been forgotten")
    counts, states, page = found[0].counts, _states(query), JobPage([], None)
    if not states or counts.keys() & states:  # A search for what is not there would read every member.
        after = given(query, "from", JobId, -1)
        page = remote.ask(ListJobs(Selection((whole,), states), after, True, PAGE), JobPage)
    rows = list(islice(chain.from_iterable(map(_apart, page.jobs)), PAGE + 1))
    rest = rows[PAGE - 1].last if len(rows) > PAGE else page.after
    failed = failures(remote, whole) if State.FAILED in counts else None
    return submission(found[0]) | {
        "members": [_member(row) for row in rows[:PAGE]],
        "next": rest and str(rest),
        "failures": failed if failed and failed["groups"] else None,
    }


def _apart(info: JobInfo) -> Iterator[JobInfo]:
    """Members that have not run share a row, unless they have parameters."""
    if not info.parameters:
        yield info
    for job, values in zip(info.jobs, info.values, strict=False):
        yield replace(info, first=job, last=job, values=(values,))


def _member(info: JobInfo) -> Json:
    return fields(info, "state", "worker", "run_time") | {
        "id": ids.show(info.first),
        "span": ids.show_interval((info.first, info.last)),
        "count": len(info.jobs),
        "parameters": _parameters(info.parameters, info.values[0] if info.values else ()),
        "reason": info.reason and _cut(str(info.reason)),
    }


def _spec(found: JobDetail, command: list[str]) -> Json:
    spec, usual = found.spec, fields(Options())
    paths = {"cwd": spec.cwd, "output": spec.output, "error": spec.error}
    return {name: path and placeholders.plain(path) for name, path in paths.items()} | {
        "name": _cut(spec.name),
        "command": _cut(shlex.join(command)),
        "python": spec.function and spec.function.python,
        "submitted": found.submitted,
        "options": {name: value for name, value in fields(found.options).items() if value != usual[name]},
        "after": [ids.show_interval(interval) for interval in found.after[:PAGE]],
        "after_any": [ids.show_interval(interval) for interval in found.after_any[:PAGE]],
    }


def _parameters(names: tuple[str, ...], values: tuple[str, ...]) -> str:
    return _cut(describing.parameters(zip(names, values, strict=False)))


def _states(query: Query) -> tuple[State, ...]:
    state: State | None = given(query, "state", State, None)
    return () if state is None else (state,)


def _cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "…"
