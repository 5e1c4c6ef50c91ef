"""`alloc`, on a machine without Slurm."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from actorsched.actors import Procedure, System
from actorsched.cli.main import cli
from actorsched.nodes.distributor.allocators.backends import command
from actorsched.nodes.protocol.errors import BadInput
from tests.allocators.support import add, allocators
from tests.harness import is_running, require_program, until


def dry_run(*words):
    return CliRunner().invoke(
        cli, ["alloc", "add", words[0], "--dry-run", *words[1:]], catch_exceptions=False
    )


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ("slurm --time 0s", "takes a duration"),
        ("slurm -- --time=2:00:00", "give it before the --"),
        ("slurm -- -a 1-5", "give --max"),
        ("slurm -- job.sh", "options for sbatch"),
        ("slurm -- -N many", "--nodes takes a number"),
        ("slurm --memory 4000", "with its unit"),
        ("slurm --idle-timeout soon", "takes a duration"),
        ("slurm --program=", "it is empty"),
        ("ssh a;b", "is no host"),
        ("ssh ,", "is no host"),
        ("ssh a -- b", "options for ssh"),
    ],
)
def test_bad_options_are_refused_before_anything_is_added(typed, complaint):
    with pytest.raises(BadInput, match=complaint):
        dry_run(*typed.split())


def test_the_habits_of_sbatch_get_a_hint():
    assert "go after a `--`" in dry_run("slurm", "--partition=gpu").stderr
    assert "write 30m" in dry_run("slurm", "--time", "30").stderr


def test_the_dry_run_prints_a_script_in_which_the_users_text_stays_text(tmp_path, monkeypatch):
    require_program("bash")
    (folder := tmp_path / "it's $(here)").mkdir()
    monkeypatch.chdir(folder)
    nasty = "echo \"a\" 'b' $(touch x) `touch y` \\ #\n}"
    options = "--program", "printf '%s\\0' \"$PWD\"", "--prolog", nasty, "--dir", str(folder)
    script = dry_run("slurm", "--time", "90s", *options, "--", "--comment", 'say "hi" #1').stdout
    assert "#SBATCH --time=0:02:00\n" in script and '#SBATCH --comment "say \\"hi\\" #1"\n' in script

    printed = subprocess.run(
        ["bash", "-c", script], cwd="/", capture_output=True, text=True, check=True
    ).stdout.split("\0")
    assert 60 < int(printed.pop(4).removeprefix("--time-limit=")) <= 120  # For a node without squeue.
    words = [str(folder), "worker", "--dir", str(folder), f"--prolog={nasty}", "--idle-timeout=1m", ""]
    assert printed == words and not list(folder.iterdir())


def test_allocators_are_added_once_listed_with_their_trouble_and_removed(cluster):
    cluster.distributor(env={"PATH": "/nowhere"})
    assert "no allocators" in cluster.cli("alloc", "list").stderr
    assert [add(cluster, "slurm", "--max", most) for most in (2, 3, 2)] == ["1", "2", "1"]
    cluster.submit("true")
    until(lambda: allocators(cluster)[0]["state"] == "failing")
    assert "there is no sbatch on the distributor's PATH" in cluster.cli("alloc", "list").stdout
    assert "say which" in cluster.cli("alloc", "remove", code=2).stderr
    assert "no allocator 7" in cluster.cli("alloc", "remove", 1, 7, code=2).stderr

    cluster.cli("alloc", "remove", 2)
    until(lambda: len(allocators(cluster)) == 1)
    assert add(cluster, "ssh", "127.0.0.1") == "3"
    assert [it["kind"] for it in json.loads(cluster.cli("alloc", "list", "--json").stdout)] == [
        "slurm",
        "ssh",
    ]


CRASHING = """
import os
from actorsched.cli.main import main
from actorsched.nodes.distributor.allocators.core.allocation_ledger import AllocationLedger
sound = AllocationLedger.on_advice
AllocationLedger.on_advice = lambda *it: sound(*it) if os.path.exists("mended") else 1 / 0
main()
"""


def test_an_allocator_that_keeps_crashing_disturbs_nothing_else_and_is_restarted(cluster):
    cluster.crashes_expected = True
    node = cluster.distributor(program=[sys.executable, "-P", "-c", CRASHING], env={"PATH": "/nowhere"})
    add(cluster, "slurm")
    node.await_log("allocator 1 crashed", times=3)
    cluster.submit("true")
    (cluster.work / "mended").touch()
    node.await_log("there is no sbatch")
    assert node.log.count("listening on") == 1


async def run_command(argv, stdin):
    class Runner(Procedure):
        async def run(self):
            return await command.run(self, argv, stdin)

    return (await System().spawn(Runner()).exited()).detail


async def test_a_command_that_hangs_is_killed_and_what_it_printed_is_kept(monkeypatch):
    monkeypatch.setattr(command, "PATIENCE", 1.0)
    ran = await run_command(["sh"], "echo $$; echo retrying >&2; exec sleep 600")
    assert (ran.status, ran.words) == (None, "sh gave no answer within 1 s; retrying")
    until(lambda: not is_running(int(ran.stdout)))


async def test_slurms_commands_keep_the_choice_of_cluster_but_nothing_of_our_own_job(monkeypatch):
    kept = {"SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT", "SBATCH_ACCOUNT"}
    dropped = {"SLURM_JOB_ID", "SLURM_CLUSTER_NAME", "SLURM_CPU_BIND", "SQUEUE_STATES", "TMPDIR"}
    for name in kept | dropped:
        monkeypatch.setenv(name, "1")
    ran = await run_command(["env"], "")
    assert {line.partition("=")[0] for line in ran.stdout.splitlines()} & (kept | dropped) == kept
