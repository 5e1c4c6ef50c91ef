"""For `why`: where one unfinished job stands, in words, and the command that would help."""

from __future__ import annotations

import shlex
from itertools import islice

from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.messages.cluster import Standing, Wants
from actorsched.nodes.protocol.resources import WORDING, Shortfall, needs_of
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.scheduling.explaining import obstacles
from actorsched.nodes.scheduling.jobs.dependencies import Dependencies
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER, Aside, LiveJob
from actorsched.nodes.scheduling.jobs.queue import jobs_in
from actorsched.nodes.scheduling.jobs.table import JobTable
from actorsched.nodes.scheduling.records import Intent
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import WorkerState

LONGEST_CHAIN = MOST_COUNTED = 10_000


def standing(
    job_id: int, table: JobTable, fleet: Fleet, dependencies: Dependencies, now: float, disk_full: bool
) -> Standing:
    """If the job waits for others, the answer is about the first job in that chain which does not."""
    chain = [job_id]
    while (job := table.find(chain[-1])) and job.state is State.WAITING and len(chain) < LONGEST_CHAIN:
        if (awaited := dependencies.awaited_by(job.submission)) is None:
            break
        chain.append(awaited)
    text, command, needs = _of(chain[-1], job, table, fleet, now, disk_full)
    return Standing(chain[1] if len(chain) > 1 else None, chain[-1], text, command, needs)


_Words = tuple[str, str, Wants]


def _of(
    job_id: int, job: LiveJob | None, table: JobTable, fleet: Fleet, now: float, disk_full: bool
) -> _Words:
    name = ids.show(job_id)
    if job is None:
        return "has just finished", f"why {name}", "time"
    if job.is_bundle:
        job = table.isolate(job, (job_id, job_id))
    whole = ids.show_interval(ids.whole(job_id >> ids.BITS))  # What helps one member helps them all.
    if job.state is State.WAITING:
        return "waits for others in its turn", f"why {name}", "time"
    if job.state is State.HELD:
        return "is held", f"release {ids.show_interval((job.first, job.last))}", "user"
    if job.state in WITH_A_WORKER:
        return _with_a_worker(name, job, fleet)
    if disk_full:
        return "is queued, but the distributor's disk is full, so no job starts", "status", "time"
    if job.aside is Aside.FAILURE_IN_DOUBT:
        text = f"is set aside for a moment: {obstacles.held_back(job, fleet)}"
        return _with_pause((text, "workers", "time"), [fleet.workers[job.previous_worker or ""]])
    if job.is_kept_by_health:
        return f"is set aside for a moment: {job.reason or 'it is to test a worker'}", "workers", "time"
    if not table.cluster.room_for(job):
        limit = job.options.max_running or 0
        text = f"is queued: its array has --max-running {limit}, and as many members are running"
        return text, f"update {whole} --max-running {2 * limit}", "time"
    if not (workers := [worker for worker in fleet.workers.values() if worker.is_present]):
        return "is queued, and there is no worker", "worker", "worker"
    if obstacle := obstacles.find(job.requirements, job.options, workers, now):
        text = f"is queued, but {reasons.as_clause(obstacle.reason)}"
        return text, obstacle.command or f"update {whole} {obstacle.update}", "worker"
    text, command, wants = _in_queue(job_id, job, whole, table, workers, now)
    if job.route and job.route.is_strict:
        text += f"; it {job.reason}"
    return _with_pause(
        (text, command, wants), [worker for worker in workers if worker.could_run(job.requirements)]
    )


def _with_pause(words: _Words, workers: list[WorkerState]) -> _Words:
    if (worker := next((worker for worker in workers if worker.paused), None)) is None:
        return words
    name = worker.node.name
    return f"{words[0]}; worker {name} is paused: {worker.paused}", f"resume {shlex.quote(name)}", "time"


