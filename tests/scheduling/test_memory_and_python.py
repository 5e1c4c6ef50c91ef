import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import ListWorkers
from actorsched.nodes.protocol.messages.work import Start
from tests.scheduling.bench import GIB, Bench


def test_memory_is_reserved_until_the_job_ends_also_across_a_restart(bench):
    bench.join("w", 9, memory=8 * GIB)
    bench.submit(array=3, memory=3 * GIB)
    bench.restart()
    bench.join("w")
    free_of_it = bench.submit()
    assert bench.holds("w") == ["1.1", "1.2", free_of_it]
    (worker,) = bench.ask(ListWorkers()).workers
    assert (worker.memory, worker.memory_reserved) == (8 * GIB, 6 * GIB)
    bench.end("1.1")
    assert "1.3" in bench.holds("w")


def test_a_job_that_is_a_byte_too_large_blocks_nobody_and_runs_when_a_worker_can_take_it(bench):
    for memory in 6 * GIB + 1, 6 * GIB, 7 * GIB:
        bench.submit(memory=memory)
    bench.join("small", 9, memory=6 * GIB)
    assert bench.sent == ["2"]
    bench.join("medium", 9, memory=6 * GIB + 1)
    assert bench.holds("medium") == ["1"]


def test_a_smaller_job_takes_the_worker_that_a_larger_one_did_not_reserve(bench):
    for name, used in ("a", 2), ("b", 3):
        bench.join(name, 9, memory=8 * GIB)
        bench.submit(memory=used * GIB)
    bench.submit(memory=7 * GIB)
    small = bench.submit(memory=5 * GIB)
    assert bench.holds("b") == ["2", small]


def test_only_a_job_that_ends_in_time_may_use_memory_that_another_waits_for(bench):
    bench.join("w", 9, memory=8 * GIB)
    bench.submit(memory=5 * GIB, time=100)
    bench.submit(memory=7 * GIB)
    bench.submit(memory=GIB + 1)
    bench.submit(memory=2 * GIB, time=200)
    in_time = bench.submit(memory=2 * GIB, time=50)
    assert bench.sent == ["1", in_time]


def test_a_slot_is_not_kept_for_a_job_that_must_wait_for_another_to_end_anyway(bench):
    bench.join("w", 2, memory=24 * GIB)
    large, waiting, small = (bench.submit(memory=size) for size in (20 * GIB, 8 * GIB, None))
    assert bench.holds("w") == [large, small]
    bench.end(large)
    assert bench.holds("w") == [small, waiting]


@settings(max_examples=40)
@given(st.randoms(use_true_random=True))
def test_no_worker_is_sent_more_than_its_memory_and_all_that_fits_somewhere_runs(random):
    bench, sizes, asked = Bench(), {}, {}
    for step in range(40):
        held = [job for jobs in bench.held.values() for job in jobs]
        if step % 12 == 3:
            sizes[name := f"w{step}"] = random.randint(1, 12) * GIB
            bench.join(name, 4, memory=sizes[name])
        elif random.random() < 0.05:
            bench.restart()
            for name in sizes:
                bench.join(name)
        elif held and random.random() < 0.4:
            bench.end(random.choice(held), run_time=random.choice([0.01, 10]))
        else:
            memory = random.randint(0, 12) * GIB
            options = {"time": random.choice([None, 5, 50]), "priority": random.randint(0, 1)}
            asked[bench.submit(memory=memory or None, **options)] = memory
        assert all(sum(asked[job] for job in bench.held[name]) <= sizes[name] for name in sizes)
    while any(bench.held.values()):
        for name in sizes:
            bench.drain(name)
    assert sorted(bench.sent) == sorted(job for job in asked if asked[job] <= max(sizes.values()))


def test_functions_avoid_a_worker_with_another_python_and_commands_do_not(bench):
    bench.join("old", 2, python="3.11")
    bench.submit(python="3.12", array=2, priority=1)
    command = bench.submit()
    bench.join("new", 1, python="3.12")
    assert (bench.holds("old"), bench.holds("new")) == ([command], ["1.1"])


@pytest.mark.parametrize(("python", "moves"), [("3.11", False), ("3.12", True)])
def test_calls_sent_ahead_are_recalled_only_for_an_idle_worker_that_can_run_them(bench, python, moves):
    bench.join("busy", python="3.12")
    bench.submit(python="3.12", array=9)
    bench.end("1.1", run_time=0.001)
    assert [ids.show(it.job) for it in bench.messages("busy", Start)][-1] == "1.9"
    bench.join("idle", python=python)
    assert bool(bench.recalled("busy")) == moves


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"slots": 8}, None),
        ({"slots": 9}, "needs 9 slots, and the largest worker has 8"),
        ({"memory": 17 * GIB}, "needs 17.0 GiB of memory, and the largest worker has 16.0 GiB"),
        ({"memory": 16 * GIB + 1}, "needs 16,385 MiB of memory, and the largest worker has 16,384 MiB"),
        (
            {"memory": 5 * GIB, "slots": 3},
            "needs 5.0 GiB of memory, and the largest worker with 3 slots has 4.0 GiB",
        ),
        (
            {"python": "3.13"},
            "needs a worker with its client's Python, 3.13, and the workers have 3.11 and 3.12",
        ),
        ({"python": "3.12", "slots": 3}, "needs 3 slots, and the largest worker with Python 3.12 has 2"),
    ],
)
def test_a_job_that_no_worker_could_run_says_what_is_lacking(bench, options, reason):
    bench.submit(array=99)
    job = bench.submit(**options)
    assert bench.why(job) is None
    bench.join("wide", 8, python="3.11", memory=4 * GIB)
    bench.join("deep", 2, python="3.12", memory=16 * GIB)
    assert (bench.state(job), bench.why(job)) == ("queued", reason)
