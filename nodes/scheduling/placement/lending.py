"""A job that waits for other jobs lends them its slots, so that nested jobs never deadlock on those.

Only the jobs that are waited for may borrow. Any others could be more parents, each to wait in its turn.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from itertools import islice

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.jobs.jobs import Job, LiveSubmission, Needs
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.placement import gpus
from actorsched.nodes.scheduling.workers.fleet import Booking, Fleet, Worker

LOOKED_AT = 1000  # Spans that one job waits for.
DEADLOCK_AFTER = 2.0  # A parent whose wait has just ended has not said so yet.
REVIEW_EVERY = 1.0
BRIEF_JOB = 0.02


class Lending:
    def __init__(self, table: Table, fleet: Fleet, attempts: Attempts) -> None:
        self._table, self._fleet, self._attempts = table, fleet, attempts
        self._stuck_since: dict[Booking, float] = {}
        self._served: dict[Booking, tuple[ids.Interval, ...]] = {}  # With what they waited for at the time.
        self._watchers: dict[LiveSubmission, list[Booking]] = {}
        self._review_at = 0.0

    def place(self, now: float) -> None:
        """The latest lender's jobs go first, which keeps a deep tree of calls to few processes."""
        self._review_served(now)
        lenders, served = self._fleet.lenders, self._served
        if not (wanting := [it for it in reversed(lenders) if served.get(it) is not it.awaits]):
            return
        room = {it: slots for it in dict.fromkeys(lenders.values()) if it.ready and (slots := _room(it)) > 0}
        refused: set[tuple[Needs, float | None]] = set()
        for lender in wanting:
            if not room:
                return
            spans = self._awaited(lender)
            for span in spans:
                self._place(span, room, refused, now)
            if len(spans) < LOOKED_AT and not any(span.entry or self._is_ahead(span) for span in spans):
                served[lender] = lender.awaits
                for span in spans:
                    self._watchers.setdefault(span.submission, []).append(lender)

    def break_deadlock(self, now: float) -> None:
        """Fails the jobs that could run only on GPUs or memory which jobs hold that wait for them."""
        lenders = self._fleet.lenders
        holds = any(it.gpus or it.memory for it in lenders)
        stuck = {lender: self._awaited(lender) for lender in lenders} if holds else {}
        held = _Holdings(self._fleet, stuck)
        while able := [it for it, jobs in stuck.items() if not held.are_stuck(jobs)]:
            for lender in able:
                del stuck[lender]
            held = _Holdings(self._fleet, stuck)
        self._stuck_since = {it: self._stuck_since.get(it, now) for it in stuck}
        for lender in reversed(stuck):
            doomed = [job for job in stuck[lender] if job.entry is not None]
            if doomed and now >= self._stuck_since[lender] + DEADLOCK_AFTER:
                holder = next((it for it in (lender, *stuck) if it.gpus or it.memory), lender)
                for job in doomed:
                    self._attempts.fail(job, _reason(held.lacking(job), holder))
                return

    def _awaited(self, lender: Booking) -> list[Job]:
        """With those that they depend on."""
        found: dict[Job, None] = {}
        intervals = list(lender.awaits)
        seen: set[LiveSubmission] = set()
        for interval in intervals:
            for span in list(islice(self._table.overlapping(interval), LOOKED_AT - len(found))):
                if span.state not in (State.SENT, State.RUNNING):
                    span = self._table.isolate(span, interval)
                if span.state is State.WAITING and span.submission not in seen:
                    seen.add(span.submission)
                    intervals += span.submission.row.after + span.submission.row.after_any
                found[span] = None
        found.pop(lender.job, None)
        return list(found)

    def _review_served(self, now: float) -> None:
        """A lender that has no job to place costs next to nothing, until one of its jobs changes."""
        if now >= self._review_at:  # For changes that no watcher sees, such as the retry of a finished job.
            self._review_at = now + REVIEW_EVERY
            self._served.clear()
            self._watchers.clear()
        for job in self._table.changed if self._watchers else ():
            for lender in self._watchers.pop(job.submission, ()):
                self._served.pop(lender, None)

    def _place(
        self, span: Job, room: dict[Worker, int], refused: set[tuple[Needs, float | None]], now: float
    ) -> None:
        """`refused` has the kinds of job for which no worker had room earlier in this round."""
        if room and self._is_ahead(span):
            holder = self._fleet.workers[span.worker or ""]
            if worker := _choose(span, room, now):
                self._attempts.recall(holder, [holder.bookings[span.first]])
                self._take(
                    room, worker, span.options.slots
                )  # It is kept for the job, which is on its way back.
        while room and span.entry is not None and span.quota > 0:
            if (kind := (span.needs, span.options.time)) in refused or not (
                worker := _choose(span, room, now)
            ):
                refused.add(kind)
                return
            granted = gpus.pick(span.options.gpus, worker.gpus, worker.gpu_use)
            self._attempts.dispatch(span, worker, granted or (), borrows=True)
            self._take(room, worker, span.options.slots)

    def _take(self, room: dict[Worker, int], worker: Worker, slots: int) -> None:
        """Borrowers would overtake a backlog for ever, and a worker that has one holds back its reports."""
        room[worker] -= slots
        if room[worker] <= 0:
            del room[worker]
        if worker.run_time < math.inf and not _is_faster_with_backlog(worker):
            worker.run_time = math.inf  # Nothing is sent ahead to it, until its next job has ended.
            self._attempts.recall(worker, list(_backlog(worker)))

    def _is_ahead(self, job: Job) -> bool:
        return job.state is State.SENT and self._fleet.workers[job.worker or ""].bookings[job.first].ahead


