import pytest

from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core import events
from tests.scheduling.bench import GIB
from tests.worker.agent_rig import Rig


@pytest.fixture
def rig():
    return Rig()


def stops(rig):
    return [(it.outcome, str(it.reason), it.signal) for it in rig.all(events.Stop)]


def test_a_job_holds_its_slots_while_its_inputs_come_but_its_time_begins_afterwards(rig):
    rig.starts_at_once = False
    rig.send(1, slots=2, time=2, checkpoint=1)
    rig.send(2)
    rig.wait(5)
    assert (rig.launched(), rig.reported(work.Started), stops(rig)) == ([1], [], [])
    rig.feed(events.ProcessStarted((1, 1), rig.now, 77.0))
    rig.wait(1.9)
    assert (rig.reported(work.Started), stops(rig)) == ([work.Started(1, 1, 77.0)], [])
    rig.wait(0.2)
    assert stops(rig) == [(Outcome.FAILED, "reached its time limit of 2 s", 15)]


def test_a_job_that_waits_for_its_paths_has_not_started_and_loses_none_of_its_time(rig):
    rig.starts_at_once = False
    rig.send(1, time=5)
    rig.wait(20)
    rig.connect()
    assert (rig.reported(work.Started), stops(rig)) == ([], [])
    rig.feed(events.ProcessStarted((1, 1), rig.now, 77.0))
    rig.wait(4)
    assert (rig.reported(work.Started), stops(rig)) == ([work.Started(1, 1, 77.0)], [])


def test_a_job_cancelled_while_its_inputs_come_is_given_back_unstarted(rig):
    rig.starts_at_once = False
    rig.send(1, checkpoint=1)
    rig.feed(events.Disconnected())
    rig.connect()
    assert rig.all(work.Hello)[-1].holds == [(1, 1)]
    rig.feed(work.Cancel(1, 1))
    assert [it.attempt for it in rig.all(events.Stop)] == [(1, 1)]
    rig.feed(events.NotLaunched((1, 1)))
    rig.wait(1)
    assert (rig.returned(), rig.all(work.Report)) == ([1], [])


def test_the_worker_overbooks_no_memory_whatever_it_is_sent(rig):
    rig.send(1, 2, memory=5 * GIB)
    assert rig.launched() == [1]
    rig.end(1)
    assert rig.launched() == [1, 2]


@pytest.mark.parametrize(
    ("inherited", "outcome", "who"),
    [(False, Outcome.FAILED, "killed: it"), (True, Outcome.EVICTED, "its reused process")],
)
def test_a_job_past_its_memory_is_killed_once_and_blamed_only_in_its_own_process(
    rig, inherited, outcome, who
):
    rig.send(1, memory=GIB)
    for _ in range(2):
        rig.feed(events.OverMemory((1, 1), 2 * GIB, inherited))
    assert stops(rig) == [(outcome, f"{who} used 2.0 GiB, past its memory limit of 1.0 GiB", 9)]


def test_the_memory_limit_holds_during_the_grace_and_the_ending_stays_an_eviction(rig):
    rig.send(1, memory=GIB)
    rig.feed(events.Leave("was shut down"))
    rig.feed(events.OverMemory((1, 1), 2 * GIB, False))
    assert stops(rig) == [(Outcome.EVICTED, "worker w was shut down", signal) for signal in (15, 9)]


def test_a_reading_that_comes_after_the_end_changes_nothing(rig):
    rig.send(1, memory=GIB)
    rig.end(1)
    rig.feed(events.OverMemory((1, 1), 2 * GIB, False))
    assert stops(rig) == [] and rig.reported()[0].outcome is Outcome.SUCCEEDED


def test_a_leaving_worker_says_once_why_it_waits(rig):
    rig.send(1)
    rig.feed(events.Disconnected())
    rig.feed(events.Leave("was shut down"))
    rig.end(1)
    rig.wait(5)
    assert sum("waiting up to 10 s for the distributor" in it.text for it in rig.all(events.AgentLog)) == 1
