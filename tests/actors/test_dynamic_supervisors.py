"""The supervisor of children that are started on request."""

import asyncio

import pytest

from actorsched.actors import (
    AlreadyStarted,
    Child,
    DynamicSupervisor,
    Reason,
    Restart,
    StartChild,
    StartFailed,
    TerminateChild,
)
from tests.actors.support import Probe, raising, soon


@pytest.fixture
def made():
    return []


@pytest.fixture
async def supervisor(system, made):
    def child_for(name):
        def create():
            made.append(Probe(traps=True))
            return made[-1]

        return Child(name, raising(KeyError()) if name == "broken" else create, Restart.TRANSIENT, None)

    return await system.start(DynamicSupervisor(child_for))


async def test_a_crashed_child_is_restarted_alone_with_its_own_argument(system, supervisor):
    first, second = [await system.call(supervisor, StartChild(name)) for name in "ab"]

    system.exit(first, Reason.KILL)
    await system.catch_up(supervisor)

    assert system.whereis("a") not in (None, first)
    assert system.whereis("b") is second


async def test_a_taken_name_and_a_failed_start_are_replies(system, supervisor):
    pid = await system.call(supervisor, StartChild("a"))

    again = await system.call(supervisor, StartChild("a"))

    assert isinstance(again, AlreadyStarted) and again.pid is pid
    assert isinstance(await system.call(supervisor, StartChild("broken")), StartFailed)


async def test_a_child_that_finished_or_was_terminated_is_forgotten(system, supervisor, made):
    for name in "ab":
        await system.call(supervisor, StartChild(name))

    made[0].stop()
    await made[0].reason()
    await system.call(supervisor, TerminateChild("b"))

    assert system.actors == [supervisor] and not system.starts
    assert (await system.call(supervisor, StartChild("a"))).alive


async def test_all_children_stop_at_once(system, supervisor, made):
    for name in "abc":
        system.send(supervisor, StartChild(name))
    await system.catch_up(supervisor)
    gate = await made[1].hold()

    stopping = asyncio.create_task(system.stop(supervisor))

    assert [await made[0].reason(), await made[2].reason()] == [Reason.SHUTDOWN] * 2
    assert supervisor.alive
    gate.set()
    assert await soon(stopping) is Reason.SHUTDOWN
