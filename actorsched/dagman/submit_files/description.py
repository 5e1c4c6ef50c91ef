"""Reads a submit description for one node: its assignments, conditions and includes, up to `queue`."""

import operator
import os
import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from actorsched.dagman import text
from actorsched.dagman.submit_files.macros import Macros, key_of
from actorsched.dagman.text import DEEPEST, Line, Mistake, Place, Unsupported
from actorsched.dagman.workflow import DagNode, Inline

VERSION = 25, 14, 0  # `if version` is compared with this.
MOST_INCLUDES = 10_000

_ASSIGNMENT = re.compile(r"(\+?[\w.$()/-]+)\s*(@?=)\s*(.*)")
_NAME = re.compile(r"\+?[A-Za-z_][\w.]*")
_DIRECTIVE = re.compile(r"(queue|if|elif|else|endif|include|error|warning|use)\b\s*(.*)", re.IGNORECASE)
_VERSION = re.compile(r"version\s*(>=|<=|==|!=|>|<)\s*(\d{1,9}(?:\.\d{1,9}){0,2})", re.IGNORECASE)
_COMPARE = {">=": operator.ge, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
_COMPARE |= {">": operator.gt, "<": operator.lt}


class NotRun(Exception):
    """What follows depends on the output of a command, which a check does not run."""


class Statement(NamedTuple):
    kind: str  # This is a directive in lower case, or "=".
    name: str
    text: str
    place: Place
    items: tuple[str, ...] | None = None  # These are the lines in the brackets of a `queue`.


def read(
    node: DagNode, macros: Macros, append_by_default: bool, may_run: bool, content: str = ""
) -> Statement:
    """It fills `macros`, and returns the queue statement. `content` is that of the node's file, if any."""
    late = []
    for variable in node.variables:
        # Here it is the node's name even if the description has a macro `job` of its own.
        value = variable.value.replace("$(JOB)", node.name)
        if append_by_default if variable.append is None else variable.append:
            late.append((variable.name, value, variable.place))
        else:
            macros.define(variable.name, value, variable.place)
    reader = _DescriptionReader(macros, may_run)
    if isinstance(node.source, Inline):
        queue = reader.obey(_of_inline(node.source), 0) or Statement("queue", "", "", node.place)
    elif (found := reader.obey(_of_text(node.source, content), 0)) is None:
        raise Mistake(Place(node.source), "there is no queue statement; end the file with the line `queue`")
    else:
        queue = found
    for definition in late:
        macros.define(*definition)
    return queue


def output_of(command: str, macros: Macros, place: Place, may_run: bool) -> str:
    if not may_run:
        raise NotRun(f"{place}: the rest depends on the command `{command}`, which a check does not run")
    try:
        argv = shlex.split(command) or [""]
        if os.path.isfile(beside := os.path.join(macros.folder, argv[0])):
            argv[0] = beside
        done = subprocess.run(
            argv, cwd=macros.folder, env=macros.environment, stdin=subprocess.DEVNULL, capture_output=True
        )
    except (OSError, ValueError) as error:
        raise Mistake(place, f"cannot run `{command}`: {getattr(error, 'strerror', error)}") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-200:]
        raise Mistake(place, f"`{command}` ended with status {done.returncode}" + f": {said}" * bool(said))
    return text.decode(done.stdout, place.path)


