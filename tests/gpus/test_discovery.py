import ctypes.util
import os

import pytest

from tests.gpus.fakes import GIB, GPU_IS_LOST, HANG, NO_PERMISSION, VERSION_MISMATCH, FakeGpus
from tests.gpus.support import await_gpus, worker_info
from tests.harness import until

SHOW = "sh", "-c", "echo $CUDA_VISIBLE_DEVICES"


def test_jobs_get_uuids_from_the_visible_set_and_mig_instances_are_devices(cluster):
    gpus = FakeGpus(cluster, 5, mig={4: [0, 1, 3, 6]})
    gpus.set(0, error=NO_PERMISSION)  # So CUDA's 0 is NVML's 1.
    gpus.set(2, error=GPU_IS_LOST)
    gpus.set(3, percent=37, used=GIB // 4)
    cluster.distributor()
    cluster.worker(name="w", env=gpus.env | {"CUDA_VISIBLE_DEVICES": f"2,{gpus.uuid(1)[:12]},1,3"})
    worker = await_gpus(cluster, "w", *["ready"] * 6)

    assert [gpu["index"] for gpu in worker["gpus"]] == ["3", "1", "4:0", "4:1", "4:3", "4:6"]
    assert worker["gpus"][5]["id"] == gpus.uuid((4, 6))
    assert worker["reason"] == "GPU 2 does not answer: GPU is lost"
    given = cluster.cli("run", "--gpus", 2, "--", *SHOW, env={"CUDA_VISIBLE_DEVICES": "7"}).stdout
    assert sorted(given.strip().split(",")) == sorted([gpus.uuid(1), gpus.uuid(3)])
    assert cluster.cli("run", "--", *SHOW).stdout == "\n"
    until(lambda: worker_info(cluster, "w")["gpus"][0]["percent"] == 37, "the load to be reported")


@pytest.mark.skipif(bool(ctypes.util.find_library("nvidia-ml")), reason="this machine has NVML")
def test_without_nvml_gpus_are_taken_on_trust_and_never_probed(cluster):
    cluster.distributor()
    cluster.worker(2, "--gpus", 1, "--label", "a", "--label", "b", env={"CUDA_VISIBLE_DEVICES": "3,1"})
    done = cluster.cli("run", "--gpus", 1, "--on", "b", "--", *SHOW[:2], SHOW[2] + "; exit 5", code=5)
    assert done.stdout == "3\n"


@pytest.mark.parametrize(
    ("error", "shown"), [(HANG, "has not answered"), (VERSION_MISMATCH, "version mismatch")]
)
def test_when_nvml_hangs_or_fails_the_reason_is_shown_and_the_rest_goes_on(cluster, error, shown):
    gpus = FakeGpus(cluster, 1)
    gpus.fail_nvml(error)
    cluster.distributor()
    worker = cluster.worker(name="w", env=gpus.env)
    cluster.cli("run", "--", "true")
    worker.await_log(shown)
    until(lambda: shown in (worker_info(cluster, "w")["reason"] or ""), "the reason to be shown")
    if error != HANG:
        gpus.fail_nvml(0)
        assert await_gpus(cluster, "w", "ready")["reason"] is None
    worker.terminate()
    assert worker.wait() == 0 and "lost the connection" not in worker.log


def test_a_gpu_that_someone_else_fills_is_passed_over_until_it_is_free_and_our_own_job_does_not_count(
    cluster,
):
    gpus, events, gate = FakeGpus(cluster, 2), cluster.channel(), cluster.channel()
    gpus.set(0, used=40 * GIB, pid=os.getpid())
    cluster.distributor()
    cluster.worker(name="w", env=gpus.env)

    def reason():  # At first, it may be busy with its probe.
        return await_gpus(cluster, "w", "busy", "ready")["gpus"][0]["reason"]

    until(lambda: str(os.getpid()) in reason(), "the other process to be named")
    job = cluster.submit(
        f"{events.say('$$ $CUDA_VISIBLE_DEVICES')}; {gate.wait}", "--gpus", 1, "--array", "1-2"
    )
    pid, gpu = events.hear().split()
    assert gpu == gpus.uuid(1)

    gpus.set(1, used=70 * GIB, pid=pid)
    gpus.set(0, used=GIB // 4, pid=0)
    assert events.hear().split()[1] == gpus.uuid(0)
    assert [it["state"] for it in worker_info(cluster, "w")["gpus"]] == ["ready", "ready"]
    gate.tell(2)
    cluster.wait(job)


@pytest.mark.parametrize(
    ("options", "env", "states"),
    [
        ((), {}, ("busy", "ready")),
        (("--gpu-busy-check", "processes"), {}, ("ready", "ready")),
        (
            (),
            {"SLURM_JOB_ID": "7", "SLURM_JOB_GPUS": "0,1", "SLURM_JOB_END_TIME": "9" * 10},
            ("ready", "ready"),
        ),
    ],
)
def test_memory_that_no_process_explains_blocks_no_numa_gpu_and_none_in_a_slurm_job_or_with_the_option(
    cluster, options, env, states
):
    gpus = FakeGpus(cluster, 2)
    gpus.set(0, used=30 * GIB)
    gpus.set(1, used=30 * GIB, numa=1)
    cluster.distributor()
    cluster.worker(2, *options, name="w", env=gpus.env | env)

    def probed():
        found = worker_info(cluster, "w")["gpus"]
        return not any("probed" in (it["reason"] or "") for it in found) and found

    assert tuple(it["state"] for it in until(probed, "the probes to end")) == states
