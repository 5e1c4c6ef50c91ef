"""When a worker leaves: at a signal, at its time limit, or in retirement."""

import math

from actorsched.nodes.protocol import lifetime, reasons
from actorsched.nodes.protocol.messages.work import Attempt, Identity, Leaving, Walltime
from actorsched.nodes.protocol.specs import Options
from actorsched.nodes.worker.core.events import AgentLog, Instruction, Leave, Quit, Stop, Tell
from actorsched.nodes.worker.core.options import AgentOptions
from actorsched.nodes.worker.core.running import Running
from actorsched.nodes.worker.core.slots import Slots

GOODBYE_PATIENCE, HURRIED_PATIENCE = 10.0, 1.0
EXITING = 0.5  # This part of the margin is kept for the exit itself.
NEW_FOR, NEW_SHARE = 5.0, 0.1  # A job that starts within either has had all that this worker could give.
_TIME_IS_UP = Leave("reached its time limit", at_once=True)


class Departure:
    def __init__(self, identity: Identity, options: AgentOptions, slots: Slots) -> None:
        self.leaving: Leaving | None = None
        self.starts_left = math.inf if options.starts_left is None else options.starts_left
        self.needs_attention = (identity.time_limit, options.starts_left, options.idle_timeout) != (None,) * 3
        self.wake_at = math.inf
        self._name, self._limit, self._options = identity.name, identity.time_limit, options
        self._slots = slots
        self._margin_at = options.ends_at - lifetime.margin(self._limit or 0.0)
        self._warn_from = math.inf  # No running job is due for its warning sooner.
        self._idle_since: float | None = None
        self._leave: Leave | None = None  # It is None in mere retirement, which stops no job.
        self._give_up_at = math.inf
        self._has_said_it_waits = False

    def time_left(self, now: float) -> float | None:
        return None if self._limit is None else max(0.0, self._margin_at - now)

    def has_time_for(self, options: Options, now: float) -> bool:
        return self._limit is None or now + lifetime.needed(options, self._limit) <= self._margin_at

    def on_launch(self, options: Options) -> None:
        self.starts_left -= 1
        if self._limit is not None:
            self._warn_from = min(self._warn_from, self._warning_at(options))

    def on_not_launched(self) -> None:
        self.starts_left += not self.leaving

    def on_acknowledged(self) -> None:
        """While the distributor takes our reports, we wait on."""
        self._give_up_at = math.inf

    def retire(self, reason: str) -> list[Instruction]:
        return [] if self.leaving else [AgentLog(f"retiring, as {reason}"), self._announce(reason)]

    def leave(self, leave: Leave, now: float) -> list[Instruction]:
        out: list[Instruction] = [] if self.leaving else [self._announce(f"it {leave.reason}")]
        if self._leave is None or leave.at_once:
            self._leave, self._give_up_at = leave, math.inf
            reason = reasons.worker_left(self._name, leave.reason)
            out += self._slots.evict_all(leave.outcome, reason, leave.at_once, now)
        return out

    def attend(self, now: float, is_occupied: bool) -> list[Instruction]:
        """Does what is due. `is_occupied` says that something other than jobs keeps the worker busy."""
        out: list[Instruction] = []
        if now >= self._warn_from:
            out += self._warn_jobs(now)
        if now >= self._margin_at and not (self._leave and self._leave.at_once):
            out += AgentLog("leaving, as its time is up"), *self.leave(_TIME_IS_UP, now)
        if not self.starts_left:
            out += self.retire("it has started all the jobs that --retire-after allows")
        if now >= (idle_until := self._idle_until(now, is_occupied)):
            out += self.retire(f"it has been idle for {self._options.idle_timeout:g} s")
        later = (due for due in (self._warn_from, self._margin_at, idle_until) if due > now)
        self.wake_at = min(later, default=math.inf)
        return out

    def quit_when_done(self, now: float, connected: bool, unreported: int) -> list[Instruction]:
        """A worker that is leaving quits when there is nothing more to wait for. This follows `attend`."""
        if self._slots.running or self._slots.unjudged:
            return []
        out: list[Instruction] = []
        patience = self._patience(unreported)
        if unreported and not (connected or self._has_said_it_waits or patience == HURRIED_PATIENCE):
            self._has_said_it_waits, wait = True, "" if patience == math.inf else f" up to {patience:g} s"
            out += [
                AgentLog(f"waiting{wait} for the distributor, to report how its jobs ended; Ctrl-C gives up")
            ]
        self._give_up_at = min(self._give_up_at, now + patience, self._options.ends_at - EXITING)
        if now < self._give_up_at and (connected or unreported):
            self.wake_at = min(self.wake_at, self._give_up_at)
            return out
        if unreported:
            out.append(AgentLog(f"leaving with {unreported} attempts unreported"))
        return [*out, Quit(said_goodbye=False)]

    def _patience(self, unreported: int) -> float:
        if self._leave in (None, _TIME_IS_UP):  # Nobody is waiting for us to go.
            return math.inf if unreported else GOODBYE_PATIENCE
        return HURRIED_PATIENCE if self._leave and self._leave.at_once else GOODBYE_PATIENCE

    def _announce(self, reason: str) -> Tell:
        self.leaving, self.needs_attention, self.starts_left = Leaving(reason), True, 0
        return Tell(self.leaving)

    def _warning_at(self, options: Options) -> float:
        assert self._limit is not None
        return self._margin_at - lifetime.warning(options.grace, self._limit)

    def _warn_jobs(self, now: float) -> list[Stop]:
        """Evicts the jobs that need their grace before the worker's time is up."""
        stops, self._warn_from = [], math.inf
        for attempt, job in self._slots.running.items():
            if job.stop is not None or job.exited_at is not None:
                continue
            if now < (due := self._warning_at(job.start.options)):
                self._warn_from = min(self._warn_from, due)
            elif self._will_end_in_time(job, now):  # A prolog or a freeze may yet push its end past ours.
                self._warn_from = min(self._warn_from, now + lifetime.SHORTEST_RUN)
            else:
                stops += self._evict(attempt, job)
        return stops

    def _will_end_in_time(self, job: Running, now: float) -> bool:
        began = now if job.wall_time is None else job.since + job.frozen_for
        return job.start.options.time is not None and began + job.start.options.time <= self._margin_at

    def _evict(self, attempt: Attempt, job: Running) -> list[Stop]:
        assert self._limit is not None
        our_age = job.since - (self._options.ends_at - self._limit)
        is_early = our_age <= max(NEW_FOR, NEW_SHARE * self._limit)
        walltime = Walltime.HAD_IT_ALL if is_early else Walltime.STARTED_LATE
        return self._slots.evict(attempt, reasons.worker_left(self._name, _TIME_IS_UP.reason), walltime)

    def _idle_until(self, now: float, is_occupied: bool) -> float:
        """When it retires, if it stays as idle as it is now."""
        timeout, slots = self._options.idle_timeout, self._slots
        if timeout is None or self.leaving or is_occupied or slots.running or slots.backlog:
            self._idle_since = None
            return math.inf
        if self._idle_since is None:
            self._idle_since = now
        return self._idle_since + timeout
