"""When the worker probes CUDA in its own environment, and whether a failure is a fault yet."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from actorsched.nodes.protocol.messages.health import LONGEST_REASON, Gpu
from actorsched.nodes.worker.core.events import Instruction, Log, Probed, RunProbe

PATIENCE = 300.0  # With a driver that says that it is not ready, as until Fabric Manager has started.
SHORTEST_PAUSE, LONGEST_PAUSE = 1.0, 60.0  # Between the probes of a GPU that fails them.
PAUSE_SHARE = 0.1  # Of the time for which it has been failing.
HUNG_AFTER = 10.0


class _Retry(NamedTuple):
    failing_since: float
    due: float


class Probes:
    def __init__(self, out: list[Instruction]) -> None:
        self.running: set[str] = set()
        self.awaited: set[str] = set()  # Those of the running that decide whether their GPUs get jobs.
        self.not_ready: dict[str, str] = {}  # These GPUs get no jobs either, for these reasons.
        self._retries: dict[str, _Retry] = {}
        self._out = out

    def start(self, gpus: Iterable[Gpu]) -> None:
        """Earlier failures no longer count, and the GPUs wait for the result."""
        for gpu in gpus:
            self._forget(gpu.id)
            self.awaited.add(gpu.id)
            self.run(gpu)

    def run(self, gpu: Gpu) -> None:
        if gpu.id not in self.running:
            self.running.add(gpu.id)
            self._out.append(RunProbe(gpu))

    def attend(self, gpus: Mapping[str, Gpu], now: float) -> float:
        """Probes again those that are due, and returns when the next one is."""
        for gpu, retry in list(self._retries.items()):
            if gpu not in gpus:
                self._forget(gpu)
            elif now >= retry.due:
                self.run(gpus[gpu])
        return min((it.due for gpu, it in self._retries.items() if gpu not in self.running), default=math.inf)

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
        if gpu not in self.not_ready:
            self.not_ready[gpu] = f"CUDA is not ready yet: {problem}"[:LONGEST_REASON]
            self._out.append(Log(self.not_ready[gpu]))
        return None

    def _forget(self, gpu: str) -> None:
        self._retries.pop(gpu, None)
        self.not_ready.pop(gpu, None)
