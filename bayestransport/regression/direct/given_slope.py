"""The approximation with the slope on baseline risk as one more hyperparameter.

The slope multiplies the studies' baselines, which no one quadratic can follow. Given the slope the
model is linear again, and the quadratic in the other coefficients is a polynomial in it.
"""

from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from bayestransport.core.arrays import Floats
from bayestransport.core.numerics.solvers import maximize
from bayestransport.outcomes.likelihoods.individuals import Quadratic
from bayestransport.regression.baseline_risk import ThroughProducts
from bayestransport.regression.direct.approximation import Approximation
from bayestransport.regression.direct.elimination import Arrow, Solution, independent_groups
from bayestransport.regression.priors.stated import Prior
from bayestransport.regression.structure.coefficients import Parameter
from bayestransport.regression.structure.predictor import SLOPE, Products


class GivenSlope(Approximation):
    """Expanded where `found` was. Its `pieces` are the terms in 1, the slope and its square."""

    def __init__(self, found: Approximation, products: Products) -> None:
        from scipy import sparse

        vars(self).update(vars(found))
        self.products, self.centre = products, products.settled(found.centre)
        given = self.given(self.plugged_setting[None])
        parts = (part.inner for part in self.others if isinstance(part, ThroughProducts))
        whole = reduce(add, (part.quadratic(self.centre[None], given) for part in parts))
        self.approximated = [whole]
        # A step moves the likelihood's coefficients by kept @ step + start, plus the slope times
        # levels @ step + level.
        kept: Any = sparse.diags_array(products.kept)
        levels: Any = sparse.csr_array(products.places.T) @ sparse.csr_array(products.levels)
        start, level = kept @ self.centre - self.centre, levels @ self.centre
        curve: Any = sparse.csr_array(whole.information)
        pull, bend, cross = whole.gradient - curve @ start, curve @ level, kept @ curve @ levels
        self.pieces = [
            Quadratic(pull @ kept, sparse.csr_array(kept @ curve @ kept)),
            Quadratic(pull @ levels - bend @ kept, sparse.csr_array(cross + cross.T)),
            Quadratic(-bend @ levels, sparse.csr_array(levels.T @ curve @ levels)),
        ]
        self.heights = np.array([0, pull @ level, -bend @ level / 2])
        matrices = [piece.information for piece in self.pieces]
        self.arrow = Arrow(matrices, independent_groups(self.predictor, sum(map(abs, matrices))))
        (block,) = self.predictor.of_kind(SLOPE)
        slope = Parameter(SLOPE, "", Prior("Normal", mu=block.mean, sigma=block.sd))
        parameters = (*self.hyperparameters.parameters, slope)
        self.hyperparameters = replace(self.hyperparameters, parameters=parameters)
        self.setting = np.append(self.setting, self.centre @ products.slope)
        self.setting, self.curvature = maximize(self.log_density, self.setting)

    def _weights(self, values: dict[str, Floats], settings: int) -> Floats:
        return np.asarray(values[SLOPE] ** np.arange(3))

    def solve(self, settings: Floats) -> Solution:
        solution, slope = super().solve(settings), settings[:, [len(self.setting) - 1]]

        def at(scores: Floats) -> Floats:
            coefficients = solution.at(scores)
            coefficients[:, self.predictor.spans[SLOPE]] = slope[:, None]
            return np.asarray(self.products.settled(coefficients.mT).mT)

        log_integral = solution.log_integral + slope ** np.arange(3) @ self.heights
        return Solution(log_integral, at, (*solution.arrays, slope))
