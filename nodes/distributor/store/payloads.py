"""Blobs, and reading them, results and checkpoints piece by piece."""

import contextlib
import hashlib
import sqlite3
import time
from collections.abc import Generator
from itertools import islice

from actorsched.nodes.distributor.store import queries, streams, tables, tombstones
from actorsched.nodes.distributor.store.database import transaction
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.payloads import (
    PIECE,
    RESULT_SIZE,
    BlobPiece,
    Piece,
    ReadBlob,
    ReadResults,
    ReadStream,
    Result,
    Results,
)
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.messages.work import RESULT
from actorsched.nodes.protocol.specs import State

PINNED_FOR = 3600.0
PIECES_IN_A_SEARCH = 100_000
END_OF_BLOB = 16
SMALL_RESULT = 64 << 10

# A result that is not in one sound chunk is left to `read_stream`, which says what is wrong with it.
_RESULTS = f"""
    finished, state, jobs.reason, status, jobs.attempt, result_size,
    CASE WHEN result_size <= {SMALL_RESULT} THEN (
        SELECT data FROM output WHERE output.job = first AND output.attempt = jobs.attempt
        AND stream = {RESULT} AND reaches = result_size AND length(data) = result_size
        AND {tables.OUTPUT.is_sound}
    ) END
    FROM jobs LEFT JOIN attempts ON job = first AND attempts.attempt = jobs.attempt
"""
_STATES = {str(state): state for state in State}


class Blobs:
    """A blob that no submission uses is deleted, unless one that is on its way is about to."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._arriving: dict[str, float] = {}  # Deleting one costs its client another upload.
        self._promised: dict[str, float] = {}  # To a submit that has been let in and is not yet saved.
        # A search reads the names of all blobs, so it serves for many steps. Whatever is wanted leaves this.
        self._unused: dict[str, list[tuple[int, int]]] = {}

    def put(self, pieces: list[BlobPiece]) -> None:
        for piece in pieces:
            size = min(PIECE, piece.size - piece.offset)
            if piece.offset % PIECE or not 0 < len(piece.data) == size:
                raise BadInput("a piece of a blob has the wrong place or size")
            self._arriving[piece.name] = time.monotonic()
            self._unused.pop(piece.name, None)
        with transaction(self._database):
            rows = [(piece.name, piece.offset, piece.size, piece.data) for piece in pieces]
            tables.insert(self._database, tables.BLOBS, rows, "IGNORE")

    def missing(self, names: set[str]) -> list[str]:
        query = f"SELECT count(*) = (max(size) + {PIECE - 1}) / {PIECE} FROM blobs WHERE name = ?"
        missing = [name for name in sorted(names) if not self._database.execute(query, [name]).fetchone()[0]]
        (self._arriving if missing else self._promised).update(dict.fromkeys(names, time.monotonic()))
        for name in names:
            self._unused.pop(name, None)
        return missing

    def unpin(self, names: list[str]) -> None:
        for name in names:
            self._arriving.pop(name, None)
            self._promised.pop(name, None)
            self._unused.pop(name, None)

    def give_up_uploads(self) -> None:
        self._arriving.clear()

    def unpin_all(self) -> None:
        self._arriving.clear()
        self._promised.clear()

    def unused(self) -> Generator[tuple[int, int], None, None]:
        """The row and the size of each piece. One that is taken comes again only with the next search."""
        if not self._unused:
            self._search()
        while self._unused:
            name, pieces = self._unused.popitem()
            if len(pieces) > 1:
                self._unused[name] = pieces
            yield pieces.pop()

    def _search(self) -> None:
        since = time.monotonic() - PINNED_FOR
        self._arriving = {name: at for name, at in self._arriving.items() if at > since}
        self._promised = {name: at for name, at in self._promised.items() if at > since}
        pinned = self._arriving.keys() | self._promised.keys()
        query = "SELECT rowid, length(data), name FROM blobs WHERE name NOT IN (SELECT name FROM blob_uses)"
        with contextlib.closing(self._database.execute(query)) as rows:
            for rowid, size, name in islice((it for it in rows if it[2] not in pinned), PIECES_IN_A_SEARCH):
                self._unused.setdefault(name, []).append((rowid, size))

    def read(self, request: ReadBlob) -> Piece:
        skipped = request.offset % PIECE
        key = request.name, request.offset - skipped
        for *_, size, data in tables.select(
            self._database, tables.BLOBS, "WHERE name = ? AND offset = ?", key
        ):
            data = data[skipped : skipped + request.limit]
            return Piece(data, request.offset + len(data) >= size)
        raise BadInput("a large argument is no longer in the state file")

    def read_end(self, name: str) -> Piece:
        [size] = self._database.execute("SELECT size FROM blobs WHERE name = ?", [name]).fetchone() or [0]
        return self.read(ReadBlob(name, max(0, size - END_OF_BLOB)))


def delete_unsound_blobs(database: sqlite3.Connection) -> None:
    """Or the next client with the same argument would be told that it is here already."""
    for (name,) in database.execute("SELECT DISTINCT name FROM blobs").fetchall():
        digest = hashlib.sha256()
        for (data,) in database.execute("SELECT data FROM blobs WHERE name = ? ORDER BY offset", [name]):
            digest.update(data)
        if digest.hexdigest() != name:
            database.execute("DELETE FROM blobs WHERE name = ?", [name])


def read_stream(database: sqlite3.Connection, request: ReadStream) -> Piece:
    parts: list[bytes] = []
    offset, end = request.offset, request.offset + request.limit
    for *_, begins, data in streams.Stream(database, request.job, request.attempt, request.stream).chunks(
        offset
    ):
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
    for jobs, (finished, stored, reason, status, attempt, size, data) in queries.spans(
        database, selection, _RESULTS
    ):
        if finished is None or room <= 0:
            position = jobs.start
            break
        state = _STATES.get(stored, State.FAILED)  # Any other is damage, which is named below.
        if size is None and attempt and state is State.SUCCEEDED:
            raise streams.Lost(jobs.start, RESULT, 0)
        results.append(Result(jobs.start, state, reason, status, attempt, finished, data if size else b""))
        room -= RESULT_SIZE + (len(data) if data else 0)
        if state is not State.SUCCEEDED:
            break
    if results:
        queries.verify_rows(database, [it.job for it in results], with_commands=False)
    elif position is None:
        queries.verify(database, selection)
    return Results(results, position, commit)
