"""Keeps the heap of a long-running process at what it uses, which neither malloc nor Python does unasked.

malloc keeps what is freed between blocks in use, and so creeps up to the worst moment that there ever was.
To map each large block by itself stops that too, but a call with a megabyte then takes 1.7 times as long.
Python looks for cycles only as objects multiply, so under a steady load dead connections keep their buffers.
"""

import asyncio
import ctypes
import gc
import sys
from time import thread_time

LOOK_EVERY = 1.0
# This many CPU seconds pass between two searches for cycles, which so take about a hundredth of the time.
# A huge heap is searched seldom, and an idle process hardly ever.
LEAST_WORK, WORK_PER_OBJECT = 0.25, 10e-6
TRIMS_PER_SEARCH = 10  # A trim costs far less, and large blocks soon wander over all the free pages.

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "gnu_get_libc_version")


def share_between_threads() -> None:
    """Call it before any thread starts, or each gets a heap whose free end cannot be given back."""
    if _IS_GLIBC:
        _libc.mallopt(_M_ARENA_MAX, 1)


def tune_for_load() -> None:
    """Call it once the modules are loaded."""
    gc.freeze()  # What is loaded by now stays, and need not be searched for cycles again and again.
    gc.set_threshold(20_000)
    keep_blocks_up_to(4 << 20)


def keep_blocks_up_to(size: int) -> None:
    """Once it has freed such a block, glibc no longer maps new pages for each TLS read and frame."""
    bytes(size)


def keep_tidy(loop: asyncio.AbstractEventLoop, collect_cycles: bool = True) -> None:
    """Tidies for as long as the loop runs. Call it on the loop's thread, whose work it goes by."""
    at_start = sys.getallocatedblocks()

    def look(searched_at: float, trimmed_at: float) -> None:
        work = LEAST_WORK + WORK_PER_OBJECT * max(0, sys.getallocatedblocks() - at_start)
        if collect_cycles and thread_time() - searched_at >= work:
            gc.collect()
            searched_at = thread_time()
        if _IS_GLIBC and thread_time() - trimmed_at >= work / TRIMS_PER_SEARCH:
            _libc.malloc_trim(ctypes.c_size_t(0))
            trimmed_at = thread_time()
        loop.call_later(LOOK_EVERY, look, searched_at, trimmed_at)

    loop.call_later(LOOK_EVERY, look, thread_time(), thread_time())
