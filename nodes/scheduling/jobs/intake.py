"""Turns a submit into rows, in which jobs that are alike share what they can.

Consecutive single jobs that differ only in what they run become one bundle: one row, and one range of ids.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from actorsched.nodes.protocol import capabilities, ids
from actorsched.nodes.protocol.messages.requests import Submit
from actorsched.nodes.protocol.specs import Spec, State, Submission
from actorsched.nodes.scheduling.records import BUNDLE_STEP, SubmissionRow

MOST_INTERNED = 256


def rows_of(
    submit: Submit, first_number: int, now: float, environment: bytes, interner: Interner
) -> Iterator[tuple[SubmissionRow, State, list[range]]]:
    """Each row comes with the state that its jobs begin in, and their ids."""
    number, options = first_number - 1, submit.submissions[0].options
    for _, alike in groupby(submit.submissions, _kind):
        *earlier, new = alike
        key = submit.key if number < first_number else None
        first, number = number + 1, number + 1 + len(earlier)
        state = State.QUEUED
        if new.after or new.after_any:
            state, new = State.WAITING, _with_final_ids(new, first_number)
        options = options if new.options == options else new.options
        *specs, spec = [interner.intern(each.spec) for each in (*earlier, new)]
        row = SubmissionRow(
            number, now, environment, spec, options, pages=new.members.pages if new.members else (), key=key,
            after=new.after, after_any=new.after_any, blobs=new.blobs, earlier=tuple(specs),
        )  # fmt: skip
        if new.members:
            base = number << ids.BITS
            ranges = [range(base + start, base + last + 1, step) for start, last, step in new.members.ranges]
        else:
            ranges = [singles(first, number)]
        yield row, State.HELD if new.hold else state, ranges


def singles(first: int, last: int) -> range:
    """The ids of the single jobs with these numbers."""
    return range(first << ids.BITS | ids.SINGLE, last + 1 << ids.BITS, BUNDLE_STEP if first < last else 1)


def python_of(spec: Spec) -> tuple[str | None, tuple[str, ...]]:
    """All that a job's place in the queue takes from what it runs."""
    return None if spec.function is None else spec.function.python, capabilities.needed_by(spec)


class Interner:
    """Jobs that are submitted one by one are mostly alike, and each arrives with copies of its own."""

    def __init__(self) -> None:
        self._seen: dict[Any, Any] = {}
        self._code = b""  # Only the last is kept, since code can be large.

    def intern(self, spec: Spec) -> Spec:
        """Returns an equal spec, which shares its parts with the recent ones."""
        if len(self._seen) > MOST_INTERNED:
            self._seen.clear()
        same, argv, function = self._seen.setdefault, spec.argv, spec.function
        if function is not None:
            code = self._code = self._code if function.code == self._code else function.code
            function = replace(function, code=code, python=same(function.python, function.python))
        return replace(
            spec, name=same(spec.name, spec.name), argv=tuple(map(same, argv, argv)),
            cwd=same(spec.cwd, spec.cwd), env=same(spec.env, spec.env), function=function,
        )  # fmt: skip


def _kind(new: Submission) -> object:
    if new.members or new.after or new.after_any or new.blobs:
        return object()
    return new.options, new.hold, python_of(new.spec)


def _with_final_ids(new: Submission, first_number: int) -> Submission:
    after = tuple(ids.made_final(interval, first_number) for interval in new.after)
    after_any = tuple(ids.made_final(interval, first_number) for interval in new.after_any)
    spec = new.spec
    if (function := spec.function) and function.results:
        results = tuple(
            (*ids.made_final((first, last), first_number), is_call)
            for first, last, is_call in function.results
        )
        spec = replace(spec, function=replace(function, results=results))
    return replace(new, spec=spec, after=after, after_any=after_any)
