"""A reservation keeps a worker for a job that does not fit yet, and lets in only what cannot delay it."""

import math
from collections import Counter

from actorsched.nodes.protocol.specs import Options
from actorsched.nodes.scheduling.placement import gpus
from actorsched.nodes.scheduling.workers.fleet import Booking, Worker


class Reservation:
    def __init__(self, worker: Worker, slots: int, options: Options) -> None:
        self.worker, memory = worker, options.memory or 0
        self.starts_by = _starts_by(worker, slots, memory, options.gpus)
        self._spare = _spare(worker, slots)
        self._spare_memory = worker.free_memory - memory
        self._spare_gpus = _spare_gpus(worker, options.gpus)
        bookings = worker.bookings.values()
        if memory > worker.free_memory:
            self._count_on_one_of([it for it in bookings if it.memory], slots, memory)
        if gpus.pick(options.gpus, worker.gpus, worker.gpu_use) is None and not worker.gpu_sharers:
            self._count_on_one_of([it for it in bookings if it.gpus], slots, memory)

    def _count_on_one_of(self, holders: list[Booking], slots: int, memory: int) -> None:
        """One of these must end before the job fits, and that frees its slots and memory too."""
        free, free_memory = self.worker.free, self.worker.free_memory
        self._spare = max(self._spare, free + min((it.slots for it in holders), default=0) - slots)
        least_memory = min((it.memory for it in holders), default=0)
        self._spare_memory = max(self._spare_memory, free_memory + least_memory - memory)

    def admit(self, options: Options, ends_by: float) -> bool:
        """For a job that there is room for: whether it may start now. If so, it is counted."""
        if ends_by <= self.starts_by < math.inf:
            return True
        slots, memory, devices = options.slots, options.memory or 0, gpus.count(options.gpus)
        if (
            slots <= self._spare
            and memory <= max(0, self._spare_memory)
            and devices <= max(0, self._spare_gpus)
        ):
            self._spare -= slots
            self._spare_memory -= memory
            self._spare_gpus -= devices
            return True
        return False


def distance(worker: Worker, slots: int, options: Options) -> tuple[float, ...]:
    """How far the worker is from having room for the job."""
    memory = options.memory or 0
    lacking = -_spare_gpus(worker, options.gpus), memory - worker.free_memory, slots - worker.free
    return _starts_by(worker, slots, memory, options.gpus), *(max(0, it) for it in lacking)


def _starts_by(worker: Worker, slots: int, memory: int, wanted: float) -> float:
    """When time limits will have freed enough. A job without one may end at any time, or never."""
    if not (limited := [it for it in worker.bookings.values() if it.ends_by < math.inf]):
        return math.inf
    free, free_memory, use = worker.free, worker.free_memory, Counter(worker.gpu_use)
    for booking in sorted(limited, key=lambda booking: booking.ends_by):
        free, free_memory = free + booking.slots, free_memory + booking.memory
        if booking.gpus:
            use.subtract(dict.fromkeys(booking.gpus, booking.gpu_share))
        if free >= slots and free_memory >= memory and gpus.pick(wanted, worker.gpus, use) is not None:
            return booking.ends_by
    return math.inf


def _spare_gpus(worker: Worker, wanted: float) -> float:
    if not wanted:
        return math.inf
    unused = sum(not worker.gpu_use.get(it.id) and not (it.mig and wanted > 1) for it in worker.gpus)
    return unused - gpus.count(wanted)


def _spare(worker: Worker, slots: int) -> int:
    """How many slots are left over when the job first fits, in whatever order the others end."""
    if worker.free <= 0:
        return 0
    reachable = 1 << worker.free  # Bit n: some of the jobs ending leaves n slots free.
    for booking in worker.bookings.values():
        reachable |= reachable << booking.slots
    enough = reachable >> slots
    return max(0, (enough & -enough).bit_length() - 1)
