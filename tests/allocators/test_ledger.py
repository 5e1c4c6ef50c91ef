"""What becomes of an allocation, whatever the batch system does."""

from itertools import pairwise

import pytest

from actorsched.nodes.distributor.allocators.backends.interface import IN_FLIGHT, AllocationStatus, BatchError
from actorsched.nodes.distributor.allocators.core.allocation_ledger import KEPT
from actorsched.nodes.protocol.messages.allocations import Phase, Removal
from actorsched.nodes.protocol.messages.cluster import Drain, Resume
from actorsched.nodes.protocol.messages.health import Cause, Fault
from actorsched.nodes.protocol.messages.work import Condition, Leaving, Retire
from tests.allocators.rig import Rig


def test_the_youngest_pending_allocations_are_cancelled_once_no_job_needs_them(bench):
    rig = Rig(bench)
    job = bench.submit(array=3)
    new = rig.settle()
    bench.change("hold", job)
    rig.wait(1)
    bench.change("release", f"{job}.1")
    assert not rig.wait(5) and rig.cancelled == new[1:]


def test_one_that_starts_just_as_it_is_given_up_keeps_the_job_that_it_got(bench):
    rig = Rig(bench)
    job = bench.submit()
    (only,) = rig.settle()
    bench.change("hold", job)
    rig.advise()
    bench.wait(3)
    rig.advise()
    assert only.given_up and not rig.cancelled
    bench.change("release", job)
    name = rig.start(only)
    rig.wait(5)
    assert bench.holds(name) == [job] and bench.messages(name, Retire) and not rig.cancelled


def test_one_that_the_batch_system_no_longer_knows_is_replaced(bench):
    rig = Rig(bench, most=1)
    bench.submit()
    rig.settle()
    rig.poll({})
    assert len(rig.wait(5)) == 1


def test_while_the_batch_system_does_not_answer_nothing_is_resubmitted_or_forgotten(bench):
    rig = Rig(bench)
    bench.submit()
    before = rig.settle()
    rig.poll(BatchError("Socket timed out"))
    assert not rig.wait(3600, step=60) and rig.live == before and rig.progress.problem == "Socket timed out"
    rig.poll()
    assert rig.progress.problem is None


def test_an_unanswered_submit_is_adopted_if_it_appears_and_only_then_replaced_if_it_does_not(bench):
    rig = Rig(bench)
    bench.submit()
    rig.refusal = BatchError("no answer", IN_FLIGHT)
    (first,) = rig.settle()
    rig.poll({})
    assert not rig.wait(60)
    rig.poll({})
    (second,) = rig.settle()
    rig.poll({second.launch: AllocationStatus(Phase.PENDING, "7")})
    assert not rig.wait(60) and rig.live == [second] and second.id == "7" and not rig.progress.problem

    rig.poll({it.launch: AllocationStatus(Phase.PENDING, id) for it, id in [(first, "8"), (second, "7")]})
    rig.wait(5)
    assert len(rig.live) == 2 and len(rig.cancelled) == 1  # Even one that comes far too late does not leak.


def test_failures_make_it_wait_ever_longer_but_never_for_good(bench):
    rig = Rig(bench)
    bench.submit(array=5)
    rig.refusal = BatchError("Invalid partition name specified")
    times = [it.submitted for it in rig.wait(2400, step=2)]
    assert [b - a for a, b in pairwise(times)] == [2, 4, 8, 16, 32, 64, 128, 256, 512, 600, 600]
    assert rig.ledger.info.state == "failing" and "Invalid partition" in rig.progress.problem
    rig.wait(KEPT * 600, step=600)
    assert len(rig.progress.allocations) == KEPT
    rig.refusal = None
    assert len(rig.wait(600, step=600)) == 5 and rig.ledger.info.state == "active"


def test_after_workers_have_died_at_their_start_it_tries_one_at_a_time(bench):
    rig = Rig(bench)
    bench.submit(array=5)
    for each in rig.settle():
        rig.end(each, "FAILED: no such module")
    assert "no such module" in rig.progress.problem
    (trial,) = rig.wait(60)
    rig.start(trial)
    assert len(rig.settle()) == 4 and rig.progress.problem is None


def test_a_worker_that_comes_and_goes_between_two_rounds_is_no_failure(bench):
    rig = Rig(bench, most=1, retire_after=1)
    bench.submit(array=2)
    (first,) = rig.settle()
    bench.drain(name := rig.start(first))
    bench.tell(name, Leaving())
    rig.end(first)
    assert (first.state, first.workers, len(rig.settle())) == (Phase.ENDED, (name,), 1)


