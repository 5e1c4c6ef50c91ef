"""Cancelling the jobs of futures."""

import time
from collections.abc import Iterable

from actorsched.client.background.outcomes import Borrow
from actorsched.client.background.submit_ledger import joined
from actorsched.client.job import Job
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Change, Selection, Verb
from actorsched.nodes.protocol.specs import State

RECALL_PAUSE = 0.02  # For workers to give back the jobs that they were sent ahead.


def cancel(borrow: Borrow, interval: ids.Interval) -> bool:
    with borrow() as remote:
        try:
            return remote.change(Change(Verb.CANCEL, Selection((interval,)))).jobs > 0
        except BadInput:  # It has finished, and been forgotten.
            return False


def cancel_all(borrow: Borrow, jobs: Iterable[Job]) -> None:
    if intervals := _unfinished(jobs):
        with borrow() as remote:
            remote.change(Change(Verb.CANCEL, Selection(intervals)))


def cancel_unstarted(borrow: Borrow, jobs: list[Job]) -> None:
    """A job that counts as queued may just have started on its worker. Only a hold finds that out."""
    while intervals := _unfinished(jobs):
        with borrow() as remote:
            remote.change(Change(Verb.HOLD, Selection(intervals, (State.QUEUED,))))
            remote.change(Change(Verb.CANCEL, Selection(intervals, (State.WAITING, State.HELD))))
            if not any(remote.count(Selection(intervals, (State.HELD, State.QUEUED))).values()):
                return
        time.sleep(RECALL_PAUSE)


def _unfinished(jobs: Iterable[Job]) -> tuple[ids.Interval, ...]:
    return joined([job.interval for job in jobs if job.interval and not job.has_finished])
