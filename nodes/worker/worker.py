"""The worker actor: it feeds events to the agent, carries out its instructions, and traps its jobs' exits."""

import logging
import math
import os
import secrets
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import assert_never, get_args

from msgspec import Struct

from actorsched.actors import Actor, Call, Down, Exit, Monitor, Pid, Reason, Shutdown, Timer
from actorsched.actors.peer import Received
from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.calls import PYTHON
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.errors import AccessRefused
from actorsched.nodes.protocol.messages import live_views
from actorsched.nodes.protocol.messages.health import LONGEST_REASON, Cause, Fault
from actorsched.nodes.protocol.messages.job_line import Complaint, StoreCheckpoint
from actorsched.nodes.protocol.messages.work import (
    Attempt,
    Awaiting,
    Check,
    Ended,
    Gone,
    Identity,
    Load,
    ToWorker,
)
from actorsched.nodes.protocol.processes import this_process
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker import handover
from actorsched.nodes.worker.config import WorkerConfig
from actorsched.nodes.worker.core import events
from actorsched.nodes.worker.core.agent import Agent
from actorsched.nodes.worker.core.running import REPORT_START_AFTER
from actorsched.nodes.worker.functions.pool import Pool, Tidy
from actorsched.nodes.worker.functions.template import TemplateReady
from actorsched.nodes.worker.functions.templates import Templates
from actorsched.nodes.worker.hooks import hook, node_hooks
from actorsched.nodes.worker.jobs.checkpoint_sender import CheckpointSender, KeepFolder
from actorsched.nodes.worker.jobs.checkpoints import Owner, Places, Tracker
from actorsched.nodes.worker.jobs.fetching import TidyCheckpoints
from actorsched.nodes.worker.jobs.inputs import Inputs
from actorsched.nodes.worker.jobs.job import JobActor, ReportStart
from actorsched.nodes.worker.jobs.services import Services
from actorsched.nodes.worker.jobs.starting import Command, prepare_command
from actorsched.nodes.worker.jobs.variables import OwnVariables
from actorsched.nodes.worker.launching.launcher import Launchers
from actorsched.nodes.worker.processes.process_trees import ProcessTrees
from actorsched.nodes.worker.processes.sweeper import Excesses
from actorsched.nodes.worker.spool import DiskSpool
from actorsched.nodes.worker.uplink import NewPeer
from actorsched.nodes.worker.warden.warden_link import WardenLink

log = logging.getLogger("actorsched.worker")

_FOR_THE_AGENT = frozenset(get_args(ToWorker))
PREPARED = 100  # About so many commands start between two deliveries.
HOLD_GREETING = 10.0  # A greeting waits at most so long for wills, as a home folder may hang.


class _Wake(Struct, frozen=True):
    """The agent wants its `Flush`."""


class _AskForStarts(Struct, frozen=True):
    pass


class _Greet(Struct, frozen=True):
    new: NewPeer


class _FoundGone(Struct, frozen=True):
    """The sweeper has answered a `Check`. `gone` is None if that worker may still live."""

    gone: Gone | None


class _HandedIn(Struct, frozen=True):
    gone: Gone
    is_complete: bool


_Question = Complaint | StoreCheckpoint | TidyCheckpoints
_FromActors = Received | NewPeer | AccessRefused | Exit | Down | Excesses | TemplateReady | Call[_Question]
_FromItself = _Wake | _AskForStarts | _Greet | _FoundGone | _HandedIn | Tidy
_ForTheAgent = events.FromJobs | events.FromSensors | events.FrozenByWarden | events.Leave
_Message = _FromActors | _FromItself | _ForTheAgent


