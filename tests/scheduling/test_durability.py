import sys

import pytest
from msgspec.structs import replace

from actorsched.nodes.distributor.pulser import PulseHistory
from actorsched.nodes.distributor.store import database
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.messages.cluster import ListWorkers
from actorsched.nodes.protocol.messages.requests import Done, Finished, Follow, Submitted, Wait
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.scheduling.events import AwaitChange, Closed, DiskFreed, Heard
from tests.scheduling.bench import job_id, selection


def test_nothing_is_acknowledged_or_sent_before_it_is_saved_but_leases_go_on(bench):
    bench.join("w", 2)
    bench.slow_disk = True
    for _ in range(3):
        assert bench.ask(bench.request()) is None
    bench.beat("w")
    assert (bench.sent, len(bench.messages("w", work.Lease))) == ([], 1)
    bench.commit()
    assert (bench.heard["user"], bench.sent) == ([Submitted(1)], ["1"])
    bench.commit()  # One more, for all that came meanwhile.
    assert (len(bench.heard["user"]), bench.sent, bench.saving) == (3, ["1", "2"], None)


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "the original comes late"])
@pytest.mark.parametrize("is_saved", [False, True])
def test_a_submit_that_is_sent_again_is_no_second_job(bench, is_saved, order):
    request = bench.request()
    bench.slow_disk = not is_saved
    copies = [request, replace(request, resent=True)]
    for copy in copies[::order]:
        bench.ask(copy)
        bench.ask(bench.request())
    while bench.saving:
        bench.commit()
    assert [it.first_number for it in bench.heard["user"]] == [1, 2, 1, 3]
    assert len(bench.store.jobs) == 3


def test_the_keys_of_saved_submits_take_no_memory(bench):
    keys = [b"key %d" % it for it in range(50)]
    before = sum(map(sys.getrefcount, keys))
    bench.join("w")
    for at in range(50):
        bench.ask(replace(bench.request(), key=keys[at]))
        bench.drain("w")
    assert sum(map(sys.getrefcount, keys)) - before < 5


def test_a_distributor_that_has_not_pulsed_lately_does_nothing_until_it_has(bench):
    bench.now += 5
    assert bench.ask(bench.request()) is None
    assert bench.store.jobs == {}
    bench.pulse()
    assert bench.heard["user"] == [Submitted(1)]


def test_a_pulse_is_unbroken_only_if_each_lands_before_the_last_runs_out():
    pulses = PulseHistory(longest_gap=2)
    pulses = [pulses.pulsed(began, written, 0) for began, written in [(0, 0.5), (1, 1.5), (2, 3.5)]]
    assert [(it.owner_until, it.unbroken_since) for it in pulses] == [(2, 0.5), (3, 0.5), (4, 3.5)]


def test_a_restart_inherits_running_jobs_and_sends_again_what_never_arrived(bench):
    bench.join("w", 2)
    bench.submit(array=4)
    bench.start("1.1")
    bench.change("hold", "1.3")
    del bench.held["w"]["1.2"]
    bench.restart()
    bench.join("w")
    assert bench.held["w"] == {"1.1": 1, "1.2": 1}
    bench.drain("w")
    assert [bench.state(f"1.{it}") for it in range(1, 5)] == ["succeeded", "succeeded", "held", "succeeded"]
    assert bench.submit() == "2"


@pytest.mark.parametrize("age_of_pulse", [0, 1000])
def test_after_a_restart_a_worker_not_heard_from_has_the_longest_lease(bench, age_of_pulse):
    bench.join("w")
    bench.start(job := bench.submit())
    bench.restart(unbroken_since=bench.now - age_of_pulse)
    bench.wait(299)
    assert bench.state(job) == "running"
    bench.wait(1)
    assert bench.state(job) == "queued"


def test_a_cancel_survives_a_restart(bench):
    bench.join("w")
    bench.start(job := bench.submit())
    bench.hang_up("w")
    bench.change("cancel", job)
    bench.restart()
    bench.join("w")
    assert bench.messages("w", work.Cancel) == [work.Cancel(job_id(job), 1)]


