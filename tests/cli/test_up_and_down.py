import contextlib
import os
import signal
import stat
import sys

import msgspec
import psutil
import pytest
from msgspec.structs import replace

from actorsched.client import local
from actorsched.nodes.protocol.processes import _start_ticks, this_process
from actorsched.nodes.protocol.up_files import recorded_supervisor
from tests.cli.support import refused, the_sentence
from tests.harness import DEADLINE, IDLE, until

UP = "up", "--host", "127.0.0.1"


def supervisor_of(cluster):
    return psutil.Process(recorded_supervisor(cluster.folder).pid)


def child_of(supervisor, command):
    (child,) = (it for it in supervisor.children() if command in it.cmdline())
    return child


def end_supervisor(cluster, number):
    """Waits for the last thread: one that is in a sync keeps its locks, though `processes` misses it."""
    everything = [it.pid for it in cluster.processes()]
    supervisor_of(cluster).send_signal(number)
    until(lambda: not any(map(_start_ticks, everything)) and not cluster.processes(), "all to end")


def test_up_takes_the_nodes_options_and_after_down_carries_on_with_the_queue(cluster):
    (cluster.work / "mine.py").write_text("def newest(job): return -job.id")
    cluster.cli(*UP, "--slots", 1, "--name", "box", "--order", "mine:newest")
    assert [(it["name"], it["slots"], it["state"]) for it in cluster.json("workers")] == [("box", 1, "ready")]
    assert stat.S_IMODE(cluster.folder.stat().st_mode) == 0o700
    said = cluster.channel()
    job = cluster.submit(f"{said.say('$ACTORSCHED_ATTEMPT')}; [ $ACTORSCHED_ATTEMPT = 2 ] || exec sleep 600")
    assert said.hear() == "1"
    assert cluster.cli("down").stdout == "down\n"
    assert not cluster.processes()
    assert "nothing" in cluster.cli("down").stdout

    cluster.cli(*UP)
    cluster.cli("wait", job)
    assert [it["outcome"] for it in cluster.show(job)["attempts"]] == ["evicted", "succeeded"]


def test_a_bare_up_has_the_last_ones_options_and_folder_until_a_down(cluster):
    (cluster.work / "mine.py").write_text("def newest(job): return -job.id")
    cluster.cli(*UP, "--no-worker", "--order", "mine:newest")
    end_supervisor(cluster, signal.SIGTERM)
    assert "--host=127.0.0.1 --order=mine:newest --no-worker" in cluster.cli("up", cwd="/").stderr
    assert ["worker" in it.cmdline() for it in supervisor_of(cluster).children()] == [False]
    cluster.cli("down")
    assert local.recall_options(cluster.folder) == []
    assert "--slots is for a worker" in refused(cluster, *UP, "--no-worker", "--slots", 1)


def test_two_ups_at_once_and_a_later_one_make_one_cluster(cluster):
    both = [cluster.spawn(*UP), cluster.spawn(*UP)]
    notes = sorted(it.communicate()[1] for it in both)
    assert [it.returncode for it in both] == [0, 0]
    assert notes[0] == "" and "is up already" in the_sentence(notes[1])
    assert "is up already" in the_sentence(cluster.cli(*UP).stderr)
    assert len(cluster.json("workers")) == 1


def test_what_up_leaves_running_is_named_in_ps_and_holds_none_of_its_callers_files(cluster):
    ours, theirs = os.pipe2(os.O_NONBLOCK)
    up = cluster.spawn(*UP, pass_fds=[theirs])
    os.close(theirs)
    assert up.communicate()[1] == ""
    with open(ours, "rb") as pipe:
        assert pipe.read() == b""  # It would be None while someone could still write.
    shown = sorted(" ".join(it.cmdline()[:2]) for it in cluster.processes())
    assert shown == ["actorsched distributor", "actorsched up", "actorsched worker", "actorsched worker"]


