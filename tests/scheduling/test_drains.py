"""Drains, by hand and by a worker's own findings, and the way back."""

import pytest

from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.messages.cluster import Drain, Move, Resume, RetireWorker
from actorsched.nodes.protocol.messages.health import Cause, Fault
from actorsched.nodes.protocol.messages.requests import Refused
from tests.scheduling.bench import job_id

FAILING_CHECK = Fault(Cause.CHECK, "its health check failed: no disk")
XID = Fault(Cause.HARDWARE, "Xid 48", ("g0",))


def test_a_drained_worker_finishes_what_runs_and_gets_nothing_until_it_is_resumed(bench):
    bench.join("a")
    bench.submit(array=2)
    bench.start("1.1")
    assert bench.ask(Drain("a", reason="new disk")).running == 1
    assert (bench.worker("a").state, bench.worker("a").reason) == ("draining", "new disk")
    bench.end("1.1")
    assert (bench.worker("a").state, bench.holds("a")) == ("drained", [])
    assert bench.why("1.2") == "worker a is drained: new disk"
    assert bench.ask(Resume("a")).changed
    assert bench.holds("a") == ["1.2"]
    assert not bench.ask(Resume("a")).changed


def test_draining_one_gpu_now_evicts_only_its_job_even_if_the_worker_is_away(bench):
    bench.join("a", slots=4, gpus=2)
    bench.submit(array=2, gpus=1)
    bench.hang_up("a")
    bench.ask(Drain("a", "1", now=True))
    bench.join("a")
    assert [it.job for it in bench.messages("a", work.Evict)] == [job_id("1.2")]
    bench.end("1.2", "evicted")
    assert bench.holds("a") == ["1.1"] and bench.row("1.2").failures == 0
    assert [it.state for it in bench.worker("a").gpus] == ["ready", "drained"]


def test_a_second_drain_of_a_worker_that_is_away_holds_when_it_comes_back(bench):
    bench.join("a")
    bench.ask(Drain("a", reason="new disk"))
    bench.die("a")
    bench.ask(Drain("a", reason="new fan"))
    bench.join("a-2")
    bench.submit()
    assert (bench.worker("a").state, bench.worker("a").reason, bench.sent) == ("drained", "new fan", [])


def test_a_persons_drain_outlasts_restarts_reboots_and_passing_checks(bench):
    bench.join("a")
    bench.ask(Drain("a"))
    bench.feel("a", faults=(FAILING_CHECK,))
    bench.feel("a", faults=())
    bench.die("a")
    bench.restart()
    assert bench.worker("a").state == "lost" and "drained by hand" in bench.worker("a").reason
    bench.join("a-2", boot="another")
    bench.submit()
    assert (bench.worker("a").state, bench.sent) == ("drained", [])


def test_a_node_that_is_away_can_be_resumed_and_is_then_forgotten(bench):
    bench.join("a")
    bench.ask(Drain("a"))
    bench.die("a")
    bench.ask(Resume("a"))
    bench.restart()
    assert bench.states() == {}


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        (Drain("b"), "there is no worker b"),
        (Resume("a", "7"), "worker a has no GPU 7; it has 0, 1"),
        (RetireWorker("b"), "there is no worker b"),
        (Move(job_id("9")), "job 9 is not running"),
        (Move(job_id("1")), "no other worker can take job 1"),
        (Move(job_id("1"), "a"), "runs on a already"),
        (Move(job_id("2")), "a --once job"),
        (Move(job_id("3")), "job 3 is an array"),
    ],
)
def test_what_cannot_be_done_is_refused_with_the_cause(bench, request_, words):
    bench.join("a", slots=2, gpus=2)
    for job in bench.submit(), bench.submit(once=True):
        bench.start(job)
    bench.submit(array=2)
    assert isinstance(answer := bench.ask(request_), Refused) and words in answer.message


