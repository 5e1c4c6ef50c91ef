"""The future of a job."""

from __future__ import annotations

import _thread
import contextlib
import weakref
from collections.abc import Callable, Collection, Generator, Iterator
from concurrent.futures import Future, InvalidStateError
from typing import TYPE_CHECKING, Any, Literal, NoReturn, Protocol, overload

from actorsched.client import interruptible
from actorsched.nodes.protocol import forks, ids
from actorsched.nodes.protocol.errors import BadInput, NoDistributor
from actorsched.nodes.protocol.specs import Spec, State

if TYPE_CHECKING:
    from actorsched.client.remote import Remote


class WaitObserver(Protocol):
    """In a program that runs as a job, it learns which jobs are waited for, to lend them the slots."""

    def on_polled(self, job: Job) -> None: ...
    def on_callback_added(self, job: Job) -> None: ...
    def watch(self, job: Job, waiter: Any) -> None: ...
    def unwatch(self, job: Job, waiter: Any) -> None: ...


class JobClient(Protocol):
    """This is what a job needs of its client."""

    fingerprint: str  # It tells the client's cluster from others.

    @property
    def waits(self) -> WaitObserver | None: ...
    @property
    def borrow(self) -> Callable[[], contextlib.AbstractContextManager[Remote]]: ...
    def interval_of(self, job: Job) -> ids.Interval: ...
    def cancel(self, job: Job) -> bool: ...
    def cancel_soon(self, job: Job) -> None: ...
    def call_back(self, callback: Callable[[], object]) -> None: ...
    def check_waitable(self) -> None: ...
    def waiting_for(self, jobs: Collection[Job]) -> contextlib.AbstractContextManager[None]: ...


class _FutureCondition(_thread.RLock):  # type: ignore[misc]
    """It does what a future needs of a `threading.Condition`, which would add 1 KB to every finished job."""

    _sleepers: tuple[_thread.LockType, ...] = ()

    def wait(self, timeout: float | None = None) -> bool:
        """A future holds the lock just once when it waits, so one release frees it."""
        (gate := _thread.allocate_lock()).acquire()
        self._sleepers += (gate,)
        try:
            self.release()
            return any(gate.acquire(True, seconds) for seconds in interruptible.timeouts(timeout))
        finally:
            self.acquire()
            self._sleepers = tuple([other for other in self._sleepers if other is not gate])

    def notify_all(self) -> None:
        for gate in self._sleepers:
            if gate.locked():
                gate.release()


class _Waiters(list[Any]):
    """It is all that a future sees of `concurrent.futures.wait` and `as_completed`."""

    def __init__(self, job: Job, waits: WaitObserver) -> None:
        self._job, self._waits = weakref.ref(job), waits  # A cycle would keep the result in memory.

    def append(self, waiter: Any) -> None:
        super().append(waiter)
        if job := self._job():
            self._waits.watch(job, waiter)

    def remove(self, waiter: Any) -> None:
        super().remove(waiter)
        if job := self._job():
            self._waits.unwatch(job, waiter)


class _AtFirstUse:
    """It makes the rest of a future when that is first locked.

    With `Future.__init__`, a submit takes half as long again, and a queued job four times the memory.
    """

    def __get__(self, job: Job | None, _: object) -> Any:
        if job is None:
            return self
        first = vars(job).setdefault  # Another thread may be doing the same.
        first("_waiters", [] if (waits := job._owner.waits) is None else _Waiters(job, waits))
        first("_done_callbacks", [])
        return first("_condition", _FutureCondition())


