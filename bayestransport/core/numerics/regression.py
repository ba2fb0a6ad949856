"""The penalised regression from which fill-in borrows where donors are sparse."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.numerics.logistic import Logistic
from bayestransport.core.numerics.solvers import ascend
from bayestransport.core.numerics.weighted import moments

_MOST_INTERACTIONS = 120
_MAIN_PRECISION = 0.1  # per squared residual SD, or logit: nearly flat
_ROUGH_GUESS = 0.3  # keeps a learned scale off zero, which would understate the uncertainty


@dataclass(frozen=True, eq=False)
class _Factor:
    """A column per level, and a last one for any level that no donor has."""

    codes: Floats

    def main(self, values: Floats) -> Floats:
        seen = values[:, None] == self.codes
        return np.column_stack([seen, ~seen.any(axis=1)]).astype(float)

    def crossed(self, values: Floats) -> Floats:
        return np.asarray((values[:, None] == self.codes) - 1 / len(self.codes))


@dataclass(frozen=True, eq=False)
class _Curve:
    """A line whose slope may change at each knot. Knots at the ends widen an extrapolation."""

    centre: float
    spread: float
    knots: Floats

    @classmethod
    def learn(cls, values: Floats, weights: Floats, plain: bool) -> Self:
        centre, spread = moments(values, weights)
        spread = spread if np.ptp(values) > 0 else 1.0
        levels = [0.2, 0.5, 0.8] if plain else [0, 0.025, *np.linspace(0.1, 0.9, 7), 0.975, 1]
        knots = np.quantile(values, levels, weights=weights, method="inverted_cdf")
        return cls(centre, spread, (np.unique(knots) - centre) / spread)

    def main(self, values: Floats) -> Floats:
        return ((values - self.centre) / self.spread)[:, None]

    crossed = main

    def bends(self, values: Floats) -> Floats:
        return np.maximum((self.main(values) - self.knots) * self._outward_slopes, 0)

    @cached_property
    def _outward_slopes(self) -> Floats:
        spacing = np.gradient(self.knots) if len(self.knots) > 1 else np.ones(1)
        return np.asarray(np.where(self.knots < 0, -1.0, 1.0) * np.sqrt(np.minimum(spacing, 2.0)))


@dataclass(frozen=True, eq=False)
class SplineBasis:
    """Main terms, a spline for each number, and two-way interactions while they stay few."""

    terms: tuple[_Factor | _Curve, ...]
    pairs: tuple[tuple[int, int], ...]

    @classmethod
    def learn(
        cls, predictors: Floats, weights: Floats, categorical: list[bool], plain: bool
    ) -> Self:
        """A `plain` basis is smaller and far quicker to fit."""
        terms = tuple(
            _Factor(np.unique(values)) if is_factor else _Curve.learn(values, weights, plain)
            for values, is_factor in zip(predictors.T, categorical, strict=True)
        )
        widths = [len(term.codes) if isinstance(term, _Factor) else 1 for term in terms]
        pairs = sorted(
            combinations(range(len(terms)), 2), key=lambda p: widths[p[0]] * widths[p[1]]
        )
        used = np.cumsum([widths[a] * widths[b] for a, b in pairs])
        most = _MOST_INTERACTIONS // 8 if plain else _MOST_INTERACTIONS
        return cls(terms, tuple(pairs[: np.searchsorted(used, most, side="right")]))

    def matrix(self, predictors: Floats) -> tuple[Floats, Integers]:
        """The design, and each column's penalty group. Group 0 holds the main terms."""
        columns = list(zip(self.terms, predictors.T, strict=True))
        intercept = np.full((len(predictors), 1), 10.0)  # large, so that it is barely penalised
        blocks = [np.hstack([intercept, *(term.main(values) for term, values in columns)])]
        blocks += [term.bends(values) for term, values in columns if isinstance(term, _Curve)]
        crossed = [term.crossed(values) for term, values in columns]
        for a, b in self.pairs:
            product = crossed[a][:, :, None] * crossed[b][:, None, :]
            blocks.append(product.reshape(len(predictors), -1))
        groups = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        return np.hstack(blocks), groups


