"""Finds a CSV file's delimiter and header from its first lines, or says why it cannot be sure of them."""

import contextlib
import csv
import re
from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import islice
from typing import NamedTuple

from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.placeholders import canonical

# The first wins if they fit equally well, since a comma is the likeliest to be part of a value.
DELIMITERS = "\t;,"
LINES_LOOKED_AT, LONGEST_TITLE = 200, 20
DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+,[0-9]+([eE][-+]?[0-9]+)?")
NUMBER = re.compile(r"[-+]?[.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?")
OUR_OWN = frozenset({"INDEX", "ID", "ATTEMPT"})  # A command may use these without there being such a column.


class CsvRow(NamedTuple):
    line: int  # The row begins on this line.
    cells: list[str]
    starts_with_hash: bool = False  # The hash is outside quotes, as that of a comment is.


class CsvLayout(NamedTuple):
    delimiter: str
    title: list[CsvRow]
    header: CsvRow
    body: list[CsvRow]
    named: int  # The command uses this many of the header's cells.

    @property
    def is_plausible(self) -> bool:
        """Rows are passed over only for a reason, since they may be the header and data of one column."""
        if self.named or not self.title:
            return True
        last = self.title[-1]
        set_apart = last.line + 1 < self.header.line or len(last.cells) > 1 or last.cells[0].startswith("#")
        return not _numbers(self.header) and (set_apart or any(map(_numbers, self.body)))

    @property
    def fitting(self) -> int:
        return sum(len(row.cells) == len(self.header.cells) for row in self.body)


def rows(lines: Iterable[str], delimiter: str, name: str) -> Iterator[CsvRow]:
    """It gives the rows that are not empty. Spaces around a value count only inside quotes."""
    quoted, first_line = False, ""

    def noting_quotes() -> Iterator[str]:
        nonlocal quoted, first_line
        for line in lines:
            first_line = first_line or line
            # The reader refuses spaces after a closing quote. A row's later lines begin inside a value.
            if (trimmed := line.rstrip(" \n")).endswith('"') and line.startswith(" ", len(trimmed)):
                line = line if _ends_in_quotes('"' * quoted + line, delimiter) else trimmed + "\n"
            quoted = quoted or '"' in line
            yield line

    reader, line = csv.reader(noting_quotes(), delimiter=delimiter, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            if any(cells := cells if quoted else [cell.strip() for cell in cells]):
                yield CsvRow(line, cells, first_line.lstrip(" ").startswith("#"))
            line, quoted, first_line = reader.line_num + 1, False, ""
    except csv.Error as error:
        too_long = f"a value is longer than {csv.field_size_limit():,} characters, or a quote is not closed"
        quotes = 'a quoted value must end with a quote, and a quote inside it is written ""'
        raise BadInput(f"{name}, line {line}: {too_long if 'limit' in str(error) else quotes}") from None


def find(lines: Sequence[str], delimiters: str, used: Set[str], name: str) -> CsvLayout:
    """`used` are the canonical names that the command seems to use, which is the best sign of a header."""
    layouts = [layout for delimiter in delimiters if (layout := _layout(lines, delimiter, used, name))]
    if not layouts:
        next(rows(lines, delimiters[-1], name), None)  # This raises if the quotes are to blame.
        raise BadInput(f"{name} is empty; it needs a line of column names, and a line for each job")
    best = max(
        layouts,
        key=lambda layout: (layout.named, layout.is_plausible, len(layout.header.cells) > 1, layout.fitting),
    )
    header, body = best.header, best.body
    if len(header.cells) == 1 and not best.named and _holds_several_names(header.cells[0], used):
        raise BadInput(
            f"{name}, line {header.line}, would be a single column, {header.cells[0][:60]!r}; "
            "separate the columns with commas, semicolons or tabs"
        )
    if best.named:
        rival = next((row for row in body[:LONGEST_TITLE] if _named(row, used - OUR_OWN) >= best.named), None)
        if rival and not (len(rival.cells) == len(header.cells) > best.named and _numbers(rival)):
            raise _unsure(name, header, rival)
    elif len(_numbers(header)) == _filled(header):
        raise BadInput(f"{name}, line {header.line}, has only numbers; put a line of column names above it")
    elif rival := _second_header(best, layouts):
        raise _unsure(name, header, rival)
    return best


def _ends_in_quotes(text: str, delimiter: str) -> bool:
    return "" in re.findall(rf'(?:^|{re.escape(delimiter)}) *+"(?>(?:[^"]|"")*)("?)', text)


def _layout(lines: Sequence[str], delimiter: str, used: Set[str], name: str) -> CsvLayout | None:
    found: list[CsvRow] = []
    with contextlib.suppress(BadInput):  # It is the wrong delimiter, or the proper reading will say it.
        found.extend(islice(rows(lines, delimiter, name), LINES_LOOKED_AT))
    if not found:
        return None
    top = found[:LONGEST_TITLE]
    named = [_named(row, used - OUR_OWN) for row in top]
    named[0] = named[0] if any(named) else _named(top[0], used)
    at = (
        named.index(max(named))
        if any(named)
        else next((n for n, row in enumerate(top) if _filled(row) > 1), 0)
    )
    return CsvLayout(delimiter, found[:at], found[at], found[at + 1 :], named[at])


def _second_header(best: CsvLayout, layouts: list[CsvLayout]) -> CsvRow | None:
    """It finds a row under the supposed header that looks like one too, so the first may be a title."""
    if not best.is_plausible:
        return best.title[0]
    for other in layouts:
        if other.title and not best.title and _filled(best.header) == 1 and not _numbers(other.header):
            return other.header if other.body and other.fitting == len(other.body) else None
    first, *rest = best.body or [best.header]
    if rest and _filled(first) >= _filled(best.header) and not _numbers(first):
        return first if set.intersection(*map(_numbers, rest)) else None
    return None


def _holds_several_names(cell: str, used: Set[str]) -> bool:
    """That happens in a Markdown table, or in one that is lined up with spaces."""
    words = set(map(canonical, cell.split()))
    return "|" in cell or "  " in cell or bool(words & (used - OUR_OWN))


def _unsure(name: str, *candidates: CsvRow) -> BadInput:
    one, other = sorted(candidates)
    return BadInput(
        f"{name}: line {one.line} ({' '.join(one.cells).strip()[:60]!r}) and line {other.line} could each be "
        "the header; delete any title or second header, or name the columns in the command, as in {lr}"
    )


def _named(row: CsvRow, used: Set[str]) -> int:
    return len(used & set(map(canonical, row.cells))) if used else 0


def _filled(row: CsvRow) -> int:
    return sum(map(bool, row.cells))


def _numbers(row: CsvRow) -> set[int]:
    return {at for at, cell in enumerate(row.cells) if NUMBER.fullmatch(cell)}
