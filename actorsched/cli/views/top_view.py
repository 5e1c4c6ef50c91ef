"""How `top` shares a screen out among its panels, and scrolls one of them."""

from __future__ import annotations

import time
from bisect import bisect_left
from collections.abc import Iterator

from actorsched.cli.terminal.screen import Screen, joined, padded, width_of
from actorsched.cli.views.top_panels import Panel, TopData, headlines, panels_of

EVENTS_IN_A_STILL = 10
_ORDER = "w", "g", "j", "f", "e"  # These are the panels, by their keys, from the top down.
_SCROLL = {"\x1b[A": -1, "\x1bOA": -1, "\x1b[B": 1, "\x1bOB": 1}
_PAGE = {"\x1b[5~": -1, "\x1b[6~": 1, " ": 1}


class TopView:
    """It shows all the panels, or the one that was chosen with its key."""

    def __init__(self) -> None:
        self._chosen: str | None = None
        self._start, self._page = 0, 1

    def press(self, key: str) -> None:
        if key in (*_ORDER, "\x1b"):
            self._chosen, self._start = None if key in (self._chosen, "\x1b") else key, 0
        self._start = max(0, self._start + _SCROLL.get(key, 0) + self._page * _PAGE.get(key, 0))

    def frame(self, screen: Screen, data: TopData, warning: str | None) -> list[str]:
        lines, panels = [*headlines(screen, data, 2)], panels_of(screen, data)
        room = screen.height - 1 - len(lines)
        if chosen := next((panel for panel in panels if panel.key == self._chosen), None):
            lines += ["", *self._scrolled(screen, chosen, room - 1)]
        else:
            panels = [panel for panel in panels if panel.items]
            shares = zip(panels, _shares([panel.height + 1 for panel in panels], room), strict=True)
            for panel, height in sorted(shares, key=lambda share: _ORDER.index(share[0].key)):
                lines += ["", *panel.lines(screen, 0, height - 2)][:height]
            if not any(data.summary.counts.values()):
                lines += ["", screen.paint("Jobs appear here: try `actorsched submit -- sleep 60`.", "dim")]
        lines = (lines + [""] * screen.height)[: screen.height - 1]
        return [screen.cut(line, screen.width) for line in (*lines, self._footer(screen, data, warning))]

    def _scrolled(self, screen: Screen, panel: Panel, room: int) -> list[str]:
        if not (count := len(panel.items)):
            return [screen.paint(f"no {panel.name}", "dim")]
        starts = range(max(0, count - room), count - 1)
        last_page = starts.start + bisect_left(
            starts, True, key=lambda start: len(panel.lines(screen, start, count - start, 3)) <= room
        )
        self._start = min(self._start, last_page)
        self._page, lines = panel.page(screen, self._start, room)
        return lines

    def _footer(self, screen: Screen, data: TopData, warning: str | None) -> str:
        clock = time.strftime("%H:%M:%S", time.localtime(data.summary.at))
        if warning:
            return screen.paint(padded(f"as of {clock}: {warning}", screen.width), "reverse")
        names = {"q": "quit", "w": "workers", "g": "GPUs", "j": "jobs", "f": "failures", "e": "events"}
        if self._chosen:
            names = {"q": "quit", "Esc": "back", "arrows, PgUp, PgDn": "scroll"}
        keys = joined(
            "  ",
            (
                joined(" ", [screen.paint(key, "bold"), screen.paint(name, "dim")])
                for key, name in names.items()
            ),
        )
        if width_of(keys) + len(clock) >= screen.width:
            return keys
        return joined("", [padded(keys, screen.width - len(clock)), screen.paint(clock, "dim")])


def still(screen: Screen, data: TopData) -> Iterator[str]:
    """It gives one frame, with as many lines as that takes."""
    yield from headlines(screen, data, 100)
    panels = panels_of(screen, data._replace(events=data.events[-EVENTS_IN_A_STILL:]))
    for panel in sorted(panels, key=lambda panel: _ORDER.index(panel.key)):
        if panel.items:
            yield from ["", *panel.lines(screen, 0, len(panel.items), most_lines=3)]


def _shares(wanted: list[int], room: int) -> list[int]:
    """It shares the room evenly, as far as each panel wants it. Those that get none are the last."""
    given = [0] * len(wanted)
    for at, lines in enumerate(wanted):
        if (least := min(lines, 4)) <= room:  # That is a gap, the header and two rows.
            given[at], room = least, room - least
    while room and (hungry := [at for at, lines in enumerate(wanted) if 0 < given[at] < lines]):
        for at in hungry[:room]:
            given[at], room = given[at] + 1, room - 1
    return given
