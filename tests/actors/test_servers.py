"""Starting, calling and stopping an actor."""

import asyncio

import pytest

from actorsched.actors import Actor, CallFailed, Exit, Reason, Shutdown, StartFailed
from tests.actors.support import Probe, Run, forever, raising, soon


class Starts(Probe):
    def __init__(self, init):
        super().__init__()
        self._init = init

    async def init(self):
        if (waiting := self._init(self)) is not None:
            await waiting


async def failure(awaitable, kind=CallFailed):
    with pytest.raises(kind) as raised:
        await soon(awaitable)
    return raised.value.reason


async def test_start_returns_only_after_init(system, probe):
    witness, gate = await probe(), asyncio.Event()
    actor = Starts(lambda self: self.send(witness.pid, "in init") or gate.wait())
    starting = asyncio.create_task(system.start(actor))
    await witness.next()
    await witness.seen()
    assert not starting.done()
    gate.set()
    assert await soon(starting) is actor.pid


ERROR = ValueError("boom")


@pytest.mark.parametrize(
    ("init", "timeout", "reason"),
    [
        (raising(ERROR), None, ERROR),
        (lambda self: self.stop(), None, Reason.NORMAL),
        (lambda self: self.exit(self.pid, Reason.KILL), None, Reason.KILLED),
        (lambda self: forever(), 0.001, Reason.TIMEOUT),
    ],
    ids=["crash", "stop", "kill", "timeout"],
)
async def test_a_failed_start_leaves_nothing_behind(system, probe, errors, init, timeout, reason):
    starter, actor = await probe(traps=True), Starts(init)

    async def fail_to_start():
        starter.inbox.put_nowait(await failure(starter.start_link(actor, "name", timeout), StartFailed))

    starter.do(fail_to_start)
    assert await starter.seen() == [reason]
    assert await starter.seen() == []
    assert (actor.pid.alive, system.whereis("name")) == (False, None)
    assert (actor.terminated, actor.released, errors()) == ([], 1, [])


async def test_a_failed_start_ends_a_linked_starter_that_does_not_trap(probe):
    starter, error = await probe(), ValueError("boom")
    starter.do(lambda: starter.start_link(Starts(raising(error))))
    assert await starter.reason() is error


async def test_a_start_timeout_spares_a_linked_starter_that_does_not_trap(probe):
    starter = await probe()
    slow = Starts(lambda self: forever())
    assert await failure(starter.start_link(slow, timeout=0), StartFailed) is Reason.TIMEOUT
    assert (slow.pid.reason, starter.pid.alive) == (Reason.KILLED, True)


@pytest.mark.parametrize("init", [raising(ValueError("boom")), lambda self: self.stop("boom")])
async def test_a_failed_init_is_logged_when_nobody_waits_for_it(system, errors, init):
    await soon(system.spawn(Starts(init), "name").exited())
    [report] = errors()
    assert "name crashed" in report
    assert "boom" in report


async def test_a_handler_may_keep_a_call_and_answer_later(system, probe):
    server = await probe()
    calls = [asyncio.create_task(system.call(server.pid, number, None)) for number in (1, 2)]
    for call in reversed([await server.next(), await server.next()]):
        call.reply(call.request * 10)
        call.reply("a second reply is dropped")
    assert await soon(asyncio.gather(*calls)) == [10, 20]


async def test_a_server_can_answer_with_its_own_pid_and_then_stop(system, probe):
    server = await probe()
    assert await system.call(server.pid, Run(lambda: server.stop() or server.pid), None) is server.pid


async def test_a_call_that_times_out_is_still_handled_and_its_reply_is_dropped(probe):
    caller, server = await probe(), await probe()
    gate = await server.hold()
    assert await failure(caller.call(server.pid, "slow", 0.001)) is Reason.TIMEOUT
    gate.set()
    call = await server.next()
    call.reply("late")
    assert call.request == "slow"
    assert await caller.seen() == []
    assert not server.pid.waiters


async def test_a_call_waits_five_seconds_by_default(system, probe, monkeypatch):
    caller, server, limits, timeout = await probe(), await probe(), [], asyncio.timeout
    with monkeypatch.context() as patch:
        patch.setattr(asyncio, "timeout", lambda limit: limits.append(limit) or timeout(None))
        await caller.call(server.pid, Run(int))
        await system.call(server.pid, Run(int))
    assert limits == [5, 5]


async def test_a_call_fails_at_once_when_no_answer_can_come(probe):
    caller, server, error = await probe("caller"), await probe(), ValueError("boom")
    assert await failure(caller.call(server.pid, Run(raising(error)), None)) is error
    assert await failure(caller.call(server.pid, "dead", None)) is Reason.NOPROC
    assert await failure(caller.call("nobody", "unknown", None)) is Reason.NOPROC
    assert await failure(caller.call("caller", "myself", None)) is Reason.CALLING_SELF
    assert await caller.seen() == []


async def test_a_cycle_of_calls_times_out(system, probe):
    first, second = await probe(), await probe()
    back = Run(lambda: failure(second.call(first.pid, "stuck", 0.001)))
    there = Run(lambda: first.call(second.pid, back, None))
    assert await soon(system.call(first.pid, there, None)) is Reason.TIMEOUT


