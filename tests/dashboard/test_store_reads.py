"""The overview, failures and timeline, against a store that is filled with made-up rows."""

import tempfile
import time
from collections import Counter
from fnmatch import fnmatchcase
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from actorsched.nodes.distributor.store import disk_reserve
from actorsched.nodes.distributor.store.live_views import array_counts, failures, overview, timeline
from actorsched.nodes.distributor.store.live_views.reading import Paused
from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.messages.live_views import ReadFailures, ReadOverview, ReadTimeline
from actorsched.nodes.protocol.messages.requests import AttemptInfo, CountJobs, ListJobs, Selection
from actorsched.nodes.protocol.messages.work import STDERR, Output
from actorsched.nodes.protocol.specs import PUBLIC_STATES, Outcome, State
from actorsched.nodes.scheduling.records import Changes
from tests.distributor import saved
from tests.distributor.support import forget
from tests.distributor.test_store_model import fill, queues

pytestmark = pytest.mark.usefixtures("no_reserve")


@pytest.fixture(scope="module")
def no_reserve():
    with patch.multiple(disk_reserve, is_held=lambda folder: True, take=lambda folder: True):
        yield


@pytest.fixture
def ask(tmp_path):
    with saved.opened(tmp_path) as ask:
        yield ask


def finish(ask, request, between=lambda: None):
    answer = ask(request)
    while isinstance(answer, Paused):
        between()
        answer = ask(answer)
    return answer


def all_pages(ask, request):
    found = []
    while request.interval is not None:
        page = finish(ask, request)
        found += [(it.number, it.name, it.counts) for it in page.submissions]
        request = replace(request, interval=page.rest)
    return found


def by_listing(ask, request):
    counts = {}
    for info in ask(ListJobs(Selection())).jobs:
        counts.setdefault((info.first >> ids.BITS, info.name), Counter())[info.state] += len(info.jobs)
    gone = {it: ask(CountJobs(Selection((ids.whole(it),)))).forgotten_failure is not None for it, _ in counts}
    return [
        (number, name, dict(own + Counter({State.FAILED: gone[number]})))
        for (number, name), own in reversed(counts.items())
        if own.keys() & (request.states or PUBLIC_STATES)
        and fnmatchcase(name, (request.name or "*").replace("[", "[[]"))
    ]


def move(ask, jobs, old, new):
    counts = Counter({old: -len(jobs), new: len(jobs)})
    ask(Changes(2, jobs=[saved.job_row(jobs, new)], counts=counts))


requests = st.builds(
    ReadOverview,
    st.just(ids.EVERYTHING),
    st.lists(st.sampled_from(PUBLIC_STATES), max_size=2).map(tuple),
    st.sampled_from([None, None, "a*", "b[1]"]),
    st.integers(1, 3),
)


@settings(max_examples=60)
@given(queue=queues, steps=st.lists(st.tuples(requests, st.integers(0, 3), st.integers(0, 20)), max_size=5))
@patch.multiple(array_counts, BLOCK_BITS=1, BLOCKS_IN_A_SLICE=1, MOST_ARRAYS=2)
@patch.multiple(overview, SMALL=1, SEARCHED_IN_A_SLICE=2)
def test_the_overview_agrees_with_the_listing_through_commits_retries_and_forgetting(queue, steps):
    with tempfile.TemporaryDirectory() as folder, saved.opened(folder) as ask:
        fill(ask, queue)
        for request, change, pick in steps:
            assert all_pages(ask, request) == by_listing(ask, request)
            if rows := ask(ListJobs(Selection())).jobs:
                row = rows[pick % len(rows)]
                selection = Selection(((row.first, row.first),))
                if change == 0:
                    forget(ask, selection)
                elif change == 1:
                    saved.retry(ask, selection)
                elif row.state is State.HELD:
                    move(ask, row.jobs, row.state, State.CANCELLED)
            assert all_pages(ask, ReadOverview()) == by_listing(ask, ReadOverview())


@patch.multiple(array_counts, BLOCK_BITS=2, BLOCKS_IN_A_SLICE=2)
def test_a_large_array_is_counted_in_slices_exactly_and_then_at_once(ask):
    base = 1 << ids.BITS
    rows = [saved.job_row(range(base + n, base + n + 1), State.QUEUED) for n in range(100)]
    saved.save(ask, {1: "large"}, rows)
    ended = []

    def end_one():
        ended.append(row := rows[len(ended)])
        move(ask, row.ids, State.QUEUED, State.FAILED)

    (info,) = finish(ask, ReadOverview(), end_one).submissions
    assert len(ended) > 10 and info.counts == {State.QUEUED: 100 - len(ended), State.FAILED: len(ended)}
    end_one()
    assert ask(ReadOverview()).submissions[0].counts[State.FAILED] == len(ended)


