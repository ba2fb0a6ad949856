"""Stand in for very many patterns with a few hundred calibrated points.

Each segment is thinned by itself, in one pass. The pass keeps a priority sample, and the exact
totals of some *controls*: each covariate, its square or its levels, and the model's outcome means
under a few dozen posterior draws. The sample's weights are then raked to those totals. Any other
draw's outcome mean is almost a linear function of the controls, so its total is almost exact too;
held-out draws measure how nearly.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers, slices
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.numerics.balancing import InfeasibleBalanceError, entropy_weights
from bayestransport.core.numerics.grouping import members
from bayestransport.core.numerics.weighted import control_variates, moments
from bayestransport.populations.patterns import Patterns, Reservoir, join
from bayestransport.tables.columns import Covariate

type Probe = Callable[[pd.DataFrame, slice], Floats]

TOLERANCE = 0.02
POINTS = 512
FEWEST_POINTS = 128
HELD_OUT = 16
MOST_LEVELS = 64
# With fewer effective rows than this behind the points, their total is too far from normal.
NORMAL_ROWS = 200
_CHUNK_ROWS = 4096
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Thinned:
    """One segment: patterns that keep their own weight, and points that stand for the rest.

    The points' weights change by ``noise @ loadings``, as `shares.Spread` describes.
    """

    segment: int
    kept: Patterns
    points: Patterns | None = None
    loadings: Floats | None = None
    unit_totals: Floats | None = None
    error: float = 0.0


def thin(
    blocks: Iterable[tuple[Patterns, Integers]],
    covariates: Sequence[Covariate],
    probe: Probe,
    *,
    reserve: int,
    rng: np.random.Generator,
) -> list[Thinned]:
    """Thin blocks of patterns and their segments, to at most `reserve` points a segment."""
    samplers: dict[int, _Sampler] = {}
    for block, segments in blocks:
        for segment, rows in members(segments):
            if segment not in samplers:
                samplers[segment] = _Sampler(segment, covariates, probe, reserve, rng)
            samplers[segment].add(block if len(rows) == len(block) else block.take(rows))
    large = sum(sampler.totals is not None for sampler in samplers.values())
    start = max(POINTS // max(large, 1), FEWEST_POINTS)
    return [samplers[segment].finish(start) for segment in sorted(samplers)]


class _Controls:
    """Makes the columns: a constant, the covariates, then probe values by draw and arm."""

    def __init__(self, first: Patterns, covariates: Sequence[Covariate], probe: Probe) -> None:
        self.probe = probe
        self.numbers = {
            covariate.name: _centre_and_unit(first.frame[covariate.name].to_numpy(), first.weight)
            for covariate in covariates
            if covariate.levels is None
        }
        self.factors = {
            covariate.name: len(covariate.levels)
            for covariate in covariates
            if covariate.levels is not None and len(covariate.levels) <= MOST_LEVELS
        }
        # Too many levels for a control each. Their totals are met by post-stratifying instead.
        self.wide = {
            covariate.name: len(covariate.levels)
            for covariate in covariates
            if covariate.levels is not None and len(covariate.levels) > MOST_LEVELS
        }
        levels = sum(self.factors.values())
        self.balanced = 1 + 2 * len(self.numbers) + levels
        self.draws = int(np.clip(2 * (len(self.numbers) + levels) + 4, 24, 128))
        # Centring on typical values keeps the sums of squares accurate.
        self.centre = np.median(self._probed(first.frame.iloc[:64]), axis=0)
        self.arms = self.centre.shape[1]
        self.width = self.balanced + self.draws * self.arms

    def _probed(self, frame: pd.DataFrame) -> Floats:
        values = np.asarray(self.probe(frame, slice(0, self.draws + HELD_OUT)), dtype=np.float64)
        if not np.isfinite(values.sum()):
            raise BayesTransportError(
                "The model's outcome mean is not finite for some rows of the target. Look for "
                "extreme values in its covariates, such as a code that stands for a blank."
            )
        return values

    def __call__(self, frame: pd.DataFrame) -> Floats:
        """Rows by controls, and then by held-out values."""
        values = np.empty((len(frame), self.balanced + self.centre.size))
        balanced = np.empty((self.balanced, len(frame)))
        balanced[0] = 1
        at = 1
        for name, (mean, sd) in self.numbers.items():
            balanced[at] = (frame[name].to_numpy() - mean) / sd
            balanced[at + 1] = balanced[at] ** 2 - 1
            at += 2
        for name, count in self.factors.items():
            balanced[at : at + count] = frame[name].array.codes == np.arange(count)[:, None]
            at += count
        values[:, :at] = balanced.T
        probed = self._probed(frame).reshape(len(frame), -1)
        np.subtract(probed, self.centre.ravel(), out=values[:, at:])
        return values

    def leverage(self, part: Patterns) -> Floats:
        """How far each pattern's covariates are from the usual ones."""
        leverage = np.zeros(len(part))
        for name in self.numbers:
            values = part.frame[name].to_numpy()
            for _ in ("value", "square"):
                mean, sd = _centre_and_unit(values, part.weight)
                values = np.square((values - mean) / sd)
                leverage += values
        for name in self.factors:
            codes = part.frame[name].array.codes
            leverage += part.weight.sum() / np.bincount(codes, part.weight)[codes]
        return leverage

    def wide_codes(self, part: Patterns) -> list[Integers]:
        """The levels of each wide factor, with all that the trial lacks as one more."""
        return [
            np.minimum(part.frame[name].array.codes.astype(np.int64), count)
            for name, count in self.wide.items()
        ]

    def wide_totals(self, part: Patterns) -> list[Floats]:
        each = zip(self.wide_codes(part), self.wide.values(), strict=True)
        return [np.bincount(codes, part.weight, count + 1) for codes, count in each]

    def volatility(self, values: Floats) -> Floats:
        """How unusually each row's outcome mean moves from one posterior draw to another."""
        by_draw = values[:, self.balanced : self.width].reshape(len(values), self.draws, self.arms)
        moves = (by_draw[:, 0:16:4] - by_draw[:, 2:16:4]).reshape(len(values), -1)
        return np.asarray(np.einsum("ij,ij->i", moves, moves))


