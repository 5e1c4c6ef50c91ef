"""What the reads share: fetching many rows at once, and pausing so that commits get their turn."""

import sqlite3
from collections.abc import Generator, Mapping
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

Sliced = Generator[None, None, T]  # Work that yields wherever it can pause. It holds no cursor then.


class Paused:
    """An answer that is not ready. Send it back to the store, which keeps the work, for the next slice."""


def rows(database: sqlite3.Connection, query: str, values: Mapping[str, object]) -> list[Any]:
    """The query selects one column, `item`, of JSON. The order of its rows is not kept.

    They come as one, because sqlite3 gives up the GIL for each row and then waits for the busy loop.
    """
    (packed,) = database.execute(f"SELECT json_group_array(json(item)) FROM ({query})", values).fetchone()
    found: list[Any] = msgspec.json.decode(packed)
    return found
