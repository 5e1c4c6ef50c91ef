"""The large arguments of functions, which are stored in pieces and named by their hash."""

import contextlib
import hashlib
import sqlite3
import time
from collections.abc import Generator
from itertools import islice

from actorsched.nodes.distributor.store import tables
from actorsched.nodes.distributor.store.database import transaction
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.payloads import (
    PIECE,
    BlobPiece,
    Piece,
    ReadBlob,
)

PINNED_FOR = 3600.0
PIECES_IN_A_SEARCH = 100_000
END_OF_BLOB = 16


class Blobs:
    """A blob that no submission uses is deleted, unless one that is on its way is about to."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._arriving: dict[str, float] = {}  # Deleting one costs its client another upload.
        self._promised: dict[str, float] = {}  # A submit that needs these is vetted, but not yet saved.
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
            pieces = ((rowid, size, name) for rowid, size, name in rows if name not in pinned)
            for rowid, size, name in islice(pieces, PIECES_IN_A_SEARCH):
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


def delete_unsound(database: sqlite3.Connection) -> None:
    """If one stayed, the next client with that argument would be told that it is here already."""
    for (name,) in database.execute("SELECT DISTINCT name FROM blobs").fetchall():
        digest = hashlib.sha256()
        for (data,) in database.execute("SELECT data FROM blobs WHERE name = ? ORDER BY offset", [name]):
            digest.update(data)
        if digest.hexdigest() != name:
            database.execute("DELETE FROM blobs WHERE name = ?", [name])
