"""Timing several ways to do one piece of work, in turns, so that a noisy moment hits them all alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass
class Entrant:
    name: str
    jobs: int
    run: Callable[[], object]  # Returns the result, which must be the same for all.
    ours: bool = False
    rates: list[float] = field(default_factory=list)


def race(title: str, entrants: list[Entrant], rounds: int) -> None:
    results: list[object] = []
    for _ in range(rounds):
        for entrant in entrants:
            began = time.perf_counter()
            result = entrant.run()
            entrant.rates.append(entrant.jobs / (time.perf_counter() - began))
            results = results or [result]
            if result != results[0]:
                raise SystemExit(f"{title}: {entrant.name} and {entrants[0].name} gave different results")
    peers = [entrant for entrant in entrants if not entrant.ours]
    print(f"\n{title}")
    print(
        f"  {'':34}{'jobs/s':>8}  {'least to most':>17}" + "".join(f"{'to ' + it.name:>16}" for it in peers)
    )
    for entrant in entrants:
        rate = statistics.median(entrant.rates)
        spread = f"{min(entrant.rates):,.0f} to {max(entrant.rates):,.0f}"
        ratios = "".join(f"{rate / statistics.median(it.rates):15.2f}x" for it in peers if entrant.ours)
        print(f"  {entrant.name:34}{rate:8,.0f}  {spread:>17}{ratios}", flush=True)
