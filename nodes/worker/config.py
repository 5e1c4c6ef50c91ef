import contextlib
import math
import os
from dataclasses import dataclass
from pathlib import Path

from actorsched.nodes.protocol.access import Locator


@dataclass(frozen=True)
class Config:
    locator: Locator
    name: str
    slots: int


def usable_cpus() -> int:
    """The least of what affinity, Slurm and cgroup quotas allow this process."""
    limits: list[float] = [len(os.sched_getaffinity(0))]
    if (slurm := os.environ.get("SLURM_CPUS_ON_NODE", "")).isdecimal():
        limits.append(int(slurm))
    with contextlib.suppress(OSError):
        limits += cgroup_quotas(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))
    return max(1, math.floor(min(limits)))


def cgroup_quotas(memberships: str, root: Path) -> list[float]:
    """In CPUs, of the process's cgroup and those above it, in either version of the hierarchy."""
    quotas = []
    for line in memberships.splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for level in Path(group), *Path(group).parents:
            folder = root / controllers / level.relative_to("/")
            with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
                quota, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if quota > 0:
                    quotas.append(quota / period)
    return quotas
