"""The attempts on this worker: those that wait for a slot, those that run, and how their ends are judged."""

import math
from collections import OrderedDict
from dataclasses import dataclass

from msgspec.structs import replace

from actorsched.nodes.protocol.sizes import show_excess
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.protocol.work import Attempt, Ended, Start, Started
from actorsched.nodes.worker.core.events import Instruction, Launch, OverMemory, Stop
from actorsched.nodes.worker.core.outbox import Outbox

SIGKILL, SIGTERM = 9, 15
REPORT_START_AFTER = 0.025  # A job that ends sooner is reported only once.
STUCK_AFTER = 1.0  # A backlog that has not moved for this long goes back, for others to run.
THAW_EFFECT = 5.0  # A job's own timers may have run out while it was frozen.
JUDGE_AFTER = 1.0  # A shutdown signals job and worker together, in either order.
_KILLED = {-SIGKILL, -SIGTERM, 128 + SIGKILL, 128 + SIGTERM}


@dataclass(slots=True, eq=False)
class Running:
    start: Start
    since: float
    wall_time: float | None = None  # Of its start.
    frozen_for: float = 0.0
    thawed_at: float = -math.inf
    stop: Stop | None = None

    def thaw(self, frozen_since: float, now: float) -> None:
        self.frozen_for += now - max(frozen_since, self.since, self.thawed_at)
        self.thawed_at = now


class Slots:
    def __init__(self, count: int, memory: int, outbox: Outbox, out: list[Instruction]) -> None:
        self.free = count
        self._free_memory = memory  # The distributor's count is off if an `update` came too late for a job.
        self.backlog: OrderedDict[Attempt, Launch] = OrderedDict()
        self.running: dict[Attempt, Running] = {}  # Oldest first.
        self.unjudged: dict[Attempt, tuple[Ended, float]] = {}
        self.replaced: set[Attempt] = set()  # Being killed. Until they are gone, nothing thaws or starts.
        self.frozen_since: float | None = None
        self.thawing: list[Running] = []
        self._outbox, self._out = outbox, out
        self._unreported: dict[Attempt, Running] = {}
        self._limited: dict[Attempt, Running] = {}
        self._backlog_moved = 0.0

    def accept(self, launch: Launch, now: float) -> None:
        if not self.backlog:
            self._backlog_moved = now
        self.backlog[launch.start.job, launch.start.attempt] = launch

    def launch_what_fits(self, now: float, wall_time: float) -> None:
        while self.backlog and self.free:
            attempt, launch = next(iter(self.backlog.items()))
            options = launch.start.options
            if options.slots > self.free or (options.memory and options.memory > self._free_memory):
                return
            del self.backlog[attempt]
            self.free -= options.slots
            self._free_memory -= options.memory or 0
            self._backlog_moved = now
            self.running[attempt] = Running(launch.start, now)
            if not launch.start.has_inputs:
                self.begin(attempt, now, wall_time)
            self._out.append(launch)

    def begin(self, attempt: Attempt, now: float, wall_time: float) -> None:
        """Fetching its inputs waits for the distributor, so that is no part of a job's time."""
        self._unreported[attempt] = job = self.running[attempt]
        job.since, job.wall_time, job.frozen_for = now, wall_time, 0.0
        if job.start.options.time is not None and job.stop is None:
            self._limited[attempt] = job

    def on_over_memory(self, event: OverMemory) -> None:
        if (job := self.running.get(event.attempt)) and (limit := job.start.options.memory):
            facts = "used {}, past its memory limit of {}".format(*show_excess(event.used, limit))
            if job.stop is not None:  # Its grace is cut short, and it ends for the reason that it had.
                self.stop(event.attempt, job.stop.outcome, job.stop.reason, SIGKILL)
            elif event.inherited:
                self.stop(event.attempt, Outcome.EVICTED, f"its reused process {facts}", SIGKILL)
            else:
                self.stop(event.attempt, Outcome.FAILED, f"killed: it {facts}", SIGKILL)

    def is_stuck(self, now: float) -> bool:
        return bool(self.backlog) and now >= self._backlog_moved + STUCK_AFTER

    def stop(self, attempt: Attempt, outcome: Outcome, reason: str, signal: int = SIGTERM) -> None:
        if (job := self.running.get(attempt)) is None:
            return
        if self.frozen_since is not None:  # It could not act on a warning.
            signal = SIGKILL
        if job.stop is None or (signal == SIGKILL != job.stop.signal):
            grace = 0.0 if signal == SIGKILL else job.start.options.grace
            job.stop = Stop(attempt, outcome, reason, signal, grace)
            self._limited.pop(attempt, None)
            self._out.append(job.stop)

    def evict_all(self, outcome: Outcome, reason: str, at_once: bool, now: float) -> None:
        for attempt, job in self.running.items():
            self.stop(attempt, outcome, reason, SIGKILL if at_once else job.start.options.evict_signal)
        for ended, _ in self.unjudged.values():
            self._outbox.add(replace(ended, outcome=outcome, reason=reason), now)
        self.unjudged.clear()

    def remove(self, attempt: Attempt) -> Running:
        job = self.running.pop(attempt)
        self.free += job.start.options.slots
        self._free_memory += job.start.options.memory or 0
        self._unreported.pop(attempt, None)
        self._limited.pop(attempt, None)
        self.replaced.discard(attempt)
        return job

    def on_ended(self, ended: Ended, now: float) -> None:
        job = self.remove(attempt := (ended.job, ended.attempt))
        if self.frozen_since is not None:
            job.thaw(self.frozen_since, now)
        if job.frozen_for and ended.run_time is not None:
            ended = replace(ended, run_time=max(0.0, ended.run_time - job.frozen_for))
        if ended.outcome is Outcome.FAILED and ended.status is not None:
            if job.stop is not None:
                if ended.status in _KILLED:  # Perhaps by the shutdown that we are stopping it for.
                    ended = replace(ended, outcome=job.stop.outcome, reason=job.stop.reason)
            elif now < job.thawed_at + THAW_EFFECT:
                ended = replace(ended, outcome=Outcome.LOST, reason=f"{ended.reason} just after being frozen")
            elif ended.status in _KILLED:
                self.unjudged[attempt] = ended, now + JUDGE_AFTER
                return
        self._outbox.add(ended, now)

    def thaw(self, now: float) -> None:
        assert self.frozen_since is not None
        for job in self.running.values():
            job.thaw(self.frozen_since, now)
        self.frozen_since, self.thawing = None, list(self.running.values())

    def finish_thaw(self, now: float) -> None:
        """We may have stalled between deciding on the thaw and carrying it out."""
        while self.thawing:
            self.thawing.pop().thaw(-math.inf, now)

    def report_starts_again(self) -> None:
        self._unreported = {it: job for it, job in self.running.items() if job.wall_time is not None}

    def attend(self, now: float) -> float:
        """Does what is due, and returns when to look again."""
        wake_at = self._backlog_moved + STUCK_AFTER if self.backlog else math.inf
        while self._unreported:
            attempt, job = next(iter(self._unreported.items()))
            if (due := job.since + REPORT_START_AFTER) > now:
                wake_at = min(wake_at, due)
                break
            del self._unreported[attempt]
            self._outbox.add(Started(*attempt, job.wall_time or 0.0), now)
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
                    self.stop(attempt, Outcome.FAILED, f"reached its time limit of {limit:g} s")
        return wake_at
