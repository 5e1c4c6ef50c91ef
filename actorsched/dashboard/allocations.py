"""The view of allocators. Their setup commands and arguments can hold secrets, so they are left out."""

from collections import Counter

from actorsched.client.remote import Remote
from actorsched.dashboard.query import Json, Query
from actorsched.nodes.protocol.messages.allocations import AllocatorInfo
from actorsched.nodes.protocol.transport.json_form import fields

MOST_ROWS = 30


def listing(remote: Remote, query: Query) -> Json:
    return {"allocators": [_allocator(allocator) for allocator in remote.allocators()]}


def _allocator(info: AllocatorInfo) -> Json:
    latest = sorted(
        info.progress.allocations, key=lambda allocation: (allocation.state.is_over, -allocation.submitted)
    )[:MOST_ROWS]
    shown = "launch", "id", "host", "state", "reason", "given_up", "time", "submitted", "workers"
    return {
        **fields(info, "id", "state"),
        **fields(info.plan, "system", "most", "offer", "time", "nodes"),
        **fields(info.progress, "problem", "retry_at", "misfit"),
        "counts": Counter(allocation.state for allocation in info.live),
        "allocations": [fields(allocation, *shown) for allocation in latest],
    }
