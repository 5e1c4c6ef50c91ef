"""What a worker was started with, as far as its decisions depend on it."""

import math

from msgspec import Struct


class AgentOptions(Struct, frozen=True):
    ends_at: float = math.inf  # Its life ends then, margin included.
    starts_left: int | None = None
    idle_timeout: float | None = None
    check_interval: float | None = None  # It is None without a health check.
    watches_gpus: bool = False
