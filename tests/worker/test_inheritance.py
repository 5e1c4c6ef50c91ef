"""What a job is given, whatever state its worker was started in."""

import concurrent.futures
import os
import signal
import sys

import pytest

from actorsched import Client
from actorsched.nodes.protocol.transport.access import Locator
from tests.dagman import support as dag
from tests.harness import Cluster, until


def spoil_signals():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    for number in signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGCHLD:
        signal.signal(number, signal.SIG_IGN)


@pytest.fixture(scope="module")
def spoiled(tmp_path_factory):
    """Its worker, named odd, has signals blocked and ignored, a stray descriptor and the cluster's secret."""
    cluster = Cluster(tmp_path_factory.mktemp("spoiled") / "cluster")
    try:
        cluster.distributor()
        cluster.secret = cluster.ask("join-string").strip()
        env = {"ONLY_WORKER": "1", "BOTH": "worker", "SLURM_JOB_ID": "77", "ACTORSCHED_JOIN": cluster.secret}
        env |= {"ACTORSCHED_DIR": "", "CUDA_VISIBLE_DEVICES": "5"}
        with open(__file__) as stray:
            cluster.worker(2, name="odd", env=env, preexec_fn=spoil_signals, pass_fds=[stray.fileno()])
        yield cluster
    finally:
        cluster.close()


def failure(cluster, job):
    cluster.wait(job, code=1)
    return cluster.show(job)


def test_no_signal_is_blocked_or_ignored(spoiled):
    lines = spoiled.cli("run", "--", "cat", "/proc/self/status").stdout.splitlines()
    status = dict(line.split(":", 1) for line in lines)
    ignored = {number for number in range(1, 65) if int(status["SigIgn"], 16) >> number - 1 & 1}
    assert (int(status["SigBlk"], 16), ignored) == (0, set())


def test_exit_codes_and_signals_are_right_though_the_worker_inherited_an_ignored_sigchld(spoiled):
    exited, killed = spoiled.submit("exit 42"), spoiled.submit("kill -HUP $$")
    facts = [
        (it["exit_code"], it["signal"], it["reason"])
        for it in (failure(spoiled, exited), failure(spoiled, killed))
    ]
    assert facts == [(42, None, "exited with code 42"), (None, signal.SIGHUP, "killed by SIGHUP")]


@pytest.mark.parametrize("options", [(), ("--error", "errors")])
def test_a_job_has_three_descriptors_and_reads_from_dev_null(spoiled, options):
    script = "ls /proc/$$/fd; readlink /proc/$$/fd/0; cat"
    done = spoiled.cli("run", *options, "--", "sh", "-c", script, input="not for the job")
    assert done.stdout.split() == ["0", "1", "2", "/dev/null"]


def test_arguments_arrive_as_they_were_typed(spoiled):
    words = [b"two words", b"", b"'\"", b"$HOME", b"a\nb", b"*", b";", b"\xff\xfe", b"{id", b"\\"]
    done = spoiled.cli("run", "--", "printf", "%s\\0", *words, text=False)
    assert done.stdout.split(b"\0")[:-1] == words


def test_a_job_has_the_submitters_variables_and_its_own_but_no_secret(spoiled):
    env = {"BOTH": "submitter", "CUDA_VISIBLE_DEVICES": "3", "SLURM_JOB_ID": "1"}
    env |= {"ACTORSCHED_JOIN": spoiled.secret}
    listing = spoiled.cli("run", "--slots", "2", "--env", "ADDED=a=b", "--", "env", "-0", env=env).stdout
    seen = dict(entry.split("=", 1) for entry in listing.split("\0")[:-1])
    expected = {
        "BOTH": "submitter",
        "ADDED": "a=b",
        "CUDA_VISIBLE_DEVICES": "",
        "SLURM_JOB_ID": "77",
        "ACTORSCHED_WORKER": "odd",
        "ACTORSCHED_ATTEMPT": "1",
        "ACTORSCHED_SLOTS": "2",
        "ONLY_WORKER": None,
        "ACTORSCHED_JOIN": None,
    }
    assert {name: seen.get(name) for name in expected} == expected
    assert spoiled.show(seen["ACTORSCHED_JOB_ID"])["name"] == "env"
    assert Locator(str(spoiled.folder)).read().token not in listing


def test_a_function_inherits_by_the_same_rule_and_may_be_given_50_mb(spoiled, monkeypatch):
    monkeypatch.setenv("BOTH", "submitter")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")

    def look(large):
        return len(large), dict(os.environ), signal.pthread_sigmask(signal.SIG_BLOCK, ()), os.system("exit 3")

    with Client(join=spoiled.secret) as client:
        size, seen, blocked, status = client.submit(look, bytes(50_000_000)).result()
    assert (size, blocked, status) == (50_000_000, set(), 3 << 8)
    assert [seen.get(it) for it in ("BOTH", "ONLY_WORKER", "CUDA_VISIBLE_DEVICES")] == ["submitter", None, ""]
    assert spoiled.secret not in seen.values()


def test_a_workflows_scripts_have_their_exit_codes_though_it_inherited_an_ignored_sigchld(spoiled):
    dag.write(spoiled.work / "w.dag", dag.job("a", "exit 7", "universe = local") + "SCRIPT PRE a /bin/true")
    said = spoiled.cli("dag", "run", "w.dag", code=1, preexec_fn=spoil_signals).stderr
    assert "its job exited with code 7" in said


