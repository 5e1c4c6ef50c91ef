import json
import re
import shlex
import signal
import sys

import pytest

from tests.cli.support import refused, the_sentence
from tests.harness import ACTORSCHED

AWKWARD = ["two words", "it's", '"$HOME" `id` $(id)', "*", "-n", "{index}", "é\\"]


def test_submit_prints_the_id_alone_and_show_has_every_option(shared):
    options = "--name all --slots 2 --time 1h30m --priority -3 --retries 2 --max-running 4 --grace 5"
    done = shared.cli("submit", *options.split(), "--evict-signal", "USR1", "--", "echo", "--name", "x y")
    job = done.stdout.removesuffix("\n")
    assert job.isdecimal() and done.stderr == ""
    shared.cli("wait", job)

    shown = shared.show(job)
    expected = {"id": job, "name": "all", "state": "succeeded", "exit_code": 0, "signal": None}
    expected |= {"worker": "w1", "reason": None, "command": ["echo", "--name", "x y"]}
    expected |= {"slots": 2, "time": 5400, "priority": -3, "retries": 2, "max_running": 4, "grace": 5}
    assert shown.items() >= (expected | {"evict_signal": signal.SIGUSR1, "cwd": str(shared.work)}).items()
    (attempt,) = shown["attempts"]
    assert (attempt["worker"], attempt["outcome"], attempt["stdout_size"]) == ("w1", "succeeded", 11)
    assert attempt["started"] <= attempt["ended"]
    text = shared.cli("show", job).stdout
    assert "echo --name 'x y'" in text
    assert "--time 90m --priority -3 --retries 2 --max-running 4 --grace 5s --evict-signal USR1" in text


def test_run_keeps_the_streams_apart_and_exits_with_the_jobs_code(shared):
    done = shared.cli("run", "--shell", "--", r"printf 'a\377\0'; echo b >&2; exit 7", code=7, text=False)
    assert done.stdout == b"a\xff\0"
    assert done.stderr.startswith(b"b\nactorsched: job ")
    assert done.stderr.endswith(b" failed: exited with code 7\n")


def test_a_job_killed_by_a_signal_reads_as_in_a_shell(shared):
    done = shared.cli("run", "--name", "signalled", "--shell", "kill -USR1 $$", code=128 + signal.SIGUSR1)
    assert "killed by SIGUSR1" in done.stderr
    (job,) = shared.json("jobs", "--name", "signalled")
    assert (job["exit_code"], job["signal"]) == (None, signal.SIGUSR1)


def test_a_job_past_its_time_limit_fails(shared):
    done = shared.cli("run", "--time", "50ms", "sleep", "600", code=128 + signal.SIGTERM)
    assert "time limit" in the_sentence(done.stderr)


def test_an_array_prints_in_order_and_exits_1_if_any_member_failed(shared):
    done = shared.cli("run", "--array", "0-20:10,5", "--shell", "echo {index}; exit {index}", code=1)
    assert done.stdout == "0\n5\n10\n20\n"
    assert "3 of 4 jobs did not succeed" in done.stderr


@pytest.mark.parametrize(
    "command",
    [["printf", r"%s\n", "{line}"], ["--shell", r"printf '%s\n' {line}"]],
    ids=["argument", "script"],
)
def test_each_line_stays_one_piece_of_text(shared, command):
    done = shared.cli("run", "--each-line", "-", *command, input="\n\n".join(AWKWARD))
    assert done.stdout.splitlines() == AWKWARD


def test_commands_runs_each_line_in_a_shell(shared):
    (shared.work / "todo").write_text("echo a | tr a b\n# not this\n\necho {x} $ACTORSCHED_INDEX\n")
    assert shared.cli("run", "--commands", "todo").stdout == "b\n{x} 2\n"


def test_a_script_for_sbatch_is_refused_and_runs_with_what_the_refusal_advises(shared):
    script = shared.work / "job.sbatch"
    script.write_text("#!/bin/sh\n#SBATCH -a 1-2\ncd $SLURM_SUBMIT_DIR\necho $PWD $SLURM_ARRAY_TASK_ID\n")
    script.chmod(0o755)
    said = refused(shared, "submit", "--", "./job.sbatch")
    assert "./job.sbatch, line 2" in said and "with --array;" in said
    assert refused(shared, "run", "--", "bash", "./job.sbatch") == said
    assert not shared.json("jobs", "--name", "job.sbatch")

    advised = shlex.split(" ".join(re.findall(r"--env [^ ;]+", said)).replace("$PWD", str(shared.work)))
    done = shared.cli("run", "--array", "1-2", *advised, "--", "./job.sbatch")
    assert done.stdout == f"{shared.work} 1\n{shared.work} 2\n"


