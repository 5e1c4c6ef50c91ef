"""Retry, with the real scheduler on the real store."""

import contextlib
import os
import sqlite3
from collections import Counter
from functools import partial
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actorsched.nodes.distributor.store import finished_jobs
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.requests import CountJobs, Forget, Refused, Retried, Retry, Selection
from actorsched.nodes.protocol.specs import Members, State
from actorsched.nodes.scheduling.events import RetryPage, SaveRetry
from tests.distributor.support import EVERYTHING, list_jobs, select
from tests.scheduling.bench import Bench, selection


class Retrying(Bench):
    def retry(self, *jobs, states=(), key=None, **options):
        request = Retry(key or os.urandom(8), Selection(selection(*jobs).intervals, states), options)
        after, total = -1, Counter()
        while after is not None:
            if isinstance(page := self.ask(RetryPage(request, after)), Refused):
                raise page.error()
            after = page.after
            total.update(
                jobs=page.retried.jobs, dependents=page.retried.dependents, blocked=page.retried.blocked
            )
        return Retried(**total)

    def listing(self):
        return {ids.show(job): it.state for it in list_jobs(self.store.answer, EVERYTHING) for job in it.jobs}

    def run(self, failing=()):
        self.play(lambda _, job: self.fail(job) if job in failing else self.end(job), seconds=0)


@contextlib.contextmanager
def counted():
    (bench := Retrying()).join("a", slots=2)
    yield bench
    assert +Counter(bench.store.answer(CountJobs(EVERYTHING)).jobs) == Counter(bench.listing().values())


@pytest.fixture
def bench():
    with counted() as bench:
        yield bench


def test_only_the_failed_members_run_again_with_new_options_and_all_their_retries(bench):
    bench.submit(array=4, retries=1)
    bench.run(failing=["1.2"])
    assert bench.retry("1", priority=5) == Retried(1)
    assert (bench.starts["1.2"].attempt, bench.starts["1.2"].options.priority) == (3, 5)
    bench.run(failing=["1.2"])
    assert Counter(bench.sent) == {"1.1": 1, "1.2": 4, "1.3": 1, "1.4": 1}


def test_a_job_that_succeeded_runs_again_only_if_that_state_is_named(bench):
    bench.submit()
    bench.run()
    assert bench.retry("1") == bench.retry("1", states=(State.QUEUED,)) == Retried(0)
    assert bench.retry("1", states=(State.SUCCEEDED,)) == Retried(1)


def test_part_of_a_cancelled_span_comes_back_alone(bench):
    bench.submit(array=((1, 19, 2),), hold=True)
    bench.change("cancel", "1")
    assert bench.retry("1.4-8") == Retried(2)
    bench.run()
    assert bench.sent == ["1.5", "1.7"] and Counter(bench.listing().values())["cancelled"] == 8


def test_a_descendant_of_two_failures_comes_back_with_the_second_and_stays_held_if_it_was(bench):
    bench.submit(), bench.submit()
    bench.submit(after=["1", "2"])
    bench.submit(after=["3"], hold=True)
    bench.run(failing=["1", "2"])
    assert bench.retry("3") == Retried(0, blocked=1)
    assert bench.retry("1") == Retried(1)
    assert bench.retry("2") == Retried(1, dependents=2)
    bench.run()
    assert list(bench.listing().values()) == ["succeeded"] * 3 + ["held"]


def test_a_job_that_waits_for_an_array_waits_for_its_retried_member_too(bench):
    bench.submit(array=2)
    bench.submit(after_any=["1"])
    bench.fail("1.1")
    bench.retry("1")
    bench.end("1.1")
    assert bench.listing()["2"] == "waiting"
    bench.end("1.2")
    assert bench.holds("a") == ["2"]


def test_a_retry_that_is_sent_twice_does_not_retry_a_second_failure(bench):
    bench.submit()
    bench.run(failing=["1"])
    bench.retry("1", key=b"same")
    bench.wall_offset = 1e10
    bench.pulse()
    bench.run(failing=["1"])
    assert bench.retry("1", key=b"same") == Retried(0)


