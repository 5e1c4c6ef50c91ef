"""The views of the whole cluster: the overview, workers, allocators, the timeline and the actors."""

from collections import Counter
from fnmatch import fnmatchcase

from actorsched.client.explaining.describing import natural_order
from actorsched.client.remote import Remote
from actorsched.dashboard import jobs
from actorsched.dashboard.query import Json, Query, containing, given
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.allocations import AllocatorInfo
from actorsched.nodes.protocol.messages.cluster import Events, ReadEvents, WorkerInfo, usable_gpus
from actorsched.nodes.protocol.messages.live_views import (
    History,
    Overview,
    ReadHistory,
    ReadOverview,
    ReadTimeline,
    ReadTree,
    Timeline,
    Tree,
    Window,
)
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.messages.work import Size
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.protocol.transport.json_form import fields

PAGE = 50
OVERVIEW_ROWS = 6  # Each list in the overview has this many rows.
MOST_ALLOCATIONS_SHOWN = 30


def overview(remote: Remote, query: Query) -> Json:
    counts, fleet = remote.count(Selection()), _sorted(remote.workers())
    events = remote.ask(ReadEvents(limit=OVERVIEW_ROWS), Events).events
    latest = remote.ask(ReadOverview(limit=OVERVIEW_ROWS), Overview).submissions
    return {
        "counts": counts,
        "totals": _totals(fleet),
        "troubled": [
            fields(worker, "name", "state", "reason") for worker in fleet[:3] if _is_troubled(worker)
        ],
        "history": remote.ask(ReadHistory(given(query, "window", Window, 600.0)), History),
        "submissions": [jobs.submission(info) for info in latest],
        "failures": jobs.failures(remote, ids.EVERYTHING) if counts[State.FAILED] else None,
        "events": [fields(event, "number", "at", "kind", "text") for event in reversed(events)],
    }


def workers(remote: Remote, query: Query) -> Json:
    fleet, start = _sorted(remote.workers()), given(query, "from", Size, 0)
    glob, state = (containing(query.get("q", "")) or "*").replace("[", "[[]"), query.get("state")
    found = [
        worker
        for worker in fleet
        if state in (None, "", worker.state)
        and any(fnmatchcase(word, glob) for word in (worker.name, worker.host, *worker.labels))
    ]
    more = start + PAGE < len(found)
    return {
        "totals": _totals(fleet),
        "workers": found[start : start + PAGE],
        "next": start + PAGE if more else None,
    }


def timeline(remote: Remote, query: Query) -> Json:
    request = ReadTimeline(given(query, "window", Window, 600.0), containing(query.get("q", "")))
    found = remote.ask(request, Timeline)
    lanes = [
        fields(lane) | {"stints": [fields(stint) | {"job": ids.show(stint.job)} for stint in lane.stints]}
        for lane in sorted(found.lanes, key=lambda lane: natural_order(lane.worker))
    ]
    return fields(found) | {"lanes": lanes}


def actors(remote: Remote, query: Query) -> Json:
    names = sorted({worker.name for worker in remote.workers() if worker.state != "lost"}, key=natural_order)
    name = query.get("worker") or next(iter(names), None)
    shown = {"names": names, "name": name, "distributor": remote.ask(ReadTree(), Tree).roots}
    try:
        return shown | {"worker": name and remote.ask(ReadTree(name), Tree).roots}
    except BadInput as problem:
        return shown | {"problem": str(problem)}


def allocations(remote: Remote, query: Query) -> Json:
    """Setup commands and arguments can hold secrets, so they are left out."""
    return {"allocators": [_allocator(allocator) for allocator in remote.allocators()]}


def _allocator(info: AllocatorInfo) -> Json:
    latest = sorted(
        info.progress.allocations, key=lambda allocation: (allocation.state.is_over, -allocation.submitted)
    )[:MOST_ALLOCATIONS_SHOWN]
    shown = "launch", "id", "host", "state", "reason", "given_up", "time", "submitted", "workers"
    return {
        **fields(info, "id", "state"),
        **fields(info.plan, "system", "most", "offer", "time", "nodes"),
        **fields(info.progress, "problem", "retry_at", "misfit"),
        "counts": Counter(allocation.state for allocation in info.live),
        "allocations": [fields(allocation, *shown) for allocation in latest],
    }


def _totals(fleet: list[WorkerInfo]) -> Json:
    present = [worker for worker in fleet if worker.state != "lost"]
    gpus = usable_gpus(present)
    return {
        "states": Counter(worker.state for worker in fleet),
        "present": len(present),
        "slots": sum(worker.usable_slots for worker in present),
        "slots_used": sum(worker.slots_used for worker in present),
        "gpus": len(gpus),
        "gpus_used": sum(gpu.reserved > 0 for gpu in gpus),
        "gpus_drained": sum(
            bool(worker.drained_by) or gpu.state == "drained" for worker in present for gpu in worker.gpus
        ),
    }


def _sorted(fleet: list[WorkerInfo]) -> list[WorkerInfo]:
    """Among a thousand, those that need attention must be on the first page."""
    return sorted(fleet, key=lambda worker: (not _is_troubled(worker), natural_order(worker.name)))


def _is_troubled(worker: WorkerInfo) -> bool:
    return worker.state != "starting" and worker.reason is not None
