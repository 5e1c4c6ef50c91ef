"""Programs that run actorsched as if on another host, after a reboot, or with a clock that is being set."""

import contextlib
import signal
import subprocess
import sys
import uuid

import psutil

from tests.harness import ACTORSCHED, require, require_program, until

_WITH_CLOCK = """
import os, runpy, sys, time
path, real = sys.argv.pop(1), time.time
time.time = lambda: real() + float(os.readlink(path))
time.time_ns = lambda: int(time.time() * 1e9)
runpy.run_module("actorsched", run_name="__main__")
"""


def on_another_host():
    return _in_namespace("--uts", "hostname elsewhere")


def after_a_reboot(cluster):
    (boot_id := cluster.root / "boot_id").write_text(f"{uuid.uuid4()}\n")
    return _in_namespace("--mount", f"mount --bind '{boot_id}' /proc/sys/kernel/random/boot_id")


def _in_namespace(kind, setup):
    require_program("unshare")
    for as_root in [], ["--map-root-user"]:
        words = ["unshare", *as_root, kind, "sh", "-c", f'{setup} && exec "$@"', "sh"]
        if subprocess.run([*words, "true"], capture_output=True).returncode == 0:
            return [*words, *ACTORSCHED]
    return require(False, f"the right to `unshare {kind}`")


class WallClock:
    def __init__(self, path):
        self._path = path
        self.program = [sys.executable, "-P", "-c", _WITH_CLOCK, str(path)]
        self.set(0)

    def set(self, seconds_ahead):
        (new := self._path.with_suffix(".new")).symlink_to(str(seconds_ahead))
        new.replace(self._path)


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
