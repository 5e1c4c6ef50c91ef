"""How a process that has left its job's family is still known to belong to it.

The variables of its environment say so, but `env -i` clears those and many daemons write over them. So each
attempt also inherits a number of its own as its limit on file locks, which Linux keeps and never enforces.
"""

import contextlib
import resource
import zlib
from collections.abc import Collection, Iterable

import psutil

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.limits import Limit
from actorsched.nodes.protocol.messages.work import Attempt

WORKER_ID, JOB_ID, ATTEMPT = "ACTORSCHED_WORKER_ID", "ACTORSCHED_JOB_ID", "ACTORSCHED_ATTEMPT"
_RLIMIT_LOCKS = 10
_ATTEMPTS = 1 << 29  # The low bits tell the attempt, and the high bits the worker.


class Marks:
    """The marks of one worker."""

    def __init__(self, worker_id: str) -> None:
        self._worker_id = worker_id
        self._base = (1 << 32 | zlib.crc32(worker_id.encode())) * _ATTEMPTS
        self._allowed = resource.getrlimit(_RLIMIT_LOCKS)[1] == resource.RLIM_INFINITY

    def limit_for(self, attempt: Attempt) -> Limit | None:
        """The attempt's mark, as a limit for its first process to inherit."""
        return (_RLIMIT_LOCKS, (self._number(attempt), resource.RLIM_INFINITY)) if self._allowed else None

    def put_on_process(self, pid: int, attempt: Attempt) -> None:
        if limit := self.limit_for(attempt):
            with contextlib.suppress(OSError):  # It has died.
                resource.prlimit(pid, *limit)

    def are_on(self, process: psutil.Process) -> bool:
        return self._number_on(process.pid) is not None or self._variables_of(process) is not None

    def owners(self, process: psutil.Process, attempts: Iterable[Attempt]) -> set[Attempt] | None:
        """Those of the attempts whose mark it has. None if it has no mark of this worker."""
        if (number := self._number_on(process.pid)) is not None:
            return {attempt for attempt in attempts if self._number(attempt) == number}
        if (named := self._variables_of(process)) is not None:
            return {attempt for attempt in attempts if (ids.show(attempt[0]), str(attempt[1])) == named}
        return None

    def are_on_a_stray(self, pid: int, live: Collection[Attempt]) -> bool:
        """Takes microseconds. `live` is read last, so that it has any attempt that has been launched."""
        number = self._number_on(pid)
        return number is not None and number not in map(self._number, list(live))

    def _number(self, attempt: Attempt) -> int:
        return self._base + hash(attempt) % _ATTEMPTS

    def _number_on(self, pid: int) -> int | None:
        with contextlib.suppress(OSError):
            if 0 <= (number := resource.prlimit(pid, _RLIMIT_LOCKS)[0]) - self._base < _ATTEMPTS:
                return number
        return None

    def _variables_of(self, process: psutil.Process) -> tuple[str, str] | None:
        with contextlib.suppress(psutil.Error, OSError, KeyError):
            if (env := process.environ())[WORKER_ID] == self._worker_id:
                return env[JOB_ID], env[ATTEMPT]
        return None