def test_one_that_ended_while_no_distributor_ran_is_no_failure_but_one_that_ends_later_is(bench):
    rig = Rig(bench)
    bench.submit(array=2)
    rig.settle()
    rig.restart()
    early, late = rig.live
    rig.end(early)
    assert (early.state, rig.progress.problem, len(rig.settle())) == (Phase.ENDED, None, 1)
    rig.end(late, "FAILED")
    assert late.state is Phase.FAILED and "FAILED" in rig.progress.problem


@pytest.mark.parametrize(("state", "is_dead"), [("TIMEOUT", True), ("NODE_FAIL", False)])
def test_jobs_move_before_their_lease_ends_only_if_the_allocation_is_known_to_be_dead(bench, state, is_dead):
    rig = Rig(bench)
    job = bench.submit()
    (first,) = rig.settle()
    name = rig.start(first)
    bench.start(job)
    rig.end(first, state, is_dead)
    assert first.state is Phase.RUNNING  # Its worker is still connected.
    bench.hang_up(name)
    rig.end(first, state, is_dead)
    rig.advise()
    assert bench.state(job) == ("queued" if is_dead else "running")


def test_an_allocation_whose_worker_never_joins_or_is_lost_is_given_up(bench):
    rig = Rig(bench, most=2)
    bench.submit(array=2)
    mute, lost = rig.settle()
    rig.poll({it.launch: AllocationStatus(Phase.RUNNING, it.id) for it in (mute, lost)})
    bench.hang_up(rig.start(lost))
    rig.wait(80)
    assert rig.cancelled == [lost]
    rig.wait(840, step=60)
    assert rig.cancelled == [lost, mute]


def test_an_idle_worker_with_too_little_time_left_makes_way_for_a_fresh_one(bench):
    rig = Rig(bench, most=1)
    job = bench.submit(array=2, time=2000)
    (first,) = rig.settle()
    rig.start(first)
    rig.wait(1900, step=100)
    bench.end(f"{job}.1")
    rig.wait(2)
    assert rig.cancelled == [first]


def test_the_workers_of_one_allocation_stay_until_all_are_idle(bench):
    rig = Rig(bench, nodes=2, idle_timeout=60)
    job = bench.submit()
    (only,) = rig.settle()
    rig.start(only, "a"), rig.start(only, "b")
    rig.wait(300, step=10)
    bench.end(job)
    rig.wait(50, step=10)
    assert not rig.cancelled
    rig.wait(20, step=10)
    assert rig.cancelled == [only]


def test_a_sick_host_is_avoided_for_a_while_and_a_drained_one_until_it_is_resumed(bench):
    rig = Rig(bench)
    job = bench.submit(array=2)
    first, second = rig.settle()
    bench.change("hold", job)
    bench.conditions["sick"] = Condition(faults=(Fault(Cause.CHECK, "no disk"),))
    rig.start(first, "sick"), rig.start(second, "other")
    bench.ask(Drain("other"))
    rig.settle()
    assert rig.cancelled == [first, second]
    bench.die("sick"), bench.die("other")
    assert rig.advise().avoid == {"sick", "other"}
    rig.wait(1000, step=100)
    assert rig.advise().avoid == {"other"}
    bench.ask(Resume("other"))
    assert not rig.advise().avoid


def test_each_ssh_host_gets_one_worker_and_a_drained_one_none(bench):
    rig = Rig(bench, hosts=("me@a", "me@b", "me@c"))
    job = bench.submit()
    (first,) = rig.settle()
    rig.start(first, "a")
    bench.end(job)
    bench.ask(Drain("a"))
    rig.settle()
    assert rig.cancelled == [first]
    bench.die("a")
    rig.end(first, is_dead=False)
    bench.submit(array=9)
    assert [it.host for it in rig.wait(10)] == ["me@b", "me@c"]


def test_no_job_waits_for_another_try_at_a_failed_host_once_a_sound_one_is_free(bench):
    rig = Rig(bench, hosts=("bad", "good"), retire_after=1)
    bench.submit(array=2)
    bad, good = rig.settle()
    rig.end(bad, "no actorsched")
    name = rig.start(good)
    assert [it.host for it in rig.wait(3)] == ["bad"]
    bench.drain(name)
    bench.tell(name, Leaving())
    rig.end(good)
    assert [it.host for it in rig.settle()] == ["good"]


@pytest.mark.parametrize("removal", Removal)
def test_removal_spares_a_busy_worker_unless_it_is_now(bench, removal):
    rig = Rig(bench)
    bench.submit(array=2)
    busy, pending = rig.settle()
    name = rig.start(busy)
    rig.ledger.removal = removal
    assert not rig.wait(5) and bench.messages(name, Retire)
    assert rig.cancelled == ([busy, pending] if removal is Removal.NOW else [pending])
