"""Awaiting a step while handling messages and staying open to a stop; and tasks."""

import asyncio
import math

import pytest

from actorsched.actors import Actor, Exit, Procedure, Reason, Shutdown, StartFailed
from tests.actors.support import Probe, forever, raising, soon


class Scripted(Procedure):
    """Runs `script(self)`. It notes each message, and stops at "stop"."""

    def __init__(self, script):
        self.script, self.notes, self.waits = script, [], asyncio.Event()

    async def run(self):
        return await self.script(self)

    async def handle(self, message):
        self.notes.append(message)
        if message == "stop":
            self.stop(Shutdown("stopped"))
        elif message == "crash":
            raise KeyError(message)

    async def terminate(self, reason):
        self.notes.append("terminate")

    def heard(self, message):
        return self.until(lambda: message in self.notes)


@pytest.fixture
def scripted(system):
    async def start(script, *messages):
        actor = Scripted(script)
        await system.start(actor)
        for message in messages:
            actor.pid.send(message)
        return actor

    return start


async def test_a_procedure_handles_messages_until_its_condition_holds_with_no_further_task(scripted):
    async def script(actor):
        await actor.heard(2)
        return len(asyncio.all_tasks())

    before = len(asyncio.all_tasks())
    actor = await scripted(script, 1, 2, 3)

    assert await soon(actor.pid.exited()) == Shutdown(before + 1)
    assert actor.notes == [1, 2, "terminate"]


async def test_a_wait_times_out_only_after_what_was_sent_before(scripted):
    async def script(actor):
        actor.pid.send("early")
        return await actor.until(lambda: False, 0), await actor.until(lambda: False, 0.001)

    actor = await scripted(script)

    assert await soon(actor.pid.exited()) == Shutdown((False, False))
    assert actor.notes == ["early", "terminate"]


@pytest.mark.parametrize("by_parent", [False, True])
async def test_a_stop_unwinds_once_and_the_clean_up_still_handles_messages(system, scripted, by_parent):
    async def script(actor):
        try:
            await actor.sleep(math.inf)
        except Exception:
            actor.notes.append("swallowed")
        finally:
            await actor.heard("done")

    actor = await scripted(script)
    system.exit(actor.pid, Reason.SHUTDOWN) if by_parent else actor.pid.send("stop")
    actor.pid.send("stop")
    actor.pid.send("done")

    assert await soon(actor.pid.exited()) == (Reason.SHUTDOWN if by_parent else Shutdown("stopped"))
    assert actor.notes[-3:] == ["stop", "done", "terminate"]


async def test_a_shield_puts_a_stop_off_until_the_next_wait(scripted):
    async def script(actor):
        with actor.shield():
            await actor.heard("done")
        actor.notes.append(actor.is_stopping())
        await actor.sleep(math.inf)

    actor = await scripted(script, "stop", "done")

    assert await soon(actor.pid.exited()) == Shutdown("stopped")
    assert actor.notes == ["stop", "done", True, "terminate"]


async def test_a_step_gives_its_result_while_messages_are_handled(system, scripted):
    gate = asyncio.Event()
    actor = await scripted(lambda actor: actor.wait_for(gate.wait()), "meanwhile")
    await soon(system.catch_up(actor.pid))
    assert actor.notes == ["meanwhile"]

    gate.set()

    assert await soon(actor.pid.exited()) == Shutdown(True)


@pytest.mark.parametrize("cause", ["stop", "crash"])
async def test_a_stop_or_a_crash_cancels_a_step_and_waits_while_it_unwinds(scripted, cause):
    async def step(actor):
        try:
            actor.waits.set()
            await forever()
        finally:
            await asyncio.sleep(0.001)
            actor.notes.append("unwound")

    actor = await scripted(lambda actor: actor.wait_for(step(actor)))
    await soon(actor.waits.wait())
    actor.pid.send(cause)

    assert isinstance(await soon(actor.pid.exited()), Shutdown if cause == "stop" else KeyError)
    assert actor.notes == [cause, "unwound", "terminate"]


@pytest.mark.parametrize("ends_in_time", [True, False])
async def test_a_stop_gives_a_step_its_grace(system, scripted, ends_in_time):
    step = system.loop.create_future()
    actor = await scripted(lambda actor: actor.wait_for(step, grace=60 if ends_in_time else 0.01), "stop")
    if ends_in_time:
        await soon(system.catch_up(actor.pid))
        step.set_result(None)

    assert await soon(actor.pid.exited()) == Shutdown("stopped")
    assert step.cancelled() is not ends_in_time


async def test_a_kill_cancels_a_step(system, scripted):
    step = system.loop.create_future()
    actor = await scripted(lambda actor: actor.wait_for(step))
    await soon(system.catch_up(actor.pid))

    system.exit(actor.pid, Reason.KILL)

    await soon(asyncio.wait([step]))
    assert step.cancelled() and actor.notes == []


async def test_a_step_in_another_task_may_not_wait_on_the_mailbox(scripted):
    actor = await scripted(lambda actor: actor.wait_for(actor.sleep(1)))

    assert "use spawn_task" in str(await soon(actor.pid.exited()))


async def test_a_plain_actor_can_wait_in_a_handler_and_in_terminate(system):
    class Patient(Probe):
        async def terminate(self, reason):
            await self.sleep(0.001)
            self.terminated.append(reason)

    await system.start(actor := Patient(traps=True))
    actor.do(lambda: actor.sleep(math.inf))
    actor.pid.send("meanwhile")

    assert await actor.next() == "meanwhile"
    assert await soon(system.stop(actor.pid)) is Reason.SHUTDOWN
    assert actor.terminated == [Reason.SHUTDOWN]


async def test_a_stop_during_a_wait_in_init_fails_the_start(system):
    class Hesitant(Actor):
        async def init(self):
            self.call_later(0, lambda: self.stop(Shutdown("no")))
            await self.sleep(math.inf)

    with pytest.raises(StartFailed) as failure:
        await soon(system.start(Hesitant()))
    assert failure.value.reason == Shutdown("no")


async def test_the_loop_calls_none_of_the_names_that_a_subclass_may_have_taken(system):
    class Own(Probe):
        run = wait = until = sleep = wait_for = shield = call_later = raising(AssertionError())

        async def init(self):
            self.is_stopping = "mine"

    await system.start(actor := Own(traps=True))
    actor.pid.send(1)

    assert await actor.seen() == [1]
    assert await soon(system.stop(actor.pid)) is Reason.SHUTDOWN
    assert actor.is_stopping == "mine"


async def test_a_task_sends_its_result_and_no_exit(probe):
    owner = await probe(traps=True)

    task = owner.spawn_task(lambda _: asyncio.sleep(0, "result"))

    assert await soon(task.exited()) is Reason.NORMAL
    assert await owner.seen() == ["result"]


async def test_the_crash_of_a_task_is_an_exit_signal(probe):
    owner, error = await probe(traps=True), KeyError()

    task = owner.spawn_task(raising(error))

    assert await owner.next() == Exit(task, error)


async def test_a_task_ends_with_an_owner_that_ends_normally(probe):
    owner = await probe()
    task = owner.spawn_task(lambda _: forever())

    owner.stop()

    assert await soon(task.exited()) is Reason.SHUTDOWN


async def test_ask_wraps_the_reply(probe):
    asker, asked = await probe(), await probe()

    asker.ask(asked.pid, "question", Shutdown)
    (await asked.next()).reply("answer")

    assert await asker.next() == Shutdown("answer")
