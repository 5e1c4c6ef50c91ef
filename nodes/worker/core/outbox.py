"""What the worker has to tell: gathered into reports, and kept until the distributor has saved them.

There are two lanes, each in order. Output and all that follows it of the same attempt is bulky. The rest is
brief and goes first, so that no outcome waits behind another job's output.
"""

import math
from collections import Counter, deque
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from actorsched.nodes.protocol.messages.work import (
    LONGEST_BRIEF_ITEM,
    Attempt,
    Checkpointed,
    Ended,
    Item,
    Output,
    Report,
    Succeeded,
)

# The window is the bytes that may be sent and not acknowledged. It follows the link's speed, since a
# heartbeat waits behind them all.
SMALLEST_WINDOW, FIRST_WINDOW, LARGEST_WINDOW = 4 << 10, 64 << 10, 2 << 20
REPORT_SIZE = 256 << 10
ITEM_SIZE = 100

_Batch = tuple[list[Item], int]  # With its size.


class Spool(Protocol):
    """A queue of the bulky reports that cannot be sent yet."""

    @property
    def full(self) -> bool: ...

    def __len__(self) -> int: ...

    def push(self, report: Report, size: int) -> None: ...

    def pop(self) -> tuple[Report, int]: ...


class _Sent(NamedTuple):
    report: Report
    size: int
    at: float
    in_flight: int  # Bytes, this report included.


class _Lane:
    def __init__(self) -> None:
        self.gathered: list[Item] = []
        self.gathered_size = 0
        self.ready: deque[_Batch] = deque()
        self.sent: deque[_Sent] = deque()

    def take_gathered(self) -> _Batch:
        batch, self.gathered, self.gathered_size = (self.gathered, self.gathered_size), [], 0
        return batch


