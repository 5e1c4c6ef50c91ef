"""The verdict in words."""

from collections import Counter
from itertools import islice

from simulations.chaos.judge import VIOLATIONS, Verdict
from simulations.chaos.record import Line

EXAMPLES = 5


def report(lines: list[Line], verdict: Verdict) -> str:
    faults = Counter(line.words[1] for line in lines if line.kind == "fault")
    seconds = lines[-1].time - lines[0].time if lines else 0.0
    rows = [
        f"{verdict.acknowledged:,} jobs acknowledged, {faults.total():,} faults, {seconds:.0f} s",
        *(f"{count:>7,} {kind}" for kind, count in sorted(faults.items())),
        "",
    ]
    for kind, meaning in VIOLATIONS.items():
        found = verdict.violations[kind]
        rows.append(f"{len(found):>7,} {kind}: {meaning}")
        rows += (f"          {subject} {what}" for subject, what in islice(found.items(), EXAMPLES))
    starts = f", after at least {min(verdict.given_up, default=0)} starts each"
    rows += [
        "",
        f"{verdict.run_again:>7,} started more than once",
        f"{verdict.completed_again:>7,} of those ran to their end more than once",
        f"{len(verdict.given_up):>7,} failed by the limit on losses{starts if verdict.given_up else ''}",
        f"{verdict.unacknowledged:>7,} more ran, whose client never noted an id",
        f"{verdict.checkpoints_found:>7,} attempts found a checkpoint",
        f"{verdict.due_the_last:>7,} were due the last that was renamed, as their machine was not lost",
        f"{verdict.values_read:>7,} commands, outputs and results were compared",
        f"{verdict.damage_named:>7,} reads and starts were errors that named the damage",
        f"{verdict.without_parameters:>7,} jobs were shown without parameters, after the salvage",
    ]
    return "\n".join(rows)
