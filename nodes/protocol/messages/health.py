"""A worker's GPUs, and what can be wrong with them or with their node."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

LONGEST_REASON = 1000
WHOLE = 1_000_000  # Shares of a GPU are whole millionths, so that ten tenths make one.

ShortText = Annotated[str, Meta(max_length=LONGEST_REASON)]


class Gpu(Struct, frozen=True, array_like=True, gc=False):
    id: str  # What CUDA_VISIBLE_DEVICES calls it: its UUID, or as the user named it where there is no NVML.
    index: str  # What people call it: "3" as nvidia-smi does, or "3:1" for a MIG instance.
    model: str | None = None
    memory: int | None = None
    mig: bool = False  # A process can use only one such.


class GpuLoad(Struct, frozen=True, array_like=True, gc=False):
    id: str
    percent: Annotated[float, Meta(ge=0, le=100)] | None = None  # Of the time, busy.
    memory_used: int | None = None


class Cause(StrEnum):
    """Of a drain."""

    PERSON = "person"
    PROLOG = "prolog"
    EPILOG = "epilog"
    JOB = "job"  # It said `actorsched fault`.
    PROBE = "probe"
    CHECK = "health-check"
    HARDWARE = "hardware"  # NVML's word.
    FAILURES = "failures"  # Jobs failed there, one after another, and passed elsewhere.


class Fault(Struct, frozen=True, array_like=True, gc=False):
    cause: Cause
    reason: ShortText  # A whole clause, such as "its prolog exited with code 1: no such device".
    gpus: tuple[str, ...] = ()  # By id. With none, it is the node's.


def is_shared(gpu: str) -> bool:
    """Whether the id means one device to all workers of a machine. An index differs in each Slurm job."""
    return gpu.startswith(("GPU-", "MIG-"))


def share_of_each(gpus: float) -> int:
    """What a job that asks for so many takes of each GPU that it gets."""
    return min(WHOLE, max(int(gpus > 0), int(gpus * WHOLE + 0.001)))
