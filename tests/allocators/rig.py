"""An allocator's ledger beside a scheduler, with no loop and no batch system: the test plays that."""

from itertools import count

from actorsched.actors import codec
from actorsched.nodes.distributor.allocators.backends.interface import AllocationStatus
from actorsched.nodes.distributor.allocators.core.allocation_ledger import AllocationLedger
from actorsched.nodes.protocol.messages.allocations import AllocatorInfo, Offer, Phase, Plan, Progress
from actorsched.nodes.scheduling.scaling.messages import Assess

_numbers, _job_ids = count(1), count(100)


class Rig:
    def __init__(self, bench, most=10, time=3600.0, nodes=1, hosts=(), idle_timeout=None, **offer):
        system, time = ("ssh", None) if hosts else ("slurm", time)
        offer = Offer(**{"slots": 1, "gpus": 0} | offer)
        plan = Plan(system, most, offer, hosts=hosts, time=time, nodes=nodes, idle_timeout=idle_timeout)
        number = next(_numbers)
        self.bench, self.ledger = (
            bench,
            AllocationLedger(AllocatorInfo(number, f"k{number}", plan, None, Progress()), "job"),
        )
        self.refusal = None  # What the batch system answers a submit with, in place of an id.
        self.cancelled = []

    @property
    def live(self):
        return self.ledger.info.live

    @property
    def progress(self):
        return self.ledger.progress

    def advise(self):
        snapshot = self.ledger.snapshot(self.bench.now)
        self.ledger.on_advice(advice := self.bench.ask(Assess(snapshot), "allocator"), self.bench.now)
        self.cancelled += [it for it in self.ledger.to_cancel(snapshot.retiring) if it not in self.cancelled]
        return advice

    def settle(self):
        """Submits one at a time, as the actor does. Returns the new allocations."""
        new = []
        self.advise()
        while wanted := self.advise().new:
            new.append(it := self.ledger.intend(*wanted[0], self.bench.now))
            answer = self.refusal or AllocationStatus(Phase.PENDING, str(next(_job_ids)))
            self.ledger.on_submitted(it, answer, self.bench.now)
        self.advise()
        return new

    def wait(self, seconds, step=1):
        new = self.settle()
        for _ in range(seconds // step):
            for name in list(self.bench.connections):
                self.bench.beat(name, oldest_job_age=20 * step)  # For a lease that outlasts the step.
            self.bench.wait(step, step=step)
            new += self.settle()
        return new

    def start(self, allocation, name=None, slots=None, **more):
        """Its worker joins."""
        offer, name = self.ledger.info.plan.offer, name or f"w{allocation.id}"
        more = {
            "time_left": allocation.time,
            "starts_left": offer.retire_after,
            "labels": offer.labels,
        } | more
        self.bench.join(
            name, slots or offer.slots, launch=allocation.launch, allocation=allocation.id, **more
        )
        return name

    def poll(self, answer=None):
        """All are as they were, unless there is an `answer`."""
        if asked := self.ledger.unseen():
            if answer is None:
                answer = {it.launch: AllocationStatus(it.state, it.id) for it in asked if it.id}
            self.ledger.on_polled(asked, answer, self.bench.now, self.bench.now)

    def end(self, allocation, reason="COMPLETED", is_dead=True):
        self.advise()
        rest = {it.launch: AllocationStatus(it.state, it.id) for it in self.ledger.unseen() if it.id}
        self.poll(
            rest | {allocation.launch: AllocationStatus(Phase.ENDED, allocation.id, reason, is_dead=is_dead)}
        )

    def restart(self):
        self.ledger = AllocationLedger(codec.decode(codec.encode(self.ledger.info), AllocatorInfo), "job")
