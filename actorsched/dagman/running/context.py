"""What the workflows of one `dag run` share: itself and its sub-DAGs."""

import contextlib
import fcntl
import os
from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from actorsched.dagman.journal_format import Cluster
from actorsched.dagman.progress import NodeState
from actorsched.nodes.protocol.transport.access import Locator, make_state_folder


class Terminal(Protocol):
    """Any actor may write to it, as to a log."""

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
    counter_path: str  # The file has the next number for $(Cluster).
    # A --local cluster will never have more. A job that asks for more would wait for ever.
    slots: int | None = None
    memory: int | None = None

    def next_cluster_number(self) -> int:
        """$(Cluster) names files before the job has an id. No two runs of one user share a number."""
        with open(os.open(self.counter_path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
            number = int(kept) if (kept := file.read(20).strip()).isdigit() else 1
            os.pwrite(file.fileno(), b"%-19d\n" % (number + 1), 0)
        return number


def choose_counter_path(state_folder: str, fallback: str) -> str:
    try:
        make_state_folder(state_folder)
        with open(path := os.path.join(state_folder, "dag-numbers"), "ab"):
            return path
    except (OSError, ValueError):
        return fallback
