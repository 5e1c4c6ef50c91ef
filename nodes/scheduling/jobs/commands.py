"""What users do to the queue: submit, cancel, hold, release and update."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import assert_never

import msgspec

from actorsched.nodes.protocol import capabilities, ids, reasons
from actorsched.nodes.protocol.errors import BadInput, quoted
from actorsched.nodes.protocol.messages.requests import (
    Change,
    NewOptions,
    Refused,
    Submit,
    Submitted,
    Verb,
)
from actorsched.nodes.protocol.messages.work import Cancel
from actorsched.nodes.protocol.specs import NOT_STARTED, Options, State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.jobs.dependencies import Dependencies, Unsuccessful
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER, LiveJob
from actorsched.nodes.scheduling.jobs.selections import matching
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.records import Intent
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import Booking, WorkerState

MOST_RESENT = 10_000
NO_ROOM_TO_SUBMIT = Refused(
    "the distributor's disk is full, so nothing was submitted; free some space, "
    "for example with `actorsched forget --older-than 7d`",
    disk_full=True,
)


Updater = Callable[[Options], Options]


@dataclass(slots=True)
class Tally:
    """What a change has done so far. A job that was sent is changed only if it comes back unstarted."""

    jobs: int = 0
    running: int = 0
    recalled: list[tuple[WorkerState, Booking]] = field(default_factory=list)


class Keys:
    """The keys of submits that the store cannot answer for, so that no submit is taken twice."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._unsaved: dict[bytes, int] = {}
        self._commits: deque[tuple[int, bytes]] = deque()
        # The store is asked only about a resend. The original may be later still, on the old connection.
        self._resent: OrderedDict[bytes, int] = OrderedDict()

    def number_of(self, submit: Submit) -> int | None:
        return self._unsaved.get(submit.key) or self._resent.get(submit.key)

    def remember(self, submit: Submit, first_number: int) -> None:
        while self._commits and self._commits[0][0] <= self._journal.committed:
            del self._unsaved[self._commits.popleft()[1]]
        if submit.resent:
            self._resent[submit.key] = first_number
            if len(self._resent) > MOST_RESENT:
                self._resent.popitem(last=False)
        else:
            self._unsaved[submit.key] = first_number
            self._commits.append((self._journal.changes.number, submit.key))


class Commands:
    def __init__(
        self, table: JobTable, fleet: Fleet, attempts: Attempts, dependencies: Dependencies, journal: Journal
    ) -> None:
        self._dependencies = dependencies
        self._table, self._fleet, self._attempts, self._journal = table, fleet, attempts, journal
        self.keys = Keys(journal)

    def submit(self, request: Submit, unsuccessful: Unsuccessful, disk_full: bool) -> Submitted | Refused:
        if (number := self.keys.number_of(request)) is None:
            if disk_full:
                return NO_ROOM_TO_SUBMIT
            if unknown := [name for name in request.capabilities if name not in capabilities.OURS]:
                return Refused(f"this distributor is too old to know {quoted(unknown[0])}; upgrade it")
            if self._table.next_number + len(request.submissions) > ids.LAST_NUMBER:
                return Refused(f"this state folder has used all its {ids.LAST_NUMBER:,} ids; start a new one")
            self.keys.remember(request, number := self._table.next_number)
            for submission in self._table.add(request):
                self._dependencies.add(submission, unsuccessful)
        return Submitted(number)

    def change(self, request: Change, updated: Updater, tally: Tally) -> None:
        for job_range, interval in matching(request.selection, self._table):
            tally.running += job_range.state is State.RUNNING
            if not _applies(request.verb, job_range):
                continue
            job = self._table.isolate(job_range, interval)
            if job.state is State.SENT and request.verb in (Verb.HOLD, Verb.UPDATE):
                tally.recalled.append(self._take_back(job, request.verb))
                continue
            tally.jobs += job.count
            match request.verb:
                case Verb.CANCEL:
                    self._cancel(job)
                case Verb.RELEASE if job.state is State.SENT:
                    self._table.set_intent(job, None)
                case Verb.HOLD:
                    self._table.move(job, State.HELD)
                case Verb.RELEASE:
                    self._table.move(job, State.WAITING if job.submission.barriers else State.QUEUED)
                case Verb.UPDATE:
                    self._table.set_options(job, updated(job.options))
                case _:
                    assert_never(request.verb)

    def settle(self, verb: Verb, updated: Updater, tally: Tally, is_overdue: bool) -> None:
        """Counts the recalled jobs that have come back or have started. It must come before placement."""
        recalled, tally.recalled = tally.recalled, []
        for worker, booking in recalled:
            job = booking.job
            if worker.bookings.get(job.first) is booking and job.state is State.SENT:
                if is_overdue or worker.connection is None:
                    tally.running += 1
                else:
                    tally.recalled.append((worker, booking))
            elif job.state in NOT_STARTED and job.intent is not Intent.FAIL:
                tally.jobs += 1
                if verb is Verb.UPDATE:
                    self._table.set_options(job, updated(job.options))
            else:
                tally.running += 1

    def _cancel(self, job: LiveJob) -> None:
        if job.state not in WITH_A_WORKER:
            job.reason, job.previous_worker = reasons.cancelled(), None
            job.intent = None if job.intent is Intent.FAIL else job.intent
            self._table.move(job, State.CANCELLED)
            return
        # It stays unfinished until its processes are gone, which only its worker can tell.
        worker = self._fleet.holder(job)
        self._table.set_intent(job, Intent.CANCEL)
        self._table.set_reason(job, reasons.being_cancelled())
        if worker.is_lost:
            self._attempts.lose(
                worker, worker.bookings[job.first], reasons.worker_lost(worker.identity.name, "fell silent")
            )
        elif worker.connection is not None:
            self._journal.send(worker.connection, Cancel(job.first, job.attempt))

    def _take_back(self, job: LiveJob, verb: Verb) -> tuple[WorkerState, Booking]:
        worker = self._fleet.holder(job)
        if verb is Verb.HOLD:
            self._table.set_intent(job, Intent.HOLD)
        self._attempts.recall(worker, [booking := worker.bookings[job.first]])
        return worker, booking


def updater(changes: NewOptions) -> Updater:
    @cache
    def updated(options: Options) -> Options:
        return msgspec.convert(list((msgspec.structs.asdict(options) | changes).values()), Options)

    try:
        if not changes.keys() <= set(Options.__struct_fields__):
            raise ValueError(f"the options are {', '.join(Options.__struct_fields__)}")
        updated(Options())
    except (ValueError, msgspec.ValidationError) as error:
        raise BadInput(f"bad options: {error}") from None
    return updated


def _applies(verb: Verb, job: LiveJob) -> bool:
    if verb is Verb.CANCEL:
        return True
    if job.state is State.RUNNING or job.intent in (Intent.CANCEL, Intent.FAIL):
        return False
    held = job.state is State.HELD or job.intent is Intent.HOLD
    return verb is Verb.UPDATE or held == (verb is Verb.RELEASE)
