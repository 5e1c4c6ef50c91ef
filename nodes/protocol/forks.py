"""Makes a fork wait until no other thread is in code of ours that holds a lock of the whole process.

OpenSSL, the resolver, imports and cloudpickle all have such locks, and in the child nobody would release
them. Each thread has a guard, which it holds around such code, and a fork first takes every thread's guard.
"""

import os
import threading
import time
import weakref
from _thread import RLock
from collections.abc import Callable

PATIENCE = 20.0  # A thread may be waiting for the one that forks, which then has to go ahead.
ASK_EVERY = 0.01

_forking = RLock()  # Held by the thread that forks, and to add a guard.
_guards: weakref.WeakKeyDictionary[RLock, Callable[[], None] | None] = weakref.WeakKeyDictionary()


class _Thread(threading.local):
    guard: RLock | None = None
    taken: tuple[RLock, ...] = ()  # For the fork that this thread is making.


_thread = _Thread()


def guard() -> RLock:
    """No other thread forks within `with guard():`, so nothing there should wait for long."""
    if (own := _thread.guard) is None:
        with _forking:
            _guards[own := RLock()] = None
            _thread.guard = own
    return own


def on_request(ask: Callable[[], None]) -> None:
    """For a thread that always holds its guard. One that wants to fork calls `ask` to have it `give_way`."""
    _guards[guard()] = ask


def give_way() -> None:
    """Returns when the fork is over."""
    guard().release()
    with _forking:
        guard().acquire()


def _take_guards() -> None:
    if not _forking.acquire(timeout=PATIENCE):
        return
    _thread.taken += (_forking,)
    deadline = time.monotonic() + PATIENCE
    for other in list(_guards):
        while True:
            if (ask := _guards.get(other)) is not None:  # A new thread may only now have said how to ask it.
                ask()
            if other.acquire(timeout=ASK_EVERY):
                break
            if time.monotonic() > deadline:
                return
        _thread.taken += (other,)


def _release_guards() -> None:
    taken, _thread.taken = _thread.taken, ()
    for lock in reversed(taken):
        lock.release()


def _start_afresh() -> None:
    global _forking
    _release_guards()
    _forking = RLock()
    _guards.clear()
    if _thread.guard is not None:
        _guards[_thread.guard] = None


os.register_at_fork(before=_take_guards, after_in_parent=_release_guards, after_in_child=_start_afresh)
