"""Launchers are the threads that start processes, and that alone touch a job's paths.

Each has a folder and a umask of its own. A filesystem that hangs stalls one launcher, and another takes
over. Actors give them tasks, and wait for those while they stay open to a stop.

A task first only looks at its paths, and can be withdrawn meanwhile. Then it commits, and may change files
and start its process. So an attempt that was given back never does anything late.

The way through another thread costs short commands a quarter of their rate. So when a launcher has just found
no file server behind a job's paths, the next ones with those paths stay on the loop: `check_at_once`.
"""

from __future__ import annotations

import asyncio
import contextlib
import ctypes
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import psutil

from actorsched.actors import Actor
from actorsched.actors.port import StartedProgram, start_with_pipes
from actorsched.nodes.protocol import ids, reasons, umask
from actorsched.nodes.protocol.messages.health import LONGEST_REASON
from actorsched.nodes.protocol.messages.work import Attempt, Waiting
from actorsched.nodes.protocol.os_text import from_os
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.worker.launching.errors import CannotStart, Shortage, Withdrawn, explain
from actorsched.nodes.worker.launching.spawner import ProcessSpec, Spawner
from actorsched.nodes.worker.processes import descendants
from actorsched.nodes.worker.warden.launch_gate import Gate

log = logging.getLogger("actorsched.worker")

# The loop blocks for at most so many seconds while a launcher works, which usually takes a fiftieth of that.
# If the loop ran on meanwhile, a launch would cost half as much again, as the two threads fight for the GIL.
PROMPT = 0.01
WATCH_EVERY = 0.05
LOCAL_FOR = 1.0  # Paths that were found on local disks are trusted for so many seconds.
MOST_LOCAL = 256
SLOW_AFTER = 1.0  # A job that has waited so long is told for which path.
SPARE_LAUNCHERS = 64  # There may be so many more than slots, since one stays stuck after its job has gone.
_CLONE_FS = 0x200
_unshare = ctypes.CDLL(None).unshare

T = TypeVar("T")
# These variables name a temporary folder, and have these values.
Temporaries = tuple[tuple[bytes, bytes], ...]


class LocalPaths(NamedTuple):
    """A launcher has found that the paths of a job are all on the machine's own disks."""

    program: bytes  # A call has none.
    missing: list[bytes]  # These come before it on the PATH.
    until: float


class Task(Generic[T]):
    """One piece of work for a launcher. Its thread calls `run` and `commit`, and the loop calls the rest."""

    def __init__(self, owner: Actor, path_key: Hashable, work: Callable[[Launcher], T]) -> None:
        self.owner, self.path_key, self._work = owner, path_key, work
        self.path = b""  # The launcher is using this path now.
        self.visited: list[bytes] = []
        self.ahead: Task[Any] | None = None  # We wait behind this task, which has the same paths.
        self.spawned_at: float | None = None
        self.stuck_child: psutil.Process | None = None
        self.is_unwanted = False
        self._is_decided = threading.Lock()  # The first of `commit` and `withdraw` takes it for good.
        self._is_withdrawn = self._is_done = self._is_abandoned = False
        self._result: T | Exception

    def run(self, launcher: Launcher) -> None:
        try:
            self._result = self._work(launcher)
        except Exception as error:
            self._result = error
        launcher.leave()

    def commit(self) -> None:
        if not self._is_decided.acquire(blocking=False):
            raise Withdrawn

    def withdraw(self) -> None:
        """`wait` then raises Withdrawn, unless the task has committed. A child stuck in `exec` is killed."""
        self.is_unwanted = True
        self._is_withdrawn |= self._is_decided.acquire(blocking=False)

    def fail(self, error: Exception) -> None:
        self._result = error
        self.finish(is_late=True)

    def finish(self, is_late: bool) -> None:
        self._is_done = True
        if self._is_abandoned:
            self._discard()
        elif is_late:
            self.owner.pid.wake()  # The owner then tests its condition again.

    async def wait(self, patience: float | None = None, attempt: Attempt | None = None) -> T:
        """Returns or raises what the work did. The distributor is told what holds `attempt` up.

        It raises CannotStart if a path is still silent `patience` seconds after it was found slow.
        """
        try:
            if not (self._is_done or await self.owner.until(self._is_over, SLOW_AFTER)):
                await self._wait_long(patience, attempt)
            if self._is_withdrawn:
                raise Withdrawn
        except BaseException:
            self.withdraw()
            self._is_abandoned = True
            if self._is_done:
                self._discard()
            raise
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    async def _wait_long(self, patience: float | None, attempt: Attempt | None) -> None:
        blamed, left = "", float("inf") if patience is None else patience
        while not self._is_over():
            if left <= 0:
                self.withdraw()
                await self.owner.until(self._is_over)
                raise CannotStart(f"the filesystem of {blamed} did not answer within {patience:g} s")
            # One path may be only slow, and the next one hung.
            if (path := from_os((self.ahead or self).path)) and path != blamed:
                blamed = path
                self._tell(attempt, reasons.waits_for_filesystem(path[:LONGEST_REASON]))
            await self.owner.until(self._is_over, pause := min(SLOW_AFTER, left))
            left -= pause if blamed else 0.0
        if blamed:
            self._tell(attempt, None)

    def _tell(self, attempt: Attempt | None, reason: JobReason | None) -> None:
        if attempt is not None:
            if reason is not None:
                log.warning("job %s %s", ids.show(attempt[0]), reason)
            self.owner.cast("worker", Waiting(*attempt, reason))

    def _is_over(self) -> bool:
        return self._is_done or self._is_withdrawn

    def _discard(self) -> None:
        if isinstance(self._result, StartedProgram):
            self._result.discard()


