"""Stand in for a summarised target's cloud with a few of its points."""

from collections.abc import Sequence

import numpy as np

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.numerics.balancing import InfeasibleBalanceError
from bayestransport.core.numerics.weighted import control_variates
from bayestransport.populations.summaries.cloud import Cloud, standard_scores
from bayestransport.populations.summaries.constraints import Constraints, as_columns

_PROBES = 384
_MOST_CONTROLS = 160
_MOST_GREEDY = 256


def coordinates(cloud: Cloud, factors: Sequence[bool]) -> Floats:
    """Standardised numbers, and an indicator for each level of a factor."""
    standard = standard_scores(cloud)
    blocks = [
        1.4 * (column[:, None] == np.unique(column)) if factor else standard[:, [index]]
        for index, (column, factor) in enumerate(zip(cloud.values.T, factors, strict=True))
    ]
    matrix = np.hstack(blocks)
    return np.asarray(matrix - cloud.weights @ matrix)


def spread_sample(
    cloud: Cloud, factors: Sequence[bool], size: int, offset: float = 0.5
) -> tuple[Integers, Floats]:
    """A systematic sample along a k-d tree that favours tails and rare levels, and its weights."""
    standard = standard_scores(cloud)
    leverage = np.zeros(len(standard))
    for column, scores, factor in zip(cloud.values.T, standard.T, factors, strict=True):
        level = np.unique(column, return_inverse=True)[1]
        leverage += 1 / np.bincount(level, cloud.weights)[level] - 1 if factor else scores**2
    sizes = cloud.weights * (1 + leverage / max(float(cloud.weights @ leverage), 1e-300))
    sizes /= sizes.sum()
    node = np.zeros(len(sizes), dtype=np.int64)
    axes = np.argsort([not factor for factor in factors], kind="stable")
    for depth in range(int(np.log2(size)) + 1):
        column = standard[:, axes[depth % len(axes)]]
        means = np.bincount(node, sizes * column) / np.maximum(np.bincount(node, sizes), 1e-300)
        node = 2 * node + (column > means[node] + 1e-9)
    order = np.lexsort((standard[:, axes[-1]], node))
    # Uneven steps, since an even stride can fall in with a period of the ordering.
    places = (np.arange(size) + (offset + np.arange(size) * 0.6180339887498949) % 1) / size
    picked = order[np.searchsorted(np.cumsum(sizes[order])[:-1], places)]
    rows, times = np.unique(picked, return_counts=True)
    weights = times * cloud.weights[rows] / sizes[rows]
    return rows, weights / weights.sum()


class Thinner:
    """Calibrates samples to the summaries and to the cloud's means of many logistic curves.

    Any smooth outcome model is nearly a linear function of those curves, so its mean is kept too.
    """

    def __init__(self, cloud: Cloud, factors: Sequence[bool], required: Constraints) -> None:
        self._cloud, self._factors = cloud, factors
        self._required = required
        self._places = coordinates(cloud, factors)
        rng = np.random.default_rng(0)
        directions = rng.standard_normal((self._places.shape[1], _PROBES))
        directions *= rng.exponential(size=directions.shape) ** 0.5  # some lean on one column
        scores = self._places @ directions
        scores *= rng.uniform(0.25, 0.9, scores.shape[1]) / np.sqrt(cloud.weights @ scores**2)
        probes = np.tanh(scores + rng.uniform(-1, 1, scores.shape[1]))
        self._probes = probes - cloud.weights @ probes

    def sample(self, size: int, offset: float) -> tuple[Integers, Floats]:
        """Rows and weights. The size is doubled where it is too small to meet the summaries."""
        if size <= _MOST_GREEDY and (greedy := self._greedy(size, offset)) is not None:
            return greedy
        while size < 2 * len(self._places):
            rows, base = spread_sample(self._cloud, self._factors, size, offset)
            weights = self._calibrate(rows, base)
            if weights is not None:
                return rows, weights
            size *= 2
        return np.arange(len(self._places)), self._cloud.weights

    def _greedy(self, size: int, offset: float) -> tuple[Integers, Floats] | None:
        """Add the points that most reduce the curves' errors, as in Lawson and Hanson's NNLS."""
        pool, _ = spread_sample(self._cloud, self._factors, 1024, offset)
        exact = as_columns([*self._required.zero, *self._required.at_least_zero], len(self._places))
        exact = exact[pool] - self._cloud.weights @ exact
        features = np.hstack([self._probes[pool], 10 * exact])
        gram = features @ features.T + 1e-4 * np.eye(len(pool))
        chosen, weights = np.array([np.argmin(np.diag(gram))]), np.ones(1)
        for _ in range(4 * size):
            pull = weights @ gram[chosen]
            gain = (weights @ pull[chosen] - pull) / np.sqrt(np.diag(gram))
            if len(chosen) == size or gain.max() < 1e-12:
                break
            chosen, weights = np.append(chosen, np.argmax(gain)), np.append(weights, 0.0)
            while True:
                best = np.linalg.solve(gram[np.ix_(chosen, chosen)], np.ones(len(chosen)))
                best /= best.sum()
                if best.min() > 0:
                    break
                steps = np.where(best > 0, np.inf, weights / np.maximum(weights - best, 1e-300))
                kept = np.arange(len(chosen)) != np.argmin(steps)
                chosen, weights = chosen[kept], (weights + steps.min() * (best - weights))[kept]
            weights = best
        try:
            return pool[chosen], self._required.take(pool[chosen]).solve(weights)
        except InfeasibleBalanceError:
            return None

    def _calibrate(self, rows: Integers, base: Floats) -> Floats | None:
        required = self._required.take(rows)
        zero, at_least_zero = required.zero, required.at_least_zero
        values = np.column_stack([np.ones(len(rows)), *zero, self._probes[rows]])
        most = max(min(len(rows) // 2 - len(zero), _MOST_CONTROLS), 0)
        _, added = control_variates(values, base, 1 + len(zero), least=1e-8, most=most)
        # The curves alone are combined, since each has a mean of zero in the cloud.
        controls = list((self._probes[rows] @ added[1 + len(zero) :]).T[::-1])
        while True:
            try:
                weights = Constraints([*zero, *controls], at_least_zero).solve(base)
            except InfeasibleBalanceError:
                weights = None
            if not controls or (weights is not None and np.sum(weights**2 / base) < 2):
                return weights
            controls = controls[: len(controls) * 2 // 3]
