"""A node that fails job after job, and jobs that fail on any node."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.protocol.messages.cluster import Resume
from actorsched.nodes.protocol.messages.requests import Wait
from actorsched.nodes.scheduling.health.evidence import FailureRate
from actorsched.nodes.scheduling.health.streaks import Comparison, LikeFailures, is_likely
from tests.scheduling.bench import Bench, selection


def play(bench, fails, seconds=5):
    bench.play(lambda name, job: bench.fail(job) if fails(name, job) else bench.end(job), seconds)


def swallow(bench, name):
    """Fails all that the worker is sent, and returns those jobs."""
    failed = []
    while bench.holds(name):
        bench.fail(job := bench.holds(name)[0], run_time=0.1)
        failed.append(job)
    return failed


def start_all(bench, name):
    for job in bench.holds(name):
        bench.start(job)


def has_run_each_once(bench):
    return len(bench.store.attempts) == len(set(bench.sent)) == bench.tally().total()


def index(job):
    return int(job.partition(".")[2])


@pytest.fixture
def pair(bench):
    bench.join("a")
    bench.join("b")
    return bench


@given(nodes=st.integers(2, 5), holes=st.integers(1, 3), slots=st.integers(1, 4), as_array=st.booleans())
def test_black_holes_are_drained_and_no_job_fails(nodes, holes, slots, as_array):
    bench, sick = Bench(), "abcde"[: min(holes, nodes - 1)]
    for name in "abcde"[:nodes]:
        bench.join(name, slots)
    for _ in range(1 if as_array else 100):
        bench.submit(array=100 if as_array else None)
    play(bench, lambda name, _: name in sick)
    assert bench.tally() == {"succeeded": 100}
    assert [name for name, state in bench.states().items() if state != "ready"] == list(sick)
    assert not any(row.failures for row in bench.store.jobs.values())


def test_a_dozen_jobs_are_enough(pair):
    pair.submit(array=12)
    swallow(pair, "a")
    play(pair, lambda name, _: name == "a")
    assert pair.tally() == {"succeeded": 12} and pair.states() == {"a": "drained", "b": "ready"}


def test_a_black_hole_is_drained_beside_jobs_that_run_for_days(bench):
    bench.join("a")
    bench.join("b", slots=2)
    bench.submit(array=50)
    start_all(bench, "b")
    for _ in range(31):
        swallow(bench, "a")
        bench.wait(1)
    assert bench.states() == {"a": "drained", "b": "ready"} and bench.tally() == {"running": 2, "queued": 48}
    assert "jobs in a row failed there, while like ones passed" in bench.worker("a").reason


def test_a_black_hole_that_joins_long_after_the_others_are_full_is_drained(bench):
    bench.join("b", slots=2)
    bench.submit(array=200)
    start_all(bench, "b")
    bench.wait(3600)
    bench.join("a")
    for _ in range(31):
        swallow(bench, "a")
        bench.wait(1)
    assert bench.states() == {"a": "drained", "b": "ready"} and bench.tally() == {"running": 2, "queued": 198}


def test_a_black_hole_is_found_among_jobs_that_also_fail_by_themselves(pair):
    pair.submit(array=400)
    play(pair, lambda name, job: name == "a" or index(job) % 10 == 0)
    assert pair.states() == {"a": "drained", "b": "ready"}
    assert pair.tally() == {"succeeded": 360, "failed": 40}


def test_a_black_hole_that_gets_only_small_sweeps_is_drained_after_a_few(pair):
    for _ in range(5):
        pair.submit(array=4)
        swallow(pair, "a")
        play(pair, lambda name, _: name == "a", seconds=1)
    assert pair.states() == {"a": "drained", "b": "ready"} and pair.tally()["failed"] <= 12


def test_small_sweeps_in_which_only_the_first_value_works_drain_nobody(pair):
    for _ in range(10):
        pair.submit(array=4)
        for name in "ab":
            if not any(index(job) == 1 for job in pair.holds(name)):
                swallow(pair, name)
        play(pair, lambda _, job: index(job) != 1, seconds=1)
    assert pair.states() == {"a": "ready", "b": "ready"} and has_run_each_once(pair)


def test_one_bad_gpu_is_drained_and_not_its_node(bench):
    bench.join("a", slots=2, gpus=2)
    bench.join("b", gpus=1)
    bench.submit(array=40, gpus=1)
    play(bench, lambda name, job: (name, bench.gpus(job)) == ("a", ("g1",)))
    assert bench.tally() == {"succeeded": 40}
    assert bench.worker("a").state == "ready"
    assert [it.state for it in bench.worker("a").gpus] == ["ready", "drained"]


def test_jobs_from_a_loop_of_submits_expose_the_node_and_none_fails(pair):
    for _ in range(20):
        pair.submit()
        play(pair, lambda name, _: name == "a", seconds=1)
    play(pair, lambda name, _: name == "a")
    assert pair.tally() == {"succeeded": 20} and pair.worker("a").state == "drained"


def test_a_slow_loop_of_long_jobs_exposes_the_node_too(bench):
    bench.join("b", slots=2)
    bench.join("a", slots=2)
    for _ in range(20):
        bench.submit()
        for _ in range(3):
            for job in bench.holds("b"):
                if bench.row(job).state == "sent":
                    bench.start(job)
            swallow(bench, "a")
            bench.wait(1)
    assert bench.worker("a").state == "drained" and bench.tally()["failed"] == 1


def test_jobs_that_trickle_in_go_to_the_other_worker_after_one_has_failed(pair):
    for _ in range(10):
        pair.submit()
        play(pair, lambda name, _: name == "a", seconds=10)
    assert pair.tally() == {"succeeded": 9, "failed": 1}


@pytest.mark.parametrize("as_array", [True, False])
@pytest.mark.parametrize("nodes", [2, 6])
def test_a_broken_sweep_drains_nobody_and_none_of_its_jobs_runs_twice(bench, nodes, as_array):
    for name in "abcdef"[:nodes]:
        bench.join(name, 2)
    for _ in range(1 if as_array else 500):
        bench.submit(array=500 if as_array else None)
    play(bench, lambda *_: True, seconds=2)
    assert bench.tally() == {"failed": 500} and set(bench.states().values()) == {"ready"}
    assert has_run_each_once(bench)


@pytest.mark.parametrize("rate", [0.05, 0.3, 0.6, 0.9])
def test_jobs_that_fail_by_chance_drain_nobody(pair, rate):
    chance = random.Random(1)
    pair.submit(array=2000)
    play(pair, lambda *_: chance.random() < rate)
    assert not pair.events("drained") and set(pair.tally()) == {"failed", "succeeded"}
    assert has_run_each_once(pair)


@pytest.mark.parametrize("is_bad", [lambda it: it % 2, lambda it: it > 10, lambda it: 3 <= it <= 30])
def test_bad_parameters_that_all_come_to_one_worker_drain_nobody(pair, is_bad):
    pair.submit(array=60)
    play(pair, lambda _, job: is_bad(index(job)))
    assert not pair.events("drained") and has_run_each_once(pair)
    assert pair.tally()["failed"] == sum(bool(is_bad(it)) for it in range(1, 61))


def test_a_long_run_of_bad_neighbours_is_no_proof_once_a_control_has_failed_too():
    failures = LikeFailures(
        "kind", FailureRate(passed=5), None, passed_before=0, failed_before=0, choice=None, count=21
    )
    comparison = Comparison.of(failures)
    comparison.canaries_failed, comparison.controls_passed, comparison.controls_failed = 4, 5, 1
    comparison.last_failure_began = 0.0
    assert not is_likely(comparison, running_well=0, failed_elsewhere=3)
    assert not is_likely(comparison, running_well=20, failed_elsewhere=3)
    comparison.canaries_failed, comparison.controls_passed = 8, 8
    assert is_likely(comparison, running_well=0, failed_elsewhere=3)


def test_four_bad_parameters_beside_long_jobs_fail_at_once(bench):
    bench.join("a", slots=2)
    bench.submit(array=6)
    start_all(bench, "a")
    bench.join("b", slots=4)
    swallow(bench, "b")
    assert bench.tally() == {"running": 2, "failed": 4} and not bench.events("paused")


def test_an_input_that_comes_late_drains_nobody(bench):
    bench.join("a", slots=2)
    bench.join("b", slots=2)
    bench.submit(name="prepare", slots=2)
    bench.submit(array=40)
    failed = swallow(bench, "b")
    bench.wait(8)
    play(bench, lambda *_: False)
    assert bench.tally() == {"failed": len(failed), "succeeded": 41 - len(failed)}
    assert not bench.events("drained") and has_run_each_once(bench)


def test_a_script_that_breaks_in_mid_sweep_drains_nobody(pair):
    pair.submit(array=60)
    start_all(pair, "b")
    pair.wait(5)
    pair.end("1.1")
    for _ in range(31):
        swallow(pair, "a")
        pair.wait(1)
    swallow(pair, "a")
    assert not pair.events("drained") and pair.tally() == {"succeeded": 1, "running": 1, "failed": 58}


def test_a_drain_is_lifted_if_the_jobs_fail_elsewhere_too(bench):
    bench.join("a")
    bench.join("b", slots=2)
    bench.submit(array=20)
    start_all(bench, "b")
    for _ in range(31):
        swallow(bench, "a")
        bench.wait(1)
    assert bench.worker("a").state == "drained"
    play(bench, lambda _, job: job not in ("1.1", "1.3"))
    assert bench.worker("a").state == "ready" and bench.tally() == {"succeeded": 2, "failed": 18}


def test_jobs_that_fail_once_and_pass_on_their_retry_drain_nobody(pair):
    pair.submit(array=40, retries=1)
    play(pair, lambda _, job: pair.sent.count(job) == 1)
    assert not pair.events("drained") and pair.tally() == {"succeeded": 40}


def test_a_lone_worker_is_never_paused_and_holds_nothing_back(bench):
    bench.join("a")
    bench.join("c", labels=("mine",))
    bench.submit(array=20, labels=("mine",))
    bench.fail("1.1")
    assert bench.state("1.1") == "failed"
    swallow(bench, "c")
    assert bench.tally() == {"failed": 20} and not bench.events("paused")


def test_a_failure_on_an_idle_cluster_is_reported_as_soon_as_someone_waits_and_skips_its_dependents(pair):
    job = pair.submit()
    dependent = pair.submit(after=[job])
    pair.fail(job)
    pair.ask(Wait(selection(job)))
    assert (pair.state(job), str(pair.row(job).reason)) == ("failed", "exited with code 1")
    assert pair.state(dependent) == "skipped"


def test_a_failure_is_held_back_only_until_the_next_job_there_passes_or_lasts(pair):
    pair.submit(array=9)
    pair.fail("1.1")
    assert pair.state("1.1") == "queued" and "on a, which may be at fault" in pair.why("1.1")
    pair.end("1.3")
    assert pair.state("1.1") == "failed"
    pair.fail("1.4")
    pair.start("1.5")
    pair.wait(4)
    assert pair.state("1.4") == "failed" and pair.sent.count("1.4") == 1


@pytest.mark.parametrize("upset", ["restart", "hold", "update", "die"])
def test_a_failure_that_is_held_back_never_runs_again(pair, upset):
    pair.submit(array=9)
    pair.fail("1.1")
    if upset == "restart":
        pair.restart_and_rejoin()
    elif upset == "die":
        pair.die("a")
    else:
        assert pair.change(upset, "1.1").jobs == 0
        pair.change("release", "1.1")
    play(pair, lambda *_: False)
    assert (pair.state("1.1"), str(pair.row("1.1").reason)) == ("failed", "exited with code 1")
    assert pair.sent.count("1.1") == 1


@pytest.fixture
def paused(bench):
    """Worker a, while b is busy with something else."""
    bench.join("b")
    bench.submit(name="long")
    bench.join("a")
    bench.submit(array=40)
    assert len(swallow(bench, "a")) == 6 and bench.worker("a").state == "paused"
    return bench


def test_a_pause_ends_after_30_seconds_and_does_not_come_again_for_the_same_jobs(paused):
    paused.wait(29)
    assert paused.worker("a").state == "paused" and "failed" not in paused.tally()
    paused.wait(1)
    assert paused.worker("a").state == "ready" and paused.tally()["failed"] == 6
    swallow(paused, "a")
    assert paused.tally()["failed"] == 40 and len(paused.events("paused")) == 1


def test_why_shows_a_pause_and_resume_ends_it(paused):
    for job in "2.1", paused.submit(name="other"):
        standing = paused.standing(job)
        assert "worker a is paused" in standing.text and standing.command == "resume a"
    assert paused.ask(Resume("a")).changed
    assert paused.worker("a").state == "ready" and paused.tally()["failed"] == 6


def test_a_pause_ends_as_soon_as_nothing_is_left_to_compare(paused):
    paused.change("cancel", "2")
    assert paused.worker("a").state == "ready"


def test_a_paused_worker_goes_on_as_soon_as_it_is_alone(paused):
    paused.die("b")
    assert paused.worker("a").state == "ready"


def test_a_restart_during_a_pause_costs_no_job(paused):
    paused.restart_and_rejoin()
    play(paused, lambda name, _: name == "a")
    assert paused.tally() == {"succeeded": 41} and paused.worker("a").state == "drained"


@pytest.mark.parametrize("upset", ["cancel", "hold", "die"])
def test_a_comparison_that_is_upset_leaves_no_job_and_no_node_stuck(paused, upset):
    paused.die("a") if upset == "die" else paused.change(upset, "2.1-30")
    play(paused, lambda *_: False)
    paused.change("release", "2")
    play(paused, lambda *_: False)
    assert set(paused.tally()) <= {"succeeded", "cancelled", "failed"}
    assert "paused" not in paused.states().values()
