"""An attempt that holds its slots, and who is to blame for how it ends."""

import math
from dataclasses import dataclass

from msgspec.structs import replace

from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.messages.health import Fault
from actorsched.nodes.protocol.messages.work import Ended, Start, Walltime
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.resources import Grant
from actorsched.nodes.protocol.specs import Interval, Outcome
from actorsched.nodes.worker.core.events import Stop

SIGKILL, SIGTERM = 9, 15
KILLED = {-SIGKILL, -SIGTERM, 128 + SIGKILL, 128 + SIGTERM}
REPORT_START_AFTER = 0.025  # A job that ends sooner is reported only once.
JUDGE_AFTER = 1.0  # A shutdown signals job and worker together, in either order.


@dataclass(slots=True, eq=False)
class Running:
    start: Start
    grant: Grant
    since: float  # Its process started then. Until we hear of that, it is when the job got its slots.
    wall_time: float | None = None  # Its process started then.
    frozen_for: float = 0.0
    thawed_at: float = -math.inf
    exited_at: float | None = None  # This is known only if a probe or an epilog follows.
    stop: Stop | None = None
    walltime: Walltime | None = None  # It is set if the job is stopped for the worker's time limit.
    fault: Fault | None = None  # The job has reported this.
    has_given_up: bool = False  # It reported the fault before it exited, and may yet outrun its signal.
    gpu_damage: JobReason | None = None
    awaits: tuple[Interval, ...] = ()

    def begin(self, at: float, wall_time: float) -> None:
        """What came before, such as its prolog, is no part of a job's time. A freeze since then is kept."""
        self.since, self.wall_time = at, wall_time
        self.frozen_for = min(self.frozen_for, max(0.0, self.thawed_at - at))

    def thaw(self, frozen_since: float, now: float) -> None:
        if self.exited_at is None:
            self.frozen_for += now - max(frozen_since, self.since, self.thawed_at)
            self.thawed_at = now

    def judge(self, ended: Ended, was_just_thawed: bool) -> Ended:
        """The job actor says how the process ended. Here we add what else the worker knows of why."""
        if self.frozen_for and ended.run_time is not None:
            ended = replace(ended, run_time=max(0.0, ended.run_time - self.frozen_for))
        if self.fault or ended.fault:
            return self._with_fault(ended)
        if ended.outcome is Outcome.FAILED and ended.status is not None:
            if self.gpu_damage is not None:
                ended = _evicted(ended, self.gpu_damage)
            elif self.stop is not None:
                # The shutdown that we are stopping it for may have killed it first.
                if ended.status in KILLED and ended.outcome is not self.stop.outcome:
                    ended = replace(ended, outcome=self.stop.outcome, reason=self.stop.reason)
            elif was_just_thawed:
                ended = replace(ended, outcome=Outcome.LOST, reason=reasons.after_freeze(ended.reason))
        if self.walltime and ended.outcome is Outcome.EVICTED:
            ended = replace(ended, walltime=self.walltime)
        return ended

    def _with_fault(self, ended: Ended) -> Ended:
        # A fault of the whole node comes before one of some GPUs.
        fault = min(filter(None, (self.fault, ended.fault)), key=lambda fault: bool(fault.gpus))
        if ended.outcome is Outcome.FAILED:
            ended = _evicted(ended, reasons.node_fault(fault.reason, ended.reason))
        elif ended.outcome is Outcome.SUCCEEDED and self.has_given_up:
            ended = _evicted(ended, reasons.node_fault(fault.reason))
        return replace(ended, fault=fault)


def _evicted(ended: Ended, reason: JobReason) -> Ended:
    return replace(
        ended, outcome=Outcome.EVICTED, reason=reason, not_retryable=False, result=b"", result_size=0
    )
