"""A stored call in the form in which it was typed, such as `train(0.1, layers=3, data=<DataFrame>)`."""

import contextlib
import posixpath
import re
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from actorsched.client.explaining.pickle_outline import Group, Made, Name, Unread, outline
from actorsched.client.remote import Remote
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.payloads import Piece, ReadBlob, ReadBlobEnd
from actorsched.nodes.protocol.os_text import printable
from actorsched.nodes.protocol.specs import Spec

LONGEST_ARGUMENT, LONGEST_CALL = 120, 600  # These lengths are in characters.
LONGEST_NAME = 60
DEEPEST = 5
HEAD = 32 << 10  # This many bytes of a pickle are read.
MOST_READ, MOST_BLOBS, MOST_STEPS = 256 << 10, 12, 5000  # These limits are for one call.

Ends = Callable[[str], tuple[bytes, bytes]]  # It gives the first and the last bytes of a blob.

_BRACKETS: dict[type, tuple[str, str]] = {list: ("[", "]"), tuple: ("(", ")"), dict: ("{", "}")}
_BRACKETS |= {set: ("{", "}"), frozenset: ("frozenset({", "})")}
# The pickle of a short tuple says that it is one only after its items.
_END_OF_TUPLE = b"\x85\x94.", b"\x86\x94.", b"\x87\x94."
_NUMPY_FORMATS = {"b1": "?", "f2": "e", "f4": "f", "f8": "d", "i1": "b", "i2": "h", "i4": "i", "i8": "q"}
_NUMPY_FORMATS |= {"u1": "B", "u2": "H", "u4": "I", "u8": "Q"}
# These are functions that stand for a type in pickles.
_MAKES = {"_frombuffer": "ndarray", "_rebuild_tensor_v2": "Tensor", "_rebuild_tensor_v3": "Tensor"}
_MAKES |= {"_rebuild_parameter": "Parameter", "_reconstruct_array": "Array", "subimport": "module"}
_MAKES |= {"imported": "module"}
_MAKES |= {"__generator_ctor": "Generator", "__randomstate_ctor": "RandomState"}
_BLOB_NAME = re.compile("[0-9a-f]{64}")
_NAME_IN_CODE = 11  # The name has this place among the arguments of `types.CodeType`.


def of(remote: Remote, spec: Spec) -> str | None:
    """The spec is from `remote.show(..., with_call=True)`."""
    return text_of(spec, partial(_ends, remote))


def text_of(spec: Spec, ends: Ends) -> str | None:
    """It gives none for a command, or if the arguments cannot be read."""
    if spec.function is None or not spec.function.values:
        return None
    return _CallReader(spec, ends).call(
        spec.function.code, spec.function.values[0].encode("latin-1", "replace")
    )


def _ends(remote: Remote, name: str) -> tuple[bytes, bytes]:
    with contextlib.suppress(BadInput):
        head = remote.ask(ReadBlob(name, 0, HEAD), Piece)
        return head.data, b"" if head.is_last else remote.ask(ReadBlobEnd(name), Piece).data
    return b"", b""


