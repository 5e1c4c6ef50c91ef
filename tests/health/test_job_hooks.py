import os
import signal

import pytest

from actorsched import Client
from tests.gpus.fakes import FakeGpus
from tests.harness import is_running, until
from tests.recovery.machines import StillClock
from tests.worker.support import FOREVER, is_stopped, orphan, outcomes, worker_of


@pytest.fixture(autouse=True)
def distributor(cluster):
    return cluster.distributor()


def test_hooks_run_in_the_jobs_folder_and_environment_with_its_gpus_for_commands_and_functions(cluster):
    gpus, folder = FakeGpus(cluster, 1), cluster.work / "job's"
    folder.mkdir()
    script = cluster.work / "hook"
    facts = "$ACTORSCHED_JOB_ID $MINE $CUDA_VISIBLE_DEVICES $ACTORSCHED_OUTCOME $ACTORSCHED_EXIT_CODE"
    script.write_text(f"#!/bin/sh\necho $1 {facts} >> log")
    script.chmod(0o755)
    cluster.worker(1, "--prolog", "./hook before", "--epilog", "./hook after")
    options = "--gpus", 1, "--cwd", folder, "--env", "MINE=x"
    cluster.cli("run", *options, "--", "sh", "-c", "echo job >> log; exit 3", code=3)
    with Client() as client:
        client.options(gpus=1, cwd=folder, env={"MINE": "y"}, reuse=True).submit(os.getpid).result()

    assert (folder / "log").read_text().replace(gpus.uuid(0), "GPU").splitlines() == [
        "before 1 x GPU",
        "job",
        "after 1 x GPU failed 3",
        "before 2 y GPU",
        "after 2 y GPU succeeded 0",
    ]


def test_the_epilog_of_a_job_that_removes_its_folder_runs_in_no_other(cluster):
    (folder := cluster.work / "brief").mkdir()
    cluster.worker(1, "--epilog", f"echo $ACTORSCHED_JOB_ID >> {cluster.work}/epilogs")
    cluster.wait(cluster.submit('rmdir "$PWD"', "--cwd", folder))
    cluster.wait(job := cluster.submit("true"))
    assert (cluster.work / "epilogs").read_text() == f"{job}\n"


@pytest.mark.parametrize(
    ("end", "timeout", "how"),
    [("exit 4", "1h", "exited with code 4"), (FOREVER, "10ms", "did not end within 0.01 s")],
)
def test_a_prolog_that_fails_drains_the_node_leaves_no_process_and_costs_the_job_nothing(
    cluster, end, timeout, how
):
    events, clock = cluster.channel(), StillClock(cluster.root / "clock")
    prolog = rf"daemon={orphan()}; seq 99999; printf 'no disk \377\n\n'; {events.say('$daemon')}; {end}"
    cluster.worker(1, "--prolog", prolog, "--hook-timeout", timeout, name="sick", program=clock.program)
    job = cluster.submit("echo $ACTORSCHED_WORKER >> ran", "--once")
    daemon = int(events.hear())
    clock.set(1)
    reason = cluster.await_worker("sick", "drained")["reason"]
    assert reason == f"its prolog {how}: 99998 | 99999 | no disk \ufffd"
    assert not is_running(daemon)
    cluster.worker(1, name="sound", ready=False)
    cluster.wait(job)
    assert (cluster.work / "ran").read_text() == "sound\n"


def test_a_hook_that_times_out_while_its_worker_is_stalled_keeps_its_last_words(cluster):
    events, gate, clock = cluster.channel(), cluster.channel(), StillClock(cluster.root / "clock")
    prolog = f"{events.say()}; {gate.wait}; echo mounting; {events.say()}; {FOREVER}"
    warden = cluster.worker(1, "--prolog", prolog, "--hook-timeout", "10ms", name="w", program=clock.program)
    job, worker = cluster.submit("true"), worker_of(warden)
    events.hear()
    worker.suspend()
    until(lambda: is_stopped(worker.pid), "the worker to stop")
    gate.tell()
    events.hear()
    clock.set(1)
    cluster.wait(job, "--timeout", "50ms", code=124)  # So that the hook's alarm is due.
    worker.resume()
    assert cluster.await_worker("w", "drained")["reason"] == "its prolog did not end within 0.01 s: mounting"


@pytest.mark.parametrize(("code", "expected"), [(0, ["succeeded"]), (1, ["evicted", "succeeded"])])
def test_an_epilog_that_fails_drains_the_node_and_refunds_a_failure_but_not_a_success(
    cluster, code, expected
):
    cluster.worker(1, "--epilog", "echo too hot >&2; false", name="sick")
    job = cluster.submit(f"[ $ACTORSCHED_WORKER = sound ] || exit {code}")
    assert cluster.await_worker("sick", "drained")["reason"] == "its epilog exited with code 1: too hot"
    if code:
        cluster.worker(1, name="sound", ready=False)
    cluster.wait(job)
    assert outcomes(cluster, job) == expected


def test_a_job_that_is_cancelled_or_cannot_start_drains_nobody_and_gets_only_the_hooks_that_it_should(
    cluster,
):
    events, gone = cluster.channel(), cluster.work / "gone"
    prolog = f"{events.say('$$')}; ${{SLOW:-true}}"
    cluster.worker(1, "--prolog", prolog, "--epilog", events.say("$ACTORSCHED_OUTCOME"), name="w")
    gone.mkdir()
    job = cluster.submit("true", "--cwd", gone, "--hold")
    gone.rmdir()
    cluster.ask("release", job)
    assert "cannot enter the folder" in cluster.await_state(job, "failed")["reason"]

    job = cluster.submit("true", "--env", f"SLOW={FOREVER}")
    prolog = int(events.hear())
    cluster.ask("cancel", job)
    cluster.await_state(job, "cancelled")
    assert not is_running(prolog)

    job = cluster.submit(f"{events.say('job')}; {FOREVER}")
    assert events.hear().isdecimal() and events.hear() == "job"
    cluster.ask("cancel", job)
    assert events.hear() == "cancelled"
    cluster.await_worker("w")


def test_time_in_which_a_hook_is_frozen_does_not_count(cluster):
    events, gate, clock = cluster.channel(), cluster.channel(), StillClock(cluster.root / "clock")
    hook = "--prolog", f"{events.say()}; {gate.wait}", "--hook-timeout", "0.1s"
    worker = cluster.worker(1, *hook, program=clock.program)
    job = cluster.submit("true")
    prolog = int(events.hear())
    worker.send_signal(signal.SIGTSTP)
    until(lambda: is_stopped(worker.pid), "the worker to be suspended")
    clock.set(1)
    cluster.wait(job, "--timeout", "0.1s", code=124)  # So that the hook's alarm is due.
    worker.send_signal(signal.SIGCONT)
    until(lambda: not is_stopped(prolog), "the prolog to be thawed")
    gate.tell()
    cluster.wait(job)
    assert outcomes(cluster, job) == ["succeeded"]


def test_a_shutdown_that_signals_the_epilog_too_drains_nobody(cluster, distributor):
    events = cluster.channel()
    worker = cluster.worker(1, "--epilog", f"{events.say()}; exec {FOREVER}")
    job = cluster.submit("true")
    os.kill(int(events.hear()), signal.SIGTERM)
    worker.terminate()
    worker.wait()
    assert outcomes(cluster, job) == ["succeeded"] and "drained" not in distributor.log
