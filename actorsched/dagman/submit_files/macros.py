"""The table of a submit description, and the expansion of `$(name)` and its kin in it."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

from actorsched.dagman import text
from actorsched.dagman.submit_files import expressions, functions
from actorsched.dagman.submit_files.expressions import LONGEST_VALUE, Value
from actorsched.dagman.text import DEEPEST, Mistake, Place, Unsupported

_OPENING = re.compile(r"\$(\$|[A-Za-z_]*)\(")
_BRACKETS = re.compile(r"[()]")
_NAME = re.compile(r"[\w.+/-]+")


def key_of(name: str) -> str:
    return "my." + name[1:].lower() if name.startswith("+") else name.lower()


class Macros:
    """Names are in lower case. Those of job attributes begin with `my.`."""

    def __init__(self, table: dict[str, str], environment: Mapping[str, str], folder: str) -> None:
        self.table, self.environment, self.folder = table, environment, folder
        self.places: dict[str, Place] = {}
        self.attributes: dict[str, str] = {}  # This has the spelling of each.
        self.costly: dict[str, Callable[[], str]] = {}  # These are worked out only if they are used.
        # It gives what only the job and its worker know.
        self.placement: Callable[[str], Value] = lambda _: None
        self.used: set[str] = set()
        self._expanded: dict[str, str] = {}
        self._calculated: dict[str, Value] = {}
        self._depth = 0

    def define(self, name: str, value: str, place: Place) -> None:
        key = key_of(name)
        if "$(" in value and f"$({key}" in value.lower():  # It means the value so far.
            earlier = self.table.get(key)
            pattern = rf"(?<!\$)\$\({re.escape(key)}(?::([^()]*))?\)"
            value = re.sub(pattern, lambda match: earlier or match[1] or "", value, flags=re.IGNORECASE)
            _check_length(len(value), place)
        if key.startswith("my."):
            self.attributes[key] = name[1:] if name[0] == "+" else name[3:]
        self.table[key], self.places[key] = value, place
        if self._expanded or self._calculated:
            self._expanded, self._calculated = {}, {}

    def begin(self, values: Mapping[str, str]) -> None:
        """It sets the values of the next process."""
        self.table.update(values)
        self._expanded, self._calculated, self.used = {}, {}, set()

    def is_defined(self, key: str) -> bool:
        self.used.add(key)
        return key in self.table or key in self.costly

    def get(self, key: str) -> str:
        """It gives the expanded value, which is empty if the macro is not defined."""
        self.used.add(key)
        if (raw := self.table.get(key)) is None:
            return self.costly[key]() if key in self.costly else ""
        if "$" not in raw:
            return raw
        if key not in self._expanded:
            self._expanded[key] = self.expand(raw, self.places.get(key))
        return self._expanded[key]

    def command(self, *names: str) -> tuple[str, Place | None]:
        """It gives the value under the first of a command's names that is set, and where that was set."""
        for name in names:
            if self.is_defined(name):
                return self.get(name).strip(), self.places.get(name)
        return "", None

    def flag(self, name: str, default: bool) -> bool:
        value, place = self.command(name)
        if not value:
            return default
        found: Value = text.truth(value)
        if found is None and not isinstance(found := self.calculate(value), int):
            raise Mistake(place, f"{name} must be true or false, not {value!r}")
        return bool(found)

    def calculate(self, source: str) -> Value:
        """It gives none if it is no expression, or depends on what is not known."""
        try:
            return expressions.evaluate(source, self.attribute)
        except ValueError:
            return None

    def attribute(self, name: str) -> Value:
        if name not in self._calculated:
            self._calculated[name] = None  # As in ClassAds, what depends on itself is undefined.
            try:
                key = f"my.{name}"
                value = self.calculate(self.get(key)) if self.is_defined(key) else self.placement(name)
            finally:
                del self._calculated[name]
            self._calculated[name] = value
        return self._calculated[name]

    def expand(self, raw: str, place: Place | None) -> str:
        if self._depth > DEEPEST:
            raise Mistake(place, f"macros refer to each other in a circle, or more than {DEEPEST} deep")
        self._depth += 1
        try:
            pieces, length = [], 0
            for part in _parts(raw):
                pieces.append(piece := part if isinstance(part, str) else self._call(*part, place))
                _check_length(length := length + len(piece), place)
            return "".join(pieces)
        except Mistake as mistake:
            if mistake.place is None:
                raise type(mistake)(place, mistake.problem) from None
            raise
        finally:
            self._depth -= 1

    def _call(self, function: str, body: str, place: Place | None) -> str:
        if not function:
            name, _, default = body.partition(":")
            if not _NAME.fullmatch(name := self.expand(name, place) if "$" in name else name):
                return f"$({self.expand(body, place)})"
            if (key := key_of(name)) == "dollar":
                return "$"
            return self.get(key) or (self.expand(default, place) if default else "")
        body = self.expand(body, place)
        if function == "$":
            return self._late(body)
        found = functions.call(function, body, self)
        return f"${function}({body})" if found is None else found

    def _late(self, body: str) -> str:
        name, has_default, default = body.partition(":")
        value = self.calculate(body[1:-1] if body.startswith("[") and body.endswith("]") else name)
        if value is not None:
            return expressions.as_text(value)
        if has_default and not body.startswith("["):
            return default
        raise Unsupported(None, f"$$({body}) needs an attribute that workers do not have; give it a default")


def _check_length(length: int, place: Place | None) -> None:
    if length > LONGEST_VALUE:
        raise Mistake(place, f"this expands to more than the limit of {LONGEST_VALUE >> 20} MiB")


@lru_cache(maxsize=1024)
def _parts(raw: str) -> tuple[str | tuple[str, str], ...]:
    """It gives plain text, and pairs of a function's name and what stands in its brackets."""
    closers, opened = {}, []
    for bracket in _BRACKETS.finditer(raw):
        if bracket[0] == "(":
            opened.append(bracket.end())
        elif opened:
            closers[opened.pop()] = bracket.start()
    parts: list[str | tuple[str, str]] = []
    done = 0
    for match in _OPENING.finditer(raw):
        if match.start() >= done and (closer := closers.get(match.end())) is not None:
            parts += raw[done : match.start()], (match[1], raw[match.end() : closer])
            done = closer + 1
    return (*parts, raw[done:])
