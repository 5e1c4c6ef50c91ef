"""The cluster's state in Prometheus's text format. It is read when scraped, so jobs do nothing for it."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, get_args

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from actorsched.actors import System
from actorsched.nodes.distributor.server import api
from actorsched.nodes.protocol.messages.cluster import GpuInfo, ListWorkers, WorkerInfo, Workers
from actorsched.nodes.protocol.messages.live_views import Branch, History, ReadHistory, Tree, tree_of
from actorsched.nodes.protocol.messages.requests import CountJobs, Counts, Selection
from actorsched.nodes.protocol.os_text import printable

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _Scrape(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


async def scrape(system: System) -> bytes:
    counts = await api.answer(system, CountJobs(Selection()))
    history = await api.answer(system, ReadHistory(10))
    listed = await api.answer(system, ListWorkers())
    assert isinstance(counts, Counts) and isinstance(history, History) and isinstance(listed, Workers)
    families = chain(_of_jobs(counts, history), _of_workers(listed.workers), _of_actors(tree_of(system)))
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Scrape(families))
    return await asyncio.to_thread(generate_latest, registry)  # Thousands of GPUs would hold up the loop.


def _family(name: str, text: str, labels: str, samples: Iterable[Sequence[Any]]) -> Metric:
    """Each sample is its labels and then its value. Those with the same labels are added up."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"actorsched_{name}", text, labels=labels.split())
    values: Counter[tuple[str, ...]] = Counter()
    for *names, value in samples:
        if value is not None:
            values[tuple(printable(str(label)) for label in names)] += value
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _of_jobs(counts: Counts, history: History) -> Iterator[Metric]:
    yield _family("jobs", "Jobs in each state.", "state", counts.jobs.items())
    finished = ("succeeded", history.succeeded), ("failed", history.failed)
    yield _family("jobs_finished_total", "Jobs that finished since the start.", "state", finished)
    yield _family("commits_total", "Changes of the queue written to disk.", "", [[history.commits]])


def _of_workers(workers: list[WorkerInfo]) -> Iterator[Metric]:
    present = [worker for worker in workers if worker.state != "lost"]
    yield _family("workers", "Workers in each state.", "state", _by_state(WorkerInfo, workers))
    gpus = [(worker.name, gpu) for worker in present for gpu in worker.gpus]
    yield _family("gpus", "GPUs in each state.", "state", _by_state(GpuInfo, [gpu for _, gpu in gpus]))
    for name, text, value in (
        ("slots", "Slots that it has.", lambda worker: worker.slots),
        ("slots_used", "Slots of its running jobs.", lambda worker: worker.slots_used),
        ("drained", "1 if it is drained.", lambda worker: int(bool(worker.drained_by))),
        ("cpu_ratio", "CPU load of its machine.", lambda worker: worker.load.cpu_percent / 100),
        ("memory_used_bytes", "Memory in use on its machine.", lambda worker: worker.load.memory_used),
        ("memory_total_bytes", "Memory of its machine.", lambda worker: worker.load.memory_total),
    ):
        yield _family(f"worker_{name}", text, "worker", [(worker.name, value(worker)) for worker in present])
    for name, text, value in (
        ("reserved_ratio", "The share of it that jobs hold.", lambda gpu: gpu.reserved),
        ("busy_ratio", "The share of the time that it works.", _busy_ratio),
        ("memory_used_bytes", "Its memory in use.", lambda gpu: gpu.load and gpu.load.memory_used),
    ):
        samples = [(worker_name, gpu.gpu.index, value(gpu)) for worker_name, gpu in gpus]
        yield _family(f"gpu_{name}", text, "worker gpu", samples)


def _busy_ratio(gpu: GpuInfo) -> float | None:
    return None if gpu.load is None or gpu.load.percent is None else gpu.load.percent / 100


def _by_state(kind: type, items: Sequence[WorkerInfo | GpuInfo]) -> list[tuple[str, int]]:
    """Empty states are listed too, so that an alert has a series to watch."""
    counts = Counter(item.state for item in items)
    return [(state, counts[state]) for state in get_args(kind.__annotations__["state"])]


def _of_actors(tree: Tree) -> Iterator[Metric]:
    def named(branches: list[Branch]) -> list[Branch]:
        return [actor for branch in branches for actor in (branch, *named(branch.children)) if actor.name]

    actors = named(tree.roots)
    mailboxes = [(actor.name, actor.mailbox) for actor in actors]
    restarts = [(actor.name, actor.restarts) for actor in actors]
    yield _family("actor_mailbox", "Messages waiting.", "actor", mailboxes)
    yield _family("actor_restarts_total", "Restarts.", "actor", restarts)
