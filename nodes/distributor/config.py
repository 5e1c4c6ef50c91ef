"""The distributor's options."""

from dataclasses import dataclass

from actorsched.nodes.protocol.messages.work import PULSES_PER_LEASE
from actorsched.nodes.scheduling.jobs.order import QueueOrder


@dataclass(frozen=True)
class DistributorConfig:
    folder: str
    host: str | None = None  # None is every interface.
    port: int | None = None  # None is the last one used.
    order: QueueOrder | None = None
    lease: float = 8.0
    standby: bool = False
    notify: str | None = None  # This is a shell command.

    @property
    def pulse_period(self) -> float:
        return self.lease / PULSES_PER_LEASE
