"""The views of the cluster as a whole: the overview, workers, the timeline and the supervision trees."""

from collections import Counter
from fnmatch import fnmatchcase

from actorsched.client.explaining.describing import natural_order
from actorsched.client.remote import Remote
from actorsched.dashboard import jobs
from actorsched.dashboard.query import Json, Query, containing, given
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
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
GLIMPSE = 6  # Rows of each list in the overview.


def overview(remote: Remote, query: Query) -> Json:
    counts, crew = remote.count(Selection()), _sorted(remote.workers())
    events = remote.ask(ReadEvents(limit=GLIMPSE), Events).events
    latest = remote.ask(ReadOverview(limit=GLIMPSE), Overview).submissions
    return {
        "counts": counts,
        "crew": _totals(crew),
        "troubled": [fields(it, "name", "state", "reason") for it in crew[:3] if _is_troubled(it)],
        "history": remote.ask(ReadHistory(given(query, "window", Window, 600.0)), History),
        "submissions": [jobs.submission(it) for it in latest],
        "failures": jobs.failures(remote, ids.EVERYTHING) if counts[State.FAILED] else None,
        "events": [fields(it, "number", "at", "kind", "text") for it in reversed(events)],
    }


def workers(remote: Remote, query: Query) -> Json:
    crew, start = _sorted(remote.workers()), given(query, "from", Size, 0)
    glob, state = (containing(query.get("q", "")) or "*").replace("[", "[[]"), query.get("state")
    found = [
        it
        for it in crew
        if state in (None, "", it.state)
        and any(fnmatchcase(word, glob) for word in (it.name, it.host, *it.labels))
    ]
    more = start + PAGE < len(found)
    return {
        "crew": _totals(crew),
        "workers": found[start : start + PAGE],
        "next": start + PAGE if more else None,
    }


def timeline(remote: Remote, query: Query) -> Json:
    request = ReadTimeline(given(query, "window", Window, 600.0), containing(query.get("q", "")))
    found = remote.ask(request, Timeline)
    lanes = [
        fields(lane) | {"stints": [fields(it) | {"job": ids.show(it.job)} for it in lane.stints]}
        for lane in sorted(found.lanes, key=lambda lane: natural_order(lane.worker))
    ]
    return fields(found) | {"lanes": lanes}


def actors(remote: Remote, query: Query) -> Json:
    names = sorted({it.name for it in remote.workers() if it.state != "lost"}, key=natural_order)
    name = query.get("worker") or next(iter(names), None)
    shown = {"names": names, "name": name, "distributor": remote.ask(ReadTree(), Tree).roots}
    try:
        return shown | {"worker": name and remote.ask(ReadTree(name), Tree).roots}
    except BadInput as problem:
        return shown | {"problem": str(problem)}


def _totals(crew: list[WorkerInfo]) -> Json:
    present = [it for it in crew if it.state != "lost"]
    gpus = usable_gpus(present)
    return {
        "states": Counter(it.state for it in crew),
        "present": len(present),
        "slots": sum(it.usable_slots for it in present),
        "slots_used": sum(it.slots_used for it in present),
        "gpus": len(gpus),
        "gpus_used": sum(gpu.reserved > 0 for gpu in gpus),
        "gpus_drained": sum(
            bool(it.drained_by) or gpu.state == "drained" for it in present for gpu in it.gpus
        ),
    }


def _sorted(crew: list[WorkerInfo]) -> list[WorkerInfo]:
    """Among a thousand, those that need attention must be on the first page."""
    return sorted(crew, key=lambda it: (not _is_troubled(it), natural_order(it.name)))


def _is_troubled(worker: WorkerInfo) -> bool:
    return worker.state != "starting" and worker.reason is not None
