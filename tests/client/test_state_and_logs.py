import pytest

from actorsched import BadInput, Client, NoDistributor
from tests.client.support import sh
from tests.harness import until


def test_a_job_goes_through_the_states_of_the_command_line(client, shared):
    gate = shared.channel()
    job = client.command(sh(f"{gate.wait}; exit 1"), hold=True)
    dependent, too_large = client.command(["true"], after=job), client.command(["true"], slots=99)
    assert [it.state() for it in (job, dependent, too_large)] == ["held", "waiting", "queued"]
    shared.ask("release", job.id)
    until(lambda: job.state() == "running", "it to run")
    gate.tell()
    dependent.exception()
    too_large.cancel()
    for it, state in (job, "failed"), (dependent, "skipped"), (too_large, "cancelled"):
        assert repr(it.state()) == repr(shared.show(it.id)["state"]) == repr(state)
    client.retry(job)
    until(lambda: job.state() == "running", "the retry to run")
    client.job(job.id).cancel()
    until(lambda: job.state() == "cancelled", "it to stop")


def test_an_array_has_one_state_and_the_logs_of_all_its_members(client):
    array = client.command("echo a{n}; echo b{n}; test {n} = 1", shell=True, sweep={"n": [1, 2]})
    array.exception()
    first = client.job(f"{array.id}.1")
    assert (array.state(), first.state()) == ("failed", "succeeded")
    assert (array.logs(), first.logs()) == ("a1\nb1\na2\nb2\n", "a1\nb1\n")
    assert array.logs(tail=1, label=True) == f"{array.id}.1 n=1: b1\n{array.id}.2 n=2: b2\n"


def test_logs_are_there_while_a_job_runs_and_can_be_followed_to_its_end(client, shared):
    gate = shared.channel()
    job = client.command(sh(rf"printf 'one \303'; {gate.wait}; printf '\251 \377'"), hold=True)
    assert job.logs() == ""
    shared.ask("release", job.id)
    followed = job.logs(follow=True)
    assert next(followed) == "one "
    assert (job.logs(), job.state()) == ("one \ufffd", "running")
    gate.tell()
    assert "".join(followed) == "é \ufffd"


def test_a_call_has_both_streams_for_each_attempt(client):
    script = "import os, sys; n = os.environ['ACTORSCHED_ATTEMPT']; print('out', n); 1 / (int(n) - 1)"
    job = client.options(retries=1).submit(exec, script, {})
    job.result()
    assert (job.logs(), job.logs(attempt=1), job.logs(stderr=True)) == ("out 2\n", "out 1\n", "")
    assert job.logs(attempt=1, stderr=True, tail=1) == "ZeroDivisionError: division by zero\n"
    for mistake, problem in (
        ({"attempt": 3}, "no attempt 3"),
        ({"attempt": 0}, "attempt"),
        ({"tail": -1}, "tail"),
    ):
        with pytest.raises(BadInput, match=problem):
            job.logs(**mistake)


def test_logs_come_from_the_users_file_and_the_state_outlasts_a_forget(client, shared):
    job = client.command(["echo", "kept"], output="out.txt")
    job.result()
    assert job.logs() == "kept\n"
    shared.ask("forget", job.id)
    assert job.state() == "succeeded"
    with pytest.raises(BadInput, match="no job"):
        job.logs()


def test_the_state_outlasts_a_local_cluster(cluster):
    with Client.local(slots=1) as client:
        failed = client.command(["false"])
        jobs = client.command(["true"]), failed, client.options(after=failed).submit(abs, 1)
    assert [job.state() for job in jobs] == ["succeeded", "failed", "skipped"]
    with pytest.raises(NoDistributor, match="local cluster has ended"):
        failed.logs()
