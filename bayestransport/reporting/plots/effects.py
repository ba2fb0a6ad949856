"""Pictures of a transported effect."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from bayestransport.analysis.decisions.thresholds import require_threshold
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.core.formatting import Numerals, percent
from bayestransport.effects.result import Result, estimand_of
from bayestransport.reporting.plots import canvas
from bayestransport.reporting.plots.canvas import NESTED, Mark, Row, under_headings
from bayestransport.tables.labels import Label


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
    rows = under_headings(groups)
    ruler = canvas.Ruler.of(first.estimand.heading(scale))
    if len(groups) == 1 and first.estimand.has_treatment:
        ruler = replace(ruler, label=f"{ruler.label}, {next(iter(groups))}")
    totals = table[table.index.isin(["target, total", "supported, total"], level="estimate")]
    has_room = len(rows) <= 5
    return canvas.forest(
        ax,
        rows,
        ruler,
        {kind: f"{100 * probability:g}% {kind}" for kind in NESTED},
        threshold=threshold,
        pitch=0.72 if has_room else 0.26,
        numerals=Numerals.suiting(totals, ruler.null or 0.0, ruler.per) if has_room else None,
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
    rows = under_headings(groups)
    ax, places = canvas.labelled_rows(ax, rows, 0.28)
    bars = [(y, marks[0]) for y, (_, marks) in zip(places, rows, strict=True) if marks]
    colours = [canvas.BLUE if mark.kind == "delta" else canvas.SKY for _, mark in bars]
    drawn = ax.barh([y for y, _ in bars], [mark.centre for _, mark in bars], 0.6, color=colours)
    ax.bar_label(drawn, [percent(mark.centre) for _, mark in bars], padding=3, size=canvas.FONT)
    ax.margins(x=0.2)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return canvas.finish(ax, f"Share of the variance in {result.name}")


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
    ruler = canvas.Ruler.of(table.attrs.get("heading"))
    groups: dict[str, list[Row]] = {}
    for study, row in table.dropna(subset="predicted").iterrows():
        seen, se = row["observed"], row["se"] * np.array([-1.0, 1.0])
        # A ratio's `se` is in its own units, and its bar is symmetric in the log.
        ends = seen * np.exp(se / seen) if ruler.null == 1 else seen + se
        is_missed = pd.notna(row["covered"]) and not row["covered"]
        marks = [
            Mark("statistical", np.nan, row["statistical_lower"], row["statistical_upper"], -0.15),
            Mark("total", row["predicted"], row["lower"], row["upper"], -0.15),
            Mark("missed" if is_missed else "observed", seen, ends[0], ends[1], 0.25),
        ]
        groups.setdefault(row["contrast"], []).append((str(study), marks))
    names = {kind: f"Predicted, {kind}" for kind in NESTED}
    names |= {"observed": "Observed \N{PLUS-MINUS SIGN} 1 SE", "missed": "Observed, missed"}
    return canvas.forest(ax, under_headings(groups), ruler, names, pitch=0.3)
