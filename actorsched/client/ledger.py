"""What the user's threads and the session's thread both keep track of."""

import threading
from collections import deque

from msgspec import Struct

from actorsched.client.job import Job
from actorsched.nodes.protocol.specs import Submission

CLOSE = object()  # Ends the session.


class Unsent(Struct, frozen=True):
    job: Job
    submission: Submission
    environment: bytes


class Ledger:
    def __init__(self) -> None:
        self.lock = threading.RLock()  # Taken directly: Ctrl-C inside a Condition's `with` can leave it held.
        self.changed = threading.Condition(self.lock)
        self.unsent: deque[Unsent] = deque()
        self.unanswered = 0  # Submits that are not yet durable or refused.
        self.unfinished: dict[Job, bool] = {}  # True for those that this client submitted.
        self.own = 0  # How many those are.
        self.session_is_idle = True

    def add(self, unsent: Unsent) -> None:
        """With the lock held."""
        self.unfinished[unsent.job] = True
        self.own += 1
        self.unanswered += 1
        self.unsent.append(unsent)

    def answered(self, count: int) -> None:
        with self.lock:
            self.unanswered -= count
            self.changed.notify_all()

    def settle(self, job: Job, outcome: object) -> None:
        job.settle(outcome)
        self.finished(job)

    def finished(self, job: Job) -> None:
        with self.lock:
            self.own -= self.unfinished.pop(job, False)
            if not self.own:
                self.changed.notify_all()
