"""The attempts on this worker: those that wait for a slot, and those that run.

A method that stops jobs returns the `Stop` instructions for them. What the distributor must hear goes into
the outbox.
"""

import math
from collections import OrderedDict

from msgspec.structs import replace

from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.messages.health import Fault
from actorsched.nodes.protocol.messages.work import (
    MOST_AWAITED,
    Attempt,
    Awaiting,
    Ended,
    Started,
    Succeeded,
    Walltime,
)
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.resources import SLOTS, Inventory, fit, grant_of
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core.events import Launch, OverMemory, ProcessStarted, Stop
from actorsched.nodes.worker.core.outbox import Outbox
from actorsched.nodes.worker.core.running import JUDGE_AFTER, KILLED, SIGKILL, SIGTERM, Running

STUCK_AFTER = 1.0
THAW_EFFECT = 5.0  # A job's own timers may have run out while it was frozen.


class Slots:
    def __init__(self, free: Inventory, outbox: Outbox) -> None:
        self.backlog: OrderedDict[Attempt, Launch] = OrderedDict()
        self.running: dict[Attempt, Running] = {}  # The oldest comes first.
        self.unjudged: dict[Attempt, tuple[Ended, float]] = {}  # Each has the time at which it is judged.
        self.replaced: set[Attempt] = set()  # Until these have been killed, nothing thaws or starts.
        self.frozen_since: float | None = None
        self.thawing: list[Running] = []
        self._free = free  # Its slots are below 0 while jobs run on lent ones.
        self._lent = 0
        self._outbox = outbox
        self._limited: dict[Attempt, Running] = {}  # These run under a --time.
        self.stuck_at = 0.0  # If the backlog has not moved by then, it goes back, for others to run.

    # The backlog

    def accept(self, launch: Launch, now: float) -> None:
        if not self.backlog:
            self.stuck_at = now + STUCK_AFTER
        if launch.attempt not in self.running:
            self.backlog[launch.attempt] = launch
            if launch.start.borrows:
                self.backlog.move_to_end(launch.attempt, last=False)

    @property
    def has_a_free_slot(self) -> bool:
        return self._free.counts[SLOTS] + self._lent > 0

    def book(self, launch: Launch, now: float) -> bool:
        """Moves the job from the backlog to the running ones, if it fits. Returns whether it did."""
        start = launch.start
        grant = grant_of(start.options, start.gpus)
        if not fit(grant.needs, self._free, {SLOTS: self._lent} if start.borrows else None):
            return False
        self._free.take(grant)
        del self.backlog[launch.attempt]
        self.running[launch.attempt] = Running(start, grant, now)
        self.stuck_at = now + STUCK_AFTER
        return True

    def withdraw(self, attempts: list[Attempt]) -> list[Attempt]:
        """Takes these out of the backlog, and returns those that were in it."""
        return [attempt for attempt in attempts if self.backlog.pop(attempt, None)]

    # News of a running attempt

    def on_started(self, event: ProcessStarted, now: float) -> None:
        job = self.running[event.attempt]
        job.begin(event.at, event.wall_time)
        self._outbox.add(Started(*event.attempt, event.wall_time), now)
        if job.start.options.time is not None and job.stop is None and job.exited_at is None:
            self._limited[event.attempt] = job

    def on_awaiting(self, event: Awaiting, now: float) -> None:
        if (job := self.running.get((event.job, event.attempt))) is not None:
            self._lent += (bool(event.jobs) - bool(job.awaits)) * job.start.options.slots
            job.awaits = event.jobs[:MOST_AWAITED]
            self._outbox.add(replace(event, jobs=job.awaits), now)

    def on_fault(self, attempt: Attempt, fault: Fault) -> list[Stop]:
        job = self.running[attempt]
        job.fault = job.fault or fault
        job.has_given_up |= job.exited_at is None
        return self.evict(attempt, reasons.node_fault(fault.reason))

    def on_over_memory(self, event: OverMemory) -> list[Stop]:
        if not ((job := self.running.get(event.attempt)) and (limit := job.start.options.memory)):
            return []
        if job.stop is not None:  # Its grace is cut short, and it ends for the reason that it had.
            return self.stop(event.attempt, job.stop.outcome, job.stop.reason, SIGKILL)
        outcome = Outcome.EVICTED if event.inherited else Outcome.FAILED
        reason = reasons.memory_limit(event.used, limit, event.inherited)
        return self.stop(event.attempt, outcome, reason, SIGKILL)

    def on_exited(self, ended: Ended, now: float) -> None:
        job = self.running[attempt := (ended.job, ended.attempt)]
        if self.frozen_since is not None:
            job.thaw(self.frozen_since, now)
        job.exited_at = now
        self._limited.pop(attempt, None)
        if ended.outcome is Outcome.SUCCEEDED and not job.has_given_up:
            self._outbox.add(Succeeded(*attempt, job.judge(ended, was_just_thawed=False)), now)

    def on_ended(self, ended: Ended, now: float) -> Ended:
        """Returns the ending as it is judged."""
        job = self.remove(attempt := (ended.job, ended.attempt))
        if self.frozen_since is not None:
            job.thaw(self.frozen_since, now)
        ended = job.judge(ended, was_just_thawed=(job.exited_at or now) < job.thawed_at + THAW_EFFECT)
        if ended.status in KILLED and ended.outcome is Outcome.FAILED and job.stop is None:
            self.unjudged[attempt] = ended, now + JUDGE_AFTER
        else:
            self._outbox.add(ended, now)
        return ended

    def remove(self, attempt: Attempt) -> Running:
        job = self.running.pop(attempt)
        self._free.give_back(job.grant)
        if job.awaits:
            self._lent -= job.start.options.slots
        self._limited.pop(attempt, None)
        self.replaced.discard(attempt)
        return job

    def report_again(self, now: float) -> None:
        """A new distributor may have recorded the jobs as lost, and does not know what they wait for."""
        for attempt, job in self.running.items():
            if job.awaits:
                self._outbox.add(Awaiting(*attempt, job.awaits), now)
            if job.wall_time is not None:
                self._outbox.add(Started(*attempt, job.wall_time), now)

    # Stopping attempts

    def stop(
        self,
        attempt: Attempt,
        outcome: Outcome,
        reason: JobReason,
        signal: int = SIGTERM,
        is_final: bool = False,
    ) -> list[Stop]:
        """An attempt that is being stopped already is stopped again only if this stop is harsher."""
        if (job := self.running.get(attempt)) is None:
            return []
        if is_final or self.frozen_since is not None:  # A frozen job could not act on a warning.
            signal, is_final = SIGKILL, True
        if job.stop is not None and not (
            signal == SIGKILL != job.stop.signal or is_final > job.stop.is_final
        ):
            return []
        grace = 0.0 if signal == SIGKILL else job.start.options.grace
        job.stop = Stop(attempt, outcome, reason, signal, grace, is_final)
        self._limited.pop(attempt, None)
        return [job.stop]

    def kill_replaced(self, attempt: Attempt) -> list[Stop]:
        if attempt in self.running:
            self.replaced.add(attempt)
        return self.stop(attempt, Outcome.LOST, reasons.replaced(), is_final=True)

    def evict(self, attempt: Attempt, reason: JobReason, walltime: Walltime | None = None) -> list[Stop]:
        if (job := self.running.get(attempt)) is None:
            return []
        job.walltime = job.walltime or walltime
        return self.stop(attempt, Outcome.EVICTED, reason, job.start.options.evict_signal)

    def evict_from(self, gpu: str, reason: JobReason) -> list[Stop]:
        stops = []
        for attempt, job in self.running.items():
            if gpu in job.start.gpus and job.gpu_damage is None:
                job.gpu_damage = reason
                stops += self.evict(attempt, reason)
        return stops

    def evict_all(self, outcome: Outcome, reason: JobReason, at_once: bool, now: float) -> list[Stop]:
        stops = []
        for attempt, job in self.running.items():
            stops += self.stop(attempt, outcome, reason, job.start.options.evict_signal, is_final=at_once)
        for ended, _ in self.unjudged.values():
            self._outbox.add(replace(ended, outcome=outcome, reason=reason), now)
        self.unjudged.clear()
        return stops

    # Time

    def freeze(self, since: float) -> None:
        """The earliest time counts, since we may learn late that the warden was first."""
        self.frozen_since = since if self.frozen_since is None else min(self.frozen_since, since)

    def thaw(self, now: float) -> None:
        assert self.frozen_since is not None
        for job in self.running.values():
            job.thaw(self.frozen_since, now)
        self.frozen_since, self.thawing = None, list(self.running.values())

    def finish_thaw(self, now: float) -> None:
        """We may have stalled between deciding on the thaw and carrying it out."""
        while self.thawing:
            self.thawing.pop().thaw(-math.inf, now)

    def attend(self, now: float) -> tuple[list[Stop], float]:
        """Does what is due. Returns the stops for time limits, and when to look again."""
        stops: list[Stop] = []
        wake_at = now if self.thawing else self.stuck_at if self.backlog else math.inf
        while self.unjudged:
            attempt, (ended, due) = next(iter(self.unjudged.items()))
            if due > now:
                wake_at = min(wake_at, due)
                break
            del self.unjudged[attempt]
            self._outbox.add(ended, now)
        if self._limited and self.frozen_since is None:
            for attempt, job in list(self._limited.items()):
                limit = job.start.options.time or 0.0
                if (due := job.since + job.frozen_for + limit) > now:
                    wake_at = min(wake_at, due)
                else:
                    stops += self.stop(attempt, Outcome.FAILED, reasons.time_limit(limit))
        return stops, wake_at