@dataclass
class _Totals:
    """Weighted sums of the controls, and their covariance or their sums by resampling unit."""

    sums: Floats
    noise: Floats

    @classmethod
    def of(cls, values: Floats, width: int, part: Patterns, rows: slice) -> "_Totals":
        controls = values[:, :width]
        if part.units is not None:
            return cls(part.weight[rows] @ values, part.units[rows].T @ controls)
        scaled = controls * np.sqrt(part.variance[rows])[:, None]
        return cls(part.weight[rows] @ values, scaled.T @ scaled)


class _Sampler:
    """One segment's pass."""

    def __init__(
        self,
        segment: int,
        covariates: Sequence[Covariate],
        probe: Probe,
        reserve: int,
        rng: np.random.Generator,
    ) -> None:
        self.segment, self.covariates, self.probe = segment, covariates, probe
        self.reserve, self.reservoir = reserve, Reservoir(reserve, rng)
        self.held: list[Patterns] = []
        self.totals: _Totals | None = None
        self.seen, self.variance = 0, 0.0

    def add(self, part: Patterns) -> None:
        self.seen += len(part)
        self.variance += float(part.variance.sum())
        if self.totals is None:
            self.held.append(part)
            if self.seen <= 2 * FEWEST_POINTS:
                return
            part, self.held = join(self.held), []
            self.controls = _Controls(part, self.covariates, self.probe)
            self.by_level = [np.zeros(count + 1) for count in self.controls.wide.values()]
        volatility = self._accumulate(part)
        size = 1 + _relative(self.controls.leverage(part), part) + _relative(volatility, part) / 2
        wide = self.controls.wide_codes(part), self.controls.wide_totals(part), self.by_level
        for codes, own, whole in zip(*wide, strict=True):
            whole += own
            size += 2 * _relative(1 / own[codes], part)  # so that a rare level is sampled too
        self.reservoir.add(part, part.weight * size)

    def _accumulate(self, part: Patterns) -> Floats:
        volatility = np.empty(len(part))
        for rows in slices(len(part), _CHUNK_ROWS):
            values = self.controls(part.frame.iloc[rows])
            volatility[rows] = self.controls.volatility(values)
            totals = _Totals.of(values, self.controls.width, part, rows)
            if self.totals is None:
                self.totals = totals
            else:
                self.totals.sums += totals.sums
                self.totals.noise += totals.noise
        return volatility

    def finish(self, count: int) -> Thinned:
        """Double the sample until it is accurate, or is everything, or the reserve runs out."""
        if self.totals is None:
            return Thinned(self.segment, join(self.held))
        count = min(max(count, 8 * self.controls.balanced), self.reserve)
        while self.seen > min(2 * count, self.reserve):
            thinned = self._calibrate(count, self.totals)
            if thinned.error < TOLERANCE or count >= self.reserve:
                return thinned
            count = min(2 * count, self.reserve)
        return Thinned(self.segment, self.reservoir.sample(self.seen)[0])

    def _calibrate(self, count: int, totals: _Totals) -> Thinned:
        controls, width = self.controls, self.controls.width
        sample, inclusion = self.reservoir.sample(count)
        kept, points = (
            sample.take(np.flatnonzero(rows)) for rows in (inclusion == 1, inclusion < 1)
        )
        failed = Thinned(self.segment, kept, error=np.inf)
        if len(points) < 2 * controls.balanced:
            return failed
        rest = totals
        if len(kept):
            own = _Totals.of(controls(kept.frame), width, kept, slice(None))
            rest = _Totals(totals.sums - own.sums, totals.noise - own.noise)
        weight = rest.sums[0]
        if weight <= 1e-12 * totals.sums[0]:
            return Thinned(self.segment, kept)
        values = controls(points.frame)
        shares = points.weight / inclusion[inclusion < 1]
        shares /= shares.sum()
        spread = _spread(self._by_draw(totals.sums / totals.sums[0]) + controls.centre, values)
        least, most = controls.draws * (TOLERANCE * spread.min()) ** 2, len(values) // 4
        basis = np.hstack(
            control_variates(values[:, :width], shares, controls.balanced, least=least, most=most)
        )
        features = values[:, :width] @ basis
        try:
            raked = self._raked(features, rest.sums[:width] @ basis / weight, shares, points, kept)
        except InfeasibleBalanceError:
            return failed
        gaps = (weight * (raked @ values) - rest.sums) / totals.sums[0]
        if np.abs(gaps[: controls.balanced]).max() > 1e-6:
            return failed
        missed = _with_differences(self._by_draw(gaps)[controls.draws :]) / spread
        error = float(np.sqrt(np.mean(missed**2, axis=0)).max())
        # The points' shares do not vary level by level, which can narrow the SD by this much.
        levels = sum(np.count_nonzero(whole) for whole in self.by_level)
        error = float(np.hypot(error, levels * self.variance / totals.sums[0] ** 2 / 2))
        points = replace(points, weight=weight * raked)
        return _with_noise(Thinned(self.segment, kept, points, error=error), features, basis, rest)

    def _raked(
        self, features: Floats, means: Floats, shares: Floats, points: Patterns, kept: Patterns
    ) -> Floats:
        """Shares that meet the features' means, and all but meet the wide factors' totals."""
        controls = self.controls
        margins = list(
            zip(controls.wide_codes(points), self.by_level, controls.wide_totals(kept), strict=True)
        )
        for _ in range(_ROUNDS if margins else 1):
            for codes, whole, own in margins:
                shares = (
                    shares * (whole - own).clip(1e-300)[codes] / np.bincount(codes, shares)[codes]
                )
                shares /= shares.sum()
            shares = entropy_weights(features, means, shares)
        return shares

    def _by_draw(self, row: Floats) -> Floats:
        return row[self.controls.balanced :].reshape(-1, self.controls.arms)