def _with_a_worker(name: str, job: LiveJob, fleet: Fleet) -> _Words:
    worker = fleet.holder(job)
    where, booking = f"worker {worker.node.name}", worker.bookings[job.first]
    if worker.is_lost:
        text = f"was on {where}, which fell silent; as a --once job it waits up to an hour for it"
        return text, f"cancel {name}", "user"
    if worker.connection is None:
        text = f"is with {where}, which is not connected; it moves on if that is not back within its lease"
        return text, "workers", "time"
    if job.intent is Intent.CANCEL or booking.eviction:
        what = "cancelled" if job.intent is Intent.CANCEL else f"evicted ({booking.eviction})"
        return (
            f"is being {what}; {where} kills it when its {job.options.grace:g} s of grace are over",
            f"wait {name}",
            "time",
        )
    if job.reason is not None:
        return f"is with {where}, and {job.reason}", f"cancel {name}", "time"
    if loan := fleet.loans.get(booking):
        awaited = ids.show_interval(loan.awaits[0])
        text = f"is running on {where}, and lends its slots while it waits for job {awaited}"
        return text, f"jobs {awaited}", "time"
    if booking.success is not None:
        return f"has done its work, and waits for the epilog of {where}", f"wait {name}", "time"
    if job.state is State.SENT:
        return f"has been sent to {where}, and is about to start", f"logs {name} -f", "time"
    return f"is running on {worker.node.describe(booking.gpus)}", f"logs {name} -f", "time"


def _in_queue(
    job_id: int, job: LiveJob, whole: str, table: JobTable, present: list[WorkerState], now: float
) -> _Words:
    requirements, options = job.requirements, job.options
    workers = [
        worker
        for worker in present
        if worker.ready and worker.could_run(requirements) and worker.has_time_for(options, now)
    ]
    if not workers:
        return "is queued: the workers that could run it are starting or paused", "workers", "time"
    entries = table.queue.ahead_of(job, lambda others: any(worker.could_run(others) for worker in workers))
    rivals = [rival for rival in jobs_in(islice(entries, MOST_COUNTED)) if table.cluster.room_for(rival)]
    is_exact = next(entries, None) is None
    first = min(rivals, key=lambda rival: (rival.urgency, rival.last), default=None)
    lack = _lack(job, workers, now)
    if lack is None and first is not None:
        lack = f"what is free is kept for job {ids.show(first.first)}, which needs more"
    lack = lack or "it is about to be placed"
    if not (ahead := sum(rival.count for rival in rivals) + (job_id - job.first) // job.step):
        return f"is next in the queue: {lack}", "workers", "room"
    place = f"{'' if is_exact else 'more than '}{ahead:,} job{'s' * (ahead != 1)}"
    highest = max(options.priority, first.options.priority if first else options.priority)
    leads_its_array = job_id == job.first and first and first.submission is not job.submission
    target = whole if leads_its_array else ids.show(job_id)
    return f"is queued behind {place}: {lack}", f"update {target} --priority {highest + 1}", "room"


def _lack(job: LiveJob, workers: list[WorkerState], now: float) -> str | None:
    """Why none of the workers that could run the job has room for it now, if that is so."""
    requirements = job.requirements
    if requirements.alone or not any(worker.has_room_in_group(job) for worker in workers):
        company = "alone" if requirements.alone else "beside only a few others of which that is so"
        return f"its worker has been lost under it {job.losses} times, so it runs {company}"
    found = [worker.fit_now(job, requirements, now) for worker in workers]
    if any(found):
        return None
    # The worker that meets the most needs says best what is lacking.
    unmet = {shortfall.need for shortfall in found if isinstance(shortfall, Shortfall)}
    need = max(unmet, key=needs_of(job.options).index)
    if (words := WORDING[need.resource]).is_bytes:
        return f"it needs {words.amount(need.amount)}, and other jobs have reserved too much"
    which = "the worker" if len(workers) == 1 else f"the {len(workers):,} workers"
    return f"too few {words.many} are free on {which} that could run it"
