"""What must hold whenever the scheduler has returned. Tests and the simulation check it; production does not.

Each index and each total is worked out afresh from the jobs and the bookings, and compared.
"""

from collections import Counter
from itertools import pairwise

from msgspec.structs import replace

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.health import WHOLE, is_shared
from actorsched.nodes.protocol.resources import GPUS, Inventory
from actorsched.nodes.protocol.specs import FINISHED, State
from actorsched.nodes.scheduling.health.health import Health
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER, Aside, LiveJob
from actorsched.nodes.scheduling.jobs.queue import JobClass, Queue
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.records import Intent
from actorsched.nodes.scheduling.workers.fleet import Fleet, machine_wide
from actorsched.nodes.scheduling.workers.worker_state import WorkerState


def check_always(table: JobTable, fleet: Fleet) -> None:
    """These hold even between the slices of a long event."""
    jobs = [job for submission in table.submissions.values() for job in submission.jobs]
    _check_table(table)
    for job in jobs:
        _check_job(job, table)
    _check_queue(table.queue, [job for job in jobs if job.is_in_queue])
    _check_cluster_counts(table, jobs)
    _check_fleet(fleet, jobs)
    for worker in fleet.workers.values():
        _check_resources(worker, fleet)
        _check_indexes(worker, fleet)


def check_nothing_is_forgotten(table: JobTable, fleet: Fleet, health: Health, now: float) -> None:
    """Between events, whatever keeps a queued job from being placed must still have its reason."""
    kept = {Aside.TOO_LONG: table.too_long, Aside.PROVIDED_FOR: (), **health.jobs_kept()}
    for submission in table.submissions.values():
        for job in submission.jobs:
            assert job.aside is None or job in kept[job.aside], f"nobody will put {_name(job)} back"
    blocked = {job_class for classes in table.cluster.blocked.values() for job_class in classes}
    for job_class in table.queue.classes.values():
        if job_class.closed and job_class not in blocked and not fleet.has_widened:
            assert not any(
                worker.ready
                and worker.could_run(job_class.requirements)
                and worker.has_time_for(job_class.briefest, now)
                for worker in fleet.workers.values()
            ), f"a class is closed though a worker could run it: {job_class.requirements}"


def _check_table(table: JobTable) -> None:
    for number, submission in table.submissions.items():
        jobs = submission.jobs
        assert jobs and number == submission.row.number < table.next_number, f"submission {number} is stale"
        assert all(job.submission is submission and job.last >> ids.BITS == number for job in jobs), (
            f"submission {number} has a job of another"
        )
        assert all(one.last < other.first for one, other in pairwise(jobs)), (
            f"the ranges of submission {number} overlap, or are out of order"
        )
        assert not submission.earlier or jobs[0].count == len(submission.numbers), (
            f"bundle {number} does not have a command for each job"
        )
    bundles = sorted(number for number, submission in table.submissions.items() if submission.earlier)
    assert table.bundles == bundles, "the index of bundles is wrong"
    users = Counter(submission.row.environment for submission in table.submissions.values())
    assert table.environment_users == users, "the users of environments are miscounted"
    assert table.environments.keys() == users.keys(), "an environment is missing, or has no user"
    assert all(job.aside is Aside.TOO_LONG for job in table.too_long), (
        "a job is listed as too long, and is not"
    )


def _check_job(job: LiveJob, table: JobTable) -> None:
    assert job.state not in FINISHED, f"{_name(job)} has finished, and is still in the table"
    places = job.is_in_queue + (job.aside is not None)
    assert places == (job.state is State.QUEUED), (
        f"{_name(job)} is {job.state}, and in {places} places for queued jobs"
    )
    if job.state in WITH_A_WORKER:
        assert job.worker and not job.previous_worker and job.count == 1, f"{_name(job)} has no one worker"
    else:
        assert job.worker is None, f"{_name(job)} is {job.state}, and has a worker"
    assert job.urgency[0] == -job.options.priority, f"{_name(job)} has a stale rank"
    is_in_doubt = job.aside is Aside.FAILURE_IN_DOUBT
    assert is_in_doubt == (job.intent is Intent.FAIL), f"{_name(job)} is only half held back"
    assert job.aside is not Aside.TOO_LONG or job in table.too_long, (
        f"{_name(job)} is too long, and not listed"
    )


def _check_queue(queue: Queue, queued: list[LiveJob]) -> None:
    fronts, found = set(map(id, queue.fronts)), Counter[LiveJob]()
    for requirements, job_class in queue.classes.items():
        assert requirements == job_class.requirements, "a class is filed under other requirements"
        _check_class(job_class, queue, found)
        if job_class.heap and not job_class.closed:
            assert job_class.front is job_class.heap[0] and id(job_class.front) in fronts, (
                f"an open class is out of sight: {requirements}"
            )
    assert found == Counter(queued) and queue.size == len(queued), "the queue and the table disagree"


