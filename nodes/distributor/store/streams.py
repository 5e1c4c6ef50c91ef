"""Reads one stream of an attempt: its stdout, its stderr, its result or a checkpoint."""

import sqlite3
from collections.abc import Iterator

from actorsched.nodes.distributor.store import tables
from actorsched.nodes.distributor.store.tables import OUTPUT
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.work import RESULT, STDERR, STDOUT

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


class Lost(BadInput):
    """Nothing is left to mend, so it is no reason for a `salvage`."""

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
        """From the offset on: when each arrived, the stream's number, where it begins, and its bytes.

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
