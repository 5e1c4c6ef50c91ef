"""Jobs that wait for jobs of their own."""

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import Verb
from actorsched.nodes.protocol.messages.work import Awaiting
from tests.scheduling.bench import GIB, job_id, lines_run
from tests.worker.agent_rig import Rig


def waits(bench, parent, *children):
    name = bench.holder(parent)
    bench.start(parent)
    bench.report(name, Awaiting(job_id(parent), bench.held[name][parent], tuple(map(ids.parse, children))))


def test_only_the_jobs_that_are_waited_for_get_the_lent_slots(bench):
    bench.join("w", 2)
    bench.submit(array=100)
    children = bench.submit(array=3, name="child")
    waits(bench, "1.1", children)
    assert bench.holds("w") == ["1.1", "1.2", "2.1"] and bench.starts["2.1"].borrows
    assert "lends its slots while it waits for job 2" in bench.standing("1.1").text
    bench.end("2.1")
    assert bench.holds("w") == ["1.1", "1.2", "2.2"]
    waits(bench, "1.1")
    bench.end("2.2")
    assert bench.holds("w") == ["1.1", "1.2"]


def test_what_a_child_depends_on_may_borrow_too(bench):
    bench.join("w")
    parent, first = bench.submit(), bench.submit()
    waits(bench, parent, second := bench.submit(after=[first]))
    bench.end(first)
    assert bench.holds("w") == [parent, second]


def test_a_wide_child_gets_the_slots_of_several_parents(bench):
    bench.join("w", 2)
    bench.submit(array=2)
    waits(bench, "1.1", child := bench.submit(slots=2))
    assert bench.state(child) == "queued"
    waits(bench, "1.2", bench.submit(slots=2))
    assert len(bench.holds("w")) == 3


def test_a_child_that_could_only_have_its_parents_gpu_or_memory_fails(bench):
    bench.join("w", 4, gpus=1, memory=8 * GIB)
    for needs, lacking in ({"gpus": 1}, "a GPU"), ({"memory": 5 * GIB}, "memory"):
        waits(bench, parent := bench.submit(**needs), child := bench.submit(**needs))
        bench.wait(3)
        assert bench.state(child) == "failed"
        assert f"only with {lacking} that is held by jobs which wait for it" in str(bench.row(child).reason)
        bench.end(parent)


def test_a_child_waits_for_a_gpu_that_will_come_free(bench):
    bench.join("w", 4, gpus=2)
    parent, other, helper = bench.submit(gpus=1), bench.submit(gpus=1), bench.submit()
    waits(bench, parent, child := bench.submit(gpus=1))
    waits(bench, other, helper)
    bench.wait(60)
    bench.end(helper)
    bench.end(other)
    assert bench.holds("w") == [parent, child]


def test_of_two_parents_that_hold_each_others_gpu_only_one_loses_its_child(bench):
    bench.join("w", 4, gpus=2)
    bench.submit(array=2, gpus=1)
    for parent in "1.1", "1.2":
        waits(bench, parent, bench.submit(gpus=1))
    bench.wait(10)
    assert bench.tally() == {"running": 2, "failed": 1, "queued": 1}


def test_jobs_that_were_sent_ahead_do_not_keep_a_child_from_the_lent_slot(bench):
    bench.join("w")
    bench.submit(array=100)
    bench.end("1.1", run_time=0.001)
    assert len(bench.holds("w")) > 2
    waits(bench, "1.2", child := bench.submit())
    assert bench.starts[child].borrows
    backlog = bench.holds("w")[1:-1]
    assert set(backlog) <= set(bench.recalled("w"))
    bench.give_back("w", *backlog)
    assert bench.holds("w") == ["1.2", child]


def test_brief_children_are_still_sent_ahead_for_a_slot_that_is_not_lent_until_that_backlog_stalls(bench):
    bench.join("w", 2)
    parent, children = bench.submit(), bench.submit(array=1000)
    bench.end(f"{children}.1", run_time=0.001)
    waits(bench, parent, children)
    backlog = bench.holds("w")[2:]
    assert len(backlog) > 2 and not bench.recalled("w")
    bench.start(f"{children}.2")
    bench.give_back("w", *backlog)
    assert [bench.starts[it].borrows for it in bench.holds("w")] == [False, False, True]


def test_a_child_borrows_as_soon_as_it_is_released(bench):
    bench.join("w")
    waits(bench, parent := bench.submit(), child := bench.submit(hold=True))
    bench.change(Verb.RELEASE, child)
    assert bench.holds("w") == [parent, child]


def test_the_reason_names_what_is_lacking_and_who_holds_it(bench):
    bench.join("w", 4, gpus=1, memory=8 * GIB)
    waits(bench, top := bench.submit(memory=5 * GIB), middle := bench.submit())
    waits(bench, middle, children := bench.submit(array=3, gpus=1, memory=5 * GIB))
    bench.wait(3)
    reason = str(bench.row(f"{children}.3").reason)
    assert f"memory that is held by jobs which wait for it, such as job {top};" in reason


def test_lenders_with_nothing_to_place_add_little_to_a_round_or_to_the_search_for_deadlocks(bench):
    bench.join("w", 200, memory=1000 * GIB)
    bench.submit(array=200, memory=GIB)
    child = bench.submit(hold=True)
    alone = lines_run(lambda: bench.submit(hold=True))
    for index in range(1, 201):
        waits(bench, f"1.{index}", child)
    assert lines_run(lambda: bench.submit(hold=True)) < alone + 2 * 200
    assert lines_run(bench.pulse) < 100 * 200


def test_a_worker_starts_only_a_borrower_on_lent_slots_and_tells_each_distributor_what_waits():
    rig = Rig()
    rig.send(1, 2, 3)
    rig.feed(awaiting := Awaiting(1, 1, ((4, 4),)))
    rig.send(4, 5, borrows=True)
    assert rig.launched() == [1, 2, 4]
    rig.wait(0.1)
    rig.acknowledge()
    rig.reconnect()
    assert rig.reported(Awaiting) == [awaiting, awaiting]
