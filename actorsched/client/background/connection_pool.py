"""A client's blocking connections, each lent to one thread at a time."""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator

from actorsched.client.remote import Remote
from actorsched.nodes.protocol.errors import AccessRefused, NoDistributor
from actorsched.nodes.protocol.transport.access import Access, Locator

PATIENCE_WHEN_CLOSED = 30.0
LOCAL_CLUSTER_ENDED = "this client's local cluster has ended, and its jobs with it; make a new client"

Borrow = Callable[[], contextlib.AbstractContextManager[Remote]]


class SameCluster(Locator, frozen=True):
    """Another cluster in the same folder has the same ids, and would answer for other jobs."""

    fingerprint: str = ""
    advice: str = "make a new client"

    def read(self) -> Access:
        access = super().read()
        if access.fingerprint != self.fingerprint:
            raise AccessRefused(f"{self.folder} now belongs to another cluster; {self.advice}")
        return access


class ConnectionPool:
    def __init__(self, locator: Locator) -> None:
        """It raises if there is no distributor."""
        self.locator = SameCluster(locator.folder, locator.join, locator.read().fingerprint)
        with contextlib.ExitStack() as unless_open:
            unless_open.callback((first := Remote(self.locator, patience=math.inf)).close)
            first.open()
            unless_open.pop_all()
        self._spare = [first]
        self._lent: set[Remote] = set()
        self._lock, self._pid = threading.Lock(), os.getpid()
        self._closed = False
        self._cluster_has_ended = False

    @contextlib.contextmanager
    def borrow(self, deadline: float = math.inf) -> Iterator[Remote]:
        """Its requests ride out an outage until the deadline, or only briefly after a close or a fork."""
        if self._cluster_has_ended:
            raise NoDistributor(LOCAL_CLUSTER_ENDED)
        if (remote := self._lend() if os.getpid() == self._pid else None) is None:
            with contextlib.closing(self._new(PATIENCE_WHEN_CLOSED)) as remote:
                remote.deadline = deadline
                yield remote
            return
        try:
            remote.deadline = deadline
            yield remote
        finally:
            with self._lock:
                self._lent.remove(remote)
                remote.close() if self._closed else self._spare.append(remote)

    def close(self, cluster_has_ended: bool) -> None:
        """Requests that are waiting out an outage give up. If the cluster has ended, so do all later ones."""
        with self._lock:
            self._cluster_has_ended |= cluster_has_ended
            self._closed = True
            for remote in self._lent:
                remote.patience = 0
            while self._spare:
                self._spare.pop().close()

    def _lend(self) -> Remote | None:
        with self._lock:
            if self._closed:
                return None
            self._lent.add(remote := self._spare.pop() if self._spare else self._new(math.inf))
            return remote

    def _new(self, patience: float) -> Remote:
        remote = Remote(self.locator, patience=patience)
        remote.was_there = True
        return remote
