"""How long a job takes to run again after each kind of loss, at the default settings."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from simulations.chaos import faults, record
from simulations.chaos.cluster import ACTORSCHED, Cluster, Program, until
from simulations.chaos.run import SWEEP_TIME, audit

LEASE = 8.0
# How long each fault lasts, as its function counts. A reboot takes no time, so that only ours is measured.
LOSSES = {
    "kill-worker": 0.0,
    "kill-warden": 2.0,
    "reboot-worker": 0.0,
    "stop-worker": 11.0,
    "cut-both-ways": 11.0,
}


def measure(cluster: Cluster, trials: int) -> dict[str, list[float]]:
    cluster.start(workers=2, slots=1)
    user = cluster.network.add("client")
    times: dict[str, list[float]] = {}
    for kind, seconds in LOSSES.items():
        for trial in range(trials if cluster.network.isolated or kind not in faults.ON_NETWORK else 0):
            key = f"{kind}-{trial}"
            ticks = 120 if seconds > LEASE else 30  # So that it still runs when it is lost.
            argv = [*ACTORSCHED, "submit", "--", "sh", record.JOB_SCRIPT, f"{key} {ticks} 1 0"]
            (client := cluster.program(user, argv)).start()
            first = _line(cluster, "start", key, 0)
            cluster.record.note("ack", key, first.words[1], 0)
            victim = next(it for it in cluster.workers if it.host.name == first.words[3])
            time.sleep(0.3 + trial / trials)  # At another point between two heartbeats each time.
            times.setdefault(kind, []).append(_time_to_next_start(cluster, kind, victim, seconds, key))
            audit(cluster, client)
            for worker in cluster.workers:
                worker.await_log("connected to")
    cluster.shut_down(SWEEP_TIME)
    return times


def _time_to_next_start(cluster: Cluster, kind: str, victim: Program, seconds: float, key: str) -> float:
    with ThreadPoolExecutor(1) as thread:
        began, fault = record.now(), thread.submit(faults.inflict, cluster, kind, victim, seconds)
        second = _line(cluster, "start", key, 1)
        fault.result()
    return second.time + 0.01 - began  # A job's clock is rounded down.


def _line(cluster: Cluster, kind: str, key: str, index: int) -> record.Line:
    def find() -> list[record.Line]:
        return [it for it in cluster.record.read() if (it.kind, it.words[0]) == (kind, key)][index:]

    return until(find, f"{key} to {kind}")[0]


def table(times: dict[str, list[float]]) -> str:
    rows = [f"{'running again after':<22}{'least':>8}{'median':>8}{'most':>8}"]
    for kind, each in times.items():
        figures = "".join(f"{it:>6.2f} s" for it in (min(each), statistics.median(each), max(each)))
        rows.append(f"{kind:<22}{figures}")
    return "\n".join(rows)
