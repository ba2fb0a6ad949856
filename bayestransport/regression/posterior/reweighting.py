"""Importance weights: how far to trust them, and how to turn them back into draws."""

from dataclasses import dataclass

import numpy as np

from bayestransport.core.arrays import Floats, Integers

# Above this, a few draws carry the weight and the rest of the tail has not been seen.
MAX_PARETO_K = 0.7


@dataclass(frozen=True, eq=False)
class Weights:
    """Normalized importance weights."""

    values: Floats

    @classmethod
    def from_logs(cls, logs: Floats) -> "Weights":
        logs = np.where(np.isnan(logs), -np.inf, logs)
        values = np.exp(logs - logs.max())
        return cls(values / values.sum())

    @property
    def ess(self) -> float:
        """The number of equally weighted draws that would be as precise."""
        return float(1 / (self.values @ self.values))

    @property
    def pareto_k(self) -> float:
        """The shape of a generalized Pareto fitted to the largest weights.

        Zhang and Stephens' (2009) estimate with the weak prior of Vehtari and others (2024), as in
        ArviZ, whose import would take longer than most fits.
        """
        size = int(np.ceil(min(len(self.values) / 5, 3 * np.sqrt(len(self.values)))))
        largest = np.sort(self.values)[-size - 1 :]
        excess = largest[1:] - largest[0]
        quartile = excess[int(size / 4 + 0.5) - 1]
        if excess[-1] <= 1e-6 * largest[0]:
            return -np.inf  # equal weights have no tail
        if quartile <= 1e-300:
            return np.inf if largest[0] <= 1e-300 else -np.inf
        points = 30 + int(np.sqrt(size))
        grid = 1 / excess[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
        shapes = np.log1p(-grid[:, None] * excess).mean(axis=1)
        profile = Weights.from_logs(size * (np.log(-grid / shapes) - shapes - 1)).values
        shape = np.log1p(-(profile @ grid) * excess).mean()
        return float((size * shape + 5) / (size + 10))

    def is_reliable(self, least_ess: float) -> bool:
        """Whether the weights are even enough. Nearly equal weights pass whatever their shape."""
        nearly_equal = self.ess > 0.9 * len(self.values)
        return bool(self.ess >= least_ess and (nearly_equal or self.pareto_k <= MAX_PARETO_K))

    def resample(self, size: int, rng: np.random.Generator) -> Integers:
        """Positions drawn systematically.

        Duplicates stay adjacent, so that ArviZ's ESS sees them.
        """
        steps = (np.arange(size) + rng.random()) / size
        return np.minimum(np.searchsorted(np.cumsum(self.values), steps), len(self.values) - 1)
