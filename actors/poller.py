"""Watches the ports' descriptors, and is itself one reader on the loop.

For a descriptor that lives a millisecond, uvloop's `add_reader` makes eight system calls; this makes two.
"""

import asyncio
import select
from collections.abc import Callable


class Poller:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._epoll = select.epoll()
        self._readers: dict[int, Callable[[int], object]] = {}
        loop.add_reader(self._epoll.fileno(), self._dispatch)

    def add(self, descriptor: int, on_readable: Callable[[int], object]) -> None:
        self._epoll.register(descriptor, select.EPOLLIN)
        self._readers[descriptor] = on_readable

    def remove(self, descriptor: int) -> None:
        del self._readers[descriptor]
        self._epoll.unregister(descriptor)

    def _dispatch(self) -> None:
        for descriptor, _ in self._epoll.poll(0):
            if (on_readable := self._readers.get(descriptor)) is not None:
                on_readable(descriptor)
