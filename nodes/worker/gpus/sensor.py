"""The GPU sensor's thread. Nothing waits for it, so it may hang with the driver."""

from __future__ import annotations

import ctypes
import os
import threading
import time
from enum import Enum, auto
from typing import TYPE_CHECKING

from msgspec.structs import replace

from actorsched.actors.threads import Resource
from actorsched.nodes.protocol.messages.health import Gpu
from actorsched.nodes.protocol.processes import stat_fields
from actorsched.nodes.worker.core.events import GpuReport
from actorsched.nodes.worker.gpus import selection
from actorsched.nodes.worker.gpus.inspector import BusyCheck, GpuReading, GpuState, Inspector
from actorsched.nodes.worker.processes.process_trees import ProcessTrees

if TYPE_CHECKING:
    from actorsched.nodes.worker.gpus.nvml import Nvml

PERIOD = 1.0
SHORTEST_PERIOD = 0.05  # This holds in a storm of events.
LONGEST_PAUSE = 60.0  # A driver that does not start is tried at least so often.
SETTLING = 2.0  # For so long a GPU's figures may still be those of a process that has ended.


class Driver(Enum):
    """The requests around a repair. A process that has a GPU open can keep it from being reset."""

    LET_GO = auto()
    TAKE_UP = auto()


class GpuSensor(Resource):
    """Each reading waits for its time, or for an Xid event, which must not wait."""

    def __init__(self, wanted: selection.Wanted, check: BusyCheck, trees: ProcessTrees, warden: int) -> None:
        self._wanted, self._trees, self._warden = wanted, trees, warden
        self._inspector = Inspector(check)
        self._nvml: Nvml | None = None
        self._gpus: list[Gpu] = []
        self._warning: str | None = None
        self._is_first, self._has_let_go = True, False
        self._try_at, self._pause = 0.0, PERIOD

    def open(self) -> None:
        try:
            ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            self._has_nvml = False
        else:
            self._has_nvml = True

    def handle(self, request: Driver | None) -> GpuReport | None:
        if request is None:
            return self._inspector.report(self._read(), time.monotonic()) if self._has_nvml else self._trust()
        self._has_let_go, self._try_at = request is Driver.LET_GO, 0.0
        if self._nvml is not None:
            self._nvml.close()
            self._nvml = None
        return None

    def _trust(self) -> GpuReport:
        if not self._is_first:
            threading.Event().wait()  # There is nothing more to say.
        self._is_first = False
        gpus, warning = selection.trust(self._wanted)
        return GpuReport(tuple(gpus), warning=warning, has_driver=False)

    def _read(self) -> GpuReading:
        is_first, self._is_first = self._is_first, False
        xids = self._nvml.await_xids(PERIOD) if self._nvml else None
        if xids is None and not is_first:
            time.sleep(PERIOD)
        if self._has_let_go:
            return GpuReading(tuple(map(GpuState, self._gpus)))
        if self._nvml is None and time.monotonic() >= self._try_at:
            self._discover()
        if self._nvml is None:
            return GpuReading(warning=self._warning)
        since = time.monotonic() - SETTLING
        answers = [self._nvml.read(gpu, self._is_ours) for gpu in self._gpus]
        held = self._trees.gpus_held(since)
        states = tuple(replace(state, is_held=state.gpu.id in held) for state, _ in answers)
        xids = (xids or []) + (self._nvml.await_xids(0) or [])  # Those that explain what we have just read.
        warnings = filter(None, (self._warning, *(warning for _, warning in answers)))
        return GpuReading(states, tuple(xids), "; ".join(warnings) or None)

    def _discover(self) -> None:
        from actorsched.nodes.worker.gpus.nvml import Error, Nvml  # The bindings are slow to load.

        try:
            self._nvml = Nvml()
        except Error as error:
            self._gpus, self._warning = [], f"NVML fails, so no GPU is offered: {error}"
            self._try_at, self._pause = time.monotonic() + self._pause, min(LONGEST_PAUSE, 2 * self._pause)
            return
        self._gpus, warning = selection.select(self._nvml.cards, self._wanted)
        self._warning = "; ".join(filter(None, (*self._nvml.problems, warning)))
        self._nvml.watch(self._gpus)

    def _is_ours(self, pid: int) -> bool | None:
        if not pid:  # To `kill` that would mean our own group.
            return None
        try:
            os.kill(pid, 0)
            while fields := stat_fields(pid):
                if (pid := int(fields[1])) in (self._warden, 0):
                    return pid == self._warden
        except PermissionError:  # Another user's, whom /proc may hide.
            return False
        except (OSError, OverflowError):
            pass
        return None
