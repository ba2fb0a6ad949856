"""A result's summary and its sources of uncertainty."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayestransport.arrays import Floats
from bayestransport.data.reference import Label
from bayestransport.effects.annotated import annotated, require_probability, summarize_draws
from bayestransport.effects.arm_means import Scale
from bayestransport.effects.delta import Component

if TYPE_CHECKING:
    from bayestransport.effects.result import Result

type Estimate = Callable[[Floats], Floats]


def estimates(
    result: "Result", scale: str, arm: Label | None, versus: Label | None
) -> dict[str, Estimate]:
    """Each contrast by name, as a function of arm means. A plain outcome has only its mean."""
    arms = result.description.arms
    if len(arms) == 1 and (scale, arm, versus) == ("difference", None, None):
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
    means, covered = result.means, 1 - result.support.unsupported_share
    target, share = ("supported", covered) if result.is_restricted else ("target", 1.0)
    own = [component for component in _delta(result) if not component.statistical]
    is_ratio = Scale.named(scale).is_ratio
    participants = "its own participants" + ", average study" * (
        len(result.description.predictor.studies) > 1
    )
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for contrast, estimate in estimates(result, scale, arm, versus).items():
        lines = [
            ("trial", estimate(means["trial"]), np.nan, participants),
            (
                f"{target}, statistical",
                estimate(means["statistical"]),
                share,
                "no unmeasured difference",
            ),
            (
                f"{target}, total",
                estimate(means["total"]),
                share,
                "with delta" if own else "no delta",
            ),
        ]
        lines = lines[not result.is_published_scale(scale) :]
        if 0 < covered < 1 and not result.is_restricted:
            basis = "those whom the trial covers"
            lines += [
                (f"supported, {u}", estimate(means[f"supported {u}"]), covered, basis)
                for u in ("statistical", "total")
            ]
        plain = estimate(means["without delta"])
        for component in own:
            moved = estimate(means[f"with {component.name}"])
            where = result.placement.regions.get(component.where or "")
            reach = (
                share if where is None else float(where @ result.placement.population.shares.mean)
            )
            lines.append(
                (
                    f"delta: {component.name}",
                    moved / plain if is_ratio else moved - plain,
                    reach,
                    component.origin,
                )
            )
        for name, values, reach, basis in lines:
            rows[contrast, name] = (
                {"mean": 0.0, "median": float(np.median(values))}
                | summarize_draws(values, probability)
                | {
                    "share": reach,
                    "basis": basis,
                }
            )
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["contrast", "estimate"])
    heading = (
        f"{what_is_estimated(result, scale)}: "
        f"{result.description.name} to {result.name}, {100 * probability:g}% intervals"
    )
    return annotated(table, heading, _notes(result, own, is_ratio))


def _notes(result: "Result", own: list[Component], is_ratio: bool) -> list[str]:
    notes = []
    if own:
        parts = "; ".join(f"{c.name}: {c.statement(result.description)}" for c in own)
        notes.append(
            "Delta rows show "
            f"{'the factor that each part applies' if is_ratio else 'what each part adds'}. "
            f"{parts}."
        )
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
    if result.request.has_pilot:
        notes.append("Both intervals are updated by a pilot in the target: see result.pilot_check.")
    notes += [note for note in result.placement.population.notes if note not in result.warnings]
    return notes + [f"Warning: {warning}" for warning in result.warnings]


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


def uncertainty(
    result: "Result", scale: str, arm: Label | None, versus: Label | None
) -> pd.DataFrame:
    scale = f"log_{chosen.name}" if (chosen := Scale.named(scale)).is_ratio else scale
    parts = []
    for contrast, estimate in estimates(result, scale, arm, versus).items():
        added, total = sources(result, estimate)
        table = pd.DataFrame(
            {
                name: {"variance": v.var(ddof=1), "sd": v.std(ddof=1), "shift": v.mean()}
                for name, v in added.items()
            }
        ).T
        table.loc[table["sd"] + table["shift"].abs() < 1e-9 * total.std()] = 0.0  # rounding error
        table.iloc[0, 2] = np.nan
        table.loc["remainder"] = [total.var(ddof=1) - table["variance"].sum(), np.nan, np.nan]
        table.loc["total"] = [
            total.var(ddof=1),
            total.std(ddof=1),
            (total - next(iter(added.values()))).mean(),
        ]
        table.insert(1, "share", table["variance"] / total.var(ddof=1))
        parts.append((contrast, table))
    table = pd.concat(dict(parts), names=["contrast", "source"])
    note = (
        "A pilot pins down the sum of the trial's effect and delta, not its parts, so the "
        "remainder is negative."
    )
    heading = f"Sources of uncertainty. {what_is_estimated(result, scale)} in {result.name}"
    return annotated(table, heading, [note] * result.request.has_pilot)
