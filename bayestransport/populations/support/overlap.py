"""How alike the trial and the target are: Tipton's index, the effective size and the scores."""

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.numerics.weighted import effective_size, moments, ranked_values
from bayestransport.populations.support.participation import fit_participation, saturated_shares
from bayestransport.populations.support.regions import SUPPORTED, UNSEEN_LEVEL
from bayestransport.populations.support.samples import Comparison

_SCORE_BINS = 20
_FEWEST_IN_TENTH = 10


def measure_overlap(
    both: Comparison, size: float | None, reasons: Integers
) -> tuple[float, float, pd.DataFrame]:
    """The overlap index, the effective size and the distributions of the score."""
    people = both.groups[0].people
    if (cells := saturated_shares(both.trial, people, both.target, both.shares)) is not None:
        cell, source, target = cells
        ratio = np.divide(target, source, out=np.zeros(len(source)), where=source > 0)
        score = source / np.maximum(source + target, 1e-300)
        overlap = min(float(np.sqrt(source * target).sum()), 1.0)
        return overlap, effective_size(ratio[cell], people), _scores(score, source, score, target)
    source, seen = people / people.sum(), reasons != UNSEEN_LEVEL
    if not seen.any():
        return 0.0, 0.0, _scores(np.ones(1), np.ones(1), np.zeros(1), np.ones(1))
    features = both.features()
    sample, counts = both.sample
    target, wanted = features.of(both.target), (size or people.sum()) * both.shares
    model = fit_participation(features.of(sample), counts, target[seen], wanted[seen])
    in_trial = features.along(both.trial, model.coefficients) + model.intercept
    in_target = model.log_ratio(target)
    ess = effective_size(np.exp(in_trial - in_trial.max()), people)
    # Weights that are exponential in a skewed column fall on its few largest values.
    counted = _size_by_tenths(in_trial, people, in_target[seen], both.shares[seen])
    ess = counted if counted > 2 * ess else ess
    # A score that is linear in the columns misses holes, where the trial's true share is nil.
    covered = both.shares * (reasons == SUPPORTED)
    # It also misses a target that is narrower than the trial, which single columns show.
    axes = [(in_trial, in_target, 0.05)]
    axes += [(both.trial[:, c], both.target[:, c], _step(both.trial[:, c])) for c in both.orders]
    overlap = min(_overlap(one, people, two, covered, least) for one, two, least in axes)
    in_target[~seen] = np.inf
    shift = np.log(both.shares[seen].sum())
    one, two = ((1 - np.tanh((ratio + shift) / 2)) / 2 for ratio in (in_trial, in_target))
    return overlap, ess, _scores(one, source, two, both.shares)


def _size_by_tenths(trial: Floats, people: Floats, target: Floats, shares: Floats) -> float:
    """The effective size with a weight for each tenth of the target's scores, if all are filled."""
    trial, target, order = trial.round(9), target.round(9), np.argsort(target)
    shares = shares / shares.sum()
    cuts = np.unique(ranked_values(target[order], shares[order], np.arange(1, 10) / 10))
    within = people * ((trial >= target.min()) & (trial <= target.max()))
    counts = np.bincount(np.searchsorted(cuts, trial), within, len(cuts) + 1)
    wanted = np.bincount(np.searchsorted(cuts, target), shares, len(cuts) + 1)
    wanted, counts = wanted[wanted > 0], counts[wanted > 0]
    return float(1 / np.sum(wanted**2 / counts)) if counts.min() >= _FEWEST_IN_TENTH else 0.0


def _step(values: Floats) -> float:
    """Twice the usual distance between neighbours, so that rounding does not show as a gap."""
    distinct = np.unique(values)
    return 2 * float(np.median(np.diff(distinct))) if len(distinct) > 1 else np.inf


def _overlap(trial: Floats, people: Floats, target: Floats, shares: Floats, least: float) -> float:
    """Tipton's index along one axis, in bins by Scott's rule for the narrower sample.

    No bin is narrower than `least`, and a target of few values is spread over the room they leave.
    """
    if not shares.any():
        return 0.0
    (centre, own), (_, spread) = moments(target, shares), moments(trial, people)
    distinct = effective_size(np.bincount(np.unique(target, return_inverse=True)[1], shares))
    spread = min(spread, max(own, spread / distinct))
    width = max(3.5 * spread * min(people.sum(), effective_size(shares)) ** (-1 / 3), least)
    bins = np.round((np.concatenate([trial, target]) - centre) / width)
    index, labels = pd.factorize(bins)
    first = np.bincount(index[: len(trial)], people / people.sum(), len(labels))
    second = np.bincount(index[len(trial) :], shares, len(labels))
    return min(float(np.sqrt(first * second).sum()), 1.0)


def _scores(trial: Floats, source: Floats, target: Floats, shares: Floats) -> pd.DataFrame:
    cuts = np.linspace(0.0, 1.0, _SCORE_BINS + 1)
    return pd.DataFrame(
        {
            "low": cuts[:-1],
            "high": cuts[1:],
            "trial": np.histogram(trial.round(9), cuts, weights=source)[0],
            "target": np.histogram(target.round(9), cuts, weights=shares)[0],
        }
    )
