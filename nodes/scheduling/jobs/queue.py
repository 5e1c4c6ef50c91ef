"""The queued jobs, most urgent first.

Jobs with equal needs share a heap, a line, so that one look settles all of them when the first cannot run.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from heapq import heapify, heappop, heappush

from msgspec.structs import replace

from actorsched.nodes.protocol.specs import Options
from actorsched.nodes.scheduling.jobs.jobs import Job, Needs, Urgency
from actorsched.nodes.scheduling.jobs.order import SortKey


class Line:
    __slots__ = ("briefest", "closed", "front", "heap", "needs")

    def __init__(self, needs: Needs, options: Options) -> None:
        self.needs = needs
        self.heap: list[Entry] = []
        self.front: Entry | None = None  # The entry that stands for this line among the fronts.
        self.closed = False
        self.briefest = options  # Of the jobs that it has held, one that needs the least of a worker's life.


# A span is ranked by its last id, which stays the same while members are taken off its front.
# An entry counts only while it is its job's `entry`; the others are dropped when they come up.
Entry = tuple[int, SortKey, int, int, Job, Line]


class Queue:
    def __init__(self) -> None:
        self.most_urgent_arrival: Urgency | None = None  # Since placement last looked.
        self.lines: dict[Needs, Line] = {}
        self._fronts: list[Entry] = []
        self._worker_memories = [0]  # Every size that has been seen, in order.
        self._serial = 0
        self._size = 0
        self._removals = 0

    def add(self, job: Job) -> None:
        needs, urgency = job.needs, job.urgency
        if needs.memory:
            needs = replace(needs, memory=self._least_alike(needs.memory))
        is_promising = False
        if (line := self.lines.get(needs)) is None:
            line = self.lines[needs] = Line(needs, job.options)
        elif job.options is not line.briefest and _length(job.options) < _length(line.briefest):
            line.briefest = job.options
            is_promising = line.closed  # It may fit where the others did not.
        self._serial += 1
        self._size += 1
        job.entry = entry = (*urgency, job.last, self._serial, job, line)
        heappush(line.heap, entry)
        if is_promising:
            self.open(line)
        elif line.heap[0] is entry and not line.closed:
            line.front = entry
            heappush(self._fronts, entry)
        if self.most_urgent_arrival is None or urgency < self.most_urgent_arrival:
            self.most_urgent_arrival = urgency

    def remove(self, job: Job) -> None:
        if job.entry is not None:
            job.entry = None
            self._size -= 1
            self._removals += 1
            if self._removals > self._size + 1000:
                self._compact()

    def first(self) -> tuple[Job, Line] | None:
        """The most urgent job of the open lines."""
        while fronts := self._fronts:
            entry = fronts[0]
            job, line = entry[4], entry[5]
            if line.front is entry and job.entry is entry:
                return job, line
            heappop(fronts)
            if line.front is entry:
                self.open(line)
        return None

    def ahead_of(
        self, job: Job, competes: Callable[[Needs], bool], most: int
    ) -> tuple[int, Job | None, bool]:
        """How many jobs come first, the first of them, and whether all were counted within `most` steps."""
        mine, count = (*job.urgency, job.last), 0
        first: Entry | None = None
        for line in self.lines.values():
            places = [0] if line.heap and line.heap[0][:3] < mine and competes(line.needs) else []
            while places:
                if (at := places.pop()) < len(line.heap) and (entry := line.heap[at])[:3] < mine:
                    if (most := most - 1) < 0:
                        return count, first and first[4], False
                    places += 2 * at + 1, 2 * at + 2
                    if entry[4].entry is entry and entry[4].quota > 0:
                        count, first = count + entry[4].count, min(entry, first or entry)
        return count, first and first[4], True

    def jobs_of(self, line: Line) -> Iterator[Job]:
        return (entry[4] for entry in line.heap if entry[4].entry is entry)

    def close(self, line: Line) -> None:
        """Has `first` pass the line over."""
        if self._fronts and self._fronts[0] is line.front:  # Or each reopening would leave a copy behind.
            heappop(self._fronts)
        line.closed, line.front = True, None

    def open(self, line: Line) -> None:
        heap = line.heap
        while heap and heap[0][4].entry is not heap[0]:
            heappop(heap)
        line.closed, line.front = False, heap[0] if heap else None
        if heap:
            heappush(self._fronts, heap[0])
        elif self.lines.get(line.needs) is line:
            del self.lines[line.needs]

    def open_all(self) -> None:
        for line in [line for line in self.lines.values() if line.closed]:
            self.open(line)

    def tell_apart_at(self, memory: int) -> None:
        """Parts the jobs that a worker with this much memory could run from those that it could not."""
        sizes = self._worker_memories
        if memory in sizes[(at := bisect_left(sizes, memory)) : at + 1]:
            return
        mixed = self._least_alike(memory + 1)
        sizes.insert(at, memory)
        entries = [it for line in self.lines.values() if line.needs.memory == mixed for it in line.heap]
        for job in [entry[4] for entry in entries if entry[4].entry is entry]:
            self.remove(job)
            self.add(job)

    def _least_alike(self, memory: int) -> int:
        """Sizes within a factor of two that fit the same workers are alike."""
        too_small = self._worker_memories[bisect_left(self._worker_memories, memory) - 1]
        return max(too_small + 1, 1 << memory.bit_length() - 1)

    def _compact(self) -> None:
        self._removals = 0
        self._fronts = []
        for line in list(self.lines.values()):
            line.heap = [entry for entry in line.heap if entry[4].entry is entry]
            heapify(line.heap)
            if not (line.closed and line.heap):
                self.open(line)


def _length(options: Options) -> float:
    return options.grace if options.time is None else options.time
