import pytest

from actorsched.nodes.protocol.messages.cluster import WhyUnfinished
from actorsched.nodes.protocol.messages.work import Check, Farewell, Gone, Lease, Leaving, Welcome
from tests.scheduling.bench import job_id


def lose(bench, job, times, slots=1):
    for index in range(times):
        bench.join(f"doomed{index}", slots)
        bench.start(job)
        bench.die(f"doomed{index}")


def test_each_failure_uses_one_retry(bench):
    bench.join("w")
    job = bench.submit(retries=2)
    for _ in range(3):
        bench.end(job, "failed")
    assert (bench.state(job), bench.sent) == ("failed", [job] * 3)


def test_a_failure_that_another_try_cannot_help_is_not_retried(bench):
    bench.join("w")
    bench.end(job := bench.submit(retries=2), "failed", not_retryable=True)
    assert bench.state(job) == "failed"


def test_evictions_are_always_free(bench):
    bench.join("w")
    job = bench.submit()
    for _ in range(20):
        bench.end(job, "evicted")
    bench.end(job)
    assert (bench.state(job), bench.row(job).failures, bench.row(job).losses) == ("succeeded", 0, 0)


def test_four_losses_are_free(bench):
    lose(bench, job := bench.submit(), 4)
    assert (bench.state(job), bench.row(job).failures) == ("queued", 0)


def test_a_job_whose_worker_dies_five_times_fails_and_says_why(bench):
    lose(bench, job := bench.submit(retries=9), 5)
    assert bench.state(job) == "failed"
    assert "lost 5 times" in str(bench.row(job).reason)


@pytest.mark.parametrize("restart", [False, True])
def test_before_its_last_loss_a_job_runs_alone(bench, restart):
    lose(bench, job := bench.submit(), 4)
    bench.join("w", 4)
    if restart:
        bench.restart()
        bench.join("w")
    bench.submit(array=9)
    assert bench.holds("w") == [job]
    bench.end(job)
    assert len(bench.holds("w")) == 4


def test_jobs_that_are_lost_together_are_split_into_ever_smaller_groups(bench):
    bench.submit(array=8)
    groups = []
    for life in range(5):
        bench.join(name := f"w-{life}", 8)
        groups.append(len(jobs := bench.holds(name)))
        assert jobs[0] == "1.1"
        for job in jobs:
            bench.start(job)
        bench.die(name)
    assert groups == [8, 8, 4, 2, 1] and bench.tally() == {"failed": 1, "queued": 7}


def test_other_jobs_use_the_slots_that_a_group_leaves_free_and_why_says_what_holds_the_rest(bench):
    bench.submit(array=8)
    for name in "w-1", "w-2":
        bench.join(name, 8)
        for job in bench.holds(name):
            bench.start(job)
        bench.die(name)
    bench.join("w-3", 8)
    bench.submit(array=8)
    assert bench.holds("w-3") == [f"{number}.{index}" for number in (1, 2) for index in (1, 2, 3, 4)]
    assert "has been lost under it 2 times" in bench.ask(WhyUnfinished(job_id("1.5"))).text


@pytest.mark.parametrize("away_for", [0, 60])
def test_a_reboot_counts_against_no_job(bench, away_for):
    bench.submit(array=2)
    bench.join("w-0", 2, boot="0")
    for life in range(1, 8):
        for job in bench.holds(old := f"w-{life - 1}"):
            bench.start(job)
        bench.hang_up(old)
        bench.wait(away_for)
        bench.join(new := f"w-{life}", 2, boot=str(life))
        bench.tell(new, Gone(old, "went down with its machine"))
        assert bench.holds(new) == ["1.1", "1.2"] and bench.row("1.1").losses == 0


@pytest.mark.parametrize("outcome", ["evicted", "lost", "failed"])
def test_a_once_job_is_never_sent_again(bench, outcome):
    bench.join("w")
    bench.end(job := bench.submit(once=True, retries=3), outcome)
    assert (bench.state(job), bench.sent) == ("failed", [job])


def test_a_once_job_waits_an_hour_for_a_silent_worker(bench):
    bench.join("w")
    bench.start(job := bench.submit(once=True))
    bench.wait(3600, silent=["w"], step=10)
    assert bench.state(job) == "running"
    bench.wait(10)
    assert bench.state(job) == "failed"


def test_a_cancelled_job_is_unfinished_until_its_processes_are_gone(bench):
    bench.join("w")
    bench.start(job := bench.submit(retries=1))
    bench.change("cancel", job)
    assert bench.state(job) == "running"
    bench.end(job, "failed")
    assert bench.state(job) == "cancelled"


def test_a_leaving_worker_gets_no_work_and_is_let_go_once_all_is_accounted_for(bench):
    bench.join("w", 2)
    job = bench.submit()
    bench.tell("w", Leaving())
    bench.submit()
    assert (bench.sent, bench.messages("w", Farewell)) == ([job], [])
    bench.end(job, "evicted")
    assert (bench.messages("w", Farewell), bench.store.workers) == ([Farewell()], {})


@pytest.mark.parametrize(("age", "lease"), [(0, 8), (80, 8), (600, 60), (36_000, 300)])
def test_a_silent_worker_is_lost_after_a_lease_sized_by_its_oldest_job(bench, age, lease):
    bench.join("w")
    bench.start(job := bench.submit())
    bench.beat("w", oldest_job_age=age)
    assert bench.messages("w", Lease)[-1].seconds == lease
    bench.beat("w")  # A shorter lease does not take back a longer one.
    bench.wait(lease - 1, silent=["w"])
    assert bench.state(job) == "running"
    bench.wait(1, silent=["w"])
    assert bench.state(job) == "queued"


def test_a_break_in_the_pulse_starts_the_count_again(bench):
    bench.join("w")
    bench.start(job := bench.submit())
    bench.now = bench.unbroken_since = bench.now + 1000
    bench.wait(7, silent=["w"])
    assert bench.state(job) == "running"
    bench.wait(1, silent=["w"])
    assert bench.state(job) == "queued"


def test_a_lost_worker_gets_back_an_attempt_that_was_not_replaced(bench):
    bench.join("w")
    bench.start(job := bench.submit())
    bench.wait(8, silent=["w"])
    bench.join("w")
    assert bench.messages("w", Welcome)[-1].replaced == []
    bench.end(job)
    assert (bench.state(job), bench.row(job).losses, bench.sent) == ("succeeded", 0, [job])


def test_a_replaced_attempt_is_killed_and_its_outcome_changes_nothing(bench):
    bench.join("old")
    bench.start(job := bench.submit())
    bench.join("new")
    bench.wait(8, silent=["old"])
    bench.join("old")
    assert bench.messages("old", Welcome)[-1].replaced == [(job_id(job), 1)]
    bench.end(job, on="old")
    assert (bench.state(job), bench.row(job).worker) == ("sent", "new")


def test_only_a_worker_on_the_same_machine_is_asked_about_a_quiet_one(bench):
    bench.join("old", host="box")
    bench.join("elsewhere")
    bench.hang_up("old")
    bench.join("new", host="box")
    assert {check.worker for check in bench.messages("new", Check)} == {"old"}
    assert bench.messages("elsewhere", Check) == []


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_step_of_the_wall_clock_loses_no_worker_and_makes_no_negative_duration(bench, step):
    bench.join("w")
    bench.start(job := bench.submit())
    bench.wall_offset += step
    bench.wait(5, silent=["w"])
    assert bench.state(job) == "running"
    bench.die("w")
    attempt = bench.store.attempts[job_id(job), 1]
    assert attempt.ended >= attempt.started
