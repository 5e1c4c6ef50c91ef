"""Importing this makes "actorsched" a backend of joblib, and so of scikit-learn.

with joblib.parallel_config(backend="actorsched", client=client, memory="4G"):
    search.fit(X, y)
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NoReturn

import joblib
from joblib._parallel_backends import AutoBatchingMixin, FallbackToBackend, ParallelBackendBase
from joblib.parallel import get_active_backend

from actorsched.client.client import Client
from actorsched.client.executor import Executor, FunctionOptions
from actorsched.client.functions.calling import ACROSS_CLIENTS
from actorsched.client.job import Job
from actorsched.client.submitting import parsing
from actorsched.nodes.protocol import joblib_tasks
from actorsched.nodes.protocol.errors import BadInput, quoted

# `Parallel` hands these to every backend. It acts on `prefer` and `verbose` itself. The others say how its
# own pools start processes and share large arrays; here a worker does both.
_ALWAYS_GIVEN = frozenset({"context", "max_nbytes", "prefer", "temp_folder", "verbose"})
_OF_POOLS = frozenset({"initializer", "initargs", "inner_max_num_threads", "maxtasksperchild"})
_OF_PARALLEL = frozenset({"batch_size", "pre_dispatch", "return_as", "timeout"})

Callback = Callable[[Future[Any]], None]


class ActorschedBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Without `client` it makes one. It takes job options, and the keywords of joblib's own process pools.

    `reuse` is on, as it is in those. The keywords of a `Parallel` go on top of these.
    """

    default_n_jobs = -1
    supports_inner_max_num_threads = True
    supports_retrieve_callback = True
    supports_timeout = True

    def __init__(
        self, client: Executor | None = None, nesting_level: int | None = None, **keywords: Any
    ) -> None:
        super().__init__(nesting_level=nesting_level)
        self._keywords = _checked(keywords | ({} if client is None else {"client": client}))
        self._own_clients: dict[int, Client] = {}  # By pid, since a forked child needs its own.

    @property
    def client(self) -> Executor:
        if (given := self._keywords.get("client")) is not None:
            return given  # type: ignore[no-any-return]
        return self._own_clients.get(os.getpid()) or self._own_clients.setdefault(os.getpid(), Client())

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        # At least 2, since with 1 joblib would quietly run everything here.
        return max(2, self.client.slots + 1 + (n_jobs or -1))

    def configure(
        self,
        n_jobs: int = 1,
        parallel: Any = None,
        mmap_mode: object = None,
        require: object = None,
        **more: Any,
    ) -> NoReturn:
        """Each `Parallel` goes on with a backend of its own, since several may use this one at a time."""
        if require == "sharedmem":
            raise BadInput("require='sharedmem' needs threads, and the actorsched backend runs processes")
        if mmap_mode not in (None, "r", "c") and more.get("max_nbytes") is not None:
            raise BadInput(
                f"mmap_mode={quoted(mmap_mode)} is not supported, as each task maps large arrays "
                "copy-on-write; to share writes, pass a numpy.memmap of a file that the workers can reach"
            )
        active = get_active_backend()[0]
        is_bare = not self._keywords and self.inner_max_num_threads is None
        # `Parallel(backend="actorsched")` makes a new backend even inside a `parallel_config` of ours.
        base = active if is_bare and isinstance(active, ActorschedBackend) else self
        own = _checked({name: value for name, value in more.items() if name not in _ALWAYS_GIVEN})
        raise FallbackToBackend(ActorschedPool(base, own, self.nesting_level))


