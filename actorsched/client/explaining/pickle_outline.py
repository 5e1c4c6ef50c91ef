"""Reads what a pickle would build, without building it: nothing that it names is imported or called."""

import io
import pickletools
from dataclasses import dataclass, field
from typing import Any


@dataclass(eq=False, slots=True)
class Name:
    """It names a class or a function."""

    module: str
    name: str


@dataclass(eq=False, slots=True)
class Group:
    """It is a built-in collection. A dict's items are its keys and values in turn, so nothing is hashed."""

    kind: type
    items: list[Any] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Made:
    """It is what a call of `maker` would return, before the `items` are added and the `state` is set."""

    maker: Any
    arguments: list[Any]
    items: list[Any] = field(default_factory=list)
    state: Any = None


@dataclass(eq=False, slots=True)
class Unread:
    """It is a value that lies beyond the data. `first` is the first thing that its pickle builds."""

    first: Any


_MARK = object()
_LITERALS = frozenset(
    {"BININT", "BININT1", "BININT2", "LONG1", "LONG4", "BINFLOAT", "BYTEARRAY8"}
    | {"SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "SHORT_BINBYTES", "BINBYTES", "BINBYTES8"}
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_TUPLE": tuple, "EMPTY_DICT": dict, "EMPTY_SET": set}
_LONG_LITERALS = {b"X": str, b"\x8d": str, b"B": bytes, b"\x8e": bytes, b"\x96": bytearray, b"\x8b": int}
# These are opcodes of the oldest protocols, whose text `pickletools` would decode, with warnings.
_ESCAPED = b"SVcPi"


def outline(data: bytes) -> Any:
    """It reads a pickle of protocol 4 or 5. Other data, or a pickle that is cut short, gives `Unread`.

    The result may hold cycles, and parts that are shared very many times.
    """
    machine, file = _Machine(), io.BytesIO(data)
    operations = pickletools.genops(file)
    while (code := data[file.tell() : file.tell() + 1]) not in _ESCAPED:
        try:
            operation, argument, _ = next(operations)
            if operation.name == "STOP":
                [value] = machine.take(1)
                return value
            machine.run(operation.name, argument)
        except (ValueError, LookupError):
            if code in _LONG_LITERALS:
                machine.stack.append(Name("builtins", _LONG_LITERALS[code].__name__))
            break
    first = next(iter(machine.stack), None)
    return Unread(Group(tuple) if first is _MARK else first)


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._memo: list[Any] = []

    def run(self, operation: str, argument: Any) -> None:
        stack = self.stack
        match operation:
            case _ if operation in _LITERALS:
                stack.append(argument)
            case _ if operation in _CONSTANTS:
                stack.append(_CONSTANTS[operation])
            case _ if operation in _EMPTY:
                stack.append(Group(_EMPTY[operation]))
            case "PROTO" | "FRAME" | "READONLY_BUFFER":
                pass
            case "NEXT_BUFFER":
                stack.append(Unread(Name("builtins", "memoryview")))
            case "BINPERSID":  # It is an object of the function or of an earlier argument.
                stack[-1] = Unread(Name("", "shared"))
            case "MARK":
                stack.append(_MARK)
            case "MEMOIZE":
                self._memo.append(self._top())
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "POP":
                self.take(1)
            case "POP_MARK":
                self._take_marked()
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(Group(tuple, self.take(int(operation[-1]))))
            case "TUPLE" | "FROZENSET":
                stack.append(Group(tuple if operation == "TUPLE" else frozenset, self._take_marked()))
            case "APPEND" | "SETITEM":
                self._add(self.take(1 if operation == "APPEND" else 2))
            case "APPENDS" | "SETITEMS" | "ADDITEMS":
                self._add(self._take_marked())
            case "STACK_GLOBAL" | "REDUCE" | "NEWOBJ" | "NEWOBJ_EX" | "BUILD":
                stack.append(_combined(operation, self.take(3 if operation == "NEWOBJ_EX" else 2)))
            case _:
                raise ValueError(f"no pickler of ours writes {operation}")

    def take(self, count: int) -> list[Any]:
        taken = [self.stack.pop() for _ in range(count)][::-1]
        if any(value is _MARK for value in taken):
            raise ValueError("a mark is not a value")
        return taken

    def _top(self) -> Any:
        if self.stack[-1] is _MARK:
            raise ValueError("a mark is not a value")
        return self.stack[-1]

    def _take_marked(self) -> list[Any]:
        taken = []
        while (top := self.stack.pop()) is not _MARK:
            taken.append(top)
        return taken[::-1]

    def _add(self, items: list[Any]) -> None:
        if not isinstance(target := self._top(), Group | Made):
            raise ValueError("it takes no items")
        target.items += items


def _combined(operation: str, parts: list[Any]) -> Any:
    match operation, parts:
        case "STACK_GLOBAL", [str(module), str(name)]:
            return Name(module, name)
        case "BUILD", [Made() as made, state]:
            made.state = state
            return made
        case "REDUCE" | "NEWOBJ", [maker, Group(items=arguments)]:
            return Made(maker, arguments)
        case "NEWOBJ_EX", [maker, Group(items=arguments), keywords]:
            return Made(maker, arguments, [keywords])
    raise ValueError(f"{operation} cannot take these")
