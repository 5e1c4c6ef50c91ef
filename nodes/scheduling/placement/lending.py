"""A job that waits for other jobs lends them its slots, so that nested jobs never deadlock on those.

Only the jobs that are waited for may borrow. Any others could be more parents, each to wait in its turn.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from itertools import islice

from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.resources import SLOTS, UNLIMITED, WORDING, Grant, Inventory, fit, needs_of
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER, LiveJob, LiveSubmission, Requirements
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.workers.fleet import Fleet, Loan, machine_wide
from actorsched.nodes.scheduling.workers.worker_state import Booking, WorkerState

LOOKED_AT = 1000  # Only so many of the ranges that one job waits for are looked at.
DEADLOCK_AFTER = 2.0  # A parent whose wait has just ended has not said so yet.
REVIEW_EVERY = 1.0
BRIEF_JOB = 0.02

_Demands = tuple[Requirements, float | None]  # Jobs with the same requirements and time limit fare alike.


class Lending:
    def __init__(self, table: JobTable, fleet: Fleet, attempts: Attempts) -> None:
        self._table, self._fleet, self._attempts = table, fleet, attempts
        self._stuck_since: dict[Booking, float] = {}
        self._served: dict[Booking, Loan] = {}  # These loans have no job left to place.
        self._watchers: dict[LiveSubmission, list[Booking]] = {}
        self._review_at = 0.0

    def place(self, now: float) -> None:
        """The latest lender's jobs go first, which keeps a deep tree of calls to few processes."""
        self._review_served(now)
        loans, served = self._fleet.loans, self._served
        if not (wanting := [lender for lender in reversed(loans) if served.get(lender) is not loans[lender]]):
            return
        workers = dict.fromkeys(loan.worker for loan in loans.values())
        room = {worker: slots for worker in workers if worker.ready and (slots := _room(worker)) > 0}
        refused: set[_Demands] = set()
        for lender in wanting:
            if not room:
                return
            jobs = self._awaited(lender)
            for job in jobs:
                self._place(job, room, refused, now)
            if len(jobs) < LOOKED_AT and not any(job.is_in_queue or self._is_ahead(job) for job in jobs):
                served[lender] = loans[lender]
                for job in jobs:
                    self._watchers.setdefault(job.submission, []).append(lender)

    def break_deadlock(self, now: float) -> None:
        """Fails the jobs that could run only with a resource that is held by jobs which wait for them."""
        lenders = self._fleet.loans
        could_deadlock = any(map(_holds_more_than_slots, lenders))
        stuck = {lender: self._awaited(lender) for lender in lenders} if could_deadlock else {}
        left = _Leftovers(self._fleet, stuck)
        while unstuck := [lender for lender, jobs in stuck.items() if not left.are_stuck(jobs)]:
            for lender in unstuck:
                del stuck[lender]
            left = _Leftovers(self._fleet, stuck)
        self._stuck_since = {lender: self._stuck_since.get(lender, now) for lender in stuck}
        for lender in reversed(stuck):
            blocked = [job for job in stuck[lender] if job.is_in_queue]
            if blocked and now >= self._stuck_since[lender] + DEADLOCK_AFTER:
                holder = next(filter(_holds_more_than_slots, (lender, *stuck)), lender)
                for job in blocked:
                    self._attempts.fail(job, reasons.deadlock(left.lacking(job), holder.job.first))
                return

    def _awaited(self, lender: Booking) -> list[LiveJob]:
        """The jobs that it waits for, and those that they depend on."""
        found: dict[LiveJob, None] = {}
        intervals = list(self._fleet.loans[lender].awaits)
        seen: set[LiveSubmission] = set()
        for interval in intervals:
            for job in list(islice(self._table.overlapping(interval), LOOKED_AT - len(found))):
                if job.state not in WITH_A_WORKER:
                    job = self._table.isolate(job, interval)
                if job.state is State.WAITING and job.submission not in seen:
                    seen.add(job.submission)
                    intervals += job.submission.row.after + job.submission.row.after_any
                found[job] = None
        found.pop(lender.job, None)
        return list(found)

    def _review_served(self, now: float) -> None:
        """A lender that has no job to place costs next to nothing, until one of its jobs changes."""
        if now >= self._review_at:  # No watcher sees some changes, such as the retry of a finished job.
            self._review_at = now + REVIEW_EVERY
            self._served.clear()
            self._watchers.clear()
        for job in self._table.changed if self._watchers else ():
            for lender in self._watchers.pop(job.submission, ()):
                self._served.pop(lender, None)

    def _place(self, job: LiveJob, room: dict[WorkerState, int], refused: set[_Demands], now: float) -> None:
        """`refused` has the kinds of job for which no worker had room earlier in this round."""
        if room and self._is_ahead(job) and (place := _choose(job, room, now)):
            holder = self._fleet.holder(job)
            self._attempts.recall(holder, [holder.bookings[job.first]])
            # The room is kept while the job is on its way back.
            self._take(room, place[0], job.options.slots)
        while room and job.is_in_queue and self._table.cluster.room_for(job):
            kind = job.requirements, job.options.time
            if kind in refused or not (place := _choose(job, room, now)):
                refused.add(kind)
                return
            worker, grant = place
            self._attempts.dispatch(job, worker, grant, borrows=True)
            self._take(room, worker, job.options.slots)

    def _take(self, room: dict[WorkerState, int], worker: WorkerState, slots: int) -> None:
        """Borrowers would overtake a backlog for ever, and a worker that has one holds back its reports."""
        room[worker] -= slots
        if room[worker] <= 0:
            del room[worker]
        if worker.ahead.run_time < math.inf and not _is_faster_with_backlog(worker):
            self._fleet.stop_sending_ahead(worker)
            self._attempts.recall(worker, list(_backlog(worker)))

    def _is_ahead(self, job: LiveJob) -> bool:
        return job.state is State.SENT and self._fleet.holder(job).bookings[job.first].ahead


