"""Reads kept output from a cursor on: job after job, and for a follower attempt after attempt."""

import heapq
import sqlite3
from itertools import islice

from actorsched.nodes.distributor.store import queries, streams
from actorsched.nodes.distributor.store.tables import Unsound
from actorsched.nodes.protocol.messages.requests import Cursor, OutputPage, ReadOutput, Selection
from actorsched.nodes.protocol.messages.work import Output

PAGE_OF_BYTES = 2 << 20

_COLUMNS = """
    finished IS NOT NULL, jobs.attempt, outcome IS NULL OR outcome = 'lost' OR stdout_size + stderr_size > 0
    FROM jobs LEFT JOIN attempts ON job = first AND attempts.attempt = jobs.attempt
"""


def read(database: sqlite3.Connection, request: ReadOutput, commit: int) -> OutputPage:
    reader, cursor = _Reader(database, request), request.cursor
    found = queries.spans(database, Selection(((cursor.job, request.last),)), _COLUMNS)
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
            stream = streams.Stream(self._database, cursor.job, cursor.attempt, number)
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
        except (Unsound, streams.Lost):
            if not self.chunks:
                raise
            self.room = 0  # What came before the damage is sound. The next page is the error.
        return Cursor(cursor.job, cursor.attempt, (offsets[0], offsets[1]))
