"""Takes in what workers report of their jobs, as far as the disk has room for it.

Output is cut before it fills the disk. If something else has filled it, bulky reports wait for room, but only
as long as no outcome waits behind them.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import assert_never

from msgspec.structs import replace

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import Disk
from actorsched.nodes.protocol.messages.work import (
    RESULT,
    Ack,
    Awaiting,
    Checkpointed,
    Ended,
    Item,
    Output,
    Report,
    Started,
    Succeeded,
    Waiting,
)
from actorsched.nodes.scheduling.attempts import Attempts
from actorsched.nodes.scheduling.health.health import Health
from actorsched.nodes.scheduling.journal import Journal
from actorsched.nodes.scheduling.workers.fleet import Fleet
from actorsched.nodes.scheduling.workers.worker_state import Booking, WorkerState

MOST_KEPT_FREE, SHARE_KEPT_FREE = 256 << 20, 1 / 6  # Whichever is less of the disk is kept free.
# While the disk is only nearly full, each stream gets a share of the room that is left, so that no number of
# them can use it up. The last of the disk is for the queue itself, but for a quarter that holds last words.
LEFT_FOR_THE_QUEUE = 32 << 20
LARGEST_SHARE, SHARE_OF_ROOM, SHARE_FOR_LAST_WORDS = 1 << 20, 1 / 128, 1 / 2048
ON_A_FULL_DISK = 2 << 20  # All streams together may take so much of the reserve.
TAIL, LAST_WORDS = 64 << 10, 1 << 10


@dataclass(slots=True)
class _Cut:
    """A stream that the disk had no room for. Only its tail is kept after the first `head` bytes."""

    head: int
    dropped_before: int  # Earlier cuts have dropped so much.
    tail: bytes = b""
    end: int = 0
    is_over: bool = False

    @property
    def dropped(self) -> int:
        return self.dropped_before + max(0, self.end - len(self.tail) - self.head)


class Reports:
    def __init__(
        self, fleet: Fleet, attempts: Attempts, health: Health, journal: Journal, disk_full: bool
    ) -> None:
        self._fleet, self._attempts, self._health, self._journal = fleet, attempts, health, journal
        self.disk_full, self.disk_low = disk_full, False
        self._kept_free, self._free = 0.0, math.inf
        self._reserve = ON_A_FULL_DISK
        self._unsaved: dict[Hashable, list[Report]] = {}  # By connection, these wait for room on the disk.
        self._cuts: dict[Booking, dict[int, _Cut]] = {}  # Each booking has its cuts by stream.

    @property
    def disk(self) -> Disk:
        return "full" if self.disk_full else "nearly full" if self.disk_low else "ok"

    def see_disk(self, free: int, total: int | None = None) -> None:
        if total is not None:
            self._kept_free = min(MOST_KEPT_FREE, SHARE_KEPT_FREE * total)
        self.disk_low, self._free = free < self._kept_free, free

    def forget_what_is_over(self) -> None:
        """A worker sends its unsaved reports again on its next connection."""
        fleet = self._fleet
        self._unsaved = {key: reports for key, reports in self._unsaved.items() if key in fleet.by_connection}
        self._cuts = {booking: cuts for booking, cuts in self._cuts.items() if fleet.is_booked(booking)}

    def has_unsaved(self, worker: WorkerState) -> bool:
        return bool(self._unsaved.get(worker.connection))

    def on_room(self) -> None:
        """The last measure is of the full disk, and would cut the output that has waited."""
        self.disk_full, self.disk_low, self._free = False, False, math.inf

    def on_report(self, worker: WorkerState, report: Report) -> None:
        if self.disk_full and report.is_bulky:
            self._unsaved.setdefault(worker.connection, []).append(report)
            self.save_waiting(worker)
        else:
            self._save(worker, report)

    def save_waiting(self, worker: WorkerState) -> None:
        unsaved = self._unsaved.get(worker.connection)
        while unsaved and (not self.disk_full or self._is_due(worker, unsaved)):
            self._save(worker, unsaved.pop(0))

    def take(self, worker: WorkerState, items: list[Item]) -> None:
        attempts, is_short = self._attempts, self.disk_low or self.disk_full
        for item in items:
            if (booking := attempts.booking(worker, item.job, item.attempt)) is None:
                continue
            match item:
                case Ended():
                    is_cut = is_short or booking in self._cuts
                    self._health.on_ended(
                        worker, booking, self._cut_ending(booking, item) if is_cut else item
                    )
                case Started():
                    attempts.on_started(worker, booking, item)
                case Output():
                    attempts.on_output(booking, self._cut(booking, item))
                case Checkpointed():
                    attempts.on_checkpointed(booking, item)
                case Succeeded():
                    attempts.on_succeeded(booking, item.ended)
                case Awaiting():
                    self._fleet.lend(worker, booking, item.jobs)
                case Waiting():
                    attempts.on_waiting(booking, item)
                case _:
                    assert_never(item)

    def _save(self, worker: WorkerState, report: Report) -> None:
        self.take(worker, report.items)
        self._journal.send(worker.connection, Ack(report.number))

    def _is_due(self, worker: WorkerState, unsaved: list[Report]) -> bool:
        """Whether the first must be saved on a full disk. A result or a checkpoint is of no use in part."""
        items = unsaved[0].items
        whole = sum(len(item.data) for item in items if isinstance(item, Output) and item.stream >= RESULT)
        whole += sum(len(item.result) for item in items if isinstance(item, Ended))
        has_outcomes = worker.liveness.has_outcomes or any(
            isinstance(item, Ended) for report in unsaved for item in report.items
        )
        if is_due := has_outcomes and whole <= self._reserve:
            self._reserve -= whole
        return is_due

    def _cut(self, booking: Booking, chunk: Output) -> Output:
        """With no room for it, only the stream's tail is kept from here on."""
        cut, end = self._cuts.get(booking, {}).get(chunk.stream), chunk.offset + len(chunk.data)
        if chunk.stream >= RESULT or not (self.disk_low or self.disk_full):
            if cut:
                cut.is_over = True
            return chunk
        if cut is None or cut.is_over:
            if self._has_room_for(chunk):
                return chunk
            if booking not in self._cuts:
                job = ids.show(chunk.job)
                self._journal.note(
                    "output_cut", f"the output of job {job} is cut, for lack of disk space", job=job
                )
            cut = _Cut(chunk.offset if chunk.head is None else chunk.head, cut.dropped if cut else 0)
            self._cuts.setdefault(booking, {})[chunk.stream] = cut
        tail = cut.tail + chunk.data if cut.end == chunk.offset else chunk.data
        tail = tail[-(LAST_WORDS if self.disk_full else min(TAIL, self._share())) :]
        self._free -= len(tail) - len(cut.tail)
        cut.tail, cut.end = tail, end
        return replace(chunk, offset=end - len(cut.tail), data=cut.tail, head=cut.head)

    def _share(self) -> int:
        """What one stream may keep of its head, and of its tail, on a disk that is nearly full."""
        left = min(LEFT_FOR_THE_QUEUE, self._kept_free / 2)
        room = self._free - left
        last_words = min(LAST_WORDS, (room + left / 4) * SHARE_FOR_LAST_WORDS)
        return int(max(1, last_words, min(LARGEST_SHARE, room * SHARE_OF_ROOM)))

    def _has_room_for(self, chunk: Output) -> bool:
        if not self.disk_full:
            if has_room := chunk.offset + len(chunk.data) <= self._share():
                self._free -= len(chunk.data)  # Many may come before the disk is next measured.
        elif has_room := len(chunk.data) <= self._reserve:
            self._reserve -= len(chunk.data)
        return has_room

    def _cut_ending(self, booking: Booking, ended: Ended) -> Ended:
        for chunk in ended.chunks():
            if chunk.stream < RESULT:
                self._attempts.on_output(booking, self._cut(booking, chunk))
        dropped = sum(cut.dropped for cut in self._cuts.pop(booking, {}).values())
        return replace(ended, stdout=b"", stderr=b"", dropped=max(ended.dropped, dropped))
