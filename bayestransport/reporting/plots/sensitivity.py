"""Pictures of how far an answer rests on its assumptions."""

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from bayestransport.analysis.sensitivity.tipping_point import TippingPoint
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.formatting import Numerals, decimals, exact
from bayestransport.reporting.plots import canvas
from bayestransport.reporting.plots.canvas import BLUE, GREY, INK, NESTED, ORANGE, SKY, Mark, Row


def delta_units(tipping: TippingPoint) -> str:
    description = tipping.contrast.estimand.description
    return description.link.units_for(description.outcome)


def delta_figure(tipping: TippingPoint, delta: float) -> str:
    """A delta in its units, and if those are logs as the factor that a report's words give."""
    text = Numerals()(delta)
    if tipping.contrast.estimand.description.link.name in ("identity", "probit") or abs(delta) > 99:
        return text
    return text and f"{text} (\N{MULTIPLICATION SIGN}{Numerals()(np.exp(delta))})"


def plot_tipping(tipping: TippingPoint, *, ax: Axes | None = None) -> Axes:
    """The effect and its statistical interval as the unmeasured difference grows.

    The result's own delta is marked, with the range of which it is 90% sure.

    Parameters
    ----------
    tipping
        From `tipping_point`.
    ax
        The axes to draw on. By default a new figure's.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayestransport as bt
    >>> ax = bt.plot_tipping(bt.tipping_point(bt.example_result(), threshold=5))
    """
    contrast = canvas.require(tipping, TippingPoint, "tipping_point").contrast
    curve = tipping.curve
    ax = canvas.axes(ax, 3.3)
    band = ax.fill_between(curve.index, curve["lower"], curve["upper"], color=SKY, alpha=0.6, lw=0)
    (median,) = ax.plot(curve.index, curve["median"], color=BLUE, linewidth=1.8)
    line = ax.axhline(tipping.threshold, color=ORANGE, linewidth=1.1, linestyle="--")
    canvas.reference(ax, 0.0)
    ruler = canvas.Ruler.of(contrast.estimand.heading(contrast.scale.name))
    key: list[tuple[Artist, str]] = [
        (median, "Median"),
        (band, f"{100 * contrast.probability:g}% statistical interval"),
        (line, ruler.threshold(tipping.threshold)),
    ]
    if tipping.reachable:
        (point,) = ax.plot(tipping.delta, tipping.threshold, "o", color=ORANGE, ms=7)
        key.append((point, f"Tipping point, {delta_figure(tipping, tipping.delta)}"))
    if tipping.assumed is not None:
        key += _mark_assumed(ax, tipping, *tipping.assumed)
    ruler.number(ax, "y")
    ax.margins(x=0)
    across = f"Unmeasured difference, in {delta_units(tipping)}"
    return canvas.finish(ax, across, ruler.label, key)


def _mark_assumed(
    ax: Axes, tipping: TippingPoint, low: float, centre: float, high: float
) -> list[tuple[Artist, str]]:
    contrast, deltas = tipping.contrast, tipping.curve.index
    low, high = np.clip([low, high], deltas.min(), deltas.max())
    span = ax.axvspan(low, high, color=GREY, alpha=0.14, linewidth=0, zorder=0)
    reported = contrast.scale.estimate(contrast.of(contrast.estimand.draws()))
    (point,) = ax.plot(centre, reported, "D", color=INK, mfc="none", ms=9, mew=1.3)
    write = Numerals(decimals(np.array([high - low]) / 10))
    return [(point, f"Assumed delta, {write(centre)}"), (span, "Its range, 90% sure")]


def plot_tipping_contour(
    tipping: TippingPoint,
    *,
    gaps: ArrayLike | None = None,
    interactions: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The median effect with one unmeasured modifier, by its prevalence and its strength.

    The shaded part is where the median has crossed the threshold.

    Parameters
    ----------
    tipping
        From `tipping_point`.
    gaps, interactions
        As for `TippingPoint.contour`.
    ax
        The axes to draw on. By default a new figure's.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayestransport as bt
    >>> ax = bt.plot_tipping_contour(bt.tipping_point(bt.example_result(), threshold=5))
    """
    contrast = canvas.require(tipping, TippingPoint, "tipping_point").contrast
    table = tipping.contour(gaps=gaps, interactions=interactions)
    grid = table["median"].groupby(level=["interaction", "gap"]).first().unstack()
    if min(grid.shape) < 2:
        raise BayesTransportError("A contour needs two or more gaps= and interactions=.")
    x, y, medians = grid.columns, grid.index, np.ma.masked_invalid(grid.to_numpy())
    ax = canvas.axes(ax, 3.9)
    lines = ax.contour(x, y, medians, 7, colors=GREY, linewidths=0.7, linestyles="solid")
    # The threshold's own line is drawn over its contour, and would strike a label through.
    levels = [level for level in lines.levels if not np.isclose(level, tipping.threshold, atol=0)]
    for text in ax.clabel(lines, levels, fmt=exact, fontsize=8.5):
        text.set_clip_on(False)
    label = contrast.estimand.title(contrast.scale.name)
    key: list[tuple[Artist, str]] = [(Line2D([], [], color=GREY, linewidth=0.7), label)]
    start = np.median(contrast.of(contrast.estimand.draws("statistical")))
    past = (medians - tipping.threshold) * (-1 if start > tipping.threshold else 1)
    if past.count() and past.max() > 0:
        ax.contourf(x, y, past, [0, past.max()], colors=[ORANGE], alpha=0.14)
        ax.contour(x, y, past, [0], colors=ORANGE, linewidths=1.8)
        patch = Patch(facecolor=(ORANGE, 0.14), edgecolor=ORANGE)
        side = "Below" if start > tipping.threshold else "Above"
        key.append((patch, f"{side} the threshold, {exact(tipping.threshold)}"))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    across = "Prevalence of the modifier, target minus trial"
    return canvas.finish(ax, across, f"What it adds, in {contrast.estimand.label}", key)


def plot_sensitivity(
    table: pd.DataFrame, *, threshold: float | None = None, ax: Axes | None = None
) -> Axes:
    """Both intervals under each scenario of `prior_sensitivity`.

    Parameters
    ----------
    table
        From `prior_sensitivity`.
    threshold
        A value of the effect to mark.
    ax
        The axes to draw on. By default a new figure's.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayestransport as bt
    >>> table = bt.prior_sensitivity(bt.example_result(), unmeasured=[-1, -6], progress=False)
    >>> ax = bt.plot_sensitivity(table, threshold=5)
    """
    canvas.require(table, pd.DataFrame, "prior_sensitivity", ("effect", "total_lower"))
    rows: list[Row] = []
    for name, row in table.iterrows():
        *contrast, scenario = name if isinstance(name, tuple) else (name,)
        if contrast and (contrast[0], None) not in rows:
            rows.append((contrast[0], None))
        marks = [
            Mark("statistical", np.nan, row["statistical_lower"], row["statistical_upper"]),
            Mark("total", row["effect"], row["total_lower"], row["total_upper"]),
        ]
        rows.append((f"{scenario}{(' (failed)' if pd.isna(row['effect']) else '')}", marks))
    ruler = canvas.Ruler.of(table.attrs.get("heading"))
    return canvas.forest(ax, rows, ruler, NESTED, threshold=threshold)
