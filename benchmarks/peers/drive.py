"""Runs in the peers' environment: starts one of them, then times the workload on each line of stdin."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from benchmarks.peers import everyday, timing
else:
    import everyday  # Beside this script.
    import timing

Workloads = dict[str, Callable[[int], timing.Figures]]
LARGEST_HYPERQUEUE_JOB = 100_000  # A million tasks are past the limit on its messages.


def nothing(_: object = None) -> None:
    pass


def true(number: object = 0) -> bytes:
    """Its output is kept, as ours is."""
    return subprocess.run(["/bin/true", str(number)], capture_output=True, check=True).stdout


def ray(slots: int) -> Workloads:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = import_module("ray")
    ray.init(address="local", num_cpus=slots, include_dashboard=False, _temp_dir=os.getcwd())
    command, reused, fresh = ray.remote(true), ray.remote(nothing), ray.remote(max_calls=1)(nothing)
    status = ["ray", "status", "--address", ray.get_runtime_context().gcs_address]

    def many(task: Any, count: int) -> None:
        ray.get([task.remote(number) for number in range(count)])

    def chain(count: int) -> None:
        last = 0
        for _ in range(count):
            last = command.remote(last)
        ray.get(last)

    return {
        "true": partial(timing.rate, partial(many, command)),
        "reuse": partial(timing.rate, partial(many, reused)),
        "fresh": partial(timing.rate, partial(many, fresh)),
        "chain": partial(timing.per_step, chain),
        "latency": partial(timing.latency, lambda: ray.get(command.remote())),
        "cli": partial(timing.call, lambda: subprocess.run(status, capture_output=True, check=True)),
    } | {
        name: partial(timing.two_batches, partial(many, ray.remote(function)))
        for name, (function, _) in everyday.CALLS.items()
    }


def dask(slots: int) -> Workloads:
    client = import_module("distributed").Client(
        n_workers=slots, threads_per_worker=1, dashboard_address=None
    )

    def many(task: Any, count: int) -> None:
        client.gather(client.map(task, range(count), pure=False))

    def chain(count: int) -> None:
        last = client.submit(true, pure=False)
        for _ in range(count - 1):
            last = client.submit(true, last, pure=False)
        last.result()

    return {
        "true": partial(timing.rate, partial(many, true)),
        "reuse": partial(timing.rate, partial(many, nothing)),
        "chain": partial(timing.per_step, chain),
        "latency": partial(timing.latency, lambda: client.submit(true, pure=False).result()),
    } | {
        name: partial(timing.two_batches, partial(many, function))
        for name, (function, _) in everyday.CALLS.items()
    }


def hyperqueue(slots: int) -> Workloads:
    package, cluster = import_module("hyperqueue"), import_module("hyperqueue.cluster")
    local = cluster.LocalCluster(worker_config=cluster.WorkerConfig(cores=slots) if slots else None)
    client = local.client()

    class Seen(Exception):
        pass

    def raise_status(jobs: Any) -> None:
        raise Seen(*jobs.values())

    def run(job: Any, pause: float = 0.01) -> object:
        job_id = client.submit(job).id
        while True:  # Its own wait looks once a second, which is not what we mean to time.
            try:
                client.connection.wait_for_jobs([job_id], raise_status)
            except Seen as seen:
                if (status := seen.args[0])["completed"]:
                    assert status["finished"] == status["total"]
                    return local  # Which must stay referred to.
            time.sleep(pause)

    def commands(numbers: range, chained: bool = False) -> Any:
        job = package.Job()
        before: list[object] = []
        for number in numbers:
            task = job.program(["/bin/true", str(number)], deps=before)
            before = [task] if chained else []
        return job

    def fresh(count: int) -> None:
        job = package.Job()
        for _ in range(count):
            job.function(nothing)
        run(job)

    def queue(count: int) -> timing.Figures:
        """Its server is a thread of this process, whose own memory for one job's worth is taken off."""
        parts = [
            range(count)[at : at + LARGEST_HYPERQUEUE_JOB] for at in range(0, count, LARGEST_HYPERQUEUE_JOB)
        ]
        commands(parts[0])
        before = timing.memory(os.getpid(), "VmHWM")
        seconds = timing.seconds(lambda: [client.submit(commands(part)) for part in parts])
        return {"s": seconds, "MiB": max(1.0, timing.memory(os.getpid()) - before)}

    return {
        "true": partial(timing.rate, lambda count: run(commands(range(count)))),
        "fresh": partial(timing.rate, fresh),
        "chain": partial(timing.per_step, lambda count: run(commands(range(count), chained=True))),
        "latency": partial(timing.latency, lambda: run(commands(range(1)), pause=0.0002)),
        "queue": queue,
    }


PEERS = {"Ray": (ray, "ray"), "Dask": (dask, "distributed"), "HyperQueue": (hyperqueue, "hyperqueue")}

if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    start, package = PEERS[sys.argv[1]]
    workloads = start(int(sys.argv[2]))
    for line in sys.stdin:
        name, count = line.split()
        answer = version(package) if name == "version" else workloads[name](int(count))
        print(json.dumps(answer), file=answers, flush=True)
