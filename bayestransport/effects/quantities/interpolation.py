"""Costly functions of the linear predictor, from their values at a few even steps."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bayestransport.core.arrays import Floats, Integers

# Cubics over steps this short miss a survival curve by under 0.00001.
_STEP = 0.125
# From the values at four neighbouring nodes to the coefficients of the cubic through them.
_TO_CUBIC = np.linalg.inv(np.vander([-1.0, 0.0, 1.0, 2.0], increasing=True))


@dataclass(frozen=True, eq=False)
class Lattice:
    """Each draw's nodes, and for each point the first of the four around it and its own place."""

    nodes: Floats
    first: Integers
    fraction: Floats

    @classmethod
    def under(cls, eta: Floats) -> "Lattice | None":
        """The lattice for draws by points, or None if it would save little."""
        steps = eta * (1 / _STEP)
        lowest = np.floor(steps.min(axis=1, keepdims=True))
        steps -= lowest
        if not (size := steps.max() + 4) < eta.shape[1] / 3:
            return None
        nodes, cell = (lowest - 1 + np.arange(int(size))) * _STEP, np.floor(steps)
        steps -= cell
        cell += np.arange(0.0, nodes.size, int(size))[:, None]
        return cls(nodes, cell.astype(np.int64), steps)

    def interpolate(self, values: Floats) -> Floats:
        """A function at the points, from its values at the nodes."""
        *lower, highest = _TO_CUBIC @ sliding_window_view(values.ravel(), 4).T
        found = highest.take(self.first)
        for coefficient in reversed(lower):
            found *= self.fraction
            found += coefficient.take(self.first)
        return np.asarray(found)

    def gather(self, weights: Floats) -> Floats:
        """Weights on the nodes that give any smooth function the sum that it has on the points."""
        moments, size = [], self.nodes.size
        for _ in range(4):
            moments.append(np.bincount(self.first.ravel(), weights.ravel(), size))
            weights = weights * self.fraction
        parts = (np.roll(part, k) for k, part in enumerate(_TO_CUBIC.T @ moments))
        return np.asarray(sum(parts)).reshape(self.nodes.shape)
