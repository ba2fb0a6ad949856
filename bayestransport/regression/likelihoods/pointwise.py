"""The likelihood and the predictive distribution person by person, for checking a fit."""

from functools import cached_property

import numpy as np

from bayestransport.core.arrays import NUMPY, Floats
from bayestransport.regression.likelihoods.rows import Rows, individual_rows
from bayestransport.regression.likelihoods.survival import SurvivalRows, survival_rows
from bayestransport.regression.model import Model
from bayestransport.regression.posterior.draws import Draws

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


class SurvivalPointwise(Pointwise):
    """The same for censored times. Predicted times are not censored."""

    @cached_property
    def times(self) -> SurvivalRows:
        d, people = self.model.description, self.model.participants
        assert d.timeline is not None
        return survival_rows(people, np.arange(len(people)), d.predictor, d.timeline).take(self.row)

    def observed(self) -> dict[str, Floats]:
        return super().observed() | {
            "constant_data": self.model.participants.event[self.row].astype(int)
        }

    def log_likelihood(self, draws: Draws) -> Floats:
        return np.asarray(self.times.each(NUMPY, draws.coefficients))

    def predict(self, draws: Draws, rng: np.random.Generator) -> Floats:
        timeline = self.model.description.timeline
        assert timeline is not None
        eta, intervals = self.times.design.predict(draws.coefficients), len(timeline.starts)
        hazards = np.exp(self.times.times.shape.predict(draws.coefficients))
        first = self.times.times.position // intervals * intervals
        left, time = rng.exponential(size=eta.shape) * np.exp(-eta), np.zeros(eta.shape)
        for interval, length in enumerate(timeline.spent(np.inf)):
            spent = np.clip(left / hazards[:, first + interval], 0, length)
            time, left = time + spent, left - spent * hazards[:, first + interval]
        return time
