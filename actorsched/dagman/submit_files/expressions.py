"""The part of the ClassAd language that submit descriptions calculate with. None is `undefined`."""

import math
import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

LONGEST_VALUE = 6 << 20  # This is the most that Linux gives a program.

Value = bool | int | float | str | None
Lookup = Callable[[str], Value]
_Thunk = Callable[[Lookup], Any]

_TOKEN = re.compile(
    r'\s*("(?:[^"\\]|\\.)*"|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[A-Za-z_][\w.]*|=[?!]=|[=!<>]=|&&|\|\||\S)',
    re.ASCII,
)
_CONSTANTS = {"true": True, "false": False, "undefined": None}


def evaluate(source: str, lookup: Lookup = lambda _: None) -> Value:
    """It raises ValueError. Names are looked up in lower case."""
    try:
        value: Value = _compile(source)(lookup)
    except (ArithmeticError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(source) from error
    if isinstance(value, int | float) and not abs(value) < 1 << 63:
        raise ValueError(source)
    return value


def as_text(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else "undefined" if value is None else str(value)


def _divide(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):  # It rounds toward zero, as C does.
        return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)
    return left / right


def _arithmetic(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda left, right: None if left is None or right is None else function(left + 0, right + 0)


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def compare(*sides: Any) -> Any:
        return (
            None
            if None in sides
            else function(*(side.lower() if isinstance(side, str) else side for side in sides))
        )

    return compare


def _power(base: Any, power: Any) -> Any:
    result = math.pow(base, power)
    return int(result) if isinstance(base, int) and isinstance(power, int) else result


def _joined(*values: Value) -> str:
    if sum(map(len, texts := list(map(as_text, values)))) > LONGEST_VALUE:
        raise ValueError("too long")
    return "".join(texts)


def _flat_list(*values: object) -> tuple[object, ...]:
    """Lists of lists could double in size with each line."""
    if any(isinstance(value, tuple) for value in values):
        raise ValueError("a list in a list")
    return values


def _same(left: Any, right: Any) -> bool:
    return type(left) is type(right) and left == right


_OPERATORS: dict[str, tuple[int, Callable[[Any, Any], Any]]] = {
    "||": (1, lambda left, right: True if left or right else None if None in (left, right) else False),
    "&&": (2, lambda left, right: False if 0 in (left, right) else None if None in (left, right) else True),
    "==": (3, _comparison(operator.eq)),
    "!=": (3, _comparison(operator.ne)),
    "=?=": (3, _same),
    "is": (3, _same),
    "=!=": (3, lambda left, right: not _same(left, right)),
    "isnt": (3, lambda left, right: not _same(left, right)),
    "<": (4, _comparison(operator.lt)),
    "<=": (4, _comparison(operator.le)),
    ">": (4, _comparison(operator.gt)),
    ">=": (4, _comparison(operator.ge)),
    "+": (5, _arithmetic(operator.add)),
    "-": (5, _arithmetic(operator.sub)),
    "*": (6, _arithmetic(operator.mul)),
    "/": (6, _arithmetic(_divide)),
    "%": (6, _arithmetic(lambda left, right: left - right * _divide(left, right))),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "isundefined": lambda value: value is None,
    "int": lambda value: int(float(value)),
    "real": float,
    "string": as_text,
    "floor": math.floor,
    "ceiling": math.ceil,
    "round": lambda value: round(value),
    "pow": _power,
    "quantize": lambda value, step: math.ceil(value / step) * step,
    "min": lambda values: min(value for value in values if value is not None),
    "max": lambda values: max(value for value in values if value is not None),
    "member": lambda value, values: value in values,
    "size": len,
    "strcat": _joined,
    "toupper": str.upper,
    "tolower": str.lower,
}


@lru_cache(maxsize=256)
def _compile(source: str) -> _Thunk:
    parser = _Parser(source)
    thunk = parser.expression()
    parser.expect("")
    return thunk


def _choice(condition: _Thunk, yes: _Thunk, no: _Thunk) -> _Thunk:
    return lambda names: None if (holds := condition(names)) is None else (yes if holds else no)(names)


def _call(function: Callable[..., Any], *arguments: _Thunk) -> _Thunk:
    return lambda names: function(*(argument(names) for argument in arguments))


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens = ["", *reversed(_TOKEN.findall(source.rstrip()))]

    def expect(self, token: str) -> None:
        if not self._take(token):
            raise ValueError(f"expected {token}")

    def expression(self) -> _Thunk:
        first = self._binary(1)
        if not self._take("?"):
            return first
        if self._take(":"):
            return _call(lambda value, other: other if value is None else value, first, self.expression())
        yes = self.expression()
        self.expect(":")
        return _choice(first, yes, self.expression())

    def _take(self, token: str) -> bool:
        if found := self._tokens[-1] == token:
            self._tokens.pop()
        return found

    def _binary(self, weakest: int) -> _Thunk:
        left = self._operand()
        while (found := _OPERATORS.get(self._tokens[-1].lower())) and found[0] >= weakest:
            self._tokens.pop()
            left = _call(found[1], left, self._binary(found[0] + 1))
        return left

    def _list(self, closer: str) -> list[_Thunk]:
        items: list[_Thunk] = []
        while not self._take(closer):
            if items:
                self.expect(",")
            items.append(self.expression())
        return items

    def _operand(self) -> _Thunk:
        token = self._tokens.pop()
        if token in ("-", "+"):
            return _call(_OPERATORS[token][1], lambda _: 0, self._operand())
        if token == "!":
            return _call(lambda value: None if value is None else not value, self._operand())
        if token == "(":
            (inner,) = self._list(")")
            return inner
        if token == "{":
            return _call(_flat_list, *self._list("}"))
        if token[0].isalpha() or token[0] == "_":
            return self._named(token.lower())
        value: Value
        if token[0] == '"' and len(token) > 1:
            value = re.sub(r"\\(.)", r"\1", token[1:-1])
        else:
            value = int(token) if token.isdigit() else float(token)
        return lambda _: value

    def _named(self, name: str) -> _Thunk:
        if self._take("("):
            arguments = self._list(")")
            return _choice(*arguments) if name == "ifthenelse" else _call(_FUNCTIONS[name], *arguments)
        if name in _CONSTANTS:
            return lambda _: _CONSTANTS[name]
        return lambda names: names(name.removeprefix("my.").removeprefix("target."))
