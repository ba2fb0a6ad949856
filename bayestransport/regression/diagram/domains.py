"""Sources with selection nodes of their own: a mechanism is pooled only where it is shared."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bayestransport.core.errors import BayesTransportError, suggestion, warn
from bayestransport.evidence.source import Source
from bayestransport.regression.diagram.question import Question
from bayestransport.tables.labels import Label, label_key

if TYPE_CHECKING:
    from bayestransport.graph.diagram import SelectionDiagram


@dataclass(frozen=True)
class Domain:
    """One study: how it differs from the target, and whether its outcomes are used, and why."""

    study: Label
    selection: tuple[str, ...]
    is_used: bool
    reason: str


def judge_domains(
    sources: Sequence[Source], question: Question, columns: Sequence[str], domains: Any
) -> tuple[Domain, ...]:
    """A verdict for each study.

    One that `domains` omits has all of the diagram's selection nodes.
    """
    if not domains:
        return ()
    if question.diagram is None or not isinstance(domains, Mapping):
        raise BayesTransportError(
            "domains= needs diagram=, and maps each source's name or study's label to its "
            "selection nodes, "
            "as in {'north': ['S1'], 'south': ['S2']}."
        )
    from bayestransport.graph.sharing import outcome_sharing

    diagram, stated = question.diagram, {label_key(name): nodes for name, nodes in domains.items()}
    names = [name for source in sources for name in (source.name, *source.studies)]
    for name in domains:
        if label_key(name) not in map(label_key, names):
            raise BayesTransportError(
                f"domains= names {name!r}, which is no source or study. "
                f"{suggestion(name, dict.fromkeys(names))}"
            )
    found = []
    for source in sources:
        for study in source.studies:
            nodes = stated.get(
                label_key(study), stated.get(label_key(source.name), diagram.selection)
            )
            own = tuple(diagram.own_selection([nodes] if isinstance(nodes, str) else nodes))
            sharing = outcome_sharing(
                diagram,
                treatment=question.treatment,
                outcome=question.outcome,
                columns=columns,
                selection=own,
            )
            found.append((study, own, sharing))
    # If none shares it, all stay: `transport` then refuses, or goes on by the user's own
    # assumption.
    none = not any(sharing.shared for *_, sharing in found)
    return tuple(
        Domain(study, own, sharing.shared or none, sharing.reason) for study, own, sharing in found
    )


def sharing_sources(
    sources: Sequence[Source], domains: Iterable[Domain]
) -> tuple[tuple[Source, ...], tuple[str, ...]]:
    """The evidence whose outcomes carry over to the target, and a warning for the rest."""
    kept, warnings = tuple(sources), []
    for domain in domains:
        if not domain.is_used:
            kept = tuple(
                rest for source in kept if (rest := source.without_study(domain.study)) is not None
            )
            warnings.append(
                warn(
                    f"The outcomes of {domain.study!r} are not used: "
                    f"they do not carry over to the target ({domain.reason})."
                )
            )
    return kept, tuple(warnings)


def diagram_of_used(diagram: "SelectionDiagram", domains: Sequence[Domain]) -> "SelectionDiagram":
    """The diagram without the arrows of selection nodes that only unused studies have."""
    idle = set(diagram.selection) - {
        node for domain in domains if domain.is_used for node in domain.selection
    }
    if not domains or not idle:
        return diagram
    parts = diagram.to_dict()
    return diagram.from_dict(
        parts | {"edges": [edge for edge in parts["edges"] if edge[0] not in idle]}
    )
