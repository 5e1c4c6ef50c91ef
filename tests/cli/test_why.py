"""`why`, and that the command with which it ends does help."""

import shlex

from tests.harness import ACTORSCHED


def why(cluster, job):
    """Its words, and its command."""
    words, _, command = cluster.cli("why", job).stdout.rpartition("\n  actorsched ")
    return words, shlex.split(command)


def test_a_failure_comes_with_the_end_of_stderr_as_text_and_leads_to_a_retry(running):
    noise = r"seq 100; printf '10%%\r99%%\n\033[2Jout of cheese\n'"
    job = running.submit(f"test -e mended-$ACTORSCHED_JOB_ID || {{ {noise}; exit 7; }} >&2")
    child = running.submit("true", "--after", job)
    running.cli("wait", child, code=1)
    words, command = why(running, child)
    assert f"job {child} was skipped" in words and f"job {job} failed on w1" in words and "code 7" in words
    assert "| 99%\n" in words and "out of cheese" in words and "\x1b" not in words and "| 90\n" not in words
    (running.work / f"mended-{job}").touch()
    running.cli(*command)
    running.cli("wait", child)
    assert why(running, child)[0].startswith(f"job {child} succeeded on w1")


def test_a_job_that_fits_no_worker_runs_after_the_command(running):
    job = running.submit("true", "--slots", "999", "--hold")
    child = running.submit("true", "--after", job)
    for expected in f"waits for job {job}, which is held", "needs 999 slots":
        words, command = why(running, child)
        assert expected in words
        running.cli(*command)
    running.cli("wait", child)


def test_an_array_is_explained_state_by_state_and_a_limit_is_raised(running):
    job = running.submit("test {index} = 1 || sleep 100", "--array", "1-3", "--time", "1h", "--hold")
    running.cli("cancel", f"{job}.3")
    running.cli("update", f"{job}.2", "--time", "100ms")
    running.cli("release", job)
    running.cli("wait", job, code=1)
    answer = running.json("why", job)
    assert answer["why"].startswith(
        f"job {job} has 1 succeeded, 1 failed, 1 cancelled\njob {job}.3 was cancelled"
    )
    assert answer["command"] == f"actorsched retry {job} --state failed --time 200ms"


def test_the_command_that_a_local_run_suggests_reaches_its_cluster(cluster):
    drain = shlex.join([*ACTORSCHED, "drain", "--dir"]) + ' "$(dirname "$(find $TMPDIR -name access.json)")"'
    script = f"[ $ACTORSCHED_ATTEMPT = 2 ] || {{ {drain} $ACTORSCHED_WORKER; exit 1; }}"
    run = cluster.spawn("run", "--local", "--retries", 1, "--shell", script)
    cluster.cli(*shlex.split(run.stderr.readline().split("`")[-2])[1:])
    assert run.wait() == 0


def test_a_job_that_was_skipped_for_several_members_comes_back_with_the_command(running):
    array = running.submit("test -e mended-array", "--array", "1-2")
    child = running.submit("true", "--after", array)
    running.cli("wait", array, child, code=1)
    (running.work / "mended-array").touch()
    running.cli(*why(running, child)[1])
    running.cli("wait", child)


def test_failures_are_listed_explained_and_read_by_a_filter(running):
    array = running.submit("echo no {index} >&2; test {index} = 2", "--array", "1-3", "--name", "sick-a")
    single = running.submit("echo nor >&2; false", "--name", "sick-b")
    running.cli("wait", array, single, code=1)
    picked = "--name", "sick-*", "--state", "failed"
    assert [it["last_words"] for it in running.json("jobs", *picked)] == ["no 1", "no 3", "nor"]
    assert "exited with code 1: no 3\n" in running.cli("jobs", *picked).stdout
    printed = running.cli("logs", *picked, "--stderr", "--label").stdout
    assert printed == f"{array}.1: no 1\n{array}.3: no 3\n{single}: nor\n"
    answer = running.json("why", *picked)
    assert answer["why"].startswith(f"3 jobs match: 3 failed\njob {array}.1 failed")
    assert answer["command"] == f"actorsched retry {array} --state failed"
    for command in "why", "logs":
        assert "no job matches" in running.cli(command, single, "--state", "held", code=2).stderr


def test_a_job_whose_first_cause_was_retried_comes_back_with_the_command(running):
    array = running.submit("test -e mended-{index}", "--array", "1-2", "--hold")
    child = running.submit("true", "--after", array)
    grandchild = running.submit("true", "--after", child)
    for member in 1, 2:
        running.cli("release", f"{array}.{member}")
        running.cli("wait", f"{array}.{member}", code=1)
        (running.work / f"mended-{member}").touch()
    running.cli("retry", f"{array}.1")
    running.cli("wait", f"{array}.1")
    assert why(running, grandchild)[1] == ["why", str(child)]
    assert f"cannot be retried without job {array}.2" in running.json("why", child)["why"]
    running.cli(*why(running, child)[1])
    running.cli("wait", grandchild)


def test_a_cancelled_job_whose_dependency_failed_comes_back_with_the_commands(running):
    job = running.submit('[ "$ACTORSCHED_ATTEMPT" = 2 ]', "--hold")
    child = running.submit("true", "--after", job)
    running.cli("cancel", child)
    running.cli("release", job)
    running.cli("wait", job, code=1)
    for expected in job, child:
        command = why(running, child)[1]
        assert command == ["retry", str(expected)]
        running.cli(*command)
        running.cli("wait", expected)


def test_a_job_whose_failed_dependency_was_forgotten_is_cloned_by_the_command(running):
    job = running.submit("false")
    child = running.submit("true", "--after", job)
    running.cli("wait", child, code=1)
    running.cli("forget", job)
    assert f"job {job} has been forgotten" in running.json("why", child)["why"]
    running.cli("wait", running.cli(*why(running, child)[1]).stdout.strip())
