"""The state of every node, and what each change means for its descendants."""

from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from actorsched.dagman import graph
from actorsched.dagman.core.events import Save
from actorsched.dagman.progress import NodeProgress, NodeState
from actorsched.dagman.workflow import DagNode, Role


class NodeTable:
    def __init__(self, nodes: list[DagNode], on_change: Callable[[Save], None]) -> None:
        self._nodes, self._on_change = nodes, on_change
        self.progress = [NodeProgress(node.name, NodeState.WAITING) for node in nodes]
        self._counted = [node.is_ordinary or node.role is Role.FINAL for node in nodes]
        self.counts = Counter({NodeState.WAITING: sum(self._counted)})
        self._awaited = graph.parent_counts(nodes)
        # Their parents are done. One that is no longer waiting is to be passed over.
        linked = (at for at, node in enumerate(nodes) if node.is_ordinary or node.role is Role.JOIN)
        self.released = deque(at for at in linked if not self._awaited[at])

    def state(self, at: int) -> NodeState:
        return self.progress[at].state

    def move(self, at: int, state: NodeState, **fields: Any) -> None:
        self.put(at, progress := replace(self.progress[at], state=state, **fields))
        if self._nodes[at].role is not Role.JOIN:
            self._on_change(Save(at, progress))

    def put(self, at: int, progress: NodeProgress) -> None:
        if self._counted[at]:
            self.counts[self.progress[at].state] -= 1
            self.counts[progress.state] += 1
        self.progress[at] = progress

    def pass_on(self, at: int) -> None:
        """It is called once for each node that is done or has failed."""
        if self.state(at) is NodeState.DONE:
            for child in self._nodes[at].children:
                self._awaited[child] -= 1
                if not self._awaited[child]:
                    self.released.append(child)
            return
        pending = [at]
        while pending:
            for child in self._nodes[pending.pop()].children:
                if self.state(child) is NodeState.WAITING:
                    self.move(child, NodeState.FUTILE)
                    pending.append(child)
