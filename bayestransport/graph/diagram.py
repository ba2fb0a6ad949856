"""Selection diagrams: causal diagrams that also say where two populations differ."""

import importlib
import io
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any

from bayestransport.core.errors import BayesTransportError, suggestion
from bayestransport.graph import reading
from bayestransport.graph.identification import Identification, identify
from bayestransport.graph.mixed import Edge, MixedGraph
from bayestransport.graph.parsing import Parts, quoted
from bayestransport.graph.paths import OpenPath, open_paths
from bayestransport.graph.separators import AdmissibleSets, minimal_separators

MOST_PATHS = 10_000
_MOST_SHOWN = 150
_FIELDS = ("edges", "selection", "latent", "bidirected", "nodes")


class _Default(tuple[str, ...]):
    """Tells the default selection from the same names given on purpose."""


_S = _Default(("S",))


@dataclass(frozen=True, init=False, repr=False)
class SelectionDiagram:
    """A causal diagram whose selection nodes point at what differs between populations.

    `S -> x` says that the way `x` arises from its causes may differ between the trial and the
    target. The assumptions are in the arrows left out: everything else works alike in both.

    Parameters
    ----------
    edges
        Arrow text (`"S -> age -> y; arm -> y"`), dagitty text, (cause, effect) pairs, a networkx
        DiGraph or another diagram.
    selection
        The selection nodes, besides any that `edges` marks. By default the marked ones, or else
        `"S"`, which must then be there. Pass `()` to state that nothing differs.
    latent
        Nodes that nobody measures.
    bidirected
        Pairs with a hidden common cause, the same as `a <-> b` in text.
    nodes
        Further nodes, which need have no arrow.

    References
    ----------
    Pearl and Bareinboim (2014). External validity: from do-calculus to transportability across
    populations. Statistical Science 29, 579-595.

    Examples
    --------
    >>> import bayestransport as bt
    >>> diagram = bt.SelectionDiagram("S -> prep -> score; arm -> score")
    >>> diagram.admissible_sets(treatment="arm", outcome="score")
    [{'prep'}]
    >>> diagram.open_paths([], treatment="arm", outcome="score")
    [S -> prep -> score]
    """

    edges: tuple[Edge, ...]
    selection: tuple[str, ...]
    latent: tuple[str, ...]
    bidirected: tuple[Edge, ...]
    nodes: tuple[str, ...]

    def __init__(
        self,
        edges: Any,
        *,
        selection: Iterable[str] = _S,
        latent: Iterable[str] = (),
        bidirected: Iterable[Iterable[str]] = (),
        nodes: Iterable[str] = (),
    ) -> None:
        parts = edges._parts() if isinstance(edges, SelectionDiagram) else reading.read(edges)
        reading.add_pairs(parts, "bidirected", bidirected, "<->")
        parts.nodes.update(reading.names("nodes", nodes))
        parts.latent.update(reading.names("latent", latent))
        reading.require_nodes("latent", sorted(parts.latent), parts.nodes)
        if selection is not _S:
            chosen = {*reading.names("selection", selection), *(parts.selection or ())}
        elif parts.selection is not None:
            chosen = parts.selection
        else:
            chosen = reading.default_selection(parts)
        reading.require_nodes("selection", sorted(chosen), parts.nodes)
        if conditioned := sorted(parts.conditioned - chosen):
            raise BayesTransportError(
                f"The diagram marks {conditioned[0]!r} as [selected], which in dagitty means that "
                "the sample is conditioned on it. If it decides who is in the trial, remove the "
                f"mark and draw S -> {conditioned[0]}. For a selection node, write [selection]."
            )
        reading.check(parts, chosen)
        parts.selection = chosen
        for name in _FIELDS:
            object.__setattr__(self, name, tuple(sorted(getattr(parts, name))))

    def _parts(self) -> Parts:
        return Parts(**{name: set(getattr(self, name)) for name in _FIELDS})  # type: ignore[arg-type]

    @cached_property
    def graph(self) -> MixedGraph:
        """The nodes and edges, without their roles."""
        return MixedGraph(self.nodes, self.edges, self.bidirected)

    def randomized(self, *, treatment: str | None, outcome: str) -> MixedGraph:
        """Check both names, and give the graph within one arm of a trial: without the treatment.

        Parameters
        ----------
        treatment, outcome
            Their nodes. `treatment=None` is for a plain outcome.

        Returns
        -------
        MixedGraph
            The nodes and edges that are left.
        """
        roles = {"outcome": outcome} | ({} if treatment is None else {"treatment": treatment})
        for role, name in roles.items():
            if not isinstance(name, str):
                raise BayesTransportError(f"{role}={name!r} is not a name. Name one node.")
            reading.require_nodes(role, [name], set(self.nodes))
            if name in self.selection or name in self.latent:
                kind = "latent" if name in self.latent else "a selection node"
                raise BayesTransportError(
                    f"{role}={name!r} is {kind} in the diagram. Name a measured variable, or "
                    "change the diagram's selection= or latent=."
                )
        if treatment == outcome:
            raise BayesTransportError(
                f"treatment and outcome are both {outcome!r}. Name two nodes."
            )
        return self.graph if treatment is None else self.graph.without([treatment])

    def covariates(self, *, treatment: str | None, outcome: str) -> frozenset[str]:
        """The nodes that an admissible set may hold: measured, and not caused by the treatment.

        Parameters
        ----------
        treatment, outcome
            Their nodes. `treatment=None` is for a plain outcome.

        Returns
        -------
        frozenset
            Their names.
        """
        after = set() if treatment is None else self.graph.descendants([treatment])
        return frozenset(self.nodes).difference(after, self.selection, self.latent, [outcome])

    def _given(self, z: Iterable[str], treatment: str | None, outcome: str) -> tuple[str, ...]:
        given = reading.names("z", z)
        reading.require_nodes("z", given, set(self.nodes))
        for name in given:
            if name in (treatment, outcome, *self.selection):
                raise BayesTransportError(
                    f"z holds {name!r}, which is the treatment, the outcome or a selection node. "
                    "List only covariates."
                )
        return given

    def is_admissible(self, z: Iterable[str], *, treatment: str | None, outcome: str) -> bool:
        """Whether standardizing over `z` carries the trial's result to the target.

        That holds when `z` separates the outcome from every selection node once the treatment is
        randomized. A set with a latent node or a descendant of the treatment is never admissible.

        Parameters
        ----------
        z
            The covariates' names.
        treatment, outcome
            Their nodes. `treatment=None` is for a plain outcome.

        Returns
        -------
        bool
        """
        graph = self.randomized(treatment=treatment, outcome=outcome)
        given = self._given(z, treatment, outcome)
        usable = self.covariates(treatment=treatment, outcome=outcome)
        return usable.issuperset(given) and graph.separated([outcome], self.selection, given)

    def admissible_sets(
        self, *, treatment: str | None, outcome: str, limit: int | None = None
    ) -> AdmissibleSets:
        """The minimal admissible sets, starting with the one nearest the outcome.

        Parameters
        ----------
        treatment, outcome
            Their nodes. `treatment=None` is for a plain outcome.
        limit
            The most sets to give. By default all.

        Returns
        -------
        AdmissibleSets
            A lazy list of frozensets. It equals `[]` when no set exists and `[frozenset()]` when
            the empty set serves.
        """
        graph = self.randomized(treatment=treatment, outcome=outcome)
        allowed = self.covariates(treatment=treatment, outcome=outcome)
        most = None if limit is None else _count(limit, sys.maxsize)
        return AdmissibleSets(
            lambda: islice(minimal_separators(graph, self.selection, outcome, allowed), most)
        )

    def open_paths(
        self, z: Iterable[str], *, treatment: str | None, outcome: str, limit: int = 20
    ) -> list[OpenPath]:
        """The shortest paths from a selection node to the outcome that `z` leaves open.

        Parameters
        ----------
        z
            The covariates that are conditioned on.
        treatment, outcome
            Their nodes. `treatment=None` is for a plain outcome.
        limit
            The most paths to give.

        Returns
        -------
        list of OpenPath
            Tuples of nodes, each of which prints with its arrows. The list is empty exactly when
            `z` blocks every path.
        """
        graph = self.randomized(treatment=treatment, outcome=outcome)
        paths = open_paths(graph, self.selection, outcome, self._given(z, treatment, outcome))
        return list(islice(paths, _count(limit, MOST_PATHS)))

    def own_selection(self, nodes: Iterable[str]) -> tuple[str, ...]:
        """Check that one source's selection nodes are among the diagram's.

        Parameters
        ----------
        nodes
            That source's selection nodes.

        Returns
        -------
        tuple of str
            Their names, once checked.
        """
        own = reading.names("A source's selection", nodes)
        for name in own:
            if name not in self.selection:
                raise BayesTransportError(
                    f"{name!r} is given for a source but is not a selection node of the diagram. "
                    f"{suggestion(name, self.selection)}"
                )
        return own

    def identify(
        self,
        *,
        treatment: str | None,
        outcome: str,
        domains: Iterable[Iterable[str]] | Mapping[str, Iterable[str]] | None = None,
    ) -> Identification:
        """Decide whether any formula gives the effect in the target, and find one.

        The decision is complete: "no" means that two causal models fit the diagram, every source
        experiment and the target's observed data, yet differ in the target's effect.

        Parameters
        ----------
        treatment, outcome
            Their nodes. `treatment=None` is for a plain outcome.
        domains
            Each source's selection nodes, as a list of lists or by the source's name. By default
            there is one source, with all of them.

        Returns
        -------
        Identification
            True if there is a formula. It holds that formula, and the reason in words.
        """
        self.randomized(treatment=treatment, outcome=outcome)
        sources = {"": self.selection} if domains is None else reading.sources(domains)
        return identify(
            self.graph,
            treatment=treatment,
            outcome=outcome,
            observed=set(self.nodes).difference(self.selection, self.latent),
            latent=self.latent,
            domains={name: self.own_selection(nodes) for name, nodes in sources.items()},
        )

    def to_dagitty(self) -> str:
        """The diagram as dagitty text, with `[selection]` and `[latent]` marks.

        Returns
        -------
        str
            Text from which `SelectionDiagram` makes the same diagram again.
        """
        marks = dict.fromkeys(self.selection, " [selection]") | dict.fromkeys(
            self.latent, " [latent]"
        )
        lines = [quoted(node) + marks.get(node, "") for node in self.nodes]
        lines += [f"{quoted(a)} -> {quoted(b)}" for a, b in self.edges]
        lines += [f"{quoted(a)} <-> {quoted(b)}" for a, b in self.bidirected]
        return "\n".join(["dag {", *lines, "}"])

    def to_networkx(self) -> Any:
        """The diagram as a graph whose nodes have the attributes `selection` and `latent`.

        Returns
        -------
        networkx.DiGraph
            Bidirected pairs are in `graph.graph["bidirected"]`, which networkx's algorithms ignore.
        """
        import networkx as nx

        graph = nx.DiGraph(bidirected=list(self.bidirected))
        for node in self.nodes:
            graph.add_node(node, selection=node in self.selection, latent=node in self.latent)
        graph.add_edges_from(self.edges)
        return graph

    def to_dict(self) -> dict[str, Any]:
        """The diagram as plain JSON values.

        Returns
        -------
        dict
            For `from_dict`.
        """
        return {
            name: [item if isinstance(item, str) else list(item) for item in getattr(self, name)]
            for name in _FIELDS
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "SelectionDiagram":
        """The diagram that `to_dict` described.

        Parameters
        ----------
        values
            By the names of the class's arguments. Only `edges` is required.

        Returns
        -------
        SelectionDiagram
        """
        if not isinstance(values, Mapping) or "edges" not in values or set(values) - set(_FIELDS):
            raise BayesTransportError(
                f"{values!r:.80} does not describe a diagram. Give a mapping with 'edges', and "
                "optionally 'selection', 'latent', 'bidirected' and 'nodes'."
            )
        return cls(**values)

    def _repr_svg_(self) -> str | None:
        if len(self.nodes) + len(self.edges) + len(self.bidirected) > _MOST_SHOWN:
            return None
        from matplotlib import pyplot

        # Drawing belongs to a higher layer, which the package loads by name on first use.
        figure = importlib.import_module("bayestransport").plot_diagram(self).figure
        pyplot.close(figure)
        picture = io.StringIO()
        figure.savefig(picture, format="svg", metadata={"Date": None})
        return picture.getvalue()

    def __repr__(self) -> str:
        arrows = [f"{quoted(a)} -> {quoted(b)}" for a, b in self.edges]
        arrows += [f"{quoted(a)} <-> {quoted(b)}" for a, b in self.bidirected]
        joined = {node for edge in (*self.edges, *self.bidirected) for node in edge}
        arrows += [quoted(node) for node in self.nodes if node not in joined]
        latent = f", latent={self.latent!r}" if self.latent else ""
        return f"SelectionDiagram({'; '.join(arrows)!r}, selection={self.selection!r}{latent})"


def _count(limit: object, most: int) -> int:
    # Zero is refused because an empty answer must always mean that none exists.
    if isinstance(limit, bool) or not isinstance(limit, Integral) or not 1 <= int(limit) <= most:
        raise BayesTransportError(f"limit={limit!r} must be a whole number from 1 to {most:,}.")
    return int(limit)
