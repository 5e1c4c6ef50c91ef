"""What a running workflow publishes for a dashboard. Both are under the absolute path of its DAG file.

They are MessagePack (`actors.codec`), and their lists are by node, in the same order.
"""

from msgspec import Struct

TOPIC = "workflow"  # The state is published about once a second while it changes, and at the end.
GRAPH_TOPIC = "workflow-graph"  # The graph is published once.


class Graph(Struct, frozen=True):
    run: str  # Its states have the same.
    names: list[str]  # The name is empty for a join, which stands between many parents and many children.
    children: list[list[int]]
    subdags: dict[int, str]  # Each is published under this name.


class RunState(Struct, frozen=True):
    run: str
    title: str
    started: float  # This is unix time.
    states: bytes  # Each is a `progress.NodeState`.
    # This is the id of the first job of each node's latest attempt, or 0. The others follow it.
    jobs: list[int]
    reasons: dict[int, str]  # Only the first nodes that failed have one.
    exit_code: int | None  # It is None until the run has ended.
    parent: str | None  # Only a sub-DAG has one.
