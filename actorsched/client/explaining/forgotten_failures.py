"""Failures that have been forgotten count as one failed job, as they do in the list of submissions."""

from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import CountJobs, Counts, Selection
from actorsched.nodes.protocol.specs import State


def count(remote: Remote, selection: Selection) -> Counts:
    match selection:  # A whole array's counts are kept up to date, and mostly there is no failure in them.
        case Selection([(first, last)], (), None) if (first, last) == ids.whole(first >> ids.BITS):
            if not (jobs := remote.count(selection))[State.FAILED]:
                return Counts(jobs)
    return remote.ask(CountJobs(selection), Counts)


def included(counts: Counts) -> dict[State, int]:
    return counts.jobs | {State.FAILED: counts.jobs[State.FAILED] + (counts.forgotten_failure is not None)}


def in_words(counts: Counts) -> str | None:
    gone = counts.forgotten_failure
    return None if gone is None else f"job {ids.show(gone)} did not succeed, and has been forgotten"
