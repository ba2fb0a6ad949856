"""Where to draw a diagram's boxes and edges, in points, with causes to the left of effects.

Nodes stand in columns. An edge that passes a column has a slot of its own there and crosses it
level, and edges bend only in the gaps between columns, so none can run through a box.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bayestransport.graph.mixed import MixedGraph

type Link = tuple[str, str, str]  # one end, "->" or "<->", the other end
type Slot = str | tuple[Link, int]  # a node, or an edge's passage through a column
type Points = NDArray[np.float64]

ARROW_LENGTH = 7.0
_PORT_SPACING = 7.5
_SWEEPS = 12


@dataclass(frozen=True)
class Layout:
    """Boxes as (centre x, centre y, width, height), and edges as points from end to end."""

    boxes: dict[str, tuple[float, float, float, float]]
    routes: dict[Link, Points]


def arrange(graph: MixedGraph, sizes: Mapping[str, tuple[float, float]]) -> Layout:
    """Lay out a graph whose nodes need at least these widths and heights."""
    rank = _ranks(graph)
    links = [(a, "->", b) for a, b in graph.edges]
    links += [(b, "<->", a) if rank[b] < rank[a] else (a, "<->", b) for a, b in graph.bidirected]
    columns: list[list[Slot]] = [[] for _ in range(max(rank.values()) + 1)]
    for node in graph.order:
        columns[rank[node]].append(node)
    chains: dict[Link, list[Slot]] = {}
    ports: dict[tuple[str, int], list[Link]] = defaultdict(list)
    for link in links:
        a, _, b = link
        passages = [(link, column) for column in range(rank[a] + 1, rank[b])]
        for passage in passages:
            columns[passage[1]].append(passage)
        chains[link] = [a, *passages, b]
        ports[a, 1].append(link)
        ports[b, 1 if rank[a] == rank[b] else -1].append(link)
    heights: dict[Slot, float] = {}
    for node, (_, height) in sizes.items():
        most = max(len(ports[node, 1]), len(ports[node, -1]))
        heights[node] = max(height, _PORT_SPACING * (most + 1))
    steps = [step for chain in chains.values() for step in pairwise(chain)]
    y = _heights(columns, steps, heights)
    widths = [max(sizes[s][0] for s in column if isinstance(s, str)) for column in columns]
    x = _columns(columns, widths, steps, y)
    boxes = {node: (x[rank[node]], y[node], sizes[node][0], heights[node]) for node in graph.nodes}
    ends = _ends(ports, chains, boxes, y)
    bands = [(mid - width / 2, mid + width / 2) for mid, width in zip(x, widths, strict=True)]
    return Layout(boxes, {link: _route(link, ends, rank, bands, y) for link in links})


def _ranks(graph: MixedGraph) -> dict[str, int]:
    """Longest paths from the roots, with a node moved up to its children if that saves ink."""
    rank: dict[str, int] = {}
    for node in graph.order:
        rank[node] = max((rank[parent] + 1 for parent in graph.parents[node]), default=0)
    for node in reversed(graph.order):
        if len(graph.children[node]) > len(graph.parents[node]):
            rank[node] = min(rank[child] for child in graph.children[node]) - 1
    return rank


def _heights(
    columns: list[list[Slot]], steps: list[tuple[Slot, Slot]], heights: Mapping[Slot, float]
) -> dict[Slot, float]:
    """Order each column to avoid crossings, then set each slot level with its neighbours."""
    from scipy.optimize import isotonic_regression

    before: dict[Slot, list[Slot]] = defaultdict(list)
    after: dict[Slot, list[Slot]] = defaultdict(list)
    for left, right in steps:
        before[right].append(left)
        after[left].append(right)
    y: dict[Slot, float] = {}

    def mean(slot: Slot, others: list[Slot]) -> float:
        return sum(y[other] for other in others) / len(others) if others else y[slot]

    def place(column: list[Slot], wanted: list[float]) -> None:
        room = np.array([heights[slot] + 16 if slot in heights else 9.0 for slot in column])
        offsets = np.cumsum(room) - room / 2
        fitted = isotonic_regression(np.array(wanted) - offsets).x + offsets
        y.update(zip(column, fitted.tolist(), strict=True))

    def crossings(column: list[Slot]) -> int:
        pairs = np.array([(y[slot], y[other]) for slot in column for other in after[slot]])
        left, right = pairs.reshape(-1, 2).T
        return int(((left[:, None] < left) & (right[:, None] > right)).sum())

    for column in columns:
        place(column, [0.0] * len(column))
    tried = []
    for sweep in range(_SWEEPS):
        neighbours = after if sweep % 2 else before
        for column in columns[:: -1 if sweep % 2 else 1]:
            column.sort(key=lambda slot: mean(slot, neighbours[slot]))
            place(column, [mean(slot, neighbours[slot]) for slot in column])
        tried.append((sum(map(crossings, columns)), dict(y)))
    y.update(min(tried, key=lambda attempt: attempt[0])[1])
    for _ in range(3 * _SWEEPS):
        for column in columns:
            column.sort(key=y.__getitem__)
            place(column, [mean(slot, before[slot] + after[slot]) for slot in column])
    return y


def _columns(
    columns: list[list[Slot]],
    widths: list[float],
    steps: list[tuple[Slot, Slot]],
    y: Mapping[Slot, float],
) -> list[float]:
    """The centre of each column, with wider gaps where edges climb further."""
    climbs: dict[Slot, float] = defaultdict(float)
    for left, right in steps:
        climbs[left] = max(climbs[left], abs(y[left] - y[right]))
    centres = [0.0]
    for column, (width, following) in zip(columns, pairwise(widths), strict=False):
        gap = min(46 + 0.35 * max(climbs[slot] for slot in column), 160)
        centres.append(centres[-1] + (width + following) / 2 + gap)
    return centres


def _ends(
    ports: Mapping[tuple[str, int], list[Link]],
    chains: Mapping[Link, list[Slot]],
    boxes: Mapping[str, tuple[float, float, float, float]],
    y: Mapping[Slot, float],
) -> dict[tuple[Link, str], tuple[float, float]]:
    """Spread the edges along each side of a box, in the order of where they go."""
    ends = {}
    for (node, side), links in ports.items():
        x, centre, width, _ = boxes[node]
        towards = {link: y[chains[link][1 if link[0] == node else -2]] for link in links}
        for place, link in enumerate(sorted(links, key=towards.__getitem__)):
            offset = (place - (len(links) - 1) / 2) * _PORT_SPACING
            ends[link, node] = (x + side * width / 2, centre + offset)
    return ends


def _route(
    link: Link,
    ends: Mapping[tuple[Link, str], tuple[float, float]],
    rank: Mapping[str, int],
    bands: list[tuple[float, float]],
    y: Mapping[Slot, float],
) -> Points:
    a, arrow, b = link
    start, end = ends[link, a], ends[link, b]
    t = np.linspace(0, 1, 25)
    leaving = bands[rank[a]][1] + (ARROW_LENGTH + 2 if arrow == "<->" else 0)
    if rank[a] == rank[b]:
        bulge = min(8 + 0.1 * abs(end[1] - start[1]), 24) * np.sin(np.pi * t)
        climb = (end[1] - start[1]) * (1 - np.cos(np.pi * t)) / 2
        return np.vstack([start, np.column_stack([leaving + bulge, start[1] + climb]), end])
    pieces: list[Points] = [np.array([start])]
    level = start[1]
    for column in range(rank[a] + 1, rank[b] + 1):
        last = column == rank[b]
        arriving = bands[column][0] - (ARROW_LENGTH + 2 if last else 0)
        height = end[1] if last else y[link, column]
        across = leaving + (arriving - leaving) * t
        pieces.append(np.column_stack([across, level + (height - level) * t**2 * (3 - 2 * t)]))
        leaving, level = bands[column][1], height
    return np.vstack([*pieces, end])
