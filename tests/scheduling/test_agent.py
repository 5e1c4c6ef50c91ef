import pytest

from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.specs import Options, Outcome, Spec
from actorsched.nodes.worker.core import events
from tests.worker.agent_rig import Rig


@pytest.fixture
def rig():
    return Rig()


def test_jobs_start_in_order_and_never_overfill_the_slots(rig):
    rig.send(1)
    rig.send(2, slots=2)
    rig.send(3)
    assert rig.launched() == [1]
    rig.end(1)
    assert rig.launched() == [1, 2]


def test_a_recall_takes_only_what_has_not_started(rig):
    rig.send(1, 2, 3)
    rig.feed(work.Recall([(2, 1), (3, 1)]))
    rig.end(1)
    assert (rig.returned(), rig.launched()) == ([3], [1, 2])


def test_a_backlog_that_does_not_move_for_a_second_goes_back(rig):
    rig.send(1, 2, 3)
    rig.wait(0.9)
    assert rig.returned() == []
    rig.wait(0.2)
    assert rig.returned() == [3]


def test_an_outcome_is_held_back_only_while_there_is_work_in_hand_and_then_briefly(rig):
    rig.starts_at_once = False  # These jobs end before their start is reported.
    rig.send(1)
    rig.end(1)
    assert (len(rig.reported()), rig.reported(work.Started)) == (1, [])
    rig.send(*range(2, 9))
    rig.end(2)
    assert len(rig.reported()) == 1
    rig.wait(0.041)
    assert len(rig.reported()) == 2


def test_an_outcome_is_sent_on_each_connection_until_it_is_acknowledged(rig):
    rig.send(1)
    rig.end(1)
    for _ in range(2):
        rig.feed(events.Disconnected())
        rig.connect()
        rig.acknowledge()
    assert [hello.holds for hello in rig.all(work.Hello)] == [[], [(1, 1)], []]
    assert len(rig.reported()) == 2


def test_jobs_freeze_shortly_before_the_lease_ends(rig):
    rig.answering = False
    rig.send(1)
    rig.wait(7)
    assert not rig.all(events.Freeze)
    rig.wait(0.5)
    assert rig.all(events.Freeze)
    assert 7 < rig.all(events.Guard)[-1].until < 7.5


def test_nothing_starts_without_a_lease(rig):
    rig.answering, rig.now = False, 9
    rig.send(1)
    assert rig.launched() == []


def test_nothing_thaws_until_the_replaced_attempts_are_dead(rig):
    rig.send(1, 2)
    rig.feed(events.Disconnected())
    rig.wait(20)
    rig.connect(replaced=[1])
    assert [(stop.attempt, stop.signal) for stop in rig.all(events.Stop)] == [((1, 1), 9)]
    assert not rig.all(events.Thaw)
    rig.end(1, -9)
    assert rig.all(events.Thaw)


def test_a_job_that_names_an_unknown_environment_costs_the_connection_and_no_other_job(rig):
    rig.send(1)
    rig.feed(work.Start(2, 1, Spec("job", ("true",), "/"), Options(), b"unknown", ()))
    assert rig.all(events.HangUp)
    rig.connect()
    assert (rig.all(work.Hello)[-1].holds, rig.launched(), rig.stopped()) == ([(1, 1)], [1], [])


def test_an_attempt_that_is_sent_while_it_runs_is_not_started_again(rig):
    rig.send(1)
    rig.send(1)
    assert rig.launched() == [1]


def test_a_distributor_with_an_older_epoch_is_refused(rig):
    rig.send(1)
    rig.feed(events.Disconnected())
    rig.connect(replaced=[1], epoch=1)
    assert rig.all(events.HangUp) and not rig.all(events.Stop)


@pytest.mark.parametrize(("moves", "frozen"), [(0, True), (1, False), (1000, True)])
def test_the_lease_renews_itself_only_on_a_pulse_that_moved_and_then_stopped(moves, frozen):
    rig = Rig(work.Pulse(2, 0, 1.0))
    rig.send(1)
    rig.answering = False
    for second in range(1, 100):
        rig.pulse = work.Pulse(2, min(second, moves), 1.0)
        rig.wait(1)
    assert bool(rig.all(events.Freeze)) == frozen


