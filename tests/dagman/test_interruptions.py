"""No finished node runs again and no running one is doubled, whatever is killed."""

import glob
import json
import os
import signal

import pytest

from actorsched.dagman import journal
from actorsched.dagman.running import logs
from tests.cli.support import refused
from tests.dagman.support import done_in, job, lines, script, write
from tests.harness import is_running, until


def status(cluster):
    return json.loads(cluster.cli("dag", "status", "w.dag", "--json").stdout)


def three_steps(cluster):
    """a, then b, which says its pid and waits, and then c. Each adds its name to the file `ran`."""
    started, go = cluster.channel(), cluster.channel()
    dag = job("a", "echo a >> ran") + job("b", f"echo b >> ran; {started.say()}; {go.wait}", "log = b.log")
    write("w.dag", dag + job("c", "echo c >> ran") + "PARENT a CHILD b\nPARENT b CHILD c\n")
    return started, go


def await_output(process, text):
    assert any(text in line for line in process.stderr), f"it never said {text!r}"


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_the_same_command_takes_up_the_jobs_of_a_killed_run(shared, number):
    started, go = three_steps(shared)
    run = shared.spawn("dag", "run", "w.dag")
    pid = int(started.hear())
    assert f"already running (process {run.pid} " in refused(shared, "dag", "run", "w.dag", "-force")
    run.send_signal(number)
    run.wait()
    assert status(shared)["state"] == "interrupted" and is_running(pid)
    if number == signal.SIGHUP:  # It ends while nobody is looking.
        go.tell()
        until(lambda: not is_running(pid))
    run = shared.spawn("dag", "run", "w.dag")
    await_output(run, "taking up the interrupted run, with 1 of 3 nodes done")
    go.tell()
    assert (run.wait(), lines("ran")) == (0, ["a", "b", "c"])
    assert [line[:3] for line in lines("b.log") if line[:3].isdigit()] == ["000", "001", "005"]


@pytest.mark.parametrize("is_watched", [True, False], ids=["while it is followed", "while nobody follows"])
def test_the_start_of_a_job_is_logged_with_its_worker(cluster, is_watched):
    cluster.distributor()
    started, go = cluster.channel(), cluster.channel()
    write("w.dag", job("a", f"{started.say()}; {go.wait}", "log = a.log"))
    run = cluster.spawn("dag", "run", "w.dag")
    until(lambda: (known := journal.read(os.path.abspath("w.dag")).jobs.get("a")) and known.first)
    if not is_watched:
        run.kill()
        run.wait()
    cluster.worker(1, name="late")
    started.hear()
    if not is_watched:
        until(lambda: cluster.show("1")["state"] == "running")
        run = cluster.spawn("dag", "run", "w.dag")
    until(lambda: status(cluster)["counts"]["running"])
    go.tell()
    assert run.wait() == 0
    assert [line.partition("Job ")[2] for line in lines("a.log") if line.startswith("001")] == [
        "executing on host: <late>"
    ]


def test_jobs_are_found_again_even_if_the_journal_lost_all_but_its_start(shared):
    started, go = three_steps(shared)
    run = shared.spawn("dag", "run", "w.dag")
    started.hear()
    run.kill()
    run.wait()
    with open(journal.path_of("w.dag"), "r+b") as file:
        file.truncate(8 + int.from_bytes(file.read(4)))
    go.tell()
    shared.cli("dag", "run", "w.dag")
    assert lines("ran") == ["a", "b", "c"]


def test_a_script_dies_with_the_run_and_only_that_one_runs_again(shared):
    started, go = shared.channel(), shared.channel()
    script("pre", "echo pre >> ran")
    script("post", f"echo post $1 >> ran; setsid sleep 1000 & {started.say('$$ $!')}; {go.wait}")
    write("in.dag", job("a", "echo a >> ran; exit 3") + "SCRIPT PRE a pre\nSCRIPT POST a post $RETURN")
    write("w.dag", job("beside", (beside := shared.channel()).wait) + "SUBDAG EXTERNAL s in.dag")
    run = shared.spawn("dag", "run", "w.dag")
    shell, escaped = map(int, started.hear().split())
    beside.tell()
    await_output(run, "node beside succeeded")  # So it is past the instant of starting the script.
    run.kill()
    run.wait()
    until(lambda: not is_running(shell))
    run = shared.spawn("dag", "run", "w.dag")
    _, second = map(int, started.hear().split())
    assert not is_running(escaped)
    go.tell()
    assert (run.wait(), lines("ran")) == (0, ["pre", "a", "post 3", "post 3"])
    assert not is_running(second)


