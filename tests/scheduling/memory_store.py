"""The production store on SQLite in memory, and ways for a test to look at what it holds."""

import sys
import weakref
from functools import wraps

from actorsched.nodes.distributor.store import database, loading, records, tables
from actorsched.nodes.distributor.store.saved_state import SavedState
from actorsched.nodes.protocol.messages.cluster import Event
from actorsched.nodes.protocol.messages.requests import AttemptInfo
from actorsched.nodes.protocol.messages.work import STDOUT, Identity


def untraced(method):
    """`lines_run` counts what the scheduler does, and not what the store does."""

    @wraps(method)
    def call(*arguments):
        trace = sys.gettrace()
        sys.settrace(None)
        try:
            return method(*arguments)
        finally:
            sys.settrace(trace)

    return call


class MemoryStore:
    def __init__(self, now):
        self.database = database.in_memory()
        self._state = SavedState(self.database, now)
        weakref.finalize(self, self.database.close)

    @untraced
    def load(self, disk_full=False):
        saved = self._state.load()
        saved.disk_full = disk_full
        return saved

    @untraced
    def save(self, changes):
        self._state.save(changes)

    @untraced
    def answer(self, request):
        return self._state.answer(request)

    def vet(self, submit):
        return self.answer(submit)

    @untraced
    def row(self, job):
        [row] = self._jobs("WHERE first <= ? ORDER BY first DESC LIMIT 1", [job]).values()
        assert job in row.ids
        return row

    @property
    def jobs(self):
        return self._jobs("ORDER BY first")

    @property
    def unfinished(self):
        return self._jobs("WHERE finished IS NULL")

    @property
    def attempts(self):
        rows = map(tables.ATTEMPTS.named, tables.select(self.database, tables.ATTEMPTS))
        return {(row["job"], row["attempt"]): AttemptInfo(**row) for row in rows}

    @property
    def workers(self):
        rows = tables.select(self.database, tables.WORKERS)
        return {worker: records.unpack(identity, Identity) for worker, identity in rows}

    @property
    def events(self):
        rows = tables.select(self.database, tables.EVENTS, "ORDER BY number")
        return [records.unpack(event, Event) for _, event in rows]

    def output_of(self, attempt, stream=STDOUT):
        """What is missing reads as zeros."""
        query = "SELECT reaches, data FROM output WHERE (job, attempt, stream) = (?, ?, ?) ORDER BY reaches"
        whole = b""
        for end, data in self.database.execute(query, [*attempt, stream]):
            whole = whole.ljust(start := end - len(data), b"\0")[:start] + data
        return whole

    def _jobs(self, rest, values=()):
        rows = map(loading.job_row, tables.select(self.database, tables.JOBS, rest, values))
        return {row.first: row for row in rows}
