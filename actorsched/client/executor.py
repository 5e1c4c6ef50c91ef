"""Submitting with a set of options: what `client.options(...)` returns, and what a client itself is."""

from __future__ import annotations

import concurrent.futures
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from msgspec.structs import replace

from actorsched.client.background import cancelling
from actorsched.client.background.backend import Backend
from actorsched.client.background.submit_ledger import Prerequisites, Unsent
from actorsched.client.job import Job
from actorsched.client.submitting import keywords, lines, parsing, submission
from actorsched.client.submitting.environment import packed_environment
from actorsched.nodes.protocol import forks, ids
from actorsched.nodes.protocol.specs import MOST_MEMBERS, Submission

if TYPE_CHECKING:
    from actorsched.client.functions.calling import Caller
    from actorsched.client.functions.mapping import Mapped
    from actorsched.client.functions.pickling import Stored

T = TypeVar("T")
LONGEST_PLAIN_LIST = 32


class FunctionOptions(keywords.JobOptions, total=False):
    reuse: bool | int | None
    preload: bool | str | Collection[str] | None


def _options_with_long_lists(options: Mapping[str, Any]) -> list[str]:
    given = ((name, options.get(name)) for name in ("after", "after_any"))
    return [
        name
        for name, jobs in given
        if isinstance(jobs, list | tuple | set) and len(jobs) > LONGEST_PLAIN_LIST
    ]


class _LongLists:
    """It turns long lists of jobs to wait for into ranges, so that many after many do not cost the product.

    It remembers the latest of each option, since comparing two lists is far quicker than reading one.
    """

    def __init__(self) -> None:
        self._latest: dict[str, tuple[object, str]] = {}

    def condensed(self, options: Any, id_of: Callable[[Job], str]) -> Any:
        """A list stays as it is until all its jobs have their ids."""
        for name in _options_with_long_lists(options):
            jobs, (seen, ranges) = options[name], self._latest.get(name, (None, ""))
            if jobs != seen:
                if not all(isinstance(job, Job) and job.interval for job in jobs):
                    continue
                merged = ids.merge([ids.parse(id_of(job)) for job in jobs])
                ranges = ",".join(map(ids.show_interval, merged))
                self._latest[name] = jobs if isinstance(jobs, tuple) else jobs.copy(), ranges
            options = options | {name: ranges}
        return options


