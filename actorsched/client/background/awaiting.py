"""What `async with` needs to do a client's blocking work without holding up the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def is_interruption(error: BaseException | None) -> bool:
    """To await a job that somebody has cancelled raises CancelledError too, but the task goes on."""
    if isinstance(error, asyncio.CancelledError):
        return (task := asyncio.current_task()) is None or task.cancelling() > 0
    return isinstance(error, KeyboardInterrupt)


async def on_a_thread(work: Callable[[], T]) -> T:
    """Not in the loop's executor, which may be full, and for which `asyncio.run` would wait at its end."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()  # If the task is cancelled, the work is still done.

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="actorsched-closer", daemon=True).start()
    return await asyncio.wrap_future(outcome)
