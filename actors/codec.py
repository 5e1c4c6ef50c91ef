"""Typed msgspec structs as msgpack.

The msgpack library does the bytes because, unlike msgspec's encoder, it can carry a file name or an
argument that is not valid UTF-8.
"""

from typing import Any

import msgpack
import msgspec

_AS_THEY_ARE = (bytes,)


class Malformed(ValueError):
    pass


def encode(value: object) -> bytes:
    plain = msgspec.to_builtins(value, builtin_types=_AS_THEY_ARE)
    return msgpack.packb(plain, unicode_errors="surrogateescape")


def decode(data: bytes, kind: Any) -> Any:
    try:
        plain = msgpack.unpackb(data, unicode_errors="surrogateescape", use_list=False)
        return msgspec.convert(plain, kind, builtin_types=_AS_THEY_ARE)
    except (ValueError, TypeError, msgpack.UnpackException, msgspec.ValidationError) as error:
        raise Malformed(f"malformed message: {error}") from error
