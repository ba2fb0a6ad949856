"""A Gaussian outcome that is noisier in some people than in others.

Transport leans on subgroups that are small in the trial. If they are also noisier, one residual SD
per arm makes the interval far too narrow. So each person's variance is taken in proportion to a
linear function of the terms, whose slopes are shrunk to nothing unless the residuals call for them.
Being linear, it leaves each arm's residuals summing to zero, and so the trial's own effect does not
lean on the model's form.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayestransport.core.arrays import CHUNK, Floats, Integers, slices
from bayestransport.regression.structure.coefficients import cells_key
from bayestransport.regression.structure.derived import Multiplier, derived_key
from bayestransport.regression.structure.predictor import Predictor
from bayestransport.tables.participants import Participants, distinct

# The prior of a term's slopes, in relative variance per SD of the term: zero or one of these SDs.
_SLOPE_SDS = np.array([0.0, 0.125, 0.25, 0.5, 1.0, 2.0])
_MOST_ROWS = 50_000
# The least variance, as a share of the arm's: a line through a number can reach zero, unlike a
# level.
_FLOOR_FOR_LEVELS, _FLOOR_FOR_NUMBERS = 0.01, 0.1


@dataclass(frozen=True, eq=False)
class _Squares:
    """The normal equations of one arm's squared residuals, of mean 1, on the centred terms."""

    centre: Floats
    covariance: Floats
    information: Floats
    score: Floats


def with_spread(
    people: Participants, pattern: Integers, predictor: Predictor
) -> tuple[Participants, tuple[str, ...]]:
    """The people with each one's relative residual SD, and the terms that probably move it."""
    if not predictor.terms:
        return people, ()
    group, first = distinct(people.arm, people.study, people.cluster, pattern, people.outcome)
    # A sample of the distinct rows, which the order of the data does not change.
    chosen = np.sort(np.random.default_rng(0).permutation(len(first))[:_MOST_ROWS])
    sample = replace(people.take(first[chosen]), count=np.bincount(group, people.count)[chosen])
    arms = {
        arm: squares
        for arm in np.unique(sample.arm)
        if (squares := _squares(sample.take(sample.arm == arm), predictor))
    }
    if not arms:
        return people, ()
    term, spread = _term_of_columns(predictor), np.ones(len(people))
    expected = _expected_slopes(predictor)
    arms = {
        a: replace(own, score=own.score - own.information @ expected) for a, own in arms.items()
    }
    variances, chances = _slope_variances(list(arms.values()), term)
    root = np.sqrt(variances[term])
    for arm, own in arms.items():
        precision = own.information * np.outer(root, root) + np.eye(len(root))
        slopes = expected + root * np.linalg.solve(precision, root * own.score)
        floor, rows = _floor(slopes, own.covariance, predictor), np.flatnonzero(people.arm == arm)
        for part in slices(len(rows), CHUNK):
            columns = _columns(people.covariates.iloc[rows[part]], predictor)
            spread[rows[part]] = np.sqrt(np.maximum(1 + (columns - own.centre) @ slopes, floor))
    found = (name for name, chance in zip(predictor.terms, chances, strict=True) if chance > 0.9)
    return replace(people, spread=spread), tuple(sorted(found))


def _expected_slopes(predictor: Predictor) -> Floats:
    """What the slopes shrink to: 0, but an amount's variance is in proportion to its mean."""
    slopes = {name: np.zeros(len(term.labels)) for name, term in predictor.terms.items()}
    for own in predictor.derived.values():
        if isinstance(own, Multiplier):
            slopes |= {n: s * predictor.terms[n].spread / own.mean for n, s in own.slopes.items()}
    return np.concatenate(list(slopes.values()))


def _columns(frame: pd.DataFrame, predictor: Predictor) -> Floats:
    return np.hstack([term.columns(frame) / term.spread for term in predictor.terms.values()])


def _derived(features: dict[str, Floats], predictor: Predictor) -> Floats:
    """The baseline's curves and products."""
    names = dict.fromkeys(block.source for block in predictor.of_kind("flexible_prognostic"))
    return np.hstack([features[""][:, :0], *(features[derived_key(name)] for name in names)])


