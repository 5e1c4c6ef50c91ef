"""The worker actor: it feeds events to the agent, carries out its instructions, and traps its jobs' exits."""

import logging
import math
import os
import secrets
import time
from collections.abc import Callable
from typing import Any

from actorsched.actors import Actor, Call, Down, Exit, Monitor, Pid, Reason, Shutdown, Timer
from actorsched.actors.peer import Received
from actorsched.nodes.protocol.calls import PYTHON
from actorsched.nodes.protocol.errors import AccessRefused
from actorsched.nodes.protocol.processes import clock, this_process
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.protocol.work import Attempt, Check, Ended, Identity, Load
from actorsched.nodes.worker.config import Config
from actorsched.nodes.worker.core import events
from actorsched.nodes.worker.core.agent import Agent
from actorsched.nodes.worker.functions.pool import TIDY
from actorsched.nodes.worker.job import Job, Remains
from actorsched.nodes.worker.launcher import Launcher
from actorsched.nodes.worker.spool import DiskSpool
from actorsched.nodes.worker.sweeper import Trees
from actorsched.nodes.worker.uplink import NewPeer
from actorsched.nodes.worker.warden_link import WardenLink

log = logging.getLogger("actorsched.worker")

_WAKE = object()


class Worker(Actor):
    trap_exits = True

    def __init__(
        self, config: Config, trees: Trees, warden: WardenLink, quit: Callable[[Exception | None], None]
    ) -> None:
        # A new id even if only this actor is new: it does not know its predecessor's jobs.
        allocation = os.environ.get("SLURM_JOB_ID")
        identity = Identity(
            secrets.token_hex(8), config.name, config.slots, this_process(), allocation, PYTHON, config.memory
        )
        self._spool = DiskSpool()
        self._agent = Agent(identity, self._spool)
        self._launcher = Launcher(self, identity, warden.gate, trees, config.locator)
        self._trees, self._warden, self._quit = trees, warden, quit
        self._jobs: dict[Attempt, Pid] = {}
        self._attempts: dict[Pid, Attempt] = {}
        self._peer: Pid | None = None
        self._pulse_reader: Monitor | None = None
        self._alarm: Timer | None = None
        self._alarm_at = math.inf
        self._jobs_have_ended = False
        self._refusal: AccessRefused | None = None

    async def init(self) -> None:
        self._trees.reset(self._agent.identity.id)
        self._warden.attach(self._agent.identity.id, self.pid.deliver)

    async def handle(self, message: Any) -> None:
        match message:
            case Exit() if message.sender in self._attempts:
                self._job_exited(message.sender, message.reason)
            case Received(peer, messages):
                for each in messages:
                    if peer is self._peer:
                        self._feed(each)
                self._launcher.plan_ahead(self._agent.slots.backlog.values())
            case Call(chunks):
                self._feed(events.Wrote(chunks, message))
            case NewPeer(peer, connected):
                self._hang_up()
                self._feed(events.Disconnected())
                self._peer = peer
                self.link(peer)
                self._feed(connected)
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
                    self._jobs_have_ended = False
                    self._launcher.tidy(self._jobs)
            case list():
                for excess in message:
                    self._feed(excess)
            case _ if message is TIDY:
                self._launcher.pool.tidy()
            case _ if message is _WAKE:
                self._alarm_at = math.inf
            case _ if message is not None:  # None: a quiet neighbour was not found dead.
                self._feed(message)

    async def flush(self) -> None:
        if clock() >= self._agent.wake_at and self._warden.receive():
            return  # We may have slept through a freeze, which must be known before a time limit is judged.
        self._feed(events.Flush(time.time()))
        if (wake_at := self._agent.wake_at) < self._alarm_at:
            if self._alarm is not None:
                self._alarm.cancel()
            self._alarm_at, self._alarm = wake_at, self.send_after(wake_at - clock(), _WAKE)

    def release(self) -> None:
        self._spool.close()

    def _job_exited(self, job: Pid, reason: object) -> None:
        attempt, self._jobs_have_ended = self._attempts.pop(job), True
        if isinstance(reason, Shutdown) and isinstance(reason.detail, Ended | events.NotLaunched):
            del self._jobs[attempt]
            self._feed(reason.detail)
        else:  # It may have left processes, and its slot is not free until they are gone.
            lost = Ended(*attempt, Outcome.LOST, f"its actor on the worker crashed: {reason!r}")
            self._supervise(attempt, Remains(self._trees, lost))

    def _supervise(self, attempt: Attempt, actor: Actor) -> None:
        self._jobs[attempt] = job = self.spawn_link(actor)
        self._attempts[job] = attempt

    def _hang_up(self) -> None:
        if (peer := self._peer) is not None:
            self._peer = None
            self.exit(peer, Reason.NOCONNECTION)

    def _feed(self, event: events.Event) -> None:
        for instruction in self._agent.handle(event, clock()):
            match instruction:
                case events.Launch():
                    start = instruction.start
                    job = Job(instruction, self._launcher, self._trees, self.pid)
                    self._supervise((start.job, start.attempt), job)
                case events.Tell(message):
                    if self._peer is not None:  # After the goodbye, a last heartbeat may fall due.
                        self.send(self._peer, message)
                case events.Resume(Call() as writer):
                    writer.reply(instruction)
                case events.Stop(attempt):
                    self.send(self._jobs[attempt], instruction)
                case events.Guard(until):
                    self._warden.guard(until)
                case events.Freeze():
                    self._warden.freeze()
                case events.Thaw(until):
                    self._warden.thaw(until)
                case events.ReadPulse():
                    self._pulse_reader = self.monitor("folder")
                    self.ask("folder", instruction)
                case Check():
                    self.ask("sweeper", instruction)
                case events.HangUp():
                    self._hang_up()
                case events.Quit(said_goodbye):
                    if said_goodbye:
                        self._hang_up()  # Or the end of the connection would be logged as a loss.
                    self._warden.detach(said_goodbye)
                    self._quit(self._refusal)
                case events.Log(text):
                    log.info("%s", text)
