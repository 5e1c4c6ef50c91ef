"""The agent: `handle(event, now)` returns instructions, and wants a `AgentFlush` by `wake_at`."""

import math
from collections.abc import Iterable, Iterator
from typing import assert_never

from msgspec.structs import replace

from actorsched.nodes.protocol import capabilities, reasons
from actorsched.nodes.protocol.messages.work import (
    Ack,
    Attempt,
    Awaiting,
    Cancel,
    Check,
    Ended,
    Environment,
    Evict,
    Farewell,
    FromWorker,
    Gone,
    Handover,
    Heartbeat,
    Hello,
    Identity,
    Lease,
    Leaving,
    Load,
    Recall,
    Repair,
    Resumed,
    Retire,
    Returned,
    Start,
    Waiting,
    Welcome,
)
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core.contact import Contact
from actorsched.nodes.worker.core.departure import Departure
from actorsched.nodes.worker.core.events import (
    AgentFlush,
    AgentLog,
    Checked,
    CheckpointStored,
    Connected,
    Disconnected,
    Event,
    Exited,
    FaultReported,
    Freeze,
    FrozenByWarden,
    GpuReport,
    Guard,
    Instruction,
    Launch,
    Leave,
    NotLaunched,
    OverMemory,
    Probed,
    ProcessStarted,
    PulseRead,
    Quit,
    RanShort,
    Repaired,
    ResumeWriter,
    SignOfLife,
    Tell,
    Thaw,
    Wrote,
)
from actorsched.nodes.worker.core.fitness import Fitness
from actorsched.nodes.worker.core.lease import LeaseClock
from actorsched.nodes.worker.core.options import AgentOptions
from actorsched.nodes.worker.core.outbox import Outbox, Spool
from actorsched.nodes.worker.core.slots import Slots

REPORT_PERIODS = 2.0  # A heartbeat should wait no more of its periods behind reports.
HOLD_REPORTS = 0.04  # Reports wait at most so long, and only while there is plenty of work in hand.

_Order = (
    Welcome | Lease | Environment | Recall | Cancel | Evict | Check | Retire | Repair | Resumed | Farewell
)


