"""Notes where jobs were forgotten, so that their absence is never taken for success or for a whole array.

A tombstone is a stretch of ids that begins and ends with a forgotten job of its kind, and has no kept job in
it. Neighbours with no kept job between them become one, so there are never many more tombstones than jobs.
That loses nothing: an interval with a kept job in it can overlap a tombstone only by taking in one of its
ends. A dependency can outlive all its jobs, so no tombstone grows over one.
"""

import json
import sqlite3
from enum import IntEnum
from itertools import chain, pairwise

from actorsched.nodes.distributor.store import tables
from actorsched.nodes.distributor.store.schema import NEEDS_SUCCESS
from actorsched.nodes.distributor.store.tables import TOMBSTONES, as_glob, as_list
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import Selection
from actorsched.nodes.protocol.specs import State


class Kind(IntEnum):
    MEMBER = 0  # It was a member of an array, however it ended.
    UNSUCCESSFUL = 1  # It failed, was cancelled or was skipped.


_OVERLAPPING = """
    kind = :kind AND last >= :first AND first BETWEEN
    coalesce((SELECT max(first) FROM tombstones WHERE kind = :kind AND first <= :first), :first) AND :last
"""
_NEIGHBOURS = """
    WHERE kind = :kind AND first IN (
        SELECT (SELECT max(first) FROM tombstones WHERE kind = :kind AND first <= value) FROM json_each(:near)
        UNION ALL
        SELECT (SELECT min(first) FROM tombstones WHERE kind = :kind AND first > value) FROM json_each(:near)
    )
"""
_EMPTY_GAPS = f"""
    SELECT json_group_array(key) FROM (
        SELECT key, json_extract(value, '$[0]') AS low, json_extract(value, '$[1]') AS high
        FROM json_each(:gaps)
    )
    WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE first > low AND first < high)
    AND NOT EXISTS (SELECT 1 FROM tombstones WHERE kind = :kind AND first > low AND first < high)
    AND NOT EXISTS (
        SELECT 1 FROM needs INDEXED BY needs_by_job WHERE :kind = {Kind.UNSUCCESSFUL}
        AND kind = {NEEDS_SUCCESS} AND first > low AND first < high AND last < high
    )
"""
_DELETE_INSIDE = """
    DELETE FROM tombstones WHERE rowid IN (
        SELECT tombstones.rowid FROM json_each(:new) CROSS JOIN tombstones
        ON kind = :kind AND first BETWEEN json_extract(value, '$[0]') AND json_extract(value, '$[1]')
    )
"""


def note(database: sqlite3.Connection, gone: list[tuple[range, str]], no_longer_needed: list[int]) -> None:
    """Takes the jobs that were just deleted, with their states, and the first ids of deleted dependencies."""
    near = [jobs.start for jobs, _ in gone]
    members = [(jobs.start, jobs[-1]) for jobs, _ in gone if ids.is_member(jobs.start)]
    unsuccessful = [(jobs.start, jobs[-1]) for jobs, state in gone if state != State.SUCCEEDED]
    add(database, Kind.MEMBER, members, near)
    add(database, Kind.UNSUCCESSFUL, unsuccessful, near + no_longer_needed)


def add(database: sqlite3.Connection, kind: Kind, gone: list[ids.Interval], near: list[int]) -> None:
    """It also joins the tombstones on either side of the ids in `near`, if it can."""
    values = {"kind": kind, "near": as_list(list({*near, *chain(*gone)}))}
    old = [(first, last) for _, first, last in tables.select(database, TOMBSTONES, _NEIGHBOURS, values)]
    if not (apart := ids.merge(old + gone)):
        return
    gaps = [(low, high) for (_, low), (high, _) in pairwise(apart)]
    (empty,) = database.execute(_EMPTY_GAPS, {"kind": kind, "gaps": as_list(gaps)}).fetchone()
    new = sorted(set(ids.merge(apart + [gaps[at] for at in json.loads(empty)])) - set(old))
    database.execute(_DELETE_INSIDE, {"kind": kind, "new": as_list(new)})
    tables.insert(database, TOMBSTONES, [(kind, first, last) for first, last in new])


def find(database: sqlite3.Connection, kind: Kind, interval: ids.Interval) -> ids.Interval | None:
    """A forgotten job in the interval; or the interval itself, if all of it lies inside a tombstone."""
    values = {"kind": kind, "first": interval[0], "last": interval[1]}
    for _, *ends in tables.select(database, TOMBSTONES, f"WHERE {_OVERLAPPING} LIMIT 1", values):
        if ends[0] <= interval[0] and interval[1] <= ends[1]:
            return interval
        return (ends[0], ends[0]) if interval[0] <= ends[0] else (ends[1], ends[1])
    return None


def find_selected(database: sqlite3.Connection, kind: Kind, selection: Selection) -> int | None:
    """All jobs, or those of a name, take in the forgotten members of the arrays that are left."""
    for interval in selection.intervals:
        if interval != ids.EVERYTHING and selection.name is None:
            if found := find(database, kind, interval):
                return found[0]
            continue
        values = {"kind": kind, "first": interval[0], "last": interval[1], "name": as_glob(selection.name)}
        for end in "first", "last":
            query = f"""
                SELECT {end} FROM tombstones CROSS JOIN submissions ON number = {end} >> {ids.BITS}
                WHERE {_OVERLAPPING} AND {end} BETWEEN :first AND :last AND name GLOB :name LIMIT 1
            """
            for (job,) in database.execute(query, values):
                return int(job)
    return None