def test_ctrl_c_stops_the_jobs_and_writes_the_rescue_file(shared):
    started, _ = three_steps(shared)
    run = shared.spawn("dag", "run", "w.dag")
    pid = int(started.hear())
    run.send_signal(signal.SIGINT)
    assert run.wait() == 2
    assert not is_running(pid) and done_in("w.dag.rescue001") == {"a"}
    assert lines("w.dag.dagman.out")[-1].endswith("EXITING WITH STATUS 2")


def test_a_final_node_makes_no_success_of_what_ctrl_c_cut_short(shared):
    started, final = shared.channel(), job("z", ":").replace("JOB", "FINAL")
    write("in.dag", job("a", f"{started.say()}; {shared.channel().wait}") + final)
    write("w.dag", "SUBDAG EXTERNAL s in.dag\n" + final)
    run = shared.spawn("dag", "run", "w.dag")
    started.hear()
    run.send_signal(signal.SIGINT)
    assert (run.wait(), done_in("w.dag.rescue001")) == (2, set())


@pytest.mark.parametrize("command", ["cancel", "run"])
def test_jobs_of_a_killed_run_are_stopped_although_its_files_no_longer_name_them(shared, command):
    started = shared.channel()
    stuck = job("x", f"{started.say()}; {shared.channel().wait}")
    write("in.dag", stuck)
    write("w.dag", job("a", ":") + stuck + "SUBDAG EXTERNAL s in.dag\nPARENT a CHILD x s")
    run = shared.spawn("dag", "run", "w.dag")
    pids = [int(started.hear()) for _ in "xs"]
    until(lambda: all(journal.read(os.path.abspath(it)).jobs["x"].first for it in ("w.dag", "in.dag")))
    run.kill()
    run.wait()
    os.unlink("in.dag")
    write("w.dag", "half an edit" if command == "cancel" else job("a", "exit 1"))
    shared.cli("dag", command, "w.dag")
    until(lambda: not any(map(is_running, pids)))
    assert [done_in(it) for it in glob.glob("w.dag.rescue*")] == [{"a"}] * (command == "cancel")


def test_a_run_killed_before_its_rescue_file_is_whole_writes_that_one_and_no_other(shared):
    write("w.dag", job("a", "echo a >> ran") + job("b", "echo b >> ran; exit 1") + "PARENT a CHILD b")
    os.mkdir("w.dag.rescue001.tmp")  # Which ends the run at that very point.
    assert "takes the run up" in shared.cli("dag", "run", "w.dag", code=1).stderr
    os.rmdir("w.dag.rescue001.tmp")
    assert "1 of 2 nodes done and 1 failed" in shared.cli("dag", "run", "w.dag", code=1).stderr
    assert (glob.glob("*rescue*"), done_in("w.dag.rescue001")) == (["w.dag.rescue001"], {"a"})
    assert lines("ran") == ["a", "b"]


def test_only_the_event_that_a_kill_left_unrecorded_is_not_logged_again(here):
    first, second = (logs.terminated((7, index), 0, 0.0) for index in range(2))
    logs.EventLogs(str(here / "nodes"), False, print).write([(str(here / "own"), first)])
    os.unlink("nodes")  # The kill came between the two files.
    resumed = logs.EventLogs(str(here / "nodes"), True, print)
    for event in second, first:
        resumed.write([(str(here / "own"), event)])
    assert ((here / "own").read_text(), (here / "nodes").read_text()) == (first + second, second + first)


def test_a_detached_run_is_reached_by_status_and_cancel(shared):
    started, _ = three_steps(shared)
    assert "is running as process" in shared.cli("dag", "run", "w.dag", "--detach").stdout
    pid = int(started.hear())
    seen = until(lambda: (it := status(shared))["counts"]["running"] and it)
    assert [it["state"] for it in seen["nodes"]] == ["done", "running", "waiting"]
    assert shared.show(seen["nodes"][1]["jobs"])["name"] == "w.dag:b"
    assert "wrote w.dag.rescue001" in shared.cli("dag", "cancel", "w.dag").stdout
    assert not is_running(pid) and status(shared)["state"] == "cancelled"
    until(lambda: not is_running(seen["pid"]))