class _DescriptionReader:
    def __init__(self, macros: Macros, may_run: bool) -> None:
        self._macros, self._may_run = macros, may_run
        self._queue: Statement | None = None
        self._includes = 0

    def obey(self, statements: Iterable[Statement], depth: int) -> Statement | None:
        # Each open `if` has its place, whether a branch was taken, and whether this one is.
        branches: list[tuple[Place, bool, bool]] = []
        active = True
        for statement in statements:
            kind, name, rest, place, _ = statement
            if kind == "=":
                if active and self._queue is None:
                    self._macros.define(
                        self._macros.expand(name, place) if "$" in name else name, rest, place
                    )
            elif kind in ("if", "elif", "else", "endif"):
                if kind != "if" and not branches:
                    raise Mistake(place, f"this {kind} has no if")
                opened, taken, _ = (place, not active, False) if kind == "if" else branches.pop()
                if kind != "endif":
                    holds = not taken and (kind == "else" or self._holds(rest, place))
                    branches.append((opened, taken or holds, holds))
                active = not branches or branches[-1][2]
            elif not active:
                continue
            elif kind == "queue":
                if self._queue is not None:
                    advice = "give each its own node, or list the differences in `queue ... from`"
                    raise Unsupported(place, f"a node cannot have a second queue statement; {advice}")
                self._queue = statement
            elif self._queue is None:
                self._other(statement, depth)
        if branches and self._queue is None:
            raise Mistake(branches[-1][0], "this if has no endif")
        return self._queue

    def _holds(self, condition: str, place: Place) -> bool:
        plain = condition.lstrip("! \t")
        negated = condition[: len(condition) - len(plain)].count("!") % 2 == 1
        word, rest = [*plain.split(None, 1), "", ""][:2]
        if word.lower() == "defined":
            name = self._macros.expand(rest, place).strip()
            found = self._macros.table.get(key_of(name)) if _NAME.fullmatch(name) else name
            return bool(found) != negated
        plain = self._macros.expand(plain, place).strip()
        if match := _VERSION.fullmatch(plain):
            wanted = tuple(map(int, match[2].split(".")))
            return bool(_COMPARE[match[1]](VERSION[: len(wanted)], wanted)) != negated
        value: object = text.truth(plain) if plain else False
        if value is None and not isinstance(value := self._macros.calculate(plain), int | float):
            raise Mistake(place, f"{plain!r} is not a condition; write `defined name`, or true or false")
        return bool(value) != negated

    def _other(self, statement: Statement, depth: int) -> None:
        kind, _, rest, place, _ = statement
        mode, has_colon, rest = self._macros.expand(rest, place).partition(":")
        mode, rest = mode.strip().lower(), rest.strip()
        if not kind or not has_colon:
            raise Mistake(
                place, f"expected `name = value` or `queue`, not {f'{kind} {statement.text}'.strip()!r}"
            )
        if kind == "error":
            raise Mistake(place, rest)
        if kind == "use" or (kind == "include" and mode not in ("", "ifexist", "command")):
            raise Unsupported(place, f"`{kind} {mode}` is not supported; write its lines out")
        if kind == "include":
            self._includes += 1
            if depth >= DEEPEST or self._includes > MOST_INCLUDES:
                raise Mistake(
                    place, f"includes go past the limit of {DEEPEST} levels or {MOST_INCLUDES:,} files"
                )
            if rest.endswith("|") or mode == "command":
                command = rest.removesuffix("|").strip()
                path, content = f"{place} ({command})", output_of(command, self._macros, place, self._may_run)
            elif not os.path.exists(path := os.path.join(self._macros.folder, rest)) and mode:
                return
            else:
                content = text.read(path, "file to include", place)
            self.obey(_of_text(path, content), depth + 1)


@lru_cache(maxsize=64)
def _of_text(path: str, content: str) -> tuple[Statement, ...]:
    return tuple(_statements(path, text.numbered(content)))


@lru_cache(maxsize=64)
def _of_inline(inline: Inline) -> tuple[Statement, ...]:
    return tuple(_statements(inline.path, iter(inline.lines)))


def _statements(path: str, raw: Iterator[Line]) -> Iterator[Statement]:
    lines = text.logical(raw, ("#",), "", over_blanks=False)
    for number, line in lines:
        place = Place(path, number)
        if (match := _ASSIGNMENT.fullmatch(line)) and match[2] == "=":
            yield Statement("=", match[1], match[3], place)
        elif match:
            yield Statement("=", match[1], "\n".join(_until(f"@{match[3]}", raw, place)), place)
        elif not (match := _DIRECTIVE.fullmatch(line)):
            yield Statement("", "", line, place)  # It is a mistake only if it is reached.
        elif match[1].lower() == "queue" and match[2].count("(") > match[2].count(")"):
            head, _, first = match[2].rpartition("(")
            yield Statement("queue", "", head, place, (first, *_until(")", lines, place)))
        else:
            yield Statement(match[1].lower(), "", match[2], place)


def _until(closer: str, lines: Iterator[Line], place: Place) -> Iterator[str]:
    for _, line in lines:
        if line.strip().startswith(closer):
            return
        yield line
    raise Mistake(place, f"this has no closing {closer} at the start of a line")
