"""A canary is a queued job that is sent to a node out of its turn, to see whether it passes there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from hashlib import blake2b

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.health import Gpu
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.jobs.jobs import Job
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.placement import gpus
from actorsched.nodes.scheduling.workers.fleet import Worker

LOOKED_AT = 100  # Spans, in each of the places where canaries are sought.


class Canaries:
    def __init__(self, table: Table, attempts: Attempts) -> None:
        self._table, self._attempts = table, attempts
        self._draws = 0

    def pool(self, near: Job | None = None) -> list[Job]:
        """Queued spans that have not failed: the rest of that job's array, or the next and the newest."""
        table = self._table
        spans: Iterable[Job]
        if near is not None and ids.is_member(near.first):
            members = near.submission.jobs
            spans = [*members[:: len(members) // LOOKED_AT + 1], *members[-1:]]
        else:
            spans = list(table.newest(LOOKED_AT))
            if near is not None:
                spans += table.unpacked((near.first, near.first + (LOOKED_AT << ids.BITS)), LOOKED_AT)
        return [it for it in dict.fromkeys(spans) if it.entry is not None and not it.failures]

    def draw(self, pool: Sequence[Job]) -> Job:
        """At random, since members with a bad parameter lie in patterns."""
        self._draws += 1
        noise = blake2b(b"%d %d" % (self._draws, pool[0].last), digest_size=8).digest()
        place = int.from_bytes(noise) % sum(it.count for it in pool)
        for span in pool:
            if place < span.count:
                break
            place -= span.count
        return self._table.isolate(span, (span.ids[place], span.ids[place]))

    def send(self, pool: Sequence[Job], worker: Worker, devices: Sequence[Gpu], now: float) -> Job | None:
        """One of those that fit there now."""
        able = [it for it in pool if it.state is State.QUEUED and _fits(it, worker, devices, now)]
        if not able or worker.starts_left <= 0:
            return None
        job = self.draw(able)
        granted = gpus.pick(job.options.gpus, devices, worker.gpu_use)
        return self._attempts.dispatch(job, worker, granted or ())


def _fits(job: Job, worker: Worker, devices: Sequence[Gpu], now: float) -> bool:
    return (
        job.quota > 0
        and worker.has_room_now(job, now)
        and worker.admits(job.needs)
        and gpus.pick(job.options.gpus, devices, worker.gpu_use) is not None
    )