class Agent:
    """Each part owns its state and returns its instructions. The agent passes events and news among them."""

    def __init__(self, identity: Identity, spool: Spool, options: AgentOptions | None = None) -> None:
        options = options or AgentOptions()
        self.identity = identity
        self.wake_at = math.inf
        self.lease = LeaseClock()
        self.outbox = Outbox(spool)
        self.slots = Slots(identity.inventory(), self.outbox)
        self.departure = Departure(identity, options, self.slots)
        self.fitness = Fitness(options)
        self._contact = Contact(self.lease)
        self._out: list[Instruction] = []
        self._condition = self.fitness.condition  # This is the one that the distributor knows.
        self._environments: dict[bytes, bytes] = {}
        self._writers: list[object] = []
        self._load = Load()
        self._guarded_until = -math.inf

    def handle(self, event: Event, now: float) -> list[Instruction]:
        if self.slots.thawing:
            self.slots.finish_thaw(now)
        if now >= self.lease.freeze_at:  # This comes before the event, since we may have been asleep.
            self._freeze(self.lease.freeze_at)
        match event:  # The cases are tried in order, so the events of every job come first.
            case AgentFlush():
                self._flush(now)
            case Ended():
                if (fault := self.slots.on_ended(event, now).fault) is not None:
                    self.fitness.suspect((event.job, event.attempt), fault)
            case Start():
                if (environment := self._environments.get(event.environment)) is not None:
                    self.slots.accept(Launch((event.job, event.attempt), event, environment, now), now)
                else:  # On the next connection both sides start afresh, and the job is sent again.
                    self._do(self._contact.hang_up("the distributor sent a job without its environment"))
            case _:
                self._on_rarer_event(event, now)
        instructions, self._out = self._out, []
        return instructions

    def handover(self) -> Iterator[Handover | Gone]:
        """All that the distributor has yet to hear, for after `Quit`."""
        for items in self.outbox.take_all():
            yield Handover(self.identity.id, items)
        yield Gone(self.identity.id, (self.departure.leaving or Leaving()).reason, has_reported_all=True)

    def _on_rarer_event(self, event: Event, now: float) -> None:
        slots, fitness = self.slots, self.fitness
        match event:
            case Ack():
                self._on_acknowledged(event, now)
            # From job actors
            case ProcessStarted():
                slots.on_started(event, now)
            case Wrote(chunks, writer):
                for chunk in chunks:
                    self.outbox.add(chunk, now)
                self._writers.append(writer)
            case NotLaunched(attempt):
                self._on_not_launched(attempt, now)
            case RanShort(reason):
                fitness.on_shortage(reason, now, is_alone=len(slots.running) <= 1)
            case Waiting():
                self.outbox.add(event, now)
            case Awaiting():
                slots.on_awaiting(event, now)
            case Exited(ended):
                slots.on_exited(ended, now)
            case FaultReported(attempt, fault):
                fitness.suspect(attempt, slots.running[attempt].fault or fault)
                self._do(slots.on_fault(attempt, fault))
            # From the rest of the worker
            case GpuReport():
                for damage in fitness.on_gpu_report(event, now):
                    self._do(slots.evict_from(damage.gpu, reasons.node_fault(damage.reason)))
            case Checked() | Probed() | Repaired():
                if not self.departure.leaving:  # A shutdown may have killed it along with the jobs.
                    fitness.on_node_hook(event, now)
            case OverMemory():
                self._do(slots.on_over_memory(event))
            case Connected():
                self._on_connected(event, now)
            case Disconnected():
                self._contact.on_disconnected()
            case SignOfLife():
                self._contact.on_message()
            case PulseRead():
                self._contact.on_pulse(event, now)
            case FrozenByWarden(at):
                self._freeze(at)
                slots.freeze(at)  # Even with no job, idle Python processes are frozen and need a thaw.
                self._guarded_until = -math.inf
            case Load():
                self._load = event
            case Gone():
                self._tell(event)
            case Leave():
                self._do(self.departure.leave(event, now))
            case AgentFlush() | Ended() | Start():
                raise AssertionError(event)
            case _:
                self._contact.on_message()
                self._obey(event, now)

    def _obey(self, message: _Order, now: float) -> None:
        match message:
            case Lease(sent_at, seconds):
                self._contact.on_lease(sent_at, seconds)
            case Environment(digest, variables, forget_others):
                if forget_others:
                    self._environments.clear()
                self._environments[digest] = variables
            case Recall(attempts):
                self._give_back(attempts)
            case Cancel(job, attempt):
                self._give_back([(job, attempt)])
                self._do(self.slots.stop((job, attempt), Outcome.CANCELLED, reasons.cancelled()))
            case Evict(job, attempt, reason):
                self._give_back([(job, attempt)])
                self._do(self.slots.evict((job, attempt), reason))
            case Retire(reason):
                self._do(self.departure.retire(reason))
            case Repair():
                self.fitness.repair(message)
            case Resumed(gpus):
                self.fitness.resume(gpus)
            case Welcome():
                self._on_welcome(message, now)
            case Check():
                self._out.append(message)
            case Farewell():
                self._out.append(Quit(said_goodbye=True))
            case _:
                assert_never(message)

    def _on_acknowledged(self, ack: Ack, now: float) -> None:
        self._contact.on_message()
        self._out += map(
            CheckpointStored, self.outbox.acknowledge(ack.report, now, REPORT_PERIODS * self.lease.period)
        )
        self.departure.on_acknowledged()
        self.fitness.forget_the_heard(self.slots.running, self.outbox.ended)

    def _on_not_launched(self, attempt: Attempt, now: float) -> None:
        self._guarded_until = -math.inf
        if (fault := self.slots.running[attempt].fault) is not None:  # Its prolog has reported that.
            self.slots.on_ended(Ended(*attempt, Outcome.EVICTED, reasons.node_fault(fault.reason)), now)
        else:
            self.slots.remove(attempt)
            self.departure.on_not_launched()
            self._tell(Returned([attempt]))

    def _on_connected(self, event: Connected, now: float) -> None:
        slots, departure = self.slots, self.departure
        self._contact.on_connected(event, now)
        self._environments.clear()
        slots.withdraw(list(slots.backlog))  # The distributor takes back whatever we do not say that we hold.
        self._condition = self.fitness.condition
        hello = Hello(
            self.identity,
            self._contact.connections,
            holds=[*slots.running, *slots.unjudged, *self.outbox.ended],
            lease_left=max(0.0, self.lease.ends - now),
            heartbeat=self._heartbeat(now),
            condition=self._condition,
            time_left=departure.time_left(now),
            starts_left=None if departure.starts_left == math.inf else int(departure.starts_left),
            capabilities=capabilities.OURS,
        )
        self._tell(hello)
        if departure.leaving:
            self._tell(departure.leaving)

    def _on_welcome(self, welcome: Welcome, now: float) -> None:
        if self._contact.is_outdated(welcome):
            self._do(self._contact.hang_up("refused a distributor that has been replaced"))
            return
        self._contact.on_welcome(welcome, now)
        for attempt in welcome.replaced:
            self._do(self.slots.kill_replaced(attempt))
        self.outbox.start_again()
        self.slots.report_again(now)

    def _flush(self, now: float) -> None:
        slots, contact, departure, fitness = self.slots, self._contact, self.departure, self.fitness
        if now >= fitness.wake_at:
            self._do(fitness.attend(now))
            self._publish_condition()
        if now < self.lease.freeze_at and not slots.replaced:
            if self.lease.freeze_at != self._guarded_until or slots.frozen_since is not None:
                self._let_jobs_run(now)
            if slots.backlog and not self.outbox.spool.full:
                self._launch_what_fits(now)
        if departure.needs_attention:
            self._do(departure.attend(now, fitness.is_occupied))
        if departure.leaving or (slots.backlog and now >= slots.stuck_at):
            self._give_back(list(slots.backlog))
        stops, slots_due = slots.attend(now)
        self._out += stops
        report_due = self._report(now)
        if now >= contact.wake_at:
            instructions, must_beat = contact.attend(now)
            self._do(instructions)
            if must_beat:
                self._tell(self._heartbeat(now))
        if departure.leaving:
            self._do(departure.quit_when_done(now, contact.connected, len(self.outbox.ended)))
        self.wake_at = min(slots_due, report_due, contact.wake_at, departure.wake_at, fitness.wake_at)

    def _let_jobs_run(self, now: float) -> None:
        if (until := self.lease.freeze_at) != self._guarded_until:
            self._guarded_until = until
            self._out.append(Guard(until))
        if self.slots.frozen_since is not None:
            self.slots.thaw(now)
            self._out += Thaw(until), AgentLog("the lease is renewed; jobs go on")

    def _launch_what_fits(self, now: float) -> None:
        """This is the one place where a launch is decided."""
        slots, departure, refused = self.slots, self.departure, []
        while slots.backlog and departure.starts_left and slots.has_a_free_slot:
            start = (launch := next(iter(slots.backlog.values()))).start
            is_barred = self.fitness.bars_some and not self.fitness.admits(start)
            if is_barred or (departure.needs_attention and not departure.has_time_for(start.options, now)):
                refused += slots.withdraw([launch.attempt])
            elif not slots.book(launch, now):
                break
            else:
                self._out.append(launch)
                if departure.needs_attention:
                    departure.on_launch(start.options)
        if refused:
            self._tell(Returned(refused))

    def _publish_condition(self) -> None:
        if (condition := self.fitness.condition) is not self._condition:
            self._condition = condition
            self._tell(condition)
            if self.fitness.bars_some:
                self._give_back(list(self.slots.backlog))

    def _report(self, now: float) -> float:
        """Sends what may be sent, and returns when to look again."""
        outbox, welcomed = self.outbox, self._contact.welcomed
        if outbox.gathered and (
            outbox.gathered >= len(self.slots.backlog) or now >= outbox.gathering_since + HOLD_REPORTS
        ):
            outbox.seal()
        if welcomed and outbox.has_unsent:
            for report in outbox.take_sendable(now):
                self._tell(report)
        # With a distributor to take it, output flows at its pace. Without one, it piles up in the spool.
        if self._writers and not (outbox.is_backed_up if welcomed else outbox.spool.full):
            self._out += map(ResumeWriter, self._writers)
            self._writers.clear()
        return outbox.gathering_since + HOLD_REPORTS

    def _freeze(self, since: float) -> None:
        if self.slots.frozen_since is None:
            if not self.slots.running:
                return
            self._out += Freeze(), AgentLog("jobs are frozen until the distributor renews the lease")
        self.slots.freeze(since)

    def _heartbeat(self, now: float) -> Heartbeat:
        oldest = next(iter(self.slots.running.values()), None)
        load = replace(self._load, gpus=self.fitness.loads)
        return Heartbeat(now, now - oldest.since if oldest else 0.0, load, bool(self.outbox.ended))

    def _give_back(self, attempts: list[Attempt]) -> None:
        if unstarted := self.slots.withdraw(attempts):
            self._tell(Returned(unstarted))

    def _tell(self, message: FromWorker) -> None:
        self._do([Tell(message)])

    def _do(self, instructions: Iterable[Instruction]) -> None:
        """Without a connection, messages are dropped. The next greeting says all that still matters."""
        for instruction in instructions:
            if self._contact.connected or not isinstance(instruction, Tell):
                self._out.append(instruction)
