"""The workers that allocators have started, by allocation, and the hosts that allocators should avoid."""

from __future__ import annotations

import math
from collections.abc import Collection

from msgspec import Struct

from actorsched.nodes.protocol.messages.allocations import Offer
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import WorkerState

SICK_FOR = 900.0  # Then a host is tried again, since only a worker there can show that it is well.


class AllocationWorkers(Struct, frozen=True):
    """All the workers that have come of one allocation."""

    names: tuple[str, ...]
    is_connected: bool
    is_there: bool  # Not all have left or been lost.
    is_busy: bool
    is_free: bool  # Some worker is ready, and empty.
    has_worked: bool
    idle_for: float  # So long ago a job last succeeded.
    drained: str | None  # It has the reason if all that are there are drained and empty.
    sample: Offer | None  # A sound worker offers this, and those to come are expected to be like it.
    allocation: str | None
    host: str


def key_of(launch: str) -> str:
    return launch.partition("-")[0]


def describe(workers: Collection[WorkerState], fleet: Fleet, now: float) -> AllocationWorkers:
    held = [worker for worker in workers if fleet.workers.get(worker.identity.id) is worker]
    there = [worker for worker in held if not worker.is_lost]
    drains = [_why_drained(worker) for worker in there]
    sound = [
        worker
        for worker in workers
        if not (worker.condition.unready or worker.condition.warning or worker.node.drains)
    ]
    sound = [worker for worker in sound if worker.has_said_hello]  # An inherited one has not shown its GPUs.
    first = next(iter(workers)).identity
    return AllocationWorkers(
        names=tuple(dict.fromkeys(worker.identity.name for worker in workers)),
        is_connected=any(worker.connection is not None for worker in there),
        is_there=bool(there),
        is_busy=any(worker.bookings for worker in held),
        is_free=any(worker.ready and not worker.bookings for worker in there),
        has_worked=any(worker.bookings or worker.ahead.run_time < math.inf for worker in workers),
        idle_for=min(
            (
                now - worker.track_record.passed[None][1]
                for worker in workers
                if None in worker.track_record.passed
            ),
            default=math.inf,
        ),
        drained=drains[0] if drains and all(drains) else None,
        sample=_sample(sound[-1]) if sound else None,
        allocation=first.allocation,
        host=first.process.host,
    )


def _sample(worker: WorkerState) -> Offer:
    who = worker.identity
    return Offer(who.slots, who.memory, len(worker.condition.gpus), who.python, time_limit=who.time_limit)


def _why_drained(worker: WorkerState) -> str | None:
    """It is None unless the worker is empty and drained, and no check or repair may yet mend it."""
    node = worker.node
    if not node.drains or worker.bookings or worker.connection is None or worker.condition.unready:
        return None
    devices = {gpu.id for gpu in worker.condition.gpus}
    if node.is_drained or (devices and devices <= {drain.gpu for drain in node.drains}):
        return f"worker {node.name} is drained: {node.drains[-1].reason}"
    return None


class Quarantine:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._until: dict[tuple[str, str], float] = {}

    def review(self, now: float) -> None:
        before, self._until = self._until, {}
        for key, node in self._fleet.nodes.items():
            if any(not drain.is_fault and drain.gpu is None for drain in node.drains):
                self._until[key] = math.inf
            elif node.drains and any(map(_why_drained, node.workers)):
                self._until[key] = now + SICK_FOR
            elif node.is_drained or (node.drains and key in before):
                self._until[key] = min(before.get(key, math.inf), now + SICK_FOR)

    def hosts(self, name: str | None, now: float) -> frozenset[str]:
        """The hosts where a worker of that name would be drained."""
        shut = [key for key, until in self._until.items() if now < until]
        return frozenset(host for theirs, host in shut if theirs == (name or host))
