"""A worker keeps to the GPUs that a real Slurm has given it, though nothing hides the others."""

import shlex

import pytest

from tests.allocators.support import add
from tests.gpus.fakes import FakeGpus
from tests.harness import ACTORSCHED, until


@pytest.fixture
def gpus(cluster):
    gpus = FakeGpus(cluster, 4)
    cluster.distributor()
    return gpus


def test_an_allocation_without_gpus_offers_none(cluster, gpus):
    add(cluster, "slurm", "--slots", 2)
    cluster.cli("run", "--", "true")
    assert [it["gpus"] for it in cluster.json("workers")] == [[]]


def test_slurm_is_asked_for_a_gpu_beside_a_resource_of_a_like_name(cluster, gpus):
    add(cluster, "slurm", "--gpus", 1, "--", "--gres=gpumem:20g")
    assert cluster.cli(
        "run", "--gpus", 1, "--", "printenv", "CUDA_VISIBLE_DEVICES"
    ).stdout.strip() == gpus.uuid(0)
    (asked,) = cluster.slurm_jobs(field="%b").values()
    assert "gpu:1" in asked


def test_a_script_of_ones_own_gets_only_its_gpus_whatever_it_inherits_or_tells_the_worker(
    cluster, slurm, gpus
):
    def sbatch(options, script, env=None):
        done = cluster.spawn(*options.split(), "--wrap", script, program=["sbatch"], env=env)
        assert done.wait() == 0

    def offered(name):
        worker = cluster.await_worker(name)
        return [gpu["index"] for gpu in worker["gpus"]], worker["reason"]

    worker = shlex.join([*map(str, ACTORSCHED), "worker", "--name"])
    from_a_step = {"CUDA_VISIBLE_DEVICES": "3", "SLURM_STEP_GPUS": "3", "SLURM_STEP_ID": "0"}
    sbatch("-w n1 --gres=gpu:3", "sleep 1000")
    until(lambda: cluster.slurm_jobs(states="RUNNING"), "someone else's job to take three GPUs")
    sbatch("-w n1 --gres=gpu:1", f"unset CUDA_VISIBLE_DEVICES; exec {worker} one")
    sbatch("-w n2", f"exec {worker} none --gpus 1", from_a_step)

    until(lambda: offered("one")[0] == ["3"], "the one GPU that was left to be offered")
    until(lambda: "ask Slurm" in (offered("none")[1] or ""), "the reason to be shown")
    assert offered("none")[0] == []
