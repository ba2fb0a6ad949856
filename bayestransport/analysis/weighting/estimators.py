"""Inverse-odds, entropy-balanced and doubly robust estimates, with their errors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayestransport.analysis.weighting import observed_means
from bayestransport.analysis.weighting.weights import (
    Samples,
    allow_for_estimation,
    participation,
    target_variance,
)
from bayestransport.core.arrays import Floats, slices
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.numerics.balancing import InfeasibleBalanceError, entropy_weights
from bayestransport.core.numerics.weighted import effective_size
from bayestransport.effects.arm_means import Scale
from bayestransport.effects.estimand import Estimand
from bayestransport.effects.linear_predictor import STUDY
from bayestransport.effects.output.annotated import annotated
from bayestransport.effects.target.preparation import make_probe
from bayestransport.populations.support.participation import Participation


class Figure(NamedTuple):
    """An estimate on the scale's link, and its gap from the model's, with their standard errors."""

    value: Any
    gap: Any
    se: Any
    gap_se: Any
    freedom: Any
    ess: Any

    @classmethod
    def pooled(cls, figures: Sequence["Figure"]) -> "Figure":
        """Over imputations, by Rubin's rules."""
        if (count := len(figures)) == 1:
            return figures[0]
        each = cls(*np.array(figures).T)
        between = (1 + 1 / count) * each.value.var(ddof=1)
        se, gap_se = (np.sqrt(np.mean(own**2) + between) for own in (each.se, each.gap_se))
        freedom = 1 / (1 / each.freedom.mean() + (between / se**2) ** 2 / (count - 1))
        return cls(each.value.mean(), each.gap.mean(), se, gap_se, freedom, each.ess.mean())

    def row(self, scale: Scale, probability: float) -> dict[str, float]:
        found = observed_means.interval(self.value, self.se, self.freedom, scale, probability)
        reach = observed_means.t_quantile(self.freedom, probability) * self.gap_se
        return found | {"ess": self.ess, "disagrees": bool(abs(self.gap) > reach)}


