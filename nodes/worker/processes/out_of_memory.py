"""When the machine runs out of memory the kernel kills a process. It should be a job, which is told why."""

import contextlib
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

# The kernel weighs a job as if it held half of all memory more than it does. With the most that there is,
# 1000, it would kill every small job before a program that is no job and holds nearly everything.
SCORE = 500
REMEMBERED_FOR = 10.0  # A large process takes seconds to end.
_CGROUPS = Path("/sys/fs/cgroup")
_COUNTER = re.compile(rb"^oom_kill (\d+)", re.MULTILINE)  # Since Linux 4.13.


class Score:
    """The score of this process, which its children are born with."""

    def __init__(self) -> None:
        self._file = None
        with contextlib.suppress(OSError, ValueError):
            file = open("/proc/self/oom_score_adj", "r+b", buffering=0)  # noqa: SIM115
            self._own = file.read()
            self._file, self._raised = file, b"%d" % min(1000, max(0, int(self._own)) + SCORE)

    def set(self, for_job: bool) -> None:
        if self._file is not None:
            try:
                os.write(self._file.fileno(), self._raised if for_job else self._own)
            except OSError:  # A sandbox may forbid it.
                self._file = None


class Kills:
    """The kernel tells an ordinary user how many processes it has killed, but not which. So each kill is put
    down to the next job that ends by a SIGKILL which the worker did not send."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counter = next((path for path in _counters() if _count(path) is not None), None)
        self._count = _count(self._counter)
        self._seen_at: deque[float] = deque(maxlen=1000)

    def look(self) -> None:
        with self._lock:
            if (count := _count(self._counter)) is not None:
                if self._count is not None:
                    self._seen_at.extend([time.monotonic()] * (count - self._count))
                self._count = count

    def claim(self, run_time: float) -> bool:
        """Whether there was one for a job that has just ended."""
        since = time.monotonic() - min(run_time, REMEMBERED_FOR)
        self.look()
        with self._lock:
            if found := [at for at in self._seen_at if at >= since]:
                self._seen_at.remove(found[0])
        return bool(found)


def _counters() -> Iterator[Path]:
    """Where the kills may be counted. The jobs' own cgroup comes first, as it leaves out other people's."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            for folder in (inside := Path(group.lstrip("/"))), *inside.parents:
                if "memory" in controllers.split(","):
                    yield _CGROUPS / "memory" / folder / "memory.oom_control"
                elif not controllers:
                    yield from (_CGROUPS / folder / name for name in ("memory.events.local", "memory.events"))
    yield Path("/proc/vmstat")


def _count(counter: Path | None) -> int | None:
    with contextlib.suppress(OSError):
        if counter is not None and (found := _COUNTER.search(counter.read_bytes())):
            return int(found[1])
    return None
