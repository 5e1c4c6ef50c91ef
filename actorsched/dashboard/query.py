"""What a view is, and how it reads the page's question."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

import msgspec

from actorsched.client.remote import Remote
from actorsched.nodes.protocol.errors import BadInput

T = TypeVar("T")

Query = Mapping[str, str]
Json = dict[str, Any]  # It may hold structs. Job ids are text, as users write them.


class View(Protocol):
    def __call__(self, remote: Remote, query: Query) -> Json: ...


def given(query: Query, name: str, kind: Any, default: T) -> T:
    try:
        return msgspec.convert(query[name], kind, strict=False) if query.get(name) else default
    except msgspec.ValidationError:
        raise BadInput(f"the address has {query[name]!r} as its {name}, which cannot be") from None


def containing(text: str) -> str | None:
    """It gives a glob: the text itself if that has a wildcard, or else one for anything that contains it."""
    text = text.strip()
    return None if not text else text if "*" in text or "?" in text else f"*{text}*"
