"""What `top` shows: one picture of the cluster, and the panels that are made of it."""

from __future__ import annotations

import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from actorsched.cli.terminal import display
from actorsched.cli.terminal.screen import Screen, joined, padded
from actorsched.cli.terminal.tables import Row, labelled, lay_out
from actorsched.cli.views import failure_causes, job_rows, progress, worker_rows
from actorsched.cli.views.summary import INDENT, Summary
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import Event, Events, GpuInfo, ReadEvents, WorkerInfo
from actorsched.nodes.protocol.messages.live_views import History, ReadHistory, SubmissionInfo
from actorsched.nodes.protocol.wording import plural

MOST_SUBMISSIONS, MOST_CAUSES, MOST_EVENTS = 50, 20, 100
GPUS_DRAWN = 8
PACE_OVER = 10.0  # Seconds.
_WORKERS = "WORKER", "STATE", "SLOTS", "CPU", "MEMORY", "GPUS", "LEFT", "REASON"
_JOBS = "JOB", "NAME", "PROGRESS", "LEFT", "STATE"


class Picture(NamedTuple):
    summary: Summary
    history: History
    events: list[Event]

    @classmethod
    def take(cls, remote: Remote) -> Picture:
        summary = Summary.take(remote, MOST_SUBMISSIONS, MOST_CAUSES)
        latest = remote.ask(ReadEvents(limit=MOST_EVENTS), Events).events
        return cls(summary, remote.ask(ReadHistory(300), History), latest)

    def as_json(self) -> dict[str, object]:
        summary = self.summary
        return {
            "time": summary.at,
            "jobs": summary.counts,
            "workers": [worker_rows.fields(it) for it in sorted(summary.workers, key=worker_rows.by_name)],
            "unfinished": [
                {
                    "id": str(it.number),
                    "name": it.name,
                    "jobs": it.counts,
                    "time_left": summary.time_left.get(it.number),
                }
                for it in summary.unfinished
            ],
            "failures": [
                {
                    "count": it.count,
                    "id": ids.show(it.example),
                    "name": it.name,
                    "reason": it.reason,
                    "stderr": it.last_words,
                }
                for it in summary.failures.groups
            ],
            "events": [it.as_json() for it in self.events],
        }


class Panel(NamedTuple):
    key: str
    name: str
    header: Sequence[str]
    items: Sequence[Any]
    row: Callable[[Any], Row]  # Only those in sight are made.
    beyond: str | None = None  # What there is besides the items.
    optional: Sequence[str] = ()

    def lines(self, screen: Screen, start: int, count: int, most_lines: int = 1) -> list[str]:
        """The header says so if these are not all."""
        shown = self.items[start : start + count]
        header, *lines = lay_out(screen, self.header, map(self.row, shown), 1, self.optional, most_lines)
        if len(shown) < len(self.items):
            place = f"  {f'{start + 1:,}-' * (start > 0)}{start + len(shown):,} of {len(self.items):,}"
            room = screen.width - len(place)
            header = joined("", [padded(screen.cut(header, room), room), screen.paint(place, "yellow")])
        is_last = start + len(shown) == len(self.items)
        return [header, *lines, *([screen.paint(self.beyond, "dim")] if self.beyond and is_last else [])]

    def page(self, screen: Screen, start: int, room: int) -> tuple[int, list[str]]:
        """As many items as fit with their text wrapped, and the lines of those."""
        counts = range(2, min(room, len(self.items) - start) + 1)
        count = 1 + bisect_right(counts, room, key=lambda it: len(self.lines(screen, start, it, 3)))
        return count, self.lines(screen, start, count, 3)

    @property
    def height(self) -> int:
        return 1 + len(self.items) + bool(self.beyond)


def headlines(screen: Screen, picture: Picture, most_lines: int) -> Iterator[str]:
    return labelled(
        screen,
        [*picture.summary.headlines(screen), ("pace", _pace(screen, picture.history))],
        INDENT,
        most_lines,
    )


