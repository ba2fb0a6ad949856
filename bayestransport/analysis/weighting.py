"""`weighting_check`: the same effect from weights, as a check on the outcome model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayestransport.analysis import averages
from bayestransport.analysis.revisiting import as_fitted, own_target, quietly, signs_of
from bayestransport.analysis.thresholds import require_result
from bayestransport.analysis.weights import (
    Samples,
    allow_for_estimation,
    gather,
    participation,
    target_variance,
    treatment_weights,
)
from bayestransport.arrays import Floats, slices
from bayestransport.data.reference import Label
from bayestransport.data.trial import Trial
from bayestransport.effects.annotated import annotated, require_probability, summarize_draws
from bayestransport.effects.arm_means import Scale
from bayestransport.effects.placement import make_probe
from bayestransport.effects.result import Result
from bayestransport.effects.tables import estimates, what_is_estimated
from bayestransport.errors import BayesTransportError, warn
from bayestransport.model.formula import as_names
from bayestransport.model.priors import is_number
from bayestransport.model.sources import Evidence
from bayestransport.populations.balancing import InfeasibleBalanceError, entropy_weights
from bayestransport.populations.participation import Participation, effective_size
from bayestransport.populations.target import Target

_QUANTILES = {
    "least": 0,
    "5%": 0.05,
    "25%": 0.25,
    "median": 0.5,
    "75%": 0.75,
    "95%": 0.95,
    "99%": 0.99,
    "greatest": 1,
}
_INFLUENTIAL = 10


@dataclass(frozen=True, eq=False, repr=False)
class WeightingCheck:
    """Weighted estimates beside the model's.

    Attributes
    ----------
    estimates
        By `contrast` and `method`: `mean`, `sd`, `lower`, `upper`, the `ess` of its weights, and
        whether it `disagrees` with the model. Every interval is statistical.
    weights
        The inverse-odds weight of each row that the model used, averaging 1 per person. The index
        counts rows of the trial's table from 0, with the source in front if there are several.
    ess
        Their effective sample size.
    distribution
        Their quantiles.
    influential
        The rows that move the inverse-odds estimate the most. `influence` is about what one such
        person adds to it, in logs for a ratio.
    trimmed
        With `trim`, the share of the target given up and its columns' means before and after.
    """

    estimates: pd.DataFrame
    weights: pd.Series
    ess: float
    distribution: pd.Series
    influential: pd.DataFrame
    trimmed: pd.DataFrame | None

    @property
    def disagrees(self) -> bool:
        """Whether the doubly robust estimate is further from the model's than chance allows."""
        return bool(self.estimates.xs("doubly robust", level="method")["disagrees"].any())

    def _tables(self) -> list[pd.DataFrame]:
        heading = f"Inverse-odds weights: effective size {self.ess:,.1f}"
        spread = annotated(self.distribution.to_frame("weight").T, heading)
        return [
            self.estimates,
            spread,
            self.influential,
            *[self.trimmed][: self.trimmed is not None],
        ]

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self._tables())