def test_a_killed_distributor_or_worker_is_restarted(cluster):
    cluster.cli(*UP)
    supervisor, said, gate = supervisor_of(cluster), cluster.channel(), cluster.channel()
    job = cluster.submit(f"{said.say('$ACTORSCHED_ATTEMPT')}; {gate.wait}")
    assert said.hear() == "1"
    child_of(supervisor, "worker").kill()
    assert said.hear() == "2"
    child_of(supervisor, "distributor").kill()
    gate.tell()
    until(lambda: (cluster.folder / "up.log").read_text().count("listening on") == 2, "the new distributor")
    cluster.cli("wait", job)
    assert said.is_silent()


def test_a_killed_supervisor_takes_its_nodes_along_and_up_waits_for_the_new_worker(cluster):
    cluster.cli(*UP, "--name", "old")
    end_supervisor(cluster, signal.SIGKILL)
    cluster.cli(*UP, "--name", "new")
    assert ("new", "ready") in [(it["name"], it["state"]) for it in cluster.json("workers")]


def test_in_the_foreground_sigterm_evicts_the_jobs_and_stops_all(cluster):
    said = cluster.channel()
    supervisor = cluster.start(*UP, "--foreground")
    supervisor.await_log("joined")
    cluster.submit(f"trap '{said.say('TERM')}; exit' TERM; {said.say('started')}; {IDLE}")
    assert said.hear() == "started"
    supervisor.send_signal(signal.SIGTERM)
    assert said.hear() == "TERM"
    assert supervisor.wait(DEADLINE) == 0 and not cluster.processes()


def test_up_works_on_a_filesystem_without_locks(cluster):
    code = """
import errno, fcntl
def no_locks(*_): raise OSError(errno.ENOLCK, "No locks available")
fcntl.lockf = no_locks
from actorsched.cli.main import main
main()
"""
    program = [sys.executable, "-Pc", code]
    cluster.start(*UP, "--foreground", program=program).await_log("joined")
    second = cluster.start(*UP, "--foreground", program=program)
    assert second.wait(DEADLINE) == 2 and "is up already" in second.log


@pytest.fixture
def bystander(cluster):
    """A live process, and a way to put its record, changed, where a local supervisor's would be."""
    process = cluster.spawn(program=["cat"], stdin=-1)
    with open(f"/proc/{process.pid}/stat") as file:
        record = replace(this_process(), pid=process.pid, start_ticks=int(file.read().split()[21]))
    cluster.folder.mkdir()
    path = cluster.folder / "up.json"
    yield lambda **changes: path.write_bytes(msgspec.json.encode(replace(record, **changes)))
    assert process.communicate("unharmed")[0] == "unharmed" and process.returncode == 0


def test_a_record_whose_pid_was_reused_stops_nothing_and_blocks_nothing(cluster, bystander):
    for change in {"boot": "an earlier one"}, {"start_ticks": 1}:
        bystander(**change)
        assert "nothing" in cluster.cli("down").stdout
    assert cluster.cli(*UP).stdout.startswith("up")


def test_down_on_another_host_says_where_to_run_it(cluster, bystander):
    bystander(host="elsewhere")
    assert "brought up on elsewhere" in refused(cluster, "down")
    os.remove(cluster.folder / "up.json")


def test_with_pythons_warnings_on_neither_commands_nor_nodes_give_any(cluster):
    for command in "up --host 127.0.0.1", "run true", "jobs", "down":
        said = cluster.cli(*command.split(), env={"PYTHONWARNINGS": "default"}).stderr
        assert not said or "waiting for jobs to stop" in the_sentence(said)  # A slow `down` says that.
    assert "Warning" not in (cluster.folder / "up.log").read_text()


def test_an_up_that_was_not_waited_for_is_remembered_too(cluster):
    said, gate = cluster.channel(), cluster.channel()
    up = cluster.spawn(*UP, "--health-check", f"{said.say()}; {gate.wait}")
    said.hear()
    up.send_signal(signal.SIGINT)
    assert "it goes on starting" in up.communicate()[1]
    gate.tell()
    with contextlib.chdir("/"):
        assert "--host=127.0.0.1" in local.recall_options(cluster.folder)
