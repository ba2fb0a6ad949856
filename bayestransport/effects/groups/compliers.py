"""Compliers: those who take the treatment if, and only if, it is offered."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats
from bayestransport.core.formatting import percent
from bayestransport.core.notes import Note
from bayestransport.effects.standardize import Scenario
from bayestransport.effects.updates.adherence import takers
from bayestransport.effects.updates.route import STUDY_UPTAKE

# Among a result's means: the share who take the treatment in each arm, at the trial's uptake.
TAKING = "taking"
# The first stage's F statistic, below which an instrument is usually called weak.
_WEAK = 10.0
# Of the control's mean: how close a complier's may come to a bound, so that ratios stay finite.
_MARGIN = 1e-6


def complier_means(scenarios: dict[str, Scenario], inside: NDArray[np.bool]) -> dict[str, Floats]:
    """Their arm means for each interval, and who takes it, if the model has an instrument."""
    total = scenarios["total"]
    if (column := total.description.received) is None:
        return {}
    anyway, if_offered = takers(total.population.points, column)
    groups = inside * np.array([np.ones(len(inside)), anyway, 1 - if_offered])
    offer = replace(total, uptake=None)
    variants = [
        [s for s in own.shifts if s.component.name != STUDY_UPTAKE] for own in scenarios.values()
    ]
    done = offer.standardize(variants, groups)
    whole = done.shares[:, :1]
    # A small supported part can be absent from a survey's replicate.
    at_mean = groups @ total.population.shares.mean
    shares = np.where(whole > 0, done.shares, at_mean)
    always, never = (shares[:, 1:] / shares[:, :1]).T
    found = {TAKING: np.column_stack([always, 1 - never])}
    bounds = total.quantity.bounds(total.description)
    for name, means in zip(scenarios, np.nan_to_num(done.means), strict=True):
        # The offer moves neither: always-takers are seen without it, and never-takers with it.
        others = always * means[:, 1, 0] + never * means[:, 2, 1]
        own = (means[:, 0] - others[:, None]) / (1 - always - never)[:, None]
        found[f"compliers {name}"] = _possible(own, bounds, _MARGIN * np.abs(means[:, 0]).mean())
    return found


def _possible(means: Floats, bounds: tuple[float, float], margin: float) -> Floats:
    """Both arms' means moved together into their bounds, which keeps their difference if it can."""
    lower, upper = bounds[0] + margin, bounds[1] - margin
    means = means + np.maximum(lower - means.min(axis=1, keepdims=True), 0)
    means = means - np.maximum(means.max(axis=1, keepdims=True) - upper, 0)
    return np.asarray(np.clip(means, lower, upper))


def complying(means: Mapping[str, Floats]) -> Floats:
    """Their share, by draw."""
    return np.asarray(means[TAKING][:, 1] - means[TAKING][:, 0])


def weak_instrument(means: Mapping[str, Floats]) -> list[str]:
    if TAKING not in means:
        return []
    share = complying(means)
    if share.mean() > np.sqrt(_WEAK) * share.std():
        return []
    lower, upper = map(percent, np.quantile(share, [0.025, 0.975]))
    text = (
        f"Assignment is a weak instrument: the offer changes uptake by only {lower} to {upper}. "
        "The compliers' effect, and the effect at another uptake, therefore have wide intervals "
        "with long tails. Read their medians and intervals, not their means and SDs."
    )
    return [Note("weak_instrument", text)]
