"""What an allocator's next worker will have, and how long an allocation must be for it."""

import math

from msgspec.structs import replace

from actorsched.nodes.protocol import lifetime
from actorsched.nodes.protocol.messages.allocations import ObservedShape, Offer, Plan

JOINING = 3.0  # A worker takes this long from its start to its first job.
SLACK = 30.0  # This allows for a start that is slower than any so far.


def learn(
    shape: ObservedShape | None, seen: Offer, plan: Plan, time: float | None, checks: float
) -> ObservedShape:
    """Nodes differ, and what one has had, another may: the most of each counts.

    `time` is the length of its allocation, and `checks` how long it took from joining to being ready.
    """
    life = seen.time_limit
    start = 0.0 if time is None or life is None or life == plan.offer.time_limit else max(0.0, time - life)
    start += checks
    if shape is None:
        return ObservedShape(seen, start, start)
    known = shape.offer
    most = {name: max(getattr(known, name), getattr(seen, name)) for name in ("slots", "memory", "gpus")}
    starts = min(start, shape.quickest_start), max(start, shape.slowest_start)
    return ObservedShape(replace(seen, **most), *starts)


def expected(plan: Plan, shape: ObservedShape | None, time: float | None) -> Offer:
    """Returns what a worker will have in an allocation of that length."""
    offer, lives = plan.offer, [plan.offer.time_limit or math.inf]
    if shape is not None:
        seen = shape.offer
        offer = replace(offer, slots=seen.slots, memory=seen.memory, gpus=seen.gpus, python=seen.python)
    if time is not None:
        lives.append(time - (shape.quickest_start if shape else 0.0))
    limit = None if min(lives) == math.inf else min(lives) - JOINING
    return replace(offer, time_limit=limit, is_cut_short=time != plan.time)


def time_to_ask(plan: Plan, shape: ObservedShape | None, needed: float) -> float | None:
    if plan.time is None:
        return None
    wanted = min(plan.time, needed + JOINING + SLACK + (shape.slowest_start if shape else 0.0))
    return min(plan.time, 60.0 * math.ceil((wanted + lifetime.margin(wanted)) / 60))
