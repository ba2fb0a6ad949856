"""The distribution of a continuous column, given other columns."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayestransport.core.arrays import Floats, Integers, slices
from bayestransport.core.numerics.grouping import CellIndex, members
from bayestransport.core.numerics.regression import (
    SplineBasis,
    fit_linear,
    fit_positive,
    paired_normals,
    softplus,
)
from bayestransport.core.numerics.weighted import moments
from bayestransport.populations.imputation.donors import (
    DESIGN_ROWS,
    WELL_FILLED,
    Donors,
    borrowed,
    dirichlet,
)

_POOL_PEOPLE = 100
_MOST_BANDS = 8
_FEWEST_FOR_RATIOS = 15
_EDGES = np.array([0.005, 0.02, 0.05, *np.linspace(0.1, 0.9, 9), 0.95, 0.98, 0.995])


class _Pool(NamedTuple):
    """Donors' scaled residuals in rising order, with shares that sum to 1."""

    rows: Integers
    residuals: Floats
    shares: Floats

    def quantile(self, uniforms: Floats, width: float) -> Floats:
        """The residual at each uniform or, given a width, the mean of its slice of that width."""
        below = np.cumsum(self.shares)
        if not width:
            return self.residuals[np.searchsorted(below[:-1], uniforms, side="right")]
        area = np.r_[0, np.cumsum(self.shares * self.residuals)]
        start = np.floor(uniforms / width) * width
        lower, upper = np.interp([start, start + width], np.r_[0, below], area)
        return np.asarray((upper - lower) / width)


