"""The results of `map`: read in order, a page at a time, so that only the distributor holds them all."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from itertools import islice
from typing import Any

from actorsched.client.background.backend import Backend
from actorsched.client.background.cancelling import CancelledMap, ids_of
from actorsched.client.job import Job
from actorsched.nodes.protocol.errors import BadInput, NoDistributor
from actorsched.nodes.protocol.messages.payloads import ReadResults, Result, Results
from actorsched.nodes.protocol.messages.requests import LONGEST_POLL

LAST_LOOK = 0.5  # Results that are there are still read after the timeout, so a reconnect needs its time.


class Reader:
    def __init__(
        self, backend: Backend, arrays: Iterator[tuple[Job, int]], ahead: int | None, in_chunks: bool
    ) -> None:
        """Taking from `arrays` submits. `ahead` is how many may be unread; None submits them all now."""
        self._backend, self._arrays, self._in_chunks = backend, arrays, in_chunks
        self._jobs: deque[Job] = deque()
        self._position: int | None = None  # In the first of them.
        self._ready: deque[tuple[Job, Result]] = deque()
        self._lock = threading.Lock()  # A local cluster that is closing has us read the rest.
        self.total = 0
        self._is_lazy = ahead is not None
        self._cut_short: Exception | None = None  # Raised after the results of what was submitted.
        self.all_jobs: list[Job] | None = None
        try:
            self._submit(ahead)
        except BaseException as error:
            self._leave(error)
            raise
        self.all_jobs = list(self._jobs) if ahead is None else None
        backend.outcomes.fetch_before_closing(self)

    def values(self, deadline: float, on_value: Callable[[], None]) -> Generator[Any, None, None]:
        """No variable holds what it yields, so a result is freed as soon as the caller lets go of it."""
        try:
            while self._ready or self._jobs:
                if not self._ready:
                    is_overdue = time.monotonic() >= deadline
                    self._read(deadline)
                    if not self._ready and is_overdue:
                        raise TimeoutError
                    continue
                values = self._take()
                on_value()
                while values:
                    yield values.popleft()
            if self._cut_short is not None:
                raise self._cut_short
        except BaseException as error:
            self._leave(error)
            raise

    def cancel(self) -> None:
        while self._jobs:
            if not (job := self._jobs.pop()).has_finished:
                self._backend.cancel_soon(job)

    def fetch(self) -> None:
        while self._jobs:
            self._read(math.inf)
        with self._lock:
            for at, (job, result) in enumerate(list(self._ready)):
                self._ready[at] = job, self._backend.outcomes.with_data(result)

    def _take(self) -> deque[Any]:
        value: Any = self._backend.outcomes.value(*self._ready.popleft())
        return deque(value if self._in_chunks else (value,))

    def _leave(self, reason: BaseException) -> None:
        jobs = self.all_jobs or [*dict.fromkeys(job for job, _ in list(self._ready)), *self._jobs]
        has_unfinished = not all(job.has_finished for job in jobs)
        self.cancel()
        if has_unfinished and isinstance(reason, KeyboardInterrupt | GeneratorExit):
            cancelled = CancelledMap(jobs, self.all_jobs is not None, self._in_chunks, time.monotonic())
            # After Ctrl-C in the body of a loop, all that we see is that the iterator is dropped.
            self._backend.cancelled_map = cancelled
            if isinstance(reason, KeyboardInterrupt):
                self._backend.mention_cancelled_map()

    def _submit(self, count: int | None) -> None:
        for job, size in islice(self._arrays, count):
            self._jobs.append(job)
            self.total += size

    def _read(self, deadline: float) -> None:
        with self._lock:
            if not self._jobs:
                return
            with self._backend.waiting_for(self._jobs):
                page = self._next_page(job := self._jobs[0], deadline)
            self._ready.extend((job, result) for result in page.results)
            self._position = page.next
            if page.next is None:
                if page.results and page.results[-1].state != "succeeded":
                    self.cancel()  # Nothing past it will be read.
                    return
                self._jobs.popleft()
                if self._is_lazy:
                    try:
                        self._submit(1)
                    except Exception as error:
                        self._is_lazy, self._cut_short = False, error

    def _next_page(self, job: Job, deadline: float) -> Results:
        left = None if deadline == math.inf else deadline - time.monotonic()
        first, last = job.interval or self._backend.interval_of(job, left)
        patience = max(0.0, min(deadline - time.monotonic(), LONGEST_POLL))
        try:
            with self._backend.borrow(max(deadline, time.monotonic() + LAST_LOOK)) as remote:
                return remote.ask(ReadResults(self._position or first, last, patience), Results)
        except NoDistributor as error:
            if time.monotonic() < deadline:
                raise
            raise TimeoutError from error


class Mapped(Iterator[Any]):
    """What `map` returns."""

    def __init__(self, reader: Reader, values: Generator[Any, None, None]) -> None:
        self._jobs, self._values = reader.all_jobs, values

    def __repr__(self) -> str:
        return "<results of a map; iterate for them, or keep `.id` for `Client.results`>"

    def __next__(self) -> Any:
        return next(self._values)

    def close(self) -> None:
        self._values.close()

    @property
    def id(self) -> str:
        """Such as `12`, or `12-14,16` if it took several submissions. Waits until all are durable."""
        if self._jobs is None:
            raise BadInput("a map with a buffersize is submitted only as it is read, so it has no id")
        return ids_of(job.id for job in self._jobs)


def results(reader: Reader, timeout: float | None, progress: bool) -> Mapped:
    """The time runs from the call of `map`, as the standard has it."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout

    def generate() -> Generator[Any, None, None]:
        bar = _progress_bar(reader) if progress else contextlib.nullcontext(lambda: None)
        with bar as advance:
            yield from reader.values(deadline, advance)

    return Mapped(reader, generate())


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
