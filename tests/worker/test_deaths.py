"""Worker or warden is killed. The lease is so long that it explains none of what follows."""

import fcntl
import signal
import subprocess

import pytest
from msgspec.structs import replace

from actorsched import Client, current_job
from actorsched.nodes.protocol.messages.work import Check, Gone
from actorsched.nodes.protocol.processes import is_alive, stat_fields, this_process
from actorsched.nodes.worker.processes.process_trees import ProcessTrees
from actorsched.nodes.worker.processes.sweeper import Sweeper
from tests.harness import is_running, until
from tests.worker.support import FOREVER, SCRUBBED, Family, hopper, is_stopped, orphan, outcomes, worker_of


@pytest.fixture
def warden(cluster):
    cluster.distributor("--lease", "5m")
    return cluster.worker(2, name="victim")


def test_a_killed_workers_job_dies_whole_and_runs_again_under_a_new_worker(cluster, warden):
    job, once = Family(cluster), Family(cluster, "--once")
    job.known_to_run()
    never_again = once.known_to_run()

    worker_of(warden).kill()

    assert job.started()[:2] == (2, "victim")
    assert job.finish() == ["lost", "succeeded"]
    assert once.finish(code=1) == ["lost"]
    assert cluster.show(once.id)["reason"] == "worker victim died; a --once job is not started again"
    assert not never_again.survivors
    assert "the worker was killed by signal 9" in warden.log


def test_a_killed_workers_call_dies_whole_before_it_runs_again(cluster, warden):
    def call():
        with open("lock", "a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if current_job().attempt == 1:
                subprocess.run(script, shell=True, pass_fds=[lock.fileno()])
        return current_job().attempt

    said = cluster.channel()
    script = f"{said.say(orphan(SCRUBBED))}; {FOREVER}"
    with Client() as client:
        job = client.submit(call)
        said.hear()
        worker_of(warden).kill()
        assert job.result() == 2


def test_the_warden_also_catches_a_daemon_that_keeps_changing_its_pid(cluster, warden):
    first = f"flock 9; {hopper()}; kill -KILL $PPID; {FOREVER}"
    script = f"exec 9>>lock; if [ $ACTORSCHED_ATTEMPT = 1 ]; then {first}; fi; flock -n 9"
    cluster.wait(cluster.submit(script))


@pytest.mark.parametrize("suspended", [False, True])
def test_a_worker_whose_warden_is_killed_kills_its_jobs_says_so_and_exits(cluster, warden, suspended):
    job = Family(cluster)
    job.known_to_run()
    worker = worker_of(warden)
    cluster.worker(name="other")
    if suspended:
        warden.send_signal(signal.SIGTSTP)
        until(lambda: is_stopped(warden.pid), "the warden to stop")

    warden.crash()

    assert job.started()[:2] == (2, "other")
    assert job.finish() == ["lost", "succeeded"]
    until(lambda: not is_running(worker.pid), "the worker to exit")
    assert "the warden has died" in warden.log
    assert [it["name"] for it in cluster.json("workers")] == ["other"]
    assert len(list(cluster.tmp.iterdir())) == 1


def test_when_both_are_killed_the_kernel_ends_the_group_and_the_next_worker_the_rest(cluster, warden):
    job = Family(cluster)
    run = job.known_to_run()
    worker = worker_of(warden)
    warden.send_signal(signal.SIGSTOP)  # So that it has no time to act.
    until(lambda: is_stopped(warden.pid), "the warden to stop")

    worker.kill()
    warden.crash()

    until(lambda: run.survivors == [run.orphan, run.scrubbed_orphan], "the process group to die")
    cluster.worker(name="next")
    assert job.started()[:2] == (2, "next")
    assert job.finish() == ["lost", "succeeded"]
    assert cluster.show(job.id)["attempts"][0]["reason"] == "worker victim died"


def test_a_recorded_pid_that_is_now_anothers_is_reported_gone_and_left_alone():
    sweeper = Sweeper(ProcessTrees(), warden=0)
    sweeper._scan = lambda: None  # In this process, every child would be a stray.
    with subprocess.Popen(FOREVER.split()) as stranger:
        try:
            real = replace(this_process(), pid=stranger.pid, start_ticks=int(stat_fields(stranger.pid)[19]))
            cases = [
                (real, None),
                (replace(real, start_ticks=real.start_ticks - 1), Gone("old", "died")),
                (replace(real, boot="another"), Gone("old", "went down with its machine")),
                (replace(real, start_ticks=1, host="elsewhere"), None),
                (replace(real, start_ticks=1, pid_namespace=1), None),
            ]
            for recorded, verdict in cases:
                assert sweeper.handle(Check("old", recorded)) == verdict
            assert is_alive(real)
        finally:
            stranger.terminate()
    assert stranger.returncode == -signal.SIGTERM


def test_a_job_that_kills_its_worker_every_time_fails_alone_and_says_so(cluster, warden):
    bystander = Family(cluster)
    bystander.known_to_run()

    killer = cluster.submit(f"echo >> kills; kill -KILL $PPID; {FOREVER}")

    until(lambda: outcomes(cluster, bystander.id).count("lost") >= 2, "the bystander to be suspected")
    bystander.gate.tell(5)
    cluster.wait(bystander.id)
    cluster.wait(killer, code=1)
    assert "its worker was lost 5 times while it ran" in cluster.show(killer)["reason"]
    assert (cluster.work / "kills").read_text().count("\n") in (5, 6)  # The first start may go unreported.


def test_jobs_that_were_sent_ahead_lose_nothing_however_often_their_worker_dies(cluster, warden):
    # By the warden's count, as two jobs could kill the same worker.
    deaths = f"$(grep -c 'the worker was killed' {warden.log_path})"
    kill = f"[ {deaths} -ge $(({{index}} / 40)) ] || kill -KILL $PPID"
    script = f"echo {{index}} >> ran; [ $(({{index}} % 40)) != 0 ] || {kill}"
    jobs = cluster.submit(script, "--array", "1-300")
    cluster.wait(jobs)
    assert set(map(int, (cluster.work / "ran").read_text().split())) == set(range(1, 301))
    assert warden.log.count("the worker was killed") == 7
