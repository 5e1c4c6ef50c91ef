"""What `wait` and `run` tell while jobs are unfinished, and of how they ended."""

import contextlib
import math
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Self

from msgspec.structs import replace

from actorsched.cli.common import complain
from actorsched.cli.terminal import display
from actorsched.cli.terminal.last_line import is_usable, last_line
from actorsched.cli.terminal.screen import Screen, joined
from actorsched.cli.views import failure_causes, forecast, job_output
from actorsched.client.background.lender import lending_to
from actorsched.client.explaining import why_unfinished
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import JobInfo, Selection
from actorsched.nodes.protocol.specs import State

REDRAW_EVERY = 0.5
# Counting a million jobs takes a while, and should not be what the distributor mostly does.
BUSY_SHARE = 0.05
JOBS_NAMED = 5
GIST = 20  # This many characters of a job's last words tell causes apart. The particulars come later.
_UNSUCCESSFUL = State.FAILED, State.CANCELLED, State.SKIPPED
_TOLD = *_UNSUCCESSFUL, State.RUNNING, State.QUEUED, State.WAITING, State.HELD


class ProgressLine:
    def __init__(
        self, remote: Remote, selection: Selection, prints_output: bool = False, is_local: bool = False
    ) -> None:
        self._remote, self._selection = remote, selection
        self._prints_output, self._is_local = prints_output, is_local
        self.is_drawn = is_usable(beside_stdout=prints_output)
        self._began = time.monotonic()
        self._draw_at = self._began + REDRAW_EVERY if self.is_drawn else math.inf
        self._look_pause = 1.5
        self._look_at = self._began + self._look_pause
        self._ends: deque[float] = deque(maxlen=5)  # These are the latest forecasts.
        self._failed = 0
        self._loan = contextlib.ExitStack()
        self._obstacles_told: set[str] = set()
        self._causes_told: set[str] = set()
        self._jobs_told: set[int] = set()

    def __enter__(self) -> Self:
        self._loan.enter_context(lending_to(self._remote.locator, self._awaited()))
        return self

    def __exit__(self, *_: object) -> None:
        self._loan.close()
        last_line.clear()

    def tick(self, is_quiet: bool = True) -> None:
        """The caller calls it now and then, and it decides when to ask the distributor."""
        with contextlib.suppress(BadInput):  # A job has just been forgotten.
            if is_quiet and time.monotonic() >= self._look_at:
                self._mention_obstacle()
            if (began := time.monotonic()) >= self._draw_at and not last_line.is_taken:
                self._draw()
                self._draw_at = began + max(REDRAW_EVERY, min(10, (time.monotonic() - began) / BUSY_SHARE))

    def conclude(self, counts: Mapping[State, int]) -> int:
        """It returns the exit code."""
        if not (failures := sum(counts[state] for state in _UNSUCCESSFUL)):
            return 0
        with contextlib.suppress(BadInput):
            for line in self._endings(counts):
                complain(line.replace("\n", "\\n"))
        if (total := sum(counts.values())) > 1:
            which = [
                ids.show_interval(interval)
                for interval in self._selection.intervals
                if interval != ids.EVERYTHING
            ]
            command = " ".join(["jobs", *(which if len(which) <= JOBS_NAMED else ()), "--state failed"])
            can_list = counts[State.FAILED] and not self._is_local
            hint = f"; `actorsched {command}` lists the failures" if can_list else ""
            complain(f"{failures:,} of {total:,} jobs did not succeed{hint}")
        return 1

    def _awaited(self) -> Iterator[ids.Interval]:
        if self._selection.name is None:
            yield from self._selection.intervals
        else:
            yield from ((info.first, info.last) for info in self._remote.jobs(self._selection))

    def _mention_obstacle(self) -> None:
        """It looks ever less often."""
        self._look_pause = min(60.0, 2 * self._look_pause)
        self._look_at = time.monotonic() + self._look_pause
        text = why_unfinished.obstacle(self._remote, self._selection, self._is_local)
        if text and _is_news(text, self._obstacles_told):
            complain(text)

    def _draw(self) -> None:
        counts, screen = self._remote.count(self._selection), Screen.of(sys.stderr)
        elapsed = display.ticking(time.monotonic() - self._began)
        if not display.unfinished(counts):
            last_line.clear()
            return
        if sum(counts.values()) == 1:
            jobs = self._remote.first_jobs(self._selection, 1)
            sentences = [why_unfinished.explain(self._remote, info.first)[0] for info in jobs]
            line: str = joined("  ", [elapsed, *sentences])
        else:
            self._tell_new_causes(counts)
            times = joined(", ", [elapsed, forecast.in_words(self._time_left(counts))])
            line = bar_line(screen, counts, times)
        last_line.draw(screen.cut(line, screen.width - 1))

    def _time_left(self, counts: Mapping[State, int]) -> float | None:
        if (left := forecast.time_left(self._remote, self._selection, counts)) is None:
            self._ends.clear()
            return None
        self._ends.append(time.monotonic() + left)
        return sorted(self._ends)[len(self._ends) // 2] - time.monotonic()

    def _tell_new_causes(self, counts: Mapping[State, int]) -> None:
        """A broken sweep is then noticed at its start."""
        if counts.get(State.FAILED, 0) == self._failed or len(self._causes_told) >= JOBS_NAMED:
            return
        self._failed, found = (
            counts.get(State.FAILED, 0),
            failure_causes.of(self._remote, self._selection, counts),
        )
        for group in found.groups:
            if _is_news(f"{group.reason}{group.last_words[:GIST]}", self._causes_told):
                self._jobs_told.add(group.example)
                complain(f"job {ids.show(group.example)} failed: {failure_causes.in_words(group)}")

    def _endings(self, counts: Mapping[State, int]) -> Iterator[str]:
        remote, selection, named = self._remote, self._selection, list(_UNSUCCESSFUL)
        if (
            counts[State.FAILED] > JOBS_NAMED
            and (found := failure_causes.of(remote, selection, counts)).groups
        ):
            named = named[1:]
            for group in found.groups:
                others = f" and {group.count - 1:,} more" if group.count > 1 else ""
                yield f"job {ids.show(group.example)}{others} failed: {failure_causes.in_words(group)}"
            if rest := failure_causes.rest(found, counts):
                yield rest
        room = JOBS_NAMED
        for state in named:
            if counts[state] and room:
                infos = remote.first_jobs(replace(selection, states=(state,)), room)
                room -= len(infos)
                yield from (self._ending(info) for info in infos if info.first not in self._jobs_told)

    def _ending(self, info: JobInfo) -> str:
        job = f"job {display.job_range(info)}"
        if info.state is State.CANCELLED:
            return f"{job} was cancelled"
        if info.state is State.SKIPPED:
            return f"{job} was skipped: {info.reason}"
        if self._prints_output:
            return f"{job} failed: {info.reason}"
        detail = self._remote.show((info.first, info.first))
        # A function's reason is its exception, with which its stderr ends too.
        lines = [] if detail.spec.function else job_output.last_words(self._remote, detail)
        return joined(": ", [f"{job} failed", info.reason, *(line.strip() for line in lines[-1:])])


def _is_news(text: str, told: set[str]) -> bool:
    """A text is no news if it differs only in figures from one that was told, or if enough were told."""
    if is_news := (gist := "".join(filter(str.isalpha, text))) not in told and len(told) < JOBS_NAMED:
        told.add(gist)
    return is_news


def bar(screen: Screen, counts: Mapping[State, int], width: int) -> str:
    stopped = counts.get(State.CANCELLED, 0) + counts.get(State.SKIPPED, 0)
    parts = [
        (counts.get(State.SUCCEEDED, 0), "green"),
        (counts.get(State.FAILED, 0), "red"),
        (stopped, "yellow"),
    ]
    return screen.bar(parts, sum(counts.values()), width)


def others(screen: Screen, counts: Mapping[State, int]) -> str:
    """It words all but the successes, with the worst first in case the end is cut off."""
    return display.counts({state: counts.get(state, 0) for state in _TOLD}, screen)


def bar_line(screen: Screen, counts: Mapping[State, int], times: str) -> str:
    total = sum(counts.values())
    words = joined("  ", [f"{total - display.unfinished(counts):,}/{total:,}", times, others(screen, counts)])
    return joined(" ", [bar(screen, counts, 20 if screen.width >= 100 else 12), words])
