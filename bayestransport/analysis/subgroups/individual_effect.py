"""`individual_effect`: the effect among people with one profile, and for one of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayestransport.analysis.decisions.thresholds import require_result
from bayestransport.analysis.revisiting import quietly
from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, listing, warn
from bayestransport.core.threads import one_blas_thread
from bayestransport.effects.annotated import annotated, require_probability
from bayestransport.effects.linear_predictor import STUDY
from bayestransport.effects.own_studies import StudyColumn
from bayestransport.effects.preparation import Placement, Split, place
from bayestransport.effects.quantities.base import Mean
from bayestransport.effects.result import Result
from bayestransport.effects.transport import conclude
from bayestransport.effects.updates.delta import NEW_STUDY, UNSUPPORTED
from bayestransport.populations.inputs.cells import Cells
from bayestransport.populations.patterns import stack
from bayestransport.populations.support.account import describe_support
from bayestransport.populations.support.regions import SUPPORTED
from bayestransport.populations.support.rule import learn_support
from bayestransport.populations.target import Target
from bayestransport.tables.columns import match_column
from bayestransport.tables.formulas.expressions import columns_in, condition
from bayestransport.tables.labels import Label, find_label, match_label

type Bounds = tuple[Floats, Floats]

# No value is given under "no harm" where the posterior leaves that less room than this.
_PLAUSIBLE = 0.05


@one_blas_thread()
def individual_effect(
    result: Result,
    covariates: Mapping[str, Any] | pd.Series | pd.DataFrame,
    *,
    observed: Mapping[Label, int] | None = None,
    probability: float = 0.95,
) -> Result:
    """The average effect among the target's people who share one profile.

    Baseline covariates identify no more than that. Delta, and any baseline or pilot, are those of
    the whole target.

    Parameters
    ----------
    covariates
        The person's values by column, or their row of a table. A column may be left out where the
        diagram lets it be filled in.
    observed
        For a binary outcome, their own under one arm, such as ``{"placebo": 1}``.

    Returns
    -------
    Result
        For a binary outcome, its `chances` bound the person's own chances of benefit and of harm
        and, with `observed`, of the event under another arm.
    """
    require_result(result)
    require_probability(probability)
    placement = _place(result, _as_mapping(covariates))
    whole = {name: scenario.within or scenario for name, scenario in result.scenarios.items()}
    person = conclude(result.fit, None, result.request, placement, scenarios=whole)
    description = result.description
    is_binary = description.family_name == "binomial" and isinstance(result.request.quantity, Mean)
    if is_binary and description.treatment is not None and result.knows_means:
        person = replace(person, chances=_chances(person, _seen(result, observed), probability))
    elif observed is not None:
        raise BayesTransportError(
            f"observed={observed!r} bounds the outcome under another arm, which needs a treatment "
            "and the risks of a 0/1 outcome. Leave it out."
        )
    return replace(person, pilot_check=result.pilot_check)


def _as_mapping(covariates: Any) -> dict[str, Any]:
    if isinstance(covariates, pd.DataFrame) and len(covariates) == 1:
        covariates = covariates.to_dict("records")[0]
    if not isinstance(covariates, Mapping | pd.Series) or not all(
        pd.api.types.is_scalar(value) for _, value in covariates.items()
    ):
        raise BayesTransportError(
            "covariates must describe one person, as in {'age': 61, 'sex': 'F'}. For groups of "
            "people use effect_by."
        )
    return {str(name): value for name, value in covariates.items() if pd.notna(value)}


def _place(result: Result, values: dict[str, Any]) -> Placement:
    """The profile as a target of its own, inside the result's."""
    request, whole = result.request, result.placement.within or result.placement
    _require_the_targets_study(result, whole, values)
    cells = Cells(pd.DataFrame([values]), np.ones(1), None)
    study = None if whole.study is None else result.description.predictor.studies[whole.study]
    target = Target(cells, "shares", "covariates", None, study=study)
    # A condition may well hold for nobody here, so conditions are tested apart from `place`.
    tested = tuple(
        c for text in request.conditions for c in columns_in(text, whole.population.points.columns)
    )
    if lacking := [
        c for c in tested if c not in result.description.reference.columns and not target.has(c)
    ]:
        raise BayesTransportError(
            f"covariates lacks {listing(lacking)}, on which delta depends. Add it."
        )
    anywhere = tuple(replace(statement, where=None) for statement in request.stated)
    split = Split(tested, lambda frame: np.zeros(len(frame), dtype=np.int64))
    with quietly():
        own = place(
            result.fit, target, replace(request, unmeasured=anywhere or request.unmeasured), split
        )
    if (own.open_path or study is not None) and (
        lacking := [c for c in whole.given if not target.has(c)]
    ):
        raise BayesTransportError(
            f"covariates lacks {listing(lacking)}, which the diagram does not let be filled in. "
            "Add it."
        )
    own = _judged_within(result, own, whole)
    points = own.population.points
    regions = {
        text: condition(text, points, argument="where", check_labels=False).astype(float)
        for text in request.conditions
    }
    used = dict.fromkeys([*own.given, *tested])
    by_study = StudyColumn.of(result.description, target)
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


