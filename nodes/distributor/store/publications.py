"""What clients publish for each other. Only so much is kept."""

import sqlite3

from actorsched.nodes.distributor.store import tables
from actorsched.nodes.distributor.store.database import transaction
from actorsched.nodes.protocol.messages.cluster import Publication, Publish, Published, ReadPublished

MOST_NAMES = 200  # A topic keeps this many.


def publish(database: sqlite3.Connection, request: Publish, now: float) -> None:
    with transaction(database):
        row = request.topic, request.name, now, request.data
        tables.insert(database, tables.PUBLISHED, [row])
        database.execute(
            "DELETE FROM published WHERE rowid IN"
            " (SELECT rowid FROM published WHERE topic = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            [tables.escaped(request.topic), MOST_NAMES],
        )


def read_published(database: sqlite3.Connection, request: ReadPublished) -> Published:
    topic = tables.escaped(request.topic)
    if request.name is None:
        query = "SELECT name, at, x'' FROM published WHERE topic = ? ORDER BY rowid DESC"
        return Published([Publication(*row) for row in database.execute(query, [topic])])
    key = topic, tables.escaped(request.name)
    found = tables.select(database, tables.PUBLISHED, "WHERE topic = ? AND name = ?", key)
    return Published([Publication(name, at, data) for _, name, at, data in found])