def weighting_check(
    result: Result,
    *,
    terms: str | Iterable[str] = (),
    trim: float | None = None,
    scale: str = "difference",
    arm: Label | None = None,
    versus: Label | None = None,
    probability: float = 0.95,
    evidence: Evidence | None = None,
    target: Target | None = None,
) -> WeightingCheck:
    """Estimate the target's effect by weighting the trial's rows, and set it beside the model's.

    Parameters
    ----------
    terms
        What participation depends on. By default the model's terms and subgroup cells, without
        products.
    trim
        The greatest weight allowed, where the average is 1. Capping weights plays down part of the
        target, and every estimate is then for what is left.
    evidence, target
        The same trial and target again, for a result loaded from a file.

    Warns
    -----
    BayesTransportWarning
        When the doubly robust estimate disagrees with the model's.
    """
    require_result(result)
    require_probability(probability)
    signs = signs_of(result, scale, arm, versus)
    if trim is not None and not (is_number(trim) and trim > 1):
        raise BayesTransportError(
            f"trim={trim!r} must be the greatest weight allowed, above the average of 1. Try 10."
        )
    with quietly():
        model = result.fit.require_model(evidence, "weighting_check")
    if not all(isinstance(source, Trial) for source in model.evidence):
        raise BayesTransportError(
            "weighting_check needs participants' own rows, and some of this evidence is published "
            "figures. Fit the trials alone to check them."
        )
    if not averages.is_observable(result.request.quantity):
        raise BayesTransportError(
            f"weighting_check cannot read the {result.label} off the trial's rows. Check the "
            "result without quantity=."
        )
    samples = gather(result, model, own_target(result, target), as_names(terms, "terms"))
    arms = {position for own in signs.values() for position in own}
    allocation = averages.allocation_weights(samples.people, arms)
    if not allocation.any():
        raise BayesTransportError(
            "No study has all the arms to be compared, and weights cannot compare arms across "
            "studies. Choose arm= and versus= from one study."
        )
    weighted = _Weighted(result, samples, allocation * treatment_weights(samples, model), trim)
    rows, influence = {}, {}
    for contrast, estimate in estimates(result, scale, arm, versus).items():
        found, influence[contrast] = weighted.estimates(
            estimate(weighted.draws), signs[contrast], Scale.named(scale), probability
        )
        rows |= {(contrast, method): row for method, row in found.items()}
    table = pd.DataFrame(
        list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["contrast", "method"])
    )
    heading = (
        f"{what_is_estimated(result, scale)} in {result.name}{', trimmed' * (trim is not None)}, "
        f"{100 * probability:g}% statistical intervals"
    )
    names = [source.name for source in model.evidence for _ in source.studies]
    return weighted.report(
        annotated(table, heading, weighted.notes(table)),
        influence,
        names if len(model.evidence) > 1 else None,
    )


