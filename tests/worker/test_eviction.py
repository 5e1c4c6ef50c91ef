"""A worker that is told to leave warns its jobs and has them requeued, at no cost to them."""

import contextlib
import os
import shlex
import signal
import sys

import psutil
import pytest

from tests.harness import DEADLINE, IDLE, is_running, until
from tests.worker.support import Family, is_stopped, outcomes, worker_of

FREEZES_AT_A_STOP = [
    sys.executable,
    "-Pc",
    """
from actorsched.nodes.worker.jobs.job import JobActor
on_stop = JobActor._on_stop
def freeze_first(job, stop):
    job._services.warden.freeze()
    print("froze", flush=True)
    return on_stop(job, stop)
JobActor._on_stop = freeze_first
from actorsched.cli.main import main; main()""",
]


@pytest.fixture
def leaver(cluster):
    cluster.distributor("--lease", "5m")
    return cluster.worker(4, name="leaver")


def test_any_exit_after_the_eviction_signal_is_an_eviction_and_fails_only_a_once_job(cluster, leaver):
    jobs = [
        Family(cluster, "--evict-signal", "USR1", first="trap 'echo saved; exit 0' USR1"),
        Family(cluster, first="trap 'echo saved; exit 3' TERM"),
        Family(cluster, "--grace", "0.5s", first="echo saved; trap '' TERM"),
    ]
    once = Family(cluster, "--once")
    runs = [job.started() for job in (*jobs, once)]

    leaver.terminate()

    assert leaver.wait(DEADLINE) == 0
    assert not [pid for run in runs for pid in run.survivors]
    assert cluster.json("workers") == []
    assert not list(cluster.tmp.iterdir())
    shown = cluster.show(once.id)
    assert shown["state"] == "failed"
    assert shown["reason"] == "worker leaver was shut down; a --once job is not started again"
    cluster.worker(4)
    for job, status in zip(jobs, [(0, None), (3, None), (None, signal.SIGKILL)], strict=True):
        assert job.started().attempt == 2
        assert job.finish() == ["evicted", "succeeded"]
        first = cluster.show(job.id)["attempts"][0]
        assert (first["exit_code"], first["signal"]) == status
        assert cluster.ask("logs", job.id, "--attempt", "1") == "saved\n"


def test_a_job_that_is_signalled_together_with_its_worker_uses_no_retry(cluster, leaver):
    job = Family(cluster)
    run = job.started()
    nodes = worker_of(leaver).pid, leaver.pid

    for pid in *run[2:], *nodes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)

    assert leaver.wait(DEADLINE) == 0
    assert (cluster.show(job.id)["state"], outcomes(cluster, job.id)) == ("queued", ["evicted"])


def test_a_job_that_answers_the_shared_signal_before_its_worker_does_has_not_succeeded(cluster, leaver):
    job = Family(cluster, first="trap 'exit 0' TERM")
    run, worker = job.started(), worker_of(leaver)
    worker.suspend()
    until(lambda: is_stopped(worker.pid), "the worker to stop")
    os.kill(run.leader, signal.SIGTERM)
    worker.terminate()
    until(lambda: not is_running(run.leader), "the job to exit")

    worker.resume()

    assert leaver.wait(DEADLINE) == 0
    assert outcomes(cluster, job.id) == ["evicted"]


def test_a_job_that_is_killed_while_its_worker_stays_has_failed(cluster, leaver):
    job = Family(cluster)
    os.kill(job.started().leader, signal.SIGKILL)
    assert job.finish(code=1) == ["failed"]


def test_a_second_ctrl_c_does_not_wait_for_the_grace(cluster, leaver):
    warned = cluster.channel()
    job = Family(
        cluster, "--grace", "1h", first=f"trap 'echo > {warned.path}; trap \"\" TERM; sleep 1000' TERM"
    )
    run = job.started()
    os.killpg(leaver.pid, signal.SIGINT)
    warned.hear()

    os.killpg(leaver.pid, signal.SIGINT)

    assert leaver.wait(DEADLINE) == 0
    assert not run.survivors
    # In its hurry, it waits only a moment for the distributor.
    assert until(lambda: list(filter(None, outcomes(cluster, job.id))), "its outcome") == ["evicted"]
    assert cluster.show(job.id)["state"] == "queued"


@pytest.mark.parametrize("code", [0, 1])
def test_a_job_that_heeds_slurms_signal_before_the_worker_has_its_own_is_evicted_with_its_checkpoint(
    cluster, code
):
    cluster.distributor()
    warden, events = cluster.worker(1), cluster.channel()
    save = f"echo half > $ACTORSCHED_CHECKPOINT; exit {code}"
    job = cluster.submit(f"cat $ACTORSCHED_CHECKPOINT && exit; trap '{save}' TERM; {events.say()}; {IDLE}")
    leader, worker = int(events.hear()), worker_of(warden)
    worker.send_signal(signal.SIGCONT)
    os.kill(leader, signal.SIGTERM)
    until(lambda: not psutil.pid_exists(leader), "the worker to reap the job")
    worker.terminate()
    warden.wait()
    cluster.worker(1, ready=False)
    cluster.wait(job)
    assert outcomes(cluster, job) == ["evicted", "succeeded"] and cluster.ask("logs", job) == "half\n"


@pytest.mark.parametrize("prefix", ["", "setsid -w"], ids=["in its group", "in another"])
def test_a_job_that_has_been_stopped_gets_its_signal_and_does_not_sit_out_its_grace(cluster, leaver, prefix):
    said = cluster.channel()
    stopping = f"trap 'echo heard; exit 1' TERM; {said.say()}; kill -STOP $$"
    job = cluster.submit(f"trap : TERM; {prefix} sh -c {shlex.quote(stopping)}", "--grace", "1h")
    pid = int(said.hear())
    until(lambda: is_stopped(pid), "the job to stop")

    cluster.ask("cancel", job)

    cluster.await_state(job, "cancelled")
    assert cluster.ask("logs", job) == "heard\n"


def test_a_job_that_is_frozen_while_it_is_being_stopped_is_not_continued(cluster):
    cluster.distributor("--lease", "5m")
    warden, said = cluster.worker(1, program=FREEZES_AT_A_STOP), cluster.channel()
    script = f"trap '{said.say('continued')}' CONT; trap : TERM; {said.say()}; {IDLE}"
    job = cluster.submit(script, "--grace", "1s")
    said.hear()

    cluster.ask("cancel", job)

    cluster.await_state(job, "cancelled")
    assert "froze" in warden.log and said.is_silent()
