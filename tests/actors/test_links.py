"""Messages, links and exit signals."""

import traceback

import pytest

from actorsched.actors import Actor, Down, Exit, Reason, Shutdown, UnknownName
from tests.actors.support import Probe, forever, raising


class Stillborn(Actor):
    async def init(self):
        self.stop(Shutdown("at once"))


async def test_messages_and_trapped_exits_from_one_sender_keep_their_order(probe):
    sender, receiver = await probe(), await probe(traps=True)
    expected = []
    for number in range(300):
        sender.send(receiver.pid, number)
        sender.exit(receiver.pid, number)
        expected += [number, Exit(sender.pid, number)]
    assert await receiver.seen() == expected


async def test_a_message_sent_after_a_fatal_signal_is_never_handled(system, probe):
    sender, victim = await probe(), await probe()
    sender.exit(victim.pid, "boom")
    sender.send(victim.pid, "too late")
    assert await sender.seen() == []
    assert victim.inbox.empty()
    assert victim.pid.backlog == 0


@pytest.mark.parametrize("by_name", [False, True])
async def test_last_messages_arrive_before_the_exit_and_the_down(probe, by_name):
    watcher = await probe("watcher", traps=True)
    dying = await probe(parent=watcher)
    monitor = watcher.monitor(dying.pid)
    dying.do(lambda: (dying.stop(), dying.send("watcher" if by_name else watcher.pid, "last")))
    await dying.reason()
    assert await watcher.seen() == [
        "last",
        Exit(dying.pid, Reason.NORMAL),
        Down(monitor, dying.pid, Reason.NORMAL),
    ]


async def test_only_a_send_to_an_unknown_name_raises(system, probe):
    sender, dead = await probe(), await probe()
    system.exit(dead.pid, Reason.KILL)
    sender.send(dead.pid, "lost")
    sender.cast(dead.pid, "lost")
    sender.cast("nobody", "lost")
    with pytest.raises(UnknownName, match="nobody"):
        sender.send("nobody", "lost")


@pytest.mark.parametrize("victim", [0, 1])
async def test_a_link_works_in_both_directions(system, probe, victim):
    pair = [await probe(), await probe()]
    pair[0].link(pair[1].pid)
    system.exit(pair[victim].pid, "boom")
    assert await pair[1 - victim].reason() == "boom"


@pytest.mark.parametrize("remover", [0, 1])
async def test_either_end_can_remove_a_link(system, probe, remover):
    pair = [await probe(traps=True), await probe()]
    pair[0].link(pair[1].pid)
    pair[remover].unlink(pair[1 - remover].pid)
    system.exit(pair[1].pid, "boom")
    assert await pair[0].seen() == []


async def test_linking_twice_makes_one_link_and_linking_to_self_makes_none(system, probe):
    watcher, other = await probe(traps=True), await probe()
    for pid in other.pid, other.pid, watcher.pid:
        watcher.link(pid)
    system.exit(other.pid, "boom")
    assert await watcher.seen() == [Exit(other.pid, "boom")]
    assert not watcher.pid.links


async def test_a_child_that_dies_at_once_reports_its_real_reason(system, probe):
    parent = await probe(traps=True)
    child = parent.spawn_link(Stillborn())
    monitor = parent.monitor(child)
    assert await parent.next() == Exit(child, Shutdown("at once"))
    assert await parent.next() == Down(monitor, child, Shutdown("at once"))


@pytest.mark.parametrize("flush", [False, True])
async def test_unlink_leaves_a_queued_exit_unless_it_flushes(system, probe, flush):
    parent = await probe(traps=True)
    first, second = await probe(parent=parent), await probe(parent=parent)
    system.exit(first.pid, "one")
    system.exit(second.pid, "two")
    parent.unlink(first.pid, flush)
    assert [exit.reason for exit in await parent.seen()] == (["two"] if flush else ["one", "two"])


async def test_linking_to_the_dead_gives_noproc_and_not_the_old_reason(system, probe):
    dead, trapping, plain = await probe(), await probe(traps=True), await probe()
    system.exit(dead.pid, "boom")
    trapping.link(dead.pid)
    plain.link(dead.pid)
    assert await trapping.seen() == [Exit(dead.pid, Reason.NOPROC)]
    assert await plain.reason() is Reason.NOPROC