@dataclass(frozen=True, eq=False)
class PenalizedFit:
    """A fitted curve. `precision` is the prior's and `covariance` the posterior's."""

    coefficients: Floats
    covariance: Floats
    precision: Floats
    scores: Floats

    def deviations(self, design: Floats, noise: Floats, rng: np.random.Generator) -> Floats:
        """Coefficients by replicates: one Newton step from the fit under each donor bootstrap.

        `noise` is each donor's relative change of weight. The prior is perturbed too, so that a
        coefficient which no donor informs is as uncertain as its prior.
        """
        prior = np.sqrt(self.precision)[:, None] * paired_normals(
            rng, len(self.precision), noise.shape[1]
        )
        return np.asarray(self.covariance @ ((design.T * self.scores) @ noise + prior))


def paired_normals(rng: np.random.Generator, rows: int, replicates: int) -> Floats:
    """Standard normals in pairs of opposite sign, so that each row averages zero."""
    half = rng.standard_normal((rows, (replicates + 1) // 2))
    return np.hstack([half, -half])[:, :replicates]


def expit(logits: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-np.clip(logits, -30, 30))))


def fit_linear(
    design: Floats,
    groups: Integers,
    y: Floats,
    people: Floats,
    accuracy: Floats | float = 1.0,
) -> PenalizedFit:
    """Fit a mean. `y` is standardised, and `people` is each row's effective head count."""
    weights = people * accuracy
    gram, moment = (design.T * weights) @ design, design.T @ (weights * y)
    variance, precision = 1.0, np.where(groups == 0, _MAIN_PRECISION, 4.0)
    for step in range(12):
        covariance = np.linalg.inv(gram / variance + np.diag(precision))
        coefficients = covariance @ moment / variance
        residuals = y - design @ coefficients
        if step < 11:
            used = np.sum(1 - precision * np.diag(covariance))
            variance = max(float(weights @ residuals**2) / max(people.sum() - used, 1.0), 1e-6)
            precision = _learn_precision(groups, coefficients, covariance, precision, variance)
    leverage = (
        np.minimum(people, 1) * accuracy * np.sum(design @ covariance * design, axis=1) / variance
    )
    scores = weights * residuals / variance / np.sqrt(1 - np.minimum(leverage, 0.9))
    return PenalizedFit(coefficients, covariance, precision, scores)


def softplus(predictor: Floats) -> tuple[Floats, Floats]:
    """A positive mean and its slope: exponential well under 1, and straight above."""
    floored = np.maximum(predictor, -10)
    return np.logaddexp(0, floored), expit(floored)


def fit_positive(design: Floats, groups: Integers, y: Floats, people: Floats) -> PenalizedFit:
    """Fit a `softplus` mean by quasi-likelihood. `y` is non-negative and averages 1."""
    predictor = np.full(len(y), 0.5)
    for _ in range(5):
        mean, slope = softplus(predictor)
        working = predictor + (y - mean) / slope
        fit = fit_linear(design, groups, working, people, slope**2 / (mean + 0.02))
        predictor = design @ fit.coefficients
    return fit


def fit_logistic(design: Floats, groups: Integers, y: Floats, people: Floats) -> PenalizedFit:
    """Fit the probability that `y` is 1."""
    model = Logistic(design, y, people, np.where(groups == 0, _MAIN_PRECISION, 4.0))
    coefficients = np.zeros(design.shape[1])
    for step in range(40):
        _, gradient, hessian = model.derivatives(start := coefficients)
        covariance = np.linalg.inv(hessian)
        coefficients = ascend(model.height, start, covariance @ gradient, model.height(start))[0]
        if 1 <= step < 7:
            precision = _learn_precision(groups, coefficients, covariance, model.precision, 4.0)
            model = replace(model, precision=precision)
        elif step >= 7 and (coefficients - start) @ gradient < 1e-3:
            break
    scores = model.derivatives(coefficients)[0]
    return PenalizedFit(coefficients, covariance, model.precision, scores)


def _learn_precision(
    groups: Integers,
    coefficients: Floats,
    covariance: Floats,
    precision: Floats,
    variance: float,
) -> Floats:
    """MacKay's update of each group's prior precision, with half an observation of a guess."""
    informed = np.bincount(groups, np.maximum(1 - precision * np.diag(covariance), 0))
    squares = np.bincount(groups, coefficients**2)
    learned = (informed + 0.5) / (squares + 0.5 * _ROUGH_GUESS**2 * variance)
    learned[0] = _MAIN_PRECISION
    return np.asarray(learned[groups])
