"""What a worker measures: of its jobs, and of its machine."""

import os
import sys

import psutil
import pytest

from actorsched.nodes.worker.capacity import cgroup_quotas, usable_cpus
from tests.harness import until
from tests.worker.support import FOREVER, worker_of

MIB = 1 << 20
BURN = "import time\nwhile time.process_time() < 0.4: pass\n"


def only_attempt(cluster, job, code=0):
    cluster.wait(job, code=code)
    (attempt,) = cluster.show(job)["attempts"]
    return attempt


def test_run_time_cpu_time_and_peak_memory_are_those_of_the_job(shared):
    hog = shared.submit(f"{sys.executable} -c \"bytearray(b'x') * {150 * MIB}\n{BURN}\"; true")
    sleeper, brief = shared.submit("sleep 1.5"), shared.submit("true")
    hog, sleeper, brief = (only_attempt(shared, job) for job in (hog, sleeper, brief))

    assert 0.4 <= hog["cpu_time"] <= hog["run_time"] + 0.05
    assert 150 * MIB < hog["peak_memory"] < 190 * MIB
    assert sleeper["cpu_time"] < 0.2
    assert sleeper["run_time"] >= 1.5
    assert sleeper["ended"] - sleeper["started"] == pytest.approx(sleeper["run_time"], abs=0.001)
    for tiny in sleeper, brief:  # The kernel's own figure for these is the size of the worker.
        assert tiny["peak_memory_below"] if tiny["peak_memory"] is None else tiny["peak_memory"] < 8 * MIB


def test_the_cpu_time_of_a_stopped_job_includes_children_that_nobody_waited_for(shared):
    said = shared.channel()
    (shared.work / "burn.py").write_text(f"{BURN}print(flush=True)\ntime.sleep(1000)")
    job = shared.submit(f"trap '' TERM; {sys.executable} burn.py > {said.path}; true", "--grace", "1s")
    said.hear()
    shared.ask("cancel", job)
    assert only_attempt(shared, job, code=1)["cpu_time"] >= 0.35


def test_a_worker_reports_its_load(shared):
    shared.await_state(job := shared.submit(FOREVER, "--slots", "2"), "running")
    (worker,) = until(lambda: [it for it in shared.json("workers") if it["load"]["memory_total"]], "a load")
    assert (worker["slots"], worker["running"], worker["pid"]) == (2, 1, worker_of(shared.nodes[-1]).pid)
    assert 0 < worker["load"]["memory_used"] < worker["load"]["memory_total"] == psutil.virtual_memory().total
    assert 0 <= worker["load"]["cpu_percent"] <= 100
    shared.ask("cancel", job)


def test_slots_default_to_the_cpus_that_the_worker_may_run_on(cluster):
    one = {min(os.sched_getaffinity(0))}
    cluster.start("worker", preexec_fn=lambda: os.sched_setaffinity(0, one)).await_log("has 1 slot and")


@pytest.mark.parametrize(("slurm", "slots"), [("3", 3), ("64", 5), ("0", 1), ("", 5), ("4(x2)", 5)])
def test_slots_default_to_the_least_that_affinity_slurm_and_cgroups_allow(monkeypatch, slurm, slots):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setattr("actorsched.nodes.worker.capacity.cgroup_quotas", lambda *_: [5.5, 7])
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", slurm)
    assert usable_cpus() == slots


def test_quotas_are_read_from_the_cgroup_and_those_above_it_in_both_versions(tmp_path):
    files = {
        "a/cpu.max": "250000 100000\n",
        "a/b:c/cpu.max": "max 100000\n",
        "other/cpu.max": "100000 100000\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        "cpu,cpuacct/job/cpu.cfs_quota_us": "150000\n",
        "cpu,cpuacct/job/cpu.cfs_period_us": "50000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cgroup_quotas("5:cpuset:/other\n4:cpu,cpuacct:/job\n0::/a/b:c\n", tmp_path) == [3, 2.5]


def test_descriptors_and_memory_stay_flat_over_many_jobs(shared):
    worker = worker_of(shared.nodes[-1])

    def after(count):
        shared.cli("run", "--array", f"1-{count}", "--", "echo", "{index}")
        return worker.num_fds(), worker.memory_info().rss

    descriptors, memory = after(1200)  # That fills its backlog.
    later_descriptors, later_memory = after(3600)
    assert later_descriptors <= descriptors + 4  # A thread may be reading a file.
    assert later_memory < memory + 3600 * 1300
