"""What a worker is started with."""

import math
from dataclasses import dataclass

from actorsched.nodes.protocol.transport.access import Locator
from actorsched.nodes.worker.core.options import AgentOptions
from actorsched.nodes.worker.gpus.inspector import BusyCheck
from actorsched.nodes.worker.gpus.selection import Wanted


@dataclass(frozen=True)
class Hooks:
    """Shell commands."""

    prolog: str | None
    epilog: str | None
    health_check: str | None
    on_fault: str | None
    folder: bytes  # The hooks that concern no job run here.
    interval: float = 60.0
    timeout: float = 60.0


@dataclass(frozen=True)
class WorkerConfig:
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

    def for_agent(self, starts_left: int | None) -> AgentOptions:
        interval = None if self.hooks.health_check is None else self.hooks.interval
        return AgentOptions(self.ends_at, starts_left, self.idle_timeout, interval, not self.gpus.is_nothing)
