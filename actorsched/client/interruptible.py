"""Waits that Ctrl-C always ends.

Python does not notice a signal that comes just before it blocks on a lock, until that wait is over. So a
long wait is made of short ones.
"""

import math
import time
from collections.abc import Iterator

LONGEST_WAIT = 0.5  # Ctrl-C is at most so many seconds late.


def timeouts(total: float | None) -> Iterator[float]:
    """It gives at least one, and ends when `total` seconds have passed. With None it never ends."""
    deadline = math.inf if total is None else time.monotonic() + total
    while (left := deadline - time.monotonic()) > LONGEST_WAIT:
        yield LONGEST_WAIT
    yield max(0.0, left)
