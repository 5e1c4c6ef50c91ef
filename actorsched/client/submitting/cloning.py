"""Makes a new submission of a stored one, with some options changed."""

import os
import re
from collections.abc import Mapping
from itertools import product
from operator import itemgetter
from typing import Any

from msgspec.structs import replace

from actorsched.client.submitting import keywords, members, submission, sweeps
from actorsched.client.submitting.environment import SNAPSHOT, SNAPSHOT_OF
from actorsched.client.submitting.snapshots import Prepared, Snapshot
from actorsched.nodes.protocol import placeholders
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import Prototype
from actorsched.nodes.protocol.specs import MOST_MEMBERS, Members, Spec, Submission

_DEVICE = re.compile("/dev/(?!shm/)")


def build(prototype: Prototype, command: keywords.Command | None, given: Any) -> Prepared:
    """Like `submission.build`, it leaves a new snapshot to the caller. Jobs to wait for are ids."""
    given = {name: value for name, value in given.items() if value is not None}
    old, environment = prototype.submission, prototype.environment
    variables = dict(old.spec.env)
    if SNAPSHOT in variables and given.keys() & {"cwd", "snapshot"}:
        old, environment = Snapshot(variables[SNAPSHOT_OF], variables[SNAPSHOT]).undo(old, environment)
    if old.spec.function and (command or given.keys() & submission.COMMANDS_ONLY):
        raise BadInput("the clone of a function makes the same calls; for other ones, submit the function")
    if given.get("shell") and not command:
        raise BadInput("--shell is for a new command, after --; a clone of a script is a script already")
    for name in given.keys() & {"after", "after_any"}:
        given[name] = [] if given[name] in ("", [""]) else given[name]  # That is how to wait for nothing.
    if "name" in given:
        kept = tuple(variable for variable in old.spec.env if variable != placeholders.PLAIN_NAME)
        old = replace(old, spec=replace(old.spec, env=kept))
    # This checks what is given, and reads it as for any job.
    asked = submission.for_function({k: v for k, v in given.items() if k not in submission.COMMANDS_ONLY})
    spec = replace(
        old.spec,
        argv=submission.argv_of(command, given) if command or "commands" in given else old.spec.argv,
        env=tuple((dict(old.spec.env) | dict(asked.spec.env)).items()),
        **{name: getattr(asked.spec, name) for name in ("name", "cwd", "output", "error") if name in given},
    )
    many, columns = _members(old, spec, given)
    spec = replace(spec, columns=columns)
    spec = replace(
        spec,
        **{stream: _apart(spec, old.spec, stream) for stream in ("output", "error") if stream not in given},
    )
    submission.check(spec, many)
    arguments = tuple(result[:2] for result in spec.function.results) if spec.function else ()
    return replace(
        old,
        spec=spec,
        options=replace(old.options, **keywords.changed_options(given)),
        members=many,
        hold=asked.hold,
        after=tuple(dict.fromkeys([*(asked if "after" in given else old).after, *arguments])),
        after_any=(asked if "after_any" in given else old).after_any,
    ), environment


def _apart(spec: Spec, old: Spec, stream: str) -> str | None:
    """It gives a path of the prototype's, changed so that the clone does not write over its file."""
    path: str | None = getattr(spec, stream)
    if path is None or _DEVICE.match(os.path.join(spec.cwd, path)):
        return path
    if placeholders.is_parameter("id", spec) or placeholders.is_parameter("id", old):
        raise BadInput(f"the clone could write over {path}; give it another --{stream}")
    stem, suffix = os.path.splitext(path)
    typed = placeholders.open_part(path) or path
    return path if "{id}" in typed.replace("${id}", "") else f"{stem}.{{id}}{suffix}"


def _members(old: Submission, spec: Spec, given: Mapping[str, Any]) -> tuple[Members | None, tuple[str, ...]]:
    if (option := members.chosen(given)) is None:
        return old.members, spec.columns
    many, columns = members.read(option, given[option], spec)
    replaced = set(map(placeholders.variable, columns))
    kept = [at for at, name in enumerate(spec.columns) if placeholders.variable(name) not in replaced]
    if option == "sweep" and kept and old.members:
        joint = (*(spec.columns[at] for at in kept), *columns)
        order = _order(joint, spec.columns)
        return _crossed(old.members, kept, many, order), tuple(joint[at] for at in order)
    for name in (spec.columns[at].removeprefix(placeholders.PARAMETER) for at in kept):
        if placeholders.canonical(name) in members.mentioned(spec) or not spec.argv:
            raise BadInput(f"the job needs a {{{name}}}, which {keywords.flag(option)} does not give it")
    return many, columns


def _order(columns: tuple[str, ...], old: tuple[str, ...]) -> list[int]:
    """Parameters keep their places, and new ones follow. Other columns have to come last."""
    places = {placeholders.variable(name): at for at, name in enumerate(old)}
    keys = [
        (not name.startswith(placeholders.PARAMETER), places.get(placeholders.variable(name), len(old)))
        for name in columns
    ]
    return sorted(range(len(columns)), key=keys.__getitem__)


def _crossed(old: Members, kept: list[int], grid: Members, order: list[int]) -> Members:
    """The parameters that the grid does not name stay, in each combination that they had."""
    rows = dict.fromkeys(tuple(old.values(index)[at] for at in kept) for index in members.indices(old))
    if (count := len(rows) * grid.count) > MOST_MEMBERS:
        raise BadInput(f"the clone would be {count:,} jobs, and a submission holds at most {MOST_MEMBERS:,}")
    pairs = product(rows, map(grid.values, members.indices(grid)))
    ordered = (itemgetter(*order)(rest + new) for rest, new in pairs)
    return Members.of_rows(sweeps.within_limits(ordered, "the clone"))
