"""A crash in any actor of the worker's tree is logged and contained."""

import pytest

from tests.worker.support import Family, Rig, worker_of


@pytest.fixture
def rig(cluster):
    cluster.crashes_expected = True
    cluster.distributor()
    return Rig(cluster)


def crash(rig, actor):
    rig.arm(actor)
    rig.node.await_log(f"crashed: RuntimeError('planted in {actor}')")


def test_no_job_notices_a_crash_of_an_actor_that_holds_none(cluster, rig):
    worker = worker_of(rig.node)
    job = Family(cluster, first="echo before", then="echo after")
    run = job.started()

    crash(rig, "sweeper")
    crash(rig, "sensors")
    rig.arm("uplink")  # These two act only when the connection has been lost.
    rig.arm("folder")
    crash(rig, "peer")

    for actor in "sweeper", "sensors", "uplink", "folder":
        rig.node.await_log(f"restarting {actor}, which exited with RuntimeError('planted in {actor}')")
    rig.node.await_log("connected to", times=2)
    assert len(run.survivors) == 4
    assert job.finish() == ["succeeded"]
    assert not run.survivors
    assert cluster.ask("logs", job.id) == "before\nafter\n"
    assert [(it["state"], it["pid"]) for it in cluster.json("workers")] == [("ready", worker.pid)]


def test_a_crashed_job_actor_costs_its_own_attempt_and_no_other(cluster, rig):
    sibling = Family(cluster)
    spared = sibling.started()
    job = Family(cluster, then="echo news; [ $ACTORSCHED_ATTEMPT = 2 ] || sleep 1000")
    job.started()

    rig.arm("job")
    job.gate.tell()

    assert job.started().attempt == 2
    assert job.finish() == ["lost", "succeeded"]
    assert "JobActor crashed: RuntimeError('planted in job')" in rig.node.log
    assert "planted in job" in cluster.show(job.id)["attempts"][0]["reason"]
    assert len(spared.survivors) == 4
    assert sibling.finish() == ["succeeded"]


def test_a_crashed_worker_actor_has_its_jobs_killed_and_run_again(cluster, rig):
    worker = worker_of(rig.node)
    job = Family(cluster)
    job.known_to_run()

    crash(rig, "worker")

    assert job.started().attempt == 2
    assert job.finish() == ["lost", "succeeded"]
    assert "was restarted after a crash" in cluster.show(job.id)["attempts"][0]["reason"]
    assert [it["pid"] for it in cluster.json("workers")] == [worker.pid]


def test_a_tree_that_keeps_crashing_is_replaced_by_a_new_process(cluster, rig):
    worker = worker_of(rig.node)
    for times in range(1, 7):
        rig.arm("worker")
        rig.node.await_log("worker crashed: RuntimeError", times)
    rig.node.await_log("the worker exited with code")
    assert cluster.cli("run", "--", "sh", "-c", "echo $PPID").stdout != f"{worker.pid}\n"


def test_a_worker_that_is_slow_to_exit_does_not_connect_again_after_its_goodbye(rig):
    rig.arm("a sensor")
    rig.node.await_log("a sensor hangs")
    rig.node.terminate()
    assert rig.node.wait() == 0
    assert rig.node.log.count("connected to") == 1 and "lost the connection" not in rig.node.log
