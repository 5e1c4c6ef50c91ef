"""Which of the nodes that are ready may go next."""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping

_Entry = tuple[int, int, int, str | None]


class Throttle:
    """The highest priority goes first, and then the earliest. A full category holds up no other."""

    def __init__(self, limit: int, by_category: Mapping[str, int] | None = None) -> None:
        """A limit of 0 is none."""
        self._limit, self._limits = limit, by_category or {}
        self._ready: list[_Entry] = []
        self._parked: defaultdict[str | None, list[_Entry]] = defaultdict(list)
        self._busy: dict[int, str | None] = {}
        self._counts: Counter[str | None] = Counter()
        self._arrivals = itertools.count()

    def add(self, node: int, priority: int, category: str | None = None) -> None:
        heapq.heappush(self._ready, (-priority, next(self._arrivals), node, category))

    def take(self) -> int | None:
        while self._ready and not 0 < self._limit <= len(self._busy):
            entry = _, _, node, category = heapq.heappop(self._ready)
            if category is not None and 0 < self._limits.get(category, 0) <= self._counts[category]:
                heapq.heappush(self._parked[category], entry)
            else:
                self.occupy(node, category)
                return node
        return None

    def occupy(self, node: int, category: str | None) -> None:
        self._busy[node] = category
        self._counts[category] += 1

    def release(self, node: int) -> None:
        if node in self._busy:
            self._counts[category := self._busy.pop(node)] -= 1
            if self._parked.get(category):
                heapq.heappush(self._ready, heapq.heappop(self._parked[category]))

    def clear(self) -> None:
        """It drops the nodes that wait."""
        self._ready.clear()
        self._parked.clear()
