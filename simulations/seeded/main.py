"""`python -m simulations seeded`."""

import os
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import click

from simulations.seeded.mistakes import BlackHole, Mistakes
from simulations.seeded.scenario import Damage, Scenario
from simulations.seeded.world import Result, World

KINDS: dict[str, type[Scenario]] = {
    "faults": Scenario,
    "damage": Damage,
    "mistakes": Mistakes,
    "black-hole": BlackHole,
}
_TOTALS = "jobs", "attempts", "faults", "steps"
_COUNT = click.IntRange(min=1)


@click.command("seeded")
@click.option("--seeds", type=_COUNT, default=200, show_default=True, help="How many seeds to run.")
@click.option("--first", type=click.IntRange(min=0), default=0, help="The first of them.")
@click.option(
    "--seed", type=click.IntRange(min=0), help="Replay this seed alone, and print all that happens."
)
@click.option("--workers", type=_COUNT, help="The size of the cluster. By default the seed picks 1 to 6.")
@click.option("--jobs", type=_COUNT, help="How many processes to use. By default one for each core.")
@click.option("--kind", type=click.Choice(list(KINDS)), default="faults", help="What the seeds are made of.")
@click.option(
    "--check-every",
    type=_COUNT,
    default=1,
    help="Check the scheduler's invariants only at every Nth step. Those checks take most of the time.",
)
def command(
    seeds: int,
    first: int,
    seed: int | None,
    workers: int | None,
    jobs: int | None,
    kind: str,
    check_every: int,
) -> None:
    """Run the production decision code on a virtual clock, network and disk, under faults."""
    began, tally = time.monotonic(), Counter[str]()
    if seed is not None:
        result = World(seed, workers, KINDS[kind]).run()
        click.echo("\n".join(result.story(whole=True)))
        if result.broken:
            raise click.ClickException(f"seed {seed} broke a promise. {result.broken}")
        seeds, tally = 1, result.tally
    else:
        with ProcessPoolExecutor(jobs or len(os.sched_getaffinity(0))) as pool:
            batch = 1 if workers else max(1, min(25, seeds // 8))
            for counts, failure in pool.map(
                partial(_run, workers, kind, check_every), range(first, first + seeds), chunksize=batch
            ):
                if failure:
                    pool.shutdown(cancel_futures=True)
                    raise click.ClickException(failure)
                tally += counts
    figures = ", ".join(f"{tally[name]:,} {name}" for name in _TOTALS)
    names = dict.fromkeys(["healthy nodes drained", "failed jobs run again unasked", *sorted(tally)])
    figures += "; " + ", ".join(f"{tally[name]:,} {name}" for name in names if name not in _TOTALS)
    click.echo(f"{seeds:,} seed{'s' * (seeds != 1)} passed in {time.monotonic() - began:.0f} s: {figures}")


def _run(workers: int | None, kind: str, check_every: int, seed: int) -> tuple[Counter[str], str | None]:
    result = World(seed, workers, KINDS[kind], check_every).run()
    return result.tally, report(result, workers, kind) if result.broken else None


def report(result: Result, workers: int | None, kind: str = "faults") -> str:
    replay = f"python -m simulations seeded --seed {result.seed}" + (
        f" --workers {workers}" if workers else ""
    )
    replay += f" --kind {kind}" * (kind != "faults")
    story = "\n".join(result.story())
    return f"seed {result.seed} broke a promise.\n{story}\n{result.broken}\nReplay it with: {replay}"
