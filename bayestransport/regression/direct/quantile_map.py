"""Maps from normal scores to the quantiles of one-dimensional densities known on a grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from bayestransport.core.arrays import Floats

_KNOTS = np.linspace(-4.0, 4.0, 33)


@dataclass(frozen=True, eq=False)
class QuantileMap:
    """Piecewise linear, with a row of `quantiles` for each dimension."""

    quantiles: Floats

    @classmethod
    def of(cls, profiles: Sequence[tuple[Floats, Floats]]) -> "QuantileMap":
        """From each dimension's grid and its log density there."""
        rows = []
        for grid, logs in profiles:
            logs = np.nan_to_num(logs, nan=-np.inf)
            fine = np.interp(np.linspace(0, len(grid) - 1, 1000), np.arange(len(grid)), grid)
            mass = np.exp(np.interp(fine, grid, np.maximum(logs - logs.max(), -60))) * np.gradient(
                fine
            )
            below = (np.cumsum(mass) - mass / 2) / mass.sum()
            rows.append(np.interp([NormalDist().cdf(knot) for knot in _KNOTS], below, fine))
        # A density that is still high at the grid's edge would otherwise get a flat piece.
        return cls(np.array(rows).reshape(-1, len(_KNOTS)) + 1e-9 * _KNOTS)

    def __call__(self, scores: Floats) -> tuple[Floats, Floats]:
        """The values at `scores` (draws by dimensions), and the map's slopes there."""
        piece = np.clip(np.searchsorted(_KNOTS, scores) - 1, 0, len(_KNOTS) - 2)
        dimension = np.arange(len(self.quantiles))
        slopes = (np.diff(self.quantiles) / np.diff(_KNOTS))[dimension, piece]
        values = self.quantiles[dimension, piece] + slopes * (scores - _KNOTS[piece])
        return values, slopes
