"""A canary is a queued job that is sent to a node out of its turn, to see whether it passes there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from hashlib import blake2b

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.resources import GPUS, Grant, Inventory, fit
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.jobs.jobs import LiveJob
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.workers.worker_state import WorkerState

LOOKED_AT = 100  # So many ranges are looked at in each part of the table where canaries are sought.


class Canaries:
    def __init__(self, table: JobTable, attempts: Attempts) -> None:
        self._table, self._attempts = table, attempts
        self._draws = 0

    def pool(self, near: LiveJob | None = None) -> list[LiveJob]:
        """Queued ranges that have not failed: the rest of that job's array, or the next and the newest."""
        table = self._table
        ranges: Iterable[LiveJob]
        if near is not None and ids.is_member(near.first):
            members = near.submission.jobs
            ranges = [*members[:: len(members) // LOOKED_AT + 1], *members[-1:]]
        else:
            ranges = list(table.newest(LOOKED_AT))
            if near is not None:
                ranges += table.unpacked((near.first, near.first + (LOOKED_AT << ids.BITS)), LOOKED_AT)
        return [job for job in dict.fromkeys(ranges) if job.is_in_queue and not job.failures]

    def draw(self, pool: Sequence[LiveJob]) -> LiveJob:
        """Picks a job at random, since the members with a bad parameter lie in patterns."""
        self._draws += 1
        noise = blake2b(b"%d %d" % (self._draws, pool[0].last), digest_size=8).digest()
        place = int.from_bytes(noise) % sum(job.count for job in pool)
        for job_range in pool:
            if place < job_range.count:
                break
            place -= job_range.count
        return self._table.isolate(job_range, (job_range.ids[place], job_range.ids[place]))

    def send(
        self, pool: Sequence[LiveJob], worker: WorkerState, gpus: Iterable[str], now: float
    ) -> LiveJob | None:
        """Sends one of the jobs that fit there now, using only those GPUs, which may be drained."""
        free = worker.resources.free.copy()
        free.items = worker.resources.offered.only(GPUS, gpus).items
        fitting = [jobs for jobs in pool if self._grant(jobs, worker, free, now)]
        if not fitting or worker.starts_left <= 0:
            return None
        job = self.draw(fitting)
        grant = self._grant(job, worker, free, now)
        assert grant is not None
        return self._attempts.dispatch(job, worker, grant)

    def _grant(self, job: LiveJob, worker: WorkerState, free: Inventory, now: float) -> Grant | None:
        if job.state is not State.QUEUED or not self._table.cluster.room_for(job):
            return None
        if not (worker.admits(job.requirements) and worker.has_time_for(job.options, now)):
            return None
        return fit(job.needs_on(worker.identity.slots), free) or None