class Executor(concurrent.futures.Executor):
    """Shutting one down waits for its own jobs, and leaves its client open."""

    def __init__(self, backend: Backend, given: FunctionOptions, parent: Executor | None = None) -> None:
        self._backend, self._given = backend, given
        self._parent = parent  # A client that nothing refers to closes itself.
        self._own: weakref.WeakSet[Job] | None = weakref.WeakSet() if parent else None
        self._is_shut_down = False
        self._caller: Caller | None = None
        self._long_lists: _LongLists = parent._long_lists if parent else _LongLists()

    def options(self, **options: Unpack[FunctionOptions]) -> Executor:
        """Returns an executor like this one, with these options of `actorsched submit` and two for functions.

        `reuse=N` runs up to N calls in one process, and `True` any number. The well-known libraries that a
        call imports are preloaded: imported once, before the processes are forked. `preload` names more
        modules to treat so, and `preload=False` turns it off.
        """
        options = self._long_lists.condensed(options, self._id_of)
        if _options_with_long_lists(options):  # This is the only chance for all the executor's calls.
            self._backend.make_durable()
            options = self._long_lists.condensed(options, self._id_of)
        executor = Executor(self._backend, self._given | options, self)
        if not options.keys() & submission.COMMANDS_ONLY:
            executor._make_caller()  # A bad option is then an error here.
        return executor

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Job:
        """Runs the call as a job. A `Job` in the arguments is waited for, and stands for its result."""
        with forks.guard():
            unsent = (self._caller or self._make_caller()).one(fn, args, kwargs)
        return self._send(unsent)

    def map(
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
        progress: bool = False,
    ) -> Mapped:
        """Submits a call for each item, and yields the results in order. Leaving early cancels the rest.

        `chunksize` items share a job. With `buffersize`, at most that many jobs are submitted and unread.
        `progress` shows a bar on stderr. The iterator's `id` is for `Client.results`, in any process.
        """
        with forks.guard():
            from actorsched.client.functions import mapping

        items: Iterator[tuple[Any, ...]] = zip(*iterables, strict=False)
        if parsing.whole_number(chunksize, "chunksize", 1) > 1:
            fn, items = _for_chunks(fn), _chunks(items, chunksize)
        most, ahead = MOST_MEMBERS, None
        if buffersize is not None:
            ahead = min(4, parsing.whole_number(buffersize, "buffersize", 1))
            most = buffersize // ahead
        arrays = self._send_arrays((self._caller or self._make_caller()).arrays(fn, items, most))
        return mapping.results(mapping.Reader(self._backend, arrays, ahead, chunksize > 1), timeout, progress)

    def put(self, value: object) -> Stored:
        """Pickles the value once, as it is now. In any call, however deep inside, the handle stands for it.

        The bytes are sent with the first call that uses them, and each worker downloads them once.
        """
        with forks.guard():
            from actorsched.client.functions import pickling

            return pickling.put(value)

    def command(
        self,
        command: keywords.Command | None = None,
        /,
        *,
        text: bool = False,
        **options: Unpack[keywords.JobOptions],
    ) -> Job:
        """Submits a command and returns at once. The options are those of `actorsched submit`.

        The result is a `CommandResult`, or for an array a list of them; with `text`, its output is `str`.
        """
        options = self._with_shared(options) if self._given else options
        options = self._long_lists.condensed(options, self._id_of) if options else options
        return self._send_built(submission.build(command, options), packed_environment(), options, text)

    def clone(
        self,
        job: Job | str | int,
        command: keywords.Command | None = None,
        /,
        *,
        text: bool = False,
        **options: Unpack[keywords.JobOptions],
    ) -> Job:
        """Submits a job, an array or some members again as a new job, but for the options that are given."""
        from actorsched.client.submitting import cloning

        given, interval = self._with_shared(options), ids.parse(self._id_of(job))
        for name in "after", "after_any":
            if given.get(name) is not None:
                given[name] = [self._id_of(other) for other in submission.each_of(given[name])]
        with self._backend.borrow() as remote:
            prototype = remote.prototype(interval)
        new, environment = cloning.build(prototype, command, given)
        return self._send_built(new, environment, {"snapshot": given.get("snapshot")}, text)

    def cancel(self, jobs: Iterable[Job]) -> None:
        """Cancels many jobs in one request. Each future is marked when its job has stopped."""
        self._backend.make_durable()
        cancelling.cancel_all(self._backend.borrow, jobs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._backend.is_forked:
            return
        jobs = self._stop_accepting()
        if cancel_futures:
            cancelling.cancel_unstarted(self._backend.borrow, jobs)
        if wait:
            concurrent.futures.wait(jobs)

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> None:
        if isinstance(exc_val, KeyboardInterrupt) and not self._backend.is_forked:
            self._let_go()
        else:
            self.shutdown()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> None:
        """It is like `with`, while the event loop runs on.

        To cancel the task is like Ctrl-C: the jobs go on.
        """
        if self._backend.is_forked:
            return
        if _is_interruption(exc_val):
            await _on_a_thread(self._let_go)
            return
        try:
            jobs = await _on_a_thread(self._stop_accepting)
            with self._backend.waiting_for(jobs):
                for job in jobs:
                    await job.until_finished()
        except BaseException as error:
            if _is_interruption(error):
                await _on_a_thread(self._let_go)
            raise
        await _on_a_thread(self.shutdown)

    @property
    def slots(self) -> int:
        """Counts the slots of all the workers that are ready now."""
        with self._backend.borrow() as remote:
            return sum(worker.slots for worker in remote.workers() if worker.state == "ready")

    @property
    def _max_workers(self) -> int:
        """Dask keeps this many tasks submitted, which is enough that no slot waits for it."""
        return max(4, 2 * self.slots)

    def _stop_accepting(self) -> list[Job]:
        """It makes every submit durable, and returns the jobs that a shutdown waits for."""
        self._is_shut_down = True
        self._backend.make_durable()
        return list(self._own or ())

    def _let_go(self) -> None:
        """It shuts down without waiting for the jobs."""
        self._stop_accepting()

    def _make_caller(self) -> Caller:
        """The caller is not made before it is needed, since it loads cloudpickle."""
        with forks.guard():
            from actorsched.client.functions.calling import Caller

        caller = self._caller = Caller(self._backend, self._backend.id, self._given)
        return caller

    def _id_of(self, job: Job | str | int) -> str:
        if isinstance(job, Job):
            job.prepare_as_dependency(self._backend)
            return job.id
        return lines.as_text(job)

    def _with_shared(self, options: keywords.JobOptions) -> Any:
        return {
            name: value for name, value in self._given.items() if name not in ("reuse", "preload")
        } | options

    def _send_built(
        self, new: Submission, environment: bytes, options: keywords.JobOptions, text: bool
    ) -> Job:
        first = None
        if options and (under := submission.snapshot_folder(options)):
            from actorsched.client.submitting import snapshots

            with snapshots.taken(new, environment, under) as (_, prepared):
                new, environment = prepared
        if options and (options.get("after") or options.get("after_any")):
            after, after_any = options.get("after"), options.get("after_any")
            first = Prerequisites(submission.futures_in(after), submission.futures_in(after_any), [])
        job = Job(self._backend, new.spec, text, new.members is not None)
        return self._send(Unsent(job, new, environment, first))

    def _send(self, unsent: Unsent) -> Job:
        if self._is_shut_down:
            raise RuntimeError("this executor has been shut down; make a new one")
        self._backend.submit(unsent)
        if self._own is not None:
            self._own.add(unsent.job)
        return unsent.job

    def _send_arrays(self, arrays: Iterator[Unsent]) -> Iterator[tuple[Job, int]]:
        previous = None
        for unsent in arrays:
            unsent.job.keeps_result = False
            if previous and unsent.submission.options.max_running:  # The limit is for the whole of the map.
                first = unsent.prerequisites or Prerequisites([], [], [])
                unsent = replace(unsent, prerequisites=replace(first, after_any=[*first.after_any, previous]))
            previous, members = self._send(unsent), unsent.submission.members
            yield previous, members.count if members else 1


def _for_chunks(function: Callable[..., Any]) -> Callable[..., Any]:
    from actorsched.nodes.protocol import batches

    run = partial(batches.run_chunk, function)
    while isinstance(function, partial):
        function = function.func
    vars(run)["__name__"] = getattr(function, "__name__", type(function).__name__)
    return run


def _chunks(items: Iterator[tuple[Any, ...]], size: int) -> Iterator[tuple[Any, ...]]:
    while chunk := list(islice(items, size)):
        yield (chunk,)


def _is_interruption(error: BaseException | None) -> bool:
    """To await a job that somebody has cancelled raises CancelledError too, but the task goes on."""
    import asyncio

    if isinstance(error, asyncio.CancelledError):
        return (task := asyncio.current_task()) is None or task.cancelling() > 0
    return isinstance(error, KeyboardInterrupt)


async def _on_a_thread(work: Callable[[], T]) -> T:
    """The loop's executor will not do: it may be full, and `asyncio.run` would wait for it at its end."""
    import asyncio

    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()  # If the task is cancelled, the work is still done.

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="actorsched-closer", daemon=True).start()
    return await asyncio.wrap_future(outcome)
