"""A run as an SVG picture: a row for each host with its faults and work, over a chart of the jobs."""

from collections import Counter, defaultdict
from itertools import accumulate

from simulations.chaos.judge import Verdict
from simulations.chaos.record import Line

LEFT, WIDTH, TOP, ROW, CHART = 100, 840, 58, 26, 120
STEPS = 210  # Work is drawn in this many steps, which bounds the size of the file.
FAULT_COLOURS = {
    "kill": "#d1342f",
    "reboot": "#7a1f6e",
    "leave": "#8c8c8c",
    "stop": "#e8a013",
    "cut": "#2f6fd1",
}
WORK, WAITING = "#4c9a62", "#333333"


def draw(lines: list[Line], verdict: Verdict) -> str:
    began, span = lines[0].time, max(1.0, lines[-1].time - lines[0].time)

    def step(time: float) -> int:
        return max(0, min(STEPS - 1, int((time - began) / span * STEPS)))

    def x(time: float) -> float:
        return LEFT + max(0.0, time - began) / span * WIDTH

    faults = [line for line in lines if line.kind == "fault"]
    active: dict[str, set[int]] = defaultdict(set)
    for line in lines:
        if line.kind in ("start", "tick", "end"):
            active[line.words[3]].add(step(line.time))
    hosts = sorted({*active, *(line.words[0] for line in faults)})
    rows = {host: TOP + ROW * number for number, host in enumerate(hosts)}
    bottom = TOP + ROW * len(hosts) + 24 + CHART

    shapes = _heading(verdict, len(faults)) + _time_axis(span, bottom)
    bars: dict[str, list[str]] = defaultdict(list)
    for host, y in rows.items():
        shapes.append(_text(LEFT - 8, y + 14, host, "end"))
        for first in sorted(it for it in active[host] if it - 1 not in active[host]):
            length = next(n for n in range(STEPS + 1) if first + n not in active[host])
            bars[WORK].append(_bar(LEFT + first * WIDTH / STEPS, y + 15, length * WIDTH / STEPS, 4))
    for line in faults:
        host, kind, seconds = line.words
        left, family = x(line.time - float(seconds)), kind.partition("-")[0]
        offset, height = (10, 4) if family == "cut" else (0, 9)
        bars[FAULT_COLOURS[family]].append(_bar(left, rows[host] + offset, x(line.time) - left, height))
    shapes += (f'<path fill="{colour}" d="{"".join(each)}"/>' for colour, each in bars.items())

    acknowledged = {line.words[1]: line.time for line in lines if line.kind == "ack"}
    seen = {line.words[0]: line.time for line in reversed(lines) if line.kind == "saw"}
    change = Counter(map(step, acknowledged.values()))
    change.subtract(step(seen[job]) for job in acknowledged if job in seen)
    shapes += _chart(list(accumulate(change[it] for it in range(STEPS))), bottom)
    size = f'viewBox="0 0 {LEFT + WIDTH + 24} {bottom + 28}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"])


def _heading(verdict: Verdict, faults: int) -> list[str]:
    found = ", ".join(f"{len(verdict.violations[kind])} {kind}" for kind in ("lost", "overlapping", "stray"))
    title = f"{verdict.acknowledged:,} jobs under {faults:,} faults: {found}"
    shapes = [f'<text x="{LEFT}" y="20" font-size="15" font-weight="bold">{title}</text>']
    labels = "kill -9", "reboot", "graceful leave", "SIGSTOP", "partition", "jobs at work"
    for number, (label, colour) in enumerate(zip(labels, [*FAULT_COLOURS.values(), WORK], strict=True)):
        left = LEFT + 125 * number
        shapes += f'<path fill="{colour}" d="{_bar(left, 33, 14, 9)}"/>', _text(left + 19, 42, label)
    return shapes


def _time_axis(span: float, bottom: int) -> list[str]:
    every = next(it * 10**power for power in range(9) for it in (1, 2, 5) if span / (it * 10**power) <= 12)
    shapes = []
    for seconds in range(0, int(span) + 1, every):
        left = LEFT + seconds / span * WIDTH
        shapes.append(f'<path stroke="#e4e4e4" d="M{left:.0f} {TOP - 4}V{bottom}"/>')
        shapes.append(_text(left, bottom + 18, f"{seconds} s", "middle"))
    return shapes


def _chart(counts: list[int], bottom: int) -> list[str]:
    most = max(1, *counts)
    points = " ".join(
        f"{LEFT + (number + 1) * WIDTH / STEPS:.0f},{bottom - CHART * count / most:.0f}"
        for number, count in enumerate(counts)
    )
    return [
        _text(LEFT, bottom - CHART - 8, "jobs whose client has the id and not yet the outcome"),
        _text(LEFT - 8, bottom - CHART + 8, f"{most:,}", "end"),
        _text(LEFT - 8, bottom, "0", "end"),
        f'<polyline fill="none" stroke="{WAITING}" points="{LEFT},{bottom} {points}"/>',
    ]


def _bar(left: float, top: float, width: float, height: int) -> str:
    width = max(2, round(width))
    return f"M{left:.0f} {top}h{width}v{height}h-{width}z"


def _text(left: float, baseline: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{left:.0f}" y="{baseline}" text-anchor="{anchor}">{words}</text>'