class _Leftovers:
    """What is left for other jobs if these lenders never end."""

    def __init__(self, fleet: Fleet, lenders: Collection[Booking]) -> None:
        self._fleet, self._parents = fleet, {lender.job for lender in lenders}
        self._left: dict[WorkerState, Inventory] = {}
        self._lacking: dict[_Demands, str | None] = {}
        for lender in lenders:
            self._take(worker := fleet.loans[lender].worker, lender.grant)
            for other in worker.resources.sharers:
                self._take(other, machine_wide(lender.grant))

    def are_stuck(self, jobs: list[LiveJob]) -> bool:
        return bool(jobs) and all(
            job in self._parents or job.state is State.WAITING or (job.is_in_queue and self.lacking(job))
            for job in jobs
        )

    def lacking(self, job: LiveJob) -> str | None:
        """The words for what the job lacks, if some worker could run it but none beside these lenders."""
        if (kind := (job.requirements, job.options.time)) not in self._lacking:
            self._lacking[kind] = self._find_lack(job)
        return self._lacking[kind]

    def _take(self, worker: WorkerState, grant: Grant) -> None:
        if worker not in self._left:
            self._left[worker] = worker.resources.offered.copy()
        self._left[worker].take(grant)

    def _find_lack(self, job: LiveJob) -> str | None:
        needs, unmet = needs_of(job.options), set()
        for worker in self._fleet.workers.values():
            if worker.may_yet_run(job, however_late=True):
                left = self._left.get(worker, worker.resources.offered)
                if found := fit(needs, left, {SLOTS: UNLIMITED}):
                    return None
                unmet.add(found.need)
        return next((WORDING[need.resource].one for need in needs if need in unmet), None)


def _holds_more_than_slots(lender: Booking) -> bool:
    return len(lender.grant.needs) > 1


def _backlog(worker: WorkerState) -> Iterator[Booking]:
    return (
        booking for booking in worker.bookings.values() if booking.ahead and booking.job.state is State.SENT
    )


def _room(worker: WorkerState) -> int:
    """A borrower overtakes the jobs that were sent ahead, so they take none of its room."""
    ahead = sum(booking.slots for booking in _backlog(worker))
    if ahead and _is_faster_with_backlog(worker):
        return 0  # A backlog that stops moving is given back, and then there is room again.
    return worker.free_slots + worker.resources.lent_slots + ahead


def _is_faster_with_backlog(worker: WorkerState) -> bool:
    """Each borrower costs a round trip, in which a slot that is not lent could run many brief jobs."""
    return worker.ahead.run_time < BRIEF_JOB and worker.resources.lent_slots < worker.identity.slots


def _choose(job: LiveJob, room: dict[WorkerState, int], now: float) -> tuple[WorkerState, Grant] | None:
    """The worker with the most room, of those where the job fits if it overtakes the backlog."""
    requirements = job.requirements
    for worker in sorted(room, key=room.__getitem__, reverse=True):
        if room[worker] < job.options.slots:
            break
        if (
            worker.starts_left > 0
            and worker.could_run(requirements)
            and worker.has_time_for(job.options, now)
        ):
            free = worker.resources.free.copy()
            for booking in _backlog(worker) if len(requirements.needs) > 1 else ():
                free.give_back(booking.grant)
            free.counts[SLOTS] = room[worker]
            if grant := fit(requirements.needs, free):
                return worker, grant
    return None
