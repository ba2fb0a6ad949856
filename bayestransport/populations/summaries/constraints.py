"""Summaries as linear constraints on the weights of points."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.numerics.balancing import InfeasibleBalanceError, entropy_weights
from bayestransport.populations.summaries.values import Summary

_SLACK = 1e-7


@dataclass
class Constraints:
    """Features, a value per point, whose weighted means must be zero or at least zero."""

    zero: list[Floats] = field(default_factory=list)
    at_least_zero: list[Floats] = field(default_factory=list)

    def add_shares(self, values: Floats, shares: dict[float, float]) -> None:
        self.zero += [(values == level) - share for level, share in shares.items()]

    def add_statistics(self, values: Floats, summary: Summary, weights: Floats) -> None:
        mean = summary.mean
        if mean is None and summary.sd is not None:
            mean = float(weights @ values / weights.sum())  # held still, so that the SD is linear
        if mean is not None:
            unit = summary.sd or max(float(np.std(values)), 1e-3 * abs(mean), 1e-12)
            self.zero.append((values - mean) / unit)
            if summary.sd:
                self.zero.append(((values - mean) / unit) ** 2 - 1)
        # Two inequalities, because many people may have exactly the median.
        for level, value in summary.quantiles.items():
            self.at_least_zero += [
                np.where(values <= value, 1 - level, -level),
                np.where(values < value, level - 1, level),
            ]

    def take(self, rows: Integers) -> "Constraints":
        return Constraints([f[rows] for f in self.zero], [f[rows] for f in self.at_least_zero])

    def solve(self, base: Floats) -> Floats:
        """The weights nearest to `base` that meet every constraint."""
        binding: list[Floats] = []
        for _ in range(len(self.at_least_zero) + 1):
            features = as_columns([*self.zero, *binding], len(base))
            weights = entropy_weights(features, np.zeros(features.shape[1]), base)
            worst = min(self.at_least_zero, key=lambda feature: weights @ feature, default=None)
            if worst is None or weights @ worst > -_SLACK:
                break
            binding.append(worst)
        if not self.met_by(weights):
            raise InfeasibleBalanceError("No weighting of the points gives the stated quantiles.")
        return weights

    def met_by(self, weights: Floats) -> bool:
        return all(abs(weights @ feature) < _SLACK for feature in self.zero) and all(
            weights @ feature > -_SLACK for feature in self.at_least_zero
        )


def as_columns(features: Iterable[Floats], rows: int) -> Floats:
    """Features as columns, of which there may be none."""
    return np.column_stack([np.empty((rows, 0)), *features])
