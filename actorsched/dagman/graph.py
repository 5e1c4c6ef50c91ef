"""Questions about the shape of a workflow. Nothing here recurses over it."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from actorsched.dagman.text import Mistake
from actorsched.dagman.workflow import DagNode, Role

_SHAPES = {Role.SUBDAG: "box3d", Role.FINAL: "doubleoctagon", Role.SERVICE: "component"}


def parent_counts(nodes: list[DagNode]) -> list[int]:
    counts = [0] * len(nodes)
    for node in nodes:
        for child in node.children:
            counts[child] += 1
    return counts


def in_order(nodes: list[DagNode]) -> list[int]:
    """Parents come before children. What lies on or below a cycle is left out."""
    waiting = parent_counts(nodes)
    order = [at for at, count in enumerate(waiting) if not count]
    for at in order:
        for child in nodes[at].children:
            waiting[child] -= 1
            if not waiting[child]:
                order.append(child)
    return order


def refuse_cycles(nodes: list[DagNode]) -> None:
    if len(order := in_order(nodes)) == len(nodes):
        return
    stuck = sorted(set(range(len(nodes))).difference(order))
    parent = {child: at for at in stuck for child in nodes[at].children}  # Each has one that is stuck too.
    path: dict[int, int] = {}
    at = stuck[0]
    while at not in path:
        path[at], at = len(path), parent[at]
    cycle = [step for step in reversed(list(path)[path[at] :]) if nodes[step].role is not Role.JOIN]
    start = cycle.index(min(cycle))
    names = [nodes[step].name for step in cycle[start:] + cycle[: start + 1]]
    names = names if len(names) <= 20 else [*names[:10], f"({len(names) - 15:,} more)", *names[-5:]]
    problem = f"these nodes wait for each other in a cycle: {' -> '.join(names)}; remove one of the links"
    raise Mistake(nodes[cycle[start]].place, problem)


def count_edges(nodes: list[DagNode]) -> int:
    """It counts distinct pairs of parent and child, without writing out those that a join stands for."""
    # This has each join's children, and the joins below it.
    reached: dict[int, tuple[set[int], frozenset[int]]] = {}
    shared: dict[frozenset[int], list[set[int]]] = {}
    total = 0
    for at in reversed(in_order(nodes)):
        children = set(nodes[at].children)
        own = frozenset(child for child in children if child in reached) if reached else frozenset()
        joins = own.union(*(reached[join][1] for join in own))
        children -= own
        if nodes[at].role is Role.JOIN:
            reached[at] = children, joins
        elif not joins:
            total += len(children)
        else:
            if joins not in shared:  # The two parts have nothing in common, so the largest is not copied.
                *rest, largest = sorted((reached[join][0] for join in joins), key=len)
                shared[joins] = [largest, set().union(*rest) - largest]
            largest, others = shared[joins]
            total += len(largest) + len(others) + len(children - largest - others)
    return total


class Parents:
    def __init__(self, nodes: list[DagNode]) -> None:
        self._nodes = nodes

    @cached_property
    def direct(self) -> list[list[int]]:
        parents: list[list[int]] = [[] for _ in self._nodes]
        for at, node in enumerate(self._nodes):
            for child in node.children:
                parents[child].append(at)
        return parents

    def names(self, child: int) -> str:
        found, pending = set(), [child]
        while pending:
            for at in self.direct[pending.pop()]:
                if at not in found and self._nodes[at].role is Role.JOIN:
                    pending.append(at)
                found.add(at)
        return ",".join(name for at in sorted(found) if (name := self._nodes[at].name))


def dot(nodes: list[DagNode], title: str) -> Iterator[str]:
    """It gives a Graphviz file's lines. A small join is drawn as its edges, and a large one as a point."""
    counts = parent_counts(nodes)
    labels = [_quoted(node.name or f"+{at}") for at, node in enumerate(nodes)]  # No name begins with +.
    dissolved: dict[int, list[int]] = {}

    def targets(node: DagNode) -> Iterable[int]:
        return dict.fromkeys(target for child in node.children for target in dissolved.get(child, [child]))

    for at in reversed(in_order(nodes)):
        if nodes[at].role is Role.JOIN and counts[at] * len(below := list(targets(nodes[at]))) <= 2500:
            dissolved[at] = below
    yield f"digraph {_quoted(title)} {{"
    for at, node in enumerate(nodes):
        if at not in dissolved:
            shape = "point" if node.role is Role.JOIN else _SHAPES.get(node.role, "box")
            style = ", style=dashed" if node.noop else ", style=filled" if node.done else ""
            yield f"    {labels[at]} [shape={shape}{style}];"
    for at, node in enumerate(nodes):
        if at not in dissolved:
            yield from (f"    {labels[at]} -> {labels[child]};" for child in targets(node))
    yield "}"


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