def _pace(screen: Screen, history: History) -> str | None:
    """Of the steps that are over. Jobs that finish seldom are counted over a longer time."""
    finished = [it.succeeded + it.failed for it in history.moments[:-1]]
    if not any(finished):
        return None
    recent = finished[-max(1, int(PACE_OVER / history.step)) :]
    if sum(recent) >= PACE_OVER:
        words = f"{sum(recent) / len(recent) / history.step:,.0f} jobs a second"
    else:
        minute = finished[-max(1, int(60 / history.step)) :]
        counted = minute if any(minute) else finished
        window = display.roughly(len(counted) * history.step)
        words = f"{plural(sum(counted), 'job')} in the last {window}"
    if not screen.is_terminal:
        return words
    drawn = finished[-max(1, min(60, screen.width - 44)) :]
    chart = "".join(screen.level(it / max(1, *drawn)) for it in drawn)
    return joined("  ", [screen.paint(chart, "cyan"), words])


def panels_of(screen: Screen, picture: Picture) -> list[Panel]:
    """In the order of their claim to room."""
    summary = picture.summary
    workers = sorted(summary.workers, key=lambda it: (not worker_rows.needs_a_look(it), not it.running))
    gpus = sorted(((it, gpu) for it in workers for gpu in it.gpus), key=lambda it: it[1].state == "ready")
    rest, latest = summary.left_out(), picture.events[::-1]
    earlier = "`actorsched events` has the earlier ones" if latest and latest[-1].number > 1 else None
    failures, other_failures = summary.failures.groups, failure_causes.rest(summary.failures, summary.counts)
    return [
        Panel("w", "workers", _WORKERS, workers, partial(_worker_row, screen), optional=("MEMORY", "CPU")),
        Panel("j", "unfinished jobs", _JOBS, summary.unfinished, partial(_job_row, screen, summary), rest),
        Panel(
            "f",
            "failures",
            failure_causes.HEADER,
            failures,
            partial(failure_causes.row, screen),
            other_failures,
        ),
        Panel("e", "events", ("WHEN", "EVENT"), latest, partial(_event_row, screen, summary.at), earlier),
        Panel(
            "g",
            "GPUs",
            worker_rows.GPU_HEADER,
            gpus,
            partial(worker_rows.gpu_row, screen),
            optional=("MODEL",),
        ),
    ]


def _worker_row(screen: Screen, it: WorkerInfo) -> Row:
    bar = screen.bar([(it.slots_used, "cyan")], it.slots, 8) if screen.is_terminal and it.slots else None
    if it.gpus and screen.is_terminal and len(it.gpus) <= GPUS_DRAWN:
        gpus: str | None = joined("", (_gpu_mark(screen, gpu) for gpu in it.gpus))
    else:
        gpus = worker_rows.gpus(it)
    slots = joined(" ", [bar, worker_rows.slots(it)])
    return (
        it.name,
        screen.state(it.state),
        slots,
        *worker_rows.load(it),
        gpus,
        worker_rows.time_left(it),
        it.reason,
    )


def _gpu_mark(screen: Screen, it: GpuInfo) -> str:
    if it.state != "ready":
        return screen.state(it.state, "x" if it.state == "drained" else "?")
    if not it.reserved:
        return screen.paint("·" if screen.has_unicode else "o", "dim")
    percent = it.load.percent if it.load else None
    return screen.paint(screen.level(it.reserved if percent is None else percent / 100), "cyan")


def _job_row(screen: Screen, summary: Summary, it: SubmissionInfo) -> Row:
    if not it.is_array:
        taken = job_rows.time_taken(it, summary.at)
        words = joined(
            " ", [screen.state(it.state), it.worker and f"on {it.worker}", taken and f"for {taken}"]
        )
        return it.number, it.name, None, None, joined(": ", [words, it.reason])
    total, left = sum(it.counts.values()), summary.time_left.get(it.number)
    percent = f"{100 * (total - display.unfinished(it.counts)) // total:2}%"
    bar = progress.bar(screen, it.counts, 8) if screen.is_terminal else None
    words = joined("; ", [progress.others(screen, it.counts), it.reason])
    return it.number, it.name, joined(" ", [bar, percent]), left and display.roughly(left), words


def _event_row(screen: Screen, now: float, it: Event) -> Row:
    when = time.strftime("%H:%M:%S" if now - it.at < 86400 else "%b %d", time.localtime(it.at))
    return screen.paint(when, "dim"), display.event(screen, it)
