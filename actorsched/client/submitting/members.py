"""The members of a submission, from whichever option makes many jobs."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from actorsched.client.submitting import lines, parsing
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.specs import Members, Spec

OPTIONS = "array", "each_line", "commands", "sweep", "each_row"
_MENTION = r"(?<!\$)\{([^{}]+)\}|ACTORSCHED_PARAM_(\w+)"


def chosen(given: Mapping[str, Any]) -> str | None:
    if len(found := [name for name in OPTIONS if given.get(name) is not None]) > 1:
        raise BadInput("give only one of --array, --each-line, --commands, --sweep and --each-row")
    return found[0] if found else None


def read(option: str, value: Any, spec: Spec) -> tuple[Members, tuple[str, ...]]:
    """It gives the members with their columns."""
    try:
        match option:
            case "array":
                return Members(parsing.index_ranges(value)), ()
            case "each_line":
                return Members.of_rows(zip(lines.read(value, "--each-line"))), ("line",)
            case "commands":
                return Members.of_rows(zip(lines.read(value, "--commands", are_commands=True))), ("command",)
        from actorsched.client.submitting import sweeps

        names, rows = sweeps.grid(value) if option == "sweep" else sweeps.table(value, mentioned(spec))
        sweeps.mention_misspelling(names, mentioned(spec))
        return Members.of_rows(rows), tuple(placeholders.PARAMETER + name for name in names)
    except UnicodeEncodeError as error:
        raise BadInput(f"{error.object!r} is not valid text") from None


def indices(members: Members) -> Iterator[int]:
    return chain.from_iterable(range(first, last + 1, step) for first, last, step in members.ranges)


def mentioned(spec: Spec) -> set[str]:
    """It gives the canonical names of what may be placeholders, or parameters' variables."""
    texts = *spec.argv, *(value for _, value in spec.env), spec.output or "", spec.error or ""
    texts += placeholders.open_part(spec.cwd), spec.name
    return {
        placeholders.canonical(match[1] or match[2])
        for text in texts
        for match in re.finditer(_MENTION, text)
    } - {""}


def refuse_shared_paths(spec: Spec, members: Members) -> None:
    template = placeholders.template(spec, True)
    paths = [parts for parts in template.paths if parts is not None and parts != [os.devnull]]
    # Numbers alone tell members apart. Beside a value they may not: {index}{line} is 11x for 1x and for x.
    names = [placeholders.names_in(parts) - {"attempt"} for parts in paths]
    if all(used and used <= {"id", "index"} for used in names):
        return
    writers: dict[str, int] = {}
    for index in indices(members):
        fields = template.fields(
            ids.LAST_NUMBER << ids.BITS | index, 1, members.values(index) if spec.columns else ()
        )
        for parts in paths:
            path = placeholders.fill(parts, fields)
            real = os.path.normpath(os.path.join(template.folder(fields), path))
            if (other := writers.setdefault(real, index)) != index and real != os.devnull:
                number = "index" if placeholders.is_parameter("id", spec) else "id"
                advice = f"put {{{number}}} in the path"
                raise BadInput(f"members {other} and {index} would both write to {path}; {advice}")
