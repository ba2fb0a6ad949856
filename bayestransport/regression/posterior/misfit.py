"""Two ways in which a family can plainly misfit, and so misstate a mean or its interval."""

import numpy as np

from bayestransport.core.arrays import NUMPY, Floats
from bayestransport.regression.likelihoods.rows import Rows, individual_rows
from bayestransport.regression.model import Model
from bayestransport.regression.posterior.draws import Draws

_MOST_ROWS = 50_000
# Below this ratio of variances, intervals are at most 12% too narrow.
_TOLERATED = 1.3
_STANDARD_ERRORS = 4


def misfits(model: Model, draws: Draws) -> list[str]:
    """A warning if the residuals rule the family out."""
    description, people = model.description, model.participants
    check = {"poisson": _overdispersion, "student_t": _skew}.get(description.family_name)
    if check is None or not len(people):
        return []
    people = people.take(np.arange(0, len(people), 1 + len(people) // _MOST_ROWS))
    rows = individual_rows(people, description.predictor, description.family, description.link)
    found = check(rows, rows.link.inverse(NUMPY, rows.eta(draws.coefficients.mean(axis=0))))
    return [f"{description.outcome!r} {found}"] if found else []


def _overdispersion(rows: Rows, mean: Floats) -> str:
    # Weighted by the mean, so that one event in a tiny exposure does not decide it.
    squares, expected = rows.weight @ (rows.y - mean) ** 2, rows.weight @ mean
    chance = np.sqrt(rows.weight @ (mean + 2 * mean**2))
    if squares < _TOLERATED * expected or squares - expected < _STANDARD_ERRORS * chance:
        return ""
    return (
        f"varies {squares / expected:.1f} times as much as a Poisson allows, so the intervals are "
        "too narrow. Give the Trial family='negative_binomial'."
    )


def _skew(rows: Rows, mean: Floats) -> str:
    total, squares = (np.bincount(rows.arm, rows.weight * (rows.y - mean) ** k) for k in (1, 2))
    if (np.abs(total) <= (_STANDARD_ERRORS - 1) * np.sqrt(squares)).all():
        return ""
    return (
        "is skewed, so a Student-t's centre is not its mean and the effect is not a difference in "
        "means. Give the Trial family='gamma' or 'gaussian'."
    )
