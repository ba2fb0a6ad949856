"""`weighting_check`: the same effect from weights, as a check on the outcome model."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayestransport.analysis.weighting import observed_means
from bayestransport.analysis.weighting.estimators import Weighted
from bayestransport.analysis.weighting.weights import gather, treatment_weights
from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, warn
from bayestransport.core.notes import as_warnings
from bayestransport.core.numerics.weighted import effective_size
from bayestransport.core.threads import one_blas_thread
from bayestransport.effects.annotated import ShownAsTables, annotated, require_probability
from bayestransport.effects.estimand import Estimand
from bayestransport.effects.linear_predictor import STUDY
from bayestransport.effects.restoring import restored
from bayestransport.effects.result import Result, estimand_of
from bayestransport.evidence.trial import Trial
from bayestransport.populations.target import Target
from bayestransport.regression.model import Model
from bayestransport.regression.priors.stated import is_number
from bayestransport.regression.sources.combining import Evidence
from bayestransport.regression.structure.formula import as_names
from bayestransport.tables.labels import Label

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
class WeightingCheck(ShownAsTables):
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


@one_blas_thread()
def weighting_check(
    result: Result,
    *,
    terms: str | Iterable[str] = (),
    trim: float | None = None,
    scale: str | None = None,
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
    estimand = restored(estimand_of(result), evidence, target)
    require_probability(probability)
    scale = estimand.scale(scale).name
    estimates = estimand.estimates(scale, arm, versus)
    if trim is not None and not (is_number(trim) and trim > 1):
        raise BayesTransportError(
            f"trim={trim!r} must be the greatest weight allowed, above the average of 1. Try 10."
        )
    model = _model_of_rows(estimand)
    samples = gather(estimand, model, estimand.target, as_names(terms, "terms"))
    arms = {position for own in estimates.values() for position in own.signs}
    allocation = observed_means.allocation_weights(samples.people, arms)
    if not allocation.any():
        raise BayesTransportError(
            "No study has all the arms to be compared, and weights cannot compare arms across "
            "studies. Choose arm= and versus= from one study."
        )
    weighted = Weighted(estimand, samples, allocation * treatment_weights(samples, model), trim)
    rows: dict[tuple[str, str], dict[str, float]] = {}
    influence = {}
    for contrast, estimate in estimates.items():
        found, influence[contrast] = weighted.estimates(
            estimate(weighted.draws), estimate.signs, estimate.scale, probability
        )
        rows |= {(contrast, method): row for method, row in found.items()}
    table = pd.DataFrame(
        list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["contrast", "method"])
    )
    heading = (
        f"{estimand.title(scale)} in {estimand.name}{', trimmed' * (trim is not None)}, "
        f"{100 * probability:g}% statistical intervals"
    )
    names = [source.name for source in model.evidence for _ in source.studies]
    return _report(
        weighted,
        annotated(table, heading, _notes(weighted, table)),
        influence,
        names if len(model.evidence) > 1 else None,
    )


def _model_of_rows(estimand: Estimand) -> Model:
    model = estimand.fit.require_model(None, "weighting_check")
    model.require_unimputed("weighting_check")
    if not all(isinstance(source, Trial) for source in model.evidence):
        raise BayesTransportError(
            "weighting_check needs participants' own rows, and some of this evidence is published "
            "figures. Fit the trials alone to check them."
        )
    if not observed_means.is_observable(estimand.quantity):
        raise BayesTransportError(
            f"weighting_check cannot read the {estimand.label} off the trial's rows. Check the "
            "result without quantity=."
        )
    if model.description.mediation is not None:
        raise BayesTransportError(
            "Weights on baseline covariates cannot check a transport through mediators, whose "
            "distribution differs too. Check the same model without mediators= or received=."
        )
    return model


def _notes(weighted: Weighted, table: pd.DataFrame) -> list[str]:
    estimand, notes = weighted.estimand, []
    flagged = set(table.index[table["disagrees"]].get_level_values("method"))
    if "doubly robust" in flagged:
        message = (
            "The doubly robust estimate disagrees with the model's: the outcome model or its "
            "priors miss for people like the target's. Add curvature or products to its terms."
        )
        notes += as_warnings([warn(message)])
    elif flagged:
        notes.append(
            "The weights alone disagree with the model, but the doubly robust estimate does "
            "not. That points to the weights: try other terms=."
        )
    if not weighted.balanced.any():
        notes.append("No weights give the target's means exactly: they lie outside the trial.")
    if weighted.fitted.penalized:
        notes.append(
            "Some kinds of people occur in one sample only. "
            "In the trial they get almost no weight, and in the target they go unmatched."
        )
    if not weighted.design.all():
        notes.append("Studies without all the arms compared are left out, with weights of 0.")
    if len(estimand.description.studies) > 1:
        notes.append("Weights alone pool these studies' people, with no spread between studies.")
    if STUDY in estimand.population.points:
        notes.append("Weights alone also ignore which studies the target's people live in.")
    if not estimand.is_as_fitted:
        notes.append("The model's row is for the trial's evidence alone, unlike result.summary().")
    return notes


def _report(
    weighted: Weighted, table: pd.DataFrame, influence: dict[str, Floats], sources: list[str] | None
) -> WeightingCheck:
    people = weighted.samples.people
    index = pd.Index(people.row - 1, name="row")
    if sources is not None:
        index = pd.MultiIndex.from_arrays(
            [pd.Index(sources)[people.study], index], names=["source", "row"]
        )
    each = np.array(list(influence.values())) * people.weight
    largest = each[np.abs(each).argmax(axis=0), np.arange(len(people))]
    top = np.argsort(-np.abs(largest), kind="stable")[:_INFLUENTIAL]
    own = {
        "arm": [people.arms[a] for a in people.arm[top]],
        "outcome": people.outcome[top],
        "weight": weighted.odds[top],
        "influence": largest[top],
    }
    described = people.covariates.iloc[top].rename(
        columns={name: f"{name} (covariate)" for name in own}
    )
    influential = pd.DataFrame(own).join(described.reset_index(drop=True)).set_axis(index[top])
    quantiles = np.quantile(
        weighted.odds,
        list(_QUANTILES.values()),
        weights=people.count * (weighted.design > 0),
        method="inverted_cdf",
    )
    return WeightingCheck(
        table,
        pd.Series(weighted.odds, index, name="weight"),
        effective_size(weighted.odds * people.exposure * people.weight, people.sampled),
        pd.Series(quantiles, list(_QUANTILES)),
        annotated(influential, "The most influential participants"),
        weighted.trimmed,
    )
