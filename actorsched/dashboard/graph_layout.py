"""Puts a workflow's nodes in columns. In a large one similar nodes share a box, so that it stays legible."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from actorsched.dagman.published import Graph

MOST_BOXES = 120
TALLEST_COLUMN = 16
MOST_WAYPOINTS = 200

_DIGITS = re.compile("[0-9]+")


@dataclass
class Box:
    label: str
    nodes: list[int]  # With none it is a waypoint: room for an edge to pass through a column.
    column: int
    row: float = 0.0  # It is counted from the middle.


@dataclass
class GraphLayout:
    boxes: list[Box]
    edges: list[tuple[int, int]]


def arrange(graph: Graph) -> GraphLayout:
    depths = _depths(graph.children)
    stems = [_DIGITS.sub("*", name) for name in graph.names]
    keys = next(folding for folding in _foldings(depths, stems) if _fits(folding))
    groups: defaultdict[tuple[int, Hashable], list[int]] = defaultdict(list)
    for node, key in enumerate(keys):
        groups[key].append(node)
    boxes = [
        Box(_label(nodes, graph.names, stems, depths), nodes, column) for (column, _), nodes in groups.items()
    ]
    places = {key: place for place, key in enumerate(groups)}
    box_of = [places[key] for key in keys]
    pairs = {
        (box_of[node], box_of[child]) for node, children in enumerate(graph.children) for child in children
    }
    layout = _with_waypoints(GraphLayout(boxes, sorted(pair for pair in pairs if pair[0] != pair[1])))
    _choose_rows(layout)
    return layout


def _depths(children: list[list[int]]) -> list[int]:
    """It gives the longest way to each node."""
    parents_left = Counter(child for own in children for child in own)
    depths, free = [0] * len(children), [node for node in range(len(children)) if not parents_left[node]]
    for node in free:  # It grows.
        for child in children[node]:
            depths[child] = max(depths[child], depths[node] + 1)
            parents_left[child] -= 1
            if not parents_left[child]:
                free.append(child)
    return depths


def _foldings(depths: list[int], stems: list[str]) -> Iterator[Sequence[tuple[int, Hashable]]]:
    """It gives each node's column and box, ever coarser. The last always fits."""
    heights = Counter(depths)
    yield [
        (depth, node if heights[depth] <= TALLEST_COLUMN else stems[node])
        for node, depth in enumerate(depths)
    ]
    families = list(zip(depths, stems, strict=True))
    heights = Counter(depth for depth, _ in set(families))
    yield [(depth, stem if heights[depth] <= TALLEST_COLUMN else None) for depth, stem in families]
    band = 1 if max(depths) < MOST_BOXES else max(depths) // TALLEST_COLUMN + 1
    yield [(depth // band, None) for depth in depths]


def _fits(keys: Sequence[tuple[int, Hashable]]) -> bool:
    heights = Counter(column for column, _ in set(keys))
    return heights.total() <= MOST_BOXES and max(heights.values(), default=0) <= TALLEST_COLUMN


def _label(nodes: list[int], names: list[str], stems: list[str], depths: list[int]) -> str:
    """The label is empty for a box of joins alone."""
    named = [node for node in nodes if names[node]]
    if len(named) <= 1:
        return "".join(names[node] for node in named)
    first, last = (pick(named, key=depths.__getitem__) for pick in (min, max))
    if depths[first] < depths[last]:
        return f"from {names[first]}"
    return stems[named[0]] if len({stems[node] for node in named}) == 1 else f"{names[named[0]]}, …"


def _with_waypoints(layout: GraphLayout) -> GraphLayout:
    """Otherwise an edge that passes behind a box would seem to come from it. One parent's share theirs."""
    boxes, edges, places = list(layout.boxes), set(), dict[tuple[int, int], int]()
    for parent, child in layout.edges:
        previous = parent
        for column in range(boxes[parent].column + 1, boxes[child].column):
            if places.setdefault((parent, column), len(boxes)) == len(boxes):
                boxes.append(Box("", [], column))
            edges.add((previous, previous := places[parent, column]))
        edges.add((previous, child))
    return GraphLayout(boxes, sorted(edges)) if len(places) <= MOST_WAYPOINTS else layout


def _choose_rows(layout: GraphLayout) -> None:
    """Boxes go in the order of their parents, which spares most crossings."""
    parents: defaultdict[int, list[Box]] = defaultdict(list)
    for parent, child in layout.edges:
        parents[child].append(layout.boxes[parent])
    columns: defaultdict[int, list[int]] = defaultdict(list)
    for place, box in enumerate(layout.boxes):
        columns[box.column].append(place)
    for _, places in sorted(columns.items()):
        places.sort(key=lambda place: fmean([box.row for box in parents[place]] or [0]))
        for row, place in enumerate(places):
            layout.boxes[place].row = row - (len(places) - 1) / 2
