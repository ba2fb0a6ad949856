"""A graph with arrows and bidirected edges, and separation in it.

networkx has no bidirected edges and is slow to import, so the few searches needed are here.
"""

from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

type Edge = tuple[str, str]
type Step = tuple[str, str]  # the arrow as read along a path, and the node that it reaches


def reach(start: Iterable[str], neighbours: Mapping[str, Sequence[str]]) -> set[str]:
    """The starting nodes and all that repeated steps to a neighbour lead to."""
    seen = set(start)
    stack = list(seen)
    while stack:
        for node in neighbours[stack.pop()]:
            if node not in seen:
                seen.add(node)
                stack.append(node)
    return seen


@dataclass(frozen=True)
class MixedGraph:
    """An acyclic graph in which a bidirected edge stands for a hidden common cause."""

    nodes: tuple[str, ...]
    edges: tuple[Edge, ...]
    bidirected: tuple[Edge, ...] = ()

    def _lists(self, pairs: Iterable[Edge]) -> dict[str, list[str]]:
        lists: dict[str, list[str]] = {node: [] for node in self.nodes}
        for key, value in pairs:
            lists[key].append(value)
        return lists

    @cached_property
    def children(self) -> dict[str, list[str]]:
        return self._lists(self.edges)

    @cached_property
    def parents(self) -> dict[str, list[str]]:
        return self._lists((head, tail) for tail, head in self.edges)

    @cached_property
    def siblings(self) -> dict[str, list[str]]:
        return self._lists([*self.bidirected, *((b, a) for a, b in self.bidirected)])

    @cached_property
    def order(self) -> tuple[str, ...]:
        """The nodes with causes before their effects."""
        waiting = {node: len(parents) for node, parents in self.parents.items()}
        order = [node for node in self.nodes if not waiting[node]]
        for node in order:
            for child in self.children[node]:
                waiting[child] -= 1
                if not waiting[child]:
                    order.append(child)
        return tuple(order)

    def ancestors(self, nodes: Iterable[str]) -> set[str]:
        """The nodes and their ancestors."""
        return reach(nodes, self.parents)

    def descendants(self, nodes: Iterable[str]) -> set[str]:
        """The nodes and their descendants."""
        return reach(nodes, self.children)

    def districts(self) -> list[set[str]]:
        """The groups of nodes that bidirected edges join."""
        groups: list[set[str]] = []
        seen: set[str] = set()
        for node in self.order:
            if node not in seen:
                groups.append(reach([node], self.siblings))
                seen |= groups[-1]
        return groups

    def keeping(self, nodes: Iterable[str]) -> "MixedGraph":
        """The subgraph on these nodes."""
        kept = set(nodes)
        return MixedGraph(
            tuple(node for node in self.nodes if node in kept),
            tuple(edge for edge in self.edges if kept.issuperset(edge)),
            tuple(edge for edge in self.bidirected if kept.issuperset(edge)),
        )

    def without(self, nodes: Collection[str]) -> "MixedGraph":
        """The subgraph on the other nodes: for separation, the same as setting these."""
        return self.keeping(node for node in self.nodes if node not in nodes)

    def open_steps(
        self, node: str, arrow: str, given: Collection[str], opened: Collection[str]
    ) -> Iterator[Step]:
        """The ways on from a node reached by `arrow`. `opened` are the ancestors of `given`."""
        if node not in given:
            yield from (("->", child) for child in self.children[node])
        if node in opened if arrow.endswith(">") else node not in given:
            yield from (("<-", parent) for parent in self.parents[node])
            yield from (("<->", sibling) for sibling in self.siblings[node])

    def connected(self, start: Iterable[str], given: Iterable[str]) -> set[str]:
        """The nodes that an open path joins to `start`.

        A member of `given` is among them if the rest of `given` does not separate it.
        """
        given = set(given)
        opened = self.ancestors(given)
        seen = {("", node) for node in start}
        queue = deque(seen)
        while queue:
            arrow, node = queue.popleft()
            for step in self.open_steps(node, arrow, given, opened):
                if step not in seen:
                    seen.add(step)
                    queue.append(step)
        return {node for _, node in seen}

    def separated(self, these: Iterable[str], those: Iterable[str], given: Iterable[str]) -> bool:
        """Whether `given` blocks every path between the two sets (d-separation)."""
        return self.connected(these, given).isdisjoint(those)
