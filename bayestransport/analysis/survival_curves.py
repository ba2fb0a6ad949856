"""Standardized survival curves, and the median time that they imply."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayestransport.core.arrays import Floats
from bayestransport.core.errors import BayesTransportError
from bayestransport.core.threads import one_blas_thread
from bayestransport.effects.annotated import (
    annotated,
    in_given_order,
    require_probability,
    summarize_draws,
)
from bayestransport.effects.estimand import Estimand
from bayestransport.effects.quantities.base import Posterior
from bayestransport.effects.quantities.survival import (
    SurvivalAt,
    UpToTime,
    lattice_for,
    survival_at,
    timeline_of,
)
from bayestransport.effects.result import Result, estimand_of


@one_blas_thread()
def survival_curves(
    result: Result,
    *,
    times: ArrayLike | None = None,
    population: str = "target",
    probability: float = 0.95,
) -> pd.DataFrame:
    """Each arm's chance of being free of the event over time, with both bands.

    Parameters
    ----------
    times
        By default 101 from 0 to the result's own time.
    population
        "target", "supported" or "trial".

    Returns
    -------
    A row per `arm`, `uncertainty` and `time`, with `mean`, `sd`, `lower` and `upper`.
    """
    estimand = estimand_of(result)
    require_probability(probability)
    quantity = _quantity(estimand)
    grid = (
        np.linspace(0, quantity.time, 101)
        if times is None
        else np.atleast_1d(np.asarray(times, dtype=float))
    )
    if grid.ndim != 1 or not len(grid) or not (grid >= 0).all() or not grid.any():
        raise BayesTransportError(f"times={times!r} must be times of 0 or more, not all 0.")
    SurvivalAt(float(grid.max()), extrapolate=quantity.extrapolate).check(estimand.description)
    # A few times are evaluated as they are. Between the many, cumulative hazards are interpolated.
    knots = _knots(estimand, float(grid.max()))
    knots = knots if len(grid) > len(knots) else np.unique([0.0, *grid])
    spread = np.array([np.interp(grid, knots, unit) for unit in np.eye(len(knots))])
    rows = {}
    for interval, hazards in _cumulative_hazards(estimand, knots, population).items():
        for position, arm in enumerate(estimand.arms):
            for time, survival in zip(
                grid, np.exp(-spread.T @ hazards[..., position]), strict=True
            ):
                rows[arm, interval, time] = summarize_draws(survival, probability)
    table = pd.DataFrame.from_dict(rows, orient="index")
    return in_given_order(table.rename_axis(["arm", "uncertainty", "time"]))


@one_blas_thread()
def median_survival(
    result: Result, *, population: str = "target", probability: float = 0.95
) -> pd.DataFrame:
    """The time by which half have had the event, in each arm and against control.

    A median is read from each draw's standardized curve, and never past follow-up. `reached` is
    the probability that the curve falls to a half by then; a figure beyond it is blank.
    """
    estimand = estimand_of(result)
    require_probability(probability)
    _quantity(estimand)
    description = estimand.description
    knots, arms = (
        _knots(estimand, float(timeline_of(description).follow_up.min())),
        description.arms,
    )
    rows = {}
    for interval, hazards in _cumulative_hazards(estimand, knots, population).items():
        after = np.clip((hazards < np.log(2)).sum(axis=0), 1, len(knots) - 1)
        low, high = (np.take_along_axis(hazards, k[None], 0)[0] for k in (after - 1, after))
        within = knots[after - 1] + np.diff(knots)[after - 1] * (np.log(2) - low) / np.maximum(
            high - low, 1e-300
        )
        medians = np.where(hazards[-1] >= np.log(2), within, np.inf)
        for position, arm in enumerate(arms):
            own = medians[:, position]
            rows[str(arm), interval] = _quantiles(own, own, probability)
        for position, arm in enumerate(arms[1:], 1):
            # Where a median is not reached, all that is known is that it lies past follow-up.
            capped = np.minimum(medians, knots[-1])
            least, most = capped[:, position] - medians[:, 0], medians[:, position] - capped[:, 0]
            rows[f"{arm} vs {arms[0]}", interval] = _quantiles(least, most, probability)
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["arm", "uncertainty"])
    whom = estimand.name_of(population)
    return annotated(
        table, f"Median {description.outcome} in {whom}, {100 * probability:g}% intervals"
    )


def _quantiles(least: Floats, most: Floats, probability: float) -> dict[str, float]:
    """Quantiles of draws known only to lie between two bounds: blank where that leaves doubt."""
    levels = [0.5, (1 - probability) / 2, (1 + probability) / 2]
    low, high = (np.quantile(values, levels, method="inverted_cdf") for values in (least, most))
    known = np.where(np.isfinite(low) & (low == high), low, np.nan)
    reached = float(np.mean(np.isfinite(least) & np.isfinite(most)))
    return dict(zip(("median", "lower", "upper"), known, strict=True)) | {"reached": reached}


def _quantity(estimand: Estimand) -> UpToTime:
    if not isinstance(quantity := estimand.quantity, UpToTime):
        raise BayesTransportError(
            f"This result is of the {estimand.label}, and curves need a time to an event. "
            "Give the Trial event=, and transport with quantity=SurvivalAt(t)."
        )
    baseline = estimand.baseline
    if (baseline and baseline.carry) or any(s.scale == "outcome" for s in estimand.stated):
        raise BayesTransportError(
            "carry= and components with scale='outcome' say what happens at one time only, so "
            "they give no curve. State them on the link scale."
        )
    return quantity


def _knots(estimand: Estimand, end: float) -> Floats:
    """Where the hazard steps, and enough other times for straight lines between them."""
    starts = timeline_of(estimand.description).starts
    return np.unique([*starts[starts < end], *np.linspace(0, end, 9)])


def _cumulative_hazards(estimand: Estimand, knots: Floats, population: str) -> dict[str, Floats]:
    """For each interval, minus the log of standardized survival, as knots by draws by arms."""

    def survival(
        posterior: Posterior, _: pd.DataFrame, etas: list[Floats], shares: Floats
    ) -> Floats:
        curves = []
        for arm, eta in enumerate(etas):
            weights = shares
            # Each draw's points are gathered onto a few linear predictors, which serve every time.
            if (lattice := lattice_for(posterior, eta)) is not None:
                eta, weights = lattice.nodes, lattice.gather(shares)
            curves.append(
                [np.vecdot(at, weights) for at in survival_at(posterior, eta, arm, knots)]
            )
        return np.array(curves).T

    return {
        interval: -np.log(curves.swapaxes(0, 1).clip(1e-300, 1))
        for interval, curves in estimand.averaged(survival, population).items()
    }
