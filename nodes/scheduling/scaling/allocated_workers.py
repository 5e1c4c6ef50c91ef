"""The workers that allocators have started, by allocation, and the hosts that allocators should avoid."""

from __future__ import annotations

import math
from collections.abc import Collection

from msgspec import Struct

from actorsched.nodes.protocol.messages.allocations import Offer
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import WorkerState

SICK_FOR = 900.0  # Then a host is tried again, since only a worker there can show that it is well.


class Crew(Struct, frozen=True):
    """All the workers that have come of one allocation."""

    names: tuple[str, ...]
    is_connected: bool
    is_there: bool  # Not all have left or been lost.
    is_busy: bool
    is_free: bool  # Some worker is ready, and empty.
    has_worked: bool
    idle_for: float  # Since a job last succeeded.
    drained: str | None  # Why, if all that are there are drained and empty.
    sample: Offer | None  # Of a sound one, as an example of those to come.
    allocation: str | None
    host: str


def key_of(launch: str) -> str:
    return launch.partition("-")[0]


def describe(workers: Collection[WorkerState], fleet: Fleet, now: float) -> Crew:
    held = [it for it in workers if fleet.workers.get(it.identity.id) is it]
    there = [it for it in held if not it.is_lost]
    drains = [_spoilt_by(it) for it in there]
    sound = [it for it in workers if not (it.condition.unready or it.condition.warning or it.node.drains)]
    sound = [it for it in sound if it.has_said_hello]  # An inherited one has not shown its GPUs.
    first = next(iter(workers)).identity
    return Crew(
        names=tuple(dict.fromkeys(it.identity.name for it in workers)),
        is_connected=any(it.connection is not None for it in there),
        is_there=bool(there),
        is_busy=any(it.bookings for it in held),
        is_free=any(it.ready and not it.bookings for it in there),
        has_worked=any(it.bookings or it.ahead.run_time < math.inf for it in workers),
        idle_for=min(
            (now - it.track_record.passed[None][1] for it in workers if None in it.track_record.passed),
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


def _spoilt_by(worker: WorkerState) -> str | None:
    """Not while its checks or its --on-fault command run."""
    node = worker.node
    if not node.drains or worker.bookings or worker.connection is None or worker.condition.unready:
        return None
    devices = {gpu.id for gpu in worker.condition.gpus}
    if node.is_drained or (devices and devices <= {it.gpu for it in node.drains}):
        return f"worker {node.name} is drained: {node.drains[-1].reason}"
    return None


class Quarantine:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._until: dict[tuple[str, str], float] = {}

    def review(self, now: float) -> None:
        before, self._until = self._until, {}
        for key, node in self._fleet.nodes.items():
            if any(not it.is_fault and it.gpu is None for it in node.drains):
                self._until[key] = math.inf
            elif node.drains and any(map(_spoilt_by, node.workers)):
                self._until[key] = now + SICK_FOR
            elif node.is_drained or (node.drains and key in before):
                self._until[key] = min(before.get(key, math.inf), now + SICK_FOR)

    def hosts(self, name: str | None, now: float) -> frozenset[str]:
        """Where a worker of that name would be drained."""
        shut = [key for key, until in self._until.items() if now < until]
        return frozenset(host for theirs, host in shut if theirs == (name or host))
