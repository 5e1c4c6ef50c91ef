"""What the workflows of one `dag run` share: itself and its sub-DAGs."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping
from typing import Protocol

from msgspec import Struct

from actorsched.dagman.journal_format import Cluster
from actorsched.dagman.progress import NodeState
from actorsched.nodes.protocol.transport.access import Locator, make_state_folder

NUMBERS_AT_ONCE = 50


class Terminal(Protocol):
    def say(self, line: str) -> None:
        """The user should see this line."""

    def step(self, line: str) -> None:
        """A progress bar makes this line needless."""

    def show(self, counts: Mapping[NodeState, int], busy: list[str]) -> None:
        """`busy` names some of the nodes that are running."""

    def on_started(self) -> None:
        """Nothing can be refused any more."""


class Context(Struct, frozen=True):
    locator: Locator
    cluster: Cluster
    terminal: Terminal
    numbers: Iterator[int]
    # A --local cluster will never have more. A job that asks for more would wait for ever.
    slots: int | None = None
    memory: int | None = None


def cluster_numbers(state_folder: str, fallback: str) -> Iterator[int]:
    """For $(Cluster), which names files before the job has an id. No two runs of one user share a number."""
    try:
        make_state_folder(state_folder)
        with open(path := os.path.join(state_folder, "dag-numbers"), "ab"):
            pass
    except (OSError, ValueError):
        path = fallback
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            first = int(kept) if (kept := file.read(20).strip()).isdigit() else 1
            file.seek(0)
            file.write(b"%-19d\n" % (first + NUMBERS_AT_ONCE))
        yield from range(first, first + NUMBERS_AT_ONCE)
