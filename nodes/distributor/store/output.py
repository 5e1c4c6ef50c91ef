"""Reads what attempts have produced. Their stdout, stderr, results and checkpoints are all streams."""

import heapq
import sqlite3
from collections.abc import Iterator
from itertools import islice

from actorsched.nodes.distributor.store import queries, records, tables, tombstones
from actorsched.nodes.distributor.store.tables import OUTPUT, Unsound
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.payloads import (
    RESULT_SIZE,
    Piece,
    ReadResults,
    ReadStream,
    Result,
    Results,
)
from actorsched.nodes.protocol.messages.requests import Cursor, OutputPage, ReadOutput, Selection
from actorsched.nodes.protocol.messages.work import RESULT, STDERR, STDOUT, Output
from actorsched.nodes.protocol.specs import State

PAGE_OF_BYTES = 2 << 20
SMALL_RESULT = 64 << 10

# A result that is not in one sound chunk is left to `read_stream`, which says what is wrong with it.
_RESULTS = f"""
    finished, state, jobs.reason, status, jobs.attempt, result_size,
    CASE WHEN result_size <= {SMALL_RESULT} THEN (
        SELECT data FROM output WHERE output.job = first AND output.attempt = jobs.attempt
        AND stream = {RESULT} AND reaches = result_size AND length(data) = result_size
        AND {OUTPUT.is_sound}
    ) END
    FROM jobs LEFT JOIN attempts ON job = first AND attempts.attempt = jobs.attempt
"""
_STATES = {str(state): state for state in State}

_ITS_CHUNKS = "FROM output WHERE job = ?1 AND attempt = ?2 AND stream = ?3"
_OF_THE_ATTEMPT = "FROM attempts WHERE job = ?1 AND attempt = ?2"
_WHOLE_SIZE = f"""
    SELECT CASE ?3
    WHEN {STDOUT} THEN (SELECT stdout_size {_OF_THE_ATTEMPT} AND NOT dropped)
    WHEN {STDERR} THEN (SELECT stderr_size {_OF_THE_ATTEMPT} AND NOT dropped)
    WHEN {RESULT} THEN (SELECT result_size {_OF_THE_ATTEMPT})
    ELSE (SELECT checkpoint_size FROM jobs WHERE first = ?1 AND checkpoint = ?2 AND checkpoint_stream = ?3)
    END
"""

_PROGRESS = """
    finished IS NOT NULL, jobs.attempt, outcome IS NULL OR outcome = 'lost' OR stdout_size + stderr_size > 0
    FROM jobs LEFT JOIN attempts ON job = first AND attempts.attempt = jobs.attempt
"""


class Lost(BadInput):
    """A part of a stream is gone. Nothing is left to mend, so it is no reason for a `salvage`."""

    def __init__(self, job: int, stream: int, offset: int) -> None:
        super().__init__(
            f"{tables.stream_of(job, stream)} is not whole: a part from byte {offset:,} on was lost to "
            "damage of the state file, or to a `forget` that did not finish"
        )


class Stream:
    def __init__(self, database: sqlite3.Connection, job: int, attempt: int, number: int) -> None:
        self._database, self._key = database, (job, attempt, number)

    def kept_size(self) -> int:
        return int(self._database.execute(f"SELECT max(reaches) {_ITS_CHUNKS}", self._key).fetchone()[0] or 0)

    def chunks(self, offset: int) -> Iterator[tuple[int, int, int, bytes]]:
        """Each chunk from the offset on comes with its arrival, its stream, its start and its bytes.

        It raises Unsound at a changed chunk, and Lost at a missing one. An attempt that wrote more than is
        kept has a gap by right, and one that has not ended has no size yet.
        """
        job, _, number = self._key
        size = self._database.execute(_WHOLE_SIZE, self._key).fetchone()[0] or 0
        query = f"SELECT rowid, {OUTPUT.all} {_ITS_CHUNKS} AND reaches > ?4 ORDER BY reaches"
        for stored in self._database.execute(query, (*self._key, offset)):
            *_, reaches, data = OUTPUT.checked(stored[1:])
            if offset < min(size, reaches - len(data)):
                break
            data = data[max(0, offset - reaches + len(data)) :]
            yield stored[0], number, reaches - len(data), data
            offset = reaches
        if offset < size:
            raise Lost(job, number, offset)


