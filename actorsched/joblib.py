"""Importing this makes "actorsched" a backend of joblib, and so of scikit-learn.

with joblib.parallel_config(backend="actorsched", client=client, memory="4G"):
    search.fit(X, y)
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any

import joblib
from joblib._parallel_backends import AutoBatchingMixin, ParallelBackendBase

from actorsched.client.client import Client
from actorsched.client.executor import Executor
from actorsched.nodes.protocol import batches


class ActorschedBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """Without `client` it makes one. Other keywords are job options; `reuse` is on, as in joblib's own."""

    default_n_jobs = -1
    supports_retrieve_callback = True
    supports_timeout = True

    def __init__(
        self, client: Executor | None = None, nesting_level: int | None = None, **options: Any
    ) -> None:
        super().__init__(nesting_level=nesting_level)
        self._client = client
        self._options: Any = {"reuse": True, "name": "joblib"} | options
        self._executor: Executor | None = None
        self._unfinished: set[Any] = set()
        self._lock = threading.Lock()

    @property
    def executor(self) -> Executor:
        with self._lock:
            if self._executor is None:
                self._executor = (self._client or Client()).options(**self._options)
            return self._executor

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        # At least 2, since with 1 joblib would quietly run everything here.
        return max(2, self.executor.slots + 1 + (n_jobs or -1))

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **_: Any) -> int:
        self.parallel = parallel
        return self.effective_n_jobs(n_jobs)

    def submit(
        self, func: Callable[[], Any], callback: Callable[[Future[Any]], None] | None = None
    ) -> Future[Any]:
        job: Future[Any]
        try:
            self._unfinished.add(job := self.executor.submit(batches.run_joblib, func))
        except Exception as error:  # We may be in a callback, where joblib would never hear of it.
            (job := Future()).set_exception(error)
        job.add_done_callback(self._unfinished.discard)
        if callback is not None:
            job.add_done_callback(callback)
        return job

    apply_async = submit  # Its name before joblib 1.5.

    def retrieval_context(self) -> AbstractContextManager[None]:
        """Within it joblib sleeps and looks at what the callbacks have stored, and never at a future."""
        return self.executor._backend.waiting_for(self._unfinished)

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        self.executor.cancel(self._unfinished.copy())

    def terminate(self) -> None:
        self.reset_batch_stats()


joblib.register_parallel_backend("actorsched", ActorschedBackend)
