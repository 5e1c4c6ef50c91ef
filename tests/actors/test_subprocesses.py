"""Running a process with a time limit, and leaving nothing behind."""

import asyncio
import contextlib
import os
import signal

import psutil
import pytest

from actorsched.actors import (
    Completed,
    Data,
    Port,
    Procedure,
    Reason,
    Shutdown,
    Subprocess,
    run_process,
    subprocesses,
)
from tests.actors.support import PATIENCE, soon

STUBBORN = "trap 'echo term' TERM; echo ready; while :; do sleep 0.01; done 2>/dev/null"


def shell(owner, script):
    return Port(owner, "/bin/sh", ["sh", "-c", script], os.environb)


class Runner(Procedure):
    def __init__(self, script, **options):
        self.script, self.options = script, options
        self.output, self.has_printed = b"", asyncio.Event()

    async def run(self):
        async with Subprocess(self, shell(self, self.script), **self.options) as self.process:
            return (await self.process.wait()).status

    async def handle(self, message):
        match message:
            case Data(data=data):
                self.output += data
                self.has_printed.set()
            case grace:
                await self.process.terminate(grace=grace)


async def printing(system, script, **options):
    await system.start(runner := Runner(script, **options))
    await soon(runner.has_printed.wait())
    return runner


async def completed(probe, script, timeout):
    owner = await probe()
    owner.spawn_task(lambda task: run_process(task, shell(task, script), timeout))
    return await owner.next()


async def test_output_and_status_are_captured_for_an_owner_that_traps_nothing(probe):
    done = await completed(probe, "echo out; echo err >&2; exit 3", PATIENCE)

    assert done == Completed(3, b"out\n", b"err\n", timed_out=False, overflowed=False)


async def test_a_program_is_killed_at_its_time_limit(probe):
    done = await completed(probe, "exec sleep 600", 0.01)

    assert (done.status, done.timed_out) == (-signal.SIGKILL, True)


async def test_a_program_that_prints_without_end_is_killed(probe, monkeypatch):
    monkeypatch.setattr(subprocesses, "LONGEST_OUTPUT", 1000)

    assert (await completed(probe, "exec yes", None)).overflowed


async def test_what_is_left_of_the_group_is_killed(probe):
    left = int((await completed(probe, "sleep 600 & echo $!", PATIENCE)).stdout)

    async with asyncio.timeout(PATIENCE):
        while is_alive(left):
            await asyncio.sleep(0.01)


async def test_a_stop_of_the_owner_gives_the_program_its_grace_and_passes_on_its_last_words(system):
    script = "trap 'echo bye; exit 7' TERM; echo ready; while :; do sleep 0.01; done 2>/dev/null"
    runner = await printing(system, script, grace=600)

    assert await soon(system.stop(runner.pid)) is Reason.SHUTDOWN
    assert (runner.output, runner.process.ended.status) == (b"ready\nbye\n", 7)
    assert not runner.process.is_killed


async def test_a_stop_of_the_owner_kills_after_the_grace(system):
    runner = await printing(system, STUBBORN, grace=0.01)

    await soon(system.stop(runner.pid))

    assert runner.process.ended.status == -signal.SIGKILL


async def test_a_handler_terminates_it_and_the_earliest_deadline_wins(system):
    runner = await printing(system, STUBBORN)

    for grace in 600, 0.01, 600:
        runner.pid.send(grace)

    assert await soon(runner.pid.exited()) == Shutdown(-signal.SIGKILL)


async def test_a_kill_of_the_owner_kills_the_program(system):
    runner = await printing(system, STUBBORN, grace=600)

    system.exit(runner.pid, Reason.KILL)

    await soon(runner.process.port.wait())


async def test_descendants_are_counted_while_they_may_linger_and_then_killed(system):
    sent = []

    async def descendants(number):
        sent.append(number)
        with contextlib.suppress(ProcessLookupError):
            os.kill(int(runner.output), number)
        return is_alive(int(runner.output))

    runner = Runner("setsid sleep 600 & echo $!", descendants=descendants, linger=0.02)
    await system.start(runner)

    assert await soon(runner.pid.exited()) == Shutdown(0)
    assert (sent[0], sent[-1]) == (0, signal.SIGKILL)
    assert not is_alive(int(runner.output))


@pytest.mark.parametrize("script", ["echo", "echo; exec sleep 600"])
async def test_an_unkillable_descendant_is_given_up_on(system, script):
    async def descendants(number):
        return 1

    runner = await printing(system, script, descendants=descendants, patience=0.02)

    await soon(system.stop(runner.pid))
    assert runner.process.is_killed


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_what_may_linger_outlives_the_run_but_not_its_owner(system):
    class Owner(Procedure):
        async def run(self):
            done = await run_process(self, shell(self, "sleep 600 & echo $!"), 600, may_linger=True)
            return int(done.stdout), [port.alive for port in self.pid.linked]

    left, ports = (await soon(system.spawn(Owner()).exited())).detail

    assert ports == [True]
    async with asyncio.timeout(PATIENCE):
        while is_alive(left):
            await asyncio.sleep(0.01)