class ActorschedPool(ActorschedBackend):
    """The backend of one `Parallel`, with its executor and its unfinished jobs."""

    def __init__(self, base: ActorschedBackend, own: Mapping[str, Any], nesting_level: int | None) -> None:
        super().__init__(nesting_level=nesting_level)
        self._keywords = {"inner_max_num_threads": base.inner_max_num_threads, **base._keywords, **own}
        self._own_clients, self._has_own_keywords = base._own_clients, bool(own)
        self._executor: Executor | None = None
        self._run: Callable[[Any], Any] = joblib_tasks.run
        self._lock = threading.RLock()
        self._most_running = math.inf
        self._unfinished: set[Job] = set()
        self._held_back: deque[tuple[Callable[[], Any], Future[Any]]] = deque()

    @property
    def executor(self) -> Executor:
        assert self._executor is not None
        return self._executor

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        """With 1, joblib would run the tasks here, and the keywords of this `Parallel` would do nothing."""
        return 2 if n_jobs == 1 and self._has_own_keywords else super().effective_n_jobs(n_jobs)

    def configure(self, n_jobs: int = 1, parallel: Any = None, **_: Any) -> int:  # type: ignore[override]
        self.parallel, effective = parallel, self.effective_n_jobs(n_jobs)
        self._most_running = math.inf if n_jobs == -1 else n_jobs if n_jobs > 0 else effective
        if effective > 1:
            self._executor = self.client.options(**self._job_options())
            if (initializer := self._keywords.get("initializer")) is not None:
                self._run = partial(joblib_tasks.run_initialized, initializer, self._keywords["initargs"])
        return effective

    def submit(self, func: Callable[[], Any], callback: Callback | None = None) -> Future[Any]:
        """joblib dispatches more than `n_jobs` batches, and counts on the pool to run only that many."""
        outcome: Future[Any] = Future()
        if callback is not None:
            outcome.add_done_callback(callback)
        self._held_back.append((func, outcome))
        self._submit_held_back()
        return outcome

    apply_async = submit  # Its name before joblib 1.5.

    def retrieval_context(self) -> AbstractContextManager[None]:
        """Within it joblib sleeps and looks at what the callbacks have stored, and never at a future."""
        return self.executor._backend.waiting_for(self._unfinished)

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        with self._lock:
            self._held_back.clear()
            jobs = self._unfinished.copy()
            self._unfinished.clear()  # The next call of this `Parallel` does not wait for them to stop.
        self.executor.cancel(jobs)

    def terminate(self) -> None:
        self.reset_batch_stats()

    def _submit_held_back(self) -> None:
        while True:
            with self._lock:  # Not around a callback, which takes joblib's lock.
                if not self._held_back or len(self._unfinished) >= self._most_running:
                    return
                batch, outcome = self._held_back.popleft()
                job: Future[Any]
                try:
                    self._unfinished.add(job := self.executor.submit(self._run, batch))
                except Exception as error:  # We may be in a callback, where joblib would never hear of it.
                    (job := Future()).set_exception(error)
            job.add_done_callback(partial(self._on_finished, outcome))

    def _on_finished(self, outcome: Future[Any], job: Future[Any]) -> None:
        self._unfinished.discard(job)
        try:
            result = job.result()
        except BaseException as error:
            outcome.set_exception(error)  # joblib then aborts the rest.
        else:
            self._submit_held_back()
            outcome.set_result(result)

    def _job_options(self) -> dict[str, Any]:
        given, variables = self._keywords, dict[str, object]()
        options = {name: value for name, value in given.items() if name in FunctionOptions.__annotations__}
        if (threads := given.get("inner_max_num_threads")) is not None:
            count = parsing.whole_number(threads, "inner_max_num_threads", 1)
            variables |= dict.fromkeys(self.MAX_NUM_THREADS_VARS, count)
        if given.get("initializer") is not None:
            variables[joblib_tasks.INITIALIZER_VARIABLE] = given["initializer_key"]
        if variables:
            options["env"] = {**(options.get("env") or self.client._given.get("env") or {}), **variables}
        defaults = {"reuse": True if given.get("client") else ACROSS_CLIENTS, "name": "joblib"}
        return {name: it for name, it in defaults.items() if self.client._given.get(name) is None} | options


def _checked(keywords: dict[str, Any]) -> dict[str, Any]:
    """Refuses what would have no effect."""
    keywords = keywords.copy()
    if keywords.pop("idle_worker_timeout", None) is not None:
        raise BadInput(
            "idle_worker_timeout is not supported, as a worker decides when to end its idle processes; "
            "with reuse=False each ends with its task"
        )
    if misplaced := keywords.keys() & _OF_PARALLEL:
        raise BadInput(f"{min(misplaced)} is a keyword of Parallel, and not of its backend")
    if unknown := keywords.keys() - FunctionOptions.__annotations__.keys() - _OF_POOLS - {"client"}:
        raise BadInput(
            f"the actorsched backend has no keyword {min(unknown)!r}; it takes the options of jobs"
        )
    if not isinstance(client := keywords.get("client"), Executor | None):
        raise BadInput(f"client takes an actorsched.Client, or an executor of one, not {quoted(client)}")
    if (tasks := keywords.pop("maxtasksperchild", None)) is not None:
        if keywords.get("reuse") is not None:
            raise BadInput("maxtasksperchild and reuse say the same thing; give only one")
        keywords["reuse"] = parsing.whole_number(tasks, "maxtasksperchild", 1)
    if (initializer := keywords.get("initializer")) is not None:
        if not callable(initializer):
            raise BadInput(f"initializer takes a function, not {quoted(initializer)}")
        keywords |= {
            "initargs": tuple(keywords.get("initargs") or ()),
            "initializer_key": os.urandom(8).hex(),
        }
    elif keywords.pop("initargs", None):
        raise BadInput("initargs are for an initializer, and none is given with them")
    return keywords


joblib.register_parallel_backend("actorsched", ActorschedBackend)
