"""`transport`: from a fit and a target to a result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, listing, warn
from bayestransport.core.threads import one_blas_thread
from bayestransport.effects.head_to_head import trial_means
from bayestransport.effects.preparation import Placement, Split, place
from bayestransport.effects.quantities.base import Quantity
from bayestransport.effects.request import Delta, Request
from bayestransport.effects.result import Result
from bayestransport.effects.standardize import Scenario
from bayestransport.effects.updates.adherence import Adherence
from bayestransport.effects.updates.assumptions import Baseline
from bayestransport.effects.updates.baseline import Anchor
from bayestransport.effects.updates.centring import centred
from bayestransport.effects.updates.delta import (
    NEW_STUDY,
    STATED,
    UNSUPPORTED,
    Component,
    assumed_baseline,
    assumed_effect,
    components,
    stated_component,
    unsupported_component,
)
from bayestransport.effects.updates.unreplicated import between_studies
from bayestransport.populations.target import Target
from bayestransport.regression.description import Description
from bayestransport.regression.fitting import Fit, settle_seed
from bayestransport.regression.priors.stated import Prior

_CHOICES = (
    "Choose unsupported='restrict' to narrow the claim to the rest, unsupported='extrapolate' to "
    "trust the model there, or a Prior for the effect in that part."
)


def transport(
    fit: Fit,
    target: Target,
    *,
    unmeasured: Delta = "default",
    unsupported: str | Prior | float | None = None,
    baseline: Baseline | None = None,
    pilot: Any = None,
    quantity: Quantity | None = None,
    sites: int = 1,
    seed: int | None = None,
    adherence: Adherence | None = None,
) -> Result:
    """Carry a fitted effect to a target population.

    Each arm is averaged over the target and then contrasted, so every ratio is marginal.

    Parameters
    ----------
    unmeasured
        Delta: how the target differs from the trial beyond its covariates. "default" assumes a
        modest difference, or with several studies takes their spread. "wide" assumes twice that
        difference, beside any spread. What is assumed keeps each arm's expected mean. A number or
        a `Prior` (added to the effect on the link scale), or `Unmeasured` components, replace it.
        None makes the total interval equal the statistical one.
    unsupported
        What to do about people whom the trial does not cover: "restrict", "extrapolate", "raise",
        or a `Prior` for their effect on the link scale. By default a level that the trial never
        saw, or more than half of the target, is refused, and less is extrapolated with added doubt.
    baseline
        The outcome as observed in the target, which every draw then matches.
    pilot
        Outcomes from the target itself, which update the trial's effects and delta together.
    quantity
        What to average: by default the mean, or `SurvivalAt`, `RestrictedMean` or `Expected`.
    sites
        With several studies, the number of new sites that the target spans.
    seed
        By default the fit's own.
    adherence
        The target's own distribution of the model's `mediators`, by arm.
    """
    if not isinstance(fit, Fit):
        raise BayesTransportError(
            f"fit must be a Fit, not {type(fit).__name__}. Call transport(fit(model), target)."
        )
    if not isinstance(target, Target):
        raise BayesTransportError(
            f"target must be a Target, not {type(target).__name__}. "
            "Wrap a table as Target.from_rows(data)."
        )
    request = Request.checked(
        fit.description,
        unmeasured=unmeasured,
        unsupported=unsupported,
        baseline=baseline,
        pilot=pilot,
        quantity=quantity,
        sites=sites,
        adherence=adherence,
        seed=fit.seed if seed is None else settle_seed(seed),
    )
    return conclude(fit, target, request)


def rerun(
    result: Result,
    *,
    fit: Fit | None = None,
    target: Target | None = None,
    split: Split | None = None,
    **changes: Any,
) -> Result:
    """A result again, with another fit, target or arguments, reusing what still holds."""
    old, fit = result.request, fit or result.fit
    if old.has_pilot and old.pilot is None and "pilot" not in changes:
        raise BayesTransportError(
            "This result used a pilot, whose rows a stored file does not hold. "
            "Call transport(result.fit, target, pilot=...) again."
        )
    request = Request.checked(fit.description, **(old.arguments() | changes))
    # The points were licensed under the old assumptions, and calibrated to the old quantity.
    is_reusable = (
        target is None
        and split is None
        and set(request.conditions) <= set(result.placement.regions)
        and request.quantity == old.quantity
        and request.adherence is old.adherence
        and (request.speaks_for_the_gap or not result.placement.open_path)
        and (fit is result.fit or result.target is None or not result.placement.population.error)
    )
    target = target or result.target
    if target is None and not is_reusable:
        raise BayesTransportError(
            "This needs the target's own table, which a stored file does not hold. Pass target=."
        )
    return conclude(fit, target, request, result.placement if is_reusable else None, split)


@one_blas_thread()
def conclude(
    fit: Fit,
    target: Target | None,
    request: Request,
    placement: Placement | None = None,
    split: Split | None = None,
    scenarios: dict[str, Scenario] | None = None,
) -> Result:
    """The result of a checked request.

    A `placement`, and a whole target's `scenarios`, can be reused.
    """
    description = fit.description
    request = replace(request, quantity=request.quantity.fitted(fit, request.seed))
    request.quantity.check(description)  # a refusal comes before the work
    if placement is None:
        assert target is not None
        placement = place(fit, target, request, split)
    cautions = cautions_of(description, placement, request)
    check = None
    if scenarios is None:
        scenarios, check, raised = _scenarios(fit, placement.within or placement, request)
        cautions += raised
    if placement.within is not None:
        scenarios = {
            name: _narrowed(whole, name, placement, request) for name, whole in scenarios.items()
        }
    means = _all_means(scenarios["total"], scenarios["statistical"], placement, request)
    trial = Scenario(description, fit.draws, placement.trial, request.quantity, request.seed)
    means |= trial_means(trial)
    return Result(
        fit, request, placement, scenarios, means, tuple(map(warn, cautions)), check, target
    )


def with_delta(fit: Fit, placement: Placement, request: Request) -> Scenario:
    """The fit in the target, before any baseline or pilot."""
    plain = Scenario(
        fit.description, fit.draws, placement.population, request.quantity, request.seed
    )
    placed = replace(plain, regions=placement.regions, study=placement.study)
    return placed.with_components(delta_components(fit.description, placement, request))


def included(placement: Placement, request: Request) -> NDArray[np.bool]:
    """The points that the answer is about."""
    return np.asarray(placement.supported | (request.unsupported != "restrict"))


def _scenarios(
    fit: Fit, placement: Placement, request: Request
) -> tuple[dict[str, Scenario], Any, Sequence[str]]:
    """The scenario behind each interval, and a pilot's check and warnings."""
    description, quantity, seed = fit.description, request.quantity, request.seed
    total = with_delta(fit, placement, request)
    if request.baseline is not None:
        total = replace(
            total, anchor=Anchor.of(request.baseline, description, quantity, len(fit.draws), seed)
        )
    statistical = replace(total, delta=tuple(d for d in total.delta if d.component.statistical))
    inside = included(placement, request)
    if request.pilot is None:
        total = centred(total, inside, total.anchor.arm if total.anchor else None)
        return {"total": total, "statistical": statistical}, None, ()
    from bayestransport.effects.updates.pilot.updating import update

    total, statistical, check, raised = update(total, statistical, request.pilot, inside)
    return {"total": total, "statistical": statistical}, check, raised


