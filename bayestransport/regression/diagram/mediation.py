"""Mediators, such as attendance, through which the target's own distribution carries the effect."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.evidence.reference import Reference
from bayestransport.evidence.sampling_weights import require_unweighted
from bayestransport.regression.diagram.question import Question
from bayestransport.regression.sources.pooling import Pooled, summarize


@dataclass(frozen=True, eq=False)
class Mediation:
    """The mediators, the covariates on which they depend, and the trial's counts of both."""

    columns: tuple[str, ...]
    given: tuple[str, ...]
    reason: str
    trial: Reference


def set_apart(
    pooled: Pooled, mediators: Sequence[str], question: Question
) -> tuple[Pooled, Mediation | None]:
    """The evidence by baseline covariates alone, if the diagram licenses the mediator formula."""
    if not mediators:
        return pooled, None
    from bayestransport.graph.sharing import check_mediators

    require_unweighted(pooled.people, "mediators=", "Leave out one or the other.")
    assert question.diagram is not None
    assert question.treatment is not None
    people, reference = pooled.people, pooled.reference
    baseline = [column for column in reference.columns if column not in mediators]
    licence = check_mediators(
        question.diagram,
        treatment=question.treatment,
        outcome=question.outcome,
        mediators=mediators,
        covariates=baseline,
    )
    if not licence.licensed:
        raise BayesTransportError(licence.reason)
    if numeric := [
        c.name for c in reference.covariates if c.name in licence.given and c.levels is None
    ]:
        raise BayesTransportError(
            f"In the diagram the mediators depend on {listing(numeric)}, so their distribution "
            "must be stated within its levels. Group it into bands, or name it in subgroups= if "
            "it has few values."
        )
    trial, _ = summarize(
        replace(people, covariates=people.covariates[sorted({*mediators, *licence.given})])
    )
    plain, pattern = summarize(replace(people, covariates=people.covariates[baseline]))
    cells, modifiers = (
        tuple(c for c in names if c in baseline) for names in (reference.cells, reference.modifiers)
    )
    apart = replace(
        pooled, reference=replace(plain, cells=cells, modifiers=modifiers), pattern=pattern
    )
    return apart, Mediation(tuple(mediators), licence.given, licence.reason, trial)