class _Holdings:
    """What is left for other jobs if these lenders never end."""

    def __init__(self, fleet: Fleet, lenders: Collection[Booking]) -> None:
        self._fleet, self._parents = fleet, {it.job for it in lenders}
        self._memory = Counter[Worker]()
        self._gpu_use: defaultdict[Worker, Counter[str]] = defaultdict(Counter)
        self._lacking: dict[tuple[Needs, float | None], str | None] = {}
        for booking in lenders:
            worker = fleet.lenders[booking]
            self._memory[worker] += booking.memory
            for each in (worker, *worker.gpu_sharers) if booking.gpus else ():
                self._gpu_use[each].update(dict.fromkeys(booking.gpus, booking.gpu_share))

    def are_stuck(self, jobs: list[Job]) -> bool:
        return bool(jobs) and all(
            job in self._parents
            or job.state is State.WAITING
            or (job.entry is not None and self.lacking(job))
            for job in jobs
        )

    def lacking(self, job: Job) -> str | None:
        """What the job lacks, if some worker could run it but none beside these lenders."""
        if (kind := (job.needs, job.options.time)) not in self._lacking:
            self._lacking[kind] = self._find_lack(job)
        return self._lacking[kind]

    def _find_lack(self, job: Job) -> str | None:
        lack = None
        for worker in self._fleet.workers.values():
            if not worker.may_yet_run(job, however_late=True):
                continue
            if gpus.pick(job.options.gpus, worker.condition.gpus, self._gpu_use[worker]) is None:
                lack = "a GPU"
            elif (job.options.memory or 0) > worker.identity.memory - self._memory[worker]:
                lack = lack or "memory"
            else:
                return None
        return lack


def _reason(lack: str | None, lender: Booking) -> str:
    return (
        f"it could run only with {lack} that is held by jobs which wait for it, such as job "
        f"{ids.show(lender.job.first)}; have the job that waits ask for none, or do that work itself"
    )


def _backlog(worker: Worker) -> Iterator[Booking]:
    return (it for it in worker.bookings.values() if it.ahead and it.job.state is State.SENT)


def _room(worker: Worker) -> int:
    """A borrower overtakes the jobs that were sent ahead, so they take none of its room."""
    ahead = sum(it.slots for it in _backlog(worker))
    # A backlog that stops moving is given back, and then there is room again.
    return 0 if ahead and _is_faster_with_backlog(worker) else worker.free + worker.lent + ahead


def _is_faster_with_backlog(worker: Worker) -> bool:
    """Each borrower costs a round trip, in which a slot that is not lent could run many brief jobs."""
    return worker.run_time < BRIEF_JOB and worker.lent < worker.identity.slots


def _free_memory(worker: Worker) -> int:
    return max(0, worker.free_memory + sum(it.memory for it in _backlog(worker)))


def _choose(job: Job, room: dict[Worker, int], now: float) -> Worker | None:
    needs, options = job.needs, job.options
    able = (
        it
        for it, slots in room.items()
        if slots >= options.slots
        and it.starts_left > 0
        and (not options.memory or options.memory <= _free_memory(it))
        and it.could_run(needs)
        and it.has_time_for(options, now)
        and gpus.pick(options.gpus, it.gpus, it.gpu_use) is not None
    )
    return max(able, key=room.__getitem__, default=None)
