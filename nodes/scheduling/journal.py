"""Group commit: nobody hears of a decision before it is saved.

What is decided while one commit runs goes into the next.
"""

from typing import Any

from actorsched.nodes.protocol.messages.cluster import Event
from actorsched.nodes.scheduling.events import Commit, Log, SchedulerInstruction, Send
from actorsched.nodes.scheduling.records import Changes


class Journal:
    def __init__(self, committed: int, last_event: int) -> None:
        self.committed, self.last_event = committed, last_event
        self.changes = Changes(committed + 1)
        self.ready: list[SchedulerInstruction] = []  # The distributor may carry these out at once.
        self.now = 0.0  # The event that is being decided arrived then. It may have waited since.
        self.latest = 0.0  # The newest event arrived then.
        self.wall_offset = 0.0
        self._after_next: list[SchedulerInstruction] = []  # These wait for the commit of `changes`.
        self._after_this: list[SchedulerInstruction] | None = (
            None  # These wait for the commit that is under way.
        )

    @property
    def committing(self) -> bool:
        return self._after_this is not None

    @property
    def wall_time(self) -> float:
        return self.now + self.wall_offset

    def send(self, to: object, message: object) -> None:
        """Sends once everything decided so far is saved."""
        self._after_next.append(Send(to, message))

    def send_now(self, to: object, message: object) -> None:
        """Sends without waiting for a slow or full disk, so the message must promise nothing unsaved."""
        self.ready.append(Send(to, message))

    def note(self, kind: str, text: str, /, **facts: Any) -> None:
        """Records an event for the log, for `actorsched events`, and perhaps for --notify."""
        self.last_event += 1
        self.changes.events.append(Event(self.wall_time, kind, text, facts, self.last_event))
        self.ready.append(Log(text))

    def commit(self) -> None:
        held, self._after_next = self._after_next, []
        if self.changes:
            self._after_this = held
            self.ready.append(Commit(self.changes))
            self.changes = Changes(self.changes.number + 1)
        else:
            self.ready += held

    def on_committed(self) -> None:
        assert self._after_this is not None
        self.ready += self._after_this
        self._after_this = None
        self.committed += 1
