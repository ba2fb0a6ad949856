"""The scenario behind each interval, its warnings, and its arm means."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError, listing
from bayestransport.core.lazy import Lazy, LazyMapping
from bayestransport.effects.arm_means import Shift
from bayestransport.effects.groups.compliers import complier_means
from bayestransport.effects.request import Request
from bayestransport.effects.standardize import Scenario
from bayestransport.effects.target.head_to_head import trial_means, trial_names
from bayestransport.effects.target.preparation import PreparedTarget
from bayestransport.effects.updates.centring import centred, on_few_points
from bayestransport.effects.updates.delta import (
    ASSUMED,
    MOVED,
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
from bayestransport.effects.updates.target_shift import beyond_the_studies, with_participation
from bayestransport.effects.updates.unanchored import between_sources
from bayestransport.effects.updates.unreplicated import between_studies
from bayestransport.effects.updates.update import AddDelta, Intervals, Update
from bayestransport.populations.population import Population
from bayestransport.regression.ability import regression_of
from bayestransport.regression.description import Description
from bayestransport.regression.fitting import Fit
from bayestransport.regression.posterior.draws import Draws

_TRIAL_MEANS: WeakKeyDictionary[Population, tuple[object, dict[str, Floats]]] = WeakKeyDictionary()
_CHOICES = (
    "Choose unsupported='restrict' to narrow the claim to the rest, unsupported='extrapolate' to "
    "trust the model there, or a Prior for the effect in that part."
)


def updated(
    fit: Fit, prepared: PreparedTarget, request: Request, updates: Sequence[Update]
) -> Intervals:
    """The fit in the whole target, with delta and then each of the `updates`."""
    description, draws = fit.description, draws_for(fit, prepared, request)
    plain = Scenario(description, draws, prepared.population, request.quantity, request.seed)
    placed = replace(plain, regions=prepared.regions, study=prepared.study)
    intervals = Intervals(placed, placed, included(prepared, request))
    delta = delta_components(description, prepared, request)
    delta += beyond_the_studies(placed, intervals.inside, tuple(delta))
    for update in (AddDelta(delta), *updates):
        intervals = update.apply(intervals)
    return intervals


def draws_for(fit: Fit, prepared: PreparedTarget, request: Request) -> Draws:
    """The fit's draws with any slopes on this target's participation score."""
    return with_participation(fit, prepared.population, included(prepared, request))


def included(prepared: PreparedTarget, request: Request) -> NDArray[np.bool]:
    """The points that the answer is about."""
    return np.asarray(prepared.supported | (request.unsupported != "restrict"))


def narrowed(
    scenarios: dict[str, Scenario], prepared: PreparedTarget, request: Request
) -> dict[str, Scenario]:
    """The whole target's scenarios, for the profiles in it if that is what `prepared` holds."""
    if prepared.within is None:
        return scenarios
    return {name: _narrowed(own, name, prepared, request) for name, own in scenarios.items()}


def _narrowed(
    whole: Scenario, interval: str, prepared: PreparedTarget, request: Request
) -> Scenario:
    """A whole target's scenario for one profile, which may be unsupported when the whole is not."""
    have = {drawn.component.name for drawn in whole.delta}
    wanted = delta_components(whole.description, prepared, request)
    more = [
        c
        for c in wanted
        if c.where == UNSUPPORTED and c.name not in have and (c.statistical or interval == "total")
    ]
    known_arm = request.level.known_arm(whole)
    profile = whole.at(prepared.population, prepared.regions).with_components(more)
    if more:
        return centred(profile, included(prepared, request), known_arm)
    return profile


def delta_components(
    description: Description, prepared: PreparedTarget, request: Request
) -> list[Component]:
    found: list[Component] = []
    known = request.observes_baseline or description.contrast_scale is not None
    is_new = prepared.regions.get(NEW_STUDY)
    # A study differs from itself only as the user says.
    if prepared.study is not None or (is_new is not None and not is_new.any()):
        found = [stated_component(statement, description) for statement in request.stated]
    elif request.unmeasured is not None:
        stated = None if request.assumed == "default" else request.stated
        if stated is None:
            found = [stated_component(statement, description) for statement in request.stated]
        found += components(description, stated, sites=request.sites, baseline_is_known=known)
        found += request.delivery.components(description, request.sites)
        if is_new is not None:
            found = [c if c.origin == STATED else replace(c, where=NEW_STUDY) for c in found]
    if request.unmeasured is not None:
        found += between_studies(description, prepared.study, request.sites)
        found += between_sources(description, request.stated, wide=request.unmeasured == "wide")
    if request.unmeasured == "wide":
        found += assumed_effect(description, 2)
        if not known:
            found.append(assumed_baseline(description, 2))
    if MOVED in prepared.regions:
        found = [
            replace(c, where=MOVED) if (c.on, c.origin, c.where) == ("effect", ASSUMED, None) else c
            for c in found
        ]
    if not prepared.supported.all() and request.unsupported != "restrict":
        effect = None if isinstance(request.unsupported, str) else request.unsupported
        if effect is not None or request.unmeasured is not None:
            found.append(unsupported_component(description, effect))
    names = [component.name for component in found]
    if taken := {name for name in names if names.count(name) > 1}:
        raise BayesTransportError(
            f"{listing(taken)} is the name of a built-in component. Give yours another."
        )
    return found


def cautions_of(description: Description, prepared: PreparedTarget, request: Request) -> list[str]:
    """What the user must be told of a transport, whichever engine carries it out."""
    cautions = [*request.quantity.check(description), *judge_support(prepared, request)]
    if prepared.open_path:
        cautions.append(
            f"The diagram does not license this transport. {prepared.open_path} The analysis "
            "goes on by assuming that the effect on the link scale is shared, but for any stated "
            "unmeasured difference."
        )
    has_modifiers = bool(description.reference.modifiers)
    return cautions + description.response.cautions(description.link, has_modifiers=has_modifiers)


