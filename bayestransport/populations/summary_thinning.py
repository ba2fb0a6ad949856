"""Stand in for a summarised target's cloud with a few of its points."""

from collections.abc import Sequence

import numpy as np

from bayestransport.populations.balancing import InfeasibleBalanceError, entropy_weights
from bayestransport.populations.donors import Integers
from bayestransport.populations.smoothing import Floats
from bayestransport.populations.summary_cloud import Cloud, standardise

_PROBES = 256
_HELD_OUT = 32
_MOST_CONTROLS = 96


def coordinates(cloud: Cloud, factors: Sequence[bool]) -> Floats:
    """Standardised numbers, and an indicator for each level of a factor."""
    standard = standardise(cloud)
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
    standard = standardise(cloud)
    leverage = np.zeros(len(standard))
    for column, scores, factor in zip(cloud.values.T, standard.T, factors, strict=True):
        level = np.unique(column, return_inverse=True)[1]
        leverage += 1 / np.bincount(level, cloud.weights)[level] - 1 if factor else scores**2
    sizes = cloud.weights * (1 + leverage / max(cloud.weights @ leverage, 1e-300))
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

    def __init__(self, cloud: Cloud, factors: Sequence[bool], required: Floats) -> None:
        self._cloud, self._factors = cloud, factors
        self._required = required - cloud.weights @ required
        self._places = coordinates(cloud, factors)
        rng = np.random.default_rng(0)
        directions = rng.standard_normal((self._places.shape[1], _PROBES + _HELD_OUT))
        directions *= rng.exponential(size=directions.shape) ** 0.5  # some lean on one column
        scores = self._places @ directions
        scores *= rng.uniform(0.25, 0.9, scores.shape[1]) / np.sqrt(cloud.weights @ scores**2)
        probes = np.tanh(scores + rng.uniform(-1, 1, scores.shape[1]))
        self._probes = probes - cloud.weights @ probes

    def sample(self, size: int, offset: float) -> tuple[Integers, Floats]:
        """Rows and weights. The size is doubled where it is too small to meet the summaries."""
        while size < 2 * len(self._places):
            rows, base = spread_sample(self._cloud, self._factors, size, offset)
            weights = self._calibrate(rows, base)
            if weights is not None:
                return rows, weights
            size *= 2
        return np.arange(len(self._places)), self._cloud.weights

    def error(self, rows: Integers, weights: Floats) -> float:
        """The typical error in the mean of a held-out curve, in that curve's SDs."""
        held = self._probes[:, _PROBES:]
        return float(
            np.sqrt(np.mean((weights @ held[rows]) ** 2 / (self._cloud.weights @ held**2)))
        )

    def _calibrate(self, rows: Integers, base: Floats) -> Floats | None:
        required = self._required[rows]
        probes = self._probes[rows, :_PROBES]
        root = np.sqrt(base)[:, None]
        known = np.column_stack([np.ones(len(rows)), required]) * root
        residual = probes * root - known @ np.linalg.lstsq(known, probes * root)[0]
        _, strengths, axes = np.linalg.svd(residual, full_matrices=False)
        count = min(len(rows) // 2 - required.shape[1], _MOST_CONTROLS, np.sum(strengths > 1e-4))
        while True:
            features = np.hstack([required, probes @ axes[: max(count, 0)].T])
            try:
                weights = entropy_weights(features, np.zeros(features.shape[1]), base)
            except InfeasibleBalanceError:
                weights = None
            if count <= 0 or (weights is not None and np.sum(weights**2 / base) < 2):
                return weights
            count = count * 2 // 3
