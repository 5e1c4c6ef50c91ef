"""A job that waits for other jobs lends them its slots, so that nested jobs never deadlock on those.

Only the jobs that are waited for may borrow. Any others could be more parents, each to wait in its turn.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.jobs.jobs import Job
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.placement import gpus
from actorsched.nodes.scheduling.workers.fleet import Booking, Fleet, Worker

LOOKED_AT = 1000  # Spans that one job waits for.
DEADLOCK_AFTER = 2.0  # A parent whose wait has just ended has not said so yet.


class Lending:
    def __init__(self, table: Table, fleet: Fleet, attempts: Attempts) -> None:
        self._table, self._fleet, self._attempts = table, fleet, attempts
        self._stuck_since: dict[Booking, float] = {}

    def place(self, now: float) -> None:
        """The latest lender's jobs go first, which keeps a deep tree of calls to few processes."""
        lenders = self._fleet.lenders
        workers = [it for it in dict.fromkeys(lenders.values()) if it.ready and it.free + it.lent > 0]
        for lender in reversed(lenders):
            for span in self._awaited(lender) if workers else ():
                if span.state is State.SENT:
                    self._recall_if_sent_ahead(span)
                while span.entry is not None and span.quota > 0 and (worker := _choose(span, workers, now)):
                    granted = gpus.pick(span.options.gpus, worker.gpus, worker.gpu_use)
                    self._attempts.dispatch(span, worker, granted or (), borrows=True)
            workers = [it for it in workers if it.free + it.lent > 0]

    def break_deadlock(self, now: float) -> None:
        """Fails the jobs that could run only on GPUs or memory which jobs hold that wait for them."""
        lenders = self._fleet.lenders
        holds = any(it.gpus or it.memory for it in lenders)
        stuck = {lender: self._awaited(lender) for lender in lenders} if holds else {}
        while able := [it for it, jobs in stuck.items() if not self._are_stuck(jobs, stuck)]:
            for lender in able:
                del stuck[lender]
        self._stuck_since = {it: self._stuck_since.get(it, now) for it in stuck}
        for lender in reversed(stuck):
            doomed = [job for job in stuck[lender] if job.entry is not None]
            if doomed and now >= self._stuck_since[lender] + DEADLOCK_AFTER:
                for job in doomed:
                    self._attempts.fail(job, self._reason(job, lender))
                return

    def _awaited(self, lender: Booking) -> list[Job]:
        """With those that they depend on."""
        found: dict[Job, None] = {}
        intervals = list(lender.awaits)
        for interval in intervals:
            for span in list(islice(self._table.overlapping(interval), LOOKED_AT - len(found))):
                if span.state not in (State.SENT, State.RUNNING):
                    span = self._table.isolate(span, interval)
                if span not in found and span.state is State.WAITING:
                    intervals += span.submission.row.after + span.submission.row.after_any
                found[span] = None
        found.pop(lender.job, None)
        return list(found)

    def _recall_if_sent_ahead(self, job: Job) -> None:
        worker = self._fleet.workers[job.worker or ""]
        if (booking := worker.bookings[job.first]).ahead and worker.lent:
            self._attempts.recall(worker, [booking])

    def _are_stuck(self, jobs: list[Job], stuck: dict[Booking, list[Job]]) -> bool:
        parents = {it.job for it in stuck}
        return bool(jobs) and all(
            job in parents
            or job.state is State.WAITING
            or (job.entry is not None and self._is_shut_out(job, stuck))
            for job in jobs
        )

    def _is_shut_out(self, job: Job, stuck: dict[Booking, list[Job]]) -> bool:
        """Some worker could run it, but none while these jobs hold what they have."""
        able = [it for it in self._fleet.workers.values() if it.may_yet_run(job, however_late=True)]
        return bool(able) and not any(_fits_beside(job, it, self._held(it, stuck)) for it in able)

    def _held(self, worker: Worker, stuck: dict[Booking, list[Job]]) -> Iterator[tuple[Booking, bool]]:
        """Each with whether it is on that worker, and not on another that offers the same GPUs."""
        for booking in stuck:
            if (its := self._fleet.lenders[booking]) is worker or its in worker.gpu_sharers:
                yield booking, its is worker

    def _reason(self, job: Job, lender: Booking) -> str:
        what = "a GPU" if job.options.gpus else "memory"
        return (
            f"it could run only with {what} that is held by jobs which wait for it, such as job "
            f"{ids.show(lender.job.first)}; have the job that waits ask for none, or do that work itself"
        )


def _choose(job: Job, workers: list[Worker], now: float) -> Worker | None:
    needs, options = job.needs, job.options
    able = (
        it
        for it in workers
        if it.free + it.lent >= options.slots
        and it.starts_left > 0
        and (options.memory or 0) <= max(0, it.free_memory)
        and it.could_run(needs)
        and it.has_time_for(options, now)
        and gpus.pick(options.gpus, it.gpus, it.gpu_use) is not None
    )
    return max(able, key=lambda it: it.free + it.lent, default=None)


def _fits_beside(job: Job, worker: Worker, held: Iterator[tuple[Booking, bool]]) -> bool:
    memory, use = worker.identity.memory, Counter[str]()
    for booking, is_here in held:
        memory -= booking.memory * is_here
        use.update(dict.fromkeys(booking.gpus, booking.gpu_share))
    return (job.options.memory or 0) <= memory and gpus.pick(
        job.options.gpus, worker.condition.gpus, use
    ) is not None
