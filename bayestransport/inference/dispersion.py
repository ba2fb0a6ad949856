"""Whether counts vary more than the Poisson that they were fitted with allows."""

import numpy as np

from bayestransport.inference.draws import Draws
from bayestransport.model.likelihood import individual_rows
from bayestransport.model.model import Model

_MOST_ROWS = 50_000
# Below this ratio of variances, intervals are at most 12% too narrow.
_TOLERATED = 1.3


def overdispersion(model: Model, draws: Draws) -> list[str]:
    """A warning if the Pearson residuals are too large, in size and beyond chance."""
    description, people = model.description, model.participants
    if description.family_name != "poisson" or not len(people):
        return []
    people = people.take(np.arange(0, len(people), 1 + len(people) // _MOST_ROWS))
    rows = individual_rows(people, description.predictor, description.family, description.link)
    mean = np.exp(rows.eta(draws.coefficients.mean(axis=0)))
    # Weighted by the mean, so that one event in a tiny exposure does not decide it.
    squares, expected = rows.weight @ (rows.y - mean) ** 2, rows.weight @ mean
    chance = np.sqrt(rows.weight @ (mean + 2 * mean**2))
    if squares < _TOLERATED * expected or squares - expected < 4 * chance:
        return []
    return [
        f"{description.outcome!r} varies {squares / expected:.1f} times as much as a Poisson "
        "allows, so the intervals are too narrow. Give the Trial family='negative_binomial'."
    ]
