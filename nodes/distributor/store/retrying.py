"""A retry: finished rows become unfinished again, and so do those that were skipped because of them.

The store decides and writes, and the scheduler takes the rows in afterwards, as it does at its start.
"""

import sqlite3
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from operator import itemgetter

from msgspec.structs import replace

from actorsched.nodes.distributor.store import loading, queries, saving, tables, tombstones, vetting
from actorsched.nodes.distributor.store.database import transaction
from actorsched.nodes.distributor.store.schema import NEEDS_SUCCESS, NEEDS_THE_LOST
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.requests import Retried, Retry, Selection
from actorsched.nodes.protocol.specs import FINISHED, Options, State
from actorsched.nodes.scheduling.events import Revived
from actorsched.nodes.scheduling.jobs.commands import updater
from actorsched.nodes.scheduling.records import Intent, JobRow

ROWS = 20_000  # The scheduler waits meanwhile.

_Part = tuple[range, JobRow]  # The members to revive, and the row that they are in.


def revive(
    database: sqlite3.Connection, request: Retry, after: int, before: float, tally: Counter[State]
) -> Revived:
    """Takes only what had finished by `before`."""
    updated, selection = updater(request.options), request.selection
    if after < 0:
        queries.verify(database, selection)
    states = FINISHED & set(selection.states) if selection.states else FINISHED - {State.SUCCEEDED}
    found = _parts(database, replace(selection, states=tuple(states)), after, ROWS) if states else []
    selected: defaultdict[int, list[_Part]] = defaultdict(list)
    for jobs, row in found:
        if (row.finished or 0.0) <= before:
            selected[jobs.start >> ids.BITS].append((jobs, row))
    with transaction(database):
        revival = _Revival(database, updated if request.options else None)
        revival.run(selected)
        saved = loading.with_submissions(database, revival.rows)
    tally.update(revival.counts)
    next_after = found[-1][0][-1] if len(found) == ROWS else None
    return Revived(saved, revival.retried, revival.has_waiters, next_after)


class _Revival:
    def __init__(self, database: sqlite3.Connection, updated: Callable[[Options], Options] | None) -> None:
        self._database, self._updated = database, updated
        self.rows: list[JobRow] = []  # In order.
        self.counts: Counter[State] = Counter()
        self.retried = Retried(0)
        self.has_waiters = False
        self._spans: list[ids.Interval] = []
        self._is_blocked = cache(lambda interval: vetting.reason_to_skip(database, interval) is not None)
        self._is_out_of_reach = cache(partial(tombstones.find, database, tombstones.Kind.UNSUCCESSFUL))

    def run(self, selected: dict[int, list[_Part]]) -> None:
        """A job depends only on older ones, so one pass in order of age will do."""
        needs: defaultdict[int, list[tuple[int, ids.Interval]]] = defaultdict(list)
        later = (
            tables.select(self._database, tables.NEEDS, "WHERE number >= ?", [min(selected)])
            if selected
            else ()
        )
        for number, kind, first, last in later:
            needs[number].append((kind, (first, min(last, (number << ids.BITS) - 1))))
        jobs = dependents = blocked = stranded = 0
        for number in sorted(selected.keys() | needs.keys()):
            own, chosen = needs.get(number, []), selected.get(number, [])
            touched = {kind for kind, interval in own if self._has_revived(interval)}
            if not (chosen or touched):
                continue
            self.has_waiters = self.has_waiters or bool(touched and self._is_unfinished(number))
            strict = [interval for kind, interval in own if kind == NEEDS_SUCCESS]
            if any(map(self._is_out_of_reach, strict)) or any(kind == NEEDS_THE_LOST for kind, _ in own):
                stranded += sum(len(members) for members, _ in chosen)
                continue
            if any(map(self._is_blocked, strict)):
                blocked += sum(len(members) for members, _ in chosen)
                continue
            rows = self._revive(chosen, bool(own), self._updated)
            jobs += sum(len(members) for members, _ in chosen)
            if NEEDS_SUCCESS in touched:
                skipped = _parts(self._database, Selection((ids.whole(number),), (State.SKIPPED,)))
                rows += self._revive(skipped, True, None)
                dependents += sum(len(members) for members, _ in skipped)
            rows.sort(key=lambda row: row.first)
            self.rows += rows
            self._spans += [(row.first, row.last) for row in rows]
        self.retried = Retried(jobs, dependents, blocked + stranded, stranded)

    def _revive(
        self, parts: list[_Part], has_needs: bool, updated: Callable[[Options], Options] | None
    ) -> list[JobRow]:
        revived = []
        for members, row in parts:
            if members != row.ids:
                saving.cut_out(self._database, members)
            state = State.HELD if row.intent is Intent.HOLD else State.WAITING if has_needs else State.QUEUED
            options = row.options
            if updated is not None:
                options = updated(options or loading.options_of(self._database, row.first >> ids.BITS))
            self.counts[row.state] -= len(members)
            self.counts[state] += len(members)
            revived.append(
                replace(
                    row, first=members.start, last=members[-1], state=state, options=options,
                    worker=None, failures=0, losses=0, careful=False, intent=None, reason=None, finished=None,
                    stalls=0, gpus=None,
                )
            )  # fmt: skip
        saving.save_jobs(self._database, revived)
        return revived

    def _has_revived(self, interval: ids.Interval) -> bool:
        at = bisect_left(self._spans, interval[0], key=itemgetter(1))
        return at < len(self._spans) and self._spans[at][0] <= interval[1]

    def _is_unfinished(self, number: int) -> bool:
        query = "SELECT 1 FROM jobs WHERE first BETWEEN ? AND ? AND finished IS NULL"
        return self._database.execute(query, ids.whole(number)).fetchone() is not None


def _parts(
    database: sqlite3.Connection, selection: Selection, after: int = -1, most: int | None = None
) -> list[_Part]:
    found = islice(queries.spans(database, selection, f"{tables.JOBS.all} FROM jobs", after), most)
    return [(jobs, loading.job_row(tables.JOBS.checked(row))) for jobs, row in found]