def test_a_failing_health_check_drains_the_node_until_it_passes(bench):
    bench.join("a")
    bench.feel("a", faults=(FAILING_CHECK,))
    job = bench.submit()
    bench.restart_and_rejoin()
    bench.feel("a", faults=(), unready="its first checks are running")
    assert bench.worker("a").reason == FAILING_CHECK.reason
    bench.feel("a", unready=None)
    assert bench.holds("a") == [job]
    assert (len(bench.events("drained")), len(bench.events("returned"))) == (1, 1)


def test_a_failure_on_a_sick_gpu_is_free_and_one_beside_it_is_not(bench):
    bench.join("a", slots=2, gpus=2)
    bench.submit(array=2, gpus=1)
    bench.feel("a", faults=(XID,))
    bench.fail("1.1")
    bench.fail("1.2")
    assert (bench.row("1.1").failures, bench.gpus("1.1"), bench.state("1.2")) == (0, ("g1",), "failed")


def test_a_hardware_drain_outlasts_a_new_worker_but_not_a_reboot(bench):
    bench.join("a", gpus=1)
    bench.feel("a", faults=(XID,))
    job = bench.submit(gpus=1)
    bench.die("a")
    bench.join("a-2", gpus=1)
    assert not bench.sent
    bench.die("a-2")
    bench.join("a-3", gpus=1, boot="another")
    assert bench.holds("a-3") == [job]


def test_the_repair_waits_until_the_node_is_empty_and_is_not_for_a_persons_drain(bench):
    bench.join("a", slots=2, repairs=True)
    bench.ask(Drain("a"))
    bench.ask(Resume("a"))
    bench.submit(array=2)
    bench.fault("1.1")
    assert not bench.messages("a", work.Repair)
    bench.end("1.2")
    bench.feel("a", unready=None)
    bench.wait(5)
    (repair,) = bench.messages("a", work.Repair)
    assert repair.fault.reason == "its prolog failed" and bench.worker("a").state == "drained"
    bench.restart_and_rejoin()
    assert bench.messages("a", work.Repair) == [repair, repair]


def test_a_node_returns_after_its_repair_but_not_for_ever(bench):
    bench.submit()
    lives = [f"a-{life}" for life in range(6)]
    for life in lives:
        bench.join(life, repairs=True)
        if bench.holds(life):
            bench.fault("1")
        bench.wait(1)
        bench.die(life)
        bench.restart()
    assert [len(bench.messages(life, work.Repair)) for life in lives] == [1, 1, 1, 0, 0, 0]
    assert len(bench.sent) == 4 and len(bench.events("repair_abandoned")) == 1
    bench.join("a-last", repairs=True)
    bench.ask(Resume("a"))
    bench.fault("1")
    assert bench.messages("a-last", work.Repair)


def test_a_rebooted_node_whose_check_still_fails_stays_drained(bench):
    bench.submit(hold=True)
    for life in range(5):
        bench.conditions[f"a-{life}"] = work.Condition(faults=(FAILING_CHECK,))
        bench.join(f"a-{life}", repairs=True, boot=f"boot {life}")
        assert bench.worker("a").state == "drained"
        bench.die(f"a-{life}")
    assert (len(bench.events("repair")), len(bench.events("returned"))) == (3, 0)


def test_a_moved_job_starts_where_it_was_asked_to_even_if_it_has_to_wait(bench):
    bench.join("a")
    job = bench.submit()
    bench.start(job)
    bench.join("b")
    blocker = bench.submit()
    bench.join("c")
    bench.ask(Move(job_id(job), "b"))
    bench.end(job, "evicted")
    assert bench.state(job) == "queued"
    bench.end(blocker)
    assert bench.holder(job) == "b" and bench.row(job).failures == 0


def test_a_moved_job_whose_target_goes_away_runs_anywhere(bench):
    bench.join("a")
    bench.start(job := bench.submit())
    bench.join("b")
    bench.ask(Move(job_id(job), "b"))
    bench.die("b")
    bench.end(job, "evicted")
    assert bench.holds("a") == [job]
