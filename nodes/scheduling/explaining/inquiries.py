"""The questions that only the scheduler can answer. They change nothing, so no answer waits for a commit."""

from itertools import islice
from typing import assert_never

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import ListUnfinished, Unfinished, WhyUnfinished
from actorsched.nodes.scheduling.events import Explain, FindWorker
from actorsched.nodes.scheduling.explaining import obstacles
from actorsched.nodes.scheduling.explaining.job_standing import standing
from actorsched.nodes.scheduling.jobs.dependencies import Dependencies
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.workers.fleet import Fleet

BOOKINGS_LOOKED_AT = 10_000

Inquiry = Explain | WhyUnfinished | ListUnfinished | FindWorker


def answer(
    inquiry: Inquiry,
    table: JobTable,
    fleet: Fleet,
    dependencies: Dependencies,
    now: float,
    disk_full: bool,
) -> object:
    match inquiry:
        case Explain(jobs):
            return obstacles.explain(jobs, table, fleet, dependencies, now)
        case WhyUnfinished(job):
            return standing(job, table, fleet, dependencies, now, disk_full)
        case ListUnfinished(limit):
            return _unfinished(limit, table, fleet)
        case FindWorker(name):
            return next(
                (
                    worker.connection
                    for worker in fleet.by_connection.values()
                    if worker.identity.name == name
                ),
                None,
            )
        case _:
            assert_never(inquiry)


def _unfinished(limit: int, table: JobTable, fleet: Fleet) -> Unfinished:
    """The submissions to show first. The store would have to search its finished jobs for them."""
    booked = (job >> ids.BITS for worker in fleet.workers.values() for job in worker.bookings)
    numbers = [*sorted(set(islice(booked, BOOKINGS_LOOKED_AT))), *table.oldest(limit)]
    return Unfinished(list(dict.fromkeys(numbers))[:limit])