class _CallReader:
    """It reads one call. A pickle may be damaged or made by hand, so no part is trusted to be as usual."""

    def __init__(self, spec: Spec, ends: Ends) -> None:
        self._name, self._ends = spec.name, ends
        self._results = spec.function.results if spec.function else ()
        self._bytes_left, self._blobs_left, self._steps_left = MOST_READ, MOST_BLOBS, MOST_STEPS

    def call(self, code: bytes, arguments: bytes) -> str | None:
        match self._loaded(self._outline(arguments)):
            case Group(items=[Group(items=args), Group(items=keywords)]):
                words = self._arguments(args, keywords, DEEPEST, LONGEST_ARGUMENT)
            case Unread():
                args, keywords, words = [], [], iter(["…"])
            case _:
                return None
        function, prefix = self._loaded(self._outline(code)), ""
        for _ in range(DEEPEST):
            match function:
                case Made(
                    Name("functools", "partial"), state=Group(items=[inner, Group() as bound, named, *_])
                ):
                    if _is(inner, "run_chunk") and bound.items:
                        function, prefix = bound.items[0], "each of "
                        continue
                    function, own = inner, named.items if isinstance(named, Group) else []
                    if prefix:  # The chunk's items are not this function's arguments.
                        continue
                    given = {key for key in keywords[::2] if isinstance(key, str)}
                    kept = [
                        item
                        for k, v in _pairs(own)
                        if isinstance(k, str) and k not in given
                        for item in (k, v)
                    ]
                    args, keywords = [*bound.items, *args], [*kept, *keywords]
                    words = self._arguments(args, keywords, DEEPEST, LONGEST_ARGUMENT)
        name = _cut(_name_of(function) or self._name, LONGEST_NAME)
        return f"{name}({prefix}{_joined(words, LONGEST_CALL)})"

    def _arguments(self, args: list[Any], keywords: list[Any], depth: int, room: int) -> Iterator[str]:
        return chain(
            (self._text(argument, depth, room) for argument in args),
            (
                f"{_cut(key, LONGEST_NAME) if isinstance(key, str) else '?'}={self._text(value, depth, room)}"
                for key, value in _pairs(keywords)
            ),
        )

    def _text(self, value: Any, depth: int, room: int) -> str:
        """A value that does not fit is cut short, or stands as its type."""
        self._steps_left -= 1
        match value := self._loaded(value):
            case str() | bytes() | bytearray():
                return _cut(repr(value[:room]), room)
            case int() if value.bit_length() > 3 * room:
                return "<int>"
            case None | int() | float():
                return repr(value)
            case _ if depth > 0 and self._steps_left > 0 and (text := self._parts(value, depth - 1, room)):
                if len(text) <= room:
                    return text
        return f"<{_cut(_type_of(value), LONGEST_NAME)}>"

    def _parts(self, value: Any, depth: int, room: int) -> str | None:
        match value:
            case Group(kind, items):
                opening, closing = _BRACKETS[kind]
                inner = max(8, room - len(opening + closing + ", …"))
                text = partial(self._text, depth=depth, room=inner)
                words: Iterator[str]
                words = (
                    (f"{text(k)}: {text(v)}" for k, v in _pairs(items)) if kind is dict else map(text, items)
                )
                comma = "," if kind is tuple and len(items) == 1 else ""
                return (
                    "set()"
                    if kind is set and not items
                    else opening + _joined(words, inner) + comma + closing
                )
            case Made(Name(_, "load_result" | "of_dependency"), [int(at), *_]) if (
                0 <= at < len(self._results)
            ):
                return f"<job {ids.show_interval(self._results[at][:2])}>"
            case Made(Name(_, "scalar"), [Made(_, [str(kind), *_]), bytes(data)]) if kind in _NUMPY_FORMATS:
                with contextlib.suppress(struct.error):
                    [number] = struct.unpack("=" + _NUMPY_FORMATS[kind], data)
                    return f"{number:.7g}" if kind in ("f2", "f4") else repr(number)
            case Made(Name(_, "PosixPath" | "PurePosixPath" as kind), parts) if len(parts) <= room:
                if all(isinstance(part, str) for part in parts):
                    return f"{kind}({self._text(posixpath.join('', *parts), depth, room)})"
            case Made(maker, [kind, _, _, _, str(member), *_]) if _is(maker, "make_member"):
                return _cut(f"{_name_of(kind)}.{member}", LONGEST_NAME)
            case _ if name := _name_of(value):
                return _cut(name, LONGEST_NAME)
            case Made(maker, args, [], state) if _is_class(maker) and (fields := _fields(state)) is not None:
                if (args or fields) and not any(isinstance(argument, bytes) for argument in args):
                    words = self._arguments(args, fields, depth, room)
                    return f"{_cut(_type_of(value), LONGEST_NAME)}({_joined(words, room)})"
        return None

    def _loaded(self, value: Any) -> Any:
        """It gives what `calls.load` would give."""
        for _ in range(DEEPEST):
            match value:
                case Made(maker, [bytes(content), *_]) if _is_load(maker):
                    value = self._outline(content)
                case Made(maker, [str(blob), *_]) if _is_load(maker) and _BLOB_NAME.fullmatch(blob):
                    self._blobs_left -= 1
                    head, tail = self._ends(blob) if self._blobs_left >= 0 else (b"", b"")
                    if isinstance(value := self._outline(head), Unread) and tail.endswith(_END_OF_TUPLE):
                        is_text = _type_of(value) in ("bytes", "str")  # Its own last byte may look like that.
                        value = Unread(None if is_text else Group(tuple))
        return value

    def _outline(self, data: bytes) -> Any:
        data = data[: max(0, min(HEAD, self._bytes_left))]
        self._bytes_left -= len(data)
        return outline(data)


