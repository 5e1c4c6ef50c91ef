"""Runs in the peers' environment: starts one of them, then does the workload on each line of stdin."""

import os
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any

SLOTS = 2
Workloads = dict[str, Callable[[int], object]]


def nothing(_: object = None) -> None:
    pass


def ray() -> Workloads:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    ray = import_module("ray")
    ray.init(address="local", num_cpus=SLOTS, include_dashboard=False, _temp_dir=os.getcwd())
    reused, fresh = ray.remote(nothing), ray.remote(max_calls=1)(nothing)
    return {
        "reuse": lambda count: ray.get([reused.remote(number) for number in range(count)]),
        "fresh": lambda count: ray.get([fresh.remote(number) for number in range(count)]),
    }


def dask() -> Workloads:
    client = import_module("distributed").Client(
        n_workers=SLOTS, threads_per_worker=1, dashboard_address=None
    )
    return {"reuse": lambda count: client.gather(client.map(nothing, range(count), pure=False))}


def hyperqueue() -> Workloads:
    package, cluster = import_module("hyperqueue"), import_module("hyperqueue.cluster")
    local = cluster.LocalCluster(worker_config=cluster.WorkerConfig(cores=SLOTS))
    client = local.client()

    class Seen(Exception):
        pass

    def raise_status(jobs: Any) -> None:
        raise Seen(*jobs.values())

    def fresh(count: int) -> object:
        job = package.Job()
        for _ in range(count):
            job.function(nothing)
        job_id = client.submit(job).id
        while True:  # Its own wait looks once a second, which is not what we mean to time.
            try:
                client.connection.wait_for_jobs([job_id], raise_status)
            except Seen as seen:
                if (status := seen.args[0])["completed"]:
                    assert status["finished"] == count
                    return local
            time.sleep(0.01)

    return {"fresh": fresh}


if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    workloads = {"Ray": ray, "Dask": dask, "HyperQueue": hyperqueue}[sys.argv[1]]()
    for line in sys.stdin:
        name, count = line.split()
        workloads[name](int(count))
        print("done", file=answers, flush=True)
