"""Reads, without running anything, what a function or a module imports before it does anything else."""

import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from opcode import EXTENDED_ARG, HAVE_ARGUMENT, opmap, opname, stack_effect
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from actorsched.nodes.protocol import batches
from actorsched.nodes.worker.functions.edits import is_the_users
from actorsched.nodes.worker.functions.preloading.trace import prefixes

_CONSTANT, _SMALL_INT, _IMPORT = (opmap.get(name) for name in ("LOAD_CONST", "LOAD_SMALL_INT", "IMPORT_NAME"))
_RETURNS = {opmap.get("RETURN_VALUE"), opmap.get("RETURN_CONST")}
# These do nothing that an import could notice. CALL_INTRINSIC_1 is the `*` of an import, since Python 3.12.
_IDLE = frozenset(map(opmap.get, (
    "CACHE", "RESUME", "NOP", "EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS", "RETURN_GENERATOR", "POP_TOP",
    "SWAP", "IMPORT_FROM", "IMPORT_STAR", "CALL_INTRINSIC_1", "STORE_FAST", "STORE_NAME", "STORE_GLOBAL",
    "STORE_DEREF", "SETUP_ANNOTATIONS",
)))  # fmt: skip
# These only gather the arguments of a call.
_GATHERING = (
    "LOAD_FAST", "LOAD_CONST", "LOAD_SMALL_INT", "BUILD_", "LIST_", "DICT_", "BINARY_", "KW_NAMES", "PRECALL",
    "CALL_INTRINSIC_1",
)  # fmt: skip
# A decorator's wrapper that names nothing else only times or announces its function.
_ANNOUNCING = frozenset({
    "time", "perf_counter", "monotonic", "process_time", "print", "round", "__name__", "__qualname__",
    "log", "logger", "logging", "info", "debug", "exception", "Exception",
})  # fmt: skip
_NULL, _UNKNOWN = object(), object()
_MOST_ENTRIES = 8


class ImportStatement(NamedTuple):
    module: str
    fromlist: Sequence[str] = ()
    level: int = 0

    @property
    def names(self) -> list[str]:
        return [f"{self.module}.{name}" for name in self.fromlist if name != "*"] or [self.module]


def entries_of(function: Callable[..., Any]) -> Iterator[FunctionType]:
    """The functions whose bodies begin, one inside the other, before a call of this does anything else."""
    for _ in range(_MOST_ENTRIES):
        if (entry := _entry_of(function)) is None:
            return
        yield entry
        if not callable(function := _wrapped_by(entry) or _first_callee(entry)):
            return


def _first_callee(function: FunctionType) -> Any:
    """What it calls before it does anything else, as `lambda rate: train(rate, 10)` does."""
    code, stack = function.__code__, list[object]()
    for operation, argument in _operations(code):
        name = opname[operation]
        effect = stack_effect(operation, argument if operation >= HAVE_ARGUMENT else None)
        if name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            base = len(stack) + effect - 1
            return next((value for value in stack[base : base + 2] if value is not _NULL), None)
        if name == "LOAD_GLOBAL":
            stack += [_NULL] * (effect - 1) + [
                function.__globals__.get(code.co_names[argument >> 1], _UNKNOWN)
            ]
        elif name == "LOAD_DEREF":
            stack.append(_free_variable(function, argument))
        elif name in ("LOAD_ATTR", "LOAD_METHOD"):
            members = vars(owner) if type(owner := stack.pop()) is ModuleType else {}
            stack += [members.get(code.co_names[argument >> (sys.version_info >= (3, 12))], _UNKNOWN)] * (
                1 + effect
            )
        elif name == "PUSH_NULL":
            stack.append(_NULL)
        elif name.startswith(_GATHERING):
            stack = stack[: len(stack) + effect] if effect < 0 else stack + [_UNKNOWN] * effect
            if name.startswith(("BUILD_", "BINARY_")):
                stack[-1] = _UNKNOWN
        elif name not in ("CACHE", "RESUME", "NOP", "EXTENDED_ARG", "MAKE_CELL", "COPY_FREE_VARS"):
            return None
    return None


def _free_variable(function: FunctionType, position: int) -> object:
    code = function.__code__
    position -= len({*code.co_varnames, *code.co_cellvars})
    try:
        return (function.__closure__ or ())[position].cell_contents if position >= 0 else _UNKNOWN
    except ValueError:  # The cell is empty.
        return _UNKNOWN


def _wrapped_by(wrapper: FunctionType) -> Any:
    code = wrapper.__code__
    if len(code.co_freevars) != 1 or not _ANNOUNCING.issuperset(code.co_names):
        return None
    wrapped = _free_variable(wrapper, len({*code.co_varnames, *code.co_cellvars}))
    return wrapped if wrapped is vars(wrapper).get("__wrapped__") else None


def _entry_of(function: Callable[..., Any]) -> FunctionType | None:
    """The function whose body runs first when this is called, if that is certain."""
    while not isinstance(function, FunctionType):
        if type(function) is partial:
            function = function.args[0] if function.func is batches.run_chunk else function.func
        elif isinstance(function, MethodType):
            function = function.__func__
        elif not isinstance(function := type(function).__call__, FunctionType):
            return None
    return function


def leading_imports(code: CodeType) -> tuple[list[ImportStatement], bool]:
    """With whether the code does nothing else at all."""
    found: list[ImportStatement] = []
    level: Any = None
    last: Any = None
    for operation, argument in _operations(code):
        if operation in (_CONSTANT, _SMALL_INT):
            level, last = last, code.co_consts[argument] if operation == _CONSTANT else argument
        elif operation == _IMPORT:
            found.append(ImportStatement(code.co_names[argument], last or (), level))
        elif operation not in _IDLE:
            return found, operation in _RETURNS
    return found, True


def _operations(code: CodeType) -> Iterator[tuple[int, int]]:
    """With their arguments. In a new fork, `dis` takes as long as a brief call."""
    high, data = 0, code.co_code
    for at in range(0, len(data), 2):
        operation, argument = data[at], high | data[at + 1]
        high = argument << 8 if operation == EXTENDED_ARG else 0
        yield operation, argument


def is_users_module(top_level: str) -> bool:
    """For one that is not loaded."""
    if (spec := find_spec(top_level)) is None:
        return False
    places = [spec.origin] if spec.has_location else spec.submodule_search_locations or ()
    return any(is_the_users(str(place)) for place in places)


def imports_ahead(statement: ImportStatement) -> list[str]:
    """What this imports through the user's modules, up to their first statement that is no import."""
    names: list[str] = []
    try:
        names.extend(_walk(statement, {}))
    except Exception:  # The real import will raise it, in its proper place.
        return []
    return names


def _walk(statement: ImportStatement, seen: dict[str, ModuleSpec | None]) -> Generator[str, None, bool]:
    """Returns whether nothing but imports would have run."""
    top_level = statement.module.partition(".")[0]
    if top_level not in seen and (top_level in sys.modules or not is_users_module(top_level)):
        yield from statement.names
        return True
    for name in (prefix for whole in statement.names for prefix in prefixes(whole)):
        if name in seen:
            continue
        seen[name] = spec = _find(name, seen)
        if spec is None or not spec.has_location:  # An attribute, or a folder without `__init__.py`.
            continue
        if (code := spec.loader.get_code(name)) is None:  # type: ignore[union-attr]
            return False
        imports, is_all = leading_imports(code)
        for inner in imports:
            absolute = resolve_name("." * inner.level + inner.module, spec.parent)
            if not (yield from _walk(ImportStatement(absolute, inner.fromlist), seen)):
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
