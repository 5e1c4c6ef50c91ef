"""Reads, without running anything, what a function or a module imports before it does anything else."""

import sys
from collections.abc import Callable, Generator, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from opcode import EXTENDED_ARG, opmap
from types import CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from actorsched.nodes.protocol import batches
from actorsched.nodes.worker.functions.edits import is_the_users
from actorsched.nodes.worker.functions.preloading.trace import prefixes

_CONSTANT, _SMALL_INT, _IMPORT = (opmap.get(it) for it in ("LOAD_CONST", "LOAD_SMALL_INT", "IMPORT_NAME"))
_RETURNS = {opmap.get("RETURN_VALUE"), opmap.get("RETURN_CONST")}
# These do nothing that an import could notice. CALL_INTRINSIC_1 is the `*` of an import, since Python 3.12.
_IDLE = frozenset(map(opmap.get, (
    "CACHE", "RESUME", "NOP", "EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS", "RETURN_GENERATOR", "POP_TOP",
    "SWAP", "IMPORT_FROM", "IMPORT_STAR", "CALL_INTRINSIC_1", "STORE_FAST", "STORE_NAME", "STORE_GLOBAL",
    "STORE_DEREF", "SETUP_ANNOTATIONS",
)))  # fmt: skip


class Import(NamedTuple):
    module: str
    fromlist: Sequence[str] = ()
    level: int = 0

    @property
    def names(self) -> list[str]:
        return [f"{self.module}.{it}" for it in self.fromlist if it != "*"] or [self.module]


def entry_of(function: Callable[..., Any]) -> FunctionType | None:
    """The function whose body runs first when this is called, if that is certain."""
    while not isinstance(function, FunctionType):
        if type(function) is partial:
            function = function.args[0] if function.func is batches.run_chunk else function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        elif not isinstance(function := type(function).__call__, FunctionType):
            return None
    return function


def leading_imports(code: CodeType) -> tuple[list[Import], bool]:
    """With whether the code does nothing else at all. In a new fork, `dis` takes as long as a brief call."""
    found: list[Import] = []
    level: Any = None
    last: Any = None
    high, data = 0, code.co_code
    for at in range(0, len(data), 2):
        operation, argument = data[at], high | data[at + 1]
        high = argument << 8 if operation == EXTENDED_ARG else 0
        if operation in (_CONSTANT, _SMALL_INT):
            level, last = last, code.co_consts[argument] if operation == _CONSTANT else argument
        elif operation == _IMPORT:
            found.append(Import(code.co_names[argument], last or (), level))
        elif operation not in _IDLE:
            return found, operation in _RETURNS
    return found, True


def is_users_module(top_level: str) -> bool:
    """For one that is not loaded."""
    if (spec := find_spec(top_level)) is None:
        return False
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    return any(is_the_users(str(place)) for place in places)


def imports_ahead(statement: Import) -> list[str]:
    """What this imports through the user's modules, up to their first statement that is no import."""
    names: list[str] = []
    try:
        names.extend(_walk(statement, {}))
    except Exception:  # The real import will raise it, in its proper place.
        return []
    return names


def _walk(statement: Import, seen: dict[str, ModuleSpec | None]) -> Generator[str, None, bool]:
    """Returns whether nothing but imports would have run."""
    top_level = statement.module.partition(".")[0]
    if top_level not in seen and (top_level in sys.modules or not is_users_module(top_level)):
        yield from statement.names
        return True
    for name in (prefix for it in statement.names for prefix in prefixes(it)):
        if name in seen:
            continue
        seen[name] = spec = _find(name, seen)
        if spec is None or not spec.has_location:  # An attribute, or a folder without `__init__.py`.
            continue
        if (code := spec.loader.get_code(name)) is None:  # type: ignore[union-attr]
            return False
        imports, is_all = leading_imports(code)
        for it in imports:
            absolute = resolve_name("." * it.level + it.module, spec.parent)
            if not (yield from _walk(Import(absolute, it.fromlist), seen)):
                return False
        if not is_all:
            return False
    return True


def _find(name: str, seen: dict[str, ModuleSpec | None]) -> ModuleSpec | None:
    """`find_spec` of a dotted name would run its package."""
    if "." not in name:
        return find_spec(name)
    folders = (package := seen[name.rpartition(".")[0]]) and package.submodule_search_locations
    return PathFinder.find_spec(name, folders) if folders else None
