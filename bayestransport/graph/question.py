"""A diagram read together with a treatment, an outcome and the columns that a trial has."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from bayestransport.graph.diagram import SelectionDiagram
from bayestransport.graph.mixed import MixedGraph
from bayestransport.graph.paths import OpenPath, open_paths


def unused_name(name: str, taken: Collection[str | None]) -> str:
    """`name`, with as many primes as it takes to be new."""
    while name in taken:
        name += "'"
    return name


def with_columns(
    diagram: SelectionDiagram, columns: Iterable[str], *, outcome: str
) -> SelectionDiagram:
    """The diagram, with each column that it omits as a cause of the outcome that differs."""
    omitted = set(columns).difference(diagram.nodes)
    if not omitted or outcome not in diagram.nodes:
        return diagram
    added = [(column, outcome) for column in omitted]
    added += [(node, column) for node in diagram.selection for column in omitted]
    return SelectionDiagram.from_dict(diagram.to_dict() | {"edges": [*diagram.edges, *added]})


def fewest(candidates: Iterable[str], suffice: Callable[[set[str]], bool]) -> tuple[str, ...]:
    """Drop candidates, in order, for as long as the rest suffice."""
    candidates = list(candidates)
    kept = set(candidates)
    while True:
        before = len(kept)
        for name in candidates:
            if name in kept and suffice(kept - {name}):
                kept.remove(name)
        if len(kept) == before:
            return tuple(sorted(kept))


@dataclass(frozen=True)
class Separation:
    """The task of cutting the outcome off from `sources` by conditioning on covariates."""

    graph: MixedGraph
    sources: tuple[str, ...]
    outcome: str
    always: tuple[str, ...] = ()
    """Conditioned on in any case."""

    @classmethod
    def of_selection(
        cls, diagram: SelectionDiagram, treatment: str | None, outcome: str
    ) -> "Separation":
        """Selection nodes against the outcome, within an arm of a randomized trial."""
        graph = diagram.randomized(treatment=treatment, outcome=outcome)
        return cls(graph, diagram.selection, outcome)

    @classmethod
    def of_back_doors(cls, diagram: SelectionDiagram, treatment: str, outcome: str) -> "Separation":
        """Paths that reach the outcome from an arrow into the treatment."""
        # Within one population the selection nodes are constants.
        graph = diagram.graph.without(diagram.selection)
        edges = tuple(edge for edge in graph.edges if edge[0] != treatment)
        return cls(MixedGraph(graph.nodes, edges, graph.bidirected), (treatment,), outcome)

    def holds(self, given: Iterable[str]) -> bool:
        """Whether `given` blocks every path."""
        return self.graph.separated([self.outcome], self.sources, [*self.always, *given])

    def path(self, given: Iterable[str]) -> OpenPath:
        """The shortest path that `given` leaves open; there must be one."""
        return next(open_paths(self.graph, self.sources, self.outcome, [*self.always, *given]))

    def best(self, available: Iterable[str], including: Collection[str] = ()) -> set[str]:
        """The set that separates if any made of `including` and some of `available` does."""
        ancestors = self.graph.ancestors([self.outcome, *self.sources, *self.always, *including])
        return ancestors.intersection(available).union(including)

    def nearest(self, given: Iterable[str]) -> set[str]:
        """The members of `given` that the rest of it does not separate from the outcome."""
        given = set(given)
        return given & self.graph.connected([self.outcome], [*self.always, *given])
