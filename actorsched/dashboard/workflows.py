"""The views of the workflows that their runners publish: the list, and one graph."""

import heapq
from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from actorsched.actors import codec
from actorsched.client.remote import Remote
from actorsched.dagman.progress import NodeState
from actorsched.dagman.published import GRAPH_TOPIC, TOPIC, Graph, RunState
from actorsched.dashboard.graph_layout import GraphLayout, arrange
from actorsched.dashboard.query import Json, Query, given
from actorsched.nodes.protocol.errors import BadInput
from actorsched.nodes.protocol.messages.cluster import Published, ReadPublished
from actorsched.nodes.protocol.messages.work import Size

T = TypeVar("T")

PAGE = 20
MOST_NODES = 50

_WORDS = {  # These are in the order of interest, and use the words for jobs' states.
    NodeState.FAILED: "failed",
    NodeState.RUNNING: "running",
    NodeState.PRE: "running",
    NodeState.POST: "running",
    NodeState.CANCELLED: "cancelled",
    NodeState.QUEUED: "queued",
    NodeState.READY: "queued",
    NodeState.WAITING: "waiting",
    NodeState.FUTILE: "skipped",
    NodeState.DONE: "succeeded",
}
_INTEREST: dict[int, int] = {state: rank for rank, state in enumerate(_WORDS)}


class Workflows:
    """It keeps what it has worked out, so that a large graph is fetched and arranged once."""

    def __init__(self) -> None:
        self._summaries: dict[tuple[str, float], Json] = {}
        self._joins: dict[str, tuple[str, list[int]]] = {}  # This has each file's run, and that run's joins.
        self._drawn: tuple[Graph, GraphLayout] | None = None

    def listing(self, remote: Remote, query: Query) -> Json:
        start, found = given(query, "from", Size, 0), remote.ask(ReadPublished(TOPIC), Published).publications
        self._joins = {entry.name: self._joins[entry.name] for entry in found if entry.name in self._joins}
        self._summaries = summaries = {
            (entry.name, entry.at): self._summaries.get((entry.name, entry.at))
            or self._summary(remote, entry.name)
            for entry in found[start : start + PAGE]
        }
        newest_first = sorted(summaries.values(), key=lambda summary: -summary["started"])
        return {"workflows": newest_first, "next": start + PAGE if start + PAGE < len(found) else None}

    def detail(self, remote: Remote, query: Query) -> Json:
        file = query.get("id") or "?"
        snapshot, drawn = _read(remote, TOPIC, file, RunState), self._drawn
        if drawn is None or (drawn[0].run, len(drawn[0].names)) != (snapshot.run, len(snapshot.states)):
            if (graph := _read(remote, GRAPH_TOPIC, file, Graph)).run != snapshot.run:
                raise BadInput("the workflow is just starting again")
            self._drawn = drawn = graph, arrange(graph)
        graph, layout = drawn
        states, names = snapshot.states, graph.names

        def node(at: int) -> Json:
            job = snapshot.jobs[at]
            own = {
                "name": names[at],
                "state": _WORDS[NodeState(states[at])],
                "reason": snapshot.reasons.get(at),
            }
            return own | {"job": str(job) if job else None, "subdag": graph.subdags.get(at)}

        boxes = [
            {"label": box.label, "column": box.column, "row": box.row, "is_waypoint": not box.nodes}
            | {"counts": _counts(states[at] for at in box.nodes if names[at])}
            | {"node": node(box.nodes[0]) if len(box.nodes) == 1 else None}
            for box in layout.boxes
        ]
        chosen = given(query, "box", Size, len(boxes))
        among = layout.boxes[chosen].nodes if chosen < len(boxes) else range(len(names))
        listed = heapq.nsmallest(
            MOST_NODES, filter(names.__getitem__, among), lambda at: _INTEREST[states[at]]
        )
        counts = _counts(state for state, name in zip(states, names, strict=True) if name)
        return _facts(file, snapshot, counts) | {
            "boxes": boxes,
            "edges": layout.edges,
            "nodes": [*map(node, listed)],
        }

    def _summary(self, remote: Remote, file: str) -> Json:
        snapshot = _read(remote, TOPIC, file, RunState)
        run, joins = self._joins.get(file, (None, []))
        if run != snapshot.run:
            graph = _read(remote, GRAPH_TOPIC, file, Graph)
            joins = [at for at, name in enumerate(graph.names) if not name]
            self._joins[file] = snapshot.run, joins
        counts = _counts(snapshot.states)
        counts.subtract(_counts(snapshot.states[at] for at in joins if at < len(snapshot.states)))
        return _facts(file, snapshot, +counts)


def _read(remote: Remote, topic: str, file: str, kind: type[T]) -> T:
    if not (found := remote.ask(ReadPublished(topic, file), Published).publications):
        raise BadInput(f"no workflow has run from {file}")
    try:
        decoded: T = codec.decode(found[0].data, kind)
    except codec.Malformed:
        raise BadInput(f"what is published for {file} is not a workflow; run it again") from None
    return decoded


def _counts(states: Iterable[int]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for state, count in Counter(states).items():
        counts[_WORDS[NodeState(state)]] += count
    return counts


def _facts(file: str, snapshot: RunState, counts: Counter[str]) -> Json:
    state = "running" if snapshot.exit_code is None else "failed" if snapshot.exit_code else "succeeded"
    own = {"title": snapshot.title, "started": snapshot.started, "parent": snapshot.parent}
    return own | {"file": file, "state": state, "counts": counts}