class Worker(Actor[_Message]):
    trap_exits = True

    def __init__(
        self,
        config: WorkerConfig,
        trees: ProcessTrees,
        launchers: Launchers,
        warden: WardenLink,
        quit: Callable[[Exception | None], None],
    ) -> None:
        # A new id even if only this actor is new: it does not know its predecessor's jobs.
        identity = Identity(
            secrets.token_hex(8), config.name, config.slots, this_process(), os.environ.get("SLURM_JOB_ID"),
            PYTHON, config.memory, config.labels, config.time_limit, config.hooks.on_fault is not None,
            config.launch,
        )  # fmt: skip
        self._spool = DiskSpool()
        self._agent = Agent(identity, self._spool, config.for_agent(warden.starts_left))
        self._config, self._trees, self._launchers = config, trees, launchers
        self._warden, self._quit = warden, quit
        self._starts_left = self._agent.departure.starts_left
        self._node_hooks: dict[Pid, events.RunNodeHook] = {}
        self._jobs: dict[Attempt, Pid] = {}
        self._attempts: dict[Pid, Attempt] = {}
        self._unasked: dict[Pid, float] = {}  # Each of these jobs is asked for its start at that time.
        self._will_ask = False
        self._commands: dict[events.Launch, Command] = {}  # An attempt may come back with other GPUs.
        self._peer: Pid | None = None
        self._pulse_reader: Monitor | None = None
        self._alarm: Timer | None = None
        self._alarm_at = math.inf
        self._jobs_have_ended = False
        self._ungreeted: NewPeer | None = None
        self._refusal: AccessRefused | None = None

    async def init(self) -> None:
        self._trees.reset(self._agent.identity.id)
        self._warden.attach(self._agent.identity.id, self.pid.send)
        self._services = self._start_services()
        self.send(self.pid, _Wake())  # Its checks and its clocks do not wait for a distributor.

    def _start_services(self) -> Services:
        config, identity, trees, warden = self._config, self._agent.identity, self._trees, self._warden
        places = Places(warden.gate.folder)
        tracker = Tracker(
            Places(warden.gate.folder, places.name), warden.inotify
        )  # It is the sender's alone.
        inputs = Inputs(os.path.join(warden.gate.folder, "inputs"))
        templates = Templates(self, config.memory, self._launchers, trees, inputs.folder, config.locator)
        return Services(
            worker_name=config.name,
            worker=self.pid,
            hooks=config.hooks,
            variables=OwnVariables(identity, places),
            launchers=self._launchers,
            trees=trees,
            warden=warden,
            inputs=inputs,
            pool=Pool(self, config.slots, trees, templates),
            checkpoints=places,
            checkpoint_sender=self.spawn_link(CheckpointSender(tracker, self._agent.slots.running, self.pid)),
        )

    async def handle(self, message: _Message) -> None:
        match message:
            case Exit() if message.sender in self._attempts:
                self._job_exited(message.sender, message.reason)
            case Received(peer, messages):
                for each in messages:
                    if type(each) is Call:  # The distributor's one question is `ReadTree`.
                        each.reply(live_views.tree_of(self.system))
                    elif peer is self._peer:
                        self._feed(each if type(each) in _FOR_THE_AGENT else events.SignOfLife())
                self._prepare_commands()
            case Call(question, reply):
                self._hear(question, reply)
            case Awaiting(job, number, intervals):
                awaiting = self._services.inputs.awaiting
                (awaiting.add if intervals else awaiting.discard)((job, number))
                self._feed(message)
            case NewPeer(peer):
                self._hang_up()
                self._feed(events.Disconnected())
                self._peer = peer
                self.link(peer)
                self._prepare_to_greet(message)
            case _Greet(new):
                if new is self._ungreeted and new.peer is self._peer:
                    self._ungreeted = None
                    self._feed(new.connected)
            case Exit(sender, reason) if sender is self._services.checkpoint_sender:
                self.stop(reason)
            case Exit(sender, reason) if sender in self._node_hooks:
                self._feed(node_hooks.event_for(self._node_hooks.pop(sender), hook.result_of(reason)))
            case Exit(sender):
                if sender is self._peer:
                    self._peer = None
                    log.info("lost the connection to the distributor")
                    self._feed(events.Disconnected())
            case Down():
                self._feed(events.PulseRead(None, 0.0))
            case events.PulseRead():
                assert self._pulse_reader is not None
                self.demonitor(self._pulse_reader)
                self._feed(message)
            case AccessRefused():
                self._refusal = message
                self._feed(events.Leave("was refused by the distributor"))
            case Load():
                self._feed(message)
                if self._jobs_have_ended:
                    self._tidy()
            case Excesses(excesses):
                for excess in excesses:
                    self._feed(excess)
            case _FoundGone(gone):
                if gone is not None:  # `Gone` voids whatever of that worker is handed in later, so it waits.
                    request = handover.HandIn(self._agent.identity.id, gone.worker)
                    self.ask("will sender", request, partial(_HandedIn, gone))
            case _HandedIn(gone, is_complete):
                if is_complete:
                    self._feed(gone)
            case TemplateReady():
                self._services.pool.templates.on_ready(message)
            case Tidy():
                self._services.pool.tidy()
            case _AskForStarts():
                self._ask_for_starts()
            case _Wake():
                self._alarm_at = math.inf
            case _:
                self._feed(message)

    async def flush(self) -> None:
        if clock() >= self._agent.wake_at and self._warden.receive():
            return  # We may have slept through a freeze, which must be known before a time limit is judged.
        self._feed(events.AgentFlush())
        if (starts_left := self._agent.departure.starts_left) != self._starts_left:
            self._starts_left = starts_left
            self._warden.count_starts(int(starts_left))
        if (wake_at := self._agent.wake_at) < self._alarm_at:
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm_at, self._alarm = wake_at, self.send_after(wake_at - clock(), _Wake())

    async def terminate(self, reason: object) -> None:
        if reason is Reason.SHUTDOWN and not self._jobs:  # Jobs must not outlast us by a moment.
            await self._services.pool.finish()

    def release(self) -> None:
        self._spool.close()

    def _job_exited(self, job: Pid, reason: object) -> None:
        del self._jobs[attempt := self._attempts.pop(job)]
        self._unasked.pop(job, None)
        self._jobs_have_ended = True
        if isinstance(reason, Shutdown) and isinstance(reason.detail, (Ended, events.NotLaunched)):
            self._feed(reason.detail)
        else:
            self._feed(Ended(*attempt, Outcome.LOST, reasons.actor_crashed(repr(reason))))

    def _tidy(self) -> None:
        """Should we die before an ending is stored, the attempt's checkpoint is needed still."""
        unheard = [*self._agent.outbox.ended, *self._agent.slots.unjudged]
        self._jobs_have_ended = bool(unheard)
        self._services.checkpoints.tidy([*self._jobs, *unheard])

    def _prepare_to_greet(self, new: NewPeer) -> None:
        """What earlier workers here have left goes first, or we could be sent their jobs to run again."""
        identity = self._agent.identity
        self.send(
            self._services.checkpoint_sender, Owner(identity.id, identity.process, new.connected.cluster)
        )
        self._ungreeted, greet = new, _Greet(new)
        self.ask("will sender", handover.HandIn(identity.id), lambda _: greet)
        if self._jobs:  # Their lease cannot wait.
            self.send(self.pid, greet)
        else:
            self.send_after(HOLD_GREETING, greet)

    def _hear(self, question: _Question, reply: Callable[[str | None], None]) -> None:
        """Answers a job's question. The reply says why it is refused, if it is."""
        if isinstance(question, TidyCheckpoints):
            self._tidy()
            reply(None)
            return
        attempt, name = (question.job, question.attempt), ids.show(question.job)
        if (job := self._agent.slots.running.get(attempt)) is None:
            reply(f"job {name} is not running on worker {self._config.name} any more")
        elif isinstance(question, StoreCheckpoint):
            self.send(self._services.checkpoint_sender, Call(question, reply))
        elif question.about_gpus and not job.start.gpus:
            reply(f"job {name} has no GPU; report a fault of the whole node instead")
        else:
            reason = f"job {name} reported a fault: {question.reason}"[:LONGEST_REASON]
            fault = Fault(Cause.JOB, reason, job.start.gpus if question.about_gpus else ())
            self._feed(events.FaultReported(attempt, fault))
            reply(None)

    def _prepare_commands(self) -> None:
        """Prepares the backlog's commands together. One at each launch would take three times as long."""
        known, self._commands = self._commands, {}
        for launch in islice(self._agent.slots.backlog.values(), PREPARED):
            if launch.start.spec.function is not None:
                break
            try:
                self._commands[launch] = known.get(launch) or prepare_command(launch, self._services)
            except (ValueError, LookupError):  # Its job actor runs into that again, and reports it.
                continue

    def _launch(self, launch: events.Launch) -> None:
        probed_gpus = {}
        if launch.start.gpus and (fitness := self._agent.fitness).has_gpu_driver:
            probed_gpus = {gpu.id: gpu.index for gpu in fitness.condition.gpus if gpu.id in launch.start.gpus}
        actor = JobActor(launch, self._services, self._commands.pop(launch, None), probed_gpus)
        self._jobs[launch.attempt] = job = self.spawn_link(actor)
        self._attempts[job] = launch.attempt
        if (launch.start.options.time or math.inf) < REPORT_START_AFTER:
            self.send(job, ReportStart())
            return
        self._unasked[job] = time.monotonic() + REPORT_START_AFTER
        if not self._will_ask:
            self._ask_for_starts()

    def _ask_for_starts(self) -> None:
        """One timer serves all jobs, since a timer for each would slow the briefest calls by a twentieth."""
        now = time.monotonic()
        for job, due in list(self._unasked.items()):
            if due > now:
                self.send_after(due - now, _AskForStarts())
                break
            del self._unasked[job]
            self.send(job, ReportStart())
        self._will_ask = bool(self._unasked)

    def _run_node_hook(self, order: events.RunNodeHook) -> None:
        actor = node_hooks.actor_for(order, self._services, self._agent.fitness.has_gpu_driver)
        self._node_hooks[self.spawn_link(actor)] = order

    def _hang_up(self) -> None:
        if (peer := self._peer) is not None:
            self._peer = None
            self.exit(peer, Reason.NOCONNECTION)

    def _feed(self, event: events.Event) -> None:
        for instruction in self._agent.handle(event, clock()):
            match instruction:
                case events.Launch():
                    self._launch(instruction)
                case events.Tell(message):
                    if self._peer is not None:  # After the goodbye, a last heartbeat may fall due.
                        self.send(self._peer, message)
                case events.ResumeWriter(writer):
                    if isinstance(writer, Pid):
                        self.send(writer, instruction)
                case events.CheckpointStored():
                    self.send(self._services.checkpoint_sender, instruction)
                case events.Stop(attempt):
                    self.send(self._jobs[attempt], instruction)
                case events.Guard(until):
                    self._warden.guard(until)
                    self.send(self._services.checkpoint_sender, KeepFolder())
                case events.Freeze():
                    self._warden.freeze()
                case events.Thaw(until):
                    self._warden.thaw(until)
                case events.ReadPulse():
                    self._pulse_reader = self.monitor("folder")
                    self.ask("folder", instruction)
                case events.RunCheck() | events.RunProbe() | events.RunRepair():
                    self._run_node_hook(instruction)
                case Check():
                    self.ask("sweeper", instruction, _FoundGone)
                case events.HangUp():
                    self._hang_up()
                case events.Quit(said_goodbye):
                    self.cast("uplink", instruction)
                    if said_goodbye:
                        self._hang_up()  # Or the end of the connection would be logged as a loss.
                    elif self._agent.outbox.ended:
                        handover.leave_will(
                            self._config.locator, self._agent.identity.id, self._agent.handover()
                        )
                    self._warden.detach(said_goodbye)
                    self._quit(self._refusal)
                case events.AgentLog(text):
                    log.info("%s", text)
                case _:
                    assert_never(instruction)
