"""What must hold between any two events. Tests and the simulation check it; production never does."""

from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.workers.fleet import Fleet


def check(table: Table, fleet: Fleet) -> None:
    jobs = [job for submission in table.submissions.values() for job in submission.jobs]
    held = {job: job.worker for job in jobs if job.state in WITH_A_WORKER}
    booked = {
        booking.job: name for name, worker in fleet.workers.items() for booking in worker.bookings.values()
    }
    assert held == booked, "the jobs that are with a worker are not those that are booked"
