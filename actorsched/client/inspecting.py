"""What a `Job` asks the cluster about itself: its state and its logs."""

import codecs
import logging
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, Self

from actorsched.client import output
from actorsched.client.explaining import describing, forgotten_failures
from actorsched.client.remote import Remote
from actorsched.client.submitting import parsing
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import Cursor, ReadOutput, Selection
from actorsched.nodes.protocol.messages.work import STDERR, STDOUT
from actorsched.nodes.protocol.specs import State

log = logging.getLogger("actorsched.client")


class LogQuery(NamedTuple):
    stream: int
    attempt: int  # The latest attempt is 0.
    tail: int | None  # This is a number of lines.
    label: bool
    follow: bool

    @classmethod
    def checked(cls, stderr: bool, attempt: int | None, tail: int | None, label: bool, follow: bool) -> Self:
        number = 0 if attempt is None else parsing.whole_number(attempt, "attempt", 1)
        lines = None if tail is None else parsing.whole_number(tail, "tail", 0)
        return cls(STDERR if stderr else STDOUT, number, lines, label, bool(follow))


def state(remote: Remote, interval: ids.Interval, is_array: bool) -> State:
    if not is_array:
        return remote.show(interval).info.state
    counts = forgotten_failures.count(remote, Selection((interval,)))
    return describing.array_state(forgotten_failures.included(counts))


def logs(remote: Remote, interval: ids.Interval, is_array: bool, query: LogQuery) -> Iterator[str]:
    first, last = interval
    request = ReadOutput(Cursor(first), last, (query.stream,), query.follow, query.attempt)
    chunks = output.read_all(remote, interval, request, query.tail)
    chunks = output.noting_gaps(chunks, query.tail is None, [], _say)
    chunks = output.labelled(remote, chunks) if query.label else chunks
    for _, pieces in groupby(chunks, lambda chunk: (chunk.job, chunk.attempt)):
        yield from codecs.iterdecode((piece.data for piece in pieces), "utf-8", "replace")
    if query.attempt and not is_array:
        output.check_attempt(remote.show(interval), query.attempt)


def _say(message: str) -> None:
    log.warning("actorsched: %s", message)
