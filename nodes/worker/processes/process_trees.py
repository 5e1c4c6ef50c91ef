"""The live attempts and their processes, as the loop and the sweeper's thread share them."""

import itertools
import time
from dataclasses import dataclass

from actorsched.nodes.protocol.messages.work import Attempt
from actorsched.nodes.worker.processes import out_of_memory, shared_memory
from actorsched.nodes.worker.processes.attempt_marks import Marks


@dataclass(frozen=True, slots=True)
class MemoryLimit:
    size: int
    attempt: Attempt
    inherited: bool = False


@dataclass(slots=True, eq=False)
class ProcessTree:
    """The processes of one attempt. A template's, interpreter's or hook's go by an attempt of job 0."""

    attempt: Attempt
    kills: out_of_memory.Kills  # The worker's.
    leader: int = 0
    peak_memory: int = 0  # The most that a scan has seen.
    cpu_seconds: float = 0.0  # The same. The kernel's figure leaves out children that were not waited for.
    forks: bool = False  # A template's. Its children have trees of their own, once we have heard of them.
    limit: MemoryLimit | None = None
    gpus: tuple[str, ...] = ()
    shared_before: shared_memory.Listing | None = None  # A job's, from when it began.
    segments: shared_memory.Segments | None = None  # Of shared memory, which it has made.
    is_killed: bool = False


class ProcessTrees:
    """The live attempts. The loop writes this and the thread reads it: a message could arrive after a scan
    that has already seen the new process, which would then be taken for a stray."""

    def __init__(self) -> None:
        self.live: dict[Attempt, ProcessTree] = {}
        self.worker_id, self.marks = "", Marks("")
        self.changes = 0
        self.oom_kills = out_of_memory.Kills()
        self._serials = itertools.count(1)
        self._gpus_freed_at: dict[str, float] = {}

    def reset(self, worker_id: str) -> None:
        self.live, self.worker_id, self.marks = {}, worker_id, Marks(worker_id)
        self.changes += 1

    def add(self, attempt: Attempt) -> ProcessTree:
        return self.live.setdefault(attempt, ProcessTree(attempt, self.oom_kills))

    def add_own(self, gpus: tuple[str, ...] = ()) -> ProcessTree:
        """For processes that are no attempt's."""
        tree = self.add((0, next(self._serials)))
        tree.gpus = gpus
        return tree

    def remove(self, attempt: Attempt) -> None:
        if (tree := self.live.get(attempt)) is not None:
            for gpu in tree.gpus:
                self._gpus_freed_at[gpu] = time.monotonic()
            del self.live[attempt]
            self.changes += 1

    def gpus_held(self, since: float) -> set[str]:
        held = {gpu for tree in self.live.copy().values() for gpu in tree.gpus}
        return held | {gpu for gpu, at in self._gpus_freed_at.copy().items() if at >= since}