def judge_support(prepared: PreparedTarget, request: Request) -> list[str]:
    """Refuse what `unsupported=` does not allow, and return the warnings for what it does."""
    return prepared.support.judge(prepared.reasons, request.unsupported, "trial", _CHOICES)


def all_means(
    fit: Fit, scenarios: dict[str, Scenario], prepared: PreparedTarget, request: Request
) -> Mapping[str, Floats]:
    """Arm means, as draws by arms, for both intervals and for each step from one to the other.

    Those that only a summary shows are summed when first read.
    """
    total, statistical = scenarios["total"], scenarios["statistical"]
    groups = np.array([included(prepared, request), prepared.supported])
    shared = [shift for shift in total.shifts if shift.component.statistical]
    # A stated effect for the unsupported is held at its centre, to count as a source of its own.
    stated = [
        replace(s, values=np.broadcast_to(s.values.mean(axis=0), s.values.shape))
        if s.component.scale == "replace"
        else s
        for s in shared
    ]
    variants = {"total": list(total.shifts), "without delta": shared, "sampled": stated}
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
    if request.knows_means(total.description):
        _require_possible(means, total, request)
    means |= complier_means(scenarios, groups[0])
    parts = [f"with {s.component.name}" for s in total.shifts if not s.component.statistical]
    later: dict[str, Lazy[Mapping[str, Floats]]]
    later = dict.fromkeys(parts, Lazy(partial(_with_each_part, total, groups[0], means)))
    in_trial: Lazy[Mapping[str, Floats]] = Lazy(partial(_in_trial, fit, prepared, request))
    later |= dict.fromkeys(trial_names(fit.description), in_trial)
    found = LazyMapping[Floats]({**means, **later})
    # A user's function may have changed by the time that they are read.
    runs_code = request.quantity.runs_code or regression_of(fit.description) is None
    return dict(found) if runs_code else found


def _with_each_part(
    total: Scenario, inside: NDArray[np.bool], means: dict[str, Floats]
) -> dict[str, Floats]:
    """Arm means with each component of delta alone."""
    own = [shift for shift in total.shifts if not shift.component.statistical]
    plain, found = [shift for shift in own if shift.component.centring is None], {}
    if len(plain) == len(own) == 1:
        found = {plain[0].component.name: means["total"]}
    elif plain:
        found = _each_alone(total, plain, inside)
    if len(plain) < len(own):
        # Only its own row needs what a centred component adds, so a few points serve.
        few, inside = on_few_points(total, inside)
        centred = [s for s in few.shifts if s.component.centring and not s.component.statistical]
        each = _each_alone(few, [None, *centred], inside)
        without, (least, most) = each.pop(""), total.quantity.bounds(total.description)
        for name, on_few in each.items():
            moved = means["without delta"] + (on_few - without)
            # Close to a bound the sum can cross it, which the few points' own mean never does.
            found[name] = np.where((least < moved) & (moved < most), moved, on_few)
    return {f"with {name}": values for name, values in found.items()}


def _each_alone(
    scenario: Scenario, shifts: Sequence[Shift | None], inside: NDArray[np.bool]
) -> dict[str, Floats]:
    """By name, arm means with one shift beside those in both intervals. None adds none."""
    shared = [shift for shift in scenario.shifts if shift.component.statistical]
    variants = {s.component.name if s else "": [*shared, s] if s else shared for s in shifts}
    done = scenario.standardize(list(variants.values()), inside[None])
    return dict(zip(variants, done.means[:, :, 0], strict=True))


def _in_trial(fit: Fit, prepared: PreparedTarget, request: Request) -> dict[str, Floats]:
    """The trial's own arm means, computed once for all that share its points."""
    trial, key = prepared.trial, (fit.draws.digest, request.quantity, request.seed)
    last, means = _TRIAL_MEANS.get(trial, (None, {}))
    if key != last:
        means = trial_means(Scenario(fit.description, fit.draws, trial, *key[1:]))
        _TRIAL_MEANS[trial] = key, means
    return {name: own.copy() for name, own in means.items()}


def redrawn(fit: Fit, prepared: PreparedTarget, request: Request) -> dict[str, Floats]:
    """Each interval's arm means alone."""
    scenarios = updated(fit, prepared.within or prepared, request, request.updates).scenarios
    inside = included(prepared, request)
    return {
        name: scenario.arm_means(inside)
        for name, scenario in narrowed(scenarios, prepared, request).items()
    }


def mix_alone(scenario: Scenario, inside: NDArray[np.bool]) -> tuple[Floats, Floats]:
    """Arm means at drawn and at mean shares, with everything else at its posterior mean."""

    def held(values: Floats) -> Floats:
        return np.broadcast_to(values.mean(axis=0), values.shape)

    anchor = scenario.anchor
    fixed = replace(
        scenario,
        draws=scenario.draws.held(scenario.description.outcome_model),
        learnt={key: held(scores) for key, scores in scenario.learnt.items()},
        anchor=anchor and replace(anchor, observed=held(anchor.observed)),
    )
    shifts = [replace(shift, values=held(shift.values)) for shift in scenario.shifts]
    done = fixed.standardize([shifts], inside[None])
    return done.means[0, :, 0], done.at_mean_shares[0, :, 0]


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
    for update in request.updates:
        if remedy := update.remedy(description):
            return remedy
    if any(statement.scale == "outcome" for statement in request.stated):
        return "Narrow the components with scale='outcome', or state them on the link scale."
    return "Check the units of the target's columns, or give unsupported='restrict'."
