"""The values of an array's members, and the names that they have by those when `--name` has placeholders."""

import sqlite3
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

from actorsched.nodes.distributor.store import loading, tables
from actorsched.nodes.protocol import ids, placeholders
from actorsched.nodes.protocol.specs import PAGE, Values, values_in

MAY_VARY = "name GLOB '*{*}*'"  # This is a condition on a row of `submissions`.


def value_reader(database: sqlite3.Connection) -> Callable[[int], Values]:
    @lru_cache(maxsize=1)
    def page(*key: int) -> Any:
        return next(tables.select(database, tables.PAGES, "WHERE number = ? AND page = ?", key), None)

    def values_of(job: int) -> Values:
        number, index = divmod(job, 1 << ids.BITS)
        return values_in(found[-1], index) if (found := page(number, (index - 1) // PAGE)) else ()

    return values_of


class MemberNames:
    """It remembers what it has looked up, so it serves for one read only."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._spec_of = lru_cache(maxsize=1)(partial(loading.spec_of, database))
        self._values_of = value_reader(database)

    def vary(self, job: int, typed: str) -> bool:
        if "{" not in typed or not ids.is_member(job):
            return False
        return placeholders.varying_name(self._spec_of(job >> ids.BITS)) is not None

    def of(self, job: int, typed: str) -> str:
        if not self.vary(job, typed):
            return typed
        return placeholders.name_of(self._spec_of(job >> ids.BITS), job, self._values_of(job))

    def matching(self, jobs: range, glob: str) -> Iterator[range]:
        return placeholders.named(self._spec_of(jobs.start >> ids.BITS), glob, jobs, self._values_of)
