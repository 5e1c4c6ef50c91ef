"""What the worker has to tell: gathered into reports, and kept until the distributor has saved them."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Protocol

from actorsched.nodes.protocol.messages.work import (
    Attempt,
    Checkpointed,
    Ended,
    Item,
    Output,
    Report,
    Succeeded,
)

WINDOW = 2 << 20  # Bytes sent and not acknowledged. A heartbeat never waits behind more.
REPORT_SIZE = 256 << 10
ITEM_SIZE = 100


class Spool(Protocol):
    """A queue of the reports that cannot be sent yet."""

    @property
    def full(self) -> bool: ...
    def __len__(self) -> int: ...
    def push(self, report: Report, size: int) -> None: ...
    def pop(self) -> tuple[Report, int]: ...


class Outbox:
    def __init__(self, spool: Spool) -> None:
        self.spool = spool
        self.ended: dict[Attempt, None] = {}  # Not yet acknowledged.
        self.gathered: list[Item] = []
        self.gathering_since = math.inf
        self.has_unsent = False
        self._gathered_size = 0
        self._number = 0
        self._unacknowledged: deque[tuple[Report, int]] = deque()
        self._in_flight = 0

    def add(self, item: Item, now: float) -> None:
        if not self.gathered:
            self.gathering_since = now
        self.gathered.append(item)
        self._gathered_size += ITEM_SIZE
        if isinstance(item, Ended):
            self.ended[item.job, item.attempt] = None
            self._gathered_size += item.size
        elif isinstance(item, Succeeded):
            self._gathered_size += item.ended.size
        elif isinstance(item, Output):
            self._gathered_size += len(item.data)
        if self._gathered_size >= REPORT_SIZE:
            self.seal()

    def seal(self) -> None:
        self._number += 1
        self.has_unsent = True
        self.spool.push(Report(self._number, self.gathered), self._gathered_size)
        self.gathered, self.gathering_since, self._gathered_size = [], math.inf, 0

    def take_sendable(self) -> list[Report]:
        reports = []
        while self._in_flight < WINDOW and self.spool:
            report, size = entry = self.spool.pop()
            self._unacknowledged.append(entry)
            self._in_flight += size
            reports.append(report)
        self.has_unsent = bool(self.spool)
        return reports

    def unacknowledged(self) -> list[Report]:
        return [report for report, _ in self._unacknowledged]

    def take_all(self) -> Iterator[Report]:
        self.seal()
        self.ended.clear()
        yield from self.unacknowledged()
        while self.spool:
            yield self.spool.pop()[0]

    def acknowledge(self, number: int) -> list[Checkpointed]:
        """Returns the checkpoints that are durable now."""
        stored = []
        while self._unacknowledged and self._unacknowledged[0][0].number <= number:
            report, size = self._unacknowledged.popleft()
            self._in_flight -= size
            for item in report.items:
                if isinstance(item, Ended):
                    self.ended.pop((item.job, item.attempt), None)
                elif isinstance(item, Checkpointed):
                    stored.append(item)
        return stored