def _check_class(job_class: JobClass, queue: Queue, found: Counter[LiveJob]) -> None:
    heap = job_class.heap
    for place, entry in enumerate(heap):
        assert not entry < heap[max(0, place - 1) // 2], "a class is out of order"
        if (job := entry.job).ticket == entry.ticket:
            found[job] += 1
            assert (entry.urgency, entry.last) == (job.urgency, job.last), f"{_name(job)} has a stale rank"
            # A range moves to its array's own class only when it comes up.
            requirements = queue.class_of(job)
            assert job_class.requirements in (requirements, replace(requirements, array_limit=None)), (
                f"{_name(job)} is in the wrong class"
            )


def _check_cluster_counts(table: JobTable, jobs: list[LiveJob]) -> None:
    grants = filter(None, (submission.cluster_grant for submission in table.submissions.values()))
    free = Inventory({need.resource: 0 for grant in grants for need in grant.needs})
    for job in jobs:
        if (grant := job.submission.cluster_grant) is None:
            assert not (job.options.max_running and ids.is_member(job.first)), f"{_name(job)} has no count"
        elif job.state in WITH_A_WORKER:
            free.take(grant)
    assert table.cluster.free == free, "the cluster's counts are wrong"
    for resource in table.cluster.blocked:
        assert free.counts.get(resource), f"jobs wait for {resource}, which nobody will give back"


def _check_fleet(fleet: Fleet, jobs: list[LiveJob]) -> None:
    workers = fleet.workers.values()
    held = Counter((job.first, job, job.worker) for job in jobs if job.state in WITH_A_WORKER)
    booked = Counter(
        (key, booking.job, worker.identity.id)
        for worker in workers
        for key, booking in worker.bookings.items()
    )
    assert held == booked, "the jobs that are with a worker are not those that are booked"
    connected = {worker.connection: worker for worker in workers if worker.connection is not None}
    assert fleet.by_connection == connected, "the index of connections is wrong"
    by_machine = {(machine, worker) for machine, group in fleet.by_machine.items() for worker in group}
    assert by_machine == {(worker.machine, worker) for worker in workers}, "the index of machines is wrong"
    by_node = {(node, worker) for node in fleet.nodes.values() for worker in node.workers}
    assert by_node == {(worker.node, worker) for worker in workers}, "the index of nodes is wrong"
    assert all(map(fleet.is_booked, fleet.loans)), "a job that has ended still lends its slots"
    listed = (fleet.open_workers.keys() | fleet.overbooked_workers.keys()) - fleet.unsorted.keys()
    assert listed <= set(workers), "a worker that has left can still be sent jobs"


def _check_resources(worker: WorkerState, fleet: Fleet) -> None:
    who, resources, condition = worker.identity, worker.resources, worker.condition
    expected = who.inventory(condition.gpus)
    assert resources.offered == expected, f"what worker {who.name} offers is stale"
    others = [other for other in fleet.neighbours(worker) if other is not worker]
    shared = {gpu.id for gpu in condition.gpus if is_shared(gpu.id)}
    sharers = [other for other in others if any(gpu.id in shared for gpu in other.condition.gpus)]
    assert resources.sharers == sharers, f"those who share GPUs with worker {who.name} are stale"
    busy = dict(condition.busy)
    expected = expected.only(
        GPUS, (gpu.id for gpu in condition.gpus if not (gpu.id in busy or worker.gpu_drains(gpu.id)))
    )
    assert resources.usable == expected, f"what worker {who.name} may use is stale"
    for booking in worker.bookings.values():
        expected.take(booking.grant)
    for booking in (booking for other in others for booking in other.bookings.values() if booking.gpus):
        expected.take(machine_wide(booking.grant))
    assert resources.free == expected, f"what is free on worker {who.name} does not add up"
    assert max(expected.taken.values(), default=0) <= WHOLE, (
        f"an item of worker {who.name} is given out twice"
    )


def _check_indexes(worker: WorkerState, fleet: Fleet) -> None:
    name, bookings = worker.identity.name, set(worker.bookings.values())
    lent = sum(booking.slots for booking in bookings if booking in fleet.loans)
    assert worker.resources.lent_slots == lent, f"the lent slots of worker {name} are miscounted"
    often_lost = {booking for booking in bookings if booking.job.losses > 1}
    assert often_lost <= worker.resources.often_lost.keys() <= bookings, (
        f"the groups of worker {name} are stale"
    )
    assert worker.ahead.recalled <= bookings, f"worker {name} owes an answer for a job that it does not hold"
    if worker not in fleet.unsorted:
        assert (worker in fleet.open_workers) == (worker.ready and worker.can_take_more), (
            f"worker {name} is wrongly taken as open, or as full"
        )
        assert (worker in fleet.overbooked_workers) == (worker.ready and worker.free_slots < 0), (
            f"worker {name} is wrongly taken as overbooked, or as not"
        )


def _name(job: LiveJob) -> str:
    return f"job {ids.show_interval((job.first, job.last))}"
