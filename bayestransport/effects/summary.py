"""A result's summary and its sources of uncertainty."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError
from bayestransport.effects.annotated import annotated, require_probability, summarize_draws
from bayestransport.effects.arm_means import Scale
from bayestransport.effects.head_to_head import HEAD_TO_HEAD
from bayestransport.effects.quantities.base import Mean
from bayestransport.effects.updates.delta import ESTIMATED, Component
from bayestransport.regression.printing import assumptions
from bayestransport.tables.labels import Label

if TYPE_CHECKING:
    from bayestransport.effects.result import Result

type Estimate = Callable[[Floats], Floats]


def estimates(
    result: "Result", scale: str, arm: Label | None, versus: Label | None
) -> dict[str, Estimate]:
    """Each contrast by name, as a function of arm means. A plain outcome has only its mean."""
    arms = result.description.arms
    if len(arms) == 1:
        if Scale.named(scale).name != "difference" or arm is not None or versus is not None:
            raise BayesTransportError(
                f"A plain outcome has no treatment, and so no effect: only the {result.label} "
                "itself. Leave out scale=, arm= and versus=."
            )
        return {result.description.outcome: lambda means: means[..., 0]}
    treated, control = result.compared(arm, versus)

    def one(position: int) -> Estimate:
        return lambda means: result.contrast(means, scale, arms[position], arms[control])[..., 0]

    return {f"{arms[position]} vs {arms[control]}": one(position) for position in treated}


def what_is_estimated(result: "Result", scale: str) -> str:
    if result.description.treatment is None:
        return result.label[0].upper() + result.label[1:]
    name = Scale.named(scale).name.replace("_", " ").capitalize()
    return f"{name} {'in' if name == 'Difference' else 'of'} {result.label}"


def _delta(result: "Result") -> list[Component]:
    return [drawn.component for drawn in result.scenarios["total"].delta]


def summary(
    result: "Result", scale: str, arm: Label | None, versus: Label | None, probability: float
) -> pd.DataFrame:
    require_probability(probability)
    own = [component for component in _delta(result) if not component.statistical]
    is_ratio, rows = Scale.named(scale).is_ratio, {}
    named, in_trial = estimates(result, scale, arm, versus), result.trial_means(arm, versus)
    for (contrast, estimate), trial in zip(named.items(), in_trial, strict=True):
        lines = _intervals(result, estimate, has_delta=bool(own))
        if trial is not None and result.is_published_scale(scale):
            lines.insert(0, ("trial", estimate(trial), np.nan, _trial_basis(result)))
        plain = estimate(result.means["without delta"])
        for component in own:
            moved = estimate(result.means[f"with {component.name}"])
            added = moved / plain if is_ratio else moved - plain
            lines.append(
                (
                    f"delta: {component.name}",
                    added,
                    _reach(result, component.where),
                    component.origin,
                )
            )
        for name, values, share, basis in lines:
            centre = {} if is_ratio else {"mean": values.mean(), "median": np.median(values)}
            found = centre | summarize_draws(values, probability, is_ratio=is_ratio)
            rows[contrast, name] = found | {"share": share, "basis": basis}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["contrast", "estimate"])
    route = f"{result.description.name} to {result.name}"
    heading = f"{what_is_estimated(result, scale)}: {route}, {100 * probability:g}% intervals"
    return annotated(table, heading, _notes(result, own, is_ratio))


def _trial_basis(result: "Result") -> str:
    if len(result.description.predictor.studies) == 1:
        return "its own participants"
    whom = "studies with both arms" if HEAD_TO_HEAD in result.means else "its own participants"
    if result.description.only_scale:
        return f"{whom}, average study"
    return whom if HEAD_TO_HEAD in result.means else f"{whom}, in their studies"


def _intervals(
    result: "Result", estimate: Estimate, *, has_delta: bool
) -> list[tuple[str, Floats, float, str]]:
    """The name, draws, share and basis of each row that estimates the effect."""
    covered = 1 - result.support.unsupported_share
    target, share = ("supported", covered) if result.is_restricted else ("target", 1.0)
    lines = [
        (f"{target}, statistical", "statistical", share, "no unmeasured difference"),
        (f"{target}, total", "total", share, "with delta" if has_delta else "no delta"),
    ]
    if 0 < covered < 1 and not result.is_restricted:
        basis = "those whom the trial covers"
        lines += [
            (f"supported, {u}", f"supported {u}", covered, basis) for u in ("statistical", "total")
        ]
    return [(name, estimate(result.means[key]), part, basis) for name, key, part, basis in lines]


def _reach(result: "Result", where: str | None) -> float:
    """The share of the whole target that is in the result and meets a condition."""
    placement = result.placement
    inside = placement.supported | (not result.is_restricted)
    return float(
        (inside * placement.regions.get(where or "", 1.0)) @ placement.population.shares.mean
    )


def _notes(result: "Result", own: list[Component], is_ratio: bool) -> list[str]:
    notes = []
    if own:
        parts = "; ".join(f"{c.name}: {c.statement(result.description)}" for c in own)
        shown = "the factor that each part applies" if is_ratio else "what each part adds"
        notes.append(f"Delta rows show {shown}. {parts}.")
    if any(component.centring for component in own):
        notes.append("The assumed delta is centred, so it leaves each arm's expected mean alone.")
    notes += _moved_by_the_spread(result, own)
    if (baseline := result.request.baseline) is not None:
        carried = (baseline.carry or f"effect in {result.description.link.units}").replace("_", " ")
        notes.append(
            f"Both intervals match the target's observed baseline ({baseline}) and share the "
            f"trial's {carried}."
        )
    if result.description.only_scale and "n" not in result.description.roles:
        notes.append(
            "With no n=, the trial's own mix and size are inferred from the standard errors."
        )
    notes += assumptions(result.description)
    if result.description.observational:
        notes.append(
            "A source is observational: both intervals assume that the diagram shows all "
            "confounding."
        )
    if result.request.has_pilot:
        notes.append("Both intervals are updated by a pilot in the target: see result.pilot_check.")
    notes += [note for note in result.placement.population.notes if note not in result.warnings]
    return notes + [f"Warning: {warning}" for warning in result.warnings]


def _moved_by_the_spread(result: "Result", own: list[Component]) -> list[str]:
    """On a curved scale, the mean over new studies is not the mean in the average one."""
    names = [component.name for component in own if component.origin == ESTIMATED]
    is_straight = result.description.link.name == "identity" and result.request.quantity == Mean()
    if not names or is_straight or not result.knows_means:
        return []
    plain = result.means["without delta"]
    change = sum(result.means[f"with {name}"] - plain for name in names)
    # A move within two Monte Carlo errors is not shown by these draws.
    if (np.abs(np.mean(change, axis=0)) <= 2 * np.std(change, axis=0) / len(plain) ** 0.5).all():
        return []
    before, after = (result.means[key].mean(axis=0) for key in ("without delta", "total"))
    moves = [f"from {one:.3g} to {two:.3g}" for one, two in zip(before, after, strict=True)]
    if result.description.treatment is not None:
        arms = result.description.arms
        moves = [f"{move} in arm {arm!r}" for move, arm in zip(moves, arms, strict=True)]
    return [
        "The spread between studies moves the mean, since the mean over new studies is not that "
        f"in the average study. With delta the {result.label} goes {', '.join(moves)}."
    ]


def sources(result: "Result", estimate: Estimate) -> tuple[dict[str, Floats], Floats]:
    """What each source of uncertainty adds to each draw, and the total."""
    at = {
        name: estimate(values)
        for name, values in result.means.items()
        if not name.startswith(("supported", "trial"))
    }
    data = (
        "trial data"
        + " and baseline" * (result.request.baseline is not None)
        + " and pilot" * result.request.has_pilot
    )
    added = {data: at["at mean shares"], "target mix": at["sampled"] - at["at mean shares"]}
    for component in _delta(result):
        if component.scale == "replace":
            added[component.name] = at["without delta"] - at["sampled"]
        elif not component.statistical:
            added[f"delta: {component.name}"] = at[f"with {component.name}"] - at["without delta"]
    return added, at["total"]


def _variances(added: dict[str, Floats], total: Floats) -> pd.DataFrame:
    rounding = 1e-9 * total.std() + 1e-10 * np.abs(total).mean()
    rows = {name: (values.std(ddof=1), values.mean()) for name, values in added.items()}
    rows["total"] = total.std(ddof=1), (total - next(iter(added.values()))).mean()
    table = pd.DataFrame(rows, index=["sd", "shift"]).T
    table = table.mask(table.abs() <= rounding, 0.0).reindex([*added, "remainder", "total"])
    table.iloc[0, 1] = np.nan
    variance = table["sd"] ** 2
    variance["remainder"] = variance["total"] - variance[list(added)].sum()
    table.insert(0, "variance", variance)
    table.insert(1, "share", variance / variance["total"] if variance["total"] else 0.0)
    return table


def uncertainty(
    result: "Result", scale: str, arm: Label | None, versus: Label | None
) -> pd.DataFrame:
    scale = f"log_{chosen.name}" if (chosen := Scale.named(scale)).is_ratio else scale
    parts = {}
    for contrast, estimate in estimates(result, scale, arm, versus).items():
        parts[contrast] = _variances(*sources(result, estimate))
    table = pd.concat(parts, names=["contrast", "source"])
    note = (
        "A pilot pins down the sum of the trial's effect and delta, not its parts, so the "
        "remainder is negative."
    )
    heading = f"Sources of uncertainty. {what_is_estimated(result, scale)} in {result.name}"
    return annotated(table, heading, [note] * result.request.has_pilot)
