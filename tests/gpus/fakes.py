"""A fake NVIDIA driver: libnvidia-ml.so.1 and libcuda.so.1, under the real pynvml and the real probe.

    gpus = FakeGpus(cluster, 2)
    cluster.worker(env=gpus.env)

A GPU goes by its index, and a MIG instance by `(index, instance)`.
"""

import subprocess
import tempfile
import uuid
from functools import cache
from pathlib import Path

from tests.harness import require_program

GIB = 1 << 30
HANG = -1  # In place of an error code.
NO_PERMISSION, DRIVER_NOT_LOADED, GPU_IS_LOST, VERSION_MISMATCH = 4, 9, 15, 18


@cache
def _library(source):
    require_program("gcc")
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "library")
        subprocess.run(["gcc", "-shared", "-fPIC", "-o", built, Path(__file__).with_name(source)], check=True)
        return built.read_bytes()


class FakeGpus:
    """One machine's. `env` is for its worker. Unless `for_jobs` is False, the cluster's commands get it too,
    and so do their jobs, whose probes need a CUDA library."""

    def __init__(self, cluster, count=2, mig=None, for_jobs=True, machine=""):
        """`mig` maps a GPU to the numbers of its instances. Each `machine` has UUIDs of its own."""
        self._machine = machine
        self._folder = Path(tempfile.mkdtemp(prefix="driver-", dir=cluster.root))
        (self._folder / "libnvidia-ml.so.1").write_bytes(_library("fake_nvml.c"))
        (self._folder / "libcuda.so.1").write_bytes(_library("fake_cuda.c"))
        self.env = {"LD_LIBRARY_PATH": str(self._folder)}
        cluster.env.pop("CUDA_VISIBLE_DEVICES", None)
        if for_jobs:
            cluster.env |= self.env
        self.device = self._folder / "device"  # Locked for as long as anyone has NVML open.
        self._state = {"count": count, "events": 0, "version": 0, "device": self.device}
        for index in range(count):
            instances = (mig or {}).get(index, ())
            self._add(index, "GPU", 80 * GIB)
            self._state[f"{_handle(index)}.mig"] = len(instances)
            for instance in instances:
                self._add((index, instance), "MIG", 10 * GIB)
        self._save()

    def uuid(self, gpu):
        return self._state[f"{_handle(gpu)}.uuid"]

    def set(self, gpu, **values):
        """`used` (bytes), `pid` (who uses them), `percent`, `ecc`, `recovery`, `numa`, or NVML's `error`."""
        self._save({f"{_handle(gpu)}.{name}": value for name, value in values.items()})

    def xid(self, gpu, number, **values):
        event = f"event{self._state['events']}"
        self._state |= {f"{event}.device": _handle(gpu), f"{event}.xid": number}
        self._state["events"] += 1
        self.set(gpu, **values)

    def fail_nvml(self, error):
        """0 mends it."""
        self._save({"nvml": error})

    def fail_cuda(self, gpu, error):
        """What `cuInit` returns where this GPU is visible. A job can also set $FAKE_CUDA_ERROR."""
        self._save({f"cuda.{self.uuid(gpu)}": error})

    def _add(self, gpu, kind, memory):
        name = (
            f"{kind}-{uuid.uuid5(uuid.NAMESPACE_OID, self._machine + str(gpu))}"  # The same after a "reboot".
        )
        self._state |= {f"{_handle(gpu)}.uuid": name, f"{_handle(gpu)}.total": memory, f"cuda.{name}": 0}

    def _save(self, changes=()):
        self._state.update(changes, version=self._state["version"] + 1)
        draft = self._folder / "draft"
        draft.write_text("".join(f"{key} {value}\n" for key, value in self._state.items()))
        draft.rename(self._folder / "state")


def _handle(gpu):
    index, instance = gpu if isinstance(gpu, tuple) else (gpu, -1)
    return 100 * (index + 1) + instance + 1