def read_output(database: sqlite3.Connection, request: ReadOutput, commit: int) -> OutputPage:
    """Reads from a cursor on, job after job, and for a follower attempt after attempt."""
    reader, cursor = _Reader(database, request), request.cursor
    found = queries.job_ranges(database, Selection(((cursor.job, request.last),)), _PROGRESS)
    seen = 0
    for jobs, (finished, latest, may_have_output) in islice(found, queries.PAGE_OF_JOBS):
        seen += 1
        if jobs.start != cursor.job:
            cursor = Cursor(jobs.start)
        attempt = cursor.attempt or request.attempt or latest
        while attempt and (may_have_output or attempt != latest):
            cursor = reader.read(Cursor(cursor.job, attempt, cursor.offsets))
            if reader.room <= 0:
                return OutputPage(reader.chunks, cursor, caught_up=False)
            if request.attempt or not request.follow or attempt >= latest:
                break
            cursor = Cursor(cursor.job, attempt := attempt + 1)
        if request.follow and not finished and not 0 < request.attempt < latest:
            return OutputPage(reader.chunks, cursor, caught_up=True, commit=commit)
        cursor = Cursor(min(jobs[-1] + 1, request.last))
        if jobs[-1] == request.last:
            return OutputPage(reader.chunks, None, caught_up=True)
    more = seen == queries.PAGE_OF_JOBS
    return OutputPage(reader.chunks, cursor if more else None, caught_up=not more)


class _Reader:
    def __init__(self, database: sqlite3.Connection, request: ReadOutput) -> None:
        self._database, self._request = database, request
        self.chunks: list[Output] = []
        self.room = PAGE_OF_BYTES

    def read(self, cursor: Cursor) -> Cursor:
        """Takes chunks of both streams in the order that they arrived, while there is room."""
        offsets = list(cursor.offsets)
        found = []
        for number in self._request.streams:
            stream = Stream(self._database, cursor.job, cursor.attempt, number)
            if self._request.tail:
                offsets[number - 1] = max(offsets[number - 1], stream.kept_size() - self._request.tail)
            found.append(stream.chunks(offsets[number - 1]))
        try:
            for _, number, offset, data in heapq.merge(*found):
                self.chunks.append(Output(cursor.job, cursor.attempt, number, offset, data))
                offsets[number - 1] = offset + len(data)
                self.room -= len(data) + 32
                if self.room <= 0:
                    break
        except (Unsound, Lost):
            if not self.chunks:
                raise
            self.room = 0  # What came before the damage is sound. The next page is the error.
        return Cursor(cursor.job, cursor.attempt, (offsets[0], offsets[1]))


def read_stream(database: sqlite3.Connection, request: ReadStream) -> Piece:
    parts: list[bytes] = []
    offset, end = request.offset, request.offset + request.limit
    for *_, begins, data in Stream(database, request.job, request.attempt, request.stream).chunks(offset):
        if offset == end:
            return Piece(b"".join(parts), is_last=False)
        if begins > offset:
            raise BadInput(f"job {ids.show(request.job)} wrote more than is kept")
        parts.append(data[: end - offset])
        if offset + len(data) > end:
            return Piece(b"".join(parts), is_last=False)
        offset += len(data)
    if not parts:
        queries.verify(database, Selection(((request.job, request.job),)))
    return Piece(b"".join(parts), is_last=True)


def read_results(database: sqlite3.Connection, request: ReadResults, commit: int) -> Results:
    selection = Selection(((request.first, request.last),))
    if gone := tombstones.find(database, tombstones.Kind.MEMBER, (request.first, request.last)):
        queries.verify(database, selection)
        raise BadInput(f"job {ids.show(gone[0])} has been forgotten, so its array's results are not whole")
    results: list[Result] = []
    room, position = request.limit, None
    for jobs, (finished, stored, reason, status, attempt, size, data) in queries.job_ranges(
        database, selection, _RESULTS
    ):
        if finished is None or room <= 0:
            position = jobs.start
            break
        state = _STATES.get(stored, State.FAILED)  # Any other is damage, which is named below.
        if size is None and attempt and state is State.SUCCEEDED:
            raise Lost(jobs.start, RESULT, 0)
        reason = reason and records.unpack_reason(reason)
        results.append(Result(jobs.start, state, reason, status, attempt, finished, data if size else b""))
        room -= RESULT_SIZE + (len(data) if data else 0)
        if state is not State.SUCCEEDED:
            break
    if results:
        queries.verify_rows(database, [result.job for result in results], with_commands=False)
    elif position is None:
        queries.verify(database, selection)
    return Results(results, position, commit)
