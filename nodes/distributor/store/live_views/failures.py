"""Failed jobs, grouped by cause."""

import re
import sqlite3
from collections import Counter

from msgspec.structs import replace

from actorsched.nodes.distributor.store.last_words import (
    END_OF_STDERR,
    LONGEST_TEXT,
    READ_AT_A_TIME,
    explain,
    line_of,
)
from actorsched.nodes.distributor.store.live_views.array_counts import MEMBERS
from actorsched.nodes.distributor.store.live_views.reading import Sliced, rows
from actorsched.nodes.distributor.store.member_names import MemberNames
from actorsched.nodes.distributor.store.records import unpack_reason
from actorsched.nodes.distributor.store.tables import as_list
from actorsched.nodes.protocol import ids, reasons
from actorsched.nodes.protocol.messages.live_views import FailureGroup, Failures, ReadFailures
from actorsched.nodes.protocol.reasons import JobReason

EXAMINED = 2000

_PARTICULAR = re.compile(  # Quoted text, a path, a figure.
    r"""(?<!\w)'[^']*'|"[^"]*"|(?<!\S)[^\s/]*/\S*|(?<!code )(?<!signal )\b(0x[0-9a-f]+|\d[\d.,]*)|(?<=_)\d+"""
)
_LATEST = f"""
    SELECT json_array(first, finished, {MEMBERS}) AS item FROM jobs INDEXED BY failed_jobs
    WHERE state = 'failed' AND first BETWEEN :first AND :last ORDER BY first DESC LIMIT :most
"""
_DETAILS = f"""
    SELECT json_array(
        first, substr(name, 1, {LONGEST_TEXT}), reason, hex({END_OF_STDERR})
    ) AS item
    FROM jobs CROSS JOIN submissions ON number = first >> {ids.BITS}
    WHERE first IN (SELECT value FROM json_each(:jobs)) AND state = 'failed'
"""

_Failure = tuple[int, float]  # The job, and when it failed.
Causes = dict[_Failure, tuple[str, FailureGroup]]


def cause(reason: JobReason, last_words: str) -> str:
    """It is the same for failures that differ only in their figures, paths and quotes."""
    words = [last_words] if explain(reason) else []
    for part in reason.parts():
        words += [fact[:LONGEST_TEXT] for fact in part.facts.values() if isinstance(fact, str)]
    kinds = [(part.kind, part.facts.get("status")) for part in reason.parts()]
    return f"{kinds} {[_PARTICULAR.sub('#', text) for text in words]}"


def read(database: sqlite3.Connection, request: ReadFailures, known: Causes) -> Sliced[Failures]:
    """`known` spares the next read the failures that this one has looked into."""
    first, last = request.interval
    latest = sorted(rows(database, _LATEST, {"first": first, "last": last, "most": EXAMINED}), reverse=True)
    causes = {job: known[job, at] for job, at, _ in latest if (job, at) in known}
    new = [(job, at) for job, at, _ in latest if job not in causes]
    if len(known) > 4 * EXAMINED:
        known.clear()
    for start in range(0, len(new), READ_AT_A_TIME):
        yield
        times, names = dict(new[start : start + READ_AT_A_TIME]), MemberNames(database)
        for job, name, reason, stderr in rows(database, _DETAILS, {"jobs": as_list(list(times))}):
            group = FailureGroup(
                1,
                job,
                names.of(job, name)[:LONGEST_TEXT],
                unpack_reason(reason) or reasons.failed(),
                line_of(bytes.fromhex(stderr)),
            )
            causes[job] = known[job, times[job]] = cause(group.reason, group.last_words), group
    counts: Counter[str] = Counter()
    examples: dict[str, FailureGroup] = {}
    for job, _, members in latest:
        if job in causes:
            examples.setdefault(*causes[job])
            counts[causes[job][0]] += members
    groups = [replace(examples[text], count=count) for text, count in counts.most_common(request.limit)]
    return Failures(groups, counts.total(), (first, latest[-1][0] - 1) if len(latest) == EXAMINED else None)
