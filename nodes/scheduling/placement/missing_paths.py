"""A worker that lacks a job's folder or program is avoided for such jobs. If all lack it, the job fails."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field

from actorsched.nodes.protocol import first_command, ids, reasons
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import Spec
from actorsched.nodes.scheduling.jobs.jobs import LiveJob, Route
from actorsched.nodes.scheduling.jobs.queue import jobs_in
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import WorkerState

KEPT_FOR = 60.0  # Then further jobs try those workers again, since what they lacked may have been put there.
LOOK_AHEAD = 200  # If so many lines of `--commands` lack the same, the rest are taken to lack it too.


@dataclass(slots=True)
class _MissingPath:
    until: float
    reason: JobReason | None
    nodes: set[str] = field(default_factory=set)


class MissingPaths:
    def __init__(self, table: JobTable, fleet: Fleet) -> None:
        self._table, self._fleet = table, fleet
        self.known: OrderedDict[Hashable, _MissingPath] = OrderedDict()  # The oldest comes first.

    def on_missing(
        self, worker: WorkerState, job: LiveJob, reason: JobReason | None, avoided: Route | None, now: float
    ) -> Route | None:
        """Returns the job's way round the workers that lack it, if there is one."""
        missing = self.known.setdefault(_key(job, job.first), _MissingPath(now + KEPT_FOR, reason))
        if _is_commands(job.submission.row.spec) and job.attempt == 1:  # Its route may be another line's.
            avoided = None
        missing.nodes.add(worker.node.name)
        return self._route(job, missing.nodes | (avoided.avoid if avoided and avoided.is_strict else set()))

    def on_success(self, worker: WorkerState, job: LiveJob) -> None:
        if missing := self.known.get(_key(job, job.first)):
            missing.nodes.discard(worker.node.name)

    def steer(self, job_range: LiveJob) -> bool:
        """Returns whether the job that is next to be placed has got a new route, and so another class."""
        earlier = job_range.submission.earlier
        missing = self.known.get(_key(job_range, job_range.first, earlier[0] if earlier else None))
        avoided = job_range.route.avoid if job_range.route else frozenset()
        if (
            missing is None
            or missing.nodes <= avoided
            or not (route := self._route(job_range, missing.nodes | avoided))
        ):
            return False
        job = self._table.isolate(job_range, (job_range.first, self._last_alike(job_range, missing)))
        self._table.set_reason(job, job.reason or reasons.waits_for_another_worker(missing.reason))
        self._table.route(job, route)
        return True

    def review(self, now: float) -> None:
        """A job whose other workers have all gone is tried once more where it could not start."""
        while self.known and next(iter(self.known.values())).until <= now:
            self.known.popitem(last=False)
        for job_class in list(self._table.queue.classes.values()):
            if not ((route := job_class.requirements.route) and route.is_strict):
                continue
            jobs = jobs_in(job_class.heap)
            if (job := next(jobs, None)) and job.route and not self._route(job, job.route.avoid):
                for each in [job, *jobs]:
                    self._table.route(each, None)

    def _last_alike(self, job_range: LiveJob, missing: _MissingPath) -> int:
        """The last of the range's first jobs that must avoid those workers."""
        if job_range.is_bundle:
            return job_range.first
        for member in job_range.ids[1:LOOK_AHEAD] if _is_commands(job_range.submission.row.spec) else ():
            if (its := self.known.get(_key(job_range, member))) is None or its.nodes != missing.nodes:
                return member - job_range.step
        return job_range.last

    def _route(self, job: LiveJob, nodes: set[str] | frozenset[str]) -> Route | None:
        is_possible = self._fleet.could_place(job, nodes, however_late=True)
        return Route(frozenset(nodes), is_strict=True) if is_possible else None


def _is_commands(spec: Spec) -> bool:
    return not spec.argv and spec.function is None


def _key(job_range: LiveJob, job: int, spec: Spec | None = None) -> Hashable:
    """What a worker must have for that job of the range to start."""
    spec = spec or job_range.submission.row.spec
    folders = [path.rpartition("/")[0] for path in (spec.output, spec.error) if path]
    program = _program(job_range, job, spec)
    paths = spec.cwd, program, *folders
    is_its_own = ids.is_member(job) and ("$" in program or any("{" in path for path in paths))
    return job if is_its_own else (job_range.submission.row.environment, spec.env, *paths)


def _program(job_range: LiveJob, job: int, spec: Spec) -> str:
    """A shell job goes by its first command, since every worker has the shell."""
    if spec.function is not None:
        return spec.name
    if spec.argv:
        script, otherwise = first_command.script_of(spec.argv), spec.argv[0]
    else:
        script, otherwise = next(iter(job_range.submission.values(job & ids.SINGLE)), None), spec.name
    return (script and first_command.word(script)) or otherwise
