"""What is saved, and the requests that read or change it.

It needs only a connection to SQLite, so the simulation and the scheduler's tests run it in memory.
`store.py` gives it a thread and a file.
"""

import math
import sqlite3
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial

from msgspec import Struct

from actorsched.nodes.distributor.store import (
    allocators,
    finished_jobs,
    forget,
    loading,
    output,
    prototypes,
    publications,
    queries,
    saving,
    tombstones,
)
from actorsched.nodes.distributor.store.blobs import Blobs
from actorsched.nodes.distributor.store.live_views.live_views import LiveViews, Question
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.cluster import Publish, ReadEvents, ReadPublished
from actorsched.nodes.protocol.messages.payloads import (
    PutBlobs,
    ReadBlob,
    ReadBlobEnd,
    ReadResults,
    ReadStream,
)
from actorsched.nodes.protocol.messages.requests import (
    CountJobs,
    Counts,
    Done,
    Forget,
    Forgotten,
    ListJobs,
    ReadOutput,
    ReadPrototype,
    Refused,
    Retry,
    Selection,
    ShowJob,
    Submit,
)
from actorsched.nodes.protocol.specs import PUBLIC_STATES, State
from actorsched.nodes.scheduling.events import RetryFacts, RetryPage, SaveRetry
from actorsched.nodes.scheduling.records import Changes, Saved


class Verify(Struct, frozen=True):
    """A request that is refused if the selection names a job that does not exist."""

    selection: Selection


class SavedState:
    def __init__(self, database: sqlite3.Connection, now: Callable[[], float]) -> None:
        """`now` gives the Unix time."""
        self._database, self._now = database, now
        self._commit = 0
        self._last_retry = b"", math.inf  # Its key, and when it was first asked for.
        self._is_retrying = False  # The scheduler is deciding on finished jobs, which must not go meanwhile.
        self.blobs = Blobs(database)
        # The count of all jobs by state is kept up to date, so that `status` need not read them.
        self._totals: Counter[State] = queries.count(database, Selection())
        # `status` asks again and again, and only `forget` changes the answer.
        self._find_forgotten = lru_cache(64)(partial(tombstones.find_selected, database))
        self._live_views = LiveViews(database, self._totals)

    def load(self) -> Saved:
        """Gives a new scheduler all that is unfinished."""
        self._is_retrying = False
        saved = loading.load(self._database)
        saved.commit = self._commit
        return saved

    def save(self, changes: Changes) -> None:
        saving.save(self._database, changes)
        self._totals.update(changes.counts)
        self._live_views.on_saved(changes)
        self.blobs.unpin([name for row in changes.submissions for name in row.blobs])
        self._commit = changes.number

    def answer(self, request: object) -> object:
        try:
            return self._answer(request)
        except BadInput as error:
            return Refused(str(error))

    def _answer(self, request: object) -> object:
        database = self._database
        match request:
            case Submit():
                return finished_jobs.for_submit(database, self.blobs, request)
            case RetryPage(retry, after):
                return self._begin_retry(retry, after)
            case SaveRetry():
                self._save_retry(request)
            case Forget():
                return self._forget(request)
            case Verify(selection):
                queries.verify(database, selection)
            case CountJobs(selection):
                return self._count(selection)
            case ListJobs():
                return queries.list_jobs(database, request)
            case ShowJob(interval, with_call):
                return queries.show(database, interval, with_call)
            case ReadPrototype(interval):
                return prototypes.read(database, interval)
            case _ if isinstance(request, Question):
                return self._live_views.answer(request)
            case ReadOutput():
                return output.read_output(database, request, self._commit)
            case ReadStream():
                return output.read_stream(database, request)
            case ReadResults():
                return output.read_results(database, request, self._commit)
            case PutBlobs(pieces):
                self.blobs.put(pieces)
            case ReadBlob():
                return self.blobs.read(request)
            case ReadBlobEnd(name):
                return self.blobs.read_end(name)
            case ReadEvents():
                return queries.read_events(database, request)
            case Publish():
                publications.publish(database, request, self._now())
            case ReadPublished():
                return publications.read_published(database, request)
            case _ if isinstance(request, allocators.AllocatorRecord):
                return allocators.answer(database, request)
            case _:
                raise TypeError(f"the store does not expect {request!r}")
        return Done()

    def _count(self, selection: Selection) -> Counts:
        queries.verify(self._database, selection)
        if selection == Selection(states=selection.states):
            wanted = selection.states or PUBLIC_STATES
            counts = Counter(
                {state: count for state, count in self._totals.items() if state.public in wanted}
            )
        else:
            counts = queries.count(self._database, selection)
        return Counts(
            queries.public_counts(counts),
            self._find_forgotten(tombstones.Kind.UNSUCCESSFUL, selection),
            self._find_forgotten(tombstones.Kind.MEMBER, selection),
        )

    def _begin_retry(self, retry: Retry, after: int) -> RetryFacts:
        """What has failed again since the request first came is left out."""
        key, before = self._last_retry
        if key != retry.key:
            self._last_retry, before = (retry.key, self._now()), math.inf
        facts = finished_jobs.for_retry(self._database, retry.selection, after, before)
        self._is_retrying = True
        return facts

    def _save_retry(self, retry: SaveRetry) -> None:
        self._is_retrying = False
        saving.save_retry(self._database, retry.jobs)
        self._totals.update(retry.counts)
        self._live_views.on_rewritten(tuple({ids.whole(row.first >> ids.BITS) for row in retry.jobs}))

    def _forget(self, request: Forget) -> Forgotten:
        if request.after is None:
            queries.verify(self._database, request.selection)
        if self._is_retrying and request.selection.intervals:  # An empty selection only frees space.
            return Forgotten(0, -1 if request.after is None else request.after)  # Its sender asks again.
        done = forget.forget(self._database, request, self.blobs, self._totals, self._now())
        self._find_forgotten.cache_clear()
        self._live_views.on_rewritten(request.selection.intervals)
        return done