def _with_noise(thinned: Thinned, features: Floats, basis: Floats, rest: _Totals) -> Thinned:
    """Make the points' totals vary as do those of the rows that they stand for."""
    points = thinned.points
    assert points is not None
    shares = points.weight / rest.sums[0]
    # The least change in the weights that moves each feature's total by one.
    loadings = np.linalg.solve((features.T * shares) @ features, features.T * shares)
    if points.units is not None:
        return replace(thinned, loadings=loadings, unit_totals=rest.noise @ basis)
    if rest.sums[0] ** 2 < NORMAL_ROWS * rest.noise[0, 0]:
        points = replace(points, variance=rest.noise[0, 0] * shares)
        return replace(thinned, kept=join([thinned.kept, points]), points=None)
    variances, directions = np.linalg.eigh(basis.T @ rest.noise @ basis)
    return replace(thinned, loadings=(directions * np.sqrt(np.maximum(variances, 0))).T @ loadings)


def _spread(means: Floats, values: Floats) -> Floats:
    """The posterior SD of each arm's mean and of each difference, from the unshifted draws."""
    # A quantity that the draws do not move still has rounding error.
    rounding = 1e-7 * max(float(np.abs(means).max()), float(values[:, -1].std()), 1e-300)
    return np.asarray(np.maximum(_with_differences(means[::2]).std(axis=0, ddof=1), rounding))


def _with_differences(by_arm: Floats) -> Floats:
    first, second = np.triu_indices(by_arm.shape[1], 1)
    return np.hstack([by_arm, by_arm[:, second] - by_arm[:, first]])


def _centre_and_unit(values: Floats, weight: Floats) -> tuple[float, float]:
    """The mean and a unit to divide by: the SD, unless the column is constant."""
    mean, sd = moments(values, weight)
    return mean, sd if sd > 1e-12 * abs(mean) else max(abs(mean), 1.0)


def _relative(values: Floats, part: Patterns) -> Floats:
    mean = float(part.weight @ values / part.weight.sum())
    return values / mean if mean > 0 else values
