import os
import platform
from collections.abc import Callable
from pathlib import Path

import click

from actorsched.cli.terminal import display
from benchmarks import (
    commands,
    conditions,
    crowd,
    functions,
    growth,
    peers,
    queueing,
    upheavals,
    watching,
    workflows,
)
from benchmarks.contest import Run

_ALL: list[Callable[[Run], None]] = [
    *(commands.true, commands.checksums, functions.reuse, functions.fresh, commands.chain, commands.latency),
    *(queueing.queue, queueing.array, queueing.start, queueing.cli, crowd.crowd),
    *(functions.libraries, functions.leak, functions.million, workflows.dag, workflows.check),
    *(conditions.mixed, conditions.disk, conditions.network, conditions.idle, growth.growth),
    *(watching.dashboard, watching.history, upheavals.upheavals),
]
WORKLOADS = {workload.__name__: workload for workload in _ALL}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option(
    "--rounds", type=click.IntRange(1), default=5, show_default=True, help="The median is reported."
)
@click.option("--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Times the job counts.")
@click.option("--no-peers", is_flag=True, help="Leave out Ray, Dask and HyperQueue.")
@click.option("--picture", type=click.Path(path_type=Path), help="Write the plot of `growth` there, as SVG.")
def main(names: tuple[str, ...], rounds: int, scale: float, no_peers: bool, picture: Path | None) -> None:
    """Time the named workloads, or all of them."""
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores, Python {platform.python_version()}, Linux {platform.release()}")
    run = Run(rounds, scale, not no_peers, picture)
    for name in names or WORKLOADS:
        WORKLOADS[name](run)
    if run.ratios:
        print("\n" + ", ".join(f"{name} {version}" for name, version in peers.VERSIONS.items()))
        display.table(("WORK", "WAY", "OURS", "BEST OTHER", "TIMES BETTER"), run.ratios)


main()
