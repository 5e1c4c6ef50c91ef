"""The story of a run: clients submit while faults strike; then all is mended, and every job must finish.

Last, the state file is damaged.
"""

import contextlib
import sys
from dataclasses import dataclass

from simulations.chaos import damage, faults, record
from simulations.chaos.cluster import Cluster, Program, Stuck, until

CLIENT = [sys.executable, "-m", "simulations.chaos.client"]
PATIENCE = 120.0  # For the next outcome, once the faults are over.
SWEEP_TIME = 3.0  # A job's daemon is killed within a second; this allows for a busy machine.


@dataclass(frozen=True)
class Settings:
    jobs: int
    faults: int
    workers: int
    slots: int
    interval: float
    lease: float
    changed_bytes: int
    seed: int


def run(cluster: Cluster, settings: Settings) -> None:
    cluster.start(settings.workers, settings.slots)
    shares = {"python": settings.jobs - settings.jobs // 3, "cli": settings.jobs // 3}
    seconds = max(1, settings.faults) * settings.interval
    schedule = [str(it) for it in (record.now(), seconds, settings.lease, settings.seed)]
    clients = [
        cluster.program(cluster.network.add(f"client-{name}"), [*CLIENT, name, str(jobs), *schedule])
        for name, jobs in shares.items()
    ]
    for client in clients:
        client.start()
    faults.unleash(cluster, clients, settings.faults, settings.interval, settings.lease, settings.seed)
    _await_clients(cluster, clients)
    audit(cluster, clients[0])
    cluster.shut_down(SWEEP_TIME + settings.lease)
    damage.run(
        cluster, lambda jobs: _ask(cluster, clients[0], "read", *jobs), settings.changed_bytes, settings.seed
    )


def audit(cluster: Cluster, beside: Program) -> None:
    """Jobs whose client never had their id are still owed their run, so this waits for all."""
    _ask(cluster, beside, "audit")


def _ask(cluster: Cluster, beside: Program, *words: str) -> None:
    (client := cluster.program(beside.host, [*CLIENT, *words])).start()
    _await_clients(cluster, [client])
    if client.status:
        raise Stuck(f"`{words[0]}` got no answer; see {client.log}")


def _await_clients(cluster: Cluster, clients: list[Program]) -> None:
    """Gives up quietly when outcomes stop coming: the judge says which are missing."""
    before = -1
    while before < (seen := sum(line.kind in ("saw", "got") for line in cluster.record.read())):
        before = seen
        with contextlib.suppress(Stuck):
            until(lambda: all(client.status is not None for client in clients), "the clients", PATIENCE)
            break
    for client in clients:
        if client.status:
            raise Stuck(f"a client failed; see {client.log}")
        client.end()