def _require_the_targets_study(result: Result, whole: Placement, values: dict[str, Any]) -> None:
    """A profile takes its delta from the target, so it must live where some of the target does."""
    description, points = result.description, whole.population.points
    if (name := description.roles.get("study")) is None:
        return
    homes = set(points[STUDY]) if STUDY in points else {-1 if whole.study is None else whole.study}
    if (spelt := match_column(values, name)) is None:
        if len(homes) > 1:
            raise BayesTransportError(
                f"The target's people live in several studies. Add {name!r} to covariates."
            )
    elif max(match_label(values[spelt], description.predictor.studies), -1) not in homes:
        raise BayesTransportError(
            f"covariates has {name} = {values[spelt]!r}, and nobody in the target lives there. "
            f"Leave it out, or transport to a target whose column {name!r} holds that value."
        )


def _judged_within(result: Result, own: Placement, whole: Placement) -> Placement:
    """Support as for one of the target's people. Taken alone, anyone is far from a whole trial."""
    informants, points = result.description.informants, own.population.points
    columns = list(informants.reference.columns)
    sample = stack([whole.population.points[columns], points[columns]])
    weights = np.concatenate([whole.population.shares.mean, 1e-6 * own.population.shares.mean])
    rule = learn_support(informants, sample, weights, columns=columns)
    reasons = rule.reasons(points)
    support = describe_support(informants, own.population, reasons, rule)
    if reasons.all() and result.request.unsupported in (None, "restrict", "raise"):
        raise BayesTransportError(
            f"The trial has nobody like this person: {'; '.join(support.unsupported['who'])}. "
            "Check the values, or start from a result made with unsupported='extrapolate'."
        )
    regions = {UNSUPPORTED: (reasons != SUPPORTED).astype(float)}
    return replace(own, reasons=reasons, regions=regions, support=replace(support, concerns=()))


def _seen(result: Result, observed: Any) -> tuple[int, int] | None:
    if observed is None:
        return None
    if isinstance(observed, Mapping) and len(observed) == 1:
        ((arm, outcome),) = observed.items()
        if pd.api.types.is_number(outcome) and outcome in (0, 1):
            return find_label(arm, result.description.arms, argument="observed"), int(outcome)
    raise BayesTransportError(
        f"observed={observed!r} must give one arm and the outcome under it, 0 or 1, as in "
        f"{{{result.description.arms[0]!r}: 1}}."
    )


def _both(one: Floats, two: Floats) -> Bounds:
    """Fréchet's bounds on the chance of two things together."""
    return np.maximum(one + two - 1, 0.0), np.minimum(one, two)


def _bounds(
    result: Result, risks: Floats, arm: int, seen: tuple[int, int] | None
) -> dict[str, Bounds]:
    """By draw, the least and greatest that each chance can be."""
    arms, better = result.description.arms, result.description.better
    treated, control = risks[:, arm], risks[:, 0]
    caused, prevented = _both(treated, 1 - control), _both(1 - treated, control)
    found = {f"event only under {arms[arm]}": caused, f"event only under {arms[0]}": prevented}
    harmless = False
    if better is not None:
        benefit, harm = (caused, prevented) if better == "higher" else (prevented, caused)
        found = {"benefit": benefit, "harm": harm}
        if harmless := bool(np.mean(harm[0] <= 0) >= _PLAUSIBLE):
            found["benefit, if nobody is harmed"] = benefit[0], benefit[0]
    if seen is not None and seen[0] in (0, arm):
        other = arm - seen[0]
        likely = np.maximum(risks[:, seen[0]] if seen[1] else 1 - risks[:, seen[0]], 1e-300)
        least, most = (np.minimum(end / likely, 1.0) for end in _both(risks[:, other], likely))
        name = (
            f"event under {arms[other]}, given {'one' if seen[1] else 'none'} under {arms[seen[0]]}"
        )
        found[name] = least, most
        if harmless:  # the two outcomes then agree as often as their risks allow
            found[f"{name}, if nobody is harmed"] = (most, most) if seen[1] else (least, least)
    return found


def _chances(person: Result, seen: tuple[int, int] | None, probability: float) -> pd.DataFrame:
    arms, tail, rows = person.description.arms, (1 - probability) / 2, {}
    notes = [
        "A larger trial would not narrow a chance beyond at_least and at_most. Lower and upper "
        "add the uncertainty in those bounds."
    ]
    for arm in range(1, len(arms)):
        contrast = f"{arms[arm]} vs {arms[0]}"
        found = {
            kind: _bounds(person, person.means[kind], arm, seen)
            for kind in ("statistical", "total")
        }
        for chance in found["total"]:
            for kind, bounds in found.items():
                if chance in bounds:
                    least, most = bounds[chance]
                    ends = np.quantile(least, tail), np.quantile(most, 1 - tail)
                    rows[contrast, chance, kind] = least.mean(), most.mean(), *ends
        if (
            "harm" in found["total"]
            and (harmful := np.mean(found["total"]["harm"][0] > 0)) > _PLAUSIBLE
        ):
            notes.append(
                f"{contrast}: the average effect is harmful with probability {harmful:.0%}, and "
                "then 'nobody is harmed' is false."
            )
    if person.description.better is None:
        notes.append(
            "Give the Trial better= to have these named benefit and harm, with their values under "
            "no harm."
        )
    if seen is not None:
        notes.append(
            "Which arm the person had is taken to say nothing more about them than their profile "
            "does."
        )
    index = pd.MultiIndex.from_tuples(rows, names=["contrast", "chance", "estimate"])
    table = pd.DataFrame(list(rows.values()), index, ["at_least", "at_most", "lower", "upper"])
    return annotated(
        table, f"One such person's own chances, {100 * probability:g}% intervals", notes
    )
