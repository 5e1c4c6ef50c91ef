"""The same messages as JSON objects with named fields, for scripts and pages. `type` names the message."""

import base64
import json
from types import MappingProxyType
from typing import Any

import msgspec
from msgspec import Struct

from actorsched.actors import codec
from actorsched.nodes.protocol.reasons import JobReason


def fields(value: Struct, *names: str) -> dict[str, Any]:
    return {name: getattr(value, name) for name in names or value.__struct_fields__}


def encode(value: object) -> bytes:
    return json.dumps(value, default=_plain, separators=(",", ":")).encode()


def decode(data: bytes, kind: Any) -> Any:
    """It raises ValueError."""
    try:
        # msgspec reads an array-like struct by name from any mapping but a dict.
        given = json.loads(data, object_hook=MappingProxyType)
        value = msgspec.convert(given, kind, from_attributes=True)
        codec.encode(value)  # JSON can hold integers and text that could be neither stored nor sent on.
    except (msgspec.ValidationError, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from None
    _refuse_unknown_fields(given, value)
    return value


def _refuse_unknown_fields(given: Any, value: object) -> None:
    """A misspelt filter must not select every job."""
    if isinstance(value, Struct) and isinstance(given, MappingProxyType):
        for name in given.keys() - {"type"}:
            if name not in value.__struct_fields__:
                known = ", ".join(value.__struct_fields__) or "none"
                raise ValueError(f"{type(value).__name__} has no field `{name}`; it has {known}")
            _refuse_unknown_fields(given[name], getattr(value, name))
    elif isinstance(value, list | tuple):
        for pair in zip(given, value, strict=True):
            _refuse_unknown_fields(*pair)


def _plain(value: Struct | bytes) -> object:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, JobReason):
        return str(value)
    tag = value.__struct_config__.tag
    return fields(value) if tag is None else {"type": tag, **fields(value)}
