"""Pictures of a transported effect."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from bayestransport.analysis.decisions.thresholds import require_threshold
from bayestransport.analysis.kaplan_meier import kaplan_meier
from bayestransport.analysis.subgroups.effect_by import effect_by
from bayestransport.analysis.subgroups.small_groups import without_small_shares
from bayestransport.analysis.survival_curves import survival_curves
from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, listing, require_choice
from bayestransport.core.formatting import Numerals, percent
from bayestransport.effects.binning import Cut
from bayestransport.effects.result import Result, estimand_of
from bayestransport.regression.ability import regression_of
from bayestransport.reporting.plots import canvas
from bayestransport.reporting.plots.canvas import NESTED, Mark, Row
from bayestransport.tables.columns import describe_covariate
from bayestransport.tables.formulas.expressions import columns_in
from bayestransport.tables.labels import Label

MOST_COLUMNS = 4
_DASHES = ("--", "-", "-.", ":", (0, (6, 1, 1, 1, 1, 1)), (0, (8, 2)), (0, (2, 3)))


def plot_effects(
    result: Result | Mapping[str, Result],
    *,
    scale: str | None = None,
    arm: Label | None = None,
    versus: Label | None = None,
    threshold: float | None = None,
    probability: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The trial's effect above the target's, whose two intervals are nested.

    Parameters
    ----------
    result
        One result, or several of the same quantity by name.
    scale
        As for `Result.effect`. By default the difference, or the only scale that the evidence
        allows.
    arm, versus
        The arms to compare, as for `Result.effect`.
    threshold
        A value on `scale` to mark.
    probability
        That of the intervals.
    ax
        The axes to draw on. By default a new figure's.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayestransport as bt
    >>> ax = bt.plot_effects(bt.example_result(), threshold=5)
    """
    named = dict(result) if isinstance(result, Mapping) and result else {"": result}
    results = {name: canvas.require(one, Result, "transport") for name, one in named.items()}
    first = next(iter(results.values()))
    scale = scale or first.natural_scale
    if len(labels := {one.estimand.title(scale) for one in results.values()}) > 1:
        raise BayesTransportError(f"One axis cannot hold {listing(sorted(labels))}. Plot each.")
    if threshold is not None:
        threshold = require_threshold(first.estimand, threshold, scale)
    groups: dict[str, list[Row]] = {}
    for name, one in results.items():
        table = one.summary(scale, arm=arm, versus=versus, probability=probability)
        for contrast, part in table.groupby(level="contrast", sort=False):
            own = groups.setdefault(contrast, [])
            own += [row for row in _effect_rows(one, name, part.droplevel(0)) if row not in own]
    rows = _under_headings(groups)
    null = None if not first.estimand.has_treatment else first.estimand.scale(scale).null
    label = labels.pop() + (f", {next(iter(groups))}" * (len(groups) == 1 and null is not None))
    totals = table[table.index.isin(["target, total", "supported, total"], level="estimate")]
    has_room = len(rows) <= 5
    return canvas.forest(
        ax,
        rows,
        label,
        {kind: f"{100 * probability:g}% {kind}" for kind in NESTED},
        null=null,
        threshold=threshold,
        pitch=0.72 if has_room else 0.26,
        numerals=Numerals.suiting(totals, null or 0.0) if has_room else None,
    )


def _effect_rows(result: Result, name: str, table: pd.DataFrame) -> list[Row]:
    rows: list[Row] = []
    if "trial" in table.index:
        rows.append((trial_name(result), [Mark.of("trial", table.loc["trial"])]))
    whole = f"{name} (supported part only)" if name and result.is_restricted else name
    whole = str(whole or result.name)
    parts = {"target": whole, "supported": f"{whole}, supported part"}
    for part, label in ({"supported": whole} if result.is_restricted else parts).items():
        if f"{part}, total" in table.index:
            rows.append((label, [Mark.of(k, table.loc[f"{part}, {k}"]) for k in NESTED]))
    return rows


def trial_name(result: Result) -> str:
    name = result.estimand.description.name
    role = "source" if not result.estimand.has_treatment else "trial"
    return name if role in name.lower() else f"{name} ({role})"