class Launcher:
    """One thread, with what the work of a task can do on it.

    It never ends, since a job may have asked the kernel for a signal when its parent thread does.
    """

    def __init__(self, launchers: Launchers) -> None:
        self.worker_name, self.gate = launchers.worker_name, launchers.gate
        self.task: Task[Any]
        self.note_local = launchers.note_local
        self.spawner, self._umask = launchers.spawner, launchers.umask
        self._folder_lock, self._report_late = launchers.folder_lock, partial(launchers.report_late, self)
        self._has_task, self._has_result = _taken_lock(), _taken_lock()
        self._is_late = self._is_inside = False
        threading.Thread(target=self._serve, name="launcher", daemon=True).start()

    # For the loop

    def begin(self, task: Task[Any], patience: float) -> bool:
        """Returns whether the task is done within that time. If it is not, the launcher reports late."""
        self.task, self._is_late = task, False
        self._has_task.release()
        if self._has_result.acquire(timeout=patience):
            return True
        self._is_late = True
        return self.take_result()

    def take_result(self) -> bool:
        """It is true once for each task, though both threads may see that the task is done."""
        return self._has_result.acquire(blocking=False)

    # For the thread

    def _serve(self) -> None:
        # A sandbox may forbid `unshare`, as Docker's does. Then launchers take turns at the process's folder.
        if _unshare(_CLONE_FS) == 0:
            self._folder_lock = threading.Lock()
        while self._has_task.acquire():
            self.task.run(self)
            self._has_result.release()
            if self._is_late:
                self._report_late()

    def visit(self, path: bytes) -> bytes:
        """Notes the path that is about to be used, for the job's reason, and returns it."""
        self.task.path = path
        self.task.visited.append(path)
        return path

    def enter(self, folder: bytes, mask: int | None) -> None:
        """Commits the task, whose work then goes on in that folder and with that umask."""
        self._folder_lock.acquire()
        self._is_inside, self.task.path = True, folder
        try:
            os.chdir(folder)
        except OSError as error:
            raise explain(error, f"cannot enter the folder {from_os(folder)}", self.worker_name) from None
        self.task.commit()
        if mask is not None:
            os.umask(mask)

    def leave(self) -> None:
        if self._is_inside:
            self._is_inside = False
            os.umask(self._umask)
            os.chdir("/")  # Otherwise the job's filesystem could not be unmounted.
            self._folder_lock.release()

    def spawn(
        self, program: bytes, spec: ProcessSpec, redirect: Mapping[int, int] | None = None
    ) -> StartedProgram:
        """This follows `enter`. Raises OSError or ValueError."""
        self.task.spawned_at = time.monotonic()
        return start_with_pipes(partial(self.spawner.spawn, self.task, program, spec, None), redirect)


