"""Python functions on two slots: how fast calls go, and what a leak or a huge map does."""

import json
import resource
import sys
import time
from functools import partial
from importlib.util import find_spec
from unittest import mock

import cloudpickle
import psutil

from actorsched import Client
from benchmarks import peers
from benchmarks.cluster import cluster
from benchmarks.contest import Entrant, Run, check
from benchmarks.peers import everyday, timing


def fresh(run: Run) -> None:
    _race(run, "fresh", "in a new process each", 2000, {"HyperQueue": 100, "Ray": 20})


def reuse(run: Run) -> None:
    _race(run, "reuse", "in processes that are kept", 20_000, {"Ray": 10_000, "Dask": 2000})


def libraries(run: Run) -> None:
    """Each round has a new cluster, so that the first batch pays for the import."""

    def ours(name: str, count: int, preload: list[str] | None) -> timing.Figures:
        def batch(count: int) -> None:
            for job in [executor.submit(everyday.CALLS[name][0], number) for number in range(count)]:
                job.result()

        with cluster(2) as started, Client(started.folder) as client:
            executor = client.options(preload=preload)
            list(client.map(abs, range(4)))
            return timing.two_batches(batch, count)

    def theirs(peer: str, name: str, count: int) -> timing.Figures:
        with peers.peer(peer) as ask:
            ask("reuse", 4)
            return ask(name, count)

    cloudpickle.register_pickle_by_value(everyday)  # As a script's functions are sent.
    modules = {"pandas": ["pandas"], "sklearn": ["sklearn.linear_model"], "torch": ["torch._dynamo"]}
    # Our calls import from the client's path, so all entrants use the very same libraries.
    path = [peers.site_packages(), *sys.path] if run.with_peers else sys.path
    with mock.patch.object(sys, "path", path):
        for name, (_, usual) in everyday.CALLS.items():
            if find_spec(name) is None:
                print(f"\n{name} is not installed")
                continue
            count = run.count(usual)
            entrants = [
                Entrant(peer, partial(theirs, peer, name, count), ours=False)
                for peer in ("Ray", "Dask") * run.with_peers
            ]
            entrants.append(Entrant("client.submit", partial(ours, name, count, None)))
            entrants.append(Entrant("the same with preload", partial(ours, name, count, modules[name])))
            run.race(name, f"{count} calls that use it, twice over", entrants)


def leak(run: Run) -> None:
    def call(_: int) -> int:
        sys.__dict__.setdefault("leaked", []).append(b"x" * (50 << 20))
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

    count = run.count(1000, 10)
    print(f"\nleak: {count:,} calls that each leak 50 MiB")
    with cluster(2) as ours, Client(ours.folder) as client:
        worker = json.loads(ours.cli("workers", "--json"))[0]["pid"]
        for done, peak in enumerate(client.map(call, range(count)), 1):
            if done in (count // 10, count // 2, count):
                own = timing.memory(worker)
                print(f"  after {done:5,}: the call's process {peak} MiB, the worker {own:.0f} MiB")


def million(run: Run) -> None:
    count = run.count(1_000_000, 10)

    def measure() -> timing.Figures:
        with cluster(2) as ours, Client(ours.folder) as client:
            began = time.perf_counter()
            results = client.options(reuse=True).map(abs, range(count))
            submitted = time.perf_counter() - began
            check(sum(results) == count * (count - 1) // 2, "the results of map are wrong")
            rate = count / (time.perf_counter() - began)
            peak = max(timing.memory(it.pid, "VmHWM") for it in psutil.Process().children(recursive=True))
        return {"s to submit": submitted, timing.RATE: rate, "MiB, any node": peak}

    run.race("million", f"map over {count:,} items, with reuse", [Entrant("client.map", measure)], rounds=1)


def _race(run: Run, workload: str, how: str, count: int, theirs: dict[str, int]) -> None:
    def nothing(_: object) -> None:
        pass

    def by_submit(count: int) -> None:
        for job in [executor.submit(nothing, number) for number in range(count)]:
            job.result()

    def by_map(count: int) -> None:
        for _ in executor.map(nothing, range(count)):
            pass

    with cluster(2) as ours, Client(ours.folder) as client, run.peers(workload, theirs) as entrants:
        executor = client.options(reuse=workload == "reuse")
        for name, way in ("client.submit", by_submit), ("client.map", by_map):
            way(4)
            entrants.append(Entrant(name, partial(timing.rate, way, run.count(count))))
        run.race(workload, f"functions that do nothing, {how}", entrants)
