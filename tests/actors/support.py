"""The actors and waits that the tests of the runtime share."""

import asyncio
import inspect
import os
from dataclasses import dataclass

from actorsched.actors import Actor, Call

PATIENCE = 30  # Seconds. Only a failing test waits this long.


async def soon(awaitable):
    async with asyncio.timeout(PATIENCE):
        return await awaitable


async def forever():
    await asyncio.Event().wait()


@dataclass(frozen=True)
class Run:
    """Has a probe run `action` as its handler."""

    action: object


class Probe(Actor):
    """Keeps what it is sent, for the test to read. Answers a call of `Run` with the action's result."""

    def __init__(self, traps=False):
        self.trap_exits = traps
        self.inbox = asyncio.Queue()
        self.terminated = []
        self.released = 0

    async def handle(self, message):
        match message:
            case Run(action):
                await _perform(action)
            case Call(Run(action), reply):
                reply(await _perform(action))
            case _:
                self.inbox.put_nowait(message)

    async def terminate(self, reason):
        self.terminated.append(reason)

    def release(self):
        self.released += 1

    def do(self, action):
        self.system.send(self.pid, Run(action))

    async def hold(self):
        """Keeps the probe in mid-handler until the returned event is set."""
        entered, gate = asyncio.Event(), asyncio.Event()
        self.do(lambda: entered.set() or gate.wait())
        await soon(entered.wait())
        return gate

    async def next(self):
        return await soon(self.inbox.get())

    async def seen(self):
        """All that was sent so far and not read yet. The round trip proves that there is no more."""
        await soon(self.system.catch_up(self.pid))
        return [self.inbox.get_nowait() for _ in range(self.inbox.qsize())]

    async def reason(self):
        return await soon(self.pid.exited())


async def _perform(action):
    result = action()
    return await result if inspect.isawaitable(result) else result


def raising(error):
    def action(*_):
        raise error

    return action


async def readable(descriptor):
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await soon(ready.wait())
    finally:
        loop.remove_reader(descriptor)


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))
