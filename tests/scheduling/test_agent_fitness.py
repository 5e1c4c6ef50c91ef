from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.messages.health import Cause, Fault, Gpu
from actorsched.nodes.protocol.specs import Outcome
from actorsched.nodes.worker.core import events
from actorsched.nodes.worker.gpus.inspector import (
    GIB,
    BusyCheck,
    GpuProcess,
    GpuReading,
    GpuState,
    Inspector,
    Xid,
    why_busy,
)
from tests.worker import agent_rig

A, B = Gpu("a", "0", memory=80 * GIB), Gpu("b", "1", memory=80 * GIB)
SICK = Fault(Cause.EPILOG, "sick")


class Rig(agent_rig.Rig):
    """It also takes NVML's readings, as the GPU sensor does."""

    def __init__(self, busy_check=BusyCheck.FULL, **options):
        self.inspector = Inspector(busy_check)
        super().__init__(**options)

    def feed(self, event=None):
        super().feed(self.inspector.report(event, self.now) if isinstance(event, GpuReading) else event)


def reading(xid=None, **about_a):
    return GpuReading((GpuState(A, **about_a), GpuState(B)), (Xid(xid, ("a",), ("a",)),) if xid else ())


@pytest.fixture
def rig():
    """With two GPUs that have passed their probes."""
    rig = Rig(watches_gpus=True)
    for event in reading(ecc_errors=5), events.Probed("a", None), events.Probed("b", None):
        rig.feed(event)
    return rig


def drained(rig):
    return [fault.gpus for fault in rig.condition.faults]


@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", "ab"]), st.sampled_from([0.3, 0.5, 0.7, 1])), max_size=8)
)
def test_no_gpu_is_overbooked_whatever_the_distributor_sends(jobs):
    rig, ended = Rig(), 0
    jobs = [(gpus, share if len(gpus) == 1 else 2) for gpus, share in jobs]
    for job, (gpus, share) in enumerate(jobs):
        rig.send(job, on=gpus, gpus=share)
    while running := rig.launched()[ended:]:
        use = sum((Counter(dict.fromkeys(jobs[it][0], min(1, jobs[it][1]))) for it in running), Counter())
        assert max(use.values()) <= 1
        rig.end(running[0])
        ended += 1
    assert ended == len(jobs)


@pytest.mark.parametrize(
    ("xid", "drains", "evicts"),
    [
        *((number, [], False) for number in (13, 31, 43, 45, 63, 68, 92, 154, 999)),
        (94, [], True),
        *((number, [("a",)], True) for number in (48, 62, 64, 74, 95, 109, 119, 147)),
        (79, [()], True),
    ],
)
def test_an_xid_drains_what_it_should_and_evicts_only_that_gpus_jobs(rig, xid, drains, evicts):
    rig.send(1, on="a")
    rig.send(2, on="b")
    rig.feed(reading(xid))
    assert (drained(rig), rig.stopped()) == (drains, [(1, 15)] * evicts)
    rig.end(1, status=1)  # It died of that before the signal could reach it.
    assert rig.reported()[0].outcome is (Outcome.EVICTED if evicts else Outcome.FAILED)


@pytest.mark.parametrize(
    ("readings", "drains"),
    [
        ([reading(ecc_errors=5)], []),
        ([reading(ecc_errors=6)], [("a",)]),
        ([reading(94), reading(ecc_errors=6)], []),
        ([reading(recovery=1)], [("a",)]),
        ([reading(recovery=2)], [()]),
        ([reading(failure="GPU is lost")], [("a",)]),
    ],
)
def test_a_rise_in_ecc_errors_or_the_drivers_word_drains_and_an_old_count_does_not(rig, readings, drains):
    for each in readings:
        rig.feed(each)
    assert drained(rig) == drains


