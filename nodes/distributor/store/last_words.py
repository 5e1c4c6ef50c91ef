"""The last line of a failed job's stderr, which says what an exit code does not."""

import sqlite3

from msgspec.structs import replace

from actorsched.nodes.distributor.store.tables import OUTPUT
from actorsched.nodes.protocol import reasons
from actorsched.nodes.protocol.messages.requests import JobInfo, JobPage
from actorsched.nodes.protocol.messages.work import STDERR
from actorsched.nodes.protocol.reasons import JobReason
from actorsched.nodes.protocol.specs import State
from actorsched.nodes.protocol.wording import last_lines

LONGEST_TEXT = 300
READ_AT_A_TIME = 200  # More would keep a commit waiting.

# This is an expression on a row of `jobs`.
END_OF_STDERR = f"""(
    SELECT CASE WHEN {OUTPUT.is_sound} THEN substr(data, -{4 * LONGEST_TEXT})
    ELSE CAST('(its stderr is damaged in the state file)' AS BLOB) END FROM output
    WHERE job = first AND output.attempt = jobs.attempt AND stream = {STDERR}
    ORDER BY reaches DESC LIMIT 1
)"""


def explain(reason: JobReason | None) -> bool:
    """With any other reason, the last words are only where the job was."""
    return reason is not None and reason.includes(reasons.exit_code)


def line_of(end_of_stderr: bytes) -> str:
    return "".join(last_lines(end_of_stderr, 1)).strip()[:LONGEST_TEXT]


def added_to(database: sqlite3.Connection, page: JobPage) -> JobPage:
    """The page ends early when enough have been read."""
    infos: list[JobInfo] = []
    room = READ_AT_A_TIME
    for info in page.jobs:
        if not room:
            return JobPage(infos, infos[-1].last)
        if info.state is State.FAILED and explain(info.reason):
            query = f"SELECT {END_OF_STDERR} FROM jobs WHERE first = ?"
            (end,) = database.execute(query, [info.first]).fetchone() or (None,)
            info, room = replace(info, last_words=line_of(end or b"") or None), room - 1
        infos.append(info)
    return JobPage(infos, page.after)
