"""For `why`: where one unfinished job stands, in words, and the command that would help."""

from __future__ import annotations

import shlex

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import Standing, Wants
from actorsched.nodes.protocol.sizes import show_size
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.protocol.wording import NEEDS
from actorsched.nodes.scheduling.explaining import obstacles
from actorsched.nodes.scheduling.jobs.dependencies import Dependencies
from actorsched.nodes.scheduling.jobs.jobs import WITH_A_WORKER, Job
from actorsched.nodes.scheduling.jobs.table import Table
from actorsched.nodes.scheduling.placement import gpus
from actorsched.nodes.scheduling.records import Intent
from actorsched.nodes.scheduling.workers.fleet import Fleet, Worker

LONGEST_CHAIN = MOST_COUNTED = 10_000


def standing(
    job_id: int, table: Table, fleet: Fleet, dependencies: Dependencies, now: float, disk_full: bool
) -> Standing:
    """For a job that waits for others, it is that of the first in the chain which does not."""
    chain = [job_id]
    while (job := table.find(chain[-1])) and job.state is State.WAITING and len(chain) < LONGEST_CHAIN:
        if (awaited := dependencies.awaited_by(job.submission)) is None:
            break
        chain.append(awaited)
    text, command, needs = _of(chain[-1], job, table, fleet, now, disk_full)
    return Standing(chain[1] if len(chain) > 1 else None, chain[-1], text, command, needs)


_Words = tuple[str, str, Wants]


def _of(job_id: int, job: Job | None, table: Table, fleet: Fleet, now: float, disk_full: bool) -> _Words:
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
        assert job.worker is not None
        return _with_a_worker(name, job, fleet.workers[job.worker])
    if disk_full:
        return "is queued, but the distributor's disk is full, so no job starts", "status", "time"
    if job.intent is Intent.FAIL:
        text = f"is set aside for a moment: {obstacles.held_back(job, fleet)}"
        return _with_pause((text, "workers", "time"), [fleet.workers[job.worker or ""]])
    if job.parked:
        return f"is set aside for a moment: {job.reason or 'it is to test a worker'}", "workers", "time"
    if job.quota <= 0:
        limit = job.options.max_running or 0
        text = f"is queued: its array has --max-running {limit}, and as many members are running"
        return text, f"update {whole} --max-running {2 * limit}", "time"
    if not (workers := [worker for worker in fleet.workers.values() if worker.is_present]):
        return "is queued, and there is no worker", "worker", "worker"
    if obstacle := obstacles.find(job.needs, job.options, workers, now):
        text = f"is queued, but {'it ' * obstacle.text.startswith(NEEDS)}{obstacle.text}"
        return text, obstacle.command or f"update {whole} {obstacle.update}", "worker"
    text, command, wants = _in_line(job_id, job, whole, table, [it for it in workers if it.ready], now)
    if job.route and job.route.is_strict:
        text += f"; it {job.reason}"
    return _with_pause((text, command, wants), [it for it in workers if it.could_run(job.needs)])


def _with_pause(words: _Words, workers: list[Worker]) -> _Words:
    if (worker := next((it for it in workers if it.paused), None)) is None:
        return words
    name = worker.node.name
    return f"{words[0]}; worker {name} is paused: {worker.paused}", f"resume {shlex.quote(name)}", "time"


def _with_a_worker(name: str, job: Job, worker: Worker) -> _Words:
    where, booking = f"worker {worker.node.name}", worker.bookings[job.first]
    if worker.lost_at is not None:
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
    if booking.awaits:
        awaited = ids.show_interval(booking.awaits[0])
        text = f"is running on {where}, and lends its slots while it waits for job {awaited}"
        return text, f"jobs {awaited}", "time"
    if booking.success is not None:
        return f"has done its work, and waits for the epilog of {where}", f"wait {name}", "time"
    if job.state is State.SENT:
        return f"has been sent to {where}, and is about to start", f"logs {name} -f", "time"
    return f"is running on {worker.node.describe(booking.gpus)}", f"logs {name} -f", "time"


def _in_line(job_id: int, job: Job, whole: str, table: Table, ready: list[Worker], now: float) -> _Words:
    needs, options = job.needs, job.options
    if not (able := [it for it in ready if it.could_run(needs) and it.has_time_for(options, now)]):
        return "is queued: the workers that could run it are starting or paused", "workers", "time"
    ahead, first, is_exact = table.queue.ahead_of(
        job, lambda others: any(it.could_run(others) for it in able), MOST_COUNTED
    )
    ahead += (job_id - job.first) // job.step
    which = "the worker" if len(able) == 1 else f"the {len(able):,} workers"
    with_gpus = [it for it in able if gpus.pick(options.gpus, it.gpus, it.gpu_use) is not None]
    with_slots = [it for it in with_gpus if it.free >= job.slots_on(it.identity.slots)]
    if needs.losses and (needs.alone or not any(it.has_room_in_group(needs) for it in able)):
        company = "alone" if needs.alone else "beside only a few others of which that is so"
        lack = f"its worker has been lost under it {needs.losses} times, so it runs {company}"
    elif not with_gpus:
        lack = f"too few GPUs are free on {which} that could run it"
    elif not with_slots:
        lack = f"too few slots are free on {which} that could run it"
    elif not any(it.has_room_now(job, now) for it in with_slots):
        lack = f"it needs {show_size(needs.memory)} of memory, and other jobs have reserved too much"
    elif first is not None:
        lack = f"what is free is kept for job {ids.show(first.first)}, which needs more"
    else:
        lack = "it is about to be placed"
    if not ahead:
        return f"is next in the queue: {lack}", "workers", "room"
    place = f"{'' if is_exact else 'more than '}{ahead:,} job{'s' * (ahead != 1)}"
    highest = max(options.priority, first.options.priority if first else options.priority)
    leads_its_array = job_id == job.first and first and first.submission is not job.submission
    target = whole if leads_its_array else ids.show(job_id)
    return f"is queued behind {place}: {lack}", f"update {target} --priority {highest + 1}", "room"
