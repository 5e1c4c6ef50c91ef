"""Tables that fit a terminal. In a pipe each row is one line, and nothing is cut."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

from actorsched.cli.terminal.screen import ENDLESS, Safe, Screen, padded, safe, width_of
from actorsched.nodes.protocol.os_text import printable

MEASURED_ROWS = 2000  # Columns are as wide as these need; the rest are printed as they come.
GAP = "  "
NARROWEST, NARROWEST_PROSE = 8, 40
WIDEST_IN_A_PIPE = 500  # A longer cell sticks out, or it would make every row as long.

Row = Sequence[object]


def lay_out(
    screen: Screen,
    header: Sequence[str],
    rows: Iterable[Row],
    prose: int = 1,
    optional: Sequence[str] = (),
    most_lines: int = 4,
) -> Iterator[str]:
    """The last `prose` columns are wrapped, to `most_lines` each, and so is the last cell of a short row.

    Empty columns take no room, and the `optional` ones are left out, in that order, where it is short.
    """
    cells = (_texts(row) for row in rows)
    measured = list(islice(cells, MEASURED_ROWS))
    widths = _widths(header, measured)
    fixed = len(header) - prose
    if screen.is_terminal:
        _narrow(widths, fixed, [header.index(name) for name in optional], screen.width)
    else:
        widths = [min(width, WIDEST_IN_A_PIPE) for width in widths]
    for number, row in enumerate(chain([list(header)], measured, cells)):
        if screen.is_terminal:
            lines = _fitted(screen, row, widths, min(fixed, len(row) - 1), most_lines if number else 0)
            yield from lines if number else [screen.paint(lines[0], "bold")]
        else:
            yield GAP.join(filter(None, map(_plainly_padded, row, widths))).rstrip()


def _texts(row: Row) -> list[str]:
    return ["" if cell is None else cell if type(cell) is Safe else printable(str(cell)) for cell in row]


def _plainly_padded(text: str, width: int) -> str:
    if not width:
        return ""
    return text.ljust(width) if text.isascii() else padded(text, width)


def _widths(header: Sequence[str], rows: list[list[str]]) -> list[int]:
    widths = [0 if len(rows) < MEASURED_ROWS else 1] * len(header)  # Later rows may fill any column.
    for row in rows:
        for at, cell in enumerate(row):
            if cell:
                widths[at] = max(widths[at], 1 if at + 1 == len(row) < len(header) else width_of(cell))
    return [width and max(width, len(name)) for width, name in zip(widths, header, strict=True)]


def _narrow(widths: list[int], fixed: int, optional: list[int], room: int) -> None:
    def excess(prose: int = 0) -> int:
        return sum(width + len(GAP) for width in widths[:fixed] if width) - len(GAP) + prose - room

    def trim(columns: range, down_to: int, prose: int = 0) -> None:
        while excess(prose) > 0 and widths[widest := max(columns, key=widths.__getitem__)] > down_to:
            widths[widest] -= 1

    widths[:] = [min(width, room) for width in widths]
    wanted = min(room // 2, sum(widths[fixed:]))
    trim(range(fixed), max(20, room // 4), wanted and wanted + len(GAP))
    for at in optional:
        if excess() > 0:
            widths[at] = 0
    trim(range(1, fixed) or range(fixed), NARROWEST)  # The first tells the rows apart.
    trim(range(fixed), NARROWEST)


def _fitted(screen: Screen, row: list[str], widths: list[int], fixed: int, most_lines: int) -> list[str]:
    """With no lines to spare, as for the header, prose that does not fit is left out."""
    head = zip(row[:fixed], widths, strict=False)
    line = "".join(padded(screen.shorten(Safe(cell), width), width) + GAP for cell, width in head if width)
    room = screen.width - (start := width_of(line))
    tail = [(cell, width) for cell, width in zip(row[fixed:], widths[fixed:], strict=False) if width]
    aligned = GAP.join(padded(cell, width) for cell, width in tail).rstrip()
    prose = [Safe(cell) for cell, _ in tail if cell]
    if width_of(aligned) <= room:
        lines = [line + aligned]
    elif not most_lines:
        lines = [line + "".join(cell for cell in prose[:1] if len(cell) <= room)]
    elif most_lines == 1:
        lines = [line + screen.cut(Safe(GAP.join(prose)), max(0, room))]
    else:
        beside = bool(prose) and (room >= NARROWEST_PROSE or width_of(prose[0]) <= room)
        indent = start if room >= NARROWEST_PROSE else min(2 * len(GAP), screen.width // 4)
        parts = [part for cell in prose for part in screen.wrap(cell, screen.width - indent, most_lines)]
        lines = [line + (parts.pop(0) if beside else ""), *(" " * indent + part for part in parts)]
    return [screen.cut(Safe(text.rstrip()), screen.width) for text in lines]


def labelled(
    screen: Screen,
    pairs: Iterable[tuple[str, object]],
    indent: int = 12,
    most_lines: int = ENDLESS,
    style: str = "bold",
) -> Iterator[str]:
    """It gives a line for each fact that is not None."""
    for label, value in pairs:
        if value is not None:
            for line in screen.wrap(safe(value), screen.width - indent, most_lines):
                yield Safe(padded(screen.paint(label, style), indent) + line)
                label = ""
