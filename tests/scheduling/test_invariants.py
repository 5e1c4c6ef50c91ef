"""`Scheduler.check` notices each way in which the scheduler's parts can come to disagree."""

import pytest
from msgspec.structs import replace

from actorsched.nodes.protocol.resources import GPUS, MEMORY
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.jobs.jobs import Aside
from actorsched.nodes.scheduling.records import Intent
from actorsched.nodes.scheduling.workers.fleet import Loan
from actorsched.nodes.scheduling.workers.worker_state import Booking
from tests.scheduling.bench import job_id


class Cluster:
    """One full worker, which runs a job with a GPU and a member of a limited array. Job 3 is queued."""

    def __init__(self, bench):
        bench.join("w", slots=2, gpus=1)
        bench.submit(gpus=1)
        bench.submit(array=3, max_running=1)
        bench.submit()
        self.table, self.fleet = bench.scheduler.table, bench.scheduler.fleet
        self.worker, self.queue = self.fleet.workers["w"], self.table.queue
        self.sent, self.queued = self.table.find(job_id("1")), self.table.find(job_id("3"))
        self.members = self.table.submissions[2].jobs
        self.booking = self.worker.bookings[self.sent.first]
        self.stale_booking = Booking(self.sent, self.booking.grant)
        self.job_class = self.queue.classes[self.queued.requirements]


def raise_priority_in_place(cluster):
    cluster.queued.urgency = -1, ()


def widen_in_place(cluster):
    cluster.queued.options = replace(cluster.queued.options, slots=2)


@pytest.mark.parametrize(
    ("complaint", "spoil"),
    [
        ("out of order", lambda c: c.members.reverse()),
        ("index of bundles", lambda c: c.table.bundles.append(3)),
        ("environments are miscounted", lambda c: c.table.environment_users.clear()),
        ("environment is missing", lambda c: c.table.environments.clear()),
        ("has finished", lambda c: setattr(c.sent, "state", State.FAILED)),
        ("in 0 places", lambda c: c.queue.remove(c.queued)),
        ("in 2 places", lambda c: setattr(c.queued, "aside", Aside.CANARY)),
        ("and has a worker", lambda c: setattr(c.queued, "worker", "w")),
        ("half held back", lambda c: setattr(c.queued, "intent", Intent.FAIL)),
        ("nobody will put job 3 back", lambda c: c.table.set_aside(c.queued, Aside.CANARY)),
        ("nobody will put job 3 back", lambda c: c.table.set_aside(c.queued, Aside.PROVIDED_FOR)),
        ("stale rank", raise_priority_in_place),
        ("wrong class", widen_in_place),
        ("out of sight", lambda c: c.queue.fronts.clear()),
        ("closed though a worker could run it", lambda c: c.queue.close(c.job_class)),
        ("queue and the table disagree", lambda c: c.job_class.heap.clear()),
        ("cluster's counts", lambda c: c.table.cluster.free.counts.clear()),
        ("not those that are booked", lambda c: c.fleet.unbook(c.worker, c.booking)),
        ("index of connections", lambda c: setattr(c.worker, "connection", None)),
        ("index of machines", lambda c: c.fleet.by_machine.clear()),
        ("index of nodes", lambda c: c.worker.node.workers.clear()),
        ("still lends", lambda c: c.fleet.loans.update({c.stale_booking: Loan(c.worker, ())})),
        ("lent slots", lambda c: c.fleet.loans.update({c.booking: Loan(c.worker, ())})),
        ("offers is stale", lambda c: setattr(c.worker, "condition", replace(c.worker.condition, gpus=()))),
        ("may use is stale", lambda c: c.worker.resources.usable.items.update({GPUS: ()})),
        ("does not add up", lambda c: c.worker.resources.free.counts.update({MEMORY: -1})),
        ("does not add up", lambda c: c.worker.resources.free.taken.clear()),
        ("owes an answer", lambda c: c.fleet.set_recalled(c.worker, c.stale_booking, True)),
        ("wrongly taken as open", lambda c: setattr(c.worker.ahead, "run_time", 0.01)),
    ],
)
def test_the_check_notices(bench, complaint, spoil):
    cluster = Cluster(bench)
    bench.scheduler.check()
    spoil(cluster)
    with pytest.raises(AssertionError, match=complaint):
        bench.scheduler.check()
