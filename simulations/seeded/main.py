"""`python -m simulations seeded`."""

import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import click

from simulations.seeded.world import Result, World

_COUNT = click.IntRange(min=1)


@click.command("seeded")
@click.option("--seeds", type=_COUNT, default=200, show_default=True, help="How many seeds to run.")
@click.option("--first", type=click.IntRange(min=0), default=0, help="The first of them.")
@click.option(
    "--seed", type=click.IntRange(min=0), help="Replay this seed alone, and print all that happens."
)
@click.option("--workers", type=_COUNT, help="The size of the cluster. By default the seed picks 1 to 6.")
@click.option("--jobs", type=_COUNT, help="How many processes to use. By default one for each core.")
def command(seeds: int, first: int, seed: int | None, workers: int | None, jobs: int | None) -> None:
    """Run the production decision code on a virtual clock, network and disk, under faults."""
    began, tally = time.monotonic(), Counter[str]()
    if seed is not None:
        result = World(seed, workers).run()
        click.echo("\n".join(result.story(whole=True)))
        if result.broken:
            raise click.ClickException(f"seed {seed} broke a promise. {result.broken}")
        seeds, tally = 1, result.tally
    else:
        with ProcessPoolExecutor(jobs or len(os.sched_getaffinity(0))) as pool:
            batch = 1 if workers else max(1, min(25, seeds // 8))
            for counts, failure in pool.map(
                partial(_run, workers), range(first, first + seeds), chunksize=batch
            ):
                if failure:
                    pool.shutdown(cancel_futures=True)
                    raise click.ClickException(failure)
                tally += counts
    figures = ", ".join(f"{tally[name]:,} {name}" for name in ("jobs", "attempts", "faults", "steps"))
    click.echo(f"{seeds:,} seed{'s' * (seeds != 1)} passed in {time.monotonic() - began:.0f} s: {figures}")


def _run(workers: int | None, seed: int) -> tuple[Counter[str], str | None]:
    result = World(seed, workers).run()
    return result.tally, report(result, workers) if result.broken else None


def report(result: Result, workers: int | None) -> str:
    replay = f"python -m simulations seeded --seed {result.seed}" + (
        f" --workers {workers}" if workers else ""
    )
    story = "\n".join(result.story())
    return f"seed {result.seed} broke a promise.\n{story}\n{result.broken}\nReplay it with: {replay}"
