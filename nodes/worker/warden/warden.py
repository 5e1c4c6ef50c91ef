"""The warden: the small parent process that answers for a worker's jobs when the worker cannot.

It adopts every orphan. If the worker dies, it kills all the jobs, hands in their last checkpoints, tells the
distributor, and starts a new worker. If the worker is asleep when its lease ends, it freezes the jobs.
"""

import contextlib
import logging
import math
import os
import select
import signal
import socket
from dataclasses import replace

from actorsched.actors import codec
from actorsched.nodes import daemon
from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.protocol.messages.work import Gone
from actorsched.nodes.protocol.sizes import show_size
from actorsched.nodes.protocol.wording import plural
from actorsched.nodes.worker import handover, main, walltime
from actorsched.nodes.worker.config import WorkerConfig
from actorsched.nodes.worker.core.events import Leave
from actorsched.nodes.worker.processes import descendants
from actorsched.nodes.worker.processes.attempt_marks import Marks
from actorsched.nodes.worker.processes.subreaper import become_subreaper, has_children
from actorsched.nodes.worker.warden.inotify import Inotify
from actorsched.nodes.worker.warden.launch_gate import Gate
from actorsched.nodes.worker.warden.warden_link import LONGEST_MESSAGE, SHUT_DOWN, Notice, StartsLeft, Watch

log = logging.getLogger("actorsched.worker")

HURRY = 3.0  # From the second Ctrl-C to killing the worker itself.
BEFORE_SLURM_KILLS = 5.0
LONGEST_PAUSE = 30.0


def run(config: WorkerConfig) -> int:
    """Returns the exit code."""
    daemon.prepare_process()
    daemon.allow_descriptors(8 * config.slots + 256)
    daemon.log_to(logging.StreamHandler())
    become_subreaper()
    slots = plural(config.slots, "slot")
    log.info("worker %s has %s and %s of memory", config.name, slots, show_size(config.memory))
    config = _begin_life(config)
    gate = Gate()
    try:
        return Warden(config, gate).run()
    finally:
        gate.remove()


def _begin_life(config: WorkerConfig) -> WorkerConfig:
    config = replace(config, launch=os.environ.pop("ACTORSCHED_LAUNCH", None))
    began = clock()
    if not (
        limits := [limit for limit in (config.time_limit, walltime.slurm_time_left()) if limit is not None]
    ):
        return config
    log.info("it has %.0f s to live", limit := min(limits))
    return replace(config, time_limit=limit, ends_at=began + limit)


def _open_inotify() -> Inotify | None:
    try:
        return Inotify()
    except OSError as error:
        log.warning("it polls for checkpoints, as it cannot have an instance of inotify: %s", error.strerror)
        return None


