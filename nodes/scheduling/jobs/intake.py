"""Turns a submit into rows, in which jobs that are alike share what they can.

Consecutive single jobs that differ only in what they run become one bundle: one row, and one span of ids.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby

from msgspec.structs import force_setattr, replace

from actorsched.nodes.protocol import capabilities, ids
from actorsched.nodes.protocol.messages.requests import Submit
from actorsched.nodes.protocol.specs import Spec, State, Submission
from actorsched.nodes.scheduling.records import BUNDLE_STEP, SubmissionRow


def rows_of(
    submit: Submit, first_number: int, now: float, environment: bytes
) -> Iterator[tuple[SubmissionRow, State, list[range]]]:
    """Each with the state that its jobs begin in, and their ids."""
    number, options = first_number - 1, submit.submissions[0].options
    for _, alike in groupby(submit.submissions, _kind):
        *earlier, new = alike
        key = submit.key if number < first_number else None
        first, number = number + 1, number + 1 + len(earlier)
        state = State.QUEUED
        if new.after or new.after_any:
            state, new = State.WAITING, _with_final_ids(new, first_number)
        options = options if new.options == options else new.options
        row = SubmissionRow(
            number, now, environment, new.spec, options, new.members.pages if new.members else (), key,
            new.after, new.after_any, new.blobs, tuple([it.spec for it in earlier]),
        )  # fmt: skip
        if new.members:
            base = number << ids.BITS
            spans = [range(base + start, base + last + 1, step) for start, last, step in new.members.ranges]
        else:
            spans = [singles(first, number)]
        yield row, State.HELD if new.hold else state, spans


def singles(first: int, last: int) -> range:
    """The ids of the single jobs with these numbers."""
    return range(first << ids.BITS | ids.SINGLE, last + 1 << ids.BITS, BUNDLE_STEP if first < last else 1)


def python_of(spec: Spec) -> tuple[str | None, tuple[str, ...]]:
    """All that a job's place in the queue takes from what it runs."""
    return None if spec.function is None else spec.function.python, capabilities.needed_by(spec)


class Commons:
    """Jobs that are submitted one by one are mostly alike, and each arrives with copies of its own."""

    def __init__(self) -> None:
        self._last = Spec("", (), "")

    def share(self, specs: Iterable[Spec]) -> None:
        last = self._last
        word = dict(zip(last.argv, last.argv, strict=True)).setdefault
        for spec in specs:
            if spec.cwd == last.cwd:
                force_setattr(spec, "cwd", last.cwd)
            if spec.name == last.name:
                force_setattr(spec, "name", last.name)
            if argv := spec.argv:
                force_setattr(spec, "argv", tuple(map(word, argv, argv)))
            if spec.env and spec.env == last.env:
                force_setattr(spec, "env", last.env)
            if spec.function and last.function and spec.function.code == last.function.code:
                force_setattr(spec.function, "code", last.function.code)
                if spec.function.python == last.function.python:
                    force_setattr(spec.function, "python", last.function.python)
            last = spec
        self._last = last


def _kind(new: Submission) -> object:
    if new.members or new.after or new.after_any or new.blobs:
        return object()
    return new.options, new.hold, python_of(new.spec)


def _with_final_ids(new: Submission, first_number: int) -> Submission:
    after, after_any = (
        tuple(ids.made_final(it, first_number) for it in its) for its in (new.after, new.after_any)
    )
    spec = new.spec
    if (function := spec.function) and function.results:
        results = tuple((*ids.made_final(it[:2], first_number), it[2]) for it in function.results)
        spec = replace(spec, function=replace(function, results=results))
    return replace(new, spec=spec, after=after, after_any=after_any)
