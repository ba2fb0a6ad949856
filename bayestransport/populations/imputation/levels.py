"""The distribution of a column with few values, given other columns."""

from functools import cached_property

import numpy as np

from bayestransport.core.arrays import Floats, Integers, slices
from bayestransport.core.numerics.grouping import CellIndex
from bayestransport.core.numerics.regression import SplineBasis, expit, fit_logistic
from bayestransport.evidence.participants import distinct
from bayestransport.populations.imputation.donors import DESIGN_ROWS, Donors, borrowed, dirichlet


class LevelConditional:
    """Each cell's own shares, topped up from logistic regressions where the cell is sparse.

    The donors' last column is the one to fill. `discrete` says that the predictors form cells;
    without it the regressions stand alone.
    """

    def __init__(
        self, donors: Donors, categorical: list[bool], discrete: bool, plain: bool, seed: int
    ) -> None:
        predictors = donors.values[:, :-1]
        self.levels, level = np.unique(donors.values[:, -1], return_inverse=True)
        self._donors, self._seed, self._discrete = donors, seed, discrete
        self._basis = SplineBasis.learn(predictors, donors.weights, categorical, plain)
        design, groups = self._basis.matrix(predictors)
        count = len(self.levels)
        # Each level against the rest, so that no answer depends on the order of the levels.
        self._fits = [
            fit_logistic(design, groups, (level == index).astype(float), donors.heads)
            for index in range(count if count > 2 else 1)
        ]
        self._coefficients = np.stack([fit.coefficients for fit in self._fits], axis=1)

        self._cells, cell = CellIndex.learn(predictors if discrete else predictors[:, :0])
        size = self._cells.size + 1
        self._slots = cell * count + level
        people = donors.people(cell, size) * discrete
        totals = np.bincount(self._slots, donors.weights, size * count).reshape(size, count)
        self._own = totals * (people / np.maximum(totals.sum(axis=1), 1e-300))[:, None]
        self._borrowed = borrowed(people)

    def probabilities(self, predictors: Floats) -> Floats:
        """Rows by levels."""
        design, _ = self._basis.matrix(predictors)
        shares = self._shares(design @ self._coefficients)
        if self._discrete:
            cell = self._cells.find(predictors)
            shares = self._own[cell] + self._borrowed[cell, None] * shares
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def quantile(self, predictors: Floats, uniforms: Floats, width: float = 0.0) -> Floats:
        """The level at each row's first uniform. `width` only matters for numbers."""
        values = np.empty(len(predictors))
        for rows in slices(len(predictors), DESIGN_ROWS):
            below = np.cumsum(self.probabilities(predictors[rows]), axis=1)
            chosen = np.sum(below[:, :-1] <= uniforms[rows, :1] * below[:, -1:], axis=1)
            values[rows] = self.levels[chosen]
        return values

    def factors(self, predictors: Floats, values: Floats) -> Floats:
        """Rows by replicates: each value's probability in a replicate, over its fitted one."""
        pattern, first = distinct(np.zeros(len(values)), *predictors.T)
        level = np.searchsorted(self.levels, values)
        factors = np.empty((len(values), self._donors.bootstrap.replicates))
        for rows in slices(len(first), 8192 // len(self.levels)):
            inside = (pattern >= rows.start) & (pattern < rows.stop)
            ratios = self._ratios(predictors[first[rows]])
            factors[inside] = ratios[pattern[inside] - rows.start, level[inside]]
        return factors

    def _ratios(self, predictors: Floats) -> Floats:
        design, _ = self._basis.matrix(predictors)
        logits = design @ self._coefficients
        deviations, normals = self._replicates
        shares = self._shares(logits[:, :, None] + np.tensordot(design, deviations, 1))
        shares = _centred(shares, self._shares(logits))
        fitted = self.probabilities(predictors)
        if self._discrete:
            cell: Integers = self._cells.find(predictors)
            weights = self._own[cell, :, None] + self._borrowed[cell, None, None] * shares
            shares = _centred(dirichlet(weights, normals[cell]), fitted)
        return np.asarray(shares / np.maximum(fitted, 1e-300)[:, :, None])

    def _shares(self, logits: Floats) -> Floats:
        risks = expit(
            np.concatenate([logits, -logits], axis=1) if len(self.levels) == 2 else logits
        )
        return np.asarray(risks / risks.sum(axis=1, keepdims=True))

    @cached_property
    def _replicates(self) -> tuple[Floats, Floats]:
        rng = np.random.default_rng([self._seed, 2])
        design, _ = self._basis.matrix(self._donors.values[:, :-1])
        noise = self._donors.noise()
        deviations = np.stack([fit.deviations(design, noise, rng) for fit in self._fits], axis=1)
        normals = self._donors.standard_totals(self._slots, self._own.size, rng)
        return deviations, normals.reshape(*self._own.shape, -1)


def _centred(shares: Floats, mean: Floats) -> Floats:
    """Rake replicates of shares to their mean, so that they add spread and move no estimate."""
    for _ in range(4):
        shares = shares / np.maximum(shares.mean(axis=2), 1e-300)[:, :, None] * mean[:, :, None]
        shares /= shares.sum(axis=1, keepdims=True)
    return shares