def _narrowed(whole: Scenario, interval: str, placement: Placement, request: Request) -> Scenario:
    """A whole target's scenario for one profile, which may be unsupported when the whole is not."""
    have = {drawn.component.name for drawn in whole.delta}
    wanted = delta_components(whole.description, placement, request)
    more = [
        c
        for c in wanted
        if c.where == UNSUPPORTED and c.name not in have and (c.statistical or interval == "total")
    ]
    profile = replace(
        whole,
        population=placement.population,
        regions=placement.regions,
        weights=None,
        within=whole,
    )
    known_arm = whole.anchor.arm if whole.anchor else 0 if request.has_pilot else None
    profile = profile.with_components(more)
    if more:
        return centred(profile, included(placement, request), known_arm)
    return profile


def delta_components(
    description: Description, placement: Placement, request: Request
) -> list[Component]:
    found: list[Component] = []
    known = request.observes_baseline or description.only_scale is not None
    is_new = placement.regions.get(NEW_STUDY)
    # A study differs from itself only as the user says.
    if placement.study is not None or (is_new is not None and not is_new.any()):
        found = [stated_component(statement, description) for statement in request.stated]
    elif request.unmeasured is not None:
        stated = None if request.unmeasured == "default" else request.stated
        found = components(description, stated, sites=request.sites, baseline_is_known=known)
        if is_new is not None:
            found = [c if c.origin == STATED else replace(c, where=NEW_STUDY) for c in found]
    if request.unmeasured is not None:
        found += between_studies(description, placement.study, request.sites)
    if request.unmeasured == "wide":
        found += assumed_effect(description, 2)
        if not known:
            found.append(assumed_baseline(description, 2))
    if not placement.supported.all() and request.unsupported != "restrict":
        effect = None if isinstance(request.unsupported, str) else request.unsupported
        if effect is not None or request.unmeasured is not None:
            found.append(unsupported_component(description, effect))
    names = [component.name for component in found]
    if taken := {name for name in names if names.count(name) > 1}:
        raise BayesTransportError(
            f"{listing(taken)} is the name of a built-in component. Give yours another."
        )
    return found


