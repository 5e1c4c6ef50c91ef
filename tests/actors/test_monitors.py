"""Monitors and names."""

import pytest

from actorsched.actors import Actor, AlreadyStarted, Down, Reason
from tests.actors.support import Probe


@pytest.mark.parametrize("reason", [Reason.NORMAL, "boom"], ids=repr)
async def test_each_monitor_yields_one_down_whatever_the_reason(probe, reason):
    watcher, target = await probe(), await probe("target")
    monitors = [watcher.monitor(target.pid), watcher.monitor("target")]
    target.do(lambda: target.stop(reason))
    await target.reason()
    assert await watcher.seen() == [Down(monitor, target.pid, reason) for monitor in monitors]


async def test_a_monitor_is_one_way(system, probe):
    watcher, target = await probe(), await probe(traps=True)
    watcher.monitor(target.pid)
    system.exit(watcher.pid, "boom")
    assert await target.seen() == []


async def test_monitoring_the_dead_or_an_unknown_name_yields_noproc(system, probe):
    watcher, dead = await probe(), await probe()
    system.exit(dead.pid, "boom")
    expected = [Down(watcher.monitor(target), target, Reason.NOPROC) for target in (dead.pid, "nobody")]
    assert await watcher.seen() == expected


async def test_no_down_follows_demonitor_however_often_it_is_repeated(system, probe):
    watcher, target = await probe(), await probe()
    monitor = watcher.monitor(target.pid)
    watcher.demonitor(monitor)
    watcher.demonitor(monitor)
    system.exit(target.pid, "boom")
    assert await watcher.seen() == []


async def test_demonitor_removes_a_queued_down_only_with_flush_and_only_its_own(system, probe):
    watcher, target = await probe(), await probe()
    flushed, kept = watcher.monitor(target.pid), watcher.monitor(target.pid)
    system.exit(target.pid, "boom")
    watcher.demonitor(flushed, flush=True)
    watcher.demonitor(kept)
    assert await watcher.seen() == [Down(kept, target.pid, "boom")]


async def test_a_survivor_forgets_its_links_and_monitors_with_the_dead(system, probe):
    survivor, other = await probe(traps=True), await probe()
    survivor.link(other.pid)
    survivor.monitor(other.pid)
    other.monitor(survivor.pid)
    system.exit(other.pid, "boom")
    for pid in survivor.pid, other.pid:
        assert (pid.links, pid.monitors) == ({}, {})


async def test_a_taken_name_is_refused_before_init_runs(system, probe):
    ran = []

    class Second(Actor):
        async def init(self):
            ran.append(self)

    holder = await probe("name")
    with pytest.raises(AlreadyStarted) as raised:
        await system.start(Second(), "name")
    await holder.seen()
    assert raised.value.pid is system.whereis("name") is holder.pid
    assert ran == []


async def test_a_name_is_free_before_anyone_hears_of_the_death(system, probe):
    class Successor(Probe):
        async def handle(self, message):
            self.inbox.put_nowait(self.spawn_link(Actor(), "name"))

    successor, holder = Successor(), await probe("name")
    await system.start(successor)
    successor.monitor("name")
    system.exit(holder.pid, "boom")
    assert system.whereis("name") is None
    assert await successor.next() is system.whereis("name")


async def test_the_child_of_a_dead_parent_does_not_keep_its_name(system, probe):
    parent = await probe()
    system.exit(parent.pid, "boom")
    assert parent.spawn_link(Actor(), "name").reason is Reason.NOPROC
    assert system.names == {}
