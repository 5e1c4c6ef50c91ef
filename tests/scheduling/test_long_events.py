"""Events that bear on very many jobs are done in slices, between which only heartbeats are answered."""

import pytest
from msgspec.structs import replace

from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages import work
from actorsched.nodes.protocol.messages.requests import (
    Change,
    Changed,
    Finished,
    Selection,
    Submit,
    Verb,
    Wait,
)
from actorsched.nodes.scheduling import events
from tests.scheduling.bench import Bench, lines_run

USER = ("user", 0)
SHAPES = {
    "apart": lambda number, size: (),
    "chain": lambda number, size: (ids.whole(number - 1),),
    "fan-out": lambda number, size: (ids.whole(1),),
    "fan-in": lambda number, size: ((ids.whole(1)[0], ids.whole(size - 1)[1]),) if number == size else (),
}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module in "jobs.requests", "jobs.selections", "jobs.watches", "scheduler":
        monkeypatch.setattr(f"actorsched.nodes.scheduling.{module}.PIECE", 5)


def filled(shape, size):
    """Job 1 is running. Each has a priority of its own, so that no two are alike."""
    bench = Bench()
    bench.join("w")
    bench.scheduler.events.slice = 20
    plain = bench.request().submissions[0]
    bench.submit()
    bench.start("1")
    rest = [
        replace(plain, after=SHAPES[shape](it, size), options=replace(plain.options, priority=-it))
        for it in range(2, size + 1)
    ]
    bench.ask(Submit(b"rest", b"", rest))
    return bench


def longest_slice(bench, action):
    handle, costs = bench.scheduler.handle, []

    def measured(event, now):
        instructions = []
        costs.append(lines_run(lambda: instructions.extend(handle(event, now))))
        return instructions

    bench.scheduler.handle = measured
    action()
    return max(costs)


@pytest.mark.parametrize(
    ("shape", "action", "outcome"),
    [
        ("chain", lambda bench: bench.fail("1"), "skipped"),
        ("fan-out", lambda bench: bench.fail("1"), "skipped"),
        ("fan-in", lambda bench: bench.fail("1"), "skipped"),
        ("fan-out", lambda bench: bench.end("1"), "queued"),
        ("chain", lambda bench: bench.ask(Change(Verb.CANCEL, Selection())), "cancelled"),
        ("apart", lambda bench: bench.ask(Change(Verb.HOLD, Selection())), "held"),
        ("apart", lambda bench: bench.ask(Wait(Selection(name="other"))), "queued"),
    ],
)
def test_no_slice_grows_with_the_number_of_jobs(shape, action, outcome):
    def cost(size):
        bench = filled(shape, size)
        longest = longest_slice(bench, lambda: action(bench))
        assert bench.state(str(size)) == outcome
        return longest

    assert cost(400) < 2 * cost(100)


def test_heartbeats_are_answered_during_a_long_event_and_all_else_waits_for_its_end():
    bench = filled("apart", 100)
    handle, beat = bench.scheduler.handle, work.Heartbeat(bench.now, 0, work.Load())
    for verb, expected in (Verb.HOLD, [events.Continue()]), (Verb.RELEASE, []):
        assert handle(events.Heard(USER, Change(verb, Selection()), USER), bench.now) == expected
    (answer,) = handle(events.Heard(bench.connections["w"], beat), bench.now)
    assert isinstance(answer.message, work.Lease)
    bench.feed(events.Continue())
    assert bench.heard["user"][-2:] == [Changed(99, running=1)] * 2


def test_a_wait_for_many_jobs_ends_with_the_last_of_them_and_takes_in_no_later_one():
    bench = filled("apart", 30)
    bench.change("hold", "7")
    assert bench.ask(Wait(Selection()), "waiter") is None
    bench.submit(hold=True)
    bench.drain("w")
    assert not bench.heard["waiter"]
    bench.change("cancel", "7")
    assert bench.messages("waiter", Finished)


def test_heartbeats_are_answered_while_the_store_is_asked_about_a_submit():
    (bench := Bench()).join("w")
    bench.start(bench.submit())
    handle, submit = bench.scheduler.handle, bench.request(after=["1"])
    assert handle(events.Heard(USER, submit, USER), bench.now) == [events.AskStore(submit)]
    vetted = bench.store.vet(submit)
    bench.fail("1")
    bench.beat("w")
    assert isinstance(bench.heard["w"][-1], work.Lease)
    assert bench.state("1") == "running"
    bench.feed(events.Continue(vetted))
    assert (bench.state("1"), bench.state("2")) == ("failed", "skipped")


def during_a_long_event(bench, *story):
    """Each step of the story is a number of seconds that pass, or an action."""
    submit = replace(bench.request(hold=True), resent=True)  # The store has to be asked about it.
    bench.scheduler.handle(events.Heard(USER, submit, USER), bench.now)
    for step in story:
        bench.wait(step) if isinstance(step, int) else step()
    bench.feed(events.Continue(bench.store.vet(submit)))


def test_a_worker_that_came_back_within_its_lease_is_not_lost_because_its_hello_had_to_wait(bench):
    bench.join("w")
    bench.start(bench.submit())
    bench.join("other")
    bench.hang_up("w")
    during_a_long_event(bench, 2, lambda: bench.join("w"), 20)
    assert (bench.sent, bench.events("lost"), bench.states()["w"]) == (["1"], [], "ready")


def test_an_outcome_that_came_within_the_lease_counts_however_long_it_had_to_wait(bench):
    bench.join("w")
    bench.start(bench.submit())
    during_a_long_event(bench, 2, lambda: bench.end("1"), lambda: bench.hang_up("w"), 20)
    assert (bench.state("1"), bench.states()["w"]) == ("succeeded", "lost")


def test_a_worker_has_no_more_time_left_for_its_hello_having_waited(bench):
    during_a_long_event(bench, lambda: bench.join("w", time_left=100.0), 20)
    assert bench.worker("w").time_left == 80
