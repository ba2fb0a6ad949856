"""The likelihood and the predictive distribution person by person, for checking a fit."""

from functools import cached_property

import numpy as np

from bayestransport.arrays import NUMPY, Floats
from bayestransport.inference.draws import Draws
from bayestransport.model.likelihood import Rows, individual_rows
from bayestransport.model.model import Model

# Past this, a table of counts is not spread out into people.
_MOST_PEOPLE = 10_000_000


class Pointwise:
    """One entry for each person, so a row with a count is repeated."""

    def __init__(self, model: Model) -> None:
        self.model = model
        count = model.participants.count
        self.size = int(count.sum()) if count.sum() <= _MOST_PEOPLE else 0
        self.row = np.repeat(np.arange(len(count)), count.astype(int) if self.size else 0)

    @cached_property
    def rows(self) -> Rows:
        d = self.model.description
        return individual_rows(self.model.participants, d.predictor, d.family, d.link).take(
            self.row
        )

    def observed(self) -> dict[str, Floats]:
        """The data, by the ArviZ group that holds it."""
        outcome = self.model.participants.outcome[self.row]
        return {
            "observed_data": outcome.astype(int)
            if self.model.description.family.discrete
            else outcome
        }

    def log_likelihood(self, draws: Draws) -> Floats:
        rows, given = self.rows, self.rows.by_row(draws.nuisances(self.model.description))
        kernel = rows.family.kernel(NUMPY, rows.link, rows.eta(draws.coefficients), rows.y, given)
        return np.asarray(kernel + rows.family.constant(rows.y))

    def predict(self, draws: Draws, rng: np.random.Generator) -> Floats:
        from scipy import stats

        rows, given = self.rows, self.rows.by_row(draws.nuisances(self.model.description))
        mean = rows.link.inverse(NUMPY, rows.eta(draws.coefficients))
        return np.asarray(rows.family.scipy(stats, mean, given).rvs(mean.shape, random_state=rng))
