"""The resources that belong to the cluster and not to a worker. Each array with --max-running is one.

Its members can have different limits after an `update`. So the array's count starts at 0 and goes down by one
for each member that is with a worker, and a job brings its own limit along as credit.
"""

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.resources import Grant, Inventory, Need, Shortfall, fit
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER, LiveJob, LiveSubmission
from actorsched.nodes.scheduling.jobs.queue import JobClass, Queue


class ClusterCounts:
    def __init__(self, queue: Queue) -> None:
        self.free = Inventory()
        self.blocked: dict[str, dict[JobClass, None]] = {}  # They are closed until some of it is given back.
        self._queue = queue

    def shortfall(self, job: LiveJob) -> Shortfall | None:
        if (grant := job.submission.cluster_grant) is None or (limit := job.options.max_running) is None:
            return None
        found = fit(grant.needs, self.free, {grant.needs[0].resource: limit})
        return found if isinstance(found, Shortfall) else None

    def room_for(self, job: LiveJob, free: Inventory | None = None) -> int:
        """How many jobs of the range may be sent now. A plan passes its own copy of what is free."""
        if (grant := job.submission.cluster_grant) is None or (limit := job.options.max_running) is None:
            return job.count
        return min(job.count, (free or self.free).room_for(grant.needs, {grant.needs[0].resource: limit}))

    def block(self, job: LiveJob, job_class: JobClass, shortfall: Shortfall) -> None:
        """Has the queue pass the job over until some of what it lacks is given back.

        The array gets a class of its own, so that one step shuts out all its ranges, and one lets them back.
        """
        job.submission.has_reached_limit = True
        if job_class.requirements.array_limit is None:
            self._queue.remove(job)
            self._queue.add(job)
        else:
            self._queue.close(job_class)
            self.blocked.setdefault(shortfall.need.resource, {})[job_class] = None

    def on_limited(self, job: LiveJob) -> None:
        """The job has a --max-running, from the start or by an `update`."""
        submission = job.submission
        if submission.cluster_grant is None and ids.is_member(job.first):
            submission.cluster_grant = Grant((Need(name := _name(submission), 1),))
            self.free.counts[name] = -sum(member.state in WITH_A_WORKER for member in submission.jobs)

    def give_back(self, grant: Grant) -> None:
        self.free.give_back(grant)
        for need in grant.needs:
            self._unblock(need.resource)

    def on_finished(self, submission: LiveSubmission) -> None:
        del self.free.counts[name := _name(submission)]
        self._unblock(name)

    def _unblock(self, resource: str) -> None:
        for job_class in self.blocked.pop(resource, ()):
            self._queue.open(job_class)


def _name(array: LiveSubmission) -> str:
    return f"array {array.row.number}"
