"""The words of a DAG file: its lines become commands, with includes and inline descriptions read in."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from actorsched.dagman import text
from actorsched.dagman.text import DEEPEST, Line, Mistake, Place
from actorsched.dagman.workflow import Inline

MOST_COMMANDS = 10_000_000  # The count is with includes and splices written out.
DESCRIBING = frozenset({"JOB", "NODE", "FINAL", "SERVICE", "PROVISIONER", "SUBMIT_DESCRIPTION"})

_BLANKS = re.compile(r"[ \t]+")
_OPERAND = re.compile(r""""((?:[^"\\]|\\.)*)"(?![^ \t])|'((?:[^'\\]|\\.)*)'(?![^ \t])|([^ \t]+)""")
_ESCAPE = re.compile(r"\\(.)")
_PAIR = re.compile(
    r"""[ \t]*([^ \t="']+)[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^ \t"'][^ \t]*))"""
)


class DagCommand(Struct, gc=False):
    keyword: str  # It is in capitals, with _ for -.
    line: str
    words: list[str]  # These follow the keyword.
    place: Place
    inline: Inline | None = None  # It takes the place of the second word.

    def mistake(self, problem: str) -> Mistake:
        return Mistake(self.place, problem)

    def malformed(self, form: str) -> Mistake:
        comment = any(word.startswith(("#", "//")) for word in self.words)
        hint = "; a comment needs a line of its own" if comment else ""
        return self.mistake(f"expected `{form}`{hint}")

    def operands(self, skip: int = 0) -> list[str]:
        """It gives the words past the first `skip`, where quotes make one word of a path that has blanks."""
        if '"' not in self.line and "'" not in self.line:
            return self.words[skip:]
        found = []
        for match in _OPERAND.finditer(self.after(skip)):
            if match[3] is not None and match[3][0] in "\"'":
                raise self.mistake(f"the quote in {match[3]} is not closed")
            found.append(match[3] or _ESCAPE.sub(r"\1", match[1] or match[2] or ""))
        return found

    def after(self, skip: int) -> str:
        """It gives the text past the keyword and `skip` words."""
        parts = _BLANKS.split(self.line, skip + 1)
        return parts[-1] if len(parts) == skip + 2 else ""

    def pairs(self, skip: int) -> Iterator[tuple[str, str]]:
        rest, at = self.after(skip), 0
        while at < len(rest):
            if not (match := _PAIR.match(rest, at)):
                hint = "; a comment needs a line of its own" if rest[at:].lstrip()[0] == "#" else ""
                raise self.mistake(f'expected name="value", not {rest[at:].strip()[:80]}{hint}')
            value = match[2] or match[3] or ""
            yield match[1], match[4] or (_ESCAPE.sub(r"\1", value) if "\\" in value else value)
            at = match.end()


def keyword(word: str) -> str:
    return word.upper().replace("-", "_")


def splice_operands(command: DagCommand) -> tuple[str, str, str]:
    """It gives the splice's name, file and folder."""
    match command.operands(1):
        case [file]:
            return command.words[0], file, ""
        case [file, word, folder] if word.upper() == "DIR":
            return command.words[0], file, folder
    raise command.malformed("SPLICE name file [DIR folder]")


def below(folder: str, path: str) -> str:
    return folder if path in ("", ".") else os.path.join(folder, path.removeprefix("./"))


class Files:
    """It reads each file once, however often it is included or spliced."""

    def __init__(self) -> None:
        self._read: dict[tuple[str, str], tuple[list[DagCommand], int, int]] = {}
        self._open: list[str] = []

    def commands(self, path: str, folder: str, named_at: Place | None) -> Iterator[DagCommand]:
        """`folder` is where the files that it names are looked up."""
        for command in self._load(path, folder, named_at)[0]:
            if command.keyword == "INCLUDE":
                yield from self.commands(below(folder, command.operands()[0]), folder, command.place)
            else:
                yield command

    def _load(self, path: str, folder: str, named_at: Place | None) -> tuple[list[DagCommand], int, int]:
        """It also counts the commands and their depth, so that too much is refused before it is built."""
        if (path, folder) not in self._read:
            if (real := os.path.realpath(path)) in self._open:
                raise Mistake(named_at, f"{text.shown(path)} includes or splices itself")
            if len(self._open) > DEEPEST:
                raise _too_deep(named_at)
            self._open.append(real)
            commands = list(_split(path, text.read(path, "DAG file", named_at)))
            size, depth = len(commands), 0
            for command in commands:
                if command.keyword in ("INCLUDE", "SPLICE"):
                    _, inner_size, inner_depth = self._load(*_named_by(command, folder), command.place)
                    size, depth = size + inner_size, max(depth, inner_depth + 1)
                    if depth > DEEPEST:
                        raise _too_deep(command.place)
            if size > MOST_COMMANDS:
                raise Mistake(Place(path), f"it comes to more than the limit of {MOST_COMMANDS:,} commands")
            self._open.pop()
            self._read[path, folder] = commands, size, depth
        return self._read[path, folder]


def _too_deep(place: Place | None) -> Mistake:
    return Mistake(place, f"includes and splices are nested deeper than the limit of {DEEPEST} levels")


def _named_by(command: DagCommand, folder: str) -> tuple[str, str]:
    if command.keyword == "SPLICE":
        _, file, inner = splice_operands(command)
        return below(below(folder, inner), file), below(folder, inner)
    if len(operands := command.operands()) != 1:
        raise command.malformed("INCLUDE file")
    return below(folder, operands[0]), folder


def _split(path: str, content: str) -> Iterator[DagCommand]:
    raw = text.numbered(content)
    for number, line in text.logical(raw, ("#", "//"), " ", over_blanks=True):
        first, *words = _BLANKS.split(line)
        command = DagCommand(keyword(first), line, words, Place(path, number))
        if command.keyword in DESCRIBING and len(words) >= 2 and words[1].startswith(("{", "@=")):
            _read_inline(command, raw)
        yield command


def _read_inline(command: DagCommand, raw: Iterator[Line]) -> None:
    name, opener, *surplus = command.words
    if surplus or opener == "@=" or (opener[0] == "{" and opener != "{"):
        raise command.mistake("an inline description starts on the next line, and options follow its end")
    closer = "}" if opener == "{" else "@" + opener[2:]
    lines: list[Line] = []
    for number, line in raw:
        if (words := line.split())[:1] == [closer]:
            command.inline = Inline(command.place.path, lines)
            command.words = [name, opener, *words[1:]]
            command.line = f"{command.keyword} {name} {opener} {line.strip()[len(closer) :]}"
            return
        lines.append((number, line))
    raise command.mistake(f"this inline description has no closing {closer}")
