"""How large a piece of a transfer may be, so that the lease is renewed in time between the pieces."""

import contextlib
import math
from collections.abc import Callable, Iterator

from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.messages.payloads import PIECE

SMALLEST_PIECE = 1 << 10
FIRST_WINDOW, LARGEST_WINDOW = 4 << 10, 64 * PIECE
LONGEST_WAIT = 0.5  # Seconds beyond the quickest round trip, which smaller pieces would not shorten.


class Pace:
    """The transfers in one direction share a window: the bytes that the link moves in `LONGEST_WAIT`."""

    def __init__(self, now: Callable[[], float] = clock) -> None:
        self._now = now
        self._window, self._quickest = FIRST_WINDOW, math.inf
        self._under_way = 0

    @property
    def piece_size(self) -> int:
        return max(SMALLEST_PIECE, min(PIECE, self._window // (self._under_way + 1)))

    @contextlib.contextmanager
    def round_trip(self) -> Iterator[Callable[[int], None]]:
        """Gives the function to call with the bytes that were moved, once the answer is here."""
        began = self._now()
        self._under_way += 1
        try:
            yield lambda moved: self._fit(moved, self._now() - began)
        finally:
            self._under_way -= 1

    def start_again(self) -> None:
        """For a new connection, which may be a slower one."""
        self._window, self._quickest = FIRST_WINDOW, math.inf

    def _fit(self, moved: int, took: float) -> None:
        self._quickest = min(self._quickest, took)
        waited = took - self._quickest
        fitting = moved * self._under_way * LONGEST_WAIT / waited if waited else math.inf
        if waited > LONGEST_WAIT:
            self._window = int(max(SMALLEST_PIECE, min(self._window, fitting)))
        else:  # It doubles at most, since a link may let a short burst through at any speed.
            self._window = int(max(self._window, min(self._window + moved, fitting, LARGEST_WINDOW)))
