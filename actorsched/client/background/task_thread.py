"""A thread that does things in turn. Unlike an executor's, it does not hold up the program's end."""

import logging
import queue
import threading
from collections.abc import Callable

from actorsched.nodes.protocol import forks

log = logging.getLogger("actorsched.client")

Task = Callable[[], object]


class TaskThread:
    def __init__(self, name: str) -> None:
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._lock = threading.RLock()  # It is reentrant, since the garbage collector may call `do`.
        self._stopped = False
        self._thread = threading.Thread(target=self._work, name=f"actorsched-{name}", daemon=True)
        self._thread.start()

    def do(self, task: Task) -> None:
        """After `stop`, the caller's own thread does it."""
        with self._lock:
            if not self._stopped:
                self._tasks.put(task)
                return
        _run(task)

    def stop(self) -> None:
        """It ends after the tasks that it has."""
        with self._lock:
            self._stopped = True
            self._tasks.put(None)

    def join(self, timeout: float | None) -> None:
        if self._thread is not threading.current_thread():
            self._thread.join(timeout)

    def catch_up(self) -> None:
        """It returns when the tasks that it has now are done."""
        if self._thread is not threading.current_thread():
            self.do((done := threading.Event()).set)
            done.wait()

    def _work(self) -> None:
        while (task := self._tasks.get()) is not None:
            _run(task)
            del task  # Otherwise it would keep its job, and perhaps the client, alive until the next one.


def _run(task: Task) -> None:
    try:
        task()
    except BaseException:  # Even a callback that calls `sys.exit` must not silence the later ones.
        with forks.guard():  # The buffer of stderr has a lock.
            log.exception("a callback raised an exception")
