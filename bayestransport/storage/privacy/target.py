"""A result in which synthetic people stand in for the target's own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats, Integers
from bayestransport.core.disclosure import FEWEST_PEOPLE, DisclosureError, is_small
from bayestransport.effects.estimand import Estimand
from bayestransport.effects.linear_predictor import STUDY, study_of
from bayestransport.effects.quantities.expected import Expected
from bayestransport.effects.quantities.features import Features
from bayestransport.effects.quantities.quantity import Quantity
from bayestransport.effects.quantities.residual_correction import Correction
from bayestransport.effects.standardize import Scenario
from bayestransport.effects.target.preparation import PreparedTarget, with_trial_of
from bayestransport.effects.updates.adherence import Adherence, arm_column
from bayestransport.effects.updates.route import route_of
from bayestransport.evidence.reference import Reference
from bayestransport.populations.population import Population, Shares
from bayestransport.populations.shares import ExactShares, FilledShares, GammaShares, WithheldShares
from bayestransport.regression.description import Description
from bayestransport.regression.fitting import Fit
from bayestransport.storage.privacy.coefficients import (
    WITHHELD,
    Redaction,
    Renamed,
    relabelled,
    rounded,
)
from bayestransport.storage.privacy.messages import without_small_cells
from bayestransport.storage.privacy.synthetic import Synthetic, synthesize
from bayestransport.storage.privacy.trial import with_stand_ins
from bayestransport.tables.columns import match_column
from bayestransport.tables.labels import Label

_MOST_ROWS = 2048
_REPLICATES = 512
# In posterior SDs: how far the stand-ins may move the answer and still be used.
_MOST_DRIFT = 0.25
_SEGMENT = "<segment>"


def without_members(estimand: Estimand, fit: Fit, redaction: Redaction | None) -> Estimand:
    """The same answer from `fit`, which has had the `redaction` unless it needed none."""
    real, old = estimand.description, estimand.prepared
    if estimand.is_profile or (old.population.size or np.inf) < FEWEST_PEOPLE:
        raise DisclosureError(f"This result is for fewer than {FEWEST_PEOPLE} people")
    rare = redaction.rare if redaction else {}
    whole = _before_uptake(old, real)
    people = _people(replace(estimand, prepared=whole))
    points, labels = _model_columns(whole.population, real, people, rare)
    prepared, moved = _placed(whole, points, people)
    if whole is not old:
        prepared = _by_uptake(prepared, fit.description)
    support, censor = without_small_cells(old.support, old.population.size, labels)
    request = replace(
        estimand.request,
        quantity=_quantity(estimand.quantity, real.reference, rare),
        adherence=_adherence(estimand.request.adherence, real),
    )
    population = replace(
        prepared.population,
        notes=censor(old.population.notes),
        warnings=censor(old.population.warnings),
    )
    if _drift(estimand, fit, population) > _MOST_DRIFT:
        population = replace(population, shares=WithheldShares(population.shares.mean))
    prepared = replace(
        with_trial_of(prepared, fit, request),
        population=population,
        support=support,
        is_synthetic=True,
        warnings=censor(old.warnings),
    )

    def scenario(own: Scenario) -> Scenario:
        is_updated = own.draws is not estimand.fit.draws
        return replace(
            own,
            draws=redaction.draws(own.draws) if redaction and is_updated else own.draws,
            weights=None if own.weights is None else moved(own.weights),
            learnt={key: v for key, v in own.learnt.items() if censor.message(key) == key},
        )

    scenarios = {name: scenario(own) for name, own in estimand.scenarios.items()}
    cautions = censor(estimand.cautions)
    return replace(
        estimand, request=request, scenarios=scenarios, cautions=cautions, target=None
    ).over(fit, prepared)


def _before_uptake(split: PreparedTarget, description: Description) -> PreparedTarget:
    """The target with each person in one point, and not split by who takes the treatment."""
    population, shares = split.population, split.population.shares
    if description.received is None or not isinstance(shares, FilledShares):
        return split
    first = np.unique(shares.parent, return_index=True)[1]
    points = population.points.iloc[first].reset_index(drop=True)
    return _like(split, first, points, shares.base)


def _by_uptake(whole: PreparedTarget, description: Description) -> PreparedTarget:
    where = partial(study_of, study=whole.study)
    split = route_of(description).splitter(None, 0, where, random=True).split(whole.population)
    parent = np.arange(len(split.points)) * len(whole.reasons) // len(split.points)
    return _like(whole, parent, split.points, split.shares)


def _like(
    old: PreparedTarget, like: Integers, points: pd.DataFrame, shares: Shares
) -> PreparedTarget:
    """The target on other points, each in the segment and regions of the one it is `like`."""
    segments = old.population.segments[like]
    return replace(
        old,
        population=replace(old.population, points=points, shares=shares, segments=segments),
        reasons=old.reasons[like],
        regions={name: mask[like] for name, mask in old.regions.items()},
        groups=old.groups[like],
    )


def _drift(estimand: Estimand, fit: Fit, population: Population) -> float:
    """How far the stand-ins move an arm's mean, or its gap from the first, in posterior SDs."""
    quantity, seed = estimand.quantity.observable, estimand.seed
    some = np.linspace(0, len(fit.draws) - 1, 256).astype(np.int64)
    real, stored = (
        Scenario(own.description, own.draws.take(some), points, quantity, seed).standardize()
        for own, points in ((estimand.fit, estimand.population), (fit, population))
    )
    moved, drawn = (
        np.hstack([means, means[:, 1:] - means[:, :1]])
        for means in ((stored.at_mean_shares - real.at_mean_shares)[0, :, 0], real.means[0, :, 0])
    )
    return float(np.max(np.abs(moved.mean(axis=0)) / np.maximum(drawn.std(axis=0), 1e-300)))


