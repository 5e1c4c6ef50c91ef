"""An attempt from its dispatch to its end, and what each kind of end means for the job."""

from __future__ import annotations

import math

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.requests import AttemptInfo
from actorsched.nodes.protocol.specs import Outcome, State
from actorsched.nodes.protocol.work import (
    RESULT,
    STDERR,
    STDOUT,
    Attempt,
    Ended,
    Environment,
    Output,
    Recall,
    Start,
    Started,
)
from actorsched.nodes.scheduling.fleet import Booking, Fleet, Worker
from actorsched.nodes.scheduling.jobs import LOSSES_BEFORE_ALONE, MOST_LOSSES, Job
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.records import Intent
from actorsched.nodes.scheduling.table import Table

MOST_ENVIRONMENTS = 64  # That a worker is asked to remember.


class Attempts:
    def __init__(self, table: Table, fleet: Fleet, journal: Journal) -> None:
        self.just_ended: dict[int, Ended] = {}  # By job, since the last commit began.
        self._table, self._fleet, self._journal = table, fleet, journal

    def dispatch(self, span: Job, worker: Worker) -> None:
        """Sends the first member of the span."""
        job = span if span.first == span.last else self._table.split(span, 1)
        job.attempt += 1
        job.worker, job.reason = worker.identity.id, None
        self._table.move(job, State.SENT)
        if job.losses >= LOSSES_BEFORE_ALONE:
            worker.run_time = math.inf  # Nothing is sent ahead to a worker that runs a job alone.
        slots = job.slots_on(worker.identity.slots)
        if ahead := slots > worker.free:
            worker.least_urgent_ahead = max(job.urgency, worker.least_urgent_ahead or job.urgency)
        self._fleet.book(worker, Booking(job, slots, self._journal.now + _limit(job), ahead))

        submission, send = job.submission, self._journal.send
        if (digest := submission.row.environment) not in worker.environments:
            if forget_others := len(worker.environments) >= MOST_ENVIRONMENTS:
                worker.environments.clear()
            worker.environments.add(digest)
            send(worker.connection, Environment(digest, self._table.environments[digest], forget_others))
        values = submission.values(job.first & ids.SINGLE)
        send(
            worker.connection,
            Start(job.first, job.attempt, submission.row.spec, job.options, digest, values, job.checkpoint),
        )

    def recall(self, worker: Worker, bookings: list[Booking]) -> None:
        wanted = [booking for booking in bookings if booking.job.state is State.SENT and not booking.recalled]
        if wanted and worker.connection is not None:  # Otherwise it gives them all back when it reconnects.
            for booking in wanted:
                booking.recalled = True
            worker.recalls += len(wanted)
            attempts = [(booking.job.first, booking.job.attempt) for booking in wanted]
            self._journal.send(worker.connection, Recall(attempts))

    def booking(self, worker: Worker, job: int, attempt: int) -> Booking | None:
        """The fence: a worker that was cut off can speak of an attempt that has been replaced."""
        booking = worker.bookings.get(job)
        return booking if booking is not None and booking.job.attempt == attempt else None

    def on_started(self, worker: Worker, booking: Booking, started: Started) -> None:
        job = booking.job
        if job.state is State.SENT:
            self._table.move(job, State.RUNNING)
            booking.ends_by = self._journal.now + _limit(job)
        if job.intent is Intent.HOLD:
            job.intent = None  # It came too late.
        worker.recalls -= booking.recalled
        booking.recalled, booking.started = False, started.at
        self._journal.changes.attempts.append(
            AttemptInfo(job.first, job.attempt, worker.identity.name, started.at)
        )

    def on_output(self, booking: Booking, output: Output) -> None:
        self._journal.changes.output.append(output)
        self._table.touch(booking.job)

    def on_ended(self, worker: Worker, booking: Booking, ended: Ended) -> None:
        if ended.run_time is not None:
            worker.observe(ended.run_time)
        for stream, data, size in (
            (STDOUT, ended.stdout, ended.stdout_size),
            (STDERR, ended.stderr, ended.stderr_size),
            (RESULT, ended.result, ended.result_size),
        ):
            if data:
                self._journal.changes.output.append(
                    Output(ended.job, ended.attempt, stream, size - len(data), data)
                )
        if booking.job.checkpoint and (ended.checkpoint is not None or ended.outcome is Outcome.SUCCEEDED):
            self._journal.changes.stale_checkpoints.append((ended.job, booking.job.checkpoint))
            booking.job.checkpoint = 0
        if ended.checkpoint:
            booking.job.checkpoint = ended.attempt
        booking.job.worker = None
        if ended.outcome is Outcome.LOST:
            booking.job.losses += 1
            booking.job.careful = True
        self.just_ended[ended.job] = ended
        self._end(worker, booking, ended)

    def on_returned(self, worker: Worker, booking: Booking) -> None:
        job = booking.job
        if job.state is State.RUNNING:  # It cannot both have started and not; trust neither.
            self.lose(worker, booking, f"worker {worker.identity.name} no longer has it")
            return
        if not booking.recalled:  # Its backlog has stopped moving, so what we know of its jobs is stale.
            worker.run_time = math.inf
        self._fleet.unbook(worker, booking)
        job.attempt -= 1
        job.worker = None
        self._requeue(job, None)

    def lose(self, worker: Worker, booking: Booking, reason: str) -> None:
        """The job keeps its `worker`, so that the attempt can be adopted until it is replaced."""
        job = booking.job
        if job.state is State.RUNNING or job.careful:  # A careful job starts as soon as it arrives.
            job.losses += 1
        else:
            reason += ", perhaps before the job started"
        job.careful = True
        self._end(
            worker, booking, Ended(job.first, job.attempt, Outcome.LOST, reason, started=booking.started)
        )

    def adopt(self, worker: Worker, attempt: Attempt) -> bool:
        """Gives a worker that was thought lost its attempt back, if no other has been sent since."""
        job = self._table.find(attempt[0])
        if job is None or (job.worker, job.attempt) != (worker.identity.id, attempt[1]):
            return False
        if job.quota <= 0:  # Another member has taken its place under --max-running.
            job.worker = None
            self._table.touch(job)
            return False
        job.losses, job.reason = max(0, job.losses - 1), None
        job.intent = Intent.HOLD if job.state is State.HELD else None
        self._table.move(job, State.RUNNING)
        self._fleet.book(worker, Booking(job, job.slots_on(worker.identity.slots)))
        worker.adopted_in = self._journal.changes.number
        return True

    def _end(self, worker: Worker, booking: Booking, ended: Ended) -> None:
        job, outcome, reason = booking.job, ended.outcome, ended.reason
        self._fleet.unbook(worker, booking)
        self._record(worker, ended)
        if outcome is Outcome.SUCCEEDED:
            self._finish(job, State.SUCCEEDED, reason)
        elif job.intent is Intent.CANCEL:
            self._finish(job, State.CANCELLED, "cancelled by the user")
        elif outcome is Outcome.FAILED:
            job.failures += 1
            if job.failures > job.options.retries or ended.hopeless or job.options.once:
                self._finish(job, State.FAILED, reason)
            else:
                self._requeue(job, f"retry {job.failures} of {job.options.retries}: {reason}")
        elif job.options.once:
            self._finish(job, State.FAILED, f"{reason}; a --once job is not started again")
        elif job.losses >= MOST_LOSSES:
            blame = f"its worker was lost {job.losses} times while it ran, so the job is the likely cause"
            self._finish(job, State.FAILED, f"{blame}; the last time, {reason}")
        else:
            self._requeue(job, f"requeued: {reason}")

    def _record(self, worker: Worker, ended: Ended) -> None:
        if ended.started is not None and ended.run_time is not None:
            at = ended.started + ended.run_time  # Both on the worker's clock, whatever ours says.
        else:
            at = max(self._journal.wall_time, ended.started or 0)
        self._journal.changes.attempts.append(
            AttemptInfo(
                ended.job, ended.attempt, worker.identity.name, ended.started, at,
                ended.outcome, ended.reason, ended.status, ended.run_time, ended.cpu_time,
                ended.peak_memory, ended.peak_memory_below,
                ended.stdout_size, ended.stderr_size, ended.dropped, ended.result_size,
            )
        )  # fmt: skip

    def _requeue(self, job: Job, reason: str | None) -> None:
        if job.intent is Intent.CANCEL:
            self._finish(job, State.CANCELLED, "cancelled by the user")
        else:
            state = State.HELD if job.intent is Intent.HOLD else State.QUEUED
            job.intent, job.reason = None, reason
            self._table.move(job, state)

    def _finish(self, job: Job, state: State, reason: str | None) -> None:
        job.intent, job.reason, job.worker = None, reason, None
        self._table.move(job, state)


def _limit(job: Job) -> float:
    return math.inf if job.options.time is None else job.options.time
