"""The CUDA probe, a script with a process of its own: CUDA cannot be undone, nor used after a fork."""

import ctypes
import sys

# Its exit codes. Any other is the failure of Python itself, which says nothing of the GPU.
BROKEN, NOT_READY = 77, 78
# CUDA's DEVICE_UNAVAILABLE, SYSTEM_NOT_READY, MPS_CONNECTION_FAILED and MPS_SERVER_NOT_READY.
_PASSING_ERRORS = 46, 802, 805, 807


def find_problem() -> tuple[int, str] | None:
    """With the exit code for it."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return BROKEN, str(error)
    count = ctypes.c_int()
    for name, argument in ("cuInit", 0), ("cuDeviceGetCount", ctypes.byref(count)):
        if code := getattr(cuda, name)(argument):
            return (
                NOT_READY if code in _PASSING_ERRORS else BROKEN,
                f"{name} returned {code}{_name_of(cuda, code)}",
            )
    return None if count.value else (BROKEN, "CUDA finds no device")


def _name_of(cuda: ctypes.CDLL, code: int) -> str:
    name = ctypes.c_char_p()
    if hasattr(cuda, "cuGetErrorName"):
        cuda.cuGetErrorName(code, ctypes.byref(name))
    return f" ({name.value.decode()})" if name.value else ""


if __name__ == "__main__" and (problem := find_problem()):
    print(problem[1])
    sys.exit(problem[0])
