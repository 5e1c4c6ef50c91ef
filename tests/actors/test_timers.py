import math
import random
from time import monotonic

import pytest

from actorsched.actors import Reason, timers


@pytest.fixture
def clock(monkeypatch):
    """Stops the clock of the timers, which then moves only as the test sets `clock[0]`."""
    now = [0.0]
    monkeypatch.setattr(timers, "monotonic", lambda: now[0])
    return now


async def test_timers_fire_once_each_in_deadline_order(probe, clock):
    actor = await probe()
    delays = [number / 100_000 for number in range(200)]
    for delay in random.Random(1).sample(delays, len(delays)):
        actor.send_after(delay, delay)
    clock[0] = 1
    assert [await actor.next() for _ in delays] == delays
    assert await actor.seen() == []


async def test_equal_deadlines_fire_in_the_order_they_were_set(probe, clock):
    actor = await probe()
    for number in range(50):
        actor.send_after(0, number)
    assert [await actor.next() for _ in range(50)] == list(range(50))


async def test_a_timer_is_never_early_even_by_less_than_a_millisecond(probe):
    actor = await probe()
    for step in range(1, 25):
        start, delay = monotonic(), step * 0.00014
        actor.send_after(delay, "now")
        await actor.next()
        assert monotonic() - start >= delay


@pytest.mark.parametrize("long", [3600, math.inf])
async def test_a_short_timer_does_not_wait_for_a_long_one_set_before_it(probe, long):
    actor = await probe()
    actor.send_after(long, "long")
    for _ in range(2):
        actor.send_after(0, "short")
        assert await actor.next() == "short"


async def test_cancelling_returns_the_time_left_and_stops_the_message(probe, clock):
    actor = await probe()
    timer = actor.send_after(0.004, "cancelled")
    actor.send_after(0.005, "later")
    clock[0] = 0.001
    assert timer.cancel() == pytest.approx(0.003)
    assert timer.cancel() is None
    clock[0] = 1
    assert await actor.next() == "later"


async def test_cancelling_a_fired_timer_does_not_take_its_message_back(probe):
    busy, witness = await probe(), await probe()
    gate = await busy.hold()
    timer = busy.send_after(0, "fired")
    witness.send_after(0, "after it")
    await witness.next()
    assert timer.cancel() is None
    gate.set()
    assert await busy.seen() == ["fired"]


async def test_a_timer_aimed_at_a_pid_ends_with_that_actor(system, probe):
    sender, target = await probe(), await probe()
    before = sender.send_after(3600, "never", target.pid)
    system.exit(target.pid, Reason.KILL)
    after = sender.send_after(3600, "never", target.pid)
    assert system.timers.pending == 0
    assert (before.cancel(), after.cancel()) == (None, None)


async def test_a_timer_aimed_at_a_name_looks_it_up_when_it_fires(system, probe, clock):
    first = await probe("name")
    first.send_after(0.001, "dropped", "nobody")
    first.send_after(0.002, "hello", "name")
    system.exit(first.pid, Reason.KILL)
    second = await probe("name")
    clock[0] = 1
    assert await second.next() == "hello"


async def test_cancelled_timers_do_not_pile_up_or_take_a_live_one_along(system, probe):
    actor = await probe()
    actor.send_after(0, "live")
    for _ in range(5000):
        actor.send_after(3600, "cancelled").cancel()
    assert len(system.timers._heap) < 100
    assert await actor.next() == "live"
