"""What the scheduler cannot know of a submit, because it remembers nothing that has finished."""

import sqlite3

from actorsched.nodes.distributor.store import queries, tombstones
from actorsched.nodes.distributor.store.payloads import Blobs
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.ids import EVERYTHING, Interval, is_provisional, show_interval
from actorsched.nodes.protocol.messages.payloads import Missing
from actorsched.nodes.protocol.messages.requests import Selection, Submit
from actorsched.nodes.protocol.specs import FINISHED, State
from actorsched.nodes.scheduling.events import SubmittedBefore, Vetted
from actorsched.nodes.scheduling.jobs.dependencies import why_skipped

_UNSUCCESSFUL = tuple(FINISHED - {State.SUCCEEDED})


def is_needed(submit: Submit) -> bool:
    return submit.resent or any(
        it.blobs or ((it.after or it.after_any) and not all(map(is_provisional, it.after + it.after_any)))
        for it in submit.submissions
    )


def vet(database: sqlite3.Connection, blobs: Blobs, submit: Submit) -> SubmittedBefore | Missing | Vetted:
    """Raises BadInput if it depends on a job that does not exist."""
    if submit.resent:
        for table in "submissions", "forgotten_keys":
            for (number,) in database.execute(f"SELECT number FROM {table} WHERE key = ?", [submit.key]):
                return SubmittedBefore(number)
    strict = {interval for it in submit.submissions for interval in it.after if not is_provisional(interval)}
    lenient = {
        interval for it in submit.submissions for interval in it.after_any if not is_provisional(interval)
    }
    if any(last > EVERYTHING[1] for _, last in strict | lenient):
        raise BadInput("a dependency reaches past the highest id that a job can have")
    for it in strict:
        if tombstones.find(database, tombstones.Kind.UNSUCCESSFUL, it) and not queries.exists(database, it):
            raise BadInput(
                f"there is no job {show_interval(it)}; it has been forgotten, and is not known to have "
                "succeeded, so no job can run --after it"
            )
    queries.verify(database, Selection(tuple(strict | lenient)))
    if missing := blobs.missing({name for it in submit.submissions for name in it.blobs}):
        return Missing(missing)
    return Vetted(submit, {it: reason for it in strict if (reason := reason_to_skip(database, it))})


def reason_to_skip(database: sqlite3.Connection, interval: Interval) -> str | None:
    """For a job that needs all of the interval to succeed."""
    found = queries.spans(database, Selection((interval,), _UNSUCCESSFUL), "state, reason FROM jobs")
    for jobs, (state, reason) in found:
        return why_skipped(jobs.start, State(state), reason)
    if gone := tombstones.find(database, tombstones.Kind.UNSUCCESSFUL, interval):
        return f"it depends on job {show_interval(gone)}, which did not succeed and has been forgotten"
    return None
