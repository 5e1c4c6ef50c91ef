"""Why a job cannot start however long it waits, unless something else changes."""

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.sizes import show_excess
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.protocol.work import Identity
from actorsched.nodes.scheduling.dependencies import Dependencies
from actorsched.nodes.scheduling.fleet import Fleet
from actorsched.nodes.scheduling.jobs import Needs
from actorsched.nodes.scheduling.table import Table


def explain(jobs: list[int], table: Table, fleet: Fleet, dependencies: Dependencies) -> list[str | None]:
    workers = [worker.identity for worker in fleet.workers.values() if worker.ready]
    known: dict[Needs, str | None] = {}
    reasons: list[str | None] = []
    for job in map(table.find, jobs):
        if job is not None and job.state is State.QUEUED and workers:
            if (needs := job.needs) not in known:
                known[needs] = _misfit(needs, workers)
            reasons.append(known[needs])
        elif job is not None and job.state is State.WAITING:
            awaited = dependencies.awaited_by(job.submission)
            reasons.append(None if awaited is None else f"waits for job {ids.show(awaited)}")
        else:
            reasons.append(None)
    return reasons


def _misfit(needs: Needs, workers: list[Identity]) -> str | None:
    if any(map(needs.are_within, workers)):
        return None
    if not (suited := [it for it in workers if needs.python in (None, it.python)]):
        theirs = " and ".join(sorted({it.python for it in workers}))
        return f"needs a worker with its client's Python, {needs.python}, and the workers have {theirs}"
    which = "worker" if len(suited) == len(workers) else f"worker with Python {needs.python}"
    if not (wide := [it for it in suited if it.slots >= needs.slots]):
        return f"needs {needs.slots} slots, and the largest {which} has {max(it.slots for it in suited)}"
    which += "" if len(wide) == len(suited) else f" with {needs.slots} slots"
    asked, offered = show_excess(needs.memory, max(it.memory for it in wide))
    return f"needs {asked} of memory, and the largest {which} has {offered}"
