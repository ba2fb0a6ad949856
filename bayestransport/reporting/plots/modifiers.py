"""The modifiers that matter most, each with its curve."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayestransport.analysis.modifiers import modifier_curve, modifier_importance
from bayestransport.core.errors import BayesTransportError
from bayestransport.effects.result import Result
from bayestransport.regression.fitting import Fit
from bayestransport.reporting.plots import canvas

_PANELS, _ACROSS = 6, 3
_MOST_LABELS = 12


def plot_modifiers(
    fit: Fit | Result,
    by: str | Iterable[str] | None = None,
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """How the effect varies along each modifier, on one vertical scale, the largest first.

    A curve is dashed beyond the trial's range. With several arms it is for the first contrast,
    unless `arm` names another.

    Parameters
    ----------
    fit
        A fit, or a result, whose target's values are then covered too.
    by
        The modifiers to draw. By default the six that lead `modifier_importance`.
    ax
        Axes whose place the panels share.
    options
        For `modifier_curve`: `arm`, `versus` and `probability`.

    Returns
    -------
    Axes
        The first panel.

    Examples
    --------
    >>> import bayestransport as bt
    >>> ax = bt.plot_modifiers(bt.example_result(), "prep")
    """
    ranked = modifier_importance(fit, **options)
    contrasts = ranked.index.unique("contrast")
    if by is None:
        columns = (fit.fit if isinstance(fit, Result) else fit).description.reference.columns
        by = [name for name in ranked.loc[contrasts[0]].index if name in columns][:_PANELS]
    names = [by] if isinstance(by, str) else list(by)
    curves = [modifier_curve(fit, name, **options) for name in names]
    if not curves:
        raise BayesTransportError("There is no modifier to draw. Name one in by=.")
    panels = _panels(ax, len(curves))
    for position, (panel, curve) in enumerate(zip(panels, curves, strict=True)):
        _draw(panel, curve.loc[contrasts[0]], len(curves))
        panel.axhline(0, color=canvas.GREY, linewidth=0.8, zorder=1)
        canvas.finish(panel, canvas.wrap(curve.index.names[1], 20))
        label = curve.attrs["heading"] if position % _ACROSS == 0 else ""
        panel.set_ylabel(canvas.wrap(label, 22), size=canvas.FONT, parse_math=False)
        panel.tick_params(labelleft=bool(label))
    if len(contrasts) > 1:
        title = canvas.wrap(contrasts[0], 22, 2)
        panels[0].set_title(title, loc="left", size=canvas.FONT, parse_math=False, usetex=False)
    return panels[0]


def _panels(ax: Axes | None, count: int) -> list[Axes]:
    rows = -(-count // _ACROSS)
    ax = canvas.axes(ax, 0.6 + 2.4 * rows)
    if count == 1:
        return [ax]
    if (place := ax.get_subplotspec()) is None:
        raise BayesTransportError("These axes cannot be divided. Name one modifier in by=.")
    grid = place.subgridspec(rows, min(count, _ACROSS))
    ax.set_subplotspec(grid[0])
    return [ax, *(ax.figure.add_subplot(grid[k], sharey=ax) for k in range(1, count))]


def _draw(ax: Axes, curve: pd.DataFrame, panels: int) -> None:
    """A band along a number, or an interval at each of a few values."""
    mean, lower, upper = (curve[name].to_numpy() for name in ("mean", "lower", "upper"))
    if len(curve) > _MOST_LABELS and pd.api.types.is_float_dtype(curve.index):
        ax.fill_between(curve.index, lower, upper, color=canvas.SKY, alpha=0.5, linewidth=0)
        ax.plot(curve.index, mean, color=canvas.BLUE, linestyle="--", linewidth=1)
        ax.plot(curve.index, np.where(curve["in_trial"], mean, np.nan), color=canvas.BLUE)
        ax.locator_params(axis="x", nbins=4)
        return
    places, step = np.arange(len(curve)), -(-len(curve) // 8)
    labels = [f"{v:g}" if isinstance(v, float) else canvas.wrap(v, 10, 1) for v in curve.index]
    turn = 90 if max(map(len, labels)) * len(labels) * min(panels, _ACROSS) > 42 else 0
    ax.set_xticks(places[::step], labels[::step], rotation=turn, parse_math=False, usetex=False)
    ax.set_xlim(-0.5, len(curve) - 0.5)
    ax.vlines(places, lower, upper, canvas.BLUE)
    ax.plot(places, mean, "o", color=canvas.BLUE, markersize=4)