class Outbox:
    def __init__(self, spool: Spool) -> None:
        self.spool = spool  # It follows what is ready in the bulky lane.
        self.ended: dict[Attempt, None] = {}  # Not yet acknowledged.
        self.gathered = 0  # Items.
        self.gathering_since = math.inf
        self.has_unsent = False
        self._brief, self._bulky = _Lane(), _Lane()
        self._bulky_items: Counter[Attempt] = Counter()  # Not yet acknowledged.
        self._number = self._in_flight = self._unsent_size = 0
        self._window = FIRST_WINDOW

    @property
    def is_backed_up(self) -> bool:
        return self._unsent_size > 0 and self._unsent_size + self._in_flight > LARGEST_WINDOW

    def add(self, item: Item, now: float) -> None:
        if not self.gathered:
            self.gathering_since = now
        self.gathered += 1
        attempt, size, lane = (item.job, item.attempt), size_of(item), self._brief
        if isinstance(item, Ended):
            self.ended[attempt] = None
        if size > ITEM_SIZE + LONGEST_BRIEF_ITEM or isinstance(item, Output) or attempt in self._bulky_items:
            lane = self._bulky
            self._bulky_items[attempt] += 1
        lane.gathered.append(item)
        lane.gathered_size += size
        if lane.gathered_size >= REPORT_SIZE:
            self.seal()

    def seal(self) -> None:
        self._unsent_size += self._brief.gathered_size + self._bulky.gathered_size
        if self._brief.gathered:
            self._brief.ready.append(self._brief.take_gathered())
        if self._bulky.gathered:
            items, size = self._bulky.take_gathered()
            self.spool.push(Report(0, items), size)
        self.gathered, self.gathering_since, self.has_unsent = 0, math.inf, True

    def take_sendable(self, now: float) -> list[Report]:
        brief, bulky, reports = self._brief, self._bulky, []
        while brief.ready and (self._in_flight < self._window or not brief.sent):
            reports.append(self._send(brief, now))
        while self._in_flight < self._window and (bulky.ready or self.spool):
            if not bulky.ready:
                report, size = self.spool.pop()
                bulky.ready.append((report.items, size))
            reports.append(self._send(bulky, now))
        self.has_unsent = bool(brief.ready or bulky.ready or self.spool)
        return reports

    def acknowledge(self, number: int, now: float, longest_wait: float) -> list[Checkpointed]:
        """Returns the checkpoints that are durable now. The window is fitted to `longest_wait`."""
        stored = []
        is_bulky = any(sent.report.number == number for sent in self._bulky.sent)
        for lane in (self._brief, self._bulky) if is_bulky else (self._brief,):
            while lane.sent and lane.sent[0].report.number <= number:
                sent = lane.sent.popleft()
                self._in_flight -= sent.size
                self._fit_window(sent, now - sent.at, longest_wait)
                for item in sent.report.items:
                    if isinstance(item, Ended):
                        self.ended.pop((item.job, item.attempt), None)
                    elif isinstance(item, Checkpointed):
                        stored.append(item)
                if lane is self._bulky:
                    self._count_bulky(sent.report.items, -1)
        return stored

    def start_again(self) -> None:
        """On a new connection, all that is not acknowledged is sent again, at first slowly."""
        for lane in self._brief, self._bulky:
            while lane.sent:
                sent = lane.sent.pop()
                lane.ready.appendleft((sent.report.items, sent.size))
        self._unsent_size += self._in_flight
        self._in_flight, self._window, self.has_unsent = 0, min(self._window, FIRST_WINDOW), True

    def take_all(self) -> Iterator[list[Item]]:
        self.seal()
        self.start_again()
        self.ended.clear()
        for lane in self._brief, self._bulky:
            while lane.ready:
                yield lane.ready.popleft()[0]
        while self.spool:
            yield self.spool.pop()[0].items

    def _send(self, lane: _Lane, now: float) -> Report:
        items, size = lane.ready.popleft()
        self._unsent_size -= size
        if size > self._window // 2:
            first, rest = split(items, self._window // 2)
            if lane is self._bulky:  # They may have become more.
                self._count_bulky(first + rest, 1)
                self._count_bulky(items, -1)
            if rest:
                lane.ready.appendleft((rest, left := sum(map(size_of, rest))))
                self._unsent_size += left
            items, size = first, sum(map(size_of, first))
        self._number += 1
        self._in_flight += size
        report = Report(self._number, items, lane is self._bulky)
        lane.sent.append(_Sent(report, size, now, self._in_flight))
        return report

    def _count_bulky(self, items: list[Item], step: int) -> None:
        for item in items:
            self._bulky_items[attempt := (item.job, item.attempt)] += step
            if not self._bulky_items[attempt]:
                del self._bulky_items[attempt]

    def _fit_window(self, sent: _Sent, waited: float, longest_wait: float) -> None:
        if waited > longest_wait:
            fitting = int(sent.in_flight * longest_wait / waited)
            self._window = max(SMALLEST_WINDOW, min(self._window, fitting))
        elif waited < longest_wait / 2:
            self._window = min(LARGEST_WINDOW, self._window + sent.size)


def size_of(item: Item) -> int:
    if isinstance(item, Ended):
        return ITEM_SIZE + item.size
    if isinstance(item, Output):
        return ITEM_SIZE + len(item.data)
    return ITEM_SIZE + (item.ended.size if isinstance(item, Succeeded) else 0)


def split(items: list[Item], room: int) -> tuple[list[Item], list[Item]]:
    """The first part is about that large, and not empty."""
    first, rest = list[Item](), deque(items)
    while rest and room > 0:
        item = rest.popleft()
        is_large = size_of(item) > ITEM_SIZE + max(room, LONGEST_BRIEF_ITEM)
        if is_large and isinstance(item, Output):
            rest.appendleft(replace(item, offset=item.offset + room, data=item.data[room:], head=None))
            item = replace(item, data=item.data[:room])
        elif is_large and isinstance(item, Ended | Succeeded):
            ended = item if isinstance(item, Ended) else item.ended
            bare = replace(ended, stdout=b"", stderr=b"", result=b"")
            rest.appendleft(bare if isinstance(item, Ended) else replace(item, ended=bare))
            rest.extendleft(reversed(ended.chunks()))
            continue
        first.append(item)
        room -= size_of(item)
    return first, list(rest)
