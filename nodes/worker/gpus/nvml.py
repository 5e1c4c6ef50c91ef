"""The questions that we put to NVML. Any of them may block for ever."""

import contextlib
import ctypes
from collections.abc import Callable
from typing import Any

import pynvml
from msgspec.structs import replace

from actorsched.nodes.protocol.messages.health import Gpu
from actorsched.nodes.worker.gpus.inspector import GpuProcess, GpuState, Xid
from actorsched.nodes.worker.gpus.selection import Card

Error = pynvml.NVMLError

_UNKNOWN = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_NO_PERMISSION,
    pynvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)
_BROKEN = pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED
_RECOVERY_ACTION = 230  # A field that older bindings have no name for.
_WHOLE_CARD = 0xFFFFFFFF
_MOST_EVENTS = 1000  # In one reading, as a sick GPU can report without end.


def _ask(question: Callable[..., Any], *arguments: object) -> Any:
    """None if this GPU or driver does not say."""
    try:
        return question(*arguments)
    except Error as error:
        if error.value not in _UNKNOWN:
            raise
        return None


class Nvml:
    """Raises `Error` if the driver does not answer at all."""

    def __init__(self) -> None:
        self.cards: list[Card] = []
        self.problems: list[str] = []
        self._handles: dict[str, tuple[Any, Any]] = {}  # A device's own, and its card's.
        self._watched: dict[int | None, list[str]] = {}  # The devices of each card.
        self._instances: dict[str, int | None] = {}
        self._numa_nodes: set[str] = set()
        self._events: Any = None
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                self.cards.append(self._open(index))
            except Error as error:
                if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # That one is another job's.
                    self.cards.append(Card(index, "", ()))
                    self.problems.append(f"GPU {index} does not answer: {error}")

    def close(self) -> None:
        with contextlib.suppress(Error):
            if self._events:
                pynvml.nvmlEventSetFree(self._events)
        with contextlib.suppress(Error):
            pynvml.nvmlShutdown()

    def watch(self, gpus: list[Gpu]) -> None:
        for gpu in gpus:
            card = self._handles[gpu.id][1]
            if _address(card) not in self._watched:
                with contextlib.suppress(Error):
                    events = self._events or pynvml.nvmlEventSetCreate()
                    pynvml.nvmlDeviceRegisterEvents(card, pynvml.nvmlEventTypeXidCriticalError, events)
                    self._events = events
            self._watched.setdefault(_address(card), []).append(gpu.id)

    def await_xids(self, seconds: float) -> list[Xid] | None:
        """Returns as soon as there is one. None at once if there is no way to wait."""
        xids: list[Xid] = []
        try:
            while self._events and len(xids) < _MOST_EVENTS:
                event = pynvml.nvmlEventSetWait_v2(self._events, 0 if xids else int(seconds * 1000))
                gpus, where = tuple(self._watched.get(_address(event.device), ())), event.gpuInstanceId
                struck = (
                    gpu for gpu in gpus if where == _WHOLE_CARD or self._instances.get(gpu) in (None, where)
                )
                xids.append(Xid(event.eventData, gpus, tuple(struck)))
        except Error as error:
            if error.value == pynvml.NVML_ERROR_TIMEOUT:
                return xids
        return xids or None

    def read(self, gpu: Gpu, is_ours: Callable[[int], bool | None]) -> tuple[GpuState, str | None]:
        """With a warning if the answers stop short. One that fails does not spoil those before it."""
        (device, card), state = self._handles[gpu.id], GpuState(gpu, is_numa_node=gpu.id in self._numa_nodes)
        try:
            memory = _ask(pynvml.nvmlDeviceGetMemoryInfo, device, pynvml.nvmlMemory_v2)  # Less the driver's.
            memory = memory or _ask(pynvml.nvmlDeviceGetMemoryInfo, device)
            found = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, device) or ()
            processes = tuple(
                GpuProcess(user.pid, user.usedGpuMemory or 0, is_ours(user.pid)) for user in found
            )
            state = replace(state, used=memory and memory.used, processes=processes)
            if rates := _ask(pynvml.nvmlDeviceGetUtilizationRates, device) if not gpu.mig else None:
                state = replace(state, percent=min(100, rates.gpu))
            counter = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
            state = replace(state, ecc_errors=_ask(pynvml.nvmlDeviceGetTotalEccErrors, card, *counter))
            return replace(state, recovery=_recovery_action(card)), None
        except Error as error:
            if error.value in _BROKEN:
                return replace(state, failure=str(error)), None
            return state, f"NVML fails for GPU {gpu.index}: {error}"

    def _open(self, index: int) -> Card:
        card = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(card)
        if not (_ask(pynvml.nvmlDeviceGetMigMode, card) or [0])[0]:
            return Card(index, uuid, (self._describe(card, card, str(index)),))
        devices, aliases = [], []
        for number in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(card)):
            try:
                device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, number)
            except Error as error:
                if error.value not in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_NO_PERMISSION):
                    raise
                continue
            devices.append(gpu := self._describe(device, card, f"{index}:{number}"))
            instance = self._instances[gpu.id] = _ask(pynvml.nvmlDeviceGetGpuInstanceId, device)
            aliases.append(f"MIG-{uuid}/{instance}/{_ask(pynvml.nvmlDeviceGetComputeInstanceId, device)}")
        if not devices:
            self.problems.append(f"GPU {index} is in MIG mode, but has no instance for us")
        return Card(index, uuid, tuple(devices), tuple(aliases))

    def _describe(self, device: Any, card: Any, index: str) -> Gpu:
        uuid, memory = pynvml.nvmlDeviceGetUUID(device), _ask(pynvml.nvmlDeviceGetMemoryInfo, device)
        self._handles[uuid] = device, card
        if _is_numa_node(card):
            self._numa_nodes.add(uuid)
        model = _ask(pynvml.nvmlDeviceGetName, device)
        return Gpu(uuid, index, model, memory and memory.total, mig=device is not card)


def _is_numa_node(card: Any) -> bool:
    try:
        return bool(pynvml.nvmlDeviceGetNumaNodeId(card) >= 0)
    except (Error, AttributeError):  # Older bindings lack the function.
        return False


def _recovery_action(card: Any) -> int | None:
    try:
        (field,) = pynvml.nvmlDeviceGetFieldValues(card, [_RECOVERY_ACTION])
    except Error:  # An older driver may refuse a field that it does not know.
        return None
    return None if field.nvmlReturn else int(field.value.uiVal)


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value