def test_a_full_disk_refuses_submits_lets_cancel_work_and_keeps_output_waiting(bench):
    bench.join("w")
    bench.submit(array=3)
    bench.restart(disk_full=True)
    bench.join("w")
    assert bench.ask(bench.request()).disk_full
    assert "disk is full" in bench.standing("1.3").text
    assert bench.change("cancel", "1.3").jobs == 1
    bench.tell("w", work.Report(1, [work.Output(job_id("1.1"), 1, work.STDOUT, 0, b"hello")], is_bulky=True))
    bench.wait(5)
    assert bench.messages("w", work.Ack) == []
    bench.feed(DiskFreed())
    assert bench.messages("w", work.Ack) == [work.Ack(1)]
    assert bench.store.output_of((job_id("1.1"), 1)) == b"hello"


def test_on_a_full_disk_no_outcome_waits_behind_output(bench):
    bench.join("w", 2)
    chatty, quiet = bench.submit(), bench.submit()
    bench.restart(disk_full=True)
    bench.join("w")
    printed = bytes(range(1, 251)) * 16_000
    for number, at in enumerate(range(0, len(printed), 100_000)):
        chunk = work.Output(job_id(chatty), 1, work.STDOUT, at, printed[at : at + 100_000])
        bench.tell("w", work.Report(number, [chunk], is_bulky=True))
    bench.end(quiet)
    assert bench.state(quiet) == "succeeded" and len(bench.messages("w", work.Ack)) == 1
    bench.tell("w", work.Heartbeat(bench.now, 0, work.Load(), has_outcomes=True))
    bench.pulse()
    bench.end(chatty, stdout_size=len(printed))
    kept = bench.store.output_of((job_id(chatty), 1))
    assert bench.state(chatty) == "succeeded"
    assert kept == printed[:2_000_000].ljust(len(printed) - 1024, b"\0") + printed[-1024:]
    assert bench.store.attempts[job_id(chatty), 1].dropped == kept.count(0)


def test_a_commit_that_waits_for_room_holds_up_neither_a_refusal_nor_the_list_of_workers(bench):
    bench.restart(disk_full=True)
    bench.slow_disk = True
    bench.join("w")
    assert bench.ask(bench.request()).disk_full
    assert [worker.name for worker in bench.ask(ListWorkers()).workers] == ["w"]


def test_a_wait_is_answered_when_the_last_of_its_own_jobs_is_saved_as_finished(bench):
    bench.join("w", 4)
    bench.submit(array=3)
    bench.submit()
    bench.ask(Wait(selection("1.1-2", "2")), "waiter")
    bench.end("2")
    bench.end("1.1")
    bench.slow_disk = True
    bench.end("1.2")
    assert bench.heard["waiter"] == []
    bench.commit()
    assert bench.heard["waiter"] == [Finished(ids.EVERYTHING)]


def test_a_follower_gets_the_last_attempts_ending_and_one_that_left_gets_nothing(bench):
    bench.join("w")
    job = bench.submit(retries=1)
    for client in "stays", "leaves":
        bench.ask(Follow([(job_id(job), job_id(job))]), client)
    bench.feed(Closed(("leaves", 0)))
    bench.end(job, "failed")
    bench.end(job, stdout=b"42", stdout_size=2)
    ((finished,), nothing) = bench.heard["stays"], bench.heard["leaves"]
    assert (finished.state, finished.ended.stdout, nothing) == ("succeeded", b"42", [])


def test_a_reader_is_woken_by_a_change_even_one_that_came_just_before_it_asked(bench):
    bench.join("w")
    job = bench.submit()
    commit = bench.scheduler.journal.committed
    assert bench.ask(AwaitChange(1, commit), "early") is None
    bench.start(job)
    bench.feed(Heard(("late", 0), AwaitChange(1, commit), ("late", 0)))
    assert bench.heard["early"] == bench.heard["late"] == [Done()]


def test_after_a_restore_a_report_of_a_job_that_is_gone_matches_no_new_job_with_its_id(bench):
    bench.join("w")
    backup = database.in_memory()
    bench.store.database.backup(backup)
    bench.submit(name="old")
    backup.backup(bench.store.database)
    backup.close()
    bench.restart()
    bench.submit(name="new")
    bench.join("w")
    bench.report("w", work.Ended(job_id("1"), 1, Outcome.SUCCEEDED))
    assert (bench.state("1"), bench.starts["1"].spec.name) == ("sent", "new")
    bench.fail("1")
    assert bench.state("1") == "failed"
