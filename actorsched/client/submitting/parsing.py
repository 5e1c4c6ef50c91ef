"""Reading the values that users type: durations, index ranges, signals, counts and labels."""

import datetime
import numbers
import operator
import re
import signal
from collections.abc import Iterable
from itertools import chain, islice, pairwise
from typing import SupportsIndex

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput, quoted
from actorsched.nodes.protocol.specs import (
    LARGEST_COUNT,
    LONGEST_TIME,
    MOST_GPUS,
    MOST_MEMBERS,
    PUBLIC_STATES,
    State,
)

Duration = float | str | datetime.timedelta

MOST_RANGES = 100_000
MOST_LABELS, LONGEST_LABEL = 64, 256
SMALLEST_SHARE = 0.001
_UNITS = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_AMOUNT = re.compile(rf"\s*({_NUMBER})\s*([a-z]+)")
_CLOCK = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}):([0-5][0-9]):([0-5][0-9])")
_INDICES = re.compile(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18})(?:\s*:\s*([0-9]{1,18}))?)?\s*")


def duration(value: Duration, option: str) -> float:
    """It reads seconds, `90s`, `1h30m`, `1.5 days`, or Slurm's `H:MM:SS` and `D-H:MM:SS`."""
    if isinstance(value, str):
        seconds = _read_duration(value.strip().lower())
    else:
        seconds = value.total_seconds() if isinstance(value, datetime.timedelta) else value
    if not isinstance(seconds, numbers.Real) or isinstance(seconds, bool) or not 0 <= seconds <= LONGEST_TIME:
        raise BadInput(
            f"{option} takes a duration such as 90s, 15m, 1h30m or 2d (at most 30 years), not {quoted(value)}"
        )
    return float(seconds)


def _read_duration(text: str) -> float | None:
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if clock := _CLOCK.fullmatch(text):
        return sum(
            int(part or 0) * unit for part, unit in zip(clock.groups(), (86400, 3600, 60, 1), strict=True)
        )
    seconds, at = 0.0, 0
    while (amount := _AMOUNT.match(text, at)) and amount[2] in _UNITS:
        seconds, at = seconds + float(amount[1]) * _UNITS[amount[2]], amount.end()
    return seconds if 0 < at == len(text) else None


def whole_number(value: SupportsIndex, option: str, least: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise BadInput(f"{option} takes a whole number, not {quoted(value)}") from None
    if not least <= number <= LARGEST_COUNT:
        raise BadInput(f"{option} takes a number from {least:,} to {LARGEST_COUNT:,}, not {quoted(number)}")
    return number


def gpus(value: float | str, option: str) -> float:
    number = float(text) if isinstance(value, str) and re.fullmatch(_NUMBER, text := value.strip()) else value
    if (
        isinstance(number, numbers.Real)
        and not isinstance(number, bool)
        and 0 <= number <= MOST_GPUS
        and ((amount := float(number)).is_integer() or SMALLEST_SHARE <= amount < 1)
    ):
        return amount
    raise BadInput(
        f"{option} takes a whole number up to {MOST_GPUS:,}, or a share of one GPU such as 0.5 "
        f"(at least {SMALLEST_SHARE}), not {quoted(value)}"
    )


def labels(value: str | Iterable[str], option: str) -> tuple[str, ...]:
    """An empty one stands for none, which is how a job's labels are taken away."""
    given = list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    for label in given:
        if not (isinstance(label, str) and len(label) <= LONGEST_LABEL and label.isprintable()):
            raise BadInput(
                f"{option} takes labels of up to {LONGEST_LABEL} printable characters, not {quoted(label)}"
            )
    if len(found := {str.__str__(label) for label in given if label}) > MOST_LABELS:
        raise BadInput(f"{option} takes at most {MOST_LABELS} labels")
    return tuple(sorted(found))


def states(given: str | Iterable[str]) -> tuple[State, ...]:
    typed = [part for word in ([given] if isinstance(given, str) else given) for part in str(word).split(",")]
    for text in typed:
        if text.lower() not in PUBLIC_STATES:
            raise BadInput(f"there is no state {text!r}; the states are {', '.join(PUBLIC_STATES)}")
    return tuple(State(text.lower()) for text in typed)


def signal_number(value: int | str, option: str) -> int:
    name = (quoted(int(value)) if isinstance(value, int) else str(value)).strip().upper()
    number = (
        int(name)
        if re.fullmatch("[0-9]{1,2}", name)
        else signal.Signals.__members__.get(f"SIG{name.removeprefix('SIG')}")
    )
    if number is None or not 1 <= number <= 64:
        raise BadInput(f"{option} takes a signal such as TERM, INT or USR1, not {quoted(value)}")
    return int(number)


def index_ranges(value: str | Iterable[int]) -> tuple[tuple[int, int, int], ...]:
    """It turns `1-100`, `1,5,9` or `0-99:10` into ascending `(first, last, step)`, with no index twice."""
    if isinstance(value, str):
        ranges = [_read_range(part, value) for part in value.split(",")]
    elif isinstance(value, range):
        ranges = [value if value.step > 0 else value[::-1]]
    elif isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        indices = [_index(index) for index in islice(value, MOST_MEMBERS + 1)]  # It may be endless.
        if len(indices) > MOST_MEMBERS:
            raise BadInput(f"--array has too many indices: a submission holds at most {MOST_MEMBERS:,} jobs")
        ranges = _runs(sorted(set(indices)))
    else:
        raise BadInput(
            f"--array takes text such as '1-100', a range or a list of numbers, not {quoted(value)}"
        )
    if not all(ranges) or not ranges:
        raise BadInput("--array is empty")
    ranges.sort(key=lambda indices: indices.start)
    if ranges[0].start < 0 or max(indices[-1] for indices in ranges) > ids.LAST_INDEX:
        raise BadInput(f"--array takes indices from 0 to {ids.LAST_INDEX:,}")
    if all(indices.step == 1 for indices in ranges):
        ranges = [
            range(first, last + 1) for first, last in ids.merge([(run.start, run[-1]) for run in ranges])
        ]
    if (count := sum(map(len, ranges))) > MOST_MEMBERS:
        raise BadInput(f"--array has {count:,} indices, and a submission holds at most {MOST_MEMBERS:,} jobs")
    if any(one[-1] >= following.start for one, following in pairwise(ranges)):
        ranges = _runs(sorted(set(chain.from_iterable(ranges))))
    if len(ranges) > MOST_RANGES:
        raise BadInput(
            f"--array falls into more than {MOST_RANGES:,} ranges; list the values with --each-line"
        )
    return tuple((run.start, run[-1], run.step if len(run) > 1 else 1) for run in ranges)


def _index(value: SupportsIndex) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise BadInput(f"--array takes whole numbers, not {quoted(value)}") from None


def _read_range(part: str, text: str) -> range:
    if not (match := _INDICES.fullmatch(part)):
        hint = "; limit how many run with --max-running" if "%" in part else ""
        raise BadInput(f"--array takes indices such as 1-100, 1,5,9 or 0-99:10, not {text!r}{hint}")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first or not step:
        raise BadInput(f"--array {part.strip()} {'runs backwards' if step else 'has a step of 0'}")
    return range(first, last + 1, step)


def _runs(indices: list[int]) -> list[range]:
    runs, at = [], 0
    while at < len(indices):
        end = min(at + 1, len(indices) - 1)
        step = indices[end] - indices[at] or 1
        while end + 1 < len(indices) and indices[end + 1] - indices[end] == step:
            end += 1
        runs.append(range(indices[at], indices[end] + 1, step))
        at = end + 1
    return runs
