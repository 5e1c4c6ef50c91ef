"""Templates, `preload` and `reuse`."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from actorsched import Client, JobFailed
from tests.harness import DEADLINE, is_running, require_program, until


def leak(megabytes):
    sys.__dict__.setdefault("leaked", []).append(b"x" * (megabytes << 20))
    return os.getpid(), psutil.Process().memory_info().rss >> 20


def pids(executor, count):
    return [executor.submit(os.getpid).result() for _ in range(count)]


def test_a_leak_ends_with_its_call(client):
    sizes = [size for _, size in client.map(leak, [50] * 12)]
    assert max(sizes) - min(sizes) < 10


def test_reuse_keeps_a_process_for_that_many_calls(client):
    first, second, third, fourth, fifth = pids(client.options(reuse=2), 5)
    assert first == second != third == fourth != fifth
    assert len(set(pids(client.options(reuse=True), 6))) == 1


def test_a_reused_process_survives_an_exception_and_is_replaced_after_a_crash(client):
    executor = client.options(reuse=True)
    (before,) = pids(executor, 1)
    assert isinstance(executor.submit(int, "x").exception(), ValueError)
    assert pids(executor, 1) == [before]
    assert isinstance(executor.submit(os.abort).exception(), JobFailed)
    (after,) = pids(executor, 1)
    assert after != before

    os.kill(after, signal.SIGKILL)
    until(lambda: not psutil.pid_exists(after), "its template to reap it")
    assert pids(executor, 1) != [after]


def test_a_leaking_process_is_replaced_before_it_outgrows_its_memory_limit(client):
    executor = client.options(reuse=True, memory="200M")
    seen = [executor.submit(leak, 30).result() for _ in range(12)]
    assert 1 < len({pid for pid, _ in seen}) < 6
    assert max(size for _, size in seen) <= 200


def test_a_call_that_only_earlier_leaks_push_past_the_limit_runs_again_for_free(client, shared):
    def grow():
        leak(90)
        if len(sys.leaked) > 1:
            signal.pause()

    executor = client.options(reuse=True, memory="150M")
    executor.submit(leak, 55).result()
    (job := executor.submit(grow)).result()
    assert [attempt["outcome"] for attempt in shared.show(job.id)["attempts"]] == ["evicted", "succeeded"]


def test_processes_are_not_shared_between_environments_or_clients(client, shared, monkeypatch):
    executor = client.options(reuse=True)
    seen = pids(executor, 1) + pids(executor.options(env={"A": "1"}), 1)
    with Client(shared.folder) as other:
        seen += pids(other.options(reuse=True), 1)
    monkeypatch.setenv("B", "2")
    seen += pids(executor, 1)
    assert len(set(seen)) == 4
    until(lambda: sum(map(is_running, seen)) <= 2, "no more idle processes than slots")


def test_preload_imports_once_and_its_forks_draw_different_random_numbers(client, tmp_path, monkeypatch):
    (tmp_path / "heavy.py").write_text(
        f"import numpy.random; open({str(tmp_path / 'log')!r}, 'a').write('x')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    def draw(_):
        assert "heavy" in sys.modules
        return sys.modules["numpy"].random.rand(), __import__("random").random()

    draws = list(client.options(preload=["heavy"]).map(draw, range(6)))
    assert (tmp_path / "log").read_text() == "x"
    assert len({number for pair in draws for number in pair}) == 12


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import not_installed", "cannot preload risky on worker w1: ModuleNotFoundError"),
        ("import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()", "starts a thread"),
        ("import os; os.abort()", "SIGABRT while it started"),
    ],
)
def test_a_preload_that_cannot_serve_fails_its_calls_with_the_reason(
    client, tmp_path, monkeypatch, source, words
):
    (tmp_path / "risky.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(JobFailed, match=words):
        client.options(preload="risky").submit(print).result()


def test_a_template_never_serves_with_cuda_initialised(client, tmp_path, monkeypatch):
    require_program("gcc")
    source = "int ready; int cuInit(int f){ready=1;return 0;} int cuDeviceGetCount(int*n){return ready?0:3;}"
    command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    load = f"import ctypes; cuda = ctypes.CDLL({str(tmp_path / 'libcuda.so.1')!r})\n"
    Path("loads.py").write_text(load)
    Path("initialises.py").write_text(load + "cuda.cuInit(0)\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert client.options(preload="loads").submit(abs, -1).result() == 1
    with pytest.raises(JobFailed, match="importing initialises initialises CUDA"):
        client.options(preload="initialises").submit(print).result()


SCRIPT = """
import actorsched, model
with actorsched.Client() as client:
    ways = client, client.options(reuse=True), client.options(preload=["model"])
    print(*[way.submit(model.version).result() for way in ways])
"""


def test_a_module_beside_the_script_is_found_and_never_served_stale(shared, tmp_path):
    (tmp_path / "main.py").write_text(SCRIPT)
    for version in "1", "22":
        (tmp_path / "model.py").write_text(f"def version(): return {version}\n")
        run = shared.spawn(program=[sys.executable, str(tmp_path / "main.py")])
        assert run.communicate() == (f"{version} {version} {version}\n", "")


def test_a_stopped_workers_idle_processes_are_thawed_with_it(cluster):
    cluster.distributor("--lease", "1s")
    cluster.worker(1, name="w")
    with Client() as client:
        executor = client.options(reuse=True)
        (pid,) = pids(executor, 1)
        worker = psutil.Process(cluster.await_worker("w")["pid"])
        worker.suspend()
        until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED, "the warden to freeze it")
        worker.resume()
        assert pids(executor, 1) == [pid]


def test_a_call_whose_reused_process_dies_before_taking_it_runs_again_for_free(client, shared):
    executor = client.options(reuse=True)
    (pid,) = pids(executor, 1)
    os.kill(pid, signal.SIGSTOP)
    until(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED, "it to stop")
    shared.await_state((job := executor.submit(abs, -1)).id, "running")
    os.kill(pid, signal.SIGKILL)
    assert job.result() == 1


def test_a_reused_process_whose_call_heeds_the_signal_does_not_sit_out_the_grace(client):
    def tidy_up():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        signal.pause()

    with pytest.raises(JobFailed, match="time limit"):
        client.options(reuse=True, time=0.3, grace="1h").submit(tidy_up).result(DEADLINE)


def test_a_call_that_closes_stdout_does_not_break_the_next(client):
    executor = client.options(reuse=True)
    executor.submit(lambda: sys.stdout.close()).result()
    assert executor.submit(print, "still open").result() is None


def test_a_fork_that_fails_for_lack_of_memory_is_tried_again(client, shared, tmp_path, monkeypatch):
    Path("scarce.py").write_text(
        "import os\nreal = os.fork\ndef fork():\n os.fork = real\n raise OSError(12, 'no')\nos.fork = fork\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert client.options(preload="scarce").submit(os.getenv, "ACTORSCHED_ATTEMPT").result() == "1"
