"""`python -m simulations chaos`."""

import contextlib
import random
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import click

from simulations.chaos import network, recovery_times, timeline
from simulations.chaos.cluster import Cluster, Stuck
from simulations.chaos.judge import judge
from simulations.chaos.report import report
from simulations.chaos.run import SWEEP_TIME, Settings, run


@click.command(context_settings={"show_default": True})
@click.option("--jobs", type=click.IntRange(1), default=2000, help="Jobs to submit.")
@click.option("--faults", type=click.IntRange(0), default=40, help="Faults to cause meanwhile.")
@click.option("--workers", type=click.IntRange(1, 200), default=6, help="Every third uses a join string.")
@click.option("--slots", type=click.IntRange(1), default=8, help="Of each worker.")
@click.option("--interval", type=click.FloatRange(0.01), default=0.7, help="Mean seconds between faults.")
@click.option("--lease", type=click.FloatRange(1, 300), default=2.0, help="The shortest lease, in seconds.")
@click.option(
    "--changed-bytes", type=click.IntRange(0), default=20, help="Anywhere in the state file, at the end."
)
@click.option("--seed", type=int, help="For the choice of jobs and faults.  [default: random]")
@click.option("--loopback", is_flag=True, help="Use no namespaces, and so no partitions.")
@click.option(
    "--recovery-times",
    "trials",
    type=click.IntRange(1),
    metavar="TRIALS",
    help="Instead, time the recovery from each kind of loss at the default settings.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="An empty folder for the report, picture, record and logs.  [default: a temporary one]",
)
def command(loopback: bool, trials: int | None, out: Path | None, seed: int | None, **sizes: Any) -> None:
    """Run a real cluster under kill -9, SIGSTOP, reboots and partitions. Exits 1 if a promise is broken.

    \b
      python -m simulations chaos --jobs 20000 --faults 300
      python -m simulations chaos --recovery-times 5
    """
    isolated = not loopback and network.isolate()
    folder = _empty_folder(out)
    settings = Settings(seed=random.randrange(10**6) if seed is None else seed, **sizes)
    lease = recovery_times.LEASE if trials else settings.lease
    where = "in network namespaces" if isolated else "on loopback, WITHOUT partitions (they need namespaces)"
    print(heading := f"seed {settings.seed}, lease {lease:g} s, {where}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sections, troubles = [], []
    with contextlib.closing(Cluster(folder, isolated, None if trials else lease)) as cluster:
        try:
            if trials:
                sections.append(recovery_times.table(recovery_times.measure(cluster, trials)))
            else:
                run(cluster, settings)
        except Stuck as problem:
            troubles.append(f"the run was cut short: {problem}")
    logs = sorted((folder / "logs").iterdir())
    troubles += (f"something crashed: see {log}" for log in logs if b"Traceback" in log.read_bytes())
    lines = cluster.record.read()
    verdict = judge(lines, orphan_seconds=SWEEP_TIME + lease)  # Its worker may stall before it has swept.
    passed = verdict.passed and not troubles
    text = "\n\n".join([report(lines, verdict), *sections, *troubles, "PASSED" if passed else "FAILED"])
    (folder / "report.txt").write_text(f"{heading}\n{text}\n")
    if lines:
        (folder / "timeline.svg").write_text(timeline.draw(lines, verdict))
    print(f"{text}\nreport.txt, timeline.svg, record.txt and logs/ are in {folder}")
    sys.exit(0 if passed else 1)


def _empty_folder(out: Path | None) -> Path:
    if out is None:
        return Path(tempfile.mkdtemp(prefix="actorsched-chaos-"))
    try:
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise click.BadParameter(f"{out} is not empty; give a new folder", param_hint="--out")
    except OSError as error:
        raise click.BadParameter(f"cannot use {out}: {error.strerror}", param_hint="--out") from None
    return out.resolve()
