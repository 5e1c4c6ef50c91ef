from hypothesis import given, settings
from hypothesis import strategies as st

from actorsched.nodes.scheduling.jobs.order import QueuedJob, shortest
from tests.scheduling.bench import Bench


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(-2, 2), st.none() | st.integers(1, 99)), max_size=12), st.booleans())
def test_jobs_start_by_priority_then_by_the_order_then_as_submitted(jobs, by_time):
    bench = Bench(shortest if by_time else None)
    rank = {}
    for priority, time in jobs:
        job = bench.submit(priority=priority, time=time)
        rank[job] = -priority, (time or 100) if by_time else 0, int(job)
    bench.join("w")
    bench.drain("w")
    assert bench.sent == sorted(rank, key=rank.get)


def test_a_sort_key_sees_an_array_once_and_again_when_it_is_updated():
    seen = []
    bench = Bench(lambda job: seen.append(job) or (job.name,))
    bench.submit(name="b", array=2, time=5.0)
    bench.submit(name="a")
    bench.change("update", "1", time=6.0)
    bench.join("w")
    bench.drain("w")
    assert bench.sent == ["2", "1.1", "1.2"]
    assert seen[0] == QueuedJob(1, "b", ("b",), "/", 1, 5.0, 0, bench.now + bench.wall_offset)
    assert [(job.id, job.time) for job in seen] == [(1, 5.0), (2, None), (1, 6.0)]


def test_a_job_goes_to_the_worker_with_the_smallest_share_of_its_slots_in_use(bench):
    bench.join("small", 2)
    bench.join("large", 4)
    bench.submit(array=6)
    assert bench.holds("large") == ["1.1", "1.3", "1.4", "1.6"]
    assert bench.holds("small") == ["1.2", "1.5"]


def test_between_equal_workers_the_one_whose_machine_is_less_loaded_wins(bench):
    bench.join("hot")
    bench.join("cool")
    bench.beat("hot", cpu_percent=90)
    assert bench.holder(bench.submit()) == "cool"


def test_max_running_holds_across_workers_and_blocks_no_other_job(bench):
    bench.join("a", 2)
    bench.join("b", 2)
    bench.submit(array=((1, 3, 1), (7, 7, 1)), max_running=2)
    bench.submit()
    assert bench.sent == ["1.1", "1.2", "2"]
    bench.end("1.2")
    assert bench.sent[3:] == ["1.3"]
    bench.change("update", "1", max_running=3)
    assert bench.sent[4:] == ["1.7"]


def test_a_throttled_array_goes_on_when_its_next_member_is_cancelled(bench):
    bench.join("w", 4)
    bench.submit(array=((1, 1, 1), (3, 3, 1), (5, 5, 1)), max_running=1)
    bench.change("cancel", "1.3")
    bench.end("1.1")
    assert bench.sent == ["1.1", "1.5"]


def test_a_worker_that_comes_back_does_not_take_an_array_past_max_running(bench):
    bench.join("a")
    bench.submit(array=2, max_running=1)
    bench.start("1.1")
    bench.wait(9, silent=["a"])
    bench.change("update", "1.2", priority=1)
    bench.join("b")
    bench.join("a")
    assert (bench.state("1.1"), bench.state("1.2")) == ("queued", "sent")
