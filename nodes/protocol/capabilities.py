"""What a worker can do, and what a job needs it to, so that no worker ignores a field that it does not know.

Each field that is added to a job's description is a capability. A job needs it if it sets that field.
"""

from msgspec import Struct
from msgspec.structs import fields

from actorsched.nodes.protocol.specs import Function, Options, Spec

# So many fields of each. These numbers never change.
_KNOWN_TO_ALL: dict[type[Struct], int] = {Spec: 8, Options: 11, Function: 6}
_ADDED = {kind: added for kind, count in _KNOWN_TO_ALL.items() if (added := fields(kind)[count:])}

OURS = tuple(f"{kind.__name__}.{field.name}" for kind, added in _ADDED.items() for field in added)


def needed_by(spec: Spec, options: Options | None = None) -> tuple[str, ...]:
    return (*_set_in(spec), *_set_in(spec.function), *_set_in(options)) if _ADDED else ()


def _set_in(record: Struct | None) -> list[str]:
    added = _ADDED.get(type(record), ())  # type: ignore[arg-type]
    return [
        f"{type(record).__name__}.{field.name}"
        for field in added
        if getattr(record, field.name) != field.default
    ]