def _under_headings(groups: Mapping[str, list[Row]], *, always: bool = False) -> list[Row]:
    is_headed = always or len(groups) > 1
    return [row for name, own in groups.items() for row in [(name, None)] * is_headed + own]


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
            heading = ", ".join(columns) + f": {contrast}" * (len(contrasts) > 1)
            groups.setdefault(heading, []).append((label, own))
    label, null = canvas.axis_of(tables[0])
    names = {"trial": "Trial, modelled", "raw": "Trial, raw"}
    names |= {kind: f"Target, {kind}" for kind in NESTED}
    rows = _under_headings(groups, always=True)
    pitch = 0.44 if any(len(marks or ()) > 2 for _, marks in rows) else 0.3
    return canvas.forest(ax, rows, label, names, null=null, pitch=pitch)


def _in_trial(estimate: str) -> str:
    return "trial" if estimate == "statistical" else estimate


def plot_uncertainty(
    result: Result,
    *,
    scale: str | None = None,
    arm: Label | None = None,
    versus: Label | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each source's share of the variance. A remainder of under 1% is not drawn.

    Parameters
    ----------
    result
        From `transport` or `load`.
    scale
        As for `Result.effect`. By default the difference, or the only scale that the evidence
        allows.
    arm, versus
        The arms to compare, as for `Result.effect`.
    ax
        The axes to draw on. By default a new figure's.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayestransport as bt
    >>> ax = bt.plot_uncertainty(bt.example_result())
    """
    delta = [component.label for component in estimand_of(result).delta]
    table = result.uncertainty(scale, arm=arm, versus=versus).drop("total", level="source")
    groups: dict[str, list[Row]] = {}
    for (contrast, source), share in table["share"].items():
        if source != "remainder" or abs(share) >= 0.01:
            kind = "delta" if source in delta else "other"
            groups.setdefault(contrast, []).append((source, [Mark(kind, share)]))
    rows = _under_headings(groups)
    ax, places = canvas.labelled_rows(ax, rows, 0.28)
    bars = [(y, marks[0]) for y, (_, marks) in zip(places, rows, strict=True) if marks]
    colours = [canvas.BLUE if mark.kind == "delta" else canvas.SKY for _, mark in bars]
    drawn = ax.barh([y for y, _ in bars], [mark.centre for _, mark in bars], 0.6, color=colours)
    ax.bar_label(drawn, [percent(mark.centre) for _, mark in bars], padding=3, size=canvas.FONT)
    ax.margins(x=0.2)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return canvas.finish(ax, f"Share of the variance in {result.name}")


def plot_survival(
    result: Result,
    *,
    population: str = "target",
    uncertainty: str = "total",
    times: ArrayLike | None = None,
    probability: float = 0.95,
    observed: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each arm's survival curve and its statistical band, inside thin lines at the total limits.

    A result of `IncidenceAt` shows the cumulative incidence.

    Parameters
    ----------
    result, population, times, probability
        As for `survival_curves`.
    uncertainty
        "statistical" leaves delta out.
    observed
        With `population="trial"`, adds the Kaplan-Meier or Aalen-Johansen estimates as dots. Each
        dot adds at least ten events, and has ten people still at risk.
    ax
        Where to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayestransport as bt
    >>> ax = bt.plot_survival(bt.example_result("months"), population="trial", observed=True)
    """
    incidence = estimand_of(result).quantity.rises
    require_choice("uncertainty", uncertainty, NESTED)
    if observed and population != "trial":
        raise BayesTransportError("observed=True shows the trial. Give population='trial' too.")
    table = survival_curves(
        result, times=times, population=population, probability=probability, incidence=incidence
    )
    arms = result.estimand.arms
    uncertainty = "statistical" if population == "trial" else uncertainty
    ax = canvas.axes(ax, 3.6 + 0.1 * len(arms))
    key: list[tuple[Artist, str]] = []
    curves = dict(iter(table.reset_index("time").groupby(["arm", "uncertainty"], sort=False)))
    alpha = 0.2 if len(arms) <= 3 else 0.08
    for position, arm in enumerate(arms):
        colour = canvas.SERIES[position % len(canvas.SERIES)]
        inner, own = curves[arm, "statistical"], curves[arm, uncertainty]
        ax.fill_between(
            *inner[["time", "lower", "upper"]].T.values, color=colour, alpha=alpha, lw=0
        )
        style: dict[str, Any] = {"color": colour, "linestyle": _DASHES[position % len(_DASHES)]}
        (line,) = ax.plot(own["time"], own["mean"], linewidth=2, **style)
        if uncertainty == "total":
            ax.plot(own["time"], own[["lower", "upper"]], linewidth=0.6, alpha=0.7, **style)
        key += [(line, result.estimand.arm_name(arm))] * (len(arms) > 1)
    mass = f"{100 * probability:g}%"
    key.append((Patch(color=canvas.GREY, alpha=0.2, linewidth=0), f"{mass} statistical band"))
    if uncertainty == "total":
        key.append((Line2D([], [], color=canvas.GREY, linewidth=0.6), f"{mass} total limits"))
    if observed:
        key.append(_add_observed(ax, result, table.index.get_level_values("time").max()))
    ax.margins(x=0)
    ax.set_ylim(max(ax.get_ylim()[0], 0), min(ax.get_ylim()[1], 1.005) if incidence else 1.005)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    whom = result.estimand.description.name if population == "trial" else result.name
    whom += " (supported part only)" * (population == "supported" and not result.is_restricted)
    what = "Cumulative incidence" if incidence else "Free of the event"
    return canvas.finish(ax, result.estimand.description.outcome, f"{what} in {whom}", key)


def _add_observed(ax: Axes, result: Result, end: float) -> tuple[Artist, str]:
    """Draw the trial's own estimates, and return their entry in the key."""
    incidence = result.estimand.quantity.rises
    seen = kaplan_meier(result.estimand, end, incidence=incidence)
    style: dict[str, Any] = {"marker": "o", "markersize": 3.5, "linestyle": "none"}
    for position, arm in enumerate(result.estimand.arms):
        own, colour = seen[seen["arm"] == arm], canvas.SERIES[position % len(canvas.SERIES)]
        ax.plot(own["time"], own["estimate"], color=colour, clip_on=False, **style)
    name = "Aalen-Johansen" if incidence else "Kaplan-Meier"
    return Line2D([], [], color=canvas.GREY, **style), name


def plot_held_out(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """What `leave_one_study_out` predicted for each study, and what that study observed.

    An observed effect has a bar of one standard error each way, and is hollow if it was missed.

    Parameters
    ----------
    table
        From `leave_one_study_out`.
    ax
        The axes to draw on. By default a new figure's.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayestransport as bt
    >>> table = {"study": [1, 2, 3], "d": [1.0, 1.4, 0.7], "se": [0.3, 0.3, 0.4]}
    >>> effects = bt.PublishedEffects(
    ...     table, estimate="d", se="se", scale="difference", study="study"
    ... )
    >>> fit = bt.fit(bt.Model(effects), seed=1, draws=250)
    >>> ax = bt.plot_held_out(bt.leave_one_study_out(fit))
    """
    canvas.require(table, pd.DataFrame, "leave_one_study_out", ("predicted", "observed", "covered"))
    label, null = canvas.axis_of(table)
    groups: dict[str, list[Row]] = {}
    for study, row in table.dropna(subset="predicted").iterrows():
        seen, se = row["observed"], row["se"] * np.array([-1.0, 1.0])
        # A ratio's `se` is in its own units, and its bar is symmetric in the log.
        ends = seen * np.exp(se / seen) if null == 1 else seen + se
        is_missed = pd.notna(row["covered"]) and not row["covered"]
        marks = [
            Mark("statistical", np.nan, row["statistical_lower"], row["statistical_upper"], -0.15),
            Mark("total", row["predicted"], row["lower"], row["upper"], -0.15),
            Mark("missed" if is_missed else "observed", seen, ends[0], ends[1], 0.25),
        ]
        groups.setdefault(row["contrast"], []).append((str(study), marks))
    names = {kind: f"Predicted, {kind}" for kind in NESTED}
    names |= {"observed": "Observed \N{PLUS-MINUS SIGN} 1 SE", "missed": "Observed, missed"}
    return canvas.forest(ax, _under_headings(groups), label, names, null=null, pitch=0.3)
