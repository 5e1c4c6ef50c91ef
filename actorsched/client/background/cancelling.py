"""Cancelling the jobs of futures, and what to tell the user whose Ctrl-C has cancelled a map."""

import contextlib
import shlex
import time
from collections.abc import Iterable
from typing import NamedTuple

from actorsched.client.background.connection_pool import Borrow
from actorsched.client.background.submit_ledger import joined
from actorsched.client.job import Job
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Change, Selection, Verb
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.protocol.transport.access import Locator

RECALL_PAUSE = 0.02  # Workers get this long to give back the jobs that they were sent ahead.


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


class CancelledMap(NamedTuple):
    jobs: list[Job]
    is_whole: bool  # Otherwise the rest of its input was never submitted.
    in_chunks: bool
    at: float  # The clock is `time.monotonic`.

    @property
    def intervals(self) -> tuple[ids.Interval, ...]:
        """Jobs that have no ids yet are left out."""
        return tuple(dict.fromkeys(job.interval for job in self.jobs if job.interval))

    def advice(self, locator: Locator | None) -> str | None:
        """There is no locator for a local cluster."""
        if not (name := ids_of(map(ids.show_interval, self.intervals))):
            return None
        retry = f'client.retry("{name}")'
        if locator is not None and (where := _option_for(locator)) is not None:
            retry += f", or `actorsched retry {name.replace(',', ' ')}{where}`"
        lines = [
            f"Ctrl-C cancelled the unfinished calls of map {name}",
            f'collect what finished:  client.results("{name}", return_exceptions=True)',
            f"run the rest again:     {retry}",
            f'then collect them all:  client.results("{name}")',
        ]
        if self.in_chunks:
            lines.append("each result is the list of one chunk")
        if not self.is_whole or len(self.intervals) < len(set(self.jobs)):
            lines.append("these jobs hold only a part of the input")
        if locator is None:
            lines.append("this works until the client is closed, since its local cluster ends with it")
        return "\n  ".join(lines)


def ids_of(jobs: Iterable[str]) -> str:
    """It gives text such as `12`, or `12-14,16`."""
    return ",".join(map(ids.show_interval, ids.merge([ids.parse(job) for job in jobs])))


def _option_for(locator: Locator) -> str | None:
    """It gives what takes a command to that cluster, or None if that is the join string, a secret."""
    with contextlib.suppress(BadInput):
        if ((usual := Locator.choose()).folder, usual.join) == (locator.folder, locator.join):
            return ""
    return None if locator.folder is None else f" --dir {shlex.quote(locator.folder)}"
