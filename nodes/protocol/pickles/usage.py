"""What a function's code says about the globals that it may need."""

import dis
import enum
import functools
import inspect
import linecache
import marshal
import re
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

_GLOBAL_OPERATIONS = frozenset(
    dis.opmap[name]
    for name in ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
    if name in dis.opmap
)
_UNPICKLING = re.compile(r"(?i)(^|_)loads?($|_)|pickle|shelve|restore|resume|^Memory$|^Trainer$")
IDENTIFIER = re.compile(r"[^\W\d]\w*")
_MOST_CACHED = 8192
# These evaluate text, such as a formula, among their caller's globals.
EVALUATORS = frozenset({"formulaic", "numexpr", "patsy", "statsmodels"})


class Lookup(enum.IntFlag):
    """Ways to reach a global that the code does not name."""

    UNPICKLING = enum.auto()  # It may load a pickle that holds the script's classes.
    ATTRIBUTE = enum.auto()  # It may ask the module object for any attribute.
    DICTIONARY = enum.auto()  # It may read the dictionary of globals, which cannot be filled on demand.
    QUERY = enum.auto()  # It may give pandas an expression with `@name` in it.


NO_LOOKUP = Lookup(0)


class Usage(NamedTuple):
    """Of a code object and all that are nested in it."""

    code: CodeType
    marshalled: bytes
    globals: tuple[str, ...]
    names: frozenset[str]  # Of globals, attributes and modules alike.
    imports: tuple[str, ...]
    mentions: tuple[str, ...]  # Words that may be globals, since the code looks some up by name.
    lookups: Lookup
    source: tuple[str, ...]  # Its lines, if they are in a notebook's cell and not in a file.


_usages: dict[int, Usage] = {}  # By identity, since equal code objects may come from different files.


def usage_of(code: CodeType) -> Usage:
    if (usage := _usages.get(id(code))) is None:
        if len(_usages) >= _MOST_CACHED:
            _usages.clear()
        usage = _usages[id(code)] = _scan(code)
    return usage


@functools.lru_cache(maxsize=1024)
def may_unpickle(name: str) -> bool:
    return _UNPICKLING.search(name) is not None


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _scan(code: CodeType) -> Usage:
    codes = list(nested(code))
    steps = [step for nested in codes if nested.co_names for step in dis.get_instructions(nested)]
    used = tuple(dict.fromkeys(step.argval for step in steps if step.opcode in _GLOBAL_OPERATIONS))
    imports = tuple(dict.fromkeys(step.argval for step in steps if step.opname == "IMPORT_NAME"))
    names = frozenset(name for nested in codes for name in nested.co_names)
    constants = [constant for nested in codes for constant in nested.co_consts]
    constants += [
        item for constant in constants if isinstance(constant, tuple | frozenset) for item in constant
    ]
    texts = [constant for constant in constants if isinstance(constant, str)]
    lookups = _lookups(used, names, texts)
    if any(name.partition(".")[0] in EVALUATORS for name in imports):
        lookups |= Lookup.DICTIONARY
    mentions: set[str] = set()
    if lookups & (Lookup.ATTRIBUTE | Lookup.DICTIONARY):
        mentions.update(word for text in texts for word in IDENTIFIER.findall(text))
    if lookups & Lookup.ATTRIBUTE:
        mentions.update(names)
    if not names.isdisjoint(("query", "eval")):
        mentions.update(word for text in texts for word in re.findall(r"@(\w+)", text))
    # From version 3 on, marshal's output depends on reference counts.
    marshalled = marshal.dumps(code, 2)
    return Usage(code, marshalled, used, names, imports, tuple(sorted(mentions)), lookups, _source(code))


def _lookups(used: tuple[str, ...], names: frozenset[str], texts: list[str]) -> Lookup:
    lookups = NO_LOOKUP
    if any(map(may_unpickle, names)):
        lookups |= Lookup.UNPICKLING
    has_a_module = not names.isdisjoint(("modules", "import_module", "__import__"))
    knows_its_name = "__main__" in texts or not names.isdisjoint(("__name__", "__module__"))
    if "__main__" in names or "getmodule" in names or (has_a_module and knows_its_name):
        lookups |= Lookup.ATTRIBUTE
    if any(text.startswith(("__main__.", "__main__:", "from __main__ ")) for text in texts):
        lookups |= Lookup.ATTRIBUTE
    if (
        not {"globals", "eval", "exec"}.isdisjoint(used)
        or not names.isdisjoint(("__subclasses__", "__globals__", "f_globals"))
        or (lookups & Lookup.ATTRIBUTE and not names.isdisjoint(("vars", "__dict__")))
    ):
        lookups |= Lookup.DICTIONARY
    return lookups | Lookup.QUERY if "query" in names else lookups


def _source(code: CodeType) -> tuple[str, ...]:
    entry = linecache.cache.get(code.co_filename, ())
    # Only what was never read from a file has no time. All generated code shares the name "<string>".
    if len(entry) != 4 or entry[1] is not None or code.co_filename == "<string>":
        return ()
    try:
        return tuple(inspect.getblock(entry[2][code.co_firstlineno - 1 :]))
    except Exception:  # The tokenizer began in the middle of a statement.
        return ()
