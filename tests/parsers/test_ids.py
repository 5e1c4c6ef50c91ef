import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput

numbers = st.integers(0, 3) | st.integers(0, ids.LAST_NUMBER)
indices = st.integers(0, 3) | st.integers(0, ids.LAST_INDEX)
intervals = st.tuples(st.integers(0, 60), st.integers(0, 60)).map(sorted).map(tuple)


def member(number, index):
    return number << ids.BITS | index


def test_each_form_of_id_selects_what_it_says():
    assert ids.parse("12") == (member(12, 0), member(12, ids.SINGLE))
    assert ids.parse("12.0") == (member(12, 0), member(12, 0))
    assert ids.parse("10-20") == (member(10, 0), member(20, ids.SINGLE))
    assert ids.parse("12.3-9") == ids.parse("12.3-12.9") == (member(12, 3), member(12, 9))
    assert ids.parse("12.10") != ids.parse("12.1")


@given(
    st.lists(numbers, min_size=2, max_size=2).map(sorted),
    st.lists(indices, min_size=2, max_size=2).map(sorted),
)
def test_what_is_shown_reads_back_as_the_same_jobs(two_numbers, two_indices):
    (a, b), (i, j) = two_numbers, two_indices
    for text in f"{a}", f"{a}.{i}", f"{a}-{b}", f"{a}.{i}-{j}", f"{a}.{i}-{b}.{j}", f"{a}-{b}.{j}":
        assert ids.parse(ids.show_interval(interval := ids.parse(text))) == interval
    assert ids.show(member(a, i)) == f"{a}.{i}"
    assert [ids.show_interval(ids.of_submission(a, is_array)) for is_array in (False, True)] == [str(a)] * 2


def test_what_is_no_id_is_refused():
    too_large = [str(ids.LAST_NUMBER + 1), f"1.{ids.LAST_INDEX + 1}", "9" * 5000]
    for text in "", "x", "1.", ".1", "1.2.3", "-1", "1-", "1\n", "1_0", "٣", "2-1", "1.5-4", *too_large:
        with pytest.raises(BadInput, match=r"not a job id|runs backwards|there is no job"):
            ids.parse(text)


@given(st.lists(intervals))
def test_merging_keeps_the_same_jobs_in_order_and_apart(some):
    merged = ids.merge(some)
    jobs = [job for first, last in merged for job in range(first, last + 1)]
    assert jobs == sorted({job for first, last in some for job in range(first, last + 1)})
    assert len(merged) == sum(job - 1 not in jobs for job in jobs)


@given(intervals, st.integers(1, 9), intervals)
def test_clipping_keeps_exactly_the_jobs_inside(span, step, interval):
    jobs = range(*span, step)
    assert list(ids.clip(jobs, interval)) == [job for job in jobs if interval[0] <= job <= interval[1]]