def _term_of_columns(predictor: Predictor) -> Integers:
    widths = [len(term.labels) for term in predictor.terms.values()]
    return np.repeat(np.arange(len(widths)), widths)


def _squares(people: Participants, predictor: Predictor) -> _Squares | None:
    """One arm's, or None if it has too few people, or no noise, to say how the noise varies."""
    features = predictor.features(people.covariates)
    columns = np.hstack([features[name] / term.spread for name, term in predictor.terms.items()])
    cells = [features[cells_key(name)] for name in predictor.groupings]
    group, _ = distinct(people.study, people.cluster, *cells)
    sizes = np.bincount(group, people.count)
    # A bend that the model will follow is not noise. A small arm has no room to learn one.
    bends = _derived(features, predictor)
    if people.count.sum() < 5 * (columns.shape[1] + bends.shape[1]):
        bends = bends[:, :0]
    table = np.column_stack([columns, bends, people.outcome])
    table -= np.column_stack([np.bincount(group, people.count * c) / sizes for c in table.T])[group]
    weights = people.count * (sizes[group] > 1)
    if weights.sum() - np.count_nonzero(sizes > 1) < 2 * table.shape[1] + 10:
        return None
    products = (table.T * weights) @ table
    slopes = np.linalg.lstsq(products[:-1, :-1], products[:-1, -1], rcond=1e-10)[0]
    squares = (table[:, -1] - table[:, :-1] @ slopes) ** 2
    if weights @ squares <= 1e-12 * products[-1, -1]:
        return None
    squares *= sizes[group] / np.maximum(sizes[group] - 1, 1)
    squares = squares / np.average(squares, weights=weights) - 1
    # The squares' own variance, as in Koenker's test, so that no normality is assumed.
    precision = weights / max(np.average(squares**2, weights=weights), 1e-6)
    centre = np.average(columns, axis=0, weights=weights)
    weighted = (columns - centre).T * precision
    information = weighted @ (columns - centre)
    return _Squares(centre, information / precision.sum(), information, weighted @ squares)


def _slope_variances(arms: list[_Squares], term: Integers) -> tuple[Floats, Floats]:
    """By term: the prior variance that shrinks as its posterior does, and its chance of mattering.

    A term's SD is the same in every arm. Beforehand, about one term in all is expected to matter.
    """
    terms = term.max() + 1
    odds = np.where(_SLOPE_SDS > 0, 1 / (len(_SLOPE_SDS) - 1) / terms, 1)
    variances, chances = np.zeros((2, terms))
    for position in range(terms):
        own = np.flatnonzero(term == position)
        logs, greatest = np.log(odds), 0.0
        for arm in arms:
            strengths, axes = np.linalg.eigh(arm.information[np.ix_(own, own)])
            signal = np.outer(_SLOPE_SDS**2, np.maximum(strengths, 0))
            fit = np.outer(_SLOPE_SDS**2, (arm.score[own] @ axes) ** 2) / (1 + signal)
            logs = logs + (fit - np.log1p(signal)).sum(axis=1) / 2
            greatest = max(greatest, strengths.max())
        posterior = np.exp(logs - logs.max())
        kept = posterior / (1 + greatest * _SLOPE_SDS**2)
        variances[position] = np.average(_SLOPE_SDS**2, weights=kept)
        chances[position] = 1 - posterior[0] / posterior.sum()
    return variances, chances


def _floor(slopes: Floats, covariance: Floats, predictor: Predictor) -> float:
    """The least relative variance: lower, the more one factor alone accounts for the function."""
    term = _term_of_columns(predictor)
    own = np.array([slopes * (term == position) for position in range(len(predictor.terms))])
    explained = ((own @ covariance) * own).sum(axis=1) + 1e-300
    are_levels = [bool(each.levels) for each in predictor.terms.values()]
    share = (explained * are_levels).max() / explained.sum()
    return float(share * _FLOOR_FOR_LEVELS + (1 - share) * _FLOOR_FOR_NUMBERS)