def test_a_selected_part_of_a_skipped_array_gets_the_new_options_and_the_rest_comes_back_too(bench):
    bench.submit()
    bench.submit(array=5, after=["1"])
    bench.submit(after=["2.4"])
    bench.run(failing=["1"])
    assert bench.retry("1", "2.2-3", priority=5) == Retried(3, dependents=4)
    bench.run()
    assert [bench.starts[f"2.{index}"].options.priority for index in range(1, 6)] == [0, 5, 5, 0, 0]
    assert set(bench.listing().values()) == {"succeeded"}


@pytest.mark.parametrize("ending", ["its write", "a restart"])
def test_nothing_is_forgotten_between_the_read_of_a_retry_and_its_end(bench, ending):
    bench.submit()
    bench.run(failing=["1"])
    bench.store.answer(RetryPage(Retry(b"key", EVERYTHING), -1))
    paused = bench.store.answer(Forget(EVERYTHING))
    assert paused.after is not None and bench.listing() == {"1": "failed"}
    bench.restart() if ending == "a restart" else bench.store.answer(SaveRetry([], Counter()))
    assert bench.store.answer(Forget(EVERYTHING, after=paused.after)).jobs == 1


def test_retry_and_forget_leave_no_statements_of_their_own_in_the_cache():
    queries, connect = set(), sqlite3.connect

    class Recording(sqlite3.Connection):
        def execute(self, query, *values):
            queries.add(query)
            return super().execute(query, *values)

    with patch("sqlite3.connect", partial(connect, factory=Recording)), counted() as bench:
        known = []
        for job in "1", "2", "3":
            bench.submit()
            bench.run(failing=[job])
            assert bench.retry(job) == Retried(1)
            bench.run()
            bench.store.answer(Forget(EVERYTHING, older_than=1e9 + int(job)))
            known.append(set(queries))
    assert known[1] and known[2] == known[1]


def test_bad_options_and_unknown_jobs_change_nothing(bench):
    bench.submit()
    bench.run(failing=["1"])
    for jobs, options in (["1"], {"slots": 0}), (["1", "7"], {}):
        with pytest.raises(BadInput, match=r"bad options|there is no job 7"):
            bench.retry(*jobs, **options)
    assert bench.listing() == {"1": "failed"}


@settings(max_examples=60, deadline=None)
@given(data=st.data())
@patch.object(finished_jobs, "ROWS", 2)
def test_after_retries_each_job_has_succeeded_once_and_only_after_its_dependencies(data):
    with counted() as bench:
        needs = {}
        for number in range(1, data.draw(st.integers(2, 7))):
            older = sorted({*needs, *(job.partition(".")[0] for job in needs)})
            after = data.draw(st.lists(st.sampled_from(older), max_size=2)) if older else []
            bench.submit(array=(count := data.draw(st.sampled_from([None, 3]))), after=after)
            needed = {job for job in needs if job in after or job.partition(".")[0] in after}
            needs |= dict.fromkeys([f"{number}.{it}" for it in (1, 2, 3)] if count else [str(number)], needed)
        done = []

        def act(_, job):
            assert needs[job] <= set(done)
            if job in failing:
                bench.fail(job)
            else:
                done.append(job)
                bench.end(job)

        for round_ in *(data.draw(st.sets(st.sampled_from(sorted(needs)))) for _ in range(2)), set():
            failing = round_
            bench.retry(f"1-{number}", states=(State.FAILED,))
            if data.draw(st.booleans()):
                bench.restart_and_rejoin()
            bench.play(act, seconds=0)
            assert set(bench.listing().values()) <= {"succeeded", "failed", "skipped"}
        assert sorted(done) == sorted(needs)


def test_a_retry_is_durable_and_reaches_a_long_chain_of_skipped_jobs(cluster, api):
    node, mended = cluster.distributor(), cluster.work / "mended"
    worker = cluster.worker()
    last = api.submit(f"test -e {mended}", members=Members(((1, 3, 1),)))
    for _ in range(50):
        last = api.submit(after=[last])
    api.wait()
    assert api.counts() == {"failed": 3, "skipped": 50}
    worker.terminate()
    worker.wait()
    mended.touch()
    assert api.ask(Retry(b"key", select(1)), Retried) == Retried(3, dependents=50)
    node.crash()
    cluster.distributor()
    cluster.worker()
    api.wait()
    assert api.counts() == {"succeeded": 53} and api.outcomes("1.2") == ["failed", "succeeded"]
