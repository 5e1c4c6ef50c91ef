"""The worker's connection to the distributor, and the heartbeats and pulse readings that renew its lease."""

import math

from actorsched.nodes.protocol.messages.work import Welcome
from actorsched.nodes.worker.core.events import AgentLog, Connected, HangUp, Instruction, PulseRead, ReadPulse
from actorsched.nodes.worker.core.lease import LeaseClock

HANG_UP_AFTER = 5.0  # So many heartbeat periods may pass without an answer.


class Contact:
    def __init__(self, lease: LeaseClock) -> None:
        self.connections = 0
        self.connected = self.welcomed = False
        self.wake_at = -math.inf
        self._lease = lease
        self._reading_pulse = self._shares_folder = False
        self._cluster, self._epoch = "", 0
        self._unanswered_since = math.inf
        self._next_beat = self._next_pulse_read = -math.inf

    def on_connected(self, event: Connected, now: float) -> None:
        if event.cluster != self._cluster:
            self._cluster, self._epoch = event.cluster, 0
        self._lease.see_pulse(event.pulse, -math.inf, now)
        self._shares_folder |= event.pulse is not None
        self.connected, self._unanswered_since, self.wake_at = True, now, -math.inf
        self.connections += 1

    def is_outdated(self, welcome: Welcome) -> bool:
        return welcome.epoch < self._epoch

    def on_welcome(self, welcome: Welcome, now: float) -> None:
        self.welcomed, self._epoch, self._lease.shortest = True, welcome.epoch, welcome.shortest_lease
        self._next_beat = now + self._lease.period
        self.on_lease(welcome.lease.sent_at, welcome.lease.seconds)

    def on_lease(self, sent_at: float, seconds: float) -> None:
        self._lease.grant(sent_at, seconds)
        self.wake_at = -math.inf

    def on_message(self) -> None:
        self._unanswered_since = math.inf

    def on_pulse(self, event: PulseRead, now: float) -> None:
        self._reading_pulse, self.wake_at = False, -math.inf
        self._lease.see_pulse(event.pulse, event.began, now)

    def on_disconnected(self) -> None:
        self.connected = self.welcomed = False
        self._unanswered_since, self.wake_at = math.inf, -math.inf

    def hang_up(self, why: str) -> list[Instruction]:
        self.on_disconnected()
        return [HangUp(), AgentLog(why)]

    def attend(self, now: float) -> tuple[list[Instruction], bool]:
        """Does what is due. Returns the instructions, and whether a heartbeat is to be sent."""
        lease, period = self._lease, self._lease.period
        out: list[Instruction] = []
        if now >= self._unanswered_since + HANG_UP_AFTER * period:
            out += self.hang_up("the distributor does not answer")
        if must_beat := self.welcomed and now >= self._next_beat:
            self._next_beat, self._unanswered_since = now + period, min(now, self._unanswered_since)
        self.wake_at = self._next_beat if self.welcomed else self._unanswered_since + HANG_UP_AFTER * period
        if now >= lease.freeze_at:
            return out, must_beat
        self.wake_at = min(self.wake_at, lease.freeze_at)
        if self._shares_folder and not self._reading_pulse:
            overdue_at = self._unanswered_since + period / 2 if self.welcomed else -math.inf
            if now >= (read_at := max(overdue_at, self._next_pulse_read)):
                self._reading_pulse, self._next_pulse_read = True, now + period / 2
                out.append(ReadPulse())
            else:
                self.wake_at = min(self.wake_at, read_at)
        return out, must_beat
