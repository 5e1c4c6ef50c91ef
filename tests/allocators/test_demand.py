"""How many allocations the queue calls for, and for how long."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorsched.nodes.protocol.messages.allocations import Offer
from actorsched.nodes.protocol.messages.work import Condition
from actorsched.nodes.protocol.resources import needs_of
from actorsched.nodes.protocol.specs import Options
from actorsched.nodes.scheduling.jobs.jobs import Requirements
from actorsched.nodes.scheduling.scaling.demand import Want
from actorsched.nodes.scheduling.scaling.messages import AdviceChanged, AwaitNewAdvice
from actorsched.nodes.scheduling.scaling.worker_room import Room
from tests.allocators.rig import Rig
from tests.scheduling.bench import GIB, Bench, lines_run

MINUTE = 60


@pytest.mark.parametrize(
    ("offer", "jobs", "wanted"),
    [
        ({"slots": 4}, {"array": 9}, 3),
        ({"slots": 4}, {"array": 5, "slots": 3}, 5),
        ({"slots": 4, "most": 2}, {"array": 1_000_000}, 2),
        ({"slots": 4, "nodes": 2}, {"array": 9}, 2),
        ({"slots": 4, "retire_after": 1}, {"array": 3}, 3),
        ({"slots": 4}, {"array": 100, "max_running": 5}, 2),
        ({"slots": 4}, {"array": 9, "hold": True}, 0),
        ({"slots": 8, "memory": 10 * GIB}, {"array": 5, "memory": 4 * GIB}, 3),
        ({"slots": 8, "gpus": 2}, {"array": 5, "gpus": 1}, 3),
        ({"slots": 8, "gpus": 2}, {"array": 5, "gpus": 0.4}, 2),
        ({"slots": 2, "labels": ("a", "b")}, {"array": 3, "labels": ("a",)}, 2),
        ({"slots": None, "gpus": 4}, {"array": 8, "gpus": 1}, 2),
    ],
)
def test_it_asks_for_as_many_as_the_jobs_can_use(bench, offer, jobs, wanted):
    rig = Rig(bench, **offer)
    bench.submit(**jobs)
    assert len(rig.wait(10)) == wanted and not rig.cancelled


@pytest.mark.parametrize(
    ("jobs", "why"),
    [
        ({"slots": 5}, "need 5 slots, and its workers have 4"),
        ({"gpus": 0.5}, "need a GPU, and its workers have none"),
        ({"memory": 9 * GIB}, "need 9.0 GiB of memory, and its workers have 8.0 GiB"),
        ({"labels": ("big",)}, "need the label big, which its workers lack"),
        ({"time": 3600}, "need 3,600 s, and its workers have 3,579 s for jobs"),
    ],
)
def test_jobs_that_cannot_fit_get_no_allocation_but_a_reason(bench, jobs, why):
    rig = Rig(bench, slots=4, memory=8 * GIB)
    bench.submit(**jobs)
    assert (rig.settle(), rig.progress.misfit) == ([], why)


@pytest.mark.parametrize("jobs", [{"slots": 3}, {"gpus": 2}, {"memory": 9 * GIB}, {"python": "3.99"}])
def test_what_the_first_worker_turns_out_to_lack_is_remembered(bench, jobs):
    rig = Rig(bench, slots=None, gpus=None)
    bench.submit(**jobs)
    (first,) = rig.settle()
    bench.die(rig.start(first, slots=2, gpus=1, memory=8 * GIB, python="3.11"))
    rig.end(first)
    rig.restart()
    assert not rig.wait(1200, step=60) and rig.progress.misfit and not rig.progress.problem


def test_jobs_that_wait_for_others_do_not_count(bench):
    rig = Rig(bench)
    bench.submit(array=5, after=[bench.submit()])
    assert len(rig.settle()) == 1


def test_room_on_a_worker_counts_only_while_it_has_the_time(bench):
    rig = Rig(bench)
    bench.join("old", 4, time_left=10 * MINUTE)
    bench.submit(time=5 * MINUTE)
    assert not rig.settle()
    bench.submit(time=10 * MINUTE + 1), bench.submit(time=11 * MINUTE)
    assert len(rig.settle()) == 2


def test_slots_that_are_kept_for_a_wide_job_are_no_room_for_others(bench):
    rig = Rig(bench)
    bench.join("static", 4)
    bench.submit(), bench.submit(slots=4), bench.submit(array=2)
    assert len(rig.settle()) == 2


def test_a_successor_is_asked_for_shortly_before_a_walltime_evicts_a_job(bench):
    rig = Rig(bench)
    job = bench.submit(grace=30)
    rig.start(*rig.settle())
    bench.start(job)
    assert not rig.wait(3500, step=100)
    assert len(rig.wait(50, step=10)) == 1


@pytest.mark.parametrize(
    ("offer", "jobs", "minutes"),
    [
        ({}, [{"array": 2, "time": 10 * MINUTE}], [11, 11]),
        ({}, [{"time": 10 * MINUTE}, {}], [240, 11]),
        ({"slots": 2}, [{"time": 10 * MINUTE}, {"time": 30 * MINUTE}], [31]),
        ({"most": 1, "slots": 2}, [{"array": 3, "time": 10 * MINUTE}], [21]),
        ({"most": 2}, [{"array": 8, "time": 10 * MINUTE}], [41, 41]),
        ({"most": 2}, [{"array": 1000, "time": 10 * MINUTE}], [240, 240]),
        ({"most": 2, "retire_after": 1}, [{"array": 1000, "time": 10 * MINUTE}], [11, 11]),
        ({"most": 1, "slots": 2, "retire_after": 1}, [{}, {"slots": 2, "time": MINUTE}], [240]),
        ({"slots": 4}, [{"array": 6, "time": 10 * MINUTE, "max_running": 2}], [31]),
    ],
)
def test_it_asks_for_no_more_time_than_the_jobs_declare(bench, offer, jobs, minutes):
    rig = Rig(bench, time=240 * MINUTE, **offer)
    for each in jobs:
        bench.submit(**each)
    assert [it.time / MINUTE for it in rig.settle()] == minutes


def test_the_time_that_a_slow_setup_takes_is_added_from_then_on(bench):
    rig = Rig(bench)
    job = bench.submit(time=10 * MINUTE)
    (first,) = rig.settle()
    rig.start(first, time_left=first.time - 5 * MINUTE)
    (second,) = rig.settle()
    assert bench.holds(rig.start(second, time_left=second.time - 5 * MINUTE)) == [job]


def test_so_is_the_time_that_a_workers_first_checks_take(bench):
    rig = Rig(bench, time=20 * MINUTE)
    job = bench.submit(time=10 * MINUTE)
    bench.conditions["slow"] = Condition(unready="its first checks are running")
    rig.start(*rig.settle(), "slow")
    rig.wait(2 * MINUTE, step=30)
    bench.tell("slow", Condition())
    bench.change("update", job, time=19 * MINUTE)
    rig.settle()
    assert "need 1,140 s" in rig.progress.misfit
    bench.change("update", job, time=10 * MINUTE)
    assert [it.time for it in rig.settle()] == [13 * MINUTE]


def test_two_allocators_share_the_jobs_in_the_order_of_their_adding(bench):
    first, second = Rig(bench, most=2), Rig(bench)
    first.settle()
    bench.submit(array=5)
    assert (len(second.settle()), len(first.settle())) == (3, 2)
    assert not first.wait(10) + second.wait(10) + first.cancelled + second.cancelled


def test_an_allocation_that_pends_for_long_no_longer_keeps_its_job_from_another_allocator(bench):
    stuck, other = Rig(bench), Rig(bench)
    bench.submit()
    assert len(stuck.wait(540, step=60)) == 1 and not other.settle()
    assert not stuck.wait(120, step=60) and len(other.settle()) == 1
    assert not stuck.wait(10) + stuck.cancelled


def test_a_round_costs_the_same_for_a_queue_ten_times_as_long_and_still_finds_the_one_job_that_fits():
    def round_with(jobs):
        rig = Rig(bench := Bench(), most=1)
        for at in range(jobs):
            bench.submit(time=3000 if at == 777 else 4000)
        cost = lines_run(rig.advise)
        assert len(rig.wait(30)) == 1
        return cost

    assert round_with(10_000) < 1.2 * round_with(1000)


def test_an_allocator_is_woken_by_a_submit_and_not_by_heartbeats(bench):
    bench.join("w")
    bench.ask(AwaitNewAdvice(Rig(bench).advise().stamp), "watcher")
    bench.wait(60)
    assert not bench.heard["watcher"]
    bench.submit()
    assert bench.heard["watcher"] == [AdviceChanged()]


jobs = st.fixed_dictionaries(
    {"array": st.integers(1, 6), "slots": st.integers(1, 5), "gpus": st.sampled_from([0, 0, 0.3, 1, 2])},
    optional={"time": st.sampled_from([60, 900, 4000]), "max_running": st.integers(1, 3)},
)


@settings(max_examples=60)
@given(st.lists(jobs, max_size=4), st.integers(1, 4), st.integers(0, 2), st.integers(1, 8))
def test_what_it_asks_for_is_stable_within_its_limit_and_begins_with_a_useful_one(queue, slots, gpus, most):
    rig = Rig(bench := Bench(), most=most, slots=slots, gpus=gpus)
    for each in queue:
        bench.submit(**each)
    new = rig.settle()
    fits = [it for it in queue if it["slots"] <= slots and it["gpus"] <= gpus and it.get("time", 0) < 3600]
    assert bool(new) == bool(fits) and len(new) <= min(most, sum(it["array"] for it in fits))
    assert not rig.wait(5) and not rig.cancelled
    assert not new or bench.holds(rig.start(new[0], gpus=gpus))


def test_the_least_share_of_a_gpu_can_be_planned_for():
    options = Options(gpus=5e-324)
    assert Room(Offer(slots=4, gpus=1)).capacity(Want(Requirements(needs_of(options)), options, True)) == 4
