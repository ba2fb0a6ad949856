"""One profile of covariates as a target of its own, inside a result's."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.core.errors import BayesTransportError, listing, quietly, warn
from bayestransport.effects.estimand import Estimand
from bayestransport.effects.linear_predictor import STUDY
from bayestransport.effects.own_studies import StudyColumn
from bayestransport.effects.preparation import Placement, Split, place
from bayestransport.effects.updates.delta import NEW_STUDY, UNSUPPORTED
from bayestransport.populations.inputs.cells import Cells
from bayestransport.populations.patterns import stack
from bayestransport.populations.support.account import describe_support
from bayestransport.populations.support.regions import SUPPORTED
from bayestransport.populations.support.rule import learn_support
from bayestransport.populations.target import Target
from bayestransport.tables.columns import match_column
from bayestransport.tables.formulas.expressions import columns_in, condition
from bayestransport.tables.labels import match_label


def for_profile(estimand: Estimand, values: dict[str, Any]) -> Estimand:
    """The same among people with these values. Delta and any update are the whole target's."""
    whole = {name: scenario.within or scenario for name, scenario in estimand.scenarios.items()}
    person = Estimand.of(estimand.fit, None, estimand.request, _place(estimand, values), whole)
    return replace(person, pilot_check=estimand.pilot_check)


def _place(estimand: Estimand, values: dict[str, Any]) -> Placement:
    """The profile as a target of its own, inside the result's."""
    request, whole = estimand.request, estimand.placement.within or estimand.placement
    _require_the_targets_study(estimand, whole, values)
    cells = Cells(pd.DataFrame([values]), np.ones(1), None)
    study = None if whole.study is None else estimand.description.studies[whole.study]
    target = Target(cells, "shares", "covariates", None, study=study)
    # A condition may well hold for nobody here, so conditions are tested apart from `place`.
    tested = tuple(
        c for text in request.conditions for c in columns_in(text, whole.population.points.columns)
    )
    if lacking := [
        c for c in tested if c not in estimand.description.reference.columns and not target.has(c)
    ]:
        raise BayesTransportError(
            f"covariates lacks {listing(lacking)}, on which delta depends. Add it."
        )
    anywhere = tuple(replace(statement, where=None) for statement in request.stated)
    split = Split(tested, lambda frame: np.zeros(len(frame), dtype=np.int64))
    with quietly():
        own = place(
            estimand.fit, target, replace(request, unmeasured=anywhere or request.unmeasured), split
        )
    if (own.open_path or study is not None) and (
        lacking := [c for c in whole.given if not target.has(c)]
    ):
        raise BayesTransportError(
            f"covariates lacks {listing(lacking)}, which the diagram does not let be filled in. "
            "Add it."
        )
    own = _judged_within(estimand, own, whole)
    points = own.population.points
    regions = {
        text: condition(text, points, argument="where", check_labels=False).astype(float)
        for text in request.conditions
    }
    used = dict.fromkeys([*own.given, *tested])
    by_study = StudyColumn.of(estimand.description, target)
    if by_study is not None and STUDY in whole.population.points:
        position = by_study.positions(points)
        points, used[by_study.name] = points.assign(**{STUDY: position}), None
        regions[NEW_STUDY] = (position < 0).astype(float)
    profile = ", ".join(f"{c} = {values[name]}" for c in used if (name := match_column(values, c)))
    note = "This is the average effect among people like them, not the effect for any one person."
    population = replace(
        own.population,
        points=points,
        name=f"people in {whole.population.name} with {profile or 'any profile'}",
        notes=(note, *own.population.notes),
    )
    for message in own.warnings:
        warn(message)
    return replace(own, population=population, regions=own.regions | regions, within=whole)


def _require_the_targets_study(
    estimand: Estimand, whole: Placement, values: dict[str, Any]
) -> None:
    """A profile takes its delta from the target, so it must live where some of the target does."""
    description, points = estimand.description, whole.population.points
    if (name := description.roles.get("study")) is None:
        return
    homes = set(points[STUDY]) if STUDY in points else {-1 if whole.study is None else whole.study}
    if (spelt := match_column(values, name)) is None:
        if len(homes) > 1:
            raise BayesTransportError(
                f"The target's people live in several studies. Add {name!r} to covariates."
            )
    elif max(match_label(values[spelt], description.studies), -1) not in homes:
        raise BayesTransportError(
            f"covariates has {name} = {values[spelt]!r}, and nobody in the target lives there. "
            f"Leave it out, or transport to a target whose column {name!r} holds that value."
        )


def _judged_within(estimand: Estimand, own: Placement, whole: Placement) -> Placement:
    """Support as for one of the target's people. Taken alone, anyone is far from a whole trial."""
    informants, points = estimand.description.informants, own.population.points
    columns = list(informants.reference.columns)
    sample = stack([whole.population.points[columns], points[columns]])
    weights = np.concatenate([whole.population.shares.mean, 1e-6 * own.population.shares.mean])
    rule = learn_support(informants, sample, weights, columns=columns)
    reasons = rule.reasons(points)
    support = describe_support(informants, own.population, reasons, rule)
    if reasons.all() and estimand.request.unsupported in (None, "restrict", "raise"):
        raise BayesTransportError(
            f"The trial has nobody like this person: {'; '.join(support.unsupported['who'])}. "
            "Check the values, or start from a result made with unsupported='extrapolate'."
        )
    regions = {UNSUPPORTED: (reasons != SUPPORTED).astype(float)}
    return replace(own, reasons=reasons, regions=regions, support=replace(support, concerns=()))
