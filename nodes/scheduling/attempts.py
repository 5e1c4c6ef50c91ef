"""An attempt from its dispatch to its end, and what each kind of end means for the job."""

from __future__ import annotations

import math

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.health import WHOLE, Cause, share_of_each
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
from actorsched.nodes.protocol.specs import Outcome, State
from actorsched.nodes.scheduling.jobs.jobs import (
    MOST_LOSSES,
    MOST_STALLS,
    NO_CHECKPOINT,
    Checkpoint,
    Job,
)
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.records import Intent
from actorsched.nodes.scheduling.workers.fleet import Booking, Fleet, Worker

MOST_ENVIRONMENTS = 64  # That a worker is asked to remember.


class Attempts:
    def __init__(self, table: Table, fleet: Fleet, journal: Journal) -> None:
        self.just_ended: dict[int, Ended] = {}  # By job, since the last commit began.
        self._table, self._fleet, self._journal = table, fleet, journal

    def dispatch(self, span: Job, worker: Worker, gpus: tuple[str, ...], borrows: bool = False) -> Job:
        """Sends the first member of the span, and returns it."""
        job = span if span.first == span.last else self._table.split(span, 1)
        job.attempt, route = job.attempt + 1, job.route
        while worker.replaced and (job.first, job.attempt) in worker.replaced:
            job.attempt += 1  # After a restore, the worker may still speak of another job by these numbers.
        job.worker, job.reason, job.route = worker.identity.id, None, None
        job.gpus = ",".join(gpus) if gpus else None
        worker.starts_left -= 1
        self._table.move(job, State.SENT)
        if job.losses >= MOST_LOSSES - 1:
            worker.run_time = math.inf  # Nothing is sent ahead to a worker that runs a job alone.
        slots = job.options.slots if borrows else job.slots_on(worker.identity.slots)
        if ahead := slots > worker.free and not borrows:
            worker.least_urgent_ahead = max(job.urgency, worker.least_urgent_ahead or job.urgency)
        now = self._journal.now
        self._fleet.book(worker, Booking(job, slots, now + _limit(job), ahead, gpus, now, route=route))

        submission, send = job.submission, self._journal.send
        if (digest := submission.row.environment) not in worker.environments:
            if forget_others := len(worker.environments) >= MOST_ENVIRONMENTS:
                worker.environments.clear()
            worker.environments.add(digest)
            send(worker.connection, Environment(digest, self._table.environments[digest], forget_others))
        values = submission.values(job.first & ids.SINGLE)
        spec = submission.row.spec
        left_by, stream, size = NO_CHECKPOINT if job.checkpoint.size is None else job.checkpoint
        what = spec, job.options, digest, values, left_by, gpus, stream, size or 0
        send(worker.connection, Start(job.first, job.attempt, *what, borrows))
        return job

    def evict(self, worker: Worker, booking: Booking, reason: str) -> None:
        booking.eviction = reason
        self.recall(worker, [booking])
        if worker.connection is not None:
            self._journal.send(worker.connection, Evict(booking.job.first, booking.job.attempt, reason))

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

    def on_waiting(self, booking: Booking, waiting: Waiting) -> None:
        if booking.job.intent is not Intent.CANCEL:  # Its reason says so.
            booking.job.reason = waiting.reason
            self._table.touch(booking.job)

    def on_started(self, worker: Worker, booking: Booking, started: Started) -> None:
        job = booking.job
        if job.reason is not None and job.intent is not Intent.CANCEL:  # It waits no more.
            job.reason = None
            self._table.touch(job)
        if job.state is State.SENT:
            self._table.move(job, State.RUNNING)
            booking.ends_by = self._journal.now + _limit(job)
        if job.intent is Intent.HOLD:
            job.intent = None  # It came too late.
        worker.recalls -= booking.recalled
        booking.recalled, booking.started, booking.since = False, started.at, self._journal.now
        self._journal.changes.attempts.append(
            AttemptInfo(
                job.first, job.attempt, worker.identity.name, started.at,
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
                job.stalls = 0
        self._journal.changes.stale_checkpoints[new.job] = job.checkpoint[:2]
        self._table.touch(job)

    def on_ended(self, worker: Worker, booking: Booking, ended: Ended) -> None:
        """Records the attempt. What that means for the job is for `conclude`."""
        if ended.run_time is not None:
            worker.observe(ended.run_time)
        if ended.stdout or ended.stderr or ended.result:
            self._journal.changes.output += ended.chunks()
        if (booking.job.checkpoint.attempt or booking.has_begun_a_checkpoint) and (
            ended.outcome is Outcome.SUCCEEDED
        ):
            self._journal.changes.stale_checkpoints[ended.job] = ended.attempt + 1, 0
            booking.job.checkpoint = NO_CHECKPOINT
        if ended.walltime is not None and not booking.job.checkpoint.is_from(ended.attempt):
            booking.job.stalls += ended.walltime
        booking.job.worker = None
        if ended.outcome is Outcome.LOST:
            booking.job.losses += 1
            booking.job.careful = True
        self._record(worker, booking, ended)
        if worker.starts_left <= 0 and not worker.bookings:
            self._journal.send(worker.connection, Retire())

    def on_returned(self, worker: Worker, booking: Booking) -> None:
        job = booking.job
        if job.state is State.RUNNING:  # It cannot both have started and not; trust neither.
            self.lose(worker, booking, f"worker {worker.identity.name} no longer has it")
            return
        if not booking.recalled:  # Its backlog has stopped moving, so what we know of its jobs is stale.
            worker.run_time = math.inf
        self._fleet.unbook(worker, booking)
        job.attempt -= 1
        job.worker, worker.starts_left = None, worker.starts_left + 1
        self.requeue(job, None)

    def lose(self, worker: Worker, booking: Booking, reason: str, counts: bool = True) -> None:
        """The job keeps its `worker`, so that the attempt can be adopted until it is replaced."""
        if booking.success is not None:
            self.on_ended(worker, booking, booking.success)
            self.conclude(worker, booking, booking.success)
            return
        job = booking.job
        if job.state is State.RUNNING or job.careful:  # A careful job starts as soon as it arrives.
            job.losses += counts
        else:
            reason += ", perhaps before the job started"
        job.careful = True
        ended = Ended(job.first, job.attempt, Outcome.LOST, reason, started=booking.started)
        self._record(worker, booking, ended)
        self._settle(job, ended)

    def adopt(self, worker: Worker, attempt: Attempt) -> bool:
        """Gives a worker that was thought lost its attempt back, if no other has been sent since."""
        job = self._table.find(attempt[0])
        if job is None or (job.worker, job.attempt) != (worker.identity.id, attempt[1]) or job.parked:
            return False
        share = share_of_each(job.options.gpus)
        has_gpus = all(worker.gpu_use.get(gpu, 0) + share <= WHOLE for gpu in job.gpu_ids)
        if job.quota <= 0 or not has_gpus:  # Another job has taken its place under --max-running, or its GPU.
            job.worker = None
            self._table.touch(job)
            return False
        job.losses, job.reason = max(0, job.losses - 1), None
        job.intent = Intent.HOLD if job.state is State.HELD else None
        self._table.move(job, State.RUNNING)
        self._fleet.book(worker, Booking(job, job.slots_on(worker.identity.slots), gpus=job.gpu_ids))
        worker.adopted_in = self._journal.changes.number
        return True

    def conclude(self, worker: Worker, booking: Booking, ended: Ended) -> None:
        job = booking.job
        self.just_ended[ended.job] = ended
        is_excused = ended.outcome is Outcome.FAILED and worker.is_sick(booking.gpus)
        if is_excused and not (job.options.once or ended.hopeless):
            self.requeue(job, _excuse(worker, ended.reason))
        else:
            self._settle(job, ended)

    def hold_back(self, job: Job, worker: Worker, ended: Ended) -> None:
        """In place of `conclude`, for a failure that may be its node's. `charge` or `refund` follows."""
        self._table.move(job, State.QUEUED)
        self._table.park(job)
        job.intent, job.reason, job.worker = Intent.FAIL, ended.reason, worker.identity.id

    def charge(self, job: Job) -> None:
        self._use_a_retry(job, job.reason, is_hopeless=False)

    def refund(self, job: Job, worker: Worker) -> None:
        self.requeue(job, _excuse(worker, job.reason))

    def fail(self, job: Job, reason: str) -> None:
        self.just_ended.pop(job.first, None)
        self._finish(job, State.FAILED, reason)

    def _settle(self, job: Job, ended: Ended) -> None:
        outcome, reason = ended.outcome, ended.reason
        if outcome is Outcome.SUCCEEDED:
            self._finish(job, State.SUCCEEDED, reason)
        elif job.intent is Intent.CANCEL:
            self._finish(job, State.CANCELLED, "cancelled by the user")
        elif outcome is Outcome.FAILED:
            self._use_a_retry(job, reason, ended.hopeless)
        elif job.options.once and not (ended.fault and ended.fault.cause is Cause.PROLOG):
            self._finish(job, State.FAILED, f"{reason}; a --once job is not started again")
        elif job.losses >= MOST_LOSSES:
            blame = f"its worker was lost {job.losses} times while it ran, so the job is the likely cause"
            self._finish(job, State.FAILED, f"{blame}; the last time, {reason}")
        elif job.stalls >= MOST_STALLS:
            blame = "its workers reached their time limit again and again, and it left no new checkpoint"
            advice = "give it a --time, longer-lived workers, or have it write $ACTORSCHED_CHECKPOINT"
            self._finish(job, State.FAILED, f"it can never finish: {blame}; {advice}")
        else:
            self.requeue(job, f"requeued: {reason}")

    def _use_a_retry(self, job: Job, reason: str | None, is_hopeless: bool) -> None:
        job.failures += 1
        if job.failures > job.options.retries or is_hopeless or job.options.once:
            self._finish(job, State.FAILED, reason)
        else:
            self.requeue(job, f"retry {job.failures} of {job.options.retries}: {reason}")

    def _record(self, worker: Worker, booking: Booking, ended: Ended) -> None:
        self._fleet.unbook(worker, booking)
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
                _indices(worker, booking) if booking.gpus else None, worker.identity.allocation,
            )
        )  # fmt: skip

    def requeue(self, job: Job, reason: str | None) -> None:
        if job.intent is Intent.CANCEL:
            self._finish(job, State.CANCELLED, "cancelled by the user")
        elif job.state is State.QUEUED:
            job.intent, job.reason, job.worker = None, reason, None
            self._table.touch(job)
            self._table.unpark(job)
        else:
            state = State.HELD if job.intent is Intent.HOLD else State.QUEUED
            job.intent, job.reason = None, reason
            self._table.move(job, state)

    def _finish(self, job: Job, state: State, reason: str | None) -> None:
        job.intent, job.reason, job.worker = None, reason, None
        self._table.move(job, state)


def _indices(worker: Worker, booking: Booking) -> str | None:
    return ",".join(map(worker.node.gpu_index, booking.gpus)) or None


def _excuse(worker: Worker, reason: str | None) -> str:
    return f"requeued for free, as worker {worker.node.name} is at fault: {reason}"


def _limit(job: Job) -> float:
    return math.inf if job.options.time is None else job.options.time
