"""Workers that have a time limit, or retire."""

from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.messages.cluster import RetireWorker
from tests.scheduling.bench import Bench, lines_run


def test_a_job_is_never_placed_where_its_time_does_not_fit_and_blocks_nobody(bench):
    bench.join("a", slots=4, time_left=3000)
    too_long, fits = bench.submit(time=3500), bench.submit(time=2500)
    assert bench.holds("a") == [fits]
    assert bench.why(too_long) == "needs 3,500 s, and no worker has more than 3,000 s left"
    bench.wait(600, step=5)
    bench.submit(time=2500)
    assert bench.holds("a") == [fits]
    bench.join("b", slots=4, time_left=3600)
    assert bench.holds("b") == [too_long, "3"]


def test_a_job_without_a_time_needs_enough_to_be_warned(bench):
    bench.join("a", slots=4, time_left=100)
    bench.wait(75)
    bench.submit()
    brief = bench.submit(time=5)
    assert bench.holds("a") == [brief]


def test_a_queue_that_is_too_long_for_the_worker_is_passed_over_in_one_step():
    def cost(count):
        bench = Bench()
        for _ in range(count):
            bench.submit(time=3500)
        return lines_run(lambda: bench.join("a", time_left=3000))

    assert cost(1000) <= 1.1 * cost(10)


def evict(bench, job, times, walltime=work.Walltime.HAD_IT_ALL, **details):
    for _ in range(times):
        bench.end(job, "evicted", walltime=walltime, **details)
        bench.restart_and_rejoin()


def test_a_job_that_walltime_evicts_again_and_again_without_progress_stops(bench):
    bench.join("a")
    job = bench.submit()
    evict(bench, job, 2)
    evict(bench, job, 20, checkpoint=True)
    evict(bench, job, 2)
    evict(bench, job, 2, work.Walltime.STARTED_LATE)
    assert bench.state(job) == "sent"
    evict(bench, job, 1)
    assert bench.state(job) == "failed" and "can never finish" in str(bench.row(job).reason)


def test_a_worker_gets_no_more_jobs_than_it_has_left_however_brief_they_are(bench):
    bench.join("a", slots=2, starts_left=5)
    bench.submit(array=50)
    bench.give_back("a", "1.2")
    bench.play(lambda _, job: bench.end(job, run_time=0.001), seconds=1)
    assert bench.tally()["succeeded"] == 5
    assert bench.worker("a").state == "draining" and bench.messages("a", work.Retire)


def test_an_order_to_retire_is_not_lost_with_the_connection(bench):
    bench.join("a")
    bench.ask(RetireWorker("a"))
    bench.hang_up("a")
    bench.join("a")
    bench.submit()
    assert len(bench.messages("a", work.Retire)) == 2 and not bench.sent
