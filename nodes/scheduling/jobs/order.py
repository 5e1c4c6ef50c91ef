"""The queue's order within a priority. Ties go to the job that was submitted first."""

from collections.abc import Callable

from msgspec import Struct


class QueuedJob(Struct, frozen=True):
    """What a sort key is given: one for a job, and one for a whole array."""

    id: int
    name: str
    command: tuple[str, ...]  # It is as typed, with its placeholders.
    cwd: str
    slots: int
    time: float | None
    priority: int
    submitted: float  # This is Unix time.


SortKey = tuple[object, ...]
QueueOrder = Callable[[QueuedJob], SortKey]


def shortest(job: QueuedJob) -> SortKey:
    return (job.time is None, job.time)
