"""An attempt from its dispatch to its end, and what each kind of end means for the job."""

from __future__ import annotations

import math

from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.messages.health import Cause
from actorsched.nodes.protocol.messages.requests import AttemptInfo
from actorsched.nodes.protocol.messages.work import (
    CHECKPOINT,
    Attempt,
    Checkpointed,
    Ended,
    Environment,
    Evict,
    Output,
    Recall,
    Retire,
    Start,
    Started,
    Waiting,
)
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.resources import Grant, fit
from actorsched.nodes.protocol.specs import Outcome, State
from actorsched.nodes.scheduling.jobs.jobs import (
    MOST_LOSSES,
    MOST_WALLTIME_EVICTIONS,
    NO_CHECKPOINT,
    Aside,
    Checkpoint,
    LiveJob,
)
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.records import Intent
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import Booking, WorkerState

MOST_ENVIRONMENTS = 64  # A worker is asked to remember so many.


class Attempts:
    def __init__(self, table: JobTable, fleet: Fleet, journal: Journal) -> None:
        self.just_ended: dict[int, Ended] = {}  # It has, by job, the endings since the last commit began.
        self._table, self._fleet, self._journal = table, fleet, journal

    def dispatch(self, jobs: LiveJob, worker: WorkerState, grant: Grant, borrows: bool = False) -> LiveJob:
        """Sends the first job of the range, and returns it."""
        job, now = jobs if jobs.first == jobs.last else self._table.split(jobs, 1), self._journal.now
        job.attempt += 1
        while worker.greeting.replaced and (job.first, job.attempt) in worker.greeting.replaced:
            job.attempt += 1  # After a restore, the worker may still speak of another job by these numbers.
        booking = Booking(job, grant, now + _limit(job), False, now, job.route)
        booking.ahead = not borrows and booking.slots > worker.free_slots
        job.worker, job.previous_worker, job.gpus = worker.identity.id, None, booking.gpus
        job.reason = job.route = None
        self._table.move(job, State.SENT)
        self._fleet.book(worker, booking, is_new=True)
        if job.losses >= MOST_LOSSES - 1:  # It runs alone.
            self._fleet.stop_sending_ahead(worker)

        submission, known = job.submission, worker.greeting.environments
        if (digest := submission.row.environment) not in known:
            if forget_others := len(known) >= MOST_ENVIRONMENTS:
                known.clear()
            known.add(digest)
            variables = self._table.environments[digest]
            self._journal.send(worker.connection, Environment(digest, variables, forget_others))
        left_by, stream, size = NO_CHECKPOINT if job.checkpoint.size is None else job.checkpoint
        start = Start(
            job.first, job.attempt, submission.row.spec, job.options, digest,
            submission.values(job.first & ids.SINGLE), left_by, job.gpus, stream, size or 0, borrows,
        )  # fmt: skip
        self._journal.send(worker.connection, start)
        return job

    def evict(self, worker: WorkerState, booking: Booking, reason: JobReason) -> None:
        booking.eviction = reason
        self.recall(worker, [booking])
        if worker.connection is not None:
            self._journal.send(worker.connection, Evict(booking.job.first, booking.job.attempt, reason))

    def recall(self, worker: WorkerState, bookings: list[Booking]) -> None:
        wanted = [
            booking
            for booking in bookings
            if booking.job.state is State.SENT and booking not in worker.ahead.recalled
        ]
        if wanted and worker.connection is not None:  # Otherwise it gives them all back when it reconnects.
            for booking in wanted:
                self._fleet.set_recalled(worker, booking, True)
            attempts = [(booking.job.first, booking.job.attempt) for booking in wanted]
            self._journal.send(worker.connection, Recall(attempts))

    def booking(self, worker: WorkerState, job: int, attempt: int) -> Booking | None:
        """This is the fence. A worker that was cut off can speak of an attempt that has been replaced."""
        booking = worker.bookings.get(job)
        return booking if booking is not None and booking.job.attempt == attempt else None

    def on_waiting(self, booking: Booking, waiting: Waiting) -> None:
        if booking.job.intent is not Intent.CANCEL:  # Its reason says so.
            self._table.set_reason(booking.job, waiting.reason)

    def on_started(self, worker: WorkerState, booking: Booking, started: Started) -> None:
        job = booking.job
        if job.reason is not None and job.intent is not Intent.CANCEL:  # It waits no more.
            self._table.set_reason(job, None)
        if job.state is State.SENT:
            self._table.move(job, State.RUNNING)
            booking.ends_by = self._journal.now + _limit(job)
        if job.intent is Intent.HOLD:
            self._table.set_intent(job, None)  # The hold came too late.
        self._fleet.set_recalled(worker, booking, False)
        booking.started, booking.since = started.at, self._journal.now
        self._journal.changes.attempts.append(
            AttemptInfo(
                job.first, job.attempt, worker.identity.name, started=started.at,
                gpus=_indices(worker, booking), allocation=worker.identity.allocation,
            )
        )  # fmt: skip

    def on_output(self, booking: Booking, output: Output) -> None:
        self._journal.changes.output.append(output)
        booking.has_begun_a_checkpoint |= output.stream >= CHECKPOINT
        self._table.touch(booking.job)

    def on_checkpointed(self, booking: Booking, new: Checkpointed) -> None:
        job, place = booking.job, (new.attempt, new.stream)
        if place > job.checkpoint[:2]:  # A report may come twice.
            job.checkpoint = Checkpoint(*place, new.size)
            if new.size is not None:
                job.walltime_evictions = 0
        self._journal.changes.stale_checkpoints[new.job] = job.checkpoint[:2]
        self._table.touch(job)

    def on_succeeded(self, booking: Booking, ended: Ended) -> None:
        booking.success = ended

    def on_ended(self, worker: WorkerState, booking: Booking, ended: Ended) -> None:
        """Records the attempt. What that means for the job is for `conclude`."""
        if ended.run_time is not None:
            self._fleet.observe(worker, ended.run_time)
        if ended.stdout or ended.stderr or ended.result:
            self._journal.changes.output += ended.chunks()
        if (booking.job.checkpoint.attempt or booking.has_begun_a_checkpoint) and (
            ended.outcome is Outcome.SUCCEEDED
        ):
            self._journal.changes.stale_checkpoints[ended.job] = ended.attempt + 1, 0
            booking.job.checkpoint = NO_CHECKPOINT
        if ended.walltime is not None and not booking.job.checkpoint.is_from(ended.attempt):
            booking.job.walltime_evictions += ended.walltime
        booking.job.worker = None
        if ended.outcome is Outcome.LOST:
            booking.job.losses += 1
            booking.job.needs_free_slot = True
        self._record(worker, booking, ended)
        if worker.starts_left <= 0 and not worker.bookings:
            self._journal.send(worker.connection, Retire())

    def on_returned(self, worker: WorkerState, booking: Booking) -> None:
        job = booking.job
        if job.state is State.RUNNING:  # It cannot both have started and not; trust neither.
            self.lose(worker, booking, reasons.worker_lost(worker.identity.name, "no longer has it"))
            return
        if booking not in worker.ahead.recalled:
            self._fleet.stop_sending_ahead(worker)  # Its backlog has stopped, so its run times are stale.
        self._fleet.unbook(worker, booking, is_unstarted=True)
        job.attempt, job.worker = job.attempt - 1, None
        self.requeue(job, None)

    def lose(self, worker: WorkerState, booking: Booking, reason: JobReason, counts: bool = True) -> None:
        """The job remembers the worker, so that the attempt can be adopted until it is replaced."""
        if booking.success is not None:
            self.on_ended(worker, booking, booking.success)
            self.conclude(worker, booking, booking.success)
            return
        job = booking.job
        if job.state is State.RUNNING or job.needs_free_slot:  # Such a job starts as soon as it arrives.
            job.losses += counts
        else:
            reason = reasons.perhaps_unstarted(reason)
        job.needs_free_slot, job.worker, job.previous_worker = True, None, job.worker
        ended = Ended(job.first, job.attempt, Outcome.LOST, reason, started=booking.started)
        self._record(worker, booking, ended)
        self._settle(job, ended)

    def adopt(self, worker: WorkerState, attempt: Attempt) -> bool:
        """Gives a worker that was thought lost its attempt back, if no other has been sent since."""
        job = self._table.find(attempt[0])
        if job is None or (job.previous_worker, job.attempt) != (worker.identity.id, attempt[1]):
            return False
        if job.is_kept_by_health:
            return False
        job.previous_worker, grant = None, job.held_on(worker.identity.slots)
        items = tuple(need for need in grant.needs if need.items)
        if not (self._table.cluster.room_for(job) and fit(items, worker.resources.free)):
            self._table.touch(job)  # Another job has taken its place under --max-running, or its GPU.
            return False
        job.worker, job.losses, job.reason = worker.identity.id, max(0, job.losses - 1), None
        job.intent = Intent.HOLD if job.state is State.HELD else None
        self._table.move(job, State.RUNNING)
        self._fleet.book(worker, Booking(job, grant))
        return True

    def conclude(self, worker: WorkerState, booking: Booking, ended: Ended) -> None:
        job = booking.job
        self.just_ended[ended.job] = ended
        is_excused = ended.outcome is Outcome.FAILED and worker.is_sick(booking.gpus)
        if is_excused and not (job.options.once or ended.not_retryable):
            self.requeue(job, reasons.refunded(worker.node.name, ended.reason))
        else:
            self._settle(job, ended)

    def hold_back(self, job: LiveJob, worker: WorkerState, ended: Ended) -> None:
        """A failure that may be its node's comes here and not to `conclude`. `charge` or `refund` follows."""
        self._table.move(job, State.QUEUED)
        self._table.set_aside(job, Aside.FAILURE_IN_DOUBT)
        job.intent, job.reason, job.previous_worker = Intent.FAIL, ended.reason, worker.identity.id

    def charge(self, job: LiveJob) -> None:
        self._use_a_retry(job, job.reason, not_retryable=False)

    def refund(self, job: LiveJob, worker: WorkerState) -> None:
        self.requeue(job, reasons.refunded(worker.node.name, job.reason))

    def fail(self, job: LiveJob, reason: JobReason) -> None:
        self.just_ended.pop(job.first, None)
        self._finish(job, State.FAILED, reason)

    def _settle(self, job: LiveJob, ended: Ended) -> None:
        outcome, reason = ended.outcome, ended.reason
        if outcome is Outcome.SUCCEEDED:
            self._finish(job, State.SUCCEEDED, reason)
        elif job.intent is Intent.CANCEL:
            self._finish(job, State.CANCELLED, reasons.cancelled())
        elif outcome is Outcome.FAILED:
            self._use_a_retry(job, reason, ended.not_retryable)
        elif job.options.once and not (ended.fault and ended.fault.cause is Cause.PROLOG):
            self._finish(job, State.FAILED, reasons.only_once(reason))
        elif job.losses >= MOST_LOSSES:
            self._finish(job, State.FAILED, reasons.too_many_losses(job.losses, reason))
        elif job.walltime_evictions >= MOST_WALLTIME_EVICTIONS:
            self._finish(job, State.FAILED, reasons.outlasts_workers())
        else:
            self.requeue(job, reasons.requeued(reason))

    def _use_a_retry(self, job: LiveJob, reason: JobReason | None, not_retryable: bool) -> None:
        job.failures += 1
        if job.failures > job.options.retries or not_retryable or job.options.once:
            self._finish(job, State.FAILED, reason)
        else:
            self.requeue(job, reasons.retrying(job.failures, job.options.retries, reason))

    def _record(self, worker: WorkerState, booking: Booking, ended: Ended) -> None:
        self._fleet.unbook(worker, booking)
        if ended.started is not None and ended.run_time is not None:
            at = ended.started + ended.run_time  # Both are on the worker's clock, whatever ours says.
        else:
            at = max(self._journal.wall_time, ended.started or 0)
        self._journal.changes.attempts.append(
            AttemptInfo(
                ended.job, ended.attempt, worker.identity.name, ended.started, at,
                ended.outcome, ended.reason, ended.status, ended.run_time, ended.cpu_time,
                ended.peak_memory, ended.peak_memory_below,
                ended.stdout_size, ended.stderr_size, ended.dropped, ended.result_size,
                _indices(worker, booking), worker.identity.allocation,
            )
        )  # fmt: skip

    def requeue(self, job: LiveJob, reason: JobReason | None) -> None:
        if job.intent is Intent.CANCEL:
            self._finish(job, State.CANCELLED, reasons.cancelled())
        elif job.state is State.QUEUED:
            job.intent, job.reason, job.previous_worker = None, reason, None
            self._table.touch(job)
            self._table.put_back(job, Aside.FAILURE_IN_DOUBT)
        else:
            state = State.HELD if job.intent is Intent.HOLD else State.QUEUED
            job.intent, job.reason = None, reason
            self._table.move(job, state)

    def _finish(self, job: LiveJob, state: State, reason: JobReason | None) -> None:
        job.intent, job.reason, job.previous_worker = None, reason, None
        self._table.move(job, state)


def _indices(worker: WorkerState, booking: Booking) -> str | None:
    return ",".join(map(worker.node.gpu_index, booking.gpus)) if booking.gpus else None


def _limit(job: LiveJob) -> float:
    return math.inf if job.options.time is None else job.options.time
