"""Until when this worker may let its jobs run, sure that they have not been given to another."""

import math

from actorsched.nodes.protocol.messages.work import PULSES_PER_LEASE, STILL_AFTER, Pulse

CLOCK_DRIFT = 0.01  # How much slower our clock may run than the distributor's.


class LeaseClock:
    def __init__(self) -> None:
        self.shortest = 8.0  # Until the distributor says.
        self.ends = -math.inf
        self.freeze_at = -math.inf  # A little earlier, since freezing takes time.
        self._pulse: Pulse | None = None
        self._pulse_since = math.inf
        self._pulse_has_moved = False

    @property
    def period(self) -> float:
        return self.shortest / PULSES_PER_LEASE

    def grant(self, asked_at: float, seconds: float) -> None:
        """Counted from the asking, which was surely before the distributor began to count."""
        self.ends = max(self.ends, asked_at + seconds)
        self.freeze_at = max(self.freeze_at, asked_at + seconds * (1 - CLOCK_DRIFT) - self.period / 2)

    def see_pulse(self, pulse: Pulse | None, began: float, ended: float) -> None:
        """While the pulse stands still nobody can give our jobs away, so we renew the lease ourselves.

        A pulse that never moved may be in a mere copy of the folder. A lease that has lapsed stays so, as
        the distributor may have acted on that before it stopped.
        """
        if pulse is None:
            return
        if pulse != self._pulse:
            self._pulse_has_moved = self._pulse is not None
            self._pulse, self._pulse_since = pulse, ended
        elif (
            self._pulse_has_moved and self._pulse_since + STILL_AFTER * pulse.period <= began < self.freeze_at
        ):
            self.grant(began, min(self.shortest, PULSES_PER_LEASE * pulse.period))