def save_failures(ask, endings, stderr=b""):
    jobs = [saved.single(number) for number in range(1, len(endings) + 1)]
    rows = [
        replace(saved.job_row(range(job, job + 1), State.FAILED, attempt=1), reason=reason)
        for job, reason in zip(jobs, endings, strict=True)
    ]
    output = [Output(job, 1, STDERR, 0, stderr) for job in jobs]
    saved.save(ask, {job >> ids.BITS: f"job-{job >> ids.BITS}" for job in jobs}, rows, output=output)


def test_failures_that_differ_only_in_figures_are_one_cause_but_exit_codes_are_apart(ask):
    raised = [
        reasons.call_failed(f"KeyError: 'file_{n}.txt' at 0x{n:x}f0 after {n}.5 s") for n in (9, 10, 11)
    ]
    codes = [reasons.exit_code(n) for n in (11, 11, 12)]
    save_failures(ask, [*raised, *codes], b"first\nlast \xff words\n\n")
    found = finish(ask, ReadFailures())
    assert [(it.count, ids.show(it.example), it.name, it.reason) for it in found.groups] == [
        (3, "3", "job-3", raised[-1]),
        (2, "5", "job-5", codes[1]),
        (1, "6", "job-6", codes[2]),
    ]
    assert (found.examined, found.rest, found.groups[0].last_words) == (6, None, "last \ufffd words")


def test_after_an_exit_code_the_last_words_tell_causes_apart_but_not_their_particulars():
    def causes(reason, *lines):
        return len({failures.cause(reason, line) for line in lines})

    missing = "FileNotFoundError: can't find 'a b.txt'", "FileNotFoundError: can't find 'c.txt'"
    memory = "CUDA out of memory. Tried to allocate 2.50 GiB", "CUDA out of memory. Tried to allocate 11 GiB"
    paths = "cat: data/a.csv: No such file", "cat: /b/c.csv: No such file"
    assert causes(reasons.exit_code(1), *missing, *memory, *paths) == 3
    assert causes(reasons.time_limit(5), *missing, *memory) == 1


@patch.object(failures, "EXAMINED", 3)
def test_failures_past_the_bound_are_left_for_another_page(ask):
    save_failures(ask, [reasons.exit_code(1)] * 5)
    first = finish(ask, ReadFailures())
    second = finish(ask, ReadFailures(first.rest))
    assert (first.examined, second.examined, second.rest) == (3, 2, None)


def save_attempts(ask, *attempts):
    """Each is a worker, an outcome, how long ago it ended, and how long it ran."""
    now, infos = time.time(), []
    for number, (worker, outcome, ago, ran) in enumerate(attempts, 1):
        ended, run_time = (now - ago, ran) if outcome else (None, None)
        infos.append(
            AttemptInfo(saved.single(number), 1, worker, now - ago - ran, ended, outcome, run_time=run_time)
        )
    rows = [saved.job_row(range(it.job, it.job + 1), State.SUCCEEDED) for it in infos]
    saved.save(ask, dict.fromkeys(range(1, len(infos) + 1), "job"), rows, infos)


def outcomes(found):
    return {lane.worker: [it.outcome for it in lane.stints] for lane in found.lanes}


def test_the_timeline_has_what_ran_in_its_window_and_counts_brief_successes(ask):
    brief = [("b", Outcome.SUCCEEDED, 0, 0.01)] * 3
    old, long = ("c", Outcome.FAILED, 5000, 1), ("a", Outcome.SUCCEEDED, 10, 9000)
    save_attempts(ask, ("a", None, 0, 9000), long, ("b", Outcome.FAILED, 5, 0.01), old, *brief)
    found = ask(ReadTimeline(600))
    assert outcomes(found) == {"a": [Outcome.SUCCEEDED, None], "b": [Outcome.FAILED]}
    assert [[it.count for it in lane.bursts] for lane in found.lanes] == [[], [3]]
    assert found.cut_before is None
    assert outcomes(ask(ReadTimeline(6000, "c*"))) == {"c": [Outcome.FAILED]}


@patch.object(timeline, "MOST_STINTS", 2)
def test_a_crowded_timeline_keeps_losses_and_evictions_and_says_that_it_is_cut(ask):
    calm = [(worker, Outcome.SUCCEEDED, ago, 2) for worker in "az" for ago in (1, 2, 3)]
    save_attempts(ask, ("z", Outcome.LOST, 100, 2), *calm)
    found = ask(ReadTimeline(600, limit=1))
    assert (outcomes(found), found.workers) == ({"z": [Outcome.LOST, Outcome.SUCCEEDED]}, 2)
    assert found.cut_before == pytest.approx(found.lanes[0].stints[1].ended)
