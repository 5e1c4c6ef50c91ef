"""The forms of `queue`: how many processes a node has, and the values that each gets."""

import glob
import os
import re
from collections.abc import Iterator

from actorsched.dagman import text
from actorsched.dagman.submit_files.description import Statement, output_of
from actorsched.dagman.submit_files.macros import Macros
from actorsched.dagman.text import Mistake, Place

MOST_PROCESSES = 100_000

_FORM = re.compile(r"(?:^|(?<=[\s,]))(in|from|matching)(?=$|[\s(\[])", re.IGNORECASE)
_SLICE = re.compile(r"\[\s*(-?\d{1,18})?\s*(?::\s*(-?\d{1,18})?\s*)?(?::\s*(-?\d{1,18})?\s*)?\](?=$|[\s(])")
_KIND = re.compile(r"(files?|dirs?|any)(?=$|[\s(\[])", re.IGNORECASE)
_SEPARATORS = re.compile(r"[\s,]+")
_FIELD_END = re.compile(r"[ \t]*,[ \t]*|[ \t]+")
_VARIABLE = re.compile(r"\+?[A-Za-z_][\w.]*")


def rows(queue: Statement, macros: Macros, may_run: bool) -> Iterator[dict[str, str]]:
    """It gives the macros of each process, but for its number."""
    line = macros.expand(queue.text, queue.place).strip()
    form = _FORM.search(line)
    words = _SEPARATORS.split((line[: form.start()] if form else line).strip(", \t"))
    names: list[str] = []
    while form and words and _VARIABLE.fullmatch(words[-1]):
        names.insert(0, words.pop().lower().replace("+", "my."))
    counted = " ".join(words) if form else line
    count = macros.calculate(counted) if counted else 1
    if not isinstance(count, int) or count < 0 or (queue.items is not None and not form):
        advice = "write `queue N`, or `queue name in`, `from` or `matching`"
        raise Mistake(queue.place, f"{counted!r} is not a number of jobs; {advice}")
    items = _items(form[1].lower(), line[form.end() :].strip(), queue, macros, may_run) if form else [(0, "")]
    if count * len(items) > MOST_PROCESSES:
        problem = f"this queues {count * len(items):,} jobs, and the limit for one node is {MOST_PROCESSES:,}"
        raise Mistake(queue.place, f"{problem}; split it, or use `actorsched submit --array`")
    names = names or ["item"] * bool(form)
    for index, item in items:
        fields = _FIELD_END.split(item, len(names) - 1) if len(names) > 1 else [item]
        values = dict.fromkeys(names, "") | dict(zip(names, fields, strict=False))
        for step in range(count):
            yield {"itemindex": str(index), "row": str(index), "step": str(step)} | values


def _items(form: str, rest: str, queue: Statement, macros: Macros, may_run: bool) -> list[tuple[int, str]]:
    kind = ""
    if form == "matching" and (match := _KIND.match(rest)):
        kind, rest = match[1].lower(), rest[match.end() :].lstrip()
    chosen, rest = _slice(rest, queue.place)
    if queue.items is not None:
        lines = list(queue.items)
    elif rest.startswith("(") and rest.endswith(")"):
        lines = [rest[1:-1]]
    elif form != "from":
        lines = [rest]
    elif rest.endswith("|"):
        lines = output_of(rest[:-1].strip(), macros, queue.place, may_run).split("\n")
    elif rest:
        lines = text.read(os.path.join(macros.folder, rest), "file of items", queue.place).split("\n")
    else:
        raise Mistake(queue.place, "`queue from` needs a file, or items in brackets")
    items = [item for line in lines if (item := line.strip())]
    if form != "from":
        items = [word for item in items for word in _SEPARATORS.split(item) if word]
    if form == "matching":
        items = _matches(items, kind, macros.folder)
    return list(enumerate(items))[chosen]


def _slice(rest: str, place: Place) -> tuple[slice, str]:
    if not (match := _SLICE.match(rest)):
        return slice(None), rest
    start, stop, step = (None if part is None else int(part) for part in match.groups())
    if step is not None and step < 1:
        raise Mistake(place, "the step of a slice must be 1 or more")
    return slice(start, stop, step), rest[match.end() :].lstrip()


def _matches(patterns: list[str], kind: str, folder: str) -> list[str]:
    """As in HTCondor, the name of a folder ends in a slash."""
    found = (path.rstrip("/") for pattern in patterns for path in sorted(glob.glob(pattern, root_dir=folder)))
    marked = (path + "/" * os.path.isdir(os.path.join(folder, path)) for path in dict.fromkeys(found))
    return [path for path in marked if kind in ("", "any") or path.endswith("/") == kind.startswith("dir")]
