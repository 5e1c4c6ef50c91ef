"""What goes wrong. Each fault takes a program and a number of seconds, and puts things right afterwards."""

import random
import signal
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from simulations.chaos import record
from simulations.chaos.cluster import Cluster, Program, send

Fault = Callable[[Cluster, Program, float], None]


def kill_worker(cluster: Cluster, warden: Program, seconds: float) -> None:
    send(warden.worker(), signal.SIGKILL)
    time.sleep(seconds / 10)


def stop_worker(cluster: Cluster, warden: Program, seconds: float) -> None:
    send(worker := warden.worker(), signal.SIGSTOP)
    time.sleep(seconds)
    send(worker, signal.SIGCONT)


def kill(cluster: Cluster, program: Program, seconds: float, number: int = signal.SIGKILL) -> None:
    program.end(number)
    time.sleep(seconds / 2)
    program.start()


def stop(cluster: Cluster, program: Program, seconds: float) -> None:
    program.send(signal.SIGSTOP)
    time.sleep(seconds)
    program.send(signal.SIGCONT)


def reboot(cluster: Cluster, program: Program, seconds: float) -> None:
    with cluster.network.cut(program.host):  # A machine that loses power closes no connection.
        cluster.power_off(program.host)
        program.end()
        cluster.network.new_boot_id(program.host.name)
        time.sleep(seconds / 2)
    program.start()


def restart_distributor(cluster: Cluster, head: Program, seconds: float, how: Fault) -> None:
    how(cluster, head, 2 * seconds)
    head.await_log("listening on")


def fail_over(cluster: Cluster, head: Program, seconds: float, stall: bool) -> None:
    """A stalled distributor wakes up beside its successor, and has time to act before it is killed."""
    standby = cluster.spare_head
    standby.start("--standby")
    standby.await_log("standing by")
    if stall:
        stop(cluster, head, seconds)
        time.sleep(seconds / 2)
    head.end()
    standby.await_log("listening on")
    cluster.head, cluster.spare_head = standby, head


def cut(cluster: Cluster, program: Program, seconds: float, directions: tuple[str, ...]) -> None:
    with cluster.network.cut(program.host, directions):
        time.sleep(seconds)


ON_WORKERS: dict[str, Fault] = {
    "kill-worker": kill_worker,
    "stop-worker": stop_worker,
    "kill-warden": kill,
    "stop-warden": stop,
    "reboot-worker": reboot,
    "leave": partial(kill, number=signal.SIGTERM),
}
ON_HEAD: dict[str, Fault] = {
    "kill-distributor": partial(restart_distributor, how=kill),
    "reboot-head": partial(restart_distributor, how=reboot),
    "stop-distributor": stop,
    "kill-to-standby": partial(fail_over, stall=False),
    "stop-to-standby": partial(fail_over, stall=True),
}
ON_CLIENTS: dict[str, Fault] = {"kill-client": kill, "stop-client": stop}
ON_NETWORK: dict[str, Fault] = {
    "cut-both-ways": partial(cut, directions=("from", "to")),
    "cut-outgoing": partial(cut, directions=("from",)),
    "cut-incoming": partial(cut, directions=("to",)),
}
FAULTS = ON_WORKERS | ON_HEAD | ON_CLIENTS | ON_NETWORK
# While the distributor is down no lease runs out, and only a lease that runs out puts the freeze to the test.
WEIGHTS = dict.fromkeys(FAULTS, 4) | dict.fromkeys(ON_HEAD, 1) | {"stop-worker": 8}
SILENCES = {"stop-worker", *ON_NETWORK}


def inflict(cluster: Cluster, kind: str, program: Program, seconds: float) -> None:
    began = record.now()
    FAULTS[kind](cluster, program, seconds)
    cluster.record.note("fault", program.host.name, kind, f"{record.now() - began:.2f}")


def unleash(
    cluster: Cluster, clients: list[Program], count: int, interval: float, lease: float, seed: int
) -> None:
    """Returns when the last fault is over.

    Faults overlap, but a host has at most one on its processes and one on its network. So warden and worker
    are never stopped together, which no promise covers.
    """
    draw, began = random.Random(seed), time.monotonic()
    kinds = [kind for kind in FAULTS if cluster.network.isolated or kind not in ON_NETWORK]
    busy: dict[object, Future[None]] = {}

    def targets(kind: str) -> dict[object, Program]:
        if kind in ON_NETWORK:
            return {it.host: it for it in [*cluster.workers, *clients, cluster.head]}
        if kind in ON_HEAD:
            return {"head": cluster.head}
        return {it: it for it in (clients if kind in ON_CLIENTS else cluster.workers)}

    with ThreadPoolExecutor(2 * (len(cluster.workers) + len(clients) + 2)) as threads:
        for number in range(count):
            time.sleep(max(0.0, began + (number + draw.random()) * interval - time.monotonic()))
            while True:
                busy = {target: fault for target, fault in busy.items() if not _is_over(fault)}
                (kind,) = draw.choices(kinds, [WEIGHTS[it] for it in kinds])
                if free := [it for it in targets(kind).items() if it[0] not in busy]:
                    break
                time.sleep(0.02)
            target, program = draw.choice(free)
            leases = draw.uniform(0.5, 3.5) if kind in SILENCES else draw.uniform(0.05, 2.0)
            busy[target] = threads.submit(inflict, cluster, kind, program, leases * lease)
    for fault in busy.values():
        fault.result()


def _is_over(fault: Future[None]) -> bool:
    """Raises what went wrong with it."""
    if over := fault.done():
        fault.result()
    return over
