"""Assignment as an instrument for the treatment that was received."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bayestransport.core.errors import BayesTransportError
from bayestransport.evidence.source import Source
from bayestransport.evidence.trial import Trial
from bayestransport.regression.priors.stated import Priors
from bayestransport.regression.structure.formula import Formula

if TYPE_CHECKING:
    from bayestransport.graph.diagram import SelectionDiagram


def received_columns(sources: Sequence[Source]) -> tuple[str, ...]:
    """The one column that every source names in `received=`, or none."""
    names = {source.received if isinstance(source, Trial) else () for source in sources}
    if len(names) > 1:
        raise BayesTransportError(
            "received= needs every source to be a Trial that names the same column. Rename it, or "
            "leave received= out of all of them."
        )
    if any(names) and any(source.observational for source in sources):
        raise BayesTransportError(
            "received= rests on randomized assignment, so it does not suit observational=True."
        )
    return names.pop()


def _require_suits(column: str, mediators: Sequence[str], priors: Priors | None) -> None:
    if mediators:
        raise BayesTransportError(
            f"received={column!r} cannot be combined with mediators=. Give one of them."
        )
    if priors is not None and priors.effect is not None:
        raise BayesTransportError(
            f"With received={column!r} no one coefficient is the effect, so a prior for effect "
            "has nothing to act on. Leave it out."
        )


def for_the_offer(
    diagram: "SelectionDiagram", received: Sequence[str], treatment: Any, outcome: str
) -> "SelectionDiagram":
    """The diagram without differences in uptake itself, for which `uptake=` answers."""
    if (column := next((name for name in received if name in diagram.nodes), None)) is None:
        return diagram
    diagram.randomized(treatment=treatment, outcome=outcome)
    if outcome in diagram.graph.without([column]).descendants([treatment]):
        raise BayesTransportError(
            f"received={column!r} assumes that {treatment!r} acts on {outcome!r} only through it, "
            "but the diagram has another directed path. Remove that path if you believe so. "
            "Otherwise leave received= out, for the effect of the offer alone."
        )
    edges = [(a, b) for a, b in diagram.edges if b != column or a not in diagram.selection]
    return diagram.from_dict(diagram.to_dict() | {"edges": edges})


def with_received(
    formula: Formula,
    column: str,
    mediators: Sequence[str],
    priors: Priors | None,
    *,
    flexible: bool,
) -> Formula:
    """The outcome's terms given what was received, which only serves to carry its uncertainty.

    Every term modifies, since whatever changes uptake changes the offer's effect. A flexible model
    finds for itself any products with the column.
    """
    _require_suits(column, mediators, priors)
    if column in formula.columns:
        raise BayesTransportError(
            f"{column!r} is the trial's received, so it cannot be in a term. The model adds it."
        )
    products = () if flexible else (tuple(sorted((*term, column))) for term in formula.terms)
    terms = sorted([*formula.terms, (column,), *products], key=lambda term: (len(term), term))
    columns = tuple(sorted((*formula.columns, column)))
    return replace(
        formula,
        terms=tuple(terms),
        modifiers=frozenset(terms),
        columns=columns,
        modifier_columns=columns,
    )
