"""The attempts on this worker: those that wait for a slot, and those that run."""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable

from msgspec.structs import replace

from actorsched.nodes.protocol import wording
from actorsched.nodes.protocol.messages.health import WHOLE, share_of_each
from actorsched.nodes.protocol.messages.work import (
    MOST_AWAITED,
    Attempt,
    Awaiting,
    Ended,
    Start,
    Started,
    Succeeded,
)
from actorsched.nodes.protocol.sizes import show_excess
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core.events import Instruction, Launch, OverMemory, Stop
from actorsched.nodes.worker.core.outbox import Outbox
from actorsched.nodes.worker.core.running import JUDGE_AFTER, KILLED, SIGKILL, SIGTERM, Running
from actorsched.nodes.worker.core.terms import Terms

REPORT_START_AFTER = 0.025  # A job that ends sooner is reported only once.
STUCK_AFTER = 1.0  # A backlog that has not moved for this long goes back, for others to run.
THAW_EFFECT = 5.0  # A job's own timers may have run out while it was frozen.
_SUCCEEDED = Outcome.SUCCEEDED  # The usual end, with nothing to judge. A look-up in an enum is slow.


class Slots:
    def __init__(self, count: int, memory: int, terms: Terms, outbox: Outbox, out: list[Instruction]) -> None:
        self.starts_left = math.inf if terms.starts_left is None else terms.starts_left
        self.free = count  # Below 0 while jobs run on lent slots.
        self._lent = 0
        self._free_memory = memory
        self.backlog: OrderedDict[Attempt, Launch] = OrderedDict()
        self.running: dict[Attempt, Running] = {}  # Oldest first.
        self.unjudged: dict[Attempt, tuple[Ended, float]] = {}
        self.replaced: set[Attempt] = set()  # Being killed. Until they are gone, nothing thaws or starts.
        self.frozen_since: float | None = None
        self.thawing: list[Running] = []
        self._terms, self._outbox, self._out = terms, outbox, out
        self._booked: Counter[str] = Counter()
        self._unreported: dict[Attempt, Running] = {}
        self._limited: dict[Attempt, Running] = {}
        self._backlog_moved = 0.0

    def accept(self, launch: Launch, now: float) -> None:
        if not self.backlog:
            self._backlog_moved = now
        if (attempt := (launch.start.job, launch.start.attempt)) not in self.running:
            self.backlog[attempt] = launch
            if launch.start.borrows:
                self.backlog.move_to_end(attempt, last=False)

    def launch_what_fits(
        self, now: float, wall_time: float, admits: Callable[[Start, float], bool] | None
    ) -> list[Attempt]:
        """Returns those that it has dropped from the backlog, as they may not run here."""
        refused, terms = [], self._terms
        while self.backlog and self.free + self._lent > 0 and self.starts_left:
            attempt, launch = next(iter(self.backlog.items()))
            start, options = launch.start, launch.start.options
            if admits is not None and not admits(start, now):
                del self.backlog[attempt]
                refused.append(attempt)
                continue
            room = self.free + self._lent if start.borrows else self.free
            if options.slots > room or (options.memory and options.memory > self._free_memory):
                break
            if start.gpus:
                share = share_of_each(options.gpus)
                if any(self._booked[gpu] + share > WHOLE for gpu in start.gpus):
                    break
                self._booked.update(dict.fromkeys(start.gpus, share))
            del self.backlog[attempt]
            self.starts_left -= 1
            self.free -= options.slots
            self._free_memory -= options.memory or 0
            self._backlog_moved = now
            self.running[attempt] = Running(start, now)
            if terms.has_prolog or start.has_inputs or (start.gpus and terms.watches_gpus):
                launch.is_delayed = True
            else:
                self.begin(attempt, now, wall_time)
            self._out.append(launch)
        return refused

    def begin(self, attempt: Attempt, now: float, wall_time: float) -> None:
        """What came before, such as its prolog or the wait for its inputs, is no part of a job's time."""
        self._unreported[attempt] = job = self.running[attempt]
        job.since, job.wall_time, job.frozen_for = now, wall_time, 0.0
        if job.start.options.time is not None and job.stop is None:
            self._limited[attempt] = job

    def delay(self, attempt: Attempt) -> None:
        """Undoes `begin`."""
        self.running[attempt].wall_time = None
        self._unreported.pop(attempt, None)
        self._limited.pop(attempt, None)

    def on_awaiting(self, event: Awaiting, now: float) -> None:
        if (job := self.running.get((event.job, event.attempt))) is not None:
            self._lent += (bool(event.jobs) - bool(job.awaits)) * job.start.options.slots
            job.awaits = event.jobs[:MOST_AWAITED]
            self._outbox.add(replace(event, jobs=job.awaits), now)

    def on_exited(self, ended: Ended, now: float) -> None:
        job = self.running[attempt := (ended.job, ended.attempt)]
        if self.frozen_since is not None:
            job.thaw(self.frozen_since, now)
        job.exited_at = now
        self._limited.pop(attempt, None)
        if ended.outcome is _SUCCEEDED and not job.has_given_up:
            self._outbox.add(Succeeded(*attempt, job.judge(ended, was_just_thawed=False)), now)

    def on_over_memory(self, event: OverMemory) -> None:
        if (job := self.running.get(event.attempt)) and (limit := job.start.options.memory):
            used, allowed = show_excess(event.used, limit)
            facts = f"used {used}, {wording.OUT_OF_MEMORY} {allowed}"
            if job.stop is not None:  # Its grace is cut short, and it ends for the reason that it had.
                self.stop(event.attempt, job.stop.outcome, job.stop.reason, SIGKILL)
            elif event.inherited:
                self.stop(event.attempt, Outcome.EVICTED, f"its reused process {facts}", SIGKILL)
            else:
                self.stop(event.attempt, Outcome.FAILED, f"{wording.KILLED}: it {facts}", SIGKILL)

    def is_stuck(self, now: float) -> bool:
        return bool(self.backlog) and now >= self._backlog_moved + STUCK_AFTER

    def stop(
        self, attempt: Attempt, outcome: Outcome, reason: str, signal: int = SIGTERM, is_final: bool = False
    ) -> None:
        if (job := self.running.get(attempt)) is None:
            return
        if is_final or self.frozen_since is not None:  # Frozen, it could not act on a warning.
            signal, is_final = SIGKILL, True
        if job.stop is None or (signal == SIGKILL != job.stop.signal) or is_final > job.stop.is_final:
            grace = 0.0 if signal == SIGKILL else job.start.options.grace
            job.stop = Stop(attempt, outcome, reason, signal, grace, is_final)
            self._limited.pop(attempt, None)
            self._out.append(job.stop)

    def evict(self, attempt: Attempt, reason: str) -> None:
        if (job := self.running.get(attempt)) is not None:
            self.stop(attempt, Outcome.EVICTED, reason, job.start.options.evict_signal)

    def evict_from(self, gpu: str, reason: str) -> None:
        for attempt, job in self.running.items():
            if gpu in job.start.gpus and job.excuse is None:
                job.excuse = reason
                self.evict(attempt, reason)

    def evict_all(self, outcome: Outcome, reason: str, at_once: bool, now: float) -> None:
        for attempt, job in self.running.items():
            self.stop(attempt, outcome, reason, job.start.options.evict_signal, is_final=at_once)
        for ended, _ in self.unjudged.values():
            self._outbox.add(replace(ended, outcome=outcome, reason=reason), now)
        self.unjudged.clear()

    def remove(self, attempt: Attempt) -> Running:
        job = self.running.pop(attempt)
        self.free += job.start.options.slots
        if job.awaits:
            self._lent -= job.start.options.slots
        self._free_memory += job.start.options.memory or 0
        if job.start.gpus:
            self._booked.subtract(dict.fromkeys(job.start.gpus, share_of_each(job.start.options.gpus)))
        self._unreported.pop(attempt, None)
        self._limited.pop(attempt, None)
        self.replaced.discard(attempt)
        return job

    def on_ended(self, ended: Ended, now: float) -> Ended:
        """Returns it as judged."""
        job = self.remove(attempt := (ended.job, ended.attempt))
        if self.frozen_since is not None:
            job.thaw(self.frozen_since, now)
        elif ended.outcome is _SUCCEEDED and not (job.stop or job.frozen_for or ended.fault):
            self._outbox.add(ended, now)
            return ended
        ended = job.judge(ended, was_just_thawed=(job.exited_at or now) < job.thawed_at + THAW_EFFECT)
        if ended.outcome is Outcome.FAILED and ended.status in KILLED and job.stop is None:
            self.unjudged[attempt] = ended, now + JUDGE_AFTER
        else:
            self._outbox.add(ended, now)
        return ended

    def thaw(self, now: float) -> None:
        assert self.frozen_since is not None
        for job in self.running.values():
            job.thaw(self.frozen_since, now)
        self.frozen_since, self.thawing = None, list(self.running.values())

    def finish_thaw(self, now: float) -> None:
        """We may have stalled between deciding on the thaw and carrying it out."""
        while self.thawing:
            self.thawing.pop().thaw(-math.inf, now)

    def report_again(self, now: float) -> None:
        """A new distributor may have recorded the jobs as lost, and does not know what they wait for."""
        for attempt, job in self.running.items():
            if job.awaits:
                self._outbox.add(Awaiting(*attempt, job.awaits), now)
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
                    self.stop(attempt, Outcome.FAILED, f"{wording.OUT_OF_TIME} {limit:g} s")
        return wake_at
