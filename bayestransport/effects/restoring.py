"""A loaded result with the trial's rows or the target's table again."""

from dataclasses import replace

import numpy as np

from bayestransport.core.errors import BayesTransportError, quietly
from bayestransport.effects.estimand import Estimand
from bayestransport.effects.target.preparation import PreparedTarget, prepare_target, with_trial_of
from bayestransport.populations.target import Target
from bayestransport.regression.fitting import Fit, with_evidence
from bayestransport.regression.sources.combining import Evidence


def restored(estimand: Estimand, evidence: Evidence | None, target: Target | None) -> Estimand:
    """With real people in place of synthetic ones, once the data given prove the same."""
    if evidence is not None:
        estimand = _with_fit(estimand, with_evidence(estimand.fit, evidence))
    if target is not None and target is not estimand.target:
        estimand = _with_target(estimand, target)
    return estimand


def _with_fit(old: Estimand, fit: Fit) -> Estimand:
    prepared = old.prepared
    if not old.fit.is_synthetic:
        return old.over(fit, prepared)
    # The levels that the file withheld have their names again.
    stored, points = old.description.reference.covariates, prepared.population.points
    for hidden, real in zip(stored, fit.description.reference.covariates, strict=True):
        if hidden.levels and real.levels and hidden.levels != real.levels:
            column = points[real.name]
            names = [*real.levels, *column.cat.categories[len(real.levels) :]]
            points = points.assign(**{real.name: column.cat.rename_categories(names)})
    prepared = replace(prepared, population=replace(prepared.population, points=points))
    new = old.over(fit, with_trial_of(prepared, fit, old.request))
    if fit.draws is not old.fit.draws and not (old.is_paired and _repeats_its_trial_means(new)):
        raise BayesTransportError(
            "The file withholds coefficients of clusters or small groups, and this result's own "
            "cannot be drawn again. Call transport again on load('fit.nc', evidence=...), "
            "or save with records=True."
        )
    return new


def _repeats_its_trial_means(estimand: Estimand) -> bool:
    again = estimand.as_fitted(estimand.prepared.trial).standardize().means[0, :, 0]
    stored = estimand.draws(population="trial")
    return bool(np.abs(again - stored).max() <= 0.1 * stored.std(axis=0).max())


def _with_target(old: Estimand, target: object) -> Estimand:
    placed: PreparedTarget | None = None
    if isinstance(target, Target):
        with quietly():
            placed = prepare_target(old.fit, target, old.request)
    if placed is None or placed.population.digest != old.population.digest:
        more = " If it is the same, give evidence= too." if old.fit.is_synthetic else ""
        raise BayesTransportError(
            "target= is not the Target that this result was made for. Pass the same one, or call "
            f"transport(result.fit, target) for a new result.{more}"
        )
    # Shares that a pilot updated belong to the stored points.
    if old.prepared.is_synthetic and old.scenarios["total"].weights is None:
        old = old.over(
            old.fit, replace(placed, support=old.support) if old.fit.is_synthetic else placed
        )
    return replace(old, target=target)  # type: ignore[arg-type]