@pytest.mark.parametrize("step", [-3600, 3600])
def test_a_time_limit_ignores_the_wall_clock(rig, step):
    rig.send(1, time=30)
    rig.wall_offset += step
    rig.wait(29.9)
    assert not rig.all(events.Stop)
    rig.wait(0.2)
    assert [(stop.outcome, stop.signal, stop.grace) for stop in rig.all(events.Stop)] == [("failed", 15, 30)]


def test_time_frozen_by_the_warden_while_the_worker_slept_does_not_count_toward_the_limit(rig):
    rig.send(1, time=5)
    rig.now = 100
    rig.feed(events.FrozenByWarden(1.0))
    rig.connect()
    rig.wait(3.9)
    assert not rig.all(events.Stop)
    rig.wait(0.2)
    assert rig.all(events.Stop)


@pytest.mark.parametrize("started_at", [0.5, 100])
def test_a_start_that_is_heard_of_after_a_thaw_keeps_only_the_frozen_time_since(rig, started_at):
    rig.starts_at_once = False
    rig.send(1, time=5)
    rig.now = 100
    rig.feed(events.FrozenByWarden(1.0))
    rig.connect()
    rig.start(1, ago=100 - started_at)
    rig.wait(4.4)
    assert not rig.all(events.Stop)
    rig.wait(0.7)
    assert rig.all(events.Stop)


def test_a_job_that_is_killed_while_frozen_is_not_charged_for_that_time(rig):
    rig.send(1)
    rig.now = 100
    rig.feed(events.FrozenByWarden(1.0))
    rig.end(1, -9, run_time=100)
    assert [(ended.outcome, ended.run_time) for ended in rig.reported()] == [("lost", 1)]


@pytest.mark.parametrize(("after", "outcome"), [(1, "lost"), (6, "failed")])
def test_a_failure_just_after_a_thaw_is_a_loss(rig, after, outcome):
    rig.send(1)
    rig.feed(events.FrozenByWarden(0.0))
    rig.wait(after)
    rig.end(1, status=1)
    assert [ended.outcome for ended in rig.reported()] == [outcome]


@pytest.mark.parametrize(("shutdown", "outcome"), [(True, "evicted"), (False, "failed")])
def test_a_death_by_term_is_an_eviction_if_the_worker_is_told_to_leave_a_moment_later(rig, shutdown, outcome):
    rig.send(1)
    rig.end(1, -15)
    rig.wait(0.5)
    if shutdown:
        rig.feed(events.Leave("was shut down"))
    rig.wait(1)
    assert [ended.outcome for ended in rig.reported()] == [outcome]


def test_leaving_warns_the_jobs_gives_back_the_backlog_and_kills_when_hurried(rig):
    rig.send(1, 2, 3, evict_signal=10)
    rig.feed(events.Leave("was shut down"))
    rig.feed(events.Leave("was shut down", at_once=True))
    assert rig.returned() == [3]
    assert [stop.signal for stop in rig.all(events.Stop)] == [10, 10, 9, 9]
    assert not rig.all(events.Quit)


def test_a_full_spool_makes_the_writer_wait_until_a_distributor_takes_the_output(rig):
    rig.send(1)
    rig.feed(events.Disconnected())
    for offset in range(3):
        rig.feed(events.Wrote([work.Output(1, 1, work.STDOUT, offset, b"x")], writer=offset))
    assert [resume.writer for resume in rig.all(events.ResumeWriter)] == [0, 1]
    rig.connect()
    assert (len(rig.all(events.ResumeWriter)), len(rig.reported(work.Output))) == (3, 3)


def test_a_stall_just_before_a_thaw_is_carried_out_counts_as_frozen_time(rig):
    rig.send(1, 2, time=10)
    rig.feed(events.Disconnected())
    rig.wait(20)
    rig.feed(events.Connected("cluster", None))
    rig.feed(work.Welcome(2, 8, work.Lease(rig.now, 8), []))
    assert rig.all(events.Thaw) and rig.agent.wake_at == rig.now
    rig.now += 6
    rig.end(1, status=1)
    assert rig.reported()[0].outcome is Outcome.LOST and not rig.all(events.Stop)
