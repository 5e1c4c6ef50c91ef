"""Where asyncio would break an actor's promises if the runtime let it."""

import asyncio
import contextlib
import gc
import weakref

import pytest

from actorsched.actors import Actor, Down, Exit, Reason
from tests.actors.support import Probe, Run, forever, soon


async def test_a_handler_that_swallows_its_cancellation_is_mute_and_is_cancelled_again(system, probe):
    stubborn, witness = await probe(), await probe()
    entered, ended = asyncio.Event(), asyncio.Event()

    async def resist():
        try:
            with contextlib.suppress(asyncio.CancelledError):
                entered.set()
                await forever()
            stubborn.send(witness.pid, "still here")
            await forever()
        finally:
            ended.set()

    stubborn.do(resist)
    await soon(entered.wait())
    system.exit(stubborn.pid, Reason.KILL)
    await soon(ended.wait())
    assert await witness.seen() == []


async def test_a_handler_that_swallows_its_cancellation_and_returns_gets_no_more_callbacks(system, probe):
    actor, tasks = await probe(), asyncio.Queue()

    async def swallow():
        tasks.put_nowait(asyncio.current_task())
        with contextlib.suppress(asyncio.CancelledError):
            await forever()

    actor.do(swallow)
    system.send(actor.pid, "next")
    task = await soon(tasks.get())
    system.exit(actor.pid, "boom")
    await soon(asyncio.wait([task]))
    assert (actor.pid.reason, actor.terminated, actor.inbox.empty()) == ("boom", [], True)


async def test_an_actor_killed_before_its_first_step_is_released_and_announced(system, probe):
    parent, child = await probe(traps=True), Probe()
    system.exit(parent.spawn_link(child, "name"), Reason.KILL)
    assert await parent.seen() == [Exit(child.pid, Reason.KILLED)]
    assert (child.released, system.whereis("name")) == (1, None)


async def test_cancelling_an_actors_task_from_outside_counts_as_a_kill(system, probe, errors):
    parent, child, before = await probe(traps=True), Probe(), asyncio.all_tasks()
    parent.spawn_link(child, "name")
    [task] = asyncio.all_tasks() - before
    task.cancel()
    assert await parent.next() == Exit(child.pid, Reason.KILLED)
    assert (child.released, system.whereis("name"), errors()) == (1, None, [])


async def test_awaiting_what_another_cancelled_is_a_logged_crash(system, probe, errors):
    actor, cancelled = await probe("name"), system.loop.create_future()
    cancelled.cancel()
    actor.do(lambda: cancelled)
    assert isinstance(await actor.reason(), asyncio.CancelledError)
    assert errors() == ["name crashed: CancelledError()"]


async def test_a_reply_to_a_killed_caller_harms_nobody(system, probe):
    caller, server = await probe(), await probe()
    caller.do(lambda: caller.call(server.pid, "question", None))
    call = await server.next()
    system.exit(caller.pid, Reason.KILL)
    assert await soon(system.call(server.pid, Run(lambda: call.reply("answer") or "fine"), None)) == "fine"
    assert not server.pid.waiters


async def test_cancelling_one_waiter_for_a_death_leaves_the_others_waiting(system, probe):
    actor = await probe()
    impatient, patient = (asyncio.create_task(actor.pid.exited()) for _ in range(2))
    await actor.seen()
    impatient.cancel()
    system.exit(actor.pid, "boom")
    assert await soon(patient) == "boom"


async def test_an_actor_that_nobody_refers_to_is_not_collected(system):
    actor = weakref.ref(strong := Probe())
    await system.start(strong)
    del strong
    gc.collect()
    assert await actor().seen() == []


@pytest.mark.parametrize("killed", [False, True])
async def test_a_dead_actor_is_freed_though_its_pid_is_kept(system, probe, killed):
    parent = await probe(traps=True)
    actor = weakref.ref(strong := Probe())
    pid = await parent.start_link(strong)
    strong.send_after(3600, strong)
    system.send(pid, Run((lambda: system.exit(pid, Reason.KILL)) if killed else strong.stop))
    del strong
    await parent.next()
    await parent.seen()
    gc.collect()
    assert actor() is None


async def test_an_actor_that_keeps_messaging_itself_starves_nobody_and_can_be_killed(system, probe):
    class Spinner(Actor):
        async def handle(self, turns):
            if turns == 5_000_000:  # So that starvation fails the test and does not hang it.
                self.stop("was never interrupted")
            self.send(self.pid, turns + 1)

    heart, spinner = await probe(), await system.start(Spinner())
    monitor = heart.monitor(spinner)
    system.send(spinner, 0)
    heart.send_after(0, "beat")
    assert await heart.next() == "beat"
    system.exit(spinner, Reason.KILL)
    assert await heart.next() == Down(monitor, spinner, Reason.KILLED)


async def test_a_long_backlog_is_visible_loses_no_exit_and_holds_back_catch_up(system, probe):
    slow, other = await probe(traps=True), await probe()
    gate = await slow.hold()
    for number in range(10_000):
        system.send(slow.pid, number)
    other.exit(slow.pid, "boom")
    assert slow.pid.backlog == 10_001
    catching_up = asyncio.create_task(system.catch_up(slow.pid))
    await other.seen()
    assert not catching_up.done()
    gate.set()
    await soon(catching_up)
    assert slow.inbox.qsize() == 10_001
