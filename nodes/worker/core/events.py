"""What a worker's agent is told, besides the distributor's messages, and what it asks for in return."""

from collections.abc import Sequence

from msgspec import Struct

from actorsched.nodes.protocol.messages.health import Fault, Gpu, GpuLoad
from actorsched.nodes.protocol.messages.work import (
    Attempt,
    Awaiting,
    Check,
    Checkpointed,
    Ended,
    FromWorker,
    Gone,
    Load,
    Output,
    Pulse,
    Start,
    ToWorker,
    Waiting,
)
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import Outcome


class Connected(Struct, frozen=True):
    cluster: str  # Epochs compare only within one.
    pulse: Pulse | None  # It was read just before connecting.


class Disconnected(Struct, frozen=True):
    pass


class SignOfLife(Struct, frozen=True):
    """Bytes have come from the distributor, but no message for the agent."""


class Wrote(Struct, frozen=True):
    """The writer waits for `ResumeWriter` before it sends more."""

    chunks: Sequence[Output | Checkpointed]
    writer: object


class NotLaunched(Struct, frozen=True):
    """Before its process started, the attempt was stopped, the lease lapsed, or the worker ran short."""

    attempt: Attempt


class RanShort(Struct, frozen=True):
    """A job could not be started, for lack of processes, memory or descriptors."""

    reason: str


class ProcessStarted(Struct, frozen=True, gc=False):
    """The job's time counts from here. The news comes a moment late, and not at all for a brief job."""

    attempt: Attempt
    at: float
    wall_time: float


class Exited(Struct, frozen=True):
    """Its processes are gone. A probe or an epilog comes before its `Ended`."""

    ended: Ended  # Those can still add a fault to this.


class FaultReported(Struct, frozen=True):
    attempt: Attempt
    fault: Fault


class GpuDamage(Struct, frozen=True):
    reason: str
    gpu: str
    drains: tuple[str, ...] | None  # It drains these GPUs, or the node if that is empty, or nothing if None.
    evicts: bool = True  # The jobs on `gpu` must go.


class GpuReport(Struct, frozen=True):
    """All that the agent knows of GPUs, whoever has made them. `worker/gpus` works it out."""

    gpus: tuple[Gpu, ...] = ()
    loads: tuple[GpuLoad, ...] = ()
    busy: tuple[tuple[str, str], ...] = ()  # Someone else is using these, and each has the reason.
    damage: tuple[GpuDamage, ...] = ()
    warning: str | None = None
    has_driver: bool = True  # Without one the GPUs are taken on trust, and no further report comes.


class Checked(Struct, frozen=True):
    problem: str | None


class Probed(Struct, frozen=True):
    gpu: str
    problem: str | None
    is_not_ready: bool = False  # The problem is one that a driver has while it starts.


class Repaired(Struct, frozen=True):
    problem: str | None


class OverMemory(Struct, frozen=True):
    attempt: Attempt
    used: int
    inherited: bool  # Its process had run other calls, which may be what filled it.


class PulseRead(Struct, frozen=True):
    pulse: Pulse | None
    began: float


class FrozenByWarden(Struct, frozen=True):
    at: float


class Leave(Struct, frozen=True):
    reason: str
    at_once: bool = False
    outcome: Outcome = Outcome.EVICTED


class AgentFlush(Struct, frozen=True, gc=False):
    """No more events are waiting, or `wake_at` has come."""


BeforeLaunch = NotLaunched | RanShort | Waiting
FromJobs = BeforeLaunch | ProcessStarted | Wrote | Awaiting | FaultReported | Exited | Ended
FromSensors = Load | OverMemory | PulseRead | Gone | GpuReport | Checked | Probed | Repaired
FromUplink = ToWorker | Connected | Disconnected | SignOfLife
Event = FromUplink | FromJobs | FromSensors | FrozenByWarden | Leave | AgentFlush


class Tell(Struct, frozen=True, gc=False):
    message: FromWorker


class HangUp(Struct, frozen=True):
    pass


class Launch(Struct, frozen=True, eq=False, gc=False):
    """Run this attempt. It holds its slots until it answers with `Ended` or `NotLaunched`."""

    attempt: Attempt
    start: Start
    environment: bytes
    arrived: float


class Stop(Struct, frozen=True):
    """Signal all its processes, and kill them after the grace. It ends so unless it had ended by itself."""

    attempt: Attempt
    outcome: Outcome
    reason: JobReason
    signal: int
    grace: float
    is_final: bool = False  # Nothing more may run for it, not even its epilog.


class ResumeWriter(Struct, frozen=True):
    writer: object


class CheckpointStored(Struct, frozen=True):
    """The distributor has this checkpoint on its disk."""

    checkpoint: Checkpointed


class Guard(Struct, frozen=True):
    """Jobs may start and run until then; the warden is to freeze them if we have not."""

    until: float


class Freeze(Struct, frozen=True):
    pass


class Thaw(Struct, frozen=True):
    until: float


class ReadPulse(Struct, frozen=True):
    pass


class RunCheck(Struct, frozen=True):
    pass


class RunProbe(Struct, frozen=True):
    gpu: Gpu


class RunRepair(Struct, frozen=True):
    fault: Fault


class Quit(Struct, frozen=True):
    said_goodbye: bool


class AgentLog(Struct, frozen=True):
    text: str


RunNodeHook = RunCheck | RunProbe | RunRepair
AboutTheLease = Guard | Freeze | Thaw | ReadPulse
Instruction = (
    Tell
    | HangUp
    | Launch
    | Stop
    | ResumeWriter
    | CheckpointStored
    | AboutTheLease
    | RunNodeHook
    | Check
    | Quit
    | AgentLog
)
