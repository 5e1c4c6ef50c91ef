"""The parameters of a sweep: the grid of `--sweep`, and the table of `--each-row`."""

import difflib
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, islice, product
from typing import Any

from actorsched.client.submitting import csv_header, csv_stray_rows, lines
from actorsched.nodes.protocol import placeholders
from actorsched.nodes.protocol.errors import BadInput, quoted
from actorsched.nodes.protocol.specs import MOST_MEMBERS, Values

log = logging.getLogger("actorsched.client")

Table = tuple[tuple[str, ...], Iterable[Values]]  # A table has names, and a row for each member.

MOST_PARAMETERS, LONGEST_NAME = 1000, 256
_LIMITS = f"a submission holds at most {MOST_MEMBERS:,} jobs and {lines.MOST_TEXT >> 20} MiB"
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
_QUOTED_VALUE = re.compile(r'\s*"((?:[^"]|"")*)"\s*(?=,|\Z)')
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
# A quote counts only at the edge of a word, so those of `it's` and `5"` are plain text.
_PUNCTUATION = re.compile(
    r"""(?<![^\s,=:(\[{])(["'])(?>(?:(?!\1)[^\\]|\\.)*)\1(?!\w)|[,()\[\]{}]""", re.DOTALL
)


def grid(given: Any) -> Table:
    """It gives every combination, with the last name changing fastest."""
    if isinstance(given, Mapping):
        axes = [(name, _listed(name, values)) for name, values in given.items()]
    else:
        axes = [_typed(text) for text in (given if isinstance(given, list | tuple) else [given])]
    names = _checked([name for name, _ in axes], "--sweep")
    count = math.prod(len(values) for _, values in axes)
    size = sum(sum(len(value) + 1 for value in values) * (count // len(values)) for _, values in axes)
    if count > MOST_MEMBERS or size > lines.MOST_TEXT:
        raise BadInput(f"--sweep makes {count:,} jobs with {size >> 20:,} MiB of values, and {_LIMITS}")
    return names, product(*(values for _, values in axes))


def table(source: Any, used: Set[str]) -> Table:
    """It reads a CSV file's path, `-` for stdin, or a list of dicts."""
    if isinstance(source, str | bytes | os.PathLike):
        name = "stdin" if source == "-" else os.fsdecode(source)
        text = _text_lines(0 if source == "-" else name, name)
        return _from_file(csv_stray_rows.without_fence(text, name), used, name)
    records = iter(source) if isinstance(source, Iterable) else iter([None])
    if not isinstance(first := next(records, None), Mapping):
        raise BadInput("--each-row takes a CSV file's path, or a list with a dict for each job")
    return _checked(list(first), "--each-row"), within_limits(_from_dicts(first, records), "--each-row")


def mention_misspelling(names: Sequence[str], used: Set[str]) -> None:
    """It is no error, since other programs use braces too."""
    known = {placeholders.canonical(name): name for name in names}
    for word in sorted(used - known.keys() - csv_header.OUR_OWN):
        for meant in difflib.get_close_matches(word, known.keys() - used, 1):
            log.warning(
                "actorsched: no parameter is named %s; did you mean {%s}?", word.lower(), known[meant]
            )
            return


def within_limits(rows: Iterable[Values], name: str) -> Iterator[Values]:
    count = size = 0
    for count, row in enumerate(rows, 1):
        if (size := size + sum(map(len, row)) + len(row)) > lines.MOST_TEXT or count > MOST_MEMBERS:
            raise BadInput(f"{name}, row {count:,}: {_LIMITS}; split it")
        yield row
    if not count:
        raise BadInput(f"{name} has no rows under its header, so there is nothing to submit")


def _typed(text: object) -> tuple[str, list[str]]:
    if not isinstance(text, str) or "=" not in text:
        raise BadInput(f"--sweep takes a name and its values, as in lr=0.1,0.01, not {quoted(text)}")
    name, _, rest = lines.as_text(text).partition("=")
    return name.strip(), _listed(name.strip(), rest)


def _listed(name: object, values: object) -> list[str]:
    if isinstance(values, str):
        values = list(_split(name, values))
    elif isinstance(values, bytes) or not isinstance(values, Iterable):
        values = [values]
    too_many = isinstance(values, range) and values[MOST_MEMBERS:]
    if too_many or len(found := list(islice(values, MOST_MEMBERS + 1))) > MOST_MEMBERS:  # It may be endless.
        raise BadInput(f"--sweep {name} has too many values: {_LIMITS}")
    if not found:
        raise BadInput(f"--sweep {name} has no values")
    return [_value(value, f"--sweep {name}") for value in found]


def _split(name: object, text: str) -> Iterator[str]:
    start = 0
    while start <= len(text):
        if quoted_value := _QUOTED_VALUE.match(text, start):
            end, value = quoted_value.end(), quoted_value[1].replace('""', '"')
        elif not (value := text[start : (end := _end_of_value(name, text, start))].strip()):
            raise BadInput(f"--sweep {name} has an empty value; if it is meant, quote it: '{name}=a,\"\"'")
        elif "," in value and (start, end) == (0, len(text)):
            # Other tools write a whole sweep as [1,2] or range(1,3).
            advice = "for a job each, list the values with nothing around them"
            log.warning("actorsched: --sweep %s has the one value %.60s; %s", name, value, advice)
        yield value
        start = end + 1


def _end_of_value(name: object, text: str, start: int) -> int:
    """A value ends at the first comma outside brackets and quotes."""
    closers: list[str] = []
    for match in _PUNCTUATION.finditer(text, start):
        if (mark := match[0]) in _CLOSERS:
            closers.append(_CLOSERS[mark])
        elif mark == "," and not closers:
            return match.start()
        elif closers and mark in _CLOSERS.values():
            if mark != closers[-1]:
                break
            closers.pop()
    if closers and "," in text[start:]:
        raise BadInput(
            f"--sweep {name}: the brackets of {quoted(text[start:])} do not match, so it is not clear where "
            f'a value ends; match them, or put each value in double quotes: \'{name}="[0,1)","[1,2)"\''
        )
    return len(text)


def _value(value: object, where: str) -> str:
    if "\0" in (text := lines.as_text(value)):
        raise BadInput(f"{where} has a NUL byte, which no program can be given")
    return text


def _checked(names: Sequence[Any], where: str) -> tuple[str, ...]:
    if not 0 < len(names) <= MOST_PARAMETERS:
        raise BadInput(f"{where} has {len(names):,} parameters, and takes 1 to {MOST_PARAMETERS:,}")
    seen: dict[str, str] = {}
    for given in names:
        name = " ".join(given.split()) if isinstance(given, str) else ""
        if not (0 < len(name) <= LONGEST_NAME and name.isprintable()):
            raise BadInput(
                f"{where}: a name has 1 to {LONGEST_NAME} printable characters, unlike {given!r:.300}"
            )
        if (key := placeholders.canonical(name)) in seen:
            variable = placeholders.variable(placeholders.PARAMETER + name)
            raise BadInput(f"{where}: {seen[key]!r} and {name!r} would both be ${variable}; rename one")
        seen[key] = name
    return tuple(seen.values())


def _from_dicts(first: Mapping[Any, object], rest: Iterable[object]) -> Iterator[Values]:
    for number, record in enumerate(chain([first], rest), 1):
        if not isinstance(record, Mapping) or record.keys() != first.keys():
            raise BadInput(f"--each-row, row {number}, is not a dict with the keys of the first row")
        yield tuple([_value(record[name], "--each-row") for name in first])


def _text_lines(path: str | int, name: str) -> Iterator[str]:
    for number, line in enumerate(lines.of_file(path, "--each-row"), 1):
        if _NOT_UTF8.search(line):
            raise BadInput(f"{name}, line {number}, is not UTF-8 text; save it as CSV in UTF-8")
        if len(line) > lines.LONGEST_LINE:
            raise BadInput(f"{name}, line {number}, is longer than {lines.LONGEST_LINE:,} characters")
        yield line + "\n"


def _from_file(text: Iterator[str], used: Set[str], name: str) -> Table:
    top, delimiters = list(islice(text, csv_header.LINES_LOOKED_AT)), csv_header.DELIMITERS
    # Excel names the delimiter in such a line.
    if top and (declared := re.fullmatch(r'"?sep=([^"\n])"?\1*\n', top[0], re.IGNORECASE)):
        top[0], delimiters = "\n", declared[1]
    layout = csv_header.find(top, delimiters, used, name)
    header = layout.header
    if layout.title:
        log.warning("actorsched: %s: the header is line %d; what is above it is skipped", name, header.line)
    names = _checked([cell for cell in header.cells if cell], f"{name}, line {header.line}")
    body = islice(csv_header.rows(chain(top, text), layout.delimiter, name), len(layout.title) + 1, None)
    _mention_decimal_comma(layout, name)
    return names, within_limits(_under(header, csv_stray_rows.checked(body, layout.body, name), name), name)


def _under(header: csv_header.CsvRow, body: Iterable[csv_header.CsvRow], name: str) -> Iterator[Values]:
    named = [at for at, cell in enumerate(header.cells) if cell]
    allowed = {0, *named}  # pandas and R number the rows in a first column without a name.
    for line, cells, _ in body:
        if cells == header.cells:
            raise BadInput(f"{name}, line {line}, repeats the header; delete it")
        if len(cells) == len(named) == named[-1] + 1:
            yield tuple(cells)
        elif len(cells) <= named[-1] or any(cell and at not in allowed for at, cell in enumerate(cells)):
            raise BadInput(
                f"{name}, line {line}, does not fit the {len(named)} named columns of line {header.line}; "
                "give each row a value for each, quote values that hold the delimiter, and delete any title"
            )
        else:
            yield tuple([cells[at] for at in named])


def _mention_decimal_comma(layout: csv_header.CsvLayout, name: str) -> None:
    """It is not made a point, since 64,128 may as well be two numbers."""
    for line, cells, _ in layout.body:
        if value := next(filter(csv_header.DECIMAL_COMMA.fullmatch, cells), None):
            advice = "if it is a number, most programs need a decimal point"
            log.warning("actorsched: %s, line %d: %s is passed as written; %s", name, line, value, advice)
            return
