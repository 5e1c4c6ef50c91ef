"""Worker or warden stops without dying, and the lease decides."""

import os
import shutil
import signal
import socket
import time

import pytest

from actorsched.nodes.protocol.clock import clock
from actorsched.nodes.worker.warden.launch_gate import Gate
from actorsched.nodes.worker.warden.warden_link import WardenLink
from tests.harness import IDLE, is_running, until
from tests.recovery.machines import StillClock
from tests.worker.support import Family, Rig, is_stopped, outcomes, worker_of


@pytest.fixture
def distributor(cluster):
    return cluster.distributor("--lease", "2s")


def test_a_stalled_workers_job_is_frozen_moves_and_is_killed_without_a_thaw(cluster, distributor):
    said, its_clock = cluster.channel(), StillClock(cluster.root / "clock")
    stalled = worker_of(cluster.worker(1, name="stalled", program=its_clock.program))
    first = f"trap 'touch thawed' CONT; {said.say()}; {IDLE}"
    job = cluster.submit(f"if [ $ACTORSCHED_ATTEMPT = 1 ]; then {first}; fi; cat /proc/$(cat pid)/stat")
    (cluster.work / "pid").write_text(stale := said.hear())

    stalled.suspend()
    its_clock.set(1.9)  # Its lease has not ended yet.
    until(lambda: is_stopped(int(stale)), "the job to be frozen")
    cluster.worker(1, name="other", ready=False)
    cluster.wait(job)
    assert cluster.ask("logs", job).split()[2] == "T"
    stalled.resume()
    until(lambda: not is_running(int(stale)), "the stale attempt to be killed")
    cluster.await_worker("stalled")
    assert not (cluster.work / "thawed").exists()
    assert outcomes(cluster, job) == ["lost", "succeeded"]


def test_with_nowhere_to_move_a_frozen_job_resumes_and_the_pause_is_not_counted(cluster, distributor):
    worker = worker_of(cluster.worker(name="stalled"))
    job = Family(cluster)
    run = job.known_to_run()

    worker.suspend()

    run.await_frozen()
    frozen_at = time.monotonic()
    cluster.await_state(job.id, "queued")
    frozen_for = time.monotonic() - frozen_at
    worker.resume()
    assert job.finish() == ["succeeded"]
    (attempt,) = cluster.show(job.id)["attempts"]
    assert attempt["run_time"] < time.time() - attempt["started"] - frozen_for


def test_a_once_job_waits_for_its_silent_worker(cluster, distributor):
    worker = worker_of(cluster.worker(name="stalled"))
    job = Family(cluster, "--once")
    run = job.known_to_run()
    cluster.worker(name="other")

    worker.suspend()

    distributor.await_log("stalled fell silent")
    run.await_frozen()
    assert cluster.cli("run", "--", "printenv", "ACTORSCHED_WORKER").stdout == "other\n"
    worker.resume()
    assert job.finish() == ["succeeded"]


def test_with_its_warden_stopped_the_worker_carries_on_and_freezes_its_jobs_itself(cluster, distributor):
    join = cluster.ask("join-string").strip()  # Without the folder it cannot renew its own lease.
    warden = cluster.worker(env={"ACTORSCHED_JOIN": join, "ACTORSCHED_DIR": ""})
    warden.send_signal(signal.SIGSTOP)
    job = Family(cluster)
    run = job.known_to_run()

    distributor.send_signal(signal.SIGSTOP)

    run.await_frozen()
    distributor.send_signal(signal.SIGCONT)
    run.await_thawed()
    warden.send_signal(signal.SIGCONT)
    assert job.finish() == ["succeeded"]


def test_ctrl_z_freezes_the_jobs_at_no_cost_to_their_time_limits_or_retries(cluster):
    cluster.distributor("--lease", "5m")
    its_clock = StillClock(cluster.root / "clock")
    warden = cluster.worker(program=its_clock.program)
    impatient = Family(cluster, first="trap 'exit 1' CONT")  # As if a timer of its own had run out.
    impatient.started()
    job = Family(cluster, "--time", "1m")
    run = job.started()

    os.killpg(warden.pid, signal.SIGTSTP)

    run.await_frozen()
    until(lambda: is_stopped(warden.pid), "the warden to stop")
    its_clock.set(120)
    os.killpg(warden.pid, signal.SIGCONT)
    assert job.finish() == ["succeeded"]
    assert impatient.started().attempt == 2
    assert impatient.finish() == ["lost", "succeeded"]


@pytest.mark.parametrize("options", [(), ("--output", "out")])
def test_a_worker_that_stalled_just_before_a_launch_cannot_go_through_with_it(cluster, distributor, options):
    rig = Rig(cluster, 1, name="stalled")
    worker = worker_of(rig.node)
    rig.arm("stall before a launch")
    job = cluster.submit("echo $ACTORSCHED_WORKER | tee -a ran", *options)
    until(lambda: is_stopped(worker.pid), "the stall")
    other = cluster.worker(name="other")
    cluster.wait(job)
    other.terminate()
    other.wait()
    until(lambda: not list(cluster.tmp.glob("*/gate/null")), "the warden to close the gate")

    worker.resume()

    cluster.await_worker("stalled")
    assert cluster.cli("run", "--", "cat", "ran").stdout == "other\n"
    assert cluster.ask("logs", job) == "other\n"


def test_a_freeze_in_the_middle_of_a_launch_does_not_hang_the_worker(cluster, distributor):
    rig = Rig(cluster)
    cluster.wait(cluster.submit("true; true"))
    rig.arm("hang in a launch")
    job = cluster.submit("echo >> ran")
    cluster.wait(job)
    assert (cluster.work / "ran").read_text() == "\n"


def test_a_program_that_hangs_as_it_is_loaded_holds_up_no_other_and_can_be_cancelled(cluster, distributor):
    Rig(cluster, 2).arm("hang in a launch")
    job = cluster.submit("echo >> ran")
    until(lambda: "does not answer" in (cluster.show(job)["reason"] or ""), "the job to wait")

    cluster.wait(cluster.ask("submit", "--", "/bin/true").strip())
    cluster.ask("cancel", job)

    cluster.await_state(job, "cancelled")
    assert not (cluster.work / "ran").exists()


def test_a_lease_that_ran_out_on_the_way_does_not_open_the_gate():
    gate, (ours, theirs) = Gate(), socket.socketpair()
    with ours, theirs:
        link = WardenLink(ours, gate, os.getppid(), starts_left=None)
        link.guard(clock() + 1000)
        was_open = gate.is_open()
        link.guard(clock())
        assert (was_open, gate.is_open()) == (True, False)
    gate.remove()


def test_jobs_still_start_after_the_temporary_folder_was_tidied(running):
    running.cli("run", "--", "true")
    shutil.rmtree(running.tmp)
    job = running.submit("true")
    running.wait(job)
    assert outcomes(running, job) == ["succeeded"]
