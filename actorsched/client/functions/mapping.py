"""The results of `map`: read in order, a page at a time, so that only the distributor holds them all."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from actorsched.client.backend import Backend
from actorsched.client.job import Job
from actorsched.nodes.protocol.payloads import ReadResults, Result, Results
from actorsched.nodes.protocol.requests import LONGEST_POLL


class Reader:
    def __init__(self, backend: Backend, arrays: Iterator[tuple[Job, int]], ahead: int | None) -> None:
        """Taking from `arrays` submits. `ahead` is how many may be unread; None submits them all now."""
        self._backend, self._arrays = backend, arrays
        self._jobs: deque[Job] = deque()
        self._position: int | None = None  # In the first of them.
        self._ready: deque[tuple[Job, Result]] = deque()
        self._lock = threading.Lock()  # A local cluster that is closing has us read the rest.
        self.total = 0
        self._is_lazy = ahead is not None
        try:
            self._submit(ahead)
        except BaseException:
            self.cancel()
            raise
        backend.outcomes.fetch_before_closing(self)

    def values(self, deadline: float, on_value: Callable[[], None]) -> Iterator[Any]:
        outcomes = self._backend.outcomes
        try:
            while self._ready or self._jobs:
                if not self._ready:
                    self._read(left := max(0.0, deadline - time.monotonic()))
                    if not self._ready and not left:
                        raise TimeoutError
                    continue
                job, result = self._ready.popleft()
                value = outcomes.value(job, result)
                on_value()
                yield value
        finally:
            self.cancel()

    def cancel(self) -> None:
        while self._jobs:
            if not (job := self._jobs.pop()).done():
                self._backend.cancel_soon(job)

    def fetch(self) -> None:
        while self._jobs:
            self._read(0.0)
        with self._lock:
            for at, (job, result) in enumerate(list(self._ready)):
                self._ready[at] = job, self._backend.outcomes.with_data(result)

    def _submit(self, count: int | None) -> None:
        for job, size in islice(self._arrays, count):
            self._jobs.append(job)
            self.total += size

    def _read(self, patience: float) -> None:
        with self._lock:
            if not self._jobs:
                return
            first, last = (job := self._jobs[0]).interval or self._backend.interval_of(job)
            with self._backend.borrow() as remote:
                page = remote.ask(
                    ReadResults(self._position or first, last, min(patience, LONGEST_POLL)), Results
                )
            self._ready.extend((job, result) for result in page.results)
            self._position = page.next
            if page.next is None:
                if page.results and page.results[-1].state != "succeeded":
                    self.cancel()  # Nothing past it will be read.
                    return
                self._jobs.popleft()
                if self._is_lazy:
                    self._submit(1)


def results(reader: Reader, timeout: float | None, progress: bool) -> Iterator[Any]:
    """The time runs from the call of `map`, as the standard has it."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout

    def generate() -> Iterator[Any]:
        with _progress_bar(reader) if progress else contextlib.nullcontext(lambda: None) as advance:
            yield from reader.values(deadline, advance)

    return generate()


@contextlib.contextmanager
def _progress_bar(reader: Reader) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task, done, shown_at = bar.add_task("", total=reader.total), 0, 0.0

        def advance() -> None:
            nonlocal done, shown_at
            done += 1
            if (now := time.monotonic()) > shown_at + 0.1 or done == reader.total:
                shown_at = now
                bar.update(task, completed=done, total=reader.total)

        yield advance
