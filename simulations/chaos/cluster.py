"""Starting the programs of a run on their hosts, and finding their processes again."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import psutil
from msgspec.structs import replace

from actorsched.nodes.protocol.transport.access import Locator
from simulations.chaos import record
from simulations.chaos.network import Host, Network

ACTORSCHED = [sys.executable, "-P", "-m", "actorsched"]
ROOT = Path(__file__).parents[2]
_HOST = "CHAOS_HOST"

T = TypeVar("T")


class Stuck(Exception):
    pass


def until(condition: Callable[[], T | None], what: str, timeout: float = 60.0) -> T:
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Stuck(f"gave up waiting for {what}")
        time.sleep(0.05)
    return value


def send(process: psutil.Process, number: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(number)


class Program:
    """One that belongs on a host, and is started there again and again, with one log."""

    def __init__(self, host: Host, argv: list[str], env: dict[str, str], log: Path) -> None:
        self.host, self.log = host, log
        self._argv, self._env = [*host.enter, *argv], env | {_HOST: host.name}
        self._log_start = 0

    def start(self, *arguments: str) -> None:
        with open(self.log, "ab") as log:
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                [*self._argv, *arguments],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                env=self._env, cwd=ROOT, start_new_session=True,
            )  # fmt: skip

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def status(self) -> int | None:
        return self._child.poll()

    def send(self, number: int) -> None:
        """Reaches what a client has started too, but not a warden's worker, which has its own group."""
        if self.status is None:
            os.killpg(self._child.pid, number)

    def end(self, number: int = signal.SIGKILL) -> None:
        self.send(number)
        until(lambda: self.status is not None, f"the program on {self.host.name} to end")

    def await_log(self, text: str) -> None:
        until(lambda: text in self.said(), f"{text!r} in {self.log}")

    def said(self) -> str:
        """Since its last start."""
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def worker(self) -> psutil.Process:
        """The warden's child that is a fork of it; the others are orphans of jobs."""

        def find() -> psutil.Process | None:
            warden = psutil.Process(self._child.pid)
            for child in warden.children():
                with contextlib.suppress(psutil.Error):
                    if child.cmdline() == warden.cmdline():
                        return child
            return None

        return until(find, f"a worker on {self.host.name}")


class Cluster:
    """Two head hosts, of which one runs the distributor, and workers. Every third has only a join string."""

    def __init__(self, folder: Path, isolated: bool, lease: float | None) -> None:
        self.folder, self.record = folder, record.Record(folder / "record.txt")
        for name in "logs", "tmp":
            (folder / name).mkdir()
        self.network = Network(folder / "tmp", isolated)
        self._env = {name: value for name, value in os.environ.items() if not name.startswith("ACTORSCHED_")}
        self._env |= {"ACTORSCHED_DIR": str(folder / "state"), "TMPDIR": str(folder / "tmp")}
        self._env |= {record.VARIABLE: str(self.record.path), "CHAOS_PYTHON": sys.executable}
        self._options = [] if lease is None else ["--lease", f"{lease}s"]
        self.workers: list[Program] = []

    def start(self, workers: int, slots: int) -> None:
        hosts = self.network.add("head-a"), self.network.add("head-b")
        self.head, self.spare_head = (
            self.program(host, [*ACTORSCHED, "distributor", "--host", host.address, *self._options])
            for host in hosts
        )
        self.head.start()
        self.head.await_log("listening on")
        access = Locator(str(self.folder / "state")).read()
        # The printed string names one host. This one names both, as a floating address would.
        join = replace(access, hosts=tuple(host.address for host in hosts)).join_string()
        for number in range(1, workers + 1):
            joins = number % 3 == 0
            host = self.network.add(f"{'joined' if joins else 'worker'}-{number}")
            argv = [*ACTORSCHED, "worker", "--slots", str(slots), "--name", host.name]
            self.workers.append(self.program(host, argv, {"ACTORSCHED_JOIN": join} if joins else {}))
            self.workers[-1].start()
        for worker in self.workers:
            worker.await_log("connected to")

    def program(self, host: Host, argv: list[str], env: dict[str, str] | None = None) -> Program:
        own = {"XDG_STATE_HOME": str(self.folder / "tmp" / host.name)}  # For the wills of those who joined.
        return Program(host, argv, self._env | own | (env or {}), self.folder / "logs" / f"{host.name}.log")

    def processes(self, host: Host | None = None, only_jobs: bool = False) -> list[psutil.Process]:
        """By their environment, which finds them whoever has become their parent."""
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                env = (process := psutil.Process(pid)).environ()
                worker = env.get("ACTORSCHED_WORKER")
                is_ours = env.get(record.VARIABLE) == str(self.record.path)
                if is_ours and only_jobs:
                    is_ours = bool(worker) and ("ACTORSCHED_JOB_ID" in env or not _is_kept_warm(process))
                if is_ours and (host is None or host.name == (worker or env.get(_HOST))):
                    found.append(process)
        return found

    def power_off(self, host: Host | None = None) -> None:
        """Stops them all before it kills any, so that none can react to another's death."""
        stopped: set[psutil.Process] = set()
        while fresh := [process for process in self.processes(host) if process not in stopped]:
            for process in fresh:
                send(process, signal.SIGSTOP)
            stopped.update(fresh)
        while alive := {*stopped, *self.processes(host)}:
            for process in alive:
                send(process, signal.SIGKILL)
            stopped.clear()

    def note_strays(self, only_jobs: bool, grace: float) -> None:
        with contextlib.suppress(Stuck):
            until(lambda: not self.processes(only_jobs=only_jobs), "processes to end", grace)
        for process in self.processes(only_jobs=only_jobs):
            with contextlib.suppress(psutil.Error):
                self.record.note("stray", process.pid, *" ".join(process.cmdline()).split())

    def shut_down(self, grace: float) -> None:
        """For when all jobs have finished. Notes what is left of them, and then what outlives the nodes."""
        self.note_strays(only_jobs=True, grace=grace)
        for program in *self.workers, self.head:
            program.end(signal.SIGTERM)
        self.note_strays(only_jobs=False, grace=grace)

    def close(self) -> None:
        self.power_off()
        self.network.close()


def _is_kept_warm(process: psutil.Process) -> bool:
    """Whether it is a live worker's template, or a process that such a template has forked."""
    nodes = [it for it in process.parents()[:3] if "worker" in it.cmdline()]
    return len(nodes) == 2  # The worker and its warden. An orphan has at most the warden.