def test_cancel_and_force_stop_the_jobs_of_a_killed_run(shared):
    started, _ = three_steps(shared)
    pids = []
    for options in [], ["--force"]:
        run = shared.spawn("dag", "run", "w.dag", *options)
        pids.append(int(started.hear()))
        assert list(map(is_running, pids)) == [False] * len(options) + [True]
        run.kill()
        run.wait()
    assert "has jobs on another cluster" in refused(shared, "dag", "run", "w.dag", "--local")
    shared.cli("dag", "cancel", "w.dag")
    assert not is_running(pids[1]) and done_in("w.dag.rescue001") == {"a"}
    assert lines("ran") == ["a", "b", "a", "b"]


def test_a_run_rides_out_a_restart_of_the_distributor(cluster):
    distributor = cluster.distributor()
    cluster.worker(2)
    started, go = three_steps(cluster)
    script("post", f"{started.say()}; {go.wait}")
    write("w.dag", "\n".join([*lines("w.dag"), "SCRIPT POST b post"]))
    run = cluster.spawn("dag", "run", "w.dag")
    for _ in "while b runs", "while c is to be submitted":
        started.hear()
        distributor.crash()
        await_output(run, "the distributor is away")
        go.tell()
        distributor = cluster.distributor()
    assert (run.wait(), lines("ran")) == (0, ["a", "b", "c"])


def test_a_second_ctrl_c_leaves_a_stubborn_job_which_the_next_run_waits_for(shared):
    started, go = shared.channel(), shared.channel()
    write("w.dag", job("a", f"trap '' TERM; {started.say()}; {go.wait}; exit 1"))
    run = shared.spawn("dag", "run", "w.dag")
    first = int(started.hear())
    run.send_signal(signal.SIGINT)
    await_output(run, "stopping, since it was cancelled")
    run.send_signal(signal.SIGINT)
    await_output(run, "left before its jobs had stopped")
    run.wait()
    run = shared.spawn("dag", "run", "w.dag")
    await_output(run, "stopping, since it was cancelled")
    assert started.is_silent()
    go.tell()
    started.hear()
    assert not is_running(first)
    go.tell()
    assert run.wait() == 1


def test_a_local_run_fails_a_job_that_could_never_start(cluster):
    write("w.dag", job("a", ":", "request_gpus = 999"))
    assert "needs 999 GPUs" in cluster.cli("dag", "run", "w.dag", "--local", code=1).stderr


def test_a_local_run_says_that_it_waits_for_its_drained_worker(cluster):
    started, go = three_steps(cluster)
    run = cluster.spawn("dag", "run", "w.dag", "--local")
    started.hear()
    worker = os.uname().nodename, "--dir", journal.read(os.path.abspath("w.dag")).attached.cluster.folder
    cluster.cli("drain", *worker)
    go.tell()
    await_output(run, "is drained")
    cluster.cli("resume", *worker)
    assert run.wait() == 0


def test_the_service_of_a_local_run_keeps_no_slot_from_the_jobs(cluster):
    up = cluster.channel()
    service = job("s", f"{up.say()}; {cluster.channel().wait}").replace("JOB", "SERVICE")
    write("w.dag", service + job("a", (go := cluster.channel()).wait))
    run = cluster.spawn("dag", "run", "w.dag", "--local", "--slots", "1")
    pid = int(up.hear())
    go.tell()
    assert (run.wait(), is_running(pid)) == (0, False)


def test_a_killed_local_run_takes_its_jobs_along_and_goes_on_from_there(cluster):
    started, go = three_steps(cluster)
    write("w.dag", "\n".join([*lines("w.dag"), 'VARS c request_cpus="4096" request_memory="900T"']))
    assert "no distributor" in refused(cluster, "dag", "run", "w.dag", code=3)
    run = cluster.spawn("dag", "run", "w.dag", "--local")
    first = int(started.hear())
    run.kill()
    run.wait()
    run = cluster.spawn("dag", "run", "w.dag", "--local")
    started.hear()
    assert not is_running(first)
    go.tell()
    assert (run.wait(), lines("ran")) == (0, ["a", "b", "b", "c"])
