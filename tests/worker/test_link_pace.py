import contextlib
from collections import deque

import pytest

from actorsched.nodes.protocol.messages.payloads import PIECE
from actorsched.nodes.worker.link_pace import Pace


class Link:
    """It answers in order, and each transfer asks again when it has its piece."""

    def __init__(self, speed, round_trip):
        self.speed, self.round_trip = speed, round_trip
        self.now = self._free_at = 0.0
        self.pace, self._asked = Pace(lambda: self.now), deque()

    def move(self, transfers=1):
        """Until the next piece arrives. Returns the seconds that a heartbeat would wait behind them all."""
        while len(self._asked) < transfers:
            size, trip = self.pace.piece_size, contextlib.ExitStack()
            self._free_at = max(self._free_at, self.now + self.round_trip) + size / self.speed
            self._asked.append((self._free_at, size, trip.enter_context(self.pace.round_trip()), trip))
        busy = self._free_at - self.now - self.round_trip
        self.now, size, moved, trip = self._asked.popleft()
        with trip:
            moved(size)
        return busy


@pytest.mark.parametrize("transfers", [1, 8])
@pytest.mark.parametrize("speed", [8_000, 125_000, 2_000_000])
def test_a_slow_link_is_kept_busy_but_never_for_long(speed, transfers):
    link = Link(speed, 0.05)
    waits = [link.move(transfers) for _ in range(300)]
    assert max(waits) < 2 and waits[-1] > 0.25


@pytest.mark.parametrize("round_trip", [0.0, 0.001, 2.0])
def test_a_fast_link_soon_gets_whole_pieces_however_far_it_goes(round_trip):
    link = Link(1e8, round_trip)
    for _ in range(8):
        link.move()
    assert link.pace.piece_size == PIECE


def test_a_link_that_slows_down_gets_small_pieces_at_once():
    link = Link(1e8, 0.01)
    for _ in range(100):
        link.move()
    link.speed = 16_000
    link.move()
    assert link.move() < 1
