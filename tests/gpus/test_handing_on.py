"""A GPU goes to the next job only when nothing of the last is left. A lock stands for its memory."""

import contextlib
import os

import pytest

from actorsched import Client
from tests.gpus.fakes import FakeGpus
from tests.gpus.support import await_gpus
from tests.harness import Cluster
from tests.worker.support import orphan

TAKE = "exec 9>>gpu; flock -n 9 || exit 1"


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("box") / "cluster")) as cluster:
        cluster.gpus = FakeGpus(cluster, 1)
        cluster.distributor()
        cluster.worker(4, name="w")
        await_gpus(cluster, "w", "ready")
        yield cluster


@pytest.fixture
def client(box, monkeypatch):
    monkeypatch.chdir(box.work)
    for name in "OMP_NUM_THREADS", "MKL_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)
    for name, value in box.variables.items():
        monkeypatch.setenv(name, value)
    with Client() as client:
        yield client


def test_a_daemon_of_the_last_job_is_dead_before_the_next_starts(box):
    box.cli("run", "--gpus", 1, "--array", "1-3", "--shell", "--", f"{TAKE}; : {orphan()}")


def test_an_idle_python_process_keeps_the_gpu_for_its_own_kind_and_ends_for_any_other_job(box, client):
    def hold():
        import atexit
        import builtins
        import fcntl
        import time

        if not hasattr(builtins, "gpu"):
            builtins.gpu = os.open("gpu", os.O_RDWR | os.O_CREAT)
            fcntl.flock(builtins.gpu, fcntl.LOCK_EX | fcntl.LOCK_NB)
            atexit.register(time.sleep, 0.2)  # As a driver is slow to let go.
        return os.getpid()

    whole, half = client.options(gpus=1, reuse=True), client.options(gpus=0.5, reuse=True)
    pids = [executor.submit(hold).result() for executor in (whole, whole, half)]
    assert pids[0] == pids[1] != pids[2]
    client.command(["sh", "-c", TAKE], gpus=1).result()


def test_a_package_that_is_preloaded_unasked_sees_the_calls_gpu_unless_it_initialises_cuda(
    box, client, monkeypatch
):
    (folder := box.work / "site-packages").mkdir()
    seen = "import os; seen = os.getpid(), os.environ['CUDA_VISIBLE_DEVICES']\n"
    (folder / "networkx.py").write_text(seen)
    (folder / "sympy.py").write_text(seen + "import ctypes; assert not ctypes.CDLL('libcuda.so.1').cuInit(0)")
    monkeypatch.syspath_prepend(folder)

    def harmless():
        import networkx

        return networkx.seen[0] != os.getpid(), networkx.seen[1]

    def initialising():
        import sympy

        return sympy.seen[0] != os.getpid(), sympy.seen[1]

    on_gpu, gpu = client.options(gpus=1, env=box.gpus.env), box.gpus.uuid(0)
    assert client.options(env=box.gpus.env).submit(harmless).result() == (True, "")
    for _ in range(2):
        assert on_gpu.submit(harmless).result() == (True, gpu)
        assert on_gpu.submit(initialising).result() == (False, gpu)


def test_a_preloaded_module_sees_the_thread_counts_but_no_gpu_and_the_call_sees_both(
    box, client, monkeypatch
):
    (box.work / "early.py").write_text("import os; seen = dict(os.environ)")
    monkeypatch.syspath_prepend(box.work)
    monkeypatch.setenv("MKL_NUM_THREADS", "7")
    names = "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "MKL_NUM_THREADS"

    def look():
        return [[env[name] for name in names] for env in (__import__("early").seen, os.environ)]

    granted = [box.gpus.uuid(0), "3", "7"]
    assert client.options(gpus=1, slots=3, preload=["early"]).submit(look).result() == [
        ["", "3", "7"],
        granted,
    ]
    assert (
        os.fsdecode(client.command(["printenv", *names], gpus=1, slots=3).result().stdout).split() == granted
    )