def cautions_of(description: Description, placement: Placement, request: Request) -> list[str]:
    """What the user must be told of a transport, whichever engine carries it out."""
    cautions = [*request.quantity.check(description), *judge_support(placement, request)]
    if placement.open_path:
        cautions.append(
            f"The diagram does not license this transport. {placement.open_path} The analysis "
            "goes on by assuming that the effect on the link scale is shared, but for any stated "
            "unmeasured difference."
        )
    is_ratio = description.only_scale and description.link.name != "identity"
    if is_ratio and description.reference.modifiers:
        cautions.append(
            "Published ratios do not say how the baseline differs between subgroups, so it is "
            "taken to be the same in all of them. If it is not, give each subgroup's arms to "
            "PublishedArms."
        )
    return cautions


def judge_support(placement: Placement, request: Request) -> list[str]:
    """Refuse what `unsupported=` does not allow, and return the warnings for what it does."""
    return placement.support.judge(placement.reasons, request.unsupported, "trial", _CHOICES)


def _all_means(
    total: Scenario, statistical: Scenario, placement: Placement, request: Request
) -> dict[str, Floats]:
    """Arm means, as draws by arms, for both intervals and for each step from one to the other."""
    groups = np.array([included(placement, request), placement.supported])
    shifts = total.shifts
    shared = [shift for shift in shifts if shift.component.statistical]
    own = [shift for shift in shifts if not shift.component.statistical]
    variants = {"total": list(shifts), "without delta": shared}
    variants |= {f"with {shift.component.name}": [*shared, shift] for shift in own}
    # A stated effect for the unsupported is held at its centre, to count as a source of its own.
    stated = [
        replace(s, values=np.broadcast_to(s.values.mean(axis=0), s.values.shape))
        if s.component.scale == "replace"
        else s
        for s in shared
    ]
    variants["sampled"] = stated
    keys = {name: tuple(map(id, variant)) for name, variant in variants.items()}
    unique = {keys[name]: variant for name, variant in variants.items()}
    done = total.standardize(list(unique.values()), groups)
    position = {name: list(unique).index(key) for name, key in keys.items()}
    means = {name: done.means[i, :, 0] for name, i in position.items()}
    means["at mean shares"] = done.at_mean_shares[position["sampled"], :, 0]
    if statistical.draws is total.draws:
        plain = done.means[position["without delta"]]
    else:
        plain = statistical.standardize(None, groups).means[0]
    means |= {"statistical": plain[:, 0], "supported statistical": plain[:, 1]}
    means["supported total"] = done.means[position["total"], :, 1]
    if total.description.only_scale is None or request.observes_baseline:
        _require_possible(means, total, request)
    return means


def _require_possible(means: dict[str, Floats], scenario: Scenario, request: Request) -> None:
    lower, upper = scenario.quantity.bounds(scenario.description)
    for name in ("statistical", "total"):
        values = means[name]
        outside = ~((values >= lower - 1e-9) & (values <= upper + 1e-9) & np.isfinite(values))
        if not outside.any():
            continue
        arm = int(outside.sum(axis=0).argmax())
        found = (
            f"The {scenario.quantity.label(scenario.description)} in arm "
            f"{scenario.description.arms[arm]!r} would be "
            f"impossible ({np.median(values[outside[:, arm], arm]):.3g}) in "
            f"{outside[:, arm].sum():,} of {len(values):,} draws."
        )
        raise BayesTransportError(f"{found} {_remedy(scenario.description, request)}")


def _remedy(description: Description, request: Request) -> str:
    """For an impossible mean, from its likeliest cause."""
    baseline = request.baseline
    if baseline is not None and description.only_scale:
        return (
            f"A shared {description.only_scale.replace('_', ' ')} does not fit this baseline: give "
            "the evidence on another scale, or as PublishedArms."
        )
    if baseline is not None and baseline.carry is not None:
        return f"A shared {baseline.carry} does not fit this baseline: choose another carry=."
    if any(statement.scale == "outcome" for statement in request.stated):
        return "Narrow the components with scale='outcome', or state them on the link scale."
    return "Check the units of the target's columns, or give unsupported='restrict'."
