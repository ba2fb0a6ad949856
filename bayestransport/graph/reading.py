"""Any form of diagram, and the options beside it, turned into checked parts."""

import graphlib
import re
from collections.abc import Iterable, Mapping, Set
from typing import Any

from bayestransport.core.errors import BayesTransportError, listing, suggestion
from bayestransport.graph.parsing import Parts, parse

_FORMS = (
    "Give arrow text such as 'S -> age -> y; arm -> y', dagitty text, a list of (cause, effect) "
    "pairs, a networkx DiGraph or a SelectionDiagram."
)


def names(argument: str, value: object) -> tuple[str, ...]:
    """One name or several, without repeats."""
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for name in values:
        if not isinstance(name, str) or not name.strip():
            raise BayesTransportError(
                f"{argument} holds {name!r}, which is not a name. Name nodes with text."
            )
    return tuple(dict.fromkeys(str(name) for name in values))


def read(source: Any) -> Parts:
    """The parts of text, an edge list or a networkx graph."""
    if isinstance(source, str):
        return parse(source)
    if hasattr(source, "is_directed"):
        return _from_networkx(source)
    parts = Parts()
    add_pairs(parts, "edges", source, "->")
    return parts


def add_pairs(parts: Parts, argument: str, pairs: object, arrow: str) -> None:
    """Add a list of pairs as edges of one kind."""
    remedy = _FORMS if arrow == "->" else "Give a list of pairs, such as [('a', 'b')]."
    if not isinstance(pairs, Iterable) or isinstance(pairs, str | bytes | Mapping):
        raise BayesTransportError(f"{argument}={pairs!r:.80} cannot be read. {remedy}")
    for pair in pairs:
        unordered = isinstance(pair, Set) and arrow == "->"
        usable = isinstance(pair, Iterable) and not isinstance(pair, str) and not unordered
        ends = list(pair) if usable else []
        if len(ends) != 2:
            raise BayesTransportError(f"{argument} holds {pair!r:.80}, not a pair. {remedy}")
        both = names(argument, ends)
        parts.join(both[0], arrow, both[-1])


def _from_networkx(graph: Any) -> Parts:
    if not graph.is_directed():
        raise BayesTransportError(f"edges is an undirected graph, so it names no causes. {_FORMS}")
    parts = Parts(nodes=set(names("The networkx graph", list(graph.nodes))))
    for tail, head, data in graph.edges(data=True):
        parts.join(tail, "<->" if data.get("bidirected") else "->", head)
    add_pairs(parts, "The graph's 'bidirected'", graph.graph.get("bidirected", ()), "<->")
    marks = dict(graph.nodes(data=True))
    parts.latent = {node for node, data in marks.items() if data.get("latent")}
    if any("selection" in data for data in marks.values()):
        parts.selection = {node for node, data in marks.items() if data.get("selection")}
    return parts


def default_selection(parts: Parts) -> set[str]:
    """`S`, provided that it is there and that nothing else looks like a selection node."""
    if "S" not in parts.nodes:
        raise BayesTransportError(
            "The diagram has no selection node 'S', so it does not say where the populations "
            "differ. Draw S -> x for each x that differs, or name your own nodes with "
            "SelectionDiagram(..., selection=[...]); selection=() states that nothing differs. "
            f"Its nodes are: {listing(sorted(parts.nodes))}."
        )
    roots = parts.nodes - {head for _, head in parts.edges} - parts.latent
    if alike := sorted(node for node in roots if re.fullmatch(r"s|S(\d+|_.+|['*]+)", node)):
        raise BayesTransportError(
            f"The diagram has {listing(alike)} beside 'S', and only 'S' is a selection node by "
            f"default. Say which are: SelectionDiagram(..., selection={['S', *alike]!r}), or "
            "selection=['S']."
        )
    return {"S"}


def sources(domains: object) -> dict[str, tuple[str, ...]]:
    """Each source's selection nodes, under its name or its number from 1."""
    if isinstance(domains, Mapping) and domains:
        return {str(name): names("domains", nodes) for name, nodes in domains.items()}
    listed = list(domains) if isinstance(domains, Iterable) else []
    if not listed or any(isinstance(nodes, str) for nodes in listed):
        raise BayesTransportError(
            f"domains={domains!r} must hold a list of selection nodes for each source, such as "
            "[['S1'], ['S2', 'S3']] or {'north': ['S1'], 'south': ['S2']}."
        )
    return {str(number): names("domains", nodes) for number, nodes in enumerate(listed, 1)}


def require_nodes(argument: str, wanted: Iterable[str], nodes: Set[str]) -> None:
    """Refuse a name that is not in the diagram."""
    for name in wanted:
        if name not in nodes:
            raise BayesTransportError(
                f"{argument} names {name!r}, which is not in the diagram. "
                f"{suggestion(name, sorted(nodes))}"
            )


def check(parts: Parts, selection: set[str]) -> None:
    """Refuse loops, cycles and arrows into selection nodes."""
    if both := selection & parts.latent:
        raise BayesTransportError(
            f"{listing(sorted(both))} cannot be both latent and a selection node. To say that "
            "something unmeasured differs, point a selection node at a latent one."
        )
    for arrow, edges in (("->", parts.edges), ("<->", parts.bidirected)):
        for a, b in sorted(edges):
            line = f" (line {parts.lines[a, b]})" if (a, b) in parts.lines else ""
            if a == b:
                raise BayesTransportError(
                    f"The diagram has a cycle: {a} {arrow} {b}{line}. Remove that arrow."
                )
            if b in selection or (arrow == "<->" and a in selection):
                raise BayesTransportError(
                    f"{a} {arrow} {b}{line} is an arrow into a selection node. A selection node "
                    "has no causes: it points at what differs between the populations. If age "
                    "decides who is in the trial, write S -> age."
                )
    sorter: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for tail, head in sorted(parts.edges):
        sorter.add(head, tail)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        raise BayesTransportError(
            f"The diagram has a cycle: {' -> '.join(error.args[1])}. Remove one of these arrows, "
            "or give a variable one node for each time at which it is measured."
        ) from None
