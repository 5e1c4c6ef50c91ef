"""Lines of a table that are there for its readers, and must not become jobs."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Sequence

from actorsched.client.submitting.csv_header import LONGEST_TITLE, NUMBER, CsvRow
from actorsched.nodes.protocol.errors import BadInput

log = logging.getLogger("actorsched.client")

_FENCE = re.compile(r"\s*(```+|~~~+) ?[\w+-]*\s*")
_COLOUR = re.compile("#(?:[0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})", re.IGNORECASE)
_UNIT = re.compile(r"[(\[](?![-+0-9., ]*.$)[^,]*[)\]]")  # A list, such as (3,3) or [64], is no unit.
_RULE = re.compile("(?=.*[-=]{3})[-=:+ ]+")
_TOTAL = re.compile("(?:(?:grand|sub)[ -]?)?totals?:?", re.IGNORECASE)


def without_fence(lines: Iterator[str], name: str) -> Iterator[str]:
    """The lines of a Markdown fence become empty ones."""
    fences, is_quoted = 0, False
    for number, line in enumerate(lines, 1):
        if not is_quoted and fences < 2 and _FENCE.fullmatch(line):
            fences, line = fences + 1, "\n"
        elif fences == 2 and line.strip():
            raise BadInput(f"{name}, line {number}, comes after the fence that ends the table; delete it")
        is_quoted ^= line.count('"') % 2 == 1
        yield line
        if number > LONGEST_TITLE and not fences:
            yield from lines


def checked(body: Iterable[CsvRow], sample: Sequence[CsvRow], name: str) -> Iterator[CsvRow]:
    """It refuses comments, a first row of units and a last row of totals. `sample` is how the body begins."""
    are_colours = all(_COLOUR.fullmatch(row.cells[0]) for row in sample)
    if len(sample) > 1 and not sample[0].starts_with_hash:
        _check_first(sample[0], sample[1:], name)
    last = None
    for last in body:
        if last.starts_with_hash and not (are_colours and _COLOUR.fullmatch(last.cells[0])):
            raise BadInput(
                f"{name}, line {last.line} ({_text(last)!r}), starts with #, and a table has no comments; "
                "delete it, or if it is a job, put its first value in double quotes"
            )
        yield last
    if last and (above := [row for row in sample if row.line < last.line]):
        _check_last(last, above, name, is_all=last.line == sample[-1].line)


def _check_first(first: CsvRow, rest: Sequence[CsvRow], name: str) -> None:
    over_numbers = [cell for at, cell in enumerate(first.cells) if _column(rest, at) is not None]
    is_text = bool(over_numbers) and not any(map(NUMBER.fullmatch, over_numbers))
    has_units = is_text and (any(map(_UNIT.fullmatch, over_numbers)) or set(first.cells) <= {"", "-"})
    if has_units or all(map(_RULE.fullmatch, filter(None, first.cells))):
        raise _stray(name, first, "units or a rule", "below")
    if is_text and any(over_numbers):
        _mention(name, first, "units")


def _check_last(last: CsvRow, above: Sequence[CsvRow], name: str, is_all: bool) -> None:
    """`is_all` says that `above` has all the other rows, so that they can be added up."""
    if not any(map(NUMBER.fullmatch, last.cells)):
        return
    at, label = next((at, cell) for at, cell in enumerate(last.cells) if cell)
    gaps = [
        n for n, cell in enumerate(last.cells) if not cell and all(any(row.cells[n : n + 1]) for row in above)
    ]
    figures = ((_column([last], n), _column(above, n)) for n in range(len(last.cells)))
    sums = [_is_sum(own[0], others) for own, others in figures if is_all and own and others]
    if _TOTAL.fullmatch(label):
        if any(sums) or gaps or not is_all or _column(above, at) is not None:
            raise _stray(name, last, "totals", "above")
        _mention(name, last, "totals")
    elif sums and all(sums):
        if 0 in gaps:
            raise _stray(name, last, "totals", "above")
        if label.lower().rstrip(":") == "sum":  # It may as well be a value, beside `mean` and `max`.
            _mention(name, last, "totals")


def _is_sum(value: float, figures: list[float]) -> bool:
    return value != 0 and len(figures) > 1 and math.isclose(value, sum(figures), rel_tol=1e-3)


def _column(rows: Sequence[CsvRow], at: int) -> list[float] | None:
    """It gives a column that holds only numbers. Those that cannot be read for certain are NaN."""
    cells = [cell for row in rows for cell in row.cells[at : at + 1] if cell]
    return list(map(_figure, cells)) if cells and all(map(NUMBER.fullmatch, cells)) else None


def _figure(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return math.nan


def _text(row: CsvRow) -> str:
    return " ".join(row.cells).strip()[:60]


def _mention(name: str, row: CsvRow, kind: str) -> None:
    log.warning("actorsched: %s, line %d, is a job too; delete it if it holds %s", name, row.line, kind)


def _stray(name: str, row: CsvRow, kind: str, side: str) -> BadInput:
    return BadInput(
        f"{name}, line {row.line} ({_text(row)!r}), looks like {kind}; delete it, or if "
        f"it is a job, move it {side} another row"
    )
