"""The state folder: what has been committed, who owns it, and the pulse."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from msgspec.structs import replace

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import Event
from actorsched.nodes.protocol.messages.requests import AttemptInfo
from actorsched.nodes.protocol.messages.work import CHECKPOINT, STDOUT, Attempt, Identity, Pulse
from actorsched.nodes.scheduling.records import BUNDLE_STEP, Changes, JobRow, NodeRow, SubmissionRow

if TYPE_CHECKING:
    from simulations.seeded.distributor import Distributor
    from simulations.seeded.state_file import StateFile
    from simulations.seeded.wills import Wills


def unbundled(changes: Changes) -> Changes:
    """As the state file has them: with rows of its own for each job of a bundle."""
    submissions = [
        replace(row, number=number, spec=spec, key=None if at else row.key, earlier=())
        for row in changes.submissions
        for at, (number, spec) in enumerate(
            enumerate((*row.earlier, row.spec), row.number - len(row.earlier))
        )
    ]
    jobs = []
    for row in changes.jobs:
        jobs += (
            [replace(row, first=it, last=it, step=1) for it in row.ids] if row.step == BUNDLE_STEP else [row]
        )
    return replace(changes, submissions=submissions, jobs=jobs)


class CommitRecord:
    """The judge's own record of all that was committed. No distributor reads it, and it forgets nothing."""

    def __init__(self) -> None:
        self.environments: dict[bytes, bytes] = {}
        self.submissions: dict[int, SubmissionRow] = {}
        self.keys: dict[bytes, int] = {}
        self.jobs: dict[int, JobRow] = {}
        self.unfinished: dict[int, JobRow] = {}
        self._spans: defaultdict[int, dict[int, JobRow]] = defaultdict(dict)  # By submission.
        self.attempts: dict[Attempt, AttemptInfo] = {}
        # By attempt and stream, and then by where a chunk ends.
        self.output: defaultdict[tuple[Attempt, int], dict[int, bytes]] = defaultdict(dict)
        self.workers: dict[str, Identity] = {}
        self.nodes: dict[tuple[str, str], NodeRow | None] = {}
        self.events: list[Event] = []

    def save(self, changes: Changes) -> None:
        changes = unbundled(changes)
        self.environments |= changes.environments
        for submission in changes.submissions:
            self.submissions[submission.number] = submission
            if submission.key is not None:
                self.keys[submission.key] = submission.number
        for row in changes.jobs:
            self.jobs[row.first] = self.unfinished[row.first] = row
            self._spans[row.first >> ids.BITS][row.first] = row
            if row.finished is not None:
                del self.unfinished[row.first]
        for attempt in changes.attempts:
            self.attempts[attempt.job, attempt.attempt] = attempt
        for chunk in changes.output:
            chunks = self.output[(chunk.job, chunk.attempt), chunk.stream]
            for end in [] if chunk.head is None else [it for it in chunks if it > chunk.head]:
                del chunks[end]
            chunks.setdefault(chunk.offset + len(chunk.data), chunk.data)
        for job, place in changes.stale_checkpoints.items():
            for attempt_of, stream in list(self.output):
                if attempt_of[0] == job and stream >= CHECKPOINT and (attempt_of[1], stream) < place:
                    del self.output[attempt_of, stream]
        self.nodes |= changes.nodes
        self.events += changes.events
        for worker, identity in changes.workers.items():
            if identity is None:
                self.workers.pop(worker, None)
            else:
                self.workers[worker] = identity

    def revive(self, rows: list[JobRow]) -> None:
        """Each takes the place of all or part of a finished row."""
        for row in rows:
            (old,) = self.rows_in((row.first, row.first))
            rest = (old.first, row.first - old.step), (row.last + old.step, old.last)
            kept = [replace(old, first=first, last=last) for first, last in rest if first <= last]
            self.save(Changes(0, jobs=[row, *kept]))

    def unfinished_in(self, interval: ids.Interval) -> list[JobRow]:
        return [row for row in self.unfinished.values() if ids.clip(row.ids, interval)]

    def rows_in(self, interval: ids.Interval) -> list[JobRow]:
        numbers = range(interval[0] >> ids.BITS, min(interval[1] >> ids.BITS, len(self.submissions)) + 1)
        return [row for it in numbers for row in self._spans[it].values() if ids.clip(row.ids, interval)]

    def output_of(self, attempt: Attempt, stream: int = STDOUT) -> bytes:
        """Chunks overlap if they were sent again in other sizes. What is missing reads as zeros."""
        whole = b""
        for end, data in sorted(self.output[attempt, stream].items()):
            whole = whole.ljust(start := end - len(data), b"\0")[:start] + data
        return whole


class Folder:
    def __init__(self, state_file: StateFile) -> None:
        self.state_file = state_file
        self.store = CommitRecord()
        self.wills: Wills = {}
        self.pulse: Pulse | None = None
        self.pulsed_at = 0.0
        self.epoch = 0
        self.owner: Distributor | None = None
        self.address: Distributor | None = None  # Where workers and clients dial.
        self.reserve_spent = False
        self.full_until = self.slow_until = 0.0
