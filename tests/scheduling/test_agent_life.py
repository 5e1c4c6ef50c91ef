import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.protocol import lifetime, reasons
from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core import events
from tests.worker.agent_rig import Rig


def test_each_job_is_warned_by_its_own_grace_and_all_are_killed_at_the_margin():
    rig = Rig(time_limit=100)
    rig.send(1, grace=30, evict_signal=10)
    rig.send(2, grace=5)
    for seconds, stopped in (67.9, []), (0.2, [(1, 10)]), (25, [(1, 10), (2, 15)]):
        rig.wait(seconds)
        assert rig.stopped() == stopped
    rig.wait(5)
    assert [stop.is_final for stop in rig.all(events.Stop)[2:]] == [True, True]
    assert rig.all(work.Hello)[0].time_left == 98 and rig.all(work.Leaving)


@pytest.mark.parametrize(
    ("start", "walltime"), [(9, work.Walltime.HAD_IT_ALL), (11, work.Walltime.STARTED_LATE)]
)
def test_an_eviction_by_the_time_limit_says_whether_the_job_had_the_whole_life(start, walltime):
    rig = Rig(time_limit=100)
    rig.wait(start)
    rig.send(1)
    rig.wait(70)
    rig.end(1, outcome=Outcome.EVICTED)
    assert rig.reported()[0].walltime is walltime


def test_a_job_whose_own_time_ends_within_the_life_is_left_alone_unless_a_prolog_has_delayed_it():
    rig = Rig(time_limit=100)
    rig.starts_at_once = False
    rig.send(1, 2, time=90)
    rig.start(1)
    rig.wait(20)
    rig.start(2)
    rig.wait(69)
    assert rig.stopped() == [(2, 15)]


@given(st.floats(3, 300), st.floats(0, 1), st.none() | st.floats(0.1, 300), st.floats(0, 100))
def test_a_job_starts_only_if_it_fits_and_never_outlives_the_margin(limit, age, time, grace):
    rig, margin_at = Rig(time_limit=limit), limit - lifetime.margin(limit)
    rig.wait(age * margin_at)
    rig.send(1, time=time, grace=grace)
    fits = rig.now + (min(grace, limit / 2) + 1 if time is None else time) <= margin_at
    assert (rig.launched(), rig.returned()) == (([1], []) if fits else ([], [1]))
    rig.wait(margin_at - rig.now + 1e-6)
    assert ((1, 9) in rig.stopped()) == fits


def test_job_n_plus_one_never_starts_and_the_others_are_left_to_finish():
    rig = Rig(starts_left=3)
    rig.send(1, 2, 3, 4)
    rig.end(1)
    rig.end(2)
    rig.wait(100)
    assert (rig.launched(), rig.returned(), rig.stopped()) == ([1, 2, 3], [4], [])
    assert rig.all(work.Hello)[0].starts_left == 3 and len(rig.all(work.Leaving)) == 1
    assert not rig.all(events.Quit)


def test_idleness_is_counted_from_the_last_job():
    rig = Rig(idle_timeout=10)
    rig.wait(9)
    rig.send(1)
    rig.wait(50)
    rig.end(1)
    rig.wait(9.9)
    assert not rig.all(work.Leaving)
    rig.wait(0.2)
    assert rig.all(work.Leaving) == [work.Leaving("it has been idle for 10 s")]


@pytest.mark.parametrize("end", ["distributor", "signal", "time limit"])
def test_a_retiring_worker_keeps_its_outcomes_for_an_absent_distributor(end):
    rig = Rig(time_limit=1000)
    rig.send(1)
    rig.feed(work.Retire())
    rig.feed(events.Disconnected())
    rig.end(1)
    rig.wait(900)
    assert not rig.all(events.Quit)
    if end == "distributor":
        rig.connect()
        assert len(rig.reported()) == 1 and len(rig.all(work.Leaving)) == 2
        rig.feed(work.Farewell())
    elif end == "signal":
        rig.feed(events.Leave("was shut down"))
        rig.wait(10)
    else:
        rig.wait(99.6)
    assert rig.all(events.Quit)


def test_evict_stops_one_job_with_its_own_signal_and_grace_or_gives_it_back():
    rig = Rig()
    rig.send(1, 2, 3, evict_signal=10, grace=7)
    rig.feed(work.Evict(1, 1, reasons.moved("w")))
    rig.feed(work.Evict(3, 1, reasons.moved("w")))
    assert rig.all(events.Stop) == [events.Stop((1, 1), Outcome.EVICTED, reasons.moved("w"), 10, 7)]
    assert rig.returned() == [3]