@pytest.mark.parametrize(
    ("state", "is_busy"),
    [
        ({"used": GIB // 2, "percent": 90}, False),  # A desktop.
        ({"used": GIB // 2, "processes": (GpuProcess(7, GIB // 2, False),)}, False),
        ({"used": GIB // 2, "percent": 90, "processes": (GpuProcess(7, GIB // 2, False),)}, True),
        ({"used": 4 * GIB, "processes": (GpuProcess(7, 4 * GIB, False),), "is_held": True}, True),
        ({"used": 70 * GIB, "processes": (GpuProcess(7, 70 * GIB, True),)}, False),
        ({"used": 70 * GIB, "processes": (GpuProcess(7, 70 * GIB, None),), "is_held": True}, False),
        ({"used": 4 * GIB, "processes": (GpuProcess(7, 4 * GIB, None),)}, True),
        ({"used": 70 * GIB, "is_held": True}, False),
        ({"used": 70 * GIB}, True),
        ({}, False),
    ],
)
def test_only_someone_elses_real_use_makes_a_gpu_busy(state, is_busy):
    assert bool(why_busy(GpuState(A, **state))) == is_busy


@pytest.mark.parametrize(
    ("total", "used", "percent", "is_busy"),
    [(8, 2.1, 5, False), (8, 2.1, 90, True), (8, 4.5, 0, True), (4, 2.1, 0, True), (96, 30, 0, True)],
)
def test_a_desktop_may_take_half_of_a_small_card_unless_it_keeps_it_working(total, used, percent, is_busy):
    state = GpuState(Gpu("a", "0", memory=total * GIB), percent, int(used * GIB))
    assert bool(why_busy(state)) == is_busy


@pytest.mark.parametrize(
    ("check", "is_numa_node", "busy"),
    [("full", False, "ab"), ("full", True, "b"), ("processes", False, "b"), ("off", False, "")],
)
def test_unexplained_memory_counts_only_in_the_full_check_of_an_ordinary_gpu(check, is_numa_node, busy):
    rig, others = Rig(watches_gpus=True, busy_check=BusyCheck(check)), (GpuProcess(7, 4 * GIB, False),)
    filled = GpuState(A, used=70 * GIB, is_numa_node=is_numa_node)
    used = GpuState(B, used=4 * GIB, processes=others, is_numa_node=is_numa_node)
    for event in GpuReading((filled, used)), events.Probed("a", None), events.Probed("b", None):
        rig.feed(event)
    assert "".join(dict(rig.condition.busy)) == busy


@pytest.mark.parametrize(
    ("action", "drains", "evicts"),
    [(1, [("a",)], True), (2, [()], True), (3, [("a",)], True), (4, [("a",)], False), (5, [], False)],
)
def test_a_recovery_action_stops_new_jobs_and_evicts_or_drains_only_if_it_must(rig, action, drains, evicts):
    rig.send(1, on="a", gpus=0.5)
    rig.feed(reading(recovery=action))
    rig.send(2, on="a", gpus=0.5)
    assert (rig.stopped(), rig.returned()) == ([(1, 15)] * evicts, [2])
    rig.feed(reading(recovery=0))
    assert (drained(rig), rig.condition.busy) == (drains, ())


def test_jobs_that_were_left_to_finish_are_evicted_if_the_driver_then_wants_a_reset_at_once(rig):
    rig.send(1, on="a")
    rig.feed(reading(recovery=4, ecc_errors=6))
    assert rig.stopped() == []
    rig.feed(reading(recovery=1))
    assert rig.stopped() == [(1, 15)]


NOT_READY, BROKEN = events.Probed("a", "802", is_not_ready=True), events.Probed("a", "3")
PASSED = events.Probed("a", None)


def answer_probes(rig, result, seconds):
    """Of those that start from now on. Returns how many there were."""
    before = answered = len(rig.all(events.RunProbe))
    end = rig.now + seconds
    while rig.now < end:
        rig.wait(1)
        if answered < len(rig.all(events.RunProbe)):
            answered += 1
            rig.feed(result)
    return answered - before


def start_with(result, **terms):
    rig = Rig(watches_gpus=True, **terms)
    for event in reading(), result, events.Probed("b", None):
        rig.feed(event)
    return rig


def test_a_gpu_whose_driver_is_not_ready_is_passed_over_and_holds_nothing_else_up():
    rig = start_with(NOT_READY, idle_timeout=10)
    answer_probes(rig, NOT_READY, 50)
    rig.send(1, on="a")
    rig.send(2, on="b")
    assert (rig.returned(), rig.launched()) == ([1], [2]) and "802" in dict(rig.condition.busy)["a"]
    assert answer_probes(rig, PASSED, 7) == 1 and not rig.condition.busy
    assert not any(it.faults for it in rig.all(work.Condition))
    assert answer_probes(rig, PASSED, 100) == 0


def test_a_driver_that_is_not_ready_after_five_minutes_is_at_fault():
    rig = start_with(NOT_READY)
    answer_probes(rig, NOT_READY, 295)
    assert drained(rig) == []
    answer_probes(rig, NOT_READY, 40)
    assert (drained(rig), rig.condition.busy) == ([("a",)], ())


def test_a_gpu_that_failed_its_probe_is_probed_again_each_minute_and_returns_when_it_passes():
    rig = start_with(BROKEN)
    answer_probes(rig, BROKEN, 700)
    told = len(rig.all(work.Condition))
    assert answer_probes(rig, NOT_READY, 600) == 10
    assert drained(rig) == [("a",)] and len(rig.all(work.Condition)) == told
    answer_probes(rig, PASSED, 60)
    assert (drained(rig), rig.condition.busy) == ([], ())


def test_probes_that_hang_become_ever_rarer():
    rig = start_with(BROKEN)
    answer_probes(rig, BROKEN, 2000)
    rig.wait(120)
    rig.feed(BROKEN)
    assert (answer_probes(rig, BROKEN, 200), answer_probes(rig, BROKEN, 20)) == (0, 1)


def test_no_probe_has_a_gpu_open_during_a_repair():
    rig = start_with(BROKEN)
    rig.wait(1)
    rig.feed(work.Repair(1, SICK))
    assert not rig.all(events.RunRepair)
    rig.feed(BROKEN)
    assert rig.all(events.RunRepair) and answer_probes(rig, BROKEN, 100) == 0


@pytest.mark.parametrize(("own_probe", "drains"), [(NOT_READY, [("a",)]), (PASSED, [])])
def test_after_a_jobs_probe_has_failed_the_worker_probes_until_its_own_passes(rig, own_probe, drains):
    rig.send(1, on="a")
    rig.end(1, status=1, fault=Fault(Cause.PROBE, "802", ("a",)))
    rig.acknowledge()
    assert [it.gpu.id for it in rig.all(events.RunProbe)] == ["a", "b", "a"]
    rig.feed(own_probe)
    assert drained(rig) == drains
    assert answer_probes(rig, PASSED, 5) == len(drains) and drained(rig) == []


def test_a_job_that_crosses_the_news_of_a_busy_gpu_goes_back(rig):
    rig.feed(reading(used=70 * GIB))
    rig.send(1, on="a")
    rig.send(2, on="b")
    assert (rig.returned(), rig.launched(), list(dict(rig.condition.busy))) == ([1], [2], ["a"])


def test_a_silent_nvml_holds_other_jobs_up_for_a_second_at_most_and_is_named():
    rig = Rig(watches_gpus=True)
    assert rig.condition.unready
    rig.wait(1)
    rig.send(1)
    rig.wait(4)
    assert rig.launched() == [1] and "NVML has not answered" in rig.condition.warning
    rig.feed(reading())
    assert rig.condition.warning is None and list(dict(rig.condition.busy)) == ["a", "b"]


def test_resuming_one_gpu_drops_only_its_findings_and_probes_it_again(rig):
    rig.feed(GpuReading(reading().states, (Xid(48, ("a", "b"), ("a",)),)))
    rig.feed(work.Resumed(("a",)))
    assert (drained(rig), list(dict(rig.condition.busy))) == ([("b",)], ["a"])
    assert [it.gpu.id for it in rig.all(events.RunProbe)] == ["a", "b", "a"]


@pytest.mark.parametrize(
    ("outcome", "judged"),
    [(Outcome.SUCCEEDED,) * 2, (Outcome.CANCELLED,) * 2, (Outcome.FAILED, Outcome.EVICTED)],
)
def test_after_a_fault_nothing_starts_until_the_distributor_knows(rig, outcome, judged):
    rig.send(1, 2, 3)
    rig.end(1, outcome=outcome, fault=SICK)
    rig.send(4)
    assert (rig.launched(), rig.returned(), rig.reported()[0].outcome) == ([1, 2], [3, 4], judged)
    rig.acknowledge()
    assert rig.condition.unready is None


@pytest.mark.parametrize("by_its_epilog", [False, True])
def test_a_job_that_reports_a_fault_and_succeeds_before_its_signal_comes_is_evicted(rig, by_its_epilog):
    rig.send(1)
    exited = events.Exited(work.Ended(1, 1, Outcome.SUCCEEDED))
    fault = events.FaultReported((1, 1), Fault(Cause.JOB, "no context"))
    for event in (exited, fault) if by_its_epilog else (fault, exited):
        rig.feed(event)
    rig.end(1, outcome=Outcome.SUCCEEDED)
    assert rig.reported()[0].outcome is (Outcome.SUCCEEDED if by_its_epilog else Outcome.EVICTED)
    assert bool(rig.reported(work.Succeeded)) == by_its_epilog


def test_prolog_and_epilog_are_no_part_of_a_jobs_time_and_it_has_not_started_during_the_prolog():
    rig = Rig()
    rig.starts_at_once = False
    rig.send(1, time=5)
    rig.wait(20)
    assert not rig.reported(work.Started)
    exited = events.Exited(work.Ended(1, 1, Outcome.SUCCEEDED))
    for event, seconds in (events.ProcessStarted((1, 1), rig.now, 0), 4), (exited, 20):
        rig.feed(event)
        rig.wait(seconds)
    assert rig.reported(work.Started) and not rig.stopped()


def test_a_repair_runs_once_for_its_number_and_the_worker_is_unready_until_it_has_checked_again():
    rig = Rig(check_interval=10)
    rig.feed(events.Checked("bad"))
    for _ in range(2):
        rig.feed(work.Repair(1, SICK))
    told = len(rig.all(work.Condition))
    rig.wait(60)
    rig.feed(events.Repaired(None))
    rig.feed(work.Repair(1, SICK))
    assert (len(rig.all(events.RunRepair)), len(rig.all(events.RunCheck))) == (1, 2)
    assert all(it.unready for it in rig.all(work.Condition)[told - 1 :])
    rig.feed(events.Checked(None))
    assert rig.condition == work.Condition()
