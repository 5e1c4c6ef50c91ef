"""From a hook or a job that fails, to the drain, the repair and the return."""

import shlex
import sys

import pytest

FAULT = f"{shlex.quote(sys.executable)} -m actorsched fault"


def workers(cluster):
    return {it["name"]: it["state"] for it in cluster.json("workers")}


def test_a_node_whose_prolog_fails_is_drained_with_its_last_words_and_the_job_moves_on(cluster, notices):
    cluster.worker(2, "--prolog", "echo looking; echo no device >&2; exit 1", name="sick")
    job = cluster.submit("echo $ACTORSCHED_WORKER", "--once")
    assert "no device" in notices("drained")["reason"]
    assert "no device" in cluster.show(job)["reason"]
    cluster.worker(1, name="sound")
    cluster.wait(job)
    assert cluster.ask("logs", job) == "sound\n"
    assert workers(cluster) == {"sick": "drained", "sound": "ready"}


@pytest.mark.parametrize(("script", "env"), [("true", "BAD=1"), (f"{FAULT} 'bad input'", "BAD=")])
def test_one_bad_job_or_environment_fails_and_leaves_every_node_in_use(cluster, script, env):
    cluster.distributor()
    for name in "abc":
        cluster.worker(1, "--prolog", 'test -z "$BAD"', name=name)
    cluster.cli("run", "--array", "1-3", "--", "true")
    single = cluster.submit(script, "--env", env)
    cluster.wait(single, code=1)
    assert "so the job is the cause" in cluster.show(single)["reason"]
    cluster.wait(sweep := cluster.submit(script, "--env", env, "--array", "1-6"), code=1)
    assert {it["state"] for it in cluster.json("jobs", sweep)} == {"failed"}
    assert not [it for it in cluster.json("workers") if it["drained_by"]]
    for name in "abc":  # Each holds back until it knows that its last fault has been heard.
        cluster.await_worker(name)


def reboot(cluster):
    """An --on-fault command that ends the worker, which its warden then starts again."""
    return f"echo >> {cluster.work}/reboots; kill -9 $PPID"


def test_a_node_that_a_reboot_cures_returns_by_itself(cluster, notices):
    cluster.worker(1, "--on-fault", reboot(cluster), name="box")
    job = cluster.submit(f"test -e reboots || {FAULT} cudaGetDeviceCount returned 3")
    assert "cudaGetDeviceCount returned 3" in notices("drained")["reason"]
    assert notices("returned")["worker"] == "box"
    cluster.wait(job)
    assert [it["outcome"] for it in cluster.show(job)["attempts"]] == ["evicted", "succeeded"]


def test_a_node_that_no_reboot_cures_stops_rebooting(cluster, notices):
    cluster.worker(1, "--prolog", "false", "--on-fault", reboot(cluster), name="box")
    job = cluster.submit("true")
    assert "waits for `resume`" in notices("repair_abandoned")["reason"]
    assert (cluster.work / "reboots").read_text() == "\n" * 3
    assert (workers(cluster), cluster.show(job)["state"]) == ({"box": "drained"}, "queued")


def test_a_node_that_its_health_check_drained_returns_when_that_passes(cluster, notices):
    check = f"cat {cluster.work}/healthy"
    cluster.worker(1, "--health-check", check, "--health-interval", "0.1s", name="box", ready=False)
    job = cluster.submit("true")
    assert "No such file" in notices("drained")["reason"]
    assert cluster.show(job)["attempts"] == []
    (cluster.work / "healthy").touch()
    assert "passes again" in notices("returned")["reason"]
    cluster.wait(job)
