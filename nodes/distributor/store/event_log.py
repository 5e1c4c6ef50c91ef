"""Reads the latest events."""

import sqlite3

from actorsched.nodes.distributor.store import records, tables
from actorsched.nodes.protocol.messages.cluster import Event, Events, ReadEvents


def read_events(database: sqlite3.Connection, request: ReadEvents) -> Events:
    last = last_event(database)
    after = last - request.limit if request.after is None else min(request.after, last)
    rest = "WHERE number > ? ORDER BY number LIMIT ?"
    found = tables.select(database, tables.EVENTS, rest, [after, request.limit])
    events = [records.unpack(it, Event) for _, it in found]
    return Events(events, events[-1].number if events else max(after, 0))


def last_event(database: sqlite3.Connection) -> int:
    return int(database.execute("SELECT coalesce(max(number), 0) FROM events").fetchone()[0])