class Launchers:
    """Gives each task to an idle launcher, and starts one more if all are held up."""

    def __init__(self, worker_name: str, slots: int, gate: Gate) -> None:
        self.worker_name, self.gate, self.umask = worker_name, gate, umask.current()
        self.spawner, self.folder_lock = Spawner(), threading.Lock()
        self._local: dict[Hashable, LocalPaths] = {}
        self._most_launchers = slots + SPARE_LAUNCHERS
        self._lines: dict[Hashable, list[Task[Any]]] = {}  # The first task for each key is at work.
        self._is_watching = False
        self._loop = asyncio.get_running_loop()
        self._idle = [Launcher(self)]

    def submit(self, owner: Actor, path_key: Hashable, work: Callable[[Launcher], T]) -> Task[T]:
        """Tasks with one key use the same filesystems, so they go one at a time and stall one launcher."""
        task = Task(owner, path_key, work)
        if self._lines and (line := self._lines.get(path_key)):
            line[1:] = [*(other for other in line[1:] if not other.is_unwanted), task]
            task.ahead = line[0]
        elif self._begin(task, PROMPT):
            task.finish(is_late=False)
        return task

    def note_local(self, path_key: Hashable, program: bytes, missing: list[bytes]) -> None:
        """A launcher's thread calls this."""
        if len(self._local) >= MOST_LOCAL:
            self._local.clear()
        self._local[path_key] = LocalPaths(program, missing, time.monotonic() + LOCAL_FOR)

    def check_at_once(self, path_key: Hashable, temporaries: Temporaries) -> LocalPaths | None:
        """Returns None if it takes a launcher, which then also finds the words for any error."""
        local = self._local.get(path_key)
        if local is None or time.monotonic() > local.until:
            return None
        for path in local.missing:
            if os.access(path, os.X_OK):
                return None
        for _, path in temporaries:
            if not os.access(path + b"/", os.W_OK | os.X_OK):
                return None
        return local

    def start_at_once(
        self, path_key: Hashable, folder: bytes, temporaries: Temporaries, spec: ProcessSpec
    ) -> StartedProgram | None:
        """Returns None if it takes a launcher."""
        if spec.umask not in (None, self.umask) or not (local := self.check_at_once(path_key, temporaries)):
            return None
        # Without `unshare`, the process has another job's umask while a launcher holds this lock.
        if not self.folder_lock.acquire(blocking=False):
            return None
        try:
            return start_with_pipes(partial(self.spawner.spawn, None, local.program, spec, folder))
        except OSError:
            return None
        finally:
            self.folder_lock.release()

    def report_late(self, launcher: Launcher) -> None:
        """The launcher's own thread calls this."""
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._on_late_result, launcher)

    def _begin(self, task: Task[Any], patience: float) -> bool:
        """Returns whether it is done already."""
        try:
            launcher = self._idle.pop() if self._idle else self._start_launcher()
        except Shortage as shortage:
            task.fail(shortage)
            return True
        if launcher.begin(task, patience):
            self._idle.append(launcher)
            return True
        self._lines[task.path_key] = [task]
        if not self._is_watching:
            self._is_watching = True
            self._loop.call_later(WATCH_EVERY, self._watch)
        return False

    def _on_late_result(self, launcher: Launcher) -> None:
        if not launcher.take_result():
            return
        self._idle.append(launcher)
        done, *followers = self._lines.pop(launcher.task.path_key)
        done.finish(is_late=True)
        for task in followers:
            task.ahead = None
            if line := self._lines.get(task.path_key):
                task.ahead = line[0]
                line.append(task)
            elif not task.is_unwanted and self._begin(task, 0):
                task.finish(is_late=True)

    def _watch(self) -> None:
        """A child that hangs in its `exec` must not keep the others from their turns."""
        self._is_watching = bool(self._lines)
        if self._is_watching:
            self._loop.call_later(WATCH_EVERY, self._watch)
        holder, child = self.spawner.end_stuck_turn() or (None, None)
        for task, *_ in self._lines.values():
            if task is holder:
                task.stuck_child, task.spawned_at = child, None
            if task.is_unwanted and task.stuck_child is not None:
                descendants.send(task.stuck_child, signal.SIGKILL)

    def _start_launcher(self) -> Launcher:
        if len(self._lines) >= self._most_launchers:
            oldest = from_os(next(iter(self._lines.values()))[0].path)
            raise Shortage(f"{len(self._lines)} paths do not answer, such as {oldest}")
        try:
            return Launcher(self)
        except RuntimeError as error:
            raise Shortage(f"cannot look at a job's paths: {error}") from None


def _taken_lock() -> threading.Lock:
    lock = threading.Lock()
    lock.acquire()
    return lock