def _people(estimand: Estimand) -> Floats:
    """How many people each point is known to stand for."""
    population, target = estimand.population, estimand.target
    shares, numbers = population.shares, population.points.select_dtypes("number")
    is_stated = isinstance(shares, ExactShares) and not population.filled
    if is_stated and target is not None and target.kind == "shares":
        return np.full(len(shares.mean), float(FEWEST_PEOPLE))
    # Points that come from summaries or from a study carry the values of the trial's people.
    size = population.size or estimand.description.reference.counts.sum()
    people = size * np.maximum(shares.mean, 1e-12)
    if isinstance(shares, GammaShares):
        return np.minimum(people, shares.shape)
    # A heavy point may be one person with a large weight, unless its numbers are common.
    is_fine = any(numbers[name].nunique() > 2 * FEWEST_PEOPLE for name in numbers if name != STUDY)
    return np.minimum(people, 1) if is_fine else people


def _model_columns(
    population: Population, description: Description, people: Floats, rare: Renamed
) -> tuple[pd.DataFrame, list[Label]]:
    """The points as the model reads them, and the labels that were taken out of them."""
    mediators = description.named_mediators
    names = [arm_column(name, arm) for name in mediators for arm in range(len(description.arms))]
    names += [*description.reference.columns, *([STUDY] if STUDY in population.points else [])]
    points, labels = population.points[names], []
    for covariate in (c for c in description.reference.covariates if c.levels is not None):
        column, known = points[covariate.name], len(covariate.levels or ())
        levels = column.cat.categories
        is_few = np.bincount(column.cat.codes, people, len(levels)) < FEWEST_PEOPLE - 1e-6
        new = levels[known:][is_few[known:]].tolist()
        if hidden := [*rare.get(covariate.name, ()), *new]:
            column = column.cat.add_categories(WITHHELD).mask(column.isin(hidden), WITHHELD)
            kept = [level for level in column.cat.categories if level not in new]
            points = points.assign(**{covariate.name: column.cat.set_categories(kept)})
            labels += hidden
    return relabelled(points, rare), labels


def _placed(
    old: PreparedTarget, points: pd.DataFrame, people: Floats
) -> tuple[PreparedTarget, Callable[[Floats], Floats]]:
    """The target on synthetic points, and what moves shares from the real ones to them."""
    population = old.population
    if not is_small(people).any():
        return replace(old, population=replace(population, points=points)), np.asarray
    _, first, segment = np.unique(population.segments, return_index=True, return_inverse=True)
    frame = points.assign(**{_SEGMENT: pd.Categorical(segment)})
    frame = frame.astype({STUDY: "category"}) if STUDY in frame else frame
    weights = np.maximum(population.shares.mean, 1e-12)
    made = synthesize(frame, people, weights, by=_SEGMENT, most=_MOST_ROWS)
    like = first[made.rows[_SEGMENT].cat.codes]
    rows = made.rows.drop(columns=_SEGMENT).astype(points.dtypes)
    return _like(old, like, rows, _shares(population.shares, made)), made.spread


def _shares(real: Shares, made: Synthetic) -> Shares:
    """Each group's share varies as it did, and is split evenly between its synthetic rows."""
    mean, none = made.totals(real.mean), np.zeros(0, dtype=np.int64)
    groups: Shares = ExactShares(mean)
    if isinstance(real, GammaShares):
        groups = GammaShares(mean, mean**2 / made.totals(real.mean**2 / real.shape))
    elif not isinstance(real, ExactShares):
        replicates = made.totals(real.draw(np.random.default_rng(0), _REPLICATES))
        replicates += mean - replicates.mean(axis=0)
        each = np.arange(len(mean))
        groups = FilledShares(ExactShares(np.ones(1)), 0 * each, mean, each, replicates)
    return FilledShares(groups, made.group, made.fraction, none, np.zeros((1, 0)))


def _quantity(quantity: Quantity, real: Reference, rare: Renamed) -> Quantity:
    """`Expected` keeps a regression on the source's own outcomes."""
    if not isinstance(quantity, Expected) or not quantity.learnt or not quantity.learnt.correction:
        return quantity
    old = quantity.learnt.correction
    arms = zip(old.features, old.coefficients, real.counts.T, strict=True)
    features, coefficients = zip(*(_regression(*arm, real, rare) for arm in arms), strict=True)
    return quantity._with(replace(quantity.learnt, correction=Correction(features, coefficients)))


def _regression(
    features: Features, coefficients: Floats, people: Floats, real: Reference, rare: Renamed
) -> tuple[Features, Floats]:
    covariates = with_stand_ins(features.covariates, rare)
    if features.cells is not None:
        kept = ~is_small(np.bincount(features.cell(real.patterns), people, features.width))
        kept[-1] = True
        cells = features.cells[kept[:-1]]
        return replace(features, covariates=covariates, cells=cells), coefficients[:, kept]
    knots = {name: rounded(own, np.ptp(own) / 256) for name, own in features.knots.items()}
    is_few = is_small(people @ (features.of(real.patterns) != 0))
    return replace(features, covariates=covariates, knots=knots), coefficients * ~is_few


def _adherence(adherence: Adherence | None, description: Description) -> Adherence | None:
    """Its totals by the columns that are read: a table may have a row for each person."""
    if adherence is None or description.mediation is None:
        return None
    wanted = [str(description.treatment), *description.mediation.trial.columns]
    names = [name for c in wanted if (name := match_column(adherence.table.columns, c))]
    groups = adherence.table[names].assign(**{WITHHELD: adherence.amounts}).groupby(names)
    table = groups.sum().reset_index()
    if adherence.are_shares:
        return Adherence(table, share=WITHHELD, n=adherence.n)
    return Adherence(table, count=WITHHELD)
