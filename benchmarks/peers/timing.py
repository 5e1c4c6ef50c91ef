"""How each kind of work is timed, for actorsched and its peers alike. It needs only the standard library."""

import statistics
import time
from collections.abc import Callable

Figures = dict[str, float]  # By unit. More is better only for RATE.

RATE = "jobs/s"


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def rate(work: Callable[[int], object], count: int) -> Figures:
    return {RATE: count / seconds(lambda: work(count))}


def two_batches(work: Callable[[int], object], count: int) -> Figures:
    return {unit: seconds(lambda: work(count)) for unit in ("s, first", "s, second")}


def per_step(work: Callable[[int], object], count: int) -> Figures:
    return {"ms a step": 1000 * seconds(lambda: work(count)) / count}


def latency(work: Callable[[], object], count: int) -> Figures:
    times = [1000 * seconds(work) for _ in range(count)]
    return {"ms, median": statistics.median(times), "ms, p99": sorted(times)[int(0.99 * (count - 1))]}


def call(work: Callable[[], object], count: int) -> Figures:
    return {"ms": latency(work, count)["ms, median"]}


def memory(pid: int, kind: str = "VmRSS") -> float:
    """In MiB."""
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) / 1024 for line in status if line.startswith(kind))
