"""Typed msgspec structs as msgpack.

The msgpack library does the bytes because, unlike msgspec's encoder, it can carry a file name or an
argument that is not valid UTF-8.
"""

from functools import cache
from typing import Any

import msgpack
import msgspec

_AS_THEY_ARE = (bytes, bytearray, memoryview)  # msgspec would turn them into base64.


class Malformed(ValueError):
    pass


def encode(value: object) -> bytes:
    plain = msgspec.to_builtins(value, builtin_types=_AS_THEY_ARE)
    return msgpack.packb(plain, unicode_errors="surrogateescape")


def decode(data: bytes, kind: Any) -> Any:
    """Raises Malformed for bad data. A TypeError means that msgspec does not support `kind`."""
    try:
        plain = msgpack.unpackb(data, unicode_errors="surrogateescape", use_list=False, strict_map_key=False)
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise Malformed(f"malformed message: {error!r}") from error
    try:
        return msgspec.convert((plain,), _box(kind), builtin_types=_AS_THEY_ARE).value
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        problem = str(error).replace("`$[0]", "`$")  # The box is no part of the message.
        raise Malformed(f"malformed message: {problem}") from error


@cache
def _box(kind: Any) -> Any:
    # msgspec remembers its analysis of a struct, but repeats that of a union or list on every call.
    return msgspec.defstruct("Box", [("value", kind)], array_like=True)
