"""`explain_shift`: what accounts for the gap between the trial's effect and the target's."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayestransport.analysis.decisions.thresholds import require_result
from bayestransport.analysis.revisiting import as_fitted, covered, scale_of, signs_of
from bayestransport.analysis.weighting.observed_means import on_link
from bayestransport.core.arrays import Floats
from bayestransport.core.numerics.weighted import standardize
from bayestransport.core.threads import one_blas_thread
from bayestransport.effects.annotated import annotated, require_probability, summarize_draws
from bayestransport.effects.arm_means import Scale
from bayestransport.effects.head_to_head import DESIGN
from bayestransport.effects.linear_predictor import STUDY
from bayestransport.effects.own_studies import in_no_study
from bayestransport.effects.preparation import place_trial
from bayestransport.effects.result import Result
from bayestransport.effects.standardize import Scenario
from bayestransport.effects.summary import estimates, what_is_estimated
from bayestransport.effects.updates.adherence import arm_column
from bayestransport.populations.patterns import stack
from bayestransport.tables.formulas.expressions import columns_in
from bayestransport.tables.labels import Label

JOINT = "covariates in combination"
STUDIES = "own studies to the average study"
_MOST_LEVELS = 300

type Part = tuple[str, str]


@one_blas_thread()
def explain_shift(
    result: Result,
    *,
    scale: str | None = None,
    arm: Label | None = None,
    versus: Label | None = None,
    probability: float = 0.95,
) -> pd.DataFrame:
    """Split the gap between the trial's effect and the target's into parts that add up to it.

    A covariate's part is the change in its distribution times its bearing on the outcome, averaged
    over the two populations (a symmetric Kitagawa-Oaxaca-Blinder split). No order of the covariates
    enters, and one that is distributed alike in both gets nothing. Ratios are split in logs.

    Returns
    -------
    DataFrame
        Indexed by `contrast` and `source`, with `mean`, `sd`, `lower`, `upper` and `kind`
        ("covariate", "target" or "delta"). The rows sum to the gap in every draw; without "delta"
        (and with no pilot) they sum to the statistical gap.
    """
    require_result(result)
    require_probability(probability)
    scale = scale_of(result, scale, in_trial=True)
    scale = f"log_{scale}" if Scale.named(scale).is_ratio else scale
    rows, notes = {}, []
    named = estimates(result, scale, arm, versus)
    for contrast, parts in shift_draws(result, scale, arm, versus).items():
        for (kind, source), values in parts.items():
            found = summarize_draws(values, probability)
            if source == "pilot":  # its draws are not paired with the trial's
                found = {"mean": found["mean"]}
            rows[contrast, source] = dict.fromkeys(("mean", "sd", "lower", "upper"), np.nan) | found
            rows[contrast, source]["kind"] = kind  # type: ignore[assignment]
        end = named[contrast](result.means["total"]).mean()
        start = end - sum(values.mean() for values in parts.values())
        notes.append(f"{contrast}: {start:.4g} in the trial, {end:.4g} in the target.")
    index = pd.MultiIndex.from_tuples(rows, names=["contrast", "source"])
    heading = (
        f"{what_is_estimated(result, scale)}: what moves it from {result.description.name} to "
        f"{result.name}, {100 * probability:g}% intervals"
    )
    return annotated(pd.DataFrame(list(rows.values()), index=index), heading, notes)


def shift_draws(
    result: Result, scale: str, arm: Label | None = None, versus: Label | None = None
) -> dict[str, dict[Part, Floats]]:
    """By contrast, the draws of each part. `scale` is a difference or a log ratio."""
    signs, chosen = signs_of(result, scale, arm, versus), Scale.named(scale)
    total = result.scenarios["total"]
    mix = result.placement.trial
    if has_studies := STUDY in mix.points or DESIGN in mix.points:
        by_exposure = result.placement.by_exposure
        mix = place_trial(result.fit, result.request, by_exposure=by_exposure, in_own_studies=False)
    trial = replace(as_fitted(result, mix), draws=total.draws)
    start, end, changes = _by_covariate(
        result,
        trial,
        replace(trial, population=in_no_study(total.population), weights=total.weights),
    )
    found = {}
    for contrast, own in signs.items():
        arms, sign = list(own), np.array(list(own.values()))
        before, after = start[:, arms], end[:, arms]
        # Each arm's parts are carried onto the scale by the slope of the chord between its means.
        linked, tangent = on_link(chosen, before)
        with np.errstate(all="ignore"):
            chord = (on_link(chosen, after)[0] - linked) / (after - before)
        chord = np.where(np.isclose(before, after, rtol=1e-8, atol=0), tangent, chord)
        parts = {name: (change[:, arms] * chord) @ sign for name, change in changes.items()}
        ranked = sorted(parts, key=lambda name: (name == JOINT, -abs(parts[name].mean())))
        found[contrast] = {("covariate", name): parts[name] for name in ranked}
    steps = _later_steps(result, end)
    average = start
    if result.request.has_pilot:
        average = as_fitted(result, mix).standardize().means[0, :, 0]
        steps = {("target", "pilot"): (average, start)} | steps
    named, in_trial = estimates(result, scale, arm, versus), result.trial_means(arm, versus)
    for (contrast, estimate), direct in zip(named.items(), in_trial, strict=True):
        if has_studies:  # an indirect comparison starts from the participants of every study
            first = result.means["trial"] if direct is None else direct
            found[contrast]["target", STUDIES] = estimate(average) - estimate(first)
        found[contrast] |= {part: estimate(b) - estimate(a) for part, (a, b) in steps.items()}
    return found


def _later_steps(result: Result, means: Floats) -> dict[Part, tuple[Floats, Floats]]:
    """Arm means before and after each thing that the target adds to its covariates."""
    total, inside, steps = result.scenarios["total"], covered(result)[None], {}
    points = total.population.points
    stated = [shift for shift in total.shifts if shift.component.scale == "replace"]
    for source, applies, shifts in (
        ("the study's own outcomes", total.study is not None or STUDY in points, []),
        ("effect where unsupported", bool(stated), stated),
    ):
        if applies:
            after = replace(total, anchor=None).standardize([shifts], inside).means[0, :, 0]
            steps["target", source], means = (means, after), after
    if result.request.baseline is not None or result.request.has_pilot:
        steps["target", "baseline"] = means, result.means["without delta"]
    return steps | {("delta", "delta"): (result.means["without delta"], result.means["total"])}


def _by_covariate(
    result: Result, trial: Scenario, target: Scenario
) -> tuple[Floats, Floats, dict[str, Floats]]:
    """Arm means in both populations, and each covariate's part of their difference.

    In each draw, the points' means are regressed within population on features of single
    covariates. Every moment that this needs is an average over a weighted group of points.
    """
    size = len(trial.population.points)
    inside = [np.ones(size), covered(result)]
    shares = [s.population.shares.mean * m for s, m in zip((trial, target), inside, strict=True)]
    shares = [share / share.sum() for share in shares]
    points = stack([s.population.points for s in (trial, target)])
    owners, features = _features(result, points, np.concatenate(shares) / 2)
    features -= features.min(axis=0) - 1  # a group's weights must be positive
    spread, together, means, mixes = np.zeros(()), np.zeros(()), [], []
    for scenario, own, mask, share in zip(
        (trial, target), (features[:size], features[size:]), inside, shares, strict=True
    ):
        done = scenario.standardize(None, np.vstack([mask, own.T * mask]))
        centre, at_mean = share @ own, done.at_mean_shares[0]
        spread = spread + ((own - centre).T * share) @ (own - centre)
        together = together + centre[:, None] * (at_mean[:, 1:] - at_mean[:, :1])
        whole = done.shares[:, :1]
        mixes.append(
            np.where(whole > 0, done.shares[:, 1:] / np.where(whole > 0, whole, 1), centre)
        )
        means.append(done.means[0, :, 0])
    slopes = np.linalg.pinv(spread, rcond=1e-9, hermitian=True) @ together
    moved = slopes * (mixes[1] - mixes[0])[..., None]
    changes = {
        name: moved[:, owners == name].sum(axis=1) for name in dict.fromkeys(owners.tolist())
    }
    rest = means[1] - means[0] - moved.sum(axis=1)
    if len(changes) == 1:
        changes = dict.fromkeys(changes, means[1] - means[0])
    elif np.abs(rest).max() > 1e-9 * np.abs(means[0]).max():
        changes[JOINT] = rest
    return means[0], means[1], changes


def _features(result: Result, points: pd.DataFrame, shares: Floats) -> tuple[np.ndarray, Floats]:
    """Levels, values and squares, and the model's own terms of one column, with each's owner."""
    columns, found = result.description.reference.columns, []
    mediators = result.description.mediation.columns if result.description.mediation else ()
    by_arm = {
        arm_column(m, arm): m for m in mediators for arm in range(len(result.description.arms))
    }
    for name in (*columns, *by_arm):
        if isinstance(points[name].dtype, pd.CategoricalDtype):
            codes = points[name].cat.codes.to_numpy()
            common = np.argsort(-np.bincount(codes, shares), kind="stable")[:_MOST_LEVELS]
            found.append((by_arm.get(name, name), codes[:, None] == common))
        else:
            centred = points[name].to_numpy() - shares @ points[name].to_numpy()
            found.append((name, np.column_stack([centred, centred**2])))
    for text, term in result.description.predictor.terms.items():
        used = {
            c for factor in term.factors for c in columns_in(factor.text, [*columns, *mediators])
        }
        if len(used) == 1 and used <= set(columns) and text not in columns:
            found.append((used.pop(), term.columns(points)))
    features = np.hstack([np.empty((len(points), 0)), *(values for _, values in found)])
    standardize(features, shares)
    return np.array([name for name, values in found for _ in values.T]), features
