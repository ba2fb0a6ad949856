"""What a model asks of its diagram."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bayestransport.evidence.source import Source
from bayestransport.evidence.trial import Trial
from bayestransport.regression.sources.combining import leading
from bayestransport.regression.uptake.instrument import for_the_offer, received_columns
from bayestransport.tables.columns import match_column

if TYPE_CHECKING:
    from bayestransport.graph.diagram import SelectionDiagram


@dataclass(frozen=True)
class Question:
    """The diagram's treatment and outcome, and the covariates that were measured.

    `received` holds the column of the treatment taken, if one was named. The `diagram` as it was
    `drawn` may then say that uptake differs, which no choice of terms can answer for.
    """

    diagram: "SelectionDiagram | None"
    treatment: str | None
    outcome: str
    measured: tuple[str, ...]
    received: tuple[str, ...] = ()
    drawn: "SelectionDiagram | None" = None

    @classmethod
    def of(cls, sources: Sequence[Source], diagram: Any) -> "Question":
        first, received = leading(sources), received_columns(sources)
        # Published evidence that omits a column is an error later, not a reason to do without it.
        alike: list[Source] = [source for source in sources if isinstance(source, Trial)] or [first]
        measured = tuple(
            c for c in first.columns if all(match_column(s.columns, c) for s in alike[1:])
        )
        if diagram is None:
            return cls(None, first.treatment, first.outcome, measured, received)
        from bayestransport.graph.diagram import SelectionDiagram

        diagram = diagram if isinstance(diagram, SelectionDiagram) else SelectionDiagram(diagram)
        treatment, outcome = first.treatment, first.outcome
        if not isinstance(first, Trial):  # a paper's table has no column for either
            graph = diagram.to_networkx()
            spare = [
                n
                for n in diagram.nodes
                if n not in {*measured, *diagram.selection, *diagram.latent}
            ]
            treatment = _node(
                treatment,
                [n for n in spare if graph.out_degree(n) and not graph.in_degree(n)],
                diagram,
            )
            outcome = _node(
                outcome,
                [n for n in spare if graph.in_degree(n) and not graph.out_degree(n)],
                diagram,
            )
        offer = for_the_offer(diagram, received, treatment, outcome)
        return cls(offer, treatment, outcome, measured, received, diagram)

    @property
    def names(self) -> dict[str, Any]:
        return {"treatment": self.treatment, "outcome": self.outcome, "measured": self.measured}


def _node(name: Any, candidates: Sequence[str], diagram: "SelectionDiagram") -> Any:
    return candidates[0] if name not in diagram.nodes and len(candidates) == 1 else name