class Warden:
    def __init__(self, config: WorkerConfig, gate: Gate) -> None:
        self._config, self._gate = config, gate
        self._leaving = False
        self._kill_at = config.ends_at  # It should be gone by then.
        self._kill_wait, self._hurry_at = walltime.slurm_kill_wait(), math.inf
        self._worker, self._last_id = 0, ""
        self._watch = Watch(None, None)
        self._mark: socket.socket | None = None
        self._handled = [*daemon.stop_signals(), signal.SIGCHLD, signal.SIGTSTP]
        self._signals, self._wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._wakeup, warn_on_full_buffer=False)
        for number in self._handled:
            signal.signal(number, lambda *_: None)

    def run(self) -> int:
        quick_deaths = 0
        while True:
            began = clock()
            self._fork_worker()
            status = self._watch_worker()
            self._clean_up(status)
            if status in main.FINAL_EXIT_CODES or self._leaving:
                return max(0, status)
            if self._config.starts_left == 0 or clock() >= self._config.ends_at:
                return 0
            quick_deaths = quick_deaths + 1 if clock() - began < 1.0 else 0
            pause = min(LONGEST_PAUSE, 0.1 * 2 ** min(20, quick_deaths - 5)) if quick_deaths > 5 else 0.0
            if self._told_to_stop_within(pause):
                return 0

    def _fork_worker(self) -> None:
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._watch, warden = Watch(None, None), os.getpid()
        self._inotify = _open_inotify()
        signal.pthread_sigmask(signal.SIG_BLOCK, self._handled)  # Until the worker has its own handlers.
        if (pid := os.fork()) == 0:
            try:
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                self._channel.close()
                os._exit(main.run(self._config, theirs, self._gate, warden, self._inotify))
            finally:
                os._exit(1)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._handled)
        theirs.close()
        self._worker = pid

    def _watch_worker(self) -> int:
        """Returns how it ended: the exit code, or minus the signal."""
        sources: list[int | socket.socket] = [self._signals, self._channel]
        while (status := self._reap()) is None:
            freeze_at = self._watch.freeze_at or math.inf
            # At least each second, since the time-out does not count a suspend and the lease does.
            select.select(
                sources, [], [], max(0.0, min(1.0, min(freeze_at, self._kill_at, self._hurry_at) - clock()))
            )
            if not self._listen():
                sources = [self._signals]
            for number in self._take_signals():
                self._on_signal(number)
            if clock() >= (self._watch.freeze_at or math.inf):
                self._freeze()
            if clock() >= self._hurry_at:
                self._hurry()
            if clock() >= self._kill_at:
                self._kill_at = math.inf
                os.kill(self._worker, signal.SIGKILL)
        self._listen()
        self._channel.close()
        return status

    def _listen(self) -> bool:
        """Takes the worker's latest word. False once it has closed the line."""
        try:
            while data := self._channel.recv(LONGEST_MESSAGE, socket.MSG_DONTWAIT):
                word: Watch | StartsLeft = codec.decode(data, Watch | StartsLeft)
                if isinstance(word, StartsLeft):
                    self._config = replace(self._config, starts_left=word.count)
                else:
                    self._watch = word
                    if word.worker not in (None, self._last_id):
                        self._answer_for(word.worker)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def _answer_for(self, worker: str | None) -> None:
        if self._mark is not None:
            self._mark.close()
        self._mark = handover.mark_warden(worker) if worker else None
        self._last_id = worker or self._last_id

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGTSTP:
            os.kill(self._worker, signal.SIGSTOP)
            self._freeze()
            os.kill(os.getpid(), signal.SIGSTOP)
            os.kill(self._worker, signal.SIGCONT)  # It thaws the jobs, if its lease allows.
        elif number != signal.SIGCHLD and not self._leaving:
            self._leaving = True
            # Or Slurm would kill the worker before it has sent the checkpoints of jobs that are slow to go.
            self._hurry_at = clock() + max(self._kill_wait / 2, self._kill_wait - BEFORE_SLURM_KILLS)
            log.info("leaving: running jobs are stopped and requeued; Ctrl-C (again) kills them at once")
            self._tell(Notice(leave=SHUT_DOWN))
        elif number == signal.SIGINT:
            self._hurry()

    def _hurry(self) -> None:
        self._kill_at, self._hurry_at = min(self._kill_at, clock() + HURRY), math.inf
        self._tell(Notice(leave=Leave(SHUT_DOWN.reason, at_once=True)))

    def _freeze(self) -> None:
        at, self._watch = clock(), Watch(self._watch.worker, None)
        self._gate.close()
        for process in descendants.freeze(lambda: descendants.below(os.getpid(), but=self._worker)):
            if descendants.is_being_launched(process, self._worker):
                descendants.send(process, signal.SIGKILL)  # The worker would wait for it, and never thaw it.
        self._tell(Notice(frozen_at=at))  # Last, so that the worker's thaw cannot come before our freeze.

    def _clean_up(self, status: int) -> None:
        self._gate.close()
        for _ in range(20):  # Bounded, as a child may not be ours to kill.
            descendants.kill_newest(Marks(self._last_id))
            descendants.kill(lambda: descendants.below(os.getpid()))
            self._reap()
            if not has_children():  # The one test that nothing can slip past.
                break
        if status not in main.FINAL_EXIT_CODES:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with code {status}"
            log.error("the worker %s; its jobs were killed, and will run again", how)
        gone = Gone(self._last_id, "died" if status else "left") if self._watch.worker else None
        handover.settle(self._config.locator, self._gate.folder, self._last_id, gone, self._inotify)
        self._answer_for(None)
        if self._inotify is not None:
            self._inotify.close()

    def _reap(self) -> int | None:
        worker_status = None
        with contextlib.suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._worker:
                    worker_status = os.waitstatus_to_exitcode(child[1])
        return worker_status

    def _told_to_stop_within(self, seconds: float) -> bool:
        deadline = clock() + seconds
        while not set(self._take_signals()) & set(daemon.STOP_SIGNALS):
            if clock() >= deadline:
                return False
            select.select([self._signals], [], [], max(0.0, deadline - clock()))
        return True

    def _take_signals(self) -> bytes:
        try:
            return os.read(self._signals, 1 << 16)
        except BlockingIOError:
            return b""

    def _tell(self, notice: Notice) -> None:
        with contextlib.suppress(OSError):  # It is dead, which we are about to see.
            self._channel.send(codec.encode(notice), socket.MSG_DONTWAIT)