def _is(value: Any, name: str) -> bool:
    """It tells whether it is that function of ours."""
    return isinstance(value, Name) and value.name == name and value.module.startswith("actorsched.")


def _is_load(maker: Any) -> bool:
    return _is(maker, "load") or _is(maker, "load_stored")


def _is_class(maker: Any) -> bool:
    name = _name_of(maker) or "_"
    return name[0].isupper() or name in ("range", "slice", "complex")


def _name_of(value: Any) -> str | None:
    """It names a function or a class, whether that is pickled by name or whole."""
    for _ in range(DEEPEST):
        match value:
            case Name(_, name):
                return name.rpartition(".")[2]
            case Made(Name(_, "_make_skeleton_class"), [_, str(name), *_]):
                return name
            case Made(Name(_, "_make_skeleton_enum"), [_, str(name), *_]):
                return name
            case Made(Name(_, "_make_function"), [Made(_, code), *_]) if len(code) > _NAME_IN_CODE:
                return found if isinstance(found := code[_NAME_IN_CODE], str) else None
            case Made(Name(_, "getattr"), [_, str(name)]):
                return name
            case Made(Name(_, "_class_setstate" | "_function_setstate"), [inner, *_]):
                value = inner
            case Made(maker, [_, _, str(name), *_]) if _is(maker, "tracked") or _is(maker, "make"):
                return name
            case Made(maker, [_, str(name)]) if _is(maker, "given"):
                return name
            case Made(maker, [inner, *_]) if _is(maker, "fill") or _is(maker, "fill_function"):
                value = inner
    return None


def _type_of(value: Any) -> str:
    match value.first if isinstance(value, Unread) else value:
        case Group(kind):
            return kind.__name__
        case Made(Name(_, "_reconstruct" | "_reconstructor" | "__newobj__" | "_new_Index"), [kind, *_]):
            return _name_of(kind) or "object"
        case found if name := _name_of(found) or (isinstance(found, Made) and _name_of(found.maker)):
            return _MAKES.get(name, name)
    return "object"


def _fields(state: Any) -> list[Any] | None:
    """It gives an object's attributes, if all are public, as those of a dataclass or a namespace are."""
    if state is None:
        return []
    if isinstance(state, Group) and state.kind is dict and len(state.items) <= LONGEST_ARGUMENT:
        return (
            state.items if all(isinstance(key, str) and key[:1] != "_" for key in state.items[::2]) else None
        )
    return None


def _pairs(items: list[Any]) -> Iterator[tuple[Any, Any]]:
    return zip(rest := iter(items), rest, strict=False)


def _joined(words: Iterable[str], room: int) -> str:
    kept: list[str] = []
    for word in words:
        if (room := room - len(word) - 2) < -2:
            return ", ".join([*kept, "…"])
        kept.append(word)
    return ", ".join(kept)


def _cut(text: str, room: int) -> str:
    text = printable(text[: room + 1].encode(errors="backslashreplace").decode())
    return text if len(text) <= room else text[: room - 1] + "…"
