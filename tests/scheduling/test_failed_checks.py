"""A job's prolog, fault or probe fails: the place is drained, unless the job is the cause."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.messages.cluster import Resume
from actorsched.nodes.protocol.messages.health import Cause
from tests.scheduling.bench import Bench

BAD = b"a bad environment"


def cluster(bench, names="ab", warm=True, **options):
    for name in names:
        bench.join(name, **options)
    if warm:
        bench.submit(array=len(names) * options.get("slots", 1), name="earlier")
        bench.play(lambda _, job: bench.end(job), seconds=1)


def play(bench, is_broken, cause=Cause.PROLOG, seconds=60):
    bench.play(lambda name, job: bench.fault(job, cause) if is_broken(name, job) else bench.end(job), seconds)


@pytest.mark.parametrize("cause", [Cause.PROLOG, Cause.JOB, Cause.EPILOG])
def test_a_sick_node_is_drained_and_the_job_moves_on_uncharged(bench, cause):
    cluster(bench)
    job = bench.submit()
    play(bench, lambda name, _: name == "a", cause)
    assert (bench.state(job), bench.row(job).failures) == ("succeeded", 0)
    assert bench.states() == {"a": "drained", "b": "ready"}
    assert bench.worker("a").reason == f"its {cause} failed"


def test_a_once_job_moves_on_from_a_failed_prolog_but_not_from_its_own_fault(bench):
    cluster(bench, "abc")
    job = bench.submit(once=True)
    bench.fault(job, Cause.PROLOG)
    bench.fault(job, Cause.JOB)
    assert bench.sent.count(job) == 2 and bench.state(job) == "failed"


def test_a_job_that_succeeded_stays_so_when_its_epilog_fails(bench):
    cluster(bench)
    bench.fault(job := bench.submit(), Cause.EPILOG, "succeeded")
    bench.wait(700, step=5)
    assert (bench.state(job), bench.states()) == ("succeeded", {"a": "drained", "b": "ready"})


@pytest.mark.parametrize("cause", [Cause.PROLOG, Cause.JOB])
def test_a_job_that_faults_on_a_second_node_where_others_pass_fails_and_drains_nobody(bench, cause):
    cluster(bench, "abcd")
    job = bench.submit()
    play(bench, lambda *_: True, cause)
    assert bench.state(job) == "failed" and bench.sent.count(job) == 2
    assert "on worker a and worker b, where other jobs pass" in str(bench.row(job).reason)
    assert set(bench.states().values()) == {"ready"}


def test_where_nothing_has_passed_yet_the_next_job_decides(bench):
    cluster(bench, warm=False)
    bad = bench.submit()
    play(bench, lambda _, job: job == bad)
    assert bench.state(bad) == "queued" and "is drained" in bench.why(bad)
    bench.restart_and_rejoin()
    good = bench.submit()
    play(bench, lambda _, job: job == bad)
    assert (bench.state(bad), bench.state(good)) == ("failed", "succeeded")
    assert set(bench.states().values()) == {"ready"}


@pytest.mark.parametrize("as_array", [True, False])
def test_a_bad_environment_fails_all_its_jobs_and_drains_nobody(bench, as_array):
    cluster(bench, "abc", slots=2)
    for _ in range(1 if as_array else 100):
        bench.submit(array=100 if as_array else None, env=BAD)
    play(bench, lambda *_: True)
    assert bench.tally() == {"succeeded": 6, "failed": 100}
    assert set(bench.states().values()) == {"ready"}
    assert len(bench.events("drained")) <= 3 and len(bench.sent) < 130


def test_an_environment_that_breaks_only_the_epilog_drains_nobody(bench):
    cluster(bench, "abc")
    bench.submit(array=20, env=BAD)
    bench.play(lambda _, job: bench.fault(job, Cause.EPILOG, "succeeded"))
    assert bench.tally() == {"succeeded": 23} and set(bench.states().values()) == {"ready"}


@pytest.mark.parametrize("as_array", [True, False])
def test_when_all_nodes_fall_sick_in_mid_sweep_no_job_fails(bench, as_array):
    cluster(bench, "abc", warm=False)
    for _ in range(1 if as_array else 50):
        bench.submit(array=50 if as_array else None)
    play(bench, lambda *_: bench.tally()["succeeded"] >= 10)
    assert bench.tally() == {"succeeded": 10, "queued": 40}
    assert set(bench.states().values()) == {"drained"}


def test_a_failed_probe_drains_one_gpu_and_the_job_prefers_another_node(bench):
    bench.join("a", slots=4, gpus=2)
    bench.join("b", gpus=1)
    job = bench.submit(gpus=1)
    bench.fault(job, Cause.PROBE)
    assert bench.holder(job) == "b"
    assert [it.state for it in bench.worker("a").gpus] == ["drained", "ready"]


def test_a_job_whose_probe_fails_on_a_second_gpu_where_others_pass_fails(bench):
    bench.join("a", slots=2, gpus=2)
    bench.submit(array=2, gpus=1)
    play(bench, lambda *_: False, seconds=1)
    bad = bench.submit(gpus=1, env=BAD)
    play(bench, lambda *_: True, Cause.PROBE)
    assert bench.state(bad) == "failed"
    assert [it.state for it in bench.worker("a").gpus] == ["ready", "ready"]


def test_jobs_without_a_gpu_are_no_evidence_for_gpus(bench):
    cluster(bench, gpus=1)
    job = bench.submit(gpus=1)
    bench.submit(array=5, hold=True)
    play(bench, lambda *_: True, Cause.JOB)
    assert bench.state(job) == "queued" and set(bench.states().values()) == {"drained"}


def test_a_doubtful_node_is_repaired_only_once_the_job_has_passed_elsewhere(bench):
    cluster(bench, "abc", warm=False, repairs=True)
    job = bench.submit()
    bench.fault(job)
    bench.fault(job)
    bench.wait(11)
    assert [len(bench.messages(name, work.Repair)) for name in "ab"] == [1, 0]
    bench.start(job)
    assert len(bench.messages("b", work.Repair)) == 1


@given(
    nodes=st.integers(2, 5),
    slots=st.integers(1, 3),
    sick=st.sets(st.sampled_from("abcd"), max_size=3),
    bad=st.sets(st.integers(1, 20), max_size=4),
    cause=st.sampled_from([Cause.PROLOG, Cause.JOB]),
)
def test_good_jobs_succeed_whatever_is_sick_or_bad_beside_them(nodes, slots, sick, bad, cause):
    bench, names = Bench(), "abcde"[5 - nodes :]
    cluster(bench, names, warm=False, slots=slots)
    bench.submit(array=60)
    bad = {f"1.{index}" for index in bad}
    play(bench, lambda name, job: name in sick or job in bad, cause, seconds=20)
    good = {bench.state(f"1.{it}") for it in range(1, 61) if f"1.{it}" not in bad}
    assert "failed" not in good
    if len(set(names) - sick) > 1 or not bad:  # On the last sound node, a fault is taken at its word.
        assert good == {"succeeded"} and "ready" in bench.states().values()
    if not sick:
        assert set(bench.states().values()) == {"ready"} and len(bench.sent) <= 60 + 3 * len(bad)


@pytest.mark.parametrize("names", ["ab", "abcd"])
def test_a_pass_on_any_node_will_do_once_a_bad_job_has_nowhere_left_to_go(bench, names):
    cluster(bench, names, warm=False)
    bench.end(bench.submit())
    bad = bench.submit()
    play(bench, lambda *_: True, Cause.JOB, seconds=1)
    assert bench.state(bad) == "failed" and set(bench.states().values()) == {"ready"}


def test_a_job_that_runs_well_there_counts_as_passing(bench):
    cluster(bench, warm=False, slots=2)
    bench.start(bench.submit(name="long"))
    bad = bench.submit()
    bench.fault(bad)
    bench.fault(bad)
    assert bench.state(bad) == "failed" and set(bench.states().values()) == {"ready"}


def test_a_canary_that_gets_past_the_prolog_counts_even_if_it_fails(bench):
    cluster(bench, warm=False)
    bad = bench.submit()
    play(bench, lambda *_: True)
    buggy = bench.submit()
    bench.play(lambda _, job: bench.fail(job))
    assert (bench.state(bad), bench.state(buggy), bench.sent.count(buggy)) == ("failed", "failed", 1)
    assert set(bench.states().values()) == {"ready"}


@pytest.mark.parametrize("array", [None, 20])
def test_a_probe_that_fails_in_an_environment_that_used_to_pass_never_fails_a_job(bench, array):
    cluster(bench, "a", warm=False, slots=4, gpus=4)
    bench.submit(array=4, gpus=1, name="earlier")
    play(bench, lambda *_: False, seconds=1)
    bench.submit(array=array, gpus=1)
    play(bench, lambda *_: True, Cause.PROBE)
    assert bench.tally() == {"succeeded": 4, "queued": array or 1}
    assert {it.state for it in bench.worker("a").gpus} == {"drained"}


def test_a_bad_job_that_is_found_out_quickly_has_no_node_rebooted(bench):
    cluster(bench, repairs=True)
    bench.submit()
    play(bench, lambda *_: True)
    assert not bench.events("repair") and set(bench.states().values()) == {"ready"}


def test_a_bad_job_is_remembered_through_the_reboot_that_it_has_caused(bench):
    cluster(bench, repairs=True)
    bad, long = bench.submit(), bench.submit()
    bench.fault(bad)
    bench.wait(11)
    bench.die("a")
    bench.join("a-2", boot="next", repairs=True)
    bench.end(long)
    play(bench, lambda *_: True)
    assert bench.state(bad) == "failed" and len(bench.events("repair")) == 1


def test_a_second_node_whose_epilog_fails_is_repaired_too_when_the_same_jobs_pass_elsewhere(bench):
    cluster(bench, "abc", warm=False, repairs=True)
    bench.submit(array=40)
    for _ in range(10):
        for name in "abc":
            for job in bench.holds(name):
                bench.end(job) if name == "c" else bench.fault(job, Cause.EPILOG, "succeeded")
        bench.wait(1)
    assert [len(bench.messages(name, work.Repair)) for name in "abc"] == [1, 1, 0]


def test_a_job_that_drained_a_node_is_charged_when_it_then_fails_by_itself(bench):
    cluster(bench, "abc", warm=False)
    bench.fault(job := bench.submit())
    bench.ask(Resume("a"))
    bench.play(lambda _, it: bench.fail(it), seconds=3)
    assert (bench.state(job), bench.sent.count(job)) == ("failed", 2)