async def test_the_reason_of_a_crash_is_the_exception_with_its_stack(probe):
    actor, error = await probe(), ValueError("boom")
    actor.do(raising(error))
    assert await actor.reason() is error
    assert traceback.extract_tb(error.__traceback__)[-1].name == "action"


async def test_an_actor_that_does_not_trap_ignores_normal_from_others(probe):
    survivor = await probe()
    child = await probe(parent=survivor)
    child.exit(survivor.pid, Reason.NORMAL)
    child.do(child.stop)
    assert await child.reason() is Reason.NORMAL
    assert await survivor.seen() == []


@pytest.mark.parametrize("reason", [Reason.SHUTDOWN, Shutdown("done"), "boom"], ids=repr)
async def test_the_first_other_reason_ends_an_actor_even_in_mid_handler(probe, reason):
    sender, victim = await probe(), await probe()
    await victim.hold()
    sender.exit(victim.pid, reason)
    sender.exit(victim.pid, Reason.KILL)
    assert await victim.reason() == reason


async def test_a_trapped_exit_joins_the_back_of_the_mailbox_even_if_normal(probe):
    sender, receiver = await probe(), await probe(traps=True)
    sender.send(receiver.pid, "earlier")
    sender.exit(receiver.pid, Reason.NORMAL)
    assert await receiver.seen() == ["earlier", Exit(sender.pid, Reason.NORMAL)]


async def test_trapping_is_decided_when_the_signal_arrives(probe):
    sender, receiver = await probe(), await probe(traps=True)
    sender.exit(receiver.pid, "trapped")
    receiver.pid.traps = False
    assert await receiver.seen() == [Exit(sender.pid, "trapped")]
    sender.exit(receiver.pid, "fatal")
    assert await receiver.reason() == "fatal"


async def test_kill_cannot_be_trapped_but_the_killed_that_follows_can(probe):
    parent = await probe(traps=True)
    victim = await probe(traps=True, parent=parent)
    parent.exit(victim.pid, Reason.KILL)
    assert await parent.seen() == [Exit(victim.pid, Reason.KILLED)]


async def test_stopping_with_kill_passes_a_trappable_kill_along_links(probe):
    parent = await probe(traps=True)
    child = await probe(parent=parent)
    child.do(lambda: child.stop(Reason.KILL))
    assert await parent.next() == Exit(child.pid, Reason.KILL)


@pytest.mark.parametrize("stopping", [False, True])
async def test_a_signal_to_self_is_fatal_even_if_normal_and_the_handler_goes_no_further(probe, stopping):
    actor, witness, steps = await probe(), await probe(), []

    async def suicide():
        if stopping:
            actor.stop("never used")
        actor.exit(actor.pid, Reason.NORMAL)
        actor.send(witness.pid, "from the grave")
        try:
            await forever()
        finally:
            witness.send(witness.pid, "unwound")
        steps.append("went on")

    actor.do(suicide)
    assert await witness.next() == "unwound"
    assert (actor.pid.reason, actor.terminated, steps) == (Reason.NORMAL, [], [])


async def test_a_dead_actor_cannot_affect_the_living(system, probe):
    ghost, living = await probe(), await probe(traps=True)
    system.exit(ghost.pid, Reason.KILL)
    ghost.send(living.pid, "send")
    ghost.cast(living.pid, "cast")
    ghost.ask(living.pid, "ask")
    ghost.exit(living.pid, "exit")
    ghost.link(living.pid)
    ghost.monitor(living.pid)
    assert ghost.send_after(0, "timer", living.pid).cancel() is None
    assert not ghost.spawn_link(Probe()).alive
    assert await living.seen() == []
    assert not living.pid.links
    assert not living.pid.monitors


async def test_a_chain_of_ten_thousand_links_falls_without_recursion(system):
    first = last = system.spawn(Actor())
    for _ in range(10_000):
        last = system.spawn(Actor(), parent=last)
    system.exit(first, "boom")
    assert last.reason == "boom"
    assert system.actors == []
