"""The jobs that more workers could start now, gathered into kinds.

Only a sample of a long class is read, large enough to fill all that the allocators may ask for.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from actorsched.nodes.protocol import lifetime
from actorsched.nodes.protocol.specs import Options, State
from actorsched.nodes.scheduling.jobs.jobs import LiveJob, Requirements
from actorsched.nodes.scheduling.jobs.queue import jobs_in
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import WorkerState

# A successor is asked for this long before a worker's jobs are evicted, or this share of its life before.
LEAD, LEAD_SHARE = 30.0, 0.1

T = TypeVar("T")


@dataclass(slots=True)
class Want:
    requirements: Requirements
    options: Options
    is_queued: bool  # If so, placement has found no room for it on the workers that are ready.
    count: int = 0
    later: int = 0  # A resource of the cluster holds so many more back.

    @property
    def time(self) -> float:
        return math.inf if self.options.time is None else self.options.time


class Demand:
    def __init__(self, table: JobTable, fleet: Fleet, now: float, sample: int, turn: int) -> None:
        """As `turn` counts up, the samples go through the whole of each class."""
        self.is_sampled = False
        self._kinds: dict[tuple[object, Options], Want] = {}
        self._cluster, self._free_in_cluster = table.cluster, table.cluster.free.copy()
        for job_class in table.queue.classes.values():
            self._add_queued(jobs_in(self._sample(job_class.heap, sample, turn)), job_class)
        self._add_queued(self._sample(list(table.too_long), sample, turn))
        for worker in fleet.workers.values():
            for job in _in_need_of_a_worker(worker, now):
                self._want(job, (job.requirements, "held"), is_queued=False).count += 1
        self.wants = sorted(self._kinds.values(), key=_precedence)

    def _sample(self, items: list[T], size: int, turn: int) -> list[T]:
        stride = max(1, math.ceil(len(items) / size))
        self.is_sampled |= stride > 1
        return items[turn % stride :: stride]

    def _add_queued(self, jobs: Iterable[LiveJob], job_class: object = None) -> None:
        for job in jobs:
            want = self._want(job, job_class or job.requirements, is_queued=True)
            allowed = self._cluster.room_for(job, self._free_in_cluster)
            if job.options.max_running and (grant := job.submission.cluster_grant):
                self._free_in_cluster.take(grant, allowed)
            want.count += allowed
            want.later += job.count - allowed

    def _want(self, job: LiveJob, kind: object, is_queued: bool) -> Want:
        if (want := self._kinds.get(key := (kind, job.options))) is None:
            want = self._kinds[key] = Want(job.requirements, job.options, is_queued)
        return want


def _in_need_of_a_worker(worker: WorkerState, now: float) -> Iterator[LiveJob]:
    """The jobs that wait for a slot there, and those that its time limit is about to evict."""
    surplus, limit = -worker.free_slots, worker.identity.time_limit
    if surplus <= 0 and limit is None:
        return
    for booking in reversed(worker.bookings.values()):
        job = booking.job
        if job.intent is not None or job.options.once:
            continue
        if job.state is State.SENT and surplus > 0:
            surplus -= booking.slots
            yield job
        elif limit is not None and booking.ends_by > worker.greeting.ends_at:
            evicted_at = worker.greeting.ends_at - lifetime.warning(job.options.grace, limit)
            if now >= evicted_at - min(LEAD, LEAD_SHARE * limit):
                yield job


def _precedence(want: Want) -> tuple[float, ...]:
    """Large jobs come first, which packs best."""
    options = want.options
    return -options.priority, -options.gpus, -options.slots, -(options.memory or 0), -want.time