async def test_a_call_does_not_touch_the_backlog_of_its_caller(probe):
    caller, server, backlogs = await probe(), await probe(), []

    async def call():
        for number in range(1000):
            caller.send(caller.pid, number)
        before = caller.pid.backlog
        await caller.call(server.pid, Run(lambda: backlogs.append(caller.pid.backlog - before)), None)

    await soon(caller.system.call(caller.pid, Run(call), None))
    assert await caller.seen() == list(range(1000))
    assert backlogs == [0]


async def test_the_reply_to_ask_arrives_as_a_message(probe):
    asker, server = await probe(), await probe()
    asker.ask(server.pid, Run(lambda: 42))
    assert await asker.next() == 42


async def test_flush_runs_once_for_messages_that_came_together(system):
    class Batching(Probe):
        async def flush(self):
            self.inbox.put_nowait("flush")

    pid = await system.start(actor := Batching())
    for number in range(3):
        system.send(pid, number)
    assert [await actor.next() for _ in range(4)] == [0, 1, 2, "flush"]


async def test_stop_skips_the_backlog_and_the_first_reason_counts(system, probe):
    actor = await probe()
    actor.do(lambda: (actor.stop(Shutdown(1)), actor.stop(Shutdown(2))))
    system.send(actor.pid, "never handled")
    assert await actor.reason() == Shutdown(1)
    assert (actor.terminated, actor.released, actor.inbox.empty()) == ([Shutdown(1)], 1, True)


async def test_stop_from_a_loop_callback_ends_an_idle_actor(system, probe):
    actor = await probe()
    system.loop.call_soon(actor.stop)
    assert await actor.reason() is Reason.NORMAL


async def test_a_crash_runs_terminate_and_is_logged_once(probe, errors):
    actor, error = await probe("name"), ValueError("boom")
    actor.do(raising(error))
    await actor.reason()
    assert (actor.terminated, errors()) == ([error], ["name crashed: ValueError('boom')"])


async def test_an_actor_without_a_handler_crashes_on_a_message(system):
    system.send(pid := system.spawn(Actor()), "surprise")
    assert "does not expect 'surprise'" in str(await soon(pid.exited()))


@pytest.mark.parametrize("reason", [Reason.NORMAL, Reason.SHUTDOWN, "boom"], ids=repr)
async def test_a_trapping_actor_stops_at_its_parents_exit_and_no_other(probe, reason):
    parent, stranger = await probe(), await probe()
    child = await probe(traps=True, parent=parent)
    stranger.exit(child.pid, "strange")
    parent.do(lambda: parent.stop(reason))
    assert await child.reason() == reason
    assert (await child.next(), child.terminated) == (Exit(stranger.pid, "strange"), [reason])


@pytest.mark.parametrize(("traps", "signal"), [(True, Reason.KILL), (False, Reason.SHUTDOWN)])
async def test_a_fatal_signal_runs_release_but_not_terminate(probe, traps, signal):
    parent = await probe(traps=True)
    child = await probe(traps=traps, parent=parent)
    parent.exit(child.pid, signal)
    assert child.released == 1
    await parent.seen()
    assert (child.terminated, child.released) == ([], 1)


async def test_an_error_in_terminate_becomes_the_reason_without_hiding_the_crash(probe, errors):
    actor, second = await probe("name"), KeyError("second")
    actor.terminate = raising(second)
    actor.do(raising(ValueError("first")))
    assert await actor.reason() is second
    assert errors() == ["name crashed: ValueError('first')", "name crashed: KeyError('second')"]


async def test_an_error_in_release_is_logged_and_links_still_hear(system, probe, errors):
    class Broken(Actor):
        release = raising(OSError("stuck"))

    parent = await probe(traps=True)
    system.exit(child := parent.spawn_link(Broken()), "boom")
    assert await parent.seen() == [Exit(child, "boom")]
    assert errors() == ["Broken crashed: OSError('stuck')"]


@pytest.mark.parametrize("has_parent", [False, True])
async def test_system_stop_returns_after_the_death_and_a_second_gives_noproc(system, probe, has_parent):
    actor = await probe(traps=True, parent=await probe(traps=True) if has_parent else None)
    assert await soon(system.stop(actor.pid)) is Reason.SHUTDOWN
    assert (actor.pid.alive, actor.terminated) == (False, [Reason.SHUTDOWN])
    assert await system.stop(actor.pid) is Reason.NOPROC


@pytest.mark.parametrize("reason", [Reason.NORMAL, Reason.SHUTDOWN, Shutdown("done")], ids=repr)
async def test_an_orderly_exit_logs_nothing(probe, errors, reason):
    actor = await probe()
    actor.do(lambda: actor.stop(reason))
    await actor.reason()
    assert errors() == []


async def test_a_subclass_can_use_the_obvious_private_names(system):
    class Draining(Probe):
        async def init(self):
            self._stopping = self._task = self._parent = self._receive = self._reason = "mine"

    system.send(await system.start(actor := Draining()), "hello")
    assert await actor.seen() == ["hello"]