class Weighted:
    """Both sets of weights, and the model's predictions for both samples."""

    def __init__(
        self, estimand: Estimand, samples: Samples, design: Floats, trim: float | None
    ) -> None:
        self.estimand, self.design, people = estimand, design, samples.people
        self.values = estimand.quantity.observed(people, estimand.description.response)
        if np.any(people.extra.get("entry", 0) > 0):
            raise BayesTransportError(
                "Late entry selects people by their outcomes, which weights do not undo. "
                "Check the trial's curves with plot_survival(observed=True)."
            )
        if np.isnan(self.values[design > 0]).any():
            raise BayesTransportError(
                f"An arm of some study was not followed long enough to give the {estimand.label}. "
                "Choose an earlier time."
            )
        used = (design > 0).astype(float)
        self.fitted = participation(samples, used)
        logs = np.where(design > 0, self.fitted.log_ratio(samples.trial), -np.inf)
        level = logs.max() + np.log(
            np.average(np.exp(logs - logs.max()), weights=samples.mass * used)
        )
        self.odds, self.trimmed = np.exp(logs - level), None
        if trim is not None:
            samples = self._trim(samples, level + np.log(trim))
            self.odds = np.minimum(self.odds, trim)
            self.odds /= np.average(self.odds, weights=samples.mass * used)
        self.samples = samples
        try:
            goal = samples.shares @ samples.target
            self.balanced = entropy_weights(samples.trial, goal, samples.mass * used) / samples.mass
        except InfeasibleBalanceError:
            self.balanced = np.zeros(len(people))
        self.draws = estimand.as_fitted(samples.compact).arm_means(samples.inside)
        self.predicted = self._predict(samples.compact.points, None)
        shares = samples.compact.shares.mean * samples.inside
        self.centre = shares @ self.predicted / shares.sum()
        if trim is not None and samples.compact is not samples.population:
            # The few points were calibrated to the whole target, not to what trimming leaves.
            exact = samples.shares @ self._predict(samples.population.points, None)
            self.draws, self.centre = self.draws + exact - self.centre, exact
        homes = {STUDY: people.study} if np.ptp(people.study) else {}
        own = self._predict(people.covariates.assign(**homes), int(people.study[0]))
        self.residuals = self.values - own[np.arange(len(people)), people.arm]

    def _predict(self, frame: pd.DataFrame, study: int | None) -> Floats:
        """Rows by arms, averaged over the same few draws every time, whose error then cancels."""
        probe = make_probe(self.estimand.fit, self.estimand.quantity, study)
        parts = (probe(frame.iloc[rows], slice(0, None, 4)) for rows in slices(len(frame), 8192))
        return np.concatenate([part.mean(axis=1) for part in parts])

    def _trim(self, samples: Samples, cap: float) -> Samples:
        def kept(features: Floats) -> Floats:
            return np.exp(np.minimum(cap - self.fitted.log_ratio(features), 0.0))

        after = samples.shares * kept(samples.target)
        lost, after = max(1 - after.sum(), 0.0), after / after.sum()
        rows: dict[tuple[str, str], list[float]] = {}
        for name in (c for c in samples.population.points if c in samples.people.covariates):
            column = samples.population.points[name]
            if isinstance(column.dtype, pd.CategoricalDtype):
                both = [
                    np.bincount(column.cat.codes, w, len(column.cat.categories))
                    for w in (samples.shares, after)
                ]
                rows |= {
                    (name, str(level)): pair
                    for level, *pair in zip(column.cat.categories, *both, strict=True)
                }
            else:
                rows[name, ""] = [w @ column.to_numpy() for w in (samples.shares, after)]
        index = pd.MultiIndex.from_tuples([("share kept", ""), *rows], names=["column", "level"])
        table = pd.DataFrame([[1.0, 1 - lost], *rows.values()], index, ["target", "trimmed"])
        self.trimmed = annotated(
            table, f"Trimming gives up {lost:.1%} of the target. Its means and shares:"
        )
        inside = samples.inside * kept(samples.basis.of(samples.compact.points))
        return replace(samples, shares=after, inside=inside)

    def estimates(
        self, draws: Floats, signs: dict[int, float], scale: Scale
    ) -> tuple[dict[str, Figure], Floats]:
        """Each method's figure, and each person's influence on the inverse-odds estimate."""
        people, arms = self.samples.people, list(signs)
        linked = np.log(draws) if scale.is_ratio else draws
        figures = {}
        odds = observed_means.average(people, self.values, self.odds * self.design, signs, scale)
        balanced = observed_means.average(
            people, self.values, self.balanced * self.design, signs, scale
        )
        robust = observed_means.average(
            people, self.residuals, self.odds * self.design, signs, scale, self.centre
        )
        sign, (centre, slopes) = (
            np.array(list(signs.values())),
            observed_means.on_link(scale, self.centre[arms]),
        )
        methods: dict[str, tuple[observed_means.Average, Floats, Participation | None]] = {
            "inverse odds": (odds, self.odds, self.fitted),
            "entropy balanced": (balanced, self.balanced, None),
            "doubly robust": (robust, self.odds, None),
        }
        for method, (found, weights, fitted) in methods.items():
            at_points, sampled = self.predicted[:, arms] @ (sign * slopes), found
            if found is not robust and np.isfinite(found.value):
                sampled, at_points = allow_for_estimation(self.samples, found, weights, fitted)
            se, freedom = observed_means.sampling_error(people, sampled)
            whole = np.sqrt(se**2 + target_variance(self.samples, at_points, self.estimand.seed))
            # The target's own error is common to both, so it is no part of their disagreement.
            gap = found.value - centre @ sign
            doubt = (
                se if found is robust or len(people.studies) == 1 else np.hypot(se, linked.std())
            )
            # Residuals from the fit's own rows run small, and the estimate leans on that fit.
            whole = np.maximum(whole, linked.std()) if found is robust else whole
            size = effective_size(weights * people.exposure * people.weight, people.sampled)
            figures[method] = Figure(found.value, gap, whole, doubt, freedom, size or np.nan)
        return figures, odds.influence