class _Weighted:
    """Both sets of weights, and the model's predictions for both samples."""

    def __init__(
        self, result: Result, samples: Samples, design: Floats, trim: float | None
    ) -> None:
        self.result, self.design, people = result, design, samples.people
        self.values = averages.observed_values(people, result.request.quantity)
        if np.isnan(self.values[design > 0]).any():
            raise BayesTransportError(
                f"An arm of some study was not followed long enough to give the {result.label}. "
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
        self.draws = (
            as_fitted(result, samples.compact)
            .standardize(None, samples.inside[None])
            .means[0, :, 0]
        )
        self.predicted = self._predict(samples.compact.points, None)
        shares = samples.compact.shares.mean * samples.inside
        self.centre = shares @ self.predicted / shares.sum()
        if trim is not None and samples.compact is not samples.population:
            # The few points were calibrated to the whole target, not to what trimming leaves.
            exact = samples.shares @ self._predict(samples.population.points, None)
            self.draws, self.centre = self.draws + exact - self.centre, exact
        self.residuals = self.values.copy()
        for study, rows in pd.Series(people.study).groupby(people.study).indices.items():
            own = self._predict(people.covariates.iloc[rows], study)
            self.residuals[rows] -= own[np.arange(len(rows)), people.arm[rows]]

    def _predict(self, frame: pd.DataFrame, study: int | None) -> Floats:
        """Rows by arms, averaged over the same few draws every time, whose error then cancels."""
        probe = make_probe(self.result.fit, self.result.request.quantity, study)
        parts = (probe(frame.iloc[rows], slice(0, None, 4)) for rows in slices(len(frame), 8192))
        return np.concatenate([part.mean(axis=1) for part in parts])

    def _trim(self, samples: Samples, cap: float) -> Samples:
        def kept(features: Floats) -> Floats:
            return np.exp(np.minimum(cap - self.fitted.log_ratio(features), 0.0))

        after = samples.shares * kept(samples.target)
        lost, after = max(1 - after.sum(), 0.0), after / after.sum()
        rows = {}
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
        self, draws: Floats, signs: dict[int, float], scale: Scale, probability: float
    ) -> tuple[dict[str, dict[str, float]], Floats]:
        """Each method's row, and each person's influence on the inverse-odds estimate."""
        people, arms = self.samples.people, list(signs)
        linked = np.log(draws) if scale.is_ratio else draws
        rows = {"model": summarize_draws(draws, probability) | {"ess": np.nan, "disagrees": False}}
        odds = averages.average(people, self.values, self.odds * self.design, signs, scale)
        balanced = averages.average(people, self.values, self.balanced * self.design, signs, scale)
        robust = averages.average(
            people, self.residuals, self.odds * self.design, signs, scale, self.centre
        )
        slopes = np.array(list(signs.values())) / scale.link.slope(
            scale.link.forward(self.centre[arms]), self.centre[arms]
        )
        methods: dict[str, tuple[averages.Average, Floats, Participation | None]] = {
            "inverse odds": (odds, self.odds, self.fitted),
            "entropy balanced": (balanced, self.balanced, None),
            "doubly robust": (robust, self.odds, None),
        }
        for method, (found, weights, fitted) in methods.items():
            at_points, sampled = self.predicted[:, arms] @ slopes, found
            if found is not robust and np.isfinite(found.value):
                sampled, at_points = allow_for_estimation(self.samples, found, weights, fitted)
            se, freedom = averages.sampling_error(people, sampled)
            whole = np.sqrt(
                se**2 + target_variance(self.samples, at_points, self.result.request.seed)
            )
            # The target's own error is common to both, so it is no part of their disagreement.
            gap = found.value - scale.link.forward(self.centre[arms]) @ list(signs.values())
            doubt = (
                se if found is robust or len(people.studies) == 1 else np.hypot(se, linked.std())
            )
            # Residuals from the fit's own rows run small, and the estimate leans on that fit.
            whole = np.maximum(whole, linked.std()) if found is robust else whole
            rows[method] = averages.interval(found.value, whole, freedom, scale, probability) | {
                "ess": effective_size(weights * people.exposure, people.count) or np.nan,
                "disagrees": bool(abs(gap) > averages.t_quantile(freedom, probability) * doubt),
            }
        return rows, odds.influence

    def notes(self, table: pd.DataFrame) -> list[str]:
        result, notes = self.result, []
        flagged = set(table.index[table["disagrees"]].get_level_values("method"))
        if "doubly robust" in flagged:
            message = (
                "The doubly robust estimate disagrees with the model's: the outcome model or its "
                "priors miss for people like the target's. Add curvature or products to its terms."
            )
            notes.append(f"Warning: {warn(message)}")
        elif flagged:
            notes.append(
                "The weights alone disagree with the model, but the doubly robust estimate does "
                "not. That points to the weights: try other terms=."
            )
        if not self.balanced.any():
            notes.append("No weights give the target's means exactly: they lie outside the trial.")
        if self.fitted.penalized:
            notes.append(
                "Some people occur in only one of the samples, so weights cannot match them."
            )
        if not self.design.all():
            notes.append("Studies without all the arms compared are left out, with weights of 0.")
        if len(result.description.predictor.studies) > 1:
            notes.append(
                "Weights alone pool these studies' people, with no spread between studies."
            )
        if (
            result.request.baseline
            or result.request.has_pilot
            or result.placement.study is not None
            or result.scenarios["statistical"].delta
        ):
            notes.append(
                "The model's row is for the trial's evidence alone, unlike result.summary()."
            )
        return notes

    def report(
        self, table: pd.DataFrame, influence: dict[str, Floats], sources: list[str] | None
    ) -> WeightingCheck:
        people = self.samples.people
        index = pd.Index(people.row - 1, name="row")
        if sources is not None:
            index = pd.MultiIndex.from_arrays(
                [pd.Index(sources)[people.study], index], names=["source", "row"]
            )
        each = np.array(list(influence.values()))
        largest = each[np.abs(each).argmax(axis=0), np.arange(len(people))]
        top = np.argsort(-np.abs(largest), kind="stable")[:_INFLUENTIAL]
        own = {
            "arm": [people.arms[a] for a in people.arm[top]],
            "outcome": people.outcome[top],
            "weight": self.odds[top],
            "influence": largest[top],
        }
        described = people.covariates.iloc[top].rename(
            columns={name: f"{name} (covariate)" for name in own}
        )
        influential = pd.DataFrame(own).join(described.reset_index(drop=True)).set_axis(index[top])
        quantiles = np.quantile(
            self.odds,
            list(_QUANTILES.values()),
            weights=people.count * (self.design > 0),
            method="inverted_cdf",
        )
        return WeightingCheck(
            table,
            pd.Series(self.odds, index, name="weight"),
            effective_size(self.odds * people.exposure, people.count),
            pd.Series(quantiles, list(_QUANTILES)),
            annotated(influential, "The most influential participants"),
            self.trimmed,
        )
