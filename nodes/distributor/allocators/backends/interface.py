"""What an allocator needs of a batch system. A further one implements these three calls."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct

from actorsched.nodes.protocol.messages.allocations import Allocation, AllocatorInfo, Phase
from actorsched.nodes.protocol.os_text import printable

IN_FLIGHT = 15.0  # For this long, a request that got no answer may still take effect.
LONGEST_WORDS = 600


class CommandOutput(NamedTuple):
    status: int | None  # It is None if the command was killed for taking too long.
    stdout: str
    words: str  # This is what the command said of a failure, on one line.


# Runs a command with that text as its input. It raises BatchError if the command cannot be started.
Run = Callable[[Sequence[str], str], Awaitable[CommandOutput]]


class BatchError(Exception):
    """A request has failed. The message has the batch system's own words.

    After a submit, `doubt` is the time after which an allocation that cannot be seen is known not to exist.
    None says that there certainly is none.
    """

    def __init__(self, words: str, doubt: float | None = None) -> None:
        super().__init__(words)
        self.doubt = doubt


class AllocationStatus(Struct, frozen=True):
    state: Phase  # It is PENDING, RUNNING or ENDED.
    id: str | None
    reason: str | None = None
    cluster: str | None = None
    log: str | None = None
    is_dead: bool = False  # None of its processes is left, for certain.


class BatchSystem(Protocol):
    noun: str  # It stands before an allocation's id in a sentence.
    submits_at_once: int

    def __init__(self, allocator: AllocatorInfo, folder: str) -> None: ...

    def script(self, allocation: Allocation) -> str:
        """Returns the script that starts the workers, as --dry-run shows it."""

    async def submit(self, run: Run, allocation: Allocation, avoid: Collection[str]) -> AllocationStatus:
        """Its workers must get `allocation.launch`, and should not run on the hosts to avoid."""

    async def poll(self, run: Run, allocations: list[Allocation]) -> dict[str, AllocationStatus]:
        """Looks them up by launch, so that it finds one whose id we never got. One left out does not exist.

        These allocations are of one of the plan's hosts. It may add others of ours that it comes across.
        """

    async def cancel(self, run: Run, allocations: list[Allocation]) -> None:
        """Has their workers get SIGTERM. These allocations too are of one host."""


def one_line(text: str) -> str:
    line = printable("; ".join(filter(None, map(str.strip, text.splitlines()))))
    return line if len(line) <= LONGEST_WORDS else "..." + line[-LONGEST_WORDS:]
