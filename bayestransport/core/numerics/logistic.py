"""The log posterior of a weighted logistic regression with a ridge."""

from dataclasses import dataclass

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.core.numerics.weighted import gram


@dataclass(frozen=True, eq=False)
class Logistic:
    """`precision` is that of each coefficient's normal prior."""

    design: Floats
    y: Floats
    weights: Floats
    precision: Floats
    offset: float = 0.0

    def _losses(self, coefficients: Floats) -> Floats:
        margin = (2 * self.y - 1) * (self.design @ coefficients + self.offset)
        return np.asarray(np.log1p(np.exp(-np.abs(margin))) - np.minimum(margin, 0.0))

    def height(self, coefficients: Floats) -> float:
        penalty = self.precision @ coefficients**2 / 2
        return -float(self.weights @ self._losses(coefficients) + penalty)

    def derivatives(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """Each row's weighted residual, the gradient, and minus the Hessian."""
        miss = -np.expm1(-self._losses(coefficients))
        scores = self.weights * (2 * self.y - 1) * miss
        hessian = gram(self.design, self.weights * miss * (1 - miss)) + np.diag(self.precision)
        return scores, scores @ self.design - self.precision * coefficients, hessian
