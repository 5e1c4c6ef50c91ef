"""What `top` shows: one reading of the cluster, and the panels that are made of it."""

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
PACE_OVER = 10.0  # The pace is measured over this many seconds.
_WORKERS = "WORKER", "STATE", "SLOTS", "CPU", "MEMORY", "GPUS", "LEFT", "REASON"
_JOBS = "JOB", "NAME", "PROGRESS", "LEFT", "STATE"


class TopData(NamedTuple):
    summary: Summary
    history: History
    events: list[Event]

    @classmethod
    def take(cls, remote: Remote) -> TopData:
        summary = Summary.take(remote, MOST_SUBMISSIONS, MOST_CAUSES)
        latest = remote.ask(ReadEvents(limit=MOST_EVENTS), Events).events
        return cls(summary, remote.ask(ReadHistory(300), History), latest)

    def as_json(self) -> dict[str, object]:
        summary = self.summary
        return {
            "time": summary.at,
            "jobs": summary.counts,
            "workers": [
                worker_rows.fields(worker) for worker in sorted(summary.workers, key=worker_rows.by_name)
            ],
            "unfinished": [
                {
                    "id": str(submission.number),
                    "name": submission.name,
                    "jobs": submission.counts,
                    "time_left": summary.time_left.get(submission.number),
                }
                for submission in summary.unfinished
            ],
            "failures": [
                {
                    "count": group.count,
                    "id": ids.show(group.example),
                    "name": group.name,
                    "reason": str(group.reason),
                    "stderr": group.last_words,
                }
                for group in summary.failures.groups
            ],
            "events": [event.as_json() for event in self.events],
        }


class Panel(NamedTuple):
    key: str
    name: str
    header: Sequence[str]
    items: Sequence[Any]
    row: Callable[[Any], Row]  # Only those in sight are made.
    beyond: str | None = None  # This is what there is besides the items.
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
        """It gives as many items as fit with their text wrapped, and the lines of those."""
        counts = range(2, min(room, len(self.items) - start) + 1)
        count = 1 + bisect_right(counts, room, key=lambda shown: len(self.lines(screen, start, shown, 3)))
        return count, self.lines(screen, start, count, 3)

    @property
    def height(self) -> int:
        return 1 + len(self.items) + bool(self.beyond)


def headlines(screen: Screen, data: TopData, most_lines: int) -> Iterator[str]:
    return labelled(
        screen,
        [*data.summary.headlines(screen), ("pace", _pace(screen, data.history))],
        INDENT,
        most_lines,
    )


def _pace(screen: Screen, history: History) -> str | None:
    """It counts the steps that are over. Jobs that finish seldom are counted over a longer time."""
    finished = [moment.succeeded + moment.failed for moment in history.moments[:-1]]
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
    chart = "".join(screen.level(count / max(1, *drawn)) for count in drawn)
    return joined("  ", [screen.paint(chart, "cyan"), words])


def panels_of(screen: Screen, data: TopData) -> list[Panel]:
    """The panels come in the order of their claim to room."""
    summary = data.summary
    workers = sorted(
        summary.workers, key=lambda worker: (not worker_rows.needs_a_look(worker), not worker.running)
    )
    gpus = sorted(
        ((worker, gpu) for worker in workers for gpu in worker.gpus),
        key=lambda pair: pair[1].state == "ready",
    )
    rest, latest = summary.left_out(), data.events[::-1]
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


def _worker_row(screen: Screen, worker: WorkerInfo) -> Row:
    bar = (
        screen.bar([(worker.slots_used, "cyan")], worker.slots, 8)
        if screen.is_terminal and worker.slots
        else None
    )
    if worker.gpus and screen.is_terminal and len(worker.gpus) <= GPUS_DRAWN:
        gpus: str | None = joined("", (_gpu_mark(screen, gpu) for gpu in worker.gpus))
    else:
        gpus = worker_rows.gpus(worker)
    slots = joined(" ", [bar, worker_rows.slots(worker)])
    return (
        worker.name,
        screen.state(worker.state),
        slots,
        *worker_rows.load(worker),
        gpus,
        worker_rows.time_left(worker),
        worker.reason,
    )


def _gpu_mark(screen: Screen, gpu: GpuInfo) -> str:
    if gpu.state != "ready":
        return screen.state(gpu.state, "x" if gpu.state == "drained" else "?")
    if not gpu.reserved:
        return screen.paint("·" if screen.has_unicode else "o", "dim")
    percent = gpu.load.percent if gpu.load else None
    return screen.paint(screen.level(gpu.reserved if percent is None else percent / 100), "cyan")


def _job_row(screen: Screen, summary: Summary, submission: SubmissionInfo) -> Row:
    if not submission.is_array:
        taken = job_rows.time_taken(submission, summary.at)
        words = joined(
            " ",
            [
                screen.state(submission.state),
                submission.worker and f"on {submission.worker}",
                taken and f"for {taken}",
            ],
        )
        return submission.number, submission.name, None, None, joined(": ", [words, submission.reason])
    total, left = sum(submission.counts.values()), summary.time_left.get(submission.number)
    percent = f"{100 * (total - display.unfinished(submission.counts)) // total:2}%"
    bar = progress.bar(screen, submission.counts, 8) if screen.is_terminal else None
    words = joined("; ", [progress.others(screen, submission.counts), submission.reason])
    return (
        submission.number,
        submission.name,
        joined(" ", [bar, percent]),
        left and display.roughly(left),
        words,
    )


def _event_row(screen: Screen, now: float, event: Event) -> Row:
    when = time.strftime("%H:%M:%S" if now - event.at < 86400 else "%b %d", time.localtime(event.at))
    return screen.paint(when, "dim"), display.event(screen, event)
