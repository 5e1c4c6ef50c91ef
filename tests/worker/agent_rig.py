"""A worker's agent with no loop around it."""

from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.specs import Options, Outcome, Spec
from actorsched.nodes.worker.core import events
from actorsched.nodes.worker.core.agent import Agent
from actorsched.nodes.worker.core.options import AgentOptions
from simulations.seeded.worker import Spool
from tests.scheduling.bench import GIB, identity


class Rig:
    """An agent with two slots and a lease of 8 s from time 0. Jobs go by number.

    A job's process starts as soon as it is launched, unless `starts_at_once` is turned off.
    """

    def __init__(self, pulse=None, time_limit=None, **options):
        options = AgentOptions(ends_at=time_limit or float("inf"), **options)
        self.agent = Agent(identity("w", 2, memory=8 * GIB, time_limit=time_limit), Spool(room=3), options)
        self.starts_at_once = True
        self.now, self.wall_offset = 0.0, 1e9
        self.did, self.pulse, self.answering = [], pulse, True
        self.connect()

    def feed(self, event=None):
        for each in filter(None, [event, events.AgentFlush()]):
            for instruction in self.agent.handle(each, self.now):
                self.did.append(done := getattr(instruction, "message", instruction))
                if isinstance(done, events.ReadPulse):
                    self.feed(events.PulseRead(self.pulse, self.now))
                elif isinstance(done, work.Heartbeat) and self.answering:
                    self.feed(work.Lease(done.sent_at, 8))
                elif isinstance(done, events.Launch) and self.starts_at_once:
                    self.start(done.start.job)

    def start(self, job, ago=0.0):
        self.feed(events.ProcessStarted((job, 1), self.now - ago, self.now - ago + self.wall_offset))

    def wait(self, seconds):
        """Wakes the agent only when it has asked to be woken."""
        end = self.now + seconds
        while self.agent.wake_at <= end and not (self.did and isinstance(self.did[-1], events.Quit)):
            self.now = max(self.now, self.agent.wake_at)
            self.feed()
        self.now = end

    def connect(self, replaced=(), epoch=2):
        self.feed(events.Connected("cluster", self.pulse))
        self.feed(work.Welcome(epoch, 8, work.Lease(self.now, 8), [(job, 1) for job in replaced]))
        self.feed(work.Environment(b"", b"", False))

    def reconnect(self):
        self.feed(events.Disconnected())
        self.connect()

    def send(self, *jobs, checkpoint=0, on=(), borrows=False, **options):
        spec, options = Spec("job", ("true",), "/"), Options(**{"gpus": len(on)} | options)
        for job in jobs:
            self.feed(work.Start(job, 1, spec, options, b"", (), checkpoint, tuple(on), borrows=borrows))

    def end(self, job, status=0, run_time=None, outcome=None, fault=None):
        outcome = outcome or (Outcome.FAILED if status else Outcome.SUCCEEDED)
        self.feed(work.Ended(job, 1, outcome, status=status, run_time=run_time, fault=fault))

    def acknowledge(self):
        self.feed(work.Ack(self.all(work.Report)[-1].number))

    @property
    def condition(self):
        """As the distributor last heard it."""
        last = self.all(work.Condition | work.Hello)[-1]
        return getattr(last, "condition", last)

    def stopped(self):
        return [(stop.attempt[0], stop.signal) for stop in self.all(events.Stop)]

    def all(self, kind):
        return [it for it in self.did if isinstance(it, kind)]

    def launched(self):
        return [launch.start.job for launch in self.all(events.Launch)]

    def returned(self):
        return [job for message in self.all(work.Returned) for job, _ in message.attempts]

    def reported(self, kind=work.Ended):
        return [item for report in self.all(work.Report) for item in report.items if isinstance(item, kind)]
