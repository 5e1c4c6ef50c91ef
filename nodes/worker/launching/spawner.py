"""Every process of the worker is born here, with its limits and its out-of-memory score.

`posix_spawn` cannot set those, and to set them afterwards would miss what the process has forked by then.
They belong to a whole process and not to a thread. So launches take turns, and for the instant of each the
worker's process takes on what its child is to inherit.
"""

import errno
import os
import resource
import threading
import time
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple, Self

import psutil

from actorsched.actors import spawning
from actorsched.actors.spawning import Limits, Strings
from actorsched.nodes.protocol import limits, umask
from actorsched.nodes.protocol.limits import Limit
from actorsched.nodes.worker.processes import descendants, out_of_memory

LONGEST_TURN = 0.5  # After that, we look whether its child is stuck in `exec`.


class ProcessKind(Enum):
    JOB = auto()  # It has its submitter's limits, and the kernel kills it first when memory runs out.
    TEMPLATE = auto()  # It is like a job, but has no limit on CPU time, as it outlives many calls.
    HOOK = auto()  # It has the worker's own limits.


class ProcessSpec(NamedTuple):
    """All that a process is started with but its program, folder and output. `of` raises ValueError."""

    kind: ProcessKind
    argv: Strings
    env: Strings
    stdin: str
    umask: int | None  # With None it has the worker's.
    limits: bytes  # They are its submitter's, in the form of `limits.VARIABLE`.
    mark: Limit | None  # The sweeper knows the process and its descendants by this.

    @classmethod
    def of(
        cls,
        kind: ProcessKind,
        argv: Iterable[bytes],
        env: Mapping[bytes, bytes],
        stdin: str,
        mark: Limit | None,
    ) -> Self:
        submitters = {} if kind is ProcessKind.HOOK else env
        return cls(
            kind, Strings(argv), Strings(map(b"=".join, env.items())), stdin,
            umask.of(submitters), submitters.get(limits.VARIABLE, b""), mark,
        )  # fmt: skip


class _Turn:
    __slots__ = ("began", "holder", "own_limits")

    def __init__(self, holder: object) -> None:
        self.holder, self.began = holder, time.monotonic()
        self.own_limits: list[Limit] = []


class Spawner:
    def __init__(self) -> None:
        self._score = out_of_memory.Score()
        self._is_taken = threading.Lock()
        self._is_ending = threading.Lock()  # Both the holder and the loop may end a turn.
        self._turn: _Turn | None = None
        self._stuck: set[psutil.Process] = set()

    def check_limits(self, wanted: bytes) -> None:
        """Raises ValueError if they make no sense."""
        with self._is_taken:
            limits.changes(wanted)

    def spawn(
        self,
        holder: object,
        program: bytes,
        spec: ProcessSpec,
        folder: bytes | None,
        copies: tuple[tuple[int, int], ...],
    ) -> int:
        """Returns the pid, or raises OSError or ValueError. With no `holder` it does not wait for a turn."""
        kind, argv, env, stdin, _, wanted, mark = spec
        if not self._is_taken.acquire(blocking=holder is not None):
            raise BlockingIOError(errno.EAGAIN, "another launch has its turn")
        self._turn = turn = _Turn(holder)
        try:
            ours: Limits = limits.changes(wanted)  # It compares with the worker's own, so it needs the turn.
            if kind is ProcessKind.TEMPLATE:
                ours = [limit for limit in ours if limit[0] != resource.RLIMIT_CPU]
            # Limits that could harm the worker are set in the child alone, which is several times slower.
            ours, childs = ((), ours) if ours and not spawning.is_harmless(ours) else (ours, ())
            for which, values in (*ours, mark) if mark else ours:
                turn.own_limits.append((which, resource.prlimit(0, which, values)))
            if kind is not ProcessKind.HOOK:
                self._score.set(for_job=True)
            return spawning.spawn(
                program, argv, env, stdin, copies, kind is not ProcessKind.JOB, childs, folder
            )
        finally:
            self._end(turn)

    def end_stuck_turn(self) -> tuple[object, psutil.Process] | None:
        """Ends a turn whose child is born, and so has inherited, but hangs. Returns holder and child."""
        if (turn := self._turn) is None or time.monotonic() < turn.began + LONGEST_TURN:
            return None
        turn.began, earlier = time.monotonic(), self._stuck
        self._stuck = descendants.being_launched(os.getpid())
        if turn is not self._turn or not (fresh := self._stuck - earlier):
            self._stuck &= earlier  # A child of the next turn has yet to be found stuck.
            return None
        self._end(turn)
        return turn.holder, fresh.pop()

    def _end(self, turn: _Turn) -> None:
        with self._is_ending:
            if turn is self._turn:
                for which, values in turn.own_limits:
                    resource.setrlimit(which, values)
                self._score.set(for_job=False)
                self._turn = None
                self._is_taken.release()
