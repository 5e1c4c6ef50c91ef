"""Reads the results of calls that were submitted earlier, perhaps by a program that has ended."""

from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Any

from actorsched.client.background.backend import Backend
from actorsched.client.job import Job
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.payloads import ReadResults, Result, Results
from actorsched.nodes.protocol.messages.requests import LONGEST_POLL, Selection
from actorsched.nodes.protocol.specs import State

LISTED_AT_ONCE = 200
_WITHOUT_RESULT = State.CANCELLED, State.SKIPPED


def results(backend: Backend, intervals: Iterable[ids.Interval], return_exceptions: bool) -> Iterator[Any]:
    """The ids are checked now: a job that is left out would shift all the results after it."""
    found = [_look_up(backend, number) for interval in intervals for number in _numbers(interval)]
    awaited = [interval for _, interval in found]
    return (
        _value(backend, job, result, return_exceptions)
        for job, interval in found
        for result in _read(backend, *interval, awaited)
    )


def _numbers(interval: ids.Interval) -> range:
    first, last = interval
    if first & ids.SINGLE or ids.is_member(last):
        raise BadInput(f"give whole jobs, not {ids.show_interval(interval)}; client.job takes a member")
    return range(first >> ids.BITS, (last >> ids.BITS) + 1)


def _look_up(backend: Backend, number: int) -> tuple[Job, ids.Interval]:
    with backend.borrow() as remote:
        detail = remote.show(ids.whole(number))
        [submission] = remote.submissions(ids.whole(number))
        if submission.is_array and (gap := remote.gap_in(ids.whole(number))):
            raise gap
    if detail.spec.function is None:
        raise BadInput(f"job {number} is a command; client.job({number}).result() gives its output")
    return Job(backend, detail.spec, False, submission.is_array), (detail.info.first, submission.last)


def _read(backend: Backend, position: int, last: int, awaited: list[ids.Interval]) -> Iterator[Result]:
    while position <= last:
        with backend.waiting_for(awaited), backend.borrow() as remote:
            page = remote.ask(ReadResults(position, last, LONGEST_POLL), Results)
        yield from page.results
        if page.next is None and not page.results:
            return
        if page.next is not None:
            position = page.next
            continue
        position = page.results[-1].job + 1  # A call that did not succeed ends a page.
        if position <= last and page.results[-1].state in _WITHOUT_RESULT:
            for result in _without_results(backend, position, last):
                yield result
                position = result.job + 1


def _without_results(backend: Backend, first: int, last: int) -> Iterator[Result]:
    """The next calls, as far as they were cancelled or skipped too. That saves a request for each."""
    with backend.borrow() as remote:
        infos = remote.first_jobs(Selection(((first, last),)), LISTED_AT_ONCE)
    for info in takewhile(lambda it: it.state in _WITHOUT_RESULT, infos):
        for job in info.jobs:
            if job != first:  # One has been forgotten, which the next read reports.
                return
            yield Result(job, info.state, info.reason, info.status, 0, 0.0, b"")
            first += 1


def _value(backend: Backend, job: Job, result: Result, return_exceptions: bool) -> object:
    result = backend.outcomes.with_data(result)  # What this raises is no fault of the call's.
    try:
        return backend.outcomes.value(job, result)
    except Exception as error:
        if return_exceptions:
            return error
        raise
