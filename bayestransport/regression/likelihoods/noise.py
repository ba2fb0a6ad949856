"""A Gaussian outcome that is noisier in some people than in others.

Transport leans on subgroups that are small in the trial. If they are also noisier, one residual SD
per arm makes the interval far too narrow. So where the residuals clearly say so, each person's
variance is taken in proportion to a linear function of the terms. Being linear, it leaves each
arm's residuals summing to zero, and so the trial's own effect does not lean on the model's form.
"""

from dataclasses import replace

import numpy as np

from bayestransport.core.arrays import CHUNK, Floats, slices
from bayestransport.evidence.participants import Participants, distinct
from bayestransport.regression.structure.chance import chi_squared_tail
from bayestransport.regression.structure.predictor import Predictor, cells_key

# The chance of finding uneven noise where there is none.
_FALSE_ALARM = 0.01
_MOST_ROWS = 50_000
# The least variance, as a share of the arm's: a line through a number can reach zero, unlike a
# level.
_FLOOR_FOR_LEVELS, _FLOOR_FOR_NUMBERS = 0.01, 0.1


def with_spread(
    people: Participants, pattern: np.ndarray, predictor: Predictor
) -> tuple[Participants, tuple[str, ...]]:
    """The people with each one's relative residual SD, if it varies, and the terms that it varies
    with."""
    if not predictor.terms:
        return people, ()
    group, first = distinct(people.arm, people.study, people.cluster, pattern, people.outcome)
    # A sample of the distinct rows, which the order of the data does not change.
    chosen = np.sort(np.random.default_rng(0).permutation(len(first))[:_MOST_ROWS])
    sample = replace(people.take(first[chosen]), count=np.bincount(group, people.count)[chosen])
    spread, found = np.ones(len(people)), set[str]()
    for arm in range(len(people.arms)):
        own = sample.take(sample.arm == arm)
        names, slopes, floor = (
            _variance_function(own, predictor) if len(own) else ([], np.ones(1), 1.0)
        )
        found |= set(names)
        rows = np.flatnonzero(people.arm == arm) if names else np.zeros(0, dtype=int)
        for part in slices(len(rows), CHUNK):
            frame = people.covariates.iloc[rows[part]]
            columns = [
                np.ones((len(frame), 1)),
                *(predictor.terms[name].columns(frame) for name in names),
            ]
            spread[rows[part]] = np.sqrt(np.maximum(np.hstack(columns) @ slopes, floor))
    return (replace(people, spread=spread), tuple(sorted(found))) if found else (people, ())


def _variance_function(
    people: Participants, predictor: Predictor
) -> tuple[list[str], Floats, float]:
    """One arm's terms that clearly move its variance, the slopes of its relative variance, and a
    floor."""
    features = predictor.features(people.covariates)
    columns = {name: features[name] / term.spread for name, term in predictor.terms.items()}
    cells = [features[cells_key(name)] for name in predictor.groupings]
    group, _ = distinct(people.study, people.cluster, *cells)
    sizes = np.bincount(group, people.count)
    table = np.column_stack([*columns.values(), people.outcome])
    table -= np.column_stack([np.bincount(group, people.count * c) / sizes for c in table.T])[group]
    weights = people.count * (sizes[group] > 1)
    if weights.sum() - np.count_nonzero(sizes > 1) < 2 * table.shape[1] + 10:
        return [], np.ones(1), 1.0
    squares = (table[:, -1] - _fitted(table[:, :-1], table[:, -1], weights)[0]) ** 2
    if weights @ squares <= 1e-12 * (weights @ table[:, -1] ** 2):
        return [], np.ones(1), 1.0
    squares *= sizes[group] / np.maximum(sizes[group] - 1, 1)
    squares /= np.average(squares, weights=weights)
    ones, tests = np.ones((len(people), 1)), len(columns) * len(people.arms)
    names = [
        name
        for name, own in columns.items()
        if _chance(np.hstack([ones, own]), squares, weights) < _FALSE_ALARM / tests
    ]
    slopes = _fitted(np.hstack([ones, *(columns[name] for name in names)]), squares, weights)[1]
    units = [np.full(columns[name].shape[1], predictor.terms[name].spread) for name in names]
    are_levels = all(len(np.unique(columns[name][:, 0])) <= 2 for name in names)
    return (
        names,
        slopes / np.concatenate([[1.0], *units]),
        _FLOOR_FOR_LEVELS if are_levels and len(names) == 1 else _FLOOR_FOR_NUMBERS,
    )


def _fitted(columns: Floats, values: Floats, weights: Floats) -> tuple[Floats, Floats, int]:
    """Weighted least squares: the fitted values, the slopes and the rank."""
    weighted = columns.T * weights
    slopes, _, rank, _ = np.linalg.lstsq(weighted @ columns, weighted @ values, rcond=1e-10)
    return columns @ slopes, slopes, int(rank)


def _chance(columns: Floats, squares: Floats, weights: Floats) -> float:
    """Koenker's test of whether squared residuals of mean 1 follow the columns, which needs no
    normality."""
    fitted, _, rank = _fitted(columns, squares, weights)
    if rank == 1 or np.ptp(squares) < 1e-6:
        return 1.0
    explained = (weights @ (fitted - 1) ** 2) / (weights @ (squares - 1) ** 2)
    return chi_squared_tail(float(weights.sum() * explained), rank - 1)