def test_a_job_gets_the_given_folder_and_variables_on_top_of_the_submitters(shared):
    (shared.work / "sub").mkdir()
    report = "import json, os; print(json.dumps([os.getcwd(), *map(os.getenv, 'ABC')]))"
    options = "--cwd", "sub", "--env", "A=x=1", "--env", "B="
    done = shared.cli("run", *options, sys.executable, "-Sc", report, env={"A": "old", "C": "mine"})
    assert json.loads(done.stdout) == [str(shared.work / "sub"), "x=1", "", "mine"]


def test_output_and_error_go_to_each_members_own_files(shared):
    paths = "--output", "out/{index}", "--error", "err-{index}-{attempt}"
    done = shared.cli("run", "--array", "1-2", *paths, "--shell", "echo o{index}; echo e{index} >&2")
    assert (done.stdout, done.stderr) == ("", "")
    names = "out/1", "out/2", "err-1-1", "err-2-1"
    assert [(shared.work / name).read_text() for name in names] == ["o1\n", "o2\n", "e1\n", "e2\n"]


def test_max_running_keeps_members_apart_although_slots_are_free(shared):
    script = "mkdir busy && sleep 0.02 && rmdir busy"
    shared.cli("run", "--array", "1-4", "--max-running", 1, "--shell", script)


def test_run_under_head_ends_quietly_and_cancels_its_job(shared):
    script = "echo $ACTORSCHED_JOB_ID; while sleep 0.05; do echo more; done"
    run = shared.spawn("run", "--shell", script)
    job = run.stdout.readline().strip()
    run.stdout.close()
    assert (run.wait(), run.stderr.read()) == (-signal.SIGPIPE, "")
    shared.await_state(job, "cancelled")


def test_run_local_brings_its_own_cluster_and_leaves_nothing(cluster):
    done = cluster.cli("run", "--local", "--slots", 64, "--shell", "echo $ACTORSCHED_SLOTS; exit 5", code=5)
    assert done.stdout == "64\n"
    assert not cluster.processes()
    assert not list(cluster.tmp.iterdir()) and not cluster.folder.exists()


COUNTS_ORPHANS = """
import psutil, subprocess, sys
from actorsched.nodes.worker.processes.subreaper import become_subreaper

become_subreaper()
subprocess.run(sys.argv[1:], check=True)
print(len(psutil.Process().children()))
"""


def test_run_local_has_waited_for_all_that_it_started(cluster):
    parent = cluster.spawn(
        *ACTORSCHED, "run", "--local", "true", program=[sys.executable, "-c", COUNTS_ORPHANS]
    )
    assert parent.communicate() == ("0\n", "")


WITH_A_LATE_WORKER = """
import os
from actorsched.cli.main import main
from actorsched.client.explaining import why_unfinished
from actorsched.nodes.worker.warden import warden

def obstacle(*arguments, obstacle=why_unfinished.obstacle):
    found = obstacle(*arguments)
    os.system("echo > " + os.environ["GATE"])
    return found

def run(config, run=warden.run):
    os.system("read _ < " + os.environ["GATE"])
    return run(config)

why_unfinished.obstacle, warden.run = obstacle, run
main()
"""


def test_run_local_does_not_ask_for_a_worker_when_its_own_is_slow_to_start(cluster):
    program, gate = [sys.executable, "-Pc", WITH_A_LATE_WORKER], {"GATE": cluster.channel().path}
    run = cluster.spawn("run", "--local", "echo", "hello", program=program, env=gate)
    assert run.communicate() == ("hello\n", "")


def test_the_users_own_modules_do_not_stand_in_for_ours(cluster):
    for name in "nodes", "actors", "click", "msgspec", "random":
        (cluster.work / f"{name}.py").write_text(f"raise SystemExit('my {name}')")
    done = cluster.cli("run", "--local", sys.executable, "-Sc", "import nodes", code=1)
    assert done.stderr.startswith("my nodes\n")


def test_a_job_passes_on_a_thread_count_only_if_it_set_that_itself(shared):
    inner = shlex.join([*ACTORSCHED, "run", "--slots", "2", "printenv", "OMP_NUM_THREADS"])
    script = f"{inner}; OMP_NUM_THREADS=5 {inner}"
    assert shared.cli("run", "--env", "OMP_NUM_THREADS=1", "--shell", script).stdout == "2\n5\n"
