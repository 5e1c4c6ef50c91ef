"""A reservation keeps a worker for a job that does not fit yet, and lets in only what cannot delay it."""

import math

from msgspec.structs import replace

from actorsched.nodes.protocol.messages.health import WHOLE
from actorsched.nodes.protocol.resources import SLOTS, Grant, Inventory, Need, fit
from actorsched.nodes.protocol.specs import MOST_SLOTS
from actorsched.nodes.scheduling.workers.worker_state import WorkerState


class Reservation:
    def __init__(self, worker: WorkerState, needs: tuple[Need, ...]) -> None:
        self.worker = worker
        self._starts_by = _starts_by(worker, needs)
        self._spare = _spare(worker, needs)

    def admit(self, grant: Grant, ends_by: float) -> bool:
        """Whether a job that there is room for may start now. If so, it is counted."""
        if ends_by <= self._starts_by < math.inf:
            return True
        wanted_by_both = [need for need in grant.needs if need.resource in self._spare]
        if any(need.amount > self._spare[need.resource] for need in wanted_by_both):
            return False
        for need in wanted_by_both:
            self._spare[need.resource] -= need.amount
        return True


def distance(worker: WorkerState, needs: tuple[Need, ...]) -> tuple[float, ...]:
    """How far the worker is from having room for the job. Slots count last, since every job frees some."""
    in_order = sorted(needs, key=lambda need: need.resource == SLOTS)
    return _starts_by(worker, needs), *(max(0, -_surplus(worker.resources.free, need)) for need in in_order)


def _surplus(free: Inventory, need: Need) -> int:
    """What the job would leave of the resource now. Only whole items count."""
    return free.available(need if need.share == WHOLE else replace(need, share=WHOLE)) - need.amount


def _starts_by(worker: WorkerState, needs: tuple[Need, ...]) -> float:
    """When time limits will have freed enough. A job without one may end at any time, or never."""
    if limited := [booking for booking in worker.bookings.values() if booking.ends_by < math.inf]:
        free = worker.resources.free.copy()
        for booking in sorted(limited, key=lambda booking: booking.ends_by):
            free.give_back(booking.grant)
            if fit(needs, free):
                return booking.ends_by
    return math.inf


def _spare(worker: WorkerState, needs: tuple[Need, ...]) -> dict[str, int]:
    """What is sure to be left of each resource when the job first fits, in whatever order the others end."""
    free, grants = worker.resources.free, [booking.grant for booking in worker.bookings.values()]
    surplus = {need.resource: _surplus(free, need) for need in needs}
    spare, counts = surplus.copy(), [need.resource for need in needs if need.resource in free.counts]
    for count in counts:
        # The exact answer takes a bit for each unit, which is too much for a count of bytes.
        if surplus[count] < 0 and worker.resources.offered.counts[count] <= MOST_SLOTS:
            spare[count] = _least_overshoot(-surplus[count], [grant.amount(count) for grant in grants])
    for need in needs:
        # An item can also come free by the end of another worker's job, which frees nothing here.
        if (
            need.resource == SLOTS
            or fit((need,), free)
            or (need.resource in free.items and worker.resources.sharers)
        ):
            continue
        # One of the jobs that hold what is lacking must end first, and that frees all else that it holds.
        holders = [grant for grant in grants if grant.amount(need.resource)]
        for count in counts:
            freed = min((grant.amount(count) for grant in holders), default=0)
            spare[count] = max(spare[count], surplus[count] + freed)
    return spare


def _least_overshoot(lacking: int, amounts: list[int]) -> int:
    """By how little some of the amounts can add up to more than is lacking. It takes a bit for each unit."""
    sums = 1  # Bit n is set if some of the amounts add up to n.
    for amount in amounts:
        sums |= sums << amount
    enough = sums >> lacking
    return max(0, (enough & -enough).bit_length() - 1)
