"""The macro functions, such as `$INT(x)` and `$Fnx(x)`."""

import os
import random
import re
from collections.abc import Callable, Mapping
from typing import Protocol

from actorsched.dagman.submit_files.expressions import Value, as_text
from actorsched.dagman.text import Mistake

_PATH_PARTS = re.compile(r"F[pdnxbfqauw]*")
_FORMAT = re.compile(r"([^%]*%[-+ #0]*\d{0,3}(?:\.\d{1,2})?)l{0,2}([diouxXeEfgGs][^%]*)")


class MacroLookup(Protocol):
    """This is what the functions need of the macros in which they are expanded."""

    folder: str
    environment: Mapping[str, str]

    def is_defined(self, key: str) -> bool: ...
    def get(self, key: str) -> str: ...
    def calculate(self, source: str) -> Value: ...


def call(name: str, body: str, macros: MacroLookup) -> str | None:
    """It gives none if there is no such function."""
    if name == "BASENAME":
        macro, _, suffix = body.partition(",")
        return _path_parts("nx", _value(macro.strip(), macros), "").removesuffix(suffix.strip())
    if _PATH_PARTS.fullmatch(name := "Fp" if name == "DIRNAME" else name):
        return _path_parts(name[1:], _value(body.strip(), macros), macros.folder)
    if name not in _FUNCTIONS:
        return None
    function, form = _FUNCTIONS[name]
    try:
        return function(macros, *([body] if name == "ENV" else map(str.strip, body.split(","))))
    except (ValueError, TypeError, IndexError):
        raise Mistake(None, f"${name}({body}) cannot be worked out; expected ${name}({form})") from None


def _value(word: str, macros: MacroLookup) -> str:
    """It gives the macro's value, or the word itself if that names none."""
    return macros.get(word.lower()) if macros.is_defined(word.lower()) else word


def _number(word: str, macros: MacroLookup) -> int | float:
    if not isinstance(value := macros.calculate(_value(word, macros)), int | float):
        raise ValueError(word)
    return value


def _formatted(value: object, form: str) -> str:
    if not (match := _FORMAT.fullmatch(form)):
        raise ValueError(form)
    return (match[1] + match[2]) % value


def _environment(macros: MacroLookup, body: str) -> str:
    name, has_default, default = body.partition(":")
    return macros.environment.get(name.strip(), default if has_default else "UNDEFINED")


def _substring(macros: MacroLookup, name: str, start: str, length: str | None = None) -> str:
    rest = _value(name, macros)[int(_number(start, macros)) :]
    return rest if length is None else rest[: int(_number(length, macros))]


def _items(macros: MacroLookup, items: tuple[str, ...]) -> list[str]:
    return [item.strip() for item in _value(items[0], macros).split(",")] if len(items) == 1 else list(items)


def _choice(macros: MacroLookup, index: str, *items: str) -> str:
    if (at := int(_number(index, macros))) < 0:
        raise IndexError(at)
    return _items(macros, items)[at]


def _random_integer(macros: MacroLookup, low: str, high: str, step: str = "1") -> str:
    first, last, stride = (int(_number(word, macros)) for word in (low, high, step))
    return str(random.randrange(first, last + 1, stride))


def _evaluated(macros: MacroLookup, name: str, form: str = "%s") -> str:
    value = macros.calculate(source := _value(name, macros))
    return _formatted(source if value is None else as_text(value), form)


_FUNCTIONS: dict[str, tuple[Callable[..., str], str]] = {
    "ENV": (_environment, "name[:default]"),
    "INT": (lambda macros, word, form="%d": _formatted(int(_number(word, macros)), form), "number[,format]"),
    "REAL": (lambda macros, word, form="%.16G": _formatted(_number(word, macros), form), "number[,format]"),
    "STRING": (_evaluated, "macro[,format]"),
    "EVAL": (lambda macros, *parts: _evaluated(macros, ",".join(parts)), "expression"),
    "SUBSTR": (_substring, "macro,start[,length]"),
    "CHOICE": (_choice, "index,items"),
    "RANDOM_CHOICE": (lambda macros, *items: random.choice(_items(macros, items)), "items"),
    "RANDOM_INTEGER": (_random_integer, "least,most[,step]"),
}


def _path_parts(letters: str, path: str, folder: str) -> str:
    if len(path) > 1 and path[0] == path[-1] == '"':
        path = path[1:-1]
    path = os.path.join(folder, path) if "f" in letters else path
    path = path.replace("\\", "/") if "u" in letters or "w" in letters else path
    *folders, file = path.split("/")
    stem, extension = os.path.splitext(file)
    if "p" not in letters:
        folders = folders[-letters.count("d") :] if "d" in letters else []
    if set(letters) & set("pdnx"):
        path = (
            "".join(f"{part}/" for part in folders) + stem * ("n" in letters) + extension * ("x" in letters)
        )
    if "b" in letters and "n" not in letters:
        path = path.removeprefix(".") if "x" in letters else path.removesuffix("/")
    path = path.replace("/", "\\") if "w" in letters else path
    quote = "" if "q" not in letters else "'" if "a" in letters else '"'
    return quote + path + quote
