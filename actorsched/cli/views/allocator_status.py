"""What the allocators are doing, for `status` and `top`."""

from collections import Counter
from collections.abc import Sequence

from actorsched.cli.terminal.screen import Screen, joined
from actorsched.client.explaining.allocator_outlook import failing
from actorsched.nodes.protocol.messages.allocations import AllocatorInfo, Phase


def headline(screen: Screen, found: Sequence[AllocatorInfo]) -> str | None:
    if not found:
        return None
    live = Counter(
        f"{allocation.state} ({allocation.reason})"
        if allocation.state is Phase.PENDING and allocation.reason
        else str(allocation.state)
        for allocator in found
        for allocation in allocator.live
    )
    counts = ", ".join(f"{count:,} {state}" for state, count in live.most_common()) or "none at present"
    return joined(
        "; ",
        [
            counts,
            *(screen.paint(failing(allocator), "red") for allocator in found if allocator.state == "failing"),
        ],
    )
