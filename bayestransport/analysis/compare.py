"""`compare`: several targets from one fit, and the differences between them."""

import zlib
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from bayestransport.analysis.decisions.thresholds import require_result
from bayestransport.analysis.revisiting import quietly, scale_of, signs_of
from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError
from bayestransport.effects.annotated import annotated, require_probability, summarize_draws
from bayestransport.effects.arm_means import Scale
from bayestransport.effects.result import INTERVALS, Result
from bayestransport.effects.summary import estimates, what_is_estimated
from bayestransport.effects.transport import conclude
from bayestransport.tables.labels import Label

# Beyond this many targets, each is set against the first alone.
_EVERY_PAIR = 6


def compare(
    results: Mapping[str, Result],
    *,
    scale: str | None = None,
    arm: Label | None = None,
    versus: Label | None = None,
    probability: float = 0.95,
) -> pd.DataFrame:
    """Several targets side by side, and the gaps between them.

    A gap is taken draw by draw, so the trial's uncertainty cancels as far as the targets share
    it. Different targets get independent shares, baselines and delta. Results for one and the same
    `Target` share all three.

    Returns
    -------
    DataFrame
        Indexed by `contrast`, `target` and `estimate` ("statistical" or "total"), with `mean`,
        `sd`, `lower` and `upper`. A target's own rows have its `unsupported` share. A gap's rows
        ("B - A", or "B / A" for ratios) have `p_greater`, the probability that B's is the greater.
        A ratio leads with its `median`.
    """
    _check(results)
    require_probability(probability)
    first = next(iter(results.values()))
    scale = scale_of(min(results.values(), key=lambda result: result.knows_means), scale)
    is_ratio = Scale.named(scale).is_ratio
    for result in results.values():
        signs_of(result, scale, arm, versus)
    named = estimates(first, scale, arm, versus)
    apart = {name: _redrawn(name, results) for name in results}
    pairs = list(combinations(results, 2))
    pairs = pairs if len(results) <= _EVERY_PAIR else pairs[: len(results) - 1]
    rows = {}
    for contrast, estimate in named.items():
        for name, result in results.items():
            for kind in INTERVALS:
                found = summarize_draws(
                    estimate(result.means[kind]), probability, is_ratio=is_ratio
                )
                rows[contrast, str(name), kind] = found | {
                    "unsupported": result.support.unsupported_share
                }
        for a, b in pairs:
            for kind in INTERVALS:
                one, two = estimate(apart[a][kind]), estimate(apart[b][kind])
                gap = two / one if is_ratio else two - one
                found = summarize_draws(gap, probability, is_ratio=is_ratio)
                label = f"{b} {'/' if is_ratio else '-'} {a}"
                rows[contrast, label, kind] = found | {"p_greater": float(np.mean(two > one))}
    table = pd.DataFrame.from_dict(rows, orient="index")
    heading = f"{what_is_estimated(first, scale)} by target, {100 * probability:g}% intervals"
    return annotated(
        table.rename_axis(["contrast", "target", "estimate"]), heading, _notes(results)
    )


def _check(results: Mapping[str, Result]) -> None:
    if not isinstance(results, Mapping) or len(results) < 2:
        raise BayesTransportError(
            "results must name two or more results, as in compare({'north': one, 'south': two})."
        )
    for result in results.values():
        require_result(result)
    (leader, first), *others = results.items()
    for name, result in others:
        if not np.array_equal(result.fit.draws.coefficients, first.fit.draws.coefficients):
            raise BayesTransportError(
                f"{name!r} and {leader!r} come from different fits, so their draws cannot be "
                "paired. Transport one fit to every target."
            )
        if result.label != first.label:
            raise BayesTransportError(
                f"{name!r} is about the {result.label} and {leader!r} about the {first.label}. "
                "Give every target the same quantity=."
            )


def _is_same_target(one: Result, two: Result) -> bool:
    if one.target is not None and two.target is not None:
        return one.target is two.target
    a, b = ((r.placement.within or r.placement).population for r in (one, two))
    return (a.digest, a.name) == (b.digest, b.name)


def _redrawn(name: str, results: Mapping[str, Result]) -> dict[str, Floats]:
    """Arm means under a seed of the target's own: `transport` gives every target the same."""
    result = results[name]
    owner = min(str(other) for other in results if _is_same_target(result, results[other]))
    seed = zlib.crc32(f"{result.fit.seed} {owner}".encode())
    if result.request.has_pilot:
        # Results from one update, such as two people's, stay paired with each other.
        update = zlib.crc32(result.scenarios["total"].draws.coefficients.tobytes())
        order = np.random.default_rng([seed, update]).permutation(len(result.fit.draws))
        return {kind: result.means[kind][order] for kind in INTERVALS}
    with quietly():
        request = replace(result.request, seed=seed)
        return conclude(result.fit, result.target, request, result.placement).means


def _notes(results: Mapping[str, Result]) -> list[str]:
    notes = [
        "Gaps are paired on the trial's draws. Each target's delta is drawn independently of the "
        "others', so an unmeasured difference that they share makes a gap's total interval too "
        "wide. Results for the same target share their delta."
    ]
    for name, result in results.items():
        if result.is_restricted:
            notes.append(f"{name} is its supported part only.")
        if result.request.has_pilot:
            notes.append(
                f"{name} used a pilot, which resamples the draws, so its gaps are unpaired except "
                "with results from the same pilot and target."
            )
    return notes
