"""Time limits, retirement and idleness."""

import itertools
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.worker import walltime
from tests.harness import DEADLINE, IDLE, until
from tests.recovery.machines import StillClock
from tests.worker.support import FOREVER, outcomes, worker_of


def saving(text):
    return f"echo {text} > $ACTORSCHED_CHECKPOINT.new; mv $ACTORSCHED_CHECKPOINT.new $ACTORSCHED_CHECKPOINT"


def test_before_its_time_is_up_a_worker_evicts_what_runs_and_the_job_resumes_elsewhere(cluster):
    cluster.distributor("--lease", "5m")
    said, clock = cluster.channel(), StillClock(cluster.root / "clock")
    save = f"{saving('step 7')}; {said.say()}"  # And then it goes on, until it is killed.
    script = f"cat $ACTORSCHED_CHECKPOINT && exit; trap '{save}' TERM; {said.say()}; {IDLE}"
    job, long = cluster.submit(script, "--grace", "1m"), cluster.submit("true", "--time", "1h")
    worker = cluster.worker(2, "--time-limit", "200s", program=clock.program, ready=False)
    said.hear()
    clock.set(138)  # It keeps the last 2 s for itself.
    said.hear()
    clock.set(198)
    assert worker.wait(DEADLINE) == 0
    assert cluster.show(long)["attempts"] == []
    cluster.worker(1, ready=False)
    cluster.wait(job)
    assert "reached its time limit" in cluster.show(job)["attempts"][0]["reason"]
    assert cluster.ask("logs", job) == "step 7\n"


def await_start(cluster, clock, job, now):
    """A job can speak before its worker has noted when it began, and it reports that a little later."""
    times = itertools.count(now, 0.005)
    until(lambda: clock.set(next(times)) or cluster.show(job)["state"] == "running", "the start")


def test_a_job_that_is_evicted_again_and_again_with_the_same_old_checkpoint_is_stopped(cluster):
    cluster.distributor("--lease", "5m")
    said, clock = cluster.channel(), StillClock(cluster.root / "clock")
    script = f"cat $ACTORSCHED_CHECKPOINT || {{ {saving(1)}; }}; {said.say()}; {FOREVER}"
    job = cluster.submit(script, "--grace", 0)
    for life in range(1, 5):  # Only in the first is the checkpoint new.
        worker = cluster.worker(1, "--time-limit", "200s", program=clock.program, ready=False)
        said.hear()
        await_start(cluster, clock, job, now=198 * (life - 1))
        clock.set(198 * life)
        worker.wait(DEADLINE)
    assert "can never finish" in cluster.show(job)["reason"]
    assert (cluster.show(job)["state"], outcomes(cluster, job)) == ("failed", ["evicted"] * 4)


def test_the_limit_comes_from_slurm_and_holds_across_a_restart(cluster):
    cluster.distributor()
    warden = cluster.worker(1, "--time-limit", "2h", env={"SLURM_JOB_END_TIME": str(int(time.time()) + 1000)})
    before = cluster.await_worker(warden.name)
    worker_of(warden).kill()
    warden.await_log("connected to", times=2)
    after = cluster.await_worker(warden.name)
    assert after["pid"] != before["pid"] and 900 < after["time_left"] < before["time_left"] < 995


@pytest.mark.parametrize(
    ("squeue", "seconds"),
    [
        ('[ "$*$SQUEUE_STATES" = "-h -j 12 -o %L" ] && echo Welcome && echo 1-02:03:04', 93784),
        ("echo UNLIMITED", None),
        ("echo 0:59; exit 1", None),
    ],
)
def test_an_older_slurm_is_asked(tmp_path, monkeypatch, squeue, seconds):
    (program := tmp_path / "squeue").write_text(f"#!/bin/sh\n{squeue}")
    program.chmod(0o755)
    variables = {"PATH": tmp_path, "SLURM_JOB_ID": 12, "SLURM_JOB_END_TIME": 5, "SQUEUE_STATES": "PD"}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    assert walltime.slurm_time_left() == seconds


def test_under_slurm_a_long_grace_ends_in_time_to_send_the_checkpoint(cluster):
    (program := cluster.work / "scontrol").write_text("#!/bin/sh\necho 'KillWait                = 1 sec'")
    program.chmod(0o755)
    cluster.distributor()
    slurm = {"SLURM_JOB_ID": "12", "PATH": f"{cluster.work}:{cluster.env['PATH']}"}
    warden, said = cluster.worker(env=slurm), cluster.channel()
    stubborn = f"trap '' TERM; {saving('saved')}; {said.say()}; sleep 600"
    job = cluster.submit(f"cat $ACTORSCHED_CHECKPOINT || {{ {stubborn}; }}", "--grace", "10m")
    said.hear()
    warden.terminate()
    assert warden.wait(45) == 0
    cluster.worker()
    cluster.wait(job)
    assert cluster.ask("logs", job) == "saved\n"


@given(st.integers(0, 400 * 86400) | st.integers(0, 4000))
def test_every_form_of_slurms_time_left_is_read(seconds):
    days, hours, rest = seconds // 86400, seconds // 3600 % 24, f"{seconds // 60 % 60:02}:{seconds % 60:02}"
    text = f"{days}-{hours:02}:{rest}" if days else f"{hours}:{rest}" if hours else rest.removeprefix("0")
    assert walltime.read_time_left(text + "\n") == seconds


def test_a_worker_retires_after_n_starts_even_if_it_is_restarted_in_between(cluster):
    cluster.distributor()
    warden = cluster.worker(2, "--retire-after", 3, env={"ACTORSCHED_LAUNCH": "x"})
    assert cluster.cli("run", "--shell", "--", "echo $ACTORSCHED_LAUNCH").stdout == "\n"
    worker_of(warden).kill()
    warden.await_log("connected to", times=2)
    cluster.submit("true", "--array", "1-5")
    assert warden.wait(DEADLINE) == 0
    assert [job["state"] for job in cluster.json("jobs")].count("succeeded") == 3


def test_a_retired_worker_finishes_its_job_and_waits_for_the_distributor_to_hear_of_it(cluster):
    distributor, gate = cluster.distributor(), cluster.channel()
    worker, job = cluster.worker(1), cluster.submit(gate.wait)
    cluster.await_state(job, "running")
    cluster.cli("retire", worker.name)
    worker.await_log("retiring")
    distributor.crash()
    gate.tell()
    worker.await_log("waiting for the distributor, to report")
    cluster.distributor()
    assert worker.wait(DEADLINE) == 0 and outcomes(cluster, job) == ["succeeded"]


def test_up_passes_repeated_options_on_and_does_not_restart_a_worker_that_has_left(cluster):
    cluster.cli("up", "--host", "127.0.0.1", "--label", "a", "--label", "b", "--retire-after", 1)
    cluster.cli("run", "--on", "a", "--on", "b", "--", "true")
    log = cluster.folder / "up.log"
    until(lambda: "left for good" in log.read_text(), "the worker to leave")
    assert cluster.json("workers") == [] and "restarting" not in log.read_text()


def test_an_idle_worker_leaves_even_if_it_never_found_a_distributor(cluster):
    worker = cluster.worker(1, "--idle-timeout", "50ms", ready=False)
    assert worker.wait(DEADLINE) == 0 and "idle for 0.05 s" in worker.log
