"""A GPU that a probe has drained comes back by itself when CUDA works again."""

import pytest

from tests.gpus.fakes import FakeGpus
from tests.gpus.support import await_gpus
from tests.worker.support import outcomes


@pytest.fixture
def gpus(cluster):
    cluster.distributor()
    return FakeGpus(cluster, 1)


@pytest.mark.parametrize("restarts", [False, True])
def test_after_it_has_failed_the_probe_at_the_start(cluster, gpus, restarts):
    gpus.fail_cuda(0, 999)
    worker = cluster.worker(name="w")
    await_gpus(cluster, "w", "drained")
    if restarts:
        worker.terminate()
        worker.wait()
    gpus.fail_cuda(0, 0)
    if restarts:
        cluster.worker(name="w")
    await_gpus(cluster, "w", "ready")
    cluster.cli("run", "--gpus", 1, "--", "true")


def test_after_a_job_has_failed_while_the_driver_was_not_ready(cluster, gpus):
    worker = cluster.worker(name="w")
    await_gpus(cluster, "w", "ready")
    gpus.fail_cuda(0, 802)
    job = cluster.submit("[ $ACTORSCHED_ATTEMPT = 2 ]", "--gpus", 1)
    worker.await_log("fault: the CUDA probe", times=2)  # The job's, and then the worker's own.
    await_gpus(cluster, "w", "drained")
    gpus.fail_cuda(0, 0)
    await_gpus(cluster, "w", "ready")
    cluster.wait(job)
    assert outcomes(cluster, job) == ["evicted", "succeeded"]
