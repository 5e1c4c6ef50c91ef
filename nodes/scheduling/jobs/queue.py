"""The queued jobs, most urgent first.

Jobs with equal requirements form a class, with a heap of its own. When the first job of a class cannot run,
that one look settles them all.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush

from msgspec import Struct
from msgspec.structs import replace

from actorsched.nodes.protocol.resources import FEW_SIZES, Inventory, Need
from actorsched.nodes.protocol.specs import Options
from actorsched.nodes.scheduling.jobs.jobs import LiveJob, Requirements, Urgency


class JobClass:
    __slots__ = ("briefest", "closed", "front", "heap", "requirements")

    def __init__(self, requirements: Requirements, options: Options) -> None:
        self.requirements = requirements
        self.heap: list[QueueEntry] = []
        self.front: QueueEntry | None = None  # This entry stands for the class in the queue's own heap.
        self.closed = False
        self.briefest = options  # No job that it has held needs less of a worker's life.


class QueueEntry(Struct, order=True):
    """It counts only while its job has its ticket. The others are dropped when they come up."""

    urgency: Urgency
    last: int  # A range is ranked by its last id, which stays while members are taken off its front.
    ticket: int
    job: LiveJob
    job_class: JobClass


def jobs_in(entries: Iterable[QueueEntry]) -> Iterator[LiveJob]:
    return (entry.job for entry in entries if entry.job.ticket == entry.ticket)


class Queue:
    def __init__(self) -> None:
        self.classes: dict[Requirements, JobClass] = {}
        self.fronts: list[QueueEntry] = []  # This heap has the first entry of each open class.
        self.size = 0
        self._most_urgent_arrival: Urgency | None = None
        # For each resource, this has every amount that a worker has offered, in order.
        self._worker_sizes: defaultdict[str, list[int]] = defaultdict(lambda: [0])
        self._tickets = 0
        self._removals = 0

    def add(self, job: LiveJob) -> None:
        requirements, urgency = self.class_of(job), job.urgency
        is_promising = False
        if (job_class := self.classes.get(requirements)) is None:
            job_class = self.classes[requirements] = JobClass(requirements, job.options)
        elif job.options is not job_class.briefest and _length(job.options) < _length(job_class.briefest):
            job_class.briefest = job.options
            is_promising = job_class.closed  # It may fit where the others did not.
        self.size += 1
        job.ticket = self._tickets = self._tickets + 1
        heappush(job_class.heap, entry := QueueEntry(urgency, job.last, job.ticket, job, job_class))
        if is_promising:
            self.open(job_class)
        elif job_class.heap[0] is entry and not job_class.closed:
            job_class.front = entry
            heappush(self.fronts, entry)
        if self._most_urgent_arrival is None or urgency < self._most_urgent_arrival:
            self._most_urgent_arrival = urgency

    def remove(self, job: LiveJob) -> None:
        if job.ticket is not None:
            job.ticket = None
            self.size -= 1
            self._removals += 1
            if self._removals > self.size + 1000:
                self._compact()

    def first(self) -> QueueEntry | None:
        """The most urgent job of the open classes."""
        while fronts := self.fronts:
            entry = fronts[0]
            is_front = entry.job_class.front is entry
            if is_front and entry.job.ticket == entry.ticket:
                return entry
            heappop(fronts)
            if is_front:
                self.open(entry.job_class)
        return None

    def pop_most_urgent_arrival(self) -> Urgency | None:
        """The urgency of the most urgent job that has been added since the last call."""
        urgency, self._most_urgent_arrival = self._most_urgent_arrival, None
        return urgency

    def ahead_of(self, job: LiveJob, competes: Callable[[Requirements], bool]) -> Iterator[QueueEntry]:
        """The entries that come before the job, in no order. It looks at no others."""
        own = job.urgency, job.last

        def is_ahead(heap: list[QueueEntry], place: int) -> bool:
            return place < len(heap) and (heap[place].urgency, heap[place].last) < own

        for job_class in self.classes.values():
            heap = job_class.heap
            places = [0] if is_ahead(heap, 0) and competes(job_class.requirements) else []
            while places:
                yield heap[place := places.pop()]
                places += [child for child in (2 * place + 1, 2 * place + 2) if is_ahead(heap, child)]

    def close(self, job_class: JobClass) -> None:
        """Has `first` pass the class over."""
        if self.fronts and self.fronts[0] is job_class.front:  # Each reopening would leave a copy behind.
            heappop(self.fronts)
        job_class.closed, job_class.front = True, None

    def open(self, job_class: JobClass) -> None:
        heap = job_class.heap
        while heap and heap[0].job.ticket != heap[0].ticket:
            heappop(heap)
        job_class.closed, job_class.front = False, heap[0] if heap else None
        if heap:
            heappush(self.fronts, heap[0])
        elif self.classes.get(job_class.requirements) is job_class:
            del self.classes[job_class.requirements]

    def open_all(self) -> None:
        for job_class in [job_class for job_class in self.classes.values() if job_class.closed]:
            self.open(job_class)

    def class_of(self, job: LiveJob) -> Requirements:
        requirements = job.requirements
        for need in requirements.needs:
            if need.resource not in FEW_SIZES:
                return replace(requirements, needs=tuple(map(self._least_alike, requirements.needs)))
        return requirements

    def tell_apart_at(self, offered: Inventory) -> None:
        """Parts the jobs that a worker with this offer could run from those that it could not."""
        for resource in [name for name in (*offered.counts, *offered.items) if name not in FEW_SIZES]:
            sizes, size = self._worker_sizes[resource], offered.available(Need(resource, 1))
            if size in sizes[(place := bisect_left(sizes, size)) : place + 1]:
                continue
            mixed = self._least_alike(Need(resource, size + 1))
            sizes.insert(place, size)
            heaps = [each.heap for each in self.classes.values() if mixed in each.requirements.needs]
            for job in [job for heap in heaps for job in jobs_in(heap)]:
                self.remove(job)
                self.add(job)

    def _least_alike(self, need: Need) -> Need:
        """Amounts within a factor of two that fit the same workers are alike."""
        if need.resource in FEW_SIZES:
            return need
        sizes = self._worker_sizes[need.resource]
        too_small = sizes[bisect_left(sizes, need.amount) - 1]
        return replace(need, amount=max(too_small + 1, 1 << need.amount.bit_length() - 1))

    def _compact(self) -> None:
        self._removals = 0
        self.fronts = []
        for job_class in list(self.classes.values()):
            job_class.heap = [entry for entry in job_class.heap if entry.job.ticket == entry.ticket]
            heapify(job_class.heap)
            if not (job_class.closed and job_class.heap):
                self.open(job_class)


def _length(options: Options) -> float:
    return options.grace if options.time is None else options.time
