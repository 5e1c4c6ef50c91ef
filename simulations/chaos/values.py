"""What clients put in and get back, as digests for the record."""

import contextlib
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from actorsched import Client, JobFailed
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import ActorschedError
from actorsched.nodes.protocol.messages.requests import JobDetail, ShowJob
from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.protocol.transport.https import Connection
from simulations.chaos import record


def command(argument: str) -> list[str]:
    return ["sh", record.JOB_SCRIPT, argument]


def note_put(notes: record.Record, job: str, argument: str) -> None:
    lines = b"".join(b"%d\n" % it for it in range(1, int(argument.split()[5]) + 1))
    output = argument.encode() + b"\n\0\xff\r\n" + lines
    notes.note("put", job, _digest_of_words(command(argument)), _digest(output))


def note_outcome(notes: record.Record, job: Any, is_news: bool = True) -> None:
    """With its output, or the result of a function, whose first line is the name of the run."""
    reason: str | None
    try:
        result = job.result()
    except JobFailed as failure:
        state, code, reason, output = "failed", failure.returncode, failure.reason, failure.stdout
    else:
        state, code, reason, output = (
            "succeeded",
            0,
            None,
            result if isinstance(result, bytes) else result.stdout,
        )
    run, _, rest = output.partition(b"\n")
    if is_news:
        notes.note_outcome(job.id, state, code, reason, run.decode(errors="replace"))
    if not record.is_given_up(reason):
        notes.note("got", job.id, "output", _digest(rest))


def read_back(notes: record.Record, folder: str, jobs: Iterable[str]) -> None:
    with Client() as client, contextlib.closing(Connection(Locator(folder))) as connection:
        for job in jobs:
            try:
                _note_detail(notes, job, connection.ask(ShowJob(ids.parse(job)), JobDetail))
                note_outcome(notes, client.job(job), is_news=False)
            except ActorschedError as error:
                notes.note("error", job, *str(error).split())


def _note_detail(notes: record.Record, job: str, detail: JobDetail) -> None:
    if detail.spec.columns and not (detail.values or detail.spec.function):
        notes.note("got", job, "command", record.UNKNOWN)
    elif detail.spec.function is None:  # What a function was called with shows in its result.
        words = [detail.values[0] if it == "{line}" else it for it in detail.spec.argv]
        notes.note("got", job, "command", _digest_of_words(words))
    for attempt in detail.attempts:
        if "fell silent" in str(attempt.reason):
            notes.note("silent", job, attempt.attempt)


def _digest_of_words(words: Sequence[str]) -> str:
    return _digest("\0".join(words).encode(errors="surrogateescape"))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
