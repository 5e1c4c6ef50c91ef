import pytest

from tests.gpus.fakes import GPU_IS_LOST, HANG, FakeGpus
from tests.gpus.support import await_gpus
from tests.worker.support import outcomes


@pytest.fixture
def gpus(cluster):
    cluster.distributor()
    return FakeGpus(cluster, 2)


def start_job(cluster, gpus, *options):
    """Returns a job that is to fail at first, the index of its GPU, and what lets it go on."""
    events, gate = cluster.channel(), cluster.channel()
    first = f"{events.say('$CUDA_VISIBLE_DEVICES')}; {gate.wait}; exit 1"
    job = cluster.submit(f"if [ $ACTORSCHED_ATTEMPT = 1 ]; then {first}; fi", "--gpus", 1, *options)
    return job, [gpus.uuid(0), gpus.uuid(1)].index(events.hear()), gate


def only(index, state):
    return [state if it == index else "ready" for it in range(2)]


def test_a_gpu_whose_probe_fails_or_hangs_at_the_start_gets_no_job_until_it_is_resumed_and_passes(
    cluster, gpus
):
    gpus.fail_cuda(0, 999)
    gpus.fail_cuda(1, HANG)
    cluster.worker(2, "--hook-timeout", "3s", name="w", env=gpus.env)
    job = cluster.submit("echo $CUDA_VISIBLE_DEVICES", "--gpus", 1)
    reasons = [it["reason"] for it in await_gpus(cluster, "w", "drained", "drained")["gpus"]]
    assert reasons == [
        "the CUDA probe of GPU 0 failed: cuInit returned 999",
        "the CUDA probe of GPU 1 did not end within 3 s",
    ]
    gpus.fail_cuda(1, 0)
    cluster.cli("resume", "w")
    cluster.wait(job)
    assert cluster.ask("logs", job).strip() == gpus.uuid(1)
    await_gpus(cluster, "w", "drained", "ready")


def test_gpus_wait_for_a_driver_that_is_still_starting_and_nothing_is_drained_or_repaired(cluster, gpus):
    for index in 0, 1:
        gpus.fail_cuda(index, 802)
    worker = cluster.worker(2, "--on-fault", "true", name="w", env=gpus.env)
    job = cluster.submit("true", "--gpus", 2)
    worker.await_log("CUDA is not ready yet", times=2)
    cluster.cli("run", "--", "true")
    assert "returned 802" in await_gpus(cluster, "w", "busy", "busy")["gpus"][0]["reason"]
    for index in 0, 1:
        gpus.fail_cuda(index, 0)
    cluster.wait(job)
    assert not {"drained", "repair"} & {it["event"] for it in cluster.json("events")}


def test_the_drivers_milder_recovery_actions_let_a_job_finish(cluster, gpus):
    cluster.worker(name="w", env=gpus.env)
    await_gpus(cluster, "w", "ready", "ready")
    events, gate = cluster.channel(), cluster.channel()
    job = cluster.submit(f"{events.say()}; {gate.wait}", "--gpus", 2)
    events.hear()
    for action, state in (5, "busy"), (0, "ready"), (4, "drained"):
        gpus.set(0, recovery=action)
        await_gpus(cluster, "w", state, "ready")
    gate.tell()
    cluster.wait(job)
    assert outcomes(cluster, job) == ["succeeded"]


def test_a_failed_job_is_refunded_only_if_cuda_fails_too_whatever_its_python_settings(cluster, gpus):
    cluster.worker(name="w", env=gpus.env)
    await_gpus(cluster, "w", "ready", "ready")
    job, _, gate = start_job(cluster, gpus, "--env", "PYTHONHOME=/nowhere")
    gate.tell()
    cluster.wait(job, code=1)

    job, index, gate = start_job(cluster, gpus, "--env", "PYTHONHOME=/nowhere")
    gpus.fail_cuda(index, 3)
    gate.tell()
    cluster.wait(job)
    assert outcomes(cluster, job) == ["evicted", "succeeded"]
    assert "cuInit returned 3" in await_gpus(cluster, "w", *only(index, "drained"))["reason"]


def test_the_probe_runs_in_the_jobs_own_environment(cluster, gpus):
    worker = cluster.worker(name="w", env=gpus.env)
    cluster.submit("exit 1", "--gpus", 1, "--env", "FAKE_CUDA_ERROR=34")
    worker.await_log("cuInit returned 34")


def test_xid_and_ecc_events_evict_for_free_and_drain_the_gpu_or_the_node_as_they_call_for(cluster, gpus):
    cluster.worker(name="w", env=gpus.env)
    await_gpus(cluster, "w", "ready", "ready")
    for xid, state in (94, "ready"), (48, "drained"):
        job, index, _ = start_job(cluster, gpus)
        gpus.xid(index, 13)
        gpus.xid(index, xid, ecc=1)
        cluster.wait(job)
        assert f"Xid {xid}" in cluster.show(job)["attempts"][0]["reason"]
        await_gpus(cluster, "w", *only(index, state))
    gpus.set(1 - index, recovery=1)
    await_gpus(cluster, "w", "drained", "drained")
    gpus.xid(0, 79)
    assert "fallen off the bus" in cluster.await_worker("w", "drained")["reason"]


def test_on_fault_has_the_driver_to_itself_and_the_gpus_are_discovered_anew_afterwards(cluster, gpus):
    events, gate = cluster.channel(), cluster.channel()
    repair = f"flock -n {gpus.device} true; {events.say('$? $ACTORSCHED_FAULT_GPUS')}; {gate.wait}"
    gpus.set(0, recovery=1)
    gpus.set(1, error=GPU_IS_LOST)
    worker = cluster.worker(1, "--on-fault", repair, name="w", env=gpus.env, ready=False)
    assert events.hear() == f"0 {gpus.uuid(0)}"
    gpus.set(0, recovery=0)
    gpus.set(1, error=0)
    gate.tell()
    worker.await_log("offering GPU 1")
    cluster.cli("run", "--gpus", 1, "--", "true")
