"""Programs that run actorsched as if on another host, after a reboot, with a small disk or a false clock."""

import contextlib
import signal
import subprocess
import sys
import uuid

import psutil

from tests.harness import ACTORSCHED, require, require_program, until

_WITH_CLOCK = """
import os, runpy, sys, time
path = sys.argv.pop(1)
def setting():
    return float(os.readlink(path))
{}
runpy.run_module("actorsched", run_name="__main__")
"""


def on_another_host():
    return _in_namespace("--uts", "hostname elsewhere")


def after_a_reboot(cluster):
    (boot_id := cluster.root / "boot_id").write_text(f"{uuid.uuid4()}\n")
    return _in_namespace("--mount", f"mount --bind '{boot_id}' /proc/sys/kernel/random/boot_id")


def with_a_small_disk(folder, size):
    return _in_namespace("--mount", f"mount -t tmpfs -o size={size},mode=700 tmpfs '{folder}'")


def _in_namespace(kind, setup):
    require_program("unshare")
    for as_root in [], ["--map-root-user"]:
        words = ["unshare", *as_root, kind, "sh", "-c", f'{setup} && exec "$@"', "sh"]
        if subprocess.run([*words, "true"], capture_output=True).returncode == 0:
            return [*words, *ACTORSCHED]
    return require(False, f"the right to `unshare {kind}`")


class _Clock:
    """Of a node that is started with `program`."""

    def __init__(self, path):
        self._path = path
        self.program = [sys.executable, "-P", "-c", _WITH_CLOCK.format(self.patch), str(path)]
        self.set(0)

    def set(self, seconds):
        (new := self._path.with_suffix(".new")).symlink_to(str(seconds))
        new.replace(self._path)


class WallClock(_Clock):
    """It runs, so many seconds ahead."""

    patch = """
real = time.time
time.time = lambda: real() + setting()
time.time_ns = lambda: int(time.time() * 1e9)"""


class StillClock(_Clock):
    """A worker's clock for leases and limits. It stands still, so a slow machine runs into none of them."""

    patch = """
time.clock_gettime = lambda _: 1000 + setting()
from actorsched.nodes.worker.worker import Worker
send_after = Worker.send_after  # Its alarms cannot know when the clock will be set.
Worker.send_after = lambda self, delay, message: send_after(self, min(delay, 0.05), message)"""


def shut_down(processes):
    """As init does: TERM to all of them at once. `processes` is a function that finds them."""
    _signal_all(processes(), signal.SIGTERM)
    until(lambda: not processes(), "the machine to shut down")


def cut_the_power(processes):
    _signal_all(processes(), signal.SIGSTOP)  # So that none can react to another's death.
    until(lambda: not _signal_all(processes(), signal.SIGKILL), "the machine to die")


def _signal_all(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    return processes
