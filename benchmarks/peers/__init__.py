"""Other schedulers. Each runs in a Python environment and a network namespace of its own."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.peers.timing import Figures

ENVIRONMENT = Path(os.environ.get("BENCHMARK_PEERS", ".venv-peers")).absolute()
PACKAGES = "ray", "hyperqueue", "distributed", "pandas", "scikit-learn", "torch==2.13.0"
VERSIONS: dict[str, str] = {}  # Of those that have run.

# Some of them listen on every interface. The pid namespace ends whatever they leave running.
_ISOLATE = "unshare", "--map-root-user", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"
_SET_UP = 'ip link set lo up && ip addr add 127.0.0.2/8 dev lo && hostname localhost && exec "$@"'


@contextlib.contextmanager
def peer(name: str, slots: int = 2) -> Iterator[Callable[[str, int], Figures]]:
    """Starts it. Yields a function that has it time so many jobs of a workload."""
    python, script = _python(), Path(__file__).with_name("drive.py")
    with tempfile.TemporaryDirectory(prefix="peer-") as folder, open(Path(folder, "log"), "w+") as log:
        command = [*_ISOLATE, "sh", "-c", _SET_UP, "sh", str(python), str(script), name, str(slots)]
        env = os.environ | {"HOME": folder, "PATH": f"{python.parent}:{os.environ['PATH']}"}
        pipes = subprocess.PIPE
        with subprocess.Popen(
            command, stdin=pipes, stdout=pipes, stderr=log, cwd=folder, env=env, text=True
        ) as driver:

            def run(workload: str, count: int) -> Any:
                assert driver.stdin and driver.stdout
                print(workload, count, file=driver.stdin, flush=True)
                if not (answer := driver.stdout.readline()):
                    raise SystemExit(f"{name} failed:\n{Path(log.name).read_text()[-3000:]}")
                return json.loads(answer)

            try:
                yield run
                VERSIONS[name] = VERSIONS.get(name) or run("version", 0)
            finally:
                driver.kill()


def site_packages() -> str:
    return str(next(_python().parents[1].glob("lib/python*/site-packages")))


def _python() -> Path:
    if not (python := ENVIRONMENT / "bin" / "python").exists():
        print(f"installing {', '.join(PACKAGES)} in {ENVIRONMENT}", file=sys.stderr)
        try:
            subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
        except BaseException:
            shutil.rmtree(ENVIRONMENT, ignore_errors=True)
            raise
    return python
