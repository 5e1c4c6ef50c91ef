"""Counts of large arrays. Each is read once, in blocks; after that only the blocks that have changed are."""

import sqlite3
from collections import Counter
from dataclasses import dataclass, field

from actorsched.nodes.distributor.store.live_views.reading import Sliced, rows
from actorsched.nodes.distributor.store.tables import as_list
from actorsched.nodes.protocol import ids
from actorsched.nodes.scheduling.records import JobRow

BLOCK_BITS = 9  # A row belongs to the block of its first member.
BLOCKS_IN_A_SLICE = 32
MOST_ARRAYS = 1000

MEMBERS = "(last - first) / step + 1"


@dataclass
class _Array:
    unread: int  # The block from which on none has been read yet.
    blocks: dict[int, Counter[str]] = field(default_factory=dict)
    stale: set[int] = field(default_factory=set)
    total: Counter[str] = field(default_factory=Counter)


class ArrayCounts:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._arrays: dict[int, _Array] = {}  # It has those that were asked about, the latest last.

    def on_saved(self, jobs: list[JobRow]) -> None:
        for block in {row.first >> BLOCK_BITS for row in jobs} if self._arrays else ():
            if array := self._arrays.get(block >> ids.BITS - BLOCK_BITS):
                array.stale.add(block)

    def on_rewritten(self, first: int, last: int) -> None:
        """Rows in this interval may have changed in any way."""
        numbers = range(first >> ids.BITS, (last >> ids.BITS) + 1)
        for number in numbers if len(numbers) == 1 else [known for known in self._arrays if known in numbers]:
            self._arrays.pop(number, None)

    def count(self, number: int) -> Sliced[Counter[str]]:
        """The counts are by stored state, and are exact at the moment that it returns."""
        array = self._array(number)
        while self._read_on(number, array):
            yield
        for _ in range(len(array.stale) // BLOCKS_IN_A_SLICE):
            self._recount(array, list(array.stale)[:BLOCKS_IN_A_SLICE])
            yield
        array = self._array(number)  # A new one, if it was rewritten meanwhile. That could go on for ever.
        while self._read_on(number, array):
            pass
        self._recount(array, list(array.stale))
        return +array.total

    def _array(self, number: int) -> _Array:
        array = self._arrays.pop(number, None) or _Array(number << ids.BITS - BLOCK_BITS)
        self._arrays[number] = array
        if len(self._arrays) > MOST_ARRAYS:
            del self._arrays[next(iter(self._arrays))]
        return array

    def _read_on(self, number: int, array: _Array) -> bool:
        """Returns whether there is more."""
        first, last = array.unread << BLOCK_BITS, ids.whole(number)[1]
        if first > last:
            return False
        query = f"""
            SELECT DISTINCT first >> {BLOCK_BITS} AS item FROM
            (SELECT first FROM jobs WHERE first BETWEEN :first AND :last ORDER BY first LIMIT :most)
        """
        blocks = rows(
            self._database, query, {"first": first, "last": last, "most": BLOCKS_IN_A_SLICE << BLOCK_BITS}
        )
        self._recount(array, blocks)
        array.unread = max(blocks, default=last >> BLOCK_BITS) + 1
        return bool(blocks)

    def _recount(self, array: _Array, blocks: list[int]) -> None:
        if not blocks:
            return
        query = f"""
            SELECT json_array(value, state, sum({MEMBERS})) AS item FROM json_each(:blocks) CROSS JOIN jobs
            ON first BETWEEN value << {BLOCK_BITS} AND (value + 1 << {BLOCK_BITS}) - 1 GROUP BY value, state
        """
        found = rows(self._database, query, {"blocks": as_list(blocks)})
        for block in blocks:
            array.total.subtract(array.blocks.pop(block, ()))
        for block, state, members in found:
            array.blocks.setdefault(block, Counter())[state] = members
            array.total[state] += members
        array.stale.difference_update(blocks)
