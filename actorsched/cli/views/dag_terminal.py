"""What the user sees of a running workflow, and how it leaves the terminal."""

import contextlib
import os
import shlex
import signal
import sys
import time
from collections.abc import Callable, Mapping
from typing import Self

from actorsched.cli.terminal import display
from actorsched.cli.terminal.last_line import is_usable, last_line
from actorsched.cli.terminal.screen import Screen, joined
from actorsched.dagman import report
from actorsched.dagman.journal import RunHistory
from actorsched.dagman.progress import NodeState
from actorsched.nodes.protocol.os_text import printable

_COLOURS = {
    NodeState.DONE: "green",
    NodeState.FAILED: "red",
    NodeState.FUTILE: "yellow",
    NodeState.CANCELLED: "yellow",
}


class DagTerminal:
    """It shows a bar on a terminal, or else a line for each node. Losing it does not stop the workflow."""

    def __init__(self, leave: Callable[[], None] | None) -> None:
        self._leave = leave
        self._has_bar = leave is None and is_usable(beside_stdout=False)
        self._began = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        last_line.clear()

    def on_started(self) -> None:
        if self._leave is not None:
            leave, self._leave = self._leave, None
            leave()

    def say(self, line: str) -> None:
        _write(f"actorsched: {line}")

    def step(self, line: str) -> None:
        if not self._has_bar:
            _write(line)

    def show(self, counts: Mapping[NodeState, int], busy: list[str]) -> None:
        if not self._has_bar:
            return
        with contextlib.suppress(OSError):  # The terminal has just gone.
            screen, total = Screen.of(sys.stderr), sum(counts.values())
            parts = [(counts.get(state, 0), colour) for state, colour in _COLOURS.items()]
            over = f"{sum(count for count, _ in parts):,}/{total:,}"
            elapsed = display.ticking(time.monotonic() - self._began)
            names = screen.paint(" ".join(busy), "dim")
            line = joined("  ", [screen.bar(parts, total, 12), over, elapsed, report.counts(counts), names])
            last_line.draw(screen.cut(line, screen.width - 1))

    def conclude(self, history: RunHistory) -> None:
        if failures := report.failures(history):
            for line in "", *failures:
                _write(line)
        assert history.finished is not None
        for line in filter(None, [report.verdict(history), report.next_step(history)]):
            _write(line, is_good_news=history.finished.code == 0)


def _write(line: str, is_good_news: bool = False) -> None:
    stream = sys.stdout if is_good_news else sys.stderr
    last_line.clear()
    try:
        print(printable(line.expandtabs()), file=stream, flush=True)
    except OSError:
        _silence(stream.fileno())


def _silence(*descriptors: int) -> None:
    with open(os.devnull, "r+b") as null:
        for descriptor in descriptors:
            os.dup2(null.fileno(), descriptor)


def detach_from_terminal(name: str) -> Callable[[], None]:
    """It returns in a child. Until that calls the function, its refusals and exit code are the command's."""
    heard, tell = os.pipe()
    if child := os.fork():
        os.close(tell)
        try:
            has_started = os.read(heard, 1)
        except KeyboardInterrupt:
            os.kill(child, signal.SIGINT)
            raise
        if not has_started:
            os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) % 256)
        advice = f"`actorsched dag status {shlex.quote(name)}` shows it, and `dag cancel` stops it"
        print(printable(f"{name} is running as process {child}; {advice}"), flush=True)
        os._exit(0)
    os.close(heard)
    os.setsid()

    def leave() -> None:
        _silence(0, 1, 2)
        with contextlib.suppress(OSError), open(tell, "wb") as pipe:
            pipe.write(b".")

    return leave
