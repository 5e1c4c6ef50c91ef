"""`update` and `hold` of a job that has been sent to a worker."""

import pytest

from actorsched.nodes.protocol.messages.requests import Changed, Refused


@pytest.fixture
def sent(bench):
    bench.join("w", 8)
    bench.submit(time=3600)
    return bench


@pytest.mark.parametrize("how", ["start", "end"])
@pytest.mark.parametrize("verb", ["update", "hold"])
def test_it_comes_too_late_for_a_job_that_has_just_started(sent, verb, how):
    assert sent.change(verb, "1", **({"time": 60} if verb == "update" else {})) is None
    getattr(sent, how)("1")
    assert sent.heard["user"][-1] == Changed(0, running=1) and sent.row("1").options is None


def test_a_job_that_is_given_back_starts_with_the_new_options(sent):
    sent.change("update", "1", time=60)
    sent.give_back("w", "1")
    assert sent.heard["user"][-1] == Changed(1) and sent.starts["1"].options.time == 60


def test_a_worker_that_does_not_answer_keeps_nobody_waiting_and_nothing_is_changed(sent):
    sent.change("update", "1", time=60)
    sent.wait(5, silent=["w"])
    assert sent.heard["user"][-1] == Changed(0, running=1) and sent.row("1").options is None


def test_max_running_is_refused_for_separate_jobs(bench):
    jobs = [bench.submit() for _ in range(3)]
    answer = bench.change("update", *jobs, max_running=1, priority=5)
    assert isinstance(answer, Refused) and "job 1 is a single job" in answer.message
    assert bench.row("1").options is None
