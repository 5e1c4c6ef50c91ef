"""The clock that a machine's processes share. It loads little, since those that run calls use it too."""

import time


def clock() -> float:
    """The clock of leases: it ignores the wall clock being set, and runs on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
