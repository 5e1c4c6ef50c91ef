"""A reservation keeps a worker for a job that does not fit yet, and lets in only what cannot delay it."""

import math

from actorsched.nodes.scheduling.fleet import Worker


class Reservation:
    def __init__(self, worker: Worker, slots: int, memory: int) -> None:
        self.worker = worker
        self.starts_by = _starts_by(worker, slots, memory)
        self.lacking = max(0, memory - worker.free_memory), max(0, slots - worker.free)
        self._spare = _spare(worker, slots)
        self._spare_memory = worker.free_memory - memory

    def admit(self, slots: int, memory: int, ends_by: float) -> bool:
        """Whether such a job may start there now. If so, it is counted."""
        if slots > self.worker.free or memory > max(0, self.worker.free_memory):
            return False
        if ends_by <= self.starts_by < math.inf:
            return True
        if slots <= self._spare and memory <= max(0, self._spare_memory):
            self._spare -= slots
            self._spare_memory -= memory
            return True
        return False


def _starts_by(worker: Worker, slots: int, memory: int) -> float:
    """When time limits will have freed enough. A job without one may end at any time, or never."""
    free, free_memory = worker.free, worker.free_memory
    for booking in sorted(worker.bookings.values(), key=lambda booking: booking.ends_by):
        free, free_memory = free + booking.slots, free_memory + booking.memory
        if free >= slots and free_memory >= memory:
            return booking.ends_by
    return math.inf


def _spare(worker: Worker, slots: int) -> int:
    """How many slots are left over when the job first fits, in whatever order the others end."""
    if worker.free <= 0:
        return 0
    reachable = 1 << worker.free  # Bit n: some of the jobs ending leaves n slots free.
    for booking in worker.bookings.values():
        reachable |= reachable << booking.slots
    enough = reachable >> slots
    return max(0, (enough & -enough).bit_length() - 1)