class NumberConditional:
    """A fitted mean, plus a residual drawn from donors with a like cell and a like mean.

    The donors' last column is the one to fill. Where `discrete` predictors form well-filled cells,
    this returns the cell's own values. A column that presses against zero takes ratios in place
    of residuals, so that zeros stay zeros and nothing turns negative.
    """

    def __init__(
        self, donors: Donors, categorical: list[bool], discrete: bool, plain: bool, seed: int
    ) -> None:
        predictors, y, weights = donors.values[:, :-1], donors.values[:, -1], donors.weights
        self._donors, self._seed, self._discrete = donors, seed, discrete
        self._seen = np.unique(y)
        self._centre, self._unit = moments(y, weights)
        self._basis = SplineBasis.learn(predictors, weights, categorical, plain)
        design, groups = self._basis.matrix(predictors)
        self._fit = fit_linear(design, groups, (y - self._centre) / self._unit, donors.heads)
        misses = np.abs(y - self._centre - self._unit * (design @ self._fit.coefficients))
        near_zero = 0 <= y.min() < 1.5 * np.average(misses, weights=weights)
        self._ratios = bool(near_zero and donors.heads.sum() >= _FEWEST_FOR_RATIOS)
        if self._ratios:
            self._fit = fit_positive(design, groups, y / self._centre, donors.heads)
        fitted, _ = self._regress(design)

        self._keys = np.flatnonzero(np.array(categorical, dtype=bool) | discrete)
        self._cells, self._cell = CellIndex.learn(predictors[:, self._keys])
        size = self._cells.size + 1
        self._people = donors.people(self._cell, size)
        self._totals = np.maximum(np.bincount(self._cell, weights, size), 1e-300)
        self._trust = discrete * self._people / (self._people + borrowed(self._people))
        offsets = np.bincount(self._cell, weights * (y - fitted), size) / self._totals
        self._offsets = self._trust * offsets
        self._residuals = y - fitted - self._offsets[self._cell]

        sizes = np.abs(self._residuals)
        self._typical = max(float(np.average(sizes, weights=weights)), 1e-9 * self._unit)
        self._spread = fit_linear(design, groups, sizes / self._typical - 1, donors.heads)
        spreads = 1 + design @ self._spread.coefficients
        self._spread_range = max(spreads.min(), 0.2), max(spreads.max(), 0.2)
        self._pool(*self._locate(design, self._cell))

    def _regress(self, design: Floats) -> tuple[Floats, Floats]:
        """The regression's mean, and its slope in the linear predictor."""
        predictor = design @ self._fit.coefficients
        if self._ratios:
            mean, slope = softplus(predictor)
            return self._centre * mean, self._centre * slope
        return self._centre + self._unit * predictor, np.full(len(design), self._unit)

    def _locate(self, design: Floats, cell: Integers) -> tuple[Floats, Floats]:
        """Each row's mean, and the scale of its residual."""
        mean = self._regress(design)[0] + self._offsets[cell]
        if self._ratios:
            mean = np.maximum(mean, 1e-4 * self._centre)
            return mean, mean
        spread = np.clip(1 + design @ self._spread.coefficients, *self._spread_range)
        return mean, self._typical * spread

    def _pool(self, mean: Floats, scale: Floats) -> None:
        """Band each well-filled cell by its mean. The other cells share bands of all donors."""
        donors, y = self._donors, self._donors.values[:, -1]
        filled = [(c, rows) for c, rows in members(self._cell) if self._people[c] >= WELL_FILLED]
        self._family = np.zeros(self._cells.size + 1, dtype=np.int64)
        self._family[[cell for cell, _ in filled]] = np.arange(1, len(filled) + 1)
        families: list[tuple[float, Integers]] = [(donors.heads.sum(), np.arange(len(y)))]
        families += [(0 if self._discrete else self._people[c], rows) for c, rows in filled]
        self._cuts: list[Floats] = []
        self._pools: dict[int, _Pool] = {}
        for family, (people, rows) in enumerate(families):
            bands = int(np.clip(people // _POOL_PEOPLE, 1, _MOST_BANDS))
            cuts = np.quantile(
                mean[rows],
                np.arange(bands + 1) / bands,
                weights=donors.weights[rows],
                method="inverted_cdf",
            )
            self._cuts.append(np.unique(cuts[1:-1][cuts[1:-1] < cuts[-1]]) + 1e-12 * self._unit)
            for band, inside in members(np.searchsorted(self._cuts[-1], mean[rows])):
                pooled = rows[inside]
                shares = donors.weights[pooled] / donors.weights[pooled].sum()
                residuals = self._centred(y[pooled], mean[pooled], scale[pooled], shares)
                order = np.argsort(residuals)
                pool = _Pool(pooled[order], residuals[order], shares[order])
                self._pools[family * _MOST_BANDS + band] = pool

    def _centred(self, y: Floats, mean: Floats, scale: Floats, shares: Floats) -> Floats:
        """One pool's scaled residuals, averaging zero unless every value is zero."""
        if self._ratios:
            # The floor stops a donor with a tiny fitted mean from lending others a vast ratio.
            ratios = y / np.maximum(mean, shares @ mean / 3)
            return np.asarray(ratios / max(float(shares @ ratios), 1e-300) - 1)
        residuals = (y - mean) / scale
        return np.asarray(residuals - shares @ residuals)

    def _place(self, predictors: Floats) -> tuple[Floats, Floats, Integers]:
        """Each row's mean, scale and pool."""
        cell = self._cells.find(predictors[:, self._keys])
        mean, scale = np.empty((2, len(cell)))
        for part in slices(len(cell), DESIGN_ROWS):
            design, _ = self._basis.matrix(predictors[part])
            mean[part], scale[part] = self._locate(design, cell[part])
        pool = self._family[cell] * _MOST_BANDS
        for family, rows in members(self._family[cell]):
            pool[rows] += np.searchsorted(self._cuts[family], mean[rows])
        known = np.array(list(self._pools))
        return mean, scale, known[np.searchsorted(known, pool, side="right") - 1]

    def quantile(self, predictors: Floats, uniforms: Floats, width: float = 0.0) -> Floats:
        """A value for each row. Its first uniform picks the residual and its second rounds."""
        values, scale, pool = self._place(predictors)
        for index, rows in members(pool):
            values[rows] += scale[rows] * self._pools[index].quantile(uniforms[rows, 0], width)
        seen = self._seen
        # Undo rounding error, which would move a value across a threshold such as `x > 0`.
        near = seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, values)]
        values = np.where(np.abs(values - near) < 1e-8 * self._unit, near, values)
        if np.array_equal(seen, np.round(seen)):
            values = np.floor(values + uniforms[:, 1])
        return np.clip(values, *self._bounds)

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        """Signs are kept, as are a proportion's limit and an end at which donors pile up."""
        y, shares = self._donors.values[:, -1], self._donors.weights / self._donors.weights.sum()
        low, high = self._seen[0], self._seen[-1]
        piled = [
            shares[y == end].sum()
            > max(0.05, 2 * shares[y == beside].sum(), 4 / self._people.sum())
            for end, beside in ((low, self._seen[1]), (high, self._seen[-2]))
        ]
        if not piled[0]:
            whole = np.array_equal(self._seen, np.round(self._seen))
            low = -np.inf if low < 0 else min(low, 1.0) if whole else low / 100
        if not piled[1]:
            high = (1 + high) / 2 if low >= 0 and high <= 1 else np.inf
        return float(low), float(high)

    def factors(self, predictors: Floats, values: Floats) -> Floats:
        """Rows by replicates: reweight each pool's shape, then tilt it to the replicate's mean."""
        mean, scale, pool = self._place(predictors)
        cell = self._cells.find(predictors[:, self._keys])
        deviations, cell_shifts = self._replicates
        design, _ = self._basis.matrix(predictors)
        shifts = design @ deviations * (self._regress(design)[1] * (1 - self._trust[cell]))[:, None]
        shifts = (shifts + cell_shifts[cell]) / scale[:, None]
        residuals = (values - mean) / scale
        noise = self._donors.noise() * self._donors.weights[:, None]
        factors = np.ones_like(shifts)
        for index, rows in members(pool):
            source = self._pools[index]
            if np.ptp(source.residuals) > 1e-9:
                inside = np.clip(residuals[rows], source.residuals[0], source.residuals[-1])
                shape, moved = self._reshape(source, inside, noise[source.rows])
                factors[rows] = shape * _tilt(source, inside, shifts[rows] - moved)
        return factors

    def _reshape(self, pool: _Pool, residuals: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """Dirichlet factors for slices of the pool, and how far they move its mean."""
        edges = np.unique(pool.quantile(_EDGES, 0.0)) + 1e-7
        edges = edges[edges < pool.residuals[-1]]
        starts = np.unique(np.r_[0, np.searchsorted(pool.residuals, edges)])
        weights, counts = self._donors.weights[pool.rows], self._donors.counts[pool.rows]
        squares = np.add.reduceat(weights**2 / counts, starts)
        shares = np.add.reduceat(pool.shares, starts)
        normals = np.add.reduceat(noise, starts) / np.sqrt(squares)[:, None]
        drawn = dirichlet((shares * weights.sum() ** 2 / squares.sum())[:, None], normals)
        ratios = drawn / shares[:, None]
        moved = np.add.reduceat(pool.shares * pool.residuals, starts) @ (ratios - 1)
        return ratios[np.searchsorted(pool.residuals[starts[1:] - 1] + 1e-7, residuals)], moved

    @cached_property
    def _replicates(self) -> tuple[Floats, Floats]:
        """Changes to the regression's coefficients, and to each cell's own mean."""
        donors, rng = self._donors, np.random.default_rng([self._seed, 2])
        design, _ = self._basis.matrix(donors.values[:, :-1])
        deviations = self._fit.deviations(design, donors.noise(), rng)
        size = len(self._people)
        own = donors.totals(self._cell, size, donors.weights * self._residuals)
        spread = np.sqrt(np.average(self._residuals**2, weights=donors.weights))
        # What a sparse cell borrows is uncertain even where the regression is not.
        unknown = spread * np.sqrt((1 - self._trust) / (self._people + borrowed(self._people) + 1))
        fresh = self._discrete * unknown[:, None] * paired_normals(rng, size, own.shape[1])
        return deviations, (self._trust / self._totals)[:, None] * own + fresh


def _tilt(pool: _Pool, residuals: Floats, shifts: Floats) -> Floats:
    """Exponential tilts of the pool that move its mean by `shifts`, read at `residuals`."""
    centre, spread = moments(pool.residuals, pool.shares)
    standard = (pool.residuals - centre) / spread
    slopes = np.sinh(np.linspace(-5, 5, 81)) / 25
    exponents = slopes[:, None] * standard
    peaks = exponents.max(axis=1)
    tilted = np.exp(exponents - peaks[:, None]) * pool.shares
    means = tilted @ standard / tilted.sum(axis=1)
    slope = np.interp(shifts / spread, means, slopes)
    log_total = np.interp(slope, slopes, peaks + np.log(tilted.sum(axis=1)))
    return np.asarray(np.exp(slope * ((residuals - centre) / spread)[:, None] - log_total))
