"""The room on a worker that is there, is coming or could be asked for, and how wanted jobs would fill it."""

from __future__ import annotations

import math

from msgspec.structs import replace

from actorsched.nodes.protocol.messages.allocations import Offer, is_cut_short
from actorsched.nodes.protocol.resources import GPUS, SLOTS, Inventory
from actorsched.nodes.scheduling.scaling.demand import Want
from actorsched.nodes.scheduling.workers.worker_state import WorkerState

BETWEEN_JOBS = 1.0  # So many seconds are allowed for a job's start and end, on top of its time.


class Room:
    """What an offer leaves unknown is taken to be just enough for the first job that needs it."""

    def __init__(self, offer: Offer) -> None:
        self._offer, self._time = offer, offer.time_for_jobs
        self._free, self._unknown = offer.inventory(), offer.unknown()
        self.starts = math.inf if offer.retire_after is None else offer.retire_after
        self.longest = 0.0  # None of the jobs that it has taken needs more time.
        self.is_used = False

    @classmethod
    def on(cls, worker: WorkerState, now: float) -> Room:
        who = worker.identity
        offer = Offer(None, None, None, who.python, who.labels, who.time_limit)
        room = cls(replace(offer, is_cut_short=is_cut_short(who.launch)))
        room._free, room._time = worker.resources.free.copy(), worker.greeting.ends_at - now
        room._unknown, room.starts = {}, worker.starts_left
        if not worker.ready:  # It may not have found its GPUs yet.
            room._unknown[GPUS] = 0
        return room

    def capacity(self, want: Want) -> int:
        """How many such jobs could run at once in what is left."""
        requirements = want.requirements
        if self._offer.lacks_feature(want.options, requirements.python, self._time):
            return 0
        room = self._free_for(want).room_for(requirements.needs)
        return min(room, int(not self.is_used)) if requirements.alone else room

    def fill(self, wants: list[Want]) -> Room:
        """Takes the jobs that it has room for out of `wants`."""
        for want in wants:
            if self.starts <= 0 or (SLOTS not in self._unknown and self._free.counts[SLOTS] <= 0):
                break
            if want.count and (count := int(min(want.count, self.capacity(want), self.starts))):
                self._take(want, count)
        return self

    def _take(self, want: Want, count: int) -> None:
        self._free = self._free_for(want)
        self._free.take_for(want.requirements.needs, count)
        for need in want.requirements.needs:
            self._unknown.pop(need.resource, None)
        if want.requirements.alone:
            self._free.counts[SLOTS] = 0
        self.starts -= count
        self.longest = max(self.longest, want.time + BETWEEN_JOBS)
        self.is_used = True
        want.count -= count

    def _free_for(self, want: Want) -> Inventory:
        if not (guessed := [need for need in want.requirements.needs if need.resource in self._unknown]):
            return self._free
        free = self._free.copy()
        for need in guessed:
            free.assume(need.resource, max(need.amount, self._unknown[need.resource]))
        return free


def time_needed(room: Room, offer: Offer, left: list[Want], workers: int) -> float:
    """The time for the jobs that fill a new worker, and its share of those that have no room yet."""
    empty, backlog, longest = Room(offer), 0.0, 0.0
    for want in left:
        if (jobs := want.count + want.later) and (each := empty.capacity(want)):
            if want.time == math.inf:
                return math.inf
            at_once = min(each * workers, want.options.max_running or math.inf)
            longest = max(longest, want.time + BETWEEN_JOBS)
            backlog += jobs * (want.time + BETWEEN_JOBS) / at_once
    rounds = min(math.ceil(backlog / longest - 1e-9), room.starts) if backlog else 0
    # The longest must fit even with no start to spare. It may be first in the queue, and never be run.
    return max(room.longest + rounds * longest, longest)
