"""Watches the ports' descriptors, and is itself one reader on the loop.

For a descriptor that lives a millisecond, uvloop's `add_reader` makes eight system calls; this makes two.
With `put_off`, that is worth over 5% of the rate of short jobs.
"""

import asyncio
import select
from collections.abc import Callable
from typing import Protocol

PUT_OFF = 0.01  # A program that fills a pipe at once waits at most this long.


class Resumable(Protocol):
    def resume(self) -> None: ...


class Poller:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._epoll = loop, select.epoll()
        self._put_off: dict[Resumable, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._readers: dict[int, Callable[[int], object]] = {}
        loop.add_reader(self._epoll.fileno(), self._dispatch)

    def add(self, descriptor: int, on_readable: Callable[[int], object]) -> None:
        self._epoll.register(descriptor, select.EPOLLIN)
        self._readers[descriptor] = on_readable

    def remove(self, descriptor: int) -> None:
        del self._readers[descriptor]
        self._epoll.unregister(descriptor)

    def put_off(self, port: Resumable) -> None:
        """Resumes it shortly. A brief program's output is then read once, at its exit, and wakes nobody."""
        self._put_off[port] = None
        self._timer = self._timer or self._loop.call_later(PUT_OFF, self._resume)

    def forget(self, port: Resumable) -> None:
        self._put_off.pop(port, None)

    def _resume(self) -> None:
        self._timer = None
        while self._put_off:
            self._put_off.popitem()[0].resume()

    def _dispatch(self) -> None:
        for descriptor, _ in self._epoll.poll(0):
            if (on_readable := self._readers.get(descriptor)) is not None:
                on_readable(descriptor)
