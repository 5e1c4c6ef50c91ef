"""The workers for one line of jobs in one round, in the order of choice, so that no job looks at all."""

from collections.abc import Callable, Iterable
from heapq import heapify, heappop, heappush, heapreplace

from actorsched.nodes.scheduling.workers.fleet import Worker

_Entry = tuple[float, int, int, float, int, int, Worker]


class Candidates:
    """A worker only gets busier in a round: one that had no room is out, and no stale entry is too low."""

    def __init__(self, workers: Iterable[Worker]) -> None:
        self._heap = list(map(_entry, workers))
        heapify(self._heap)
        self._short_of_memory: list[tuple[int, int, Worker]] = []  # A later job may need less.

    def least_busy(self, memory: int, has_room: Callable[[Worker], bool]) -> Worker | None:
        heap, short = self._heap, self._short_of_memory
        while short and -short[0][0] >= memory:
            heappush(heap, _entry(heappop(short)[2]))
        while heap:
            booked, worker = heap[0][5:]
            if not has_room(worker):
                heappop(heap)
            elif memory and memory > worker.free_memory:
                heappop(heap)
                heappush(short, (-worker.free_memory, worker.serial, worker))
            elif booked != worker.booked:
                heapreplace(heap, _entry(worker))
            else:
                return worker
        return None


def _entry(worker: Worker) -> _Entry:
    share = worker.booked / worker.identity.slots
    return (
        share,
        worker.choice,
        -worker.free,
        worker.load.cpu_percent,
        worker.serial,
        worker.booked,
        worker,
    )
