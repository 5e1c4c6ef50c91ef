"""The agent: `handle(event, now)` returns instructions, and wants a `Flush` by `wake_at`."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from actorsched.nodes.protocol import capabilities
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
    Gone,
    Handover,
    Heartbeat,
    Hello,
    Identity,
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
from actorsched.nodes.protocol.messages.work import Lease as Granted
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core.contact import Contact
from actorsched.nodes.worker.core.events import (
    Checked,
    Connected,
    Delayed,
    Disconnected,
    Event,
    Exited,
    FaultReported,
    Flush,
    Freeze,
    FrozenByWarden,
    Guard,
    Instruction,
    Launch,
    Leave,
    Log,
    NotLaunched,
    OverMemory,
    Probed,
    PulseRead,
    Quit,
    RanShort,
    Repaired,
    Resume,
    Stored,
    Supplied,
    Thaw,
    Wrote,
)
from actorsched.nodes.worker.core.fitness import Fitness
from actorsched.nodes.worker.core.hardware import GpuReading
from actorsched.nodes.worker.core.lease import Lease
from actorsched.nodes.worker.core.life import Life
from actorsched.nodes.worker.core.outbox import Outbox, Spool
from actorsched.nodes.worker.core.slots import Slots
from actorsched.nodes.worker.core.terms import Terms

REPORT_PERIODS = 2.0  # A heartbeat should wait no more of its periods behind reports.
HOLD_REPORTS = 0.04  # At most, and only while there is plenty of work in hand.


class Agent:
    def __init__(self, identity: Identity, spool: Spool, terms: Terms | None = None) -> None:
        terms = terms or Terms()
        self.identity = identity
        self.wake_at = math.inf
        self.lease = Lease()
        self.outbox = Outbox(spool)
        self._out: list[Instruction] = []
        self._contact = Contact(self.lease, self._beat, self._out)
        self._tell = self._contact.tell
        self.slots = Slots(identity.slots, identity.memory, terms, self.outbox, self._out)
        self.life = Life(identity, terms, self.slots, self.outbox, self._out, self._tell)
        self.fitness = Fitness(terms, self._out)
        self._condition = self.fitness.condition  # As the distributor knows it.
        self._environments: dict[bytes, bytes] = {}
        self._writers: list[object] = []
        self._load = Load()
        self._guarded_until = self._lease_due = -math.inf

    def handle(self, event: Event, now: float) -> list[Instruction]:
        if self.slots.thawing:
            self.slots.finish_thaw(now)
        if now >= self.lease.freeze_at:  # Before the event, since we may have been asleep.
            self._freeze(self.lease.freeze_at)
        match event:
            case Flush():
                self._flush(now, event.wall_time)
            case Ended():
                if (fault := self.slots.on_ended(event, now).fault) is not None:
                    self.fitness.suspect((event.job, event.attempt), fault)
            case Start():
                if (environment := self._environments.get(event.environment)) is not None:
                    self.slots.accept(Launch(event, environment, now), now)
                else:  # On the next connection both sides start afresh, and the job is sent again.
                    self._contact.hang_up("the distributor sent a job without its environment")
            case Ack():
                self._contact.on_message()  # That can only put off what is due.
                stored = self.outbox.acknowledge(event.report, now, REPORT_PERIODS * self.lease.period)
                self._out += map(Stored, stored)
                self.life.see_progress()
                self.fitness.forget_the_heard(self.slots.running, self.outbox.ended)
            case _:
                self._lease_due = -math.inf  # Only the events above are sure not to advance it.
                self._on_rarer_event(event, now)
        instructions = self._out.copy()
        self._out.clear()
        return instructions

    def handover(self) -> Iterator[Handover | Gone]:
        """After `Quit`: all that the distributor has yet to hear."""
        for items in self.outbox.take_all():
            yield Handover(self.identity.id, items)
        yield Gone(self.identity.id, (self.life.leaving or Leaving()).reason, has_reported_all=True)

    def _on_rarer_event(self, event: Event, now: float) -> None:
        match event:
            case Wrote(chunks, writer):
                for chunk in chunks:
                    self.outbox.add(chunk, now)
                self._writers.append(writer)
            case NotLaunched(attempt):
                self._on_not_launched(attempt, now)
            case RanShort(reason):
                self.fitness.on_shortage(reason, now, is_alone=len(self.slots.running) <= 1)
            case Delayed(attempt):
                self.slots.delay(attempt)
            case Waiting():
                self.outbox.add(event, now)
            case Awaiting():
                self.slots.on_awaiting(event, now)
            case Supplied(attempt, wall_time):
                self.slots.begin(attempt, now, wall_time)
            case Exited(ended):
                self.slots.on_exited(ended, now)
            case FaultReported(attempt, fault):
                job = self.slots.running[attempt]
                job.fault = job.fault or fault
                job.has_given_up |= job.exited_at is None
                self.fitness.suspect(attempt, job.fault)
                self.slots.evict(attempt, fault.reason)
            case GpuReading():
                for damage in self.fitness.on_reading(event, now):
                    self.slots.evict_from(damage.gpu, damage.reason)
            case Checked() | Probed() | Repaired():
                if not self.life.leaving:  # A shutdown may have killed it along with the jobs.
                    self.fitness.on_node_hook(event, now)
            case OverMemory():
                self.slots.on_over_memory(event)
            case Connected():
                self._on_connected(event, now)
            case Disconnected():
                self._contact.on_disconnected()
            case PulseRead():
                self._contact.on_pulse(event, now)
            case FrozenByWarden(at):
                self._freeze(at)
                if self.slots.frozen_since is None:  # Idle Python processes are frozen too, and need a thaw.
                    self.slots.frozen_since = at
                self._guarded_until = -math.inf
            case Load():
                self._load = event
            case Gone():
                self._tell(event)
            case Leave():
                self.life.leave(event, now)
            case _:
                self._from_distributor(event, now)

    def _from_distributor(self, message: Event, now: float) -> None:
        self._contact.on_message()
        match message:
            case Granted(sent_at, seconds):
                self.lease.grant(sent_at, seconds)
            case Environment(digest, variables, forget_others):
                if forget_others:
                    self._environments.clear()
                self._environments[digest] = variables
            case Recall(attempts):
                self._give_back(attempts)
            case Cancel(job, attempt):
                self._give_back([(job, attempt)])
                self.slots.stop((job, attempt), Outcome.CANCELLED, "cancelled by the user")
            case Evict(job, attempt, reason):
                self._give_back([(job, attempt)])
                self.slots.evict((job, attempt), reason)
            case Retire(reason):
                self.life.retire(reason)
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

    def _on_not_launched(self, attempt: Attempt, now: float) -> None:
        self._guarded_until = -math.inf
        if (fault := self.slots.running[attempt].fault) is not None:  # Its prolog has reported that.
            self.slots.on_ended(Ended(*attempt, Outcome.EVICTED, fault.reason), now)
        else:
            self.slots.remove(attempt)
            self.slots.starts_left += not self.life.leaving
            self._tell(Returned([attempt]))

    def _on_connected(self, event: Connected, now: float) -> None:
        self._contact.on_connected(event, now)
        self._environments.clear()
        self.slots.backlog.clear()  # The distributor takes back whatever we do not say that we hold.
        holds = [*self.slots.running, *self.slots.unjudged, *self.outbox.ended]
        left = max(0.0, self.lease.ends - now)
        self._condition, starts = self.fitness.condition, self.slots.starts_left
        outlook = self._condition, self.life.time_left(now), None if starts == math.inf else int(starts)
        greeting = self.identity, self._contact.connections, holds, left, self._beat(now)
        self._tell(Hello(*greeting, *outlook, capabilities=capabilities.OURS))
        if self.life.leaving:
            self._tell(self.life.leaving)

    def _on_welcome(self, welcome: Welcome, now: float) -> None:
        if not self._contact.on_welcome(welcome, now):
            return
        for attempt in welcome.replaced:
            if attempt in self.slots.running:
                self.slots.replaced.add(attempt)
                self.slots.stop(attempt, Outcome.LOST, "it was given to another worker", is_final=True)
        self.outbox.start_again()
        self.slots.report_again(now)

    def _flush(self, now: float, wall_time: float) -> None:
        slots, outbox, lease, life, fitness = self.slots, self.outbox, self.lease, self.life, self.fitness
        if now >= fitness.wake_at:
            fitness.attend(now)
            self._publish_condition()
        may_run = now < lease.freeze_at and not slots.replaced
        if may_run and lease.freeze_at != self._guarded_until:
            self._guarded_until = lease.freeze_at
            self._out.append(Guard(lease.freeze_at))
        if may_run and slots.frozen_since is not None:
            slots.thaw(now)
            self._out += Thaw(lease.freeze_at), Log("the lease is renewed; jobs go on")
        if may_run and not outbox.spool.full:
            admits = self._admits if life.needs_attention or fitness.bars_some else None
            if refused := slots.launch_what_fits(now, wall_time, admits):
                self._tell(Returned(refused))
        life_due = life.attend(now, fitness.is_occupied) if life.needs_attention else math.inf
        if life.leaving or slots.is_stuck(now):
            self._give_back(list(slots.backlog))
        wake_at = min(slots.attend(now), self._report(now), now if slots.thawing else math.inf)
        if now >= self._lease_due:
            self._lease_due = self._contact.keep_lease(now)
        if life.leaving:
            life_due = min(life_due, life.depart(now, self._contact.connected))
        self.wake_at = min(wake_at, self._lease_due, life_due, fitness.wake_at)

    def _admits(self, start: Start, now: float) -> bool:
        return self.fitness.admits(start) and self.life.admit(start.options, now)

    def _publish_condition(self) -> None:
        if (condition := self.fitness.condition) is not self._condition:
            self._condition = condition
            self._tell(condition)
            if self.fitness.bars_some:
                self._give_back(list(self.slots.backlog))

    def _report(self, now: float) -> float:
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
            self._out += map(Resume, self._writers)
            self._writers.clear()
        return outbox.gathering_since + HOLD_REPORTS

    def _freeze(self, since: float) -> None:
        if self.slots.frozen_since is not None:  # We may learn late that the warden was first.
            self.slots.frozen_since = min(self.slots.frozen_since, since)
        elif self.slots.running:
            self.slots.frozen_since = since
            self._out += Freeze(), Log("jobs are frozen until the distributor renews the lease")

    def _beat(self, now: float) -> Heartbeat:
        oldest = next(iter(self.slots.running.values()), None)
        load = replace(self._load, gpus=self.fitness.loads)
        return Heartbeat(now, now - oldest.since if oldest else 0.0, load, bool(self.outbox.ended))

    def _give_back(self, attempts: list[Attempt]) -> None:
        if unstarted := [attempt for attempt in attempts if self.slots.backlog.pop(attempt, None)]:
            self._tell(Returned(unstarted))
