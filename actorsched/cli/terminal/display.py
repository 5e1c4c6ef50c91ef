"""Writing figures, tables and JSON. Users' text never reaches the terminal as control codes."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

from actorsched.cli.terminal.screen import PLAIN, Screen, joined
from actorsched.cli.terminal.tables import Row, labelled, lay_out
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import Event
from actorsched.nodes.protocol.messages.requests import JobInfo
from actorsched.nodes.protocol.reasons import in_words
from actorsched.nodes.protocol.specs import FINISHED, State

ROWS_ON_A_TERMINAL = 50
_ALARMING = frozenset({"lost", "drained", "paused"})
_UNITS = ("d", 86400), ("h", 3600), ("m", 60)


def table(header: Sequence[str], rows: Iterable[Row], prose: int = 1, optional: Sequence[str] = ()) -> None:
    write(lay_out(Screen.of(sys.stdout), header, rows, prose, optional))


def facts(pairs: Iterable[tuple[str, object]]) -> None:
    write(labelled(Screen.of(sys.stdout), pairs))


def usual_limit(screen: Screen) -> int | None:
    return max(ROWS_ON_A_TERMINAL, screen.height - 4) if screen.is_terminal else None


def write(lines: Iterable[str]) -> None:
    sys.stdout.writelines(line + "\n" for line in lines)


def as_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def as_json_list(items: Iterable[object]) -> None:
    """It writes one item a line, as they come."""
    opening = "[\n"
    for item in items:
        sys.stdout.write(opening + json.dumps(item))
        opening = ",\n"
    print("[]" if opening == "[\n" else "\n]")


def members(info: JobInfo) -> Iterator[tuple[int, dict[str, str]]]:
    """It gives each of its jobs, with its parameters."""
    for job, values in zip(info.jobs, info.values or repeat(()), strict=False):
        yield job, dict(zip(info.parameters, values, strict=False))


def job_fields(info: JobInfo, job: int, parameters: Mapping[str, str]) -> dict[str, Any]:
    return {
        "id": ids.show(job),
        "name": info.name,
        "state": info.state,
        **status_fields(info.status),
        "worker": info.worker,
        "reason": in_words(info.reason),
        "run_time": info.run_time,
        "parameters": parameters,
    }


def status_fields(status: int | None) -> dict[str, int | None]:
    signalled = status is not None and status < 0
    return {"exit_code": None if signalled else status, "signal": -status if status and signalled else None}


def job_range(info: JobInfo) -> str:
    text = ids.show_interval((info.first, info.last))
    return text if info.step == 1 or info.first == info.last else f"{text}:{info.step}"


def counts(jobs: Mapping[Any, int], screen: Screen = PLAIN) -> str:
    """It words counts of jobs or workers, by state."""
    parts = [screen.state(state, f"{count:,} {state}") for state, count in jobs.items() if count]
    return joined(", ", parts) or "none"


def unfinished(jobs: Mapping[State, int]) -> int:
    return sum(count for state, count in jobs.items() if state not in FINISHED)


def event(screen: Screen, happened: Event) -> str:
    return screen.paint(
        happened.text, "yellow" if happened.kind in _ALARMING or "fail" in happened.kind else None
    )


def seconds(value: float | None) -> str | None:
    if value is None:
        return None
    if value < 0.9995:
        return f"{value * 1000:.0f}ms"
    if value < 59.95:
        return f"{value:.1f}s"
    minutes, secs = divmod(round(value), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24}d{hours % 24:02}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{secs:02}s"


def ticking(value: float) -> str:
    """It gives seconds that change as one reads them."""
    return f"{max(0.0, value):.0f}s" if value < 59.5 else str(seconds(value))


def roughly(value: float) -> str:
    return f"{value / 60:.0f}m" if 120 <= value < 3570 else ticking(max(1.0, value))


def share(used: int | None, total: int | None) -> str | None:
    """It words two sizes, as in `1.5/8G`."""
    if not total or used is None:
        return None
    unit, shift = ("G", 30) if total >= 1 << 30 else ("M", 20)
    figures = (amount / (1 << shift) for amount in (used, total))
    return "/".join(f"{figure:.{int(figure < 10)}f}".removesuffix(".0") for figure in figures) + unit


def duration(value: float) -> str:
    """The text is exact, and could be typed as an option."""
    smallest = ("ms", 0.001) if 0 < value < 1 else ("s", 1)
    unit, length = next((unit for unit in _UNITS if value and value % unit[1] == 0), smallest)
    return f"{value / length:f}".rstrip("0").rstrip(".") + unit


def size(value: int) -> str:
    """The text could be typed as an option."""
    unit, shift = ("G", 30) if value % (1 << 29) == 0 else ("M", 20)
    return f"{value / (1 << shift):.2f}".rstrip("0").rstrip(".") + unit


def moment(unix_time: float | None) -> str | None:
    return None if unix_time is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(unix_time))


def recent_moment(unix_time: float | None) -> str | None:
    """It leaves out today's date."""
    text = moment(unix_time)
    return text and text.removeprefix(time.strftime("%Y-%m-%d "))
