"""Threads as actors."""

import asyncio
import threading
from time import monotonic

import pytest

from actorsched.actors import CallFailed, Child, Exit, Reason, StartFailed, Strategy, Supervisor, System
from actorsched.actors.threads import IN_FLIGHT, Resource, Sampler, ThreadActor
from tests.actors.support import PATIENCE, raising, soon


class Device(Resource):
    """Runs the functions that it is sent."""

    def __init__(self, on_open=int, on_close=int, events=None):
        self._on_open, self._on_close = on_open, on_close
        self.events = [] if events is None else events
        self.threads = set()

    def open(self):
        self._note("open")
        self._on_open()

    def handle(self, request):
        self._note("handle")
        return request()

    def close(self):
        self._note("close")
        self._on_close()

    def join(self):
        [thread] = self.threads
        thread.join(PATIENCE)
        assert not thread.is_alive()

    def _note(self, event):
        self.threads.add(threading.current_thread())
        self.events.append(event)


async def block(system, pid):
    """Keeps the thread in a request until the returned event is set."""
    entered, gate = asyncio.Event(), threading.Event()
    system.send(pid, lambda: (system.loop.call_soon_threadsafe(entered.set), gate.wait(PATIENCE)))
    await soon(entered.wait())
    return gate


async def test_a_resource_is_opened_used_and_closed_on_one_thread_of_its_own(system, errors):
    pid = await system.start(ThreadActor(device := Device()))
    assert device.events == ["open"]
    assert await soon(system.call(pid, lambda: 42, None)) == 42
    assert await soon(system.stop(pid)) is Reason.SHUTDOWN
    assert (device.events, errors()) == (["open", "handle", "close"], [])
    assert device.threads != {threading.current_thread()}
    device.join()


async def test_a_failed_open_fails_the_start_and_still_closes(system, errors):
    device = Device(on_open=raising(error := OSError("busy")), on_close=raising(KeyError("never opened")))
    with pytest.raises(StartFailed) as raised:
        await soon(system.start(ThreadActor(device)))
    assert (raised.value.reason, device.events, errors()) == (error, ["open", "close"], [])


async def test_a_failed_open_is_logged_when_nobody_waits_for_it(system, errors):
    pid = system.spawn(ThreadActor(Device(on_open=raising(OSError("busy")))), "device")
    await soon(pid.exited())
    assert errors() == ["device crashed: OSError('busy')"]


@pytest.mark.parametrize("kind", [ValueError, SystemExit, asyncio.CancelledError])
async def test_an_exception_crashes_that_actor_alone_and_fails_its_calls(system, probe, caplog, kind):
    parent, device, error = await probe(traps=True), Device(), kind()
    pid, bystander = await parent.start_link(ThreadActor(device)), await system.start(ThreadActor(Device()))
    calls = [system.call(pid, request, None) for request in (raising(error), int)]
    failures = await soon(asyncio.gather(*calls, return_exceptions=True))
    assert [(type(failure), failure.reason) for failure in failures] == [(CallFailed, error)] * 2
    assert await parent.seen() == [Exit(pid, error)]
    assert device.events == ["open", "handle", "close"]
    assert [record.name for record in caplog.records] == ["actorsched.actors"]
    assert await soon(system.call(bystander, lambda: "fine", None)) == "fine"


async def test_a_restarted_resource_opens_only_after_the_old_one_closed(system):
    events = []
    child = Child("device", lambda: ThreadActor(Device(events=events)))
    supervisor = await system.start(Supervisor(Strategy.ONE_FOR_ONE, [child]))
    with pytest.raises(CallFailed):
        await soon(system.call("device", raising(OSError()), None))
    await soon(system.catch_up(supervisor))
    assert events == ["open", "handle", "close", "open"]


async def test_shutdown_finishes_the_backlog_first(system):
    pid, done = await system.start(ThreadActor(Device())), []
    for number in range(3 * IN_FLIGHT):
        system.send(pid, lambda number=number: done.append(number))
    await soon(system.stop(pid))
    assert done == list(range(3 * IN_FLIGHT))


async def test_an_error_in_close_becomes_the_exit_reason(system):
    pid = await system.start(ThreadActor(Device(on_close=raising(error := OSError("disk full")))))
    assert await soon(system.stop(pid)) is error


async def test_a_linked_actors_crash_closes_the_resource_but_its_normal_exit_does_not(system, probe):
    pid, other = await system.start(ThreadActor(device := Device())), await probe()
    other.exit(pid, Reason.NORMAL)
    assert await soon(system.call(pid, lambda: "fine", None)) == "fine"
    other.exit(pid, "boom")
    assert await soon(pid.exited()) == "boom"
    assert device.events[-1] == "close"


async def test_a_kill_waits_for_no_thread_skips_its_queue_and_drops_its_late_reply(system, probe):
    asker, device = await probe(), Device()
    pid, entered, gate = await system.start(ThreadActor(device)), asyncio.Event(), threading.Event()
    asker.ask(pid, lambda: (system.loop.call_soon_threadsafe(entered.set), gate.wait(PATIENCE)))
    asker.ask(pid, int)
    await soon(entered.wait())
    assert await soon(system.stop(pid, timeout=0.001)) is Reason.KILLED
    gate.set()
    device.join()
    assert device.events == ["open", "handle", "close"]
    assert await asker.seen() + await asker.seen() == []


async def test_requests_beyond_the_cap_wait_in_the_mailbox(system, probe):
    pid, bystander = await system.start(ThreadActor(Device())), await probe()
    gate = await block(system, pid)
    for _ in range(IN_FLIGHT + 10):
        system.send(pid, int)
    await bystander.seen()
    assert pid.backlog == 10
    gate.set()
    assert await soon(system.call(pid, lambda: "last", None)) == "last"


def test_a_thread_that_outlives_its_loop_closes_quietly(caplog):
    async def main():
        system = System()
        return await block(system, await system.start(ThreadActor(device)))

    device = Device()
    asyncio.run(main()).set()
    device.join()
    assert (device.events, caplog.records) == (["open", "handle", "close"], [])


class Readings(Resource):
    def __init__(self, *readings):
        self._readings = iter(readings)
        self.times = []

    def handle(self, request):
        assert request is None
        self.times.append(monotonic())
        return next(self._readings, None)


async def test_a_sampler_casts_each_reading_that_is_not_none_an_interval_apart(system, probe):
    reader, readings = await probe("reader"), Readings(0, None, 2)
    await system.start(Sampler(readings, 0.005, "reader"))
    assert [await reader.next(), await reader.next()] == [0, 2]
    assert readings.times[2] - readings.times[0] >= 0.01


async def test_a_sampler_reads_at_once_and_leaves_no_timer_when_stopped(system, probe):
    reader = await probe()
    pid = await system.start(Sampler(Readings("first"), 3600, reader.pid))
    assert await reader.next() == "first"
    assert system.timers.pending == 1
    await soon(system.stop(pid))
    assert system.timers.pending == 0
