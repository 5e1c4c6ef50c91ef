"""A worker that lacks a job's folder or program is avoided for such jobs. If all lack it, the job fails."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.specs import Spec
from actorsched.nodes.scheduling.jobs.jobs import Job, Route
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.workers.fleet import Fleet, Worker

KEPT_FOR = 60.0  # Then further jobs try those workers again, since what they lacked may have been put there.


@dataclass(slots=True)
class _Lack:
    until: float
    reason: str
    nodes: set[str] = field(default_factory=set)


class Lacks:
    def __init__(self, table: Table, fleet: Fleet) -> None:
        self._table, self._fleet = table, fleet
        self.known: OrderedDict[Hashable, _Lack] = OrderedDict()  # The oldest first.

    def on_lack(
        self, worker: Worker, job: Job, reason: str, avoided: Route | None, now: float
    ) -> Route | None:
        """Returns the job's way round the workers that lack it, if there is one."""
        lack = self.known.setdefault(_key(job, job.submission.row.spec), _Lack(now + KEPT_FOR, reason))
        lack.nodes.add(worker.node.name)
        return self._route(job, lack.nodes | (avoided.avoid if avoided and avoided.is_strict else set()))

    def on_success(self, worker: Worker, job: Job) -> None:
        if lack := self.known.get(_key(job, job.submission.row.spec)):
            lack.nodes.discard(worker.node.name)

    def steer(self, span: Job) -> bool:
        """For the next to be placed. Returns whether it has got a new route, and so another line."""
        earlier = span.submission.earlier
        lack = self.known.get(_key(span, earlier[0] if earlier else span.submission.row.spec))
        avoided = span.route.avoid if span.route else frozenset()
        if lack is None or lack.nodes <= avoided or not (route := self._route(span, lack.nodes | avoided)):
            return False
        job = self._table.isolate(span, (span.first, span.first)) if span.is_bundle else span
        job.reason = job.reason or f"waits for another worker: {lack.reason}"
        self._table.touch(job)
        self._table.route(job, route)
        return True

    def review(self, now: float) -> None:
        """A job whose other workers have all gone is tried once more where it could not start."""
        while self.known and next(iter(self.known.values())).until <= now:
            self.known.popitem(last=False)
        for line in [
            it for it in self._table.queue.lines.values() if it.needs.route and it.needs.route.is_strict
        ]:
            jobs = self._table.queue.jobs_of(line)
            if (job := next(jobs, None)) and job.route and not self._route(job, job.route.avoid):
                for each in [job, *jobs]:
                    self._table.route(each, None)

    def _route(self, job: Job, nodes: set[str] | frozenset[str]) -> Route | None:
        is_possible = self._fleet.could_place(job, nodes, however_late=True)
        return Route(frozenset(nodes), is_strict=True) if is_possible else None


def _key(job: Job, spec: Spec) -> Hashable:
    """What a worker must have for the job to start."""
    folders = [path.rpartition("/")[0] for path in (spec.output, spec.error) if path]
    paths = spec.cwd, spec.argv[0] if spec.argv else spec.name, *folders
    is_its_own = ids.is_member(job.first) and any("{" in path for path in paths)
    return job.first if is_its_own else (job.submission.row.environment, spec.env, *paths)