class Job(Future[Any]):
    """A `concurrent.futures.Future` that can also be awaited, and cancelled while it runs."""

    __slots__ = ("_owner", "interval", "is_array", "spec", "text")

    # These stand in for `Future.__init__`.
    _condition = _AtFirstUse()
    _state, _result, _exception = "PENDING", None, None

    keeps_result = True  # `map` reads its results itself.
    cancel_requested = False
    was_skipped = False
    _cancel_announced = False

    def __init__(self, owner: JobClient, spec: Spec, text: bool, is_array: bool) -> None:
        self._owner, self.spec, self.text = owner, spec, text
        self.is_array = is_array
        self.interval: ids.Interval | None = None  # It is None until the job is durable.

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else "finished" if self.has_finished else "unfinished"
        return f"<Job {ids.show_interval(self.interval) if self.interval else '(being submitted)'} {state}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Job can be pickled only as an argument of a function; use its id")

    def __await__(self) -> Generator[Any, None, Any]:
        return self._wait().__await__()

    @property
    def id(self) -> str:
        """Waits until the job is durable."""
        return ids.show_interval(self.interval or self._owner.interval_of(self))

    def state(self) -> str:
        """Asks the cluster, and answers as `actorsched show` does.

        It is waiting, held, queued, running, succeeded, failed, cancelled or skipped.
        """
        with forks.guard():
            from actorsched.client import inspecting

        interval = self.interval or self._owner.interval_of(self)
        self.done()  # In a job, to keep looking is to wait, and lends the slots.
        try:
            with self._owner.borrow() as remote:
                return str(inspecting.state(remote, interval, self.is_array))
        except (NoDistributor, BadInput):  # Its local cluster has ended, or it has been forgotten.
            if (last := self._final_state()) is None:
                raise
            return str(last)

    @overload
    def logs(
        self,
        *,
        stderr: bool = ...,
        attempt: int | None = ...,
        tail: int | None = ...,
        label: bool = ...,
        follow: Literal[False] = ...,
    ) -> str: ...

    @overload
    def logs(
        self,
        *,
        stderr: bool = ...,
        attempt: int | None = ...,
        tail: int | None = ...,
        label: bool = ...,
        follow: Literal[True],
    ) -> Iterator[str]: ...

    def logs(
        self,
        *,
        stderr: bool = False,
        attempt: int | None = None,
        tail: int | None = None,
        label: bool = False,
        follow: bool = False,
    ) -> str | Iterator[str]:
        """What the job has printed so far, as `actorsched logs` gives it: of an array, each member's in turn.

        That is the stdout of its latest attempt. `tail` is a number of lines, and `label` begins each with
        the job's id. With `follow`, it yields the text as it comes, until the job has finished.
        """
        with forks.guard():
            from actorsched.client import inspecting

        query = inspecting.LogQuery.checked(stderr, attempt, tail, label, follow)
        interval, owner = self.interval or self._owner.interval_of(self), self._owner

        def read() -> Iterator[str]:
            with owner.borrow() as remote, owner.waiting_for((self,)) if follow else contextlib.nullcontext():
                yield from inspecting.logs(remote, interval, self.is_array, query)

        return read() if follow else "".join(read())

    def prepare_as_dependency(self, of: JobClient) -> None:
        """Another client's session cannot wait for this job's id, so that is done here."""
        if self._owner is not of and (job_id := self.id) and self._owner.fingerprint != of.fingerprint:
            raise BadInput(f"job {job_id} belongs to another cluster; wait for it here and pass its result")

    @property
    def has_finished(self) -> bool:
        """The client uses this, since a call of `done` shows that the program may be waiting."""
        return self._state not in ("PENDING", "RUNNING")

    def done(self) -> bool:
        if self.has_finished:
            return True
        if (waits := self._owner.waits) is not None:
            waits.on_polled(self)
        return False

    def result(self, timeout: float | None = None) -> Any:
        if not self.has_finished:
            timeout = self._before_blocking(timeout)
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if not self.has_finished:
            timeout = self._before_blocking(timeout)
        return super().exception(timeout)

    def cancel(self) -> bool:
        """Stops the job, even if it is running. False if it has finished."""
        self.cancel_requested = True
        if not self.has_finished and self._owner.cancel(self):
            self.settle_cancelled()
        return self.cancelled()

    def add_done_callback(self, fn: Callable[[Future[Any]], object]) -> None:
        """Callbacks run on a thread of their own, so they may submit jobs and wait for them."""
        if self.has_finished:
            super().add_done_callback(fn)
        else:
            owner = self._owner  # To refer to the job would make a cycle, which keeps its result in memory.
            super().add_done_callback(lambda job: owner.call_back(lambda: fn(job)))
            if (waits := self._owner.waits) is not None:
                waits.on_callback_added(self)

    def settle(self, outcome: object) -> None:
        if not isinstance(outcome, BaseException):
            self.settle_returned(outcome)
            return
        with contextlib.suppress(InvalidStateError):  # It was cancelled meanwhile.
            self.set_exception(outcome)

    def settle_returned(self, value: object) -> None:
        """The value is the result even if it is an exception."""
        with contextlib.suppress(InvalidStateError):  # It was cancelled meanwhile.
            self.set_result(value)

    def settle_cancelled(self) -> None:
        if super().cancel():
            with self._condition:
                if not self._cancel_announced:
                    self._cancel_announced = True
                    self.set_running_or_notify_cancel()  # Only this wakes `wait` and `as_completed`.

    def _final_state(self) -> State | None:
        if self.cancelled():
            return State.CANCELLED
        if not self.has_finished or isinstance(error := self.exception(), NoDistributor):
            return None
        return State.SUCCEEDED if error is None else State.SKIPPED if self.was_skipped else State.FAILED

    def _before_blocking(self, timeout: float | None) -> float | None:
        """In a job the waiting is done here, with its slots lent. It returns the time that is left."""
        self._owner.check_waitable()
        if self._owner.waits is None:
            return timeout
        with self._owner.waiting_for((self,)):
            with self._condition:
                if not self.has_finished:
                    self._condition.wait(timeout)
            self.done()  # A wait that times out counts as a poll.
        return 0

    async def until_finished(self) -> None:
        """`wrap_future` will not do: it would queue behind slow callbacks, and block the loop to cancel."""
        import asyncio

        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(done.set)

        if not self.has_finished:
            self._owner.check_waitable()
            super().add_done_callback(wake)
            await done.wait()

    async def _wait(self) -> Any:
        import asyncio

        if not self.has_finished:
            try:
                with self._owner.waiting_for((self,)):
                    await self.until_finished()
            except asyncio.CancelledError:
                self._owner.cancel_soon(self)
                raise
        if self.cancelled():
            raise asyncio.CancelledError
        return self.result()
