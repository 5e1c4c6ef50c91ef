"""A real cluster on loopback for tests to drive, and the ways to wait for things in it."""

import contextlib
import io
import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path
from unittest import mock

import click
import psutil
import pytest

from actorsched.cli.main import cli

DEADLINE = 45  # Generous: only a failing test waits this long.
ACTORSCHED = [sys.executable, "-P", "-m", "actorsched"]
MARK = "TEST_CLUSTER"  # In the environment of everything that a test starts, so that leftovers can be found.
# Shell code for a job with a trap. The sleeps are short: one that starts just after the signal misses it,
# and the worker gives it the whole grace time.
IDLE = "while :; do sleep 1 & wait; done"


def until(condition, what="the condition", timeout=DEADLINE):
    """For state that announces itself in no other way. Returns the condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(pause := min(0.1, pause * 1.5))
    return value


def require(available, what):
    """Skips the test if the machine lacks something, except in CI."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {what}")


def require_program(name):
    require(shutil.which(name), f"the program {name}")


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Channel:
    """A FIFO of lines. Jobs `say` on it for the test to `hear`, or `wait` on it until the test `tell`s."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path = shlex.quote(str(path))
        self.wait = f"read _ < {self.path}"  # Shell code. Each `tell` lets one waiter go.
        self._descriptor = os.open(path, os.O_RDWR)
        self._heard = b""

    def say(self, words="$$"):
        """Shell code."""
        return f'echo "{words}" > {self.path}'

    def hear(self, timeout=DEADLINE):
        while b"\n" not in self._heard:
            assert select.select([self._descriptor], [], [], timeout)[0], f"nothing was said on {self.path}"
            self._heard += os.read(self._descriptor, 65536)
        line, _, self._heard = self._heard.partition(b"\n")
        return line.decode()

    def is_silent(self):
        return not self._heard and not select.select([self._descriptor], [], [], 0)[0]

    def tell(self, times=1):
        os.write(self._descriptor, b"\n" * times)  # One byte each, so that two waiters cannot split a line.

    def close(self):
        os.close(self._descriptor)


class Node(subprocess.Popen):
    """A distributor, or a worker's warden, with its log in a file."""

    def __init__(self, argv, log_path, **options):
        self.log_path = log_path
        with open(log_path, "ab") as log:
            super().__init__(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def await_log(self, text, times=1):
        def seen():
            ended = self.poll() is not None
            found = self.log.count(text) >= times
            assert found or not ended, f"it ended without saying {text!r}:\n{self.log}"
            return found

        until(seen, f"{text!r} in {self.log_path.name}")

    def crash(self):
        self.kill()
        self.wait()


class Cluster:
    """Nothing runs until the test starts it. `close` fails the test if anything is left, or crashed."""

    def __init__(self, root: Path):
        self.root = root
        self.folder, self.work, self.tmp = root / "state", root / "work", root / "tmp"
        self.work.mkdir(parents=True)
        self.tmp.mkdir()
        self.variables = {"ACTORSCHED_DIR": str(self.folder), "TMPDIR": str(self.tmp), MARK: uuid.uuid4().hex}
        self.variables["XDG_STATE_HOME"] = str(root / "home")  # Where a joined worker leaves its will.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ACTORSCHED_", "SLURM_"))}
        self.env = inherited | self.variables
        self.nodes = []
        self.crashes_expected = False
        self._background, self._channels = [], []

    def start(self, *arguments, program=ACTORSCHED, env=None, **options):
        log = self.root / f"{arguments[0]}-{len(self.nodes)}.log"
        options = {"cwd": self.work, "env": self.env | (env or {}), "start_new_session": True} | options
        self.nodes.append(node := Node([*program, *map(str, arguments)], log, **options))
        return node

    def distributor(self, *arguments, ready=True, **options):
        node = self.start("distributor", "--host", "127.0.0.1", *arguments, **options)
        if ready:
            node.await_log("listening on")
        return node

    def worker(self, slots=2, *arguments, name=None, ready=True, **options):
        name = name or f"w{len(self.nodes)}"
        node = self.start("worker", "--slots", slots, "--name", name, *arguments, **options)
        node.name = name
        if ready:
            node.await_log("connected to")
            self.await_worker(name)
        return node

    def await_worker(self, name, state="ready"):
        def find():
            return next(
                (it for it in self.json("workers") if (it["name"], it["state"]) == (name, state)), None
            )

        return until(find, f"worker {name} to be {state}")

    def cli(self, *arguments, code=0, env=None, **options):
        """Runs a command to its end. `code` is the exit code that it must have, or None for any."""
        options = {"cwd": self.work, "timeout": 2 * DEADLINE, "text": True} | options
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        done = subprocess.run(_argv(arguments), env=self.env | (env or {}), capture_output=True, **options)
        assert code in (None, done.returncode), f"{arguments} exited {done.returncode}: {done.stderr!r}"
        return done

    def spawn(self, *arguments, program=ACTORSCHED, env=None, **options):
        """Starts a command in a process group of its own, with its output piped."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {"cwd": self.work, "start_new_session": True, "text": True} | pipes | options
        process = subprocess.Popen(_argv(arguments, program), env=self.env | (env or {}), **options)
        self._background.append(process)
        return process

    def ask(self, name, *arguments, code=0):
        """The output of a command that only sends requests. In this process it costs a tenth of `cli`."""
        output, complaints = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
        command = cli.get_command(click.Context(cli), name)
        with (
            mock.patch.dict(os.environ, self.env, clear=True),
            mock.patch.multiple(sys, stdout=output, stderr=complaints),
            contextlib.chdir(self.work),
            command.make_context(name, list(map(str, arguments))) as context,
        ):
            status = command.invoke(context) or 0
        assert code in (None, status), f"{name} {arguments} gave {status}: {complaints.buffer.getvalue()}"
        return output.buffer.getvalue().decode()

    def json(self, command, *arguments):
        return json.loads(self.ask(command, "--json", *arguments))

    def submit(self, script, *options):
        """Submits a shell script and returns its id."""
        return self.ask("submit", *options, "--", "sh", "-c", script).strip()

    def wait(self, *jobs, code=0):
        self.ask("wait", "--timeout", 2 * DEADLINE, *jobs, code=code)

    def show(self, job):
        return self.json("show", job)

    def await_state(self, job, state):
        return until(lambda: (it := self.show(job))["state"] == state and it, f"job {job} to be {state}")

    def channel(self):
        self._channels.append(channel := Channel(self.root / f"channel-{len(self._channels)}"))
        return channel

    def processes(self):
        """All that this test has started, at any depth, and that still runs."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.pid != os.getpid() and process.environ().get(MARK) == self.variables[MARK]:
                    found.append(process)
        return found

    def close(self):
        try:
            for process in self._background:
                with process:
                    process.kill()
            for node in sorted(self.nodes, key=lambda node: "distributor" in node.args):
                for number in signal.SIGCONT, signal.SIGTERM, signal.SIGINT:
                    node.send_signal(number)
                node.wait(DEADLINE)
            if (self.folder / "up.json").exists():
                self.cli("down")
            until(lambda: not self.processes(), "the test's processes to end")
        finally:
            for process in self.processes():
                print("left behind:", process)
                with contextlib.suppress(psutil.Error):
                    process.kill()
            for node in self.nodes:
                node.crash()
                print(f"--- {node.log_path.name}\n{node.log[-4000:]}")  # pytest shows it on failure.
            for channel in self._channels:
                channel.close()
        assert self.crashes_expected or not [node.log for node in self.nodes if "Traceback" in node.log]


@contextlib.contextmanager
def shared_cluster(root, slots):
    """With a distributor, and a worker named w1, for several tests that do it no harm."""
    with contextlib.closing(Cluster(root)) as cluster:
        cluster.distributor()
        cluster.worker(slots, name="w1")
        yield cluster


def _argv(arguments, program=ACTORSCHED):
    return [*program, *(it if isinstance(it, bytes) else str(it) for it in arguments)]
