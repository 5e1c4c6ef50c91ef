import os
import platform

import click

from benchmarks import commands

WORKLOADS = {"true": commands.true, "checksums": commands.checksums}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option(
    "--rounds", type=click.IntRange(1), default=5, show_default=True, help="The median is reported."
)
@click.option(
    "--scale", type=click.FloatRange(0, min_open=True), default=1.0, help="Multiplies the job counts."
)
def main(names: tuple[str, ...], rounds: int, scale: float) -> None:
    """Time the named workloads, or all of them."""
    print(
        f"{len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}, Linux {platform.release()}"
    )
    for name in names or WORKLOADS:
        WORKLOADS[name](rounds, scale)


main()
