"""`jobs`: a line for each submission, or for each member of those that are named."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import chain, islice

import click
from msgspec.structs import replace

from actorsched.cli.common import complain, connect, folder_option, json_option, limit_option, selects_jobs
from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen, joined
from actorsched.cli.terminal.tables import Row
from actorsched.cli.views import failure_causes, job_rows
from actorsched.client.explaining import describing, forgotten_failures
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.live_views import SubmissionInfo
from actorsched.nodes.protocol.messages.requests import JobInfo, JobPage, ListJobs, Selection
from actorsched.nodes.protocol.specs import PUBLIC_STATES, State

Line = tuple[Row, Mapping[State, int]]  # A row comes with the jobs that it stands for.


@click.command()
@selects_jobs(required=False)
@click.option("--members", is_flag=True, help="List the members of every array.")
@limit_option
@json_option
@folder_option
def jobs(selection: Selection, members: bool, limit: int | None, as_json: bool) -> None:
    """List jobs, with a line for a whole array.

    An array's members are listed if you name it, or give --state. With --json, all members always are.

    \b
      actorsched jobs
      actorsched jobs 12 --state failed
      actorsched jobs --name 'train-*' --json
    """
    remote, screen = connect(), Screen.of(sys.stdout)
    is_broad = any(first >> ids.BITS != last >> ids.BITS for first, last in selection.intervals)
    if not is_broad:  # The members that are left may all have succeeded.
        counts = forgotten_failures.count(remote, replace(selection, states=()))
        if gone := forgotten_failures.in_words(counts):
            complain(gone)
    if as_json:
        infos = remote.jobs(selection, with_parameters=True, with_last_words=True)
        entries = (
            display.job_fields(info, *job) | {"last_words": info.last_words}
            for info in infos
            for job in display.members(info)
        )
        display.as_json_list(islice(entries, limit or None))
        return
    if limit is None and not click.get_current_context().params["everything"]:
        limit = display.usual_limit(screen)
    is_whole = all(
        (first & ids.SINGLE, last & ids.SINGLE) == ids.whole(0) for first, last in selection.intervals
    )
    if is_broad and is_whole and not (members or selection.states):
        lines = _newest(remote, screen, selection, limit) if limit else _folded(remote, screen, selection)
    else:
        lines = _members(remote, screen, selection, limit if is_broad else None)
    if limit:
        _print_some(remote, screen, selection, list(islice(lines, limit + 1)), limit)
    else:
        _print(selection, (row for row, _ in lines))


def _print(selection: Selection, rows: Iterator[Row]) -> None:
    if first := next(rows, None):
        display.table(job_rows.HEADER, chain([first], rows), prose=2)
    else:
        complain("no jobs" if selection == Selection() else "no job matches")


def _print_some(remote: Remote, screen: Screen, selection: Selection, lines: list[Line], limit: int) -> None:
    _print(selection, (row for row, _ in lines[:limit]))
    if len(lines) < limit:
        return
    counts = remote.count(selection)
    rest = Counter(counts)
    for _, listed in lines[:limit]:
        rest.subtract(listed)
    if rest := +rest:
        sys.stdout.flush()
        left_out = display.counts({state: rest[state] for state in PUBLIC_STATES})
        complain(f"not listed: {left_out}; -n 0 lists all")
        if screen.is_terminal and selection.states and rest[State.FAILED]:
            display.write(
                failure_causes.section(screen, failure_causes.of(remote, selection, counts), counts)
            )


def _members(remote: Remote, screen: Screen, selection: Selection, newest: int | None) -> Iterator[Line]:
    """Members that have not run share a line, unless they have parameters."""
    latest = remote.last_jobs(selection, newest) if newest else []
    start, now = latest[0].first if newest and len(latest) == newest else 0, time.time()
    for info in remote.jobs(selection, with_parameters=True, start=start, with_last_words=True):
        shared, reason = job_rows.cells(screen, info, now), joined(": ", [info.reason, info.last_words])
        if not info.parameters:
            yield (display.job_range(info), *shared, None, reason), {info.state: len(info.jobs)}
        for job, values in display.members(info) if info.parameters else ():
            parameters = describing.parameters(values.items())
            yield (ids.show(job), *shared, parameters, reason), {info.state: 1}


def _newest(remote: Remote, screen: Screen, selection: Selection, limit: int) -> Iterator[Line]:
    if selection.intervals != (ids.EVERYTHING,):
        remote.first_jobs(replace(selection, name=None), 1)  # It refuses an id that names no job.
    intervals = reversed(ids.merge(list(selection.intervals)))
    found = (
        submission
        for interval in intervals
        for submission in remote.submissions(interval, selection.name, limit)
    )
    newest, now = list(islice(found, limit)), time.time()
    return (
        line
        for submission in reversed(newest)
        for line in _lines_of(remote, screen, selection, submission, now)
    )


def _folded(remote: Remote, screen: Screen, selection: Selection) -> Iterator[Line]:
    """It lists the oldest first. Single jobs come from the plain listing, which is quicker than counting."""
    after: int | None = -1
    while after is not None:
        page, now = remote.ask(ListJobs(selection, after), JobPage), time.time()
        arrays = _arrays(remote, selection, page.jobs)
        for info in page.jobs:
            if not ids.is_member(info.first):
                row = ids.show(info.first), *job_rows.cells(screen, info, now), None, info.reason
                yield row, {info.state: 1}
            elif array := arrays.pop(info.first >> ids.BITS, None):
                yield from _lines_of(remote, screen, selection, array, now)
        after = page.after and page.after | ids.SINGLE


def _lines_of(
    remote: Remote, screen: Screen, selection: Selection, submission: SubmissionInfo, now: float
) -> Iterator[Line]:
    if selection.name is None or fnmatchcase(submission.name, selection.name.replace("[", "[[]")):
        yield job_rows.submission_row(screen, submission, now), submission.counts
    else:  # Some of its members have been picked by their own names.
        yield from _members(
            remote, screen, replace(selection, intervals=(ids.whole(submission.number),)), None
        )


def _arrays(remote: Remote, selection: Selection, infos: Iterable[JobInfo]) -> dict[int, SubmissionInfo]:
    members = [info.first for info in infos if ids.is_member(info.first)]
    found = remote.submissions((members[0], members[-1]), selection.name) if members else ()
    return {submission.number: submission for submission in found}
