"""What `why` is told of an unfinished job."""

import pytest

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.cluster import Drain, WhyUnfinished
from tests.scheduling.bench import GIB, Bench, job_id, lines_run


def why(bench, job):
    standing = bench.ask(WhyUnfinished(job_id(job)))
    return f"{ids.show(standing.job)} {standing.text} -> {standing.command}"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"slots": 9}, "needs 9 slots, and the largest worker has 8 -> update 1 --slots 8"),
        ({"gpus": 3}, "needs 3 GPUs, and the largest worker has 2 -> update 1 --gpus 2"),
        ({"gpus": 1, "slots": 6}, "the largest worker with a GPU has 4 -> update 1 --slots 4"),
        ({"memory": 9 * GIB}, "-> update 1 --memory 8192M"),
        ({"labels": ("a b",)}, "needs the label a b, which no worker has -> worker --label 'a b'"),
        ({"labels": ("x", "y")}, "-> worker --label x --label y"),
        ({"time": 7200}, "needs 7,200 s, and no worker has more than 3,600 s left -> worker"),
        ({"hold": True}, "1 is held -> release 1"),
    ],
)
def test_it_names_the_need_that_no_worker_meets_and_the_nearest_fit(bench, options, expected):
    bench.join("a", slots=4, gpus=2, memory=4 * GIB, time_left=3600)
    bench.join("b", slots=8, memory=8 * GIB, time_left=1000)
    assert why(bench, bench.submit(**options)).endswith(expected)


def test_it_follows_a_chain_of_dependencies_to_the_job_that_holds_it_up(bench):
    last = bench.submit(array=2)
    for _ in range(3):
        last = bench.submit(after=[last])
    assert why(bench, last) == "1.1 is queued, and there is no worker -> worker"
    assert bench.ask(WhyUnfinished(job_id(last))).awaits == job_id("3")


def test_its_place_in_the_queue_counts_only_jobs_that_want_the_same_workers(bench):
    bench.join("a")
    bench.submit(array=5)
    bench.submit(array=50, labels=("elsewhere",))
    bench.submit(priority=3)
    job = bench.submit(array=3)
    lack = "too few slots are free on the worker that could run it"
    assert why(bench, f"{job}.2") == f"4.2 is queued behind 6 jobs: {lack} -> update 4.2 --priority 4"
    assert why(bench, f"{job}.1").endswith("-> update 4 --priority 4")
    assert why(bench, "3") == f"3 is next in the queue: {lack} -> workers"


def test_it_tells_of_reservations_limits_and_drains(bench):
    bench.join("a", slots=3, gpus=1)
    bench.submit(array=2, max_running=1)
    bench.start("1.1")
    bench.submit(slots=3)
    assert "what is free is kept for job 2, which needs more" in why(bench, bench.submit())
    assert why(bench, "1.2").endswith("-> update 1 --max-running 2")
    assert why(bench, "1.1") == "1.1 is running on worker a -> logs 1.1 -f"
    bench.ask(Drain("a", "0", reason="hot"))
    assert why(bench, bench.submit(gpus=1)).endswith("GPU 0 of worker a is drained: hot -> resume a --gpu 0")
    bench.hang_up("a")
    assert "not connected" in why(bench, "1.1")


def test_its_cost_is_bounded_however_long_the_queue(monkeypatch):
    monkeypatch.setattr("actorsched.nodes.scheduling.explaining.job_standing.MOST_COUNTED", 50)

    def cost(count):
        bench = Bench()
        bench.join("a")
        *_, last = [bench.submit() for _ in range(count)]
        assert "behind more than" in why(bench, last)
        return lines_run(lambda: why(bench, last))

    assert cost(1000) <= 1.5 * cost(100)
