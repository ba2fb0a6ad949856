"""What the populations share, as a table that follows what the code does."""

from typing import NamedTuple

import pandas as pd

from bayestransport.regression.description import Description
from bayestransport.regression.diagram.domains import diagram_of_used
from bayestransport.regression.network import is_chain
from bayestransport.regression.structure.predictor import STUDY_KINDS

SHARED, SPECIFIC = "shared", "specific"


class Row(NamedTuple):
    status: str
    learned_from: str
    decided_by: str


def distribution_of(column: str) -> str:
    return f"distribution of {column}"


def sharing_rows(description: Description) -> dict[str, Row]:
    """The rows that hold for any target."""
    from bayestransport.graph.sharing import covariate_sharing, outcome_sharing

    diagram, treatment = (
        diagram_of_used(description.offer_diagram, description.domains),
        description.treatment,
    )
    implied = "" if description.has_diagram else " (implied: no diagram was given)"
    mediators = description.named_mediators
    rows = {}
    for column in (*(description.donors or description.reference).columns, *mediators):
        parents = [a for a, b in diagram.edges if b == column and a in description.measured]
        sharing = covariate_sharing(
            diagram, column, given=parents, treatment=treatment if column in mediators else None
        )
        target = "the target, by arm" if column in mediators else "the target"
        source = f"{target}; if it lacks this, the trial" if sharing.shared else target
        rows[distribution_of(column)] = Row(
            SHARED if sharing.shared else SPECIFIC, source, sharing.reason + implied
        )
    columns = [*description.reference.columns, *mediators]
    sharing = outcome_sharing(
        diagram, treatment=treatment, outcome=description.outcome, columns=columns
    )
    used = [str(domain.study) for domain in description.domains if domain.is_used]
    row = Row(SHARED, ", ".join(used) or "the trial", sharing.reason + implied)
    if not sharing.shared:
        row = Row(
            SPECIFIC, "nothing: transport needs baseline= or your own unmeasured=", sharing.reason
        )
    rows["baseline"] = (
        row._replace(learned_from="nothing: published effects have none")
        if description.contrast_scale
        else row
    )
    if treatment is not None:
        rows["subgroup effects"] = row
    for domain in description.domains:
        status = (
            Row(SHARED, "pooled", domain.reason)
            if domain.is_used
            else Row(SPECIFIC, "not used", domain.reason)
        )
        rows[f"outcomes of {domain.study}"] = status
    several = any(map(description.outcome_model.between_studies, STUDY_KINDS))
    several = several and not is_chain(description)
    source = "the spread between studies" if several else "nothing: it is assumed"
    return rows | {"delta": Row(SPECIFIC, source, "whatever the diagram leaves out")}


def sharing_table(rows: dict[str, Row]) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="component"))
