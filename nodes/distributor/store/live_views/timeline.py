"""Recent attempts by worker. An index has all but the brief successes, which are only counted, in memory."""

import sqlite3
from collections import Counter, defaultdict, deque
from fnmatch import fnmatchcase
from itertools import starmap
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from actorsched.nodes.distributor.store.live_views.reading import rows
from actorsched.nodes.distributor.store.member_names import MemberNames
from actorsched.nodes.distributor.store.records import unpack_reason
from actorsched.nodes.distributor.store.schema import BRIEF, NOTABLE
from actorsched.nodes.distributor.store.tables import as_glob, as_list, escaped
from actorsched.nodes.protocol import ids
from actorsched.nodes.protocol.messages.live_views import Burst, Lane, ReadTimeline, Stint, Timeline
from actorsched.nodes.protocol.messages.requests import AttemptInfo
from actorsched.nodes.protocol.specs import Outcome

SEARCHED = 10_000  # This many running attempts are searched, and as many ended ones.
MOST_STINTS = 2000  # Likewise.
MOST_BURSTS = 5000
GATHER_FOR = 1.0  # Seconds.

_NOTABLE = f"attempts INDEXED BY notable_attempts WHERE ({NOTABLE}) AND worker GLOB :worker"
_KEYS = "SELECT job, attempt, worker, ended, outcome IN ('lost', 'evicted') AS troubled"
_RUNNING = f"{_KEYS} FROM {_NOTABLE} AND ended IS NULL LIMIT :searched"
_ENDED = f"{_KEYS} FROM {_NOTABLE} AND ended >= :since ORDER BY ended DESC LIMIT :searched"


class _OfWorker(NamedTuple):
    worker: str
    troubles: int
    ended: int
    first_ended: float


class Bursts:
    def __init__(self) -> None:
        self._kept: deque[tuple[str, Burst]] = deque(maxlen=MOST_BURSTS)
        self._fresh: list[AttemptInfo] = []
        self._first = self._last = 0.0

    def note(self, attempts: list[AttemptInfo], wall_time: float) -> None:
        if not 0 <= wall_time - self._first < GATHER_FOR:
            self._kept += self._count_fresh()
            self._fresh, self._first = [], wall_time
        self._fresh += attempts
        self._last = wall_time

    def since(self, wall_time: float) -> dict[str, list[Burst]]:
        """Those that follow closely on each other are joined."""
        found: defaultdict[str, list[Burst]] = defaultdict(list)
        for worker, burst in (*self._kept, *self._count_fresh()):
            if burst.ended >= wall_time:
                if (own := found[worker]) and burst.started - own[-1].ended < GATHER_FOR:
                    burst = Burst(own[-1].started, burst.ended, own.pop().count + burst.count)
                own.append(burst)
        return {escaped(worker): bursts for worker, bursts in found.items()}

    @property
    def kept_since(self) -> float:
        return self._kept[0][1].started if len(self._kept) == MOST_BURSTS else 0.0

    def _count_fresh(self) -> list[tuple[str, Burst]]:
        counts = Counter(
            [
                attempt.worker
                for attempt in self._fresh
                if attempt.outcome is Outcome.SUCCEEDED and (attempt.run_time or 0) < BRIEF
            ]
        )
        return [(worker, Burst(self._first, self._last, count)) for worker, count in counts.items()]


def read(database: sqlite3.Connection, request: ReadTimeline, bursts: Bursts, now: float) -> Timeline:
    since, glob = now - request.seconds, as_glob(request.worker)
    values = {"worker": glob, "since": since, "searched": SEARCHED, "most": MOST_STINTS}
    brief = {name: them for name, them in bursts.since(since).items() if fnmatchcase(name, glob)}
    totals = "worker, total(troubled), count(ended), min(ended)"
    summary = f"SELECT json_array({totals}) AS item FROM ({{}}) GROUP BY worker"
    running, ended = (
        list(starmap(_OfWorker, rows(database, summary.format(source), values)))
        for source in (_RUNNING, _ENDED)
    )
    troubled = {row.worker for row in ended if row.troubles}
    workers = sorted(
        {row.worker for row in running + ended} | set(brief), key=lambda name: (name not in troubled, name)
    )
    lanes = {name: Lane(name, [], brief.get(name, [])) for name in sorted(workers[: request.limit])}

    cuts = [bursts.kept_since]
    if sum(row.ended for row in ended) == SEARCHED:
        cuts.append(min(row.first_ended for row in ended))
    for source in _RUNNING, _ENDED:
        found = rows(database, _stints(source), values | {"workers": as_list(list(lanes))})
        for _, fields in found:
            fields[-1] = unpack_reason(fields[-1])
        stints = msgspec.convert(found, list[tuple[str, Stint]])
        names = MemberNames(database)
        for worker, stint in stints:
            stint = replace(stint, name=names.of(stint.job, stint.name)) if "{" in stint.name else stint
            lanes[worker].stints.append(stint)
        if len(stints) == MOST_STINTS:
            troubles = Outcome.LOST, Outcome.EVICTED
            calm = [stint.ended or now for _, stint in stints if stint.outcome not in troubles]
            cuts.append(min(calm, default=now))
    for lane in lanes.values():
        lane.stints.sort(key=lambda stint: stint.started or stint.ended or now)
    return Timeline(list(lanes.values()), len(workers), now, max(cuts) if max(cuts) > since else None)


def _stints(source: str) -> str:
    return f"""
        SELECT json_array(worker, json_array(job, attempt, name, started, ended, outcome, reason)) AS item
        FROM (
            SELECT job, attempt FROM ({source}) WHERE worker IN (SELECT value FROM json_each(:workers))
            ORDER BY troubled DESC, ended DESC LIMIT :most
        ) CROSS JOIN attempts USING (job, attempt) CROSS JOIN submissions ON number = job >> {ids.BITS}
    """
