"""Newton's method for a weighted logistic regression with a ridge."""

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.core.numerics.weighted import gram


class LogisticSearch:
    """Coefficients on their way from zero to the mode. The caller chooses the steps and the end.

    `precision` is that of each coefficient's normal prior, and may change between steps.
    """

    def __init__(self, design: Floats, y: Floats, weights: Floats, offset: float = 0.0) -> None:
        self._design, self._sign, self._weights, self._offset = design, 2 * y - 1, weights, offset
        self._move_to(np.zeros(design.shape[1]))

    @property
    def scores(self) -> Floats:
        """Each row's weighted residual."""
        return self._weights * self._sign * self._miss

    def derivatives(self, precision: Floats) -> tuple[Floats, Floats]:
        """The gradient of the log posterior, and minus its Hessian."""
        hessian = gram(self._design, self._weights * self._miss * (1 - self._miss))
        gradient = self.scores @ self._design - precision * self.coefficients
        return gradient, hessian + np.diag(precision)

    def advance(self, step: Floats, precision: Floats) -> Floats:
        """Take the step, halved until it does no harm, and return what was taken."""
        start, before = self.coefficients, self._penalized(precision)
        self._move_to(start + step)
        while self._penalized(precision) > before * (1 + 1e-12):
            step = step / 2
            self._move_to(start + step)
        return step

    def _penalized(self, precision: Floats) -> float:
        return float(self._loss + precision @ self.coefficients**2 / 2)

    def _move_to(self, coefficients: Floats) -> None:
        margin = self._sign * (self._design @ coefficients + self._offset)
        losses = np.log1p(np.exp(-np.abs(margin))) - np.minimum(margin, 0.0)
        self.coefficients, self._loss = coefficients, float(self._weights @ losses)
        self._miss: Floats = -np.expm1(-losses)