def test_a_job_too_large_to_start_fails_once_with_the_reason(spoiled):
    warden = spoiled.worker(1, "--prolog", "true", "--label", "hooks")
    with Client(dir=spoiled.folder) as client:
        plain, hooked = (client.options(retries=3, on=it) for it in ((), "hooks"))
        env = {"X": (huge := "x" * 200_000)}
        jobs = [hooked.command(["true"], env=env), hooked.command(["true", huge])]
        concurrent.futures.wait(jobs)
        spoiled.await_worker(warden.name)
        warden.terminate()
        warden.wait()
        jobs += plain.command(["true"], env=env), plain.options(env=env).submit(abs, 1)
    for each in jobs:
        shown = spoiled.show(each.id)
        assert "past the system's limit" in shown["reason"] and len(shown["attempts"]) == 1
    assert [it["state"] for it in spoiled.json("workers")] == ["ready"]


def test_a_job_runs_in_its_folder_or_not_at_all(spoiled):
    (folder := spoiled.work / "a folder").mkdir()
    assert spoiled.cli("run", "--", "pwd", "-P", cwd=folder).stdout == f"{folder.resolve()}\n"
    job = spoiled.submit(f"touch {spoiled.work}/ran", "--hold", "--cwd", folder)
    folder.rmdir()
    spoiled.ask("release", job)
    assert f"{folder} on worker odd: No such file" in failure(spoiled, job)["reason"]
    assert not (spoiled.work / "ran").exists()


def test_the_program_is_looked_up_on_the_submitters_path(spoiled):
    (tool := spoiled.work / "only-here").write_text("#!/bin/sh\necho found\n")
    tool.chmod(0o755)
    env = {"PATH": f"{spoiled.work}:{os.environ['PATH']}"}
    assert spoiled.cli("run", "--", "only-here", env=env).stdout == "found\n"


@pytest.mark.parametrize(
    ("text", "mode", "code", "reason"),
    [
        ("#!/bin/sh\r\ntrue\r\n", 0o755, 127, "ends in CRLF"),
        ("true\n", 0o755, 126, "nor a script that starts with #!"),
        ("#!/bin/sh\n", 0o644, 126, "on worker odd: Permission denied"),
    ],
)
def test_a_program_that_cannot_run_says_why(spoiled, text, mode, code, reason):
    (script := spoiled.work / "script").write_text(text)
    script.chmod(mode)
    assert reason in spoiled.cli("run", "--", "./script", code=code).stderr


@pytest.fixture
def buffering(spoiled, monkeypatch):
    """As users have it."""
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    monkeypatch.delitem(spoiled.env, "PYTHONUNBUFFERED", raising=False)
    return spoiled


def test_what_python_prints_is_live_and_survives_a_kill(buffering):
    program = "import signal; print('half a line', end=''); signal.pause()"
    with Client(dir=buffering.folder) as client:
        jobs = [client.command([sys.executable, "-c", program]).id, client.submit(exec, program).id]
        try:
            until(lambda: all(buffering.ask("logs", it) for it in jobs), "their output")
        finally:
            buffering.ask("cancel", *jobs)
    assert [buffering.ask("logs", it) for it in jobs] == ["half a line"] * 2


def test_the_user_can_have_python_buffer_and_a_job_does_not_pass_our_default_on(buffering):
    def printed(program, *options, **env):
        return buffering.cli("run", *options, "--", sys.executable, "-c", program, env=env).stdout

    unflushed = "import os; print('lost'); os._exit(0)"
    assert printed(unflushed) == "lost\n"
    assert printed(unflushed, "--env", "PYTHONUNBUFFERED=") == printed(unflushed, PYTHONUNBUFFERED="") == ""
    passed_on = "from actorsched.client.submitting.environment import packed_environment as packed\n"
    passed_on += "print(b'PYTHONUNBUFFERED' in packed())"
    assert (printed(passed_on), printed(passed_on, PYTHONUNBUFFERED="")) == ("False\n", "True\n")


def test_a_temporary_folder_that_the_worker_lacks_is_replaced_by_its_own(spoiled, monkeypatch):
    def seen(*options, **env):
        return spoiled.cli("run", *options, "--", "printenv", "TMPDIR", "TMP", env=env).stdout.split()

    own, there = str(spoiled.tmp), str(spoiled.work)
    assert seen(TMPDIR="/no/folder", TMP=there) == [own, there]
    assert seen("--env", "TMPDIR=/chosen", TMPDIR="/no/folder", TMP="/dev/null") == ["/chosen", own]
    monkeypatch.setenv("TMPDIR", "/no/folder")
    with Client(dir=spoiled.folder) as client:
        assert client.submit(os.getenv, "TMPDIR").result() == own


def test_exported_functions_reach_a_script_and_without_any_it_is_run_by_sh(spoiled):
    functions = {"BASH_FUNC_my-module%%": '() { [[ $1 ]] && echo "loaded $1"; }'}
    (spoiled.work / "todo").write_text(script := "my-module a; bash -c 'my-module b'")
    for how in ("--commands", "todo"), ("--shell", script):
        assert spoiled.cli("run", *how, env=functions).stdout == "loaded a\nloaded b\n"
    if not any(name.startswith("BASH_FUNC_") for name in spoiled.env):
        assert spoiled.cli("run", "--shell", "echo $0").stdout == "/bin/sh\n"
        assert spoiled.cli("run", "--commands", "-", input="echo $0").stdout == "/bin/sh\n"
    assert spoiled.cli("run", "--", "/bin/sh", "-c", "echo $0", env=functions).stdout == "/bin/sh\n"
