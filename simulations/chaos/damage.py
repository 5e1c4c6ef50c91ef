"""The end of a run: bytes change in the state file, and jobs are read back, before and after a `salvage`."""

import random
import re
import signal
from collections.abc import Callable

from actorsched.nodes.distributor.store.database import STATE_FILE
from simulations.chaos.cluster import ACTORSCHED, Cluster, Program, Stuck, until

AIMED_AT, READ = 5, 500  # Jobs.
HEADER = 100  # Bytes. A higher format number there cannot be told from a newer release's.


def run(cluster: Cluster, read: Callable[[list[str]], None], anywhere: int, seed: int) -> None:
    """For when the distributor has stopped. `anywhere` more bytes change at random."""
    draw, path, head = random.Random(seed), cluster.folder / "state" / STATE_FILE, cluster.head
    keys = {it.words[1]: it.words[0] for it in cluster.record.read() if it.kind == "ack"}
    jobs = draw.sample(list(keys), min(READ, len(keys) // 4 + 1, len(keys)))

    def change(before: bytes, victims: list[str], more: int) -> None:
        data = bytearray(path.read_bytes())
        places = [
            found.end() - 1 - draw.randrange(len(keys[job]))
            for job in victims
            for found in re.finditer(before + re.escape(keys[job].encode()) + b"(?= )", data)
        ]
        anything = iter(lambda: draw.randrange(HEADER, len(data)), None)
        places += (next(it for it in anything if data[it]) for _ in range(more))
        for place in places:
            data[place] ^= 1 << draw.randrange(8)
        path.write_bytes(data)
        cluster.record.note("damage", len(places))

    def start_and_read() -> None:
        head.start()
        until(lambda: head.status is not None or "listening on" in head.said(), "the distributor", 300)
        if head.status is None:
            read(jobs)
            head.end(signal.SIGTERM)
        else:
            cluster.record.note("error", "start", *head.said().split())

    change(b"\n", jobs[:AIMED_AT], 0)  # Output and results, which spoil only their own reads.
    start_and_read()
    change(b"[^\n]", jobs[AIMED_AT : 2 * AIMED_AT], anywhere)  # Commands, parameters and arguments.
    start_and_read()
    _salvage(cluster, cluster.program(head.host, [*ACTORSCHED, "salvage"]))
    start_and_read()


def _salvage(cluster: Cluster, salvage: Program) -> None:
    salvage.start()
    until(lambda: salvage.status is not None, "the salvage", 300)
    if salvage.status:
        raise Stuck(f"the salvage failed; see {salvage.log}")
    cluster.record.note("salvage")
