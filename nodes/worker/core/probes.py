"""When the worker probes CUDA in its own environment, and whether a failure is a fault yet."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from actorsched.nodes.protocol.messages.health import LONGEST_REASON, Gpu
from actorsched.nodes.worker.core.events import Probed, RunProbe

PATIENCE = 300.0  # A driver may say for so long that it is not ready, as until Fabric Manager has started.
SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 60.0  # These lie between the probes of a GPU that fails them.
PAUSE_SHARE = 0.1  # A pause is this share of the time for which the GPU has been failing.
HUNG_AFTER = 10.0


class _Retry(NamedTuple):
    failing_since: float
    due: float


class Probes:
    def __init__(self) -> None:
        self.running: set[str] = set()
        self.awaited: set[str] = set()  # These of the running probes decide whether their GPUs get jobs.
        self.not_ready: dict[str, str] = {}  # These GPUs get no jobs either, for these reasons.
        self._retries: dict[str, _Retry] = {}

    @property
    def wake_at(self) -> float:
        waiting = (retry.due for gpu, retry in self._retries.items() if gpu not in self.running)
        return min(waiting, default=math.inf)

    def start(self, gpus: list[Gpu]) -> list[RunProbe]:
        """Earlier failures no longer count, and the GPUs wait for the result."""
        for gpu in gpus:
            self._forget(gpu.id)
            self.awaited.add(gpu.id)
        return self.run(gpus)

    def run(self, gpus: Iterable[Gpu]) -> list[RunProbe]:
        probes = [RunProbe(gpu) for gpu in gpus if gpu.id not in self.running]
        self.running.update(probe.gpu.id for probe in probes)
        return probes

    def attend(self, gpus: Mapping[str, Gpu], now: float) -> list[RunProbe]:
        """Probes again those that are due."""
        for gpu in self._retries.keys() - gpus.keys():
            self._forget(gpu)
        return self.run(gpus[gpu] for gpu, retry in self._retries.items() if now >= retry.due)

    def judge(self, result: Probed, now: float) -> str | None:
        """Returns the problem if it is a fault."""
        gpu, problem = result.gpu, result.problem
        is_starting = gpu in self.awaited or gpu in self.not_ready
        self.running.discard(gpu)
        self.awaited.discard(gpu)
        if problem is None:
            self._forget(gpu)
            return None
        since, began = self._retries.get(gpu, (now, now))
        # A probe that hangs may leave a process that cannot be killed, so those become ever rarer.
        longest = math.inf if now - began > HUNG_AFTER else LONGEST_PAUSE
        self._retries[gpu] = _Retry(
            since, now + min(longest, max(SHORTEST_PAUSE, PAUSE_SHARE * (now - since)))
        )
        if not (result.is_not_ready and is_starting and now < since + PATIENCE):
            self.not_ready.pop(gpu, None)
            return problem
        self.not_ready.setdefault(gpu, f"CUDA is not ready yet: {problem}"[:LONGEST_REASON])
        return None

    def _forget(self, gpu: str) -> None:
        self._retries.pop(gpu, None)
        self.not_ready.pop(gpu, None)
