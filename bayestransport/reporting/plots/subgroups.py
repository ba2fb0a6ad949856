"""A picture of the effect in parts of the target."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from bayestransport.analysis.subgroups.effect_by import effect_by
from bayestransport.analysis.subgroups.small_groups import without_small_shares
from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.formatting import percent
from bayestransport.effects.groups.binning import Cut
from bayestransport.effects.result import Result
from bayestransport.regression.ability import regression_of
from bayestransport.reporting.plots import canvas
from bayestransport.reporting.plots.canvas import NESTED, Mark, Row, under_headings
from bayestransport.tables.columns import describe_covariate
from bayestransport.tables.formulas.expressions import columns_in

MOST_COLUMNS = 4


def modifier_columns(result: Result) -> list[str]:
    """The columns that the answer varies with, those whose mix differs most first."""
    description = result.estimand.description
    kind = "prognostic" if description.treatment is None else "modifier"
    reference, used = description.reference, list(description.reference.columns)
    if (regression := regression_of(description)) is not None:
        known = [*used, *result.estimand.adjusted_for]
        factors = [f for b in regression.of_kind(kind) for f in regression.terms[b.source].factors]
        used = [c for factor in factors for c in columns_in(factor.text, known)]
    columns = dict.fromkeys(c for c in (*reference.cells, *used) if c in reference.columns)
    balance = result.support.balance
    gaps = balance["standardized_difference"].abs().groupby(balance["column"]).max()
    return sorted(columns, key=lambda column: -gaps.get(column, 0.0))


def subgroup_tables(
    result: Result, by: str | Iterable[str] | None = None, *, public: bool = False, **options: Any
) -> list[pd.DataFrame]:
    """`effect_by` for each column, with the trial's own groups as the estimates
    "trial" and "raw". If `public`, the target's small groups are left out."""
    names = modifier_columns(result)[:MOST_COLUMNS] if by is None else by
    tables = []
    for column in [names] if isinstance(names, str) else names:
        cut: dict[str, Any] = {"bins": _shared_bins(result, column)} | options
        table, scale = (
            effect_by(result, column, **cut),
            options.get("scale") or result.natural_scale,
        )
        estimand = result.estimand
        if public:
            table = without_small_shares(table, estimand, column, cut["bins"])
            table = table.dropna(subset="share")
            if table.empty:
                continue
        contrasts = estimand.estimates(scale, options.get("arm"), options.get("versus")).values()
        if (
            column in estimand.description.reference.columns
            and estimand.is_known_in_trial(scale)
            # A network's papers have no subgroups of their own to show.
            and (not estimand.is_network or estimand.description.study_has_rows.any())
            # No trial observed an indirect comparison.
            and all(estimand.head_to_head(contrast) is not None for contrast in contrasts)
        ):
            cut["population"] = "trial"
            own = effect_by(result, column, **cut)
            if public:
                own = without_small_shares(own, estimand, column, population="trial")
            own = own.rename(index={"statistical": "trial"}, level="estimate")
            groups = table.index.droplevel("estimate")
            table = pd.concat([table, own[own.index.droplevel("estimate").isin(groups)]])
            table = table.iloc[pd.factorize(table.index.droplevel(-1))[0].argsort(kind="stable")]
        table.attrs = {"heading": result.estimand.heading(scale)}
        tables.append(table)
    return tables


def _shared_bins(result: Result, column: str) -> Floats | None:
    """Cuts at the trial's quartiles for a number with many values, so that the groups pair."""
    reference = result.estimand.description.reference
    if column not in reference.columns or (own := reference.patterns[column]).dtype != float:
        return None
    people = pd.Series(reference.counts.sum(axis=1), own.to_numpy())
    cut = Cut.learn(describe_covariate(own), people, None)
    return cut.starts if len(cut.labels) <= own.nunique() else None


def plot_subgroups(
    result: Result | pd.DataFrame | Sequence[pd.DataFrame],
    by: str | Iterable[str] | None = None,
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Each subgroup's effect in the target, under the trial's raw and partially pooled estimates.

    Parameters
    ----------
    result
        A result, or one or more tables from `effect_by`.
    by
        Columns to take one at a time. By default the four modifiers whose mix differs most.
    ax
        The axes to draw on. By default a new figure's.
    options
        For `effect_by`, such as `scale`, `arm` and `bins`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayestransport as bt
    >>> ax = bt.plot_subgroups(bt.example_result(), "prep")
    """
    if isinstance(result, Result):
        result = subgroup_tables(result, by, **options)
    tables: Sequence[Any] = result if isinstance(result, list | tuple) else [result]
    if not tables:
        raise BayesTransportError("The model has no modifiers. Name a column of the target in by=.")
    groups: dict[str, list[Row]] = {}
    for table in tables:
        canvas.require(table, pd.DataFrame, "effect_by", ("share", "mean", "lower", "upper"))
        columns, contrasts = table.index.names[1:-1], table.index.unique("contrast")
        for (contrast, *levels), part in table.groupby(table.index.droplevel(-1), sort=False):
            marks = part.droplevel(list(range(part.index.nlevels - 1)))
            label = f"{', '.join(map(str, levels))} ({percent(marks['share'].iloc[0])})"
            drops = {"raw": -0.3, "trial": -0.08} | dict.fromkeys(NESTED, 0.2 * (len(marks) > 2))
            kinds = marks.index if "total" in marks.index else marks.index.map(_in_trial)
            own = [
                Mark.of(k, r, drops[k]) for k, (_, r) in zip(kinds, marks.iterrows(), strict=True)
            ]
            heading = ", ".join(columns) + (f": {contrast}" if len(contrasts) > 1 else "")
            groups.setdefault(heading, []).append((label, own))
    ruler = canvas.Ruler.of(tables[0].attrs.get("heading"))
    names = {"trial": "Trial, modelled", "raw": "Trial, raw"}
    names |= {kind: f"Target, {kind}" for kind in NESTED}
    rows = under_headings(groups, always=True)
    pitch = 0.44 if any(len(marks or ()) > 2 for _, marks in rows) else 0.3
    return canvas.forest(ax, rows, ruler, names, pitch=pitch)


def _in_trial(estimate: str) -> str:
    return "trial" if estimate == "statistical" else estimate
