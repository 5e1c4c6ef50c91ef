"""Connections as TCP gives them: in order, held up by a partition, and cut short when they break."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from actorsched.actors import codec
from actorsched.nodes.protocol.messages.work import Report
from simulations.seeded.loop import Process

CLOSED = object()  # The last thing that an end receives.
TRICKLE = object()  # Something large is on its way.

Receiver = Callable[["End", object], None]


class End:
    """One end of a connection."""

    other: End

    def __init__(self, process: Process, receive: Receiver, longest_delay: float) -> None:
        self.process, self.open = process, True
        self._loop, self._receive, self._longest_delay = process.loop, receive, longest_delay
        self._trickle_every = longest_delay / 6
        self._in_flight: deque[object] = deque()
        self._last_arrival = 0.0

    def send(self, message: object) -> None:
        if self.open:
            self._transmit(message, 0.0)

    def close(self, noticed_after: float = 0.0) -> None:
        if self.open:
            self.open = False
            while self._in_flight and self._loop.chance(0.5):  # Still in a buffer.
                self._in_flight.pop()
            self._transmit(CLOSED, noticed_after)

    def reset(self) -> None:
        """The network breaks the connection, which each side finds out in its own time."""
        for end in self, self.other:
            end._in_flight.clear()
            end._transmit(CLOSED, self._loop.between(1e-3, self._longest_delay))

    def _transmit(self, message: object, delay: float) -> None:
        loop, source, target = self._loop, self.process.host, self.other.process.host
        slow = loop.now < source.slow_until or loop.now < target.slow_until
        delay += loop.between(1e-2, self._longest_delay) if slow else 1e-4 + 2e-3 * loop.random.random()
        leaves = max(loop.now, source.mute_until, target.deaf_until)
        if (begins := max(leaves, self._last_arrival)) < source.narrow_until and isinstance(message, Report):
            leaves = min(source.narrow_until, begins + len(codec.encode(message)) / source.bandwidth)
            for sign in range(1, int((leaves - begins) / self._trickle_every) + 1):
                loop.at(begins + sign * self._trickle_every, self._trickle)
        self._last_arrival = max(self._last_arrival, leaves + delay)
        self._in_flight.append(message)
        loop.at(self._last_arrival, self._arrive)

    def _trickle(self) -> None:
        if self.open and self._loop.now >= max(
            self.process.host.mute_until, self.other.process.host.deaf_until
        ):
            self.other.process.run(self.other._deliver, (TRICKLE,))

    def _arrive(self) -> None:
        if self._in_flight:
            self.other.process.run(self.other._deliver, (self._in_flight.popleft(),))

    def _deliver(self, message: object) -> None:
        if self.open:
            self.open = message is not CLOSED
            self._receive(self, message)


def connect(near: End, far: End) -> bool:
    """Fails unless packets pass both ways."""
    hosts = near.process.host, far.process.host
    near.other, far.other = far, near
    return all(max(host.deaf_until, host.mute_until) <= host.loop.now for host in hosts)
