"""Pictures of a network of studies."""

from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayestransport.analysis.networks.deviance import require_network
from bayestransport.analysis.networks.studies import observed_effects, usual_scale
from bayestransport.core.errors import BayesTransportError
from bayestransport.effects.output.annotated import require_probability, summarize_draws
from bayestransport.effects.result import Result, estimand_of
from bayestransport.effects.target.own_population import OWN
from bayestransport.regression.fitting import Fit, require_model
from bayestransport.regression.model import Model
from bayestransport.regression.sources.combining import Evidence
from bayestransport.reporting.plots import canvas
from bayestransport.reporting.plots.canvas import NESTED, Mark, Row
from bayestransport.tables.labels import Label

_MOST_NUMBERED = 45


def plot_network(model: Model | Fit | Result, *, ax: Axes | None = None) -> Axes:
    """The arms, sized by their people, and a line for each comparison with its number of studies.

    Parameters
    ----------
    model
        A `Model`, or its fit or result.
    ax
        The axes to draw on. By default a new figure's.

    Returns
    -------
    Axes

    Examples
    --------
    >>> import bayestransport as bt
    >>> table = {"study": [1, 2], "drug": ["A", "B"], "d": [1.0, 3.0], "se": [0.1, 0.1]}
    >>> effects = bt.PublishedEffects(
    ...     table, estimate="d", se="se", scale="difference", study="study", arm="drug"
    ... )
    >>> ax = bt.plot_network(bt.Model(effects))
    """
    subject = model.fit if isinstance(model, Result) else model
    if not isinstance(subject, Model):
        subject = canvas.require(subject, Fit, "Model, fit or transport")
    description = subject.description
    if (sizes := description.study_arms) is None or sizes.shape[1] < 2:
        raise BayesTransportError(
            "A network needs arms, and their sizes in each study. Give the evidence a treatment, "
            "or fit again if this came from an older file."
        )
    present, count = (sizes > 0).astype(int), sizes.shape[1]
    studies, people = present.T @ present, sizes.sum(axis=0)
    angles = np.pi / 2 - 2 * np.pi * np.arange(count) / count
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    pairs = [pair for pair in combinations(range(count), 2) if studies[pair]]
    most = max(studies[pair] for pair in pairs) if pairs else 1
    ax = canvas.axes(ax, 4.4)
    for j, k in pairs:
        width = 0.8 + 5 * np.sqrt(studies[j, k] / max(most, 4))
        ax.plot(*places[[j, k]].T, color=canvas.SKY, linewidth=width, zorder=1)
        if len(pairs) <= _MOST_NUMBERED:
            # Off centre, since lines across the circle meet in the middle.
            x, y = 0.4 * places[j] + 0.6 * places[k]
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
            ax.text(x, y, studies[j, k], size=canvas.FONT - 1, ha="center", va="center", bbox=box)
    areas = 30 + min(700, 5000 / count) * people / people.max()
    ax.scatter(places[:, 0], places[:, 1], s=areas, color=canvas.BLUE, zorder=2, clip_on=False)
    names = map(model.estimand.arm_name if isinstance(model, Result) else str, description.arms)
    for arm, (x, y), area in zip(names, places, areas, strict=True):
        reach = np.sqrt(area) / 2 + 4
        ax.annotate(
            canvas.wrap(arm, 16, 2),
            (x, y),
            (x * reach, y * reach),
            textcoords="offset points",
            size=canvas.FONT - 2 * (count > 16),
            ha="center" if abs(x) < 0.05 else "left" if x > 0 else "right",
            va="center" if abs(y) < 0.9 else "bottom" if y > 0 else "top",
        )
    ax.set(xlim=(-1.9, 1.9), ylim=(-1.35, 1.35), aspect="equal")
    ax.set_axis_off()
    return canvas.finish(ax, "")


def plot_studies(
    result: Result,
    *,
    scale: str | None = None,
    arm: Label | None = None,
    versus: Label | None = None,
    probability: float = 0.95,
    evidence: Evidence | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A forest plot: what each study observed, above the network's estimate in the target.

    Parameters
    ----------
    result
        From `transport`.
    scale
        By default the one on which papers report such an outcome.
    arm, versus
        The comparisons to draw. By default all that some study made.
    probability
        Of the intervals.
    evidence
        The same evidence again, for a result loaded from a file.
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
    >>> ax = bt.plot_studies(bt.transport(bt.fit(bt.Model(effects), seed=1, draws=250)))
    """
    estimand = estimand_of(result)
    require_probability(probability)
    require_network(result.fit, "plot_studies")
    chosen, arms = estimand.scale(scale or usual_scale(estimand)), estimand.arms
    model = require_model(result.fit, evidence, "plot_studies")
    seen = observed_effects(estimand, model, chosen, probability)
    groups = {pair: own.droplevel([0, 1]) for pair, own in seen.groupby(level=["arm", "versus"])}
    pairs = sorted(groups, key=lambda pair: pair[::-1])
    if arm is not None or versus is not None:
        treated, control = estimand.compared(arm, versus)
        pairs = [(own, control) for own in treated]
    rows: list[Row] = []
    for own, other in pairs:
        ((name, estimate),) = estimand.estimates(chosen.name, arms[own], arms[other]).items()
        rows.append((name, None))
        studies = groups.get((max(own, other), min(own, other)))
        for study, row in () if studies is None else studies.iterrows():
            mark = Mark.of("trial", row)
            rows.append((study, [mark if own > other else _reversed(mark, chosen.is_ratio)]))
        draws = {kind: estimate(estimand.draws(kind)) for kind in NESTED}
        marks = [
            Mark.of(kind, pd.Series(summarize_draws(v, probability, is_ratio=chosen.is_ratio)))
            for kind, v in draws.items()
        ]
        rows.append(("All studies" if estimand.population.name == OWN else estimand.name, marks))
    names = {"trial": "Observed"} | {kind: f"Network, {kind}" for kind in NESTED}
    ruler = canvas.Ruler.of(estimand.heading(chosen.name))
    return canvas.forest(ax, rows, ruler, names, pitch=0.22)


def _reversed(mark: Mark, is_ratio: bool) -> Mark:
    ends = np.array([mark.centre, mark.upper, mark.lower])
    return Mark(mark.kind, *(1 / ends if is_ratio else -ends))
