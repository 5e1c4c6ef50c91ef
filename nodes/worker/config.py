"""What a worker is started with."""

import math
from dataclasses import dataclass

from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.worker.core.hardware import BusyCheck
from actorsched.nodes.worker.core.terms import Terms
from actorsched.nodes.worker.gpus.selection import Wanted


@dataclass(frozen=True)
class Hooks:
    """Shell commands."""

    prolog: str | None
    epilog: str | None
    health_check: str | None
    on_fault: str | None
    folder: bytes  # For those that concern no job.
    interval: float = 60.0
    timeout: float = 60.0


@dataclass(frozen=True)
class Config:
    locator: Locator
    name: str
    slots: int
    memory: int
    labels: tuple[str, ...]
    gpus: Wanted
    hooks: Hooks
    time_limit: float | None
    starts_left: int | None
    idle_timeout: float | None
    busy_check: BusyCheck = BusyCheck.FULL
    ends_at: float = math.inf  # The warden sets these two, which hold for all its workers.
    launch: str | None = None

    def terms(self, starts_left: int | None) -> Terms:
        interval = None if self.hooks.health_check is None else self.hooks.interval
        has_prolog, watches_gpus = self.hooks.prolog is not None, not self.gpus.is_nothing
        return Terms(
            self.ends_at, starts_left, self.idle_timeout, interval, has_prolog, watches_gpus, self.busy_check
        )
