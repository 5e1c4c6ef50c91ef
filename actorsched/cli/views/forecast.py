"""How long some jobs will still take, if the rest go as the latest have."""

import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from actorsched.cli.terminal import display
from actorsched.client.remote import Remote
from actorsched.nodes.protocol.messages.requests import JobInfo, Selection
from actorsched.nodes.protocol.specs import State

SAMPLE = 400  # This many jobs are sampled, besides as many as are running.
RECENT, FEWEST = 10.0, 20  # The pace is that of these last seconds, or of this many jobs if that is more.
BRIEF = 0.1  # Between jobs that take less, much of the time goes to starting them.
LONGEST_GAP = 2.0  # With nothing running for longer, the jobs were held up, and that is not their pace.


def time_left(remote: Remote, selection: Selection, counts: Mapping[State, int]) -> float | None:
    if not counts.get(State.SUCCEEDED) or counts.get(State.HELD) or not display.unfinished(counts):
        return None
    started = replace(selection, states=(State.RUNNING, State.SUCCEEDED, State.FAILED))
    return estimate(remote.last_jobs(started, SAMPLE + counts.get(State.RUNNING, 0)), counts, time.time())


def estimate(latest: Sequence[JobInfo], counts: Mapping[State, int], now: float) -> float | None:
    """It gives none where it would be a wild guess."""
    running, unfinished = counts.get(State.RUNNING, 0), display.unfinished(counts)
    done = sorted(
        (info.started + info.run_time, info.run_time) for info in latest if info.started and info.run_time
    )
    if not done:
        return None
    last_end = done[-1][0]
    if (lull := max(0.0, now - last_end)) > RECENT and not running:
        return None
    done = done[-max(FEWEST, 4 * running, sum(end > last_end - RECENT for end, _ in done)) :]
    lengths = [length for _, length in done]
    if lull > RECENT + 2 * max(lengths):  # Those that run now are not like these.
        return None
    mean = sum(lengths) / len(done)
    # This is too low, since the sample has ragged ends, but it counts the gaps.
    at_once = sum(lengths) / _busy_time(done)
    at_once = max(at_once, running) if mean > BRIEF else at_once
    rests = [
        max(0.0, info.started + mean - now) for info in latest if info.state is State.RUNNING and info.started
    ]
    work = (unfinished - len(rests)) * mean + sum(rests)
    return max(work / at_once, mean if unfinished > len(rests) else max(rests, default=0)) or None


def in_words(left: float | None) -> str | None:
    return None if left is None else f"about {display.roughly(left)} left"


def _busy_time(done: Sequence[tuple[float, float]]) -> float:
    spans = sorted((end - length, end) for end, length in done)
    total, reached = 0.0, spans[0][0]
    for start, end in spans:
        total += max(0.0, end - max(reached, start - LONGEST_GAP))
        reached = max(reached, end)
    return max(total, 1e-6)
