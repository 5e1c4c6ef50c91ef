"""How many workers the waiting jobs can use, and which allocator is to ask for them.

Jobs go first to the room that workers have, then to the allocations that are on their way, oldest first, and
what is left to new allocations, from the allocator that was added first. Every allocator is advised by that
one rule, so no two provide for the same job.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from actorsched.nodes.protocol.messages.work import Gone, Retire
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.scaling import allocated_workers
from actorsched.nodes.scheduling.scaling.allocated_workers import Quarantine
from actorsched.nodes.scheduling.scaling.demand import Demand, Want
from actorsched.nodes.scheduling.scaling.messages import (
    Advice,
    AdviceChanged,
    AllocationTarget,
    AllocatorSnapshot,
    Assess,
    AwaitNewAdvice,
    ScalingRequest,
)
from actorsched.nodes.scheduling.scaling.worker_room import Room, time_needed
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import WorkerState

SMALLEST_SAMPLE, LARGEST_SAMPLE = 500, 10_000  # So many jobs of one class are looked at.
RECONNECTING = 10.0  # For this long a worker without a connection is counted on.


class Scaling:
    def __init__(self, table: JobTable, fleet: Fleet, journal: Journal, gone: Callable[[Gone], None]) -> None:
        self.is_awaited = False
        self._table, self._fleet, self._journal, self._gone = table, fleet, journal, gone
        self._quarantine = Quarantine(fleet)
        self._allocators: dict[str, AllocatorSnapshot] = {}  # They are by key.
        # They are by launch, and include those that have left.
        self._launched: dict[str, dict[WorkerState, None]] = {}
        self._asking: list[tuple[AllocatorSnapshot, object]] = []
        self._watching: list[tuple[int, object]] = []
        self._is_wanted: set[str] = set()  # Some queued job would fit the workers of these allocators.
        self._changes = self._turn = 0
        self._began = math.inf

    def on_request(self, request: ScalingRequest, reply: object) -> None:
        self.is_awaited = True
        match request:
            case AllocatorSnapshot():
                self._take(request)
            case Assess(snapshot):
                self._take(snapshot)
                self._asking.append((snapshot, reply))
            case AwaitNewAdvice(stamp):
                self._watching.append((stamp, reply))

    def on_connection(self, worker: WorkerState | None) -> None:
        """The worker has connected or hung up. It may come and go between two rounds of its allocator."""
        if worker is not None:
            self._changes += 1
            self._track(worker)

    def answer(self, can_place: bool) -> None:
        """This runs just after placement."""
        while self._asking:
            snapshot, reply = self._asking.pop()
            self._journal.send_now(reply, self._advise(snapshot, can_place))
        stamp = self._stamp
        if any(seen != stamp for seen, _ in self._watching):
            for _, reply in self._watching:
                self._journal.send_now(reply, AdviceChanged())
            self._watching = []
        self.is_awaited = bool(self._watching)

    @property
    def may_add_workers(self) -> bool:
        return any(
            allocator.awaited or (allocator.most and allocator.key in self._is_wanted)
            for allocator in self._allocators.values()
        )

    @property
    def _stamp(self) -> int:
        return self._changes + self._journal.changes.number

    def _take(self, snapshot: AllocatorSnapshot) -> None:
        self._began = min(self._began, self._journal.now)
        self._changes += self._allocators.get(snapshot.key) != snapshot
        self._allocators[snapshot.key] = snapshot
        for launch in self._launches_of(snapshot):
            if launch not in snapshot.live:
                del self._launched[launch]
        for worker in list(self._fleet.workers.values()):
            if worker.identity.launch in snapshot.dead and worker.connection is None:
                self._gone(Gone(worker.identity.id, f"ended with Slurm job {worker.identity.allocation}"))
            else:
                self._track(worker)
        if not snapshot.targets:
            del self._allocators[snapshot.key]

    def _launches_of(self, snapshot: AllocatorSnapshot) -> list[str]:
        return [launch for launch in self._launched if allocated_workers.key_of(launch) == snapshot.key]

    def _track(self, worker: WorkerState) -> None:
        launch = worker.identity.launch
        if launch is None or (snapshot := self._allocators.get(allocated_workers.key_of(launch))) is None:
            return
        self._launched.setdefault(launch, {})[worker] = None
        if launch in snapshot.retiring and not worker.must_retire:
            self._fleet.set_retiring(worker)
            if worker.connection is not None:
                self._journal.send(worker.connection, Retire())

    def _advise(self, asker: AllocatorSnapshot, can_place: bool) -> Advice:
        now = self._journal.now
        self._quarantine.review(now)
        found = {
            launch: allocated_workers.describe(self._launched[launch], self._fleet, now)
            for launch in self._launches_of(asker)
        }
        avoid = self._quarantine.hosts(asker.targets[0].offer.name, now)
        advice = Advice(self._stamp, found, avoid, [], set())
        if can_place:
            self._provide(asker, advice, now)
        return advice

    def _provide(self, asker: AllocatorSnapshot, advice: Advice, now: float) -> None:
        allocators = [
            allocator
            for allocator in sorted(self._allocators.values(), key=lambda allocator: allocator.id)
            if allocator.key == asker.key or not any(awaited.is_overdue for awaited in allocator.awaited)
        ]
        slots = sum(
            (allocator.most + len(allocator.awaited))
            * allocator.nodes
            * max(each.offer.slots or 1 for each in allocator.targets)
            for allocator in allocators
        )
        sample = min(LARGEST_SAMPLE, SMALLEST_SAMPLE + 2 * slots)
        demand = Demand(self._table, self._fleet, now, sample, self._turn)
        wants = self._left_by_workers(demand.wants, now)
        advice.is_tentative = bool(demand.wants) or demand.is_sampled
        offers = dict.fromkeys(target.offer for target in asker.targets)
        misfits = [
            [offer.misfit(want.options, want.requirements.python) for offer in offers] for want in wants
        ]
        fitting = [
            want for want, reasons in zip(wants, misfits, strict=True) if want.count and not all(reasons)
        ]
        advice.is_wanted = bool(fitting)
        (self._is_wanted.add if fitting else self._is_wanted.discard)(asker.key)
        advice.misfit = next((reasons[0] for reasons in misfits if all(reasons)), None)

        is_used = False
        on_the_way = [(awaited, allocator.nodes) for allocator in allocators for awaited in allocator.awaited]
        for awaited, nodes in sorted(on_the_way, key=lambda pair: pair[0].submitted):
            missing = nodes - len(self._launched.get(awaited.launch, ()))
            # Fill all.
            if any([Room(awaited.offer).fill(wants).is_used for _ in range(missing)]):  # noqa: C419
                is_used = True
            elif allocated_workers.key_of(awaited.launch) == asker.key:
                advice.surplus.add(awaited.launch)
        for snapshot in allocators:
            new = (
                self._new_allocations(snapshot, wants, demand.is_sampled, now)
                if snapshot.id <= asker.id
                else []
            )
            is_used |= bool(new)
            if snapshot.key == asker.key:
                advice.new = new
        left = [want.time for want in fitting if want.count]
        advice.is_short, advice.longest_left = bool(left), max(left, default=0.0)
        # The next sample may hold one that fits.
        self._turn += not is_used and asker.key == allocators[-1].key

    def _left_by_workers(self, wants: list[Want], now: float) -> list[Want]:
        held = [want for want in wants if not want.is_queued]
        for worker in self._fleet.workers.values() if wants else ():
            is_expected = (
                not worker.is_lost and now < max(worker.liveness.last_heard, self._began) + RECONNECTING
            )
            if (
                worker.is_in_service
                and worker.free_slots > 0
                and (worker.connection is not None or is_expected)
            ):
                Room.on(worker, now).fill(held if worker.ready else wants)
        return [want for want in wants if want.count or want.later]

    def _new_allocations(
        self, allocator: AllocatorSnapshot, wants: list[Want], is_sampled: bool, now: float
    ) -> list[tuple[str, float]]:
        filled: list[tuple[AllocationTarget, list[Room]]] = []
        avoid = self._quarantine.hosts(allocator.targets[0].offer.name, now)
        for target in allocator.targets:
            for _ in range(
                min(target.most, allocator.most - len(filled)) if target.known_as not in avoid else 0
            ):
                rooms = [Room(target.offer).fill(wants) for _ in range(allocator.nodes)]
                if not rooms[0].is_used:
                    break
                filled.append((target, rooms))
        workers = (len(allocator.live) + len(filled)) * allocator.nodes

        def time_for(target: AllocationTarget, rooms: list[Room]) -> float:
            room = max(rooms, key=lambda each: each.longest)
            return math.inf if is_sampled and room.starts else time_needed(room, target.offer, wants, workers)

        return [(target.host, time_for(target, rooms)) for target, rooms in filled]
