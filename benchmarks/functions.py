"""Python functions on two slots: how fast calls go, and what a leak or a huge result does."""

import contextlib
import resource
import sys
import time
from collections.abc import Callable
from functools import partial

import psutil

from actorsched import Client
from actorsched.client.executor import Executor
from benchmarks.cluster import cluster
from benchmarks.contest import Entrant, race
from benchmarks.peers import peer


def fresh(rounds: int, scale: float) -> None:
    _race("a fresh process for each", False, 2000, {"HyperQueue": 100, "Ray": 20}, rounds, scale)


def reuse(rounds: int, scale: float) -> None:
    _race("in processes that are kept", True, 20_000, {"Ray": 10_000, "Dask": 3000}, rounds, scale)


def leak(rounds: int, scale: float) -> None:
    def call(_: int) -> int:
        sys.__dict__.setdefault("leaked", []).append(b"x" * (50 << 20))
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

    count = max(10, round(1000 * scale))
    print(f"\n{count:,} calls that each leak 50 MiB")
    with cluster(2) as folder, Client(folder) as client:
        with client._backend.borrow() as remote:
            worker = psutil.Process(remote.workers()[0].pid)
        for done, peak in enumerate(client.map(call, range(count)), 1):
            if done in (count // 10, count // 2, count):
                own = worker.memory_info().rss >> 20
                print(f"  after {done:5,}: the call's process {peak} MiB, the worker {own} MiB")


def million(rounds: int, scale: float) -> None:
    count = max(10, round(1_000_000 * scale))
    with cluster(2) as folder, Client(folder) as client:
        began = time.perf_counter()
        results = client.options(reuse=True).map(abs, range(count))
        submitted = time.perf_counter() - began
        if sum(results) != count * (count - 1) // 2:
            raise SystemExit("the results of map are wrong")
        rate = count / (time.perf_counter() - began)
        peaks = [_peak(process) for process in (psutil.Process(), *psutil.Process().children(recursive=True))]
    print(f"\nmap over {count:,} items, with reuse")
    print(f"  submitted in {submitted:.1f} s, {rate:,.0f} jobs/s; peak memory {peaks[0]} MiB in the client,")
    print(f"  and at most {max(peaks[1:])} MiB in any process of the cluster")


def _peak(process: psutil.Process) -> int:
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) >> 10 for line in status if line.startswith("VmHWM"))


def _race(title: str, reuse: bool, ours: int, theirs: dict[str, int], rounds: int, scale: float) -> None:
    """Each does as many calls as take it a few seconds."""

    def nothing(_: object) -> None:
        pass

    def by_submit(executor: Executor, count: int) -> None:
        for job in [executor.submit(nothing, number) for number in range(count)]:
            job.result()

    def by_map(executor: Executor, count: int) -> None:
        for _ in executor.map(nothing, range(count)):
            pass

    with contextlib.ExitStack() as stack:
        executor = stack.enter_context(Client(stack.enter_context(cluster(2)))).options(reuse=reuse)
        workload = "reuse" if reuse else "fresh"
        ways: list[tuple[str, int, Callable[[int], object]]] = [
            (name, count, partial(stack.enter_context(peer(name)), workload))
            for name, count in theirs.items()
        ]
        ways += (
            ("client.submit", ours, partial(by_submit, executor)),
            ("client.map", ours, partial(by_map, executor)),
        )
        entrants = []
        for name, count, run in ways:
            run(4)  # Start-up is not what is timed.
            count = max(4, round(count * scale))
            entrants.append(Entrant(name, count, partial(run, count), ours=name not in theirs))
        race(f"functions that do nothing, {title}", entrants, rounds)
